import numpy as np
import pytest

import qpilot
from benchmarks.plants import Plant

NOISE = np.random.default_rng(0).standard_normal((3000, 2))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda y, u: (y[:40], u[:40]), "Too few rows"),
        (lambda y, u: (np.split(y, 300), np.split(u, 300)), "Too few rows follow one another"),
        (lambda y, u: (y, u * [1, 0]), "u2 never moves"),
        (lambda y, u: (y, u[:, [0, 0]]), "always move together"),
        (lambda y, u: (NOISE, u), "no effect on the outputs"),
        (lambda y, u: (y, np.cbrt(u)), "far from linear"),
    ],
)
def test_the_cause_is_named(log, spoil, cause):
    with pytest.raises(qpilot.NotLearned, match=cause):
        qpilot.learn_output_lqr(1.0, *spoil(*log[:2]), 1, 1)


def under_pd_control(probe):
    F, G, _ = Plant("pendulum", np.array([[0, 1], [4, -0.2]]), np.array([[0], [1.0]])).sampled(0.02)
    x, y, u = np.zeros(2), np.zeros(3000), np.zeros(3000)
    for k, (sensor, push) in enumerate(NOISE):
        y[k] = x[0] + 1e-3 * sensor
        u[k] = probe * (np.sin(k / 4) + np.sin(k / 10) + np.sin(k / 37)) - 20 * y[k] - 250 * (y[k] - y[k - 1])
        x = F @ x + G[:, 0] * (u[k] + push)
    return y.round(4), u.round(3)


def test_feedback_needs_a_probe_and_a_smooth_one_will_do():
    with pytest.raises(qpilot.NotLearned, match="under feedback with little or no probe"):
        qpilot.learn_output_lqr(0.02, *under_pd_control(probe=0), 100, 1)
    model = qpilot.learn_output_lqr(0.02, *under_pd_control(probe=1), 100, 1).model
    assert np.log(np.abs(np.linalg.eigvals(model.F)).max()) / 0.02 == pytest.approx(1.9, rel=0.2)


def test_a_bound_above_the_limit_is_refused_with_the_doubtful_result(result):
    with pytest.raises(qpilot.NotLearned, match="above the limit") as refusal:
        result.retune(1, 1, max_excess=1e-6)
    assert refusal.value.result.status == "doubtful"


def test_bad_arguments_are_input_errors(log):
    with pytest.raises(qpilot.InputError, match="Q has shape"):
        qpilot.learn_output_lqr(1.0, *log[:2], np.eye(4), 1)
    with pytest.raises(qpilot.InputError, match="the limit is 24"):
        qpilot.learn_output_lqr(1.0, np.tile(log[0], 12), log[1], 1, 1)


def test_the_swinging_pendulum_is_far_from_linear(data, cli):
    file = data / "logs" / "dfki_pendulum.csv"
    done = cli("lqr", file, "--outputs", "position", "--inputs", "torque", "--time", "time")
    assert done.status == 3
    assert "far from linear" in done.err
