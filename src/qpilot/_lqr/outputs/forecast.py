"""Predict outputs that the fit has not seen, from the inputs and an occasional look at the past."""

from dataclasses import replace
from typing import Any

import numpy as np

from qpilot._errors import InputError
from qpilot._lqr import forecast
from qpilot._lqr.fit import Excerpt
from qpilot._lqr.outputs.model import OutputFit
from qpilot._lqr.outputs.predictor import Predictor, Segment, segments_of
from qpilot._lqr.outputs.refine import Slope, Trial
from qpilot._lqr.outputs.search import SEARCHED_ROWS, Found
from qpilot._lqr.runs import Runs, prepare
from qpilot._lqr.timing import Timing
from qpilot._types import Floats

_RUN_IN = 2000  # rows before the tail, in which the predictor finds its state


def predict(predictor: Predictor, segment: Segment, first: Floats) -> Floats:
    """Each row, simulated from the last restart. A restart takes the predictor's state, once every horizon."""
    horizon, predicted = forecast.horizon(predictor.F), np.empty(segment.y.shape)
    x = np.concatenate([states for states, _, _ in predictor.blocks(segment, first)])[::horizon]
    for k in range(horizon):
        u = segment.u[k::horizon]
        x = x[: len(u)]
        predicted[k::horizon] = x @ predictor.C.T + predictor.bias
        x = x @ predictor.F.T + u @ predictor.G.T + predictor.L @ predictor.bias
    return predicted


def predict_unseen(predictor: Predictor, segment: Segment, whitener: Floats) -> Floats:
    """The same for rows whose first state is unknown. That alone is fitted to them."""
    trial = Trial.of(predictor, [segment], np.zeros((1, predictor.n)))
    return predict(predictor, segment, Slope.at(trial, predictor.bias.size, whitener).first_steps[0, :, -1])


def excerpt(runs: Runs, unit: Runs, found: Found) -> Excerpt:
    """The log, thinned but for its tail, and the tail's forecast from a fit to earlier rows of `unit`."""
    start = max(forecast.tail_start(runs), int(np.flatnonzero(runs.first)[-1]))
    shown = forecast.excerpt(runs, Timing.prompt(len(found.delay)), None)
    head = segments_of(unit.take(slice(start)).busiest(SEARCHED_ROWS), found.delay, max(found.delay))
    trial = Trial.started(found.trial.predictor, head).refined(2)
    if trial.misfit == np.inf:
        return shown
    recent = segments_of(unit.take(slice(max(start - _RUN_IN, 0), None)), found.delay)[-1]
    tail = predict_unseen(trial.predictor, recent, trial.whitener)[start - len(runs) :]
    p, predicted = tail.shape[1], np.full(shown.x.shape, np.nan)
    predicted[-len(tail) :] = tail * runs.spread[:p] + runs.centre[:p]
    return replace(shown, forecast=predicted)


def validate(fit: OutputFit, t: Any, y: Any, u: Any) -> dict[str, float]:
    runs, model = prepare(t, y, u, fit.output_names, fit.input_names, "y"), fit.model
    if abs(runs.dt / model.dt - 1) > 0.02:
        raise InputError(
            f"This run's sample period is {runs.dt:g} s, but the plant is known only at {model.dt:g} s."
        )
    predictor = Predictor(model.F - model.L @ model.C, model.G, model.C, model.L, np.zeros(model.p))
    segments = segments_of(replace(runs, x=runs.x - fit.y_op, u=runs.u - fit.u_op), model.delay)
    whitener = np.diag(np.diag(model.noise) ** -0.5)
    predicted = np.concatenate([predict_unseen(predictor, segment, whitener) for segment in segments])
    shares = forecast.share_predicted(runs.x, predicted + fit.y_op)
    return dict(zip(fit.output_names, shares.tolist(), strict=True))
