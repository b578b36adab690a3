"""One module for each command, shared by the command line and by studies.

Each has an `Options` dataclass and `run(options)`, and imports nothing heavy until it runs.
"""

from importlib import import_module
from types import ModuleType

LEARNING_COMMANDS = ("tune", "lqr", "online", "navigate", "train")


def job(command: str) -> ModuleType:
    """The module that runs `command`."""
    return import_module(f"qpilot._jobs.{command}")
