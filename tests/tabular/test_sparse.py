"""Tables that store only the states seen."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import qpilot


class Walk(gym.Env):
    """A random walk on a ring of 1,500 places, told in words and in a number too large to count up to."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Tuple([spaces.Text(4), spaces.Discrete(10**15)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(1500))
        return self.shown(), {}

    def step(self, action):
        reward = float(action == self.place % 2)
        self.place = (self.place + int(self.np_random.integers(1, 40))) % 1500
        return self.shown(), reward, bool(self.np_random.random() < 0.2), False, {}

    def shown(self):
        return ("even", "odd")[self.place % 2], self.place * 10**11


def numbered_walk():
    space = spaces.Discrete(1500)
    return gym.wrappers.TransformObservation(Walk(), lambda shown: shown[1] // 10**11, space)


@pytest.mark.parametrize(
    "choices",
    [{}, {"initial": 2.0}, {"algorithm": "double-q"}, {"algorithm": "q-lambda"}, {"algorithm": "sarsa"}],
)
def test_a_growing_table_learns_what_a_full_one_does(choices, tmp_path):
    full = qpilot.learn(numbered_walk(), 4000, 2, **choices)
    qpilot.learn(Walk(), 1500, 2, **choices).save(tmp_path / "half")
    grown = qpilot.learn(Walk(), 4000, resume=tmp_path / "half")
    rows = [grown.state((("even", "odd")[place % 2], place * 10**11)) for place in range(1500)]
    np.testing.assert_array_equal(grown.tables[:, rows], full.tables)
    np.testing.assert_array_equal(grown.returns, full.returns)


def test_an_unseen_state_has_row_0_and_an_impossible_one_is_refused():
    result = qpilot.learn(Walk(), 50)
    assert result.state(("new", 0)) == result.state(("odd", 7)) == result.visits[0].sum() == 0
    assert result.act(("new", 0), mask=[0, 1]) == 1
    for observation in ("odd", -1), ("odd", 0.5), (1, 1), ("odd",):
        with pytest.raises(qpilot.InputError, match="not in the observation space"):
            result.act(observation)


def test_bins_may_be_sparse_and_a_sparse_table_may_start_another_run():
    full, sparse = (qpilot.learn("CartPole-v1", 1500, sparse=flag) for flag in (False, True))
    assert sparse.mean_return == full.mean_return
    assert len(sparse.Q) < 1000
    again = qpilot.learn("CartPole-v1", 1, sparse=True, initial=sparse, learning_rate=0)
    assert again.state(np.zeros(4)) == sparse.state(np.zeros(4)) > 0


def test_states_that_never_recur_are_not_presented_as_learned():
    with pytest.raises(qpilot.NotLearned, match="hardly any was seen twice"):
        qpilot.learn("CartPole-v1", 1000, bins=10_000, sparse=True)


def test_minigrid_needs_no_code_from_the_user(cli, tmp_path):
    pytest.importorskip("minigrid")
    task = "minigrid:MiniGrid-DoorKey-5x5-v0", "--wrappers", "minigrid.wrappers:FullyObsWrapper"
    assert cli("train", *task, "--steps", 6000, "--out", tmp_path / "run", "--json").json["mean_return"] > 0.9
    assert cli("play", tmp_path / "run", "--episodes", 20, "--json").json["mean_return"] > 0.9
