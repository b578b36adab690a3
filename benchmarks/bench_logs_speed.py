"""Time and memory of `learn_lqr`, beside SIPPY."""

import time
import tracemalloc
from pathlib import Path

import numpy as np

import qpilot
from benchmarks import peers
from benchmarks.markdown import table
from benchmarks.plants import load_plants, reference_log

TITLE = "Speed on a log"
LONGEST_SIMULATED = 1_000_000


def _seconds(function, *arguments, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def run(data: Path) -> str:
    (plant,) = (plant for plant in load_plants(data) if plant.name == "engine")
    whole = reference_log(plant, np.random.default_rng(0), LONGEST_SIMULATED)
    qpilot.learn_lqr(plant.dt, whole[0][:3000], whole[1][:3000], 1, 1)  # compiles
    rows = []
    for length in (3000, 100_000, 1_000_000, 10_000_000):
        x, u = ([signal[:length]] * max(length // LONGEST_SIMULATED, 1) for signal in whole)
        repeats = 3 if length <= 100_000 else 1
        if repeats == 1:
            tracemalloc.start()
        ours = _seconds(qpilot.learn_lqr, plant.dt, x, u, 1, 1, repeats=repeats)
        memory = f"{tracemalloc.get_traced_memory()[1] / 1e6:,.0f}" if repeats == 1 else ""
        tracemalloc.stop()
        theirs = _seconds(peers.n4sid, plant.dt, x[0], u[0], repeats=2) if repeats > 1 else None
        rows.append([length, ours, theirs or "", f"{theirs / ours:.1f}x" if theirs else "", memory])
    return f"""\
Noisy logs of the engine, with 6 states and 2 inputs, from arrays. qpilot's time includes the search for delays,
lags and spikes, and the verdict; SIPPY's is N4SID followed by LQR. The longest log is ten copies of one run.

{table(["Rows", "qpilot (s)", "SIPPY (s)", "Lead", "qpilot's peak memory (MB)"], rows)}
"""
