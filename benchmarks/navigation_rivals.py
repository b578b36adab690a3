"""The navigator's rivals, compiled, with the senses that it has.

A cell is row × width + column, on a map whose border of walls is so thick that its size tells them nothing.
Each `trip` returns its moves and its length, bumps included, and keeps what it has learned.
"""

import math
from heapq import heappop, heappush

import numpy as np
from numba import njit

STEPS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])
LENGTHS = np.array([470_832, 665_857] * 4)  # whole numbers, so that ties are exact
UNKNOWN, FREE, WALL = range(3)


def beelines(shape, goal):
    down, across = np.abs(np.indices(shape).reshape(2, -1).T - goal[::-1]).T
    return np.maximum(across, down) * LENGTHS[0] + np.minimum(across, down) * (LENGTHS[1] - LENGTHS[0])


def sight(radius):
    """The (dx, dy) of the cells within this distance. The benchmark's sensor sees through walls."""
    side = range(-radius, radius + 1)
    return np.array([(x, y) for x in side for y in side if 0 < math.hypot(x, y) <= radius], int).reshape(
        -1, 2
    )


class HeuristicQ:
    """Q-learning with α = γ = 1 and ε = 0, from a table of minus the beeline. It can use no sensor."""

    def __init__(self, shape, goal):
        self.goal = goal[1] * shape[1] + goal[0]
        self.costs = beelines(shape, goal)[:, None].repeat(8, axis=1)

    def trip(self, walls, start, limit):
        return _q_trip(
            walls.ravel(), walls.shape[1], start[1] * walls.shape[1] + start[0], self.goal, self.costs, limit
        )


class RTAAStar:
    """Real-Time Adaptive A*. With an endless lookahead it is Adaptive A*, a replanner like D* Lite.

    It takes unknown cells for free, and searches again when its plan ends or is blocked.
    """

    def __init__(self, shape, goal, lookahead=2**62, radius=0):
        self.goal, self.h = goal[1] * shape[1] + goal[0], beelines(shape, goal)
        self.known = np.full(len(self.h), UNKNOWN, np.uint8)
        self.failed = np.zeros((len(self.h), 8), bool)
        self.notes = np.zeros((3, len(self.h) + 1), np.int64)
        self.settings = lookahead, sight(radius)

    def trip(self, walls, start, limit):
        ends = start[1] * walls.shape[1] + start[0], self.goal
        memory = self.h, self.known, self.failed, self.notes
        return _search_trip(walls.ravel(), walls.shape[1], *ends, *memory, *self.settings, limit)


@njit(cache=True)
def _touched(width, cell, move):
    """The target, and the two side cells. For a straight move, these are the target and the cell itself."""
    dx, dy = STEPS[move]
    return cell + dx + dy * width, cell + dx, cell + dy * width


@njit(cache=True)
def _q_trip(walls, width, cell, goal, costs, limit):
    moves = length = 0
    while cell != goal and moves < limit:
        move = costs[cell].argmin()
        target, one, other = _touched(width, cell, move)
        landed = cell if walls[target] or walls[one] or walls[other] else target
        costs[cell, move] = LENGTHS[move] + costs[landed].min()
        cell, moves, length = landed, moves + 1, length + LENGTHS[move]
    return moves, length / LENGTHS[0]


@njit(cache=True, inline="always")
def _seems_possible(width, known, failed, cell, move):
    dx, dy = STEPS[move, 0], STEPS[move, 1]
    if not (0 <= cell % width + dx < width and 0 <= cell + dy * width < len(known)) or failed[cell, move]:
        return False
    return (
        known[cell + dx + dy * width] != WALL
        and known[cell + dx] != WALL
        and known[cell + dy * width] != WALL
    )


@njit(cache=True)
def _search(width, origin, goal, h, known, failed, notes, lookahead):
    """A* that breaks ties toward the goal, and then raises h on the cells that it expanded."""
    g, via, stamp = notes
    stamp[-1] += 1
    g[origin], stamp[origin] = 0, stamp[-1]
    queue, expanded = [(h[origin], 0, origin)], [origin]
    while True:
        f, minus_g, cell = heappop(queue)
        if -minus_g > g[cell]:
            continue
        if cell == goal or len(expanded) > lookahead:
            break
        expanded.append(cell)
        for move in range(8):
            if _seems_possible(width, known, failed, cell, move):
                target, total = cell + STEPS[move, 0] + STEPS[move, 1] * width, g[cell] + LENGTHS[move]
                if stamp[target] != stamp[-1] or total < g[target]:
                    g[target], via[target], stamp[target] = total, move, stamp[-1]
                    heappush(queue, (total + h[target], -total, target))
    for passed in expanded:
        h[passed] = f - g[passed]
    plan = []
    while cell != origin:
        plan.append(via[cell])
        cell -= STEPS[via[cell], 0] + STEPS[via[cell], 1] * width
    return plan


@njit(cache=True)
def _search_trip(walls, width, cell, goal, h, known, failed, notes, lookahead, sight, limit):
    moves = length = 0
    plan = [0][:0]
    while cell != goal and moves < limit:
        known[cell], has_news = FREE, False
        for dx, dy in sight:
            seen = cell + dx + dy * width
            if 0 <= cell % width + dx < width and 0 <= seen < len(known):
                has_news |= walls[seen] and known[seen] != WALL
                known[seen] = WALL if walls[seen] else FREE
        ahead = cell
        for move in plan[::-1] if has_news else plan[:0]:
            if not _seems_possible(width, known, failed, ahead, move):
                plan = plan[:0]
                break
            ahead = _touched(width, ahead, move)[0]
        if not plan:
            plan = _search(width, cell, goal, h, known, failed, notes, lookahead)
        move = plan.pop()
        moves, length = moves + 1, length + LENGTHS[move]
        target, one, other = _touched(width, cell, move)
        if not (walls[target] or walls[one] or walls[other]):
            known[one] = known[other] = FREE
            cell = target
            continue
        plan = plan[:0]
        if move % 2 == 0:
            known[target] = WALL
        else:  # neither diagonal of these four cells works, either way
            back, across = (move + 4) % 8, move ^ 2
            failed[cell, move] = failed[target, back] = failed[one, across] = failed[other, across ^ 4] = True
    return moves, length / LENGTHS[0]
