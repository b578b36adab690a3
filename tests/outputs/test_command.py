import numpy as np

import qpilot


def test_from_a_log_to_json_a_report_and_new_weights(log, result, cli, tmp_path):
    file, saved, page = tmp_path / "log.csv", tmp_path / "result.npz", tmp_path / "page.html"
    np.savetxt(file, np.hstack(log[:2]), delimiter=",", header="a,<b>,p,q", comments="")
    columns = ("--outputs", "a,<b>", "--inputs", "p,q", "--dt", 0.1)
    figures = cli("lqr", file, *columns, "--validate", file, "--out", saved, "--report", page, "--json").json
    assert figures["status"] == "ok"
    assert (figures["dt"], figures["history"]) == (0.1, result.history)
    np.testing.assert_allclose(figures["y_op"], result.y_op, atol=1e-6)
    assert figures["validation"]["<b>"] > 0.9
    html = page.read_text()
    assert all(part in html for part in ("held-out", "Poles", "Margins", "Step response", "&lt;b&gt;"))

    assert cli("lqr", saved, "--q", 10, "--out", tmp_path / "retuned.npz").status == 0
    y = log[0][0]
    expected = result.retune(10, 1).controller().step(y)
    np.testing.assert_allclose(
        qpilot.load(tmp_path / "retuned.npz").controller().step(y), expected, atol=1e-5
    )


def test_the_plot_shows_both_steps(result):
    assert [axes.get_title("left") for axes in result.plot().axes[:2]] == ["New setpoint", "Constant load"]


def test_the_real_heater_log_gives_a_controller_for_two_setpoints(data, cli, tmp_path):
    file, saved = data / "logs" / "tclab_mimo_1s.txt", tmp_path / "result.npz"
    assert cli("lqr", file, "--outputs", "4,5", "--inputs", "2,3", "--time", 1, "--out", saved).status == 0
    first_command = qpilot.load(saved).controller((50, 35), (0, 100)).step((21, 21))
    assert first_command[0] > first_command[1] > 0
