"""What a run on a rig leaves: its rows, its faults, and how it ended."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from qpilot._result import Result
from qpilot._types import Floats
from qpilot._wording import named


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recording(Result):
    """Its `cause` says why it ended early."""

    kind: ClassVar[str] = "rig"

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    rows: int
    duration: float
    table: Floats  # the time, the outputs and the inputs; a long run is thinned
    file: Path | None
    setpoint: dict[int, float]  # by the output's place
    safe: Floats | None  # the inputs that were sent last, unless the port had failed
    faults: dict[str, int]
    notes: tuple[str, ...]
    interrupted: bool

    def summary(self) -> dict[str, Any]:
        names = ("outputs", "inputs", "dt", "rows", "duration", "file", "safe", "faults", "notes")
        return {name: getattr(self, name) for name in names} | self._holding()

    def __str__(self) -> str:
        written = f", and wrote {self.rows:,} rows to {self.file}" if self.file else ""
        lines = [f"Ran the rig for {self.duration:.6g} s{written}."]
        if held := self._holding():
            errors = ", ".join(f"{name} {error:.3g}" for name, error in held["error"].items())
            lines.append(f"RMS error from the setpoint, over the last quarter: {errors}.")
        if self.safe is None:
            lines.append(
                "No last command could be sent, so the device has to go to its safe inputs by itself."
            )
        else:
            lines.append(f"The inputs were left at their safe values: {named(self.inputs, self.safe)}.")
        if not any(count for kind, count in self.faults.items() if kind != "noise"):
            lines.append("No sample was missed, and no answer was late.")
        return "\n".join([*lines, *self.notes])

    def _holding(self) -> dict[str, dict[str, float]]:
        """The setpoints, and the RMS of the errors over the last quarter of the run."""
        last = self.table[3 * len(self.table) // 4 :, 1:]
        setpoint, error = {}, {}
        for place, aim in self.setpoint.items():
            if len(errors := last[~np.isnan(last[:, place]), place] - aim):
                setpoint[self.outputs[place]] = float(aim)
                error[self.outputs[place]] = float((errors**2).mean() ** 0.5)
        return {"setpoint": setpoint, "error": error} if setpoint else {}
