"""`learn` and `solve` on tasks whose optimum a plain NumPy solver gives."""

import csv

import gymnasium as gym
import numpy as np
import pytest

import qpilot
from qpilot import MDP


def dense(env):
    """An environment's P as arrays, in which the chance of terminating is simply missing."""
    core = env.unwrapped
    P = np.zeros((len(core.P), len(core.P[0]), len(core.P)))
    R = np.zeros(P.shape[:2])
    for s, a in np.ndindex(R.shape):
        for chance, s_next, reward, terminated in core.P[s][a]:
            P[s, a, s_next] += chance * (not terminated)
            R[s, a] += chance * reward
    return P, R


def value_of(policy, P, R, gamma):
    states = np.arange(len(P))
    return np.linalg.solve(np.eye(len(P)) - gamma * P[states, policy], R[states, policy])


def optimal_q(P, R, gamma):
    Q = R
    for _ in range(30):  # policy iteration
        Q = R + gamma * P @ value_of(Q.argmax(1), P, R, gamma)
    return Q


def random_task(seed, states=20, actions=3):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(states, 0.1), (states, actions)), rng.normal(size=(states, actions))


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "Taxi-v4", "CliffWalkingSlippery-v1"])
def test_the_defaults_reach_the_optimum_that_solve_gives(name):
    env = gym.make(name)
    P, R = dense(env)
    start, Q = env.unwrapped.initial_state_distrib, optimal_q(P, R, 0.99)
    solution, result = qpilot.solve(name, 0.99), qpilot.learn(name, 500_000, seeds=3)

    assert solution.start_value == pytest.approx(start @ Q.max(1))
    np.testing.assert_allclose(solution.Q[start > 0], Q[start > 0], atol=1e-9)
    values = [start @ value_of(table.argmax(1), P, R, 0.99) for table in result.tables]
    assert values == pytest.approx([solution.start_value] * 3, rel=0.01)
    assert result.curves.values[:, -1] == pytest.approx(values, rel=1e-4)
    assert 0 < result.steps_to_optimal < 500_000


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_defaults_solve_random_tasks_at_any_scale(scale):
    P, R = random_task(int(np.log10(scale)) + 6)
    result = qpilot.learn((P, scale * R), 200_000, discount=0.9)
    np.testing.assert_allclose(result.Q / scale, optimal_q(P, R, 0.9), rtol=0.05, atol=0.1)
    assert value_of(result.policy, P, R, 0.9).mean() == pytest.approx(
        optimal_q(P, R, 0.9).max(1).mean(), rel=0.01
    )


def test_the_defaults_find_a_reward_that_random_actions_never_would():
    P = np.stack([np.eye(40)[np.zeros(40, int)], np.eye(40)[np.minimum(np.arange(1, 41), 39)]], axis=1)
    R = np.zeros((40, 2))
    R[:, 0], R[-1, 1] = 0.01, 1
    assert qpilot.learn(MDP(P, R, start=0), 20_000).policy.all()


def test_the_simulator_draws_outcomes_at_their_chances():
    chances = np.array([0, 0.02, 0.5, 0.08, 0.25, 0.15])
    result = qpilot.learn(MDP(np.tile(chances, (6, 1, 1)), np.ones(6), start=chances), 400_000, epsilon=0)
    np.testing.assert_allclose(result.visits[:, 0] / 400_000, chances, atol=0.003)
    assert result.visits[0, 0] == 0


def test_steps_to_optimal_is_where_the_policy_stays_near_the_optimum():
    result = qpilot.learn("FrozenLake-v1", 100_000, rng=3)
    curves = result.curves
    last_miss = np.flatnonzero(curves.values[0] < 0.99 * curves.optimum)[-1]
    assert result.steps_to_optimal == curves.steps[last_miss + 1]
    shorter = qpilot.learn("FrozenLake-v1", curves.steps[last_miss], rng=3)
    assert shorter.steps_to_optimal is None
    assert shorter.curves.values[0, -1] == pytest.approx(curves.values[0, last_miss], rel=1e-4)


def test_mean_return_is_the_chance_of_reaching_the_goal_in_time():
    result, (P, R) = qpilot.learn("FrozenLake-v1", 50_000), dense(gym.make("FrozenLake-v1"))
    value = np.zeros(16)
    for _ in range(100):
        value = (R + P @ value)[np.arange(16), result.policy]
    assert result.mean_return == pytest.approx(value[0])


@pytest.mark.parametrize("gamma", [0, 0.9, 0.999999])
def test_solve_is_exact_at_any_discount(gamma):
    P, R = random_task(0)
    np.testing.assert_allclose(qpilot.solve((P, R), gamma).Q, optimal_q(P, R, gamma), rtol=1e-8)


@pytest.mark.parametrize("gamma", [0.99, 0.999])
@pytest.mark.parametrize("name", ["Taxi-v4", "CliffWalkingSlippery-v1"])
def test_policies_that_go_round_in_circles_are_valued_exactly(name, gamma):
    env, result = gym.make(name), qpilot.learn(name, 5000, rng=5, discount=gamma)
    (P, R), policies = dense(env), result.learners[0].table.policies[: len(result.curves.steps) - 1]
    values = [env.unwrapped.initial_state_distrib @ value_of(policy, P, R, gamma) for policy in policies[::4]]
    assert result.curves.values[0, :-1:4] == pytest.approx(values, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "best"), [({"is_slippery": False}, 1), ({}, 14 / 17), ({"map_name": "8x8"}, 1)]
)
def test_with_no_discount_the_defaults_do_not_dawdle(options, best):
    result = qpilot.learn("FrozenLake-v1", 400_000, 3, discount=1, env_options=options)
    assert result.curves.values[:, -1] == pytest.approx([best] * 3, rel=0.01)


def test_with_no_discount_solve_gives_a_policy_that_arrives():
    assert qpilot.solve("CliffWalking-v1", 1).start_value == -13
    assert qpilot.solve("FrozenLake-v1", 1, env_options={"is_slippery": False}).mean_return == 1
    with pytest.raises(qpilot.NotLearned, match="do not settle"):
        qpilot.solve(([[[1.0]]], [1.0]), 1)


@pytest.mark.parametrize("choices", [{}, {"algorithm": "sarsa", "epsilon": 0.1}])
def test_a_seed_does_not_depend_on_threads_or_other_seeds(choices):
    many = qpilot.learn("Taxi-v4", 20_000, seeds=5, rng=7, threads=3, **choices).tables
    np.testing.assert_array_equal(
        many[:2], qpilot.learn("Taxi-v4", 20_000, seeds=2, rng=7, threads=1, **choices).tables
    )
    assert not np.array_equal(many[0], many[1])


def test_a_starting_table_is_used_and_left_alone():
    optimum = qpilot.solve("FrozenLake8x8-v1")
    initial = optimum.Q.copy()
    result = qpilot.learn("FrozenLake8x8-v1", 1000, initial=initial, learning_rate=0.001)
    assert result.mean_return == pytest.approx(optimum.mean_return, rel=0.02)
    np.testing.assert_array_equal(initial, optimum.Q)


def test_curves_are_saved_as_csv(tmp_path):
    result = qpilot.learn(MDP([[[0, 1]], [[0, 1]]], [3, 0]), 1234, seeds=2)
    result.save_curves(tmp_path / "curves.csv")
    rows = list(csv.DictReader((tmp_path / "curves.csv").read_text().splitlines()))
    assert len(rows) == 2 * len(result.curve()[2])
    assert rows[-1] == {
        "seed": "1",
        "step": "1234",
        "episodes": "1234",
        "training_return": "3.0",
        "start_value": "3.0",
    }


def corridor(length, slip=0.0):
    """Action 0 goes back one state. Action 1 goes on, unless it slips back, and earns 1000 at the far end."""
    back, on = np.eye(length)[np.maximum(np.arange(length) - 1, 0)], np.eye(length, k=1)
    R = np.zeros((length, 2, length))
    R[..., -1] = 1000
    return np.stack([back, slip * back + (1 - slip) * on], axis=1), R


def test_a_cost_for_each_step_does_not_hide_a_far_reward():
    P, R = corridor(50)
    P[:, 0] = np.eye(50)[0]
    R[1:] -= 0.1
    R[0, 1] -= 0.1  # so only staying at the start is free
    assert qpilot.learn(MDP(P, R, start=0, terminal=[49]), seeds=3).policies[:, :49].all()


@pytest.mark.parametrize(("length", "slip", "lure"), [(60, 0.4, 0.005), (300, 0.3, 0)])
def test_arrays_with_no_time_limit_are_explored_to_their_slowest_state(length, slip, lure):
    P, R = corridor(length, slip)
    R[0, 0] = lure
    result = qpilot.learn(MDP(P, R, start=0, terminal=[length - 1]), seeds=3)
    assert result.policies[:, : length - 1].mean() > 0.98
    assert result.steps_to_optimal
    assert result.mean_return == pytest.approx(1000, rel=0.02)


def test_an_environment_with_a_trap_and_no_time_limit_is_started_again():
    class Trap(gym.Env):
        """In state 0, action 0 earns 1, and action 1 falls into state 1 for ever."""

        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.state = 0
            return 0, {}

        def step(self, action):
            self.state |= action
            return self.state, 1 - self.state, False, False, {}

    result = qpilot.learn(Trap(), 120_000, seeds=4)
    np.testing.assert_allclose(result.tables[:, 0], [[100, 0]] * 4, atol=1e-3)
    assert result.mean_return == 1000
