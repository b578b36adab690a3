"""The paper's laws."""

from math import exp

import control
import numpy as np
import pytest

import qpilot
from benchmarks.plants import Plant, sampled_optimum

SCALAR = Plant("scalar", np.array([[-1.0]]), np.array([[1.0]]))
RATES = {"method": "gradient", "critic_rate": 2, "actor_rate": 0.5, "interval": 1}


def weights(agent):
    history = agent.conclude().run.history
    return history.W[-1], history.K[-1, 0, 0]


def test_one_step_of_the_probed_reading_by_hand():
    agent = qpilot.OnlineLQR(1, 1, 1, probe=0, **RATES)
    agent.step(0)
    agent.step(1, applied=1)
    agent.step(2, applied=1)
    # z goes from (1, 1) to (2, 1), so σ = (4 − 1, 2 − 1, 1 − 1) for (x², xu, u²), and σ·σ = 10.
    # With w = (1, 0, 1) and ∫r = (1 + 4)/2 + 1, e = 3 + 3.5. It decays at the rate 2·10/11².
    move = -6.5 * (1 - exp(-20 / 121)) / 10
    W, K = weights(agent)
    np.testing.assert_allclose(W, [[1 + 3 * move, move / 2], [move / 2, 1]])
    assert K == 0

    # The actor's error is (0 − W_ux/W_uu)·x, and at x = 3 it decays at the rate 0.5·9.
    agent.step(3, applied=1)
    assert weights(agent)[1] == pytest.approx(move / 2 * (1 - exp(-4.5)))


def test_one_step_of_the_greedy_reading_by_hand():
    agent = qpilot.OnlineLQR(1, 1, 1, probe=0, K0=1, reading="greedy", **RATES)
    agent.step(2)
    agent.step(1, applied=1)
    # z goes from (2, 1) to (1, −1), so σ = (−3, −3, 0). With w = (2, 2, 1) and ∫r = 3.5, e = −12 + 3.5.
    move = 8.5 * (1 - exp(-2 * 18 / 19**2)) / 18
    np.testing.assert_allclose(weights(agent)[0], [[2 - 3 * move, 1 - 1.5 * move], [1 - 1.5 * move, 1]])


def test_the_greedy_reading_finds_a_scalar_plants_optimum():
    settings = {"reading": "greedy", "probe": 5, "probe_kind": "white", "dt": 0.01, "duration": 3000}
    result = qpilot.run_online(control.ss(-1, 1, 1, 0), method="gradient", **settings)
    np.testing.assert_allclose(result.K_sampled, sampled_optimum(*SCALAR.sampled(0.05))[0], rtol=0.01)
    assert result.run.weight_errors()[0][-1] < 0.01
    assert result.summary()["time_to_optimal"] < 3000


@pytest.mark.parametrize("reading", ["probed", "greedy"])
def test_on_the_engine_it_says_that_it_has_not_converged(reading, cli):
    done = cli("online", "engine", "--method", "gradient", "--reading", reading, "--probe-duration", 10)
    assert done.status == 3
    assert "have not converged" in done.err
    assert "optimum" not in done.out


@pytest.mark.parametrize("reading", ["probed", "greedy"])
def test_the_compiled_simulation_equals_the_users_loop(reading):
    settings = {
        "method": "gradient",
        "reading": reading,
        "u_limits": (-1, 1),
        "probe": 2,
        "probe_duration": 3,
    }
    with pytest.raises(qpilot.NotLearned) as refusal:
        qpilot.run_online(control.ss(-1, 1, 1, 0), dt=0.01, duration=8, x0=2, **settings)
    F, G, _ = SCALAR.sampled(0.01)
    agent, x = qpilot.OnlineLQR(1, 1, 0.01, **settings), np.array([2.0])
    for _ in range(800):
        x = F @ x + G @ agent.step(x)
    np.testing.assert_allclose(refusal.value.result.history.W[-1], weights(agent)[0], rtol=1e-9)
    np.testing.assert_allclose(refusal.value.result.K_sampled, agent.K, rtol=1e-9)


def test_a_run_that_diverges_says_so_and_keeps_its_figures():
    with pytest.raises(qpilot.NotLearned, match="diverged") as refusal:
        qpilot.run_online(control.ss(5, 1e-3, 1, 0), method="gradient", u_limits=(-1, 1), duration=100)
    figures = refusal.value.result.summary()
    assert figures["diverged"]
    assert figures["time_to_optimal"] is None
