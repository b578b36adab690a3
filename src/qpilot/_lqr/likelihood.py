"""The most likely plant, given noisy sensors and disturbances. It stays consistent under feedback.

The runs must be standardised. The sizes of the noises are fitted together with the plant.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from qpilot._lqr import kalman
from qpilot._lqr.kalman import Rows, Trace
from qpilot._lqr.parameters import LEAST_VARIANCE, Parameters
from qpilot._lqr.runs import Runs
from qpilot._types import Floats

MAX_PARAMETERS = 2600  # entries of `steps`; the work grows with their square
_BLOCKS = 12  # stretches of the log whose slopes are compared


@dataclass(frozen=True, eq=False)
class Prior:
    """An independent Gaussian for each entry of `steps`. It decides only where the data say little."""

    centre: Floats
    precision: Floats

    @classmethod
    def around(cls, steps: Floats, variance: Floats | float) -> "Prior":
        """Empirical Bayes: the size of what is well known is a guide to the size of what is not."""
        n = len(steps)
        diagonal = np.eye(*steps.shape, dtype=bool)
        centre, precision = diagonal * np.diag(steps).mean(), np.ones(steps.shape)
        column = np.broadcast_to(np.arange(steps.shape[1]), steps.shape)
        squares = (steps - centre) ** 2 + variance
        for group in (diagonal, ~diagonal & (column < n), (column >= n) & (column < steps.shape[1] - 1)):
            precision[group] = (group.sum() + 1) / (squares[group].sum() + 0.01)
        return cls(centre, precision)

    def penalty(self, steps: Floats) -> float:
        return float((self.precision * (steps - self.centre) ** 2).sum() / 2)

    def slope(self, steps: Floats) -> Floats:
        return self.precision * (self.centre - steps)


@dataclass(frozen=True, eq=False)
class Survey:
    """The likelihood at one point."""

    parameters: Parameters
    loss: float  # the negative log-likelihood
    slope: Floats  # of the log-likelihood, in `steps`
    surprise: Floats  # for each variance, log(seen / expected): zero at the optimum


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where the search ended."""

    survey: Survey
    information: Floats  # Fisher's, for the flattened `steps`
    prior: Prior
    dispersion: float  # how much stretches of the log disagree; near 1 if the model is right

    @property
    def parameters(self) -> Parameters:
        return self.survey.parameters

    def curvature_factor(self, temperature: float = 1.0) -> Floats:
        """With the data counted `temperature` times less than at face value."""
        return curvature_factor(self.information / temperature, self.prior.precision)


def filter_chunks(runs: Runs, parameters: Parameters) -> Iterator[tuple[int, Rows, Trace, float]]:
    """The filter's pass, in chunks so that memory stays bounded: each one's start, rows, trace and loss."""
    steps, disturbance = parameters.filter_steps, parameters.disturbance
    (n, width), measured = steps.shape, runs.x.shape[1]
    size = -(-len(runs) // -(-len(runs) // int(np.clip(1e6 / n**2, 4000, 20_000))))
    for start in range(0, len(runs), size):
        chunk = runs.take(slice(start, start + size))
        rows = Rows(*map(np.ascontiguousarray, (chunk.x, chunk.u, _doubt(chunk))), chunk.first, chunk.stretch)
        shapes = (width,), (n, n), (measured, n), (measured,), (measured,)
        trace = Trace(*(np.empty((len(chunk), *shape)) for shape in shapes))
        yield start, rows, trace, kalman.run_filter(rows, steps, disturbance, parameters.sensor, trace)


def _doubt(runs: Runs) -> Floats:
    """An input that was not logged is taken to differ from the last by as much as it usually changes."""
    if not runs.unknown.any():
        return np.zeros(runs.u.shape)
    doubt: Floats = runs.unknown * np.mean(np.diff(runs.u, axis=0) ** 2, axis=0)
    return doubt


def survey(runs: Runs, parameters: Parameters) -> Survey:
    steps, entries = parameters.filter_steps, parameters.entries
    n, size, m = len(parameters.steps), len(steps), runs.u.shape[1]
    loss, slope, entry_slope = 0.0, np.zeros(steps.shape), np.zeros(entries.shape)
    seen, expected = np.full((2, len(parameters.variances)), 1e-300)
    with np.errstate(all="ignore"):  # a step that went too far shows as an infinite loss
        for _, rows, trace, chunk_loss in filter_chunks(runs, parameters):
            chunk_slope, rr, N, e, E = kalman.run_smoother(rows, steps, trace)
            loss += chunk_loss
            slope += chunk_slope
            entry_slope += (rr - N) @ entries * parameters.variances[: entries.shape[1]]
            seen += np.append((entries * (rr @ entries)).sum(axis=0), np.einsum("ki,ki->i", e, e))
            expected += np.append((entries * (N @ entries)).sum(axis=0), np.einsum("ki->i", E))
        slope[:, size:-1] += entry_slope[:, :m]  # G also shapes the disturbances that enter with the inputs
        slope = parameters.pull_back(slope)
        slope[:, n:-1] += entry_slope[:n, m : 2 * m]
        loss = loss if np.isfinite(loss + slope.sum()) else np.inf
        return Survey(parameters, loss, slope, np.nan_to_num(np.log(seen / expected)))


def information(runs: Runs, parameters: Parameters) -> tuple[Floats, Floats]:
    """Fisher's information J'J, and the slope J'ε within each of a few stretches of the log."""
    steps = parameters.filter_steps
    n, size = len(steps), steps.size
    F = np.eye(n) + steps[:, :n]
    total, slopes = np.zeros((size, size)), np.zeros((_BLOCKS, size))
    batch = min(max(2**16 // (n * size), 64), len(runs) // _BLOCKS + 1)
    for offset, rows, trace, _ in filter_chunks(runs, parameters):
        X, errors = np.zeros((n, size)), trace.innovation * np.sqrt(trace.precision)
        for start in range(0, len(rows.y), batch):
            J = kalman.sensitivities(rows, F, trace, start, min(start + batch, len(rows.y)), X)
            total += J.T @ J
            slopes[(offset + start) * _BLOCKS // len(runs)] += errors[start : start + batch].ravel() @ J

    def pulled(rows: Floats) -> Floats:
        return parameters.pull_back(rows.reshape(-1, *steps.shape)).reshape(len(rows), -1)

    return pulled(pulled(total).T), pulled(slopes)


def curvature_factor(fisher: Floats, precision: Floats) -> Floats:
    """The upper Cholesky factor of the posterior's precision."""
    matrix = fisher.copy()
    np.fill_diagonal(matrix, np.diag(fisher) * (1 + 1e-12) + precision.ravel())  # safe against rounding
    factor: Floats = scipy.linalg.cholesky(matrix, overwrite_a=True, check_finite=False)
    return factor


def newton_step(factor: Floats, slope: Floats) -> Floats:
    step: Floats = scipy.linalg.cho_solve((factor, False), slope.ravel(), check_finite=False)
    return step.reshape(slope.shape)


def covariance_root(factor: Floats) -> Floats:
    """The S for which SS' is the covariance."""
    root: Floats = scipy.linalg.lapack.dtrtri(factor)[0]
    return root


def refine(runs: Runs, start: Parameters, prior: Prior | None = None, rounds: int = 60) -> Estimate:
    """Climb the likelihood: Levenberg-Marquardt steps for the plant, and fixed-point steps for the noise."""
    here, prior = survey(runs, start), prior or Prior.around(start.steps, 1.0)
    fisher, slopes = information(runs, start)
    damping, pace, last_surprise = 0.0, np.ones(len(start.variances)), np.zeros(len(start.variances))
    stale = 0.0  # how much the loss has fallen since `fisher` was computed
    for done in range(rounds):
        steps, variances = here.parameters.steps, here.parameters.variances
        if stale > 20 and (steps.size < 500 or done.bit_count() == 1):
            (fisher, slopes), stale = information(runs, here.parameters), 0.0
        root = covariance_root(curvature_factor(fisher, prior.precision))
        prior = Prior.around(steps, (root**2).sum(axis=1).reshape(steps.shape))

        # A variance that keeps moving one way speeds up.
        pace = np.where(
            here.surprise * last_surprise > 0, np.minimum(1.6 * pace, 50), np.maximum(pace / 3, 1)
        )
        last_surprise, gain = here.surprise, 0.0
        for failures in range(6):
            factor = curvature_factor(fisher, prior.precision * (1 + damping))
            move = newton_step(factor, here.slope + prior.slope(steps)) / 2 ** max(failures - 1, 0)
            growth = np.exp(np.clip(pace * here.surprise, -1.5, 1.5) / 2**failures)
            there = survey(
                runs, Parameters(steps + move, start.lag, np.maximum(variances * growth, LEAST_VARIANCE))
            )
            gain = here.loss + prior.penalty(steps) - there.loss - prior.penalty(steps + move)
            if gain > 0:
                here, damping, stale = there, damping / 2, stale + gain
                break
            if gain > -0.05:
                break
            damping, pace = 4 * damping + 2, np.maximum(pace / 2, 1)
        if gain < 0.1 + 1e-5 * len(runs):
            break

    if stale > 20 + 0.002 * len(runs):
        fisher, slopes = information(runs, here.parameters)
    return Estimate(here, fisher, prior, _dispersion(fisher, prior, slopes))


def _dispersion(fisher: Floats, prior: Prior, slopes: Floats) -> float:
    """The scatter of the stretches' slopes, over the scatter that white noise would give them."""
    root = covariance_root(curvature_factor(fisher, prior.precision))
    determined = len(root) - float(prior.precision.ravel() @ (root**2).sum(axis=1))
    return float((((slopes - slopes.mean(axis=0)) @ root) ** 2).sum()) / max(determined, 1.0)


def resume(runs: Runs, earlier: Estimate) -> Estimate:
    """Refine an earlier estimate on other runs, which may have further inputs."""
    if runs.u.shape[1] > len(earlier.parameters.lag):
        return refine(runs, earlier.parameters.with_inputs(runs.u.shape[1]))
    return refine(runs, earlier.parameters, earlier.prior)
