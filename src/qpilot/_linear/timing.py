"""When a logged input acts on the plant: held from its row on, or late, lagged or smooth."""

from dataclasses import dataclass, replace

import numpy as np

from qpilot._types import Floats

_SHORTEST_LAG = 1e-3  # samples; nothing is left of a shorter one after a period


def lag_weights(lag: Floats) -> tuple[Floats, Floats]:
    """The share of a lag's old value that is left after one period, and its mean share during that period."""
    left = np.exp(-1 / np.maximum(lag, _SHORTEST_LAG))
    return left, lag * (1 - left)


def delay_line(delay: int, slots: int) -> Floats:
    """The matrix from [w; u] to [the next w; u as it arrives], for a delay that `slots` states carry.

    With a slot for each sample it is a shift register. With fewer it is Thiran's all-pass filter, whose phase is
    right up to about 2·slots / delay radians a sample. Either way, each slot rests at u.
    """
    if slots >= delay:
        return np.roll(np.eye(delay + 1), 1, axis=0)
    # With s = (z − 1) / (z + 1), the delay is (1 − t) / (1 + t) for t = tanh(delay · atanh s). Gauss's continued
    # fraction for t gives the ladder (I + s M) x = e₁u, from which u arrives as u − 2 · delay · s x₁.
    k, identity = np.arange(1, slots), np.eye(slots)
    rungs = np.sqrt((delay**2 - k**2) / (4 * k**2 - 1))
    M = np.diag(rungs, 1) - np.diag(rungs, -1)
    M[0, 0] = delay
    inverse = np.linalg.inv(identity + M)
    F, G, C = identity - 2 * inverse, 2 * inverse[:, 0], 2 * delay * inverse[0]
    mirror = identity[0] - slots**-0.5  # this reflection turns the state of rest from e₁ to all ones
    basis = slots**0.5 * (identity - 2 * np.outer(mirror, mirror) / (mirror @ mirror))
    back = np.linalg.inv(basis)
    return np.block([[basis @ F @ back, basis @ G[:, None]], [C @ back, 1 - C[0]]])


@dataclass(frozen=True)
class Timing:
    """Each input waits `delay` samples, and then passes a first-order lag of `lag` samples.

    `smooth` says that the logged inputs ran straight from row to row. It describes the log, not the plant.
    No delay takes more than `slots` states, if that is given: see `delay_line`.
    """

    delay: tuple[int, ...]
    lag: tuple[float, ...]
    smooth: bool = False
    slots: int | None = None

    @classmethod
    def delayed(cls, delay: tuple[int, ...]) -> "Timing":
        return cls(delay, (0.0,) * len(delay))

    @classmethod
    def prompt(cls, inputs: int) -> "Timing":
        return cls.delayed((0,) * inputs)

    @property
    def in_transit(self) -> tuple[int, ...]:
        """How many states carry each delay."""
        return tuple(min(delay, self.slots or delay) for delay in self.delay)

    @property
    def states(self) -> int:
        """How many states the delays and lags add to a plant."""
        return sum(self.in_transit) + sum(map(bool, self.lag))

    def lag_times(self, factor: float) -> "Timing":
        return replace(self, lag=tuple(factor * lag for lag in self.lag))

    def paths(self, n: int) -> tuple[Floats, Floats, Floats]:
        """Three matrices on [x; inputs in transit; the lags' values; u], where x has n entries.

        They give [x; u after its delay], [x; u after its lag too], and the change of the added states in a period.
        The inputs in transit are u₁[k−1], ..., u₁[k−delay₁] or the slots that stand for them, then those of u₂.
        """
        transit, size = sum(self.in_transit), n + self.states
        entry = np.eye(size + len(self.delay))  # row i picks entry i
        delayed, effective = list(entry[:n]), list(entry[:n])
        shifts: list[Floats] = []
        lag_changes: list[Floats] = []
        left, mean = lag_weights(np.array(self.lag))
        for i, (delay, count) in enumerate(zip(self.delay, self.in_transit, strict=True)):
            slots = entry[n + len(shifts) :][:count]
            following = delay_line(delay, count) @ np.vstack([slots, entry[size + i]])
            shifts.extend(following[:-1] - slots)
            signal = following[-1]
            delayed.append(signal)
            if self.lag[i]:
                value = entry[n + transit + len(lag_changes)]
                lag_changes.append((1 - left[i]) * (signal - value))
                signal = signal + mean[i] * (value - signal)
            effective.append(signal)
        return np.array(delayed), np.array(effective), np.array(shifts + lag_changes)
