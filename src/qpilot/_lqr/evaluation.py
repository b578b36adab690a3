"""The cost and the margins of a given gain, on the plant that the data imply."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qpilot._lqr import checks, critic
from qpilot._lqr.control.margins import Margins, loop_margins
from qpilot._lqr.cost import Cost
from qpilot._lqr.fit import Fit
from qpilot._lqr.verdict import judge
from qpilot._types import Floats


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a gain does when it is held for the log's period."""

    stable: bool
    cost: float  # trace(P_K)
    excess_cost: float  # trace(P_K) / trace(P*) − 1, on the fitted plant
    excess_cost_bound: float  # its 95% upper bound, over the plants that fit the data
    margins: list[Margins]  # one for each input; none if the loop is unstable


def evaluate(fit: Fit, cost: Cost, K: ArrayLike) -> Evaluation:
    model = fit.model
    sampled = model.sampled_problem(cost)
    problem = fit.timing.extend(sampled)
    seen = model.n + sum(fit.timing.delay) * (checks.numbers("K", K).size > model.m * model.n)
    gain = np.pad(checks.matrix("K", K, (model.m, seen)), ((0, 0), (0, problem.n - seen)))
    start: Floats = np.diag(np.arange(problem.n) < model.n).astype(float)

    total = float(np.diag(critic.cost_matrix(problem, gain))[: model.n].sum())
    if total == np.inf:
        return Evaluation(False, np.inf, np.inf, np.inf, [])
    least = float((critic.converge(problem, gain)[-1].P * start).sum())
    plausible = fit.timing.extend(replace(sampled, AB=sampled.AB + fit.errors / model.dt))
    F, G = np.split(np.eye(*problem.AB.shape) + model.dt * problem.AB, [problem.n], axis=1)
    bound = fit.caution * judge(plausible, gain, start).bound
    return Evaluation(True, total, max(total / least - 1, 0.0), bound, loop_margins(F, G, gain, model.dt))
