"""Write tables as CSV that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import BinaryIO

from qpilot._io.atomic import atomic_write


def write_csv(path: str | PathLike[str], header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write the rows atomically, one at a time."""
    with atomic_write(path) as file:
        _write(file, header, rows)


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """What `write_csv` would write."""
    _write(file := io.BytesIO(), header, rows)
    return file.getvalue()


def _write(file: BinaryIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    text.detach()


def _inert(cell: object) -> object:
    """Quote text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
