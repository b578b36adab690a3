import signal

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

import qpilot
from qpilot._jobs import navigate as job
from qpilot._report.navigate import animation
from qpilot._tabular.navigation import run
from tests.navigation import reference


@pytest.fixture
def grid(tmp_path):
    path = tmp_path / "a $map$ & more.txt"
    path.write_text("...#.\n.#.#.\n...#.\n")
    return path


def scenario(grid, *rows):
    path = grid.with_name("problems.scen")
    path.write_text("version 1\n" + "".join(f"0 a.map 5 3 {row}\n" for row in rows))
    return path


def test_json_csv_and_a_saved_result_agree(cli, grid, tmp_path):
    csv, policy, saved = (tmp_path / name for name in ("path.csv", "policy.csv", "result"))
    done = cli(
        "navigate",
        grid,
        "--start",
        "0,0",
        "--goal",
        "2,1",
        "--csv",
        csv,
        "--policy",
        policy,
        "--out",
        saved,
        "--json",
    )
    path = [[0, 0], [1, 0], [2, 0], [2, 1]]
    assert (done.status, done.json["path"], done.json["length"], done.json["clearance"]) == (0, path, 3, 0.5)
    assert csv.read_text() == "x,y\n0,0\n1,0\n2,0\n2,1\n"
    assert policy.read_text().startswith("x,y,next_x,next_y\n0,0,1,0\n")
    assert qpilot.load(saved).path.tolist() == path


@pytest.mark.parametrize(
    "settings", [{}, {"slip": 0.2, "directions": 4}, {"method": "paper"}, {"sensor_range": 4}]
)
def test_saving_then_loading_changes_nothing(tmp_path, settings):
    result = qpilot.navigate("office", **settings)
    result.save(tmp_path / "result")
    loaded = qpilot.load(tmp_path / "result")
    np.testing.assert_equal(loaded.summary(), result.summary())
    np.testing.assert_equal(loaded.Q, result.Q)
    assert (str(loaded), loaded.settings) == (str(result), result.settings)
    assert animation(loaded) == animation(result)


def test_the_report_and_the_plot_show_the_path(tmp_path):
    result = qpilot.navigate("office")
    result.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/") == 3
    figure = result.plot()
    assert figure.axes[0].lines[0].get_xydata().tolist() == result.path.tolist()
    pyplot.close(figure)


def test_an_unreachable_goal_still_writes_its_files(cli, grid, tmp_path):
    page, saved, csv = tmp_path / "page.html", tmp_path / "result", tmp_path / "path.csv"
    done = cli(
        "navigate",
        grid,
        "--start",
        "0,0",
        "--goal",
        "4,0",
        "--report",
        page,
        "--out",
        saved,
        "--csv",
        csv,
        "--json",
    )
    assert (done.status, done.json["status"], done.json["path"], done.json["length"]) == (
        3,
        "doubtful",
        [],
        None,
    )
    assert "unreachable" in done.err
    assert "unreachable" in qpilot.load(saved).cause
    assert "a $map$ &amp; more.txt" in page.read_text()
    assert not csv.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--start 1,1 --goal 0,0", "The start 1,1 is in a wall"),
        ("--start 0,0", "marks no goal"),
        ("--start 0,0 --scen a.scen", "does not go with --scen"),
        ("--sample 3", "needs --scen"),
        ("--csv same --out same", "named twice"),
        ("--start 0,0 --goal 2,2 --gamma 2", "from 0 to 1"),
    ],
)
def test_bad_flags_exit_with_2(cli, grid, flags, message):
    done = cli("navigate", grid, *flags.split())
    assert done.status == 2
    assert message in done.err


def test_flags_reach_the_papers_method():
    options = job.Options(
        map="office", gamma=0.9, discount="times", clock="visits", learning_rate=0.5, steps=999
    )
    job.check(options)
    with pytest.raises(qpilot.NotLearned) as refusal:
        job.run(options)
    result = refusal.value.result
    assert result.settings["discount"] == qpilot.VariableDiscount(0.9, "times", "visits")
    assert (result.settings["learning_rate"], result.moves) == (0.5, 999)
    with pytest.raises(qpilot.InputError, match="in a wall"):
        job.check(job.Options(map="office", start=(0, 0)))


def test_a_scenarios_flawed_rows_are_counted_apart(cli, grid, tmp_path):
    problems = scenario(grid, "0 0 2 2 4", "0 0 0 0 0", "0 0 2 0 1.5", "0 0 4 0 0", "1 1 0 0 1", "0 0 3 0 3")
    page, saved = tmp_path / "page.html", tmp_path / "result"
    done = cli("navigate", grid, "--scen", problems, "--json", "--report", page, "--out", saved)
    counts = {"problems": 6, "solved": 3, "optimal": 2, "wrong_length": 1, "unreachable": 1, "blocked": 2}
    assert (done.status, {key: done.json[key] for key in counts}) == (0, counts)
    assert page.read_text().count("Set apart, with") == 3
    result = qpilot.load(saved)
    assert result.lengths.tolist() == [4, 0, 2, np.inf, np.inf, np.inf]
    assert "cannot give. The first is on line 4, which says 1.5 where the shortest is 2." in str(result)


def test_a_miss_among_flawed_rows_is_still_a_miss(cli, grid):
    done = cli("navigate", grid, "--scen", scenario(grid, "1 1 0 0 1", "0 0 2 2 4"), "--steps", 1)
    assert done.status == 3
    assert "1 of 1 problems missed their best length. The first is on line 3" in done.err


def test_another_robot_is_held_to_its_own_best_length(cli, grid):
    grid.write_text(".....\n" * 3)
    problems = scenario(grid, "1 1 3 1 2", "0 0 1 1 1.41")
    assert cli("navigate", grid, "--scen", problems, "--directions", 4, "--json").json["optimal"] == 2
    assert cli("navigate", grid, "--scen", problems, "--radius", 1, "--json").json["solved"] == 1


@pytest.mark.parametrize("x", ["5", "9" * 400])
def test_a_scenario_with_a_start_off_the_map_names_the_line(cli, grid, x):
    done = cli("navigate", grid, "--scen", scenario(grid, "0 0 2 2 4", f"{x} 1 0 0 1"))
    assert done.status == 2
    assert "Line 3 of the scenario: The start" in done.err


def test_a_maps_picture_is_not_overwritten(cli, tmp_path):
    picture, description = tmp_path / "map.pgm", tmp_path / "map.yaml"
    picture.write_text("P2 3 1 255 254 254 254\n")
    description.write_text("image: map.pgm\nresolution: 1\norigin: [0, 0, 0]\n")
    done = cli("navigate", description, "--start", "0,0", "--goal", "2,0", "--radius", 0, "--csv", picture)
    assert (done.status, picture.read_text()) == (2, "P2 3 1 255 254 254 254\n")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("flags", ["", "--slip 0.1", "--method paper"])
def test_an_interrupted_run_is_saved(cli, tmp_path, monkeypatch, stop, flags):
    add, saved, csv = run._Record.add, tmp_path / "result", tmp_path / "path.csv"
    monkeypatch.setattr(run._Record, "add", lambda *both: (add(*both), signal.raise_signal(stop)))
    done = cli("navigate", "office", *flags.split(), "--out", saved, "--csv", csv, "--json")
    result = qpilot.load(saved)
    assert (done.status, result.interrupted, result.moves, csv.exists()) == (
        130,
        True,
        done.json["moves"],
        False,
    )
    assert len(result.cells) > 1


def test_an_interrupted_scenario_keeps_its_finished_problems(grid):
    def interrupt(result):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as stop:
        qpilot.navigate_scenario(
            grid, scenario(grid, *["0 0 2 2 4"] * 2000), checkpoint=interrupt, checkpoint_seconds=0
        )
    result = stop.value.unfinished
    assert result.interrupted
    assert 0 < result.summary()["optimal"] == len(result.lines) < 2000


def test_checkpoints_change_nothing():
    kept = []
    result, plain = (
        qpilot.navigate("office", checkpoint=kept.append, checkpoint_seconds=0),
        qpilot.navigate("office"),
    )
    assert [each.moves for each in kept] == result.curve()[2][1:].tolist()
    assert all(each.interrupted and each.cause for each in kept)
    assert (result.frame_moves, result.status) == (plain.frame_moves, "ok")


def test_every_published_problem_of_a_room(cli, data):
    folder = data / "maps" / "movingai"
    done = cli(
        "navigate", folder / "room-32-32-4.map", "--scen", folder / "room-32-32-4-even-1.scen", "--json"
    )
    assert (done.status, done.json["problems"], done.json["optimal"]) == (0, 130, 130)


@pytest.mark.parametrize("name", ["Berlin_0_256", "maze-128-128-10", "warehouse-10-20-10-2-1"])
def test_sampled_published_problems(cli, data, name):
    folder = data / "maps" / "movingai"
    done = cli(
        "navigate", folder / f"{name}.map", "--scen", *folder.glob(f"{name}*.scen"), "--sample", 3, "--json"
    )
    assert (done.status, done.json["optimal"]) == (0, 3)


@pytest.mark.parametrize(
    ("name", "origin"),
    [("turtlebot3/map", (-10, -10)), ("linorobot_abs_path/map", (-50, -50)), ("nav2_depot/depot", (0, 0))],
)
def test_real_ros_maps_against_dijkstra(data, name, origin):
    walls = np.asarray(Image.open(data / "maps" / "ros" / f"{name}.pgm")) != 254
    free = reference.free_cells(walls)
    start = free[len(free) // 2]
    lengths = np.nan_to_num(reference.distances(walls, start), posinf=0)
    goal = np.unravel_index(lengths.argmax(), lengths.shape)[::-1]
    ends = [np.add(origin, np.multiply((x + 0.5, len(walls) - y - 0.5), 0.05)) for x, y in (start, goal)]
    result = qpilot.navigate(data / "maps" / "ros" / f"{name}.yaml", *ends, radius=0)
    assert result.length == pytest.approx(0.05 * lengths.max())
    assert result.length > 1
    np.testing.assert_allclose(result.path[[0, -1]], ends, atol=1e-9)
