from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from qpilot import InputError, read_log
from qpilot._io.logs import log as limits

T = np.arange(4) / 4
X = np.array([[1.5, 2], [np.nan, 4], [5, 6], [7, 8]])
START = datetime(2024, 3, 1, 23, 59, 59, 500_000)


def save(path, columns):
    if path.suffix == ".mat":
        scipy.io.savemat(path, columns)
    elif path.suffix == ".npz":
        np.savez(path, **columns)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    else:
        book = openpyxl.Workbook()
        book.active.append(["Notes on the rig"])
        sheet = book.create_sheet("run")
        for row in [["A title"], [], list(columns), *zip(*columns.values(), strict=True)]:
            sheet.append([None if cell != cell else cell for cell in row])
        book.save(path)
    return path


def check(log):
    assert_array_equal(log.values, X)
    assert_array_equal(log.times, T)


SUFFIXES = [".mat", ".npz", ".parquet", ".xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_named_columns(tmp_path, suffix):
    path = save(tmp_path / f"log{suffix}", {"t_ms": 1000 * T, "Angle": X[:, 0], "u": X[:, 1]})
    check(read_log(path, ["angle", "3"], "t_ms"))
    with pytest.raises(InputError, match="The columns are: 't_ms', 'Angle', 'u'"):
        read_log(path, ["angel"], "t_ms")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_or_oversized_file_is_refused(tmp_path, suffix, monkeypatch):
    path = save(tmp_path / f"log{suffix}", {"x": T})
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="limit"):
        read_log(path, ["x"])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        read_log(path, ["x"])


@pytest.mark.parametrize("matrix", [X, X.T])
def test_a_matrix_in_a_struct(tmp_path, matrix):
    path = save(tmp_path / "log.mat", {"rate": 4, "run": {"t": T[:, None], "x": matrix}})
    log = read_log(path, ["x1", "run.x2"], "t")
    check(log)
    assert log.names == ("run.x1", "run.x2")


def test_a_bare_matrix(tmp_path):
    np.save(tmp_path / "log.npy", np.column_stack([T, X]))
    check(read_log(tmp_path / "log.npy", [2, 3], 1))


@pytest.mark.parametrize(
    ("suffix", "times"),
    [
        (".npz", 1_700_000_000_000_000_001 + np.arange(4) * 250_000_000),
        (".npz", 1.7e9 + T),
        (".npz", np.datetime64(START) + np.arange(4) * np.timedelta64(250, "ms")),
        (".parquet", [START + timedelta(seconds=t) for t in T]),
        (".parquet", [str(START + timedelta(seconds=t)) for t in T]),
        (".xlsx", [START + timedelta(seconds=t) for t in T]),
        (".xlsx", [(START + timedelta(seconds=t)).time() for t in T]),
        (".xlsx", [timedelta(hours=30, seconds=t) for t in T]),
    ],
)
def test_typed_times(tmp_path, suffix, times):
    check(
        read_log(save(tmp_path / f"log{suffix}", {"t": times, "a": X[:, 0], "b": X[:, 1]}), ["a", "b"], "t")
    )


@pytest.mark.parametrize(
    ("vector", "message"),
    [(T[:3], "differ in length"), (T * 1j, "real numbers"), (np.array([{}] * 4), "plain arrays")],
)
def test_unfit_arrays_are_refused(tmp_path, vector, message):
    with pytest.raises(InputError, match=message):
        read_log(save(tmp_path / "log.npz", {"t": T, "x": vector}), ["x"], "t")


@pytest.mark.parametrize("categories", [["on", None, "off", None], [1.0, None, 0.0, None]])
def test_a_null_among_categories_stays_empty(tmp_path, categories):
    path = save(tmp_path / "log.parquet", {"heater": pyarrow.array(categories).dictionary_encode()})
    assert_array_equal(read_log(path, ["heater"]).values[:, 0], [1, np.nan, 0, np.nan])


@pytest.mark.parametrize(("kind", "tick"), [(pyarrow.time64("ns"), 10**9), (pyarrow.time32("ms"), 10**3)])
def test_parquet_times_of_day_pass_midnight(tmp_path, kind, tick):
    times = pyarrow.array([86400 * tick - 1, None, 1], kind)
    log = read_log(save(tmp_path / "log.parquet", {"t": times, "x": T[:3]}), ["x"], "t")
    assert_array_equal(log.times, [0, np.nan, 2 / tick])


@pytest.mark.parametrize("epoch", [datetime(1899, 12, 30), datetime(1904, 1, 1)])
@pytest.mark.parametrize("form", ["h:mm:ss", "[h]:mm:ss", "mm:ss.0"])
def test_a_sheets_durations_pass_24_hours(tmp_path, form, epoch):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.append(["t", "x"])
    for row, seconds in enumerate([86399, 86400, 86401, 200_000], 2):
        book.active.append([seconds / 86400, 1])
        book.active.cell(row, 1).number_format = form
    book.save(path := tmp_path / "log.xlsx")
    assert read_log(path, ["x"], "t").times.tolist() == [0, 1, 2, 113_601]
