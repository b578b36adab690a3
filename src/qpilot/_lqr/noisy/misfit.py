"""What the fitted plant leaves out. If it is right, nothing predicts the filter's innovations."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from qpilot._lqr.noisy import kalman
from qpilot._lqr.noisy.kalman import Rows, Trace
from qpilot._lqr.noisy.parameters import Parameters
from qpilot._lqr.noisy.passes import Chunk, over_chunks
from qpilot._lqr.runs import Runs
from qpilot._types import Floats, Ints

_MEMORIES = (0.0, 0.6, 0.88, 0.97)  # the share of its old value that each running mean keeps
_BUMPS = np.linspace(-1.8, 1.8, 7)  # where local shapes are tried, in spreads of each state
_MAX_BENDS = 5
_MAX_PAIRED = 10  # signals; with more, products of pairs are left out


@dataclass(frozen=True, eq=False)
class Omission:
    """How well a set of left-out terms would have predicted the innovations."""

    evidence: float  # the χ² that is beyond chance
    shares: Floats  # of each state's movement that those terms explain


@dataclass(frozen=True, eq=False)
class Misfit:
    nonlinear: Omission  # powers, products, signs and bumps
    memory: Omission  # past inputs and past innovations
    late_inputs: list[int]  # those whose own past matters
    bends: list[tuple[int, ...]]  # the products of signals that matter most


def measure(runs: Runs, parameters: Parameters) -> Misfit:
    n, m = runs.x.shape[1], runs.u.shape[1]
    candidates = _candidates(len(runs.names))

    def sums(chunk: Chunk) -> tuple[Floats, int, list[int]]:
        blocks = _terms(chunk.rows, chunk.trace, parameters, candidates)
        table = np.hstack(blocks)[~chunk.rows.first[1:] & chunk.trace.precision[1:].any(axis=1)]
        return table.T @ table, len(table), [block.shape[1] for block in blocks]

    grams, counts, widths = zip(*over_chunks(runs, parameters, sums), strict=True)
    gram, count, ends = np.sum(grams, axis=0), sum(counts), np.cumsum(widths[0])
    linear, bends, bumps, inputs, past, innovations, corrections, moves = np.split(
        np.arange(ends[-1]), ends[:-1]
    )

    movement = np.diag(gram)[moves] + np.diag(gram)[corrections]
    gram = _without(gram, linear)
    freedom = max(count - len(linear), 1)

    def omission(terms: Ints) -> Omission:
        strengths, directions = np.linalg.eigh(gram[np.ix_(terms, terms)])
        kept = strengths > 1e-11 * count
        explained = ((gram[:, terms] @ directions[:, kept]) ** 2 / strengths[kept]).sum(axis=1)
        total, chance = np.maximum(np.diag(gram), 1e-300), kept.sum()
        chi_square = freedom * (explained / total)[innovations].sum()
        evidence = max(chi_square - n * chance - 3 * np.sqrt(2 * n * chance), 0)
        beyond_chance = (explained - total * (chance + 3 * np.sqrt(2 * chance)) / freedom)[corrections]
        return Omission(float(evidence), np.maximum(beyond_chance / movement, 0) * (evidence > 0))

    late = [i for i in range(m) if omission(inputs[i::m]).evidence > 0]
    nonlinear, memory = omission(np.append(bends, bumps)), omission(np.append(inputs, past))

    chosen: list[tuple[int, ...]] = []
    while len(chosen) < _MAX_BENDS:
        sizes = np.diag(gram) + 1e-9 * count
        chi_squares = (
            freedom * (gram[np.ix_(bends, innovations)] ** 2 / sizes[innovations]).sum(1) / sizes[bends]
        )
        if chi_squares.max() < n + 6 * np.sqrt(2 * n) + 6:
            break
        chosen.append(candidates[chi_squares.argmax()])
        gram = _without(gram, bends[[chi_squares.argmax()]])
    return Misfit(nonlinear, memory, late, chosen)


def products(runs: Runs, parameters: Parameters, bends: list[tuple[int, ...]], about: Floats) -> Floats:
    """Those products at each row, of the filtered signals less `about`, where they are flat."""
    signals = parameters.own_columns[: len(about)]
    z = np.vstack(list(over_chunks(runs, parameters, lambda chunk: chunk.trace.z[:, signals])))
    columns = _products(z - about, bends)
    scaled: Floats = columns / np.sqrt(np.mean(columns**2, axis=0))
    return scaled


def _candidates(signals: int) -> list[tuple[int, ...]]:
    powers = [(i,) * power for i in range(signals) for power in (2, 3, 5)]
    return powers + (list(combinations(range(signals), 2)) if signals <= _MAX_PAIRED else [])


def _products(z: Floats, bends: list[tuple[int, ...]]) -> Floats:
    signals = np.ascontiguousarray(z.T)
    return np.array([math.prod(signals[i] for i in bend) for bend in bends]).T


def _without(gram: Floats, columns: Ints) -> Floats:
    """The Gram matrix of what is left once these columns are regressed out."""
    return (
        gram
        - gram[:, columns] @ np.linalg.pinv(gram[np.ix_(columns, columns)], hermitian=True) @ gram[columns]
    )


def _terms(rows: Rows, trace: Trace, parameters: Parameters, bends: list[tuple[int, ...]]) -> list[Floats]:
    """Blocks of columns. Each row holds what was known at one step, and what then happened."""
    n, z = rows.y.shape[1], trace.z[:, parameters.own_columns[:-1]]
    innovations = trace.innovation * np.sqrt(trace.precision)

    bumps = np.maximum(1 - np.abs(z[:, :n, None] - _BUMPS) / 0.6, 0).reshape(len(z), -1)

    def running_means(signals: Floats) -> Floats:
        return np.hstack(
            [kalman.lagged(signals, rows.first, np.full(signals.shape[1], k)) for k in _MEMORIES]
        )

    moves = trace.z[:-1] @ parameters.filter_steps.T * rows.stretch[:-1, None]
    corrections = trace.innovation[1:] @ trace.gain.mean(axis=0)  # the mean, since early gains are far larger
    known = [
        trace.z[:-1],
        _products(z[:-1], bends),
        np.hstack([np.sign(z), bumps])[:-1],
        running_means(rows.u)[:-1],
        running_means(innovations)[1:],
    ]
    return [*known, innovations[1:], corrections[:, :n], moves[:, :n]]


def spikes(runs: Runs, parameters: Parameters) -> tuple[Ints, Ints]:
    """The rows and columns of measurements that all the other measurements contradict."""
    limit = np.sqrt(2 * np.log(runs.x.size)) + 1.2  # standard deviations; chance stays below this

    def found(chunk: Chunk) -> Ints:
        *_, e, E = kalman.run_smoother(chunk.rows, parameters.filter_steps, chunk.trace)
        scores = np.abs(e) / np.sqrt(np.maximum(E, 1e-300))
        usual = np.sum(np.minimum(scores, 2) ** 2, axis=0) / np.maximum((E > 0).sum(axis=0), 1)
        scores /= np.sqrt(np.maximum(usual, 0.2))
        worst = np.pad(scores.max(axis=1), 1)
        peaks = np.flatnonzero((worst[1:-1] > limit) & (worst[1:-1] >= np.maximum(worst[:-2], worst[2:])))
        return np.array([chunk.start + peaks, scores[peaks].argmax(axis=1)])

    row, column = np.hstack(list(over_chunks(runs, parameters, found)))
    return row, column
