"""The one place where a bound on the excess cost is made, for a log or online, and for any law."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qpilot._control_law.law import Gain, Law, margins
from qpilot._critic.policy_iteration import Problem, Solver, lyapunov, optimum
from qpilot._findings import Finding
from qpilot._identify.identified import Identified, Posterior
from qpilot._linear.cost import LEAST_AVOIDABLE, Cost
from qpilot._linear.margins import Margins
from qpilot._linear.state_space import StateSpace
from qpilot._slices import Slices, finish
from qpilot._types import TINY, Floats

CONFIDENCE = 0.95
MAX_UNSTABLE_SHARE = 0.03
_ROUNDING = 1e-12  # hides any smaller excess
_MAX_ROUNDS, _SETTLED = 30, 0.999  # of policy iteration, and the share of the cost that ends it
_STATE_INTEGRAL_SHARE = 0.02  # what integral action may add to the cost of a gain on the states
_LOST_IN_BOUND, _OUTPUT_SHARES = 25, (1e-5, 0.01)  # with outputs: the bound over this, within this range


@dataclass(frozen=True, eq=False)
class Assessment:
    bound: float  # on J / J* − 1
    unstable_share: float  # of the samples
    gain_errors: list[Floats]  # stacks of each stable sample's optimal gain, less the law's

    def objection(self, max_excess: float) -> Finding | None:
        """Why the law is refused, or None if it is not."""
        if self.unstable_share > MAX_UNSTABLE_SHARE and max_excess < np.inf:
            return Finding("stability-in-doubt", share=self.unstable_share)
        if self.bound > max_excess:
            return Finding("bound-above-limit", bound=self.bound, limit=max_excess)
        return None


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """A law around a plant or a stack of them. Its cost is J = trace(P · start).

    Measured states each start with a unit deviation. With outputs, J is the mean cost under the log's noise.
    """

    problem: Problem
    K: Floats
    start: Floats

    @classmethod
    def of(cls, law: Law, plant: StateSpace, weights: Floats, solver: Solver = lyapunov) -> "ClosedLoop":
        """`weights` are those on [y; u] at the samples."""
        (joint, K), C = law.around(plant), plant.weights_on_augmented(weights)
        if own_states := joint.n + plant.m - len(C):
            before_u = [len(C) - plant.m] * own_states
            C = np.insert(np.insert(C, before_u, 0, axis=0), before_u, 0, axis=1)
        start = joint.C.T @ (joint.C if plant.L is None else plant.noise @ joint.C / plant.dt)
        return cls(Problem(joint.steps / plant.dt, C, plant.dt, solver), K, start)

    def cost(self, P: Floats | None = None) -> Floats:
        """J for this cost matrix, by default the law's own. It is infinite where the loop is unstable."""
        P = self.problem.cost_matrix(self.K) if P is None else P
        return np.where(np.isfinite(P[..., 0, 0]), np.einsum("...ij,ij", P, self.start), np.inf)


def assess(law: Law, plant: Identified, cost: Cost, continuous_gain: Floats | None = None) -> Assessment:
    """The verdict on a law. If a continuous-time gain is offered beside it, the bound covers that too."""
    model, weights = plant.nominal, cost.over_period(plant.nominal)
    found = finish(assessing(law, plant, weights))
    if continuous_gain is not None:
        problems = Problem(plant.continuous_samples(), cost.matrix, 0.0)
        loops = ClosedLoop(problems, continuous_gain, np.eye(model.n))
        return replace(found, bound=max(found.bound, finish(_judged(loops, plant.inflation, None)).bound))
    if model.L is None:
        return found

    # No law can lower the sensor noise in y, so the excess is set against the rest of the cost.
    # The true optimum may be lower than the model's by as much as the excess.
    measured = float(ClosedLoop.of(law, model, weights).cost())
    avoidable, extra = cost.avoidable(model, measured), found.bound * measured
    least = max(avoidable - extra, avoidable / 2, LEAST_AVOIDABLE * measured, TINY)
    return replace(found, bound=extra / least + integral_share(model, extra / least))


def assessing(
    law: Law, plant: Posterior, weights: Floats, solver: Solver = lyapunov, batch: int | None = None
) -> Slices[Assessment]:
    """The heart of `assess`, a `batch` of samples at a time."""
    loops = ClosedLoop.of(law, plant.samples, weights, solver)
    yield
    return (yield from _judged(loops, plant.inflation, batch))


def integral_share(model: StateSpace, bound: float) -> float:
    """What a regulator's integral action may add to the cost. With outputs, the bound covers it."""
    if model.L is None:
        return _STATE_INTEGRAL_SHARE
    return float(np.clip(bound / _LOST_IN_BOUND, *_OUTPUT_SHARES))


def _judged(loops: ClosedLoop, inflation: float, batch: int | None) -> Slices[Assessment]:
    """The law's cost on each sample, against that sample's own optimum."""
    count, unstable = len(loops.problem.AB), 0
    rank = math.ceil(CONFIDENCE * (count - 1))  # of the sample that gives the bound
    excesses, changes = [], []
    for problem in loops.problem.batches(batch or count):
        if unstable >= count - rank:  # the bound is infinite, whatever the rest show
            break
        P = problem.cost_matrix(loops.K)
        if (stable := P[:, 0, 0] < np.inf).any():
            yield
            problem = problem if stable.all() else replace(problem, AB=problem.AB[stable])
            excess, K = yield from _excess(problem, P[stable], loops.start.ravel())
            excesses += excess.tolist()
            changes.append(K - loops.K)
        unstable += stable.tolist().count(False)
    bound = sorted(excesses)[rank] if rank < len(excesses) else np.inf
    changes = changes or [loops.K[None] + np.inf]
    return Assessment(max(inflation * bound, _ROUNDING), unstable / count, changes)


def _excess(problem: Problem, first: Floats, start: Floats) -> Slices[tuple[Floats, Floats]]:
    """J / J* − 1 and the optimal gain of each plant, by policy iteration from the law's cost matrix."""
    P, K = first, 0 * problem.AB[:, :, problem.n :].mT
    least = P.reshape(len(P), -1) @ start
    for _ in range(_MAX_ROUNDS):
        try:
            K = problem.greedy(P).K
        except np.linalg.LinAlgError:  # P is so large that R is lost beside it
            return np.full(len(P), 1 / _ROUNDING), K + np.inf
        improved = problem.cost_matrix(K)
        P = np.where(improved < np.inf, improved, P)  # one that rounding upsets keeps its last round
        before, least = least, P.reshape(len(P), -1) @ start
        yield
        if (least >= _SETTLED * before).all():
            break
    saving = (first - P).reshape(len(P), -1) @ start
    return saving / np.maximum(least, _ROUNDING * saving + TINY), K


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a gain does when it is held for the log's period."""

    stable: bool
    cost: float  # trace(P_K)
    excess_cost: float  # trace(P_K) / trace(P*) − 1, on the fitted plant
    excess_cost_bound: float  # the bound that a result would state, with this gain as its `K_sampled`
    margins: list[Margins]  # one for each input; none if the loop is unstable


def evaluate(gain: Gain, plant: Identified, cost: Cost, continuous_gain: Floats | None) -> Evaluation:
    model = plant.nominal
    loop = ClosedLoop.of(gain, model, cost.over_period(model))
    if (total := float(loop.cost())) == np.inf:
        return Evaluation(False, np.inf, np.inf, np.inf, [])
    best = optimum(loop.problem, loop.K)
    excess = max(total / float(loop.cost(best.P)) - 1, 0.0)
    bound = assess(gain, plant, cost, continuous_gain).bound
    return Evaluation(True, total, excess, bound, margins(gain, model))
