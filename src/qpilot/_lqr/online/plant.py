"""A linear plant to simulate. Only simulators see it; no learner does."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from qpilot._errors import InputError, NotLearned
from qpilot._lqr import checks, critic
from qpilot._lqr.cost import Cost
from qpilot._lqr.model import Model
from qpilot._lqr.online.settings import MAX_SIGNALS
from qpilot._types import Floats


@dataclass(frozen=True, eq=False)
class Plant:
    """dx/dt = A x + B u; or, if it is `sampled`, x[k+1] = A x + B u every `dt`."""

    A: Floats
    B: Floats
    sampled: bool = False
    dt: float | None = None
    Q: Any = None
    R: Any = None
    N: Any = None
    x0: Any = None
    K_published: Floats | None = None

    @classmethod
    def checked(cls, A: Any, B: Any, **rest: Any) -> "Plant":
        A, B = np.atleast_2d(checks.numbers("A", A)), checks.numbers("B", B)
        n = len(A)
        if A.shape != (n, n) or not n:
            raise InputError(f"A must be a square matrix, but has shape {A.shape}.")
        B = B.reshape(n, -1) if B.ndim < 2 and B.size and (B.size == n or n == 1) else B
        if B.ndim != 2 or len(B) != n or not B.size:
            raise InputError(f"B needs a row for each of the {n} states, but has shape {B.shape}.")
        if sum(B.shape) > MAX_SIGNALS:
            raise InputError(f"The plant has {sum(B.shape)} states and inputs; the limit is {MAX_SIGNALS}.")
        return cls(A, B, **rest)

    def model(self, dt: float | None, cost: Cost) -> Model:
        """The plant as it is seen every dt, which by default suits its fastest mode."""
        dt = self.dt if dt is None else dt
        if self.sampled:
            if dt is None:
                raise InputError("The plant is sampled, but its period is not given. Give dt.")
            if not np.isclose(checks.positive("dt", dt), self.dt or dt, rtol=1e-9, atol=0):
                raise InputError(f"The plant is sampled every {self.dt:g} s, so dt cannot be {dt:g} s.")
            return Model(self.A, self.B, np.zeros(len(self.A)), dt)
        dt = self._period(cost) if dt is None else checks.positive("dt", dt)
        with np.errstate(all="ignore"):
            model = Model.from_continuous(self.A, self.B, dt)
        if not np.abs(model.steps).max() < 1e50:
            raise InputError(f"The plant grows beyond all bounds within {dt:g} s. Give a shorter dt.")
        return model

    def _period(self, cost: Cost) -> float:
        """Half the fastest time constant, in open or optimal closed loop, rounded down to one digit."""
        speed = float(np.abs(np.linalg.eigvals(self.A)).max())
        problem = critic.Problem(np.hstack([self.A, self.B]), cost.matrix, 0.0)
        with suppress(NotLearned):
            best = critic.learn_policy(problem, speed / 10 or 1.0)[-1]
            speed = max(speed, float(np.abs(np.linalg.eigvals(problem.closed_loop(best.K))).max()))
        digits, exponent = f"{0.5 / (speed or 1.0):e}".split("e")
        return float(f"{digits[0]}e{exponent}")


# A turbocharged diesel engine with exhaust gas recirculation. The figures are those of Jiang and Jiang,
# Robust Adaptive Dynamic Programming (2017), chapter 2, example 2.
ENGINE = Plant(
    A=np.array(
        [
            [-0.4125, -0.0248, 0.0741, 0.0089, 0, 0],
            [101.5873, -7.2651, 2.7608, 2.8068, 0, 0],
            [0.0704, 0.0085, -0.0741, -0.0089, 0, 0.02],
            [0.0878, 0.2672, 0, -0.3674, 0.0044, 0.3962],
            [-1.8414, 0.099, 0, 0, -0.0343, -0.033],
            [0, 0, 0, -359, 187.5364, -87.0316],
        ]
    ),
    B=np.array([[-0.0042, 0.0064], [-1.036, 1.5849], [0.0042, 0], [0.1261, 0], [0, -0.0168], [0, 0]]),
    dt=0.01,
    Q=np.diag([100.0, 0, 0, 0, 0, 100]),
    R=np.eye(2),
    x0=np.array([20.0, 5, 10, 2, -1, -2]),
    K_published=np.array(
        [
            [10.7537, 0.3875, 0.4006, 24.8446, -13.6677, -0.1672],
            [8.9983, 0.2031, 0.0681, 9.2032, -5.0796, 0.018],
        ]
    ),
)
BUILT_IN = {"engine": ENGINE}
