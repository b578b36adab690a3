"""Run the study files, and compare their runs."""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
IMAGES = HERE.parent / "docs" / "images"


def run_study(name, out):
    """The rows of runs.csv. Runs that `out` already holds are not repeated."""
    command = [sys.executable, "-m", "qpilot", "study", HERE / f"{name}.toml", "--out", out / name, "--json"]
    assert not json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["failed"]
    with (out / name / "runs.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def grouped(rows, *columns):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups


def converged(row):
    return row.get("moves_to_optimal") or row.get("steps_to_optimal")


def budget(row):
    return row.get("moves") or row["steps"]


def steps(rows, figure=converged):
    """Each run's steps until its greedy policy stayed optimal. One that never did counts as its budget."""
    return np.array([float(figure(row) or budget(row)) for row in rows])


def best(rows, *columns):
    """Of the settings of these columns, the runs of the one with the fewest steps on average."""
    return min(grouped(rows, *columns).values(), key=lambda runs: steps(runs).mean())


def ratio(ours, theirs):
    """The ratio of mean steps and its 95% interval, as a geometric mean over tasks. Each is (tasks, seeds).

    The bootstrap resamples seeds, the same ones on both sides.
    """
    ours, theirs = np.atleast_2d(ours, theirs)
    draws = np.random.default_rng(0).integers(ours.shape[1], size=(2000, ours.shape[1]))
    resampled = np.exp(np.log(ours[:, draws].mean(2) / theirs[:, draws].mean(2)).mean(0))
    return np.exp(np.log(ours.mean(1) / theirs.mean(1)).mean()), *np.percentile(resampled, [2.5, 97.5])


def spelled(interval):
    return "{:.2f} [{:.2f}, {:.2f}]".format(*interval)


def write_winners(name, head, winners, labels, other_axes=""):
    """Write a study with a case for each winning row. `labels` are columns that name, and set nothing."""
    lines = []
    for case, row in winners.items():
        varied = list(row)[: list(row).index("seed")]
        options = {"name": case} | {key: row[key] for key in varied if row[key] and key not in labels}
        lines.append(", ".join(f"{key} = {_toml(value)}" for key, value in options.items()))
    cases = "".join(f"    {{ {line} }},\n" for line in lines)
    (HERE / f"{name}.toml").write_text(f"{head.lstrip()}\n[vary]\ncase = [\n{cases}]\n{other_axes}", "utf-8")


def _toml(text):
    return text if text.replace(".", "", 1).isdigit() else f'"{text}"'
