"""A learned output-feedback controller."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpilot._identify.identified import Identified
from qpilot._linear.cost import Cost
from qpilot._result import trusted
from qpilot._results.control_result import ControlResult
from qpilot._results.designed import designed
from qpilot._types import Floats
from qpilot._wording import named, refusals_in_words


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OutputResult(ControlResult):
    """The LQG law u = u_op − K [x; y − y_op; inputs in transit], with x as in `model`. `controller()` runs it."""

    kind, noun, measured = "outputs", "controller", "outputs"
    figures = ("history", "order", "y_op", "poles")

    @staticmethod
    def of(plant: Identified, cost: Cost, max_excess: float) -> "OutputResult":
        """A doubtful result has a `cause`."""
        return OutputResult(**designed(plant, cost, max_excess)[-1])

    @property
    def K(self) -> Floats:
        return self.K_sampled

    @property
    def history(self) -> int:
        """How many past samples the state sums up."""
        return self.identified.history

    @property
    def order(self) -> int:
        """The size of the state to which they were reduced."""
        return self.model.n

    @property
    def poles(self) -> NDArray[np.complex128]:
        """The sampled closed-loop poles, apart from the observer's and those at zero."""
        plant = self.model.augmented()
        poles = np.linalg.eigvals(plant.F - plant.G @ self.K).astype(complex)
        return np.sort(poles[np.argsort(-np.abs(poles))[: self.order]])

    def retune(
        self, Q: ArrayLike, R: ArrayLike, N: ArrayLike | None = None, max_excess: float | None = None
    ) -> "OutputResult":
        """The controller and the verdict for other weights, with no new fit."""
        with refusals_in_words():
            return trusted(OutputResult.of(*self._new_weights(Q, R, N, max_excess)))

    def __str__(self) -> str:
        outputs, inputs = self.identified.output_names, self.identified.input_names
        return self._text(
            f"It runs every {self.dt:.6g} s: take result.controller() in Python, or `qpilot export` for C.\n"
            f"y_op: {named(outputs, self.y_op)}\nu_op: {named(inputs, self.u_op)}"
        )
