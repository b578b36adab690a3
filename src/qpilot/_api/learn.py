"""`learn` and `solve`: from a task to a policy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Unpack

import gymnasium as gym
import numpy as np

from qpilot._adapters import toy_text
from qpilot._adapters.numbered import Numbered
from qpilot._adapters.real_env import is_continuous
from qpilot._adapters.stepping import Stepper
from qpilot._api import learn_continuous as continuous
from qpilot._api.resume import carried_on, check_task, earlier_run
from qpilot._api.tasks import Request, Source, codings, open_source
from qpilot._api.unfinished import Keeper, Run
from qpilot._continuous.result import ContinuousResult
from qpilot._errors import InputError, NotLearned
from qpilot._progress import progress_bar
from qpilot._result import Result
from qpilot._tabular import checks, exact
from qpilot._tabular.learner import MAX_STEPS, Learner, check_size, seed_sequence, whole_seed
from qpilot._tabular.result import Bookmark, TrainResult
from qpilot._tabular.seen import Seen
from qpilot._tabular.settings import GAMMA, Choices, final_discount, settle
from qpilot._tabular.training import in_rounds, simulate_all

MOSTLY_NEW = 0.9  # where this share of a long run's steps meet a new state, a table can learn nothing
LONG_RUN = 1_000  # steps


def learn(
    env: Any,
    steps: int = 1_000_000,
    seeds: int = 1,
    rng: Any = 0,
    *,
    env_options: dict[str, Any] | None = None,
    time_limit: int | None = None,
    wrappers: Sequence[str] | None = None,
    bins: Any = None,
    sparse: bool | None = None,
    judge_gamma: float | None = None,
    resume: Run | str | PathLike[str] | None = None,
    checkpoint: str | PathLike[str] | Callable[[Any], object] | None = None,
    checkpoint_seconds: float = 60,
    threads: int | None = None,
    progress: bool = True,
    **choices: Unpack[Choices],
) -> Any:
    """Learn a policy by Q-learning: Q(s, a) += α · (r + γ_k · max_a' Q(s', a') − Q(s, a)).

    Where an observation is a Box of real numbers, Q is read between the nodes of a grid or is a network, the
    actions may be a Box too, and the result is a `ContinuousResult`. Otherwise, or if `bins` or any setting but
    `discount` is named, Q is a table, and the result is a `TrainResult`.

    env: a Gymnasium id, MODULE:ID or FILE.py:CLASS, made with `env_options`; an environment; or an `MDP`.
    wrappers: classes to wrap it in, each named as MODULE:CLASS or FILE.py:CLASS.
    steps, seeds: `seeds` independent runs of `steps` steps each. `rng` seeds them all.
    discount, learning_rate, epsilon: each a number, a schedule or a function of k. Naming either of the
        last two gives textbook Q-learning. Left out, the learner replays what it has seen.
    algorithm: "q-learning", "double-q", "sarsa", "expected-sarsa", or "q-lambda" with `trace_decay`.
    temperature: explore by Boltzmann's rule. initial: a starting table or result. replay: transitions for each step.
    time_limit: truncate episodes. bins: how to cut up a Box. judge_gamma: the γ of `steps_to_optimal`.
    sparse: store only the states seen; by default, where there could be millions.
    resume: an earlier result, or its file, to carry on with its own task and settings until it has made `steps`.
    checkpoint: a file in which to save the run every `checkpoint_seconds`, and however it ends.

    Ctrl-C returns what has been learned, marked `interrupted`. An error holds it as `unfinished`.
    """
    steps, seeds = checks.whole("steps", steps, 1, MAX_STEPS), checks.whole("seeds", seeds, 1, 100_000)
    threads = threads if threads is None else checks.whole("threads", threads, 1, 1024)
    seconds = checks.number("checkpoint_seconds", checkpoint_seconds, 0)
    save = checkpoint if checkpoint is None or callable(checkpoint) else partial(Result.save, path=checkpoint)
    earlier = None if resume is None else earlier_run(resume)
    request = Request(env, env_options, time_limit, wrappers).filled_from(earlier.recipe if earlier else None)
    with open_source(request) as source:
        result: Run
        is_table = continuous.asks_for_table(choices, bins, sparse, judge_gamma)
        if isinstance(earlier, ContinuousResult):
            result = continuous.carried_on(earlier, source, steps, seeds, rng, choices, is_table)
        elif earlier:
            check_task(earlier, source, bins, sparse)
            result = carried_on(earlier, steps, seeds, rng, choices)
        elif not is_table and source.env is not None and is_continuous(source.env):
            result = continuous.fresh(source, steps, seeds, rng, choices)
        else:
            result = _fresh(source, steps, seeds, rng, bins, sparse, choices)
        if judge_gamma is not None and isinstance(result, TrainResult):
            result = replace(result, gamma=checks.number("judge_gamma", judge_gamma, 0, 1))
        keeper = Keeper(result, steps, save, seconds)
        try:
            _train(result, source, steps, threads, progress, keeper)
        except KeyboardInterrupt:
            result = keeper.unfinished("Interrupted")
        except (Exception, SystemExit) as error:
            keeper.failed(error)
            raise
    if doubt := _doubt(result):
        result = replace(result, cause=doubt)
    if not callable(checkpoint):  # a function's owner has the result now
        keeper.keep(result)
    if doubt:
        raise NotLearned(doubt, result)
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
    with open_source(Request(env, env_options, time_limit)) as source:
        return exact.solve_task(source.task or toy_text.published_task(source.env), gamma)


def _fresh(
    source: Source, steps: int, seeds: int, rng: Any, bins: Any, sparse: bool | None, choices: Choices
) -> TrainResult:
    """A result in which no step has been made."""
    name, task, env, recipe, _ = source
    settings = settle(choices)
    observations, actions = codings(source, bins, sparse)
    initial: Any = choices.get("initial")
    if isinstance(initial, ContinuousResult):
        raise InputError("That run has no table of bins to start from. Resume it instead.")
    if isinstance(initial, TrainResult):
        if isinstance(earlier := initial.observations, Seen) and isinstance(observations, Seen):
            if earlier.space != observations.space:
                raise InputError("The starting table is of other observations, or of other bins.")
            observations = earlier.copy()
        initial = initial.Q
    shape = observations.size, actions.size
    check_size(shape, settings, seeds, policies=task is not None)
    streams = seed_sequence(rng).spawn(seeds)
    allowed = task.allowed if task else None
    learners = [Learner(shape, settings, stream, initial, allowed, task is not None) for stream in streams]
    bookmarks = [] if env is None else [Bookmark(int(stream.generate_state(5)[4]) // 2) for stream in streams]
    gamma = final_discount(settings, steps)
    seed = whole_seed(rng)
    return TrainResult(name, learners, observations, actions, task, gamma, bookmarks, False, recipe, seed)


def _train(
    result: Run, source: Source, until: int, threads: int | None, progress: bool, keeper: Keeper
) -> None:
    with progress_bar(sum(until - one.steps for one in result.learners), "steps", progress) as bar:

        def report(steps: int) -> None:
            bar.update(steps)
            keeper.tick()

        if isinstance(result, ContinuousResult):
            continuous.train(result, source, until, report)
        elif source.env is not None:
            _step_all(result, source.env, until, report)
        elif source.task:
            simulate_all(result.learners, source.task, until, threads, report)


def _step_all(
    result: TrainResult, env: gym.Env[Any, Any], until: int, report: Callable[[int], object]
) -> None:
    """The seeds take turns in the one environment, and each ends with a trial of its greedy policy."""
    learning = Numbered(env, result.observations, result.actions, learning=True)
    trying = Numbered(env, result.observations, result.actions)
    for learner, bookmark in zip(result.learners, result.bookmarks, strict=True):
        in_rounds(Stepper(learning, learner, bookmark).run, until - learner.steps, 1, report)
        learner.resize(result.observations.size)
        bookmark.mean_return = trying.trial(learner, bookmark.seed + 2**31)
    result.fit_tables()


def _doubt(result: Run) -> str | None:
    if result.interrupted:
        return None
    if isinstance(result, ContinuousResult):
        return result.doubt()
    if not all(np.isfinite(learner.table.Q).all() for learner in result.learners):
        return "The table overflowed. Scale the rewards down, or lower the learning rate."
    if isinstance(result.observations, Seen) and result.steps >= LONG_RUN:
        met = int(result.learners[0].table.visits.any(1).sum())
        if met > MOSTLY_NEW * result.steps:
            return (
                f"{result.steps:,} steps met {met:,} different states, so hardly any was seen twice, and the "
                "table says nothing of the next. Observe less of the state, or use fewer bins."
            )
    return None
