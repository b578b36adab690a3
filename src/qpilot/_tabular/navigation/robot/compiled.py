"""How the robot's kernels are compiled."""

from collections.abc import Callable
from typing import Any

from qpilot._jit import Function, inline


class Full(Exception):
    """An array is too short. The caller enlarges the arrays, and calls again."""


def lean(compiler: Callable[..., Any], **options: Any) -> Callable[[Function], Function]:
    """`kernel` or `inline`, for code that allocates nothing. It counts no references, so `Full` leaks none.

    Python never calls a helper, and leaving out the code for that halves the time to compile.
    """
    options |= {"_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": compiler is inline}
    return lambda function: compiler(function, **options)
