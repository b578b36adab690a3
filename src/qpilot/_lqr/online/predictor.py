"""A steady Kalman filter that predicts the logged samples y, in slices.

    x̂[k+1] = x̂ + law · z + L e        z = [u; 1; x̂]        e = y − x̂

With F − L = Σ λᵢ Πᵢ, the slope of x̂ in the law is Σ Πᵢ ⊗ ζᵢ, where ζᵢ[k+1] = λᵢ ζᵢ + z. So a sample adds one
row [ζ, e] to a Gram matrix, where the slope itself would add n. A last column of ζ fits the first x̂ too.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from qpilot._lqr import critic
from qpilot._lqr.online.compiled import kernel
from qpilot._lqr.online.planner import CompiledProblem, Slices
from qpilot._types import Floats

GLITCH = 14  # times the usual miss
_CELLS_A_SLICE = 30_000
_NOISE_ROWS, _BLOCKS = 3000, 40
_ABOVE_DENORMAL = 1e-100  # a number that decays to nothing would slow the processor
NO_POLES = np.zeros(0, complex)


class Samples(NamedTuple):
    log: Floats  # the loop's ring
    origin: Floats  # [u0, setpoint]
    limit: Floats  # a larger miss is a glitch, a push or a gap, and restarts the filter
    first: int
    stop: int


def compile_now() -> None:
    one = np.ones((1, 1))
    predict(Samples(one, one[0], one[0], 0, 0), one, NO_POLES, one[None], one[0], one[:0])


def filter_gain(law: Floats, samples: Samples) -> Slices[Floats]:
    """Kalman's gain, for the noises in the one-step misses w[k] + v[k+1] − F v[k]. It is the dual of LQR."""
    n, recent = len(law), samples._replace(first=max(samples.first, samples.stop - _NOISE_ROWS))
    D, L, parts = law[:, -n:], law[:, -n:] + np.eye(n), []
    for rows in _predictions(law, L, np.zeros(n), NO_POLES, recent):
        parts.append(rows)
        yield
    misses = np.concatenate(parts)
    sizes, lagged = (misses.T @ misses).diagonal(), misses[1:].T @ misses[:-1]  # the second is −F V
    sensor = (-(1 / sizes @ (lagged * L)) / (1 / sizes @ L**2)).clip(sizes / 100, sizes) / len(misses)
    yield
    # Tapered sums of the misses hold all of w and little of v. What v cannot explain is taken for w.
    taper = np.sin(np.linspace(0, np.pi, len(misses) // _BLOCKS + 2)[1:-1])
    sums = taper @ misses[-_BLOCKS * len(taper) :].reshape(_BLOCKS, -1, n) / np.sqrt(_BLOCKS * taper @ taper)
    of_sensor = np.linalg.cholesky(D * sensor @ D.T + np.diag(sensor) * (np.pi / len(taper)) ** 2)
    yield
    relative = np.linalg.solve(of_sensor, sums.T)
    ratios, axes = np.linalg.eigh(relative @ relative.T)
    root = of_sensor @ axes * np.sqrt(np.maximum(ratios - 1.5, ratios / 100))
    C = np.diag(np.append(1e-5 * sensor, sensor))
    C[:n, :n] += root @ root.T
    yield
    for policy in critic.improving_rounds(CompiledProblem(np.hstack([D.T, np.eye(n)]), C, 1.0), L.T, 0.2):
        L = policy.K.T.copy()
        yield
    return L


def gram_matrix(law: Floats, L: Floats, nudge: Floats, poles: Any, samples: Samples) -> Slices[Floats]:
    gram: Any = 0
    for rows in _predictions(law, L, nudge, poles, samples):
        gram += rows.T @ rows
        yield
    return np.asarray(gram)


def _predictions(law: Floats, L: Floats, nudge: Floats, poles: Any, samples: Samples) -> Iterator[Floats]:
    """Blocks of rows [ζ, e]; with no poles, of e alone. The first x̂ is the first sample plus `nudge`."""
    (n, terms), log = law.shape, samples.log
    zeta, z = np.zeros((2, len(poles), terms + 1)), np.zeros(terms + 2 * n)
    zeta[0, :, -1], z[terms - n - 1] = 1, 1
    z[-n:] = log[samples.first % len(log), 2 : 2 + n] - samples.origin[-n:] + nudge
    gains, width = np.hstack([law, L]), zeta[0].size + n
    count = _CELLS_A_SLICE // (width + 4 * n + 10)
    for first in range(samples.first, samples.stop, count):
        rows = np.empty((min(count, samples.stop - first), width))
        predict(samples._replace(first=first), gains, poles, zeta, z, rows)
        yield rows


@kernel
def predict(samples: Samples, gains: Floats, poles: Any, zeta: Floats, z: Floats, rows: Floats) -> None:
    """Fill `rows` with [ζ, e]. Move on ζ, which is kept as [Re, Im], and z, as [u; 1; x̂; e; next x̂]."""
    log, origin, limit, first, _ = samples
    n, width = len(gains), zeta.shape[2]
    m, terms = len(origin) - n, width - 1
    x, e, ahead = z[m + 1 :], z[terms:], z[terms + n :]
    for k in range(len(rows)):
        sample, row = log[(first + k) % len(log)], rows[k]
        for j in range(m):
            z[j] = sample[2 + n + j] - origin[j]
        for i in range(n):
            x[i], y = ahead[i], sample[2 + i] - origin[m + i]
            e[i] = row[len(poles) * width + i] = 0.0 if np.isnan(y) else y - x[i]
            if not abs(e[i]) < limit[i]:
                row[len(poles) * width + i] = 0.0 if np.isnan(e[i]) else np.sign(e[i]) * limit[i]
                x[i], e[i] = y, 0.0
                zeta.fill(0)
        for i in range(n):
            total = x[i]
            for j in range(terms + n):
                total += gains[i, j] * z[j]
            ahead[i] = total
        for i in range(len(poles)):
            real, imaginary, filled = poles[i].real, poles[i].imag, row[i * width :]
            for j in range(width):
                a, b = zeta[0, i, j], zeta[1, i, j]
                filled[j] = a + b
                zeta[0, i, j] = real * a - imaginary * b + (z[j] if j < terms else _ABOVE_DENORMAL)
                zeta[1, i, j] = real * b + imaginary * a
