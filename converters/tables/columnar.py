"""Parquet files and Arrow's own, which are also called Feather. A task reads a run of row groups, or of batches.

Page checksums are checked where a file has them, and each batch of an Arrow file is held in memory while it is read.
INT96 timestamps are in nanoseconds, or in microseconds if some lie outside the years 1678 to 2261.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES, block_bytes
from shardwright.converters.formats import explain_errors
from shardwright.converters.source import Context
from shardwright.converters.tables import arrow
from shardwright.converters.tables.spooling import SpooledTable, TableBlock, WantedColumns, require_answers
from shardwright.errors import DataError, size_text

_TASK_BYTES = 64 << 20
_OFFSET_BYTES = 8
# A column that is no larger than this holds little but its dictionary and an index for each value.
_DICTIONARY_BYTES, _INDEX_BYTES = 2 << 20, 2
_SHORT_VALUES_BYTES = 256
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}
_PROBED_ROWS = 16
_MOST_GROWTH = 8  # A block is sized by the file's bytes, unless its values take so many times as much.
_MOST_MILLISECONDS = np.iinfo(np.int64).max // 10**6  # That nanoseconds can hold.


@dataclass(frozen=True)
class _BatchesTask:
    """Some row groups or batches of a file. A stream has no index of its batches, so its one task reads them all.

    Attributes:
        int96_unit: The unit of timestamps in Spark's old type, which spans more years than nanoseconds do.
    """

    table: SpooledTable
    wanted: WantedColumns
    indexes: range
    int96_unit: str = "ns"

    def spool(self, batches: Iterator[pa.RecordBatch]) -> list[TableBlock]:
        target = self.table.target.part(self.indexes.start)
        return arrow.spool_batches(batches, target, self.wanted, self.table.classes, "row", 1)


def _fill_in(tasks: Sequence[_BatchesTask], results: Sequence[list[TableBlock] | None]) -> None:
    for task, blocks in zip(tasks, results, strict=True):
        rows_before = task.table.count
        task.table.blocks += [replace(block, shift=rows_before) for block in blocks or ()]


def spool_parquet(tables: Sequence[SpooledTable], wanted: WantedColumns, context: Context) -> None:
    tasks = []
    for table in tables:
        with explain_errors(table.url), _open_parquet(table.url) as file:
            arrow.describe_columns(table, file.schema_arrow, wanted)
            _require_limits(file, wanted, context)
            tasks += [_BatchesTask(table, wanted, run) for run in _runs(file.metadata)]
    require_answers(tables, context.decisions)
    results = context.map("Reading", _spool_parquet, tasks)
    if None in results:
        context.decisions.take("Some INT96 timestamps lie beyond the years 1678 to 2261, so all are in microseconds.")
        results = context.map("Reading", _spool_parquet, [replace(task, int96_unit="us") for task in tasks])
    _fill_in(tasks, results)


@contextmanager
def _open_parquet(url: str, **options: Any) -> Iterator[Any]:
    with storage.reader(url) as file:
        source = file if storage.is_remote(url) else url
        yield pyarrow.parquet.ParquetFile(
            source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options
        )


def _require_limits(file: Any, wanted: WantedColumns, context: Context) -> None:
    """Refuse what the footer shows to be too much. An option that could still make it fit leaves that for later."""
    metadata = file.metadata
    if wanted.columns is not None or wanted.as_text or wanted.as_json:
        return
    wanted.require_few(metadata.num_columns)
    if context.budget(metadata.num_rows):
        return
    is_cast = bool(context.casts or context.declared)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.num_rows > _PROBED_ROWS:  # To look at every group of a wide file would take long.
            continue
        chunks = map(group.column, range(group.num_columns))
        size = sum(_least_bytes(chunk, is_cast) for chunk in chunks) / max(1, group.num_rows)
        if size > limits.RECORD_BYTES:
            raise DataError(
                f"a row takes {size_text(size)} or more, over the limit of {size_text(limits.RECORD_BYTES)}."
            )


def _least_bytes(chunk: Any, is_cast: bool) -> int:
    """An integer may be stored in one byte, and so may a float that is cast."""
    if chunk.physical_type == "BYTE_ARRAY":
        return int(chunk.total_uncompressed_size)
    width = _WIDTHS[chunk.physical_type] if chunk.physical_type in ("FLOAT", "DOUBLE") and not is_cast else 1
    return int(chunk.num_values * width)


def _runs(metadata: Any) -> Iterator[range]:
    """The row groups of each task."""
    start = size = 0
    for stop in range(1, metadata.num_row_groups + 1):
        size += metadata.row_group(stop - 1).total_byte_size
        if size >= _TASK_BYTES or stop == metadata.num_row_groups:
            yield range(start, stop)
            start, size = stop, 0


def _spool_parquet(task: _BatchesTask) -> list[TableBlock] | None:
    """None if the task's unit cannot hold some timestamp."""
    url = task.table.url
    with explain_errors(url):
        with _open_parquet(url, coerce_int96_timestamp_unit="ms") as file:
            if task.int96_unit == "ns" and _is_beyond_nanoseconds(file, task):
                return None
            metadata, coded = file.metadata, _coded_columns(file, task)
        with _open_parquet(
            url, metadata=metadata, read_dictionary=coded, coerce_int96_timestamp_unit=task.int96_unit
        ) as file:
            names = list(filter(task.wanted.takes, file.schema_arrow.names))
            blocks = task.spool(file.iter_batches(_batch_rows(file, task), task.indexes, names, use_threads=False))
    pa.default_memory_pool().release_unused()  # Arrow would keep several times the largest row.
    return blocks


def _is_beyond_nanoseconds(file: Any, task: _BatchesTask) -> bool:
    """Arrow lets such a time wrap around in silence. `file` gives milliseconds."""
    leaves = (file.schema.column(index) for index in range(file.metadata.num_columns))
    paths = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
    if not paths:
        return False
    for batch in file.iter_batches(row_groups=task.indexes, columns=paths, use_threads=False):
        for column in arrow.block_of(batch, WantedColumns(task.wanted.columns))[0].columns.values():
            if (np.abs(column.values.view(np.int64)) >= _MOST_MILLISECONDS).any():
                return True
    return False


def _coded_columns(file: Any, task: _BatchesTask) -> list[str]:
    """The string columns to read as dictionaries. Arrow cannot read nested ones so across row groups."""
    strings = {field.name for field in file.schema_arrow if arrow.is_strings(field.type)}
    groups = map(file.metadata.row_group, task.indexes)
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return sorted({chunk.path_in_schema for chunk in chunks if chunk.path_in_schema in strings and _is_coded(chunk)})


def _is_coded(column: Any) -> bool:
    """Whether its strings may be far larger than the file says, since a dictionary holds each value once."""
    size = column.total_uncompressed_size
    if not column.has_dictionary_page or size >= _DICTIONARY_BYTES + _INDEX_BYTES * column.num_values:
        return False
    # Unpacked, the dictionary takes at most its page and all that packing has saved.
    saved = max(0, size - column.total_compressed_size)
    return bool(column.data_page_offset - column.dictionary_page_offset + saved > _SHORT_VALUES_BYTES)


def _batch_rows(file: Any, task: _BatchesTask) -> int:
    groups = [file.metadata.row_group(index) for index in task.indexes]
    rows, columns = max(1, sum(group.num_rows for group in groups)), file.metadata.num_columns
    row_bytes = sum(group.total_byte_size for group in groups) / rows + _OFFSET_BYTES * columns
    unpacked = max((_unpacked_bytes(file, index) for index in task.indexes), default=0)
    if unpacked > _MOST_GROWTH * row_bytes:
        row_bytes = unpacked
    return max(1, int(block_bytes(columns) / row_bytes))


def _unpacked_bytes(file: Any, index: int) -> float:
    """About what a row of a group takes in memory. Runs, dictionaries and shared prefixes take next to none on disk."""
    group, size, probed = file.metadata.row_group(index), 0, []
    for number in range(group.num_columns):
        chunk = group.column(number)
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            size += chunk.num_values * file.schema.column(number).length
        else:
            size += chunk.num_values * _WIDTHS.get(chunk.physical_type, 1)
        if chunk.physical_type == "BYTE_ARRAY":
            is_nested = chunk.path_in_schema != file.schema.column(number).name
            if "DELTA_BYTE_ARRAY" in chunk.encodings or (is_nested and _is_coded(chunk)):
                probed.append(chunk.path_in_schema)
    row_bytes: float = size / max(1, group.num_rows)
    if probed and group.num_rows:  # Only the strings themselves tell how long they are.
        first = next(file.iter_batches(_PROBED_ROWS, [index], probed, use_threads=False))
        if first.nbytes > _SHORT_VALUES_BYTES * len(first):
            row_bytes += first.nbytes / len(first)
    return row_bytes


@contextmanager
def _open_arrow(url: str) -> Iterator[Any]:
    with explain_errors(url), storage.reader(url) as file:
        is_stream = file.read(len(b"ARROW1")) != b"ARROW1"
        file.seek(0)
        yield pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)


def spool_arrow(tables: Sequence[SpooledTable], wanted: WantedColumns, context: Context) -> None:
    tasks = []
    for table in tables:
        with _open_arrow(table.url) as reader:
            arrow.describe_columns(table, reader.schema, wanted)
            wanted.require_few(len(reader.schema) if wanted.columns is None else 0)
            indexes = range(getattr(reader, "num_record_batches", 1))
        step = max(1, len(indexes) * _TASK_BYTES // storage.size(table.url))
        tasks += [_BatchesTask(table, wanted, indexes[start : start + step]) for start in indexes[::step]]
    require_answers(tables, context.decisions)
    _fill_in(tasks, context.map("Reading", _spool_arrow, tasks))


def _spool_arrow(task: _BatchesTask) -> list[TableBlock]:
    with _open_arrow(task.table.url) as reader:
        batches = map(reader.get_batch, task.indexes) if hasattr(reader, "get_batch") else iter(reader)
        return task.spool(_cut_blocks(batches))


def _cut_blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A file's batches may be of any size, and Arrow trusts the offsets in them."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        batch.validate(full=True)
        held.append(batch)
        size += batch.nbytes
        if size >= BLOCK_BYTES // 2:
            yield from arrow.cut_batches(pa.Table.from_batches(held))
            held, size = [], 0
    if held:
        yield from arrow.cut_batches(pa.Table.from_batches(held))
