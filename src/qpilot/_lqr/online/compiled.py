"""Kernels that run in every tick, where a microsecond counts."""

from collections.abc import Callable
from typing import Any, cast

import numba

from qpilot._jit import Function

# These kernels allocate nothing, so they can do without Numba's reference counts, which slow a tick.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_ENTRY_POINTS: dict[object, Callable[..., int]] = {}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no folder is writable
        return cast(Function, numba.njit(**_OPTIONS)(function))


def helper(function: Function) -> Function:
    """A function that only kernels of the same file call."""
    return cast(Function, numba.njit(**_HELPER_OPTIONS)(function))


def entry_point(compiled: Any, *arguments: object) -> Callable[..., int]:
    """A kernel's machine code for arguments like these, compiled now. Calls to it skip the check of types."""
    if compiled not in _ENTRY_POINTS:
        _ENTRY_POINTS[compiled] = compiled.compile(tuple(map(numba.typeof, arguments)))
    return _ENTRY_POINTS[compiled]
