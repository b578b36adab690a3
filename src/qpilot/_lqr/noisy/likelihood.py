"""The most likely plant, given noisy sensors and disturbances. It stays consistent under feedback.

The runs must be standardised. The sizes of the noises are fitted together with the plant.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from qpilot._lqr.noisy.parameters import LEAST_VARIANCE, Parameters
from qpilot._lqr.noisy.passes import Survey, information, survey
from qpilot._lqr.runs import Runs
from qpilot._types import Floats

CONVINCING, SUGGESTIVE = 7.0, 2.5  # gains in log-likelihood
_MAX_ROUNDS = 60
_MANY_ROWS = 30_000  # the information is then taken roughly, and the noises need less polish
MANY_PARAMETERS = 500  # rounds are then dear: there are fewer, and they make do with rough information
MAX_PARAMETERS = 2600  # entries of `steps`; the work grows with their square


@dataclass(frozen=True, eq=False)
class Prior:
    """An independent Gaussian for each entry of `steps`. It decides only where the data say little."""

    centre: Floats
    precision: Floats

    @classmethod
    def around(cls, steps: Floats, variance: Floats | float) -> "Prior":
        """Empirical Bayes: the size of what is well known is a guide to the size of what is not."""
        n = len(steps)
        diagonal = np.eye(*steps.shape, dtype=np.bool_)
        centre, precision = diagonal * np.diag(steps).mean(), np.ones(steps.shape)
        column = np.broadcast_to(np.arange(steps.shape[1]), steps.shape)
        squares = (steps - centre) ** 2 + variance
        for group in (diagonal, ~diagonal & (column < n), (column >= n) & (column < steps.shape[1] - 1)):
            count = max(group.sum(), 1)  # a few entries say little of the rest, so their prior stays wide
            precision[group] = (count + 1) / (squares[group].sum() + 0.6 / count**2 + 0.005)
        return cls(centre, precision)

    def penalty(self, steps: Floats) -> float:
        return float(np.vdot(steps - self.centre, -self.slope(steps))) / 2

    def slope(self, steps: Floats) -> Floats:
        return self.precision * (self.centre - steps)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where the search ended."""

    survey: Survey
    information: Floats  # Fisher's, for the flattened `steps`
    prior: Prior
    dispersion: float  # how much stretches of the log disagree with the fit; near 1 if the model is right

    @property
    def parameters(self) -> Parameters:
        return self.survey.parameters

    @cached_property
    def marginal_loss(self) -> float:
        """The loss averaged over the prior (Laplace's rule), which a contorted plant cannot win."""
        occam = np.log(np.diag(self.curvature_factor())).sum() - np.log(self.prior.precision).sum() / 2
        return self.survey.loss + self.prior.penalty(self.parameters.steps) + float(occam)

    def curvature_factor(self, temperature: float = 1.0) -> Floats:
        """With the data counted `temperature` times less than at face value."""
        return curvature_factor(self.information / temperature, self.prior.precision)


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


def refine(runs: Runs, start: Parameters, prior: Prior | None = None, rival: float = np.inf) -> Estimate:
    """Climb the likelihood: Levenberg-Marquardt steps for the plant, and fixed-point steps for the noise.

    The climb is given up once it is too slow ever to reach the loss `rival`.
    """
    here, prior = survey(runs, start), prior or Prior.around(start.steps, 1.0)
    size, stride = start.steps.size, _Stride(np.ones(len(start.variances)))
    rounds, every = (_MAX_ROUNDS, 1) if size < MANY_PARAMETERS else (_MAX_ROUNDS // 4, 5)
    is_long = len(runs) > _MANY_ROWS
    fisher, _ = information(runs, start, 4 if is_long else every)
    for done in range(rounds):
        steps = here.parameters.steps
        root = covariance_root(curvature_factor(fisher, prior.precision))
        prior = Prior.around(steps, (root**2).sum(axis=1).reshape(steps.shape))
        promise = np.sum(((here.slope + prior.slope(steps)).ravel() @ root) ** 2) / 2  # of a full Newton step

        here, gain = stride.take(runs, here, fisher, prior)
        plant_is_settled = promise < 0.05 * size  # well inside its own uncertainty, which is size / 2
        too_slow = done > 7 and here.loss - 20 * gain > rival
        if gain < 0.1 + (6e-4 if is_long else 1e-4) * len(runs) * plant_is_settled or too_slow:
            break
        if every == 1 or done % 3 == 1:
            fisher, _ = information(runs, here.parameters, 4 if is_long else every)

    fisher, slopes = information(runs, here.parameters)
    return Estimate(here, fisher, prior, _dispersion(fisher, prior, slopes) + 2 * promise / size)


@dataclass
class _Stride:
    """How boldly to step, as learned from the steps before."""

    pace: Floats  # of each variance; one that keeps moving the same way speeds up
    last_surprise: Floats | float = 0.0
    damping: float = 0.0

    def take(self, runs: Runs, here: Survey, fisher: Floats, prior: Prior) -> tuple[Survey, float]:
        """The next point, and how much better it is. Where none is better, stay."""
        onward = here.surprise * self.last_surprise > 0
        self.pace = np.clip(self.pace * np.where(onward, 1.6, 1 / 3), 1, 50)
        self.last_surprise, old = here.surprise, here.parameters
        for failures in range(6):
            factor = curvature_factor(fisher, prior.precision * (1 + self.damping))
            steps = old.steps + newton_step(factor, here.slope + prior.slope(old.steps)) / 2 ** max(
                failures - 1, 0
            )
            growth = np.exp(np.clip(self.pace * here.surprise, -1.5, 1.5) / 2**failures)
            there = survey(
                runs, Parameters(steps, old.lag, np.maximum(old.variances * growth, LEAST_VARIANCE))
            )
            gain = here.loss + prior.penalty(old.steps) - there.loss - prior.penalty(steps)
            if gain > 0:
                self.damping /= 2
                return there, gain
            if gain > -0.05:
                break
            self.damping, self.pace = 4 * self.damping + 2, np.maximum(self.pace / 2, 1)
        return here, 0.0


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
