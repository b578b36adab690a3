"""Time and memory of `learn_lqr`, beside SIPPY."""

import time
import tracemalloc
from pathlib import Path

import numba
import numpy as np

import qpilot
from benchmarks import peers
from benchmarks.markdown import table
from benchmarks.plants import DISTURBANCE, SENSOR_NOISE, load_plants, reference_probe

TITLE = "Speed on a log"


def _seconds(function, *arguments, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


@numba.njit
def _states(F, G, inputs):
    x = np.zeros((len(inputs), len(F)))
    for k in range(len(inputs) - 1):
        x[k + 1] = F @ x[k] + G @ inputs[k]
    return x


def _log(plant, rows):
    """The reference experiment on a stable plant, quickly."""
    rng, (F, G, _) = np.random.default_rng(0), plant.sampled()
    u = reference_probe(rng, rows, plant.m)
    x = _states(F.copy(), G.copy(), u + DISTURBANCE * rng.standard_normal(u.shape))
    return x + SENSOR_NOISE * x.std(axis=0) * rng.standard_normal(x.shape), u


def run(data: Path) -> str:
    (plant,) = (plant for plant in load_plants(data) if plant.name == "engine")
    qpilot.learn_lqr(plant.dt, *_log(plant, 3000), 1, 1)  # compiles
    rows = []
    for length in (3000, 100_000, 1_000_000, 10_000_000):
        x, u = _log(plant, length)
        repeats = 3 if length <= 100_000 else 1
        if repeats == 1:
            tracemalloc.start()
        ours = _seconds(qpilot.learn_lqr, plant.dt, x, u, 1, 1, repeats=repeats)
        memory = f"{tracemalloc.get_traced_memory()[1] / 1e6:,.0f}" if repeats == 1 else ""
        tracemalloc.stop()
        theirs = _seconds(peers.n4sid, plant.dt, x, u, repeats=2) if repeats > 1 else None
        print(length, ours, theirs, memory, flush=True)
        rows.append([length, ours, theirs or "", f"{theirs / ours:.1f}x" if theirs else "", memory])
    return f"""\
Noisy logs of the engine, with 6 states and 2 inputs, from arrays. qpilot's time includes the search for delays,
lags and spikes, and the verdict; SIPPY's is N4SID followed by LQR.

{table(["Rows", "qpilot (s)", "SIPPY (s)", "Lead", "qpilot's peak memory (MB)"], rows)}
"""
