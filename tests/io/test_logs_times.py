import pytest

from qpilot import InputError, read_log


@pytest.fixture
def times(tmp_path):
    def times(cells, name="time", unit=None, below=None):
        rows = [f"{name};x", *[f"{below};V"] * bool(below), *(f"{cell};1" for cell in cells)]
        (path := tmp_path / "log.csv").write_text("\n".join(rows) + "\n", "utf-8")
        return read_log(path, ["x"], "1", unit).times.tolist()

    return times


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        *[(name, 3) for name in ("t", "Time (sec)", "timestamp", "time_of_day", "t_d")],
        *[(name, 0.003) for name in ("Time (ms)", "t_ms", "millis", "millis()", "timeMs", "t/ms", "t [mS]")],
        *[(name, 3e-6) for name in ("Time [µs]", "micros", "t_us")],
        ("Time in minutes", 180),
        ("t (h)", 10800),
    ],
)
def test_the_header_gives_the_unit(times, name, seconds):
    assert times([0, 3], name) == [0, seconds]


def test_a_unit_row_gives_the_unit_and_the_caller_overrules_it(times):
    assert times([0, 3], below="ms") == [0, 0.003]
    assert times([0, 3], below="ms", unit="minutes") == [0, 180]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1700000000.000000001", "1700000000.000001001"], 1e-6),
        (["1700000000000", "1700000000020"], 0.02),
        (["1700000000000000001", "1700000000000001001"], 1e-6),
        (["2024-03-01T10:00:00.000000001Z", "2024-03-01T10:00:00.000001001Z"], 1e-6),
        (["2024-03-31 01:59:59+01:00", "2024-03-31 03:00:00+02:00"], 1),
        (["2024-03-01 10:00:00-03:30", "2024-03-01 13:30:01Z"], 1),
        (["01/02/2024 23:59:59", "02/02/2024 00:00:01"], 2),
        (["01/02/2024 11:59:59 PM", "01/03/2024 12:00:01 AM"], 2),
        (["31.12.23 23:59", "01.01.24 00:01"], 120),
        (["29-Feb-2024 23:59:59,5", "01-Mar-2024 00:00:00,0"], 0.5),
        (["2024-02-28", "2024-03-01"], 2 * 86400),
        (["23:59:59.75", "00:00:00.25"], 0.5),
        (["10:00:00:100", "10:00:00:350"], 0.25),
        (["59:59.9", "00:00.1"], 0.2),
        (["23:59:59", "24:00:01"], 2),
        (["10:00:01", "10:00:00"], -1),
    ],
)
def test_stamps_count_from_the_first_row(times, cells, expected):
    assert times(cells) == [0, expected]


def test_a_clock_in_two_parts_takes_its_meaning_from_the_unit(times):
    assert times(["12:30", "12:31"], unit="s") == [0, 1]
    assert times(["12:30", "12:31"], unit="min") == [0, 60]
    assert times(["12:30", "12:31"], "t (mm:ss)") == [0, 1]


@pytest.mark.parametrize(
    ("cells", "name", "message"),
    [
        (["12:30", "12:31"], "t", "minutes or in seconds"),
        (["01/01/2024", "02/01/2024"], "t", "day or the month first"),
        (["2024-13-45 10:00", "2024-13-45 10:01"], "t", "fit no one form"),
        (["2024-01-01 10:00:00", "10:00:01"], "t", "some have none"),
        (["10:00:00", "17", "10:00:02"], "t", "Line 3.*not a time like"),
        (["45352.41667", "45352.41668"], "t", "counted in days"),
        ([0, 1], "t (ticks)", "unclear"),
        ([0, 1], "t (10 ms)", "unclear"),
        (["", ""], "t", "holds no times"),
    ],
)
def test_doubtful_times_are_refused(times, cells, name, message):
    with pytest.raises(InputError, match=message):
        times(cells, name)


def test_an_unknown_unit_gets_the_choices(times):
    with pytest.raises(InputError, match="ns, us, ms, s, min, h, d"):
        times([0, 1], unit="m")
