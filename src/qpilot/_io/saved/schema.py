"""Format 2: values as strict JSON and arrays, in records whose names and keys belong to the format."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qpilot._errors import InputError


@dataclass(frozen=True)
class Record:
    """How one type is stored. Once released, `name` and `keys` never change, whatever becomes of the type.

    By default each key is an attribute of the type and an argument of its constructor. Where that is not so,
    `write` maps a value to its keys, and `read` takes the keys as keyword arguments.
    """

    name: str
    type: type
    keys: str  # separated by spaces
    write: Callable[[Any], Mapping[str, Any]] | None = None
    read: Callable[..., Any] | None = None

    def content(self, value: Any) -> dict[str, Any]:
        written = self.write(value) if self.write else {}
        return {key: written[key] if key in written else getattr(value, key) for key in self.keys.split()}

    def build(self, content: Mapping[str, Any]) -> Any:
        return (self.read or self.type)(**{key: content[key] for key in self.keys.split()})


def restorer(kind: Any) -> Callable[..., Any]:
    """A `read` for a type that is rebuilt by its `__setstate__`."""

    def read(**state: Any) -> Any:
        value = kind.__new__(kind)
        value.__setstate__(state)
        return value

    return read


def encode(value: Any, records: Sequence[Record], arrays: dict[str, Any]) -> Any:
    """`value` as JSON. Its arrays are added to `arrays`."""
    by_type = {record.type: record for record in records}

    def node(item: Any) -> Any:
        if record := by_type.get(type(item)):
            return {"record": record.name} | {key: node(part) for key, part in record.content(item).items()}
        match item:
            case np.generic():
                return node(item.item())
            case float() if not math.isfinite(item):
                return {"number": str(item)}
            case None | bool() | int() | float() | str():
                return item
            case np.ndarray() if not item.dtype.hasobject:
                arrays[member := str(len(arrays))] = item
                return {"array": member}
            case list():
                return [node(part) for part in item]
            case tuple():
                return {"tuple": node(list(item))}
            case dict():
                return {"map": [node(list(pair)) for pair in item.items()]}
        raise InputError(f"A value of type {type(item).__name__} cannot be saved.")

    return node(value)


def decode(content: Any, records: Sequence[Record], arrays: Mapping[str, Any]) -> Any:
    """The value that `encode` made this of."""
    by_name = {record.name: record for record in records}

    def value(node: Any) -> Any:
        match node:
            case list():
                return [value(item) for item in node]
            case {"record": name}:
                return by_name[name].build({key: value(item) for key, item in node.items()})
            case {"number": text}:
                return float(text)
            case {"array": member}:
                return arrays[member]
            case {"tuple": items}:
                return tuple(value(items))
            case {"map": pairs}:
                return dict(value(pairs))
        return node

    return value(content)
