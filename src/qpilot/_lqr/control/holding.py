"""Which setpoints the inputs can hold, and what it takes to hold them."""

from dataclasses import dataclass

import numpy as np

from qpilot._lqr.control.loop import Loop
from qpilot._types import Floats

_FEEBLE = 0.05  # a lasting effect on the outputs of less than this, in spreads for each spread of input


@dataclass(frozen=True, eq=False)
class Holding:
    """Under u = v − K s, the constant v = N r takes the outputs as near to r as the cost can tell."""

    pushes: Floats  # columns of v whose lasting effect on y the data have settled
    N: Floats
    states: Floats  # from r to the steady s
    effort: Floats  # from r to the steady u
    miss: Floats  # from r to the steady r − y
    doubt: Floats  # from |r| to how much of |miss| may be the model's error
    time: float  # the steps that y takes to follow r: twice the summed squares of a unit error

    @classmethod
    def of(cls, loop: Loop) -> "Holding":
        """With as many pushes as the plausible plants agree on."""
        model, scale = loop.model, loop.y_spread[:, None]
        states = model.steady_states(loop.K, model.G)
        Y, U = model.C @ states, np.eye(len(loop.K)) - loop.K @ states
        typical = np.diag(loop.cost.Q) @ loop.y_spread**2 or 1.0
        weight = loop.cost.Q + np.diag(1e-6 * typical / loop.y_spread**2)  # no output counts for nothing
        joint, K = loop.plain.around(loop.sample)
        plausible_Y = joint.C @ joint.steady_states(K, joint.G)

        # Pushes of equal cost, strongest first. Where inputs are to spare, that picks their cheapest mix.
        equal = np.linalg.inv(np.linalg.cholesky(Y.T @ weight @ Y + U.T @ loop.cost.R @ U)).T
        _, strengths, directions = np.linalg.svd(Y @ equal / scale)
        for count in range(np.count_nonzero(strengths > 1e-9 * strengths[0]), -1, -1):
            pushes = equal @ directions[:count].T
            amounts = np.linalg.solve(pushes.T @ Y.T @ weight @ Y @ pushes, pushes.T @ Y.T @ weight)
            effects = np.linalg.eigvals(amounts @ plausible_Y @ pushes).real  # 1 on the model itself
            feeble = strengths[:count] < _FEEBLE * np.linalg.norm(pushes.T @ U.T / loop.u_spread, axis=1)
            if np.mean((effects < 0.2).any(axis=1)) <= (0.0 if feeble.any() else 0.15):
                break
        N = pushes @ amounts
        miss = np.eye(len(Y)) - Y @ N
        doubt = 4 * np.median(np.abs(miss @ plausible_Y @ N), axis=0) + 0.01 * scale / scale.T
        return cls(
            pushes, N, states @ N, U @ N, miss, doubt, _response_time(loop, Y @ N / scale, states @ pushes)
        )

    @property
    def count(self) -> int:
        return int(self.pushes.shape[1])


def _response_time(loop: Loop, held: Floats, starts: Floats) -> float:
    """`held` maps y to the part of it that is held, in spreads. The rest, such as a speed, does not count."""
    P = loop.model.cost_matrix(np.pad(held.T @ held, (0, len(loop.u_op))), loop.K)
    sizes = np.sum((held @ loop.model.C @ starts) ** 2, axis=0)
    return float(2 * np.mean(np.diag(starts.T @ P @ starts) / sizes)) if len(sizes) else 2.0
