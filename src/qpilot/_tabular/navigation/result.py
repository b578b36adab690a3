"""What the robot learned: on one problem, or on a scenario of many."""

import math
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpilot._errors import InputError
from qpilot._result import Result
from qpilot._tabular.navigation.grid import GridMap, Points, spell
from qpilot._tabular.navigation.lesson import NO_MOVE
from qpilot._tabular.navigation.world import COMPASS
from qpilot._types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class NavigationResult(Result):
    """Lengths are in the map's unit. A cell is (column, row), and a point is spelled as the start was."""

    kind = "navigate"

    grid: GridMap
    settings: dict[str, Any]
    ends: Ints  # the cells of the start and the goal
    length: float  # expected, where wheels slip; infinite if the goal is not reached
    shortest_length: float  # the best there is, worked out from the map, which the learner never saw
    moves: int  # every move made while learning
    moves_to_optimal: int | None  # from this count on, the greedy path was a shortest one
    cells: Ints  # those in which the robot has made a move
    Q: Floats  # [cell, move], with moves clockwise from rightward
    policy: Ints  # [cell]: the greedy move, or −1
    learning_curve: Floats  # rows of moves, and the shortest length over the greedy path's
    frame_moves: list[int]  # snapshots, of which the last is the final state
    frame_values: NDArray[np.float32]  # [frame, cell]: max Q, or NaN before the cell was seen
    frame_routes: list[Ints]  # the greedy path's cells

    @property
    def path(self) -> Points:
        """The points from start to goal; with slip, the likeliest ones. Empty if the goal is not reached."""
        return self.grid.points(self.frame_routes[-1][: None if self.length < math.inf else 0])

    @cached_property
    def clearance(self) -> float:
        """The least distance from the path to a wall, unknown space or the map's edge."""
        if self.length == math.inf:
            return math.nan
        route = self.frame_routes[-1]
        return float(self.grid.clearance(np.vstack([route, (route[1:] + route[:-1]) / 2])).min())

    @property
    def moves_to_goal(self) -> int | None:
        """From this count of moves on, the greedy path reached the goal, by whatever way."""
        moves, efficiency = self.learning_curve.T
        holds = np.logical_and.accumulate(efficiency[::-1] > 0)[::-1]
        return int(moves[holds.argmax()]) if holds[-1] else None

    def policy_table(self) -> Points:
        """Rows of x, y, next x, next y: where to head from each place that has a learned move."""
        cells, moves = self.cells[self.policy != NO_MOVE], self.policy[self.policy != NO_MOVE]
        targets = cells + COMPASS[:: 8 // self.settings["directions"]][moves]
        return self.grid.points(np.stack([cells, targets], axis=1)).reshape(-1, 4)

    def act(self, point: ArrayLike) -> Points:
        """The point to head for from this one. At the goal, that is the goal."""
        cell = self.grid.cell(point, "point")
        if cell == tuple(self.ends[1]):
            return self.grid.points(cell)
        for move in self.policy[(self.cells == cell).all(axis=1) & (self.policy != NO_MOVE)]:
            return self.grid.points(cell + COMPASS[move * 8 // self.settings["directions"]])
        raise InputError(f"The robot has learned no move at {spell(point)}.")

    def curve(self) -> tuple[str, str, Floats, Floats]:
        """The learning curve: its two labels, x and y. y is 0 while the greedy path does not arrive."""
        moves, efficiency = self.learning_curve.T
        return "moves", "shortest length / greedy path's length", moves, efficiency

    def summary(self) -> dict[str, Any]:
        names = ("path", "length", "shortest_length", "clearance", "moves", "moves_to_goal")
        figures = {name: getattr(self, name) for name in (*names, "moves_to_optimal")}
        if self.settings["slip"]:
            figures |= {"expected_length": self.length, "policy": self.policy_table()}
        return figures | {"unit": self.grid.unit, "method": self.settings["method"]}

    def __str__(self) -> str:
        start, goal = map(spell, self.grid.points(self.ends))
        where = f"from {start} to {goal} on {self.grid.name}"
        unit, slip = self.grid.unit, self.settings["slip"]
        if self.length == math.inf:
            return f"No path was learned {where}."
        best = f"the least possible is {self.shortest_length:.6g}"
        if slip:
            title = f"A policy {where}, for wheels that slip on {100 * slip:g}% of moves"
            rows = {"expected length": f"{self.length:.6g} {unit} ({best})"}
        elif self.cause:
            title = f"A path {where}, NOT a shortest one"
            rows = {"length": f"{self.length:.6g} {unit} ({best})"}
        else:
            title, rows = f"A shortest path {where}", {"length": f"{self.length:.6g} {unit}"}
        rows["least clearance"] = f"{self.clearance:.3g} {unit}"
        rows["moves to learn"] = f"{self.moves:,} (method {self.settings['method']})"
        rows["likeliest turns" if slip else "turning points"] = self._turning_points()
        return "\n".join([title, *(f"  {name:<17}{text}" for name, text in rows.items())])

    def _turning_points(self) -> str:
        turns = np.ones(len(self.path), bool)
        turns[1:-1] = np.diff(self.frame_routes[-1], 2, axis=0).any(axis=1)
        points = " ".join(map(spell, self.path[turns]))
        return textwrap.shorten(points, 80, placeholder=f" ... {points.split()[-1]}")


@dataclass(frozen=True, eq=False, repr=False)
class ScenarioResult(Result):
    """Each array has an entry for each problem, which a new robot learned from nothing."""

    kind = "navigate_scenario"

    grid: GridMap
    settings: dict[str, Any]
    lines: Ints  # in the scenario file
    ends: Ints  # [problem, start or goal, column or row]
    lengths: Floats  # infinite where the goal was not reached
    best_lengths: Floats  # the published ones, where they hold for this robot
    is_optimal: Bools
    moves: Ints

    def summary(self) -> dict[str, Any]:
        return {
            "problems": len(self.lengths),
            "solved": int(np.isfinite(self.lengths).sum()),
            "optimal": int(self.is_optimal.sum()),
            "moves": int(self.moves.sum()),
        }

    def __str__(self) -> str:
        return (
            "{problems:,} problems on {map}: {solved:,} solved, {optimal:,} optimal, in {moves:,} moves."
        ).format(map=self.grid.name, **self.summary())
