"""An actor and a critic that learn the optimal gain inside the user's own loop."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError, NotLearned
from qpilot._lqr import checks
from qpilot._lqr.online import loop, settings
from qpilot._lqr.online.compiled import entry_point
from qpilot._lqr.online.gradient import Gradient
from qpilot._lqr.online.journal import Event, EventKind, Journal, Weights
from qpilot._lqr.online.least_squares import LeastSquares
from qpilot._lqr.online.loop import FOLLOWS, Loop
from qpilot._lqr.online.probe import fill
from qpilot._lqr.online.result import FailedRun, OnlineResult
from qpilot._lqr.online.settings import Laws, Limits, Method, OnlineSettings, ProbeKind, Reading
from qpilot._lqr.verdict import checked_limit
from qpilot._types import Floats

_EVENTS: dict[int, EventKind] = {
    loop.WENT_BLIND: "missing",
    loop.FELL_BACK: "fallback",
    loop.RESUMED: "resumed",
}


class OnlineLQR:
    """Learn the law u = u_op − K (x − setpoint) that minimises ∫ x'Qx + u'Ru + 2x'Nu dt, while it runs.

    Args:
        Q, R: the weights. They also give the numbers of states and inputs.
        dt: the seconds between calls of `step`.
        probe: the largest amplitude added to each input. By default, a tenth of the range of `u_limits`.
        u_limits: (low, high). No command leaves them.
        K0: the gain to use until one is learned. It need not be stabilising.
        setpoint: the state to hold; zero by default. The input that holds it is learned.
        u0: a first guess at that input. By default zero, or mid-range if zero is not inside `u_limits`.
        x_limits: (low, high). Before the state leaves them, the probe stops and `fallback` takes over.
        fallback: a gain that you trust. By default `K0`, or else the gain in use.
        method: "least-squares", or "gradient" for the paper's laws.
        rng: the probe's seed.
        N: the cross weight.
        probe_kind: "steps", "white" or "sines".
        probe_duration: the seconds after which the probe ends. By default it never does.
        reading, critic_rate, actor_rate, interval: for "gradient", its reading, α_c, α_a and T in seconds.
    """

    _follows: bool  # whether the learner may join the next sample to the last
    _frozen: bool

    def __init__(
        self,
        Q: ArrayLike,
        R: ArrayLike,
        dt: float,
        probe: ArrayLike | None = None,
        u_limits: Limits | None = None,
        K0: ArrayLike | None = None,
        setpoint: ArrayLike | None = None,
        u0: ArrayLike | None = None,
        x_limits: Limits | None = None,
        fallback: ArrayLike | None = None,
        method: Method = "least-squares",
        rng: int | np.random.Generator | None = 0,
        *,
        N: ArrayLike | None = None,
        probe_kind: ProbeKind = "steps",
        probe_duration: float | None = None,
        reading: Reading = "probed",
        critic_rate: float = 50.0,
        actor_rate: float = 0.1,
        interval: float | None = None,
    ) -> None:
        cost, dt = settings.weights(Q, R, N), checks.positive("dt", dt)
        n, m = cost.N.shape
        u_range, x_range = settings.limits("u_limits", u_limits, m), settings.limits("x_limits", x_limits, n)
        fallback = K0 if fallback is None else fallback
        by_gradient = settings.one_of("method", method, Method) == "gradient"
        self._assemble(
            OnlineSettings(
                cost=cost,
                dt=dt,
                probe=settings.probe_size(probe, u_range),
                probe_kind=settings.one_of("probe_kind", probe_kind, ProbeKind),
                probe_duration=np.inf
                if probe_duration is None
                else checks.positive("probe_duration", probe_duration),
                u_limits=u_range,
                x_limits=x_range,
                K0=np.zeros((m, n)) if K0 is None else checks.matrix("K0", K0, (m, n)).copy(),
                fallback=None if fallback is None else checks.matrix("fallback", fallback, (m, n)).copy(),
                setpoint=settings.target(setpoint, x_range),
                u0=settings.first_input(u0, u_range),
                laws=Laws.checked(reading, critic_rate, actor_rate, interval, dt) if by_gradient else None,
                seed=int(settings.generator(rng).integers(2**62)),
            )
        )

    def step(self, x: ArrayLike | None, applied: ArrayLike | None = None) -> Floats:
        """The input to apply now. Call it once every `dt`, with NaN or None for what was not measured.

        `applied` is the input that acted since the last call, if that was not the one asked for.
        """
        try:
            if len(x) != self._n:  # type: ignore[arg-type]
                raise ValueError
            self._x[...] = x
        except (TypeError, ValueError):
            self._x[...] = _sample("x", x, self._n)
        if applied is not None:
            self._u[...] = _sample("applied", applied, len(self._u))

        if not self._frozen:
            learner = self._learner
            news = self._learn(learner.arrays, self._x, self._u, self._follows)
            if news or learner.busy:
                learner.attend(news, self.time)
        news = self._command(self._loop)
        if news != FOLLOWS or not self._follows:
            self._attend(news)
        return self._u.copy()

    def reset(self) -> None:
        """Say that the next state does not follow from the last: a new episode, or a gap."""
        status = self._loop.status[0]
        if status["age"]:
            self._journal.note(self.time, "reset")
        status["age"], self._follows = 0, False
        if not self._frozen:
            self._learner.pause(self.time)
            if not self.settings.laws:
                status["level"] = min(status["level"], loop.SOFT_START)

    def freeze(self) -> None:
        """Stop probing and learning. The gain, the limits and the fallback stay in force."""
        if not self._frozen:
            self._journal.note(self.time, "frozen")
        self._frozen, self._loop.probe[...] = True, 0

    @property
    def K(self) -> Floats:
        """The sampled gain now in use."""
        return (self._loop.fallback if self.falling_back else self._loop.K).copy()

    @property
    def u_op(self) -> Floats:
        """The input that is applied at the setpoint."""
        return np.array(self._loop.inputs["holding"])

    @property
    def bound(self) -> float:
        """A quick bound on the learned gain's excess cost. `result()` gives a careful one."""
        return self._journal.weights[-1].bound

    @property
    def falling_back(self) -> bool:
        return bool(self._loop.status["fallen_back"][0])

    @property
    def events(self) -> tuple[Event, ...]:
        """What has happened, each with a `time` and a `kind`."""
        return tuple(self._journal.events)

    @property
    def time(self) -> float:
        """Seconds of plant time so far."""
        return int(self._ticks[0]) * self.settings.dt

    def result(self, max_excess: float = 1.0) -> OnlineResult:
        """The gains and their verdict, as `learn_lqr` returns them. It takes too long for a tick."""
        result = self.conclude(max_excess)
        if result.cause or isinstance(result, FailedRun):
            raise NotLearned(str(result.cause), result)
        return result

    def conclude(self, max_excess: float = 1.0) -> OnlineResult | FailedRun:
        """As `result`, but a doubtful answer is returned with its `cause`, rather than raised."""
        from qpilot._lqr.online.conclusion import conclude

        return conclude(self.settings, self._loop, self._learner, self._journal, checked_limit(max_excess))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file from which `qpilot.load` goes on exactly where this agent stands."""
        from qpilot._io.saved import save

        save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "settings": self.settings,
            "loop": self._loop._asdict() | {"log": self._loop.log[: self._loop.status["logged"][0]]},
            "learner": self._learner.state(),
            "journal": self._journal,
            "follows": self._follows,
            "frozen": self._frozen,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._assemble(state["settings"], state["journal"])
        for name, array in self._loop._asdict().items():
            array[: len(state["loop"][name])] = state["loop"][name]
        self._learner.restore(state["learner"])
        self._follows, self._frozen = state["follows"], state["frozen"]

    def _assemble(self, settings: OnlineSettings, journal: Journal | None = None) -> None:
        self.settings, self._loop = settings, Loop.of(settings)
        self._journal = journal or Journal([Weights(0.0, _first_critic(settings), settings.K0, np.inf)])
        learner = Gradient if settings.laws else LeastSquares
        self._learner: Gradient | LeastSquares = learner(settings, self._loop, self._journal)
        self._x, self._u, self._n, self._ticks = (
            self._loop.x,
            self._loop.u,
            settings.n,
            self._loop.status["tick"],
        )
        self._follows = self._frozen = False
        self._command = entry_point(loop.command, self._loop)
        self._learn = entry_point(self._learner.kernel, self._learner.arrays, self._x, self._u, False)
        fill(self._loop.probe, 0, settings)

    def _attend(self, news: int) -> None:
        self._follows = bool(news & FOLLOWS or self.settings.laws)  # The paper's laws never rest.
        if news & loop.PROBE_SPENT and not self._frozen:
            fill(self._loop.probe, int(self._ticks[0]), self.settings)
        last = self._journal.weights[-1]
        if news & loop.FELL_BACK and not self.settings.laws and (last.K != self._loop.K).any():
            self._journal.record(last._replace(time=self.time, K=self._loop.K.copy()))  # K0 was given up
        for bit, kind in _EVENTS.items():
            if news & bit:
                self._journal.note(self.time - self.settings.dt, kind)


def _sample(name: str, value: ArrayLike | None, size: int) -> Floats:
    numbers = np.full(size, np.nan) if value is None else checks.numbers(name, value, finite=False)
    if numbers.size != size:
        raise InputError(f"{name} has shape {numbers.shape}, but Q and R call for {size} numbers.")
    return numbers.ravel()


def _first_critic(settings: OnlineSettings) -> Floats:
    """The weights for which K0 is greedy, and which are otherwise those of the running cost."""
    Q, R, K = settings.cost.Q, settings.cost.R, settings.K0
    return np.block([[Q + K.T @ R @ K, K.T @ R], [R @ K, R]])
