"""When a logged input acts on the plant: held from its row on, or late, lagged or smooth."""

from dataclasses import dataclass, replace

import numpy as np

from qpilot._lqr.critic import Problem
from qpilot._types import Floats


def lag_weights(lag: Floats) -> tuple[Floats, Floats]:
    """The share of a lag's old value that is left after one period, and its mean share during that period."""
    left = np.exp(-1 / np.maximum(lag, 1e-3))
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
    def prompt(cls, inputs: int) -> "Timing":
        return cls((0,) * inputs, (0.0,) * inputs)

    def lag_times(self, factor: float) -> "Timing":
        return replace(self, lag=tuple(factor * lag for lag in self.lag))

    def extend(self, problem: Problem) -> Problem:
        """A sampled problem whose state goes on with the inputs in transit, and then the lags' values.

        The inputs in transit are u₁[k−1], ..., u₁[k−delay₁], then those of u₂, and so on.
        """
        n, m, transit = problem.n, len(self.delay), sum(self.delay)
        size = n + transit + sum(map(bool, self.lag))
        if size == n:
            return problem
        z = np.eye(size + m)  # row i picks entry i of the extended [state; input]
        moves: list[Floats] = []
        lag_moves: list[Floats] = []
        acting, arrived = [], []
        for i, (delay, left, mean) in enumerate(
            zip(self.delay, *lag_weights(np.array(self.lag)), strict=True)
        ):
            signal = z[size + i]
            for _ in range(delay):
                slot = z[n + len(moves)]
                moves.append(signal - slot)
                signal = slot
            arrived.append(signal)
            if self.lag[i]:
                value = z[n + transit + len(lag_moves)]
                lag_moves.append((1 - left) * (signal - value))
                signal = signal + mean * (value - signal)
            acting.append(signal)
        hidden = np.array(moves + lag_moves) / problem.h
        plant = problem.AB @ np.vstack([z[:n], *acting])
        AB = np.concatenate([plant, np.broadcast_to(hidden, (*plant.shape[:-2], *hidden.shape))], axis=-2)
        weighed = np.vstack([z[:n], *arrived])
        return Problem(AB, weighed.T @ problem.C @ weighed, problem.h)
