"""A one-step predictor of the outputs:  ŷ = Cx + bias,  x[k+1] = Ax + Gu + Ly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from qpilot._lqr.outputs.kernel import predict
from qpilot._lqr.runs import Runs
from qpilot._types import Floats

_BLOCK = 256  # rows whose derivatives are held at once
_MEMORIES_PER_LOG = 60


class Segment(NamedTuple):
    """Rows that follow one another. `u` is the input as it arrives, after any delay."""

    y: Floats
    u: Floats


def segments_of(runs: Runs, delay: Sequence[int], skip: int = 0) -> list[Segment]:
    """Each unbroken stretch but for its first `skip` rows. Before a stretch, its first input is assumed."""
    segments = []
    for start, end in pairwise([*np.flatnonzero(runs.first), len(runs)]):
        if end > start + skip:
            rows = np.maximum(np.arange(start + skip, end)[:, None] - delay, start)
            u = np.take_along_axis(runs.u, rows, axis=0)
            segments.append(
                Segment(np.ascontiguousarray(runs.x[start + skip : end]), np.ascontiguousarray(u))
            )
    return segments


def count_rows(segments: Sequence[Segment]) -> int:
    return sum(len(segment.y) for segment in segments)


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
        A, G, C, L = (
            np.broadcast_to(part, (len(steps), *part.shape)) for part in (self.A, self.G, self.C, self.L)
        )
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
        size = _BLOCK * max(256 // max(columns, 1), 1)
        for start in range(0, len(segment.y), size):
            y, u = segment.y[start : start + size], segment.u[start : start + size]
            states, errors, slopes = (
                np.empty((len(y), self.n)),
                np.empty(y.shape),
                np.empty((p, len(y), columns)),
            )
            predict(A, GL, C, self.bias, y, u, x, dx, states, errors, slopes)
            yield states, errors, slopes

    def sluggishness(self, rows: int) -> Floats:
        """For each mode, by how much its memory outlasts a small part of the log.

        Its square is a penalty, since a predictor that never forgets fits the log's own noise as a drift.
        """
        forgetting = 1 - np.abs(self._modes[0])
        if forgetting.min() <= 0:
            return np.full(self.n, np.inf)
        excess: Floats = np.maximum(min(_MEMORIES_PER_LOG / rows, 0.05) / forgetting - 1, 0)
        return excess

    def sluggishness_slopes(self, rows: int) -> Floats:
        """Its derivative with respect to a step. A pole moves by w'MCv, with w and v its eigenvectors."""
        (poles, right), excess = self._modes, self.sluggishness(rows)
        slopes = np.zeros((self.n, self.size))
        for i in np.flatnonzero(excess):
            left = np.linalg.pinv(right)[i] * np.sign(poles[i]).conj() * (excess[i] + 1) / (1 - abs(poles[i]))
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
