"""Independent answers, written cell by cell, with nothing taken from qpilot."""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

STEPS = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]


def random_walls(seed, shape=(12, 15), density=0.22):
    """Walls, and two free corners, which may or may not be joined."""
    walls = np.random.default_rng(seed).random(shape) < density
    walls[0, 0] = walls[-1, -1] = False
    return walls, (0, 0), (shape[1] - 1, shape[0] - 1)


def move(walls, cell, step):
    (x, y), (dx, dy) = cell, step
    inside = 0 <= x + dx < walls.shape[1] and 0 <= y + dy < walls.shape[0]
    return (
        (x + dx, y + dy)
        if inside and not (walls[y + dy, x + dx] or walls[y, x + dx] or walls[y + dy, x])
        else cell
    )


def free_cells(walls):
    return [(x, y) for y, x in np.argwhere(~walls).tolist()]


def distances(walls, start, directions=8):
    """[row, column]: Dijkstra's length from the start."""
    width = walls.shape[1]
    edges = [
        (math.hypot(*step), y * width + x, end[1] * width + end[0])
        for x, y in free_cells(walls)
        for step in STEPS[:: 8 // directions]
        if (end := move(walls, (x, y), step)) != (x, y)
    ]
    weights, *ends = zip(*edges, strict=True)
    graph = coo_array((weights, ends), (walls.size, walls.size))
    return dijkstra(graph, indices=start[1] * width + start[0]).reshape(walls.shape)


def walked_length(walls, path):
    """The length of a path, each step of which must be a legal move."""
    steps = np.diff(path, axis=0)
    for cell, step, end in zip(path, steps, path[1:], strict=False):
        assert tuple(step) in STEPS
        assert move(walls, tuple(cell), step) == tuple(end)
    return np.hypot(*steps.T).sum()


def expected_length(walls, start, goal, directions, slip, policy=None):
    """Value iteration: the least expected length, or that of a policy {cell: step}."""
    steps, cells = STEPS[:: 8 // directions], free_cells(walls)
    lands = np.array([[cells.index(move(walls, cell, step)) for step in steps] for cell in cells])
    chosen = policy and [steps.index(policy.get(cell, steps[0])) for cell in cells]
    cost = np.zeros(len(cells))
    for _ in range(3000):
        sure = np.hypot(*np.transpose(steps)) + cost[lands]
        mixed = (1 - slip) * sure + slip / 2 * (np.roll(sure, 1, axis=1) + np.roll(sure, -1, axis=1))
        cost = mixed[range(len(cells)), chosen] if policy else mixed.min(axis=1)
        cost[cells.index(goal)] = 0
    return cost[cells.index(start)]


def clearance(walls, place):
    """The distance from a place (x, y) to the nearest wall's square, or to the map's edge."""
    squares = np.argwhere(np.pad(walls, 1, constant_values=True))[:, ::-1] - 1
    return np.hypot(*(np.abs(squares - place) - 0.5).clip(min=0).T).min()
