"""What a predictor leaves out. If it is right, its errors have no outliers, and nothing foretells them."""

from dataclasses import dataclass, replace

import numpy as np

from qpilot._lqr.outputs.history import interpolated
from qpilot._lqr.outputs.predictor import Predictor, Segment, count_rows, segments_of
from qpilot._lqr.outputs.refine import Slope, Trial
from qpilot._lqr.runs import Runs, count_by_column
from qpilot._types import Floats


def without_spikes(runs: Runs, predictor: Predictor, delay: tuple[int, ...]) -> Runs | None:
    """The runs with their spikes marked as missing, or None if they have none.

    A spike is a large error that the next row takes back. After a real jolt, the output stays moved.
    """
    trial = Trial.started(predictor, segments_of(runs, delay))
    if trial.misfit == np.inf:
        return None
    errors, usual = trial.signals()[1], np.sqrt(np.diag(trial.noise))
    scores, limit = np.abs(errors) / usual, np.sqrt(2 * np.log(errors.size)) + 1.2  # chance stays below this
    rows = np.flatnonzero(scores[:-1].max(axis=1) > limit)
    rows = rows[np.diff(rows, prepend=-9) > 3]
    columns = scores[rows].argmax(axis=1)
    echo = (predictor.C @ predictor.L).T[columns] * errors[rows, columns, None]
    left = np.abs((errors[rows + 1] + echo) / usual).max(axis=1)
    taken_back = left < np.maximum(3, scores[rows + 1].max(axis=1) / 3)
    if not taken_back.any():
        return None
    y, counts = runs.x.copy(), np.bincount(columns[taken_back], minlength=len(usual))
    y[rows[taken_back], columns[taken_back]] = np.nan
    return replace(runs, x=y).noting(*count_by_column("Small spikes were skipped", runs.x_names, counts))


@dataclass(frozen=True)
class Nonlinearity:
    """How much the squares and cubes of the signals foretell, as a share of the inputs' effect or the noise."""

    share: float
    output: int  # the one that gains most


def nonlinearity(trial: Trial) -> Nonlinearity:
    predictor, (p, n), rows = trial.predictor, trial.predictor.C.shape, count_rows(trial.segments)
    signals = np.concatenate([np.hstack([interpolated(y), u]) for y, u in trial.segments])
    powers = np.hstack([signals * signals, signals * signals * signals])
    bends = _new_directions(np.column_stack([np.ones(rows), signals]), powers)
    pieces = np.split(bends, np.cumsum([len(segment.y) for segment in trial.segments])[:-1])
    segments = [
        Segment(y, np.hstack([u, piece])) for (y, u), piece in zip(trial.segments, pieces, strict=True)
    ]
    wider = replace(predictor, G=np.pad(predictor.G, ((0, 0), (0, bends.shape[1]))))
    bent = replace(trial, predictor=wider, segments=segments)
    slope = Slope.at(bent, wider.linear_size, trial.whitener)
    chance = n * bends.shape[1]
    explained = (
        slope.promise(0)
        - Slope.at(trial, predictor.linear_size, trial.whitener).promise(0)
        - chance
        - 4 * np.sqrt(2 * chance)
    )
    if explained <= 0:
        return Nonlinearity(0.0, 0)

    left = np.diag(slope.step(bent).noise) / np.diag(trial.noise)
    return Nonlinearity(float(explained / max(_input_effect(trial), rows * p)), int(left.argmin()))


def feels_inputs(trial: Trial) -> bool:
    """Whether the inputs foretell more than chance would."""
    return _input_effect(trial) > 3 * trial.predictor.G.size + 20


def _input_effect(trial: Trial) -> float:
    """The summed squares of the inputs' part in the predictions, in units of the noise."""
    inputs_alone = replace(trial.predictor, L=0 * trial.predictor.L, bias=0 * trial.predictor.bias)
    silent = [Segment(np.zeros(y.shape), u) for y, u in trial.segments]
    effect = replace(trial, predictor=inputs_alone, segments=silent, firsts=0 * trial.firsts).signals()[1]
    return float(np.sum((effect @ trial.whitener.T) ** 2))


def _new_directions(known: Floats, candidates: Floats) -> Floats:
    """Unit-sized mixes of what is left of `candidates` once `known` is regressed out."""
    left = candidates - known @ np.linalg.lstsq(known, candidates)[0]
    _, sizes, mixes = np.linalg.svd(np.linalg.qr(left, mode="r") / np.sqrt(len(left)))
    directions: Floats = left @ mixes[sizes > 1e-3].T / sizes[sizes > 1e-3]
    return directions
