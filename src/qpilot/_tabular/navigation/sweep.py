"""The default learner for sure moves: Q-learning from optimistic values, with sweeps over what it remembers.

    Q(s,a) ← r + max Q(s',·)            α = γ = 1, and r is minus the move's length

An untried move is worth minus the beeline from its cell to the goal, which no real route can beat. Where it
leads is never guessed. The robot behaves in one of two ways:

- While it knows no route to the goal from where it stands, it is greedy in Q.
- Otherwise it drives to a nearby untried move that could still shorten the way from the start.

Once no such move is left, the best route that it remembers is a shortest one.
`_drive` is the only function here that touches the world.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpilot._jit import inline, kernel
from qpilot._tabular.navigation.lesson import NO_MOVE, Lesson
from qpilot._tabular.navigation.world import Physics
from qpilot._types import Bools, Floats, Ints

TIE = 1e-7  # lengths that differ by less are equal, but for rounding
DECISIONS = 2048  # between returns to Python, so that Ctrl-C is prompt
WIDE_SEARCH = 2048  # cells passed, from which a search keeps to the rim of the known ground
STATE, MOVES, SEARCHES = range(3)


class Robot(NamedTuple):
    """All that the learner knows. A remembered move goes by the number 1 + state × moves + move."""

    start: int
    goal: int
    beeline: Floats
    counters: Ints  # STATE, MOVES, SEARCHES
    Q: Floats
    value: Floats  # max Q(s,·)
    last_error: Floats  # [move]: how far its latest first try, anywhere, fell short of the beeline
    # Memory
    lands: NDArray[np.int32]
    lengths: Floats  # 0 while a move is untried
    untried: Ints  # [state]: how many of its moves are
    last_arrival: NDArray[np.int32]  # [state]: a remembered move that ends there, or 0
    earlier_arrival: NDArray[np.int32]  # [remembered move]: another with the same end, or 0
    knows_route: Bools  # [state]: whether remembered moves lead from it to the goal
    from_start: Floats  # [state]: the length of the best remembered way to it
    # Notes of the latest search
    searched: Ints
    distance: Floats
    via: Ints


def learn(
    world: Physics, start: int, goal: int, beeline: Floats, rng: np.random.Generator, pauses: Iterator[int]
) -> Iterator[Lesson]:
    """Yield what is known at each pause, counted in moves, and when nothing is left to learn."""
    robot = _new_robot(start, goal, beeline, len(world.lengths))
    finished = False
    for pause in pauses:
        while not finished and robot.counters[MOVES] < pause:
            finished = _explore(world, robot, pause, rng)
        yield _lesson(robot)
        if finished:
            return


def _lesson(robot: Robot) -> Lesson:
    """Where a route is known, Q counts only remembered routes. Elsewhere it is still the optimistic one."""
    states = np.flatnonzero(robot.untried < robot.Q.shape[1])
    value, lengths = _replay(robot), robot.lengths[states]
    Q = np.where(lengths > 0, -lengths + value[robot.lands[states]], -np.inf)
    lost = ~robot.knows_route[states]
    Q[lost] = robot.Q[states[lost]]
    return Lesson(int(robot.counters[MOVES]), states, Q, np.where(lost, NO_MOVE, Q.argmax(axis=1)))


def _new_robot(start: int, goal: int, beeline: Floats, n_moves: int) -> Robot:
    n = len(beeline)
    robot = Robot(
        start,
        goal,
        beeline,
        counters=np.array([start, 0, 0]),
        Q=np.zeros((n, n_moves)),  # a row is filled on first use, so that cells never seen take no memory
        value=-beeline,
        last_error=np.zeros(n_moves),
        lands=np.zeros((n, n_moves), np.int32),
        lengths=np.zeros((n, n_moves)),
        untried=np.full(n, n_moves),
        last_arrival=np.zeros(n, np.int32),
        earlier_arrival=np.zeros(1 + n * n_moves, np.int32),
        knows_route=np.zeros(n, bool),
        from_start=np.full(n, np.inf),
        searched=np.zeros(n, np.int64),
        distance=np.zeros(n),
        via=np.zeros(n, np.int64),
    )
    robot.knows_route[goal] = True
    return robot


@inline
def _drive(world: Physics, robot: Robot, move: int) -> tuple[int, float]:
    """Make one move, count it, and observe where it ended and how long it was."""
    landed: int = world.lands[robot.counters[STATE], move]
    robot.counters[MOVES] += 1
    robot.counters[STATE] = robot.start if landed == robot.goal else landed  # the goal ends an episode
    return landed, world.lengths[move]


@kernel
def _explore(world: Physics, robot: Robot, pause: int, rng: np.random.Generator) -> bool:
    """Drive for a while, until the count of moves is `pause` at most. Return whether all is learned."""
    for _ in range(DECISIONS):
        if robot.counters[MOVES] >= pause:
            break
        state = robot.counters[STATE]
        if _worth_trying(robot, state, not robot.knows_route[state]):
            move = _choose_untried(robot.lengths[state], robot.last_error, rng)
            landed, length = _drive(world, robot, move)
            _learn_from(robot, state, move, landed, length)
            if robot.knows_route[landed] and not robot.knows_route[state]:
                _spread_route(robot, state)
            if landed == robot.goal and robot.from_start[landed] == np.inf:
                robot.from_start[robot.start] = 0  # from the first arrival on, there is a way to beat
                shorten(robot.lands, robot.lengths, robot.beeline, robot.from_start, robot.start, robot.goal)
            elif robot.from_start[state] + length < robot.from_start[landed] - TIE:
                shorten(robot.lands, robot.lengths, robot.beeline, robot.from_start, state, robot.goal)
        else:
            route = _search(robot, state)
            if not route:
                return True
            for move in route[::-1][: pause - robot.counters[MOVES]]:
                _drive(world, robot, move)
    return False


@inline
def _worth_trying(robot: Robot, state: int, lost: bool) -> bool:
    best_case = robot.from_start[state] + robot.beeline[state]
    # With `and` and `or`, Numba would count references to all the robot's arrays at every call.
    worth: bool = (robot.untried[state] > 0) & (lost | (best_case < robot.from_start[robot.goal] - TIE))
    return worth


@inline
def _choose_untried(lengths: Floats, last_error: Floats, rng: np.random.Generator) -> int:
    """Untried moves tie in value. Take the one that disappointed least when it was last new."""
    chosen, best = 0, -np.inf
    for move in range(len(lengths)):
        score = last_error[move] + 1e-3 * rng.random()
        if lengths[move] == 0 and score > best:
            chosen, best = move, score
    return chosen


@inline
def _learn_from(robot: Robot, state: int, move: int, landed: int, length: float) -> None:
    """Update Q with the first try of a move, and remember it."""
    n_moves = robot.Q.shape[1]
    if robot.untried[state] == n_moves:
        robot.Q[state] = -robot.beeline[state]
    robot.last_error[move] = -length - robot.beeline[landed] + robot.beeline[state]
    robot.Q[state, move] = -length + robot.value[landed]
    robot.value[state] = robot.Q[state].max()

    robot.untried[state] -= 1
    robot.lands[state, move], robot.lengths[state, move] = landed, length
    number = 1 + state * n_moves + move
    robot.earlier_arrival[number], robot.last_arrival[landed] = robot.last_arrival[landed], number


@kernel
def _spread_route(robot: Robot, state: int) -> None:
    """`state` now has a route to the goal, and so has all that leads to it."""
    robot.knows_route[state] = True
    pending = [state]
    while pending:
        number = robot.last_arrival[pending.pop()]
        while number:
            before = (number - 1) // robot.Q.shape[1]
            if not robot.knows_route[before]:
                robot.knows_route[before] = True
                pending.append(before)
            number = robot.earlier_arrival[number]


@kernel
def shorten(
    lands: NDArray[np.int32], lengths: Floats, beeline: Floats, from_start: Floats, state: int, goal: int
) -> None:
    """Carry `from_start[state]` onward, best first, for as long as that could shorten the way to the goal."""
    queue = [(from_start[state] + beeline[state], state)]
    while queue:
        best_case, state = heappop(queue)
        if best_case > from_start[goal] - TIE:
            return
        if best_case > from_start[state] + beeline[state]:
            continue  # it was reached by a shorter way after it was queued
        for move in range(lands.shape[1]):
            landed, total = lands[state, move], from_start[state] + lengths[state, move]
            if lengths[state, move] and total < from_start[landed] - TIE:
                from_start[landed] = total
                heappush(queue, (total + beeline[landed], landed + 0))  # + 0 widens it to 64 bits


@inline
def _toll(robot: Robot, state: int) -> float:
    """The last moves worth trying lie where a route could only just win. Ground far within that costs more."""
    margin: float = robot.from_start[robot.goal] - robot.from_start[state] - robot.beeline[state]
    return 1 + max(0.0, margin) / 4


@kernel
def _search(robot: Robot, origin: int) -> list[int]:
    """The remembered moves, last first, to the next cell with a move worth trying. Empty if there is none."""
    lost = not robot.knows_route[origin]
    pull = 1 + 1e-9 if lost else 0.0  # a hair above 1, so that ties go to the cell nearer the goal
    n_moves = robot.Q.shape[1]
    robot.counters[SEARCHES] += 1
    search = robot.searched[origin] = robot.counters[SEARCHES]
    robot.distance[origin] = 0
    queue, passed, target = [(-pull * robot.value[origin], origin)], [origin], origin
    while queue:
        key, state = heappop(queue)
        if key > robot.distance[state] - pull * robot.value[state]:
            continue
        if _worth_trying(robot, state, lost):
            target = state
            break
        passed.append(state)
        toll = _toll(robot, state) if len(passed) > WIDE_SEARCH and not lost else 1.0
        for move in range(n_moves):
            landed = robot.start if robot.lands[state, move] == robot.goal else robot.lands[state, move]
            total = robot.distance[state] + toll * robot.lengths[state, move]
            is_better = robot.searched[landed] != search or total < robot.distance[landed] - TIE
            if robot.lengths[state, move] and is_better:
                robot.searched[landed], robot.distance[landed] = search, total
                robot.via[landed] = state * n_moves + move
                heappush(queue, (total - pull * robot.value[landed], landed))
    if lost:
        # The sweep: no cell that was passed can be worth more than the best way out that was found.
        for state in passed:
            ceiling = robot.value[target] - robot.distance[target] + robot.distance[state]
            robot.value[state] = min(robot.value[state], ceiling)
            for move in range(n_moves):
                robot.Q[state, move] = min(robot.Q[state, move], ceiling)
    route = []
    while target != origin:
        target, move = divmod(robot.via[target], n_moves)
        route.append(move)
    return route


@kernel
def _replay(robot: Robot) -> Floats:
    """max Q over remembered moves alone. Replayed from the goal outward, each needs only one update."""
    value = np.full(len(robot.value), -np.inf)
    value[robot.goal] = 0
    queue = [(0.0, robot.goal)]
    while queue:
        cost, landed = heappop(queue)
        number = robot.last_arrival[landed] if cost == -value[landed] else 0
        while number:
            state, move = divmod(number - 1, robot.Q.shape[1])
            target = -robot.lengths[state, move] + value[landed]
            if target > value[state] + TIE:
                value[state] = target
                heappush(queue, (-target, state))
            number = robot.earlier_arrival[number]
    return value
