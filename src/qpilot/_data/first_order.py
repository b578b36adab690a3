"""A first-order lag over the rows of a log."""

from qpilot._jit import kernel
from qpilot._types import Bools, Floats


@kernel
def lagged(signals: Floats, first: Bools, left: Floats) -> Floats:
    """w[k+1] = left · w[k] + (1 − left) · signals[k], from w = signals at the start of each run."""
    values = signals.copy()
    for k in range(1, len(signals)):
        if not first[k]:
            for i in range(len(left)):
                values[k, i] = left[i] * values[k - 1, i] + (1 - left[i]) * signals[k - 1, i]
    return values
