"""An actor and a critic that learn the optimal gain inside the user's own loop."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from qpilot import _checks as checks
from qpilot._checks import Limits
from qpilot._errors import InputError
from qpilot._jit import entry_point
from qpilot._labels import in_order, labels_of
from qpilot._online import loop, probe, settings
from qpilot._online.actor_critic import ActorCritic
from qpilot._online.conclusion import Learner, conclude
from qpilot._online.gradient import Gradient
from qpilot._online.handover import Handover
from qpilot._online.journal import Event, Journal, Weights
from qpilot._online.least_squares import LeastSquares
from qpilot._online.result import Concluded, Learned, accepted
from qpilot._online.settings import (
    ActorCriticSettings,
    GradientSettings,
    Method,
    Observes,
    OnlineSettings,
    ProbeKind,
    Reading,
)
from qpilot._online.unaided import Unaided
from qpilot._types import Floats

_EVENTS = {loop.WENT_BLIND: "missing", loop.FELL_BACK: "fallback", loop.RESUMED: "resumed"}
_SEEDS = 2**62
_LAWS: dict[Method, type[ActorCritic | Gradient]] = {"actor-critic": ActorCritic, "gradient": Gradient}


class OnlineLQR:
    """Learn the law u = u_op − K (x − setpoint) that minimises ∫ x'Qx + u'Ru + 2x'Nu dt, while it runs.

    Args:
        Q, R: the weights. They also give the numbers of states and inputs.
        dt: the seconds between calls of `step`.
        probe: the largest amplitude added to each input. By default, a tenth of the range of `u_limits`.
        u_limits: (low, high). No command leaves them.
        K0: the gain to use until a better law is proved. It need not be stabilising. With outputs, further
            columns act on earlier readings: u = u0 − K0 [y[k] − setpoint; y[k−1] − setpoint; ...].
        setpoint: the state to hold; zero by default. The input that holds it is learned.
        u0: a first guess at that input. By default zero, or mid-range if zero is not inside `u_limits`.
        x_limits: (low, high). Before the state leaves them, the probe stops and `fallback` takes over.
        fallback: a gain that you trust. By default `K0`, or else the gain in use.
        method: "least-squares"; "gradient" for the paper's laws; or "actor-critic" for those laws, repaired.
        rng: the probe's seed.
        N: the cross weight.
        observes: "states"; or "outputs", if the readings are less than the state. Q then weighs those.
        background: move the heavy work to other processes, so that no step waits for it. Runs then differ.
        discrete: sum the cost over the samples, as `control.dlqr` does, in place of the integral.
        probe_kind: "steps", "white" or "sines".
        probe_duration: the seconds after which the probe ends. By default it never does.
        reading: for "gradient", which reading of the paper.
        critic_rate, actor_rate, interval: α_c, α_a and T in seconds. For "gradient" they default to 50, 0.1 and
            about 0.05; for "actor-critic", to 5 / T, 0.5 / T and `dt`.
    """

    _frozen: bool
    _labels: dict[str, list[str]]  # of the first labelled `x` and `applied`, to which later ones are matched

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
        observes: Observes = "states",
        background: bool = False,
        discrete: bool = False,
        probe_kind: ProbeKind = "steps",
        probe_duration: float | None = None,
        reading: Reading = "probed",
        critic_rate: float | None = None,
        actor_rate: float | None = None,
        interval: float | None = None,
    ) -> None:
        cost, dt = settings.weights(Q, R, N), checks.seconds("dt", dt)
        (n, m), gradient, duration = cost.N.shape, None, np.inf
        u_range = checks.limits("u_limits", u_limits, m)
        observes = checks.one_of("observes", observes, get_args(Observes))
        first_gain, trusted_gain = settings.gains(K0, fallback, cost, observes)
        if checks.one_of("method", method, get_args(Method)) == "gradient":
            gradient = GradientSettings.checked(reading, critic_rate, actor_rate, interval, dt)
        elif method == "actor-critic":
            gradient = ActorCriticSettings.checked("greedy", critic_rate, actor_rate, interval, dt)
        if probe_duration is not None:
            duration = checks.seconds("probe_duration", probe_duration)
        self.settings = OnlineSettings(
            cost=replace(cost, discrete=bool(discrete)),
            dt=dt,
            probe=settings.probe_size(probe, u_range),
            probe_kind=checks.one_of("probe_kind", probe_kind, get_args(ProbeKind)),
            probe_duration=duration,
            u_limits=u_range,
            x_limits=checks.limits("x_limits", x_limits, n),
            K0=first_gain,
            fallback=trusted_gain,
            setpoint=checks.vector("setpoint", 0 if setpoint is None else setpoint, n),
            u0=settings.default_input(u_range) if u0 is None else checks.vector("u0", u0, m),
            gradient=gradient,
            seed=int(checks.generator(rng).integers(_SEEDS)),
            observes=observes,
            background=bool(background),
        )
        # The critic's first weights are those of the running cost, changed so that K0 is greedy.
        RK = cost.R @ first_gain[:, :n]
        W = np.block([[cost.Q + first_gain[:, :n].T @ RK, RK.T], [RK, cost.R]])
        self._assemble(Journal([Weights(0.0, W, first_gain, np.inf)]))
        self._rehearse()

    def step(self, x: ArrayLike | None, applied: ArrayLike | None = None) -> Floats:
        """The input to apply now. Call it once every `dt`, with NaN or None for what was not measured.

        `applied` is the input that acted since the last call, if that was not the one asked for.
        """
        try:
            if len(x) != self._n or (type(x) is not np.ndarray and hasattr(x, "keys")):  # type: ignore[arg-type]
                raise ValueError
            self._x[...] = x
        except (TypeError, ValueError):
            self._x[...] = self._sample(self.settings.symbol, x, self._n)
        if applied is not None:
            self._u[...] = self._sample("applied", applied, len(self._u))
        if not self._frozen and ((news := self._update()) or self._learner.plan):
            self._learner.attend(news, self.time)
        if self._pilots:
            self._handover.drive(self._x, self._u, self.time)
        if news := self._command():
            self._attend(news)
        return self._u.copy()

    def reset(self) -> None:
        """Say that the next state does not follow from the last: a new episode, or a gap."""
        status = self._loop.status[0]
        if status["age"]:
            self._journal.note(self.time, "reset")
        status["age"] = status["follows"] = 0
        self._handover.reset(self.time)
        if not self._frozen:
            self._learner.pause(self.time)

    def freeze(self) -> None:
        """Stop probing and learning. The gain, the limits and the fallback stay in force."""
        if not self._frozen:
            self._journal.note(self.time, "frozen")
        self._frozen, self._loop.probe[...] = True, 0
        self._handover.freeze()

    def close(self) -> None:
        """End the work beside the loop, and its processes. The agent can still be saved, and give its result."""
        self._handover.close()
        if isinstance(self._learner, LeastSquares):
            self._learner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def status(self) -> str:
        """In a word: "probing" under your own gain, "trying" a new law, "learned", "fallback" or "frozen"."""
        if self.falling_back or self._frozen:
            return "fallback" if self.falling_back else "frozen"
        if self._handover.progress.on_trial:
            return "trying"
        return "probing" if not self._handover.law and (self.settings.own_gain == self.K).all() else "learned"

    @property
    def K(self) -> Floats:
        """The sampled gain on x that is now in use. With outputs, a learned one acts on its model's state."""
        if (law := self._handover.law) and not (self.falling_back and self.settings.fallback is not None):
            return law.K.copy()
        return (self._loop.guard.fallback if self.falling_back else self._loop.registers.K).copy()

    @property
    def u_op(self) -> Floats:
        """The input that is applied at the setpoint."""
        law = self._handover.law
        return np.array(law.holding if law else self._loop.registers.inputs["feedforward"])

    @property
    def bound(self) -> float:
        """The bound on the gain in use, as it was assessed in the loop. `result()` fits the data anew."""
        return self._journal.weights[-1].bound

    @property
    def falling_back(self) -> bool:
        return self._loop.guard.has_fallen_back

    @property
    def events(self) -> tuple[Event, ...]:
        """What has happened, each with a `time` and a `kind`."""
        return tuple(self._journal.events)

    @property
    def time(self) -> float:
        """Seconds of plant time so far."""
        return self._loop.ticks * self.settings.dt

    def result(self, max_excess: float = 1.0) -> Learned:
        """The gains and their verdict, as `learn_lqr` returns them. It takes too long for a tick."""
        return accepted(self.conclude(max_excess))

    def conclude(self, max_excess: float = 1.0) -> Concluded:
        """As `result`, but a doubtful answer is returned with its `cause`, rather than raised."""
        return conclude(self._learner, self._handover, checks.excess_limit(max_excess))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file from which `qpilot.load` goes on exactly where this agent stands."""
        from qpilot._io.saved import save

        save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        arrays, logged = self._arrays(), self._loop.status["logged"][0]
        arrays |= {name: arrays[name][:logged] for name in ("loop.log", "loop.stamps")}
        state = {"settings": self.settings, "journal": self._journal, "frozen": self._frozen}
        progress = self._learner.progress() if isinstance(self._learner, LeastSquares) else None
        state |= {"handover": self._handover.state()}
        return state | {"labels": self._labels, "arrays": arrays, "progress": progress}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.settings = state["settings"]
        self._assemble(state["journal"])
        self._handover.resume(**state["handover"])
        arrays, self._frozen, self._handover.frozen = self._arrays(), state["frozen"], state["frozen"]
        self._labels = state["labels"]
        for name, saved in state["arrays"].items():
            arrays[name][: len(saved)] = saved
        if isinstance(self._learner, LeastSquares):
            self._learner.resume(**state["progress"])
        if not self._frozen:
            self._rehearse()

    def _rehearse(self) -> None:
        """Wait until the work beside the loop has loaded its code."""
        planning = self._learner.rehearse() if isinstance(self._learner, LeastSquares) else None
        for rehearsal in filter(None, (planning, self._handover.rehearse())):
            rehearsal.result()

    def _arrays(self) -> dict[str, Any]:
        return dict(
            _leaves("", {"loop": self._loop, "handover": self._handover.arrays()} | self._learner.arrays())
        )

    def _assemble(self, journal: Journal) -> None:
        self._loop, self._journal, self._frozen, self._labels = (
            loop.Loop.of(self.settings),
            journal,
            False,
            {},
        )
        parts = self.settings, self._loop, journal
        self._handover = Handover(*parts)
        self._pilots, self._learner = self._handover.pilots, _learner(*parts, self._handover)
        (self._x, self._u), self._n = self._loop.signals, len(self.settings.setpoint)
        self._update, self._command = self._learner.update, entry_point(loop.command, self._loop)
        probe.fill(self._loop.probe, 0, self.settings)

    def _sample(self, name: str, value: ArrayLike | None, size: int) -> Floats:
        labels = self._labels.get(name) or labels_of(value)
        value = np.full(size, np.nan) if value is None else in_order(name, value, labels or ())
        numbers = checks.numbers(name, value, finite=False)
        if numbers.size != size:
            raise InputError(f"{name} has shape {numbers.shape}, but Q and R call for {size} numbers.")
        if labels:
            self._labels[name] = labels
        return numbers.ravel()

    def _attend(self, news: int) -> None:
        if news & loop.PROBE_SPENT and not self._frozen:
            probe.fill(self._loop.probe, self._loop.ticks, self.settings)
        if news & loop.WOKE:
            self._handover.wake(self.time)
        last, K = self._journal.weights[-1], self._loop.registers.K
        if (
            news & loop.FELL_BACK
            and not (self.settings.gradient or self._handover.law)
            and (last.K != K).any()
        ):
            self._journal.record(last._replace(time=self.time, K=K.copy()))  # K0 was given up
        for bit, kind in _EVENTS.items():
            if news & bit:
                self._journal.note(self.time - self.settings.dt, kind)


def _learner(given: OnlineSettings, running: loop.Loop, journal: Journal, handover: Handover) -> Learner:
    if given.gradient:
        return _LAWS[given.method](given, running, journal)
    if given.observes == "outputs":
        return Unaided(given, running, journal)
    return LeastSquares(given, running, journal, handover)


def _leaves(path: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Each plain array within dictionaries, named tuples and structured arrays, under its dotted name."""
    if isinstance(tree, np.ndarray) and not tree.dtype.names:
        yield path[1:], tree
        return
    branches = tree._asdict() if isinstance(tree, tuple) else tree  # type: ignore[attr-defined]
    for name in branches.dtype.names if isinstance(branches, np.ndarray) else branches:
        yield from _leaves(f"{path}.{name}", branches[name])
