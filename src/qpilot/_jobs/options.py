"""Declare a command's options as a dataclass, and read their values from text.

A field's type says how it is read: `str`, `int`, `float`, `bool`, `Path`, a `Literal` of choices, or a
`tuple[T, ...]` written with commas. A `list[T]` is a positional argument that repeats.
"""

import dataclasses
import math
from dataclasses import MISSING, dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from qpilot._errors import InputError


def option(help: str, default: Any = None, *, metavar: str | None = None, writes: bool = False) -> Any:
    """A `--flag`. Pass `dataclasses.MISSING` as the default to require it. `writes` marks a file to be written."""
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar, "writes": writes})


def argument(help: str, metavar: str, default: Any = MISSING) -> Any:
    """A positional argument."""
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar, "positional": True})


@dataclass(frozen=True, kw_only=True)
class LearningOptions:
    """What every learning command takes. The command line writes `out` and `report`."""

    seed: int = option("seed of the random numbers", 0, metavar="N")
    out: Path | None = option("save the result here, for qpilot.load", metavar="FILE", writes=True)
    report: Path | None = option("write a report here", metavar="FILE.html", writes=True)


@dataclass(frozen=True)
class Done:
    """What a command that learns nothing has to say."""

    text: str
    figures: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        return self.figures

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Range:
    """An option's value written as LOW:HIGH."""

    low: float
    high: float


def required_type(annotation: Any) -> Any:
    """`T` from `T | None`."""
    if get_origin(annotation) in (Union, UnionType):
        return next(member for member in get_args(annotation) if member is not NoneType)
    return annotation


def parse(annotation: Any, text: str) -> Any:
    """The value that `text` spells, for a field of this type."""
    kind = required_type(annotation)
    if get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in get_args(kind)}
        if text not in choices:
            raise InputError(f"{text!r} is not one of: {', '.join(choices)}")
        return choices[text]
    if get_origin(kind) is tuple:
        return tuple(parse(get_args(kind)[0], item.strip()) for item in text.split(","))
    if get_origin(kind) is list:
        return parse(get_args(kind)[0], text)
    return _PARSERS.get(kind, kind)(text)


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise InputError(f"{text!r} is not a number")
    return number


def _whole_number(text: str) -> int:
    if not _number(text).is_integer():
        raise InputError(f"{text!r} is not a whole number")
    return int(text) if text.isdecimal() else int(float(text))


def _switch(text: str) -> bool:
    return bool(parse(Literal["true", "false"], text.lower()) == "true")


def _range(text: str) -> Range:
    low, colon, high = text.partition(":")
    if not colon or _number(low) >= _number(high):
        raise InputError(f"{text!r} is not LOW:HIGH with LOW below HIGH")
    return Range(float(low), float(high))


_PARSERS = {float: _number, int: _whole_number, bool: _switch, Range: _range}
