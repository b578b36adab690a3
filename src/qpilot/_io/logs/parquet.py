"""A Parquet file's columns as NumPy vectors, with their nulls, and only once their size is known."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpilot._errors import InputError, import_extra
from qpilot._io.limits import Unread, reading, room_for, too_large
from qpilot._io.logs.log import check_bytes, check_rows
from qpilot._io.logs.structs import Column
from qpilot._times import DAY, unrolled

LONGEST_TEXT = 10_000  # bytes in a cell; the file holds a repeated text once, but each row's must be read


@contextmanager
def open_parquet(path: Path) -> Iterator["ParquetColumns"]:
    library = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    with reading("a Parquet file"), path.open("rb") as file:
        metadata = library.read_metadata(file)
        check_rows(metadata.num_rows)
        leaves = [metadata.schema.column(at) for at in range(metadata.num_columns)]
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        yield ParquetColumns(library.ParquetFile(file, read_dictionary=texts), bool(texts), room_for(path))


class ParquetColumns:
    def __init__(self, file: Any, has_text: bool, room: int) -> None:
        self._file, self._room = file, room
        self.has_text = has_text
        self.names: list[str] = file.schema_arrow.names
        self.flat_names = [field.name for field in file.schema_arrow if not field.type.num_fields]

    def columns(self, names: Sequence[str]) -> list[Column]:
        if nested := [name for name in names if name not in self.flat_names]:
            raise InputError(f"Column {nested[0]!r} holds lists or structs. Give each signal its own column.")
        metadata = self._file.metadata
        groups = (metadata.row_group(at) for at in range(metadata.num_row_groups))
        chunks = (group.column(at) for group in groups for at in range(group.num_columns))
        size = sum(
            max(each.total_uncompressed_size, 8 * each.num_values)
            for each in chunks
            if each.path_in_schema in names
        )
        check_bytes(size)
        if size > self._room:
            raise InputError(too_large("It", size, self._room))
        return [Column(name, _vector(self._file.read([name], use_threads=False)[name])) for name in names]


def _vector(column: Any) -> NDArray[Any] | Unread:
    if str(column.type).startswith(("time32", "time64")):
        nanoseconds = np.asarray(column.cast("time64[ns]").cast("int64"), float)
        return unrolled(nanoseconds, 1e9 * DAY).astype("m8[ns]")
    if not hasattr(column.type, "index_type"):
        return np.asarray(column)
    parts = [np.empty(0, object)]
    for chunk in column.chunks:  # Arrow's own conversion would give a null some category's value
        categories = np.append(np.asarray(chunk.dictionary).astype(object), np.array([None]))
        if any(isinstance(text, str | bytes) and len(text) > LONGEST_TEXT for text in categories):
            return Unread(f"It has a cell longer than the limit of {LONGEST_TEXT:,} characters.")
        parts.append(categories[np.asarray(chunk.indices.cast("int64").fill_null(-1))])
    return np.concatenate(parts)
