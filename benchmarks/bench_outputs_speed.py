"""Time of `learn_output_lqr`, beside SIPPY, and of a controller's step."""

import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import qpilot
from benchmarks import lqg
from benchmarks.markdown import table
from benchmarks.plants import load_plants

TITLE = "Outputs only: speed"


def seconds(function, number=1):
    return min(timeit.repeat(function, number=number, repeat=2, timer=time.process_time)) / number


def run(data: Path) -> str:
    plants, rows = {plant.name: plant for plant in load_plants(data)}, []
    for plant in (plants["l1011_aircraft"], plants["engine"]):
        y, u, _ = lqg.output_log(plant, np.random.default_rng(0), plant.n // 2, rows=100_000)
        for length in (3000, 20_000, 100_000):
            learn = partial(
                qpilot.learn_output_lqr, plant.dt, y[:length], u[:length], 1, 1, max_excess=np.inf
            )
            ours, theirs = seconds(learn), seconds(partial(lqg.n4sid_lqg, y[:length], u[:length], plant.n))
            rows.append([plant.name, length, ours, theirs, f"{theirs / ours:.1f}x"])
    result = learn()
    step = seconds(partial(result.controller().step, y[0]), number=5000)
    return f"""\
Processor time from arrays to a gain, with half the states logged. qpilot's includes the search for the history,
the order and the delays, and the verdict. SIPPY's N4SID is told the order, and is followed by LQG.

{table(["Plant", "Rows", "qpilot (s)", "SIPPY (s)", "Lead"], rows)}

For the engine, `controller()` takes {seconds(result.controller):.2f} s to build, and in Python
{1e6 * step:.0f} µs a step.
"""
