"""The whole law of a controller, for Python and for C. Its state z is the plant's, followed by disturbances.

    ẑ = z + M (y − C z)        u = clip(N r − K ẑ + bump)        z[k+1] = F ẑ + G u

Every signal is a deviation from the operating point. The two modes differ only in M.

Integral action is the observer's estimate of the disturbances, which the gain cancels. They move only on innovations,
and the observer is told the clipped input, which is the anti-windup. Their speed is chosen from a ladder of rates.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.linalg

from qpilot._control_law.law import ObserverFeedback, margins, stabilises
from qpilot._control_law.regulator import Regulator, Target
from qpilot._critic.policy_iteration import Problem, lyapunov, optimum
from qpilot._identify.identified import Identified
from qpilot._linear.state_space import StateSpace
from qpilot._types import Floats

_FADE_SPEED = 4  # the bump dies away this many times faster than the loop responds, or the plant runs away
_RATES = 0.7 ** np.arange(48.0)  # in a step
_SLOWEST, _DOUBLE = len(_RATES) - 1, 2  # rungs
_POINTLESS = 1e6  # steps of integral time
_SOONEST, _LATEST = 0.4, 10  # the integral time of tracking, over the loop's own response time
# To be sooner than the latest, it may add this share to the cost, and input noise of this share of the inputs' spread.
_TRACKING_SHARE, _UNFELT = 0.1, 0.03
# Tracking keeps the usual margins, or else this share of what the gain alone has in degrees and decibels.
_PHASE_MARGIN, _GAIN_MARGIN, _KEPT_SHARE = 45, 2.5, 0.75
_MOST_LOST = 0.03  # the share of the samples that twice the rate may destabilise
_RIDGE = 1e-4  # on the noise's diagonal, since it may have lower rank
_SAFE_START, _TOLERANCE = 0.01, 1e-3  # of the observer's gain: beside its slowest mode, and at the end


@dataclass(frozen=True, eq=False)
class Mode:
    feedback: ObserverFeedback  # without the disturbances, where there is no integral action
    integral_time: float  # steps


@dataclass(frozen=True, eq=False)
class Servo:
    plant: Identified
    regulating: Mode
    tracking: Mode
    target: Target
    start: Floats  # from the first y to the first z
    takeover: Floats  # from the part of the first u that the model cannot account for, to z
    fade: float  # the share of the bump that is left after a step

    @classmethod
    def of(cls, regulator: Regulator, integral_share: float) -> "Servo":
        """While it regulates, its integral action adds at most that share to the cost."""
        target, n = Target.of(regulator), regulator.model.n
        regulating = tracking = Mode(regulator.feedback, np.inf)
        if target.count:
            integral = Integral(regulator, target)
            fast = integral.tracking()
            tracking = Mode(integral.feedback(fast), integral.time(fast))
            if (slow := integral.regulating(fast, integral_share)) is not None:
                regulating = Mode(integral.feedback(slow), integral.time(slow))

        model = tracking.feedback.model
        start = np.eye(model.n, n) @ (target.states + regulator.usual_state() @ target.miss)
        growth = np.abs(np.linalg.eigvals(regulator.model.F)).max() - 1
        takeover = np.zeros(model.G.shape)
        if growth < 0:  # a stable plant is taken to be at rest, against a disturbance
            at_inputs = slice(n, n + target.count)
            takeover[at_inputs] = -np.linalg.lstsq(model.F[:n, at_inputs], regulator.model.G)[0]
        fade = float(np.exp(-_FADE_SPEED * max(1 / target.time, growth)))
        return cls(regulator.plant, regulating, tracking, target, start, takeover, fade)

    def M(self, mode: Mode) -> Floats:
        """The mode's observer gain, on the whole of z."""
        return np.eye(len(self.start), len(mode.feedback.M)) @ mode.feedback.M


class Integral:
    """The regulator with one disturbance for each output, at each rung of the ladder."""

    def __init__(self, regulator: Regulator, target: Target) -> None:
        plant, p, held = regulator.model, regulator.model.p, target.count
        self._regulator, self._target = regulator, target
        self._plain_cost = regulator.mean_cost(regulator.feedback)
        self._avoidable_cost = regulator.cost.avoidable(regulator.plant.nominal, self._plain_cost)
        self._unmeasured = np.eye(plant.n) - plant.C.T @ plant.C  # a measurement clears the error of y alone
        noise = regulator.disturbance + 2 * plant.sensor_noise
        self._root = np.linalg.cholesky(noise + _RIDGE * np.diag(np.diag(noise)))

        # Disturbances at the inputs, and on y in the other directions; each scaled to a unit lasting innovation.
        entry = plant.G @ target.directions
        innovation = plant.C @ np.linalg.solve(np.eye(plant.n) - plant.F @ self._unmeasured, entry)
        self._basis, sizes = np.linalg.qr(np.linalg.solve(self._root, innovation), mode="complete")
        D = np.hstack([entry @ np.linalg.inv(sizes[:held]), plant.C.T @ self._root @ self._basis[:, held:]])

        F = np.block([[plant.F, D], [np.zeros((p, plant.n)), np.eye(p)]])
        model = plant.with_matrices(F, np.pad(plant.G, ((0, p), (0, 0))), np.pad(plant.C, ((0, 0), (0, p))))
        K = np.hstack([regulator.K, target.N @ plant.C @ plant.steady_states(regulator.K, D)])
        self.feedback = cache(lambda rung: ObserverFeedback(model, self._observer_gain(model, rung), K))
        self._stable = cache(lambda rung: stabilises(self.feedback(rung), regulator.samples))

    def tracking(self) -> int:
        """The fastest rung that is quiet, keeps the margins, and would still be safe at twice its rate."""
        regulator, plant = self._regulator, self._regulator.plant
        plain_margins = margins(regulator.feedback, plant.nominal)
        unfelt = float(np.diag(regulator.cost.R) @ (_UNFELT * plant.u_spread) ** 2)

        def is_calm(rung: int) -> bool:
            pace = self.time(rung) / self._target.time
            return pace >= _LATEST or (pace >= _SOONEST and self._is_cheap(rung, _TRACKING_SHARE, unfelt))

        def is_safe(rung: int) -> bool:
            keeps_margins = all(
                new.phase >= min(_PHASE_MARGIN, _KEPT_SHARE * old.phase)
                and new.gain_up >= min(_GAIN_MARGIN, old.gain_up**_KEPT_SHARE)
                and new.gain_down <= max(1 / _GAIN_MARGIN, old.gain_down**_KEPT_SHARE)
                for new, old in zip(margins(self.feedback(rung), plant.nominal), plain_margins, strict=True)
            )
            lost = self._stable(_SLOWEST) & ~self._stable(rung - _DOUBLE)
            return keeps_margins and bool(lost.mean() <= _MOST_LOST)

        return _first(is_safe, _first(is_calm, _DOUBLE))

    def regulating(self, fastest: int, share: float) -> int | None:
        """The fastest rung that adds at most this share to the cost; None if that is pointless, or risks stability."""
        rung = _first(lambda rung: self._is_cheap(rung, share, 0.0), fastest)
        lost = stabilises(self._regulator.feedback, self._regulator.samples) & ~self._stable(rung)
        return None if lost.any() or self.time(rung) > _POINTLESS else rung

    def time(self, rung: int) -> float:
        """The steps that the estimate takes to follow a disturbance at the inputs, as `Target.time` counts."""
        model, M = self.feedback(rung).model, self.feedback(rung).M
        at_inputs = self._regulator.model.n + np.arange(self._target.count)
        picked, errors = np.eye(model.n)[at_inputs], model.F - M @ model.C @ model.F
        return float(2 * np.diag(lyapunov(errors - np.eye(model.n), picked.T @ picked))[at_inputs].mean())

    def _observer_gain(self, model: StateSpace, rung: int) -> Floats:
        """The model's own gain, plus Kalman's for disturbances that wander by this rate at each step."""
        n, p = self._regulator.model.n, model.p
        A = scipy.linalg.block_diag(self._unmeasured, np.eye(p)) @ model.F
        H = np.linalg.solve(self._root, model.C @ model.F)
        noise = np.diag(np.repeat([0, _RATES[rung] ** 2, 1], [n, p, p]))
        dual = Problem(np.hstack([A.T - np.eye(model.n), H.T]), noise, 1.0)  # the dual of control
        slow = min(_RATES[rung], _SAFE_START * (1 - np.abs(np.linalg.eigvals(A[:n, :n])).max()))
        start = np.pad(slow * self._basis, ((0, 0), (n, 0)))
        gain = optimum(dual, start, _TOLERANCE).K
        return model.C.T + np.linalg.solve(self._root.T, gain).T

    def _is_cheap(self, rung: int, share: float, allowance: float) -> bool:
        extra = self._regulator.mean_cost(self.feedback(rung)) - self._plain_cost
        return extra <= share * self._avoidable_cost + allowance


def _first(holds: Callable[[int], bool], start: int) -> int:
    """The first rung from `start` on that holds, given that slower ones then do too; or else the slowest."""
    if start == _SLOWEST or holds(start):
        return start
    return bisect_left(range(_SLOWEST), True, start + 1, key=holds)
