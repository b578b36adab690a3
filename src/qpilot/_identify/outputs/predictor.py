"""A one-step predictor of the outputs:  ŷ = Cx + bias,  x[k+1] = Ax + Gu + Ly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from qpilot._data.dataset import Dataset
from qpilot._jit import inline, kernel
from qpilot._types import Floats

_BLOCK = 256  # rows whose derivatives are held at once, for each so many parameters
_MEMORIES_PER_LOG, _QUICK_ENOUGH = 60, 0.05  # a mode should forget so often, or this share in a row
_NEGLIGIBLE = 1e-100  # a derivative is cut off here, since subnormal numbers are slow


class Segment(NamedTuple):
    """Rows that follow one another. `u` is the input as it arrives, after any delay."""

    y: Floats
    u: Floats


def segments_of(data: Dataset, delay: Sequence[int], skip: int = 0) -> list[Segment]:
    """Each unbroken stretch but for its first `skip` rows. Before a stretch, its first input is assumed."""
    segments = []
    for start, end in pairwise([*np.flatnonzero(data.first), len(data)]):
        if end > start + skip:
            rows = np.maximum(np.arange(start + skip, end)[:, None] - delay, start)
            u = np.take_along_axis(data.u, rows, axis=0)
            segments.append(Segment(*map(np.ascontiguousarray, (data.y[start + skip : end], u))))
    return segments


def count_rows(segments: Sequence[Segment]) -> int:
    return sum(len(segment.y) for segment in segments)


def least_forgetting(rows: int) -> float:
    """The share that each mode of a predictor should forget in a row."""
    return min(_MEMORIES_PER_LOG / rows, _QUICK_ENOUGH)


@dataclass(frozen=True, eq=False)
class Predictor:
    """It implies the plant x[k+1] = Fx + Gu + L (e + bias) and y = ŷ + e, with F = A + LC.

    A step in its parameters is laid out as [bias, [G L], M, T], where A moves by MC and C by TC. That reaches
    every nearby predictor of the same order, in some basis.
    """

    A: Floats
    G: Floats
    C: Floats
    L: Floats
    bias: Floats

    @property
    def n(self) -> int:
        return int(self.A.shape[-1])

    @cached_property
    def F(self) -> Floats:
        return self.A + self.L @ self.C

    @property
    def linear_size(self) -> int:
        """The length of [bias, [G L]], in which ŷ is linear."""
        return self.bias.size + self.G.size + self.L.size

    @property
    def size(self) -> int:
        """The length of a whole step."""
        return self.linear_size + self.C.size + self.bias.size**2

    def growing_modes(self) -> Any:
        """How many unstable poles the plant has."""
        return np.count_nonzero(np.abs(np.linalg.eigvals(self.F)) > 1, axis=-1)

    def rest(self) -> Floats:
        """The [y; u] nearest to zero at which the plant rests: where ŷ settles at y itself."""
        gains = self.C @ np.linalg.solve(np.eye(self.n) - self.A, np.hstack([self.L, self.G]))
        return np.linalg.lstsq(np.eye(*gains.shape) - gains, self.bias)[0].astype(float)

    def moved(self, step: Floats) -> "Predictor":
        """After a step. What a short step leaves out stays as it is."""
        change = self._change(np.pad(step, (0, self.size - len(step))))
        return Predictor(*(getattr(self, part.name) + getattr(change, part.name) for part in fields(self)))

    def tangents(self, steps: Floats) -> "Predictor":
        """A stack of predictors whose ŷ moves exactly in proportion to each step. The state is [x; dx].

        The Fisher information describes these. After `moved`, second-order terms swamp the slow modes.
        """
        change = self._change(steps)
        A, G, C, L = (getattr(self, name) + 0 * getattr(change, name) for name in "AGCL")  # as stacks
        return Predictor(
            np.block([[A, 0 * A], [change.A, A]]),
            np.block([[G], [change.G]]),
            np.block([C + change.C, C]),
            np.block([[L], [change.L]]),
            self.bias + change.bias,
        )

    def blocks(self, segment: Segment, first: Floats, columns: int = 0) -> Iterator[tuple[Floats, ...]]:
        """States, errors and `columns` derivatives of ŷ, for one block of rows after another."""
        x, dx, p = first.copy(), np.eye(self.n, columns), len(self.C)
        A, GL, C = map(np.ascontiguousarray, (self.A, np.hstack([self.G, self.L]), self.C))
        size = _BLOCK * max(_BLOCK // max(columns, 1), 1)
        for start in range(0, len(segment.y), size):
            y, u = segment.y[start : start + size], segment.u[start : start + size]
            states, errors = np.empty((len(y), self.n)), np.empty(y.shape)
            slopes = np.empty((p, len(y), columns))
            predict(A, GL, C, self.bias, y, u, x, dx, states, errors, slopes)
            yield states, errors, slopes

    def excess_memory(self, rows: int) -> Floats:
        """For each mode, by how much its memory outlasts a small part of the log.

        Its square is a penalty, since a predictor that never forgets fits the log's own noise as a drift.
        """
        forgetting = 1 - np.abs(self._modes[0])
        if forgetting.min() <= 0:
            return np.full(self.n, np.inf)
        excess: Floats = np.maximum(least_forgetting(rows) / forgetting - 1, 0)
        return excess

    def excess_memory_slopes(self, rows: int) -> Floats:
        """Its derivative with respect to a step. A pole moves by w'MCv, with w and v its eigenvectors."""
        (poles, right), excess = self._modes, self.excess_memory(rows)
        slopes = np.zeros((self.n, self.size))
        for i in np.flatnonzero(excess):
            in_pole = np.sign(poles[i]).conj() * (excess[i] + 1) / (1 - abs(poles[i]))
            left = np.linalg.pinv(right)[i] * in_pole
            slopes[i, self.linear_size :][: self.C.size] = np.outer(left, self.C @ right[:, i]).real.ravel()
        return slopes

    def _change(self, step: Floats) -> "Predictor":
        (p, n), stack = self.C.shape, step.shape[:-1]
        bias, GL, M, T = np.split(step, [p, self.linear_size, -p * p], axis=-1)
        G, L = np.split(GL.reshape(*stack, n, -1), [-p], axis=-1)
        return Predictor(M.reshape(*stack, n, p) @ self.C, G, T.reshape(*stack, p, p) @ self.C, L, bias)

    @cached_property
    def _modes(self) -> tuple[Any, Any]:
        return np.linalg.eig(self.A)


@kernel
def predict(
    A: Floats,
    GL: Floats,
    C: Floats,
    bias: Floats,
    y: Floats,
    u: Floats,
    x: Floats,
    dx: Floats,
    states: Floats,
    errors: Floats,
    slopes: Floats,
) -> None:
    """Run ŷ = Cx + bias, e = y − ŷ and x ← Ax + Gu + Ly. Where y is missing, ŷ stands in for it.

    `x` and its derivatives `dx` move on in place; `states`, `errors` and `slopes` (dŷ) get each row's values.
    The columns of `dx` stand for the first x, the bias, [G L], M and T, where A moves by MC and C by TC.
    `dx` may be empty, or end after the bias or after [G L].
    """
    n, p, m, columns = len(x), len(C), u.shape[1], dx.shape[1]
    first_GL = n + p
    first_M = first_GL + n * (m + p)
    first_T = first_M + n * p
    uy, Cx, moved = np.empty(m + p), np.empty(p), np.empty((n, columns))
    for k in range(len(y)):
        _copy(states[k], x)
        _copy(uy, u[k])
        for i in range(p):
            Cx[i] = _dot(C[i], x)
            uy[m + i] = Cx[i] + bias[i] if np.isnan(y[k, i]) else y[k, i]
            errors[k, i] = uy[m + i] - (Cx[i] + bias[i])
        for i in range(n):
            x[i] = _dot(A[i], states[k]) + _dot(GL[i], uy)
        if columns == 0:
            continue

        for i in range(n):
            _combine(moved[i], A[i], dx)
            for j in range(m + p if columns > first_GL else 0):
                moved[i, first_GL + i * (m + p) + j] += uy[j]
            for j in range(p if columns > first_M else 0):
                moved[i, first_M + i * p + j] += Cx[j]
        for i in range(p):
            _combine(slopes[i, k], C[i], dx)
            slopes[i, k, n + i] += 1.0
            for j in range(p if columns > first_T else 0):
                slopes[i, k, first_T + i * p + j] += Cx[j]
            if np.isnan(y[k, i]):
                for c in range(columns):
                    for j in range(n):
                        moved[j, c] += GL[j, m + i] * slopes[i, k, c]
                    slopes[i, k, c] = 0.0
        for i in range(n):
            for c in range(columns):
                dx[i, c] = moved[i, c] if abs(moved[i, c]) > _NEGLIGIBLE else 0.0


@inline
def _copy(target: Floats, source: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inline
def _combine(target: Floats, weights: Floats, rows: Floats) -> None:
    """target = weights @ rows."""
    for c in range(len(target)):
        target[c] = weights[0] * rows[0, c]
    for j in range(1, len(weights)):
        weight = weights[j]
        for c in range(len(target)):
            target[c] += weight * rows[j, c]
