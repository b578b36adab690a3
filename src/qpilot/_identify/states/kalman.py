"""The compiled passes over a log: a Kalman filter, its smoother, and the filter's sensitivities.

    x[k+1] = x[k] + matrix · [x[k]; u[k]; 1] + w[k]        y[k] = the first entries of x[k], plus v[k]

The sensors' noises v are independent, so each measurement is taken in on its own, and a missing one is
simply passed over (Durbin and Koopman's univariate treatment).
"""

from typing import NamedTuple

import numpy as np

from qpilot._jit import inline, kernel
from qpilot._types import Bools, Floats

_UNSEEN_VARIANCE = 2.0  # of a state that starts unmeasured, in units of its spread
_SERIES_TERMS = 7  # of the binomial series for an uneven step, which reach rounding under any usual jitter
_SAFE_PRODUCT = 1e250  # variances are multiplied up to here, since logarithms are slow


class Rows(NamedTuple):
    y: Floats
    u: Floats
    u_variance: Floats  # of an input that was not logged; 0 where it was
    first: Bools
    stretch: Floats


class Trace(NamedTuple):
    """What the filter saw at each row."""

    z: Floats  # [x; u; 1], with x estimated from this row and those before it
    P: Floats  # the covariance of that estimate
    gain: Floats
    innovation: Floats
    precision: Floats  # 1 / the innovation's variance; 0 where there is no innovation


@inline
def _product(left: Floats, right: Floats, out: Floats) -> None:
    """out = left · right."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
        for k in range(right.shape[0]):
            factor = left[i, k]
            for j in range(out.shape[1]):
                out[i, j] += factor * right[k, j]


@inline
def _dot(matrix: Floats, row: int, vector: Floats) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += matrix[row, j] * vector[j]
    return total


@inline
def _transition(matrix: Floats, stretch: float, F: Floats, Ft: Floats) -> None:
    for i in range(len(F)):
        for j in range(len(F)):
            F[i, j] = Ft[j, i] = stretch * matrix[i, j] + (i == j)


@inline
def _advance(matrix: Floats, z: Floats, stretch: float, x: Floats, term: Floats, last: Floats) -> None:
    """x += Σ binomial(stretch, j) Dʲ⁻¹ (matrix · z), which is the step of (I + D) to the power `stretch`."""
    for i in range(len(x)):
        term[i] = stretch * _dot(matrix, i, z)
        x[i] += term[i]
    for order in range(1, 1 if stretch == 1 else _SERIES_TERMS):
        for i in range(len(x)):
            last[i] = term[i] * (stretch - order) / (order + 1)
        for i in range(len(x)):
            term[i] = _dot(matrix, i, last)
            x[i] += term[i]


@kernel
def run_filter(rows: Rows, matrix: Floats, disturbance: Floats, sensor: Floats, trace: Trace) -> float:
    """Fill `trace`, which comes as zeros, and return the negative log-likelihood."""
    y, u, u_variance, first, stretch = rows
    zs, Ps, gains, innovations, precisions = trace
    n, m = len(matrix), u.shape[1]
    x, z, term, last = np.zeros(n), np.ones(n + m + 1), np.zeros(n), np.zeros(n)
    P, F, Ft, FP = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    total = 0.0
    for k in range(len(y)):
        if first[k]:
            P.fill(0.0)
            for i in range(n):
                x[i], P[i, i] = 0.0, _UNSEEN_VARIANCE
        variances = 1.0
        for i in range(y.shape[1]):
            if np.isnan(y[k, i]):
                continue
            if first[k]:  # nothing is assumed about where a run starts
                x[i], P[i, i], gains[k, i, i] = y[k, i], sensor[i], 1.0
                continue
            innovations[k, i] = innovation = y[k, i] - x[i]
            precisions[k, i] = precision = 1 / (P[i, i] + sensor[i])
            total += innovation**2 * precision
            variances /= precision
            if not 1 / _SAFE_PRODUCT < variances < _SAFE_PRODUCT:
                total, variances = total + np.log(variances), 1.0
            for j in range(n):
                last[j] = P[i, j]
            for j in range(n):
                gains[k, i, j] = gain = last[j] * precision
                x[j] += gain * innovation
                for c in range(n):
                    P[j, c] -= gain * last[c]
        total += np.log(variances)

        for i in range(n):
            zs[k, i] = z[i] = x[i]
            for j in range(i + 1):
                Ps[k, i, j] = Ps[k, j, i] = P[j, i] = P[i, j]
        for i in range(m):
            zs[k, n + i] = z[n + i] = u[k, i]
        zs[k, n + m] = 1.0
        _advance(matrix, z, stretch[k], x, term, last)
        if k == 0 or stretch[k] != stretch[k - 1]:
            _transition(matrix, stretch[k], F, Ft)
        _product(F, P, FP)
        _product(FP, Ft, P)
        for i in range(n):
            for j in range(n):
                P[i, j] += disturbance[i, j]
        for c in range(m):
            for i in range(n if u_variance[k, c] else 0):
                for j in range(n):
                    P[i, j] += matrix[i, n + c] * u_variance[k, c] * matrix[j, n + c]
    return total / 2


@kernel
def run_smoother(rows: Rows, matrix: Floats, trace: Trace) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Go back over the trace, for the slopes of the log-likelihood.

    r is its slope in the next state, and N the variance of r; e and E are the same for a measurement.
    Returns the slope in the parameter matrix, the sums of rr' and of N, and e and E for each measurement.
    """
    y, u, u_variance, first, stretch = rows
    zs, Ps, gains, innovations, precisions = trace
    n, m = len(matrix), u.shape[1]
    slope, rr_sum, N_sum = np.zeros(matrix.shape), np.zeros((n, n)), np.zeros((n, n))
    e, E = np.zeros(y.shape), np.zeros(y.shape)
    r, back, z, gain, Ng = np.zeros(n), np.zeros(n), np.zeros(n + m + 1), np.zeros(n), np.zeros(n)
    N, F, Ft, NF, P = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    NFP = np.zeros((n, n))
    for k in range(len(y) - 1, -1, -1):
        if k == len(y) - 1 or stretch[k] != stretch[k + 1]:
            _transition(matrix, stretch[k], F, Ft)
        for i in range(len(z)):
            z[i] = zs[k, i]
        for i in range(n):
            back[i] = _dot(Ft, i, r)
            for j in range(n):
                P[i, j] = Ps[k, i, j]
                rr_sum[i, j] += r[i] * r[j]
                N_sum[i, j] += N[i, j]

        # slope += r [smoothed x; u; 1]' − [N F P, 0, 0]
        _product(N, F, NF)
        _product(NF, P, NFP)
        for i in range(n):
            z[i] += _dot(P, i, back)
        for i in range(n):
            for j in range(len(z)):
                slope[i, j] += stretch[k] * r[i] * z[j]
            for j in range(n):
                slope[i, j] -= stretch[k] * NFP[i, j]
        for c in range(m):
            for i in range(n if u_variance[k, c] else 0):
                for j in range(n):
                    slope[i, n + c] += (r[i] * r[j] - N[i, j]) * matrix[j, n + c] * u_variance[k, c]

        r, back = back, r
        _product(Ft, NF, N)
        for i in range(y.shape[1] - 1, -1, -1):
            if np.isnan(y[k, i]):
                continue
            e[k, i], E[k, i] = innovations[k, i] * precisions[k, i], precisions[k, i]
            for j in range(n):
                gain[j] = gains[k, i, j]
            for j in range(n):
                Ng[j] = _dot(N, j, gain)
                e[k, i] -= gain[j] * r[j]
                E[k, i] += gain[j] * Ng[j]
            r[i] += e[k, i]
            for j in range(n):
                N[i, j] -= Ng[j]
                N[j, i] -= Ng[j]
            N[i, i] += E[k, i]
        for i in range(n):
            r[i] *= not first[k]
            for j in range(i + 1):
                N[i, j] = N[j, i] = 0.0 if first[k] else (N[i, j] + N[j, i]) / 2
    return slope, rr_sum, N_sum, e, E


@kernel
def sensitivities(rows: Rows, F: Floats, trace: Trace, start: int, stop: int, X: Floats) -> Floats:
    """How each standardised prediction, in rows `start` to `stop`, moves with each entry of the parameter matrix.

    X is the predicted state's own sensitivity, which is carried from call to call.
    """
    n, width, measured = len(F), trace.z.shape[1], rows.y.shape[1]
    J, moved = np.empty(((stop - start) * measured, n * width)), np.empty_like(X)
    for k in range(start, stop):
        if rows.first[k]:
            X.fill(0.0)
        for i in range(measured):
            row, weight = (k - start) * measured + i, np.sqrt(trace.precision[k, i])
            for c in range(n * width):
                J[row, c] = X[i, c]
            for j in range(n):
                gain = trace.gain[k, i, j]
                for c in range(n * width):
                    X[j, c] -= gain * J[row, c]
            for c in range(n * width):
                J[row, c] *= weight
        _product(F, X, moved)
        for i in range(n):
            for c in range(n * width):
                X[i, c] = moved[i, c]
            for c in range(width):
                X[i, i * width + c] += rows.stretch[k] * trace.z[k, c]
    return J
