"""Read named columns of a log: delimited text, .xlsx, .mat, .npz, .npy or Parquet."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from qpilot._errors import InputError
from qpilot._io.logs.arrays import read_mat, read_numpy, read_parquet
from qpilot._io.logs.log import Log, Request, check_bytes
from qpilot._io.logs.sheets import read_workbook
from qpilot._io.logs.text import read_text

__all__ = ["Log", "read_log"]

_READERS = {
    ".mat": read_mat,
    ".npy": read_numpy,
    ".npz": read_numpy,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".xlsm": read_workbook,
    ".xlsx": read_workbook,
}


def read_log(
    path: str | PathLike[str],
    columns: Sequence[str | int],
    time: str | int | None = None,
    time_unit: str | None = None,
) -> Log:
    """Read `columns` of a log, and its `time` column in seconds.

    A column is a name in any letter case, with or without its unit, or a number from 1. `time_unit` is one
    of ns, us, ms, s, min, h and d; by default the header gives it. Rows come as the file has them, with
    their gaps, repeats and spikes. What is ambiguous raises InputError, with the line and the remedy.
    """
    file = Path(path)
    request = Request.checked(columns, time, time_unit)
    try:
        check_bytes(file.stat().st_size)
        return _READERS.get(file.suffix.lower(), read_text)(file, request)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
