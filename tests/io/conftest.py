import itertools

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse


def save_version_7_3(path, variables):
    """Lay the values out in HDF5 as MATLAB does. A list of dictionaries is a struct array."""
    numbers = itertools.count()

    def references(items):
        return np.array([[put(store, str(next(numbers)), item).ref] for item in items], h5py.ref_dtype)

    def put(group, name, value):
        if isinstance(value, dict | list):
            node, kind = group.create_group(name), "struct"
            for field in value if isinstance(value, dict) else ():
                put(node, field, value[field])
            for field in value[0] if isinstance(value, list) else ():
                node[field] = references([item[field] for item in value])
        elif scipy.sparse.issparse(value):
            node, kind = group.create_group(name), "double"
            node.update(data=value.data, ir=value.indices, jc=value.indptr)
            node.attrs["MATLAB_sparse"] = value.shape[0]
        else:
            kind = "char" if isinstance(value, str) else "double"
            array = np.frombuffer(value.encode("utf-16-le"), "<u2") if kind == "char" else value
            node = group.create_dataset(name, data=np.atleast_2d(array).T if np.size(array) else [0, 0])
            if not np.size(array):
                node.attrs["MATLAB_empty"] = 1
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as root:
        store = root.create_group("#refs#")
        for name, value in variables.items():
            put(root, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def with_struct_arrays(value):
    if isinstance(value, list):
        return np.array([tuple(item.values()) for item in value], [(field, object) for field in value[0]])
    return (
        {key: with_struct_arrays(item) for key, item in value.items()} if isinstance(value, dict) else value
    )


@pytest.fixture(params=["6", "7", "7.3"])
def mat(request, tmp_path):
    """Save variables in each of MATLAB's formats."""

    def save(**variables):
        path = tmp_path / "log.mat"
        if request.param == "7.3":
            save_version_7_3(path, variables)
        else:
            scipy.io.savemat(path, with_struct_arrays(variables), do_compression=request.param == "7")
        return path

    return save
