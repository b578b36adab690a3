"""Maps: MovingAI, ROS map_server, plain text grids and arrays."""

from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError
from qpilot._io.maps.text import read_grid
from qpilot._tabular.navigation.grid import FREE, WALL, GridMap, check_size

MapSource: TypeAlias = str | PathLike[str] | ArrayLike

BUILT_IN = {path.stem: path for path in Path(__file__).parent.glob("*.txt")}


def read_map(source: MapSource) -> GridMap:
    """Read a file, a built-in map by name, or an array of rows in which 0 is free and all else is wall."""
    if not isinstance(source, str | PathLike):
        return _from_array(source)
    path = Path(source)
    if fspath(source) in BUILT_IN and not path.is_file():
        path = BUILT_IN[path.name]
    if path.suffix.lower() in (".yaml", ".yml"):
        from qpilot._io.maps.ros import read_ros_map

        return read_ros_map(path)
    if path.suffix.lower() in (".pgm", ".png", ".bmp", ".jpg", ".jpeg"):
        raise InputError(f"{path} is a picture, which has no scale. Give the .yaml file that describes it.")
    return read_grid(path)


def _from_array(rows: ArrayLike) -> GridMap:
    try:
        array = np.asarray(rows)
    except ValueError:
        array = np.empty(0)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError("A map is a file name, or a two-dimensional array of numbers in which 0 is free.")
    check_size(array.shape[1], array.shape[0], "The array")
    return GridMap("the map", np.where(array == 0, np.uint8(FREE), np.uint8(WALL)))
