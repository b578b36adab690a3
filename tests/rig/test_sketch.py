"""The sketch of examples/Rig, on an Uno in simavr. `make firmware` installs what these need."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import toolchains

pytestmark = pytest.mark.skipif(
    not toolchains.HAS_WIRED_UNO, reason="there is no simulated Uno; see `make firmware`"
)

SKETCH = Path(__file__).parents[2] / "examples" / "Rig" / "Rig.ino"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sketch")
    return toolchains.built_for_an_uno(SKETCH, folder, folder / "build")[0]


@pytest.fixture
def uno(program, tmp_path):
    board = toolchains.WiredUno(program, tmp_path)
    assert board.line(0) == b"\r\n"
    return board


def test_it_keeps_its_period_and_goes_safe_when_the_host_is_silent(uno):
    assert uno.line(2500) == b"1,2.4976,0.0000\r\n"
    began = uno.seconds()
    uno.send(b"1,7\n")
    inputs, duties = zip(
        *[(float(uno.line(2500).split(b",")[2]), uno.duty()) for _ in range(50)], strict=True
    )
    assert inputs == (5,) * 10 + (0,) * 40
    assert duties == (255,) * 9 + (0,) * 41
    assert uno.seconds() - began == pytest.approx(1, abs=0.001)  # of the simulated clock


def test_it_obeys_only_a_whole_answer_to_a_recent_sample(uno):
    uno.line(0)
    for answer in (
        b"1\n",
        b"1,\n",
        b"1,2,3\n",
        b"1,2x\n",
        b"1,nan\n",
        b"77,2\n",
        b",2\n",
        b"1,2" + b"0" * 50 + b"\n",
    ):
        uno.send(answer)
        assert uno.line(0).endswith(b",0.0000\r\n"), answer
    uno.send(b"9,2\r\n")
    assert (uno.line(0), uno.duty()) == (b"10,0.0000,2.0000\r\n", 102)


def test_probe_record_tune_and_run_hold_a_filter_that_is_wired_to_it(uno, attach, cli, tmp_path, monkeypatch):
    """Pin 9 drives A0 through lags of 0.4 s and 0.1 s. The board's time stands while the host answers."""

    def script(wire):
        rng, first, second = np.random.default_rng(0), 0.0, 0.0
        while True:
            line = uno.line(round(1000 * max(second + rng.normal(0, 0.003), 0)))
            first += (1 - np.exp(-0.02 / 0.4)) * (0.8 * 5 * uno.duty() / 255 - first)
            second += (1 - np.exp(-0.02 / 0.1)) * (first - second)
            volts.append(second)
            wire.ask(line, int(line.split(b",")[0]), again=True)
            uno.send(wire.last + b"\n")

    monkeypatch.chdir(tmp_path)
    volts, port = [], attach(script).port
    patient = ("--timeout", "120", "--json")
    cli("probe", "--inputs", "u", "--range", "0:5", "--dt", "0.02", "--duration", "12", "--out", "probe.csv")
    recorded = cli("record", port, "--outputs", "v", "--probe", "probe.csv", "--out", "log.csv", *patient)
    assert (recorded.status, recorded.json["rows"], any(recorded.json["faults"].values())) == (0, 600, False)

    tuned = cli(
        "tune", "log.csv", "--outputs", "v", "--inputs", "u", "--time", "time", "--out", "v.npz", "--json"
    )
    assert tuned.json["process"]["gain"] == pytest.approx(0.8, rel=0.02)

    ran = cli("run", "v.npz", port, "--setpoint", "3", "--duration", "4", *patient)
    assert (ran.status, any(ran.json["faults"].values())) == (0, False)
    assert np.abs(np.array(volts[-100:-5]) - 3).max() < 0.02
