"""Noisy logs: the most likely plant, found together with the inputs' timing, the spikes and any curvature."""

from dataclasses import dataclass, replace

import numpy as np

from qpilot._lqr import actuation
from qpilot._lqr.noisy import likelihood, misfit, passes
from qpilot._lqr.noisy.likelihood import CONVINCING, SUGGESTIVE, Estimate
from qpilot._lqr.noisy.misfit import Misfit
from qpilot._lqr.noisy.timing_search import arriving, best_timing, fresh_fit
from qpilot._lqr.runs import Runs, count_by_column
from qpilot._lqr.timing import Timing
from qpilot._types import Floats

_SEARCHED_ROWS = 6000
_SPIKE_ROUNDS = 6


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
    estimate = fresh_fit(sample, prompt)
    if _stamps_alone_jitter(sample, estimate):
        runs = _steady(runs).noting("The jitter is in the time stamps alone: the samples fit a steady clock.")
        sample = runs.busiest(_SEARCHED_ROWS)
        estimate = fresh_fit(sample, prompt)
    at_first = misfit.measure(sample, estimate.parameters)
    timing, estimate = best_timing(sample, hint, estimate, at_first.late_inputs)

    cleaned = _without_spikes(runs, timing, estimate if sample is runs else _forgetful(estimate, len(sample)))
    if cleaned is not runs:
        runs, sample = cleaned, cleaned.busiest(_SEARCHED_ROWS)
        estimate = fresh_fit(sample, prompt)
        at_first = misfit.measure(sample, estimate.parameters)
        timing, estimate = best_timing(sample, timing, estimate, at_first.late_inputs)

    estimate = _blaming_sensors(arriving(sample, timing), estimate)
    felt = actuation.felt(runs, timing.lag_times(0), slopes=True)
    if felt.u.shape[1] > m or len(sample) < len(runs):
        seen = len(sample)
        for rows in (60_000, len(felt)) if len(felt) > 200_000 else (len(felt),):
            start = _forgetful(estimate, seen) if seen < rows else estimate
            estimate, seen = likelihood.resume(felt.busiest(rows), start), rows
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


def _forgetful(estimate: Estimate, rows: int) -> Estimate:
    """The same, with enough disturbance that its filter remembers no longer than the sample could vouch for.

    A filter remembers √(sensor / disturbance) rows, and an error in a slow mode piles up for that long.
    """
    old = estimate.parameters
    variances, n = old.variances.copy(), len(old.steps)
    variances[-2 * n : -n] = np.maximum(variances[-2 * n : -n], old.sensor * (10 / rows) ** 2)
    return replace(estimate, survey=replace(estimate.survey, parameters=replace(old, variances=variances)))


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
    tolerable = estimate.survey.loss + SUGGESTIVE + n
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
    return passes.survey(steady, estimate.parameters).loss < estimate.survey.loss - CONVINCING


def _without_spikes(runs: Runs, timing: Timing, estimate: Estimate) -> Runs:
    """Skip the worst spikes and fit again, since large ones hide small ones."""
    counts = np.zeros(runs.x.shape[1], int)
    for _ in range(_SPIKE_ROUNDS):
        rows, columns = misfit.spikes(arriving(runs, timing), estimate.parameters)
        if not len(rows):
            break
        runs = replace(runs, x=runs.x.copy())
        runs.x[rows, columns] = np.nan
        counts += np.bincount(columns, minlength=len(counts))
        estimate = likelihood.resume(arriving(runs.busiest(_SEARCHED_ROWS), timing), estimate)
    return (
        runs.noting(*count_by_column("Outliers were skipped", runs.x_names, counts)) if counts.any() else runs
    )
