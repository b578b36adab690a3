"""The navigator, driven from outside, against Dijkstra on maps that it never sees."""

import copy
import math

import numpy as np
import pytest

import qpilot
from qpilot._tabular.navigation.robot import pilot
from tests.navigation import reference
from tests.navigation.test_learning import joined


def seen(walls, position, reach):
    """The blocked and the free cells in a square around the robot."""
    side = range(-reach, reach + 1) if reach else ()
    cells = [(position[0] + dx, position[1] + dy) for dx in side for dy in side]
    inside = [(x, y) for x, y in cells if 0 <= x < walls.shape[1] and 0 <= y < walls.shape[0]]
    free = {(x, y) for x, y in inside if not walls[y, x]}
    return [cell for cell in cells if cell not in free], free


def drive(robot, walls, position, reach=0, limit=20_000):
    """The positions of one trip, as far as it gets. A bump repeats one."""
    path = [position]
    while len(path) <= limit and (move := robot.step(position, *seen(walls, position, reach))):
        assert move in reference.STEPS[:: 8 // robot.directions]
        path.append(position := reference.move(walls, position, move))
    return path


def settle(robot, walls, start, reach=0):
    """The length of the first trip that meets nothing new."""
    for _ in range(200):
        robot.reset()
        known = robot.blocked.tolist()
        path = drive(robot, walls, start, reach)
        assert path[-1] == robot.goal
        if np.diff(path, axis=0).any(axis=1).all() and robot.blocked.tolist() == known:
            return reference.walked_length(walls, path)
    raise AssertionError


def best(walls, start, goal, directions=8):
    return pytest.approx(reference.distances(walls, start, directions)[goal[::-1]])


def two_doors():
    """A wall with a near door and a far one, between a start and a goal."""
    walls = np.zeros((12, 9), bool)
    walls[2:10, 4] = walls[0, 4] = walls[11, 4] = True
    return walls, (0, 2), (8, 2), (1, 4), (10, 4)


@pytest.mark.parametrize("credit", [0, pilot.MOST_CREDIT])
@pytest.mark.parametrize(("directions", "reach"), [(8, 0), (4, 0), (8, 2), (4, 1)])
def test_a_trip_that_meets_nothing_new_is_a_shortest_one(monkeypatch, directions, reach, credit):
    """Also from new starts, to new goals, and after walls have fallen across the path."""
    monkeypatch.setattr(pilot, "MOST_CREDIT", credit)
    for seed in range(8):
        walls, start, goal = joined(seed, shape=(16, 20))
        robot, rng = qpilot.Navigator(goal, directions), np.random.default_rng(seed)
        assert settle(robot, walls, start, reach) == best(walls, start, goal, directions)
        for _ in range(4):
            fallen, path = walls.copy(), drive(robot, walls, start, reach)
            fallen[path[len(path) // 2][::-1]] = len(path) > 2
            walls = fallen if reference.distances(fallen, start)[goal[::-1]] < math.inf else walls
            assert settle(robot, walls, start, reach) == best(walls, start, goal, directions)
            room = np.argwhere(reference.distances(walls, start) < math.inf)[:, ::-1]
            start, goal = map(tuple, rng.choice(room, 2, replace=False).tolist())
            robot.goal = goal
            assert settle(robot, walls, start, reach) == best(walls, start, goal, directions)
        assert np.pad(walls, 2, constant_values=True)[tuple(robot.blocked.T[::-1] + 2)].all()


def test_the_way_back_needs_no_ride_and_no_new_learning():
    walls, start, goal = joined(1)
    robot = qpilot.Navigator(goal)
    length = settle(robot, walls, start)
    robot.goal = start
    assert reference.walked_length(walls, drive(robot, walls, goal)) == pytest.approx(length)


def test_a_door_that_is_seen_open_is_taken_at_once():
    walls, start, goal, near, _ = two_doors()
    robot, shut = qpilot.Navigator(goal), walls.copy()
    shut[near] = True
    assert settle(robot, shut, start) == best(shut, start, goal)
    robot.reset()
    robot.step(start, free=[near[::-1]])
    robot.reset()
    assert settle(robot, walls, start) == best(walls, start, goal)


@pytest.mark.parametrize("reach", [0, 2])
def test_when_one_door_shuts_it_tries_the_one_that_was_shut(reach):
    walls, start, goal, near, far = two_doors()
    robot = qpilot.Navigator(goal)
    for door in (near, far, near, far):
        world = walls.copy()
        world[door] = True
        assert settle(robot, world, start, reach) == best(world, start, goal)


@pytest.mark.parametrize("reach", [0, 2, 20])
@pytest.mark.parametrize("obstacle", ["doors", "goal", "cage"])
def test_a_robot_that_is_cut_off_says_so_and_keeps_trying(reach, obstacle):
    walls, start, goal, _, _ = two_doors()
    robot, shut = qpilot.Navigator(goal), walls.copy()
    shut[{"doors": np.s_[:, 4], "goal": goal[::-1], "cage": np.s_[1:4, :2]}[obstacle]] = True
    shut[start[::-1]] = False
    position = drive(robot, shut, start, reach, limit=250)[-1]
    assert robot.cut_off
    robot.step(position, *seen(shut, position, reach))
    robot.reset()
    assert drive(robot, walls, position, reach)[-1] == goal
    assert not robot.cut_off


@pytest.mark.parametrize("directions", [4, 8])
def test_a_bump_outweighs_a_sensor_that_sees_through_glass(directions):
    walls, position, goal, _, _ = two_doors()
    robot = qpilot.Navigator(goal, directions)
    for _ in range(200):
        if move := robot.step(position, *seen(np.zeros_like(walls), position, 2)):
            position = reference.move(walls, position, move)
    assert position == goal


def test_it_arrives_among_moving_obstacles_on_slipping_wheels():
    for seed in range(10):
        walls, position, goal = joined(seed)
        robot, rng = qpilot.Navigator(goal), np.random.default_rng(seed)
        for _ in range(3000):
            crowd = walls | (rng.random(walls.shape) < 0.05)
            crowd[position[::-1]] = False
            if not (move := robot.step(position, *seen(crowd, position, seed % 3))):
                break
            veer = rng.choice([-1, 0, 1], p=[0.05, 0.9, 0.05])
            position = reference.move(
                crowd, position, reference.STEPS[(reference.STEPS.index(move) + veer) % 8]
            )
        assert position == goal


@pytest.mark.parametrize("offset", [(-7, -5), (10**11, -(10**11))])
def test_the_world_may_lie_anywhere(offset):
    walls, position, goal = joined(2)
    here, there = qpilot.Navigator(goal), qpilot.Navigator(np.add(goal, offset))
    while move := here.step(position):
        assert there.step(np.add(position, offset)) == move
        position = reference.move(walls, position, move)
    assert there.step(np.add(goal, offset)) is None


def test_a_far_goal_costs_no_more_than_the_way_so_far():
    robot, (x, y) = qpilot.Navigator((10**12, 0)), (0, 0)
    for _ in range(20_000):
        dx, dy = robot.step((x, y))
        x, y = x + dx, y + dy
    assert (x, y) == (20_000, 0)


@pytest.mark.parametrize("reach", [0, 1])
def test_a_loaded_robot_goes_on_just_as_the_saved_one(tmp_path, monkeypatch, reach):
    monkeypatch.setattr(pilot, "MOST_CREDIT", 100)
    walls, start, goal = joined(5, shape=(70, 70))
    robot, position = qpilot.Navigator(goal), start
    for count in range(600):
        if count % 37 == 0:
            robot.save(tmp_path / "robot")
            twins = qpilot.load(tmp_path / "robot"), copy.deepcopy(robot)
        move = robot.step(position, *seen(walls, position, reach))
        assert [twin.step(position, *seen(walls, position, reach)) for twin in twins] == [move, move]
        position = reference.move(walls, position, move) if move else start
    assert repr(twins[0]) == repr(robot)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda robot: qpilot.Navigator((1.5, 2)), "goal must be two whole numbers"),
        (lambda robot: qpilot.Navigator((1, 2), 6), "4 or 8"),
        (lambda robot: robot.step((1, 2, 3)), "position must be"),
        (lambda robot: robot.step((math.nan, 2)), "position must be"),
        (lambda robot: robot.step((10**5000, 2)), "position must be"),
        (lambda robot: robot.step(None), "position must be"),
        (lambda robot: robot.step((0, 0), blocked=(1, 2)), "blocked must list cells"),
        (lambda robot: robot.step((0, 0), free=[(1, 2), (3,)]), "free must list cells"),
        (lambda robot: robot.reset(goal="home"), "goal must be"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    robot = qpilot.Navigator((3, 0))
    assert robot.step([0.0, 0.0], blocked=np.zeros((0, 2))) == (1, 0)
    with pytest.raises(qpilot.InputError, match=message):
        call(robot)
    assert robot.step(np.array([1, 0], np.uint8), iter([(2, 1)])) == (1, 0)
