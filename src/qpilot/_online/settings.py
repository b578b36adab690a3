"""What the user tells an online learner, checked once."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from qpilot import _checks as checks
from qpilot._checks import MAX_OUTPUT_SIGNALS, MAX_SIGNALS
from qpilot._errors import InputError
from qpilot._linear.cost import Cost
from qpilot._types import Floats

Method = Literal["least-squares", "actor-critic", "gradient"]
Reading = Literal["probed", "greedy"]
Observes = Literal["states", "outputs"]
ProbeKind = Literal["steps", "white", "sines"]

MAX_INTERVAL = 100_000  # samples, all of which are kept
MAX_ACTOR_CRITIC_SIGNALS = 20  # its memory grows with their fourth power, and a step's work with the sixth
_INTERVAL = 0.05  # seconds, as in the scheme that the paper follows
_RATES = (50.0, 0.1)  # α_c and α_a of the paper's laws
_RATES_PER_INTERVAL = (5.0, 0.5)  # α_c T and α_a T of the actor-critic: its critic settles within a step
_PROBES_IN_RANGE = 10  # the default probe leaves most of an input's range to the law


@dataclass(frozen=True)
class GradientSettings:
    """The paper's laws: which reading, α_c, α_a, and the interval T in samples."""

    method: ClassVar[Method] = "gradient"

    reading: Reading
    critic_rate: float
    actor_rate: float
    interval: int

    @classmethod
    def checked(cls, reading: Reading, critic_rate: Any, actor_rate: Any, T: Any, dt: float) -> Self:
        """None stands for a default."""
        samples = cls._default_interval(dt) if T is None else checks.seconds("interval", T) / dt
        if not (samples <= MAX_INTERVAL and math.isclose(samples, round(samples), rel_tol=1e-6)):
            raise InputError(
                f"interval must be a whole number of periods, from 1 to {MAX_INTERVAL:,}, but "
                f"{samples * dt:g} s is {samples:g} periods of {dt:g} s."
            )
        critic, actor = cls._default_rates(samples * dt)
        critic = critic if critic_rate is None else checks.positive("critic_rate", critic_rate)
        actor = actor if actor_rate is None else checks.positive("actor_rate", actor_rate)
        return cls(checks.one_of("reading", reading, get_args(Reading)), critic, actor, round(samples))

    @staticmethod
    def _default_interval(dt: float) -> int:
        return max(round(_INTERVAL / dt), 1)

    @staticmethod
    def _default_rates(T: float) -> tuple[float, float]:
        return _RATES


class ActorCriticSettings(GradientSettings):
    """Those of the repaired laws, whose reading is "greedy" and whose defaults follow the period."""

    method: ClassVar[Method] = "actor-critic"

    @staticmethod
    def _default_interval(dt: float) -> int:
        return 1

    @staticmethod
    def _default_rates(T: float) -> tuple[float, float]:
        return _RATES_PER_INTERVAL[0] / T, _RATES_PER_INTERVAL[1] / T


@dataclass(frozen=True, eq=False)
class OnlineSettings:
    """Limits are a row of lows over a row of highs."""

    cost: Cost
    dt: float
    probe: Floats
    probe_kind: ProbeKind
    probe_duration: float
    u_limits: Floats
    x_limits: Floats
    K0: Floats
    fallback: Floats | None
    setpoint: Floats
    u0: Floats
    gradient: GradientSettings | None  # None for least squares
    seed: int
    observes: Observes = "states"
    background: bool = False

    @classmethod
    def example(cls, observes: Observes) -> Self:
        """For one signal and one input, with no limits."""
        one, zero, free = np.ones(1), np.zeros(1), np.array([[-np.inf], [np.inf]])
        cost = weights(1, 1, None)
        return cls(
            cost, 1.0, one, "white", np.inf, free, free, zero[None], None, zero, zero, None, 0, observes
        )

    def __post_init__(self) -> None:
        if self.observes == "outputs" and self.gradient:
            raise InputError(f'The {self.method} method needs the whole state, so observes must be "states".')
        if self.observes == "outputs" and sum(self.cost.N.shape) > MAX_OUTPUT_SIGNALS:
            raise InputError(
                f"Q and R give {sum(self.cost.N.shape)} outputs and inputs; the limit is {MAX_OUTPUT_SIGNALS}."
            )
        if self.background and self.gradient:
            raise InputError(
                f"The {self.method} method steps its laws in the loop, so it takes no background."
            )
        if not ((self.x_limits[0] < self.setpoint) & (self.setpoint < self.x_limits[1])).all():
            raise InputError(f"The setpoint, {self.setpoint.tolist()}, must lie inside x_limits.")
        if (self.u0 != self.u0.clip(*self.u_limits)).any():
            raise InputError(f"u0, {self.u0.tolist()}, must lie within u_limits.")
        if self.method == "actor-critic" and sum(self.K0.shape) > MAX_ACTOR_CRITIC_SIGNALS:
            raise InputError(
                f"The actor-critic method takes at most {MAX_ACTOR_CRITIC_SIGNALS} states and inputs together, "
                f"but there are {sum(self.K0.shape)}. The least-squares method takes {MAX_SIGNALS}."
            )

    @property
    def method(self) -> Method:
        return self.gradient.method if self.gradient else "least-squares"

    @property
    def symbol(self) -> str:
        """What a reading is called."""
        return "x" if self.observes == "states" else "y"

    @property
    def lags(self) -> int:
        """On how many readings the static gains act."""
        return int(self.K0.shape[1]) // len(self.setpoint)

    @property
    def is_bounded(self) -> bool:
        """Whether any state has a limit."""
        return bool(np.isfinite(self.x_limits).any())

    @property
    def is_guarded(self) -> bool:
        """Whether a trusted gain stands by, so that there is no need to risk a doubtful one."""
        return self.fallback is not None and self.is_bounded

    @property
    def own_gain(self) -> Floats:
        """The user's gain, to go back to when a learned one fails."""
        return self.K0 if self.fallback is None else self.fallback

    @property
    def hold(self) -> int:
        """For how many samples each command is held."""
        return self.gradient.interval if self.gradient and self.gradient.reading == "greedy" else 1


def weights(Q: ArrayLike, R: ArrayLike, N: ArrayLike | None) -> Cost:
    """The cost, whose Q and R give the numbers of states and inputs."""
    n, m = (len(np.atleast_1d(checks.numbers(*weight))) for weight in (("Q", Q), ("R", R)))
    if not (n and m and n + m <= MAX_SIGNALS):
        raise InputError(f"Q and R give {n} states and {m} inputs. The range is 2 to {MAX_SIGNALS} in all.")
    return Cost.checked(Q, R, N, n, m)


def gains(K0: Any, fallback: Any, cost: Cost, observes: Observes) -> tuple[Floats, Floats | None]:
    """The first gain and the fallback. With outputs they may act on several readings, and are padded to as many."""
    (n, m), found = cost.N.shape, {}
    for name, gain in (("K0", K0), ("fallback", K0 if fallback is None else fallback)):
        if gain is not None:
            lags = max(checks.numbers(name, gain).size // (m * n), 1) if observes == "outputs" else 1
            if lags * n > MAX_SIGNALS:
                raise InputError(f"{name} has {lags * n:,} columns, and the limit is {MAX_SIGNALS}.")
            found[name] = checks.matrix(name, gain, (m, lags * n))
    width = max((gain.shape[1] for gain in found.values()), default=n)
    padded = {name: np.pad(gain, ((0, 0), (0, width - gain.shape[1]))) for name, gain in found.items()}
    return padded.get("K0", np.zeros((m, width))), padded.get("fallback")


def probe_size(probe: ArrayLike | None, u_limits: Floats) -> Floats:
    low, high = u_limits
    size = (high - low) / _PROBES_IN_RANGE if probe is None else checks.vector("probe", probe, len(low))
    if not np.isfinite(size).all():
        raise InputError("Give probe, the largest amplitude to add to each input, or finite u_limits.")
    if (size < 0).any():
        raise InputError(f"probe is an amplitude, and cannot be negative: {size.tolist()}.")
    return size


def default_input(u_limits: Floats) -> Floats:
    """The first guess at the holding input: zero, or mid-range where a probe about zero would not fit."""
    low, high = u_limits
    off_centre = np.isfinite(high - low) & ((low >= 0) | (high <= 0))
    middle: Floats = np.where(off_centre, u_limits, 0).mean(axis=0)
    return middle.clip(low, high)
