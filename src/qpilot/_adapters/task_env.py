"""A task's arrays as a Gymnasium environment, in which a policy can be played."""

from typing import Any

import gymnasium as gym

from qpilot._tabular.task import Task


class TaskEnv(gym.Env[Any, Any]):
    def __init__(self, task: Task) -> None:
        self._task, self._state = task, 0
        self.observation_space, self.action_space = map(gym.spaces.Discrete, task.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._draw(self._task.start)
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        task = self._task
        outcome = self._state, action, self._draw(task.probability[self._state, action])
        self._state = int(task.next_state[outcome])
        return self._state, float(task.reward[outcome]), bool(task.terminated[outcome]), False, self._info()

    def _draw(self, chances: Any) -> int:
        total = chances.cumsum()
        return int(total.searchsorted(self.np_random.random() * total[-1], "right"))

    def _info(self) -> dict[str, Any]:
        return {} if self._task.allowed is None else {"action_mask": self._task.allowed[self._state]}
