"""A bump test whose one output is named as the state: one lag for the gain, judged on the whole process model."""

from dataclasses import replace

import numpy as np

from qpilot._data.dataset import Dataset
from qpilot._findings import Finding, Refusal
from qpilot._identify.identified import Identified
from qpilot._identify.process import estimator
from qpilot._linear.state_space import StateSpace
from qpilot._linear.timing import Timing

_LONGEST_DELAY = 64  # samples; a gain on the state has an entry for each


def identify(data: Dataset, rng: np.random.Generator) -> Identified:
    plant = estimator.identify(data, rng)
    if (delay := plant.nominal.delay[0]) > _LONGEST_DELAY:
        raise Refusal(Finding("long-delay", input=data.u_names[0], samples=delay, limit=_LONGEST_DELAY))
    is_one_lag = any(each.code == "process-model" and each.data["order"] == 1 for each in plant.findings)
    z = 1 + 1 / len(data)
    return replace(
        plant,
        nominal=_one_lag(plant.nominal, z),
        samples=_one_lag(plant.samples, z),
        usual_state=None,
        without_tail=None,
        richer=None if is_one_lag else replace(plant, excerpt=None, without_tail=None),
    )


def _one_lag(model: StateSpace, z: float) -> StateSpace:
    """G / (z − F) with the model's own value and slope at this z, and so its gain and its mean time."""
    shifted = z * np.eye(model.n) - model.F
    once = np.linalg.solve(shifted, model.G)
    value, fall = model.C @ once, model.C @ np.linalg.solve(shifted, once)
    point = {"y_op": model.y_op, "u_op": model.u_op, "sensor_noise": model.noise}
    return StateSpace.of(
        z - value / fall, value**2 / fall, model.dt, timing=Timing.delayed(model.delay), **point
    )
