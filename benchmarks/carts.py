"""Carts that balance a pole, with dry friction, two encoders, a wandering load and a delay."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from benchmarks.plants import Plant

GRAVITY, FORCE = 9.81, 10.0
Q, R = np.diag([100.0, 100, 0, 0]), np.eye(1)  # on the position, the angle and their speeds
FALLEN, RAIL = 0.7, 1.0  # radians and metres
KNOCKS = 5.0  # seconds between them
_SUBSTEPS, _CREEP = 10, 0.005  # below that speed, dry friction fades


@dataclass(frozen=True)
class Cart:
    mass: float = 0.6
    bob: float = 0.2
    length: float = 0.3
    drag: float = 2.0
    friction: float = 0.05
    delay: int = 1
    dt: float = 0.01
    track_step: float = 5e-5
    counts: int = 4096
    sluggish: tuple = (10.0, 20.0)  # the weights from which K0 was designed

    @classmethod
    def drawn(cls, seed):
        """One whose K0 holds its linear model, with a third more gain or a quarter less too."""
        rng = np.random.default_rng(seed)
        while True:
            low, high = np.log([[0.4, 0.1, 0.2, 0.5, 0.02, 0.3, 2], [1.5, 0.3, 0.7, 4, 0.12, 10, 20]])
            *physics, on_position, on_angle = np.exp(rng.uniform(low, high)).tolist()
            dt, step, counts = (
                rng.choice(each).item()
                for each in ([0.01, 0.01, 0.02], [2e-5, 5e-5, 1e-4], [2048, 4096, 8192])
            )
            cart = cls(*physics, seed % 3, dt, step, counts, (on_position, on_angle))
            if all(cart.radius(factor * cart.K0) < 1 for factor in (0.75, 1, 4 / 3)):
                return cart

    @property
    def linear(self):
        M, m, length, g = self.mass, self.bob, self.length, GRAVITY
        A = np.eye(4, k=2)
        A[2, 1:3], A[3, 1:] = (
            [-m * g / M, -self.drag / M],
            [(M + m) * g / M / length, self.drag / M / length, -0.02],
        )
        return Plant("cart", A, np.array([[0], [0], [1 / M], [-1 / M / length]]))

    @property
    def K0(self):
        """A continuous-time design for weights that are too light, which knows nothing of the delay."""
        A, B = self.linear.A, self.linear.B
        return B.T @ scipy.linalg.solve_continuous_are(A, B, np.diag([*self.sluggish, 0, 0]), R)

    def on_readings(self, K):
        """A gain on the positions and their differenced speeds, as one on the last two readings."""
        return np.hstack([K[:, :2] + K[:, 2:] / self.dt, -K[:, 2:] / self.dt])

    def delayed(self):
        """F and G on [x; the commands in transit, newest first]."""
        F, G, _ = self.linear.sampled(self.dt)
        whole = np.eye(5 + self.delay, k=-1)[[*range(4), *range(5, 5 + self.delay)]]
        whole[:4] = np.hstack([F, np.zeros((4, self.delay)), G])  # on [x; u; the commands in transit]
        return np.delete(whole, 4, axis=1), whole[:, 4:5]

    def radius(self, K):
        """Of the linear loop, with differenced speeds."""
        F, G = self.delayed()
        now, before = np.hsplit(self.on_readings(K), 2)
        picked = np.eye(2, len(F))
        loop = np.block([[F - G @ now @ picked, -G @ before], [picked, np.zeros((2, 2))]])
        return np.abs(np.linalg.eigvals(loop)).max()

    def true_lqr(self):
        """The true model's LQR, delay included, as a function of the positions and their differenced speeds."""
        F, G = self.delayed()
        P = scipy.linalg.solve_discrete_are(F, G, np.pad(Q, (0, self.delay)), R)
        K, sent = np.linalg.solve(R + G.T @ P @ G, G.T @ P @ F), deque([0.0] * self.delay, self.delay)

        def control(x):
            u = np.clip(-K @ [*x, *sent], -FORCE, FORCE)
            sent.appendleft(u[0])
            return u

        return control


class Running:
    """A cart in motion. It reads its encoders, and unless `observes` is "outputs", their differences too."""

    def __init__(self, cart, seed=0, observes="states", angle=0.02):
        self.cart, self.observes, self.x, self.fell = cart, observes, [0.0, angle, 0.0, 0.0], False
        self.gain, self._load, self._last = 1.0, 0.0, None
        self._waiting, self._rng = deque([0.0] * cart.delay), np.random.default_rng(seed)

    def read(self):
        steps = self.cart.track_step, 2 * math.pi / self.cart.counts
        y = np.array([round(value / step) * step for value, step in zip(self.x, steps, strict=False)])
        before, self._last = y if self._last is None else self._last, y
        return y if self.observes == "outputs" else np.concatenate([y, (y - before) / self.cart.dt])

    def step(self, u):
        cart, (p, angle, v, w), h = self.cart, self.x, self.cart.dt / _SUBSTEPS
        self._waiting.append(min(max(u, -FORCE), FORCE))
        self._load = 0.95 * self._load + 0.01 * self._rng.standard_normal()
        push = self.gain * self._waiting.popleft() + self._load
        for _ in range(_SUBSTEPS):
            force, sin, cos = (
                push - cart.drag * v - cart.friction * math.tanh(v / _CREEP),
                math.sin(angle),
                math.cos(angle),
            )
            a = (force + cart.bob * sin * (cart.length * w * w - GRAVITY * cos)) / (
                cart.mass + cart.bob * sin * sin
            )
            spin = (GRAVITY * sin - a * cos) / cart.length - 0.02 * w
            p, angle, v, w = p + h * (v + h * a / 2), angle + h * (w + h * spin / 2), v + h * a, w + h * spin
        self.x = [p, angle, v, w]
        self.fell |= abs(angle) > FALLEN or abs(p) > RAIL

    def run(self, control, samples, knock=0.0):
        """The cost in each sample, which is infinite from a fall on. A knock changes the pole's speed by so much."""
        costs, between = np.full(samples, np.inf), round(KNOCKS / self.cart.dt)
        for k in range(samples):
            if k % between == between // 2:
                self.x[3] += knock * (-1) ** (k // between)
            self.step(u := float(control(self.read())[0]))
            if self.fell:
                break
            costs[k] = Q[0, 0] * self.x[0] ** 2 + Q[1, 1] * self.x[1] ** 2 + u**2
        return costs
