""".npy and .npz files as trees. Nothing is ever unpickled."""

import math
import shutil
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from typing import IO, Any

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.converters import formats
from shardwright.converters.arrays.tree import (
    LONE,
    NUMPY,
    ArrayFile,
    DamagedFile,
    StoredArray,
    StoredGroup,
    Tree,
    Unreadable,
    join_path,
)
from shardwright.errors import DataError, StorageError
from shardwright.errors import context as naming
from shardwright.schema.dtypes import Array

SMALL_BYTES = 16 << 20  # An archive up to this size is unpacked anew by each task that needs it.
_MAGIC, _SUFFIX = b"\x93NUMPY", ".npy"
_HEADER_BYTES, _MOST_AXES = 1 << 20, 64
_MOST_VALUES, _MOST_EMPTY_PLACES = 1 << 63, 1 << 31
Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@contextmanager
def _explain_damage() -> Iterator[None]:
    try:
        with formats.explain_damage():
            yield
    except StorageError:
        raise
    except DataError as error:
        raise DamagedFile(str(error)) from error


class SavedArray(StoredArray):
    """`url` is given where the array is a plain file of its own, and so can be read by position."""

    def __init__(self, opener: Opener, url: str | None) -> None:
        self._opener, self._url, self.attrs = opener, url, {}
        with _explain_damage(), opener() as stream:
            major, _ = np.lib.format.read_magic(stream)
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            try:
                self.shape, self._is_fortran, self.dtype = read_header(stream, max_header_size=_HEADER_BYTES)
            except (tokenize.TokenError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError) as error:
                raise DamagedFile(
                    "its header is damaged."
                ) from error  # Python's parser raises the last two on deep nests.
            if not self._is_possible():
                raise DamagedFile("its header is damaged.")
            self._start = stream.tell()
            if url and not self.dtype.hasobject:
                self.require_room(storage.size(url))
                stream.seek(self._start + self.nbytes)
                _require_end(stream)

    def _is_possible(self) -> bool:
        """A false size shows when the bytes run out. But an empty array has none, and could claim any shape."""
        if any(type(length) is not int or length < 0 for length in self.shape) or self.dtype.shape:
            return False
        most = _MOST_VALUES if self.nbytes else _MOST_EMPTY_PLACES
        return math.prod(filter(None, self.shape)) < most and self.ndim < _MOST_AXES

    def require_room(self, size: int) -> None:
        if size < self._start + self.nbytes and not self.dtype.hasobject:
            raise DamagedFile("it is cut off.")

    def __getitem__(self, index: Any) -> Any:
        rows = index[0] if isinstance(index, tuple) and len(index) == 1 else index
        if self._url and isinstance(rows, slice) and not self._is_fortran:
            start, stop, _ = rows.indices(len(self))
            width = self.nbytes // max(1, len(self))
            data = storage.read(self._url, self._start + start * width, self._start + stop * width)
            return self._array(data, (stop - start, *self.shape[1:]))
        if self._url and not storage.is_remote(self._url) and self.nbytes > SMALL_BYTES:
            # The map lasts for one slab, so that the pages that were read are let go.
            order: Any = "F" if self._is_fortran else "C"
            return np.array(np.memmap(self._url, self.dtype, "r", self._start, self.shape, order)[index])
        return self._whole[index]

    @cached_property
    def _whole(self) -> Array:
        """A damaged header may claim any size, so memory is taken only as bytes arrive."""
        with _explain_damage(), self._opener() as stream:
            stream.read(self._start)
            parts, left = [], self.nbytes
            while left and (part := stream.read(min(left, 8 * BLOCK_BYTES))):
                parts.append(part)
                left -= len(part)
            _require_end(stream)
        data = b"".join(parts)
        return self._array(data, self.shape[::-1]).T if self._is_fortran else self._array(data, self.shape)

    def _array(self, data: bytes, shape: tuple[int, ...]) -> Array:
        if len(data) < math.prod(shape) * self.dtype.itemsize:
            raise DamagedFile("it is cut off.")
        return np.ndarray(shape, self.dtype, data)


def _require_end(stream: IO[bytes]) -> None:
    if stream.read(len(_MAGIC)) == _MAGIC:
        raise DamagedFile("it holds several arrays, saved one after another. Save each to a file of its own.")


class NumPyTree(Tree):
    dialect = NUMPY

    def __init__(self, file: ArrayFile, arrays: dict[str, SavedArray], *, is_lone: bool) -> None:
        self.file, self.is_lone = file, is_lone
        self._arrays = {join_path(name) or LONE: array for name, array in arrays.items()}
        self._groups: dict[str, dict[str, None]] = {"": {}}
        for path in self._arrays:
            while path:
                path, _, name = path.rpartition("/")
                self._groups.setdefault(path, {})[name] = None

    def find(self, path: str) -> Any:
        return self._arrays.get(path, StoredGroup() if path in self._groups else None)

    def children(self, path: str) -> list[str]:
        return list(self._groups[path])

    def require_readable(self, array: Any) -> None:
        if array.dtype.hasobject:
            raise Unreadable("it holds pickled objects, which are never loaded. Save plain arrays")


@contextmanager
def _open_members(url: str, found: formats.Format) -> Iterator[dict[str, tuple[Opener, int | None]]]:
    """How to open each array, and how many bytes it has, if that is known."""
    if found is formats.NPY:
        yield {LONE: (partial(formats.open_unpacked, url), None)}
        return
    with ExitStack() as stack:
        with _explain_damage():
            archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(storage.reader(url))))
        infos = [info for info in archive.infolist() if info.filename.endswith(_SUFFIX)]
        yield {info.filename.removesuffix(_SUFFIX): (partial(archive.open, info), info.file_size) for info in infos}


@contextmanager
def open_numpy(file: ArrayFile, found: formats.Format) -> Iterator[Tree]:
    arrays = {}
    with ExitStack() as stack:
        with naming(file.shown):
            for number, (name, (opener, size)) in enumerate(
                stack.enter_context(_open_members(file.url, found)).items()
            ):
                url = f"{file.twin}-{number}" if file.twin else None
                if url is None and found is formats.NPY and not formats.is_packed(file.url):
                    url = file.url
                arrays[name] = SavedArray(partial(storage.reader, url) if url else opener, url)
                if size is not None:
                    arrays[name].require_room(size)
        yield NumPyTree(file, arrays, is_lone=found is formats.NPY)


def needs_twin(url: str, found: formats.Format) -> bool:
    if found is formats.NPY:
        return formats.is_packed(url)
    with naming(storage.shown(url)), _open_members(url, found) as members:
        return sum(size or 0 for _, size in members.values()) > SMALL_BYTES


def unpack(file: ArrayFile, found: formats.Format) -> None:
    """The twin is a plain file for each array. Reading each to its end checks its CRC."""
    with _open_members(file.url, found) as members:
        for number, (opener, _) in enumerate(members.values()):
            with storage.writer(f"{file.twin}-{number}", sync=False) as target, _explain_damage(), opener() as stream:
                shutil.copyfileobj(stream, target, BLOCK_BYTES)
