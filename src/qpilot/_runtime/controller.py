"""A learned law at work: measurements in, commands out, in the log's own units."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot import _checks as checks
from qpilot._checks import Limits
from qpilot._control_law import law
from qpilot._control_law.servo import Mode, Servo
from qpilot._errors import InputError, import_extra
from qpilot._jit import entry_point
from qpilot._labels import in_order
from qpilot._linear.margins import Margins
from qpilot._runtime.step import Registers, step
from qpilot._types import Floats
from qpilot._wording import named

_SLACK = 0.05  # of a signal's spread in the log: a setpoint may be out of reach by this much


class Controller:
    """Call `step` once every `dt` seconds. A result's `controller()` makes one.

    With no setpoint it is the optimal regulator about the operating point, with integral action too slow to
    add to its cost. Once it has a setpoint, the integral action is as quick as noise and margins allow.
    """

    def __init__(self, servo: Servo, setpoint: ArrayLike | None, u_limits: Limits | None) -> None:
        plant, feedback, model = servo.plant, servo.tracking.feedback, servo.tracking.feedback.model
        self.servo, self.dt, self.y_op, self.u_op = servo, model.dt, model.y_op, model.u_op
        self.output_names, self.input_names = plant.output_names, plant.input_names
        self.y_slack, self.u_slack = _SLACK * plant.y_spread, _SLACK * plant.u_spread
        sides: Any = u_limits
        if isinstance(sides, tuple | list):
            sides = [in_order("Each side of u_limits", side, self.input_names) for side in sides]
        limits = checks.limits("u_limits", sides, model.m)
        self._load(Registers.of(model, feedback.M, feedback.K, limits))
        self.setpoint = setpoint
        self.reset()

    @property
    def u_limits(self) -> tuple[Floats, Floats]:
        return self._inputs["low"].copy(), self._inputs["high"].copy()

    @property
    def setpoint(self) -> Floats:
        """What the outputs are held at. Assign to change it; None goes back to regulating at `y_op`."""
        return self._setpoint.copy()

    @setpoint.setter
    def setpoint(self, value: ArrayLike | None) -> None:
        value = in_order("setpoint", value, self.output_names)
        wanted = self.y_op if value is None else checks.vector("setpoint", value, len(self.y_op))
        self.require_holdable(wanted)
        self._setpoint, self.tracks = wanted, value is not None
        self._registers.observer[1] = self.servo.M(self._mode).T
        self._inputs["feedforward"] = self.u_op + self.servo.target.N @ (wanted - self.y_op)

    @property
    def integral_time(self) -> float:
        """About how many seconds it takes to notice a constant disturbance."""
        return self._mode.integral_time * self.dt

    def reset(self, u: ArrayLike | None = None) -> None:
        """Start afresh from the next measurement. Given the input that now acts, start from that too."""
        first = (
            self.u_op if u is None else checks.vector("u", in_order("u", u, self.input_names), len(self.u_op))
        )
        self._inputs["u"], self._inputs["added"] = np.clip(first, *self.u_limits), 0
        self._started, self._takes_over = False, u is not None

    def step(self, y: ArrayLike) -> Floats:
        """The input to hold until the next call. If `y` holds NaN or infinity, it is the last one again."""
        measured = checks.numbers("y", in_order("y", y, self.output_names), finite=False).ravel()
        if len(measured) != len(self.y_op):
            names = ", ".join(self.output_names)
            raise InputError(f"y has {len(measured)} entries, but needs {len(self.y_op)}: {names}.")
        self._registers.outputs["y"] = measured
        if self._started:
            self._step()
        elif np.isfinite(measured).all():
            self._start(measured - self.y_op)
        u: Floats = self._inputs["u"].copy()
        return u

    def margins(self) -> list[Margins]:
        """The gain, phase and delay margins at each input, on the plant that the data imply."""
        return law.margins(self._mode.feedback, self.servo.plant.nominal)

    def state_space(self, with_setpoint: bool = False) -> tuple[Floats, Floats, Floats, Floats]:
        """A, B, C and D from y − y_op to u − u_op, without limits. `with_setpoint` adds the inputs r − y_op."""
        feedback, model = self._mode.feedback, self._mode.feedback.model
        n, p = model.n, model.p
        # ẑ, u and the next z, each from [z; y; r]
        estimate = np.hstack([np.eye(n) - feedback.M @ model.C, feedback.M, np.zeros((n, p))])
        command = np.pad(self.servo.target.N, ((0, 0), (n + p, 0))) - feedback.K @ estimate
        following = model.F @ estimate + model.G @ command
        inputs = slice(n, None if with_setpoint else n + p)
        return following[:, :n], following[:, inputs], command[:, :n], command[:, inputs]

    def to_control(self, with_setpoint: bool = False) -> Any:
        """`state_space` as a python-control system. Its sign is included, so close the loop with `sign=+1`."""
        control = import_extra("control", "control", "Converting to python-control")
        inputs = [f"{signal}[{i}]" for signal in "yr"[: 1 + with_setpoint] for i in range(len(self.y_op))]
        outputs = [f"u[{i}]" for i in range(len(self.u_op))]
        return control.ss(*self.state_space(with_setpoint), self.dt, inputs=inputs, outputs=outputs)

    def require_holdable(self, setpoint: Floats) -> None:
        """Raise InputError, with the cause, unless a constant input within the limits holds this setpoint."""
        target, r = self.servo.target, setpoint - self.y_op
        refusal = f"The inputs cannot hold {named(self.output_names, setpoint)}:"
        miss = target.miss @ r
        if (np.abs(miss) > self.y_slack + target.doubt @ np.abs(r)).any():
            raise InputError(
                f"{refusal} as far as the log shows, no constant input keeps the plant there. The nearest "
                f"setpoint that they can hold is {named(self.output_names, setpoint - miss)}."
            )
        u, (low, high) = self.u_op + target.effort @ r, self.u_limits
        for j in np.flatnonzero(np.abs(u - u.clip(low, high)) > self.u_slack):
            raise InputError(
                f"{refusal} that takes {self.input_names[j]} = {u[j]:.4g}, outside its limits of {low[j]:g} to "
                f"{high[j]:g}. Choose a nearer setpoint, or wider limits."
            )

    def __repr__(self) -> str:
        return f"Controller holding {named(self.output_names, self._setpoint)}, every {self.dt:.6g} s"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_step": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load(Registers(*(array.copy() for array in self._registers)))  # a copy runs on its own

    @property
    def _mode(self) -> Mode:
        return self.servo.tracking if self.tracks else self.servo.regulating

    def _load(self, registers: Registers) -> None:
        self._registers, self._inputs = registers, registers.inputs
        self._step = entry_point(step, registers, self.servo.fade, False)

    def _start(self, y: Floats) -> None:
        """The first step, as if the plant had been at this measurement for a while."""
        z = self.servo.start @ y
        if self._takes_over and self.tracks:
            z += self.servo.takeover @ (self._inputs["u"] - self.u_op - self.servo.target.effort @ y)
        self._registers.states["z"] = z
        self._started = bool(entry_point(step, self._registers, self.servo.fade, self._takes_over)())
