"""Predict outputs that the fit has not seen, from the inputs and an occasional look at the past."""

from dataclasses import replace
from typing import Any

import numpy as np

from qpilot._errors import InputError
from qpilot._lqr import forecast
from qpilot._lqr.outputs.model import OutputFit
from qpilot._lqr.outputs.predictor import Predictor, Segment, segments_of
from qpilot._lqr.outputs.refine import Slope, Trial
from qpilot._lqr.runs import prepare
from qpilot._types import Floats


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
