"""Updates a second of textbook Q-learning, beside the loops that people write and MushroomRL."""

import time
from importlib.util import find_spec

import gymnasium as gym
import numba
import numpy as np

import qpilot
from benchmarks.markdown import table

TITLE = "Tables: speed"
TASKS = ("FrozenLake8x8-v1", "Taxi-v4", "CliffWalkingSlippery-v1")
ALPHA, EPSILON, GAMMA = 0.1, 0.1, 0.99
TEXTBOOK = {"learning_rate": ALPHA, "epsilon": EPSILON, "discount": GAMMA}


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def rate(work, steps, repeats=3):
    work(100)  # compile
    return steps / seconds(lambda: work(steps), repeats)


@numba.njit
def numba_loop(cumulative, next_state, reward, terminated, starts, time_limit, steps):
    np.random.seed(0)
    Q = np.zeros(reward.shape[:2])
    s, age = np.searchsorted(starts, np.random.random()), 0
    for _ in range(steps):
        if np.random.random() < EPSILON:
            a = np.random.randint(Q.shape[1])
        else:
            top, ties, a = Q[s].max(), 0, 0
            for b in range(Q.shape[1]):
                if Q[s, b] == top:
                    ties += 1
                    if ties == 1 or np.random.randint(ties) == 0:
                        a = b
        chance, k = np.random.random(), 0
        while k < cumulative.shape[2] - 1 and chance > cumulative[s, a, k]:
            k += 1
        s_next, done = next_state[s, a, k], terminated[s, a, k]
        Q[s, a] += ALPHA * (reward[s, a, k] + (0.0 if done else GAMMA * Q[s_next].max()) - Q[s, a])
        s, age = s_next, age + 1
        if done or age == time_limit:
            s, age = np.searchsorted(starts, np.random.random()), 0
    return Q


def plain_numba(name):
    task = qpilot.learn(name, 1).task
    arrays = task.probability.cumsum(2), task.next_state, task.reward, task.terminated, task.start.cumsum()
    return lambda steps: numba_loop(*arrays, task.time_limit or -1, steps)


def plain_numpy(name):
    env, rng = gym.make(name), np.random.default_rng(0)

    def work(steps):
        Q = np.zeros((env.observation_space.n, env.action_space.n))
        s = env.reset(seed=0)[0]
        for _ in range(steps):
            choices = np.arange(Q.shape[1]) if rng.random() < EPSILON else np.flatnonzero(Q[s] == Q[s].max())
            a = int(choices[rng.integers(len(choices))])
            s_next, reward, terminated, truncated, _ = env.step(a)
            Q[s, a] += ALPHA * (reward + GAMMA * Q[s_next].max() * (not terminated) - Q[s, a])
            s = env.reset()[0] if terminated or truncated else s_next

    return work


def mushroom(name):
    """MushroomRL's QLearning, in the thinnest environment that passes its steps on to Gymnasium."""
    from mushroom_rl.algorithms.value import QLearning
    from mushroom_rl.core import Core, Environment, MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.parameters import Parameter
    from mushroom_rl.utils.spaces import Discrete

    env = gym.make(name)
    spaces = Discrete(int(env.observation_space.n)), Discrete(int(env.action_space.n))

    class Bridge(Environment):
        def reset(self, state=None):
            return np.array([env.reset()[0]])

        def step(self, action):
            s_next, reward, terminated, _, _ = env.step(int(action[0]))
            return np.array([s_next]), reward, terminated, {}

    def work(steps):
        bridge = Bridge(MDPInfo(*spaces, GAMMA, env.spec.max_episode_steps or np.inf))
        agent = QLearning(bridge.info, EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA))
        Core(agent, bridge).learn(n_steps=steps, n_steps_per_fit=1, quiet=True)

    return work


def ours(name, seeds=1, **choices):
    return lambda steps: qpilot.learn(name, steps, seeds, progress=False, **choices)


def compiled_row(name):
    plain = rate(plain_numba(name), 3_000_000)
    one, many = rate(ours(name, **TEXTBOOK), 20_000_000), 64 * rate(ours(name, 64, **TEXTBOOK), 1_000_000)
    peer = rate(mushroom(name), 10_000) / 1e6 if find_spec("mushroom_rl") else "not installed"
    return [
        name,
        peer,
        rate(plain_numpy(name), 20_000) / 1e6,
        plain / 1e6,
        f"{one / 1e6:.0f} ({one / plain:.1f}x)",
        f"{many / 1e6:.0f} ({many / plain:.1f}x)",
        rate(ours(name), 500_000) / 1e6,
    ]


class Recorder(gym.Wrapper):
    """Notes each call, so that the environment can be timed alone on the very same ones."""

    def __init__(self, env):
        super().__init__(env)
        self.calls = []

    def reset(self, *, seed=None, options=None):
        self.calls.append((None, seed))
        return self.env.reset(seed=seed)

    def step(self, action):
        self.calls.append((action, None))
        return self.env.step(action)


def overhead(name, steps, **choices):
    """The environment's own microseconds a step, and the share that all of `learn` adds to them."""
    env = gym.Wrapper(gym.make(name))  # any wrapper rules the simulator out
    recorder = Recorder(env)
    qpilot.learn(recorder, steps, sparse=False, progress=False, **choices)

    def alone():
        for action, seed in recorder.calls:
            env.reset(seed=seed) if action is None else env.step(action)

    bare, learning = (
        seconds(alone),
        seconds(lambda: qpilot.learn(env, steps, sparse=False, progress=False, **choices)),
    )
    return bare / sum(action is not None for action, _ in recorder.calls) * 1e6, f"{learning / bare - 1:.0%}"


def run(data):
    lengths = dict.fromkeys(TASKS, 60_000) | {"Blackjack-v1": 15_000, "CartPole-v1": 60_000}
    stepped = [
        [name, *overhead(name, steps, **TEXTBOOK), overhead(name, steps)[1]]
        for name, steps in lengths.items()
    ]
    peers = ["MushroomRL", "Gymnasium + NumPy", "plain Numba"]
    return f"""
Millions of updates a second, with α = {ALPHA}, ε = {EPSILON} and γ = {GAMMA}: the best of three runs by the
wall clock, once compiled. qpilot's figures are for the whole call of `learn`. The factors are over the plain
Numba loop, which uses `np.random`, `.max()` and random tie-breaks on one core; the 64 seeds share all cores.
The last column counts steps of the default learner, each of which also replays remembered ones.

{table(["task", *peers, "qpilot", "qpilot, 64 seeds", "qpilot, defaults"], map(compiled_row, TASKS))}

Through `env.step`: the time that `learn` adds, over that of the environment alone on the same calls. Those
include the closing trial of the greedy policy, which is a tenth as long as the run.

{table(["task", "environment, µs a step", "textbook adds", "defaults add"], stepped)}
""".strip()
