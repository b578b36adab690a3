"""Predict rows that the fit has not seen, from the inputs and an occasional measurement."""

from typing import Any

import numpy as np

from qpilot._errors import InputError
from qpilot._lqr import actuation
from qpilot._lqr.fit import Excerpt, Fit
from qpilot._lqr.model import Model
from qpilot._lqr.runs import Runs, prepare
from qpilot._lqr.timing import Timing
from qpilot._types import Floats

_LONGEST_HORIZON = 100
_PLOTTED_ROWS = 2000


def tail_start(runs: Runs) -> int:
    """The first of the rows that are held out."""
    return len(runs) - min(len(runs) // 5, 600)


def horizon(F: Floats) -> int:
    """How many steps to predict at a time: for an unstable plant, until its errors have doubled."""
    growth = np.log(max(np.abs(np.linalg.eigvals(F)).max(), 1 + 1e-9))
    return int(np.clip(np.log(2) / growth, 1, _LONGEST_HORIZON))


def predict(steps: Floats, runs: Runs) -> Floats:
    """Each row, simulated from the last restart. A restart takes the measured state, once every horizon."""
    n = len(steps)
    since = runs.age() % horizon(np.eye(n) + steps[:, :n])
    predicted = np.full(runs.x.shape, np.nan)
    rows = np.flatnonzero(since == 0)
    x, follows = runs.x[rows], np.append(~runs.first[1:], False)
    while len(rows):
        rows, x = rows[follows[rows]], x[follows[rows]]
        x = x + np.column_stack([x, runs.u[rows], np.ones(len(x))]) @ steps.T * runs.stretch[rows, None]
        rows = rows + 1
        predicted[rows] = x
        rows, x = rows[since[rows] > 0], x[since[rows] > 0]
    return predicted


def share_predicted(measured: Floats, predicted: Floats) -> Floats:
    """For each column, 1 − (mean square error) / (variance)."""
    error = np.ma.masked_invalid(measured - predicted)
    variance = np.ma.masked_invalid(measured).var(axis=0)
    share: Floats = np.ma.filled(1 - (error**2).mean(axis=0) / variance, np.nan)
    return share


def excerpt(runs: Runs, timing: Timing, standardised_steps: Floats | None) -> Excerpt:
    """The log, thinned but for its tail, and the tail's forecast."""
    n, start = runs.x.shape[1], tail_start(runs)
    rows = np.append(np.arange(0, start, start // _PLOTTED_ROWS + 1), np.arange(start, len(runs)))
    times = np.append(0, np.cumsum(runs.stretch))[rows] * runs.dt
    if standardised_steps is None or start == len(runs):
        return Excerpt(times, runs.x[rows], runs.u[rows])
    lead = min(start, 500)  # so that a delay or lag has its history
    tail = actuation.felt(runs.take(slice(start - lead, None)).standardised(like=runs), timing)
    forecast = np.full((len(rows), n), np.nan)
    predicted = predict(standardised_steps, tail.take(slice(lead, None)))
    forecast[-len(predicted) :] = predicted * runs.spread[:n] + runs.centre[:n]
    return Excerpt(times, runs.x[rows], runs.u[rows], forecast)


def validate(fit: Fit, t: Any, x: Any, u: Any) -> dict[str, float]:
    runs, model = prepare(t, x, u, fit.state_names, fit.input_names), fit.model
    ratio, timing = runs.dt / model.dt, fit.timing
    if abs(ratio - 1) > 0.02:
        if model.A is None or model.B is None or any(timing.delay):
            raise InputError(
                f"This run's sample period is {runs.dt:g} s, but the plant is known only at {model.dt:g} s."
            )
        model = Model.from_continuous(model.A, model.B, runs.dt)
        timing = timing.lag_times(1 / ratio)
    offset = -model.steps @ np.append(fit.x_op, fit.u_op)
    predicted = predict(np.column_stack([model.steps, offset]), actuation.felt(runs, timing))
    return dict(zip(fit.state_names, share_predicted(runs.x, predicted).tolist(), strict=True))
