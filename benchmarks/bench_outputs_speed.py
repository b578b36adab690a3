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


def seconds(function, number=1, repeat=2):
    return min(timeit.repeat(function, number=number, repeat=repeat, timer=time.process_time)) / number


def run(data: Path) -> str:
    plants, rows = {plant.name: plant for plant in load_plants(data)}, []
    for plant in (plants["l1011_aircraft"], plants["engine"]):
        y, u, _ = lqg.output_log(plant, np.random.default_rng(0), plant.n // 2, rows=100_000)
        for length in (3000, 20_000, 100_000):
            learn = partial(
                qpilot.learn_output_lqr, plant.dt, y[:length], u[:length], 1, 1, max_excess=np.inf
            )
            peer = partial(lqg.n4sid_lqg, y[:length], u[:length])
            ours, told, searching = seconds(learn), seconds(partial(peer, plant.n)), seconds(peer, repeat=1)
            rows.append(
                [plant.name, length, ours, told, f"{told / ours:.1f}x", searching, f"{searching / ours:.1f}x"]
            )
    result = learn()
    step = seconds(partial(result.controller().step, y[0]), number=5000)
    return f"""\
Processor time from arrays to a gain, with half the states logged. qpilot's includes the search for the history,
the order and the delays, and the verdict. SIPPY's N4SID is followed by LQG. On short logs it is quicker, since it
does not iterate.

{table(["Plant", "Rows", "qpilot (s)", "SIPPY, told the order (s)", "Lead", "SIPPY, choosing it (s)", "Lead"], rows)}

For the engine, a step of `controller()` takes {1e6 * step:.0f} µs in Python. The verdict has already designed it.
"""
