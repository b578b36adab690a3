import numpy as np
import pytest
from scipy import optimize, signal

import qpilot

STEPS, OMEGA = np.repeat([0.0, 10, -10, 0], [50, 300, 300, 300]), np.geomspace(1e-4, np.pi, 3000)
NOISE, REST = 0.1, (20.0, 40.0)


@pytest.fixture(scope="module")
def true(rig):
    return rig([-2], [400, 50, 1], 8)


@pytest.fixture(scope="module")
def log(true):
    return REST[0] + true.respond(STEPS, NOISE), REST[1] + STEPS


@pytest.fixture(scope="module")
def result(log):
    return qpilot.tune(1.0, *log, present=(-0.5, -0.01))


def pid_response(kp, ki, kd, tf):
    s = 1 - np.exp(-1j * OMEGA)
    return kp + ki / s + kd * s / (1 + tf * s)


def law_response(controller):
    A, B, C, D = controller.state_space()
    return -(C @ np.linalg.solve(np.exp(1j * OMEGA)[:, None, None] * np.eye(len(A)) - A, B) + D)[:, 0, 0]


def peak_and_noise(true, C):
    S = 1 / (1 + true.at(OMEGA) * C)
    return np.abs(S).max(), NOISE * np.sqrt(np.trapezoid(np.abs(C * S) ** 2, OMEGA) / np.pi) / np.ptp(STEPS)


def load_error(true, controller):
    controller.reset(REST[1])
    return np.abs(true.run(controller, 1500, 1.0, REST)[0] - REST[0]).sum()


def test_both_controllers_keep_the_limits_on_the_true_plant(true, result):
    pid = result.pid
    assert law_response(pid.controller()) == pytest.approx(pid_response(pid.kp, pid.ki, pid.kd, pid.tf))
    for name, controller in ("pid", pid.controller(REST[0])), ("controller", result.controller(REST[0])):
        peak, noise = peak_and_noise(true, law_response(controller))
        assert 1.6 < peak < 1.72
        assert 0.04 < noise < 0.055
        assert load_error(true, controller) == pytest.approx(result.scores[name].load_error, rel=0.03)
    assert result.scores["controller"].load_error < result.scores["pid"].load_error / 1.2


def test_the_pid_is_near_the_best_that_a_search_on_the_true_plant_finds(true, result):
    def cost(logarithms):
        kp, ki, kd, tf = np.exp(logarithms) * [-1, -1, -1, 1]
        s, lag = np.array([1, -1]), np.array([1 + tf, -tf])
        top = kp * np.convolve(s, lag) + ki * np.append(lag, 0) + kd * np.convolve(s, s)
        bottom = np.convolve(s, lag)
        closed = np.polynomial.polynomial.polyadd(np.convolve(true.a, bottom), np.convolve(true.b, top))
        error = np.abs(signal.lfilter(np.convolve(true.b, bottom), closed, np.ones(1500))).sum()
        peak, noise = peak_and_noise(true, pid_response(kp, ki, kd, tf))
        return np.log(error) + 20 * max(peak / 1.7 - 1, 0) + 20 * max(noise / 0.05 - 1, 0)

    best = optimize.minimize(cost, np.log([1, 0.03, 8, 2]), method="Nelder-Mead", options={"maxfev": 600})
    assert load_error(true, result.pid.controller(REST[0])) < 1.1 * np.exp(best.fun)


def test_a_setpoint_step_hardly_overshoots(true, result):
    controller = result.pid.controller(REST[0])
    controller.reset(REST[1])
    true.run(controller, 3, rest=REST)
    controller.setpoint = REST[0] + 1
    y, _ = true.run(controller, 600, rest=REST)
    assert 0 < result.pid.b < 1
    assert 0.999 < y[-1] - REST[0] <= y.max() - REST[0] < 1.035


def test_the_noise_of_a_filtered_sensor_counts_too(true):
    noise = signal.lfilter([0.1], [1, -0.9], np.random.default_rng(0).normal(0, 0.5, len(STEPS)))
    C = law_response(qpilot.tune(1.0, true.respond(STEPS) + noise, STEPS).controller())
    command = 0.05 / (1 - 0.9 * np.exp(-1j * OMEGA)) * C / (1 + true.at(OMEGA) * C)
    assert np.sqrt(np.trapezoid(np.abs(command) ** 2, OMEGA) / np.pi) / np.ptp(STEPS) < 0.06


def test_the_present_pid_is_scored_beside_them(true, result):
    assert result.scores["present"].ms == pytest.approx(
        peak_and_noise(true, pid_response(-0.5, -0.01, 0, 0))[0], rel=0.01
    )
    assert "unstable" in str(result.retune(present=(0.5, 0.01), pi=True))


def test_other_limits_and_a_pi_need_no_new_fit(true, result):
    pid = result.retune(1.3, pi=True).pid
    assert (pid.kd, pid.Td, pid.Kc, pid.Ti) == (0, 0, pid.kp, pid.kp / pid.ki)
    assert peak_and_noise(true, pid_response(pid.kp, pid.ki, 0, 0))[0] == pytest.approx(1.3, abs=0.02)
    assert peak_and_noise(true, law_response(result.controller(ms=1.4)))[0] == pytest.approx(1.4, abs=0.04)


@pytest.mark.parametrize(
    ("numerator", "denominator", "process", "resonances"),
    [
        ([3], [60, 1], (3, 120, 40, False), []),
        ([0.01], [15, 1, 0], (0.005, 30, 40, True), []),
        ([2], np.polymul([40, 1], [36, 1.2, 1]), None, [(1 / (24 * np.pi), 0.1)]),
    ],
)
def test_the_process_in_words(rig, numerator, denominator, process, resonances):
    result = qpilot.tune(2.0, rig(numerator, denominator, 20).respond(STEPS, 0.02), STEPS)
    if process:
        assert tuple(vars(result.process).values()) == pytest.approx(process, rel=0.03)
    assert [(each.frequency, each.damping) for each in result.resonances] == [
        pytest.approx(each, rel=0.03) for each in resonances
    ]


def two_by_two(rig, gains):
    paths = [
        [rig([gain], [20 + 5 * i + 3 * j, 1], 2) for j, gain in enumerate(row)] for i, row in enumerate(gains)
    ]
    u = np.column_stack([np.repeat([0, 1, 0.0], [20, 150, 330]), np.repeat([0, 1, 0.0], [270, 130, 100])])
    y = np.column_stack([a.respond(u[:, 0], 0.005, i) + b.respond(u[:, 1]) for i, (a, b) in enumerate(paths)])
    return paths, qpilot.tune(1.0, y, u, pi=True)


def held(paths, controller, steps=1500):
    """The last y and u."""
    states = [[np.zeros(len(path.b) - 1) for path in row] for row in paths]
    for _ in range(steps):
        u = controller.step(y := np.array([sum(state[0] for state in row) for row in states]))
        states = [
            [signal.lfilter(path.b, path.a, [u[j]], zi=states[i][j])[1] for j, path in enumerate(row)]
            for i, row in enumerate(paths)
        ]
    return y, u


def test_two_loops_are_paired_by_their_relative_gains(rig):
    paths, result = two_by_two(rig, [[0.3, 1], [-2, 0.4]])
    assert result.pid is None
    assert [(each.input, each.output) for each in result.pids] == [(0, 1), (1, 0)]
    for controller in result.controller((0.5, -0.5)), result.pid_controller((0.5, -0.5)):
        assert held(paths, controller, 600)[0] == pytest.approx([0.5, -0.5], abs=1e-3)
    assert held(paths, result.controller((np.nan, 0.3)), 600)[0][1] == pytest.approx(0.3, abs=1e-3)


def test_an_unstable_plant_is_held_where_no_pid_is_asked_too_much():
    rng, y, u, x = np.random.default_rng(0), np.zeros(2000), np.zeros(2000), 0.0
    for k, probe in enumerate(np.repeat(rng.uniform(-1, 1, 500), 4)):
        y[k] = x + 0.01 * rng.standard_normal()
        u[k] = probe - 2 * y[k]
        x += 0.1 * (x + u[k - 3])
    result = qpilot.tune(1.0, y, u)
    assert result.process is None
    assert "allow no controller" in result.verdict
    controller, x, sent = result.controller(0.2), 0.0, [0.0] * 3
    for _ in range(1500):
        sent.append(controller.step(x)[0])
        x += 0.1 * (x + sent.pop(0))
    assert x == pytest.approx(0.2, abs=1e-3)


def test_from_a_file_to_json_a_report_and_new_limits(log, result, cli, tmp_path):
    file, saved, page = tmp_path / "log.csv", tmp_path / "result.npz", tmp_path / "page.html"
    np.savetxt(file, np.column_stack(log), delimiter=",", header="<T>,valve", comments="")
    columns = ("--outputs", "<T>", "--inputs", "valve", "--dt", 1, "--present", "-0.5,-0.01")
    figures = cli("tune", file, *columns, "--validate", file, "--out", saved, "--report", page, "--json").json
    assert [figures["pid"][key] for key in ("kp", "ki", "kd", "tf", "b")] == pytest.approx(
        list(vars(result.pids[0]).values())[:5], rel=1e-3
    )
    assert figures["process"]["gain"] == pytest.approx(-2, rel=0.01)
    assert (figures["status"], figures["feedforward"]) == ("ok", None)
    assert figures["validation"]["<T>"] > 0.99
    html = page.read_text("utf-8")
    assert all(
        part in html for part in ("Present PID", "Frequency response", "Bandwidth", "Residuals", "&lt;T&gt;")
    )

    loaded = qpilot.load(saved)
    assert loaded.summary()["pid"] == figures["pid"]
    assert loaded.controller(25).step(20.0) == pytest.approx(result.controller(25).step(20.0), rel=1e-3)
    assert cli("tune", saved, "--pi", "--json").json["pid"]["kd"] == 0


def test_the_held_out_rows_hold_the_last_step_and_are_predicted(result):
    excerpt = result.identified.excerpt
    held_out = ~np.isnan(excerpt.forecast[:, 0])
    assert np.ptp(excerpt.u[held_out]) == 10
    assert np.std((excerpt.y - excerpt.forecast)[held_out]) == pytest.approx(NOISE, rel=0.15)
    assert np.nanstd(excerpt.residuals) == pytest.approx(NOISE, rel=0.15)


def test_the_plot_is_in_the_logs_units_and_within_its_limits(result):
    new_setpoint, _, *commands = result.plot().axes
    assert new_setpoint.lines[0].get_ydata()[0] == pytest.approx(REST[0], abs=0.05)
    assert all(
        30 <= line.get_ydata().min() <= line.get_ydata().max() <= 50
        for axes in commands
        for line in axes.lines
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ms": 1}, "above 1"),
        ({"ms": np.nan}, "ms"),
        ({"command_noise": 0}, "command_noise"),
        ({"command_noise": 5}, "share"),
        ({"present": (1,)}, "kp and ki"),
        ({"present": (1, 1, 1, -1)}, "not negative"),
    ],
)
def test_bad_settings_are_named(log, settings, cause):
    with pytest.raises(qpilot.InputError, match=cause):
        qpilot.tune(1.0, *log, **settings)


def test_a_plant_that_falls_back_is_refused(rig):
    with pytest.raises(qpilot.NotLearned, match="fall back"):
        qpilot.tune(1.0, rig([20, 0], [40, 22, 1]).respond(STEPS, NOISE), STEPS)


def test_an_input_with_no_effect_is_left_alone(true):
    idle = np.arange(len(STEPS)) > 500
    result = qpilot.tune(1.0, true.respond(STEPS, NOISE), np.column_stack([STEPS, idle]))
    assert result.scores["controller"].ms_bound < 1.72


def test_a_log_with_no_effect_is_refused():
    with pytest.raises(qpilot.NotLearned, match="no effect"):
        qpilot.tune(1.0, np.random.default_rng(0).standard_normal(len(STEPS)), STEPS)


@pytest.mark.parametrize("name", ["tclab_mimo_1s.txt", "tclab_mimo_3s.txt"])
def test_the_real_heater_logs_get_a_controller_and_a_pid_for_each_heater(data, cli, name):
    figures = cli(
        "tune", data / "logs" / name, "--outputs", "4,5", "--inputs", "2,3", "--time", 1, "--pi", "--json"
    ).json
    assert figures["status"] == "ok"
    assert [(pid["output"], pid["kp"] > 0) for pid in figures["pids"]] == [
        (each, True) for each in figures["outputs"]
    ]
