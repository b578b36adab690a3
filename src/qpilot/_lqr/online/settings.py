"""What the user tells an online learner, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError
from qpilot._lqr import checks
from qpilot._lqr.cost import Cost
from qpilot._types import Floats

Method = Literal["least-squares", "gradient"]
Reading = Literal["probed", "greedy"]
ProbeKind = Literal["steps", "white", "sines"]
Limits = tuple[ArrayLike, ArrayLike]

MAX_SIGNALS = 200
MAX_INTERVAL = 100_000  # samples


@dataclass(frozen=True)
class Laws:
    """The paper's gradient laws: which reading, α_c, α_a, and the interval T in samples."""

    reading: Reading
    critic_rate: float
    actor_rate: float
    interval: int

    @classmethod
    def checked(cls, reading: Reading, critic_rate: float, actor_rate: float, T: Any, dt: float) -> "Laws":
        samples = max(round(0.05 / dt), 1) if T is None else checks.positive("interval", T) / dt
        if not (0.5 < samples <= MAX_INTERVAL and abs(samples - round(samples)) < 1e-6 * samples):
            raise InputError(
                f"interval must be a whole number of periods, from 1 to {MAX_INTERVAL:,}, but "
                f"{samples * dt:g} s is {samples:g} periods of {dt:g} s."
            )
        return cls(
            one_of("reading", reading, Reading),
            checks.positive("critic_rate", critic_rate),
            checks.positive("actor_rate", actor_rate),
            round(samples),
        )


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
    laws: Laws | None  # None for least squares
    seed: int

    @property
    def n(self) -> int:
        return len(self.setpoint)

    @property
    def m(self) -> int:
        return len(self.u0)

    @property
    def bounded(self) -> bool:
        """Whether any state has a limit."""
        return bool(np.isfinite(self.x_limits).any())

    @property
    def guarded(self) -> bool:
        """Whether a trusted gain stands by, so that there is no need to gamble on a doubtful one."""
        return self.fallback is not None and self.bounded

    @property
    def refuge(self) -> Floats:
        """The gain to go back to when a learned one fails."""
        return self.K0 if self.fallback is None else self.fallback

    @property
    def hold(self) -> int:
        """For how many samples each command is held."""
        return self.laws.interval if self.laws and self.laws.reading == "greedy" else 1


def weights(Q: ArrayLike, R: ArrayLike, N: ArrayLike | None) -> Cost:
    """The cost, whose Q and R give the numbers of states and inputs."""
    n, m = (len(np.atleast_1d(checks.numbers(*weight))) for weight in (("Q", Q), ("R", R)))
    if not (n and m and n + m <= MAX_SIGNALS):
        raise InputError(
            f"Q and R give {n} states and {m} inputs. There must be at least one of each, and at most "
            f"{MAX_SIGNALS} together."
        )
    return Cost.checked(Q, R, N, n, m)


def one_of(name: str, value: Any, choices: Any) -> Any:
    if not isinstance(value, str) or value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")
    return value


def limits(name: str, value: Limits | None, size: int) -> Floats:
    if value is None:
        value = (-np.inf, np.inf)
    if not isinstance(value, Sequence | np.ndarray) or getattr(value, "ndim", 1) == 0 or len(value) != 2:
        raise InputError(f"{name} must be a pair (low, high), each one number or {size}.")
    low, high = (checks.vector(f"Each side of {name}", side, size, finite=False) for side in value)
    if not (low < high).all():
        raise InputError(
            f"{name} is (low, high), with each low below its high, not {low.tolist()} and {high.tolist()}."
        )
    return np.array([low, high])


def probe_size(probe: ArrayLike | None, u_limits: Floats) -> Floats:
    low, high = u_limits
    size = (high - low) / 10 if probe is None else checks.vector("probe", probe, len(low))
    if not np.isfinite(size).all():
        raise InputError(
            "Give probe, the largest amplitude that may be added to each input, or finite u_limits."
        )
    if (size < 0).any():
        raise InputError(f"probe is an amplitude, and cannot be negative: {size.tolist()}.")
    return size


def target(setpoint: ArrayLike | None, x_limits: Floats) -> Floats:
    low, high = x_limits
    point = checks.vector("setpoint", 0 if setpoint is None else setpoint, len(low))
    if not ((low < point) & (point < high)).all():
        raise InputError(f"The setpoint, {point.tolist()}, must lie inside x_limits.")
    return point


def first_input(u0: ArrayLike | None, u_limits: Floats) -> Floats:
    """The first guess at the holding input: zero, or mid-range where a probe about zero would not fit."""
    low, high = u_limits
    if u0 is None:
        off_centre = np.isfinite(high - low) & ((low >= 0) | (high <= 0))
        middle: Floats = np.where(off_centre, u_limits, 0).mean(axis=0)
        return middle.clip(low, high)
    guess = checks.vector("u0", u0, len(low))
    if not ((low <= guess) & (guess <= high)).all():
        raise InputError(f"u0, {guess.tolist()}, must lie within u_limits.")
    return guess


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"The seed must be a whole number from 0, or a Generator, not {rng!r}.") from None
