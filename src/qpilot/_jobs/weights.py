"""The cost's weights as flags, shared by `qpilot lqr` and `qpilot online`."""

from dataclasses import dataclass
from typing import Any

from qpilot._errors import InputError
from qpilot._jobs.options import LearningOptions, option

Numbers = tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class WeightOptions(LearningOptions):
    """The weights of r = x'Qx + u'Ru + 2x'Nu, given outright or by Bryson's rule."""

    q: Numbers | None = option("weight of the states: one number, or a diagonal as 100,0,1", metavar="W")
    r: Numbers | None = option("weight of the inputs: one number, or a diagonal", metavar="W")
    n: Numbers | None = option("cross weight N, row by row: a row for each state", metavar="W")
    max_state: Numbers | None = option("largest acceptable deviations, for Q = 1/V^2", metavar="V,...")
    max_input: Numbers | None = option("largest acceptable efforts, for R = 1/V^2", metavar="V,...")

    def weights(self, Q: Any = None, R: Any = None, N: Any = None) -> tuple[Any, Any, Any]:
        """Q, R and N for `Cost.checked`: from the flags, else the arguments, else the identity and zero."""
        return (
            _weight(self.q, self.max_state, Q, "--q or --max-state"),
            _weight(self.r, self.max_input, R, "--r or --max-input"),
            N if self.n is None else self.n,
        )


def _weight(given: Numbers | None, largest: Numbers | None, default: Any, flags: str) -> Any:
    from qpilot._linear.cost import bryson

    if given is not None and largest is not None:
        raise InputError(f"Give {flags}, not both: each sets the same weight.")
    if largest is not None:
        return bryson(largest).diagonal()
    return next(weight for weight in (given, default, 1.0) if weight is not None)
