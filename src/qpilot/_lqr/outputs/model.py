"""The plant that measured outputs imply, and all else that is taken from the data before weights are chosen."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qpilot._errors import import_extra
from qpilot._lqr.control.loop import Plant
from qpilot._lqr.critic import Problem
from qpilot._lqr.fit import Excerpt
from qpilot._lqr.timing import Timing
from qpilot._types import Floats


@dataclass(frozen=True, eq=False)
class OutputModel:
    """x[k+1] = F x + G u + L e and y = C x + e, in deviations from the operating point.

    The state x sums up past inputs and outputs, and e is the part of y that they cannot foretell.
    Each input acts `delay` samples after it is logged. The matrices may be stacks.
    """

    F: Floats
    G: Floats
    C: Floats
    L: Floats
    noise: Floats  # the covariance of e
    delay: tuple[int, ...]
    dt: float

    @property
    def n(self) -> int:
        return int(self.F.shape[-1])

    @property
    def m(self) -> int:
        return int(self.G.shape[-1])

    @property
    def p(self) -> int:
        return len(self.noise)

    @property
    def timing(self) -> Timing:
        return Timing(self.delay, (0.0,) * self.m)

    @property
    def predictor(self) -> Floats:
        """The matrix from [x; y; u] to the next x."""
        return np.concatenate([self.F - self.L @ self.C, self.L, self.G], axis=-1)

    def problem(self, cost_matrix: Floats) -> Problem:
        """With the state [x; y; inputs in transit], all of which a controller knows, and a cost on [y; u]."""
        following = np.concatenate([self.predictor, self.C @ self.predictor], axis=-2)
        AB = (following - np.eye(*following.shape[-2:])) / self.dt
        return self.timing.extend(Problem(AB, np.pad(cost_matrix, (self.n, 0)), self.dt))

    def plant(self) -> Plant:
        """With the state of `problem`."""
        return Plant.of(self.problem(np.eye(self.p + self.m)), np.eye(self.p, self.n + self.p, self.n))

    def to_control(self) -> Any:
        """The plant from u − u_op to y − y_op, with its delays, as a sampled python-control system."""
        control = import_extra("control", "control", "Converting to python-control")
        steps = np.hstack([self.F - np.eye(self.n), self.G])
        late = self.timing.extend(Problem(steps, np.eye(self.n + self.m), 1.0))
        F, G = np.split(np.eye(*late.AB.shape) + late.AB, [late.n], axis=1)
        return control.ss(F, G, self.C @ np.eye(self.n, late.n), 0, self.dt)


@dataclass(frozen=True, eq=False)
class OutputFit:
    """A model, how wrong it may be, and where it holds."""

    model: OutputModel
    plausible: OutputModel  # plants that the data cannot tell from the model; their state starts with its x
    history: int  # how many past samples the data asked for
    usual_state: Floats  # the matrix from y to the x that usually goes with it
    y_op: Floats
    u_op: Floats
    spread: Floats  # of each of [y; u] in the data
    u_range: tuple[Floats, Floats]  # the lowest and highest inputs in the data
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]
    weakness: str  # what limits the accuracy most, and its remedy
    flaw: str | None  # why no controller should be trusted, whatever the weights
    notes: tuple[str, ...]
    excerpt: Excerpt
