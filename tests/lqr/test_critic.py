"""The critic against SciPy's and python-control's solvers."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from benchmarks.plants import random_plant, sampled_optimum
from qpilot import StateSpace
from qpilot._critic import policy_iteration
from qpilot._critic.policy_iteration import Problem
from qpilot._findings import Refusal
from qpilot._linear.cost import Cost
from qpilot._linear.margins import loop_margins


def optimum(A, B, Q, R, N=None):
    cost = Cost.checked(Q, R, N, *np.shape(B))
    return policy_iteration.optimum(Problem(np.hstack([A, B]), cost.matrix, 0.0, time_scale=0.1))


def test_scalar_case_by_hand():
    # 2P − P² + 3 = 0 gives P = 3, and W = [[P + Q + 2PA, PB], [PB, R]].
    best = optimum([[1.0]], [[1.0]], 3, 1)
    assert_allclose(best.K, [[3]])
    assert_allclose(best.W, [[12, 3], [3, 1]])


@pytest.mark.parametrize("seed", range(12))
def test_unstable_plants_from_zero_gain_with_a_cross_weight(seed):
    rng = np.random.default_rng(seed)
    plant = random_plant(rng, 2 + seed % 6, 1 + seed % 3, growth=1.5)
    root = rng.standard_normal((plant.n + plant.m,) * 2)
    C, n = root @ root.T, plant.n
    Q, R, N = C[:n, :n], C[n:, n:], C[:n, n:]
    P = scipy.linalg.solve_continuous_are(plant.A, plant.B, Q, R, s=N)
    assert_allclose(optimum(plant.A, plant.B, Q, R, N).K, np.linalg.solve(R, plant.B.T @ P + N.T), rtol=1e-6)


@pytest.mark.parametrize("Q", [[0, 1], [0, 0]])
def test_an_unstable_mode_that_q_does_not_see_is_still_stabilised(Q):
    A, B = np.diag([2.0, -1.0]), np.ones((2, 1))
    P = scipy.linalg.solve_continuous_are(A, B, np.diag(Q), [[1]])
    assert_allclose(optimum(A, B, Q, 1).K, B.T @ P, atol=1e-9)


def test_an_unreachable_unstable_mode_is_refused():
    with pytest.raises(Refusal, match="unstabilisable"):
        optimum(np.diag([1.0, -1.0]), [[0.0], [1.0]], 1, 1)


@pytest.mark.parametrize("dt", [0.01, 0.7])
def test_the_sampled_gain_counts_the_cost_between_samples(dt):
    plant = random_plant(np.random.default_rng(1), 4, 2, growth=0.5)
    model = StateSpace.from_continuous(plant.A, plant.B, dt)
    problem = Problem.sampled(model, Cost.checked(1, 1, None, 4, 2).over_period(model))
    K, P = sampled_optimum(*plant.sampled(dt))
    best = policy_iteration.optimum(problem)
    assert_allclose(best.K, K, rtol=1e-7)
    assert_allclose(best.P, P, rtol=1e-7)


def test_the_cost_of_an_unstable_gain_is_infinite():
    problems = Problem(np.array([[[1.0, 1.0]], [[3.0, 1.0]]]), np.eye(2), 0.0)
    assert_allclose(problems.cost_matrix(np.array([[2.0]])).ravel(), [2.5, np.inf])


def test_margins_match_python_control():
    control = pytest.importorskip("control")
    F, G, C = random_plant(np.random.default_rng(3), 3, 1, growth=0.6).sampled(0.1)
    K = sampled_optimum(F, G, C)[0]
    (margins,) = loop_margins(F, G, K, 0.1)
    phases = control.stability_margins(control.ss(F, G, K, 0, 0.1), returnall=True, method="frd")[1]
    assert margins.phase == pytest.approx(np.abs(phases).min(), rel=0.01)
    for factor in (margins.gain_down, margins.gain_up):
        assert np.abs(np.linalg.eigvals(F - factor * G @ K)).max() == pytest.approx(1, abs=1e-4)
