"""The forms in which both kinds of MATLAB file give their values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpilot._io.limits import Unread

OBJECT = Unread(
    "It is a MATLAB object, such as a table, a timeseries or a datetime. Save its numbers as plain arrays."
)


def squeezed(array: NDArray[Any]) -> Any:
    if not array.size:
        return "" if array.dtype.kind == "U" else np.empty(0)
    return array.item() if array.size == 1 else array.squeeze()


def collected(items: list[Any], shape: tuple[int, ...]) -> Any:
    """A cell or struct array, from its items in MATLAB's order, which is column by column."""
    if all(np.isscalar(item) for item in items):
        return squeezed(np.array(items, object).reshape(shape, order="F"))
    return items[0] if len(items) == 1 else items
