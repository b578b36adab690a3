"""A gain on named states, in a loop with a model that shows what those states leave out."""

import numpy as np

from qpilot._control_law.law import Gain, StaticFeedback
from qpilot._identify.identified import Identified
from qpilot._linear.state_space import StateSpace
from qpilot._types import Floats

_HORIZON = 30  # rows over which two models' free motions are matched
_UNSEEN = 1e-8  # a direction of the state that shows this little, beside the best, is left at zero


def on_hidden_states(gain: Gain, plant: Identified) -> tuple[StaticFeedback, Identified]:
    """The gain as a law for any model, and the model to judge it on."""
    memory = plant.nominal.delay
    K = gain.K @ np.eye(gain.K.shape[1], gain.order + sum(memory))
    return StaticFeedback(K, memory), plant.richer or plant


def at_rest(models: StateSpace, plant: Identified) -> Floats:
    """The augmented state for a unit deviation of each named state, with what is hidden at rest.

    In the innovations form, that is the x whose free motion is most like the named model's.
    """
    if models.L is None:
        return models.C.T
    seen, wanted, spread = [models.C], [np.eye(models.p)], plant.y_spread[:, None]
    for _ in range(_HORIZON):
        seen.append(seen[-1] @ models.F)
        wanted.append(plant.nominal.F @ wanted[-1])
    growth = np.maximum(np.abs(np.array(wanted) * spread.T / spread).max(axis=(1, 2)), 1)
    weights = np.append(_HORIZON, np.ones(_HORIZON))[:, None, None] / growth[:, None, None] / spread
    rows = np.concatenate([weight * each for weight, each in zip(weights, seen, strict=True)], axis=-2)
    sizes = np.linalg.norm(rows, axis=-2, keepdims=True)
    sizes += _UNSEEN * sizes.max(axis=-1, keepdims=True)
    x = np.linalg.pinv(rows / sizes, _UNSEEN) @ np.concatenate(weights * wanted) / sizes.mT
    return np.concatenate([x, models.C @ x], axis=-2)
