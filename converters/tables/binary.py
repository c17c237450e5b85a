"""Parquet, .npy and .npz, streamed. Nothing is ever unpickled."""

import math
import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.parquet

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, same_shapes
from shardwright.converters.tables.arrow import block_of
from shardwright.converters.tables.dialect import open_bytes
from shardwright.converters.tables.units import NPZ, Piece, Unit
from shardwright.errors import DataError, listing, size_text
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

_UNIT_BYTES = 64 << 20


@contextmanager
def _parquet(url: str) -> Iterator[Any]:
    with storage.reader(url) as file:
        yield pyarrow.parquet.ParquetFile(
            file if storage.is_remote(url) else url, buffer_size=1 << 20, pre_buffer=False
        )


def row_group_runs(url: str) -> list[tuple[int, tuple[int, ...]]]:
    """The first row and the row groups of each task."""
    runs: list[tuple[int, tuple[int, ...]]] = []
    row, size = 0, _UNIT_BYTES
    with _parquet(url) as file:
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            if size >= _UNIT_BYTES:
                runs.append((row, ()))
                size = 0
            runs[-1] = (runs[-1][0], (*runs[-1][1], index))
            row, size = row + group.num_rows, size + group.total_byte_size
    return runs


def read_parquet(unit: Unit) -> Iterator[Piece]:
    with _parquet(unit.url) as file:
        groups = [file.metadata.row_group(index) for index in unit.row_groups]
        row_bytes = (
            sum(g.total_byte_size for g in groups) / max(1, sum(g.num_rows for g in groups))
            + 8 * file.metadata.num_columns
        )
        names = list(filter(unit.wants, file.schema_arrow.names))
        row = unit.first_row + 1
        for batch in file.iter_batches(
            max(1, int(BLOCK_BYTES / row_bytes)), list(unit.row_groups), names, use_threads=False
        ):
            yield Piece(block_of(batch, unit), "row", np.arange(row, row + len(batch)))
            row += len(batch)


@dataclass
class _Array:
    """An array in an open .npy stream."""

    stream: Any
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    _whole: Array | None = None

    @classmethod
    def open(cls, name: str, stream: Any) -> "_Array":
        major, _ = np.lib.format.read_magic(stream)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        array = cls(stream, *read(stream, max_header_size=1 << 20))
        if array.dtype.hasobject:
            raise DataError(
                f"{name} holds pickled objects, which are never loaded. Save plain arrays, or choose "
                "others with --feature."
            )
        return array

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self, start: int, stop: int) -> Array:
        if not self.is_fortran:
            return self._read((stop - start) * self.row_bytes).reshape(stop - start, *self.shape[1:])
        if self._whole is None:  # No row of such an array is contiguous.
            self._whole = self._read(self.shape[0] * self.row_bytes).reshape(self.shape, order="F")
        return self._whole[start:stop]

    def _read(self, size: int) -> Array:
        data = self.stream.read(size)
        if len(data) < size:
            raise DataError("it is cut off.")
        return np.frombuffer(data, self.dtype)


def read_numpy(unit: Unit, notes: list[str]) -> Iterator[Piece]:
    with ExitStack() as stack:
        file = stack.enter_context(open_bytes(unit.url))
        if unit.format == NPZ:
            archive = stack.enter_context(zipfile.ZipFile(file))
            members = {name[:-4]: name for name in archive.namelist() if name.endswith(".npy")}
            if not members:
                raise DataError("it is a ZIP archive with no NumPy arrays. Unpack it, or save a workbook as CSV.")
            arrays = {
                n: _Array.open(n, stack.enter_context(archive.open(m))) for n, m in members.items() if unit.wants(n)
            }
        else:
            array = _Array.open(os.path.basename(unit.url), file)
            arrays = {"" if array.dtype.names else "data": array}
        weights: Counter[int] = Counter()
        for array in filter(lambda array: array.shape, arrays.values()):
            weights[array.shape[0]] += array.shape[0] * max(1, round(array.row_bytes ** (1 / 3)))
        if not weights:
            raise DataError("it has no array with a sample axis among those chosen.")
        count = weights.most_common(1)[0][0]
        if others := [name for name, array in arrays.items() if array.shape[:1] != (count,)]:
            if unit.columns:
                raise DataError(f"{listing(others)} does not have {count:,} rows like the other chosen arrays.")
            notes.append(f"Left out {listing(others)}: the first axis is not {count:,} long. --feature chooses others.")
        arrays = {name: array for name, array in arrays.items() if name not in others}
        row_bytes = sum(array.row_bytes for array in arrays.values())
        if row_bytes > limits.RECORD_BYTES:
            raise DataError(f"a row takes {size_text(row_bytes)}, over the limit of {size_text(limits.RECORD_BYTES)}.")
        step = max(1, BLOCK_BYTES // (row_bytes + 32))
        for start in range(0, count, step):
            stop = min(count, start + step)
            columns = {k: c for name, array in arrays.items() for k, c in _columns(name, array.rows(start, stop), unit)}
            yield Piece(Block(np.arange(stop - start), columns), "index", np.arange(start, stop))


def _columns(name: str, rows: Array, unit: Unit) -> Iterator[tuple[str, Column]]:
    if rows.dtype.names:
        for member in rows.dtype.names:
            yield from _columns(f"{name}/{member}".lstrip("/"), rows[member], unit)
    elif not unit.wants(name):
        return
    elif rows.dtype.kind in "SUV" or name in unit.as_text:
        is_text = rows.dtype.kind not in "SV"
        strings = Column.strings(
            (rows.astype(str) if is_text else rows).ravel().tolist(), "text" if is_text else "bytes"
        )
        yield name, Column(strings.values, same_shapes(len(rows), rows.shape[1:]))
    elif dtypes.is_supported(rows.dtype.name):
        yield name, Column.dense(rows)
    else:
        raise DataError(f"{name} is {rows.dtype}, which TensorFlow has no type for. Save it as float64.")
