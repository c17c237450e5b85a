"""Write what SciPy loaded from a MAT-file as MATLAB writes it in v7.3."""

from typing import Any

import h5py
import numpy as np

from shardwright.converters.hdf5.datasets import MATLAB_NUMBERS
from shardwright.format.dtypes import Array

_SLAB_BYTES = 32 << 20
DTYPES = {"double": "float64", "single": "float32", "logical": "bool"}
_CLASSES = {dtype: name for name, dtype in DTYPES.items()} | {"complex128": "double", "complex64": "single"}


class Writer:
    """The entries of cell and struct arrays go into one group, and are referred to from there."""

    def __init__(self, root: Any) -> None:
        self._entries = root.create_group("#refs#")
        self._count = 0

    def write(self, group: Any, name: str, value: Any, matlab_class: str | None = None) -> Any:
        if hasattr(value, "tocsc"):
            return _write_sparse(group.create_group(name), value.tocsc(), matlab_class)
        if type(value) is not np.ndarray:  # A function handle, or an object such as a table or a string.
            size = getattr(value, "nbytes", 1)
            return _marked(group.create_dataset(name, data=np.zeros(size, np.uint8)), _object_class(value))
        is_text = value.dtype.kind == "U"
        if not value.size or (value.dtype == object and value.flat[0] is None):
            node = group.create_dataset(name, data=np.array(value.shape, np.uint64))
            node.attrs["MATLAB_empty"] = 1
            return _marked(node, "char" if is_text else "double")
        if is_text:
            return _marked(group.create_dataset(name, data=_code_units(value).T), "char")
        if value.dtype.names:
            return _marked(self._write_struct(group.create_group(name), value), "struct")
        if value.dtype == object:
            return _marked(self._write_entries(group, name, value), "cell")
        if matlab_class not in MATLAB_NUMBERS:
            matlab_class = _CLASSES.get(value.dtype.name, value.dtype.name)
        return _marked(_write_numbers(group, name, value, str(matlab_class)), str(matlab_class))

    def _write_struct(self, group: Any, value: Array) -> Any:
        for name in value.dtype.names or ():
            if value.size == 1:
                self.write(group, name, value[name].flat[0])
            else:
                self._write_entries(group, name, value[name])
        return group

    def _write_entries(self, group: Any, name: str, entries: Array) -> Any:
        references = np.empty(entries.shape, h5py.ref_dtype)
        for index in np.ndindex(entries.shape):
            self._count += 1
            references[index] = self.write(self._entries, str(self._count), entries[index]).ref
        return group.create_dataset(name, data=references.T, dtype=h5py.ref_dtype)


def _marked(node: Any, matlab_class: str) -> Any:
    node.attrs["MATLAB_class"] = np.bytes_(matlab_class.encode())
    return node


def _object_class(value: Any) -> str:
    if type(value).__name__ == "MatlabFunction":
        return "function_handle"
    return str(getattr(value, "classname", None) or "opaque")


def _code_units(characters: Array) -> Array:
    """The rows of a char array in UTF-16, with spaces after those that come out shorter."""
    points = np.ascontiguousarray(characters, "<U1").view("<u4").reshape(len(characters), -1)
    rows = [row.tobytes().decode("utf-32-le", "surrogatepass").encode("utf-16-le", "surrogatepass") for row in points]
    width = max(map(len, rows))
    filled = b"".join(row + " ".encode("utf-16-le") * ((width - len(row)) // 2) for row in rows)
    return np.frombuffer(filled, "<u2").reshape(len(rows), -1)


def _as_stored(values: Array, matlab_class: str) -> Array:
    dtype = np.dtype("uint8" if matlab_class == "logical" else DTYPES.get(matlab_class, matlab_class))
    if values.dtype.kind != "c":
        return np.ascontiguousarray(values, dtype)
    parts = np.empty(values.shape, [("real", dtype), ("imag", dtype)])
    parts["real"], parts["imag"] = values.real, values.imag
    return parts


def _write_numbers(group: Any, name: str, values: Array, matlab_class: str) -> Any:
    values = values.T
    if values.nbytes * np.dtype(float).itemsize <= _SLAB_BYTES:
        return group.create_dataset(name, data=_as_stored(values, matlab_class))
    dataset = group.create_dataset(name, values.shape, _as_stored(values[:0], matlab_class).dtype)
    step = max(1, _SLAB_BYTES * len(values) // dataset.nbytes)
    for start in range(0, len(values), step):
        dataset[start : start + step] = _as_stored(values[start : start + step], matlab_class)
    return dataset


def _write_sparse(group: Any, matrix: Any, matlab_class: str | None) -> Any:
    own_class = "logical" if matlab_class == "logical" or matrix.dtype == bool else "double"
    group.attrs["MATLAB_sparse"] = np.uint64(matrix.shape[0])
    group["jc"] = matrix.indptr
    if matrix.nnz:
        group.update(ir=matrix.indices, data=_as_stored(matrix.data, own_class))
    return _marked(group, own_class)
