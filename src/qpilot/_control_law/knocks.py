"""An observer that also expects knocks, which the log may never have shown.

The best observer for a log's noise trusts its model wherever that log was calm, and so is slow to see a blow to a
pole. Here the state gets further noise, in every direction in which the inputs move it:

    x[k+1] = F x + G u + L e + w        cov w = size · X,  where X sums x x' after a pulse of each input
"""

from dataclasses import replace

import numpy as np

from qpilot._critic.policy_iteration import Problem, lyapunov, optimum
from qpilot._identify.identified import Identified
from qpilot._types import Floats

SIZES = tuple(10 ** np.arange(4, -0.25, -0.5))  # what w adds to the variance of y, over that of e


def movements(plant: Identified, K: Floats) -> Floats:
    """X on the augmented state, in the loop u = −K s."""
    model = plant.nominal.without_lag().augmented()
    pulses = model.G * plant.u_spread
    return lyapunov((model.F - model.G @ K - np.eye(model.n)).T, pulses @ pulses.T)


def expecting_knocks(plant: Identified, X: Floats, size: float) -> Identified:
    """The same plant in the innovations form, with the L and the noise of Kalman's filter for e and w together."""
    model = plant.nominal
    assert model.L is not None
    X, root = X[: model.n, : model.n], np.linalg.cholesky(model.noise)
    C = np.linalg.solve(root, model.C)  # to outputs whose e is white, with unit variance
    A = model.F - model.L @ model.C  # With y fed back through L, only w drives the error.
    noise = np.eye(model.n + model.p)
    noise[: model.n, : model.n] = size * X / np.trace(C @ X @ C.T)
    dual = Problem(np.hstack([A.T - np.eye(model.n), C.T]), noise, 1.0)  # the dual of control
    best = optimum(dual, np.zeros((model.p, model.n)))
    L, surprise = model.L + np.linalg.solve(root.T, best.K).T, model.noise + model.C @ best.P @ model.C.T
    return replace(plant, nominal=replace(model, L=L, noise=surprise))
