"""Open what `learn` and `solve` take as a task: a Gymnasium id or environment, or arrays."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from qpilot._adapters import toy_text
from qpilot._errors import InputError
from qpilot._tabular import checks
from qpilot._tabular.mdp import MDP, task_from_arrays
from qpilot._tabular.task import Task


class Source(NamedTuple):
    name: str
    task: Task | None  # the transitions, where they are known
    env: Any  # None where the compiled simulator can stand in for it


# By id and options, since making Taxi takes longer than a short run on it.
_simulated: dict[str, tuple[Source, gym.Env[Any, Any]]] = {}


@contextmanager
def open_source(env: Any, options: dict[str, Any] | None, time_limit: int | None) -> Iterator[Source]:
    """An environment that is made here is closed here, and the user's own is left open."""
    if time_limit is not None:
        time_limit = checks.whole("time_limit", time_limit, 1, 10**14)
    is_file = isinstance(env, PathLike) or (isinstance(env, str) and env.lower().endswith(".npz"))
    if isinstance(env, str) and not is_file:
        source = _from_id(env, options or {}, time_limit)
        try:
            yield source
        finally:
            if source.env is not None:
                source.env.close()
    elif options:
        raise InputError("env_options go to gymnasium.make, so they need an environment's id.")
    elif is_file:
        yield Source(Path(env).name, task_from_arrays(_read_arrays(env), time_limit), None)
    elif isinstance(env, gym.Env):
        yield _from_env(gym.wrappers.TimeLimit(env, time_limit) if time_limit else env)
    elif isinstance(env, tuple | list) and 2 <= len(env) <= len(MDP._fields):
        yield Source("MDP", task_from_arrays(MDP(*env), time_limit), None)
    else:
        raise InputError(
            "The task must be a Gymnasium id, a single gymnasium.Env, or arrays (transitions, rewards); "
            f"not a {type(env).__name__}."
        )


def _from_id(name: str, options: dict[str, Any], time_limit: int | None) -> Source:
    key = repr((name, gym.registry.get(name), options, time_limit))
    if key in _simulated and toy_text.can_simulate(_simulated[key][1]):
        return _simulated[key][0]
    arguments: dict[str, Any] = {"max_episode_steps": time_limit} | options
    try:
        env = gym.make("qpilot.envs:" * name.startswith("qpilot/") + name, **arguments)
    except Exception as error:  # an environment may object to its options in any way
        raise InputError(f"Gymnasium cannot make {name!r}: {str(error) or type(error).__name__}") from error
    source = _from_env(env)
    is_fixed = all(isinstance(value, str | int | float) for value in options.values())  # None draws a map
    if source.env is None and is_fixed and len(_simulated) < 64:
        _simulated[key] = source, env
    return source


def _from_env(env: gym.Env[Any, Any]) -> Source:
    if not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
        raise InputError(f"{type(env.unwrapped).__name__} needs an observation_space and an action_space.")
    task = None
    if hasattr(env.unwrapped, "initial_state_distrib"):
        with suppress(InputError):
            task = toy_text.published_task(env)
    spec = env.unwrapped.spec
    name = spec.id if spec else type(env.unwrapped).__name__
    return Source(name, task, None if task and toy_text.can_simulate(env) else env)


def _read_arrays(path: str | PathLike[str]) -> MDP:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except Exception as error:  # zipfile, zlib and NumPy each report damage in their own ways
        cause = getattr(error, "strerror", None) or "it is not an archive of arrays from numpy.savez"
        raise InputError(f"Cannot read {path}: {cause}.") from error
    if not {"transitions", "rewards"} <= set(arrays) <= set(MDP._fields):
        raise InputError(
            f"{path} must hold transitions and rewards, and may hold start, terminal and allowed. "
            f"It holds: {', '.join(arrays)}."
        )
    return MDP(**arrays)
