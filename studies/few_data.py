"""Does a discount that starts low help where data are few: on real observations, and from logs?"""

from functools import partial

import gymnasium as gym
import numpy as np

import qpilot
from benchmarks.bench_continuous import earned, learned
from benchmarks.bench_continuous_wider import from_log
from benchmarks.markdown import table
from qpilot import Schedule, VariableDiscount

SEED = 200
REAL = {
    "0.9": 0.9,
    "γ − 1/k, episodes": VariableDiscount(clock="episodes"),
    "γ − 1/k, steps": VariableDiscount(),
    "0.8 to γ in 1,000 steps": Schedule(0.8, 0.99, 1_000),
}
DISCRETE = {
    "0.9": 0.9,
    "γ − 1/k, episodes": VariableDiscount(clock="episodes"),
    "γ − 1/k, visits": VariableDiscount(clock="visits"),
    "γ / k, visits": VariableDiscount(form="times", clock="visits"),
}
ONLINE = (("Pendulum-v1", 100), ("CartPole-v1", 100), ("MountainCar-v0", 1_000))
REAL_LOGS = (("Pendulum-v1", 600), ("CartPole-v1", 300))
DISCRETE_LOGS = (
    ("FrozenLake-v1", 2_000),
    ("FrozenLake-v1", 10_000),
    ("Taxi-v4", 20_000),
    ("CliffWalkingSlippery-v1", 5_000),
)


def online(task, steps, seed, discount):
    return earned(partial(gym.make, task), learned(task, steps, seed, discount=discount))


def real_log(task, steps, seed, discount):
    return earned(partial(gym.make, task), from_log(task, seed, steps, discount=discount))


def discrete_log(task, steps, seed, discount):
    result = from_log(task, seed, steps, discount=discount)
    return qpilot.play(result, task, 30, time_limit=100, progress=False).mean_return


def row(label, measure, task, steps, seeds, discounts):
    """The mean return at γ = 0.99, and then each other discount's lead on the same seeds, ± two standard errors."""
    constant, *others = (
        np.array([measure(task, steps, SEED + seed, discount) for seed in range(seeds)])
        for discount in (0.99, *discounts.values())
    )
    digits = 2 if abs(constant).max() <= 1 else 0
    leads = (
        f"{lead.mean():+.{digits}f} ± {2 * lead.std(ddof=1) / seeds**0.5:.{digits}f}"
        for lead in others - constant
    )
    return [f"{task}, {label}", steps, f"{constant.mean():.{digits}f}", *leads]


def tables(out):
    real = [row("online", online, *case, 8, REAL) for case in ONLINE]
    real += [row("a log", real_log, *case, 8, REAL) for case in REAL_LOGS]
    discrete = [row("a log", discrete_log, *case, 20, DISCRETE) for case in DISCRETE_LOGS]
    return {
        "few-real": table(["task", "steps", "return at γ = 0.99", *REAL], real),
        "few-discrete": table(["task", "steps", "return at γ = 0.99", *DISCRETE], discrete),
    }
