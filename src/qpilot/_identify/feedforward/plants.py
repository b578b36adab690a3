"""Changes to an identified plant that must reach every model in it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from qpilot._data.dataset import Dataset
from qpilot._findings import Finding, Refusal
from qpilot._identify.identified import Identified
from qpilot._linear.state_space import StateSpace

Estimator: TypeAlias = Callable[[Dataset, np.random.Generator], Identified]


def everywhere(
    plant: Identified, change: Callable[[Identified], Identified], *findings: Finding
) -> Identified:
    """The plant and its richer form after this change, with these further findings."""
    richer = plant.richer and change(plant.richer)
    return replace(change(plant), richer=richer, findings=plant.findings + findings)


def with_models(plant: Identified, change: Callable[[StateSpace], StateSpace]) -> Identified:
    without_tail = plant.without_tail and change(plant.without_tail)
    return replace(
        plant, nominal=change(plant.nominal), samples=change(plant.samples), without_tail=without_tail
    )


def attempt(identify: Estimator, data: Dataset, rng: np.random.Generator) -> Identified | Refusal:
    try:
        return identify(data, rng)
    except Refusal as refusal:
        return refusal


def errors(plant: Identified | Refusal) -> float:
    """The product of the variances of the one-step errors, by which two fits to one log are compared."""
    if isinstance(plant, Refusal):
        return np.inf
    model = (plant.richer or plant).nominal
    return float(np.prod(np.diag(model.noise + 2 * model.sensor_noise) / plant.y_spread**2))
