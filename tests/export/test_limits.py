"""The constrained law, on rigs that it has only seen a log of."""

import copy
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import qpilot
from benchmarks.limited_rigs import TASKS, measured, random_task
from benchmarks.toolchains import Compiled
from qpilot._control_law.forecast import Forecaster

inf = np.inf
pytestmark = pytest.mark.filterwarnings("ignore:The setpoint .* is far outside")


def run(learned, name, task=None, **error):
    task = task or TASKS[name]
    controller = qpilot.load(learned(name)).controller(**task.limits)
    return controller, *task.run(controller, **error)


@pytest.mark.parametrize(
    ("name", "excess"),
    [("four tanks", 0.02), ("motor", 0.03), ("heater", 0.02), ("boiler", 0.02), ("cart and pole", 0.1)],
)
def test_limits_hold_and_the_loop_settles(learned, name, excess):
    controller, y, u = run(learned, name)
    (low, high), size = controller.y_limits, controller.y_limits[1]
    assert (np.abs(np.diff(np.vstack(u), axis=0)) <= controller.rate_limits * controller.dt + 1e-12).all()
    assert (u == u.clip(*controller.u_limits)).all()
    assert (np.abs(y - y.clip(low, high)) <= excess * size).all()
    held = np.clip(TASKS[name].setpoints, low, high)  # the last one of some is beyond a limit
    assert np.abs(y[:, -50:] - held[:, None]).max() < 0.03 * np.abs(held).max()


@pytest.mark.parametrize("error", [{"gain": 1.3}, {"gain": 0.75}, {"delay": 1}])
@pytest.mark.parametrize("name", TASKS)
def test_it_settles_on_a_rig_that_has_changed(learned, name, error):
    controller, y, _ = run(learned, name, replace(TASKS[name], steps=3 * TASKS[name].steps // 2), **error)
    held = np.clip(TASKS[name].setpoints, *controller.y_limits)
    assert np.abs(y[:, -50:] - held[:, None]).max() < 0.04 * np.abs(held).max()


@pytest.mark.parametrize("seed", [1018, 1033])
def test_a_quick_unstable_loop_does_not_cycle_at_a_limit_when_it_has_more_gain_and_delay(seed):
    task = random_task(seed)
    _, u = task.run(task.learn(seed).controller(**task.limits), gain=1.3, delay=1)
    assert u[:, -60:].std(axis=1).max() < 0.1  # a cycle swings from −2 to 2


@pytest.mark.parametrize("setpoint", [None, [13, 13]])
def test_it_is_the_linear_law_while_no_limit_binds(learned, setpoint):
    result, rig = qpilot.load(learned("four tanks")), TASKS["four tanks"].rig(np.random.default_rng(0))
    plain, limited = result.controller(setpoint), result.controller(setpoint, rate_limits=5, y_limits=(0, 30))
    for _ in range(200):
        u = plain.step(y := measured(rig))
        assert limited.step(y) == pytest.approx(u, abs=1e-12)
        rig.step(u)


def test_a_plan_costs_what_it_does_when_summed_sample_by_sample(learned):
    law, knots = qpilot.load(learned("four tanks")).law(), np.array([0, 2, 7, 30])
    rng, n = np.random.default_rng(0), len(law.F)
    z, r, (v, u) = rng.standard_normal(n), rng.standard_normal(2), rng.standard_normal((2, 4, 2))
    column, forecaster, cost = (
        np.concatenate([z, r, v.ravel(), u.ravel()])[:, None],
        Forecaster(law, law.weight, 40),
        0,
    )
    for k in range(31):
        v_now, u_now = (np.array([np.interp(k, knots, each) for each in plan.T]) for plan in (v, u))
        departure = u_now - v_now + law.tracking.K @ z
        z, cost = law.F @ z + law.G @ u_now, cost + departure @ law.weight @ departure
    assert forecaster.cost(knots, column).item() == pytest.approx(cost)
    assert forecaster.states(knots, column, 31)[:n, 0] == pytest.approx(z)


def test_a_speed_limit_holds_however_far_the_setpoint_is(learned):
    _, y, _ = run(learned, "motor", replace(TASKS["motor"], setpoints=[[5000, 0]]))
    assert y[0, 100:, 1] == pytest.approx(2, rel=0.02)


def test_a_limit_that_cannot_be_kept_gives_way_as_little_as_it_must(learned):
    """A load of 7 outweighs the heater's 5, which leaves 4 degrees at the least."""
    limits = TASKS["heater"].limits | {"y_limits": (-inf, 3)}
    _, y, u = run(
        learned, "heater", replace(TASKS["heater"], limits=limits, setpoints=[[2]], steps=800, load=7)
    )
    assert u[0, -300:] == pytest.approx(-5)
    assert y[0, -1] == pytest.approx(4, abs=0.05)


def test_a_moving_reference_within_the_limits_is_followed_as_without_them(learned):
    result, errors = qpilot.load(learned("motor")), []
    angle = np.arange(900) / 100
    path = np.column_stack([2 * (1 - np.cos(angle)), 2 * np.sin(angle)])
    for limits in ({}, {"rate_limits": 10, "y_limits": ([-inf, -2.3], [inf, 2.3])}):
        controller, rig = (
            result.controller([0, 0], (-1, 1), **limits),
            TASKS["motor"].rig(np.random.default_rng(0)),
        )
        for k in range(600):
            errors.append(rig.y[0] - path[k, 0])
            rig.step(controller.step(measured(rig), reference=path[k:]))
    plain, limited = np.abs(np.reshape(errors, (2, -1))).max(axis=1)
    assert limited < plain + 0.003 < 0.01


def test_the_rate_is_the_valves_own_though_its_effect_is_curved():
    def flow(y, valve):
        return y + (10 * 30 ** (valve / 100 - 1) - y) / 25

    rng = np.random.default_rng(0)
    valve, y = np.repeat(rng.uniform(10, 100, 150), 20), np.ones(3000)
    for k in range(2999):
        y[k + 1] = flow(y[k], valve[k])
    result = qpilot.learn_output_lqr(1, y + 0.005 * rng.standard_normal(3000), valve, Q=1000, R=1)
    controller, y, u = (
        result.controller(None, (0, 100), rate_limits=1, y_limits=(0, 8.2)),
        [flow(1, 32)],
        [32],
    )
    assert controller.law.curves
    controller.reset(32)
    for setpoint in np.repeat([8, 1], 400):
        u.extend(controller.step(y[-1] + 0.005 * rng.standard_normal(), reference=setpoint))
        y.append(flow(y[-1], u[-1]))
    assert np.abs(np.diff(u)).max() == pytest.approx(1)
    assert max(y) < 8.2 * 1.02
    assert [y[400], y[800]] == pytest.approx([8, 1], abs=0.03)


def test_the_rate_counts_from_the_input_that_was_applied_and_copies_run_alike(learned):
    controller = qpilot.load(learned("four tanks")).controller([19, 19], **TASKS["four tanks"].limits)
    controller.reset([3, 3])
    assert controller.step([12.3, 12.8]) == pytest.approx([3, 3])
    for each in (copy.copy(controller), pickle.loads(pickle.dumps(controller)), controller):
        assert each.step([12.3, 12.8], applied=[1, 9]) == pytest.approx([1.05, 6])


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"u_limits": (0, 3), "y_limits": (25, 30)}, "contradict each other.*within the input limits"),
        ({"y_limits": (20, 10)}, "each low below its high"),
        ({"rate_limits": [1, -1]}, "above zero"),
        ({"rate_limits": np.nan}, "above zero"),
    ],
)
def test_limits_that_make_no_sense_are_refused(learned, limits, message):
    with pytest.raises(qpilot.InputError, match=message):
        qpilot.load(learned("four tanks")).controller(**limits)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-7), ("float", 2e-3)])
@pytest.mark.parametrize("name", TASKS)
def test_the_c_solver_agrees_with_daqp(learned, name, precision, tolerance, cli, tmp_path):
    """Python runs the loop, and the C is asked at each step too."""
    task = TASKS[name]
    assert cli("export", learned(name), "--c", tmp_path, "--precision", precision, *task.flags).status == 0
    c, python = Compiled(tmp_path), qpilot.load(learned(name)).controller(**task.limits)
    rig = task.rig(np.random.default_rng(2))
    u, gaps = rig.u, []
    for controller in (c, python):
        controller.reset(u)
    for setpoint in task.setpoints:
        c.setpoint = python.setpoint = setpoint
        for _ in range(task.steps):
            in_c = c.step(y := measured(rig), applied=u)
            rig.step(u := python.step(y))
            gaps.append(in_c - u)
            assert c.status == 0
    assert np.abs(gaps).max() < tolerance * np.ptp(task.limits["u_limits"])
