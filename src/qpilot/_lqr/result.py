"""A learned state-feedback gain, and the step from a fit and weights to it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError, NotLearned
from qpilot._lqr import checks, critic, forecast, text
from qpilot._lqr.cost import Cost
from qpilot._lqr.evaluation import Evaluation, evaluate
from qpilot._lqr.fit import Fit
from qpilot._lqr.model import Model
from qpilot._lqr.verdict import checked_limit, judge
from qpilot._result import Result, trusted
from qpilot._types import Floats

if TYPE_CHECKING:
    from qpilot._lqr.control.controller import Controller


_LAG_MARGIN = 1.8  # a hidden lag is known only roughly


@dataclass(frozen=True, eq=False)
class History:
    """The critic's weights W and the actor's K as they were learned.

    `at` counts rounds of policy iteration for a log, and seconds online.
    """

    at: Floats
    W: Floats
    K: Floats


@dataclass(frozen=True, eq=False, repr=False)
class LQRResult(Result):
    """The law u = u_op − K (x − x_op). It unpacks as `K, S, E`, like `control.lqr`.

    `K` is the continuous-time optimum, and `K_sampled` the best gain to hold for `dt`: run that one on a
    rig. Where the plant has no continuous twin, `K` is None, and `P`, `W` and `poles` are the sampled ones.
    """

    kind: ClassVar[str] = "lqr"

    K: Floats | None
    K_sampled: Floats
    P: Floats
    W: Floats
    poles: np.ndarray[Any, np.dtype[np.complex128]]
    excess_cost: float  # a 95% upper bound on trace(P_K) / trace(P*) − 1
    K_sampled_error: Floats  # a standard deviation for each entry
    history: History
    fit: Fit
    cost: Cost
    max_excess: float
    validation: dict[str, float] | None = field(default=None, kw_only=True)  # the scores of --validate

    @property
    def model(self) -> Model:
        """The plant that the data imply."""
        return self.fit.model

    @property
    def dt(self) -> float:
        return self.model.dt

    @property
    def x_op(self) -> Floats:
        return self.fit.x_op

    @property
    def u_op(self) -> Floats:
        return self.fit.u_op

    @property
    def delay(self) -> tuple[int, ...]:
        """Each input's delay, in samples. `K_sampled` has a further column for each sample of delay."""
        return self.fit.timing.delay

    @property
    def notes(self) -> tuple[str, ...]:
        """What was found in the data."""
        return self.fit.notes

    def __iter__(self) -> Iterator[Any]:
        if self.K is None:
            raise InputError(
                "This plant has no continuous twin (it has a delay, or a mode faster than the clock), so "
                "there is no K, S, E. Use result.controller(), or result.K_sampled."
            )
        return iter((self.K, self.P, self.poles))

    def sampled_gain(self, dt: float) -> Floats:
        """The best gain to hold for another period."""
        dt = checks.positive("dt", dt)
        if np.isclose(dt, self.dt, rtol=1e-9, atol=0):
            return self.K_sampled
        A, B = self.model.A, self.model.B
        if self.K is None or A is None or B is None:
            raise InputError(f"This plant has no continuous twin, so it is known only at dt = {self.dt:g} s.")
        problem = Model.from_continuous(A, B, dt).sampled_problem(self.cost)
        return critic.learn_policy(problem, _rate(dt))[-1].K

    def retune(
        self, Q: ArrayLike, R: ArrayLike, N: ArrayLike | None = None, max_excess: float | None = None
    ) -> "LQRResult":
        """The gain and the verdict for other weights, with no new fit."""
        cost = Cost.checked(Q, R, N, self.model.n, self.model.m)
        limit = self.max_excess if max_excess is None else checked_limit(max_excess)
        return trusted(design(self.fit, cost, limit))

    def evaluate(self, K: ArrayLike) -> Evaluation:
        """The cost and margins of a gain that you already have, when it is held for `dt`."""
        return evaluate(self.fit, self.cost, K)

    def validate(self, t: Any, x: Any, u: Any) -> dict[str, float]:
        """The share of each state's variation in another run that the model predicts."""
        return forecast.validate(self.fit, t, x, u)

    def controller(
        self, setpoint: ArrayLike | None = None, u_limits: tuple[ArrayLike, ArrayLike] | None = None
    ) -> "Controller":
        """A controller in the log's own units. With no setpoint, it holds the operating point."""
        from qpilot._lqr.control.controller import state_controller

        return state_controller(self, setpoint, u_limits)

    def summary(self) -> dict[str, Any]:
        names = (
            "K",
            "P",
            "poles",
            "K_sampled",
            "dt",
            "x_op",
            "u_op",
            "excess_cost",
            "delay",
            "notes",
            "validation",
        )
        signals = {"states": self.fit.state_names, "inputs": self.fit.input_names}
        return {name: getattr(self, name) for name in names} | signals

    def __str__(self) -> str:
        return text.describe(self)


def design(fit: Fit, cost: Cost, max_excess: float) -> LQRResult:
    """Learn the gains for these weights and judge them. A doubtful result has a `cause`."""
    model, timing = fit.model, fit.timing
    sampled = model.sampled_problem(cost)
    problem = timing.lag_times(0).extend(sampled)
    continuous = None if any(timing.delay) else model.continuous_problem(cost)
    try:
        rounds = critic.learn_policy(problem, _rate(model.dt))
        K_sampled = rounds[-1].K
        if continuous:
            problem, rounds = continuous, critic.learn_policy(continuous, _rate(model.dt))
    except NotLearned as refusal:
        raise NotLearned(fit.flaw or str(refusal)) from None
    best = rounds[-1]

    # A lag is left out of the design, since the law sees only x. The verdict puts it back.
    plausible = timing.lag_times(_LAG_MARGIN).extend(replace(sampled, AB=sampled.AB + fit.errors / model.dt))
    unseen = ((0, 0), (0, plausible.n - K_sampled.shape[1]))
    start = np.diag(np.arange(plausible.n) < model.n).astype(float)
    verdict = judge(plausible, np.pad(K_sampled, unseen), start)
    bound = verdict.bound
    if continuous:
        changed = replace(continuous, AB=fit.plausible_twins())
        bound = max(bound, judge(changed, best.K).bound)
    verdict = replace(verdict, bound=fit.caution * bound)

    objection = verdict.objection(max_excess)
    poles = np.linalg.eigvals(problem.closed_loop(best.K)).astype(complex)
    return LQRResult(
        K=best.K if continuous else None,
        K_sampled=K_sampled,
        P=best.P,
        W=best.W,
        poles=np.sort(poles if continuous else 1 + model.dt * poles),
        excess_cost=verdict.bound,
        K_sampled_error=verdict.gain_error[:, : K_sampled.shape[1]],
        history=History(
            np.arange(1.0, len(rounds) + 1), np.array([r.W for r in rounds]), np.array([r.K for r in rounds])
        ),
        fit=fit,
        cost=cost,
        max_excess=max_excess,
        cause=fit.flaw or (objection and f"{objection} {fit.weakness}"),
    )


def _rate(dt: float) -> float:
    """A speed that is typical of plants sampled every dt."""
    return 0.05 / dt
