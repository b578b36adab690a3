"""Noisy logs: the most likely plant, found together with the inputs' timing, the spikes and any curvature."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from qpilot._lqr import actuation, likelihood, misfit, passes
from qpilot._lqr.likelihood import Estimate
from qpilot._lqr.misfit import Misfit
from qpilot._lqr.parameters import Parameters
from qpilot._lqr.runs import Runs, count_by_column
from qpilot._lqr.timing import Timing
from qpilot._types import Floats

_SEARCHED_ROWS = 6000
_SPIKE_ROUNDS, _TIMING_ROUNDS = 6, 12
_SMALL_PLANT = (
    120  # unknowns; a lag or delay is then tried with no sign of one, since a weak mode can mimic it
)
# The gain in log-likelihood that a finding must bring. A lag only widens the bound, so it needs less.
_CONVINCING, _SUGGESTIVE = 7.0, 2.5


@dataclass(frozen=True, eq=False)
class Identified:
    runs: (
        Runs  # as the estimate saw them: without spikes, the inputs as felt, and further regressors as inputs
    )
    timing: Timing
    estimate: Estimate
    temperature: float  # how many times less the data are worth than if the model were right
    nonlinear: Floats  # the share of each state's movement that nonlinear terms explain
    memory: Floats  # and the share that the past explains
    bend: Floats | None  # the best straight line through the data, less the tangent that `estimate` holds


def identify(runs: Runs, hint: Timing, tangent_at: Floats) -> Identified:
    """Fit standardised runs. The searching is done on a sample, and the last steps on every row."""
    m, sample = runs.u.shape[1], runs.busiest(_SEARCHED_ROWS)
    prompt = Timing.prompt(m)
    estimate = _fit(sample, prompt)
    if _stamps_alone_jitter(sample, estimate):
        runs = _steady(runs).noting("The jitter is in the time stamps alone: the samples fit a steady clock.")
        sample = runs.busiest(_SEARCHED_ROWS)
        estimate = _fit(sample, prompt)
    at_first = misfit.measure(sample, estimate.parameters)
    timing, estimate = _best_timing(sample, hint, estimate, at_first.late_inputs)

    cleaned = _without_spikes(runs, timing, estimate)
    if cleaned is not runs:
        runs, sample = cleaned, cleaned.busiest(_SEARCHED_ROWS)
        estimate = _fit(sample, prompt)
        at_first = misfit.measure(sample, estimate.parameters)
        timing, estimate = _best_timing(sample, timing, estimate, at_first.late_inputs)

    estimate = _blaming_sensors(_arriving(sample, timing), estimate)
    felt = actuation.felt(runs, timing.lag_times(0), slopes=True)
    if felt.u.shape[1] > m or len(sample) < len(runs):
        estimate = likelihood.resume(felt, estimate)
    linear = left_out = misfit.measure(felt, estimate.parameters)
    bend = None
    if linear.bends:
        felt = felt.with_inputs(misfit.products(felt, estimate.parameters, linear.bends, tangent_at))
        straight, estimate = estimate, likelihood.resume(felt, estimate)
        bend = (
            straight.parameters.steps[:, : len(runs.names)] - estimate.parameters.steps[:, : len(runs.names)]
        )
        left_out = misfit.measure(felt, estimate.parameters)

    # What is seen to be left out is taken as a measure of what was wrongly absorbed into the fit.
    evidence = left_out.nonlinear.evidence + left_out.memory.evidence
    temperature = max(estimate.dispersion, 1) + evidence / 2 / estimate.parameters.steps.size
    return Identified(felt, timing, estimate, temperature, *_blame(at_first, linear), bend)


def _blame(plain: Misfit, timed: Misfit) -> tuple[Floats, Floats]:
    """The shares to put down to nonlinearity and to hidden states.

    Each leaves a trace of the other, and a fitted lag can stand in for either. So the fit with no lag has a say.
    """
    nonlinear, memory = timed.nonlinear.shares, timed.memory.shares
    if plain.nonlinear.shares.max() < plain.memory.shares.max() / 10:
        return 0 * nonlinear, np.maximum(memory, nonlinear)
    return plain.nonlinear.shares if plain.nonlinear.shares.max() > 0.2 else nonlinear, memory


def _arriving(runs: Runs, timing: Timing) -> Runs:
    """The inputs as they reach their lags, which the filter follows itself."""
    return actuation.felt(runs, timing.lag_times(0))


def _fit(runs: Runs, timing: Timing, rival: float = np.inf) -> Estimate:
    """From one-step least squares, with what that leaves over split between disturbance and sensor noise."""
    x, follows = runs.interpolated(), ~runs.first[1:]
    z = np.column_stack([x, actuation.felt(runs, timing).u, np.ones(len(x))])[:-1][follows]
    moves = np.diff(x, axis=0)[follows]
    steps = np.linalg.lstsq(z, moves, rcond=1e-7)[0].T
    left = np.mean((moves - z @ steps.T) ** 2, axis=0) + 1e-14
    at_inputs = min(5e-3, left.sum() / (np.sum(steps[:, x.shape[1] : -1] ** 2) + 1e-14) / 2)
    variances = np.concatenate([np.full(2 * runs.u.shape[1], at_inputs), left / 4, left / 3])
    return likelihood.refine(
        _arriving(runs, timing), Parameters(steps, np.array(timing.lag), variances), rival=rival
    )


def _blaming_sensors(runs: Runs, estimate: Estimate) -> Estimate:
    """The fit that puts the noise in the sensors, unless the data clearly prefer this one.

    In a direction that never moves, white sensor noise is the same as a disturbance of a mode with F = 0.
    A fit that takes the second view is sure of a mode of which it has seen nothing.
    """
    n, old = runs.x.shape[1], estimate.parameters
    at_inputs, at_states, sensor = np.split(old.variances, [-2 * n, -n])
    if (at_states < 0.003 * sensor).all():
        return estimate
    start = replace(old, variances=np.concatenate([at_inputs, 1e-4 * at_states, sensor + at_states]))
    tolerable = estimate.survey.loss + _SUGGESTIVE + n
    other = likelihood.refine(runs, start, estimate.prior, rival=tolerable)
    return other if other.survey.loss < tolerable else estimate


def _steady(runs: Runs) -> Runs:
    """The same runs, with each one's rows evenly spaced."""
    run = np.cumsum(runs.first) - 1
    stretch = np.bincount(run, runs.stretch) / np.bincount(run)
    return replace(runs, stretch=np.where(np.abs(stretch - 1) < 1e-3, 1, stretch)[run])


def _stamps_alone_jitter(runs: Runs, estimate: Estimate) -> bool:
    steady = _steady(runs)
    if np.abs(steady.stretch - runs.stretch).max() < 1e-3:
        return False
    return passes.survey(steady, estimate.parameters).loss < estimate.survey.loss - _CONVINCING


def _without_spikes(runs: Runs, timing: Timing, estimate: Estimate) -> Runs:
    """Skip the worst spikes and fit again, since large ones hide small ones."""
    counts = np.zeros(runs.x.shape[1], int)
    for _ in range(_SPIKE_ROUNDS):
        rows, columns = misfit.spikes(_arriving(runs, timing), estimate.parameters)
        if not len(rows):
            break
        runs = replace(runs, x=runs.x.copy())
        runs.x[rows, columns] = np.nan
        counts += np.bincount(columns, minlength=len(counts))
        estimate = likelihood.resume(_arriving(runs.busiest(_SEARCHED_ROWS), timing), estimate)
    return (
        runs.noting(*count_by_column("Outliers were skipped", runs.x_names, counts)) if counts.any() else runs
    )


def _best_timing(runs: Runs, hint: Timing, prompt: Estimate, late: list[int]) -> tuple[Timing, Estimate]:
    """Fit a few timings afresh, since a wrong one bends the plant to suit it. Then polish the best."""
    m = runs.u.shape[1]
    starts = [(0, 0.5), (1, 0.0)] if late or prompt.parameters.steps.size <= _SMALL_PLANT else []
    starts += [(3, 0.0), (0, 4.0)] if late else []
    fits = {Timing.prompt(m): prompt}
    for timing in (hint, *(Timing((delay,) * m, (lag,) * m) for delay, lag in starts)):
        if timing not in fits:
            fits[timing] = _fit(runs, timing, min(fit.marginal_loss for fit in fits.values()))

    def standing(timing: Timing) -> float:
        # Under feedback the next input betrays the next measurement, and a "smooth" fit reverses G to use it.
        effects = (fit.parameters.steps[:, -m - 1 : -1].ravel() for fit in (prompt, fits[timing]))
        return (
            np.inf if timing.smooth and np.vdot(*effects) < 0 else fits[timing].marginal_loss + _price(timing)
        )

    for _ in range(_TIMING_ROUNDS):
        timing = min(fits, key=standing)
        estimate = fits[timing]
        suspects = (range(m) if _price(timing) else late)[: actuation.MAX_SUSPECTS]
        others = [
            other for other in actuation.alternatives(timing, suspects, actuation.nearby) if other not in fits
        ]
        losses = _foreseen(runs, estimate, [timing, *others])
        promising = (
            [others[losses.argmin() - 1]] if losses.min() < losses[0] - max(estimate.dispersion, 1) else []
        )
        # One Newton step cannot foresee how the noises would change with a lag, so two are tried in any case.
        untried = [
            other for other in (*promising, *map(timing.lag_times, (0.6, 1.6))) if not _among(other, fits)
        ]
        if not untried:
            break
        other = untried[0]
        start = replace(estimate.parameters, lag=np.array(other.lag))
        fits[other] = likelihood.refine(_arriving(runs, other), start, estimate.prior, estimate.survey.loss)
    timing = min(fits, key=standing)
    return timing, fits[timing]


def _among(timing: Timing, tried: Iterable[Timing]) -> bool:
    return any(
        (timing.delay, timing.smooth) == (other.delay, other.smooth)
        and np.allclose(timing.lag, other.lag, rtol=0.05)
        for other in tried
    )


def _foreseen(runs: Runs, estimate: Estimate, timings: list[Timing]) -> Floats:
    """The loss under each timing as it would be after one Newton step, with the timing's price."""
    factor, losses = estimate.curvature_factor(), []
    for timing in timings:
        there = passes.survey(_arriving(runs, timing), replace(estimate.parameters, lag=np.array(timing.lag)))
        slope = there.slope + estimate.prior.slope(estimate.parameters.steps)
        saving = np.sum(slope * likelihood.newton_step(factor, slope)) / 2
        losses.append(there.loss - saving + max(estimate.dispersion, 1) * _price(timing))
    return np.nan_to_num(losses, nan=np.inf)


def _price(timing: Timing) -> float:
    """The gain in log-likelihood that a timing must bring to be believed."""
    return (len({*timing.delay} - {0}) + timing.smooth) * _CONVINCING + len({*timing.lag} - {0}) * _SUGGESTIVE
