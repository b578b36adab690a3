"""Teach a robot its way across a map."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError
from qpilot._interrupts import deferred_interrupt
from qpilot._io.maps import MapSource, read_map
from qpilot._io.maps.scenario import read_scenario
from qpilot._progress import progress_bar
from qpilot._result import Result, SomeResult, trusted
from qpilot._tabular import checks
from qpilot._tabular.learner import seed_sequence
from qpilot._tabular.navigation.result import NavigationResult, ScenarioResult
from qpilot._tabular.navigation.run import Method, Plan, Watcher, run
from qpilot._tabular.navigation.scenario import run_scenario
from qpilot._tabular.navigation.world import Reward, World
from qpilot._tabular.settings import Choices

Checkpoint: TypeAlias = Callable[[Result], object]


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
    sensor_range: float = 0.0,
    checkpoint: Checkpoint | None = None,
    checkpoint_seconds: float = 60,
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
    sensor_range: how far the robot sees all round it, in the map's unit. At 0 it only feels its bumps.
    checkpoint: a function that is given the unfinished result, every `checkpoint_seconds`.
    progress: whether a long run shows a bar on standard error.
    choices: `discount`, `learning_rate`, `epsilon` and others, as for `learn`. Naming one chooses "paper".

    Raises NotLearned if there is no path, or if the learned one is not a shortest one.
    After Ctrl-C, the KeyboardInterrupt holds what has been learned as `unfinished`.
    """
    world = World(read_map(map), radius, directions, slip)
    plan = Plan.of(world, method, reward, steps, sensor_range, choices)
    ends = world.locate(start, "start"), world.locate(goal, "goal")
    with progress_bar(plan.steps, "moves", progress) as bar:
        return _watched(
            partial(run, world, *ends, plan, _generator(rng)), bar, checkpoint, checkpoint_seconds
        )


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
    sensor_range: float = 0.0,
    checkpoint: Checkpoint | None = None,
    checkpoint_seconds: float = 60,
    progress: bool = True,
    **choices: Unpack[Choices],
) -> ScenarioResult:
    """Learn each problem of a MovingAI scenario from nothing. The settings are those of `navigate`.

    sample: take only this many problems, spread evenly by length, with the longest among them.

    A problem is set apart if the robot cannot stand on its start or goal, if it has no path, or if the map cannot
    give its published length. Raises NotLearned unless all the others are solved at their published lengths.
    """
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
    plan = Plan.of(world, method, reward, steps, sensor_range, choices)
    with progress_bar(len(problems), "problems", progress) as bar:
        work = partial(run_scenario, world, problems, plan, _generator(rng))
        return _watched(work, bar, checkpoint, checkpoint_seconds)


def _generator(rng: int | np.random.Generator | None) -> np.random.Generator:
    return np.random.default_rng(seed_sequence(rng))


def _watched(
    work: Callable[[Watcher], SomeResult], bar: Any, checkpoint: Checkpoint | None, seconds: float
) -> SomeResult:
    """Do the work, and show its progress. Keep its result at intervals, and if it is interrupted."""
    due = time.monotonic() + checks.number("checkpoint_seconds", seconds, 0)

    def on_pause(count: int, so_far: Callable[[], Result]) -> None:
        nonlocal due
        bar.update(count - bar.n)
        if checkpoint and time.monotonic() >= due:
            try:
                checkpoint(so_far())
            except InputError as error:  # a file that cannot be written is no reason to lose the run as well
                warnings.warn(f"The run was not saved. {error}", stacklevel=2)
            due = time.monotonic() + seconds

    result = None
    try:
        with deferred_interrupt() as interrupts:
            result = work(Watcher(on_pause, lambda: bool(interrupts)))
    except KeyboardInterrupt as interrupt:
        interrupt.unfinished = result  # type: ignore[attr-defined]
        raise
    return trusted(result)
