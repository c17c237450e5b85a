"""Copy a MAT-file of v4 to v7 into the layout of v7.3.

SciPy only parses: it runs and unpickles nothing. It reads a variable whole, so the size of each is checked first.
"""

import math
import os
import struct
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import h5py
import numpy as np

from shardwright import limits
from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.datasets import MATLAB_NUMBERS
from shardwright.errors import DataError, size_text
from shardwright.format.dtypes import Array

VARIABLE_BYTES = 2 << 30  # MATLAB itself saves no larger variable in these formats.
_LOADED_BYTES = 32 << 20  # Small variables are loaded together, and large ones written in slabs, of this size.
_HEADER_BYTES, _TAG_BYTES, _PEEKED_BYTES = 128, 8, 1024
_COMPRESSED = 15
_V5_MARKS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
_V4_TYPES = {1000 * order + 10 * precision + form for order in (0, 1) for precision in range(6) for form in range(3)}
_LONGEST_V4_NAME = 256
_DTYPES = {"double": "float64", "single": "float32", "logical": "bool"}
_CLASSES = {dtype: name for name, dtype in _DTYPES.items()} | {"complex128": "double", "complex64": "single"}
_ENTRY_BYTES = 200  # What NumPy takes for each entry of a cell or a struct array, beside its values.


def is_old_mat(head: bytes, url: str) -> bool:
    """v4 has no mark, so it is told by its name and by a header that makes sense."""
    if head[_HEADER_BYTES - 4 :] in _V5_MARKS and 0 not in head[:4]:
        return True
    if not url.lower().endswith(".mat") or len(head) < struct.calcsize("5i"):
        return False
    headers = (struct.unpack_from(f"{order}5i", head) for order in "<>")
    return any(
        kind in _V4_TYPES and imaginary in (0, 1) and 0 < name_length <= _LONGEST_V4_NAME
        for kind, _, _, imaginary, name_length in headers
    )


@dataclass(frozen=True)
class _Listed:
    name: str
    matlab_class: str
    size: int


def copy(path: str, root: Any) -> None:
    root.attrs[files.MATLAB_TWIN] = 1
    writer = _Writer(root)
    for batch in _batches(_listed(path)):
        numbers = [each for each in batch if each.matlab_class in MATLAB_NUMBERS]
        others = [each.name for each in batch if each.matlab_class not in MATLAB_NUMBERS]
        values = _load(path, [each.name for each in numbers], as_classes=False) | _load_containers(path, others)
        for each in batch:
            writer.write(root, each.name, values.pop(each.name), each.matlab_class)


def _listed(path: str) -> list[_Listed]:
    """The variables in the order of their names, as v7.3 lists them."""
    scipy_io = files.scipy_io()
    with files.parsing(), open(path, "rb") as stream:
        found = scipy_io.matlab.whosmat(stream, chars_as_strings=False)
        stored = list(_stored_sizes(stream)) or [0] * len(found)
    listed = {}
    for (name, shape, matlab_class), size in zip(found, stored, strict=True):
        if matlab_class in MATLAB_NUMBERS:
            size = max(size, math.prod(shape) * np.dtype(_DTYPES.get(matlab_class, matlab_class)).itemsize)
        elif matlab_class in ("cell", "struct"):
            size = max(size, math.prod(shape) * _ENTRY_BYTES)
        if size > VARIABLE_BYTES:
            raise DataError(
                f"{name} takes {size_text(size)}, over the limit of {size_text(VARIABLE_BYTES)} for a variable of a "
                "MAT-file before v7.3, which is read whole. Save it again with save(FILE, '-v7.3')."
            )
        if not name.startswith("__"):
            listed[name] = _Listed(name, matlab_class, size)
    return [listed[name] for name in sorted(listed)]


def _stored_sizes(stream: BinaryIO) -> Iterator[int]:
    """The bytes of each variable of a v5 file, as its tag states them before any compression."""
    stream.seek(0)
    order = _V5_MARKS.get(stream.read(_HEADER_BYTES)[-4:])
    position, end = _HEADER_BYTES, os.fstat(stream.fileno()).st_size
    while order and position < end:
        stream.seek(position)
        kind, size = struct.unpack(f"{order}II", stream.read(_TAG_BYTES))
        position += _TAG_BYTES + size
        if kind == _COMPRESSED:
            tag = zlib.decompressobj().decompress(stream.read(min(size, _PEEKED_BYTES)), _TAG_BYTES)
            size = struct.unpack(f"{order}II", tag)[1]
        yield size


def _batches(listed: list[_Listed]) -> Iterator[list[_Listed]]:
    batch: list[_Listed] = []
    size = 0
    for each in listed:
        if batch and size + each.size > _LOADED_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += each.size
    yield batch


def _load(path: str, names: list[str], *, as_classes: bool) -> dict[str, Any]:
    """MATLAB stores whole doubles as small integers. With `as_classes`, SciPy gives them their own type back."""
    if not names:
        return {}
    scipy_io = files.scipy_io()
    with files.parsing(), open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
        loaded = scipy_io.loadmat(stream, variable_names=names, mat_dtype=as_classes, chars_as_strings=False)
        for name in names:
            if isinstance(loaded[name], str):  # SciPy puts its error in the place of a variable.
                raise ValueError(loaded[name])
    return {name: loaded[name] for name in names}


def _load_containers(path: str, names: list[str]) -> dict[str, Any]:
    """SciPy drops imaginary parts when it restores types, so complex arrays come from a load without that."""
    stored = _load(path, names, as_classes=False)
    exact = {
        name: [array if array.dtype.kind == "c" else None for array in _arrays(stored.pop(name))] for name in names
    }
    values = _load(path, names, as_classes=True)
    for name, arrays in exact.items():
        if any(array is not None for array in arrays):
            values[name] = _with_arrays(values[name], iter(arrays))
    return values


def _members(value: Any) -> list[Array]:
    """The arrays of objects in which a cell or a struct array keeps its entries."""
    if value.dtype.names:
        return [value[name] for name in value.dtype.names]
    return [value] if value.dtype == object else []


def _arrays(value: Any, depth: int = 0) -> Iterator[Array]:
    if depth > limits.NESTING:
        raise DataError(f"cells and structs may nest {limits.NESTING} deep.")
    if type(value) is np.ndarray and not value.dtype.hasobject:
        yield value
    elif type(value) is np.ndarray:
        for entry in (entry for member in _members(value) for entry in member.flat):
            yield from _arrays(entry, depth + 1)


def _with_arrays(value: Any, replacements: Iterator[Array | None]) -> Any:
    """Goes through the arrays in the order of `_arrays`, and swaps in those that have a replacement."""
    if type(value) is not np.ndarray:
        return value
    if not value.dtype.hasobject:
        replacement = next(replacements)
        return value if replacement is None else replacement
    for member in _members(value):
        for index in np.ndindex(member.shape):
            member[index] = _with_arrays(member[index], replacements)
    return value


class _Writer:
    """Writes what SciPy loaded as MATLAB would."""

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
    dtype = np.dtype("uint8" if matlab_class == "logical" else _DTYPES.get(matlab_class, matlab_class))
    if values.dtype.kind != "c":
        return np.ascontiguousarray(values, dtype)
    parts = np.empty(values.shape, [("real", dtype), ("imag", dtype)])
    parts["real"], parts["imag"] = values.real, values.imag
    return parts


def _write_numbers(group: Any, name: str, values: Array, matlab_class: str) -> Any:
    values = values.T
    if values.nbytes * np.dtype(float).itemsize <= _LOADED_BYTES:
        return group.create_dataset(name, data=_as_stored(values, matlab_class))
    dataset = group.create_dataset(name, values.shape, _as_stored(values[:0], matlab_class).dtype)
    step = max(1, _LOADED_BYTES * len(values) // dataset.nbytes)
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
