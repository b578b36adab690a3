"""Controllers from outputs alone: beside SIPPY, on a real pendulum, on a heater, and the verdict's record."""

import contextlib
import io
from pathlib import Path

import numpy as np

import qpilot
from benchmarks import lqg
from benchmarks.markdown import table
from benchmarks.plants import load_plants
from examples import heater

TITLE = "Outputs only: accuracy"
SEEDS, RANDOM_SEEDS, CAP = 4, range(10_000, 10_300), 10.0


def learn(dt, y, u, Q=1):
    """The result, doubtful or not; None if there is none."""
    try:
        return qpilot.learn_output_lqr(dt, y, u, Q, 1)
    except qpilot.NotLearned as refusal:
        return refusal.result


def law(result):
    return None if result is None else result.controller(ms=None).state_space()


def mean(excesses):
    return float(np.exp(np.log(np.clip(excesses, 1e-9, CAP)).mean()))


def shared_plants(data):
    rows, everything = [], []
    for plant in load_plants(data, max_states=30):
        outputs, scores = min(plant.n // 2, 5), []
        for seed in range(SEEDS):
            y, u, truth = lqg.output_log(plant, np.random.default_rng(seed), outputs)
            if np.isfinite(truth.least_cost):
                result = learn(plant.dt, y, u)
                refused = result is None or result.status != "ok"
                scores.append(
                    [truth.excess(law(result)), truth.excess(lqg.n4sid_lqg(y, u, plant.n)), refused]
                )
        if scores:
            ours, theirs, refused = np.array(scores).T
            rows.append([plant.name, f"{outputs} of {plant.n}", mean(ours), mean(theirs), int(refused.sum())])
            everything += scores
    ours, theirs, refused = np.array(everything).T
    rows.append(["**geometric mean**", "", mean(ours), mean(theirs), int(refused.sum())])
    return f"""\
The noisy reference experiment, with only the first states logged, {SEEDS} seeds each. The figure is the mean cost
of `controller(ms=None)` over that of the true optimal LQG controller, less 1, capped at {CAP:g}; an unstable
controller scores the cap. SIPPY's N4SID is given the true order. A plant is left out where those outputs admit no LQG
controller.

{table(["Plant", "States logged", "qpilot", "SIPPY, then LQG", "Refused"], rows)}

With each refusal scored as the cap, qpilot is **{mean(theirs) / mean(np.where(refused, CAP, ours)):.1f}x** lower.
With the doubtful controllers scored as they are, as in the table, it is {mean(theirs) / mean(ours):.1f}x lower.
"""


def pendulum(data):
    runs, own, rows = lqg.qube_runs(data), lqg.qube_own_controller(data), []
    for i, run in enumerate(runs):
        truth, result = lqg.qube_model(runs[:i] + runs[i + 1 :]), learn(0.002, run[:, :2], run[:, 2], Q=10)
        laws = result.controller().state_space(), result.controller(result.y_op).state_space(), own
        rows.append(
            [i + 1, result.history, result.order, result.excess_cost, *(1 + truth.excess(c) for c in laws)]
        )
    return f"""\
The QUBE pendulum, with Q = 10·I and R = 1. A controller from each run acts on a least-squares model of order 120,
fitted to the other two. The last three columns are its cost there, over that model's optimum, with the default margins.

{table(["Run", "History", "Order", "Bound", "`controller()`", "With a setpoint", "The rig's own PD"], rows)}
"""


def settling_times(result):
    """Seconds until the readings stay within 0.5 °C: from cold, as the room warms, and at a new setpoint."""
    controller = result.controller((50, 40), (0, 100))

    def choose_heat(second, temperatures):
        if second == 2000:
            controller.setpoint = 45, 48
        return controller.step(temperatures)

    phases = heater.run(choose_heat, 3000, room_warms_at=1000)[:, 1:3].reshape(3, 1000, 2)
    outside = np.abs(phases - np.array([(50, 40), (50, 40), (45, 48)])[:, None]).max(axis=2) > 0.5
    return [int(np.flatnonzero(phase).max(initial=-1)) + 1 for phase in outside]


def heaters():
    probe = qpilot.design_probe([0, 0], [100, 100], 1.0, 3600)[1]
    with contextlib.redirect_stdout(io.StringIO()):
        log = heater.run(lambda second, _: probe[second], 3600)
        result = learn(1.0, log[:, 1:3], log[:, 3:])
        rows = [[q, *settling_times(result.retune(q, 1))] for q in (1, 3, 10, 100)]
    return f"""\
An hour's log from the `tclab` simulator, with R = I and the heaters within 0 to 100%. Seconds until both readings
stay within 0.5 °C of their setpoints:

{table(["Q", "From 21 °C to (50, 40)", "The room warms by 5 °C", "On to (45, 48)"], rows)}
"""


def verdicts():
    records = {"Stable, in open loop": [], "Unstable, under feedback from all states": []}
    for seed in RANDOM_SEEDS:
        y, u, truth, is_stable = lqg.random_output_log(seed)
        result = learn(1.0, y, u)
        excess = np.inf if result is None else lqg.true_excess(result, truth)
        given = result is not None and result.status == "ok"
        list(records.values())[int(not is_stable)].append([excess, result.excess_cost if given else np.nan])
    rows = []
    for name, record in records.items():
        excess, bound = np.array(record).T
        given = ~np.isnan(bound)
        counts = [len(given), int(given.sum()), int(np.isinf(excess[given]).sum())]
        held, refused = np.mean((excess <= bound)[given]), np.mean(~given[excess < 0.05])
        rows.append([name, *counts, f"{held:.0%}", np.median((bound / excess)[given]), f"{refused:.0%}"])
    header = [
        "Plants",
        "Logs",
        "Given",
        "Unstable",
        "Bound holds",
        "Median bound / excess",
        "Good ones refused",
    ]
    return f"""\
The verdict, on random plants of 2 to 6 states with at most half of them logged, 300 to 3,000 rows and sensor
noise from 0.5% to 30%. A good controller has an excess cost below 5%.

{table(header, rows)}
"""


def run(data: Path) -> str:
    return "\n".join([shared_plants(data), pendulum(data), heaters(), verdicts()])
