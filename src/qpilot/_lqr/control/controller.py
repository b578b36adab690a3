"""A learned law at work: measurements in, commands out, in the log's own units."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError, import_extra
from qpilot._lqr import checks, text
from qpilot._lqr.control.law import Law, Mode
from qpilot._lqr.control.loop import Loop, Plant
from qpilot._lqr.control.margins import Margins
from qpilot._types import Floats

if TYPE_CHECKING:
    from qpilot._lqr.result import LQRResult

_SLACK = 0.05  # of a signal's spread in the log: a setpoint may be out of reach by this much
_SPARE_SHARE = 0.02


class Controller:
    """Call `step` once every `dt` seconds.

    With no setpoint it is the optimal regulator about the operating point, with integral action too slow to
    add to its cost. Once it has a setpoint, the integral action is as quick as noise and margins allow.
    """

    def __init__(
        self,
        loop: Loop,
        setpoint: ArrayLike | None = None,
        u_limits: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        self.dt, self.y_op, self.u_op = loop.dt, loop.y_op, loop.u_op
        self.output_names, self.input_names = loop.names[: len(self.y_op)], loop.names[len(self.y_op) :]
        self.y_slack, self.u_slack = _SLACK * loop.y_spread, _SLACK * loop.u_spread
        self.u_limits = _checked_limits(u_limits, len(self.u_op))
        self.loop, self.law = loop, Law.of(loop)
        self.setpoint = setpoint
        self.reset()

    @property
    def setpoint(self) -> Floats:
        """What the outputs are held at. Assign to change it; None goes back to regulating at `y_op`."""
        return self._setpoint.copy()

    @setpoint.setter
    def setpoint(self, value: ArrayLike | None) -> None:
        wanted = self.y_op if value is None else checks.vector("setpoint", value, len(self.y_op))
        self.require_holdable(wanted)
        self._setpoint, self.tracks = wanted, value is not None
        self._M = self.law.M(self._mode)
        self._feedforward = self.u_op + self.law.holding.N @ (wanted - self.y_op)

    @property
    def integral_time(self) -> float:
        """About how many seconds it takes to notice a constant disturbance."""
        return self._mode.integral_time * self.dt

    def reset(self, u: ArrayLike | None = None) -> None:
        """Start afresh from the next measurement. Given the input that now acts, start from that too."""
        self._z: Floats | None = None
        self._bump = np.zeros(len(self.u_op))
        self._takes_over = u is not None
        self._u = np.clip(self.u_op if u is None else checks.vector("u", u, len(self.u_op)), *self.u_limits)

    def step(self, y: ArrayLike) -> Floats:
        """The input to hold until the next call. If `y` holds NaN or infinity, it is the last one again."""
        measured = checks.numbers("y", y, finite=False).ravel()
        if len(measured) != len(self.y_op):
            names = ", ".join(self.output_names)
            raise InputError(f"y has {len(measured)} entries, but needs {len(self.y_op)}: {names}.")
        feedback = self.law.tracking.feedback
        model = feedback.model
        with np.errstate(all="ignore"):
            deviation = measured - self.y_op
            z = self._first_state(deviation) if self._z is None else self._z
            z = z + self._M @ (deviation - model.C @ z)
            wanted = self._feedforward - feedback.K @ z
            bump = self._u - wanted if self._z is None and self._takes_over else self._bump
            u = np.minimum(np.maximum(wanted + bump, self.u_limits[0]), self.u_limits[1])
            z = model.F @ z + model.G @ (u - self.u_op)
        if np.isfinite(z).all():
            self._z, self._u, self._bump = z, u, self.law.fade * bump
        return self._u.copy()

    def margins(self) -> list[Margins]:
        """The gain, phase and delay margins at each input, on the plant that the data imply."""
        return self._mode.feedback.margins(self.loop.plant, self.dt)

    def state_space(self, with_setpoint: bool = False) -> tuple[Floats, Floats, Floats, Floats]:
        """A, B, C and D from y − y_op to u − u_op, without limits. `with_setpoint` adds the inputs r − y_op."""
        feedback, p = self._mode.feedback, len(self.y_op)
        model, n = feedback.model, feedback.model.n
        estimate = np.hstack(
            [np.eye(n) - feedback.M @ model.C, feedback.M, np.zeros((n, p))]
        )  # ẑ from [z; y; r]
        command = np.pad(self.law.holding.N, ((0, 0), (n + p, 0))) - feedback.K @ estimate
        following = model.F @ estimate + model.G @ command
        inputs = slice(n, None if with_setpoint else n + p)
        return following[:, :n], following[:, inputs], command[:, :n], command[:, inputs]

    def to_control(self, with_setpoint: bool = False) -> Any:
        """`state_space` as a python-control system. Its sign is included, so close the loop with `sign=+1`."""
        control = import_extra("control", "control", "Converting to python-control")
        inputs = [
            f"{signal}[{i}]" for signal in ("yr" if with_setpoint else "y") for i in range(len(self.y_op))
        ]
        outputs = [f"u[{i}]" for i in range(len(self.u_op))]
        return control.ss(*self.state_space(with_setpoint), self.dt, inputs=inputs, outputs=outputs)

    def constants(self) -> dict[str, Floats]:
        """Every number that `step` and `require_holdable` use."""
        law, feedback = self.law, self.law.tracking.feedback
        return {
            **{name: getattr(self, name) for name in ("y_op", "u_op", "y_slack", "u_slack")},
            **dict(zip(("u_low", "u_high"), self.u_limits, strict=True)),
            "first_setpoint": self._setpoint,
            **{name: getattr(feedback.model, name) for name in "FGC"},
            "K": feedback.K,
            "M_regulating": law.M(law.regulating),
            "M_tracking": law.M(law.tracking),
            **{name: getattr(law.holding, name) for name in ("N", "effort", "miss", "doubt")},
            "start": law.start,
            "takeover": law.takeover,
            "fade": np.array([law.fade]),
        }

    def __repr__(self) -> str:
        return f"Controller holding {text.named(self.output_names, self._setpoint)}, every {self.dt:.6g} s"

    @property
    def _mode(self) -> Mode:
        return self.law.tracking if self.tracks else self.law.regulating

    def _first_state(self, y: Floats) -> Floats:
        """As if the plant had been at this measurement for a while."""
        z = self.law.start @ y
        if self._takes_over and self.tracks:
            z += self.law.takeover @ (self._u - self.u_op - self.law.holding.effort @ y)
        return z

    def require_holdable(self, setpoint: Floats) -> None:
        """Raise InputError, with the cause, unless a constant input within the limits holds this setpoint."""
        holding, r = self.law.holding, setpoint - self.y_op
        refusal = f"The inputs cannot hold {text.named(self.output_names, setpoint)}:"
        miss = holding.miss @ r
        if (np.abs(miss) > self.y_slack + holding.doubt @ np.abs(r)).any():
            raise InputError(
                f"{refusal} as far as the log shows, no constant input keeps the plant there. The nearest "
                f"setpoint that they can hold is {text.named(self.output_names, setpoint - miss)}."
            )
        needed = self.u_op + holding.effort @ r
        for name, u, low, high, slack in zip(
            self.input_names, needed, *self.u_limits, self.u_slack, strict=True
        ):
            if not low - slack <= u <= high + slack:
                raise InputError(
                    f"{refusal} that takes {name} = {u:.4g}, outside its limits of {low:g} to {high:g}. "
                    "Choose a nearer setpoint, or wider limits."
                )


def state_controller(
    result: "LQRResult", setpoint: ArrayLike | None, u_limits: tuple[ArrayLike, ArrayLike] | None
) -> Controller:
    """The controller of a gain on the full state."""
    fit, model = result.fit, result.model
    sampled, C = model.sampled_problem(result.cost), np.eye(model.n)
    plant = Plant.of(fit.timing.lag_times(0).extend(sampled), C)
    plausible = fit.timing.extend(replace(sampled, AB=sampled.AB + fit.errors / model.dt))
    trace = np.diag((1e-6 * fit.spread[: model.n]) ** 2)  # so that an exact log has a cost to compare with
    loop = Loop(
        model=plant,
        plant=Plant.of(fit.timing.extend(sampled), C),
        plausible=Plant.of(plausible, C),
        K=result.K_sampled,
        cost=result.cost,
        disturbance=trace if fit.disturbance is None else trace + fit.disturbance,
        sensor_noise=0 * trace if fit.sensor_noise is None else np.diag(fit.sensor_noise**2),
        usual_state=plant.C.T,
        fixed_cost=0.0,
        spare_share=_SPARE_SHARE,
        y_op=fit.x_op,
        u_op=fit.u_op,
        spread=fit.spread,
        names=fit.state_names + fit.input_names,
        dt=model.dt,
    )
    return Controller(loop, setpoint, u_limits)


def _checked_limits(u_limits: tuple[ArrayLike, ArrayLike] | None, m: int) -> tuple[Floats, Floats]:
    try:
        lows, highs = (-np.inf, np.inf) if u_limits is None else u_limits
    except (TypeError, ValueError):
        raise InputError(f"u_limits must be a pair (low, high), not {u_limits!r}.") from None
    low, high = (checks.vector("Each of u_limits", side, m, finite=False) for side in (lows, highs))
    if not (low < high).all():
        raise InputError(
            f"u_limits needs each low below its high, but has {low.tolist()} and {high.tolist()}."
        )
    return low, high
