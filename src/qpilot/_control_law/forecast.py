"""What a plan costs and where it leads, exactly, in a time that grows with the logarithm of its length.

A plan gives the input u at some knots, and runs straight between them. So does v, in the linear law u = v − K z.
Every result is a matrix on [z; r; v at each knot; u at each knot], with r the setpoint.
"""

from itertools import pairwise

import numpy as np

from qpilot._control_law.description import ControlLaw
from qpilot._types import Floats, Ints


class Forecaster:
    """It works on the state [z; r; v; u; the slope of v; the slope of u], which moves with no input."""

    def __init__(self, law: ControlLaw, weight: Floats, longest: int) -> None:
        (n, m), p = law.G.shape, law.E.shape[1]
        self._inputs, self._carried = m, n + p
        motion = np.eye(n + p + 4 * m)
        motion[:n, : n + p + 2 * m] = np.hstack([law.F, law.E, np.zeros((n, m)), law.G])
        motion[-4 * m : -2 * m, -2 * m :] = np.eye(2 * m)
        departure = np.hstack([law.tracking.K, np.zeros((m, p)), np.kron([-1, 1, 0, 0], np.eye(m))])  # c

        # Over 1, 2, 4, ... samples: the motion, and the sum of c'Wc.
        self._doublings = [(motion, departure.T @ weight @ departure)]
        while 2 ** len(self._doublings) <= longest:
            motion, cost = self._doublings[-1]
            self._doublings.append((motion @ motion, cost + motion.T @ cost @ motion))

    def columns(self, knots: Ints) -> tuple[Floats, Floats, Floats]:
        """The columns of the identity for [z; r], for v and for u."""
        planned = self._inputs * len(knots)
        carried, v, u = np.hsplit(np.eye(self._carried + 2 * planned), [self._carried, -planned])
        return carried, v, u

    def cost(self, knots: Ints, columns: Floats) -> Floats:
        """The matrix of Σ c'Wc up to the last knot, for combinations of these columns."""
        return self._follow(knots, columns, knots[-1] + 1)[1]

    def states(self, knots: Ints, columns: Floats, time: int) -> Floats:
        """[z; r] after so many samples. Past the last knot, the input is held."""
        return self._follow(knots, columns, time, priced=False)[0]

    def _follow(self, knots: Ints, columns: Floats, until: int, priced: bool = True) -> tuple[Floats, Floats]:
        carried, planned = np.vsplit(columns, [self._carried])
        values = np.hstack([*planned.reshape(2, len(knots), self._inputs, -1)])  # [v; u] at each knot
        slopes = [*(np.diff(values, axis=0) / np.diff(knots)[:, None, None]), np.zeros_like(values[0])]
        total = np.zeros((columns.shape[1],) * 2)
        for value, slope, (start, end) in zip(values, slopes, pairwise([*knots, until]), strict=True):
            state, samples = np.vstack([carried, value, slope]), max(0, min(end, until) - start)
            for digit, (motion, cost) in enumerate(self._doublings):
                if samples >> digit & 1:
                    total += state.T @ cost @ state if priced else 0
                    state = motion @ state
            carried = state[: self._carried]
        return carried, total


def step_responses(F: Floats, G: Floats, doublings: int) -> Floats:
    """The state after 1, 2, 4, ... samples of each unit input. It is not finite where it has run away."""
    responses = [G]
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(doublings):
            responses.append(responses[-1] + F @ responses[-1])
            F = F @ F
    return np.array(responses)
