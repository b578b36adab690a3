"""Logs of transitions from Gymnasium's tasks."""

import numpy as np


def logged(env, steps, seed, act=None, epsilon=1.0):
    """The arguments of `learn_offline`. A share `epsilon` of the actions is random, and `act` gives the rest."""
    rng, rows = np.random.default_rng(seed), []
    env.action_space.seed(seed)
    x = env.reset(seed=seed)[0]
    for _ in range(steps):
        action = env.action_space.sample() if rng.random() < epsilon else act(x)
        x_next, reward, terminated, truncated, _ = env.step(action)
        rows.append((x, action, reward, x_next, terminated))
        x = env.reset()[0] if terminated or truncated else x_next
    names = "observations", "actions", "rewards", "next_observations", "terminated"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
