"""When a logged input acts on the plant: held from its row on, or late, lagged or smooth."""

from dataclasses import dataclass, replace

import numpy as np

from qpilot._types import Floats

_SHORTEST_LAG = 1e-3  # samples; nothing is left of a shorter one after a period


def lag_weights(lag: Floats) -> tuple[Floats, Floats]:
    """The share of a lag's old value that is left after one period, and its mean share during that period."""
    left = np.exp(-1 / np.maximum(lag, _SHORTEST_LAG))
    return left, lag * (1 - left)


@dataclass(frozen=True)
class Timing:
    """Each input waits `delay` samples, and then passes a first-order lag of `lag` samples.

    `smooth` says that the logged inputs ran straight from row to row. It describes the log, not the plant.
    """

    delay: tuple[int, ...]
    lag: tuple[float, ...]
    smooth: bool = False

    @classmethod
    def delayed(cls, delay: tuple[int, ...]) -> "Timing":
        return cls(delay, (0.0,) * len(delay))

    @classmethod
    def prompt(cls, inputs: int) -> "Timing":
        return cls.delayed((0,) * inputs)

    @property
    def states(self) -> int:
        """How many states the delays and lags add to a plant."""
        return sum(self.delay) + sum(map(bool, self.lag))

    def lag_times(self, factor: float) -> "Timing":
        return replace(self, lag=tuple(factor * lag for lag in self.lag))

    def paths(self, n: int) -> tuple[Floats, Floats, Floats]:
        """Three matrices on [x; inputs in transit; the lags' values; u], where x has n entries.

        They give [x; u after its delay], [x; u after its lag too], and the change of the added states in a period.
        The inputs in transit are u₁[k−1], ..., u₁[k−delay₁], then those of u₂, and so on.
        """
        transit, size = sum(self.delay), n + self.states
        entry = np.eye(size + len(self.delay))  # row i picks entry i
        delayed, effective = list(entry[:n]), list(entry[:n])
        shifts: list[Floats] = []
        lag_changes: list[Floats] = []
        left, mean = lag_weights(np.array(self.lag))
        for i, delay in enumerate(self.delay):
            signal = entry[size + i]
            for _ in range(delay):
                slot = entry[n + len(shifts)]
                shifts.append(signal - slot)
                signal = slot
            delayed.append(signal)
            if self.lag[i]:
                value = entry[n + transit + len(lag_changes)]
                lag_changes.append((1 - left[i]) * (signal - value))
                signal = signal + mean[i] * (value - signal)
            effective.append(signal)
        return np.array(delayed), np.array(effective), np.array(shifts + lag_changes)
