"""The steady Kalman predictor, against SciPy's Riccati solver and a formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are

from qpilot._findings import Refusal
from qpilot._linear.kalman import steady_predictor


@pytest.mark.parametrize("size", [1e-6, 1, 1e3])
def test_it_solves_riccatis_equation(size):
    rng = np.random.default_rng(0)
    F, C, B = (rng.standard_normal(shape) for shape in ((5, 5), (2, 5), (5, 1)))
    W, V = size * B @ B.T, np.diag([1, 0.1])
    P = solve_discrete_are(F.T, C.T, W, V)
    L, noise = steady_predictor(F, C, W, V)
    assert_allclose(noise, C @ P @ C.T + V, rtol=1e-6)
    assert_allclose(L, F @ P @ C.T @ np.linalg.inv(noise), rtol=1e-6)


def test_a_very_slow_random_walk_has_the_root_of_its_variance_as_gain():
    one = np.eye(1)
    assert steady_predictor(one, one, 1e-16 * one, one)[0] == pytest.approx(1e-8, rel=1e-6)


def test_a_growing_mode_that_no_sensor_shows_is_refused():
    with pytest.raises(Refusal):
        steady_predictor(np.diag([0.5, 1.1]), np.eye(1, 2), np.eye(2), np.eye(1))
