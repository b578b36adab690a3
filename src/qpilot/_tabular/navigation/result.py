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

# Why a scenario's problem is set apart, with each flaw's key in the JSON and what is said of it.
SOUND, BLOCKED, UNREACHABLE, WRONG_LENGTH = range(4)
FLAWS = {
    BLOCKED: ("blocked", "a start or goal where the robot cannot stand"),
    UNREACHABLE: ("unreachable", "no path"),
    WRONG_LENGTH: ("wrong_length", "a published length that this map cannot give"),
}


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
    cells: Ints  # those that the robot knows to be free, or with slip or the paper's method, has moved in
    Q: Floats  # [cell, move], with moves clockwise from rightward
    policy: Ints  # [cell]: the greedy move, or −1
    learning_curve: Floats  # rows of moves, and the shortest length over the greedy path's
    frame_moves: list[int]  # snapshots, of which the last is the final state
    frame_values: NDArray[np.float32]  # [frame, cell]: max Q, or NaN before the cell was seen
    frame_routes: list[Ints]  # the greedy path's cells
    interrupted: bool = False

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
        elif self.moves_to_optimal is None:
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
    best_lengths: Floats  # the published ones where they hold, and else the judge's
    is_optimal: Bools
    moves: Ints
    published_lengths: Floats
    flaws: Ints  # SOUND, or why the problem is set apart
    interrupted: bool = False

    def summary(self) -> dict[str, Any]:
        return {
            "problems": len(self.lengths),
            "solved": int(np.isfinite(self.lengths).sum()),
            "optimal": int(self.is_optimal.sum()),
            **{key: int((self.flaws == flaw).sum()) for flaw, (key, _) in FLAWS.items()},
            "moves": int(self.moves.sum()),
        }

    def __str__(self) -> str:
        counts = "{problems:,} problems on {map}: {solved:,} solved, {optimal:,} optimal, in {moves:,} moves."
        lines = [counts.format(map=self.grid.name, **self.summary())]
        for flaw, (_, words) in FLAWS.items():
            if len(rows := np.flatnonzero(self.flaws == flaw)):
                first = f"line {self.lines[rows[0]]}"
                if flaw == WRONG_LENGTH:
                    published, best = self.published_lengths[rows[0]], self.best_lengths[rows[0]]
                    first += f", which says {published:.6g} where the shortest is {best:.6g}"
                lines.append(f"Set apart: {len(rows):,} with {words}. The first is on {first}.")
        return "\n".join(lines)
