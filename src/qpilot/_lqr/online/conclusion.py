"""From an agent's state to a result. This is the careful work that no tick has time for."""

from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from qpilot._errors import NotLearned
from qpilot._lqr import text
from qpilot._lqr.batch import fit_runs
from qpilot._lqr.fit import DRAWS, Fit
from qpilot._lqr.model import Model
from qpilot._lqr.online.gradient import Gradient
from qpilot._lqr.online.journal import Event, Journal
from qpilot._lqr.online.least_squares import LeastSquares
from qpilot._lqr.online.loop import Loop
from qpilot._lqr.online.memory import TRUSTED
from qpilot._lqr.online.planner import EXACT
from qpilot._lqr.online.result import NEAR_OPTIMAL, FailedRun, OnlineResult, Run, thinned
from qpilot._lqr.online.settings import OnlineSettings
from qpilot._lqr.result import History, LQRResult, design
from qpilot._lqr.runs import prepare
from qpilot._lqr.timing import Timing
from qpilot._types import Floats

_FIRM = 1e-3
_DIVERGED = 1e6  # rows this many times the usual size would drown all others


def conclude(
    settings: OnlineSettings,
    loop: Loop,
    learner: Gradient | LeastSquares,
    journal: Journal,
    max_excess: float,
) -> OnlineResult | FailedRun:
    """The result, which has a `cause` if it is doubtful."""
    log = loop.recent()
    run = _run(settings, loop, journal, log)
    try:
        if isinstance(learner, Gradient):
            run = _with_last_weights(run, learner)
            result = _judge_actor(design(_fit_log(settings, log), settings.cost, max_excess), run, settings)
        else:
            result = _best_design(settings, learner, log, max_excess)
    except NotLearned as refusal:
        opening = "The gradient laws cannot be shown to have converged. " if settings.laws else ""
        return FailedRun(run, cause=opening + str(refusal))
    notes = tuple(_note(journal, event) for event in {event.kind: event for event in run.events}.values())
    fit = replace(
        result.fit, x_op=settings.setpoint, u_op=loop.inputs["holding"].copy(), notes=result.notes + notes
    )
    inherited: dict[str, Any] = {field.name: getattr(result, field.name) for field in fields(result)}
    inherited.update(fit=fit, history=run.history)
    return OnlineResult(**inherited, run=run)


def _run(settings: OnlineSettings, loop: Loop, journal: Journal, log: Floats) -> Run:
    at, W, K, bounds = map(np.array, zip(*journal.weights, strict=True))
    ticks, _, x, u = np.split(log[thinned(len(log))], [1, 2, 2 + settings.n], axis=1)
    return Run(
        method="gradient" if settings.laws else "least-squares",
        duration=int(loop.status["tick"][0]) * settings.dt,
        t=ticks[:, 0] * settings.dt,
        x=x,
        u=u,
        history=History(at, W, K),
        bounds=bounds,
        events=tuple(journal.events),
        counts=dict(journal.counts),
        figures={},
    )


def _note(journal: Journal, event: Event) -> str:
    count = journal.counts[event.kind]
    return f"{f'{count:,} times, last at' if count > 1 else 'At'} {event.time:.6g} s: {event}"


def _best_design(
    settings: OnlineSettings, learner: LeastSquares, log: Floats, max_excess: float
) -> LQRResult:
    """The design on a careful fit to the log, unless the trusted account is exact or knows more.

    It knows more if it holds rows that the log has dropped, or discounts falls and other rows far from linear.
    """
    log, account = log[log[:, 0] >= learner.arrays.status["since"][0]], learner.arrays.accounts[TRUSTED]
    nonlinear = learner.arrays.curved or "reset" in learner.journal.counts
    quick = None
    if account["scored"] > 1:
        with suppress(NotLearned):
            quick = design(_fit_account(settings, learner, log), settings.cost, max_excess)
    if quick and quick.excess_cost < (_FIRM if nonlinear else EXACT):
        return quick
    try:
        careful = design(_fit_log(settings, log), settings.cost, max_excess)
    except NotLearned:
        if quick is None:
            raise
        return quick
    if quick and (nonlinear or account["rows"] > 1.5 * len(log)):
        return min(quick, careful, key=lambda result: (bool(result.cause), result.excess_cost))
    return careful


def _fit_log(settings: OnlineSettings, log: Floats) -> Fit:
    """What `learn_lqr` finds in the logged rows, at the period for which commands are held."""
    size = np.nan_to_num(np.abs(log[:, 2 : 2 + settings.n] - settings.setpoint)).max(axis=1)
    usual = np.median(size[:1000]) if len(size) else 0
    log = log[(log[:, 1] % settings.hold == 0) & (size <= (_DIVERGED * usual or np.inf))]
    ticks, ages = log[:, 0], log[:, 1]
    starts = np.flatnonzero((np.diff(ticks) != settings.hold) | (ages[1:] == 0)) + 1
    runs = [run[:, 2:] for run in np.split(log, starts) if np.isfinite(run).sum(axis=0).min() > 1]
    if not runs:
        raise NotLearned("Too few samples: no two readings follow one another. Call step for longer.")
    x, u = [run[:, : settings.n] for run in runs], [run[:, settings.n :] for run in runs]
    return fit_runs(prepare(settings.dt * settings.hold, x, u), np.random.default_rng(settings.seed))


def _fit_account(settings: OnlineSettings, learner: LeastSquares, log: Floats) -> Fit:
    n, m = settings.n, settings.m
    G, offset, D = np.split(learner.plausible_laws(learner.white(DRAWS)), [m, m + 1], axis=2)
    steps = np.concatenate([D, G], axis=2)
    offset = offset[0, :, 0] - D[0] @ settings.setpoint - G[0] @ settings.u0
    signals = np.ma.masked_invalid(log[:, 2:])
    u = signals[:, n:]
    return Fit(
        model=Model.from_steps(np.column_stack([steps[0], offset]), settings.dt),
        errors=steps[1:] - steps[0],
        timing=Timing.prompt(m),
        x_op=settings.setpoint,
        u_op=settings.u0,
        spread=signals.std(axis=0).filled(1.0),
        u_range=(u.min(axis=0).filled(np.nan), u.max(axis=0).filled(np.nan)),
        state_names=tuple(f"x{i + 1}" for i in range(n)),
        input_names=tuple(f"u{j + 1}" for j in range(m)),
        weakness="Run for longer, or with a larger probe.",
    )


def _with_last_weights(run: Run, learner: Gradient) -> Run:
    history, arrays = run.history, learner.arrays
    at, W, K = np.append(history.at, run.duration), [*history.W, arrays.W], [*history.K, arrays.K]
    return replace(run, history=History(at, np.array(W), np.array(K)), bounds=np.append(run.bounds, np.inf))


def _judge_actor(reference: LQRResult, run: Run, settings: OnlineSettings) -> LQRResult:
    """Flat weights prove nothing, so the actor's gain is judged on the plant that its own data imply."""
    W, K = run.history.W[-1], run.history.K[-1]
    evaluation, cause = reference.evaluate(K), None
    if not evaluation.excess_cost_bound < NEAR_OPTIMAL:
        fault = (
            f"may cost {text.percent(evaluation.excess_cost_bound)} more than the optimum"
            if evaluation.excess_cost_bound < 1e6
            else "may not even be stable"
        )
        cause = (
            f"The gradient laws have not converged: on the plant that the data imply, their gain {fault}. "
            "The least-squares method does not share this fault."
        )
    z, model = np.vstack([np.eye(settings.n), -K]), reference.model
    loop = model.F - model.G @ K if model.twin is None else model.twin @ z
    return replace(
        reference,
        K=None if model.twin is None else K,
        K_sampled=K,
        P=z.T @ W @ z,
        W=W,
        poles=np.sort(np.linalg.eigvals(loop).astype(complex)),
        excess_cost=evaluation.excess_cost_bound,
        fit=replace(reference.fit, timing=Timing.prompt(settings.m)),
        cause=cause or reference.fit.flaw,
    )
