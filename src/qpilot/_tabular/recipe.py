"""How a run's environment was made, so that it can be made again and told from another."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Recipe:
    env: str | None = None  # as `learn` takes it; None where only the user's own program can make it
    options: dict[str, Any] = field(default_factory=dict)
    other_options: tuple[str, ...] = ()  # the names of those that are not plain data, and so are not kept
    time_limit: int | None = None
    wrappers: tuple[str, ...] = ()  # from the inside out, each as MODULE:CLASS or FILE.py:CLASS

    @staticmethod
    def of(
        env: str | None, options: Mapping[str, Any], time_limit: int | None, wrappers: tuple[str, ...]
    ) -> "Recipe":
        plain = {name: deepcopy(value) for name, value in options.items() if spelled(value) is not None}
        return Recipe(env, plain, tuple(sorted(options.keys() - plain.keys())), time_limit, wrappers)

    @property
    def wrapper_names(self) -> list[str]:
        return [wrapper.rpartition(":")[2] for wrapper in self.wrappers]

    def difference(self, other: "Recipe") -> str | None:
        """In words, the first option or limit that `other` does not share."""
        for name in sorted({*self.options, *self.other_options, *other.options, *other.other_options}):
            if spelled(self._option(name)) != spelled(other._option(name)):
                return f"its {name} was {self._option(name)!s:.80}, not {other._option(name)!s:.80}"
        if self.time_limit != other.time_limit:
            return f"its time limit was {self.time_limit or 'none'}, not {other.time_limit or 'none'}"
        return None

    def _option(self, name: str) -> Any:
        return "an object of your own" if name in self.other_options else self.options.get(name, "left out")


def spelled(value: Any) -> str | None:
    """Plain data as text, the same for 1 and 1.0 and for a list, a tuple and an array. None for anything else."""
    try:
        return repr(_canonical(value))
    except (TypeError, OverflowError, RecursionError):
        return None


def _canonical(value: Any) -> Any:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.astype(float).tolist() if value.dtype.kind in "biuf" else _canonical(value.tolist())
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) is str:
        return value
    if type(value) in (bool, int, float):
        return float(value)
    if type(value) in (list, tuple):
        return [_canonical(item) for item in value]
    if type(value) is dict:
        return {"map": sorted(repr(_canonical(pair)) for pair in value.items())}
    raise TypeError
