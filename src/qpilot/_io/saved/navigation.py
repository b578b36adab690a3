"""What a robot learned on a map, as records."""

from qpilot._io.saved.format1 import Readers
from qpilot._io.saved.schema import Record
from qpilot._tabular.navigation.grid import GridMap
from qpilot._tabular.navigation.result import NavigationResult, ScenarioResult

RECORDS = (
    Record("map", GridMap, "name terrain resolution origin start goal"),
    Record(
        "navigation",
        NavigationResult,
        "cause grid settings ends length shortest_length moves moves_to_optimal cells Q policy learning_curve "
        "frame_moves frame_values frame_routes",
    ),
    Record(
        "scenario", ScenarioResult, "cause grid settings lines ends lengths best_lengths is_optimal moves"
    ),
)

FORMAT_1: Readers = {
    "GridMap": GridMap,
    "NavigationResult": NavigationResult,
    "ScenarioResult": ScenarioResult,
}
