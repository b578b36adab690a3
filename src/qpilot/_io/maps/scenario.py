"""MovingAI scenarios: problems on one map, each with its published length."""

import math
from pathlib import Path

from qpilot._errors import InputError
from qpilot._io.maps.text import read_text
from qpilot._tabular.navigation.grid import GridMap
from qpilot._tabular.navigation.scenario import Problem

MAX_BYTES = 2**25


def read_scenario(path: Path, grid: GridMap) -> list[Problem]:
    """A row is: bucket, map, width, height, start x, start y, goal x, goal y, length."""
    problems, maps = [], set()
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        words = line.replace('"', "").split()
        if not words or words[0].lower() == "version":
            continue
        try:  # counted from the right, since the map's name may hold spaces
            width, height, start_x, start_y, goal_x, goal_y = map(int, words[2:][-7:-1])
            length = float(words[-1])
        except ValueError:
            length = math.nan
        if not 0 <= length < math.inf:
            raise InputError(
                f"{path}, line {number}: a row needs a bucket, a map, then width, height, start x, start y, "
                f"goal x and goal y as whole numbers, and a length. This one is {line[:100]!r}."
            )
        if (height, width) != grid.terrain.shape:
            raise InputError(
                f"{path}, line {number} is for a map of {width} × {height} cells, but {grid.name} has "
                f"{grid.terrain.shape[1]} × {grid.terrain.shape[0]}."
            )
        maps.add(" ".join(words[1:-7]))
        problems.append(Problem(number, (start_x, start_y), (goal_x, goal_y), length))
    if not problems:
        raise InputError(f"{path} holds no problems.")
    if len(maps) > 1:
        raise InputError(f"{path} holds problems for {len(maps)} maps. It must hold them for one.")
    return problems
