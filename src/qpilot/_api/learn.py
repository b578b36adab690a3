"""`learn` and `solve`: from a task to a table."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import Any, Unpack

import gymnasium as gym
import numpy as np

from qpilot._adapters import spaces, toy_text
from qpilot._adapters.numbered import Numbered
from qpilot._adapters.stepping import Stepper
from qpilot._api.tasks import Source, open_source
from qpilot._errors import InputError, NotLearned
from qpilot._io.saved import load
from qpilot._progress import progress_bar
from qpilot._tabular import checks, exact
from qpilot._tabular.coding import Coding, numbered
from qpilot._tabular.learner import MAX_ACTIONS, MAX_STEPS, Learner, check_size, seed_sequence
from qpilot._tabular.result import Bookmark, TrainResult
from qpilot._tabular.settings import GAMMA, Choices, final_discount, resumed, settle
from qpilot._tabular.training import in_rounds, simulate_all


def learn(
    env: Any,
    steps: int = 1_000_000,
    seeds: int = 1,
    rng: Any = 0,
    *,
    env_options: dict[str, Any] | None = None,
    time_limit: int | None = None,
    bins: Any = None,
    judge_gamma: float | None = None,
    resume: TrainResult | str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool = True,
    **choices: Unpack[Choices],
) -> TrainResult:
    """Learn a Q-table: Q(s, a) += α · (r + γ_k · max_a' Q(s', a') − Q(s, a)).

    env: a Gymnasium id, made with `env_options`; an environment; or arrays, as an `MDP`.
    steps, seeds: `seeds` independent runs of `steps` steps each. `rng` seeds them all.
    discount, learning_rate, epsilon: each a number, a schedule or a function of k. Naming either of the
        last two gives textbook Q-learning. Left out, the learner replays what it has seen.
    algorithm: "q-learning", "double-q", "sarsa", "expected-sarsa", or "q-lambda" with `trace_decay`.
    temperature: explore by Boltzmann's rule. initial: a starting table. replay: transitions for each step.
    time_limit: truncate episodes. bins: how to cut up a Box. judge_gamma: the γ of `steps_to_optimal`.
    resume: an earlier result, or its file, to carry on with its own settings until it has made `steps`.

    Ctrl-C returns what has been learned, marked `interrupted`.
    """
    steps, seeds = checks.whole("steps", steps, 1, MAX_STEPS), checks.whole("seeds", seeds, 1, 100_000)
    threads = threads if threads is None else checks.whole("threads", threads, 1, 1024)
    with open_source(env, env_options, time_limit) as source:
        if resume is None:
            result = _fresh(source, steps, seeds, rng, bins, choices)
        else:
            result = _carried_on(earlier_run(resume), source, steps, seeds, choices)
        if judge_gamma is not None:
            result = replace(result, gamma=checks.number("judge_gamma", judge_gamma, 0, 1))
        try:
            with progress_bar(sum(steps - one.steps for one in result.learners), "steps", progress) as bar:
                if source.env is not None:
                    _step_all(result, source.env, steps, bar.update)
                elif source.task:
                    simulate_all(result.learners, source.task, steps, threads, bar.update)
        except KeyboardInterrupt:
            cause = f"Interrupted after {result.steps:,} of {steps:,} steps. Resume the run to finish it."
            return replace(result, interrupted=True, cause=cause)
    if not all(np.isfinite(learner.table.Q).all() for learner in result.learners):
        raise NotLearned("The table overflowed. Scale the rewards down, or lower the learning rate.", result)
    return result


def solve(
    env: Any,
    gamma: float = GAMMA,
    *,
    env_options: dict[str, Any] | None = None,
    time_limit: int | None = None,
) -> exact.Solution:
    """The exact optimum of arrays, or of an environment that publishes its transitions as `P`."""
    gamma = checks.number("gamma", gamma, 0, 1)
    with open_source(env, env_options, time_limit) as source:
        return exact.solve_task(source.task or toy_text.published_task(source.env), gamma)


def earlier_run(given: Any) -> TrainResult:
    """The result of `learn` that is given, or that a file holds."""
    result = load(given) if isinstance(given, str | PathLike) else given
    if not isinstance(result, TrainResult):
        raise InputError(
            f"A result of learn or `qpilot train` is needed here, not a {type(result).__name__}."
        )
    return result


def _fresh(source: Source, steps: int, seeds: int, rng: Any, bins: Any, choices: Choices) -> TrainResult:
    """A result in which no step has been made."""
    name, task, env = source
    settings = settle(choices)
    observations, actions = _codings(source, bins)
    shape = observations.size, actions.size
    check_size(shape, settings, seeds, policies=task is not None)
    streams = seed_sequence(rng).spawn(seeds)
    initial, allowed = choices.get("initial"), task.allowed if task else None
    learners = [Learner(shape, settings, stream, initial, allowed, task is not None) for stream in streams]
    bookmarks = [] if env is None else [Bookmark(int(stream.generate_state(5)[4]) // 2) for stream in streams]
    gamma = final_discount(settings, steps)
    return TrainResult(name, learners, observations, actions, task, gamma, bookmarks)


def _codings(source: Source, bins: Any) -> tuple[Coding, Any]:
    if source.task and source.env is None:
        states, actions = source.task.shape
        return numbered(states), numbered(actions)
    coding = spaces.action_coding(source.env.action_space)
    checks.whole("The number of actions", coding.size, 1, MAX_ACTIONS)
    survey = Numbered(source.env, None, coding).survey
    return spaces.observation_coding(source.env.observation_space, bins, survey), coding


def _carried_on(
    earlier: TrainResult, source: Source, steps: int, seeds: int, choices: Choices
) -> TrainResult:
    """A copy of an earlier result, ready for more steps."""
    if not _is_same_task(earlier, source):
        raise InputError(
            f"The run to resume learned another task ({earlier.name}). Give the same one, with its options, "
            "or start a new run from its table with `initial`."
        )
    if steps < earlier.steps:
        raise InputError(f"steps counts from the run's start, and it has made {earlier.steps:,} already.")
    if seeds not in (1, len(earlier.learners)):
        raise InputError(f"The run to resume has {len(earlier.learners)} seeds, not {seeds}.")
    settings = resumed(earlier.settings, choices)
    return replace(
        earlier,
        learners=[learner.copy(settings) for learner in earlier.learners],
        bookmarks=[replace(bookmark, mean_return=np.nan) for bookmark in earlier.bookmarks],
        interrupted=False,
        cause=None,
    )


def _is_same_task(earlier: TrainResult, source: Source) -> bool:
    if earlier.compiled != (source.env is None):
        return False
    if earlier.task and source.task:
        return all(map(np.array_equal, earlier.task.definition(), source.task.definition()))
    return earlier.name == source.name and earlier.actions == spaces.action_coding(source.env.action_space)


def _step_all(
    result: TrainResult, env: gym.Env[Any, Any], until: int, report: Callable[[int], object]
) -> None:
    """The seeds take turns in the one environment, and each ends with a trial of its greedy policy."""
    view = Numbered(env, result.observations, result.actions)
    for learner, bookmark in zip(result.learners, result.bookmarks, strict=True):
        in_rounds(Stepper(view, learner, bookmark).run, until - learner.steps, 1, report)
        bookmark.mean_return = view.trial(learner, bookmark.seed + 2**31)
