"""Turn what users pass into numbers, or say what is wrong with it."""

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError
from qpilot._types import Floats


def numbers(name: str, value: ArrayLike | None, finite: bool = True) -> Floats:
    """`value` as an array of real numbers."""
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of real numbers.") from None
    if finite and not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity; every entry must be finite.")
    return array


def positive(name: str, value: ArrayLike) -> float:
    """`value` as one finite number above zero."""
    number = numbers(name, value)
    if number.size != 1 or number.item() <= 0:
        raise InputError(f"{name} must be one number above zero, not {value!r}.")
    return float(number.item())


def vector(name: str, value: ArrayLike, size: int, finite: bool = True) -> Floats:
    """`value` as `size` numbers. One number stands for all of them."""
    array = numbers(name, value, finite).ravel()
    if array.size not in (1, size):
        raise InputError(f"{name} has {array.size} entries, but needs {size}.")
    return np.broadcast_to(array, size).copy()


def generator(rng: int | np.random.Generator | None) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(
            f"The seed rng must be a whole number from 0, or a NumPy Generator, not {rng!r}."
        ) from None


def matrix(name: str, value: ArrayLike, shape: tuple[int, int]) -> Floats:
    """`value` as a matrix of this shape. It may be given flat, row by row."""
    array = numbers(name, value)
    if array.ndim < 2 and array.size == shape[0] * shape[1]:
        return array.reshape(shape)
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, but has shape {array.shape}.")
    return array
