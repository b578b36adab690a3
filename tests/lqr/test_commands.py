"""`qpilot lqr` and `qpilot probe`."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import qpilot
from benchmarks.plants import clean_log, random_plant

PLANT = random_plant(np.random.default_rng(3), 2, 1)
COLUMNS = ("--states", "angle,<b>$rate$", "--inputs", "VOLTS", "--time", "time")


@pytest.fixture
def log(tmp_path):
    x, u = clean_log(PLANT, np.random.default_rng(0), 200)
    path = tmp_path / "台架 log.csv"
    rows = np.column_stack([np.arange(200) * PLANT.dt * 1000, x, u])
    np.savetxt(path, rows, delimiter=",", header="Time (ms),Angle,<b>$rate$,Volts", comments="")
    return path


def test_json_holds_the_optimum_in_seconds(cli, log):
    done = cli("lqr", log, *COLUMNS, "--json")
    assert (done.status, done.json["status"]) == (0, "ok")
    assert_allclose(done.json["P"], PLANT.P, rtol=1e-8)
    poles = np.sort_complex(np.linalg.eigvals(PLANT.A - PLANT.B @ PLANT.B.T @ PLANT.P))
    assert_allclose(np.array(done.json["poles"]) @ [1, 1j], poles, rtol=1e-8)
    assert {"K", "K_sampled", "dt", "x_op", "u_op", "excess_cost"} <= set(done.json)


def test_text_gives_the_law_and_says_which_gain_to_run(cli, log):
    text = cli("lqr", log, *COLUMNS).out
    assert "u = u_op - K (x - x_op)" in text
    assert "Run this one on a rig" in text
    assert f"{(PLANT.B.T @ PLANT.P)[0, 0]:.4f}" in text


def test_a_saved_result_takes_new_weights_and_a_validation(cli, log, tmp_path):
    saved, page = tmp_path / "gain.npz", tmp_path / "gain.html"
    cli("lqr", log, *COLUMNS, "--r", 2, "--out", saved, "--report", page)
    done = cli("lqr", saved, "--max-state", "0.5,2", "--validate", log, "--time", "time", "--json")
    P = scipy.linalg.solve_continuous_are(PLANT.A, PLANT.B, np.diag([4, 0.25]), [[2]])
    assert_allclose(done.json["P"], P, rtol=1e-8)
    assert_allclose(list(done.json["validation"].values()), 1)
    assert qpilot.load(saved).plot().axes
    assert "&lt;b&gt;$rate$" in page.read_text("utf-8")
    assert "<b>" not in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--q", "1,-1"), "indefinite"),
        (("--r", "0"), "singular"),
        (("--q", "1,2,3"), "for each state"),
        (("--q", "nan"), "not a number"),
        (("--dt", "0.1"), "one of --time"),
        (("--states", "angel,3"), "Angle"),
        (("--seed", "-1"), "seed"),
    ],
)
def test_bad_input_exits_with_2(cli, log, flags, cause):
    done = cli("lqr", log, *COLUMNS, *flags, "--json")
    assert (done.status, done.json["status"]) == (2, "error")
    assert cause in done.err


def test_the_log_is_never_overwritten(cli, log):
    before = log.read_bytes()
    assert cli("lqr", log, *COLUMNS, "--out", log).status == 2
    assert log.read_bytes() == before


def test_a_refusal_exits_with_3_and_still_writes_its_files(cli, log, tmp_path):
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:5]))
    done = cli("lqr", log, *COLUMNS, "--json", "--out", tmp_path / "r.npz", "--report", tmp_path / "r.html")
    assert (done.status, done.json["status"]) == (3, "doubtful")
    assert "Too few rows" in done.json["cause"]
    assert qpilot.load(tmp_path / "r.npz").cause == done.json["cause"]
    assert "Too few rows" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "states", "inputs", "cause"),
    [
        ("tclab_sine.csv", "T1,T2", "Q1,Q2", "Q2 never moves"),
        ("dfki_pendulum.csv", "position,velocity", "torque", "far from linear"),
        ("qube_run1.csv", "theta,alpha", "plant_input", "--outputs"),
    ],
)
def test_real_logs_that_support_no_gain(cli, data, name, states, inputs, cause):
    done = cli("lqr", data / "logs" / name, "--states", states, "--inputs", inputs, "--time", 1)
    assert done.status == 3
    assert cause in done.err


def test_the_real_heater_gets_a_gain_that_predicts_another_run(cli, data):
    one, other = (data / "logs" / f"tclab_mimo_{period}.txt" for period in ("1s", "3s"))
    done = cli("lqr", one, "--states", "4,5", "--inputs", "2,3", "--time", 1, "--validate", other, "--json")
    assert done.status == 0
    assert (np.diag(done.json["K"]) > 0).all()
    assert min(done.json["validation"].values()) > 0.8


def test_probe_writes_a_named_column_for_each_input(cli, tmp_path):
    path = tmp_path / "probe.csv"
    flags = ("--inputs", "=heat,fan", "--range", "-5:-1,0:100", "--dt", 0.1, "--duration", 60, "--out", path)
    assert cli("probe", *flags).status == 0
    assert path.read_text().startswith("time,'=heat,fan\n")
    t, heat, fan = np.loadtxt(path, delimiter=",", skiprows=1).T
    assert_allclose(t, np.arange(600) / 10)
    assert (heat.min(), heat.max(), fan.min(), fan.max()) == (-5, -1, 0, 100)
    assert abs(np.corrcoef(heat, fan)[0, 1]) < 0.3


def test_probe_takes_an_earlier_result(cli, log, tmp_path):
    cli("lqr", log, *COLUMNS, "--out", tmp_path / "r.npz")
    flags = (
        "--range",
        "-1:1",
        "--dt",
        0.1,
        "--duration",
        30,
        "--from",
        tmp_path / "r.npz",
        "--out",
        tmp_path / "p.csv",
    )
    assert cli("probe", "--inputs", "volts", *flags, "--json").json["rows"] == 300
    assert "has 1 inputs" in cli("probe", "--inputs", "a,b", *flags).err
