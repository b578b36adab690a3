import itertools
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.signal

import qpilot
from benchmarks import lqg
from benchmarks.limited_rigs import Linear, Task, logged
from benchmarks.plants import Plant, clean_log, random_plant
from benchmarks.toolchains import STRICT, Compiled, call
from qpilot._control_law.assembly import pid_law
from qpilot._export import c_text
from qpilot._export.c import sources
from qpilot._linear.statics import Curve, Motor
from qpilot._runtime.controller import Controller

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
OK, NOT_FINITE, NOT_STEADY, BEYOND = range(4)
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


def self_test(folder, name="controller", *flags):
    call("cc", *STRICT, *flags, f"{name}.c", f"{name}_test.c", "-o", "test", cwd=folder)
    return subprocess.run([folder / "test"], capture_output=True, encoding="utf-8")


@needs_compiler
@pytest.mark.parametrize("kind", ["outputs", "states"])
def test_c_matches_python_in_closed_loop(cases, kind, cli, tmp_path):
    saved, F, G, C, setpoint = cases[kind]
    assert cli("export", saved, "--c", tmp_path, "--limits", "-1:1").status == 0
    c, python = both = Compiled(tmp_path), qpilot.load(saved).controller(u_limits=(-1, 1))
    for controller in both:
        controller.reset(0.3)

    rng, x, commands = np.random.default_rng(1), np.ones((2, len(F))), []
    for step in range(5000):
        if step == 1000:
            c.setpoint = python.setpoint = setpoint
            assert c.status == OK
            for refused, status in (
                ([0, 1000], BEYOND if kind == "outputs" else NOT_STEADY),
                ([np.nan, 0], NOT_FINITE),
            ):
                c.setpoint = refused
                assert c.status == status
        y = x @ C.T + 0.01 * rng.standard_normal(2) + {2000: np.nan, 2500: 65535}.get(step, 0)
        applied = np.full(G.shape[1], 0.1) if 3000 <= step < 3050 else None
        rows = (
            np.outer(np.cos(np.arange(step, step + 1 + step % 40) / 50), setpoint)
            if 4000 < step < 4500
            else None
        )
        commands.append(
            [controller.step(own, applied, None, rows) for controller, own in zip(both, y, strict=True)]
        )
        assert c.status == (NOT_FINITE if step == 2000 else OK)
        x = x @ F.T + (commands[-1] + 0.1 * rng.standard_normal(G.shape[1]) + 0.05) @ G.T
    in_c, in_python = np.array(commands).transpose(1, 0, 2)
    assert np.abs(in_c - in_python).max() < 1e-9
    assert np.abs(in_c).max() == 1
    assert in_c[0] == pytest.approx(0.3)
    assert (in_c[2000] == in_c[1999]).all()
    assert np.abs(in_c[2500:2600]).max() < 1.5 * np.abs(in_c[2001:2500]).max()


@needs_compiler
def test_every_part_of_a_law_is_carried(cases, tmp_path):
    """A PID with a motor's loads, a curve, and an angle that wraps around."""
    plant = qpilot.load(cases["states"][0]).identified
    law = pid_law(plant, kp=2, ki=0.5, kd=0.4, tf=0.1, b=0.7, pairing=[0])
    curve = Curve(np.array([-2, -0.2, 0.2, 2]), np.array([-1.5, -0.01, 0.01, 2.5]))
    law = replace(law, curves=(curve,), motor=Motor(0.1, 0, 0, 0.3, 1.0, 0.2, lead=2))
    python = Controller(replace(law, turn=np.array([2 * np.pi, 0])), [3, np.nan], (-2, 2), rate_limits=5)
    for name, content in sources(python, "controller", "double", False).items():
        (tmp_path / name).write_bytes(content)
    assert self_test(tmp_path).stdout.startswith("PASS")

    c, (_, F, G, *_), x, angles = Compiled(tmp_path), cases["states"], np.array([3.0, 0]), []
    for step in range(600):
        y, rows = (
            np.array([x[0] % (2 * np.pi), x[1]]),
            [[3 + 0.02 * k, np.nan] for k in range(step, step + 4)],
        )
        u = python.step(y, reference=rows)
        assert c.step(y, reference=rows) == pytest.approx(u, abs=1e-9)
        x = F @ x + G @ (curve.effect(u) - 0.1 * np.sign(x[1]) - 0.3 * np.cos(x[0] + 0.2))
        angles.append(x[0])
    assert angles[-1] == pytest.approx(15, abs=0.1)


@needs_compiler
def test_a_measured_disturbance_is_cancelled_within_the_limits(cli, tmp_path):
    def oven(y, heat, fan):
        return y + (20 + heat - 2 * fan - y) / 20

    t, heat = qpilot.design_probe(0, 100, dt=1, duration=1000)
    fan, y = np.repeat(np.random.default_rng(0).uniform(0, 10, 200), 5), np.full(1000, 50.0)
    for k in range(999):
        y[k + 1] = oven(y[k], heat[k, 0], fan[k])
    qpilot.learn_lqr(t, y, heat, Q=1, R=1, d=fan).save(tmp_path / "oven.npz")
    flags = ("--setpoint", "60", "--rate-limits", "10", "--output-limits", "0:61", "--precision", "float")
    assert cli("export", tmp_path / "oven.npz", "--c", tmp_path, *flags).status == 0
    assert self_test(tmp_path).stdout.startswith("PASS")

    c, errors = Compiled(tmp_path), {}
    for is_told in (True, False):
        c.reset(44)
        y = [60.0]
        for fan in np.repeat([2.0, 6.0], 100):
            y.append(oven(y[-1], c.step(y[-1:], d=[fan if is_told else 2])[0], fan))
        errors[is_told] = np.abs(np.subtract(y, 60)).max()
    assert errors[True] < errors[False] / 5


@needs_compiler
@pytest.mark.parametrize("precision", ["double", "float"])
def test_the_self_test_passes_and_catches_a_wrong_gain(cases, precision, cli, tmp_path):
    saved, *_, setpoint = cases["outputs"]
    flags = ("--precision", precision, "--name", "rig", "--setpoint", ",".join(map(str, setpoint)))
    assert cli("export", saved, "--c", tmp_path, *flags).status == 0
    assert self_test(tmp_path, "rig").stdout.startswith("PASS")
    source = tmp_path / "rig.c"
    source.write_text(source.read_text().replace("] += sum;", "] += sum * (real)(entry == N ? 1.1 : 1);"))
    failed = self_test(tmp_path, "rig")
    assert failed.returncode == 1
    assert any(name in failed.stdout for name in NAMES)  # as text, byte for byte


@needs_compiler
@pytest.mark.filterwarnings("ignore:The setpoint .* is far outside")
def test_float_holds_a_fast_drive_far_from_where_it_was_logged(cli, tmp_path):
    rig = partial(Linear, [[0, 1, 0], [0, -1, 300], [0, 0, -800]], [[0], [0], [800]], [[1, 0, 0]], 1e-3, 2e-5)
    y, u = logged(rig(np.random.default_rng(0)), -0.5, 0.5, 4000)
    qpilot.learn_output_lqr(1e-3, y - 500, u, 400, 1).save(tmp_path / "drive.npz")
    flags = ("--limits", "-3:3", "--setpoint", "0.1", "--precision", "float")
    assert cli("export", tmp_path / "drive.npz", "--c", tmp_path, *flags).status == 0
    assert self_test(tmp_path).stdout.startswith("PASS")

    runs = [
        Task(rig, (), 0, 0, {}, [[0.1]], 1000).run(controller)
        for controller in (Compiled(tmp_path), qpilot.load(tmp_path / "drive.npz").controller(0.1, (-3, 3)))
    ]
    assert np.abs(runs[0][0] - runs[1][0]).max() < 1e-4
    assert runs[0][0][0, -1] == pytest.approx(0.1, abs=1e-3)


@needs_compiler
def test_no_name_can_clash_with_a_private_one(cases, cli, tmp_path):
    limits = ("--rate-limits", "1", "--output-limits", "-9:9")
    assert cli("export", cases["states"][0], "--c", tmp_path, "--name", "first", *limits).status == 0
    assert self_test(tmp_path, "first").stdout.startswith("PASS")

    templates = "".join(path.read_text() for path in Path(c_text.__file__).parent.glob("*.in"))
    public = set(re.findall(r"\$\{(?:name|NAME)\}(_\w+)", templates))
    code = re.sub(r"/\*.*?\*/", "", templates + (tmp_path / "first.c").read_text(), flags=re.DOTALL)
    code = re.sub(r"\$\{?\w+\}?\w*|@if.*|(first|FIRST)_\w+", "", code)
    assert [word for word in set(re.findall(r"\b[A-Za-z]\w+", code)) if word.endswith(tuple(public))] == []


@needs_compiler
def test_a_program_for_the_first_header_still_works(cases, cli, tmp_path):
    assert cli("export", cases["states"][0], "--c", tmp_path, "--limits", "-1:1").status == 0
    (tmp_path / "main.c").write_text("""
        #include "controller.h"
        int main(void) {
            controller_state state;
            controller_real y[CONTROLLER_OUTPUTS] = {0, 0}, u[CONTROLLER_INPUTS], far[2] = {1000, 0};
            controller_init(&state, 0);
            if (controller_set_setpoint(&state, far) != CONTROLLER_OK || controller_is_familiar(far)) return 1;
            return controller_step(&state, y, u) != CONTROLLER_OK || u[0] != 1 || !controller_is_familiar(y);
        }
    """)
    call(
        "cc",
        *STRICT,
        "-DCONTROLLER_NO_MAIN",
        "main.c",
        "controller.c",
        "controller_test.c",
        "-o",
        "t",
        cwd=tmp_path,
    )
    assert subprocess.run([tmp_path / "t"]).returncode == 0


@needs_compiler
def test_an_output_may_be_free_and_the_margins_may_be_left_out(cases, cli, tmp_path):
    saved, F, G, C, setpoint = cases["outputs"]
    done = cli("export", saved, "--c", tmp_path, "--setpoint", f"_,{setpoint[1]}", "--ms", "1.2", "--json")
    assert done.json["setpoint"] == [None, setpoint[1]]
    c, x = Compiled(tmp_path), np.zeros(4)
    for _ in range(2000):
        x = F @ x + G @ c.step(C @ x)
    assert (C @ x)[1] == pytest.approx(setpoint[1], abs=1e-6)

    plain = cli("export", saved, "--c", tmp_path, "--ms", "none", "--json").json["ms"]
    assert plain == qpilot.load(saved).controller(ms=None).ms
    assert done.json["ms"] <= 1.2


@needs_compiler
def test_the_exported_pid_is_the_printed_formula(tuned, cli, tmp_path):
    assert (
        cli("export", tuned, "--c", tmp_path, "--pid", "--limits", "-inf:inf", "--setpoint", "0").status == 0
    )
    pid, c = qpilot.load(tuned).pid, Compiled(tmp_path)
    y = np.append(np.zeros(5), 0.1 * np.sin(np.arange(100) / 5))
    derivative = scipy.signal.lfilter([pid.kd, -pid.kd], [pid.tf + 1, -pid.tf], y)  # the period is 1 s
    u = np.ravel([c.step([each]) for each in y])
    assert u - u[0] == pytest.approx(-pid.kp * y - pid.ki * np.cumsum(y) - derivative)

    for flags, cause in (
        (("--output-limits", "0:1"), "cannot limit an output"),
        (("--ms", "2"), "qpilot tune"),
    ):
        assert cause in cli("export", tuned, "--c", tmp_path, "--pid", *flags).err
    assert cli("export", tuned, "--c", tmp_path, "--ms", "1.4", "--json").json["ms"] <= 1.4


def test_a_far_setpoint_is_taken_with_a_warning(cases, cli, tmp_path):
    done = cli("export", cases["states"][0], "--c", tmp_path, "--setpoint", "1000,0")
    assert done.status == 0
    assert "far outside the logged range" in done.out


@pytest.mark.parametrize("fault", ["a folder", "a full disk"])
def test_an_export_is_written_whole_or_not_at_all(cases, fault, cli, tmp_path, monkeypatch):
    assert cli("export", cases["states"][0], "--c", tmp_path).status == 0
    if fault == "a folder":
        (tmp_path / "controller.json").unlink()
        (tmp_path / "controller.json").mkdir()
    else:
        calls = itertools.count(1)
        monkeypatch.setattr(os, "fsync", lambda _: next(calls) % 4 or os.close(-1))
        assert (
            cli("export", cases["outputs"][0], "--c", tmp_path / "new" / "library", "--arduino").status == 2
        )

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    assert cli("export", cases["outputs"][0], "--c", tmp_path).status == 2
    assert contents() == before
    assert len(before) == 5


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
        (("--name", "Math", "--arduino"), "would hide"),
        (("--setpoint", "_,_"), "nothing to hold"),
        (("--rate-limits", "0"), "above zero"),
        (("--rate-limits", "1,2"), "2 entries"),
        (("--output-limits", "1:0"), "LOW below HIGH"),
        (("--output-limits", "-1:1,2:3"), "contradict"),
        (("--ms", "1"), "above 1"),
        (("--pid",), "holds no PID"),
    ],
)
def test_bad_options_write_nothing(cases, flags, message, cli, tmp_path):
    done = cli("export", cases["states"][0], "--c", tmp_path / "c", *flags)
    assert done.status == 2
    assert message in done.err
    assert not (tmp_path / "c").exists()
