"""The repaired actor and critic, against SciPy's Riccati solvers."""

import control
import numpy as np
import pytest

import qpilot
from benchmarks.bench_actor_critic import Loop, engine
from benchmarks.plants import Plant, load_plants, random_plant, sampled_optimum

PENDULUM = Plant("pendulum", np.array([[0.0, 1], [9.8, 0]]), np.array([[0.0], [1]]))
SPRING = Plant("spring", np.array([[0.0, 1], [-1, -0.5]]), np.array([[0.0], [1]]))


def test_the_engine_is_learned_in_ten_seconds():
    loop = engine(0)
    loop.run(200)
    assert loop.excess() < 1e-5
    result = loop.agent.result()
    assert result.run.method == "actor-critic"
    np.testing.assert_array_equal(result.K_sampled, loop.agent.K)


def test_the_command_accepts_the_engines_gain(cli):
    assert cli("online", "engine", "--method", "actor-critic").status == 0


def test_the_public_plants_are_learned_from_no_gain(data):
    loops = [Loop(plant, 0) for plant in load_plants(data, max_states=11)]
    for loop in loops:
        loop.run(2000)
    assert sum(loop.excess() < 1e-4 for loop in loops) >= 13


def test_a_run_that_is_too_short_is_doubted():
    loop = engine(0)
    loop.run(40)
    with pytest.raises(qpilot.NotLearned, match="Run for longer"):
        loop.agent.result()


@pytest.mark.parametrize("seed", range(3))
def test_a_discrete_cost_gives_the_gain_and_the_value_of_dlqr(seed):
    F, G, _ = random_plant(np.random.default_rng(seed), 3, 2, growth=0.5).sampled()
    Q, R, N = np.diag([1, 2, 3]), np.diag([1, 2]), np.full((3, 2), 0.2)
    result = qpilot.run_online(control.ss(F, G, np.eye(3), 0, 0.1), Q, R, N, method="actor-critic")
    K, S, _ = control.dlqr(F, G, Q, R, N)
    np.testing.assert_allclose(result.K, K, atol=1e-8)
    np.testing.assert_allclose(result.P, S, atol=1e-7)


def test_a_longer_interval_gives_the_best_gain_to_hold_that_long():
    loop = Loop(PENDULUM, 0, 0.01, interval=0.1)
    loop.run(2000)
    np.testing.assert_allclose(loop.agent.K, sampled_optimum(*PENDULUM.sampled(0.1))[0], rtol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"discrete": True, "N": [[0.3], [0.2]]}])
def test_it_learns_the_input_that_holds_a_setpoint_within_limits(settings):
    loop = Loop(SPRING, 0, 0.05, setpoint=[2, 0], u_limits=(-1, 2.5), probe_duration=20, **settings)
    _, u = loop.run(1500)
    assert (u.min() >= -1, u.max()) == (True, 2.5)
    np.testing.assert_allclose(loop.agent.u_op, [2], rtol=1e-6)
    np.testing.assert_allclose(loop.x, [2, 0], atol=1e-5)


def test_resets_missing_readings_and_overrides_leave_the_gain_exact():
    F, G, _ = SPRING.sampled(0.05)
    agent, rng = (
        qpilot.OnlineLQR(np.eye(2), 1, 0.05, 1, method="actor-critic", discrete=True),
        np.random.default_rng(0),
    )
    x, u = np.zeros(2), None
    for k in range(600):
        if k % 23 == 0:
            agent.reset()
            x = rng.standard_normal(2)
        reading = None if k % 17 == 0 else [x[0], np.inf] if k % 29 == 0 else x
        u = agent.step(reading, applied=u).clip(-0.3, 0.3)
        x = F @ x + G @ u
    np.testing.assert_allclose(agent.K, control.dlqr(F, G, np.eye(2), 1)[0], rtol=1e-8)


def test_it_falls_back_before_the_states_limits():
    loop = Loop(PENDULUM, 0, 0.02, probe=20, x_limits=([-0.1, -0.5], [0.1, 0.5]), K0=[[20, 6]])
    x, _ = loop.run(2000)
    assert (abs(x) < [0.1, 0.5]).all()
    assert "fallback" in [event.kind for event in loop.agent.events]
    assert loop.agent.result().excess_cost < 1e-5


def test_sensor_noise_leaves_the_gain_near_the_optimum():
    loop = Loop(SPRING, 0, 0.05, noise=0.03)
    loop.run(5000)
    assert loop.excess() < 3e-3
    assert not loop.agent.u_op.any()


def test_a_plant_that_nothing_stirs_keeps_its_gain():
    loop = Loop(SPRING, 0, probe=0, K0=[[1, 1]])
    loop.run(200)
    np.testing.assert_array_equal(loop.agent.K, [[1, 1]])


@pytest.mark.parametrize("samples", [5, 31, 200])
def test_a_loaded_agent_goes_on_exactly(samples, tmp_path):
    loops = [Loop(PENDULUM, 0, 0.02, noise=1e-4, interval=0.04, setpoint=[0.1, 0]) for _ in range(2)]
    for loop in loops:
        loop.run(samples)
    loops[1].agent.save(tmp_path / "agent.qpilot")
    loops[1].agent = qpilot.load(tmp_path / "agent.qpilot")
    np.testing.assert_array_equal(*(loop.run(200)[1] for loop in loops))


def test_the_defaults_follow_the_period():
    fast = Plant("fast", 1000 * PENDULUM.A, 1000 * PENDULUM.B)
    slow, quick = Loop(PENDULUM, 0, 0.02), Loop(fast, 0, 0.02 / 1000)
    np.testing.assert_allclose(slow.run(100)[1], quick.run(100)[1], rtol=1e-4, atol=1e-6)


def test_too_many_signals_are_refused():
    with pytest.raises(qpilot.InputError, match="at most 20 states and inputs"):
        qpilot.OnlineLQR(np.eye(20), 1, 0.1, probe=1, method="actor-critic")
