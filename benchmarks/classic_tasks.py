"""The classic control tasks, their target scores and their disguises. Nothing here imports qpilot."""

from functools import cache

import gymnasium as gym
import numpy as np
from scipy.ndimage import map_coordinates

EPISODES, FIRST_SEED = 20, 10**6  # the fresh episodes on which every learner is scored
TARGETS = {
    "CartPole-v1": 475,
    "MountainCarContinuous-v0": 90,
    "Acrobot-v1": -100,
    "MountainCar-v0": -110,
    "LunarLander-v3": 200,
}
PHYSICS = {
    "Pendulum-v1": {"g": 8.5, "m": 1.2, "l": 1.1},
    "CartPole-v1": {"gravity": 12.0, "force_mag": 8.0, "length": 0.7, "polemass_length": 0.07},
    "MountainCarContinuous-v0": {"power": 0.0012},
    "Acrobot-v1": {"LINK_MASS_1": 0.8, "LINK_MASS_2": 1.15, "LINK_LENGTH_1": 0.9, "LINK_MOI": 1.1},
    "MountainCar-v0": {"force": 0.0011, "gravity": 0.003},
}


def changed(task):
    """The task with other physics."""
    env = gym.make(task)
    for name, value in PHYSICS[task].items():
        setattr(env.unwrapped, name, value)
    return env


def disguised(env, seed):
    """The observations in another order, each scaled by ±0.01 to ±100 and shifted, and with no stated bounds."""
    rng, size = np.random.default_rng(seed), env.observation_space.shape[0]
    order = rng.permutation(size)
    scale, shift = rng.choice([-1, 1], size) * 10 ** rng.uniform(-2, 2, size), rng.normal(size=size)
    space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
    return gym.wrappers.TransformObservation(env, lambda x: (x[order] + shift) * scale, space)


def score(make, act):
    """The mean return of the fresh episodes, played abreast. `act` takes and gives one row for each."""
    envs = [make() for _ in range(EPISODES)]
    running = {env: env.reset(seed=FIRST_SEED + k)[0] for k, env in enumerate(envs)}
    total = 0.0
    while running:
        for env, action in zip(list(running), act(np.array(list(running.values()))), strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
    return total / EPISODES


@cache
def target(task, is_changed=False):
    if task != "Pendulum-v1":
        return TARGETS[task]
    return 1.05 * pendulum_optimum(lambda: changed(task) if is_changed else gym.make(task))


def pendulum_optimum(make, points=241, torques=21, sweeps=130):
    """What undiscounted dynamic programming on the true equations earns in the fresh episodes."""
    plant = make().unwrapped
    u = np.linspace(-2, 2, torques)

    def outcome(angle, speed):
        angle, speed = angle[..., None], speed[..., None]
        push = 1.5 * plant.g / plant.l * np.sin(angle) + 3 * u / (plant.m * plant.l**2)
        ahead = np.clip(speed + plant.dt * push, -8, 8)
        place = np.array([(angle + plant.dt * ahead + np.pi) % (2 * np.pi) / (2 * np.pi), (ahead + 8) / 16])
        return -(angle**2 + 0.1 * speed**2 + 0.001 * u**2), place * (points - 1)

    axes = np.linspace(-np.pi, np.pi, points), np.linspace(-8, 8, points)
    (reward, place), V = outcome(*np.meshgrid(*axes, indexing="ij")), np.zeros((points, points))
    for _ in range(sweeps):
        V = (reward + map_coordinates(V, place, order=1, mode="nearest")).max(-1)

    def act(rows):
        cos, sin, speed = rows.astype(float).T
        reward, place = outcome(np.arctan2(sin, cos), speed)
        return u[(reward + map_coordinates(V, place, order=1, mode="nearest")).argmax(-1), None]

    return score(make, act)
