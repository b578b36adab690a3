"""Spaces, masks and endings, and the choice between the simulator and env.step."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv

import qpilot


class Echo(gym.Env):
    """Shows a random observation, and pays 1 for the action that `wanted` makes of it."""

    def __init__(self, observation_space, action_space=None, wanted=lambda observation: observation):
        self.observation_space, self.action_space, self.wanted = (
            observation_space,
            action_space or observation_space,
            wanted,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        flat = [spaces.flatten(self.action_space, one) for one in (action, self.wanted(self.shown))]
        return self.shown, float(np.array_equal(*flat)), True, False, {}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        spaces.MultiDiscrete([[2, 1], [1, 3]]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (1,), np.int32),
        spaces.Tuple([spaces.Discrete(2, start=1), spaces.Discrete(3)]),
        spaces.Dict(b=spaces.MultiBinary(2), a=spaces.Tuple([spaces.Discrete(2)])),
    ],
    ids=str,
)
def test_every_finite_space_serves_for_states_and_actions(space, tmp_path):
    qpilot.learn(Echo(space), 800).save(tmp_path / "result")
    result = qpilot.load(tmp_path / "result")
    assert result.mean_return == 1
    for observation in [space.sample() for _ in range(10)]:
        assert np.array_equal(
            spaces.flatten(space, result.act(observation)), spaces.flatten(space, observation)
        )


@pytest.mark.parametrize("bound", [1, np.inf, np.finfo(np.float32).max])
def test_a_box_is_cut_up_whatever_its_bounds(bound):
    env = Echo(spaces.Box(-bound, bound, (1,)), spaces.Discrete(2), lambda x: int(x[0] > 0))
    if bound > 1:
        env.observation_space.sample = lambda: 1e-3 * env.np_random.normal(size=1).astype(np.float32)
    result = qpilot.learn(env, 3000, sparse=False)
    assert result.mean_return == 1
    assert [result.act([x]) for x in (-np.inf, -1e30, 1e30, np.inf)] == [0, 0, 1, 1]
    assert len({result.state([x]) for x in np.linspace(-1, 1, 9) * (1 if bound == 1 else 1e-3)}) == 9


def test_the_user_may_place_the_bins():
    space = spaces.Dict(x=spaces.Box(0, 1, (2,)), side=spaces.Discrete(2))
    env = Echo(space, spaces.Discrete(2), lambda seen: int(seen["x"][0] > 0.3) ^ int(seen["side"]))
    result = qpilot.learn(env, 500, bins=[[0.3], 1])
    assert (result.Q.shape, result.mean_return) == ((4, 2), 1)


class Gate(gym.Env):
    """Two steps. In the second, action 1 pays 10, but the mask allows it only now and then."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, chance):
        self.chance = chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.mask = 0, np.array([1, 0], np.int8)
        return 0, self.info()

    def step(self, action):
        assert self.mask[action]
        self.state += 1
        self.mask = np.array(
            [self.state == 1, self.state == 1 and self.np_random.random() < self.chance], np.int8
        )
        return 1, 10.0 * action - 1, self.state == 2, False, self.info()

    def info(self):
        return {"action_mask": self.mask}


class GateWithMethod(Gate):
    def info(self):
        return {}

    def action_masks(self):
        return self.mask.astype(bool)


@pytest.mark.parametrize("chance", [0, 0.3])
@pytest.mark.parametrize("algorithm", ["q-learning", "double-q", "sarsa", "expected-sarsa", "q-lambda"])
def test_masks_bind_the_choice_and_the_target(algorithm, chance):
    result = qpilot.learn(
        Gate(chance), 8000, discount=1, algorithm=algorithm, epsilon=0.05 if "sarsa" in algorithm else None
    )
    assert result.Q[0, 0] == pytest.approx(-2 + 10 * chance, abs=3 * chance + 1e-3)
    assert result.Q[0].argmax() == result.act(0) == result.act(1, mask=[1, 0]) == 0


def test_masks_may_come_from_a_method():
    assert qpilot.learn(GateWithMethod(0), 100, discount=1).Q[0, 0] == -2


def test_a_compound_action_is_masked_part_by_part():
    class Masked(Echo):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}

    result = qpilot.learn(
        Masked(spaces.Discrete(1), spaces.MultiDiscrete([2, 3]), lambda _: np.array([1, 2])), 200
    )
    assert np.flatnonzero(result.visits).tolist() == [3, 5]


@pytest.mark.parametrize(
    ("space", "mask", "best"),
    [
        (
            spaces.MultiDiscrete([2, 2]),
            np.array([1, 0, 1, 1], bool),
            [0, 1],
        ),  # as long as the four combinations
        (spaces.MultiDiscrete([3, 3]), [True, False, False, True, True, False], [0, 1]),
        (spaces.MultiDiscrete([2, 3]), [[1, 1], [1, 0, 0]], [1, 0]),
        (spaces.MultiDiscrete([2, 3]), np.array([1, 1, 0, 0, 0, 0]), [0, 1]),  # one for each combination
        (spaces.MultiBinary(2), [1, 0, 1, 1], [0, 1]),
        (spaces.MultiBinary(3), np.int8([0, 2, 1]), [0, 1, 1]),
    ],
)
def test_a_mask_may_join_its_parts_end_to_end(space, mask, best):
    class Masked(Echo):
        def action_masks(self):
            return mask

        def step(self, action):
            assert (action <= best).all()
            return 0, float(action.sum()), True, False, {}

    result = qpilot.learn(Masked(spaces.Discrete(1), space), 100)
    assert result.act(0).tolist() == result.act(0, mask).tolist() == best


def test_the_simulator_obeys_the_taxis_mask():
    core = gym.make("Taxi-v4").unwrapped
    allowed = np.array([core.action_mask(s) for s in range(500)], bool)
    assert not qpilot.learn("Taxi-v4", 50_000, epsilon=1).visits[~allowed].any()


@pytest.mark.parametrize("choices", [{}, {"learning_rate": 0.5}])
def test_truncation_is_not_termination(choices):
    class Endless(Echo):
        def step(self, action):
            return 0, 1.0, False, False, {}

    for task in Endless(spaces.Discrete(1)), ([[[1]]], [1]):
        result = qpilot.learn(task, 1000, discount=0.9, time_limit=2, **choices)
        assert (result.Q[0, 0], result.mean_return) == pytest.approx((10, 2))


class Generous(FrozenLakeEnv):
    def step(self, action):
        state, _, *rest = super().step(action)
        return state, 1, *rest


def patched():
    env = gym.make("FrozenLake-v1")
    env.unwrapped.step = lambda action: (0, 1, True, False, {})
    return env


@pytest.mark.parametrize(
    ("make", "compiled", "solvable"),
    [
        (lambda: gym.make("FrozenLake-v1", desc=["SF", "HG"]), True, True),
        (lambda: gym.make("Taxi-v4", is_rainy=True), True, True),
        (FrozenLakeEnv, True, True),
        (lambda: gym.wrappers.RecordEpisodeStatistics(gym.make("FrozenLake-v1")), False, True),
        (lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda r: -r), False, False),
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), False, False),
        (Generous, False, False),
        (patched, False, False),
    ],
)
def test_the_simulator_and_the_solver_serve_only_where_p_tells_the_whole_story(make, compiled, solvable):
    result = qpilot.learn(make(), 200)
    assert (result.compiled, result.curves.optimum is not None) == (compiled, solvable)
    if not solvable:
        with pytest.raises(qpilot.InputError, match="P"):
            qpilot.solve(make())


def test_both_routes_learn_the_same_table():
    options = {"id": "FrozenLake-v1", "is_slippery": False, "max_episode_steps": 20}
    envs = gym.make(**options), gym.Wrapper(gym.make(**options))
    simulated, stepped = (qpilot.learn(env, 30_000, learning_rate=1, epsilon=1) for env in envs)
    assert (simulated.compiled, stepped.compiled) == (True, False)
    np.testing.assert_array_equal(simulated.Q, stepped.Q)
    assert stepped.Q.max() == stepped.mean_return == 1


def test_the_defaults_balance_the_cart_pole_for_longer_than_chance():
    assert qpilot.learn("CartPole-v1", 60_000, sparse=False).mean_return > 150  # random actions last 22 steps
