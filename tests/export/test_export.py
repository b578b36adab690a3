import ctypes
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import scipy.io

import qpilot
from benchmarks import lqg
from benchmarks.plants import Plant, clean_log, random_plant

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
STRICT = ["cc", "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic"]
NAMES = ['*/ "a" \\', "??/\n#error °C %s"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """For each kind of result: its file, the true F, G and C, and a setpoint."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("results")
    y, u, truth = lqg.output_log(random_plant(rng, 4, 2), rng, outputs=2)
    qpilot.learn_output_lqr(0.1, y, u, 10, 1, output_names=NAMES, input_names=NAMES[::-1]).save(
        folder / "y.npz"
    )
    motor = Plant("motor", np.array([[0, 1], [0, -1.0]]), np.array([[0], [2.0]]))
    qpilot.learn_lqr(motor.dt, *clean_log(motor, rng, 500), 1, 1).save(folder / "x.npz")
    holdable = truth.C @ np.linalg.solve(np.eye(4) - truth.F, truth.G @ [0.8, -0.8])
    return {
        "outputs": (folder / "y.npz", truth.F, truth.G, truth.C, holdable),
        "states": (folder / "x.npz", *motor.sampled()[:2], np.eye(2), np.array([5.0, 0])),
    }


def doubles(values):
    return (ctypes.c_double * len(values))(*values)


@needs_compiler
@pytest.mark.parametrize("kind", ["outputs", "states"])
def test_c_matches_python_in_closed_loop(cases, kind, cli, tmp_path):
    saved, F, G, C, setpoint = cases[kind]
    assert cli("export", saved, "--c", tmp_path, "--limits", "-1:1").status == 0
    subprocess.run([*STRICT, "-shared", "-fPIC", "controller.c", "-o", "c.so"], cwd=tmp_path, check=True)
    c, python = ctypes.CDLL(tmp_path / "c.so"), qpilot.load(saved).controller(u_limits=(-1, 1))
    state, command = doubles([0] * 1000), doubles([0.3] * G.shape[1])
    c.controller_init(state, command)
    python.reset(0.3)

    rng, x, commands = np.random.default_rng(1), np.ones((2, len(F))), []
    for step in range(10_000):
        if step == 3000:
            python.setpoint = setpoint
            assert c.controller_set_setpoint(state, doubles(setpoint)) == 0
            assert c.controller_set_setpoint(state, doubles([0, 1000])) == (3 if kind == "outputs" else 2)
            assert c.controller_set_setpoint(state, doubles([np.nan, 0])) == 1
        y = x @ C.T + 0.01 * rng.standard_normal(2) + (np.nan if step == 6000 else 0)
        assert c.controller_step(state, doubles(y[0]), command) == (step == 6000)
        commands.append([list(command), python.step(y[1])])
        x = x @ F.T + (commands[-1] + 0.1 * rng.standard_normal(G.shape[1]) + 0.05) @ G.T
    in_c, in_python = np.array(commands).transpose(1, 0, 2)
    assert np.abs(in_c - in_python).max() < 1e-9
    assert np.abs(in_c).max() == 1
    assert in_c[0] == pytest.approx(0.3)
    assert (in_c[6000] == in_c[5999]).all()


@needs_compiler
@pytest.mark.parametrize("precision", ["double", "float"])
def test_the_self_test_passes_and_catches_a_wrong_gain(cases, precision, cli, tmp_path):
    saved, *_, setpoint = cases["outputs"]
    flags = ("--precision", precision, "--name", "rig", "--setpoint", ",".join(map(str, setpoint)))
    assert cli("export", saved, "--c", tmp_path, *flags).status == 0

    def self_test():
        subprocess.run(
            [*STRICT, "-Wdouble-promotion", "rig.c", "rig_test.c", "-o", "t"], cwd=tmp_path, check=True
        )
        return subprocess.run([tmp_path / "t"], capture_output=True, encoding="utf-8")

    assert self_test().stdout.startswith("PASS")
    source = tmp_path / "rig.c"
    source.write_text(source.read_text().replace("command, -1, K", "command, -1.25f, K"))
    failed = self_test()
    assert failed.returncode == 1
    assert any(name in failed.stdout for name in NAMES)  # as text, byte for byte


def test_the_gain_files_agree_with_python(cases, cli, tmp_path):
    saved = cases["states"][0]
    done, result = cli("export", saved, "--c", tmp_path), qpilot.load(saved)
    assert "default to the log's input range" in done.out
    mat, fields = (
        scipy.io.loadmat(tmp_path / "controller.mat"),
        json.loads((tmp_path / "controller.json").read_text()),
    )
    expected = dict(zip("ABCD", result.controller().state_space(with_setpoint=True), strict=True))
    for key, value in (
        expected | {"K_sampled": result.K_sampled, "u_high": result.identified.u_range[1]}
    ).items():
        np.testing.assert_array_equal(fields[key], value)
        np.testing.assert_array_equal(mat[key].ravel(), value.ravel())
    assert mat["outputs"][1, 0].item() == fields["outputs"][1] == "x2"


def test_a_doubtful_result_is_not_exported(cases, cli, tmp_path):
    replace(qpilot.load(cases["states"][0]), cause="Too much noise.").save(tmp_path / "doubtful.npz")
    done = cli("export", tmp_path / "doubtful.npz", "--c", tmp_path / "c", "--json")
    assert done.status == 3
    assert "Too much noise." in done.json["cause"]
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--setpoint", "0,3"), "cannot hold"),
        (("--setpoint", "1,2,3"), "3 entries"),
        (("--limits", "0:1,0:1"), "2 entries"),
        (("--name", "../x"), "must be a C name"),
    ],
)
def test_bad_options_write_nothing(cases, flags, message, cli, tmp_path):
    done = cli("export", cases["states"][0], "--c", tmp_path / "c", *flags)
    assert done.status == 2
    assert message in done.err
    assert not (tmp_path / "c").exists()
