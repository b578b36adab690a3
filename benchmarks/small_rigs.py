"""A motor with friction and an encoder, and an oven with a valve and a dead time. Each runs a sample at a time."""

from collections import deque
from dataclasses import dataclass

import numpy as np

import qpilot

VOLTS = 12.0
_SUBSTEPS = 10


@dataclass
class MotorRig:
    """u = ks sign(v) + kv v + ka a + kg cos(p), under a wandering load. Its speed is a difference of counts."""

    ks: float
    kv: float
    ka: float
    kg: float = 0.0
    delay: int = 1
    dt: float = 0.02
    reads_speed: bool = False
    gain: float = 1.0  # on the input
    seed: int = 0
    counts: int = 4096

    def __post_init__(self):
        self.p = self.v = self._load = self._last = 0.0
        self._waiting, self._rng = deque([0.0] * self.delay), np.random.default_rng(self.seed)

    @property
    def y(self):
        return self.v if self.reads_speed else self.p

    def read(self):
        count = 2 * np.pi / self.counts
        before, self._last = self._last, round(self.p / count) * count
        return (self._last - before) / self.dt if self.reads_speed else self._last

    def step(self, u):
        self._waiting.append(min(max(float(u), -VOLTS), VOLTS))
        self._load = 0.98 * self._load + 0.01 * self._rng.standard_normal()
        push, h = self.gain * self._waiting.popleft() + self._load, self.dt / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            force, left = push - self.kg * np.cos(self.p + self.v * h / 2), h
            while left and (self.v or abs(force) > self.ks):
                drag = self.ks if (self.v or force) > 0 else -self.ks
                a = (force - drag - self.kv * self.v) / (self.ka + self.kv * left / 2)
                stops = self.v * (self.v + a * left) < 0
                time = -self.v / a if stops else left
                self.p += time * (self.v + a * time / 2)
                self.v, left = 0.0 if stops else self.v + a * time, left - time


def equal_percentage(u):
    return 100 * (40 ** (u / 100) - 1) / 39


@dataclass
class Oven:
    """Two lags and a dead time from a valve, and the same from a draught. It rests at 20 with the valve shut."""

    lag: float = 30.0
    delay: int = 4
    draught_lag: float = 30.0
    draught_delay: int = 4
    valve: object = float
    gain: float = 1.0
    seed: int = 0
    dt: float = 1.0

    def __post_init__(self):
        self._x, self._load, self._rng = np.zeros((2, 2)), 0.0, np.random.default_rng(self.seed)
        self._waiting = deque([0.0] * self.delay), deque([0.0] * self.draught_delay)

    @property
    def y(self):
        return 20 + self._x[1].sum()

    def read(self):
        return self.y + 0.02 * self._rng.standard_normal()

    def step(self, u, d=0.0):
        self._load = 0.99 * self._load + 0.01 * self._rng.standard_normal()
        self._waiting[0].append(0.6 * self.gain * self.valve(min(max(float(u), 0), 100)) + self._load)
        self._waiting[1].append(-d)
        self._x[1] += (self._x[0] - self._x[1]) / [self.lag, self.draught_lag]
        self._x[0] += ([line.popleft() for line in self._waiting] - self._x[0]) / 3


def record(rig, *signals):
    """The readings under these inputs."""
    readings = []
    for row in zip(*signals, strict=True):
        readings.append(rig.read())
        rig.step(*row)
    return np.array(readings)


def probed(rig, low, high, rows):
    """t, y and u under the default probe."""
    u = qpilot.design_probe(low, high, rig.dt, rows * rig.dt, rng=rig.seed)[1][:, 0]
    return rig.dt, record(rig, u), u


def held(controller, rig, rows):
    """The true output and the command in each row."""
    rows_run = []
    for _ in range(rows):
        u = controller.step(rig.read())[0]
        rows_run.append((rig.y, u))
        rig.step(u)
    return np.array(rows_run).T
