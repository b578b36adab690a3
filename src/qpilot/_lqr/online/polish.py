"""Gauss-Newton steps that shrink the predictor's misses, and so take a noisy fit to the likeliest plant."""

import numpy as np

from qpilot._lqr.noisy import belief
from qpilot._lqr.noisy.likelihood import Prior, covariance_root, curvature_factor
from qpilot._lqr.online.planner import Slices, logarithm
from qpilot._lqr.online.predictor import NO_POLES, Samples, filter_gain, gram_matrix
from qpilot._types import Floats, Ints

MIN_ROWS, MAX_UNKNOWNS = 120, 100
_MAX_STEPS, _SPARE_ROWS = 3, 5000  # steps after the first may read this many rows
_NEAR = 5.0  # a step under this χ² an unknown is the last
_CAUTION = 1.5  # widens the errors, as the likelihood is not quite Gaussian


def polish(law: Floats, samples: Samples, white: Floats) -> Slices[Floats | None]:
    """The likeliest law near this one, each time with an error made from `white`; or else None."""
    n, m = len(law), law.shape[1] - len(law) - 1
    rows = np.linspace(samples.first, samples.stop - 1, 100, dtype=int) % len(samples.log)
    spread = (np.fmax.reduce(samples.log[rows, 2:]) - np.fmin.reduce(samples.log[rows, 2:])) / 4
    units, order = spread / spread[:n, None], np.r_[m + 1 : m + 1 + n, :m]
    try:
        for _ in range(min(1 + _SPARE_ROWS // (samples.stop - samples.first), _MAX_STEPS)):
            yield
            prior = _prior(law, units, order)
            L = yield from filter_gain(law, samples)
            change, root, loss, distance = yield from _step(law, L, prior, samples)
            if distance > _NEAR:  # too far to trust the slope
                change = yield from _shortened(change, law, L, prior, loss, samples)
            law = law + change[:, :-1]
            if distance < _NEAR:
                break
        if distance > 10 * _NEAR:
            return None
        yield
        law = yield from _with_zeros(law, root, prior.precision[:, order], order)
    except np.linalg.LinAlgError:  # the samples leave some direction open
        return None
    errors = white[..., : law.shape[1] + 1].reshape(len(white), -1) @ root.reshape(len(root), -1)
    return law + _CAUTION * errors.reshape(-1, *law.shape)


def _prior(law: Floats, units: Floats, order: Ints) -> Prior:
    """The batch learner's prior, for [law, first x̂]. It holds the entries of which the samples say little."""
    steps, (centre, precision) = np.zeros(law.shape), np.zeros((2, len(law), law.shape[1] + 1))
    steps[:, :-1] = (law[:, order] * units).clip(-1, 1)
    standard = Prior.around(steps, 0.0)
    centre[:, order], precision[:, order] = standard.centre[:, :-1], standard.precision[:, :-1] * units**2
    return Prior(centre, precision)


def _loss(law: Floats, prior: Prior, gram: Floats, samples: Samples) -> float:
    penalty = prior.penalty(np.hstack([law, law[:, :1]]))
    return float((samples.stop - samples.first) * np.linalg.slogdet(gram)[1] / 2 + penalty)


def _shortened(
    change: Floats, law: Floats, L: Floats, prior: Prior, loss: float, samples: Samples
) -> Slices[Floats]:
    """As much of the change as lowers the loss."""
    for part in (change, change / 2, change / 8):
        gram = yield from gram_matrix(law + part[:, :-1], L, part[:, -1], NO_POLES, samples)
        if _loss(law + part[:, :-1], prior, gram, samples) < loss:
            return part
    raise np.linalg.LinAlgError


def _step(
    law: Floats, L: Floats, prior: Prior, samples: Samples
) -> Slices[tuple[Floats, Floats, float, float]]:
    """The change to [law, first x̂], a root of the law's covariance, the loss before, and χ² an unknown."""
    n, width, size = len(law), law.shape[1] + 1, law.size + len(law)
    poles, modes = np.linalg.eig(np.eye(n) + law[:, -n:] - L)
    yield
    gram = yield from gram_matrix(law, L, np.zeros(n), poles.astype(complex), samples)
    scatter = gram[size:, size:] / (samples.stop - samples.first)
    if (scatter.diagonal() > samples.limit**2 / 10).any():  # it restarted too often to have a slope
        raise np.linalg.LinAlgError
    whiten = np.linalg.inv(np.linalg.cholesky(scatter))
    parts = modes.T[:, :, None] * np.linalg.inv(modes)[:, None]
    parts = whiten @ (parts.real - parts.imag)  # to go with Re ζ + Im ζ, as modes come in conjugate pairs
    yield
    pulls = (whiten @ gram[size:, :size]).reshape(n, n, width).swapaxes(0, 1)
    slope = parts.reshape(-1, n).T @ pulls.reshape(-1, width) + prior.slope(np.hstack([law, law[:, :1]]))
    pairs = (parts.mT[:, None] @ parts).reshape(n * n, -1)
    blocks = gram[:size, :size].reshape(n, width, n, width).swapaxes(1, 2).reshape(n * n, -1)
    information = (pairs.T @ blocks).reshape(n, n, width, width).swapaxes(1, 2).reshape(size, size)
    yield
    root = covariance_root(curvature_factor(information, prior.precision))
    yield
    scores = slope.ravel() @ root
    change, loss = (root @ scores).reshape(n, width), _loss(law, prior, gram[size:, size:], samples)
    return change, root.T.reshape(size, n, width)[..., :-1], loss, scores @ scores / size


def _with_zeros(law: Floats, root: Floats, prior_precision: Floats, order: Ints) -> Slices[Floats]:
    """Two quick sweeps of `belief.sharpened`: entries of [A B] that may well be zero are drawn toward it."""
    n, m = len(law), law.shape[1] - len(law) - 1
    if (AB := logarithm(law[:, order])) is None:
        return law
    yield
    M, identity = np.vstack([AB, np.zeros((m, n + m))]), np.eye(n + m)
    E = np.linalg.solve(4 * identity + M, 4 * identity - M)  # exp(−M/2), and ΔM ≈ E ΔF E
    mean, R = AB.ravel(), (E[:n, :n] @ root[..., order] @ E).reshape(len(root), -1)
    shift, seen = np.zeros(len(R)), R
    widths, precision, pull, weights = prior_precision.ravel() ** -0.5, 0 * mean, 0 * mean, np.ones(3) / 3
    for _ in range(2):
        yield
        variance = (seen**2).sum(axis=0)
        others_variance = variance / np.maximum(1 - precision * variance, 1e-9)
        others_mean = others_variance * ((mean + shift @ R) / variance - pull)
        entries, variance, weights = belief.shrink(others_mean, others_variance, widths, weights)
        precision = np.maximum(1 / variance - 1 / others_variance, 0)
        pull = entries / variance - others_mean / others_variance
        yield
        inverse = covariance_root(curvature_factor(R * precision @ R.T, np.ones(len(R))))
        shift, seen = inverse @ (R @ (pull - precision * mean) @ inverse), inverse.T @ R
    sharp: Floats = law + (shift @ root.reshape(len(root), -1)).reshape(law.shape)
    return sharp
