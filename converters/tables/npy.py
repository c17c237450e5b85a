"""The arrays of .npy and .npz files, streamed. Nothing is ever unpickled."""

import math
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Column, same_shapes
from shardwright.converters.tables.files import NPY_MAGIC, open_bytes
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, option, size_text
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

LONE = ""  # The name of the one array of an .npy file.
_HEADER_BYTES = 1 << 20
_MOST_VALUES, _MOST_EMPTY_PLACES = 1 << 63, 1 << 31
_SUFFIX = ".npy"


@dataclass(frozen=True)
class ArrayHeader:
    """What the start of a saved array says of it."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_possible(self) -> bool:
        """A false size shows when the bytes run out. But an empty array has none, and could claim any shape."""
        if any(type(length) is not int or length < 0 for length in self.shape) or self.dtype.shape:
            return False
        return math.prod(filter(None, self.shape)) < (_MOST_VALUES if self.size else _MOST_EMPTY_PLACES)

    def __str__(self) -> str:
        return f"{'records' if self.dtype.names else self.dtype.name}{list(self.shape)}"


class ArrayStream:
    """An array whose rows are read in order."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._whole: Array | None = None
        major, _ = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        try:
            self.header = ArrayHeader(*read_header(stream, max_header_size=_HEADER_BYTES))
        except (tokenize.TokenError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError) as error:
            raise DataError("its header is damaged.") from error  # Python's parser raises the last two on deep nests.
        if not self.header.is_possible:
            raise DataError("its header is damaged.")

    def rows(self, start: int, stop: int) -> Array:
        if not self.header.is_fortran:
            return self._read((stop - start, *self.header.shape[1:]))
        if self._whole is None:  # No row of such an array is contiguous.
            self._whole = self.whole()
        return self._whole[start:stop]

    def whole(self) -> Array:
        if self.header.is_fortran:
            return self._read(self.header.shape[::-1]).T
        return self._read(self.header.shape)

    def _read(self, shape: tuple[int, ...]) -> Array:
        """A damaged header may claim any size, so memory is taken only as bytes arrive."""
        size = math.prod(shape) * self.header.dtype.itemsize
        parts = []
        while size:
            parts.append(self._stream.read(min(size, 8 * BLOCK_BYTES)))
            if not parts[-1]:
                raise DataError("it is cut off.")
            size -= len(parts[-1])
        return np.ndarray(shape, self.header.dtype, b"".join(parts))

    def require_end(self) -> None:
        if self._stream.read(len(NPY_MAGIC)) == NPY_MAGIC:
            raise DataError("it holds several arrays, saved one after another. Save each to a file of its own.")


@contextmanager
def open_arrays(url: str) -> Iterator[dict[str, ArrayStream]]:
    """The arrays of an .npz file by name, or that of an .npy file as LONE."""
    with ExitStack() as stack:
        file = stack.enter_context(open_bytes(url))
        is_lone = file.read(len(NPY_MAGIC)) == NPY_MAGIC
        file.seek(0)
        if is_lone:
            yield {LONE: ArrayStream(file)}
            return
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = [name for name in archive.namelist() if name.endswith(_SUFFIX)]
        yield {name.removesuffix(_SUFFIX): ArrayStream(stack.enter_context(archive.open(name))) for name in members}


def feature_name(member: str, header: ArrayHeader) -> str:
    """The one array of an .npy file is "data", unless it has fields, which are features under their own names."""
    return member or ("" if header.dtype.names else "data")


def require_plain(name: str, header: ArrayHeader) -> None:
    if header.dtype.hasobject:
        raise DataError(
            f"{name or 'it'} holds pickled objects, which are never loaded. Save plain arrays, or choose others with "
            f"{option('features')}."
        )


def require_small(size: int) -> None:
    if size > limits.RECORD_BYTES:
        raise DataError(f"a record takes {size_text(size)}, over the limit of {size_text(limits.RECORD_BYTES)}.")


def leaves(name: str, array: Array, wanted: Wanted) -> Iterator[tuple[str, Array]]:
    """The array or its fields, of the types that can be stored."""
    if array.dtype.names:
        for member in array.dtype.names:
            yield from leaves(f"{name}/{member}".lstrip("/"), array[member], wanted)
    elif not wanted.takes(name):
        return
    elif array.dtype.kind in "SUV":
        yield name, array
    elif name in wanted.as_text:
        yield name, array.astype(str)
    elif dtypes.is_supported(array.dtype.name):
        yield name, array
    else:
        raise DataError(f"{name} is {array.dtype}, which TensorFlow has no type for. Save it as float64.")


def column_of(rows: Array) -> Column:
    if rows.dtype.kind not in "SUV":
        return Column.dense(rows)
    strings = Column.strings(rows.ravel().tolist(), "text" if rows.dtype.kind == "U" else "bytes")
    return Column(strings.values, same_shapes(len(rows), rows.shape[1:]))
