import pytest

SHOP = """
import gymnasium as gym
from demand import MOST

print("the shop opens")


class Shop(gym.Env):
    '''Each action orders so many, at a cost of 1 each. Up to MOST are sold.'''

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(4)

    def __init__(self, price=2.0, fails_at=None):
        self.price, self.fails_at, self.steps = price, fails_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, order):
        self.steps += 1
        if self.steps == self.fails_at:
            raise ConnectionError("the till is down")
        return int(self.np_random.integers(3)), self.price * min(order, MOST) - order, False, False, {}


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


if "Shop-v0" not in gym.registry:
    gym.register("Shop-v0", "shop:Shop", max_episode_steps=10)
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A working folder with the user's own environment. At a price p > 1, a step can earn 2 (p − 1)."""
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "demand.py").write_text("MOST = 2\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path
