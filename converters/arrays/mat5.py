"""Copy a MAT-file of v4 to v7 into the layout of v7.3.

SciPy only parses: it runs and unpickles nothing. It reads a variable whole, and crashes the process on some wrong tags,
so sizes and tags are checked first. From v5 on, a file is a row of elements, each with a tag that gives its type and
its size. A variable is a matrix element, which may be compressed. It holds elements for its flags, its shape and its
name, and then its values or more matrices.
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
from shardwright.converters.arrays.hdf5 import MATLAB_TWIN
from shardwright.converters.arrays.matlab import MATLAB_NUMBERS
from shardwright.converters.arrays.tree import explain_scipy_errors, import_scipy_io
from shardwright.errors import DataError, size_text
from shardwright.schema.dtypes import Array

VARIABLE_BYTES = 2 << 30  # MATLAB itself saves no larger variable in these formats.
_LOADED_BYTES = 32 << 20  # Small variables are loaded together, up to this size.
_V4_TYPES = {1000 * order + 10 * precision + form for order in (0, 1) for precision in range(6) for form in range(3)}
_LONGEST_V4_NAME = 256
_ENTRY_BYTES = 200  # What NumPy takes for each entry of a cell or a struct array, beside its values.
HEADER_BYTES = 128
BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}  # By the header's last bytes.
_TAG_BYTES, _READ_BYTES = 8, 1 << 16
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = frozenset({1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18})
_CELL, _CHAR, _SPARSE, _NUMBERS = 1, 4, 5, range(6, 16)
_CLASS_BITS, _COMPLEX_FLAG = 0xFF, 0x800
_SLAB_BYTES = 32 << 20
DTYPES = {"double": "float64", "single": "float32", "logical": "bool"}
_CLASSES = {dtype: name for name, dtype in DTYPES.items()} | {"complex128": "double", "complex64": "single"}


def is_old_mat(head: bytes, url: str) -> bool:
    """v4 has no mark, so it is told by its name and by a header that makes sense."""
    if head[HEADER_BYTES - 4 :] in BYTE_ORDERS and 0 not in head[:4]:
        return True
    if not url.lower().endswith(".mat") or len(head) < struct.calcsize("5i"):
        return False
    headers = (struct.unpack_from(f"{order}5i", head) for order in "<>")
    return any(
        kind in _V4_TYPES and imaginary in (0, 1) and 0 < name_length <= _LONGEST_V4_NAME
        for kind, _, _, imaginary, name_length in headers
    )


def copy_mat(path: str, root: Any) -> None:
    root.attrs[MATLAB_TWIN] = 1
    writer = TwinWriter(root)
    for classes in _plan_batches(path):
        numbers = [name for name in classes if classes[name] in MATLAB_NUMBERS]
        others = [name for name in classes if classes[name] not in MATLAB_NUMBERS]
        values = _load(path, numbers, as_classes=False) | _load_containers(path, others)
        for name, matlab_class in classes.items():
            writer.write(root, name, values.pop(name), matlab_class)


def _plan_batches(path: str) -> list[dict[str, str]]:
    """The classes of the variables that are loaded together. They are in the order of their names, as in v7.3."""
    with explain_scipy_errors(), open(path, "rb") as stream:
        stored = list(check_sizes(stream, VARIABLE_BYTES))
        found = import_scipy_io().matlab.whosmat(stream, chars_as_strings=False)
    listed = {}
    for (name, shape, matlab_class), size in zip(found, stored or [0] * len(found), strict=True):
        if matlab_class in MATLAB_NUMBERS:
            size = max(size, math.prod(shape) * np.dtype(DTYPES.get(matlab_class, matlab_class)).itemsize)
        elif matlab_class in ("cell", "struct"):
            size = max(size, math.prod(shape) * _ENTRY_BYTES)
        if size > VARIABLE_BYTES:
            raise DataError(
                f"{name} takes {size_text(size)}, over the limit of {size_text(VARIABLE_BYTES)} for a variable of a "
                "MAT-file before v7.3, which is read whole. Save it again with save(FILE, '-v7.3')."
            )
        if not name.startswith("__"):
            listed[name] = matlab_class, size
    batches: list[dict[str, str]] = []
    loaded = math.inf
    for name, (matlab_class, size) in sorted(listed.items()):
        if loaded + size > _LOADED_BYTES:
            batches.append({})
            loaded = 0
        batches[-1][name] = matlab_class
        loaded += size
    return batches


def _load(path: str, names: list[str], *, as_classes: bool) -> dict[str, Any]:
    """MATLAB stores whole doubles as small integers. With `as_classes`, SciPy gives them their own type back."""
    if not names:
        return {}
    with explain_scipy_errors(), open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
        loaded = import_scipy_io().loadmat(stream, variable_names=names, mat_dtype=as_classes, chars_as_strings=False)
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


@dataclass(frozen=True)
class _Tag:
    """`start` is where the element's data lies, and `stop` where the next element does."""

    kind: int
    size: int
    start: int
    stop: int


class _Element:
    """The bytes of one variable, read forwards only. Those that are passed over are inflated only if need be."""

    def __init__(self, stream: BinaryIO, start: int, size: int, is_compressed: bool, order: str) -> None:
        self._stream, self._start, self._left, self.order = stream, start, size, order
        self._inflater = zlib.decompressobj() if is_compressed else None
        self._held, self._held_start = b"", 0
        stream.seek(start)

    def read(self, position: int, size: int) -> bytes:
        if self._inflater is None:
            self._stream.seek(self._start + position)
            return self._stream.read(size)
        while self._held_start + len(self._held) < position + size:
            passed = min(len(self._held), position - self._held_start)
            packed = self._inflater.unconsumed_tail
            if not packed:
                packed = self._stream.read(min(self._left, _READ_BYTES))
                self._left -= len(packed)
            more = self._inflater.decompress(packed, _READ_BYTES)
            if not more and (self._inflater.eof or not packed):
                raise ValueError("a variable ends early")
            self._held, self._held_start = self._held[passed:] + more, self._held_start + passed
        start = position - self._held_start
        return self._held[start : start + size]

    def tag(self, position: int) -> _Tag:
        kind, size = struct.unpack(f"{self.order}II", self.read(position, _TAG_BYTES))
        if kind >> 16:  # Up to four bytes of data share the tag's eight.
            return _Tag(kind & 0xFFFF, kind >> 16, position + 4, position + _TAG_BYTES)
        start = position + _TAG_BYTES
        return _Tag(kind, size, start, start + size + -size % _TAG_BYTES)

    def integers(self, tag: _Tag) -> tuple[int, ...]:
        count = min(tag.size // 4, limits.NESTING)
        return struct.unpack(f"{self.order}{count}I", self.read(tag.start, 4 * count))


def check_sizes(stream: BinaryIO, limit: int) -> Iterator[int]:
    """The bytes of each variable before compression. A fault in any that is within `limit` raises an error."""
    stream.seek(0)
    order = BYTE_ORDERS.get(stream.read(HEADER_BYTES)[-4:])
    position, end = HEADER_BYTES, os.fstat(stream.fileno()).st_size
    while order and position < end:
        stream.seek(position)
        kind, size = struct.unpack(f"{order}II", stream.read(_TAG_BYTES))
        is_compressed = kind == _COMPRESSED
        element = _Element(stream, position + _TAG_BYTES if is_compressed else position, size, is_compressed, order)
        matrix = element.tag(0)
        if matrix.size <= limit:
            _check_matrix(element, matrix, 0)
        yield matrix.size
        position += _TAG_BYTES + size


def _check_matrix(element: _Element, matrix: _Tag, depth: int) -> None:
    if matrix.kind != _MATRIX:
        raise ValueError(f"an element has the unknown type {matrix.kind}")
    if depth > limits.NESTING:
        raise ValueError(f"cells and structs may nest {limits.NESTING} deep")
    if not matrix.size:
        return
    flags_tag = element.tag(matrix.start)
    flags = element.integers(flags_tag)[0]
    matlab_class = flags & _CLASS_BITS
    position, values = flags_tag.stop, 0
    while position < matrix.start + matrix.size:
        tag = element.tag(position)
        if tag.kind in _VALUE_TYPES:
            values += 1
        else:
            _check_matrix(element, tag, depth + 1)
        if values == 1 and matlab_class == _CELL and math.prod(element.integers(tag)) * _TAG_BYTES > matrix.size:
            raise ValueError("a cell array has fewer entries than its shape says")
        position = tag.stop
    if _value_count(flags) not in (None, values):
        raise ValueError("an array has other parts than its flags say")


def _value_count(flags: int) -> int | None:
    """How many elements follow an array's flags: its shape, its name, any indexes, and its real and imaginary parts."""
    matlab_class = flags & _CLASS_BITS
    parts = 2 if flags & _COMPLEX_FLAG else 1
    if matlab_class == _SPARSE:
        return 4 + parts
    return 2 + parts if matlab_class == _CHAR or matlab_class in _NUMBERS else None


class TwinWriter:
    """The entries of cell and struct arrays go into one group, and are referred to from there."""

    def __init__(self, root: Any) -> None:
        self._entries = root.create_group("#refs#")
        self._count = 0

    def write(self, group: Any, name: str, value: Any, matlab_class: str | None = None) -> Any:
        if hasattr(value, "tocsc"):
            return _write_sparse(group.create_group(name), value.tocsc(), matlab_class)
        if type(value) is not np.ndarray:  # A function handle, or an object such as a table or a string.
            size = getattr(value, "nbytes", 1)
            return _mark(group.create_dataset(name, data=np.zeros(size, np.uint8)), _object_class(value))
        is_text = value.dtype.kind == "U"
        if not value.size or (value.dtype == object and value.flat[0] is None):
            node = group.create_dataset(name, data=np.array(value.shape, np.uint64))
            node.attrs["MATLAB_empty"] = 1
            return _mark(node, "char" if is_text else "double")
        if is_text:
            return _mark(group.create_dataset(name, data=_code_units(value).T), "char")
        if value.dtype.names:
            return _mark(self._write_struct(group.create_group(name), value), "struct")
        if value.dtype == object:
            return _mark(self._write_entries(group, name, value), "cell")
        if matlab_class not in MATLAB_NUMBERS:
            matlab_class = _CLASSES.get(value.dtype.name, value.dtype.name)
        return _mark(_write_numbers(group, name, value, str(matlab_class)), str(matlab_class))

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


def _mark(node: Any, matlab_class: str) -> Any:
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
    return _mark(group, own_class)
