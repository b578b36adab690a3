"""An optimal gain on an identified plant, and its steady-state target: which setpoints it can hold, and how."""

from dataclasses import dataclass, replace

import numpy as np

from qpilot._control_law.law import ObserverFeedback, summed
from qpilot._identify.identified import Identified
from qpilot._linear.cost import Cost
from qpilot._types import Floats

_TRACE_OF_NOISE = 1e-6  # of each output's spread, so that an exact log has a cost to compare with
_WORK, _SAMPLES = 1e8, (10, 200)  # what is quick: samples times the cube of the loop's order, and their range
_LEAST_WEIGHT = 1e-6  # of the typical one, so that no output counts for nothing
_NO_EFFECT = 1e-9  # beside the strongest
_FEEBLE = 0.05  # a lasting effect on the outputs of less than this, in spreads for each spread of input
# A direction is given up if more than this share of the samples show under this share of its effect.
_DISSENT, _LOST_EFFECT = 0.15, 0.2
_DOUBT_FACTOR, _LEAST_DOUBT = 4, 0.01  # a miss within so many median errors and this share is the model's


class Regulator:
    """u = −K s, where s is the augmented state of `model`."""

    def __init__(self, plant: Identified, cost: Cost, K: Floats) -> None:
        self.plant, self.cost, self.K = plant, cost, K
        self.model = model = plant.nominal.without_lag().augmented()
        self.feedback = ObserverFeedback(model, model.C.T, K)  # with no integral action
        self.disturbance = model.noise + np.diag((_TRACE_OF_NOISE * plant.y_spread) ** 2)

        samples = plant.samples.augmented()
        count = int(np.clip(_WORK / (samples.n + model.n + model.p) ** 3, *_SAMPLES))
        self.samples = replace(samples, F=samples.F[:count], G=samples.G[:count])

    def usual_state(self) -> Floats:
        """The matrix from y to the s that usually goes with it."""
        usual, C = self.plant.usual_state, self.model.C
        return C.T if usual is None else C.T + np.eye(self.model.n, len(usual)) @ usual

    def mean_cost(self, feedback: ObserverFeedback) -> float:
        """On the model, under the log's noise."""
        joint, K = feedback.around(self.model)
        signals = np.vstack([joint.C, -K])
        P = summed(joint, K, signals.T @ self.cost.matrix @ signals)
        if not np.isfinite(P).all():
            return np.inf
        # From a reading's noise to the command, and to the next state.
        to_command = -feedback.K @ feedback.M
        to_state = joint.G @ to_command + np.pad(feedback.model.F @ feedback.M, ((self.model.n, 0), (0, 0)))
        of_sensors = to_state.T @ P @ to_state + to_command.T @ self.cost.R @ to_command
        return float(np.sum(joint.C @ P @ joint.C.T * self.disturbance + of_sensors * joint.sensor_noise))


@dataclass(frozen=True, eq=False)
class Target:
    """Under u = v − K s, the constant v = N r takes the outputs as near to r as the cost can tell."""

    directions: Floats  # columns of v whose lasting effect on y the data have settled
    N: Floats
    states: Floats  # from r to the steady s
    effort: Floats  # from r to the steady u
    miss: Floats  # from r to the steady r − y
    doubt: Floats  # from |r| to how much of |miss| may be the model's error
    time: float  # the steps that y takes to follow r: twice the summed squares of a unit error

    @classmethod
    def of(cls, regulator: Regulator) -> "Target":
        """With as many directions as the posterior samples agree on."""
        model, cost, spread = regulator.model, regulator.cost, regulator.plant.y_spread
        states = model.steady_states(regulator.K, model.G)
        Y, U = model.C @ states, np.eye(model.m) - regulator.K @ states  # from v to the steady y and u
        typical = np.diag(cost.Q) @ spread**2 or 1.0
        weight = cost.Q + np.diag(_LEAST_WEIGHT * typical / spread**2)
        joint, K = regulator.feedback.around(regulator.samples)
        sampled_Y = joint.C @ joint.steady_states(K, joint.G)

        # Directions of equal cost, strongest first. Where inputs are to spare, that picks their cheapest mix.
        equal = np.linalg.inv(np.linalg.cholesky(Y.T @ weight @ Y + U.T @ cost.R @ U)).T
        _, strengths, mixes = np.linalg.svd(Y @ equal / spread[:, None])
        for count in range(np.count_nonzero(strengths > _NO_EFFECT * strengths[0]), -1, -1):
            directions = equal @ mixes[:count].T
            moved = Y @ directions
            amounts = np.linalg.solve(moved.T @ weight @ moved, moved.T @ weight)
            effects = np.linalg.eigvals(amounts @ sampled_Y @ directions).real  # 1 on the model itself
            efforts = np.linalg.norm(directions.T @ U.T / regulator.plant.u_spread, axis=1)
            is_feeble = (strengths[:count] < _FEEBLE * efforts).any()
            if np.mean((effects < _LOST_EFFECT).any(axis=1)) <= (0 if is_feeble else _DISSENT):
                break
        N = directions @ amounts
        miss = np.eye(model.p) - Y @ N
        doubt = _DOUBT_FACTOR * np.median(np.abs(miss @ sampled_Y @ N), axis=0)
        doubt += _LEAST_DOUBT * spread[:, None] / spread
        time = _response_time(regulator, Y @ N / spread[:, None] @ model.C, states @ directions)
        return cls(directions, N, states @ N, U @ N, miss, doubt, time)

    @property
    def count(self) -> int:
        return int(self.directions.shape[1])


def _response_time(regulator: Regulator, held: Floats, starts: Floats) -> float:
    """`held` maps s to the part of y that is held, in spreads. The rest, such as a speed, does not count."""
    P = summed(regulator.model, regulator.K, held.T @ held)
    sizes = np.sum((held @ starts) ** 2, axis=0)
    return float(2 * np.mean(np.diag(starts.T @ P @ starts) / sizes)) if len(sizes) else 2.0
