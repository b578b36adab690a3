"""The structs in which Simulink and dSPACE record signals: what each signal is called, and which clock is its own."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

Struct = dict[str, Any]


class Recorded(NamedTuple):
    name: str  # or empty
    clock: str | None  # the path of its time vector


def recorded_signals(path: str, struct: Struct) -> dict[str, Recorded]:
    """The signals of the struct at `path`, by the paths of their values. A plain struct has none."""
    return dict(_simulink(path, struct)) or dict(_dspace(path, struct))


def _simulink(path: str, struct: Struct) -> Iterator[tuple[str, Recorded]]:
    """Structure With Time: `time`, and `signals` with `values`, a `label` and perhaps a `blockName`."""
    for place, signal in _members(path, struct, "signals", "values"):
        label, block = _text(signal, "label").strip("<>"), _text(signal, "blockName").rpartition("/")[2]
        name = block if label in ("", "CSTATE", "DSTATE") else label  # those two are the labels of all states
        yield f"{place}.values", Recorded(name, field_path(path, "time"))


def _dspace(path: str, struct: Struct) -> Iterator[tuple[str, Recorded]]:
    """ControlDesk: an `X` for each raster and a `Y` for each signal, all with their `Data`."""
    rasters = _members(path, struct, "X", "Data")
    for place, _ in rasters:
        yield f"{place}.Data", Recorded("time", None)
    for place, signal in _members(path, struct, "Y", "Data") if rasters else ():
        if isinstance(index := signal.get("XIndex"), int | float):
            own = [at for number, (at, _) in enumerate(rasters, 1) if number == index]
        else:
            own = [at for at, raster in rasters if _text(raster, "Raster") == _text(signal, "Raster")]
        yield f"{place}.Data", Recorded(_dspace_name(signal), f"{own[0]}.Data" if len(own) == 1 else None)


def _dspace_name(signal: Struct) -> str:
    """The last step of its path. Where that is a port, as in Model Root/speed/Out1, its block names it."""
    *_, block, name = f"/{_text(signal, 'Path')}/{_text(signal, 'Name')}".replace('"', "").split("/")
    if not block or not re.fullmatch(r"(In|Out)\d+|Value", name):
        return name
    return block if name in ("In1", "Out1", "Value") else f"{block}/{name}"


def field_path(path: str, field: str) -> str:
    return f"{path}.{field}".lstrip(".")


def _members(path: str, struct: Struct, key: str, field: str) -> list[tuple[str, Struct]]:
    """The structs under `key` that have `field`, each with its path."""
    place, found = field_path(path, key), struct.get(key)
    members = [(place, found)]
    if isinstance(found, list):
        members = [(f"{place}({number})", item) for number, item in enumerate(found, 1)]
    return [(at, item) for at, item in members if isinstance(item, dict) and field in item]


def _text(struct: Struct, field: str) -> str:
    return " ".join(text.split()) if isinstance(text := struct.get(field), str) else ""
