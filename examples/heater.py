"""Exported C at work on two heaters and two thermometers, as the `tclab` package simulates them.

python heater.py record PROBE.csv LOG.csv      play a probe, and log the temperatures
python heater.py control LIBRARY LOG.csv       run an exported controller, and warm the room halfway
python heater.py plot LOG.csv PICTURE.png
"""

import ctypes
import random
import sys
from pathlib import Path

import numpy as np
import tclab

ROOM_WARMS_AT, NEW_SETPOINT_AT, NEW_SETPOINT = 600, 1200, (45, 48)


def run(choose_heat, seconds, room_warms_at=None, seed=0):
    """Rows of time, T1, T2, Q1 and Q2. `choose_heat(second, temperatures)` gives the heaters' power in %."""
    random.seed(seed)
    lab, rows = tclab.TCLabModel(synced=False), []
    lab.tlast = 0  # its clock, which would otherwise be the wall's
    for second in range(seconds):
        if second == room_warms_at:
            lab.Ta += 5
        temperatures = lab.T1, lab.T2
        heat = choose_heat(second, temperatures)
        lab.Q1(heat[0])
        lab.Q2(heat[1])
        lab.update(second + 1)
        rows.append([second, *temperatures, *heat])
    return np.array(rows)


def record(probe_file, log_file):
    probe = np.loadtxt(probe_file, delimiter=",", skiprows=1)[:, 1:]
    save(run(lambda second, _: probe[second], len(probe)), log_file)


def control(library_file, log_file):
    library, pair = ctypes.CDLL(str(Path(library_file).resolve())), ctypes.c_double * 2
    state, heat = (ctypes.c_double * 1000)(), pair(0, 0)  # room enough for a controller_state
    library.controller_init(state, heat)

    def choose_heat(second, temperatures):
        if second == NEW_SETPOINT_AT:
            library.controller_set_setpoint(state, pair(*NEW_SETPOINT))
        library.controller_step(state, pair(*temperatures), heat)
        return list(heat)

    save(run(choose_heat, 1800, ROOM_WARMS_AT), log_file)


def save(rows, log_file):
    np.savetxt(log_file, rows, fmt="%.6g", delimiter=",", header="time,T1,T2,Q1,Q2", comments="")


def plot(log_file, picture_file):
    from matplotlib.figure import Figure

    log, figure = np.loadtxt(log_file, delimiter=",", skiprows=1), Figure((8, 3.8), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    top.plot(log[:, 0], log[:, 1:3], label=["T1", "T2"], linewidth=1)
    means = log[: len(log) // 20 * 20].reshape(-1, 20, 5).mean(axis=1)  # a probe switches too often to draw
    bottom.plot(means[:, 0], means[:, 3:], label=["Q1", "Q2"], linewidth=1)
    top.set(ylabel="temperature (°C)")
    bottom.set(xlabel="time (s)", ylabel="heater (%), 20 s mean")
    for axes in (top, bottom):
        axes.grid(alpha=0.25)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(picture_file, dpi=90)


if __name__ == "__main__":
    commands = {"record": record, "control": control, "plot": plot}
    if len(sys.argv) != 4 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
