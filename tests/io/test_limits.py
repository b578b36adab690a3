"""Small files that unpack to far more are refused by their sizes, before they are read."""

import struct
import zipfile
import zlib

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io

from qpilot import InputError, read_log

T = np.arange(4.0)


@pytest.mark.parametrize("suffix", [".npz", ".xlsx"])
def test_an_archive_is_judged_by_its_directory(tmp_path, suffix, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / f"log{suffix}", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", "")
        archive.getinfo("x.npy").file_size = 3 * 10**9
    with pytest.raises(InputError, match=r"unpacks to 3 GB.*QPILOT_UNPACK_GB=4"):
        read_log(path, ["x"])
    monkeypatch.setenv("QPILOT_UNPACK_GB", "4")
    with pytest.raises(InputError, match="damaged|no column"):  # noqa: RUF043
        read_log(path, ["x"])


def test_a_huge_variable_matters_only_if_it_is_asked_for(mat):
    path = mat(t=T, x=T)
    if h5py.is_hdf5(path):
        with h5py.File(path, "r+") as root:
            root.create_dataset("big", (1, 375_000_000), float, compression="gzip")
    else:
        head = struct.pack("<10IHH4s", 14, 3 * 10**9, 6, 8, 6, 0, 5, 8, 375_000_000, 1, 1, 3, b"big")
        packed = zlib.compress(head)
        path.write_bytes(path.read_bytes() + struct.pack("<II", 15, len(packed)) + packed)
    assert read_log(path, ["x"], "t").times.tolist() == T.tolist()
    with pytest.raises(InputError, match=r"Cannot read 'big'\. It unpacks to 3 GB"):
        read_log(path, ["big"])


def test_a_variable_that_is_longer_than_it_says_is_not_unpacked(tmp_path):
    scipy.io.savemat(path := tmp_path / "log.mat", {"x": T})
    content = path.read_bytes()
    packed = zlib.compress(content[128:] + bytes(10**6))
    path.write_bytes(content[:128] + struct.pack("<II", 15, len(packed)) + packed)
    with pytest.raises(InputError, match="damaged"):
        read_log(path, ["x"])


def test_parquet_counts_what_the_asked_columns_unpack_to(tmp_path):
    column = pyarrow.chunked_array([np.zeros(10**6, bool)] * 12)
    pyarrow.parquet.write_table(pyarrow.table(dict.fromkeys("abc", column)), path := tmp_path / "log.parquet")
    with pytest.raises(InputError, match=r"unpacks to 0\.288 GB"):
        read_log(path, ["a", "b", "c"])


def test_parquet_does_not_repeat_a_long_text_for_each_row(tmp_path):
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(10**5, np.int32), ["1" * 10**5])
    pyarrow.parquet.write_table(
        pyarrow.table({"x": column}), path := tmp_path / "log.parquet", store_schema=False
    )
    with pytest.raises(InputError, match="longer than the limit"):
        read_log(path, ["x"])
