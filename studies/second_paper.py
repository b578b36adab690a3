"""Where do the second paper's laws converge, what do they cost, and how much plant time do methods need?"""

import numpy as np
import scipy.linalg
import scipy.signal
from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.markdown import table
from qpilot._io.plants import read_plant
from qpilot._report.page import BLUE, GREY, ORANGE, plot_style
from qpilot._runtime.simulated import BUILT_IN
from studies.runs import HERE, IMAGES, grouped, run_study, write_winners

DT, PROBE, SECONDS, SEEDS, NOISES = 0.01, 3, 100, 20, ("0", "0.01")
NEAR_OPTIMAL, DIVERGED = 0.01, 1e6
HEAD = f"""
# Written by second_paper.py: the laws at their best settings in laws.toml, on other seeds.
command = "online"
seeds = {SEEDS}

[fixed]
dt = {DT}
"""
KNOBS = ("critic_rate", "actor_rate", "interval", "signal")


def tables(out):
    grid = run_study("laws", out)
    _plot(grid)
    winners = {}
    for (plant, reading), rows in grouped(grid, "plant", "reading").items():
        rows = [row for row in rows if row["signal"] == f"white {PROBE}"]
        winner = min(
            rows, key=lambda row: (_figure(row, "time_to_optimal"), _figure(row, "true_excess_cost"))
        )
        winners[f"{_short(plant)}, {reading}"] = winner
    for name, seconds in (("laws-best", 3000), ("laws-cost", SECONDS)):
        head = f'{HEAD}method = "gradient"\nduration = {seconds}\n'
        write_winners(name, head, winners, ["signal"], f"noise = [{', '.join(NOISES)}]\n")
    runs = [run_study(name, out) for name in ("laws-best", "laws-cost", "least-squares")]
    return {"laws": _outcomes(grid), "knobs": _knobs(grid)} | _against_others(*runs)


def _figure(row, name):
    return float(row[name] or "inf")


def _median(rows, name):
    return float(np.median([_figure(row, name) for row in rows]))


def _short(plant):
    return plant.removeprefix("plants/").removesuffix(".json")


def _outcomes(grid):
    lines = []
    for (plant, reading), rows in grouped(grid, "plant", "reading").items():
        counts = [
            sum(bool(row["time_to_optimal"]) for row in rows),
            sum(_figure(row, "peak_state") > DIVERGED for row in rows),
        ]
        least = [min(_figure(row, name) for row in rows) for name in ("true_excess_cost", "true_gain_error")]
        lines.append([_short(plant), reading, *counts, *least])
    return table(
        ["plant", "reading", "converged", "state past 10⁶", "least excess cost", "least gain error"], lines
    )


def _knobs(grid):
    """For each value of each knob, how often the three easier plants were learned."""
    easy, lines = [row for row in grid if row["plant"] != "engine"], []
    for knob in KNOBS:
        for (value,), rows in grouped(easy, knob).items():
            shares = [
                np.mean([bool(row["time_to_optimal"]) for row in each])
                for each in grouped(rows, "reading").values()
            ]
            lines.append([knob.replace("_", " "), value, *(f"{share:.0%}" for share in shares)])
    return table(["setting", "value", "probed", "greedy"], lines)


def _against_others(long_runs, short_runs, default_runs):
    long, short = (grouped(rows, "plant", "reading", "noise") for rows in (long_runs, short_runs))
    default = grouped(default_runs, "plant", "noise")
    readings, times, costs = ("probed", "greedy"), [], []
    for (plant, noise), rows in default.items():
        learners = [*(long[plant, reading, noise] for reading in readings), rows]
        seconds = [[_figure(row, "time_to_optimal") for row in each] for each in learners]
        times.append(
            [_short(plant), noise, *map(_needed, [*seconds, _kronecker_seconds(plant, float(noise))])]
        )
        if noise == "0":
            learners = [*(short[plant, reading, noise] for reading in readings), rows]
            costs.append([_short(plant), *map(_price, learners)])
    methods = ["laws, probed", "laws, greedy", "least squares"]
    return {
        "plant-time": table(["plant", "sensor noise", *methods, "Jiang and Jiang"], times),
        "cost": table(["plant", *methods], costs),
    }


def _price(rows):
    cost, peak = _median(rows, "cost_paid"), _median(rows, "peak_state")
    return "diverges" if peak > DIVERGED else f"{cost:.3g}; {peak:.3g}"


def _needed(seconds):
    median = np.median(seconds)
    return f"{f'{median:.4g} s' if median < np.inf else '–'} ({np.isfinite(seconds).sum()})"


def _kronecker_seconds(name, noise):
    """Each seed's plant time for policy iteration, at the length of window that suits it best."""
    plant = BUILT_IN.get(name) or read_plant(HERE / name)
    A, B, (n, m) = plant.A, plant.B, plant.B.shape
    Q, R = (np.eye(size) if W is None else np.asarray(W, float) for W, size in ((plant.Q, n), (plant.R, m)))
    P = scipy.linalg.solve_continuous_are(A, B, Q, R)
    K0 = np.zeros((m, n)) if np.linalg.eigvals(A).real.max() < 0 else np.ones((m, n))  # it must stabilise
    F, G, *_ = scipy.signal.cont2discrete((A, B, np.eye(n), np.zeros((n, m))), DT)

    def is_near(K):
        if K is None or np.linalg.eigvals(A - B @ K).real.max() >= 0:
            return False
        cost = scipy.linalg.solve_continuous_lyapunov((A - B @ K).T, -Q - K.T @ R @ K)
        return cost.trace() <= (1 + NEAR_OPTIMAL) * P.trace()

    lengths = np.unique(np.geomspace(2, SECONDS / DT, 40).round().astype(int))[::-1]
    seconds = {window: np.full(SEEDS, np.inf) for window in (1, 10, 50)}
    for seed in range(SEEDS):
        x, u = _log(F, G, K0, np.asarray(plant.x0, float), noise, np.random.default_rng(seed))
        for window, needed in seconds.items():
            for rows in lengths[lengths >= window]:
                if not is_near(peers.kronecker(DT, x[: rows + 1], u[: rows + 1], K0, window, Q, R)):
                    break
                needed[seed] = rows * DT
    return min(seconds.values(), key=lambda needed: (np.median(needed), np.isinf(needed).sum()))


def _log(F, G, K, state, noise, rng):
    """Readings and inputs under the gain K and a white probe."""
    u = rng.uniform(-PROBE, PROBE, (round(SECONDS / DT) + 1, len(K)))
    x = noise * rng.standard_normal((len(u), len(F)))
    for k in range(len(u)):
        x[k] += state
        u[k] -= K @ x[k]
        state = F @ state + G @ u[k]
    return x, u


def _plot(grid):
    with plot_style():
        figure = Figure(figsize=(10, 3.2))
        plants = grouped(grid, "plant")
        for axes, ((plant,), rows) in zip(figure.subplots(1, 4, sharey=True), plants.items(), strict=True):
            for colour, ((reading,), runs) in zip(
                (ORANGE, BLUE), grouped(rows, "reading").items(), strict=True
            ):
                excess = np.sort([_figure(row, "true_excess_cost") for row in runs])
                axes.semilogy(
                    np.arange(len(excess)) + 1, excess, ".", color=colour, markersize=4, label=reading
                )
            axes.axhline(NEAR_OPTIMAL, color=GREY, label="within 1%")
            axes.set(title=_short(plant), xlim=(0, len(excess)), ylim=(1e-12, 1e3))
        figure.axes[0].set_ylabel("excess cost after 3,000 s")
        figure.supxlabel(
            "settings, best first; those that end with an unstable gain have no dot", size="medium"
        )
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
        figure.savefig(IMAGES / "gradient-laws.png", dpi=90)
