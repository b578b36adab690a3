"""The serial commands on the simulated cart, while its lines are damaged."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import qpilot
from benchmarks.markdown import table
from qpilot._rig.simulated.plants import Cart

TITLE = "A rig on a serial port"

LOSSES, SEEDS, SECONDS = (0, 0.05, 0.2), (11, 12, 13), 20
K0 = np.array([-1, -30, -4, -5])


@contextmanager
def cart(loss, seed):
    words = ["device", "cart", "--fast", "--loss", str(loss), "--seed", str(seed)]
    with subprocess.Popen(
        [sys.executable, "-m", "qpilot", *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as device:
        try:
            yield device.stderr.readline().split()[-1]
        finally:
            device.terminate()
            device.communicate()


def command(folder, words):
    line = [sys.executable, "-m", "qpilot", *words.split(), "--json"]
    return json.loads(subprocess.run(line, cwd=folder, capture_output=True, check=False).stdout)


def first_controller(path):
    """From 20 s under a gain that barely holds the pole."""
    rng = np.random.default_rng(0)
    plant, rows = Cart(None, 0, rng, speeds=True), []
    for push in np.repeat(rng.uniform(-1, 1, 200), 5):
        x = plant.read()
        rows.append([*x[:2], push - K0 @ x])
        plant.advance(rows[-1][2:])
    y, u = np.hsplit(np.array(rows), [2])
    qpilot.learn_output_lqr(plant.dt, y, u, Q=[100, 100], R=1).save(path)


def trial(folder, loss, seed):
    """The falls, the share of samples that were missed, and the cost, of record, lqr and run in a row."""
    with cart(loss, seed) as port:
        limits, names = "--limits -10:10 --timeout 120", "--outputs position,angle"
        recorded = command(
            folder, f"record {port} {names} --probe probe.csv --controller first.npz {limits} --out a.csv"
        )
        learned = command(folder, f"lqr a.csv {names} --inputs force --time time --q 100,100 --out new.npz")
        if learned["status"] != "ok":
            return recorded["faults"]["restarts"], 1, np.nan, np.nan
        ran = command(folder, f"run new.npz {port} --setpoint 0,0 {limits} --duration {SECONDS} --out b.csv")
    _, position, angle, force = np.loadtxt(folder / "b.csv", delimiter=",", skiprows=1).T
    cost = np.nanmean(100 * position**2 + 100 * angle**2 + force**2)
    falls = recorded["faults"]["restarts"] + ran["faults"]["restarts"]
    return falls, 0, ran["faults"]["missed"] * ran["dt"] / SECONDS, cost


def run(data):
    rows = []
    with tempfile.TemporaryDirectory() as name:
        first_controller((folder := Path(name)) / "first.npz")
        command(folder, "probe --inputs force --range -1:1 --dt 0.02 --duration 40 --out probe.csv")
        for loss in LOSSES:
            falls, refusals, missed, costs = np.transpose([trial(folder, loss, seed) for seed in SEEDS])
            figures = f"{np.nanmean(missed):.0%}", f"{falls.sum():.0f}", f"{refusals.sum():.0f}"
            rows.append([f"{loss:.0%}", *figures, f"{np.nanmean(costs):.2g}"])
    header = ["Lines damaged", "Samples missed", "Falls", "Logs refused", "Cost"]
    return (
        "`qpilot device cart --fast --loss SHARE` loses, cuts or merges that share of its lines, on a "
        f"pseudo-terminal. On each of {len(SEEDS)} seeds, `record --controller` probes it for 40 s, `lqr --outputs` "
        f"learns from that log with Q = 100 I and R = 1, and `run` holds the pole for {SECONDS} s with the new "
        "controller, from where the probe left it. The cost is the mean of y'Qy + u'Ru over the rows of that last run."
        f"\n\n{table(header, rows)}"
    )
