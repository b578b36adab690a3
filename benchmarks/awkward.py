"""Logs from rich to hopeless, some from plants that hide a lag, a delay or a nonlinearity."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from benchmarks.plants import Plant, random_plant, reference_probe, sampled_excess, sampled_optimum

KINDS = ("plain",) * 6 + ("lag", "delay", "nonlinear")


@dataclass(frozen=True, eq=False)
class Case:
    """A log, and the truth behind it: x[k+1] = F x + G u at the cost C, with hidden states after the first n."""

    plant: Plant
    kind: str
    x: np.ndarray
    u: np.ndarray
    F: np.ndarray
    G: np.ndarray
    C: np.ndarray
    delay: int = 0

    def excess(self, K):
        """The true excess cost of a held gain. Any columns past n act on past inputs, input by input."""
        n = self.plant.n
        return sampled_excess(self.F, self.G, self.C, K, seen=n)

    def excess_of(self, result):
        """The same for a qpilot result, whose idea of the delay may not be the true one."""
        n, m = self.plant.n, self.plant.m
        depth = max(result.delay)
        F, G, C = with_memory(self.F, self.G, self.C, depth)
        K = np.zeros((m, len(F)))
        K[:, :n] = result.K_sampled[:, :n]
        slots = [len(self.F) + age * m + i for i in range(m) for age in range(result.delay[i])]
        K[:, slots] = result.K_sampled[:, n:]
        return sampled_excess(F, G, C, K, seen=n)


def with_memory(F, G, C, depth):
    """The same plant, with u[k−1], ..., u[k−depth] as further states."""
    n, m = G.shape
    extra = depth * m
    keep = np.r_[:n, n + extra : n + extra + m]
    wide = np.zeros((n + extra + m,) * 2)
    wide[np.ix_(keep, keep)] = C
    return scipy.linalg.block_diag(F, np.eye(extra, k=-m)), np.vstack([G, np.eye(extra, m)]), wide


def delayed(plant, delay):
    F, G, C = plant.sampled()
    n, m = G.shape
    F_all, G_all, _ = with_memory(F, 0 * G, C, delay)
    F_all[:n, -m:] = G
    acting = np.r_[:n, len(F_all) - m : len(F_all)]
    C_all = np.zeros((len(F_all) + m,) * 2)
    C_all[np.ix_(acting, acting)] = C
    return F_all, G_all, C_all


def lagged(plant, seconds):
    n, m = plant.n, plant.m
    A = np.block([[plant.A, plant.B], [np.zeros((m, n)), -np.eye(m) / seconds]])
    weights = np.diag(np.r_[np.ones(n), np.zeros(m), np.ones(m)])
    return Plant("lagged", A, np.eye(n + m, m, -n) / seconds).sampled(plant.dt, weights)


def draw_case(plants, seed):
    """Half the plants are public and half random. Rows run from 100 to 5,000, and noise from 0.3% to 30%."""
    rng = np.random.default_rng(seed)
    plant = plants[rng.integers(len(plants))]
    if seed % 2:
        plant = random_plant(rng, rng.integers(2, 7), rng.integers(1, 3), rng.uniform(-1, 0.3))
    kind, n, m = KINDS[seed // 2 % len(KINDS)], plant.n, plant.m
    rows, noise = round(100 * 50 ** rng.random()), 0.003 * 100 ** rng.random()
    delay = int(rng.integers(1, 4)) if kind == "delay" else 0
    if kind == "lag":
        F, G, C = lagged(plant, plant.dt * rng.uniform(0.3, 3))
    else:
        F, G, C = delayed(plant, delay) if delay else plant.sampled()

    feedback = np.zeros((m, len(F)))
    if not plant.stable:  # the rig's own controller, which does know the hidden states
        feedback = sampled_optimum(F, G, C + 9 * plant.dt * np.diag(np.arange(len(C)) >= len(F)))[0]
    probe = reference_probe(rng, rows, m)
    pushes, white = 0.1 * rng.standard_normal((rows, m)), rng.standard_normal((rows, n))

    def run(sensor_noise, soft_beyond):
        """A nonlinear plant feels each state through a tanh, whose slope at the origin is 1."""
        state, x, u = np.zeros(len(F)), np.empty((rows, n)), np.empty((rows, m))
        for k in range(rows):
            x[k] = state[:n] + sensor_noise[k]
            u[k] = probe[k] - feedback[:, :n] @ x[k] - feedback[:, n:] @ state[n:]
            felt = state if soft_beyond is None else soft_beyond * np.tanh(state / soft_beyond)
            state = state + F @ felt - felt + G @ (u[k] + pushes[k])
        return x, u

    spread = run(0 * white, None)[0].std(axis=0)
    soft_beyond = None
    if kind == "nonlinear":
        soft_beyond = np.where(np.arange(n) == rng.integers(n), rng.uniform(3, 8), 1e6) * spread
    return Case(plant, kind, *run(noise * spread * white, soft_beyond), F, G, C, delay)
