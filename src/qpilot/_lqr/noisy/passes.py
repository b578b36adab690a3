"""Passes over a log at one point of the likelihood: its value, its slope and its curvature."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from qpilot._lqr.noisy import kalman
from qpilot._lqr.noisy.kalman import Rows, Trace
from qpilot._lqr.noisy.parameters import Parameters
from qpilot._lqr.runs import Runs
from qpilot._types import Floats

T = TypeVar("T")

_BLOCKS = 12  # stretches of the log whose slopes are compared


@dataclass(frozen=True, eq=False)
class Survey:
    """The likelihood at one point."""

    parameters: Parameters
    loss: float  # the negative log-likelihood
    slope: Floats  # of the log-likelihood, in `steps`
    surprise: Floats  # for each variance, log(seen / expected): zero at the optimum


@dataclass(frozen=True, eq=False)
class Chunk:
    """The filter's pass over one stretch of the log."""

    start: int
    rows: Rows
    trace: Trace
    loss: float


def over_chunks(runs: Runs, parameters: Parameters, work: Callable[[Chunk], T]) -> Iterator[T]:
    """Filter the log and apply `work`, a chunk at a time on every core, so that memory stays bounded."""
    steps, disturbance = parameters.filter_steps, parameters.disturbance
    (n, width), measured = steps.shape, runs.x.shape[1]
    chunks = math.ceil(len(runs) / np.clip(1e6 / n**2, 4000, 25_000))
    size = math.ceil(len(runs) / (chunks + chunks % 2 * (chunks > 1)))  # an even number shares out better

    def filtered(start: int) -> T:
        part = runs.take(slice(start, start + size))
        rows = Rows(
            np.ascontiguousarray(part.x), np.ascontiguousarray(part.u), _doubt(part), part.first, part.stretch
        )
        shapes = (width,), (n, n), (measured, n), (measured,), (measured,)
        trace = Trace(*(np.empty((len(part), *shape)) for shape in shapes))
        return work(
            Chunk(start, rows, trace, kalman.run_filter(rows, steps, disturbance, parameters.sensor, trace))
        )

    if size == len(runs):
        yield filtered(0)
        return
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        yield from pool.map(filtered, range(0, len(runs), size))


def summed(parts: Iterable[Sequence[Any]]) -> list[Any]:
    """The sum of the first items, the sum of the second items, and so on."""
    return list(reduce(lambda total, part: list(map(np.add, total, part)), parts))


def _doubt(runs: Runs) -> Floats:
    """An input that was not logged is taken to differ from the last by as much as it usually changes."""
    if not runs.unknown.any():
        return np.zeros(runs.u.shape)
    doubt: Floats = runs.unknown * np.mean(np.diff(runs.u, axis=0) ** 2, axis=0)
    return doubt


def survey(runs: Runs, parameters: Parameters) -> Survey:
    def sums(chunk: Chunk) -> Sequence[Any]:
        slope, rr, N, e, E = kalman.run_smoother(chunk.rows, parameters.filter_steps, chunk.trace)
        return chunk.loss, slope, rr, N, np.einsum("ki,ki->i", e, e), np.einsum("ki->i", E)

    with np.errstate(all="ignore"):  # a step that went too far shows as an infinite loss
        loss, slope, rr, N, ee, E = summed(over_chunks(runs, parameters, sums))
        entries, n, m = parameters.entries, len(parameters.steps), runs.u.shape[1]
        seen = np.append((entries * (rr @ entries)).sum(axis=0), ee)
        expected = np.append((entries * (N @ entries)).sum(axis=0), E)

        # G also shapes the disturbances that enter with the inputs.
        entry_slope = (rr - N) @ entries * parameters.variances[: entries.shape[1]]
        slope[:, len(slope) : -1] += entry_slope[:, :m]
        slope = parameters.pull_back(slope)
        slope[:, n:-1] += entry_slope[:n, m : 2 * m]
        loss = loss if np.isfinite(loss + slope.sum()) else np.inf
        return Survey(parameters, loss, slope, np.nan_to_num(np.log(seen / expected)).clip(-50, 50))


def information(runs: Runs, parameters: Parameters, every: int = 1) -> tuple[Floats, Floats]:
    """Fisher's information J'J, and the slope J'ε within each of a few stretches of the log.

    J'J may be estimated from `every` so many rows.
    """
    steps = parameters.filter_steps
    n, size = len(steps), steps.size
    F = np.eye(n) + steps[:, :n]
    batch = min(max(2**16 // (n * size), 64), len(runs) // _BLOCKS + 1)

    def sums(chunk: Chunk) -> Sequence[Floats]:
        total, slopes, X = np.zeros((size, size)), np.zeros((_BLOCKS, size)), np.zeros((n, size))
        errors = chunk.trace.innovation * np.sqrt(chunk.trace.precision)
        for start in range(0, len(errors), batch):
            J = kalman.sensitivities(chunk.rows, F, chunk.trace, start, min(start + batch, len(errors)), X)
            taken = J.reshape(-1, errors.shape[1], size)[-start % every :: every].reshape(-1, size)
            total += every * (taken.T @ taken)
            slopes[(chunk.start + start) * _BLOCKS // len(runs)] += errors[start : start + batch].ravel() @ J
        return total, slopes

    def pulled(rows: Floats) -> Floats:
        return parameters.pull_back(rows.reshape(-1, *steps.shape)).reshape(len(rows), -1)

    total, slopes = summed(over_chunks(runs, parameters, sums))
    return pulled(pulled(total).T), pulled(slopes)
