"""Units of time, as users and headers spell them."""

import re

from qpilot._errors import InputError

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
WORDS = {
    "ns": "nanoseconds",
    "us": "microseconds",
    "ms": "milliseconds",
    "s": "seconds",
    "min": "minutes",
    "h": "hours",
    "d": "days",
}
_SHORT = {
    "ns": "nsec nanosec nanos",
    "us": "μs μsec usec microsec micros \ufffds",  # the last is µs from a file that is not UTF-8
    "ms": "msec millisec millis",
    "s": "sec sek",
    "min": "mins",
    "h": "hr",
    "d": "",
}
_UNITS = {
    spelling: unit
    for unit, word in WORDS.items()
    for spelling in (unit, word, word[:-1], *(short + s for short in _SHORT[unit].split() for s in ("", "s")))
}
_TRAILING_UNIT = re.compile(r"\(([^()]*)\)$|\[([^\[\]]*)\]$|(?: /| in )([^/]{1,20})$")
ASK_FOR_UNIT = f"Give --time-unit: one of {', '.join(SECONDS)}."


def unit_named(text: str) -> str:
    """The unit that a user's word means."""
    if (word := text.strip().casefold()) not in _UNITS:
        raise InputError(f"{text!r} is not a unit of time. Give one of {', '.join(SECONDS)}.")
    return _UNITS[word]


def without_unit(name: str) -> str:
    """`Speed` from `Speed (rpm)`, `Speed [rpm]` or `Speed / rpm`."""
    return _TRAILING_UNIT.sub("", name)


def is_unit(cell: str) -> bool:
    """Whether a cell is a unit of time, a dash for none, or anything in brackets."""
    return cell.casefold() in (*_UNITS, "-") or (bool(cell) and not without_unit(cell))


def stated_unit(name: str, below: str) -> str | None:
    """The unit that a time column's name or the cell below it states: `Time (ms)`, `t_ms`, `millis`."""
    bracket = _TRAILING_UNIT.search(name)
    label = ("".join(bracket.groups("")) if bracket else "") or below.strip("-()[] ")
    words = _words(label or name)
    units = {_UNITS[word] for word in words if word in _UNITS and (label or word != "d")}
    multiple = re.search(r"\d[ _]?[mnuµμ]?s(ec)?\b", label or name)  # such as ticks of 10 ms
    if len(units) > 1 or multiple or (label and not units):
        raise InputError(
            f"The unit of the time column {name!r} is unclear: {label or name!r}. {ASK_FOR_UNIT}"
        )
    return units.pop() if units else None


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).casefold()  # timeMs, but not mS
    return re.findall(r"(?:[^\W\d_]|\ufffd)+", re.sub(r"of[ _]?day", "", spaced))
