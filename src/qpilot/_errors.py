"""The two ways in which a call fails: the input is bad, or it does not support an answer."""

from importlib import import_module
from types import ModuleType
from typing import Any

from qpilot._findings import Finding


class InputError(ValueError):
    """The input is malformed. The message names the argument, what arrived and what is needed."""


class NotLearned(Exception):
    """The input is fine but does not support an answer. `result` holds the doubtful one, if any.

    `causes` gives the message as findings, where the learner has codes for them.
    """

    def __init__(self, cause: str, result: Any = None, causes: tuple[Finding, ...] = ()) -> None:
        super().__init__(cause)
        self.result, self.causes = result, causes


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module!r}. In qpilot's folder, run: pip install '.[{extra}]'"
        ) from error
