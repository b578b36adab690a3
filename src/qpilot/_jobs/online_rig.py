"""`qpilot online PORT`: an agent in the loop of a rig."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from qpilot import _checks as checks
from qpilot._errors import InputError
from qpilot._findings import Finding
from qpilot._jobs.online import SIMULATION, Options
from qpilot._jobs.rig_options import Names, periods_in
from qpilot._linear.cost import Cost
from qpilot._online.agent import OnlineLQR
from qpilot._online.result import RunResult
from qpilot._rig.drivers import Learning
from qpilot._rig.host import drive
from qpilot._rig.recording import Recording


@dataclass(frozen=True)
class Learned:
    """The result, which is what is saved, with what the rig's run adds to the printed text."""

    result: RunResult
    recording: Recording

    @property
    def cause(self) -> str | None:
        return self.result.cause

    @property
    def interrupted(self) -> bool:
        return self.recording.interrupted

    def save(self, path: Path) -> None:
        self.result.save(path)

    def report(self, path: Path) -> None:
        self.result.report(path)

    def summary(self) -> dict[str, Any]:
        return self.result.summary() | {"rig": self.recording.summary()}

    def __str__(self) -> str:
        return f"{self.recording}\n\n{self.result}"


def learn_on_rig(options: Options) -> Learned:
    readings, inputs = options.states, options.inputs
    if not (readings and inputs and options.dt):
        raise InputError("A rig needs --states, and --inputs and --dt.")
    if given := [name for name in SIMULATION if getattr(options, name) is not None]:
        raise InputError(f"--{given[0]} is for a simulated plant, and not for a rig.")
    if options.probe is None and options.u_limits is None:
        raise InputError("Give --u-limits, or --probe: nothing else says what input this rig can bear.")
    dt, max_excess = checks.seconds("--dt", options.dt), checks.excess_limit(options.max_excess)
    periods = periods_in(math.inf if options.duration is None else options.duration, dt)
    rig = options.rig(options.plant, readings, inputs, dt)
    cost = Cost.checked(*options.weights(), len(readings), len(inputs))
    agent = OnlineLQR(cost.Q, cost.R, dt, N=cost.N, **options.agent_settings())
    recording = drive(rig, Learning(agent, readings), periods, options.log, options.progress)

    result = _named(agent.conclude(max_excess), readings, inputs)
    if recording.cause and not (recording.interrupted and periods == math.inf):  # that is how such a run ends
        code = "interrupted" if recording.interrupted else "stopped-by-error"
        cut_short = result.doubting(Finding(code, seconds=recording.duration))
        result = replace(cut_short, cause=" ".join(filter(None, [recording.cause, result.cause])))
    return Learned(result, recording)


def _named(result: Any, readings: Names, inputs: Names) -> RunResult:
    """With the rig's names, by which `qpilot run` finds its signals."""
    if hasattr(result, "identified"):
        result = replace(
            result, identified=replace(result.identified, output_names=readings, input_names=inputs)
        )
    return cast(RunResult, result)
