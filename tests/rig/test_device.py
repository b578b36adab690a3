"""The simulated device. The tutorial's test takes it from a probe to a tuned controller."""

import json
from pathlib import Path

import numpy as np
import pytest

from qpilot._rig.simulated.device import PATIENCE, Device
from qpilot._rig.simulated.plants import Cart, Heater


def test_a_plant_file_is_served_on_a_socket_with_lines_lost(device, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.json").write_text(json.dumps({"A": [[0.5]], "B": [[2]], "Ts": 0.1}))
    port = device("plant.json", "--port", "socket://127.0.0.1:0", "--fast", "--loss", "0.05")
    cli("probe", "--inputs", "u", "--range", "-1:1", "--dt", "0.1", "--duration", "20", "--out", "probe.csv")
    flags = ("--probe", "probe.csv", "--out", "log.csv", "--timeout", "120", "--json")
    done = cli("record", port, "--outputs", "x", *flags)
    t, x, u = np.loadtxt("log.csv", delimiter=",", skiprows=1).T
    follows = np.diff(t) < 0.15
    assert done.json["faults"]["missed"] == 200 - len(t) > 0
    assert x[1:][follows] == pytest.approx((0.5 * x + 2 * u)[:-1][follows], abs=1e-5)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (("oven",), "not heater, cart or engine"),
        (("--port", "loop://"), "this computer alone"),
        (("--port", __file__), "File exists"),
        (("--loss", "1"), "below 1"),
    ],
)
def test_a_device_that_cannot_start_says_why(cli, words, told):
    done = cli("device", *words)
    assert done.status == 2
    assert told in done.err


class Host:
    """It answers the first lines, and then no more. Waiting takes no time of the computer's."""

    def __init__(self, monkeypatch, *answers):
        self.lines, self._answers, self._now = [], list(answers), 0.0
        monkeypatch.setattr("qpilot._rig.simulated.device.monotonic", lambda: self._now)

    def send(self, data):
        self.lines.append(data.decode().strip().split(","))

    def receive(self, seconds):
        self._now += seconds + 1e-9
        return self._answers.pop(0) if self._answers else b""


def served(plant, host, lines):
    told = []
    Device(plant, host, False, 0, np.random.default_rng(0)).serve(
        told.append, lambda: len(host.lines) < lines
    )
    return told


def test_it_limits_its_inputs_ignores_bad_answers_and_goes_safe_in_silence(monkeypatch):
    host = Host(monkeypatch, b"0,150,30\n", b"1,5\n", b"99,5,5\n", b"3,nan,5\n")
    served(Heater(None, 0, np.random.default_rng(0)), host, 20)
    inputs = [line[3:] for line in host.lines[1:]]
    assert inputs == [["0", "0"]] + [["100", "30"]] * PATIENCE + [["0", "0"]] * (18 - PATIENCE)


def test_the_pole_is_held_until_the_first_answer_and_a_fall_restarts_the_device(monkeypatch):
    host = Host(monkeypatch, *[b""] * 50, b"50,0\n")
    assert len(served(Cart(None, 0, np.random.default_rng(0), False), host, 200)) == 1
    angles = [float(line[2]) for line in host.lines if len(line) == 4]
    assert len(set(angles[:51])) == 1
    assert max(angles) > 0.5
    assert angles[-1] == angles[0]
