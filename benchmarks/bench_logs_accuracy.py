"""The gain's true excess cost, beside three peers on the same logs."""

from pathlib import Path

import numpy as np
import scipy.linalg

from benchmarks import peers
from benchmarks.markdown import table
from benchmarks.plants import clean_log, load_plants, random_plant, reference_log
from benchmarks.scoring import FAILED, attempt, geometric_mean, on_all_cores, typical_excess

TITLE = "Accuracy from a log"
SEEDS, SEEDS_IF_LARGE = 12, 1


def _noisy(plant, seed):
    x, u = reference_log(plant, np.random.default_rng(100 + seed))
    result = attempt(plant.dt, x, u)
    ours = plant.excess(result and result.K)
    start = (
        plant.B.T
        @ scipy.linalg.solve_continuous_are(plant.A, plant.B, np.eye(plant.n), 10 * np.eye(plant.m))
        / 10
    )
    gains = [peers.least_squares(plant.dt, x, u), None, None]
    if plant.n < 50:  # past this, neither has enough rows
        gains[1:] = peers.n4sid(plant.dt, x, u), peers.kronecker(plant.dt, x, u, start)
    return [ours, ours if result and not result.cause else np.inf, *map(plant.excess, gains)]


def _clean(plant):
    result = attempt(plant.dt, *clean_log(plant, np.random.default_rng(0)))
    return plant.excess(result.K) if result and not result.cause else "refused"


def run(data: Path) -> str:
    public, rng = load_plants(data), np.random.default_rng(0)
    dense = [random_plant(rng, n, m, growth) for n, m in ((2, 1), (4, 1), (6, 2)) for growth in (-0.3, 0.3)]
    plants = public + dense
    cases = [(plant, seed) for plant in plants for seed in range(SEEDS if plant.n <= 11 else SEEDS_IF_LARGE)]
    scores, clean = (
        np.array(on_all_cores(_noisy, cases)),
        on_all_cores(_clean, [(plant,) for plant in plants]),
    )

    rows, means = [], []
    for plant, exact in zip(plants, clean, strict=True):
        own = scores[[other is plant for other, _ in cases]]
        means.append(typical_excess(own))
        ours, _, *others = means[-1]
        refused = f"{np.isinf(own[:, 1]).sum()}/{len(own)}"
        name = plant.name + ("" if plant in public else ", stable" if plant.stable else ", unstable")
        rows.append([name, plant.n, exact, ours, refused, *others, min(others[:2]) / ours])
    ours, strict, squares, n4sid, kronecker = np.array(means).T
    best, k = np.minimum(squares, n4sid), len(public)
    header = [
        "Plant",
        "States",
        "Clean log",
        "qpilot",
        "Refused",
        "Least squares",
        "N4SID",
        "Kronecker",
        "Lead",
    ]
    return f"""\
Each figure is a true excess cost, trace(P_K) / trace(P*) − 1, for Q = I and R = I, in the reference
experiment of `benchmarks/plants.py`. Clean logs have 20,000 rows. Noisy logs have 3,000, an input disturbance
of 0.1 and sensor noise of 2%; their figures are geometric means over {SEEDS} logs ({SEEDS_IF_LARGE} past 11 states).
An unstable or missing gain counts as {FAILED:g}. SIPPY's N4SID is given the true order, and Kronecker policy
iteration a stabilising gain; each fit is followed by LQR. "Lead" is over the better of least squares and N4SID.

{table(header, rows)}

On the {k} public plants, the lead's geometric mean is **{geometric_mean(best[:k] / strict[:k]):.1f}x**
with each refusal counted as a failure, and {geometric_mean(best[:k] / ours[:k]):.1f}x with the doubtful gains
scored as in the table.
Over Kronecker policy iteration
it is {geometric_mean(kronecker[:k] / ours[:k]):,.0f}x. Much of the lead comes from finding that
physical plants have many zero entries: on the
dense random plants it is {geometric_mean(best[k:] / ours[k:]):.1f}x.
"""
