"""Files that hold typed arrays: .mat, .npz, .npy and Parquet."""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpilot._errors import InputError, import_extra
from qpilot._io.limits import reading
from qpilot._io.logs.log import Log, Request, check_bytes, check_rows, finished_log
from qpilot._io.logs.numbers import BadCell, decimal_mark, read_numbers
from qpilot._io.logs.times import LARGE, TimeColumn, in_seconds
from qpilot._types import Floats

Column = tuple[str, NDArray[Any]]


def read_mat(path: Path, request: Request) -> Log:
    from scipy.io import matlab

    with reading("a MATLAB file"), path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            raise InputError("It is in MATLAB's format 7.3. Save it again with save(..., '-v7').")
        check_bytes(sum(8 * math.prod(shape) for _, shape, _ in matlab.whosmat(file)))
        variables = matlab.loadmat(file, simplify_cells=True)
        columns = list(_columns("", {key: value for key, value in variables.items() if key[:2] != "__"}))
    if not columns:
        raise InputError("It holds no vectors or matrices. Save a table or a timeseries as plain arrays.")
    return _chosen(columns, request)


def read_numpy(path: Path, request: Request) -> Log:
    with reading("a NumPy file of plain arrays"), path.open("rb") as file:
        if zipfile.is_zipfile(path):
            check_unpacked_size(path)
        loaded = np.load(file, allow_pickle=False)
        columns = list(_columns("", loaded))
    return _chosen(columns, request)


def read_parquet(path: Path, request: Request) -> Log:
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    with reading("a Parquet file"), parquet.ParquetFile(path) as file:
        check_rows(file.metadata.num_rows)
        header = file.schema_arrow.names
        names = [header[position] for position in request.positions(header)]
        check_bytes(8 * file.metadata.num_rows * len(names))
        columns = [(name, file.read([name])[name].to_numpy()) for name in names]
    return _log(columns, request)


def check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))


def _columns(name: str, value: Any) -> Iterator[Column]:
    """Each vector in `value`. A matrix x gives x1, x2, ... along its longer side, and a struct s.field."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _columns(f"{name}.{key}".lstrip("."), item)
    elif isinstance(value, np.ndarray) and value.size > 1:
        value = value.squeeze()
        if value.ndim == 1:
            yield name or "column 1", value
        elif value.ndim == 2 and min(value.shape) <= 10_000:
            for number, vector in enumerate(value.T if len(value) >= len(value.T) else value, 1):
                yield f"{name or 'column '}{number}", vector


def _chosen(columns: Sequence[Column], request: Request) -> Log:
    return _log([columns[at] for at in request.positions([name for name, _ in columns])], request)


def _log(columns: Sequence[Column], request: Request) -> Log:
    """The log of the asked columns, with time last."""
    rows = len(columns[0][1])
    check_rows(rows)
    if any(len(vector) != rows for _, vector in columns):
        lengths = ", ".join(f"{name!r} has {len(vector):,}" for name, vector in columns)
        raise InputError(f"The columns differ in length: {lengths}.")
    values, times, notes = np.empty((rows, len(request.columns))), None, []
    for index, (name, vector) in enumerate(columns):
        try:
            if index < len(request.columns):
                values[:, index] = _numbers(name, vector)
            elif rows:
                times, how = _times(name, vector, request.time_unit)
                notes.append(how)
        except BadCell as bad:
            raise InputError(f"Column {name!r}: {bad}") from None
    return finished_log([name for name, _ in columns[: len(request.columns)]], values, times, notes)


def _numbers(name: str, vector: NDArray[Any]) -> Floats:
    if vector.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            return vector.astype(float)
    if vector.dtype.kind not in "OSU":
        raise InputError(f"Column {name!r} holds {vector.dtype.name} values, and real numbers are needed.")
    cells = _cells(vector)
    return read_numbers(cells, decimal_mark(cells, ()))


def _times(name: str, vector: NDArray[Any], unit: str | None) -> tuple[Floats, str]:
    if vector.dtype.kind in "OSU":
        column, cells = TimeColumn(name, "", unit), _cells(vector)
        column.add(cells, decimal_mark(cells, ()))
        return column.seconds()
    if vector.dtype.kind in "mM":
        if np.isnat(first := vector[np.isnat(vector).argmin()]):
            raise InputError(f"The time column {name!r} holds no times.")
        seconds = (vector - first).astype("m8[ns]") / np.timedelta64(1, "s")
        return seconds, f"Times in {name!r} count from {first}."
    counts = _numbers(name, vector)
    first = np.isfinite(counts).argmax()
    origin = counts[first] if LARGE <= counts[first] < np.inf else 0
    if origin:  # whole numbers are subtracted as such, to keep their last digits
        exact = vector.astype(np.int64) if vector.dtype.kind in "iu" else counts
        counts = (exact - exact[first]).astype(float)
    return in_seconds(counts, origin, name, "", unit)


def _cells(vector: NDArray[Any]) -> list[str]:
    return [
        item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in vector.tolist()
    ]
