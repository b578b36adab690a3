"""The plant that the data imply: sampled at its core, with continuous time as a view of it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from qpilot._errors import import_extra
from qpilot._lqr.cost import Cost
from qpilot._lqr.critic import Problem
from qpilot._types import Floats

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
# sᵏ / k!, the series of exp(Ms), at each of Gauss's nodes in [0, 1] and at s = 1
_TAYLOR = np.vander([*(_NODES + 1) / 2, 1], 16, increasing=True) / np.cumprod([1.0, *range(1, 16)])


@dataclass(frozen=True, eq=False)
class Model:
    """x[k+1] = F x[k] + G u[k] + offset, with u held for dt seconds."""

    F: Floats
    G: Floats
    offset: Floats
    dt: float

    @classmethod
    def from_continuous(cls, A: Floats, B: Floats, dt: float) -> "Model":
        """Sample dx/dt = A x + B u exactly."""
        n = len(A)
        step = _balanced(scipy.linalg.expm, _square(np.hstack([A, B])) * dt)
        return cls(step[:n, :n], step[:n, n:], np.zeros(n), dt)

    @classmethod
    def from_steps(cls, steps: Floats, dt: float) -> "Model":
        """From the matrix [F − I, G, offset], which maps [x; u; 1] to x[k+1] − x[k]."""
        n = len(steps)
        return cls(np.eye(n) + steps[:, :n], steps[:, n:-1], steps[:, -1], dt)

    @property
    def n(self) -> int:
        return len(self.F)

    @property
    def m(self) -> int:
        return int(self.G.shape[1])

    @property
    def steps(self) -> Floats:
        """[F − I, G]."""
        return np.hstack([self.F - np.eye(self.n), self.G])

    @cached_property
    def twin(self) -> Floats | None:
        """[A B] of the continuous plant with these samples, or None where there is no such plant."""
        poles = np.linalg.eigvals(self.F)
        if ((np.abs(poles.imag) < 1e-9) & (poles.real < 1e-9)).any():  # no real logarithm
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # SciPy's doubt about its last few digits
            try:
                logarithm = _balanced(scipy.linalg.logm, np.eye(self.n + self.m) + _square(self.steps))
            except ValueError:  # F is singular but for rounding
                return None
        return logarithm[: self.n].real / self.dt

    @property
    def A(self) -> Floats | None:
        return None if self.twin is None else self.twin[:, : self.n]

    @property
    def B(self) -> Floats | None:
        return None if self.twin is None else self.twin[:, self.n :]

    def continuous_problem(self, cost: Cost) -> Problem | None:
        return None if self.twin is None else Problem(self.twin, cost.matrix, 0.0)

    def sampled_problem(self, cost: Cost) -> Problem:
        """The problem of choosing a gain to hold for dt. With a twin, the cost between samples counts too."""
        C = cost.matrix if self.twin is None else mean_cost(self.twin * self.dt, cost.matrix)
        return Problem(self.steps / self.dt, C, self.dt)

    def twin_changes(self, changes: Floats) -> Floats:
        """How [A B] moves when [F G] moves a little: ΔM ≈ E ΔF E / dt, with E = exp(−M dt / 2)."""
        assert self.twin is not None
        half_back = _balanced(scipy.linalg.expm, -_square(self.twin) * self.dt / 2)
        return half_back[: self.n, : self.n] @ changes @ half_back / self.dt

    def equilibrium_near(self, point: Floats, scale: Floats) -> Floats:
        """The [x; u] at which the plant rests that is nearest to `point`, in units of `scale`."""
        drift = (self.steps @ point + self.offset) / scale[: self.n]
        shift = np.linalg.lstsq(self.steps * scale / scale[: self.n, None], -drift, rcond=1e-12)[0]
        return point + shift * scale

    def moved(self, changes: Floats) -> "Model":
        """This model with `changes` added to [F G]."""
        return replace(self, F=self.F + changes[:, : self.n], G=self.G + changes[:, self.n :])

    def to_control(self) -> Any:
        """The plant as a python-control system: continuous where it has a twin, and sampled otherwise."""
        control = import_extra("control", "control", "Converting to python-control")
        if self.twin is None:
            return control.ss(self.F, self.G, np.eye(self.n), 0, self.dt)
        return control.ss(self.A, self.B, np.eye(self.n), 0)


def _square(rows: Floats) -> Floats:
    """[[A, B], [0, 0]] from [A B]."""
    return np.concatenate([rows, np.zeros((rows.shape[1] - len(rows), rows.shape[1]))])


def _balanced(function: Any, matrix: Floats) -> Floats:
    """A matrix function, evaluated in balanced units so that columns of any size keep their digits."""
    with np.errstate(invalid="ignore"):  # SciPy casts the scales to integers, for a permutation that we skip
        balanced, (scale, _) = scipy.linalg.matrix_balance(matrix, permute=False, separate=True)
    result: Floats = function(balanced) * scale[:, None] / scale
    return result


def mean_cost(AB: Floats, C: Floats) -> Floats:
    """∫ exp(M's) C exp(Ms) ds over [0, 1], M = [[A, B], [0, 0]]: Gauss's rule on a short span, doubled."""
    doublings = int(np.log2(1 + np.abs(np.linalg.eigvals(AB[:, : len(AB)])).max())) + 2
    span = 2.0**-doublings
    powers = np.array([np.eye(len(C)), _square(AB) * span])
    while len(powers) < len(_TAYLOR.T):
        powers = np.concatenate([powers, powers @ (powers[-1] @ powers[1])])
    flows = (_TAYLOR @ powers.reshape(len(powers), -1)).reshape(-1, *C.shape)
    total: Floats = (span / 2 * _WEIGHTS[:, None, None] * flows[:-1].mT @ C @ flows[:-1]).sum(axis=0)
    flow = flows[-1]
    for _ in range(doublings):
        total, flow = total + flow.T @ total @ flow, flow @ flow
    return (total + total.T) / 2
