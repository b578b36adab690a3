"""Rigs with the faults of real ones, a log from each, and the truth about a controller. SciPy is the judge."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from benchmarks import lqg
from benchmarks.awkward import with_memory
from benchmarks.plants import Plant, random_plant, reference_probe, sampled_excess, sampled_optimum

FAULTS = (
    "flexible drive",
    "stale sensor",
    "slow input log",
    "late stamps",
    "unlogged sensor",
    "lone sine",
    "differenced speed",
    "friction",
    "backlash",
    "drift",
)
NO_TRUE_EXCESS = "stale sensor", "differenced speed", "friction", "backlash"


def between(rng, low, high):
    return float(low * (high / low) ** rng.random())


def _motor(rng):
    return [[0, 1], [0, -between(rng, 0.3, 3)]], [[0], [1]]


def _spring(rng):
    return [[0, 1], [-1, -between(rng, 0.05, 1.5)]], [[0], [1]]


def _pendulum(rng):
    return [[0, 1], [1, -between(rng, 0.02, 0.5)]], [[0], [1]]


def _cart_and_pole(rng):
    """The cart's position, the pole's angle, and their speeds."""
    mass, drag = between(rng, 0.1, 0.6), between(rng, 0.1, 1)
    A = [[0, 0, 1, 0], [0, 0, 0, 1], [0, -mass, -drag, 0], [0, 1 + mass, drag, -0.01]]
    return A, [[0], [0], [1], [-1]]


def _tanks(rng):
    slow = between(rng, 0.1, 0.7)
    return [[-slow, slow], [0, -1]], [[0], [1]]


def _dense(rng):
    plant = random_plant(rng, rng.integers(2, 6), rng.integers(1, 3), rng.uniform(-0.8, 0.2))
    speed = np.abs(np.linalg.eigvals(plant.A)).max()
    return plant.A / speed, plant.B


_MECHANICAL = _motor, _spring, _pendulum, _cart_and_pole


@dataclass(frozen=True, eq=False)
class Rig:
    """x[k+1] = F x + G (u + w), of which the first n entries are the plant's own and the first p are logged."""

    name: str
    fault: str
    plant: Plant
    n: int
    p: int
    dt: float
    hold: np.ndarray  # the rows for which each sensor repeats its reading
    drift: float = 0.0  # the pole of a slow disturbance at the inputs, if there is one
    log: tuple = ()  # t, y and u
    weights: tuple = ()  # the diagonals of Q and R
    size: dict = field(
        default_factory=dict
    )  # of the `sensor` noise, `push`, `drift`, `friction` and `backlash`

    @cached_property
    def sampled(self):
        """F, G, C, and the cost over a period."""
        Q, R = self.weights or (np.ones(self.p), np.ones(self.plant.m))
        F, G, cost = self.plant.sampled(self.dt, np.diag(np.r_[Q, np.zeros(self.plant.n - self.p), R]))
        C = np.eye(self.p, len(F))
        if self.fault == "differenced speed":  # the last positions become states
            half = self.p // 2
            C = np.block([[C[:half], 0 * np.eye(half)], [C[:half] / self.dt, -np.eye(half) / self.dt]])
            F, G = (
                np.pad(np.vstack([F, np.eye(half, len(F))]), ((0, 0), (0, half))),
                np.pad(G, ((0, half), (0, 0))),
            )
        return F, G, C, cost

    @np.errstate(all="ignore")
    def run(self, control, rows, seed):
        """y and u, from rest. `control` takes the row, the true state, the readings and the last input."""
        (F, G, C, _), size, speed, rng = self.sampled, self.size, self.n // 2, np.random.default_rng(seed)
        pushes, white = rng.standard_normal((2, rows, self.plant.m)), rng.standard_normal((rows, self.p))
        x, y, u, geared, load = np.zeros(len(F)), 0 * white, 0 * pushes[0], 0.0, 0.0
        for k in range(rows):
            y[k] = np.where(k % self.hold, y[k - 1], C @ x + size["sensor"] * white[k])
            if self.fault == "differenced speed":
                y[k, speed:] = (y[k, :speed] - y[k - 1, :speed]) / self.dt
            u[k] = control(k, x, y[k], u[k - 1])
            geared = np.clip(geared, u[k] - size["backlash"], u[k] + size["backlash"])
            load = self.drift * load + np.sqrt(1 - self.drift**2) * size["drift"] * pushes[1, k]
            force = geared + size["push"] * pushes[0, k] + load
            if friction := size["friction"]:  # Coulomb's: it stops the first moving part if it can
                force -= np.clip((F[speed] @ x + G[speed] @ force) / G[speed, 0], -friction, friction)
            x = F @ x + G @ force
        return y, u

    def is_held_by(self, controller):
        """Its linear law is stable, and on a nonlinear rig its steps stay within thrice the log's range."""
        if self.fault in ("friction", "backlash"):
            y, _ = self.run(lambda k, x, y, u: controller.step(y), 1500, seed=0)
            if not (np.abs(y - controller.y_op) < 3 * np.ptp(self.log[1], axis=0)).all():
                return False
        return self.is_stable(controller.state_space())

    def is_stable(self, controller):
        """Under A, B, C, D from y to u, with any stale readings."""
        (F, G, H, _), (A, B, C, D) = self.sampled, controller
        n, size = len(F), len(F) + len(A)
        cycle = np.eye(size + self.p)
        for k in range(self.hold.max()):  # on [x; the controller's state; the readings]
            fresh = (k % self.hold == 0)[:, None]
            y = np.where(fresh, H @ np.eye(n, len(cycle)), np.eye(self.p, len(cycle), size))
            x, z = np.eye(n, len(cycle)), np.eye(len(A), len(cycle), n)
            cycle = np.vstack([F @ x + G @ (C @ z + D @ y), A @ z + B @ y, y]) @ cycle
        return bool(np.abs(np.linalg.eigvals(cycle)).max() < 1 + 1e-9)

    def gain_excess(self, result):
        """Of `K_sampled`, from a unit deviation of each named state."""
        F, G, _, cost = self.sampled
        n, m, depth = len(F), self.plant.m, max(result.delay)
        K = np.zeros((m, n + depth * m))
        K[:, : self.p] = result.K_sampled[:, : self.p]
        K[:, [n + age * m + i for i in range(m) for age in range(result.delay[i])]] = result.K_sampled[
            :, self.p :
        ]
        excess = sampled_excess(*with_memory(F, G, cost, depth), K, seen=self.p)
        if result.K is None or self.plant.n > self.p:
            return excess
        A, B, Q, R = self.plant.A, self.plant.B, *map(np.diag, self.weights)  # the bound covers K too
        if np.linalg.eigvals(A - B @ result.K).real.max() >= 0:
            return np.inf
        P = scipy.linalg.solve_continuous_are(A, B, Q, R)
        error = result.K - np.linalg.solve(R, B.T @ P)
        extra = scipy.linalg.solve_continuous_lyapunov((A - B @ result.K).T, -error.T @ R @ error)
        return max(excess, np.trace(extra) / np.trace(P))

    def excess(self, result):
        """The truth about `result.excess_cost`; NaN for a rig that is not linear and steady."""
        if self.fault in NO_TRUE_EXCESS:
            return np.nan
        if hasattr(result, "x_op"):
            return self.gain_excess(result)
        (F, G, C, _), (Q, R), m = self.sampled, self.weights, self.plant.m
        W = self.size["push"] ** 2 * G @ G.T
        if self.drift:
            F = np.block([[F, G], [np.zeros((m, len(F))), self.drift * np.eye(m)]])
            W = scipy.linalg.block_diag(W, (1 - self.drift**2) * self.size["drift"] ** 2 * np.eye(m))
            G, C = np.pad(G, ((0, m), (0, 0))), np.pad(C, ((0, 0), (0, m)))
        y, u = np.sqrt(Q), np.sqrt(R)  # in these units Q = R = I
        truth = lqg.Truth(F, G / u, y[:, None] * C, W, np.diag((y * self.size["sensor"]) ** 2), 0 * C.T)
        return lqg.true_excess(result, truth, y, u)


def gain_as_controller(result):
    """A, B, C, D of u = −K_sampled [x; inputs in transit]."""
    K, p, delay = result.K_sampled, result.model.p, result.delay
    shift = scipy.linalg.block_diag(*(np.eye(d, k=-1) for d in delay))
    entry = scipy.linalg.block_diag(*(np.eye(d, 1) for d in delay))
    return shift - entry @ K[:, p:], -entry @ K[:, :p], -K[:, p:], -K[:, :p]


def draw(seed):
    """Odd seeds log outputs only. Every other pair of seeds has a fault."""
    rng, outputs_only = np.random.default_rng([12, seed]), seed % 2
    fault = FAULTS[seed // 4 % len(FAULTS)] if seed % 4 > 1 else "none"
    families = (*_MECHANICAL, _tanks, _dense, _dense)
    if fault in ("differenced speed", "friction", "backlash", "flexible drive"):
        families = _MECHANICAL
    family = families[rng.integers(len(families))]
    if fault == "unlogged sensor":
        family, outputs_only = (_cart_and_pole, _dense, _pendulum)[rng.integers(3)], True
    A, B = (np.array(part, float) for part in family(rng))
    n = len(A)
    p = n if not outputs_only or fault == "differenced speed" else max(n // 2, 1)
    if fault == "unlogged sensor":
        p = 1
    dt, clock = between(rng, 0.02, 0.2), between(rng, 0.01, 10)
    if fault == "flexible drive":  # the force passes a lightly damped mode
        w, damping = between(rng, 0.2, 1.5) / dt, between(rng, 0.03, 0.4)
        A = np.block([[A, B, 0 * B], [np.zeros((2, n)), np.array([[0, w], [-w, -2 * damping * w]])]])
        B = w * np.eye(n + 2, 1, -n - 1)
    hold = np.ones(p, int)
    if fault == "stale sensor":
        dt, hold[rng.integers(p) if rng.random() < 0.4 else slice(None)] = dt / 2, rng.integers(2, 7)
    plant = Plant(family.__name__[1:], A / clock, B / clock)
    drift = 1 - between(rng, 0.002, 0.03) if fault == "drift" else 0.0
    return _logged(Rig(plant.name, fault, plant, n, p, dt * clock, hold, drift), rng), bool(outputs_only)


def _own_controller(rig, rng):
    """What runs while the log is taken: nothing on a stable rig, or else a gain on every state or an observer."""
    (F, G, C, _), m = rig.sampled, rig.plant.m
    if np.abs(np.linalg.eigvals(F)).max() < 1 + 1e-9 and rig.fault not in ("unlogged sensor", "late stamps"):
        return lambda x, y, u: np.zeros(m)
    own = np.arange(len(F)) < rig.n
    K = sampled_optimum(F, G, np.diag(np.r_[own, np.full(m, between(rng, 3, 30))]))[0]
    if rig.fault == "unlogged sensor":
        return lambda x, y, u: -K @ x
    if rig.p == len(F):
        return lambda x, y, u: -K @ y
    P = scipy.linalg.solve_discrete_are(F.T, C.T, G @ G.T + 1e-9 * np.eye(len(F)), 0.01 * np.eye(rig.p))
    M, z = P @ C.T @ np.linalg.inv(C @ P @ C.T + 0.01 * np.eye(rig.p)), np.zeros(len(F))

    def observer_feedback(x, y, u):
        z[:] = F @ z + G @ u
        z[:] += M @ (y - C @ z)
        return -K @ z

    return observer_feedback


def _probe(rig, rng, rows):
    m = rig.plant.m
    if rig.fault == "lone sine":
        return np.sin(np.arange(rows)[:, None] * rng.uniform(0.02, 0.2, m))
    if rig.fault == "late stamps" and rng.random() < 0.5:
        return np.zeros((rows, m))
    if rng.random() < 0.4:
        return reference_probe(rng, rows, m)
    hold = rng.integers(2, 16)
    levels = np.repeat(rng.uniform(-1.7, 1.7, (rows // hold + 1, m)), hold, 0)[:rows]
    return np.sign(levels) if rng.random() < 0.5 else levels


def _logged(rig, rng):
    rows, push = round(between(rng, 600, 4000)), between(rng, 0.03, 0.3)
    probe, p, speed = _probe(rig, rng, rows), rig.p, rig.n // 2
    size = {"push": push, "sensor": np.zeros(p)}
    for fault, (low, high) in {
        "drift": (0.1, 0.4),
        "friction": (0.03, 0.25),
        "backlash": (0.03, 0.25),
    }.items():
        size[fault] = between(rng, low, high) * (rig.fault == fault)
    seed = rng.integers(2**32)

    def logged(rig):
        own = _own_controller(rig, np.random.default_rng(seed))
        return rig.run(lambda k, x, y, u: probe[k] + own(x, y, u), rows, seed)

    clean = logged(replace(rig, size=size))[0]
    sensor = between(rng, 0.001, 0.05) * clean.std(axis=0)
    if rig.fault == "differenced speed":  # an encoder is fine beside one row's movement
        sensor[:speed] = between(rng, 0.005, 0.15) * np.diff(clean[:, :speed], axis=0).std(axis=0)
    rig = replace(rig, size=size | {"sensor": sensor})
    y, u = logged(rig)
    if not np.abs(y).max() < 1e3 * np.abs(clean).max() < 1e9:  # its own controller lost it: take another log
        return _logged(replace(rig, hold=np.maximum(rig.hold - 1, np.minimum(rig.hold, 2))), rng)
    t = rig.dt * np.arange(rows)
    weights = (between(rng, 0.05, 1) * y.std(axis=0)) ** -2, (2 * u.std(axis=0)) ** -2
    if rig.fault == "slow input log":
        every = rng.integers(3, 26)
        u = u[np.maximum(np.arange(rows) - (np.arange(rows) - rng.integers(every)) % every, 0)]
    if rig.fault == "late stamps":
        t += rig.dt * rng.uniform(0.3, 0.95, rows) * (rng.random(rows) < between(rng, 0.01, 0.1))
    return replace(rig, log=(t, y, u), weights=weights)
