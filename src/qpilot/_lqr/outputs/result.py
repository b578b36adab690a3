"""A learned output-feedback controller, and the step from a fit and weights to it."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import NotLearned
from qpilot._lqr import critic, text
from qpilot._lqr.control.controller import Controller
from qpilot._lqr.control.loop import Loop
from qpilot._lqr.cost import Cost
from qpilot._lqr.outputs.model import OutputFit, OutputModel
from qpilot._lqr.verdict import checked_limit, judge
from qpilot._result import Result, trusted
from qpilot._types import Floats

_LEAST_AVOIDABLE = 0.02  # of the measured cost, so that a log with no disturbance has a ratio too


@dataclass(frozen=True, eq=False, repr=False)
class OutputResult(Result):
    """The law u = u_op − K [x; y − y_op; inputs in transit], with x as in `model`. `controller()` runs it."""

    kind: ClassVar[str] = "outputs"

    K: Floats
    excess_cost: float  # a 95% upper bound on J / J* − 1, with J the mean cost under the log's noise
    fit: OutputFit
    cost: Cost
    max_excess: float
    validation: dict[str, float] | None = field(default=None, kw_only=True)  # the scores of --validate

    @property
    def model(self) -> OutputModel:
        """The plant that the data imply."""
        return self.fit.model

    @property
    def dt(self) -> float:
        return self.model.dt

    @property
    def history(self) -> int:
        """How many past samples the state sums up."""
        return self.fit.history

    @property
    def order(self) -> int:
        """The size of the state to which they were reduced."""
        return self.model.n

    @property
    def delay(self) -> tuple[int, ...]:
        """Each input's delay, in samples."""
        return self.model.delay

    @property
    def y_op(self) -> Floats:
        return self.fit.y_op

    @property
    def u_op(self) -> Floats:
        return self.fit.u_op

    @property
    def notes(self) -> tuple[str, ...]:
        """What was found in the data."""
        return self.fit.notes

    @property
    def poles(self) -> np.ndarray[Any, np.dtype[np.complex128]]:
        """The sampled closed-loop poles, apart from the filter's and those at zero."""
        closed = self.model.problem(self.cost.matrix).closed_loop(self.K)
        poles = 1 + self.dt * np.linalg.eigvals(closed).astype(complex)
        return np.sort(poles[np.argsort(-np.abs(poles))[: self.order]])

    def retune(
        self, Q: ArrayLike, R: ArrayLike, N: ArrayLike | None = None, max_excess: float | None = None
    ) -> "OutputResult":
        """The controller and the verdict for other weights, with no new fit."""
        cost = Cost.checked(Q, R, N, self.model.p, self.model.m)
        return trusted(
            design(self.fit, cost, self.max_excess if max_excess is None else checked_limit(max_excess))
        )

    def validate(self, t: Any, y: Any, u: Any) -> dict[str, float]:
        """The share of each output's variation in another run that the model predicts."""
        from qpilot._lqr.outputs.forecast import validate  # it loads the compiler

        return validate(self.fit, t, y, u)

    def controller(
        self, setpoint: ArrayLike | None = None, u_limits: tuple[ArrayLike, ArrayLike] | None = None
    ) -> Controller:
        """A controller in the log's own units. With no setpoint, it holds the operating point."""
        return Controller(self._loop(), setpoint, u_limits)

    def summary(self) -> dict[str, Any]:
        names = (
            "dt",
            "history",
            "order",
            "delay",
            "y_op",
            "u_op",
            "excess_cost",
            "poles",
            "notes",
            "validation",
        )
        signals = {"outputs": self.fit.output_names, "inputs": self.fit.input_names}
        return {name: getattr(self, name) for name in names} | signals

    @property
    def verdict(self) -> str:
        """The bound, in words."""
        if self.cause:
            return "DOUBTFUL: the data do not support this controller. Do not run it."
        share = text.percent(self.excess_cost)
        return f"With 95% confidence, this controller costs at most {share} more than the optimum."

    def __str__(self) -> str:
        fit = self.fit
        parts = [
            self.verdict,
            f"It runs every {self.dt:.6g} s: take result.controller() in Python, or `qpilot export` for C.\n"
            f"y_op: {text.named(fit.output_names, fit.y_op)}\nu_op: {text.named(fit.input_names, fit.u_op)}",
            self.validation and text.validation(self.validation),
            "\n".join(f"- {note}" for note in fit.notes),
        ]
        return "\n\n".join(part for part in parts if part)

    def _loop(self) -> Loop:
        fit, model = self.fit, self.model
        plant, (measured, avoidable) = model.plant(), _least_costs(model, self.cost, self.K)
        return Loop(
            model=plant,
            plant=plant,
            plausible=fit.plausible.plant(),
            K=self.K,
            cost=self.cost,
            disturbance=model.noise,
            sensor_noise=np.zeros_like(model.noise),
            usual_state=plant.C.T + np.eye(plant.n, model.n) @ fit.usual_state,
            fixed_cost=measured - avoidable,
            spare_share=_integral_share(self.excess_cost),
            y_op=fit.y_op,
            u_op=fit.u_op,
            spread=fit.spread,
            names=fit.output_names + fit.input_names,
            dt=self.dt,
        )


def design(fit: OutputFit, cost: Cost, max_excess: float) -> OutputResult:
    """Learn the gain for these weights and judge it. A doubtful result has a `cause`."""
    model = fit.model
    try:
        K = critic.learn_policy(model.problem(cost.matrix), 0.05 / model.dt)[-1].K
    except NotLearned as refusal:
        raise NotLearned(fit.flaw or str(refusal)) from None

    start = np.pad(model.noise, (fit.plausible.n, sum(model.delay)))
    unseen = fit.plausible.n - model.n  # a plausible plant's further states
    gain = np.insert(K, [model.n] * unseen, 0, axis=1)
    verdict = judge(fit.plausible.problem(cost.matrix), gain, start)
    measured, avoidable = _least_costs(model, cost, K)
    extra = verdict.bound * measured  # the optimum may be lower than the model's by as much
    bound = extra / max(avoidable - extra, avoidable / 2, _LEAST_AVOIDABLE * measured, 1e-300)
    verdict = replace(verdict, bound=bound + _integral_share(bound))
    objection = verdict.objection(max_excess)
    cause = fit.flaw or (objection and f"{objection} {fit.weakness}")
    return OutputResult(K, verdict.bound, fit, cost, max_excess, cause=cause)


def _integral_share(bound: float) -> float:
    """What a regulator's integral action may add to the cost: so little that it is lost in the bound."""
    return float(np.clip(bound / 25, 1e-5, 0.01))


def _least_costs(model: OutputModel, cost: Cost, K: Floats) -> tuple[float, float]:
    """The mean cost under K: as measured, and without the part that may be mere sensor noise.

    Sensor noise is white, so it is no larger than the noise's spectrum at high frequencies.
    """
    y = slice(model.n, model.n + model.p)
    measured = float(np.sum(critic.cost_matrix(model.problem(cost.matrix), K)[y, y] * model.noise) / model.dt)
    z = np.exp(1j * np.linspace(np.pi / 3, np.pi, 20))[:, None, None]
    shaping = np.eye(model.p) + model.C @ np.linalg.solve(z * np.eye(model.n) - model.F, model.L[None])
    spectrum = np.sum(cost.Q * (shaping @ model.noise @ shaping.conj().mT).real, axis=(1, 2))
    sensors = min(spectrum.mean(), np.sum(cost.Q * model.noise))
    return measured, max(measured - float(sensors), _LEAST_AVOIDABLE * measured, 1e-300)
