"""The steady Kalman predictor for x[k+1] = F x + w and y = C x + v, with cov(w) = W and cov(v) = V."""

import numpy as np

from qpilot._findings import Finding, Refusal
from qpilot._types import HUGE, Floats

_DOUBLINGS = 64  # an error that still grows after 2⁶⁴ steps is never corrected
_SETTLED = 1e-14  # a relative change that is rounding


def steady_predictor(F: Floats, C: Floats, W: Floats, V: Floats) -> tuple[Floats, Floats]:
    """Its gain L, and the covariance of its errors in y.

    Each round doubles the steps that Riccati's recursion has made. Schur's method would have to sort the poles, which
    fails where they crowd near 1.
    """
    step, information, P = F, C.T @ np.linalg.solve(V, C), (W + W.T) / 2
    for _ in range(_DOUBLINGS):
        corrected = np.linalg.solve(np.eye(len(F)) + P @ information, np.hstack([step, P]))
        added = step @ corrected[:, len(F) :] @ step.T
        information = information + step.T @ information @ corrected[:, : len(F)]
        step, P = step @ corrected[:, : len(F)], P + (added + added.T) / 2
        if not np.abs(P).max() < HUGE:
            break
        if (np.diag(added) <= _SETTLED * np.diag(P)).all():
            noise = C @ P @ C.T + V
            return np.linalg.solve(noise, C @ P @ F.T).T.astype(float), noise
    raise Refusal(Finding("unstabilisable"))
