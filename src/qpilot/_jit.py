"""How every hot loop is compiled.

Numba's cache does not notice a change in another file, so a kernel lives in one file with its helpers.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first call, release the GIL, and keep the machine code on disk."""
    try:
        return _compiled(function, cache=True, **options)
    except RuntimeError:  # no folder is writable, so there can be no cache
        return _compiled(function, **options)


def inline(function: Function, **options: Any) -> Function:
    """Compile a helper into each kernel that calls it."""
    return _compiled(function, **{"forceinline": True} | options)


def _compiled(function: Function, **options: Any) -> Function:
    return cast(Function, numba.njit(**_OPTIONS | options)(function))
