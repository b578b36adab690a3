"""Teach a robot its way across a map."""

from os import PathLike
from pathlib import Path
from typing import TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError, NotLearned
from qpilot._io.maps import MapSource, read_map
from qpilot._io.maps.scenario import read_scenario
from qpilot._progress import progress_bar
from qpilot._result import Result
from qpilot._tabular import checks
from qpilot._tabular.learner import seed_sequence
from qpilot._tabular.navigation.result import NavigationResult, ScenarioResult
from qpilot._tabular.navigation.run import Method, Plan, run
from qpilot._tabular.navigation.scenario import run_scenario
from qpilot._tabular.navigation.world import Reward, World
from qpilot._tabular.settings import Choices

SomeResult = TypeVar("SomeResult", bound=Result)


def navigate(
    map: MapSource,
    start: ArrayLike | None = None,
    goal: ArrayLike | None = None,
    radius: float | None = None,
    rng: int | np.random.Generator | None = 0,
    *,
    directions: int = 8,
    slip: float = 0.0,
    reward: Reward = "step",
    method: Method | None = None,
    steps: int | None = None,
    progress: bool = True,
    **choices: Unpack[Choices],
) -> NavigationResult:
    """Learn a shortest path from `start` to `goal`. The learner never sees the map.

    map: a MovingAI map, a ROS map's YAML file, a text grid, an array in which 0 is free, or "office".
    start, goal: (x, y) in metres on a ROS map, else (column, row) from the top left. A grid may mark them.
    radius: the robot's, in the same unit. A ROS map needs it.
    rng: a seed, or a generator.
    directions: 4 or 8 moves.
    slip: the chance that a move veers to one side. The result is then a policy, with its expected length.
    reward: "step" is minus each move's length, and "goal" is 1 at the goal alone.
    method: "sweep", the default, or "paper", which is plain ε-greedy Q-learning.
    steps: the moves to make with "paper", or the most to make with "sweep".
    progress: whether a long run shows a bar on standard error.
    choices: `discount`, `learning_rate`, `epsilon` and others, as for `learn`. Naming one chooses "paper".

    Raises NotLearned if there is no path, or if the learned one is not a shortest one.
    """
    plan = Plan.of(method, reward, steps, choices)
    world = World(read_map(map), radius, directions, slip)
    ends = world.locate(start, "start"), world.locate(goal, "goal")
    with progress_bar(plan.steps, "moves", progress) as bar:
        return _trusted(run(world, *ends, plan, _generator(rng), lambda moves: bar.update(moves - bar.n)))


def navigate_scenario(
    map: MapSource,
    scenario: str | PathLike[str],
    sample: int | None = None,
    radius: float | None = None,
    rng: int | np.random.Generator | None = 0,
    *,
    directions: int = 8,
    slip: float = 0.0,
    reward: Reward = "step",
    method: Method | None = None,
    steps: int | None = None,
    progress: bool = True,
    **choices: Unpack[Choices],
) -> ScenarioResult:
    """Learn each problem of a MovingAI scenario from nothing. The settings are those of `navigate`.

    sample: take only this many problems, spread evenly by length, with the longest among them.

    Raises NotLearned unless every problem is solved at its published length.
    """
    plan = Plan.of(method, reward, steps, choices)
    grid = read_map(map)
    if grid.origin:
        raise InputError(
            f"A scenario counts in cells, and {grid.name} is a ROS map. Give a start and a goal."
        )
    problems = read_scenario(Path(scenario), grid)
    if sample is not None and checks.whole("sample", sample, 1, 10**9) < len(problems):
        longest_first = sorted(problems, key=lambda problem: -problem.length)
        problems = sorted(longest_first[int(k * len(problems) // sample)] for k in range(int(sample)))
    world = World(grid, radius, directions, slip)
    return _trusted(run_scenario(world, problems, plan, _generator(rng), progress))


def _generator(rng: int | np.random.Generator | None) -> np.random.Generator:
    return np.random.default_rng(seed_sequence(rng))


def _trusted(result: SomeResult) -> SomeResult:
    if result.cause:
        raise NotLearned(result.cause, result)
    return result
