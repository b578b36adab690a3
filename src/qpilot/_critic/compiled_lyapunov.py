"""`lyapunov` as loops, for a control loop. On small matrices NumPy spends nine tenths of its time on calls."""

import numpy as np

from qpilot._critic.policy_iteration import DIED_OUT, MAX_DOUBLINGS, lyapunov
from qpilot._jit import tick_helper, tick_kernel
from qpilot._types import HUGE, Floats

_MAX_STATES = 16  # with more, BLAS is faster than plain loops


def solve(D: Floats, S: Floats) -> Floats:
    n = D.shape[-1]
    if n > _MAX_STATES:
        return lyapunov(D, S)
    P = np.empty(D.shape)
    P[...] = S
    _sum_in_place(np.array(D, order="C").reshape(-1, n, n), P.reshape(-1, n, n), np.empty((2, n, n)))
    return P


@tick_kernel
def _sum_in_place(stack: Floats, totals: Floats, work: Floats) -> None:
    n, F, product = stack.shape[1], work[0], work[1]
    for index in range(len(stack)):
        D, P, remaining = stack[index], totals[index], 1.0
        for _ in range(MAX_DOUBLINGS):
            remaining = 0.0
            for i in range(n):
                for j in range(n):
                    F[i, j], product[i, j] = D[i, j] + (i == j), 0
                    remaining += abs(F[i, j] * (D[j, i] + (i == j)))
            _add_product(product, P, F)
            _add_product(P, F.T, product)
            if not DIED_OUT < remaining < HUGE:
                break
            for i in range(n):
                for j in range(n):
                    product[i, j] = D[i, j]
            _add_product(D, F, product)
        for i in range(n):
            for j in range(i + 1):
                P[i, j] = P[j, i] = (P[i, j] + P[j, i]) / 2 if remaining <= DIED_OUT else np.inf


@tick_helper
def _add_product(total: Floats, left: Floats, right: Floats) -> None:
    for i in range(len(total)):
        for j in range(len(total)):
            entry = total[i, j]
            for k in range(len(total)):
                entry += left[i, k] * right[k, j]
            total[i, j] = entry
