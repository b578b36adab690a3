"""The predictor's pass over the rows, with the derivative of each prediction."""

import numpy as np

from qpilot._jit import inline, kernel
from qpilot._types import Floats


@kernel
def predict(
    A: Floats,
    GL: Floats,
    C: Floats,
    bias: Floats,
    y: Floats,
    u: Floats,
    x: Floats,
    dx: Floats,
    states: Floats,
    errors: Floats,
    slopes: Floats,
) -> None:
    """Run ŷ = Cx + bias, e = y − ŷ and x ← Ax + Gu + Ly. Where y is missing, ŷ stands in for it.

    `x` and its derivatives `dx` move on in place; `states`, `errors` and `slopes` (dŷ) get each row's values.
    The columns of `dx` stand for the first x, the bias, [G L], M and T, where A moves by MC and C by TC.
    `dx` may be empty, or end after the bias or after [G L].
    """
    n, p, m, columns = len(x), len(C), u.shape[1], dx.shape[1]
    first_GL = n + p
    first_M = first_GL + n * (m + p)
    first_T = first_M + n * p
    uy, Cx, moved = np.empty(m + p), np.empty(p), np.empty((n, columns))
    for k in range(len(y)):
        _copy(states[k], x)
        _copy(uy, u[k])
        for i in range(p):
            Cx[i] = _dot(C[i], x)
            uy[m + i] = Cx[i] + bias[i] if np.isnan(y[k, i]) else y[k, i]
            errors[k, i] = uy[m + i] - (Cx[i] + bias[i])
        for i in range(n):
            x[i] = _dot(A[i], states[k]) + _dot(GL[i], uy)
        if columns == 0:
            continue

        for i in range(n):
            _combine(moved[i], A[i], dx)
            for j in range(m + p if columns > first_GL else 0):
                moved[i, first_GL + i * (m + p) + j] += uy[j]
            for j in range(p if columns > first_M else 0):
                moved[i, first_M + i * p + j] += Cx[j]
        for i in range(p):
            _combine(slopes[i, k], C[i], dx)
            slopes[i, k, n + i] += 1.0
            for j in range(p if columns > first_T else 0):
                slopes[i, k, first_T + i * p + j] += Cx[j]
            if np.isnan(y[k, i]):
                for c in range(columns):
                    for j in range(n):
                        moved[j, c] += GL[j, m + i] * slopes[i, k, c]
                    slopes[i, k, c] = 0.0
        for i in range(n):
            for c in range(columns):
                dx[i, c] = moved[i, c] if abs(moved[i, c]) > 1e-100 else 0.0  # subnormal numbers are slow


@inline
def _copy(target: Floats, source: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inline
def _combine(target: Floats, weights: Floats, rows: Floats) -> None:
    """target = weights @ rows."""
    for c in range(len(target)):
        target[c] = weights[0] * rows[0, c]
    for j in range(1, len(weights)):
        weight = weights[j]
        for c in range(len(target)):
            target[c] += weight * rows[j, c]
