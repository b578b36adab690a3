"""How many moves the default navigator needs, beside textbook Q-learning."""

from pathlib import Path
from statistics import geometric_mean

import numpy as np

import qpilot
from benchmarks.markdown import table
from qpilot._io.maps import read_map
from qpilot._io.maps.scenario import read_scenario

TITLE = "Navigation: moves to a shortest path"
PROBLEMS = 8


def scenarios(data):
    """Each MovingAI map with its scenario file, smallest first."""
    maps = sorted((data / "maps" / "movingai").glob("*.map"), key=lambda path: path.stat().st_size)
    return [(path, next(path.parent.glob(f"{path.stem}*.scen"))) for path in maps]


def textbook_moves(path, problem, seed):
    """The moves until its greedy path is first a shortest one, or None."""
    try:
        result = qpilot.navigate(
            path, problem.start, problem.goal, rng=seed, discount=1, learning_rate=0.1, progress=False
        )
    except qpilot.NotLearned:
        return None
    _, _, moves, efficiency = result.curve()
    return moves[np.argmax(efficiency > 1 - 1e-9)]


def compare(path, scenario):
    """Geometric means of the textbook's moves, the default's to a shortest path, and the default's in all."""
    problems = sorted(read_scenario(scenario, read_map(path)), key=lambda problem: -problem.length)
    counts = []
    for seed in range(PROBLEMS):
        problem = problems[int((seed + 0.5) * len(problems) / PROBLEMS)]
        textbook = textbook_moves(path, problem, seed)
        if textbook is None:
            return None
        ours = qpilot.navigate(path, problem.start, problem.goal, rng=seed, progress=False)
        counts.append((textbook, ours.moves_to_optimal, ours.moves))
    return [geometric_mean(column) for column in zip(*counts, strict=True)]


def run(data: Path) -> str:
    rows, unfinished = [], []
    for path, scenario in scenarios(data):
        if counts := compare(path, scenario):
            textbook, found, proved = counts
            rows.append([path.stem, textbook, found, proved, textbook / found, textbook / proved])
        else:
            unfinished.append(path.stem)
    means = [geometric_mean(row[column] for row in rows) for column in (4, 5)]
    header = ["map", "textbook", "default: found", "default: in all", "ratio: found", "ratio: in all"]
    return f"""\
Geometric means over {PROBLEMS} problems a map, spread evenly by length. The textbook has α = 0.1, γ = 1, a
table of zeros, and an ε that falls from 0.9 to 0.05, halving the gap every 100 episodes. Its count ends
when its greedy path is first a shortest one, though it cannot know that. "Found" is the same count for the
default. "In all" is the default's `moves`, which goes on until it has proved the path shortest.

{table(header, [*rows, ["**geometric mean**", "", "", "", *means]])}

Left out, since the textbook did not finish a problem within 500 million moves:
{", ".join(unfinished) or "none"}.
"""
