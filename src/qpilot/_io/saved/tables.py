"""Q-tables and their learners, as records."""

from typing import Any

from qpilot._io.saved.format1 import Readers
from qpilot._io.saved.schema import Record, restorer
from qpilot._tabular.agent import QAgent
from qpilot._tabular.coding import Bins, Integers, Product, Text
from qpilot._tabular.exact import Solution
from qpilot._tabular.learner import Learner
from qpilot._tabular.recipe import Recipe
from qpilot._tabular.result import Bookmark, TrainResult
from qpilot._tabular.schedules import ChanceDriven, ErrorDriven, FunctionSchedule, Schedule, VariableDiscount
from qpilot._tabular.seen import Seen
from qpilot._tabular.settings import Settings
from qpilot._tabular.task import Task


def _by_state(name: str, kind: Any, keys: str) -> Record:
    return Record(name, kind, keys, kind.__getstate__, restorer(kind))


def _learner_1(**state: Any) -> Learner:
    """In format 1 replay forgot nothing, so a pair's remembered visits are all its visits."""
    learner: Learner = restorer(Learner)(**state)
    if learner.aids and learner.settings.replay:
        learner.aids.pairs["count"], learner.aids.pairs["checked"] = learner.table.visits, learner.steps
    return learner


RECORDS = (
    Record("variable-discount", VariableDiscount, "gamma form clock"),
    Record("schedule", Schedule, "start end span shape clock"),
    Record("error-driven", ErrorDriven, "start end rate"),
    Record("chance-driven", ChanceDriven, "low high"),
    _by_state("function-schedule", FunctionSchedule, "clock"),
    Record("settings", Settings, "discount learning_rate epsilon temperature algorithm trace_decay replay"),
    Record("task", Task, "probability next_state reward terminated start allowed time_limit stretch"),
    Record("integers", Integers, "starts counts shape dtype"),
    Record("bins", Bins, "edges"),
    Record("product", Product, "parts keys"),
    Record("text", Text, ""),
    Record("seen", Seen, "space keys texts"),
    Record("recipe", Recipe, "env options other_options time_limit wrappers"),
    _by_state("learner", Learner, "settings table aids"),
    _by_state("table-agent", QAgent, "learner"),
    _by_state("bookmark", Bookmark, "seed random_state actions mean_return"),
    Record(
        "training",
        TrainResult,
        "cause name learners observations actions task gamma bookmarks interrupted recipe seed",
    ),
    Record("solution", Solution, "cause gamma Q V policy start_value mean_return"),
)

FORMAT_1: Readers = {
    "VariableDiscount": VariableDiscount,
    "Schedule": Schedule,
    "ErrorDriven": ErrorDriven,
    "FunctionSchedule": restorer(FunctionSchedule),
    "Settings": Settings,
    "Task": Task,
    "Integers": Integers,
    "Bins": Bins,
    "Product": Product,
    "Learner": _learner_1,
    "QAgent": restorer(QAgent),
    "Bookmark": restorer(Bookmark),
    "TrainResult": TrainResult,
    "Solution": Solution,
}
