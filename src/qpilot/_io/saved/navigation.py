"""A navigator, and what a robot learned on a map, as records."""

from typing import Any

import numpy as np

from qpilot._io.saved import tables
from qpilot._io.saved.format1 import Readers
from qpilot._io.saved.schema import Record
from qpilot._tabular.navigation.grid import GridMap
from qpilot._tabular.navigation.result import SOUND, NavigationResult, ScenarioResult
from qpilot._tabular.navigation.robot import snapshot
from qpilot._tabular.navigation.robot.navigator import Navigator
from qpilot._tabular.navigation.robot.pilot import Trip


def _scenario_1(**fields: Any) -> ScenarioResult:
    """Format 1 set no problem apart, and held each to its published length where that applied."""
    flaws = np.full(len(fields["lines"]), SOUND)
    return ScenarioResult(**fields, published_lengths=fields["best_lengths"], flaws=flaws)


RECORDS = (
    *tables.RECORDS,  # the settings of the paper's method hold schedules
    Record("map", GridMap, "name terrain resolution origin start goal"),
    Record(
        "navigation",
        NavigationResult,
        "cause grid settings ends length shortest_length moves moves_to_optimal cells Q policy learning_curve "
        "frame_moves frame_values frame_routes interrupted",
    ),
    Record(
        "scenario",
        ScenarioResult,
        "cause grid settings lines ends lengths best_lengths is_optimal moves published_lengths flaws "
        "interrupted",
    ),
    Record(
        "trip",
        Trip,
        "goal position move credit is_under_way is_proved is_spoiled is_mended has_sensor has_stale_values "
        "has_doubts is_cut_off trusted_from",
    ),
    Record(
        "navigator",
        Navigator,
        "directions trip clock cells beliefs observed surprises dates costs_to_go plan",
        snapshot.take,
        snapshot.restore,
    ),
)

_OWN: Readers = {"GridMap": GridMap, "NavigationResult": NavigationResult, "ScenarioResult": _scenario_1}
FORMAT_1: Readers = {**tables.FORMAT_1, **_OWN}
