"""Copy a MAT-file of v4 to v7 into the layout of v7.3.

SciPy only parses: it runs and unpickles nothing. It reads a variable whole, so the size of each is checked first.
"""

import math
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.datasets import MATLAB_NUMBERS
from shardwright.converters.hdf5.mat5_tags import BYTE_ORDERS, HEADER_BYTES, checked_sizes
from shardwright.converters.hdf5.mat73_writer import DTYPES, Writer
from shardwright.errors import DataError, size_text
from shardwright.format.dtypes import Array

VARIABLE_BYTES = 2 << 30  # MATLAB itself saves no larger variable in these formats.
_LOADED_BYTES = 32 << 20  # Small variables are loaded together, up to this size.
_V4_TYPES = {1000 * order + 10 * precision + form for order in (0, 1) for precision in range(6) for form in range(3)}
_LONGEST_V4_NAME = 256
_ENTRY_BYTES = 200  # What NumPy takes for each entry of a cell or a struct array, beside its values.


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


@dataclass(frozen=True)
class _Listed:
    name: str
    matlab_class: str
    size: int


def copy(path: str, root: Any) -> None:
    root.attrs[files.MATLAB_TWIN] = 1
    writer = Writer(root)
    for batch in _batches(_listed(path)):
        numbers = [each for each in batch if each.matlab_class in MATLAB_NUMBERS]
        others = [each.name for each in batch if each.matlab_class not in MATLAB_NUMBERS]
        values = _load(path, [each.name for each in numbers], as_classes=False) | _load_containers(path, others)
        for each in batch:
            try:
                writer.write(root, each.name, values.pop(each.name), each.matlab_class)
            except ValueError as error:  # A name or a shape that MATLAB would not write.
                raise files.Unparsed(str(error)) from error


def _listed(path: str) -> list[_Listed]:
    """The variables in the order of their names, as v7.3 lists them."""
    scipy_io = files.scipy_io()
    with files.parsing(), open(path, "rb") as stream:
        stored = list(checked_sizes(stream, VARIABLE_BYTES))
        found = scipy_io.matlab.whosmat(stream, chars_as_strings=False)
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
            listed[name] = _Listed(name, matlab_class, size)
    return [listed[name] for name in sorted(listed)]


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
