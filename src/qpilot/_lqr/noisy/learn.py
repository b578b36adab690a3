"""Noisy logs: from the most likely plant to a belief about it, and to what limits that belief."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from qpilot._errors import NotLearned
from qpilot._lqr import diagnosis, forecast
from qpilot._lqr.fit import DRAWS, Learned
from qpilot._lqr.noisy import belief, likelihood, passes
from qpilot._lqr.noisy.belief import Belief
from qpilot._lqr.noisy.identify import Identified, identify
from qpilot._lqr.noisy.likelihood import Estimate
from qpilot._lqr.runs import Runs
from qpilot._lqr.timing import Timing
from qpilot._types import Bools, Floats

# Shares of a state's movement that the fit leaves unexplained, though they are not noise.
_NOTABLE, _TOO_MUCH_LEFT_OUT = 0.01, 0.2


def learn(runs: Runs, hint: Timing, origin: Floats | None, rng: np.random.Generator) -> Learned:
    """Fit standardised runs. `origin` is where the log's zero lies, if that could be the operating point."""
    n, width = runs.x.shape[1], len(runs.names) + 1
    diagnosis.require_movement(runs, 3 * width + 10)
    if n * width > likelihood.MAX_PARAMETERS:
        raise NotLearned(
            f"The log is noisy, or some mix of its states hardly moves. A plant is then limited to "
            f"{likelihood.MAX_PARAMETERS:,} unknowns, and this one has {n * width:,}. Name fewer states, "
            "or use --outputs (learn_output_lqr)."
        )
    near_origin = origin is not None and np.abs(origin).max() < 1.5
    # BLAS threads only get in the way of ours, unless the matrices are large.
    with threadpool_limits(1 if n * width < likelihood.MANY_PARAMETERS else None):
        found = identify(runs, hint, origin if origin is not None and near_origin else np.zeros(width - 1))
    estimate = found.estimate

    believed = Belief.of(estimate, found.temperature, runs.plant_columns)
    resting = None if origin is None else belief.resting_at(believed, np.append(origin, 1))
    believed = dense = belief.with_twin(resting or believed)
    sharp = belief.sharpened(believed, estimate.prior.precision[:, : width - 1])
    if _still_fits(sharp.mean, found):
        believed = sharp
    errors = believed.errors(2 * DRAWS, rng)
    errors = errors[np.argsort(_has_unseen_growth(believed.mean + errors, found), kind="stable")[:DRAWS]]
    if found.bend is not None:  # neither the tangent nor the straight line is the whole truth
        errors[..., :-1] += rng.uniform(-0.5, 0.5, (DRAWS, 1, 1)) * found.bend

    return Learned(
        steps=believed.mean,
        errors=errors,
        steps_before_tail=_without_tail(found),
        timing=found.timing,
        rests_at_origin=resting is not None,
        notes=found.runs.notes + _notes(found),
        weakness=_noise(found),
        omission=_what_is_left_out(found),
        flaw=_flaw(found) or (None if _shows_an_effect(dense) else diagnosis.no_effect(runs.u_names)),
        caution=_caution(estimate, dense, believed, len(runs)),
        noise=(estimate.parameters.sensor, estimate.parameters.disturbance[:n, :n]),
    )


def _still_fits(steps: Floats, found: Identified) -> bool:
    """The belief is only a tangent to the likelihood, so a far step along it must be checked."""
    estimate, moved = found.estimate, found.estimate.parameters.steps.copy()
    moved[:, found.runs.plant_columns] = steps
    loss = passes.survey(found.runs, replace(estimate.parameters, steps=moved)).loss
    expected = 0.4 * steps.size + 2 * steps.size**0.5  # each true zero costs 1/2 on average
    return bool(loss - estimate.survey.loss < expected * found.temperature)


def _caution(estimate: Estimate, dense: Belief, believed: Belief, rows: int) -> float:
    """A factor on the bound, set by simulation. Where the prior decides much, and no pattern of zeros backs it
    up, the likelihood is a curved valley that a Gaussian understates. With few rows the noise itself is unsure.
    """
    variances = (likelihood.covariance_root(estimate.curvature_factor()) ** 2).sum(axis=1)
    left_to_prior = np.mean(variances * estimate.prior.precision.ravel())
    not_sharpened = np.mean(believed.deviations > 0.8 * dense.deviations)
    return float(min(1.1 + 30 * left_to_prior * not_sharpened**2, 2) * (1 + 5 * dense.mean.shape[1] / rows))


def _has_unseen_growth(steps: Floats, found: Identified) -> Bools:
    """Which of these plants have more growing modes than the fit has, where no disturbance could hide them.

    Such a mode would have shown in the log, but the Gaussian does not know that.
    """
    n, parameters = steps.shape[1], found.estimate.parameters
    noticeable = 5 / len(found.runs)  # growth a row
    lasting = np.abs(np.linalg.eigvals(np.eye(n) + parameters.steps[:, :n])) > 1 - noticeable
    poles, left = np.linalg.eig(np.eye(n) + steps[..., :n].mT)
    driven = (left.conj() * (parameters.disturbance[:n, :n] @ left)).real.sum(axis=1)
    hidden = np.sqrt(np.abs(driven) / (parameters.sensor @ np.abs(left) ** 2))
    ruled_out: Bools = (np.abs(poles) - 1 > np.maximum(noticeable, hidden / 10)).sum(axis=1) > lasting.sum()
    return ruled_out


def _without_tail(found: Identified) -> Floats | None:
    """The most likely plant, with all that the held-out rows contributed taken back by a Newton step."""
    runs, estimate = found.runs, found.estimate
    tail = runs.take(slice(forecast.tail_start(runs), None))
    fisher = estimate.information - passes.information(tail, estimate.parameters)[0]
    try:
        factor = likelihood.curvature_factor(fisher, estimate.prior.precision)
    except np.linalg.LinAlgError:  # the tail holds all that is known of some direction
        return None
    slope = passes.survey(tail, estimate.parameters).slope
    return (estimate.parameters.steps - likelihood.newton_step(factor, slope))[:, runs.plant_columns]


def _shows_an_effect(believed: Belief) -> bool:
    """Whether G stands well clear of zero."""
    n, width = believed.mean.shape
    entries = np.eye(n * width).reshape(n, width, -1)[:, n:-1].reshape(-1, n * width)
    return not belief.is_chance(believed.given(entries, np.zeros(len(entries)))[1], 3 * len(entries))


def _flaw(found: Identified) -> str | None:
    nonlinear, memory = found.nonlinear, found.memory
    return _what_is_left_out(found) if (2 * nonlinear + memory).max() > _TOO_MUCH_LEFT_OUT else None


def _what_is_left_out(found: Identified) -> str | None:
    nonlinear, memory, runs = found.nonlinear, found.memory, found.runs
    if nonlinear.max() > _NOTABLE:
        return diagnosis.far_from_linear(runs.x_names[nonlinear.argmax()])
    if memory.max() > _NOTABLE:
        return diagnosis.hidden_states(f"the next {runs.x_names[memory.argmax()]} depends on the past")
    if max(found.timing.lag) > 0.5:
        return diagnosis.hidden_states(f"{runs.u_names[np.argmax(found.timing.lag)]} acts through a lag")
    return None


def _noise(found: Identified) -> str:
    runs, parameters = found.runs, found.estimate.parameters
    noisiest = np.argmax(parameters.sensor + np.diag(parameters.disturbance)[: len(runs.x_names)])
    return diagnosis.too_noisy(runs.x_names[noisiest], len(runs), 20 * parameters.steps.shape[1])


def _notes(found: Identified) -> tuple[str, ...]:
    noise = np.sqrt(found.estimate.parameters.sensor)
    shares = (f"{name} {100 * share:.2g}%" for name, share in zip(found.runs.x_names, noise, strict=True))
    notes = [f"Sensor noise, as a share of each state's spread: {', '.join(shares)}."]
    for omitted, what in ((found.nonlinear, "Nonlinearity"), (found.memory, "Unmeasured dynamics")):
        if omitted.max() > 1e-3:
            name = found.runs.x_names[omitted.argmax()]
            notes.append(
                f"{what} can explain {omitted.max():.1%} of how {name} moves, and the bound allows for it."
            )
    return tuple(notes)
