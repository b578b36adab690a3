"""What Arduino's Serial Monitor and Plotter show."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from qpilot import InputError, read_log

TRUTH = np.array([[20 * k, k / 4 - 3, k % 7] for k in range(100)])
NOISE = {
    "none": [],
    "uno": ["\0\0⸮⸮,\x12⸮"],
    "esp32": [
        "ets Jul 29 2019 12:21:46",
        "rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)",
        "configsip: 0, SPIWP:0xee",
        "mode:DIO, clock div:1",
        *["load:0x3fff0030,len:1344"] * 3,
        "entry 0x400805f0",
    ],
}
STYLES = {
    "cells": ("millis,x,u", "{:.0f},{:.2f},{:.0f}"),
    "tabs": ("millis\tx\tu\t", "{:.0f}\t{:.2f}\t{:.0f}\t"),
    "spaces": ("millis x u", "{:.0f} {:.2f} {:.0f}"),
    "plotter": ("Ready", "millis:{:.0f},x:{:.2f},u:{:.0f}"),
    "spaced plotter": ("", "millis: {:.0f} x: {:.2f}\tu = {:.0f}"),
}


def printed(style):
    title, form = STYLES[style]
    return [title, *(form.format(*row) for row in TRUTH)]


@pytest.fixture
def read(tmp_path):
    def read(lines, columns=("x", "u"), time="millis", stamped=False, **options):
        stamps = (f"14:00:{k // 50:02}.{k % 50 * 20:03} -> " * stamped for k in range(len(lines)))
        text = "".join(f"{stamp}{line}\r\n" for stamp, line in zip(stamps, lines, strict=True))
        (path := tmp_path / "capture.txt").write_bytes(text.encode())
        return read_log(path, columns, time, **options)

    return read


@pytest.mark.parametrize("stamped", [False, True])
@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("style", STYLES)
def test_a_capture_with_noise_and_one_merged_line(read, style, noise, stamped):
    lines = printed(style)
    lines[51:53] = [lines[51] + lines[52]]
    log = read(NOISE[noise] + lines, stamped=stamped)
    expected = TRUTH / [1000, 1, 1]
    expected[50:52] = np.nan
    assert_array_equal(np.column_stack([log.times, log.values]), expected)


@pytest.mark.parametrize("style", ["cells", "plotter"])
@pytest.mark.parametrize("name", ["timestamp", "Time"])
def test_the_monitors_clock_is_a_column(read, style, name):
    log = read(printed(style), time=name, stamped=True)
    assert_array_equal(np.column_stack([log.times, log.values]), TRUTH / [1000, 1, 1])


@pytest.mark.parametrize("noise", NOISE)
def test_columns_keep_the_numbers_that_the_board_gave_them(read, noise):
    log = read([*NOISE[noise], "5,6", *printed("cells")[1:]], [2, 3], 1, stamped=True, time_unit="s")
    assert_array_equal(np.column_stack([log.times, log.values]), TRUTH)


@pytest.mark.parametrize("style", ["cells", "plotter"])
def test_stale_lines_and_messages_are_no_samples(read, style):
    lines = printed(style)
    lines = [*lines[-2:], "⸮⸮" + lines[0], *lines[1:40], "Setpoint is now 40", *lines[40:]]
    assert_array_equal(read(lines).values, TRUTH[:, 1:])


def test_names_on_different_lines_need_a_time(read):
    lines = [line for _, x, u in TRUTH for line in (f"x:{x}", f"u:{u}")]
    with pytest.raises(InputError, match="different lines"):
        read(lines, time=None)
    lines = [line for t, x, u in TRUTH for line in (f"millis:{t} x:{x}", f"millis:{t} u:{u}")]
    assert_array_equal(read(lines).values, TRUTH[:, 1:])


@pytest.mark.parametrize(("stamped", "message"), [(False, "has 4 cells"), (True, "unlike the others")])
def test_many_odd_lines_are_refused(read, stamped, message):
    lines = [line + ",5" * (k % 4 == 1) for k, line in enumerate(printed("cells"))]
    with pytest.raises(InputError, match=message):
        read(lines, stamped=stamped)


def test_a_table_with_a_labelled_cell_is_still_a_table(read):
    assert_array_equal(read([f"{line},mode:1" for line in printed("cells")]).values, TRUTH[:, 1:])


@pytest.mark.parametrize("noise", [b"\xff\xfe\x80", b"\0\0", b"\xf8x\x12\xf8", "z⸮⸮".encode()])
def test_noise_before_the_header_hides_neither_name_nor_unit(tmp_path, noise):
    (path := tmp_path / "capture.txt").write_bytes(
        b"\r\n" + noise + "\r\n".join([*printed("cells"), ""]).encode()
    )
    assert_array_equal(read_log(path, ["x"], "millis").times, TRUTH[:, 0] / 1000)


@pytest.mark.parametrize(
    ("title", "form"),
    [
        ([], "Time: {:.0f} ms, x: {} °C, u: {}%"),
        ([], "Time={:.0f}ms x={} u={}"),
        (["Time,x,u", "ms,m,V"], "{:.0f},{},{}"),
    ],
)
def test_a_printed_unit_counts(read, title, form):
    log = read([*title, *(form.format(*row) for row in TRUTH)], time="Time", stamped=True)
    assert_array_equal(np.column_stack([log.times, log.values]), TRUTH / [1000, 1, 1])
