"""Saved results and agents: a NumPy .npz archive of arrays with one JSON header, and never a pickle.

The header is {"format": "qpilot", "version": 1, "value": ...}. In `value`, an object with one of the
keys "array", "tuple", "dict" or "type" stands for that; all else is plain JSON.
"""

import dataclasses
import json
import zipfile
import zlib
from importlib import import_module
from os import PathLike
from typing import Any

import numpy as np

from qpilot import _lqr, _tabular
from qpilot._errors import InputError
from qpilot._io.atomic import atomic_write
from qpilot._lqr import online, outputs
from qpilot._tabular import navigation

FORMAT_VERSION = 1

# The only classes that a file can name.
_MODULES = {"Result": "qpilot._result"} | {
    name: f"{package.__name__}.{module}"
    for package in (_lqr, online, outputs, _tabular, navigation)
    for name, module in package.SAVED_TYPES.items()
}


def save(value: object, path: str | PathLike[str]) -> None:
    """Write a result or an agent to `path`, atomically."""
    arrays: dict[str, Any] = {}
    header = {"format": "qpilot", "version": FORMAT_VERSION, "value": _encode(value, arrays)}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with atomic_write(path) as file:
        np.savez_compressed(file, **arrays)


def load(path: str | PathLike[str]) -> Any:
    """Open a result or an agent that `save` or `--out` wrote."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, and this qpilot reads up to "
                    f"{FORMAT_VERSION}. Upgrade qpilot to open it."
                )
            return _decode(header["value"], archive)
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # zipfile, zlib, NumPy and json each report damage in their own ways
        raise InputError(f"{path} is damaged, or is not a file that qpilot saved.") from error


def is_saved(path: str | PathLike[str]) -> bool:
    """Whether `path` looks like a file that `save` wrote."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile, zlib.error):
        return False


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if not value.dtype.hasobject:
            arrays[key := str(len(arrays))] = value
            return {"array": key}
        case list():
            return [_encode(item, arrays) for item in value]
        case dict():
            return {"dict": [_encode(list(pair), arrays) for pair in value.items()]}
        case _ if type(value).__name__ in _MODULES:
            fields = {name: _encode(item, arrays) for name, item in _fields(value).items()}
            return {"type": type(value).__name__, "fields": fields}
        case tuple():
            return {"tuple": _encode(list(value), arrays)}
    raise InputError(f"A value of type {type(value).__name__} cannot be saved.")


def _fields(value: Any) -> dict[str, Any]:
    """The state of a dataclass, a named tuple or a class with `__getstate__` and `__setstate__`."""
    if hasattr(value, "__setstate__"):
        return dict(value.__getstate__())
    if isinstance(value, tuple):
        return dict(value._asdict())  # type: ignore[attr-defined]
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}


def _decode(node: Any, archive: Any) -> Any:
    match node:
        case list():
            return [_decode(item, archive) for item in node]
        case {"array": key}:
            return archive[key]
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"type": name, "fields": encoded}:
            cls = getattr(import_module(_MODULES[name]), name)
            fields = {key: _decode(item, archive) for key, item in encoded.items()}
            if not hasattr(cls, "__setstate__"):
                return cls(**fields)
            value = cls.__new__(cls)
            value.__setstate__(fields)
            return value
    return node
