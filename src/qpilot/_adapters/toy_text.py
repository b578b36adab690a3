"""Read the transitions that an environment publishes as `P`, and say how far they can be trusted."""

import inspect
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from qpilot._errors import InputError
from qpilot._tabular.task import Task

_KNOWN = (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv)  # their `step` does nothing but draw from P
_SIMULATED_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_WATCHING_WRAPPERS = (wrappers.RecordEpisodeStatistics, wrappers.RecordVideo, wrappers.HumanRendering)
HARMLESS_WRAPPERS = _SIMULATED_WRAPPERS + _WATCHING_WRAPPERS


def can_simulate(env: gym.Env[Any, Any]) -> bool:
    """Whether drawing from P is certain to do all that env.step would."""
    return env.unwrapped.render_mode != "human" and all(
        type(layer) in _KNOWN + _SIMULATED_WRAPPERS and _is_unpatched(layer, type(layer))
        for layer in layers(env)
    )


def published_task(env: gym.Env[Any, Any]) -> Task:
    """The task that P describes, or an InputError that says why there is none."""
    core: Any = env.unwrapped
    _check_trust(env)
    try:
        first_state, first_action = int(core.observation_space.start), int(core.action_space.start)
        states, actions = int(core.observation_space.n), int(core.action_space.n)
        rows = [core.P[first_state + s][first_action + a] for s in range(states) for a in range(actions)]
        width = max(map(len, rows))
        padded = [[*row, *[(0, first_state, 0, True)] * (width - len(row))] for row in rows]
        table = np.array(padded, float).reshape(states, actions, width, 4)
        start = np.full(states, getattr(core, "initial_state_distrib", 1 / states), float)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            "The environment's P[s][a] must list (probability, next state, reward, terminated), "
            "for Discrete states and actions."
        ) from error
    probability, next_state, reward, terminated = np.moveaxis(table, 3, 0).copy()
    next_state -= first_state
    chances_add_up = all(np.allclose(p.sum(-1), 1) and p.min() >= 0 for p in (probability, start))
    if not (chances_add_up and np.isfinite(table).all() and np.isin(next_state, np.arange(states)).all()):
        raise InputError("The environment's P has chances that do not add up to 1, or a value out of range.")
    masks = np.array([*map(core.action_mask, range(states))], bool) if isinstance(core, TaxiEnv) else None
    next_state, limit = next_state.astype(np.int64), time_limit(env)
    return Task(probability, next_state, reward, terminated != 0, start, masks, limit)


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    return min((layer._max_episode_steps for layer in time_limits(env)), default=None)


def time_limits(env: gym.Env[Any, Any]) -> list[wrappers.TimeLimit[Any, Any]]:
    return [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]


def _check_trust(env: gym.Env[Any, Any]) -> None:
    *outer, core = layers(env)
    if not hasattr(core, "P"):
        raise InputError(
            f"{type(core).__name__} does not publish its transitions as P, so it has no exact optimum."
        )
    for layer in outer:
        is_harmless = type(layer) in HARMLESS_WRAPPERS
        if not (is_harmless and _is_unpatched(layer, type(layer))):
            raise InputError(
                f"The wrapper {type(layer).__name__} may change the task that P describes. "
                "For the task without it, pass env.unwrapped."
            )
    changed = any(isinstance(core, known) and not _is_unpatched(core, known) for known in _KNOWN)
    if changed or getattr(core, "fickle_passenger", False):
        raise InputError("This environment's step does more than its published transitions P say.")


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _is_unpatched(layer: Any, cls: type) -> bool:
    """Whether `step` and `reset` are still those of the class's own source file."""
    codes = (getattr(getattr(layer, name), "__code__", None) for name in ("step", "reset"))
    return all(code is not None and code.co_filename == inspect.getfile(cls) for code in codes)
