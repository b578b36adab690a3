"""The public plants, the reference experiment on them, and the true cost of a gain. SciPy is the judge."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.linalg

CLEAN_ROWS, NOISY_ROWS = 20_000, 3_000
SENSOR_NOISE, DISTURBANCE = 0.02, 0.1


@dataclass(frozen=True, eq=False)
class Plant:
    """dx/dt = A x + B u, with Q = I and R = I."""

    name: str
    A: np.ndarray
    B: np.ndarray

    @property
    def n(self):
        return self.B.shape[0]

    @property
    def m(self):
        return self.B.shape[1]

    @cached_property
    def P(self):
        return scipy.linalg.solve_continuous_are(self.A, self.B, np.eye(self.n), np.eye(self.m))

    @cached_property
    def dt(self):
        """The reference period: 0.5 over the largest pole magnitude, in open or optimal closed loop."""
        loops = [self.A, self.A - self.B @ self.B.T @ self.P]
        return 0.5 / np.abs(np.linalg.eigvals(loops)).max()

    @property
    def stable(self):
        return np.linalg.eigvals(self.A).real.max() < -1e-12

    def sampled(self, dt=None, weights=None):
        """F, G, and the matrix of the cost over one period (Van Loan's integral)."""
        n, size = self.n, self.n + self.m
        M = np.vstack([np.hstack([self.A, self.B]), np.zeros((self.m, size))])
        weights = np.eye(size) if weights is None else weights
        E = scipy.linalg.expm(np.block([[-M.T, weights], [0 * M, M]]) * (dt or self.dt))
        C = E[size:, size:].T @ E[:size, size:]
        return E[size : size + n, size : size + n], E[size : size + n, size + n :], (C + C.T) / 2

    def excess(self, K):
        """trace(P_K) / trace(P*) − 1 in continuous time; infinite for a gain that is unstable or missing."""
        if K is None or not np.isfinite(K).all() or np.linalg.eigvals(self.A - self.B @ K).real.max() >= 0:
            return np.inf
        error = K - self.B.T @ self.P
        extra = scipy.linalg.solve_continuous_lyapunov((self.A - self.B @ K).T, -error.T @ error)
        return abs(np.trace(extra)) / np.trace(self.P)


def sampled_optimum(F, G, C):
    """K and P for x[k+1] = F x + G u at the cost [x; u]'C[x; u] a step."""
    n = len(F)
    P = scipy.linalg.solve_discrete_are(F, G, C[:n, :n], C[n:, n:], s=C[:n, n:])
    return np.linalg.solve(C[n:, n:] + G.T @ P @ G, C[n:, :n] + G.T @ P @ F), P


def sampled_excess(F, G, C, K, seen=None):
    """The excess cost of the held gain K, from unit deviations of the first `seen` states."""
    K = np.pad(K, ((0, 0), (0, len(F) - K.shape[1])))
    if np.abs(np.linalg.eigvals(F - G @ K)).max() >= 1:
        return np.inf
    best, P = sampled_optimum(F, G, C)
    curvature = C[len(F) :, len(F) :] + G.T @ P @ G
    extra = scipy.linalg.solve_discrete_lyapunov((F - G @ K).T, (K - best).T @ curvature @ (K - best))
    return abs(np.diag(extra)[:seen].sum()) / np.diag(P)[:seen].sum()


def load_plants(data: Path, max_states=100):
    specs = {path.stem: json.loads(path.read_text()) for path in sorted((data / "plants").glob("*.json"))}
    plants = [Plant(name, np.array(s["A"], float), np.array(s["B"], float)) for name, s in specs.items()]
    return [plant for plant in plants if plant.n <= max_states]


def random_plant(rng, n, m, growth=-0.3):
    """A dense plant whose rightmost pole has the real part `growth`."""
    A = rng.standard_normal((n, n))
    A += (growth - np.linalg.eigvals(A).real.max()) * np.eye(n)
    return Plant(f"random {n}x{m}", A, rng.standard_normal((n, m)))


def reference_probe(rng, rows, m):
    """Half the sum of four standard normal signals, held for 1, 10, 100 and 1,000 samples."""
    signals = [np.repeat(rng.standard_normal((rows // hold + 1, m)), hold, 0) for hold in (1, 10, 100, 1000)]
    return sum(signal[:rows] for signal in signals) / 2


def simulate(F, G, feedback, probe, disturbance, sensor_noise):
    """Measured states and logged inputs, from rest."""
    x, measured, u = np.zeros(len(F)), np.empty_like(sensor_noise), np.empty_like(probe)
    for k in range(len(probe)):
        measured[k] = x + sensor_noise[k]
        u[k] = probe[k] - feedback @ measured[k]
        x = F @ x + G @ (u[k] + disturbance[k])
    return measured, u


def reference_log(plant, rng, rows=NOISY_ROWS, noise=SENSOR_NOISE, disturbance=DISTURBANCE):
    """x and u of the reference experiment. A plant that is not stable runs under the gain for R = 10 I."""
    F, G, _ = plant.sampled()
    feedback = np.zeros((plant.m, plant.n))
    if not plant.stable:
        P = scipy.linalg.solve_continuous_are(plant.A, plant.B, np.eye(plant.n), 10 * np.eye(plant.m))
        feedback = plant.B.T @ P / 10
    probe = reference_probe(rng, rows, plant.m)
    pushes = disturbance * rng.standard_normal(probe.shape)
    x, u = simulate(F, G, feedback, probe, pushes, np.zeros((rows, plant.n)))
    if noise:
        x, u = simulate(F, G, feedback, probe, pushes, noise * x.std(axis=0) * rng.standard_normal(x.shape))
    return x, u


def clean_log(plant, rng, rows=CLEAN_ROWS):
    return reference_log(plant, rng, rows, noise=0, disturbance=0)
