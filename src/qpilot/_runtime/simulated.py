"""A linear plant to simulate. Only simulators see it; no learner does."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from qpilot import _checks as checks
from qpilot._checks import MAX_SIGNALS
from qpilot._critic.policy_iteration import Problem, optimum
from qpilot._errors import InputError
from qpilot._findings import Refusal
from qpilot._linear.cost import Cost
from qpilot._linear.state_space import StateSpace
from qpilot._types import Floats

DIVERGED = 1e50  # a simulation ends here, well before a cost overflows


@dataclass(frozen=True, eq=False)
class SimulatedPlant:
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
    def checked(cls, A: Any, B: Any, **rest: Any) -> "SimulatedPlant":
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

    def model(self, dt: float | None, cost: Cost) -> StateSpace:
        """The plant as it is seen every dt, which by default suits its fastest mode."""
        dt = self.dt if dt is None else dt
        if self.sampled:
            if dt is None:
                raise InputError("The plant is sampled, but its period is not given. Give dt.")
            if not math.isclose(checks.seconds("dt", dt), self.dt or dt):
                raise InputError(f"The plant is sampled every {self.dt:g} s, so dt cannot be {dt:g} s.")
            return StateSpace.of(self.A, self.B, dt)
        dt = self._period(cost) if dt is None else checks.seconds("dt", dt)
        with np.errstate(all="ignore"):
            model = StateSpace.from_continuous(self.A, self.B, dt)
        if not np.abs(model.steps).max() < DIVERGED:
            raise InputError(f"The plant grows beyond all bounds within {dt:g} s. Give a shorter dt.")
        return model

    def _period(self, cost: Cost) -> float:
        """Half the fastest time constant, in open or optimal closed loop, rounded down to one digit."""
        speed = float(np.abs(np.linalg.eigvals(self.A)).max())
        problem = Problem(np.hstack([self.A, self.B]), cost.matrix, 0.0, time_scale=0.5 / (speed or 1.0))
        with suppress(Refusal):
            poles = np.linalg.eigvals(problem.closed_loop(optimum(problem).K))
            speed = max(speed, float(np.abs(poles).max()))
        digits, exponent = f"{0.5 / (speed or 1.0):e}".split("e")
        return float(f"{digits[0]}e{exponent}")


_engine = json.loads(files(__package__).joinpath("engine.json").read_bytes())
_arrays: dict[str, Any] = {name: np.array(rows, float) for name, rows in _engine["arrays"].items()}
ENGINE = SimulatedPlant(**_arrays, dt=0.01)
BUILT_IN = {"engine": ENGINE}
