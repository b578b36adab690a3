"""A model with states of its own, for a log whose named states leave something out."""

from dataclasses import replace

import numpy as np

from qpilot._data.dataset import Dataset
from qpilot._findings import Refusal
from qpilot._identify.identified import Identified
from qpilot._identify.outputs import estimator as outputs
from qpilot._linear.state_space import StateSpace

_PRICE = 3.0  # of a further parameter, in −2 log likelihood; Akaike's 2 lets chance win too often
_EXACT = (
    1e-4  # of a spread. Where a state follows from the past this closely, rounding decides the likelihoods
)


def richer_model(
    data: Dataset, named: StateSpace, misfit: float, rng: np.random.Generator
) -> Identified | None:
    """The fit to the states as mere outputs, if it is clearly better than `named`.

    `misfit` is that model's log det of its standardised errors' covariance.
    """
    if len(data.names) > outputs.MAX_SIGNALS:
        return None
    try:
        plant = outputs.identify(data, rng)
    except Refusal:
        return None
    model, spread = plant.nominal, plant.y_spread
    assert model.L is not None
    further = model.G.size + model.L.size + model.C.size - named.steps.size
    variances = np.linalg.eigvalsh(model.noise / np.outer(spread, spread))
    rows = np.count_nonzero(~np.isnan(data.y)) / data.p
    if variances[0] > _EXACT**2 and rows * (misfit - np.log(variances).sum()) < _PRICE * max(further, data.p):
        return None
    return replace(plant, excerpt=None, without_tail=None)
