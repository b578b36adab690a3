import multiprocessing
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
import scipy.signal
from PIL import Image

import qpilot
from qpilot._jobs import train
from qpilot._study.journal import Journal

LAKE = """
command = "train"
seeds = 4
[fixed]
env = "FrozenLake-v1"
steps = 3000
[vary]
discount = ["constant", "times"]
learning_rate = [0.1, 0.5]
"""
ROBOT = 'command = "navigate"\nseeds = 3\n[fixed]\nmap = "room.txt"\n'
forks = pytest.mark.skipif(
    multiprocessing.get_start_method() != "fork", reason="workers must inherit a patch"
)


def test_each_row_is_what_the_python_call_gives(study):
    rows = study(LAKE).rows
    assert [(row["discount"], row["learning_rate"], row["seed"]) for row in rows] == [
        (discount, rate, seed)
        for discount in ("constant", "times")
        for rate in ("0.1", "0.5")
        for seed in "0123"
    ]
    for row in rows:
        discount = 0.99 if row["discount"] == "constant" else qpilot.VariableDiscount(0.99, "times")
        rate, seed = float(row["learning_rate"]), int(row["seed"])
        result = qpilot.learn("FrozenLake-v1", 3000, rng=seed, discount=discount, learning_rate=rate)
        assert float(row["mean_return"]) == result.mean_return
        assert row["steps_to_optimal"] == str(result.steps_to_optimal or "")


def test_the_summary_pairs_runs_by_seed(study, tmp_path):
    finished = study(LAKE, "--json")
    returns = np.array([float(row["mean_return"]) for row in finished.rows]).reshape(2, 2, 4)
    summary = [row for row in finished.summary if row["figure"] == "mean_return"]
    assert [float(row["mean"]) for row in summary] == pytest.approx(returns.mean(2).ravel())
    assert [row["difference"] for row in summary[:2]] == ["", ""]
    assert [float(row["difference"]) for row in summary[2:]] == pytest.approx(
        (returns[1] - returns[0]).mean(1)
    )
    assert finished.json["never_converged"] == sum(not row["steps_to_optimal"] for row in finished.rows) > 0
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "Learning curves" in page
    assert "4 of 4 never converged (seeds 0, 1, 2, 3)" in page


def test_a_changed_study_keeps_only_the_runs_that_it_shares(study):
    study(LAKE)
    more = LAKE.replace("seeds = 4", "seeds = 5").replace("[0.1, 0.5]", "[0.5, 0.3]")
    changed = study(more, "--json")
    assert changed.json["resumed"] == 2 * 4
    assert changed.rows == study(more, "--workers", 1, out="fresh").rows
    assert study(more.replace("3000", "2000"), "--json").json["resumed"] == 0


def test_a_changed_input_file_is_run_again(study, tmp_path):
    (tmp_path / "room.txt").write_text("S..G\n")
    assert {row["length"] for row in study(ROBOT).rows} == {"3.0"}
    (tmp_path / "room.txt").write_text("S.G.\n")
    assert {row["length"] for row in study(ROBOT).rows} == {"2.0"}


def edit_after_first_run(monkeypatch, path, text):
    def record(journal, run, outcome, record=Journal.record):
        path.write_text(text)
        record(journal, run, outcome)

    monkeypatch.setattr(Journal, "record", record)


def test_a_file_that_is_edited_midway_reaches_no_run(study, tmp_path, monkeypatch):
    (tmp_path / "room.txt").write_text("S..G\n")
    edit_after_first_run(monkeypatch, tmp_path / "room.txt", "S.G.\n")
    assert {row["length"] for row in study(ROBOT.replace("3", "20"), "--workers", 1).rows} == {"3.0"}


COIN = """
import gymnasium as gym
from prizes.first import PRIZE

class Coin(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, PRIZE * action, True, False, {}

class Halved(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2
"""
OWN = 'command = "train"\nseeds = 3\n[fixed]\nsteps = 20\nwrappers = "coin:Halved"\nenv = "coin.py:Coin"'


@pytest.fixture
def prize(tmp_path):
    """Write the user's environment, and return the file that holds its reward."""
    (tmp_path / "coin.py").write_text(COIN)
    (tmp_path / "prizes").mkdir()
    (tmp_path / "prizes" / "first.py").write_text("PRIZE = 8")
    return tmp_path / "prizes" / "first.py"


def test_the_users_code_is_known_by_its_content(study, prize, monkeypatch):
    with monkeypatch.context() as patch:
        edit_after_first_run(patch, prize, "PRIZE = 6")
        assert "changed while the study ran" in study(OWN).err
    assert [row["mean_return"] for row in study(OWN).rows] == ["3.0"] * 3
    prize.write_text("PRIZE = 8")
    assert study(OWN, "--json").json["resumed"] == 1


def test_tables_set_several_options_and_doubt_is_an_outcome(study, tmp_path):
    (tmp_path / "room.txt").write_text("S.......G\n")
    finished = study(ROBOT + '[vary]\nway = [{name = "=<b>$", steps = 2}, {method = "sweep", steps = 999}]')
    hasty, patient = finished.rows[0], finished.rows[-1]
    assert (hasty["way"], hasty["status"], hasty["moves"]) == ("'=<b>$", "doubtful", "2")
    assert "does not reach the goal" in hasty["cause"]
    assert (patient["way"], patient["status"], patient["length"]) == ("sweep 999", "ok", "8.0")
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text("utf-8")


@forks
def test_a_failed_run_is_recorded_and_tried_again_later(study, monkeypatch):
    def faulty(options, run=train.run):
        if options.seed == 1:
            raise RuntimeError("the rig caught fire")
        return os._exit(9) if options.seed == 2 else run(options)

    with monkeypatch.context() as patch:
        patch.setattr(train, "run", faulty)
        rows = study(LAKE).rows
    assert [row["status"] for row in rows] == ["ok", "failed", "failed", "ok"] * 4
    assert rows[1]["cause"] == "RuntimeError: the rig caught fire"
    assert "exit code 9" in rows[2]["cause"]
    again = study(LAKE, "--json").json
    assert (again["resumed"], again["failed"]) == (8, 0)


def test_ctrl_c_while_the_file_is_checked_stops_the_study(study, prize, tmp_path):
    prize.write_text(
        "class Pressed:\n    def __mul__(self, other): raise KeyboardInterrupt\nPRIZE = Pressed()"
    )
    assert study(OWN).status == 130
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_or_damaged_is_refused(study, tmp_path):
    study(LAKE)
    journal = tmp_path / "out" / "journal.sqlite"
    with closing(sqlite3.connect(journal)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        assert "Another study is running" in study(LAKE).err
    journal.write_text("not a database " * 100)
    assert "Cannot use the journal" in study(LAKE).err


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("waited in vain")


def has_runs(folder):
    log = folder / "journal.sqlite-wal"
    return log.exists() and log.stat().st_size > 150_000


def start(folder, *flags):
    words = [sys.executable, "-m", "qpilot", "study", "study.toml", "--out", "other", *flags]
    return subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)


LONG = LAKE.replace("seeds = 4", "seeds = 50")


def test_a_killed_study_resumes_to_the_same_results(study, tmp_path):
    expected = study(LONG, "--workers", 1).rows
    with start(tmp_path, "--workers", "2") as process:
        wait_until(lambda: has_runs(tmp_path / "other"))
        process.kill()
    resumed = study(LONG, "--workers", 2, "--json", out="other")
    assert 0 < resumed.json["resumed"] < 200
    assert resumed.rows == expected


@pytest.fixture(scope="module")
def cluster():
    """A scheduler and two worker processes, on loopback."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None, silence_logs=50) as cluster:
        yield cluster


def test_workers_are_sent_a_ros_map_with_its_picture(study, tmp_path, cluster, monkeypatch):
    from qpilot._study import cluster as sender

    def pack_and_remove(store, packed=sender.packed):
        contents = packed(store)
        shutil.rmtree(store)
        (tmp_path / "pictures" / "hall.png").unlink()
        (tmp_path / "hall.yaml").unlink()
        return contents

    (tmp_path / "pictures").mkdir()
    Image.new("L", (9, 1), 254).save(tmp_path / "pictures" / "hall.png")
    (tmp_path / "hall.yaml").write_text("image: pictures/hall.png\nresolution: 0.5\norigin: [0, 0, 0]\n")
    monkeypatch.setattr(sender, "packed", pack_and_remove)
    text = ROBOT.replace("room.txt", "hall.yaml") + 'radius = 0\nstart = "0.2,0.2"\ngoal = [4.2, 0.2]'
    assert [row["length"] for row in study(text, "--dask", cluster.scheduler_address).rows] == ["4.0"] * 3


def test_workers_are_sent_the_users_code(study, prize, cluster, monkeypatch):
    from qpilot._study import cluster as sender

    def remove_and_pack(store, packed=sender.packed):
        prize.unlink()
        return packed(store)

    monkeypatch.setattr(sender, "packed", remove_and_pack)
    for value in 8, 6:  # the workers must not keep the first version
        prize.write_text(f"PRIZE = {value}")
        rows = study(OWN, "--dask", cluster.scheduler_address).rows
        assert [float(row["mean_return"]) for row in rows] == [value / 2] * 3


def test_a_cluster_that_loses_a_worker_gives_the_same_results(study, tmp_path, cluster):
    study(LONG, "--workers", 1)
    with start(tmp_path, "--dask", cluster.scheduler_address) as process:
        wait_until(lambda: has_runs(tmp_path / "other"))
        os.kill(cluster.workers[0].pid, 9)
        assert process.poll() is None
    assert (tmp_path / "other" / "runs.csv").read_bytes() == (tmp_path / "out" / "runs.csv").read_bytes()


def test_a_scheduler_that_does_not_answer_is_named(study, monkeypatch):
    monkeypatch.setattr("qpilot._study.cluster._CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        finished = study(LAKE, "--dask", f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert finished.status == 2
    assert "No Dask scheduler answers" in finished.err


def test_both_continuous_commands_can_be_studied(study, tmp_path):
    online = study(
        'command = "online"\nseeds = 2\n[fixed]\nplant = "engine"\nduration = 1\n[vary]\nr = [1, [2, 3]]'
    )
    assert [row["r"] for row in online.rows] == ["1", "1", "2,3", "2,3"]
    assert all(float(row["true_excess_cost"]) < 1e-6 for row in online.rows)

    u = np.random.default_rng(0).normal(size=300)
    x = scipy.signal.lfilter([0, 0.1], [1, -0.9], u)
    np.savetxt(tmp_path / "log.csv", np.column_stack([x, u, 0 * u]), delimiter=",", header="x,u,idle")
    fixed = 'command = "lqr"\n[fixed]\nlogs = "log.csv"\nstates = "x"\ndt = 0.1\n'
    rows = study(fixed + '[vary]\ninputs = ["u", "idle"]').rows
    assert [row["status"] for row in rows] == ["ok", "doubtful"]
    assert float(rows[0]["excess_cost"]) < 1e-6
    assert "idle" in rows[1]["cause"]
