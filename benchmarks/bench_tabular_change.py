"""Goals reached after the world changes, by the default learner and by the textbook rule."""

from itertools import product

import numpy as np

import qpilot
from benchmarks.markdown import table

TITLE = "Tables: after the world changes"
SEED, SEEDS, GAMMA = 2024, 3, 0.95
USUAL = {"learning_rate": 0.5, "epsilon": 0.05}
GRID = [{"learning_rate": a, "epsilon": e} for a, e in product((0.1, 0.5, 1), (0, 0.01, 0.05))]
MOVES = (1, 0), (0, 1), (-1, 0), (0, -1)


def maze(width, height, walls, goal):
    """The next cell after each move, and the goal."""
    cells = [(x, y) for y in range(height) for x in range(width)]
    number = {cell: index for index, cell in enumerate(cells) if cell not in walls}
    onward = [[number.get((x + dx, y + dy), s) for dx, dy in MOVES] for s, (x, y) in enumerate(cells)]
    return onward, goal


def world(width, height, gaps, goal):
    """A wall with gaps runs across the middle row."""
    return maze(width, height, {(x, height // 2) for x in range(width) if x not in gaps}, goal)


def scattered(side, rng):
    """A quarter of the cells are walls, and a way leads from the first cell to the last."""
    while True:
        walls = set(map(tuple, np.argwhere(rng.random((side, side)) < 0.25).tolist()))
        (onward, goal), reached = maze(side, side, walls, side * side - 1), [0]
        for s in reached:
            reached += set(onward[s]) - set(reached)
        if goal in reached and (0, 0) not in walls:
            return onward, goal


def changes():
    """The world before and after, the start, the chance of a slip, and the steps before the change."""
    right, left, both = (world(9, 6, gaps, 8) for gaps in ([8], [0], [0, 8]))
    rng = np.random.default_rng(SEED)
    return {
        "the gap in a wall moves": (right, left, 48, 0, 30_000),
        "a shortcut opens": (left, both, 48, 0, 30_000),
        "the shorter of two ways shuts": (both, left, 48, 0, 30_000),
        "the goal moves": (both, world(9, 6, [0, 8], 0), 48, 0, 30_000),
        "the gap moves, and one move in five slips": (right, left, 48, 0.2, 30_000),
        "the gap moves, on 16 × 12 cells": (world(16, 12, [12], 15), world(16, 12, [2], 15), 181, 0, 60_000),
        "all walls move, on 8 × 8 cells": (scattered(8, rng), scattered(8, rng), 0, 0, 30_000),
        "all walls move, on 12 × 12 cells": (scattered(12, rng), scattered(12, rng), 0, 0, 60_000),
        "nothing changes": (right, right, 48, 0, 30_000),
    }


def goals(change, seed, choices, rewards=(-1, -1)):
    """The goals reached after the change, in twice as many steps as went before it."""
    before, after, start, slip, steps = change
    agent, rng = (
        qpilot.QAgent(len(before[0]), 4, seed, discount=GAMMA, **choices),
        np.random.default_rng(seed),
    )
    s = start
    for (onward, goal), length in (before, steps), (after, 2 * steps):
        reached = 0
        for slipped in np.where(rng.random(length) < slip, rng.integers(4, size=length), -1).tolist():
            a = agent.act(s)
            s_next = onward[s][a if slipped < 0 else slipped]
            agent.update(s, a, rewards[s_next == goal], s_next, s_next == goal)
            s, reached = (start, reached + 1) if s_next == goal else (s_next, reached)
    return reached


def row(label, change, rewards):
    def mean(choices):
        return np.mean([goals(change, SEED + seed, choices, rewards) for seed in range(SEEDS)])

    default, usual, best = mean({}), mean(USUAL), max(map(mean, GRID))
    return [
        label,
        round(default),
        *(f"{peer:,.0f} ({default / max(peer, 1):.2f}x)" for peer in (usual, best)),
    ]


def run(data):
    header = ["change", "default", "textbook, usual", "textbook, best"]
    costly, paid = ([row(*pair, rewards) for pair in changes().items()] for rewards in ((-1, -1), (0, 1)))
    return f"""
A maze of 9 × 6 cells changes after 30,000 steps, and the table counts the goals reached in the next 60,000. The two
largest have twice the steps. Each figure is the mean of {SEEDS} seeds at γ = {GAMMA}. The usual textbook rule has
α = 0.5 and ε = 0.05. The best is chosen afterwards for each row, from α = 0.1, 0.5 and 1 and ε = 0, 0.01 and 0.05.
The factors are the default's goals over the textbook's. The learner's constants were chosen, with other seeds, on
all rows but the two in which all walls move. Each step costs 1:

{table(header, costly)}

Steps are free, and the goal pays 1:

{table(header, paid)}
""".strip()
