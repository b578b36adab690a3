"""Find the inputs' delays and lags in a noisy log, by comparing fits."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from qpilot._lqr import actuation
from qpilot._lqr.noisy import likelihood, passes
from qpilot._lqr.noisy.likelihood import CONVINCING, SUGGESTIVE, Estimate
from qpilot._lqr.noisy.parameters import Parameters
from qpilot._lqr.runs import Runs
from qpilot._lqr.timing import Timing
from qpilot._types import Floats

_ROUNDS = 12
_SMALL_PLANT = (
    120  # unknowns; a lag or delay is then tried with no sign of one, since a weak mode can mimic it
)


def arriving(runs: Runs, timing: Timing) -> Runs:
    """The inputs as they reach their lags, which the filter follows itself."""
    return actuation.felt(runs, timing.lag_times(0))


def fresh_fit(runs: Runs, timing: Timing, rival: float = np.inf) -> Estimate:
    """From one-step least squares, with what that leaves over split between disturbance and sensor noise."""
    x, follows = runs.interpolated(), ~runs.first[1:]
    z = np.column_stack([x, actuation.felt(runs, timing).u, np.ones(len(x))])[:-1][follows]
    moves = np.diff(x, axis=0)[follows]
    steps = np.linalg.lstsq(z, moves, rcond=1e-7)[0].T
    left = np.mean((moves - z @ steps.T) ** 2, axis=0) + 1e-12
    at_inputs = min(5e-3, left.sum() / (np.sum(steps[:, x.shape[1] : -1] ** 2) + 1e-14) / 2)
    variances = np.concatenate([np.full(2 * runs.u.shape[1], at_inputs), left / 4, left / 3])
    start = Parameters(steps, np.array(timing.lag), variances)
    return likelihood.refine(arriving(runs, timing), start, rival=rival)


def best_timing(runs: Runs, hint: Timing, prompt: Estimate, late: list[int]) -> tuple[Timing, Estimate]:
    """Fit a few timings afresh, since a wrong one bends the plant to suit it. Then polish the best.

    `prompt` is the fit with no delay or lag, and `late` lists the inputs whose past it failed to explain.
    """
    m, size = runs.u.shape[1], prompt.parameters.steps.size
    is_dear = size >= likelihood.MANY_PARAMETERS  # only the hint is then tried
    starts = [(0, 0.5), (1, 0.0), (3, 0.0), (0, 4.0)][
        : 0 if is_dear else 4 if late else 2 * (size <= _SMALL_PLANT)
    ]
    fits = {Timing.prompt(m): prompt}
    for timing in (hint, *(Timing((delay,) * m, (lag,) * m) for delay, lag in starts)):
        if timing not in fits:
            fits[timing] = fresh_fit(runs, timing, min(fit.marginal_loss for fit in fits.values()))

    def standing(timing: Timing) -> float:
        # Under feedback the next input betrays the next measurement, and a "smooth" fit reverses G to use it.
        effects = (fit.parameters.steps[:, -m - 1 : -1] for fit in (prompt, fits[timing]))
        cheats = timing.smooth and np.vdot(*effects) < 0
        return np.inf if cheats else fits[timing].marginal_loss + _price(timing)

    best = min(fits, key=standing)
    for _ in range(0 if is_dear else _ROUNDS):
        estimate = fits[best]
        other = _next_to_try(runs, best, estimate, range(m) if _price(best) else late, fits)
        if other is None:
            break
        start = replace(estimate.parameters, lag=np.array(other.lag))
        fits[other] = likelihood.refine(arriving(runs, other), start, estimate.prior, estimate.survey.loss)
        best = min(fits, key=standing)
    return best, fits[best]


def _next_to_try(
    runs: Runs, timing: Timing, estimate: Estimate, suspects: Iterable[int], tried: Iterable[Timing]
) -> Timing | None:
    def is_new(candidate: Timing) -> bool:
        alike = (old for old in tried if old.lag_times(0) == candidate.lag_times(0))
        return not any(np.allclose(candidate.lag, old.lag, rtol=0.05) for old in alike)

    others = list(filter(is_new, actuation.alternatives(timing, suspects, actuation.nearby)))
    losses = _foreseen(runs, estimate, [timing, *others])
    if losses.min() < losses[0] - max(estimate.dispersion, 1):
        return others[losses.argmin() - 1]
    # One Newton step cannot foresee how the noises would change with a lag, so two are tried in any case.
    return next(filter(is_new, map(timing.lag_times, (0.6, 1.6))), None)


def _foreseen(runs: Runs, estimate: Estimate, timings: list[Timing]) -> Floats:
    """The loss under each timing as it would be after one Newton step, with the timing's price."""
    factor, losses = estimate.curvature_factor(), []
    for timing in timings:
        there = passes.survey(arriving(runs, timing), replace(estimate.parameters, lag=np.array(timing.lag)))
        slope = there.slope + estimate.prior.slope(estimate.parameters.steps)
        saving = np.sum(slope * likelihood.newton_step(factor, slope)) / 2
        losses.append(there.loss - saving + max(estimate.dispersion, 1) * _price(timing))
    return np.nan_to_num(losses, nan=np.inf)


def _price(timing: Timing) -> float:
    """What a timing must save to be believed. A lag only widens the bound, so it needs less."""
    return (len({*timing.delay} - {0}) + timing.smooth) * CONVINCING + len({*timing.lag} - {0}) * SUGGESTIVE
