"""Kernels that run in every tick, where a microsecond counts."""

from collections.abc import Callable
from typing import Any

import numba

from qpilot import _jit
from qpilot._jit import Function

# These kernels allocate nothing, so they can do without Numba's reference counts, which slow a tick.
_LEAN = {"_nrt": False, "nogil": False}
_ENTRY_POINTS: dict[object, Callable[..., int]] = {}


def kernel(function: Function) -> Function:
    return _jit.kernel(function, **_LEAN)


def helper(function: Function) -> Function:
    return _jit.inline(function, forceinline=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_LEAN)


def entry_point(compiled: Any, *arguments: object) -> Callable[..., int]:
    """A kernel's machine code for arguments like these, compiled now. Calls to it skip the check of types."""
    if compiled not in _ENTRY_POINTS:
        _ENTRY_POINTS[compiled] = compiled.compile(tuple(map(numba.typeof, arguments)))
    return _ENTRY_POINTS[compiled]
