"""`qpilot record`, and with it all that can go wrong on a line."""

import errno
import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import serial

PROBE = 1 + np.arange(40) * 7 % 11 + 0.25  # no two rows in a row are alike
PATIENT = ("--timeout", "120")


@pytest.fixture(autouse=True)
def probe_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("probe.csv").write_text("time,u\n" + "".join(f"{k / 10},{u}\n" for k, u in enumerate(PROBE)))


def words(port):
    return "record", port, "--outputs", "y", "--probe", "probe.csv", "--out", "log.csv", "--json", *PATIENT


@pytest.fixture
def record(cli):
    def run(plant, *flags):
        done = cli(*words(plant.wire.port), *flags)
        plant.wire.end()
        return done

    return run


def logged():
    """The ticks, and the rows of y and u."""
    table = np.loadtxt("log.csv", delimiter=",", skiprows=1, ndmin=2)
    return np.rint(table[:, 0] * 10).astype(int).tolist(), table[:, 1:]


def assert_true(plant, first=0):
    """Every row is what the plant did."""
    ticks, rows = logged()
    assert rows == pytest.approx(np.array([plant.history[first + k] for k in ticks]), abs=1e-6)


def faults(done):
    return {kind: count for kind, count in done.json["faults"].items() if count}


@pytest.mark.parametrize("first", [0, -7, 4_000_000_123])
def test_each_row_holds_a_reading_and_the_input_that_followed_it(lag, record, first):
    done = record(plant := lag(k=first, safe=0.5))
    assert (done.status, faults(done), done.json["safe"]) == (0, {}, [0.5])
    assert Path("log.csv").read_text().startswith("time,y,u\n0,0,1.25\n0.1,0.125,8.25\n")
    assert logged()[1][:, 1].tolist() == PROBE.tolist()
    assert_true(plant, first)
    assert plant.wire.last == b"%d,0.5" % (first + 40)


def test_the_log_has_the_inputs_that_acted(lag, record):
    done = record(plant := lag(high=5.25))
    assert faults(done) == {"altered": (PROBE > 5.25).sum()}
    assert_true(plant)


def test_a_device_that_drops_the_fraction_has_cut_no_line(lag, record):
    def script(plant):
        while True:
            line = f"{plant.k},{plant.y:.6f},{plant.u:.0f}\n"
            plant.u = int(plant.wire.ask(line, plant.k, again=not plant.history)[0])
            plant.pass_time()

    Path("probe.csv").write_text("time,u\n" + "".join(f"{k / 10},{k * 0.45}\n" for k in range(40)))
    assert faults(record(plant := lag(script))) == {}
    assert logged()[1][:, 1].tolist() == [plant.history[k][1] for k in range(40)]


@pytest.mark.parametrize(
    "noise", [b"\xfe\x00\x80ets Jun  8\r\nrst:0x1,boot:0x13\r\n", b"1,2\n", b"x" * 3000 + b"\r"]
)
def test_boot_noise_is_skipped_and_told(lag, record, noise):
    def script(plant):
        plant.u = plant.wire.ask(noise + plant.line.encode(), 0, again=True)[0]
        plant.pass_time()

    done = record(plant := lag(script))
    assert set(faults(done)) == {"noise"}
    assert "Skipped" in done.err
    assert logged()[0] == list(range(40))
    assert_true(plant)


def test_a_first_line_that_lost_its_start_does_not_set_the_clock(lag, record):
    def script(plant):
        plant.wire.ask(plant.unheard()[2:], 17, again=True)

    done = record(plant := lag(script, k=5017))
    assert set(faults(done)) == {"noise"}
    assert logged()[0] == list(range(40))
    assert_true(plant, 5018)


@pytest.mark.parametrize("cut", range(1, len("110,3.456789,9.2500")))
@pytest.mark.parametrize("damage", ["start", "end", "merged"])
def test_a_line_that_is_cut_anywhere_puts_nothing_false_in_the_log(lag, record, damage, cut):
    def script(plant):
        plant.run(10)
        line = plant.unheard()
        plant.wire.say({"start": line[cut:], "end": line[:cut] + "\n", "merged": line[:cut]}[damage])
        if damage == "merged":
            plant.wire.say(plant.unheard())

    done = record(plant := lag(script, k=100))
    assert done.status == 0
    assert faults(done)  # at the least, the device did not hear an answer
    assert set(logged()[0]) >= set(range(40)) - {10, 11}
    assert_true(plant, 100)


@pytest.mark.parametrize("missed", [1, 3, 25])
def test_missed_samples_leave_their_time_empty(lag, record, missed):
    def script(plant):
        plant.run(10)
        for _ in range(missed):
            plant.pass_time()

    done = record(plant := lag(script))
    assert faults(done) == {"missed": missed}
    assert f"Missed {missed} sample" in done.err
    assert logged()[0] == [*range(10), *range(10 + missed, 40)]
    assert_true(plant)
    assert plant.history[39][1] == PROBE[39]


def test_an_input_that_changed_during_a_gap_is_unknown(lag, record):
    def script(plant):
        plant.run(10)
        for k in range(10):
            plant.u *= k < 5  # the device goes to its safe input
            plant.pass_time()

    record(plant := lag(script))
    assert np.isnan(logged()[1][:, 1]).nonzero()[0].tolist() == [9]
    assert plant.history[20][1] == 0  # the first line after the gap might have been a damaged one


def test_a_counter_may_wrap_around(lag, record):
    def script(plant):
        plant.run(6)
        plant.k = 0

    assert faults(record(lag(script, k=2**16 - 6))) == {}
    assert logged()[0] == list(range(40))


@pytest.mark.parametrize("anew", [0, 10**7])
def test_after_a_restart_the_probe_goes_on_and_no_learner_joins_the_two_sides(lag, record, anew):
    def script(plant):
        plant.run(15)
        plant.k, plant.y, plant.u = anew, -3.0, 0.0
        plant.run(1, before="31,0.2\n\x00booting\n")

    done = record(lag(script, k=200))
    ticks, rows = logged()
    assert (done.status, done.json["faults"]["restarts"], done.json["faults"]["missed"]) == (0, 1, 0)
    assert "restarted" in done.err
    assert ticks == [*range(15), *range(35, 60)]
    assert rows[15].tolist() == [-3, 0]
    assert rows[16:, 1].tolist() == PROBE[16:].tolist()


def test_a_host_that_falls_behind_answers_the_newest_line_and_says_so(lag, record):
    def script(plant):
        plant.run(10)
        plant.run(1, before="".join(plant.unheard() for _ in range(3)))

    done = record(plant := lag(script))
    assert faults(done) == {"unanswered": 3}
    assert "could not keep the period" in done.err
    assert not {10, 11, 12} & set(plant.wire.answers)
    assert logged()[0] == list(range(40))
    assert_true(plant)


def test_answers_that_act_a_period_late_are_told(lag, record):
    def script(plant):
        waiting = 0.0
        while True:
            plant.u, waiting = waiting, plant.wire.ask(plant.line, plant.k, again=not plant.history)[0]
            plant.pass_time()

    done = record(plant := lag(script))
    assert done.json["faults"]["late"] >= 35
    assert "came too late" in done.err
    assert_true(plant)


def test_a_pulled_cable_keeps_the_rows_and_an_earlier_log(lag, record):
    def script(plant):
        plant.run(12)
        plant.wire.unplug()
        raise EOFError

    Path("log.csv").write_text("earlier")
    done = record(plant := lag(script))
    assert (done.status, done.json["rows"], done.json["safe"]) == (3, 12, None)
    assert "connection" in done.json["cause"]
    assert_true(plant)
    assert Path("log.earlier.csv").read_text() == "earlier"

    assert record(lag()).status == 0
    assert sorted(map(str, Path().glob("log*"))) == ["log.csv", "log.earlier.csv"]


def test_a_device_that_falls_silent_ends_the_run(lag, record, monkeypatch):
    def script(plant):
        plant.run(5)
        has_ended.set()
        raise EOFError

    has_ended, seconds = threading.Event(), iter(range(0, 10**9, 30))
    monkeypatch.setattr("qpilot._rig.host.monotonic", lambda: next(seconds) if has_ended.is_set() else 0)
    done = record(lag(script))
    assert (done.status, done.json["rows"]) == (3, 5)
    assert "sent no sample for 120 s" in done.json["cause"]


def test_a_reading_that_stays_beyond_its_trip_ends_the_run(lag, record):
    def script(plant):
        plant.run(2)
        plant.y, y = 99, plant.y  # a glitch
        plant.run(1)
        plant.y = y

    done = record(plant := lag(script), "--trip", "-inf:4", "--safe", "-1")
    first = next(k for k, (y, _) in plant.history.items() if k > 2 and y > 4)
    assert done.status == 3
    assert "outside --trip" in done.json["cause"]
    assert plant.wire.last == b"%d,-1" % (first + 1)


def test_an_error_leaves_the_inputs_safe(lag, record, monkeypatch):
    monkeypatch.setattr(
        "qpilot._rig.drivers.Probe.command", lambda _, tick, *rest: np.array([60 / (5 - tick)])
    )
    done = record(plant := lag(safe=2.0))
    assert (done.status, plant.wire.last) == (3, b"5,2")
    assert "ZeroDivisionError" in done.json["cause"]
    assert_true(plant)


def test_a_full_disk_leaves_the_inputs_safe(lag, record, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("qpilot._rig.log.Log._start", lambda *_: Full())
    done = record(plant := lag(safe=2.0))
    assert (done.status, plant.wire.last.split(b",")[1]) == (3, b"2")
    assert "No space left" in done.json["cause"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_loses_no_row(lag, number):
    def script(plant):
        plant.run(12)
        os.kill(host.pid, number)

    plant = lag(script, safe=0.5)
    command = [sys.executable, "-m", "qpilot", *words(plant.wire.port)]
    host = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    host.wait()
    plant.wire.end()
    assert logged()[0][:10] == list(range(10))
    assert_true(plant)
    if number != signal.SIGKILL:
        assert (host.returncode, plant.wire.last.split(b",")[1]) == (130, b"0.5")


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        (b"", "It sent nothing"),
        (b"\xf8\x80\x00", "wrong --baud"),
        (b"T=20.5\n", "'T=20.5', where a line should be k,y,u"),
        (b"1,2,3,4\n" * 10, "have 4 numbers"),
        (b"2,3,4\n" + b"1,2,3,4\n" * 10, "have 4 numbers"),
    ],
)
def test_a_device_that_speaks_otherwise_is_refused_and_no_log_is_touched(cli, monkeypatch, sent, told):
    def opened(*arguments, **settings):
        port = open_url(*arguments, **settings)
        port.write(sent)
        return port

    open_url, seconds = serial.serial_for_url, iter(range(0, 10**9, 30))
    monkeypatch.setattr(serial, "serial_for_url", opened)
    monkeypatch.setattr("qpilot._rig.host.monotonic", lambda: next(seconds))
    Path("log.csv").write_text("earlier")
    done = cli(*words("loop://"))
    assert (done.status, Path("log.csv").read_text()) == (2, "earlier")
    assert told in done.err


def test_a_port_that_is_missing_or_in_use_is_refused(cli, attach):
    assert "no such port" in cli(*words("absent")).err
    assert "is a file" in cli(*words(__file__)).err
    port = attach(lambda wire: None).port
    with serial.Serial(port, exclusive=True):
        assert "Close the program" in cli(*words(port)).err


def test_a_probe_may_list_only_its_steps(lag, record):
    Path("probe.csv").write_text("Bump test\nu;Time (ms)\n1;0\n2,5;300\n2,5;700\n")
    assert "--dt" in record(lag(lambda plant: plant.wire.ask("", 0))).err
    assert record(lag(), "--dt", "0.1").status == 0
    assert logged()[1][:, 1].tolist() == [1] * 3 + [2.5] * 5


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("0,1\n1,2\n", "needs a header"),
        ("time,u\n0,1\n1,\n2,3\n", "row 2 needs"),
        ("time,u\n0,1\n", "--dt"),
        ("time,y\n0,1\n1,2\n", "name of its own"),
    ],
)
def test_a_bad_probe_is_refused_before_the_port_is_opened(cli, text, told):
    Path("probe.csv").write_text(text)
    done = cli(*words("absent"))
    assert done.status == 2
    assert told in done.err
