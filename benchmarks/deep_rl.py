"""Stable-Baselines3 with the RL Zoo's settings, each run stopped when it first reaches the task's target.

It takes half an hour and needs PyTorch, so it runs apart and records its figures in deep_rl.jsonl:

    pip install stable-baselines3 rl-zoo3 scipy && python -m benchmarks.deep_rl
"""

import json
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import yaml

from benchmarks.classic_tasks import score, target

RECORD = Path(__file__).with_suffix(".jsonl")
SEEDS = 3
CHECKS_APART = 1.15  # the policy is scored whenever the steps have grown by this factor
RUNS = (
    ("Pendulum-v1", "sac"),
    ("CartPole-v1", "ppo"),
    ("CartPole-v1", "dqn"),
    ("Acrobot-v1", "ppo"),
    ("Acrobot-v1", "dqn"),
    ("MountainCar-v0", "dqn"),
    ("MountainCarContinuous-v0", "sac"),
)


def zoo_settings(task, algorithm):
    folder = Path(find_spec("rl_zoo3").origin).parent
    settings = yaml.safe_load((folder / "hyperparams" / f"{algorithm}.yml").read_text())[task]
    for name, value in settings.items():
        if name == "policy_kwargs":
            settings[name] = eval(value)  # the Zoo writes these as Python
        elif str(value).startswith("lin_"):
            settings[name] = lambda left, start=float(value[4:]): left * start
    return settings


def train(task, algorithm, seed):
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    settings = zoo_settings(task, algorithm)
    steps, env = int(settings.pop("n_timesteps")), make_vec_env(task, settings.pop("n_envs", 1), seed)
    normalised = settings.pop("normalize", False)
    env = VecNormalize(env, gamma=settings["gamma"]) if normalised else env
    model = getattr(sb3, algorithm.upper())(env=env, seed=seed, device="cpu", **settings)
    checks, due, scoring, began = [], 1_000, 0.0, time.process_time()

    def act(rows):
        return model.predict(env.normalize_obs(rows) if normalised else rows, deterministic=True)[0]

    def goes_on(*_):
        nonlocal due, scoring
        if model.num_timesteps < due:
            return True
        paused, due = time.process_time(), min(due * CHECKS_APART, steps)
        earned = score(partial(gym.make, task), act)
        checks.append([model.num_timesteps, round(paused - began - scoring, 2), round(earned, 1)])
        scoring += time.process_time() - paused
        return earned < target(task)

    model.learn(steps, goes_on)
    made, seconds, earned = checks[-1]
    figures = {"steps": made, "seconds": seconds, "reached": earned >= target(task)}
    run = {"task": task, "algorithm": algorithm, "seed": seed, "version": sb3.__version__}
    return run | figures | {"best": max(check[2] for check in checks)}


def recorded():
    return [json.loads(line) for line in RECORD.read_text().splitlines()] if RECORD.exists() else []


def main():
    done = {(run["task"], run["algorithm"], run["seed"]) for run in recorded()}
    for seed in range(SEEDS):
        for task, algorithm in RUNS:
            if (task, algorithm, seed) not in done:
                target(task)  # worked out before the clock starts
                line = json.dumps(train(task, algorithm, seed))
                with RECORD.open("a") as file:
                    print(line, file=file)


if __name__ == "__main__":
    main()
