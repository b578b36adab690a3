"""Estimators work on columns of mean 0 and spread 1. This takes their answer back to the log's own units."""

from dataclasses import replace
from typing import Any

import numpy as np

from qpilot._data.dataset import Dataset
from qpilot._findings import Finding
from qpilot._identify import forecast
from qpilot._identify.identified import Estimate, Identified
from qpilot._linear.state_space import StateSpace


def identified(estimate: Estimate, data: Dataset, observer: forecast.Observer = None) -> Identified:
    rescaled: dict[str, Any] = {
        "nominal": _rescaled(estimate.nominal, data),
        "samples": _rescaled(estimate.samples, data),
        "without_tail": estimate.without_tail and _rescaled(estimate.without_tail, data),
        "usual_state": None if estimate.usual_state is None else estimate.usual_state / data.spread[: data.p],
    }
    for ramped in (finding for finding in data.findings if finding.code == "input-ramped"):
        rescaled["weakness"] = Finding("slow-input", **ramped.data)
    return Identified(
        **(vars(estimate) | rescaled),
        output_names=data.y_names,
        input_names=data.u_names,
        spread=data.spread,
        u_range=(data.u.min(axis=0), data.u.max(axis=0)),
        excerpt=forecast.excerpt(data, rescaled["without_tail"], observer),
        turn=data.turn,
    )


def _rescaled(model: StateSpace, data: Dataset) -> StateSpace:
    y, u = np.split(data.spread, [data.p])
    x = y if model.L is None else np.ones(model.n)
    zero = -data.centre / data.spread  # measured from here, a plant that rests at zero does so exactly
    point = (np.append(model.y_op, model.u_op) - zero) * data.spread
    return replace(
        model,
        F=model.F * (x[:, None] / x),
        G=model.G * (x[:, None] / u),
        C=model.C * (y[:, None] / x),
        L=None if model.L is None else model.L / y,
        y_op=point[: data.p],
        u_op=point[data.p :],
        drift=model.drift * x,
        noise=model.noise * np.outer(y, y),
        sensor_noise=model.sensor_noise * np.outer(y, y),
    )
