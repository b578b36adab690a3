"""The path from one input to one output, with time in samples:

(b₀ + b₁s + ...) exp(−delay·s) / (Π (1 + τs)ⁿ · Π (1 + 2ζTs + T²s²) · s, if it integrates)
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from qpilot._jit import kernel
from qpilot._types import Bools, Floats

_FASTEST_LAG, _FASTEST_SWING = 0.05, 0.35  # samples: nothing is left of that lag, and T = 1/π is Nyquist's
_LEAST_DAMPING, _FLAT_DAMPING, _SWINGS = 0.002, 0.7, 1.5
_SLOWEST = 10  # times the log's length
_SETTLING = 5  # time constants
_OFF_ZERO = 1e-100  # keeps a decaying state from the subnormal numbers, which are slow


class Lag(NamedTuple):
    time: float
    repeats: int = 1


class Pair(NamedTuple):
    time: float  # T, which is 1 over the natural frequency
    damping: float


@dataclass(frozen=True, eq=False)
class Path:
    """All but the numerator's coefficients, which enter linearly and belong to the fit."""

    input: int
    delay: float
    lags: tuple[Lag, ...] = ()
    pairs: tuple[Pair, ...] = ()
    integrates: bool = False
    zeros: int = 0
    pinned: bool = False  # whether the delay is held where it is

    @property
    def order(self) -> int:
        return sum(lag.repeats for lag in self.lags) + 2 * len(self.pairs) + self.integrates

    @property
    def unknowns(self) -> float:
        """What the data must pay for. A count of equal lags, or an integrator, says less than a number does."""
        choices = sum(lag.repeats > 1 for lag in self.lags) / 4 + self.integrates / 2
        return len(self.lags) + 2 * len(self.pairs) + self.zeros + 1 + (self.delay > 0) + choices

    def surprise(self, rows: int) -> float:
        """−2 log of its prior, beyond the price of its unknowns.

        A sharp dead time or resonance was picked among many. A test is made long beside the dead time. And
        one that is short beside the lags shows a slope and a bend, but no shape.
        """
        lags = self.residence - self.delay
        places = (1 + self.delay / (lags + 1)) * math.prod(1 / pair.damping for pair in self.pairs)
        unsettled, late = (math.log1p((_SETTLING * time / rows) ** 2) for time in (lags, self.delay))
        return 2 * (math.log(places) + (self.order + self.zeros - 1) * unsettled + 2 * late)

    @property
    def residence(self) -> float:
        """The dead time and all the lags."""
        return (
            self.delay
            + sum(time * repeats for time, repeats in self.lags)
            + 2 * sum(map(math.prod, self.pairs))
        )

    @property
    def parameters(self) -> Floats:
        """The logarithms of each τ, T and ζ, and then the delay."""
        positive = [lag.time for lag in self.lags] + [value for pair in self.pairs for value in pair]
        return np.append(np.log(positive), self.delay)

    def bounds(self, rows: int) -> Floats:
        """The least and the greatest `parameters`, as two rows."""
        positive: list[tuple[float, float]] = [(_FASTEST_LAG, _SLOWEST * rows)] * len(self.lags)
        for (
            pair
        ) in self.pairs:  # only a swing that fits into the log a few times can show that it is lightly damped
            least = min(max((_SWINGS * 2 * math.pi * pair.time / rows) ** 3, _LEAST_DAMPING), _FLAT_DAMPING)
            positive += [(_FASTEST_SWING, rows), (least, 1.0)]
        delays = (self.delay, self.delay) if self.pinned else (0, rows)
        return np.vstack([np.log(positive).reshape(-1, 2), delays]).T

    def at(self, parameters: Floats) -> "Path":
        values = iter(np.exp(parameters[:-1]).tolist())
        lags = tuple(Lag(next(values), lag.repeats) for lag in self.lags)
        pairs = tuple(Pair(next(values), next(values)) for _ in self.pairs)
        return replace(self, lags=lags, pairs=pairs, delay=float(parameters[-1]))

    def nudged(self, size: float) -> Iterator["Path"]:
        """With each parameter in turn larger by this much."""
        parameters = self.parameters
        return (self.at(parameters + step) for step in size * np.eye(len(parameters)))

    def stretched(self, factor: float) -> "Path":
        """The same path, sampled this many times as often."""
        lags = tuple(Lag(factor * time, repeats) for time, repeats in self.lags)
        pairs = tuple(Pair(factor * time, damping) for time, damping in self.pairs)
        return replace(self, lags=lags, pairs=pairs, delay=factor * self.delay)

    @cached_property
    def matrices(self) -> tuple[Floats, Floats]:
        """F, and a column of G for each coefficient of the numerator. The last state is the output."""
        n = self.order
        M, i = np.zeros((n + 1, n + 1)), 0  # on [u; x], so that each section is fed by the entry before it
        for time, repeats in self.lags:
            for _ in range(repeats):
                M[i + 1, i : i + 2] = 1 / time, -1 / time
                i += 1
        for time, damping in self.pairs:
            M[i + 1, i : i + 3] = 1 / time, -2 * damping / time, -1 / time
            M[i + 2, i + 1] = 1 / time
            i += 2
        if self.integrates:
            M[n, n - 1] = 1
        flow = scipy.linalg.expm(M)
        G = [flow[1:, 0]]
        for _ in range(self.zeros):
            G.append(M[1:, 1:] @ G[-1])  # s (sI − A)⁻¹B = (sI − A)⁻¹AB, as the output sees it
        return flow[1:, 1:].copy(), np.array(G).T

    def responses(self, u: Floats, first: Bools) -> Floats:
        """The output for each coefficient, from rest at the first input of each run."""
        F, G = self.matrices
        return simulated(F.T.copy(), np.eye(len(F))[-1], G.T.copy(), u, first, self.delay)

    def transients(self, rows: int) -> Floats:
        """What a run may show that does not start at rest: each mode, and the arrival of its first input."""
        step, first = np.minimum(np.arange(rows + 1.0), 1), np.arange(rows + 1) == 0
        F, G = self.matrices
        modes = simulated(F, G[:, 0].copy(), np.eye(len(F)), step, first, 0.0)
        return np.hstack([modes, self.responses(step, first)[:, :1]])[1:]


@kernel
def simulated(F: Floats, G: Floats, C: Floats, u: Floats, first: Bools, delay: float) -> Floats:
    """y = Cx with x ← Fx + Gv, where v is the change of u since its run began, `delay` samples late."""
    n, whole = len(G), int(delay)
    y, x, moved = np.empty((len(u), len(C))), np.zeros(n), np.zeros(n)
    start, part = 0, delay - whole
    for k in range(len(u)):
        if first[k]:
            start = k
            for i in range(n):
                x[i] = 0.0
        newer, older = u[max(k - whole, start)], u[max(k - whole - 1, start)]
        v = newer + part * (older - newer) - u[start] + _OFF_ZERO
        for i in range(len(C)):
            total = 0.0
            for j in range(n):
                total += C[i, j] * x[j]
            y[k, i] = total
        for i in range(n):
            total = G[i] * v
            for j in range(n):
                total += F[i, j] * x[j]
            moved[i] = total
        for i in range(n):
            x[i] = moved[i]
    return y
