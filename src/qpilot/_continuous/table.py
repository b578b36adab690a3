"""A Q-table on a grid, read between its nodes and between its actions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qpilot._continuous.chart import Chart, locate
from qpilot._continuous.grid import Grid, simplex
from qpilot._jit import kernel
from qpilot._types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class GridTable:
    chart: Chart
    grid: Grid
    levels: Floats  # (numbers in an action, levels of each)
    is_real: bool  # whether an action may lie between two levels
    Q: Any  # (nodes, combinations of levels), in single precision

    def __str__(self) -> str:
        angles = int(np.count_nonzero(self.chart.periods))
        nodes = " × ".join(map(str, self.grid.counts))
        return f"a table on {nodes} nodes" + f", with {angles} angle{'s' * (angles > 1)}" * (angles > 0)

    def greedy(self, x: Floats) -> Floats:
        action = np.empty(len(self.levels))
        _greedy(x, action, *self._arrays)
        return action

    def value(self, x: Floats) -> float:
        return _greedy(x, np.empty(len(self.levels)), *self._arrays)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        grid = self.grid
        return (
            self.chart.axes,
            grid.first,
            grid.spacing,
            grid.counts,
            grid.closed,
            self.Q,
            self.levels,
            self.is_real,
        )


@kernel
def _greedy(
    x: Floats,
    action: Floats,
    axes: Any,
    first: Floats,
    spacing: Floats,
    counts: Ints,
    closed: Bools,
    Q: Any,
    levels: Floats,
    is_real: bool,
) -> float:
    """Write the best action, and return the best level's Q.

    A real action is moved to the top of the parabola through the best level and its neighbours.
    """
    d, count = len(axes), levels.shape[1]
    z, corners, weights = np.empty(d), np.empty(d + 1, np.int32), np.empty(d + 1, np.float32)
    locate(axes, x, z)
    simplex(z, first, spacing, counts, closed, corners, weights, np.empty((2, d)))
    q = np.empty(Q.shape[1])
    for a in range(len(q)):
        q[a] = 0
        for i in range(d + 1):
            q[a] += float(weights[i]) * Q[corners[i], a]
    best, stride = q.argmax(), 1
    for i in range(len(levels) - 1, -1, -1):
        level = best // stride % count
        action[i] = levels[i, level]
        if is_real:
            middle = min(max(level, 1), count - 2)
            at = best + (middle - level) * stride
            below, here, above = q[at - stride], q[at], q[at + stride]
            bend = 2 * here - below - above
            if bend > 0:
                top = levels[i, middle] + (above - below) / (2 * bend) * (levels[i, 1] - levels[i, 0])
                action[i] = min(max(top, levels[i, 0]), levels[i, -1])
        stride *= count
    return float(q[best])
