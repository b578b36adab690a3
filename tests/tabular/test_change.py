"""The default learner when the world changes, and when it only seems to."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.bench_tabular_change import USUAL, changes, goals
from qpilot import QAgent, learn


@pytest.mark.parametrize("name", ["the gap in a wall moves", "a shortcut opens", "the goal moves"])
def test_after_a_change_the_default_reaches_as_many_goals_as_the_textbook(name):
    assert goals(changes()[name], 1, {}) >= goals(changes()[name], 1, USUAL)


@pytest.mark.parametrize(
    ("before", "after", "mean"),
    [
        (lambda rng: 1.0, lambda rng: 0.3, 0.3),
        (lambda rng: rng.normal(5), lambda rng: rng.normal(2), 2),
        (lambda rng: rng.random() < 0.7, lambda rng: rng.random() < 0.3, 0.3),
    ],
)
def test_a_reward_that_changes_is_learned_afresh(before, after, mean):
    agent, rng = QAgent(1, 1), np.random.default_rng(0)
    for reward, steps in (before, 20_000), (after, 2_000):
        for _ in range(steps):
            agent.update(0, 0, reward(rng), 0, True)
    assert agent.Q[0, 0] == pytest.approx(mean, rel=0.1)


@pytest.mark.parametrize("outcomes", [2, 10, 300])
def test_chance_is_not_taken_for_change(outcomes):
    rng = np.random.default_rng(outcomes)
    states, rewards = rng.zipf(1.5, 50_000) % outcomes, rng.standard_t(2, 50_000)
    agent = QAgent(outcomes, 1, discount=0)
    for state, reward in zip(states.tolist(), rewards.tolist(), strict=True):
        agent.update(0, 0, reward, state, False)
    assert agent.Q[0, 0] == pytest.approx(rewards.mean(), rel=1e-9)


def test_coarse_bins_are_not_taken_for_change():
    learner = learn("CartPole-v1", 10_000, bins=3).learners[0]
    assert (learner.aids.pairs["count"] == learner.table.visits).all()


def test_real_numbers_with_no_chance_in_them_may_still_change():
    class Lever(gym.Env):
        observation_space, action_space, steps = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(20), 0

        def reset(self, *, seed=None, options=None):
            return np.float32([0.5]), {}

        def step(self, action):
            self.steps += 1
            return (
                np.float32([0.5]),
                1.0 if action == 1 else 5.0 * (action == 0 and self.steps < 3000),
                True,
                False,
                {},
            )

    assert learn(Lever(), 4000, sparse=False).act([0.5]) == 1


def test_a_rare_prize_is_still_found_where_all_else_is_certain():
    agent, rng = QAgent(1, 2), np.random.default_rng(0)
    for luck in rng.random(100_000).tolist():
        a = agent.act(0)
        agent.update(0, a, 100.0 * (luck < 0.02) if a else 1.0, 0, True)
    assert agent.policy[0] == 1
