import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from qpilot import InputError, read_log
from qpilot._io.matlab import Unread, read_matlab

T = np.arange(40) / 4
X = np.column_stack([np.sin(T), np.cos(T)])
U = T % 2


def test_every_format_gives_the_same_values(mat):
    sparse = scipy.sparse.eye(100_000, format="csc")
    found = read_matlab(
        mat(A=X[:3], n=3.0, name="Ofen °C", none=np.empty(0), S=sparse, s={"k": [{"v": 1.0}, {"v": 2.0}]})
    )
    assert_array_equal(found.pop("A"), X[:3])
    assert (found.pop("S") != sparse).nnz == found.pop("none").size == 0
    assert found == {"n": 3, "name": "Ofen °C", "s": {"k": [{"v": 1}, {"v": 2}]}}


def test_a_file_that_matlab_wrote_in_format_7_3():
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / "testhdf5_7.4_GLNX86.mat"
    if not path.exists():
        pytest.skip("SciPy was installed without its test data")
    assert read_matlab(path)["testdouble"] == pytest.approx(np.arange(9) * np.pi / 4)


def add_object(path):
    """A variable `when` of the class datetime, as MATLAB writes one."""
    if h5py.is_hdf5(path):
        with h5py.File(path, "r+") as root:
            root["when"] = np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])
            root["when"].attrs["MATLAB_object_decode"] = 3
        return

    def element(kind, *parts):
        content = b"".join(parts)
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    words = (element(1, word) for word in (b"when", b"MCOS", b"datetime"))
    path.write_bytes(
        path.read_bytes() + element(14, element(6, struct.pack("<II", 17, 0)), *words, element(14))
    )


def test_an_object_or_a_sparse_matrix_spoils_nothing_else(mat):
    add_object(path := mat(t=T, u=U, mesh=scipy.sparse.eye(100_000, format="csc")))
    assert isinstance(read_matlab(path)["when"], Unread)
    assert_array_equal(read_log(path, ["u"], "t").values[:, 0], U)
    with pytest.raises(InputError, match=r"Cannot read 'when'\. It is a MATLAB object"):
        read_log(path, ["u"], "when")


def scope(time, **signals):
    ports = [{"values": values, "dimensions": 1.0, "label": label} for label, values in signals.items()]
    return {"time": time[:, None], "signals": ports}


def test_simulinks_structure_with_time(mat):
    path = mat(ScopeData=scope(T, x=X, u=U[:, None]))
    for asked in (["x1", "X2", "u"], ["ScopeData.signals(1).values1", "values2", "ScopeData.u"]):
        log = read_log(path, asked, "time")
        assert log.names == ("ScopeData.x1", "ScopeData.x2", "ScopeData.u")
        assert_array_equal(np.column_stack([log.times, log.values]), np.column_stack([T, X, U]))


def test_each_struct_brings_its_own_time(mat):
    path = mat(fast=scope(T, x=X, spare=U), slow={"time": T[::4], "u": T[::4]})
    log = read_log(path, ["x1", "u"], "time", inputs=["u"])
    assert_array_equal(log.values.T, [X[:, 0], np.floor(T)])


@pytest.mark.parametrize("link", ["XIndex", "Raster"])
def test_a_dspace_recording_with_two_rasters(mat, link):
    def signal(path, name, data, raster):
        return {"Name": name, "Path": path, "Data": data, link: raster if link == "XIndex" else f"r{raster}"}

    rasters = [{"Name": "", "Data": T[::4], "Raster": "r1"}, {"Name": "", "Data": T, "Raster": "r2"}]
    signals = [
        signal("Model Root/speed", "Out1", X[:, 0], 2),
        signal("Model Root/Labels", "angle", X[:, 1], 2),
        signal("", '"Model Root"/"volts"/"In1"', T[::4], 1),
    ]
    log = read_log(
        mat(rec={"X": rasters, "Y": signals}), ["speed", "angle", "volts"], "time", inputs=["volts"]
    )
    assert_array_equal(np.column_stack([log.times, log.values]), np.column_stack([T, X, np.floor(T)]))
