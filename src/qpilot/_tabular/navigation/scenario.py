"""Learn many problems on one map, side by side, and hold each to its published length."""

import math
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

import numpy as np

from qpilot._errors import InputError
from qpilot._progress import progress_bar
from qpilot._tabular.navigation.result import ScenarioResult
from qpilot._tabular.navigation.run import Plan, run
from qpilot._tabular.navigation.world import World
from qpilot._tabular.training import usable_cores

ROUNDING = 0.0051  # of published lengths
STATES_AT_ONCE = 750_000  # over all threads, which bounds the memory


class Problem(NamedTuple):
    line: int
    start: tuple[int, int]
    goal: tuple[int, int]
    length: float


class _Score(NamedTuple):
    length: float
    best_length: float
    is_optimal: bool
    moves: int


def run_scenario(
    world: World, problems: Sequence[Problem], plan: Plan, rng: np.random.Generator, progress: bool
) -> ScenarioResult:
    """The result has a `cause` unless every problem is solved at its best length."""
    stop = Event()

    def check_stop(moves: int) -> None:
        if stop.is_set():
            raise CancelledError

    def score(problem: Problem, ends: tuple[int, int] | None, rng: np.random.Generator) -> _Score:
        if ends is None:
            return _Score(math.inf, math.inf, False, 0)
        result = run(world, *ends, plan, rng, check_stop, detailed=False)
        if world.radius or world.slip or len(world.steps) != 8:  # the published length is another robot's
            return _Score(result.length, result.shortest_length, not result.cause, result.moves)
        agrees = abs(result.length - problem.length) <= ROUNDING
        return _Score(result.length, problem.length, agrees and not result.cause, result.moves)

    places = [_locate(world, problem) for problem in problems]
    threads = max(1, min(usable_cores(), STATES_AT_ONCE // len(world.cells)))
    scores = []
    with ThreadPoolExecutor(threads) as pool, progress_bar(len(problems), "problems", progress) as bar:
        try:
            for outcome in pool.map(score, problems, places, rng.spawn(len(problems))):
                scores.append(outcome)
                bar.update()
        finally:
            stop.set()

    lengths, best_lengths, is_optimal, moves = map(np.array, zip(*scores, strict=True))
    lines, ends = np.array([p.line for p in problems]), np.array([(p.start, p.goal) for p in problems])
    settings, cause = plan.describe(world), _cause(problems, scores)
    return ScenarioResult(
        world.grid, settings, lines, ends, lengths, best_lengths, is_optimal, moves, cause=cause
    )


def _locate(world: World, problem: Problem) -> tuple[int, int] | None:
    """The start and the goal, or None where this robot is too wide to stand on one."""
    try:
        return world.locate(problem.start, "start"), world.locate(problem.goal, "goal")
    except InputError as error:
        if world.radius and all(world.grid.is_free(cell) for cell in (problem.start, problem.goal)):
            return None
        raise InputError(f"Line {problem.line} of the scenario: {error}") from None


def _cause(problems: Sequence[Problem], scores: list[_Score]) -> str | None:
    misses = [
        (problem, score) for problem, score in zip(problems, scores, strict=True) if not score.is_optimal
    ]
    if not misses:
        return None
    problem, score = misses[0]
    found = f"the path has length {score.length:.6g}, against {score.best_length:.6g}"
    return (
        f"{len(misses):,} of {len(problems):,} problems missed their best length. The first is on "
        f"line {problem.line}, where {found if score.length < math.inf else 'no path was found'}."
    )
