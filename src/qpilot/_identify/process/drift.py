"""What moves an output besides the inputs: white noise, a smoothed drift, and a level that wanders.

    a ← α a + w        b ← β b + (1 − β) a        level ← level + v        y = level + b + white noise

Variances are over that of the white noise. Each run starts at an unknown level. Kalman's filter gives the exact
likelihood, with missing readings too.
"""

from dataclasses import dataclass

import numpy as np

from qpilot._jit import kernel
from qpilot._types import Bools, Floats

_UNKNOWN_LEVEL = 1e9  # a variance
_SIZES = 1e-2, 1e3  # of the drift and of the level's wander
_USUAL_SIZE, _SURPRISE = 0.1, 8  # of the output's spread; and the power by which larger drifts are rarer
_SHORTEST_MEMORY, _LEAST_SMOOTHING = 0.3, 0.1  # samples


@dataclass(frozen=True)
class Drift:
    size: float  # the standard deviation of a
    memory: float  # the time constant of a, in samples
    smoothing: float  # that of b
    wander: float  # the standard deviation of the level's change over `rows` samples
    rows: int

    @classmethod
    def slower_than(cls, time: float, rows: int) -> "Drift":
        """A first guess, which hides all that is slower than this many samples."""
        return cls(1.0, time, 1.0, np.sqrt(rows) / time, rows)

    def kinds(self) -> list["Drift"]:
        """A guess on each hump that the likelihood may have: slow, quick, smooth, large, and a random walk."""
        slow = self.rows**0.5
        guesses = (
            (1, 3 * slow, 0.3, 0.3),
            (1, 2, 0.3, 1),
            (10, 3 * slow, slow, 0.3),
            (30, 10, 3, 30),
            (0.1, 1, 1, 3 * slow),
        )
        return [self.at(np.log(np.array(guess))) for guess in guesses]

    @property
    def parameters(self) -> Floats:
        return np.log([self.size, self.memory, self.smoothing, self.wander])

    @property
    def bounds(self) -> Floats:
        return np.log([_SIZES, (_SHORTEST_MEMORY, self.rows), (_LEAST_SMOOTHING, self.rows), _SIZES]).T

    def at(self, parameters: Floats) -> "Drift":
        size, memory, smoothing, wander = np.exp(parameters).tolist()
        return Drift(size, memory, smoothing, wander, self.rows)

    def stretched(self, factor: int, rows: int) -> "Drift":
        """For this many rows, where it was for their means in so many."""
        less = np.sqrt(factor)
        return Drift(
            self.size / less, self.memory * factor, self.smoothing * factor, self.wander / less, rows
        )

    @property
    def poles(self) -> tuple[float, float]:
        return float(np.exp(-1 / self.memory)), float(np.exp(-1 / self.smoothing))

    def surprise(self, white: float) -> float:
        """−2 log of its prior, given the white noise's variance. A test is made to stand out from the drift."""
        return _SURPRISE * float(np.log1p(white * self.variance / _USUAL_SIZE**2))

    @property
    def variance(self) -> float:
        return self.size**2 * self.memory / (self.memory + self.smoothing) + self.wander**2

    def gains(self, known: Bools, first: Bools) -> Floats:
        """For each row, the filter's three gains and 1 over the deviation of its error; zeros if it has no reading."""
        return _gains(*self.poles, self.size**2, self.wander**2 / self.rows, known, first)

    def whitened(self, table: Floats, gains: Floats, first: Bools) -> Floats:
        """The filter's errors for each column, each over its deviation."""
        return _whitened(*self.poles, gains, first, np.ascontiguousarray(table))

    def matrices(self) -> tuple[Floats, Floats, Floats]:
        """F, C and the covariance of what drives the state. Here the level forgets, over the log's length."""
        alpha, beta = self.poles
        F = np.array([[alpha, 0, 0], [(1 - beta) * alpha, beta, 0], [0, 0, 1 - 1 / self.rows]])
        shock = self.size * np.sqrt(1 - alpha**2)
        root = np.array([[shock, 0], [(1 - beta) * shock, 0], [0, self.wander / np.sqrt(self.rows)]])
        return F, np.array([0.0, 1, 1]), root @ root.T


@kernel
def _gains(alpha: float, beta: float, variance: float, wander: float, known: Bools, first: Bools) -> Floats:
    gains, mix = np.zeros((len(known), 4)), 1 - beta
    aa = ab = bb = al = bl = ll = 0.0  # the covariance of a, b and the level
    for k in range(len(known)):
        if first[k]:
            aa, ab = variance, variance * mix / (1 - alpha * beta)
            bb = (mix * mix * aa + 2 * alpha * beta * mix * ab) / (1 - beta * beta)
            al, bl, ll = 0.0, 0.0, _UNKNOWN_LEVEL
        if known[k]:
            ay, by, ly = ab + al, bb + bl, bl + ll
            weight = 1 / (by + ly + 1)
            ka, kb, kl = ay * weight, by * weight, ly * weight
            gains[k, 0], gains[k, 1], gains[k, 2], gains[k, 3] = ka, kb, kl, np.sqrt(weight)
            aa, ab, al = aa - ka * ay, ab - ka * by, al - ka * ly
            bb, bl, ll = bb - kb * by, bl - kb * ly, ll - kl * ly
        aa, ab, al = alpha * alpha * aa + variance * (1 - alpha * alpha), alpha * ab, alpha * al
        bb = beta * beta * bb + 2 * beta * mix * ab + mix * mix * aa
        ab, bl, ll = beta * ab + mix * aa, beta * bl + mix * al, ll + wander
    return gains


@kernel
def _whitened(alpha: float, beta: float, gains: Floats, first: Bools, table: Floats) -> Floats:
    errors, state = np.empty(table.shape), np.zeros((3, table.shape[1]))
    for k in range(len(table)):
        ka, kb, kl, scale = gains[k, 0], gains[k, 1], gains[k, 2], gains[k, 3]
        kept = 0.0 if first[k] else 1.0
        for j in range(table.shape[1]):
            a, b, level = kept * state[0, j], kept * state[1, j], kept * state[2, j]
            error = table[k, j] - b - level
            errors[k, j] = scale * error
            a = alpha * (a + ka * error) + 1e-100  # off zero, since subnormal numbers are slow
            state[0, j], state[1, j] = a, beta * (b + kb * error) + (1 - beta) * a
            state[2, j] = level + kl * error
    return errors
