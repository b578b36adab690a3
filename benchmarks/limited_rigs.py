"""Rigs whose limits matter, each with its experiment, its weights and a task."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import scipy.linalg

import qpilot


class Tanks:
    """Johansson's four tanks (IEEE Trans. Control Syst. Technol. 8, 2000), in cm and volts. Two levels are measured."""

    dt, noise = 2.0, 0.03
    AREA, OUTLET = np.array([28, 32, 28, 32.0]), np.array([0.071, 0.057, 0.071, 0.057]) * np.sqrt(2 * 981)

    def __init__(self, rng, split=(0.7, 0.6), gain=1.0, delay=0):
        a, b = split
        self.pumps = gain * np.array([[a, 0], [0, b], [0, 1 - b], [1 - a, 0]]) * [3.33, 3.35]
        self.rng, self.drift, self.u = rng, np.zeros(2), np.full(2, 3.0 / gain)
        self.x, self.queue = self.steady(self.u), deque([self.u] * delay)

    def steady(self, u):
        flow = self.pumps @ u
        return ((flow + np.append(flow[2:], [0, 0])) / self.OUTLET) ** 2

    @property
    def y(self):
        return self.x[:2]

    def step(self, u):
        self.queue.append(u)
        self.drift = 0.995 * self.drift + 0.003 * self.rng.standard_normal(2)
        inflow = self.pumps @ np.maximum(self.queue.popleft() + self.drift, 0)
        for _ in range(4):
            outflow = self.OUTLET * np.sqrt(self.x)
            net = inflow - outflow + np.append(outflow[2:], [0, 0])
            self.x = np.maximum(self.x + self.dt / 4 * net / self.AREA, 0)


class Linear:
    """dx/dt = A x + B u, whose input waits `delay` samples."""

    def __init__(self, A, B, C, dt, noise, rng, gain=1.0, delay=0):
        n, m = np.shape(B)
        flow = scipy.linalg.expm(dt * np.block([[np.array(A), gain * np.array(B)], [np.zeros((m, n + m))]]))
        self.FG, self.C, self.dt, self.noise, self.rng = flow[:n], np.array(C), dt, noise, rng
        self.x, self.u = np.zeros(n), np.zeros(m)
        self.queue = deque([self.u] * delay)

    @property
    def y(self):
        return self.C @ self.x

    def step(self, u):
        self.queue.append(u)
        self.x = self.FG @ np.append(self.x, self.queue.popleft())


def motor(rng, **error):
    """Position and speed, behind a current loop."""
    A = [[0, 1, 0], [0, -1, 10], [0, 0, -300]]
    return Linear(A, [[0], [0], [300]], np.eye(2, 3), 0.01, np.array([1e-3, 5e-3]), rng, **error)


def heater(rng, gain=1.0, delay=0):
    """Two lags and twelve samples of dead time."""
    return Linear(
        [[-1 / 60, 1 / 60], [0, -1 / 15]], [[0], [2 / 15]], [[1, 0]], 1.0, 0.02, rng, gain, 12 + delay
    )


def boiler(rng, **error):
    """(1 − 4 s) / (1 + 5 s)³: it first moves the wrong way."""
    A = (np.eye(3, k=1) - np.eye(3)) / 5
    return Linear(A, [[0], [0], [0.2]], [[1.8, -0.8, 0]], 0.5, 0.005, rng, **error)


def cart_pole(rng, **error):
    """The cart's position and speed, and the upright pole's angle and rate."""
    A = [[0, 1, 0, 0], [0, -0.5, -1, 0], [0, 0, 0, 1], [0, 1, 22, 0]]
    return Linear(A, [[0], [1], [0], [-2]], np.eye(4), 0.02, np.array([2e-4, 2e-3, 2e-4, 2e-3]), rng, **error)


def measured(rig):
    return rig.y + rig.noise * rig.rng.standard_normal(len(rig.y))


def logged(rig, low, high, rows, K=None):
    """The outputs and inputs of a probe, which is added to the feedback −K y if that is given."""
    seed = int(rig.rng.integers(1000))
    _, u = qpilot.design_probe(low, high, rig.dt, rows * rig.dt, rng=seed)
    y = np.zeros((len(u), len(rig.y)))
    for k in range(len(u)):
        y[k] = measured(rig)
        u[k] -= 0 if K is None else K @ y[k]
        rig.step(u[k])
    return y, u


@dataclass(frozen=True)
class Task:
    rig: object
    probe: tuple  # low, high, rows and perhaps a gain
    Q: object
    R: object
    limits: dict
    setpoints: list
    steps: int  # for each setpoint
    states: bool = False
    load: float = 0.0

    @property
    def flags(self):
        """The limits, for `qpilot export`."""
        u, y = (
            np.transpose(np.broadcast_arrays(*self.limits[key])).reshape(-1, 2)
            for key in ("u_limits", "y_limits")
        )
        u, y = (",".join(f"{low}:{high}" for low, high in spans) for spans in (u, y))
        return "--limits", u, "--rate-limits", str(self.limits["rate_limits"]), "--output-limits", y

    def learn(self, seed=0):
        rig = self.rig(np.random.default_rng(seed))
        learn = qpilot.learn_lqr if self.states else qpilot.learn_output_lqr
        return learn(rig.dt, *logged(rig, *self.probe), self.Q, self.R)

    def run(self, controller, seed=0, **error):
        """The true outputs and the commands, for each setpoint in turn."""
        rig, rows = self.rig(np.random.default_rng(1000 + seed), **error), []
        controller.reset(rig.u)
        for setpoint in self.setpoints:
            controller.setpoint = setpoint
            for _ in range(self.steps):
                rows.append((rig.y, controller.step(measured(rig))))
                rig.step(rows[-1][1] + self.load)
        return tuple(
            np.reshape(each, (len(self.setpoints), self.steps, -1)) for each in zip(*rows, strict=True)
        )


inf = np.inf
TASKS = {
    "four tanks": Task(
        Tanks, ([1, 1], [5, 5], 1800), 1, 1,
        {"u_limits": (0, 6), "rate_limits": 0.025, "y_limits": (-inf, 19.3)},
        [[19, 19], [4.3, 4.8], [12.3, 12.8]], 400,
    ),
    "motor": Task(
        motor, (-1, 1, 2000), [100, 0.1], 1,
        {"u_limits": (-1, 1), "rate_limits": 10, "y_limits": ([-inf, -2], [inf, 2])},
        [[6, 0], [5, 0], [-3, 0]], 600, states=True,
    ),
    "heater": Task(
        heater, (-5, 5, 3000), 30, 1,
        {"u_limits": (-5, 5), "rate_limits": 0.2, "y_limits": (-inf, 5)},
        [[4.9], [0], [7]], 400,
    ),
    "boiler": Task(
        boiler, (-1, 1, 2000), 30, 1,
        {"u_limits": (-2, 2), "rate_limits": 0.5, "y_limits": (-0.1, 1)},
        [[0.95], [0], [1.5]], 300,
    ),
    "cart and pole": Task(
        cart_pole, (-1, 1, 3000, np.array([-1, -2.5, -28, -6])), [100, 0, 10, 0], 1,
        {"u_limits": (-3, 3), "rate_limits": 30, "y_limits": ([-1.02, -inf, -0.1, -inf], [1.02, inf, 0.1, inf])},
        [[1, 0, 0, 0], [-1, 0, 0, 0], [2, 0, 0, 0]], 400, states=True,
    ),
}  # fmt: skip


FAMILIES = ("lags and dead time", "servo", "resonance", "unstable", "two inputs")


def random_task(seed):
    """A rig of the family `seed % 5`, with random weights and limits. One setpoint lies beyond an output's limit."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    dt, rate, dead_time, K = between(0.02, 0.15), between(1, 10), 0, None
    if family == "lags and dead time":
        speeds, inverse = np.array([1, between(1, 10), between(2, 20)]), rng.choice([0, 0, 0.5])
        A, B = speeds[:, None] * (np.eye(3, k=1) - np.eye(3)), [[0], [0], [speeds[2]]]
        C, dead_time = [[1 + inverse, -inverse, 0]], int(rng.integers(8))
    elif family == "servo":
        A, B, C, K = [[0, 1], [0, -between(0.1, 2)]], [[0], [1]], np.eye(2), np.array([0.3, 0.5])
    elif family == "resonance":
        w, damping = between(1, 4), between(0.05, 0.5)
        A, B, C = [[0, 1, 0], [-w * w, -2 * damping * w, w * w], [0, 0, -3]], [[0], [0], [3]], [[1, 0, 0]]
    elif family == "unstable":
        a = between(0.3, 1.5)
        A, B, C, K = [[0, 1], [a * a, -0.2]], [[0], [3 * a * a]], np.eye(2), np.array([1, 0.8 / a])
        dt, rate = min(dt, 0.08 / a), a * between(6, 20)
    else:
        speeds = np.array([between(0.5, 2), between(0.5, 2), between(1, 10), between(1, 10)])
        mixing = np.block(
            [[np.zeros((2, 2)), np.eye(2) + rng.uniform(-0.4, 0.4, (2, 2))], [np.zeros((2, 4))]]
        )
        A, B, C = speeds[:, None] * (mixing - np.eye(4)), speeds[:, None] * np.eye(4, 2, -2), np.eye(2, 4)
    noise, Q, m = between(0.001, 0.01), between(1, 50), len(B[0])

    def rig(rng, gain=1.0, delay=0):
        return Linear(A, B, C, dt, noise, rng, gain, dead_time + delay)

    if K is None:
        y_limits, setpoints = (-0.8, 0.8), np.array([[0.7, 0.3], [-0.6, -0.5], [1, 0.6]])[:, :m]
    else:
        speed = between(0.3, 1) if rng.random() < 0.6 else inf
        y_limits, setpoints, Q = ([-1, -speed], [1, speed]), [[0.9, 0], [-1.5, 0], [1, 0]], [Q, 0]
    limits = {"u_limits": (-2, 2), "rate_limits": rate if rng.random() < 0.75 else inf, "y_limits": y_limits}
    probe = ([-1] * m, [1] * m, 1500, K)
    return Task(rig, probe, Q, 1, limits, setpoints, int(max(250, 16 / dt)), states=K is not None)
