"""An input signal for the next experiment.

It switches between the ends of each input's range, which gives the most power for the amplitude. With no
earlier result, every octave gets the same share. With one, the switching minimises the expected excess
cost, trace(H · Fisher⁻¹), where H is the cost's curvature in the plant's parameters.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpilot._errors import InputError
from qpilot._lqr import checks, critic
from qpilot._lqr.result import LQRResult
from qpilot._types import Floats

MIN_ROWS, MAX_ROWS = 16, 10_000_000
_LONGEST_PATTERN = 20_000  # rows; a longer probe repeats it
_MAX_AIMED_UNKNOWNS = 1200  # of [F G]
_BANDS, _ROUNDS = 60, 80


def design_probe(
    low: ArrayLike, high: ArrayLike, dt: float, duration: float, earlier: Any = None, rng: int = 0
) -> tuple[Floats, Floats]:
    """Times t and inputs u, (samples, m), within `low` and `high`.

    Given an `earlier` result, the signal aims at what that gain is least sure of. If that plant is
    unstable, add the signal to the output of a controller like the one that was learned.
    """
    dt, duration = checks.positive("dt", dt), checks.positive("duration", duration)
    if earlier is not None and not hasattr(earlier, "u_op"):
        raise InputError("The earlier result holds no fitted plant. Design the probe without it.")
    m = max(np.size(low), np.size(high), 1 if earlier is None else len(earlier.u_op))
    low, high = checks.vector("low", low, m), checks.vector("high", high, m)
    if (low >= high).any():
        raise InputError("Each input's low end must be below its high end.")
    if earlier is not None and len(earlier.u_op) != m:
        raise InputError(f"The earlier result has {len(earlier.u_op)} inputs, but {m} ranges were given.")
    if not MIN_ROWS <= duration / dt <= MAX_ROWS:
        raise InputError(f"duration / dt is {duration / dt:.6g} rows; it must be {MIN_ROWS} to {MAX_ROWS:,}.")
    rows = round(duration / dt)

    generator = checks.generator(rng)
    if can_aim(earlier):
        samples = int(np.clip(duration / earlier.dt, MIN_ROWS, _LONGEST_PATTERN))
        pattern = _aimed(earlier, (high - low) / 2, _broadband(samples, m, generator))
        is_high = pattern[(np.arange(rows) * dt / earlier.dt + 1e-6).astype(int) % samples] > 0
    else:
        is_high = _broadband(rows, m, generator) > 0
    return np.arange(rows, dtype=np.float64) * dt, np.where(is_high, high, low)


def can_aim(result: object) -> bool:
    """A probe is aimed only by a result on the full state, and not for a very large plant."""
    return isinstance(result, LQRResult) and result.model.steps.size <= _MAX_AIMED_UNKNOWNS


def _broadband(rows: int, m: int, rng: np.random.Generator) -> Floats:
    """±1, with about the same power in every octave."""
    cycles = np.arange(rows // 2 + 1)[:, None]
    lines = (cycles > 0) / np.sqrt(cycles + 2) * np.exp(2j * np.pi * rng.random((len(cycles), m)))
    return np.sign(np.fft.irfft(lines, rows, axis=0))


def _aimed(result: LQRResult, amplitude: Floats, signal: Floats) -> Floats:
    """Push each sample of the signal, round by round, the way that lowers the expected excess cost."""
    expected_cost = _ExpectedCost(result, amplitude, len(signal))
    cost, slope = expected_cost(signal)
    pace = 1.0
    for _ in range(_ROUNDS):
        trial = np.clip(signal - pace * slope / np.abs(slope).mean(axis=0), -1, 1)
        trial_cost, trial_slope = expected_cost(trial)
        if trial_cost < cost:
            signal, cost, slope, pace = trial, trial_cost, trial_slope, min(1.5 * pace, 30)
        else:
            pace /= 3
    return signal


class _ExpectedCost:
    """trace(H · Fisher⁻¹) for a run from rest, and its slope in each sample of the signal."""

    def __init__(self, result: LQRResult, amplitude: Floats, rows: int) -> None:
        fit, n = result.fit, result.model.n
        scale, m = fit.spread[:n], len(amplitude)
        steps = result.model.steps * fit.spread / scale[:, None]  # in units of each signal's spread
        K = result.K_sampled[:, :n] * scale / fit.spread[n:, None] * needs_feedback(result)

        # The response of z = [x; u] to a unit pulse of each input.
        F, x = np.eye(n) + steps[:, :n] - steps[:, n:] @ K, steps[:, n:]
        pulse = np.zeros((rows, n + m, m))
        pulse[0, n:] = np.eye(m)
        for k in range(1, rows):
            pulse[k, :n], pulse[k, n:], x = x, -K @ x, F @ x
        self._response = np.fft.rfft(pulse * amplitude / fit.spread[n:], 2 * rows, axis=0)

        # In each band of frequencies, an error in the plant shows against the noise through `clarity`.
        self._edges = np.unique(np.geomspace(1, rows + 2, _BANDS).astype(int)) - 1
        self._edges[-1] = rows + 1
        radians = np.pi * (self._edges[:-1] + self._edges[1:] - 1) / (2 * rows)
        shifted = (np.exp(1j * radians + 2 / rows) - 1)[:, None, None] * np.eye(n) - steps[:, :n]
        sensor = np.full(n, 0.01) if fit.sensor_noise is None else fit.sensor_noise / scale + 1e-7
        disturbance = 0 if fit.disturbance is None else fit.disturbance / np.outer(scale, scale)
        self._clarity = np.linalg.inv(disturbance + shifted * sensor**2 @ shifted.conj().mT) / rows

        # What is known already counts a tenth, so that the new log also stands on its own.
        self._known = 30 + 0.1 / np.var(fit.errors * fit.spread / scale[:, None], axis=0).ravel()
        self._sensitivity = _cost_sensitivity(result)

    def __call__(self, signal: Floats) -> tuple[float, Floats]:
        rows, n, size = len(signal), self._clarity.shape[1], self._response.shape[1]
        bands = np.split(np.fft.rfft(_filtered(self._response, signal), 2 * rows, axis=0), self._edges[1:-1])
        moments = np.array([band.conj().T @ band for band in bands])
        fisher = np.tensordot(self._clarity, moments, (0, 0)).real.transpose(0, 2, 1, 3).reshape(n * size, -1)
        unsure = np.linalg.solve(fisher + np.diag(self._known + 1e-13 * np.diag(fisher)), self._sensitivity)

        worth = np.tensordot(self._clarity, (unsure @ unsure.T).reshape(n, size, n, size), ((1, 2), (0, 2)))
        wanted = np.fft.irfft(np.vstack([band @ w.T for band, w in zip(bands, worth, strict=True)]), axis=0)
        return float(np.sum(unsure * self._sensitivity)), -_filtered(self._response.conj().mT, wanted[:rows])


def _filtered(response: NDArray[np.complex128], signal: Floats) -> Floats:
    spectrum = np.einsum("fij,fj->fi", response, np.fft.rfft(signal, 2 * len(signal), axis=0))
    return np.fft.irfft(spectrum, axis=0)[: len(signal)]


def needs_feedback(result: object) -> bool:
    """Whether the result shows a plant that runs away on its own."""
    return isinstance(result, LQRResult) and bool(np.abs(np.linalg.eigvals(result.model.F)).max() > 1 + 1e-3)


def _cost_sensitivity(result: LQRResult) -> Floats:
    """The S for which an error θ in the scaled [F G] costs |θ'S|²."""
    spread, n = result.fit.spread, result.model.n
    problem = result.model.sampled_problem(result.cost)
    best = critic.learn_policy(problem, 0.05 / result.dt)[-1]
    nudges = 1e-9 * np.eye(problem.AB.size).reshape(-1, *problem.AB.shape) * spread[:n, None] / spread
    nudged = replace(problem, AB=problem.AB + nudges / result.dt)
    changes = critic.improve(nudged, critic.cost_matrix(nudged, best.K)).K - best.K

    # The excess cost is trace(ΔK' W_uu ΔK X), where X sums xx' along the closed loop's paths.
    adjoint = critic.Problem(problem.closed_loop(best.K).T, np.eye(n), result.dt)
    X = critic.cost_matrix(adjoint, np.zeros((0, n)))
    weighted = np.linalg.cholesky(best.W[n:, n:]).T @ changes @ np.linalg.cholesky(X)
    sensitivity: Floats = weighted.reshape(len(weighted), -1) / np.abs(weighted).max()
    return sensitivity
