"""Gains and controllers, as records."""

from typing import Any

from qpilot._findings import Finding
from qpilot._identify.identified import Disturbances, Excerpt, Identified
from qpilot._io.saved.control_format1 import FORMAT_1 as FORMAT_1
from qpilot._io.saved.schema import Record
from qpilot._linear.cost import Cost
from qpilot._linear.state_space import StateSpace
from qpilot._linear.statics import Curve, Motor
from qpilot._linear.timing import Timing
from qpilot._result import Result
from qpilot._results.outputs import OutputResult
from qpilot._results.states import History, LQRResult


def _finding(code: str, data: dict[str, Any]) -> Finding:
    return Finding(code, **data)


RESULT_KEYS = "cause causes identified cost max_excess K_sampled excess_cost validation"
GAIN_KEYS = f"{RESULT_KEYS} K P W poles K_sampled_error history"

RECORDS = (
    Record("finding", Finding, "code data", read=_finding),
    Record("refusal", Result, "cause causes"),
    Record("weights", Cost, "Q R N discrete"),
    Record("timing", Timing, "delay lag smooth slots"),
    Record("model", StateSpace, "F G C L dt timing y_op u_op drift noise sensor_noise"),
    Record("excerpt", Excerpt, "t y u forecast horizon residuals"),
    Record(
        "identified-plant",
        Identified,
        "nominal samples findings weakness flaw history usual_state without_tail output_names "
        "input_names spread u_range excerpt richer turn curves motor disturbances",
    ),
    Record("curve", Curve, "commands effects"),
    Record("motor", Motor, "ks kv ka kg scale phase output is_position lead bias stiffness"),
    Record("disturbances", Disturbances, "names model spread"),
    Record("history", History, "at W K"),
    Record("state-feedback", LQRResult, GAIN_KEYS),
    Record("output-feedback", OutputResult, RESULT_KEYS),
)
