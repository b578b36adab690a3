"""Logs in long form, and columns that were logged at different times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qpilot import InputError, read_log

T = np.arange(400) / 10
WIDE = pd.DataFrame({"time": T, "pos": np.sin(T).round(6), "vel": np.cos(T).round(6), "u": T // 2 % 3})
LONG = WIDE.melt("time", var_name="tag")
BY_TIME = LONG.sort_values("time", kind="stable")
COLUMNS = ["pos", "vel", "u"]


@pytest.fixture
def read(tmp_path):
    def read(frame, time="time", suffix=".csv", columns=COLUMNS, inputs=("u",), **options):
        path = tmp_path / f"log{suffix}"
        save = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[suffix]
        save(path, index=False, **options)
        return read_log(path, columns, time, inputs=inputs)

    return read


def table(log):
    return np.column_stack([log.times, log.values])


def dated(frame):
    return frame.assign(
        time=pd.Timestamp("2026-01-31 23:59:50") + pd.to_timedelta((1000 * frame.time).round(), "ms")
    )


FORMS = {
    "by tag": LONG,
    "by time": BY_TIME,
    "newest first": BY_TIME[::-1],
    "dates": dated(LONG),
    "other names": BY_TIME.rename(columns={"tag": "what", "value": "amount"})[["amount", "what", "time"]],
    "historian": pd.concat([BY_TIME, BY_TIME[:9].assign(tag="mode", value=np.nan)]).assign(
        quality="Good", id=7
    ),
    "on change": LONG[(LONG.tag != "u") | (LONG.value.diff() != 0)],
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("form", FORMS)
def test_long_form_gives_the_wide_table(read, form, suffix):
    assert_allclose(table(read(FORMS[form], suffix=suffix)), WIDE, atol=1e-9)


def test_long_form_in_a_sheet_with_decimal_commas_and_with_no_header(read):
    assert_array_equal(table(read(BY_TIME, suffix=".xlsx")), WIDE)
    assert_array_equal(table(read(BY_TIME, sep=";", decimal=",")), WIDE)
    assert_array_equal(table(read(BY_TIME, time=1, header=False)), WIDE)
    assert_array_equal(read(BY_TIME, time=None).values, WIDE[COLUMNS])


@pytest.mark.parametrize("pivoted", [False, True])
def test_stamps_of_one_pass_share_a_row(read, pivoted):
    late = BY_TIME.assign(time=BY_TIME.time + BY_TIME.tag.map({"pos": 0, "vel": 0.002, "u": 0.005}))
    frame = late.pivot(index="time", columns="tag", values="value").reset_index() if pivoted else late
    assert_array_equal(table(read(frame)), WIDE)


def test_a_sample_between_rows_is_moved_along_its_line(read):
    between = LONG.assign(time=LONG.time + 0.04 * (LONG.tag == "vel"))
    between.loc[between.tag == "vel", "value"] = np.cos(T + 0.04)
    assert_allclose(read(between).values[1:, 1], np.cos(T[1:]), atol=0.1**2 / 8)


def test_a_slow_input_is_held_and_a_slow_reading_is_not(read):
    slow = WIDE.assign(vel=WIDE.vel[::5], u=WIDE.u[::20])
    assert_array_equal(table(read(slow)), WIDE.assign(vel=slow.vel))
    assert_array_equal(read(slow, time=None).values, WIDE.assign(vel=slow.vel)[COLUMNS])
    assert_array_equal(table(read(slow, inputs=())), slow)


def test_a_fast_input_is_averaged_over_each_row(read):
    log = read(WIDE.assign(pos=WIDE.pos[::4], vel=WIDE.vel[::4], u=T))
    assert_allclose(table(log), WIDE[::4].assign(u=T[::4] + 0.15))


def test_an_input_whose_log_stops_is_not_held(read):
    assert_array_equal(read(WIDE.assign(u=WIDE.u[:100])).values[102:, 2], np.nan)


def test_a_missed_sample_costs_the_others_nothing(read):
    assert_array_equal(
        table(read(LONG.drop([7, 409]))), WIDE.assign(pos=WIDE.pos.drop(7), vel=WIDE.vel.drop(9))
    )


@pytest.mark.parametrize("start", [0, 1.7e9])
def test_a_time_column_for_each(read, start):
    frame = WIDE.assign(
        time=T + start, u=pd.Series(WIDE.u[20::20].to_numpy()), t_ms=pd.Series(1000 * (T[20::20] + start))
    )
    log = read(frame, "time,time,t_ms")
    assert_allclose(table(log), WIDE.assign(u=WIDE.u[20:]), atol=1e-6)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (LONG.replace("vel", "speed"), "no column 'vel'.*'tag' holds: 'pos', 'speed', 'u'"),
        (pd.concat([LONG, LONG]), "goes back from 39.9 to 0"),
        (LONG.assign(time=LONG.time // 1), "too coarse"),
        (LONG.assign(time=LONG.time + 99 * (LONG.tag == "u")), "no time in common"),
        (LONG.assign(oven=["A", "B"] * 600), "for each of 'A', 'B'"),
        (LONG.rename(columns={"value": "low"}).assign(high=1), "any of 'low', 'high'"),
    ],
)
def test_a_doubtful_long_log_is_refused(read, frame, message):
    with pytest.raises(InputError, match=message):
        read(frame)


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"quoting": 1}])
def test_long_form_is_the_same_in_blocks(read, monkeypatch, style):
    monkeypatch.setattr("qpilot._io.logs.lines.BLOCK", 2**12)
    assert_array_equal(table(read(BY_TIME.assign(quality="Good"), **style)), WIDE)
    dotted = BY_TIME.replace("pos", "axis.pos")
    assert_array_equal(table(read(dotted, columns=["axis.pos", "vel", "u"], **style)), WIDE)
