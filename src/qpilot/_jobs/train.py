"""`qpilot train`: learn a Q-table for a Gymnasium task."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from qpilot._errors import InputError
from qpilot._jobs.options import argument, option
from qpilot._jobs.schedule_options import ScheduleOptions

if TYPE_CHECKING:
    from qpilot._tabular.result import TrainResult


@dataclass(frozen=True, kw_only=True)
class Options(ScheduleOptions):
    env: str = argument("a Gymnasium id, or an .npz file of transitions and rewards", "ENV_ID")
    steps: int = option("steps for each seed", 1_000_000, metavar="N")
    seeds: int = option("how many independent runs", 1, metavar="N")
    algorithm: Literal["q-learning", "double-q", "sarsa", "expected-sarsa", "q-lambda"] | None = option(
        "the update rule (default: q-learning)"
    )
    trace_decay: float | None = option("λ of q-lambda (default: 0.8)", metavar="L")
    replay: int | None = option("remembered transitions to replay at each step; 0 for none", metavar="N")
    initial: float | None = option("start the table at this value", metavar="Q")
    initial_from: Path | None = option("start from the table of a saved run", metavar="FILE")
    env_options: str | None = option(
        "arguments of the environment, such as '{\"is_slippery\": false}'", metavar="JSON"
    )
    time_limit: int | None = option("truncate episodes after this many steps", metavar="N")
    bins: tuple[int, ...] | None = option("bins for a Box, in all dimensions or in each", metavar="N,...")
    judge_gamma: float | None = option("the discount of steps_to_optimal (default: γ)", metavar="G")
    resume: Path | None = option("carry a saved run on, until it has made --steps", metavar="FILE")
    curves: Path | None = option("write the learning curves here", metavar="FILE.csv", writes=True)
    threads: int | None = option("threads that share the seeds (default: all cores)", metavar="N")
    progress: bool = option("show the progress of a long run", True)


def run(options: Options) -> TrainResult:
    result = _learn(options, options.steps)
    if options.curves:
        result.save_curves(options.curves)
    return result


def check(options: Options) -> None:
    """Raise the errors that need no learning to find."""
    if not options.resume:
        _learn(options, min(options.steps, 1))


def _learn(options: Options, steps: int) -> TrainResult:
    from qpilot._api.learn import earlier_run, learn
    from qpilot._tabular.settings import GAMMA

    return learn(
        options.env,
        steps,
        options.seeds,
        options.seed,
        env_options=_env_options(options.env_options),
        time_limit=options.time_limit,
        bins=options.bins,
        judge_gamma=options.judge_gamma,
        resume=options.resume,
        threads=options.threads,
        progress=options.progress,
        algorithm=options.algorithm,
        trace_decay=options.trace_decay,
        replay=options.replay,
        initial=earlier_run(options.initial_from).Q if options.initial_from else options.initial,
        **options.choices(GAMMA, options.steps),
    )


def _env_options(text: str | None) -> dict[str, Any] | None:
    try:
        return None if text is None else dict(json.loads(text))
    except (TypeError, ValueError):
        raise InputError(
            f"--env-options must be a JSON object, such as '{{\"is_slippery\": false}}', not {text!r}."
        ) from None
