"""One state-space law, for Python and for C. Its state z is the plant's, followed by constant disturbances.

    ẑ = z + M (y − C z)        u = clip(N r − K ẑ + bump)        z[k+1] = F ẑ + G u

Every signal is a deviation from the operating point. The two modes differ only in M.
"""

from dataclasses import dataclass

import numpy as np

from qpilot._lqr.control.holding import Holding
from qpilot._lqr.control.integral import Integral
from qpilot._lqr.control.loop import Feedback, Loop
from qpilot._types import Floats


@dataclass(frozen=True, eq=False)
class Mode:
    feedback: Feedback  # without the disturbances, where there is no integral action
    integral_time: float  # steps


@dataclass(frozen=True, eq=False)
class Law:
    regulating: Mode
    tracking: Mode
    holding: Holding
    start: Floats  # from the first y to the first z
    takeover: Floats  # from the part of the first u that the model cannot account for, to z
    fade: float  # the share of the bump that is left after a step

    @classmethod
    def of(cls, loop: Loop) -> "Law":
        holding, n = Holding.of(loop), loop.model.n
        regulating = tracking = Mode(loop.plain, np.inf)
        if holding.count:
            integral = Integral(loop, holding)
            fast = integral.tracking()
            tracking = Mode(integral.feedback(fast), integral.time(fast))
            if (slow := integral.regulating(fast)) is not None:
                regulating = Mode(integral.feedback(slow), integral.time(slow))

        model = tracking.feedback.model
        start = np.eye(model.n, n) @ (holding.states + loop.usual_state @ holding.miss)
        growth = np.abs(np.linalg.eigvals(loop.model.F)).max() - 1
        takeover = np.zeros(model.G.shape)
        if growth < 0:  # a stable plant is taken to be at rest, against a disturbance
            at_inputs = slice(n, n + holding.count)
            takeover[at_inputs] = -np.linalg.lstsq(model.F[:n, at_inputs], loop.model.G)[0]
        fade = float(np.exp(-4 * max(1 / holding.time, growth)))
        return cls(regulating, tracking, holding, start, takeover, fade)

    def M(self, mode: Mode) -> Floats:
        """The mode's filter gain, on the whole of z."""
        return np.eye(len(self.start), len(mode.feedback.M)) @ mode.feedback.M
