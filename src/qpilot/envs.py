"""Importing this module registers qpilot's Gymnasium environments.

gymnasium.make("qpilot.envs:qpilot/GridWorld-v0")
gymnasium.make("qpilot.envs:qpilot/LinearPlant-v0")
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import gymnasium

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from qpilot._adapters.grid_env import GridWorldEnv
    from qpilot._io.maps import MapSource
    from qpilot._tabular.navigation.world import Reward


def grid_world(
    map: MapSource = "office",
    start: ArrayLike | None = None,
    goal: ArrayLike | None = None,
    radius: float | None = None,
    directions: int = 8,
    slip: float = 0.0,
    reward: Reward = "step",
    render_mode: str | None = None,
) -> GridWorldEnv:
    """The world in which `qpilot.navigate` learns, with the same arguments."""
    from qpilot._adapters.grid_env import GridWorldEnv
    from qpilot._io.maps import read_map
    from qpilot._tabular.navigation.world import World

    world = World(read_map(map), radius, directions, slip)
    return GridWorldEnv(world, world.locate(start, "start"), world.locate(goal, "goal"), reward, render_mode)


gymnasium.register("qpilot/GridWorld-v0", "qpilot.envs:grid_world")
gymnasium.register("qpilot/LinearPlant-v0", "qpilot._adapters.plant_env:LinearPlantEnv")
