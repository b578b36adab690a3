"""Integral action, as constant disturbances that the filter estimates and the gain cancels.

They take up whatever the model gets wrong for good. They move only on surprises, and the filter is told the
clipped input, so nothing winds up. How fast they move is chosen from a ladder of rates.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy.linalg

from qpilot._lqr import critic
from qpilot._lqr.control.holding import Holding
from qpilot._lqr.control.loop import Feedback, Loop, Plant
from qpilot._lqr.critic import Problem
from qpilot._lqr.verdict import MAX_UNSTABLE_SHARE
from qpilot._types import Floats

_RATES = 0.7 ** np.arange(48.0)  # per step
_SLOWEST, _DOUBLE = len(_RATES) - 1, 2  # rungs
_POINTLESS = 1e6  # steps of integral time
_SOONEST, _LATEST = 0.4, 10  # the integral time of tracking, over the loop's own response time
# To be sooner than the latest, it may add this share to the cost, and input noise of this share of the inputs' spread.
_TRACKING_SHARE, _UNFELT = 0.1, 0.03


class Integral:
    """The loop's feedback with one disturbance for each output, at each rung of the ladder."""

    def __init__(self, loop: Loop, holding: Holding) -> None:
        plant, p, held = loop.model, len(loop.y_op), holding.count
        self._loop, self._holding, self._plain_cost = loop, holding, loop.mean_cost(loop.plain)
        self._forget = np.eye(plant.n) - plant.C.T @ plant.C  # a measurement clears the error of y alone
        noise = loop.disturbance + 2 * loop.sensor_noise
        self._root = np.linalg.cholesky(noise + 1e-4 * np.diag(np.diag(noise)))

        # Disturbances at the inputs, and on y in the other directions; each scaled to a unit lasting surprise.
        pushed = plant.G @ holding.pushes
        surprise = plant.C @ np.linalg.solve(np.eye(plant.n) - plant.F @ self._forget, pushed)
        self._surprises, sizes = np.linalg.qr(np.linalg.solve(self._root, surprise), mode="complete")
        D = np.hstack(
            [pushed @ np.linalg.inv(sizes[:held]), plant.C.T @ self._root @ self._surprises[:, held:]]
        )

        F = np.block([[plant.F, D], [np.zeros((p, plant.n)), np.eye(p)]])
        model = Plant(F, np.pad(plant.G, ((0, p), (0, 0))), np.pad(plant.C, ((0, 0), (0, p))))
        K = np.hstack([loop.K, holding.N @ plant.C @ plant.steady_states(loop.K, D)])
        self.feedback = cache(lambda rung: Feedback(model, self._filter_gain(model, rung), K))
        self._stable = cache(lambda rung: self.feedback(rung).stabilises(loop.sample))

    def tracking(self) -> int:
        """The fastest rung that is quiet, keeps the margins, and would still be safe at twice its rate."""
        loop, plain_margins = self._loop, self._loop.plain.margins(self._loop.plant, 1.0)
        unfelt = float(np.diag(loop.cost.R) @ (_UNFELT * loop.u_spread) ** 2)

        def is_calm(rung: int) -> bool:
            pace = self.time(rung) / self._holding.time
            return pace >= _LATEST or (pace >= _SOONEST and self._is_cheap(rung, _TRACKING_SHARE, unfelt))

        def is_safe(rung: int) -> bool:
            keeps_margins = all(
                new.phase >= min(45, 0.75 * old.phase)
                and new.gain_up >= min(2.5, old.gain_up**0.75)
                and new.gain_down <= max(0.4, old.gain_down**0.75)
                for new, old in zip(self.feedback(rung).margins(loop.plant, 1.0), plain_margins, strict=True)
            )
            lost = self._stable(_SLOWEST) & ~self._stable(rung - _DOUBLE)
            return keeps_margins and bool(lost.mean() <= MAX_UNSTABLE_SHARE)

        return _first(is_safe, _first(is_calm, _DOUBLE))

    def regulating(self, fastest: int) -> int | None:
        """The fastest rung that costs next to nothing; None if that is pointless, or risks stability."""
        rung = _first(lambda rung: self._is_cheap(rung, self._loop.spare_share, 0.0), fastest)
        lost = self._loop.plain.stabilises(self._loop.sample) & ~self._stable(rung)
        return None if lost.any() or self.time(rung) > _POINTLESS else rung

    def time(self, rung: int) -> float:
        """The steps that the estimate takes to follow a disturbance at the inputs, as `Holding.time` counts."""
        feedback, at_inputs = self.feedback(rung), self._loop.model.n + np.arange(self._holding.count)
        model = feedback.model
        errors = Plant(model.F - feedback.M @ model.C @ model.F, model.G[:, :0], np.eye(model.n)[at_inputs])
        return float(
            2 * np.diag(errors.cost_matrix(np.eye(len(at_inputs)), feedback.K[:0]))[at_inputs].mean()
        )

    def _filter_gain(self, model: Plant, rung: int) -> Floats:
        """The model's own gain, plus Kalman's for disturbances that wander by this rate at each step."""
        n, p = self._loop.model.n, len(self._root)
        A = scipy.linalg.block_diag(self._forget, np.eye(p)) @ model.F
        H = np.linalg.solve(self._root, model.C @ model.F)
        noise = np.diag(np.repeat([0, _RATES[rung] ** 2, 1], [n, p, p]))
        dual = Problem(
            np.hstack([A.T - np.eye(model.n), H.T]), noise, 1.0
        )  # filtering is the dual of control
        cautious = min(_RATES[rung], (1 - np.abs(np.linalg.eigvals(A[:n, :n])).max()) / 100)
        gain = critic.converge(dual, np.pad(cautious * self._surprises, ((0, 0), (n, 0))), 1e-3)[-1].K
        return model.C.T + np.linalg.solve(self._root.T, gain).T

    def _is_cheap(self, rung: int, share: float, allowance: float) -> bool:
        extra = self._loop.mean_cost(self.feedback(rung)) - self._plain_cost
        return extra <= share * (self._plain_cost - self._loop.fixed_cost) + allowance


def _first(holds: Callable[[int], bool], start: int) -> int:
    """The first rung from `start` on that holds, given that slower ones then do too; or else the slowest."""
    if start == _SLOWEST or holds(start):
        return start
    return bisect_left(range(_SLOWEST), True, start + 1, key=holds)
