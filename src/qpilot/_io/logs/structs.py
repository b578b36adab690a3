"""The columns in nested arrays: matrices, structs, and the structures of Simulink and dSPACE."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpilot._errors import InputError
from qpilot._io.limits import Unread
from qpilot._io.logs.log import MissingColumn, Request, is_position, listed, matches, position_of

MAX_COLUMNS = 10_000  # of one matrix


@dataclass(frozen=True, eq=False)
class Column:
    path: str  # as MATLAB would reach it: run.signals(2).values
    vector: NDArray[Any] | Unread
    label: str | None = None  # the name that the recording gives it, behind the name of its variable
    clock: str | None = None  # the path of its own time column

    @property
    def name(self) -> str:
        return self.label or self.path


def columns_in(path: str, value: Any) -> Iterator[Column]:
    """Each vector in `value`. A matrix x gives x1, x2, ... along its longer side, and a struct s.field."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, Mapping):
        labels = _simulink(path, value) or _dspace(path, value)
        for key, item in value.items():
            for column in columns_in(f"{path}.{key}".lstrip("."), item):
                stem = column.path.rstrip("0123456789")
                label, clock = labels.get(stem, (None, column.clock))
                yield replace(
                    column, label=label + column.path[len(stem) :] if label else column.label, clock=clock
                )
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from columns_in(f"{path}({number})", item)
    elif isinstance(value, Unread):
        yield Column(path, value)
    elif isinstance(value, np.ndarray) and value.size > 1:
        value = value.squeeze()
        if value.ndim == 1:
            yield Column(path or "column 1", value)
        elif value.ndim == 2 and min(value.shape) <= MAX_COLUMNS:
            for number, vector in enumerate(value.T if len(value) >= len(value.T) else value, 1):
                yield Column(f"{path or 'column '}{number}", vector)


Labels = dict[str, tuple[str | None, str | None]]  # for a vector's path, its label and its clock's path


def _simulink(path: str, struct: Mapping[str, Any]) -> Labels:
    """Structure With Time: `time`, and `signals` with `values`, a `label` and perhaps a `blockName`."""
    labels: Labels = {}
    for place, signal in _members(path, struct, "signals", "values"):
        label, block = _text(signal, "label").strip("<>"), _text(signal, "blockName").rpartition("/")[2]
        name = block if label in ("", "CSTATE", "DSTATE") else label
        labels[f"{place}.values"] = f"{path}.{name}" if name else None, f"{path}.time"
    return labels


def _dspace(path: str, struct: Mapping[str, Any]) -> Labels:
    """ControlDesk: an `X` for each raster and a `Y` for each signal, all with their `Data`."""
    rasters = _members(path, struct, "X", "Data")
    labels: Labels = {f"{place}.Data": (f"{path}.time", None) for place, _ in rasters}
    for place, signal in _members(path, struct, "Y", "Data") if rasters else []:
        own = [
            at
            for number, (at, raster) in enumerate(rasters, 1)
            if (
                number == signal["XIndex"]
                if np.isscalar(signal.get("XIndex"))
                else _text(raster, "Raster") == _text(signal, "Raster")
            )
        ]
        steps = f"{_text(signal, 'Path')}/{_text(signal, 'Name')}".replace('"', "").strip("/").split("/")
        if len(steps) > 1 and re.fullmatch(r"(In|Out)\d+|Value", steps[-1]):  # a port, so its block names it
            port = steps.pop()
            steps[-1] += "" if port in ("In1", "Out1", "Value") else f"/{port}"
        labels[f"{place}.Data"] = (
            f"{path}.{steps[-1]}" if steps[-1] else None,
            f"{own[0]}.Data" if len(own) == 1 else None,
        )
    return labels


def _members(path: str, struct: Mapping[str, Any], key: str, field: str) -> list[tuple[str, Any]]:
    """The structs under `key` that have `field`, each with its path."""
    found = struct.get(key) if isinstance(struct, dict) else None
    members = (
        [(f"{path}.{key}({n})", item) for n, item in enumerate(found, 1)]
        if isinstance(found, list)
        else [(f"{path}.{key}", found)]
    )
    return [(place.lstrip("."), item) for place, item in members if isinstance(item, dict) and field in item]


def _text(struct: Mapping[str, Any], field: str) -> str:
    return " ".join(text.split()) if isinstance(text := struct.get(field), str) else ""


def choose(columns: Sequence[Column], request: Request) -> list[tuple[Column, Column | None]]:
    """Each asked column with its time column. Of several with that name, it takes its own."""
    chosen = [_one(_named(name, columns), name, columns) for name in request.columns]
    clocks = _named(request.time, columns) if request.time else []
    for column in chosen:
        if [*chosen, *clocks].count(column) > 1:
            raise InputError(f"Column {column.name!r} is asked for twice.")
    if request.time is None:
        return [(column, None) for column in chosen]
    recorded = {column.clock for column in columns}
    pairs: list[tuple[Column, Column | None]] = []
    for column in chosen:
        own = [
            each
            for each in columns
            if each.path == column.clock and any(clock.path in recorded for clock in clocks)
        ]
        beside = [
            clock for clock in clocks if clock.path.rpartition(".")[0] == column.path.rpartition(".")[0]
        ]
        pairs.append((column, _one(own or beside or clocks, request.time, columns)))
    return pairs


def _named(asked: str, columns: Sequence[Column]) -> list[Column]:
    if is_position(asked):
        return [columns[position_of(asked, [column.name for column in columns])]]
    labels = [column.label or "" for column in columns]
    found = (
        matches(asked, [column.path for column in columns])
        or matches(asked, labels)
        or matches(asked, [label.partition(".")[2] for label in labels])
        or matches(
            asked.rstrip("0123456789"), [each.path * isinstance(each.vector, Unread) for each in columns]
        )
    )
    if not found:
        raise MissingColumn(
            f"There is no column {asked!r}. The columns are: {listed([each.name for each in columns])}."
        )
    return [columns[at] for at in found]


def _one(found: Sequence[Column], asked: str, columns: Sequence[Column]) -> Column:
    if len(found) > 1:
        choices = " or ".join(f"{each.name!r} (column {columns.index(each) + 1})" for each in found[:5])
        raise InputError(f"{asked!r} could be {choices}. Give the full name, or the number.")
    return found[0]
