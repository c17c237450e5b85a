"""HDF5 files as trees: their links, the values that lie in other files or nowhere, and fast reads of gzip chunks.

Soft and external links, virtual datasets and external storage are followed. HDF5 gives zeros where their values are
lost, so a missing or short source is an error, and a dead link to another file is a question. A file in an object store
cannot refer to other files. Only whole chunks show that records were never written, so that goes unseen in a dataset
that has no chunks.
"""

import gc
import itertools
import math
import os
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (importing it registers its filters, on every worker)
import numpy as np

from shardwright import storage
from shardwright.codec.memory import Recycler
from shardwright.converters import formats
from shardwright.converters.arrays.tree import (
    MATLAB,
    NETCDF,
    PLAIN,
    ArrayFile,
    DamagedFile,
    Spans,
    Tree,
    Unreadable,
    WalkFindings,
    as_text,
    chunk_spans,
    join_path,
    merge_spans,
    text_attribute,
)
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError
from shardwright.schema.dtypes import Array

MATLAB_TWIN = "_MATLAB_twin"  # The attribute that marks the twin of an older MAT-file.
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# h5py's errors where a file's structure is damaged.
DAMAGE = (OSError, RuntimeError, KeyError, UnicodeDecodeError)
# Others that it raises on a damaged type or shape. They count only where h5py itself raised them.
_MISFITS = (TypeError, ValueError, IndexError, OverflowError, AttributeError, AssertionError, MemoryError)
_MATLAB_INTERNALS = ("#refs#", "#subsystem#")
_DEEPEST_LINKS = 16  # HDF5 itself follows no more in a row.
_ON_A_STORE = (
    "HDF5 cannot follow that from a file in an object store. Copy the files to a disk, and convert them there."
)
_FILTER_NAMES = {305: "LZO"}
_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_MEMORY = Recycler()  # Shared by the tasks of a process, each of which reads many slabs of one size.
_SMALLEST_DIRECT_CHUNK = 4096  # Below this, a Python call for each chunk costs more than the lock.


def find_lock() -> AbstractContextManager[Any] | None:
    """h5py's process-wide lock, which is no part of its public API.

    HDF5 is not thread-safe, and some of h5py's low-level calls, such as read_direct_chunk and py_create, do not take
    the lock. So they are made under it or, where an h5py has no lock of this name, not at all.
    """
    lock = getattr(getattr(h5py, "_objects", None), "phil", None)
    return lock if isinstance(lock, AbstractContextManager) else None


def hold_lock() -> AbstractContextManager[Any]:
    """Many small calls are quicker under the lock, as threads then do not take turns."""
    return find_lock() or nullcontext()


class _StoreFile:
    """A file in a store, as h5py reads it.

    h5py holds its lock while it waits for the store's thread. If that thread collected garbage just then, it would wait
    for the same lock to free any of h5py's objects, and neither would go on.
    """

    def __init__(self, file: Any) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int) -> bytes:
        buffer = bytearray(size)
        return bytes(buffer[: self.readinto(buffer)])

    def readinto(self, buffer: Any) -> int:
        collects = gc.isenabled()
        gc.disable()
        try:
            return int(self._file.readinto(buffer))
        finally:
            if collects:
                gc.enable()


@contextmanager
def open_hdf5(file: ArrayFile) -> Iterator[Tree]:
    url = file.twin or file.url
    with ExitStack() as stack:
        source = _StoreFile(stack.enter_context(storage.reader(url))) if storage.is_remote(url) else url
        try:
            root = stack.enter_context(h5py.File(source, "r"))
        except (*DAMAGE, *_MISFITS) as error:
            storage.raise_if_disk_failed(error, file.shown)
            if "signature not found" in str(error):
                raise DamagedFile(f"{file.shown}: it is not an HDF5, netCDF, MAT or NumPy file.") from error
            raise DamagedFile(f"{file.shown}: it cannot be opened ({error}).") from error
        try:
            yield HDF5Tree(file, root)
        except (*DAMAGE, *_MISFITS) as error:
            if not isinstance(error, DAMAGE) and not formats.is_raised_by("h5py", error):
                raise
            storage.raise_if_disk_failed(error, file.shown)
            raise DamagedFile(f"{file.shown}: its structure is damaged ({error}).") from error


@contextmanager
def create_scratch_file(url: str) -> Iterator[Any]:
    """A new HDF5 file that appears at `url` whole. HDF5 writes it by the name of the writer's file on disk."""
    with storage.writer(url, sync=False) as target, h5py.File(target.name, "w", track_order=True) as root:
        yield root


class HDF5Tree(Tree):
    def __init__(self, file: ArrayFile, root: Any) -> None:
        url = file.twin or file.url
        self.file, self._root, self._is_remote = file, root, storage.is_remote(url)
        self._number = root.id.fileno
        self._filters: dict[Any, tuple[int, ...]] = {}
        self._offsets: dict[Any, int | None] = {}
        self.dialect = PLAIN
        if MATLAB_TWIN in root.attrs or (root.userblock_size and storage.read(url, 0, 6) == b"MATLAB"):
            self.dialect = MATLAB
        elif "_NCProperties" in root.attrs or "_nc3_strict" in root.attrs or url.lower().endswith((".nc", ".nc4")):
            self.dialect = NETCDF

    def find(self, path: str) -> Any:
        if self._is_remote:
            _require_no_external_link(self._root, path, _DEEPEST_LINKS)
        try:
            return self._root[path or "/"]
        except DAMAGE:
            return None

    def children(self, path: str) -> list[str]:
        return [as_text(name) for name in self._root[path or "/"] if name not in _MATLAB_INTERNALS]

    def walk(self, path: str, findings: WalkFindings, *, aliases: bool = False) -> dict[str, Any]:
        """Goes depth first through plain names, and follows links only when none is left."""
        arrays: dict[str, Any] = {}
        first_names: dict[Any, str] = {}
        pending = [(path, self._root[path or "/"])]
        links: deque[tuple[str, Any]] = deque()
        while pending or links:
            own, node = pending.pop() if pending else self._follow(*links.popleft(), findings)
            shown = own.removeprefix(f"{path}/") or "/"
            if node is None:
                continue
            is_dataset = isinstance(node, h5py.Dataset)
            if first_names.setdefault(node.id, shown) != shown and not (aliases and is_dataset):
                findings.leave_out(LeftOut(shown, f"it is another name for {first_names[node.id]}"))
            elif is_dataset:
                if not is_bare_dimension(node):
                    arrays[own] = node
            elif "pandas_type" in node.attrs:
                findings.leave_out(_pandas_group(shown, node))
            elif isinstance(node, h5py.Group):
                plain = []
                for name in (name for name in node if name not in _MATLAB_INTERNALS):
                    if isinstance(name, bytes):
                        findings.leave_out(LeftOut(join_path(own, as_text(name)), "its name is not UTF-8"))
                    elif isinstance(link := node.get(name, getlink=True), h5py.HardLink):
                        plain.append((join_path(own, name), node[name]))
                    else:
                        links.append((join_path(own, name), link))
                pending += reversed(plain)
        return arrays

    def _follow(self, path: str, link: Any, findings: WalkFindings) -> tuple[str, Any]:
        node, target = self.find(path), getattr(link, "path", "?")
        if node is not None:
            self.note_link(node, findings)
        elif isinstance(link, h5py.ExternalLink):
            findings.dead.add(f"{path} (to {link.filename}:{target})")
        else:
            findings.leave_out(LeftOut(path, f"it links to {target}, which cannot be opened"))
        return path, node

    def note_link(self, node: Any, findings: WalkFindings) -> None:
        if node.id.fileno != self._number:
            findings.linked.add(os.path.abspath(node.file.filename))

    def require_readable(self, array: Any) -> None:
        try:
            array.dtype  # noqa: B018 (it raises for time types and quad floats)
        except (TypeError, ValueError) as error:
            raise Unreadable(f"h5py has no type for it ({error}). Store it as plain integers or floats") from error
        if array.shape is None:
            raise Unreadable("it is empty")
        if is_bare_dimension(array):
            raise Unreadable("it is a netCDF dimension with no values")
        if text_attribute(array, "PSEUDOATOM") == "object":
            raise Unreadable("it holds pickles, which are never loaded")
        properties = array.id.get_create_plist()
        for code, _, _, label in map(properties.get_filter, range(properties.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise Unreadable(
                    f"it is compressed with {_FILTER_NAMES.get(code) or as_text(label)} (filter {code}), which neither "
                    "h5py nor hdf5plugin has. Repack it where that filter is installed, as with `ptrepack` or "
                    "`h5repack -f GZIP=4`"
                )

    def stored_size(self, array: Any) -> int:
        return int(array.id.get_storage_size())

    def dimensions(self, array: Any) -> tuple[str | None, ...]:
        if "DIMENSION_LIST" in array.attrs:
            return tuple(join_path(str(scales[0].name)) if len(scales) == 1 else None for scales in array.dims)
        return (join_path(str(array.name)), *[None] * (array.ndim - 1)) if array.is_scale and array.ndim else ()

    def is_whole(self, path: str, array: Any, findings: WalkFindings, depth: int = 0) -> bool:
        """Where values are not there, HDF5 gives fill values and no error."""
        properties = array.id.get_create_plist()
        if properties.get_layout() == h5py.h5d.VIRTUAL:
            return self._is_all_mapped(path, array, findings, depth)
        if properties.get_external_count():
            self._require_external_values(path, array, findings)
            return True
        if properties.get_layout() == h5py.h5d.CHUNKED:
            counts = (math.ceil(size / step) for size, step in zip(array.shape, array.chunks, strict=True))
            return bool(array.id.get_num_chunks() >= math.prod(counts))
        return bool(array.id.get_storage_size() or not array.size)

    def written_spans(self, array: Any, axis: int) -> Spans:
        if array.is_virtual:
            spaces = [source.vspace for source in array.virtual_sources()]
            if any(map(_is_unlimited, spaces)):
                return super().written_spans(array, axis)
            return merge_spans((low[axis], high[axis] + 1) for low, high in (s.get_select_bounds() for s in spaces))
        starts: set[int] = set()
        if array.chunks:
            array.id.chunk_iter(lambda chunk: starts.add(chunk.chunk_offset[axis]))
        return chunk_spans(array, axis, starts)

    def _require_external_values(self, path: str, dataset: Any, findings: WalkFindings) -> None:
        if self._is_remote:
            raise DataError(f"{path} keeps its values in {dataset.external[0][0]}. {_ON_A_STORE}")
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix() or b"")
        left = dataset.size * dataset.id.get_type().get_size()
        for name, offset, size in dataset.external:
            needed = min(size, left)
            if not needed:
                continue
            left -= needed
            source = os.path.abspath(os.path.join(prefix, name))
            start = f"{path} keeps its values in {source}, which"
            if not os.path.isfile(source):
                raise DataError(f"{start} is missing. HDF5 looks for such a file from the current folder.")
            if os.path.getsize(source) < offset + needed:
                raise DataError(f"{start} has {os.path.getsize(source):,} bytes and needs {offset + needed:,}.")
            findings.linked.add(source)

    def _is_all_mapped(self, path: str, dataset: Any, findings: WalkFindings, depth: int) -> bool:
        if depth > _DEEPEST_LINKS:
            raise DataError(f"{path} is a virtual dataset whose sources lead round in a circle.")
        mapped, are_whole = 0, True
        for source in dataset.virtual_sources():
            if self._is_remote and source.file_name != ".":
                raise DataError(f"{path} is a virtual dataset over {source.file_name}. {_ON_A_STORE}")
            is_pattern = "%b" in source.file_name + source.dset_name
            # One that is unlimited is as long as the sources that exist.
            mapped += dataset.size if is_pattern or _is_unlimited(source.vspace) else source.vspace.get_select_npoints()
            if not is_pattern:
                with self._virtual_source(path, dataset, source, findings) as target:
                    are_whole &= self.is_whole(path, target, findings, depth + 1)
        return are_whole and mapped >= dataset.size

    @contextmanager
    def _virtual_source(self, path: str, dataset: Any, source: Any, findings: WalkFindings) -> Iterator[Any]:
        def lost(what: str) -> DataError:
            return DataError(f"{path} is a virtual dataset whose source {what}.")

        with ExitStack() as stack:
            root, name = dataset.file, source.dset_name
            if source.file_name != ".":
                url = _locate(source.file_name.replace("%%", "%"), dataset)
                if not os.path.exists(url):
                    raise lost(f"{url} is missing")
                try:
                    root = stack.enter_context(h5py.File(url, "r"))
                except OSError as error:
                    raise lost(f"{url} cannot be opened ({error})") from error
                findings.linked.add(url)
                name = f"{url}:{name}"
            try:
                target = root[source.dset_name.replace("%%", "%")]
            except DAMAGE:
                target = None
            if not isinstance(target, h5py.Dataset):
                raise lost(f"{name} is missing")
            if self._is_remote and target.file.id != root.id:
                raise DataError(f"{path} is a virtual dataset over a link to another file. {_ON_A_STORE}")
            self.note_link(target, findings)
            if not _covers(target, source):
                raise lost(f"{name} has the shape {target.shape}, which is less than is taken from it")
            yield target

    def slab(self, array: Any, axis: int, start: int, stop: int) -> Array:
        """Reads plain numbers and inflates gzip outside h5py's lock, so that threads can do that at once."""
        if axis == 0 and (rows := self._read_contiguous(array, start, stop)) is not None:
            return rows
        if array.id not in self._filters:
            self._filters[array.id] = _direct_filters(array)
        filters = self._filters[array.id]
        slab = _inflate(array, _SHUFFLE in filters, axis, start, stop) if filters else None
        return super().slab(array, axis, start, stop) if slab is None else slab

    def _read_contiguous(self, array: Any, start: int, stop: int) -> Array | None:
        """Rows that lie in this file just as in memory, read straight into memory that was used before."""
        if array.id not in self._offsets:
            is_here = not self._is_remote and self._root.driver == "sec2" and array.id.fileno == self._number
            self._offsets[array.id] = _contiguous_offset(array) if is_here else None
        offset = self._offsets[array.id]
        if offset is None:
            return None
        length, *row_shape = array.shape
        rows = _MEMORY.empty((max(0, min(stop, length) - start), *row_shape), array.dtype)
        offset += start * math.prod(row_shape) * rows.itemsize
        return rows if os.preadv(self._root.id.get_vfd_handle(), [rows.data], offset) == rows.nbytes else None


def is_bare_dimension(dataset: Any) -> bool:
    """netCDF-4 keeps a dataset with no values for each dimension that has no coordinates."""
    return (text_attribute(dataset, "NAME") or "").startswith(BARE_DIMENSION)


def _pandas_group(path: str, group: Any) -> LeftOut:
    members = (group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink))
    reason = (
        "it is in pandas' own layout, which keeps column names in pickles. "
        f"Export it with pandas.read_hdf(...).to_parquet(...), then use {formats.spell_command('table')}"
    )
    return LeftOut(path, reason, sum(each.id.get_storage_size() for each in members if isinstance(each, h5py.Dataset)))


def _require_no_external_link(group: Any, path: str, hops: int) -> None:
    """Given a file object, HDF5 opens every linked file as that same object, and so reads the wrong values."""
    node = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        if not isinstance(node, h5py.Group) or not hops:
            return
        link = node.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise DataError(f"{path} links to {link.filename}. {_ON_A_STORE}")
        if isinstance(link, h5py.SoftLink):
            _require_no_external_link(node, link.path, hops - 1)
        try:
            node = node[name]
        except DAMAGE:
            return


def _locate(name: str, dataset: Any) -> str:
    """Where HDF5 finds a virtual dataset's source: the first of these places that has it."""
    places = []
    if os.path.isabs(name):
        places.append(name)
        name = os.path.basename(name)
    folder = os.path.dirname(dataset.file.filename)
    for prefix in filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(":")):
        places.append(os.path.join(prefix.replace("${ORIGIN}", folder), name))
    places += [os.path.join(folder, name), name]
    return os.path.abspath(next(filter(os.path.exists, places), places[0]))


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*counts, *blocks)


def _covers(target: Any, source: Any) -> bool:
    if _is_unlimited(source.vspace):
        return True
    if source.src_space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return bool(target.size >= source.vspace.get_select_npoints())
    _, ends = source.src_space.get_select_bounds()
    return len(ends) == target.ndim and all(end < size for end, size in zip(ends, target.shape, strict=True))


def _is_plain_number(dataset: Any) -> bool:
    """Whether its values are stored just as NumPy holds them."""
    if find_lock() is None or dataset.dtype.kind not in "iuf" or dataset.dtype.itemsize > 8:
        return False
    with hold_lock():
        return bool(dataset.id.get_type().equal(h5py.h5t.py_create(dataset.dtype)))


def _contiguous_offset(dataset: Any) -> int | None:
    """Where its values start, if they are plain numbers that were written in one piece."""
    with hold_lock():
        is_written = _is_plain_number(dataset) and 0 < dataset.id.get_storage_size() == dataset.nbytes
        offset: int | None = dataset.id.get_offset() if is_written else None
    return offset


def _direct_filters(dataset: Any) -> tuple[int, ...]:
    """The dataset's filters, if its chunks are plain numbers that zlib and NumPy can restore."""
    dtype = dataset.dtype
    if not dataset.chunks or not _is_plain_number(dataset):
        return ()
    if math.prod(dataset.chunks) * dtype.itemsize < _SMALLEST_DIRECT_CHUNK:
        return ()
    with hold_lock():
        properties = dataset.id.get_create_plist()
        filters = tuple(properties.get_filter(index)[0] for index in range(properties.get_nfilters()))
    return filters if filters in ((_DEFLATE,), (_SHUFFLE, _DEFLATE)) else ()


def _inflate(dataset: Any, is_shuffled: bool, axis: int, start: int, stop: int) -> Array | None:
    """None where a chunk is unwritten, unfiltered or damaged: h5py knows what to make of those."""
    chunks, dtype, lock = dataset.chunks, dataset.dtype, hold_lock()
    size = math.prod(chunks) * dtype.itemsize
    bounds = [(start, stop) if own == axis else (0, length) for own, length in enumerate(dataset.shape)]
    slab = _MEMORY.empty(tuple(high - low for low, high in bounds), dtype)
    corners = (range(low - low % step, high, step) for (low, high), step in zip(bounds, chunks, strict=True))
    for corner in itertools.product(*corners):
        try:
            with lock:
                skipped_filters, packed = dataset.id.read_direct_chunk(corner)
            inflater = zlib.decompressobj()
            data = np.frombuffer(inflater.decompress(packed, size + 1), np.uint8)
        except (OSError, RuntimeError, ValueError, MemoryError, zlib.error):
            return None
        if skipped_filters or len(data) != size or not inflater.eof:
            return None
        if is_shuffled and dtype.itemsize > 1:
            data = np.stack(list(data.reshape(dtype.itemsize, -1)), axis=1)
        into, out_of = [], []
        for at, step, (low, high) in zip(corner, chunks, bounds, strict=True):
            first, last = max(at, low), min(at + step, high)
            into.append(slice(first - low, last - low))
            out_of.append(slice(first - at, last - at))
        slab[tuple(into)] = np.reshape(data.view(dtype), chunks)[tuple(out_of)]
    return slab
