"""A grid over a chart's coordinates, and linear interpolation between its nodes."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from qpilot._jit import kernel
from qpilot._types import Bools, Floats, Ints

MARGIN = 0.1  # by which the grid reaches past the data on each side, as a share of their range


@dataclass(frozen=True, eq=False)
class Grid:
    """Equally spaced nodes. Along a closed axis, the first follows the last."""

    counts: Ints
    closed: Bools
    stops: Bools  # (axes, 2): the sides that the state cannot pass, and that need no margin

    @property
    def size(self) -> int:
        return int(self.counts.prod())

    @cached_property
    def first(self) -> Floats:
        return np.where(self.closed | self.stops[:, 0], -0.5, -0.5 - MARGIN)

    @cached_property
    def spacing(self) -> Floats:
        return np.where(self.closed, 1 / self.counts, (1 + MARGIN * (~self.stops).sum(1)) / (self.counts - 1))

    @cached_property
    def lines(self) -> list[Floats]:
        """The coordinate of each node along each axis."""
        return [z + h * np.arange(n) for z, h, n in zip(self.first, self.spacing, self.counts, strict=True)]

    def along(self, axes: Any) -> "Grid":
        return Grid(self.counts[axes], self.closed[axes], self.stops[axes])

    def nearest(self, z: Floats) -> Ints:
        """The number of the node that is nearest to each point."""
        nodes = np.rint((z - self.first) / self.spacing).astype(np.int64)
        modes: Any = tuple("wrap" if closed else "clip" for closed in self.closed)
        return np.asarray(np.ravel_multi_index(tuple(nodes.T), tuple(self.counts), modes))

    def interpolation(self, z: Floats) -> csr_array:
        """The matrix that takes values at the nodes to values at these points."""
        width = len(self.counts) + 1
        corners, weights = np.empty((len(z), width), np.int32), np.empty((len(z), width), np.float32)
        _simplices(z, self.first, self.spacing, self.counts, self.closed, corners, weights)
        starts = np.arange(0, corners.size + 1, width, dtype=np.int32)
        return csr_array((weights.ravel(), corners.ravel(), starts), shape=(len(z), self.size))

    def distance(self, z: Floats) -> Floats:
        """From each node to the nearest node that one of these points is nearest to."""
        squares = np.full(self.counts, np.inf, np.float32)
        squares.flat[self.nearest(z)] = 0
        for axis, line in enumerate(self.lines):
            gaps = abs(line[:, None] - line).astype(np.float32)
            gaps = np.minimum(gaps, 1 - gaps) if self.closed[axis] else gaps
            rows = np.ascontiguousarray(np.moveaxis(squares, axis, 0))
            nearer = (np.add.outer(gap**2, row) for gap, row in zip(gaps, rows, strict=True))
            squares = np.moveaxis(reduce(np.minimum, nearer), 0, axis)
        return np.asarray(np.sqrt(squares).ravel())

    def outside(self) -> Floats:
        """How far each node lies beyond the data's range, as a share of the margin."""
        return np.asarray(
            reduce(np.maximum.outer, [(abs(z) - 0.5).clip(0) for z in self.lines]).ravel() / MARGIN
        )


@kernel
def simplex(
    z: Floats,
    first: Floats,
    spacing: Floats,
    counts: Ints,
    closed: Bools,
    corners: Any,
    weights: Any,
    work: Any,
) -> None:
    """The d + 1 corners of the simplex of Kuhn's triangulation that holds z, and their weights.

    From the cell's lowest corner, it steps along each axis in turn, starting with that along which z lies farthest.
    """
    d, corner, stride = len(counts), 0, 1
    for axis in range(d - 1, -1, -1):
        count, place = counts[axis], (z[axis] - first[axis]) / spacing[axis]
        if closed[axis]:
            place -= count * np.floor(place / count)
        place = min(max(place, 0.0), count if closed[axis] else count - 1)
        cell = min(math.floor(place), count - 1 if closed[axis] else count - 2)
        corner += cell * stride
        slot = axis  # an insertion sort of the fractions, with the step in the node's number that each makes
        while slot < d - 1 and work[0, slot + 1] > place - cell:
            work[0, slot], work[1, slot] = work[0, slot + 1], work[1, slot + 1]
            slot += 1
        work[0, slot], work[1, slot] = place - cell, stride if cell < count - 1 else -cell * stride
        stride *= count
    left = 1.0
    for i in range(d):
        corners[i], weights[i] = corner, left - work[0, i]
        corner, left = corner + int(work[1, i]), work[0, i]
    corners[d], weights[d] = corner, left


@kernel
def _simplices(
    z: Floats, first: Floats, spacing: Floats, counts: Ints, closed: Bools, corners: Any, weights: Any
) -> None:
    work = np.empty((2, len(counts)))
    for row in range(len(z)):
        simplex(z[row], first, spacing, counts, closed, corners[row], weights[row], work)
