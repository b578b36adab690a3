"""What a controller is made from, whether the log held the full state or only outputs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qpilot._lqr import critic
from qpilot._lqr.control.margins import Margins, loop_margins
from qpilot._lqr.cost import Cost
from qpilot._lqr.critic import Problem
from qpilot._types import Bools, Floats


@dataclass(frozen=True, eq=False)
class Plant:
    """s[k+1] = F s + G u and y = C s, in deviations from the operating point. F and G may be stacks.

    The outputs are among the states, so C only picks them out, and noise enters the state through C'.
    """

    F: Floats
    G: Floats
    C: Floats

    @classmethod
    def of(cls, problem: Problem, C: Floats) -> "Plant":
        """From a sampled problem. Zeros are added to C for the problem's further states."""
        FG, n = np.eye(*problem.AB.shape[-2:]) + problem.h * problem.AB, problem.n
        return cls(FG[..., :n], FG[..., n:], C @ np.eye(C.shape[1], n))

    @property
    def n(self) -> int:
        return int(self.F.shape[-1])

    def cost_matrix(self, weights: Floats, K: Floats) -> Floats:
        """The critic's P for u = −K s, with these weights on [y; u] at each step."""
        yu = np.vstack([np.pad(self.C, ((0, 0), (0, len(K)))), np.eye(len(K), self.n + len(K), self.n)])
        AB = np.concatenate([self.F - np.eye(self.n), self.G], axis=-1)
        return critic.cost_matrix(Problem(AB, yu.T @ weights @ yu, 1.0), K)

    def steady_states(self, K: Floats, drive: Floats) -> Floats:
        """Where s settles under u = −K s, when each column of `drive` is added to it at every step."""
        return np.linalg.solve(np.eye(self.n) - self.F + self.G @ K, drive).astype(float)


@dataclass(frozen=True, eq=False)
class Feedback:
    """A filter and a gain:  ẑ = z + M (y − C z),  u = −K ẑ,  z[k+1] = F ẑ + G u."""

    model: Plant
    M: Floats
    K: Floats

    def around(self, plant: Plant) -> tuple[Plant, Floats]:
        """The plant and the filter as one, with the state [s; z], and the gain on that state."""
        model, n = self.model, plant.n
        estimate = np.hstack([self.M @ plant.C, np.eye(model.n) - self.M @ model.C])  # ẑ from [s; z]
        stack, size = plant.F.shape[:-2], n + model.n
        F, G = np.zeros((*stack, size, size)), np.zeros((*stack, size, len(self.K)))
        F[..., :n, :n], F[..., n:, :] = plant.F, model.F @ estimate
        G[..., :n, :], G[..., n:, :] = plant.G, model.G
        return Plant(F, G, plant.C @ np.eye(n, size)), self.K @ estimate

    def stabilises(self, plants: Plant) -> Bools:
        joint, K = self.around(plants)
        P = joint.cost_matrix(np.eye(len(joint.C) + len(K)), K)
        return np.isfinite(P[:, 0, 0])

    def margins(self, plant: Plant, dt: float) -> list[Margins]:
        """At the plant's inputs. The filter goes on hearing the command, whatever becomes of it."""
        joint, K = self.around(plant)
        reaching = joint.G * (np.arange(joint.n) < plant.n)[:, None]
        return loop_margins(joint.F - (joint.G - reaching) @ K, reaching, K, dt)


@dataclass(frozen=True, eq=False)
class Loop:
    """An optimal gain u = −K s for a model, and what is known around it."""

    model: Plant
    plant: Plant  # the model, with any lag that the gain leaves out
    plausible: Plant  # a stack of plants that the data cannot tell from the model
    K: Floats
    cost: Cost
    disturbance: Floats  # the covariance of what is added to y at each step
    sensor_noise: Floats  # the covariance of what is added only to its reading
    usual_state: Floats  # the matrix from y to the s that usually goes with it
    fixed_cost: float  # the part of the mean cost that may be mere sensor noise
    spare_share: float  # of the rest, which a regulator's integral action may add
    y_op: Floats
    u_op: Floats
    spread: Floats  # of each of [y; u] in the log
    names: tuple[str, ...]  # of each of [y; u]
    dt: float

    @property
    def y_spread(self) -> Floats:
        return self.spread[: len(self.y_op)]

    @property
    def u_spread(self) -> Floats:
        return self.spread[len(self.y_op) :]

    @property
    def plain(self) -> Feedback:
        """The optimal feedback, with no integral action."""
        return Feedback(self.model, self.model.C.T, self.K)

    @cached_property
    def sample(self) -> Plant:
        """As many of the plausible plants as can be tried quickly."""
        count = int(np.clip(1e8 / (self.plausible.n + self.model.n + len(self.y_op)) ** 3, 10, 200))
        return replace(self.plausible, F=self.plausible.F[:count], G=self.plausible.G[:count])

    def mean_cost(self, feedback: Feedback) -> float:
        """On the model, under the log's noise."""
        joint, K = feedback.around(self.model)
        P = joint.cost_matrix(self.cost.matrix, K)
        if not np.isfinite(P).all():
            return np.inf
        jitter = -feedback.K @ feedback.M  # from a reading's noise to the command
        echo = joint.G @ jitter + np.pad(feedback.model.F @ feedback.M, ((self.model.n, 0), (0, 0)))
        from_sensors = (echo.T @ P @ echo + jitter.T @ self.cost.R @ jitter) * self.sensor_noise
        return float(np.sum(joint.C @ P @ joint.C.T * self.disturbance + from_sensors))
