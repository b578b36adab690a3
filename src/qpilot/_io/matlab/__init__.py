"""MATLAB files of any format from 4 to 7.3, as plain Python values."""

from os import PathLike
from pathlib import Path
from typing import Any

from qpilot._io.limits import Allowance, Unread, reading, room_for

__all__ = ["Unread", "read_matlab"]


def read_matlab(path: str | PathLike[str]) -> dict[str, Any]:
    """The file's variables by name, the same in every format.

    An array is squeezed, so a 1 × 1 is a number and a row of characters a string. A sparse matrix stays sparse.
    A struct is a dictionary, and a struct array a list of them. A cell array is a list, or an array of objects if
    it holds only numbers and strings. An object, or a variable that would unpack to too much, is an `Unread`.
    """
    from scipy.io.matlab import matfile_version

    from qpilot._io.matlab import classic, hdf5

    with reading("a MATLAB file"), Path(path).open("rb") as file:
        read = (classic.read_version_4, classic.read_version_5, hdf5.read)[matfile_version(file)[0]]
        return read(file, Allowance(room_for(path)))
