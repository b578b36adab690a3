"""A navigator as plain data, which does not depend on how its cells are numbered."""

from typing import Any

import numpy as np

from qpilot._tabular.navigation.lesson import NO_MOVE, STEPS
from qpilot._tabular.navigation.robot.chart import CORNER, FLOOR
from qpilot._tabular.navigation.robot.navigator import Navigator
from qpilot._tabular.navigation.robot.pilot import Trip
from qpilot._types import Ints

_FACTS = {"beliefs": "belief", "observed": "observed", "surprises": "surprises"}


def take(robot: Navigator) -> dict[str, Any]:
    brain = robot._pilot.brain
    memory, chart = brain.memory, brain.memory.chart
    cells = np.flatnonzero(chart.facts["observed"].any(axis=1) | (memory.notes["cost_to_go"] > 0))
    return {key: chart.facts[field][cells] for key, field in _FACTS.items()} | {
        "trip": robot._pilot.trip,
        "clock": chart.tally["clock"][0],
        "cells": brain.places(cells),
        "dates": chart.dates[cells],
        "costs_to_go": memory.notes["cost_to_go"][cells],
        "plan": brain.places(memory.plan[: memory.status["depth"][0]]),
    }


def restore(
    directions: int,
    trip: Trip,
    clock: int,
    cells: Ints,
    dates: Ints,
    costs_to_go: Ints,
    plan: Ints,
    **facts: Any,
) -> Navigator:
    if trip.move not in (NO_MOVE, *range(len(STEPS))):  # compiled code does not check its indices
        raise ValueError(trip.move)
    robot = Navigator(trip.goal, directions)
    robot._pilot.trip, brain = trip, robot._pilot.brain
    numbers, route = brain.cells(cells), brain.cells(plan)
    memory, chart = brain.memory, brain.memory.chart
    for key, field in _FACTS.items():
        chart.facts[field][numbers] = facts[key]
    chart.dates[numbers], memory.notes["cost_to_go"][numbers] = dates, costs_to_go
    memory.plan[: len(route)], memory.notes["depth"][route] = route, np.arange(len(route))
    memory.status["depth"], chart.tally["clock"] = len(route), clock
    is_observed = facts["observed"] > 0
    corners = cells[is_observed[:, CORNER]]
    known = np.vstack([cells[is_observed[:, FLOOR]], corners, corners + 1])
    if len(known):
        chart.tally[["left", "top", "right", "bottom"]] = (*known.min(axis=0), *known.max(axis=0))
    return robot
