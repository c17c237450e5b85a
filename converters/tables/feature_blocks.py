"""Spooled table rows as features: columns chosen, renamed or joined into arrays, cells parsed, image paths loaded."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.blocks.checks import cast_numbers, element_fault, prints_back
from shardwright.blocks.columns import Block, Column, same_shapes
from shardwright.blocks.conform import note_faults
from shardwright.converters.spool import SpoolPart
from shardwright.converters.tables import cells
from shardwright.converters.tables.cells import CellReading, without_cells
from shardwright.errors import option
from shardwright.schema import dtypes

IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".JPG", ".PNG", ".JPEG")
_FILES_A_BLOCK = 64


@dataclass(frozen=True)
class ArrayColumns:
    """The columns of one array, in order, and the dtype that holds them all."""

    name: str
    columns: tuple[str, ...]
    dtype: str

    def column(self, members: Sequence[Column], reasons: dict[int, str]) -> Column:
        """A missing cell is an empty text or NaN. Among other values it makes its row bad."""
        count = len(members[0])
        shapes = same_shapes(count, (len(members),))
        if self.dtype == "text":
            return Column(_interleave(members, count), shapes)
        values = np.zeros((len(members), count), dtypes.numpy_dtype(self.dtype))
        for row, column, member in zip(values, self.columns, members, strict=True):
            if member.present is not None and self.dtype in dtypes.FLOATS:
                row[:] = np.nan
            elif member.present is not None:
                for missing in np.flatnonzero(~member.present).tolist():
                    reasons.setdefault(missing, _gap_reason(self.name, column))
            if len(member.shapes):
                row[member.rows], changed = cast_numbers(member.values, self.dtype)
                for inexact in member.rows[changed].tolist():
                    reasons.setdefault(inexact, f"feature {self.name!r}: {self.dtype} cannot hold its {column} exactly")
        return Column(values.T.reshape(-1), shapes)


def _gap_reason(name: str, column: str) -> str:
    return f"feature {name!r}: its {column} is missing ({option('cast', {name: 'float64'})} stores a gap as NaN)"


def _interleave(members: Sequence[Column], count: int) -> pa.Array:
    """The cells row by row, from cells column by column."""
    parts = [pa.array([""], pa.large_string())]
    places = np.zeros((len(members), count), np.int64)
    start = 1
    for row, member in zip(places, members, strict=True):
        if len(member.shapes):
            row[member.rows] = np.arange(start, start + len(member.values))
            parts.append(member.values)
            start += len(member.values)
    return pa.concat_arrays(parts).take(places.T.reshape(-1))


@dataclass(frozen=True)
class Treatment:
    """What is done to the spooled columns. All names but the values of `sources` are those of features.

    Attributes:
        sources: The column behind each feature, or the columns.
        gaps: Texts that the user says mean "missing", in any column.
        readings: How to parse the text columns that are not text. Some blocks have their numbers already.
        narrowed: The float64 columns that become float32, and whether that is taken to be exact.
        labels: The label columns, which become the text of their classes. With each, the class of every spelling that
            differs from its class's, or None for a gap.
        paths: The columns of image paths.
        folders: Where those paths start, by the prefix of a block's origins.
        parents: The columns that hold only empty lists, where other rows have lists of objects.
    """

    sources: Mapping[str, str | ArrayColumns]
    gaps: tuple[str, ...] = ()
    readings: Mapping[str, CellReading] = field(default_factory=dict)
    narrowed: Mapping[str, bool] = field(default_factory=dict)
    labels: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    paths: frozenset[str] = frozenset()
    folders: Mapping[str, str] = field(default_factory=dict)
    parents: frozenset[str] = frozenset()

    def columns_of(self, name: str) -> tuple[str, ...]:
        source = self.sources[name]
        return source.columns if isinstance(source, ArrayColumns) else (source,)

    def parents_of(self, column: str) -> list[str]:
        return sorted(parent for parent in self.parents if column.startswith(f"{parent}/"))


@dataclass(frozen=True)
class TablePart:
    """Some rows of the spool, as features."""

    spooled: SpoolPart
    treatment: Treatment

    def origin(self, position: int) -> str:
        return self.spooled.origin(position)

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        names = [name for name in self.treatment.sources if only is None or name in only]
        needed = [column for name in names for column in self.treatment.columns_of(name)]
        parents = [(column, parent) for column in needed for parent in self.treatment.parents_of(column)]
        for block in self.spooled.blocks([*needed, *(parent for _, parent in parents)]):
            for column, parent in parents:
                if parent in block.columns and block.columns[parent].shapes.shape[1]:
                    block.columns[column] = _or_empty(block.columns.get(column), block.columns[parent])
            block = self._as_features(block, names)
            if self.treatment.paths.isdisjoint(block.columns) or not len(block):
                yield block
                continue
            for start in range(0, len(block), _FILES_A_BLOCK):
                rows = np.arange(start, min(len(block), start + _FILES_A_BLOCK))
                yield self._load_images(replace(block.take(rows), rejects=() if start else block.rejects))

    def _as_features(self, block: Block, names: Sequence[str]) -> Block:
        reasons: dict[int, str] = {}
        columns = {}
        for name in names:
            source = self.treatment.sources[name]
            if isinstance(source, ArrayColumns):
                columns[name] = self._convert_type(name, self._array(source, block, reasons), reasons)
            elif source in block.columns:
                columns[name] = self._convert_type(name, self._single(name, block.columns[source], reasons), reasons)
        return replace(block, columns=columns).without(reasons)

    def _single(self, name: str, column: Column, reasons: dict[int, str]) -> Column:
        treatment = self.treatment
        column = cells.without_gaps(column, treatment.gaps)
        if name in treatment.readings and cells.has_cells(column):
            return _parse_cells(name, column, treatment.readings[name], reasons)
        if name in treatment.labels:
            return _as_classes(column, treatment.labels[name])
        return cells.as_names(column) if name in treatment.paths else column

    def _array(self, source: ArrayColumns, block: Block, reasons: dict[int, str]) -> Column:
        treatment = self.treatment
        reading = treatment.readings.get(source.name)
        members = [
            cells.without_gaps(block.columns.get(name) or Column.absent(len(block)), treatment.gaps)
            for name in source.columns
        ]
        if reading is None:
            column = source.column(members, reasons)
            return _as_classes(column, treatment.labels[source.name]) if source.name in treatment.labels else column
        has_text = any(member.dtype == "text" and len(member.values) for member in members)
        if has_text or dtypes.family(reading.dtype) != "number":
            # Those that were spooled as numbers print as text that gives the same numbers.
            texts = source.column(list(map(cells.as_text, members)), reasons)
            return _parse_cells(source.name, texts, reading, reasons, source.columns)
        if reading.is_float:
            return replace(source, dtype="float64").column(list(map(_as_floats, members)), reasons)
        return replace(source, dtype="int64").column(members, reasons)

    def _convert_type(self, name: str, column: Column, reasons: dict[int, str]) -> Column:
        treatment = self.treatment
        if name in treatment.readings and treatment.readings[name].is_float:
            column = _as_floats(column)
        if name in treatment.narrowed and column.dtype in ("float64", "int64"):
            wide = column.values.astype(np.float64, copy=False)
            narrow, wrong = cast_numbers(wide, "float32", rounding=True)
            expected = "a number that float32 holds"
            if not treatment.narrowed[name]:
                wrong |= ~prints_back(wide)
                expected += f" ({option('cast', {name: 'float32'})} rounds it)"
            note_faults(reasons, name, element_fault("dtype", column, wrong, expected))
            return replace(column, values=narrow)
        return column

    def _load_images(self, block: Block) -> Block:
        reasons: dict[int, str] = {}
        columns = dict(block.columns)
        for name in self.treatment.paths & columns.keys():
            files = []
            for row, path in zip(columns[name].rows.tolist(), columns[name].values.to_pylist(), strict=True):
                folder = self.treatment.folders[self.spooled.block_of(int(block.positions[row])).prefix]
                try:
                    files.append(_read_image(folder, path))
                except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError) as error:
                    cause = getattr(error, "strerror", None) or error
                    reasons[row] = f"feature {name!r}: cannot read {path!r} ({cause})"
                    files.append(b"")
            columns[name] = Column.strings(files, "bytes", columns[name].present)
        return replace(block, columns=columns).without(reasons)


def _or_empty(column: Column | None, empties: Column) -> Column:
    """A member of a list of objects, which is an empty list wherever that list is."""
    if column is None or not len(column.shapes):
        return empties
    rank = column.shapes.shape[1]
    if not rank:
        return column
    shapes, present = np.zeros((len(column), rank), np.int64), np.zeros(len(column), bool)
    shapes[column.rows] = column.shapes
    present[column.rows] = present[empties.rows] = True
    return Column(column.values, shapes[present], present)


def _as_classes(column: Column, respelled: Mapping[str, str | None]) -> Column:
    column = cells.as_text(column)
    if not respelled:
        return column
    coded = column.values.dictionary_encode()
    names = pa.array([respelled.get(text, text) for text in coded.dictionary.to_pylist()], pa.large_string())
    column = replace(column, values=names.take(coded.indices))
    return without_cells(column, column.values.is_null().to_numpy(zero_copy_only=False))


def _as_floats(column: Column) -> Column:
    """Cells that were spooled as integers, in a column whose other cells are not."""
    return replace(column, values=column.values.astype(np.float64)) if column.dtype == "int64" else column


def _parse_cells(
    name: str, column: Column, reading: CellReading, reasons: dict[int, str], members: Sequence[str] = ()
) -> Column:
    """`members` are the columns of an array, in which a gap is NaN or makes its row bad."""
    column = replace(column, values=cells.trim(column.values))
    if (plain := cells.plain_values(column.values, reading.style, integer=not reading.is_float)) is not None:
        return replace(column, values=plain)
    # NaN is a value of a float, and a gap of any other type.
    is_gap = cells.among(column.values, cells.GAPS + (() if reading.is_float else cells.NANS))
    if not members:
        column = without_cells(column, is_gap)
    elif reading.is_float:
        column = replace(column, values=pc.if_else(is_gap, pa.scalar("nan", pa.large_string()), column.values))
    else:
        for index in np.flatnonzero(is_gap).tolist():
            row, member = divmod(index, len(members))
            reasons.setdefault(row, _gap_reason(name, members[member]))
    if not len(column.values):
        return Column.absent(len(column))
    values, wrong = cells.read_values(column.values, reading)
    advice = f", like its other values ({option('cast', {name: 'text'})} keeps all as text)"
    note_faults(
        reasons, name, element_fault("dtype", column, wrong, reading.dtype + (advice if reading.is_inferred else ""))
    )
    return replace(column, values=values)


def _read_image(folder: str, path: str) -> bytes:
    """Raises ValueError, or what the system does, where the path is at fault."""
    if storage.is_remote(path) and not path.startswith(("s3://", "gs://")):
        raise ValueError("only files, s3:// and gs:// are read; download it first")
    url = storage.join(folder, path)
    if storage.is_remote(url) and path.endswith(IMAGE_SUFFIXES):
        return storage.read(url)
    found = find_image(folder, path)
    if found is None and not storage.is_remote(url) and os.path.exists(url):
        raise ValueError("it is not a file")
    return storage.read_sample(found or url)


def find_image(folder: str, path: str) -> str | None:
    url = storage.join(folder, path)
    if storage.is_file(url):
        return url
    if not storage.is_remote(url):
        # The table may have been made on Windows, or for a program that is run in this folder.
        for other in (storage.join(folder, path.replace("\\", "/")), os.path.abspath(path)):
            if os.path.isfile(other):
                return other
    # Many tables give an id, which is the file's name without its suffix.
    found = [url + suffix for suffix in IMAGE_SUFFIXES if storage.is_file(url + suffix)]
    if len({name.lower() for name in found}) > 1:
        raise ValueError(f"it could be {' or '.join(map(os.path.basename, found))}")
    return found[0] if found else None
