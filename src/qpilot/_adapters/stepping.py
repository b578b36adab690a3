"""Run an environment through its own `step`: to learn, with the simulator's compiled rules, and to play."""

import math
import random
from array import array
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache, reduce
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from qpilot._errors import InputError
from qpilot._tabular.coding import Bins, Coding, Integers, Product, numbered, state_of
from qpilot._tabular.kernels import (
    ACTION,
    NEXT_STATE,
    REFUSED,
    REQUEST,
    REWARD,
    STATE,
    TERMINATED,
    TRUNCATED,
    UPDATE_AND_ACT,
)
from qpilot._tabular.learner import Learner
from qpilot._tabular.mailbox import Mailbox, checked_mask
from qpilot._tabular.result import Bookmark

TRIAL_EPISODES = 10  # at least; a trial of the greedy policy otherwise takes a tenth of the steps learned


class Numbered:
    """An environment, seen as numbered states and actions."""

    def __init__(
        self, env: gym.Env[Any, Any], observations: Coding | None, actions: Integers | Product
    ) -> None:
        self.env = env
        self.actions = [actions.value(a) for a in range(actions.size)]
        is_mutable = not isinstance(self.actions[0], int)
        self.step: Callable[[Any], Any] = (
            (lambda action: env.step(deepcopy(action))) if is_mutable else env.step
        )
        self._index = _indexer(observations) if observations else lambda observation: 0
        is_own_number = observations and observations == numbered(observations.size)
        self.encode = None if is_own_number else self._index
        self.find_mask = _mask_finder(env, is_mutable)  # None if it is info["action_mask"], as it is

    def read(self, outcome: Any, length: int) -> tuple[int, Any]:
        """The state and its action mask, or None, from the 2 values of a reset or the 5 of a step."""
        if not (
            isinstance(outcome, tuple | list) and len(outcome) == length and isinstance(outcome[-1], dict)
        ):
            raise InputError(
                "reset must return (observation, info) and step (observation, reward, terminated, truncated, "
                f"info), where info is a dict. The environment returned {outcome!r}."
            )
        observation, info = outcome[0], outcome[-1]
        state = state_of(self._index, observation)
        return state, self.find_mask(observation, info) if self.find_mask else info.get("action_mask")

    def play(
        self, seed: int, choose: Callable[[int, Any], int], horizon: int
    ) -> Iterator[tuple[Any, float | None]]:
        """Yield each step's observation, and with an episode's last step its return."""
        state, mask = self.read(self.env.reset(seed=seed), 2)
        while True:
            earned = 0.0
            for age in range(1, horizon + 1):
                state, mask = self.read(outcome := self.step(self.actions[choose(state, mask)]), 5)
                observation, reward, terminated, truncated, _ = outcome
                earned += float(reward)
                ended = terminated or truncated or age == horizon
                yield observation, earned if ended else None
                if ended:
                    break
            state, mask = self.read(self.env.reset(), 2)

    def survey(self, steps: int) -> list[Any]:
        """The observations that random actions lead to, the same for every seed."""
        rng, count = random.Random(0), len(self.actions)

        def choose(state: int, mask: Any) -> int:
            return rng.choice(
                range(count) if mask is None else np.flatnonzero(checked_mask(mask, count)).tolist()
            )

        return [deepcopy(observation) for observation, _ in islice(self.play(0, choose, steps), steps)]

    def trial(self, learner: Learner, seed: int, horizon: int) -> float:
        """The greedy policy's mean return on fresh episodes."""
        Q, policy, returns = learner.Q, learner.policy.tolist(), []
        preferences = cache(lambda state: np.argsort(-Q[state], kind="stable").tolist())

        def choose(state: int, mask: Any) -> Any:
            if mask is not None:
                for action in preferences(state):
                    if mask[action]:
                        return action
            return policy[state]

        budget = learner.steps // 10
        for steps, (_, earned) in enumerate(self.play(seed, choose, horizon), 1):
            if earned is not None:
                returns.append(earned)
                if steps >= budget and len(returns) >= TRIAL_EPISODES:
                    break
        return float(np.mean(returns))


class Stepper:
    """One seed's learner in an environment. It keeps its bookmark up to date."""

    def __init__(self, numbered: Numbered, learner: Learner, bookmark: Bookmark) -> None:
        self._numbered, self._bookmark, self._mailbox = numbered, bookmark, Mailbox(learner)
        self._history = bookmark.actions = array("H", bookmark.actions)
        numbered.env.reset(seed=bookmark.seed)
        if bookmark.random_state:
            numbered.env.unwrapped.np_random.bit_generator.state = bookmark.random_state
        if not (self._history and self._replay_episode()):
            self._end_episode()

    def run(self, steps: int) -> None:
        while steps:
            covered = self._mailbox.open(steps)
            self._run(covered)
            steps -= covered

    def _run(self, steps: int) -> None:
        """The hot loop, and so with `Numbered.read` written out and every name local."""
        numbered, mailbox, history = self._numbered, self._mailbox, self._history
        step, actions, encode, find_mask = (
            numbered.step,
            numbered.actions,
            numbered.encode,
            numbered.find_mask,
        )
        slots, answer, masks = mailbox.slots, mailbox.answer, mailbox.masks
        action = history[-1] if history else None
        for _ in range(steps):
            if action is None:
                action = self._begin_episode()
            outcome = step(actions[action])
            try:
                observation, reward, terminated, truncated, info = outcome
                state = encode(observation) if encode else observation
                mask = find_mask(observation, info) if find_mask else info.get("action_mask")
            except (AttributeError, LookupError, TypeError, ValueError):
                numbered.read(outcome, 5)  # raises a clearer error
                raise
            if (masks or mask is not None) and not terminated:
                mailbox.show_mask(state, mask, truncated)
            try:
                slots[NEXT_STATE], slots[REWARD] = state, reward
                if terminated or truncated:
                    slots[TERMINATED], slots[TRUNCATED] = terminated, truncated
            except (TypeError, ValueError):
                slots[REWARD] = math.nan
            action = answer()
            if action == REFUSED:
                raise mailbox.refusal(0, 0, reward, state)
            if terminated or truncated:
                action = None
                self._end_episode()
            else:
                history.append(action)

    def _begin_episode(self) -> int:
        mailbox = self._mailbox
        state, mask = self._numbered.read(self._numbered.env.reset(), 2)
        if mailbox.masks or mask is not None:
            mailbox.show_mask(state, mask)
        action = mailbox.act(state)
        mailbox.slots[REQUEST], mailbox.slots[TERMINATED], mailbox.slots[TRUNCATED] = UPDATE_AND_ACT, 0, 0
        self._history.append(action)
        return action

    def _end_episode(self) -> None:
        self._bookmark.random_state = self._numbered.env.unwrapped.np_random.bit_generator.state
        del self._history[:]

    def _replay_episode(self) -> bool:
        """Take the environment back to where the learner left it. Return whether it got there."""
        numbered, run = self._numbered, self._mailbox.learner.table.run
        state, _ = numbered.read(numbered.env.reset(), 2)
        for action in self._history[:-1]:
            state, _ = numbered.read(outcome := numbered.step(numbered.actions[action]), 5)
            if any(outcome[2:4]):
                return False
        slots = self._mailbox.slots
        slots[REQUEST], slots[STATE], slots[ACTION] = UPDATE_AND_ACT, state, self._history[-1]
        return len(self._history) == 1 or bool(state == run["state"][0])


def _indexer(observations: Coding) -> Callable[[Any], int]:
    """`observations.index`, with a memory of those met if they can be keys."""
    work_out = observations.index
    if not _is_hashable(observations):
        return work_out
    known: dict[Any, int] = {}

    def look_up(observation: Any) -> int:
        key = observation.tobytes() if type(observation) is np.ndarray else observation
        try:
            return known[key]
        except KeyError:
            return known.setdefault(key, work_out(observation))
        except TypeError:
            return work_out(observation)

    return look_up


def _is_hashable(coding: Coding) -> bool:
    if isinstance(coding, Product):
        return coding.keys is None and all(
            isinstance(part, Integers) and not part.shape for part in coding.parts
        )
    return not isinstance(coding, Bins)


def _mask_finder(
    env: gym.Env[Any, Any], compound_actions: bool
) -> Callable[[Any, dict[str, Any]], Any] | None:
    """Masks come by an action_masks method, or under "action_mask" in the observation or the info."""
    if env.has_wrapper_attr("action_masks") and callable(method := env.get_wrapper_attr("action_masks")):
        return lambda observation, info: _joint(method(), env.action_space)
    if isinstance(space := env.observation_space, gym.spaces.Dict) and "action_mask" in space.spaces:
        return lambda observation, info: _joint(observation["action_mask"], env.action_space)
    return (
        (lambda observation, info: _joint(info.get("action_mask"), env.action_space))
        if compound_actions
        else None
    )


def _joint(mask: Any, space: gym.Space[Any]) -> Any:
    """Gymnasium masks a compound action part by part. Turn that into one flag for each combination."""
    match space:
        case gym.spaces.Dict() if isinstance(mask, dict):
            parts = [_joint(mask[key], part) for key, part in space.items()]
        case gym.spaces.Tuple() | gym.spaces.MultiDiscrete() if isinstance(mask, tuple):
            parts = [_joint(*pair) for pair in zip(mask, space, strict=False)]  # type: ignore[arg-type]
        case _:
            return mask
    return np.ravel(reduce(np.multiply.outer, parts))
