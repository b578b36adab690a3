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


@pytest.mark.parametrize("first", [46000, 46000.375, 739983])
@pytest.mark.parametrize("seconds", [1, 79, 120, 300, 307, 900, 3600, 21600, 86400])
@pytest.mark.parametrize("decimals", [5, 10])
def test_serial_dates_are_never_taken_for_seconds(times, first, seconds, decimals):
    cells = [f"{first + k * seconds / 86400:.{decimals}f}" for k in range(30)]
    with pytest.raises(InputError, match="counted in days"):
        times(cells)
    assert times(cells, unit="d")[-1] == pytest.approx(86400 * first + 29 * seconds, abs=1, rel=0)


@pytest.mark.parametrize("step", [0.001, 0.005, 0.01, 0.013, 0.02, 0.1, 2, 60])
def test_seconds_of_the_day_are_still_seconds(times, step):
    assert times([f"{46000 + k * step:.6f}" for k in range(30)])[1] == pytest.approx(46000 + step, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("micros", lambda count: count % 2**32),
        ("micros", lambda count: (count % 2**32) - 2**31),
        ("t_ms", lambda count: f"{count % 2**32 / 1e3:.4f}"),
        ("t", lambda count: f"{count % 2**32 / 1e6:.6f}"),
    ],
)
def test_a_32_bit_clock_rolls_over(times, name, spelled):
    read = times([spelled(2**32 - 25_000 + 10_000 * k) for k in range(6)], name)
    assert [t - read[0] for t in read] == pytest.approx([0.01 * k for k in range(6)])


def test_a_reset_is_no_rollover_and_a_counter_needs_its_unit(times):
    assert times([4270, 4280, 4290, 0, 10]) == [4270, 4280, 4290, 0, 10]
    assert times([3 * 10**9, 3 * 10**9 + 10, 0, 10], "micros")[2] == -3000
    with pytest.raises(InputError, match="32-bit counter"):
        times([2**32 - 15, 2**32 - 5, 5])
