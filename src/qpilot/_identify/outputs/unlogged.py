"""Whether the log's own controller read sensors that are not in the log, to hold a mode that the outputs barely show.

Such a mode, with a pole at 1/λ, is bounded only because the inputs to come will hold it: it equals a multiple of
Σ λʲ u[k + j]. So that sum foretells the errors of a fit that misses the mode. Feedback from the logged outputs leaves a
like trace, but then the very next input shows most of it, or the controller's own equation can be read off the log.
"""

import numpy as np

from qpilot._data.dataset import Dataset, interpolated
from qpilot._data.first_order import lagged
from qpilot._findings import Finding
from qpilot._identify.outputs.order_search import histories, longest_history
from qpilot._identify.outputs.predictor import Segment, segments_of
from qpilot._linear.regression import Regression
from qpilot._types import Floats

_MEMORIES = np.array([0, 0.7, 0.85, 0.93, 0.97, 0.985])  # λ; the first gives the next input alone
_HELD_GROWTH = 1.005  # a fit with a faster mode has found what the controller holds
_PLANT_LAGS, _CONTROLLER_LAGS, _ROWS = 20, 8, 4000
_POWER_LAGS = 3  # squares and cubes join the past, or a held input would stand in for a nonlinearity
_CONVINCING, _SUGGESTIVE, _PER_OUTPUT = 19, 3, 3  # χ²
_AT_ONCE = 0.6  # of the evidence; if the next input alone gives more, it is feedback from the outputs
# A probe of steps spoils the controller's equation only where it steps, so a low quantile of the residual is the test.
_QUANTILE, _ROUNDS = 0.4, 10
_EXACT, _EXPLAINED, _HELPED = (
    1e-3,
    0.25,
    0.7,
)  # of the input's spread; and what further regressors leave of it


def unlogged_sensor(data: Dataset, F: Floats) -> Finding | None:
    """`data` are standardised, and F is the fitted plant's."""
    segments = [Segment(interpolated(y), u) for y, u in segments_of(data.busiest(_ROWS), (0,) * data.m)]
    lags = min(longest_history(segments), _PLANT_LAGS)
    if np.abs(np.linalg.eigvals(F)).max() > _HELD_GROWTH or not lags or data.hold:
        return None
    segments = [segment for segment in segments if len(segment.y) > lags]
    y, u = (np.concatenate([signal[lags:] for signal in signals]) for signals in zip(*segments, strict=True))
    past = np.concatenate([histories(segment, lags) for segment in segments])
    recent = past[:, : _CONTROLLER_LAGS * len(data.names)]
    past = np.hstack([past, *(past[:, : _POWER_LAGS * len(data.names)] ** power for power in (2, 3))])
    past = np.hstack(
        [past, np.concatenate([_running_means(np.hstack(segment))[lags:] for segment in segments])]
    )
    for i, name in enumerate(data.u_names):
        own = _usual_residual(recent[:, data.p + i :: len(data.names)], u[:, i])
        if own < _EXACT:  # open loop
            continue
        coming = np.concatenate([_coming(segment.u[:, i])[lags:] for segment in segments])
        evidence = _evidence(past, coming[:, 0], y) - _PER_OUTPUT * (data.p - 1)
        if evidence[1:].max() < max(_SUGGESTIVE, evidence[0] / _AT_ONCE):
            continue
        known = np.hstack([recent, y])
        if (left := _usual_residual(known, u[:, i])) < _EXPLAINED * own:
            continue
        helped = (_usual_residual(np.column_stack([known, later]), u[:, i]) for later in coming[:, 1, 1:].T)
        is_stepped = left < _EXPLAINED * abs(Regression.of(known, u[:, [i]]).noise_factor[0, 0])
        if evidence.max() > _CONVINCING or (is_stepped and min(helped) < _HELPED * left):
            return Finding("unlogged-sensor", input=name)
    return None


def _coming(u: Floats) -> Floats:
    """For each row k and each λ, the weighted mean of u from k on, and from k + 1 on."""
    backwards = np.repeat(u[::-1, None], len(_MEMORIES), axis=1)
    later = lagged(backwards, np.zeros(len(u), bool), _MEMORIES)[::-1]
    return np.stack([(1 - _MEMORIES) * u[:, None] + _MEMORIES * later, later], axis=1)


def _running_means(signals: Floats) -> Floats:
    """Of the rows before each, as far back as the sums reach ahead. Without them, a drift would leave errors alike."""
    memories = np.tile(_MEMORIES[-3:], signals.shape[1])
    return lagged(np.repeat(signals, 3, axis=1), np.zeros(len(signals), bool), memories)


def _evidence(past: Floats, candidates: Floats, y: Floats) -> Floats:
    """For each candidate, the χ² by which it improves the prediction of y."""
    left = Regression.of(np.column_stack([np.ones(len(y)), past]), np.hstack([y, candidates])).noise_factor
    shares: Floats = np.sum(left[: y.shape[1]] ** 2, axis=0) / np.sum(left**2, axis=0)
    return len(y) * shares[y.shape[1] :]


def _usual_residual(regressors: Floats, target: Floats) -> float:
    """A low quantile of the residual's size, after a regression that discounts the rows that it cannot explain."""
    table, weights = np.column_stack([regressors, np.ones(len(target))]), np.ones(len(target))
    for _ in range(_ROUNDS):
        weighted = table.T * weights
        residuals = np.abs(target - table @ np.linalg.lstsq(weighted @ table, weighted @ target)[0])
        usual = float(np.quantile(residuals, _QUANTILE))
        weights = 1 / (residuals**2 + usual**2 + _EXACT**4)
    return usual
