"""Play policies in the fitted model, which costs no steps."""

from collections.abc import Callable, Iterator

import numpy as np

from qpilot._continuous.planner import Plan
from qpilot._types import Floats

STARTS = 16
STEPS = 200


def rehearse(
    plan: Plan, policies: list[Callable[[Floats], Floats]], rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
    """For each step: the coordinates, the actions, the chance that the episode has lasted, and the rewards.

    Each has a row for each policy, and a column for each start. A policy maps rows of coordinates to actions, and
    all meet the same noise.
    """
    model, grid = plan.model, plan.grid
    z = np.tile(
        model.starts[rng.permutation(max(len(model.starts), STARTS))[:STARTS] % len(model.starts)],
        (len(policies), 1, 1),
    )
    lasted, low, high = np.ones(z.shape[:2]), grid.edges[:, 0], grid.edges[:, -1]
    for _ in range(STEPS):
        actions = np.array([policy(own) for policy, own in zip(policies, z, strict=True)])
        change, reward = model.at(np.vstack(z), np.vstack(actions))
        ahead = z + change.reshape(z.shape) + model.noise * rng.normal(size=z.shape[1:])
        ahead = np.where(grid.closed, ahead - np.rint(ahead), ahead.clip(low, high))
        nodes = grid.nearest(np.vstack(ahead)).reshape(lasted.shape)
        yield z, actions, lasted, reward.reshape(lasted.shape) + plan.prize[nodes]
        z, lasted = ahead, lasted * (1 - plan.ending[nodes])
