"""How far a gain can be trusted: its excess cost on plants that the data cannot tell from the fit."""

from dataclasses import dataclass, replace

import numpy as np

from qpilot._errors import InputError
from qpilot._lqr import checks, critic
from qpilot._lqr.critic import Problem
from qpilot._types import Floats

CONFIDENCE = 0.95
MAX_UNSTABLE_SHARE = 0.03
_MAX_ROUNDS = 30
_FLOOR = 1e-12  # rounding hides anything less


@dataclass(frozen=True, eq=False)
class Verdict:
    bound: float  # on trace(P_K) / trace(P*) − 1
    unstable_share: float
    gain_error: Floats  # the standard deviation of each entry of the optimal gain

    def objection(self, max_excess: float) -> str | None:
        """Why the gain is refused, or None if it is not."""
        if self.unstable_share > MAX_UNSTABLE_SHARE and max_excess < np.inf:
            return (
                f"The gain's stability is in doubt: it fails on {self.unstable_share:.0%} of the plants "
                "that fit the data."
            )
        if self.bound > max_excess:
            return f"The gain's excess cost may be {self.bound:.3g}, above the limit of {max_excess:g}."
        return None


def checked_limit(max_excess: float) -> float:
    limit = checks.numbers("max_excess", max_excess, finite=False)
    if limit.size != 1 or not limit.item() > 0:
        raise InputError(f"max_excess must be one number above zero, not {max_excess!r}.")
    return float(limit.item())


def judge(plausible: Problem, K: Floats, start: Floats | None = None) -> Verdict:
    """The verdict on K, over a stack of plausible problems.

    The cost of P is trace(P · start), where `start` is the covariance of the first state: by default I.
    """
    weight = np.eye(plausible.n) if start is None else start
    P = critic.cost_matrix(plausible, K)
    stable = np.isfinite(P).all(axis=(1, 2))
    excess, gain_error = np.full(len(P), np.inf), np.full(K.shape, np.inf)
    if stable.any():
        best_K, best_P = _optima(replace(plausible, AB=plausible.AB[stable]), K, P[stable], weight)
        saving, least = (((matrix * weight).sum(axis=(1, 2))) for matrix in (P[stable] - best_P, best_P))
        excess[stable] = saving / np.maximum(least, 1e-12 * saving + 1e-300)
        gain_error = np.sqrt(np.mean((best_K - K) ** 2, axis=0))
    bound = np.quantile(excess, CONFIDENCE, method="higher")
    return Verdict(max(float(bound), _FLOOR), float(1 - stable.mean()), gain_error)


def _optima(problems: Problem, K: Floats, P: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Policy iteration on each problem, from K and its cost P. One that rounding upsets keeps its last round."""
    for _ in range(_MAX_ROUNDS):
        try:
            K = critic.improve(problems, P).K
        except np.linalg.LinAlgError:  # P is so large that R is lost beside it
            return K, 0 * P
        improved = critic.cost_matrix(problems, K)
        before, P = (P * weight).sum(axis=(1, 2)), np.where(np.isfinite(improved), improved, P)
        if ((P * weight).sum(axis=(1, 2)) >= 0.999 * before).all():
            break
    return K, P
