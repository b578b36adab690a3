"""A Gaussian belief about the plant, and three things that are usually true of real ones.

Most plants have a continuous twin; many logs are taken about the origin; and in physical coordinates many
entries of [A B] are zero. Each is used only as far as the data bear it out.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from qpilot._lqr.model import Model
from qpilot._lqr.noisy import likelihood
from qpilot._lqr.noisy.likelihood import Estimate
from qpilot._types import Floats, Ints

_NARROW = np.array([0.03, 0.0])  # the widths of small entries, as shares of the prior's width
_SWEEPS, _DAMPING = 10, 0.6


@dataclass(frozen=True, eq=False)
class Belief:
    """steps = mean + root · ξ, with ξ standard normal. `steps` is [F − I, G, offset], flattened for `root`."""

    mean: Floats
    root: Floats

    @classmethod
    def of(cls, estimate: Estimate, temperature: float, columns: Ints) -> "Belief":
        """The posterior of these columns of `steps`."""
        steps, root = (
            estimate.parameters.steps,
            likelihood.covariance_root(estimate.curvature_factor(temperature)),
        )
        return cls(steps[:, columns], root.reshape(*steps.shape, -1)[:, columns].reshape(-1, len(root)))

    @property
    def deviations(self) -> Floats:
        deviations: Floats = np.linalg.norm(self.root, axis=1)
        return deviations

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        return (rng.standard_normal((count, self.root.shape[1])) @ self.root.T).reshape(-1, *self.mean.shape)

    def given(self, rows: Floats, values: Floats) -> tuple["Belief", float]:
        """The belief once rows · steps = values is known, and the χ² by which it disagreed."""
        basis, triangle = np.linalg.qr((rows @ self.root).T)
        misses = np.linalg.solve(triangle.T, values - rows @ self.mean.ravel())
        pull = self.root @ basis
        belief = Belief(self.mean + (pull @ misses).reshape(self.mean.shape), self.root - pull @ basis.T)
        return belief, float(misses @ misses)


def resting_at(belief: Belief, point: Floats) -> Belief | None:
    """The belief if the plant rests at `point` = [x; u; 1], or None where the data say that it does not."""
    n = len(belief.mean)
    resting, chi_square = belief.given(np.kron(np.eye(n), point).astype(float), np.zeros(n))
    return resting if is_chance(chi_square, n) else None


def is_chance(chi_square: float, freedom: int) -> bool:
    return bool(chi_square < freedom + 4 * np.sqrt(2 * freedom))


def with_twin(belief: Belief) -> Belief:
    """Move each negative real pole of F, which no continuous plant has, if the data cannot place it."""
    n, moved = len(belief.mean), belief
    for _ in range(3 * n):
        poles, right = np.linalg.eig(np.eye(n) + moved.mean[:, :n])
        negative = np.flatnonzero((poles.imag == 0) & (poles.real < 1e-3))
        if not len(negative):
            return moved
        i = negative[0]
        slope = np.zeros(belief.mean.shape)  # of that pole, in `steps`
        slope[:, :n] = np.outer(np.linalg.pinv(right)[i], right[:, i]).real
        spread = np.linalg.norm(slope.ravel() @ moved.root)
        if poles[i].real + 3 * spread < 1e-3:
            break
        target = np.clip(spread / 2, 2e-3, 0.2)
        shifted, _ = moved.given(slope.reshape(1, -1), np.sum(slope * moved.mean) + target - poles[[i]].real)
        moved = Belief(shifted.mean, moved.root)
    return belief


def sharpened(belief: Belief, prior_precision: Floats) -> Belief:
    """The belief once we allow that entries of [A B] may be zero or tiny. For a dense plant it is unchanged.

    This is expectation propagation: each entry's prior is stood in for by a Gaussian `precision` and `pull`,
    which are refined in turn with the belief. [A B] is not linear in ξ, so each sweep takes its tangent anew.
    """
    (n, width), size = belief.mean.shape, belief.root.shape[1]
    directions = belief.root.T.reshape(size, n, width)[..., :-1]
    widths = prior_precision.ravel() ** -0.5
    shift, factor, (precision, pull) = np.zeros(size), np.eye(size), np.zeros((2, len(widths)))
    weights = np.full(len(_NARROW) + 1, 1 / (len(_NARROW) + 1))
    for _ in range(_SWEEPS):
        model = Model.from_steps(belief.mean + (belief.root @ shift).reshape(n, width), 1.0)
        if model.twin is None:
            return belief
        entries, root = model.twin.ravel(), model.twin_changes(directions).reshape(size, -1).T
        variance = (scipy.linalg.solve_triangular(factor, root.T, trans="T", check_finite=False) ** 2).sum(
            axis=0
        )

        # What the data and the other entries say of each entry, and what its own prior then makes of that.
        others_variance = variance / np.maximum(1 - precision * variance, 1e-9)
        others_mean = others_variance * (entries / variance - pull)
        mean, variance, weights = shrink(others_mean, others_variance, widths, weights)
        precision += _DAMPING * (np.maximum(1 / variance - 1 / others_variance, 0) - precision)
        pull += _DAMPING * (mean / variance - others_mean / others_variance - pull)

        if (precision * others_variance).max() < 0.01:  # nothing is being taken for zero
            return belief

        weighted = root * np.sqrt(precision)[:, None]
        factor = likelihood.curvature_factor(weighted.T @ weighted, np.ones(size))
        shift = likelihood.newton_step(factor, root.T @ (pull - precision * (entries - root @ shift)))
    mean = belief.mean + (belief.root @ shift).reshape(n, width)
    sharp = Belief(mean, belief.root @ likelihood.covariance_root(factor))
    return belief if Model.from_steps(mean, 1.0).twin is None else sharp


def shrink(mean: Floats, variance: Floats, widths: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each value's mean and variance, when its prior becomes a mixture of itself and narrower Gaussians.

    The mixture's weights are fitted too, so the values that are well known decide how many of the others
    are taken for zero.
    """
    narrow = (widths[:, None] * _NARROW) ** 2
    total = variance[:, None] + narrow
    odds = widths[:, None] / np.sqrt(total) * np.exp(-(mean[:, None] ** 2) / (2 * total))
    odds, kept = (np.column_stack([np.ones(len(mean)), part]) for part in (odds, narrow / total))
    for _ in range(8):
        shares = weights * odds / (odds @ weights)[:, None]
        counts = shares.sum(axis=0) + 2 * (np.arange(len(weights)) == 0)
        weights = counts / counts.sum()
    first = (shares * kept).sum(axis=1) * mean
    second = (shares * (kept * variance[:, None] + (kept * mean[:, None]) ** 2)).sum(axis=1)
    return first, np.clip(second - first**2, 1e-6 * variance, variance), weights
