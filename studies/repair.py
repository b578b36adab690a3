"""Which of the actor-critic's changes do the paper's laws lack? Each is left out in turn."""

from contextlib import ExitStack
from itertools import product
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

import qpilot
from benchmarks.bench_actor_critic import Loop, engine
from benchmarks.markdown import table
from benchmarks.plants import Plant
from qpilot._online import bellman, transitions
from qpilot._online.actor_critic import ActorCritic
from qpilot._report.online import paper_figures
from qpilot._report.page import plot_style
from studies.runs import IMAGES

SEEDS, SAMPLES = range(100, 105), 2000
SPRING = Plant("spring", np.array([[0.0, 1], [-1, -0.5]]), np.array([[0.0], [1]]))
PENDULUM = Plant("pendulum", np.array([[0.0, 1], [9.8, 0]]), np.array([[0.0], [1]]))
DT = 0.05
CASES = {
    "engine": engine,
    "spring": lambda seed, **rest: Loop(SPRING, seed, DT, **rest),
    "pendulum": lambda seed, **rest: Loop(PENDULUM, seed, DT, **rest),
    "spring, noisy": lambda seed, **rest: Loop(SPRING, seed, DT, noise=0.03, **rest),
}
ACTOR_STEPS, FORGETTING = (0.5, 0.05, 0.005), (0.9, 0.99)  # tried for the two variants that descend


def tables(out):
    _plot()
    no_windows, steps = (transitions, "_WINDOWS", (1,)), [{"actor_rate": step / DT} for step in ACTOR_STEPS]
    variants = {
        "nothing": [([], {})],
        "the memory": product(([no_windows, _descending(_latest(kept))] for kept in FORGETTING), steps),
        "the whitening": product([[_descending(_plain)]], steps),
        "the rising discount": [([(bellman.Bellman, "farthest_value", _undiscounted)], {})],
        "the instruments": [([(bellman, "_UNEXPLAINED", 1.0)], {})],
        "the windows": [([no_windows], {})],
    }
    rows = []
    for name, trials in variants.items():
        best = np.min([[_median(case, *trial) for case in CASES.values()] for trial in trials], axis=0)
        rows.append([name, *(f"{excess:.1e}" if excess < np.inf else "unstable" for excess in best)])
    return {"repair": table(["left out", *CASES], rows)}


def _median(case, changes, settings):
    with ExitStack() as stack, np.errstate(all="ignore"):
        for change in changes:
            stack.enter_context(patch.object(*change))
        loops = [case(seed, **settings) for seed in SEEDS]
        for loop in loops:
            loop.run(SAMPLES)
        return np.median([loop.excess() for loop in loops])


def _undiscounted(equations, gap):
    value = equations.value(0.0)
    return value._replace(is_believed=np.isfinite(value.W).all())


def _descending(direction):
    """A critic that moves w by −direction in every interval, undiscounted, beside the same actor."""

    def attend(learner, news, time):
        K, w, laws = learner.loop.registers.K, bellman.weights_of(learner.W), learner.settings.gradient
        (m, n), p = K.shape, len(w)
        greedy = bellman.greedy_products(K)

        def errors(rows):
            sigma = rows[:, p : 2 * p] - rows[:, 2 * p : -1] @ greedy
            return sigma, sigma @ w - rows[:, -1]

        try:
            W = learner.W = bellman.matrix_of(w - direction(learner, errors), n + m + 1)
            if np.linalg.eigvalsh(W[n:-1, n:-1])[0] > 0:
                K -= np.expm1(-laws.actor_rate * DT) * (np.linalg.solve(W[n:-1, n:-1], W[n:-1, :n]) - K)
        except np.linalg.LinAlgError:
            pass

    return ActorCritic, "attend", attend


def _plain(learner, errors):
    """The gradient over all transitions, times the step that minimises their squared error along it."""
    sigma, e = errors(learner.memory.factor)
    gradient = sigma.T @ e
    return gradient * (gradient @ gradient) / np.sum((sigma @ gradient) ** 2)


def _latest(kept):
    """The gradient of the latest transition alone, whitened by the covariance of the recent σ."""

    def direction(learner, errors):
        (sigma,), (e,) = errors(learner.memory.means)
        learner.covariance = kept * getattr(learner, "covariance", 0) + np.outer(sigma, sigma)
        scale = np.sqrt(learner.covariance.diagonal())
        whitened = np.linalg.lstsq(learner.covariance / np.outer(scale, scale), sigma / scale)[0]
        return whitened / scale * e

    return direction


def _plot():
    with plot_style():
        figure = Figure(figsize=(10, 5.6))
        for row, method in zip(figure.subfigures(2), ("gradient", "actor-critic"), strict=True):
            try:
                result = qpilot.run_online("engine", duration=30, probe_duration=10, method=method)
            except qpilot.NotLearned as refusal:
                result = refusal.result
            row.suptitle(f'method="{method}"')
            paper_figures(result, *row.subplots(1, 3))
        figure.savefig(IMAGES / "actor-critic.png", dpi=90)
