"""Gains, controllers and online agents, as records."""

from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

from qpilot import _lqr
from qpilot._io.saved.format1 import Readers
from qpilot._io.saved.schema import Record
from qpilot._io.saved.tables import _by_state
from qpilot._lqr import online, outputs
from qpilot._result import Result


def _record(name: str, kind: Any) -> Record:
    if name == "OnlineLQR":
        return _by_state(name, kind, "settings loop learner journal follows frozen")
    keys = [field.name for field in fields(kind)] if is_dataclass(kind) else kind._fields
    return Record(name, kind, " ".join(keys))


RECORDS = [_record("Result", Result)] + [
    _record(name, getattr(import_module(f"{package.__name__}.{module}"), name))
    for package in (_lqr, online, outputs)
    for name, module in package.SAVED_TYPES.items()
]
FORMAT_1: Readers = {record.name: record.read or record.type for record in RECORDS}
