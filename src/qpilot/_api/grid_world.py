"""The maker of `qpilot/GridWorld-v0`."""

from numpy.typing import ArrayLike

from qpilot._adapters.grid_env import GridWorldEnv
from qpilot._io.maps import MapSource, read_map
from qpilot._tabular.navigation.world import Reward, World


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
    world = World(read_map(map), radius, directions, slip)
    return GridWorldEnv(world, world.locate(start, "start"), world.locate(goal, "goal"), reward, render_mode)


# From this, `gymnasium.make` derives the modes "rgb_array_list", "ansi_list" and "human".
grid_world.metadata = GridWorldEnv.metadata  # type: ignore[attr-defined]
