"""Spooled table rows as features: columns chosen and renamed, cells parsed, image paths loaded."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.blocks.casting import cast_numbers, prints_back
from shardwright.blocks.checks import element_fault
from shardwright.blocks.columns import Block, Column
from shardwright.blocks.conform import blame
from shardwright.converters.spool import SpoolPart
from shardwright.converters.tables import cells
from shardwright.converters.tables.cells import Reading
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

_FILES_A_BLOCK = 64


@dataclass(frozen=True)
class Treatment:
    """What is done to the spooled columns. All names but the values of `sources` are those of features.

    Attributes:
        sources: The column behind each feature.
        gaps: Texts that the user says mean "missing", in any column.
        readings: How to parse the text columns that are not text.
        narrowed: The float64 columns from text that become float32, and whether that is known to be exact.
        labels: The label columns, which become the text of their classes.
        paths: The columns of image paths, which are relative to one of `folders`.
        parents: The columns that hold only empty lists, where other rows have lists of objects.
    """

    sources: Mapping[str, str]
    gaps: tuple[str, ...] = ()
    readings: Mapping[str, Reading] = field(default_factory=dict)
    narrowed: Mapping[str, bool] = field(default_factory=dict)
    labels: frozenset[str] = frozenset()
    paths: frozenset[str] = frozenset()
    folders: Mapping[str, str] = field(default_factory=dict)
    parents: frozenset[str] = frozenset()


def without_cells(column: Column, dropped: Array) -> Column:
    """A column of single values, with some of them now missing."""
    if not dropped.any():
        return column
    present = np.zeros(len(column), bool)
    present[column.rows[~dropped]] = True
    values = column.values[~dropped] if isinstance(column.values, np.ndarray) else column.values.filter(~dropped)
    return Column(values, column.shapes[~dropped], present)


def _or_empty(column: Column | None, empties: Column) -> Column:
    """A member of a list of objects, which is an empty list wherever that list is."""
    if column is None or not len(column.shapes):
        return empties
    shapes, present = np.zeros((len(column), column.shapes.shape[1]), np.int64), np.zeros(len(column), bool)
    shapes[column.rows] = column.shapes
    present[column.rows] = present[empties.rows] = True
    return Column(column.values, shapes[present], present) if shapes.shape[1] else column


def is_cells(column: Column) -> bool:
    return column.dtype == "text" and not column.shapes.shape[1]


@dataclass(frozen=True)
class TablePart:
    spooled: SpoolPart
    treatment: Treatment

    def origin(self, position: int) -> str:
        return self.spooled.origin(position)

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        sources = {name: source for name, source in self.treatment.sources.items() if only is None or name in only}
        parents = {
            source: parent
            for source in sources.values()
            for parent in self.treatment.parents
            if source.startswith(f"{parent}/")
        }
        for block in self.spooled.blocks([*sources.values(), *parents.values()]):
            for source, parent in parents.items():
                if parent in block.columns and block.columns[parent].shapes.shape[1]:
                    block.columns[source] = _or_empty(block.columns.get(source), block.columns[parent])
            reasons: dict[int, str] = {}
            columns = {n: self._treated(n, block.columns[s], reasons) for n, s in sources.items() if s in block.columns}
            block = replace(block, columns=columns).without(reasons)
            if self.treatment.paths.isdisjoint(columns) or not len(block):
                yield block
                continue
            for start in range(0, len(block), _FILES_A_BLOCK):
                rows = np.arange(start, min(len(block), start + _FILES_A_BLOCK))
                yield self._loaded(replace(block.take(rows), rejects=() if start else block.rejects))

    def _treated(self, name: str, column: Column, reasons: dict[int, str]) -> Column:
        treatment = self.treatment
        if is_cells(column):
            if treatment.gaps:
                column = without_cells(column, cells.among(cells.trimmed(column.values), treatment.gaps))
            if name in treatment.readings:
                column = _parsed(name, column, treatment.readings[name], reasons)
            elif name in treatment.labels or name in treatment.paths:
                column = replace(column, values=cells.trimmed(column.values))
                column = without_cells(column, cells.among(column.values, ("",)))
        if name in treatment.labels and column.dtype not in (None, "text"):
            values = pa.array(column.values) if isinstance(column.values, np.ndarray) else column.values
            column = replace(column, values=values.cast(pa.large_string()))
        if name in treatment.narrowed and column.dtype in ("float64", "int64"):
            wide = column.values.astype(np.float64, copy=False)
            narrow, changed = cast_numbers(wide, "float32")
            if not treatment.narrowed[name]:
                expected = "a number that prints back the same from float32"
                blame(reasons, name, element_fault("dtype", column, changed & ~prints_back(wide), expected))
            column = replace(column, values=narrow)
        return column

    def _loaded(self, block: Block) -> Block:
        reasons: dict[int, str] = {}
        columns = dict(block.columns)
        for name in self.treatment.paths & columns.keys():
            files = []
            for row, path in zip(columns[name].rows.tolist(), columns[name].values.to_pylist(), strict=True):
                try:
                    files.append(_read_image(self._folder(int(block.positions[row])), path))
                except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError, ValueError) as error:
                    reasons[row] = (
                        f"feature {name!r}: cannot read {path!r} ({getattr(error, 'strerror', None) or error})"
                    )
                    files.append(b"")
            columns[name] = Column.strings(files, "bytes", columns[name].present)
        return replace(block, columns=columns).without(reasons)

    def _folder(self, position: int) -> str:
        return self.treatment.folders[self.spooled.block_of(position).prefix]


def _read_image(folder: str, path: str) -> bytes:
    if storage.is_remote(path) and not path.startswith(("s3://", "gs://")):
        raise ValueError("only files, s3:// and gs:// are read; download it first")
    url = storage.join(folder, path)
    if not storage.is_remote(url) and not os.path.exists(url):
        # A table that was made on Windows, or for a program run in this folder.
        others = (storage.join(folder, path.replace("\\", "/")), os.path.abspath(path))
        url = next(filter(os.path.exists, others), url)
    if not storage.is_remote(url) and os.path.exists(url) and not os.path.isfile(url):
        raise ValueError("it is not a file")
    return storage.read(url)


def _parsed(name: str, column: Column, reading: Reading, reasons: dict[int, str]) -> Column:
    column = replace(column, values=cells.trimmed(column.values))
    is_float = reading.dtype in dtypes.FLOATS + dtypes.COMPLEX
    if (
        reading.style == "."
        and (values := cells.plain_numbers(column.values, not is_float)) is not None
        and (is_float or not cells.has_leading_zero(column.values).any())
    ):
        return replace(column, values=values)
    column = without_cells(column, cells.among(column.values, cells.GAPS + (() if is_float else cells.NANS)))
    if not len(column.values):
        return Column.absent(len(column))
    values, wrong = cells.read_cells(column.values, reading)
    blame(reasons, name, element_fault("dtype", column, wrong, reading.dtype))
    return replace(column, values=values)
