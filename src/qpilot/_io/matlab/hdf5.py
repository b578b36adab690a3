"""MATLAB's format 7.3: HDF5, with each array transposed and its class in an attribute."""

from typing import Any, BinaryIO

import numpy as np
from scipy.sparse import csc_matrix

from qpilot._errors import import_extra
from qpilot._io.limits import Allowance, Unread
from qpilot._io.matlab.values import OBJECT, collected, squeezed

MAX_ITEMS = 100_000  # of a cell or struct array; each is a dataset of its own, and takes 0.2 ms to open


def read(file: BinaryIO, allowance: Allowance) -> dict[str, Any]:
    h5py = import_extra("h5py", "matlab", "Reading MATLAB's format 7.3")
    with h5py.File(file, "r") as root:
        reader = _Reader(root, allowance)
        return {name: reader.value(node) for name, node in root.items() if not name.startswith("#")}


class _Reader:
    def __init__(self, root: Any, allowance: Allowance) -> None:
        self._root, self._allowance = root, allowance

    def value(self, node: Any) -> Any:
        attributes = set(node.attrs)
        if "MATLAB_object_decode" in attributes:
            return OBJECT
        if "MATLAB_sparse" in attributes:
            return self._sparse(node)
        if not hasattr(node, "dtype"):
            return self._struct(node)
        is_text = node.attrs.get("MATLAB_class") in (b"char", "char")
        if "MATLAB_empty" in attributes and node.attrs["MATLAB_empty"]:  # it holds its shape in place of data
            return "" if is_text else np.empty(0)
        if node.dtype.hasobject:
            items = self._items(node)
            return items if isinstance(items, Unread) else collected(items, node.shape[::-1])
        if unread := self._allowance.refuses(node.nbytes):
            return unread
        return squeezed(_text(node[()].T) if is_text else _numbers(node).T)

    def _struct(self, group: Any) -> Any:
        order = group.attrs.get("MATLAB_fields")  # absent for few fields, and a reference for very many
        listed = [letters.tobytes().decode() for letters in order] if isinstance(order, np.ndarray) else []
        fields = {name: group[name] for name in (*listed, *group) if name in group}
        # In a struct array, each field is a bare array of references with one for each struct.
        if not fields or not all(_is_bare_references(node) for node in fields.values()):
            return {name: self.value(node) for name, node in fields.items()}
        columns: list[Any] = []
        for node in fields.values():
            if isinstance(items := self._items(node), Unread):
                return items
            columns.append(items)
        structs = [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
        return collected(structs, (len(structs),))

    def _items(self, references: Any) -> list[Any] | Unread:
        if references.size > MAX_ITEMS:
            return Unread(f"It has more cells than the limit of {MAX_ITEMS:,}. Save it as a plain array.")
        return [self.value(self._root[reference]) for reference in references[()].flat]

    def _sparse(self, group: Any) -> Any:
        shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
        if unread := self._allowance.refuses(sum(part.nbytes for part in group.values())):
            return unread
        if "data" not in group:  # all zero
            return csc_matrix(shape)
        matrix = csc_matrix((_numbers(group["data"]), group["ir"][()], group["jc"][()]), shape)
        matrix.check_format()
        return matrix


def _is_bare_references(node: Any) -> bool:
    return hasattr(node, "dtype") and node.dtype.hasobject and "MATLAB_class" not in node.attrs


def _numbers(dataset: Any) -> Any:
    array = np.asarray(dataset[()])
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def _text(codes: Any) -> Any:
    rows = codes.astype("<u2").reshape(-1, codes.shape[-1])
    return np.array([row.tobytes().decode("utf-16-le", "replace") for row in rows])
