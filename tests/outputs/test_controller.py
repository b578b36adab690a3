import copy
import pickle
from dataclasses import replace

import control
import numpy as np
import pytest

import qpilot
from benchmarks.bench_outputs import settling_times
from benchmarks.limited_rigs import TASKS
from benchmarks.lqg import Truth
from benchmarks.plants import Plant, reference_log
from examples import heater

MOTOR = Plant("motor", np.array([[0, 1], [0, -1.0]]), np.array([[0], [2.0]]))


@pytest.fixture(scope="module")
def motor():
    """A result for the full state: position and speed."""
    x, u = reference_log(MOTOR, np.random.default_rng(0), noise=0, disturbance=0)
    return qpilot.learn_lqr(MOTOR.dt, x, u, 1, 1)


def run(controller, F, G, C, steps, load=0, x=None, delay=0):
    x, ys, us = np.zeros(len(F)) if x is None else x, [], [np.zeros(G.shape[1])] * delay
    for k in range(steps):
        ys.append(C @ x)
        us.append(controller.step(ys[-1]))
        x = F @ x + G @ (us[k] + load)
    return np.array(ys), np.array(us[delay:])


def on_motor(controller, steps, gain=1, **settings):
    F, G, _ = MOTOR.sampled()
    return run(controller, F, gain * G, np.eye(2), steps, **settings)


def test_on_an_exact_model_the_regulator_is_the_sampled_gain(motor):
    x, u = on_motor(motor.controller(), 50, x=np.array([1, -2.0]))
    assert u == pytest.approx(motor.u_op - (x - motor.x_op) @ motor.K_sampled.T, abs=1e-8)


def test_the_regulator_costs_little_under_noise_and_still_cancels_a_load(motor):
    rng = np.random.default_rng(0)
    noisy = qpilot.learn_lqr(MOTOR.dt, *reference_log(MOTOR, rng), 1, 1)
    F, G, _ = MOTOR.sampled()
    truth = Truth(F, G, np.eye(2), 0.01 * G @ G.T, noisy.model.sensor_noise, np.zeros((2, 2)))
    gain_alone = np.zeros((1, 1)), np.zeros((1, 2)), np.zeros((1, 1)), -motor.K_sampled
    assert truth.cost(noisy.controller().state_space()) < 1.03 * truth.cost(gain_alone)
    controller = noisy.controller()
    x, _ = on_motor(controller, int(12 * controller.integral_time / MOTOR.dt), load=0.5)
    assert x[-1, 0] == pytest.approx(noisy.x_op[0], abs=1e-3)


@pytest.mark.parametrize("gain", [0.7, 1.4])
def test_no_steady_error_with_a_load_and_a_wrong_model(log, result, motor, gain):
    truth = log[2]
    y, _ = run(result.controller([0.3, -0.2]), truth.F, gain * truth.G, truth.C, 2000, load=0.4)
    assert y[-1] == pytest.approx([0.3, -0.2], abs=1e-8)
    x, _ = on_motor(motor.controller([2, 0]), 500, gain, load=0.4)
    assert x[-1] == pytest.approx([2, 0], abs=1e-8)


def test_the_integral_action_keeps_pace_with_the_loop(motor):
    slowest = 1 / np.abs(motor.poles).min()
    assert 0.3 * slowest < motor.controller([2, 0]).integral_time < 1.5 * slowest


def test_a_delay_is_carried_in_the_controller():
    x, u = reference_log(MOTOR, np.random.default_rng(0), noise=0, disturbance=0)
    late = qpilot.learn_lqr(MOTOR.dt, x[:-3], u[3:], 1, 1)
    assert late.delay == (3,)
    assert on_motor(late.controller([2, 0]), 800, load=0.4, delay=3)[0][-1] == pytest.approx([2, 0], abs=1e-6)


def test_spare_inputs_share_the_work_by_their_weights():
    plant = Plant("two taps", np.array([[-1.0]]), np.ones((1, 2)))
    x, u = reference_log(plant, np.random.default_rng(0), noise=0, disturbance=0)
    controller = qpilot.learn_lqr(plant.dt, x, u, 1, [1, 3]).controller(4)
    assert run(controller, *plant.sampled()[:2], np.eye(1), 200)[1][-1] == pytest.approx([3, 1])


def test_nothing_winds_up_while_an_input_is_at_its_limit(motor):
    with pytest.warns(UserWarning, match="x1 = 50 is far outside the logged range"):
        x, u = on_motor(motor.controller([50, 0], (-0.5, 0.5)), 600)
    assert (u[:100] == 0.5).all()
    assert u.min() >= -0.5
    assert x[:, 0].max() < 50.1
    assert x[-1] == pytest.approx([50, 0], abs=1e-6)


def test_it_starts_from_the_input_that_acts(log, result):
    truth, u = log[2], np.array([0.5, -0.3])
    x = np.linalg.solve(np.eye(4) - truth.F, truth.G @ (u + 0.2))  # at rest, against a load
    controller = result.controller(truth.C @ x)
    controller.reset(u)
    assert run(controller, truth.F, truth.G, truth.C, 100, 0.2, x)[1] == pytest.approx(np.tile(u, (100, 1)))
    controller.reset([1, 1])
    assert controller.step([5, 5]) == pytest.approx([1, 1])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_reading_holds_the_last_command_and_leaves_no_trace(result, bad):
    disturbed, calm = result.controller(), result.controller()
    assert disturbed.step([bad, 0]) == pytest.approx(result.u_op)
    last = disturbed.step([1, 1])
    assert (disturbed.step([0, bad]) == last).all()
    assert (calm.step([1, 1]) == last).all()
    assert (disturbed.step([1, 0]) == calm.step([1, 0])).all()


def test_setpoints_that_cannot_be_held_are_refused_with_the_cause(result, motor):
    with pytest.raises(qpilot.InputError, match="no constant input keeps the plant there"):
        motor.controller([0, 1])
    controller = result.controller(u_limits=(-2, 2))
    with pytest.raises(qpilot.InputError, match="outside its limits of -2 to 2"):
        controller.setpoint = [100, 0]
    assert (controller.setpoint == result.y_op).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], None), "setpoint has 3 entries"),
        (([np.nan, np.nan], None), "nothing to hold"),
        (([np.inf, 0], None), "must be finite"),
        ((None, (1, -1)), "each low below its high"),
        ((None, 5), "must be a pair"),
    ],
)
def test_bad_arguments(result, arguments, message):
    with pytest.raises(qpilot.InputError, match=message):
        result.controller(*arguments)


def test_python_control_gets_the_same_law_and_finds_the_same_margins(log):
    result = qpilot.learn_output_lqr(0.1, log[0][:, 0], log[1], 10, 1)
    controller = result.controller(result.y_op + 0.1)
    y = np.append(0, log[0][:40, 0])
    commands = [controller.step(result.y_op + value) - result.u_op for value in y]
    response = control.forced_response(controller.to_control(with_setpoint=True), U=[y, 0 * y + 0.1])
    assert pytest.approx(np.array(commands)) == response.outputs.T

    plant, law, margins = result.model.to_control(), controller.to_control(), controller.margins()[0]
    for factor, stable in ((0.98, True), (1.02, False)):
        stronger = plant * np.diag([factor * margins.gain_up, 1])
        assert (np.abs(control.feedback(stronger, law, sign=+1).poles()).max() < 1) == stable


def test_a_loop_that_fails_whenever_it_integrates_regulates_without():
    stable = Plant("lag", -np.eye(1), np.eye(1))
    result = qpilot.learn_lqr(stable.dt, *reference_log(stable, np.random.default_rng(0)), 0.1, 1)
    samples = result.identified.samples
    G = samples.G.copy()
    G[::20] *= -1
    doubting = replace(result, identified=replace(result.identified, samples=replace(samples, G=G)))
    assert np.isfinite(result.controller().integral_time)
    assert doubting.controller().integral_time == np.inf


def test_the_simulated_heater_settles_in_450_seconds():
    probe = np.repeat(np.random.default_rng(0).uniform(0, 100, (40, 2)), 90, axis=0)
    log = heater.run(lambda second, _: probe[second], 3600)
    assert max(settling_times(qpilot.learn_output_lqr(1.0, log[:, 1:3], log[:, 3:], 10, 1))) <= 450


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_goes_on_from_the_same_state_on_its_own(result, duplicate):
    first = result.controller([0.3, -0.2])
    first.step([1, 1])
    second = duplicate(first)
    commands = [first.step([0, 1]) for _ in range(3)]
    np.testing.assert_array_equal([second.step([0, 1]) for _ in range(3)], commands)


@pytest.mark.parametrize("first", [0, 1, 30])
@pytest.mark.parametrize("length", [1, 3, 20])
def test_wild_readings_leave_no_lasting_trace(motor, first, length):
    (F, G, _), controller, x, path = MOTOR.sampled(), motor.controller([0, 0], (-1, 1)), np.zeros(2), []
    for k in range(300):
        u = controller.step(x + np.array([65535, 0]) * (first <= k < first + length))
        x = F @ x + G @ u
        path.append(abs(u[0]))
    assert (
        sum(path) < 1e-6
        if first > 1 and length < 10
        else np.count_nonzero(np.array(path) == 1) < 3 * length + 12
    )
    assert x == pytest.approx(0, abs=1e-3)


def test_a_real_jump_is_followed(motor):
    controller = motor.controller([0, 0])
    on_motor(controller, 10)
    jump = 10 * controller.law.gate[0]
    x, u = on_motor(controller, 300, x=np.array([jump, 0]))
    assert u[3, 0] < -jump / 2
    assert x[-1] == pytest.approx(0, abs=1e-3)


def test_nothing_winds_up_while_another_input_is_applied(motor):
    (F, G, _), x = MOTOR.sampled(), np.zeros(2)
    overridden = motor.controller([2, 0])
    for k in range(100):
        overridden.step(x, applied=0.1 if k else None)
        x = F @ x + G[:, 0] * 0.1
    assert overridden.step(x, applied=0.1) == pytest.approx(motor.K_sampled @ ([2, 0] - x))


@pytest.fixture(scope="module")
def lags():
    """Two lags in a row, where the second settles at half of the first, and their log."""
    plant = Plant("lags", np.array([[-1, 0], [1, -2.0]]), np.eye(2, 1))
    return plant, reference_log(plant, np.random.default_rng(0))


def test_a_free_output_lets_the_other_be_held_exactly(lags):
    (F, G, _), controller = lags[0].sampled(), qpilot.learn_lqr(0.1, *lags[1], 1, 1).controller()
    for setpoint, held in (([np.nan, 0.5], 1), ([0.3, np.nan], 0)):
        controller.setpoint = setpoint
        assert run(controller, 0.98 * F, G, np.eye(2), 600, 0.3)[0][-1, held] == pytest.approx(setpoint[held])
        np.testing.assert_array_equal(controller.setpoint, setpoint)


def test_a_setpoint_is_refused_only_beyond_what_the_fit_can_tell(lags):
    weighted, unweighted = (qpilot.learn_lqr(0.1, *lags[1], Q, 1) for Q in (1, [0, 1]))
    weighted.controller([0.51, 0.25])
    unweighted.controller([0.8, 0.25])
    with pytest.raises(qpilot.InputError, match="NaN leaves an output free"):
        weighted.controller([0.8, 0.25])


def test_after_a_quiet_log_the_integral_action_still_keeps_pace():
    controller = TASKS["motor"].learn().controller([0, 0])
    assert controller.integral_time < 2 * controller.law.response_time * controller.dt
    assert controller.ms <= 2
