"""Records that are made of image files, on disk or in a store: read their headers, and serve them as blocks.

A source lists one file for each record and image feature. It notes the records that it knows to be bad in `causes`,
which maps a record's position to what is wrong with it. Those keep their positions, and come out as rejects.

A TIFF beyond the limit of pixels is bad too, unless tiles are cut next. Then a block holds its URL, not its bytes.
"""

import functools
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject
from shardwright.blocks.labels import GAP, find_classes
from shardwright.converters.image_features import UNREADABLE, as_row, mark_opaque
from shardwright.converters.source import Context, Result, Rows, digest, scan_spans
from shardwright.errors import DataError, StorageError, counted, size_text, spelled
from shardwright.images.header import read_header
from shardwright.images.large import LargeTiff
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

IMAGE, KEY, LABEL, TEXT = "image", "key", "label", "text"
_FILE_ERRORS = (FileNotFoundError, IsADirectoryError, DataError)
_RECORDS_A_BLOCK = 4096
_FILE_BYTES_A_BLOCK = BLOCK_BYTES // 4  # Small files may grow much when they are stored as pixels.
_COMPARED_BYTES = 4096
_SEPARATOR = "\0"
_MOST_COUNTED_BYTES = 2**31 - 1  # What a table of headers can hold.

Names = tuple[str, ...]


def large_column(name: str) -> str:
    """The column with the URL of each large TIFF of a feature. No feature can have such a name."""
    return f"{name}\0url"


@dataclass(frozen=True)
class FileColumn:
    """One file for each record, by its path under `root`; "" where a record has none."""

    root: str
    names: Sequence[str]

    def url(self, index: int) -> str:
        return storage.join(self.root, self.names[index])

    def shown(self, index: int) -> str:
        return storage.shown(self.url(index))

    def pick(self, indexes: Iterable[int]) -> "FileColumn":
        return FileColumn(self.root, [self.names[index] for index in indexes])

    def pack(self, indexes: Iterable[int]) -> "PackedFileColumn":
        return PackedFileColumn(self.root, _SEPARATOR.join(self.names[index] for index in indexes))


@dataclass(frozen=True)
class PackedFileColumn:
    """Some names of a listing, for a task. One string is far lighter to send than a list of many."""

    root: str
    names: str

    def unpack(self) -> FileColumn:
        return FileColumn(self.root, self.names.split(_SEPARATOR))


def map_files(label: str, function: Callable[[str], Result], files: FileColumn, context: Context) -> list[Result]:
    """`function` of each file's URL, on the job's workers."""
    tasks = [files.pack(range(rows.start, rows.stop)) for rows in scan_spans(len(files.names))]
    results = context.map(label, functools.partial(_for_each, function), tasks) if tasks else []
    return [result for some in results for result in some]


def _for_each(function: Callable[[str], Result], task: PackedFileColumn) -> list[Result]:
    files = task.unpack()
    return [function(files.url(index)) for index in range(len(files.names))]


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _header_row(url: str, size: int, is_tiled: bool) -> tuple[int, ...]:
    with storage.sample_reader(url, size) as file:
        try:
            if size > limits.RECORD_BYTES:
                raise DataError(f"the file is over the limit of {size_text(limits.RECORD_BYTES)}")
            return as_row(read_header(file), size)
        except DataError as error:
            storage.raise_if_disk_failed(error, storage.shown(url))
            file.seek(0)
            tiff = LargeTiff.of(file, size)
            if tiff is None:
                raise
            if not is_tiled:
                step = spelled(command_line="--tiles 512", python=".tiles(512)")
                raise DataError(f"{error} ({step} as the first step reads it piece by piece)") from error
            return as_row(tiff.header(), min(size, _MOST_COUNTED_BYTES))


def _read_some_headers(task: PackedFileColumn, is_tiled: bool) -> tuple[Array, dict[int, str], str]:
    """The table of headers, why some files have none, and a stamp."""
    files = task.unpack()
    rows = [UNREADABLE] * len(files.names)
    causes, stamps = {}, []
    for index, name in enumerate(files.names):
        if not name:
            continue
        url = files.url(index)
        try:
            size, token = storage.stamp(url)
            stamps.append((name, size, token))
            rows[index] = _header_row(url, size, is_tiled)
        except _FILE_ERRORS as error:
            storage.raise_if_disk_failed(error, storage.shown(url))
            causes[index] = _cause(error)
    return np.array(rows, np.int32), causes, digest(stamps)


def read_headers(listings: Sequence[FileColumn], causes: dict[int, str], context: Context) -> tuple[list[Array], str]:
    """A table of headers for each listing, and a stamp of all the files. Unreadable ones are added to `causes`."""
    cuts = [(files, rows) for files in listings for rows in scan_spans(len(files.names))]
    tasks = [files.pack(range(rows.start, rows.stop)) for files, rows in cuts]
    work = functools.partial(_read_some_headers, is_tiled=context.allow_large_images)
    headers, problems, stamps = zip(*context.map("Reading headers", work, tasks), strict=True)
    for (files, rows), own in zip(cuts, problems, strict=True):
        for index, cause in own.items():
            position = rows.start + index
            causes.setdefault(position, f"{files.shown(position)}: {cause}" if len(listings) > 1 else cause)
    tables = np.split(np.concatenate(headers), len(listings))
    for files, table in zip(listings, tables, strict=True):
        mark_opaque(table, files.url)
    return tables, digest(stamps)


@dataclass(frozen=True)
class ValueColumn:
    """A feature of text or numbers, such as captions: a tuple of them for each record, or None where it has none.

    Attributes:
        is_list: Whether a record may have any number of them, and not exactly one.
    """

    values: Sequence[tuple[Any, ...] | None]
    dtype: str = "text"
    is_list: bool = False

    def pick(self, indexes: Iterable[int | None]) -> Self:
        return replace(self, values=[None if index is None else self.values[index] for index in indexes])

    def stored(self) -> "ValueColumn":
        """As blocks hold them."""
        return self

    def column(self) -> Column:
        present = np.array([value is not None for value in self.values], bool)
        items = [item for value in self.values for item in value or ()]
        flat = Column.strings(items, "text") if self.dtype == "text" else Column.dense(np.array(items, self.dtype))
        if not self.is_list:
            return Column(flat.values, flat.shapes, present)
        sizes = np.array([len(value) for value in self.values if value is not None], np.int64)
        return Column(flat.values, sizes[:, None], present)

    def feature(self, bad: Sequence[int]) -> Feature:
        """The records at `bad` are not stored, so they need no value."""
        is_missing = np.delete(np.array([value is None for value in self.values], bool), list(bad))
        return Feature(self.dtype, (None,) if self.is_list else (), optional=bool(is_missing.any()))


@dataclass(frozen=True)
class LabelColumn(ValueColumn):
    """A feature whose values are the names of classes. `classes` has those in the order of their ids, once known."""

    dtype: str = "int64"
    classes: Names = ()

    @classmethod
    def single(cls, names: Sequence[str | None], classes: Names = ()) -> "LabelColumn":
        """One class for each record, or none."""
        shared: dict[str | None, Names] = {name: (name,) for name in set(names) if name}
        return cls(list(map(shared.get, names)), classes=classes)

    def settled(self, name: str, context: Context, *, has_gaps: bool) -> "LabelColumn":
        """With its `classes`, one spelling for each, and None for cells such as NA."""
        if self.classes:
            return self
        distinct = Counter(self.values)
        spellings: Counter[str] = Counter()
        for value, count in distinct.items():
            spellings.update(dict.fromkeys(value or (), count))
        found = find_classes(spellings, declared_classes(context, name), has_gaps=has_gaps and not self.is_list)
        for text in found.changes(name):
            context.decisions.take(text, changes_data=True)
        renamed: dict[Names | None, Names | None] = {None: None}
        for value in distinct.keys() - {None}:
            names = tuple(dict.fromkeys(found.names[found.ids[own]] for own in value or () if found.ids[own] != GAP))
            renamed[value] = names if names or self.is_list else None
        return replace(self, values=[renamed[value] for value in self.values], classes=found.names)

    def stored(self) -> ValueColumn:
        id_of = {name: index for index, name in enumerate(self.classes)}
        ids = {value: value and tuple(sorted(map(id_of.__getitem__, value))) for value in set(self.values)}
        return ValueColumn([ids[value] for value in self.values], self.dtype, self.is_list)

    def feature(self, bad: Sequence[int]) -> Feature:
        plain = super().feature(bad)
        return Feature(self.dtype, plain.shape, classes=self.classes or None, optional=plain.optional)


def may_add(name: str, context: Context) -> bool:
    """A whole schema, as of a dataset that is added to, says which features there are. None is found beyond those."""
    return not context.declared or context.is_partial or name in context.declared


def declared_classes(context: Context, name: str = LABEL) -> Names:
    return tuple(context.declared[name].classes or ()) if name in context.declared else ()


def find_copies(files: FileColumn, sizes: Array, context: Context) -> Array | None:
    """`Survey.parents` that keep equal files in one split, where splits are drawn.

    Only files of equal size are read. Uncompressed ones all have one size, so a piece of each is compared first.
    """
    if not context.deals_splits:
        return None
    groups = np.where(sizes > 0, sizes, -1 - np.arange(len(sizes), dtype=np.int64))
    for is_whole in (False, True):
        _, inverse, counts = np.unique(groups, return_inverse=True, return_counts=True)
        alike = np.flatnonzero(counts[inverse] > 1)
        if is_whole:
            alike = alike[sizes[alike] > _COMPARED_BYTES]
        cuts = [alike[rows.start : rows.stop] for rows in scan_spans(len(alike))]
        tasks = [(files.pack(own.tolist()), sizes[own], is_whole) for own in cuts]
        if tasks:
            groups[alike] = np.concatenate(context.map("Comparing files", _content_hashes, tasks))
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    if len(firsts) == len(groups):
        return None
    copies = counted(len(groups) - len(firsts), "file")
    context.decisions.take(f"Found {copies} with the same bytes as another. Equal files stay in one split.")
    parents: Array = firsts[inverse]
    return parents


def _content_hashes(task: tuple[PackedFileColumn, Array, bool]) -> Array:
    packed, sizes, is_whole = task
    files, hashes = packed.unpack(), []
    for index, size in enumerate(sizes.tolist()):
        start, stop = (0, size) if is_whole else (max(0, (size - _COMPARED_BYTES) // 2), (size + _COMPARED_BYTES) // 2)
        hasher = hashlib.blake2b(b"%d " % size, digest_size=8)
        for at in range(start, min(stop, size), BLOCK_BYTES):
            hasher.update(storage.read(files.url(index), at, min(stop, size, at + BLOCK_BYTES)))
        hashes.append(hasher.digest())
    return np.frombuffer(b"".join(hashes), np.int64)


@dataclass(frozen=True)
class FileRecords:
    """All records of a source: by feature, their files and their other values, and which files are large TIFFs.

    Without `reads_files`, the files only tell where a record came from.
    """

    images: Mapping[str, FileColumn]
    keys: Sequence[str]
    causes: Mapping[int, str]
    values: Mapping[str, ValueColumn] = field(default_factory=dict)
    large: Mapping[str, Array] = field(default_factory=dict)
    reads_files: bool = True

    def origin(self, index: int) -> str:
        shown = [files.shown(index) for files in self.images.values() if files.names[index]]
        return " and ".join(dict.fromkeys(shown)) or self.keys[index]

    def admit(self, context: Context) -> None:
        lines = [f"{self.origin(index)}: {self.causes[index]}" for index in sorted(self.causes)]
        context.admit(lines, len(self.keys))

    def part(self, rows: Rows) -> "FilePart":
        positions = rows.positions()
        picked = positions.tolist()
        own = FileRecords(
            {name: files.pick(picked) for name, files in self.images.items()},
            [self.keys[position] for position in picked],
            {row: self.causes[position] for row, position in enumerate(picked) if position in self.causes},
            {name: values.pick(picked) for name, values in self.values.items()},
            {name: is_large[positions] for name, is_large in self.large.items() if is_large[positions].any()},
            self.reads_files,
        )
        return FilePart(rows, own)


@dataclass(frozen=True)
class FilePart:
    """The `records` at some `rows` of a source. They go by their row within the part."""

    rows: Rows
    records: FileRecords

    @functools.cached_property
    def _positions(self) -> Array:
        return self.rows.positions()

    def origin(self, position: int) -> str:
        return self.records.origin(int(np.searchsorted(self._positions, position)))

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        wanted = [name for name in self.records.images if self.records.reads_files and (only is None or name in only)]
        loaded: dict[int, list[bytes]] = {}
        rejects: list[Reject] = []
        size = 0
        for row, position in enumerate(self._positions.tolist()):
            try:
                if row in self.records.causes:
                    raise DataError(self.records.causes[row])
                loaded[row] = [self._read(name, row) for name in wanted]
                size += sum(map(len, loaded[row]))
            except StorageError:
                raise
            except _FILE_ERRORS as error:
                rejects.append(Reject(position, _cause(error)))
            if size >= _FILE_BYTES_A_BLOCK or len(loaded) >= _RECORDS_A_BLOCK:
                yield self._block(wanted, loaded, rejects)
                loaded, rejects, size = {}, [], 0
        if loaded or rejects:
            yield self._block(wanted, loaded, rejects)

    def _read(self, name: str, row: int) -> bytes:
        if name in self.records.large and self.records.large[name][row]:
            return b""
        return storage.read(self.records.images[name].url(row))

    def _block(self, names: Sequence[str], loaded: Mapping[int, list[bytes]], rejects: Sequence[Reject]) -> Block:
        """`loaded` has, by row, a file for each of `names`."""
        rows = np.array(list(loaded), np.int64)
        columns = {}
        for index, name in enumerate(names):
            columns[name] = Column.strings([files[index] for files in loaded.values()], "bytes")
            if name in self.records.large:
                is_large = self.records.large[name][rows]
                urls = [os.fsencode(self.records.images[name].url(row)) for row in rows[is_large].tolist()]
                columns[large_column(name)] = Column.strings(urls, "bytes", is_large)
        columns[KEY] = Column.strings([self.records.keys[row] for row in loaded], "text")
        for name, own in self.records.values.items():
            columns[name] = own.pick(loaded).column()
        return Block(self._positions[rows], columns, tuple(rejects))
