"""Parquet files and Arrow's own, which are also called Feather. A task reads a run of row groups, or of batches."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES, block_bytes
from shardwright.converters.formats import reading
from shardwright.converters.source import Context
from shardwright.converters.tables import arrow
from shardwright.converters.tables.spooling import SpooledTable, TableBlock, Target, Wanted, require_answers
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
class ParquetTask:
    """Some row groups of a file.

    Attributes:
        classes: The names behind the ids of the columns that are to be labels.
        int96_unit: The unit of timestamps in Spark's old type, which spans more years than nanoseconds do.
    """

    url: str
    target: Target
    wanted: Wanted
    first_row: int
    row_groups: tuple[int, ...]
    classes: dict[str, list[str]]
    int96_unit: str = "ns"


@dataclass(frozen=True)
class ParquetResult:
    blocks: list[TableBlock]
    is_beyond_nanoseconds: bool = False


def spool_parquet(tables: Sequence[SpooledTable], wanted: Wanted, context: Context) -> None:
    owners, tasks = [], []
    for table in tables:
        with reading(table.url), _opened(table.url) as file:
            arrow.describe(table, file.schema_arrow, wanted)
            _require_limits(file, wanted, context)
            runs = _runs(file.metadata)
        for first_row, groups in runs:
            owners.append(table)
            target = table.target.part(groups[0])
            tasks.append(ParquetTask(table.url, target, wanted, first_row, tuple(groups), table.classes))
    require_answers(tables, context.decisions)
    results = context.map("Reading", _spool, tasks)
    if any(result.is_beyond_nanoseconds for result in results):
        context.decisions.take("Some INT96 timestamps lie beyond the years 1678 to 2261, so all are in microseconds.")
        results = context.map("Reading", _spool, [replace(task, int96_unit="us") for task in tasks])
    for table, result in zip(owners, results, strict=True):
        table.blocks += result.blocks


@contextmanager
def _opened(url: str, **options: Any) -> Iterator[Any]:
    with storage.reader(url) as file:
        source = file if storage.is_remote(url) else url
        yield pyarrow.parquet.ParquetFile(
            source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options
        )


def _require_limits(file: Any, wanted: Wanted, context: Context) -> None:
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


def _runs(metadata: Any) -> list[tuple[int, list[int]]]:
    """The first row and the row groups of each task."""
    runs: list[tuple[int, list[int]]] = []
    row, size = 0, _TASK_BYTES
    for index in range(metadata.num_row_groups):
        if size >= _TASK_BYTES:
            runs.append((row, []))
            size = 0
        runs[-1][1].append(index)
        row += metadata.row_group(index).num_rows
        size += metadata.row_group(index).total_byte_size
    return runs


def _spool(task: ParquetTask) -> ParquetResult:
    with reading(task.url):
        with _opened(task.url, coerce_int96_timestamp_unit="ms") as file:
            if task.int96_unit == "ns" and _is_beyond_nanoseconds(file, task):
                return ParquetResult([], is_beyond_nanoseconds=True)
            metadata, coded = file.metadata, _coded_columns(file, task)
        with _opened(
            task.url, metadata=metadata, read_dictionary=coded, coerce_int96_timestamp_unit=task.int96_unit
        ) as file:
            names = list(filter(task.wanted.takes, file.schema_arrow.names))
            batches = file.iter_batches(_batch_rows(file, task), list(task.row_groups), names, use_threads=False)
            blocks = arrow.spool_batches(batches, task.target, task.wanted, task.classes, "row", task.first_row + 1)
    pa.default_memory_pool().release_unused()  # Arrow would keep several times the largest row.
    return ParquetResult(blocks)


def _is_beyond_nanoseconds(file: Any, task: ParquetTask) -> bool:
    """Arrow lets such a time wrap around in silence. `file` gives milliseconds."""
    leaves = (file.schema.column(index) for index in range(file.metadata.num_columns))
    paths = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
    if not paths:
        return False
    for batch in file.iter_batches(row_groups=list(task.row_groups), columns=paths, use_threads=False):
        for column in arrow.block_of(batch, Wanted(task.wanted.columns))[0].columns.values():
            if (np.abs(column.values.view(np.int64)) >= _MOST_MILLISECONDS).any():
                return True
    return False


def _coded_columns(file: Any, task: ParquetTask) -> list[str]:
    """The string columns to read as dictionaries. Arrow cannot read nested ones so across row groups."""
    strings = {field.name for field in file.schema_arrow if arrow.is_strings(field.type)}
    coded = set()
    for group in map(file.metadata.row_group, task.row_groups):
        for column in map(group.column, range(group.num_columns)):
            if column.path_in_schema in strings and _is_coded(column):
                coded.add(column.path_in_schema)
    return sorted(coded)


def _is_coded(column: Any) -> bool:
    """Whether its strings may be far larger than the file says, since a dictionary holds each value once."""
    most = _DICTIONARY_BYTES + _INDEX_BYTES * column.num_values
    is_small = column.has_dictionary_page and column.total_uncompressed_size < most
    return bool(is_small and _dictionary_bytes(column) > _SHORT_VALUES_BYTES)


def _dictionary_bytes(column: Any) -> int:
    """About the most that a column's dictionary can take, unpacked."""
    saved = max(0, column.total_uncompressed_size - column.total_compressed_size)
    return int(column.data_page_offset - column.dictionary_page_offset + saved)


def _batch_rows(file: Any, task: ParquetTask) -> int:
    groups = [file.metadata.row_group(index) for index in task.row_groups]
    rows, columns = max(1, sum(group.num_rows for group in groups)), file.metadata.num_columns
    row_bytes = sum(group.total_byte_size for group in groups) / rows + _OFFSET_BYTES * columns
    unpacked = max((_unpacked_bytes(file, index) for index in task.row_groups), default=0)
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


@dataclass(frozen=True)
class ArrowTask:
    """Some batches of a file, or all of a stream, which has no index of them."""

    url: str
    target: Target
    wanted: Wanted
    classes: dict[str, list[str]]
    batches: range | None


@contextmanager
def _opened_arrow(url: str) -> Iterator[Any]:
    with reading(url), storage.reader(url) as file:
        is_stream = file.read(len(b"ARROW1")) != b"ARROW1"
        file.seek(0)
        yield pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)


def spool_arrow(tables: Sequence[SpooledTable], wanted: Wanted, context: Context) -> None:
    owners, tasks = [], []
    for table in tables:
        runs: list[range | None] = [None]
        with _opened_arrow(table.url) as reader:
            arrow.describe(table, reader.schema, wanted)
            wanted.require_few(len(reader.schema) if wanted.columns is None else 0)
            if count := getattr(reader, "num_record_batches", 0):
                step = math.ceil(count / math.ceil(storage.size(table.url) / _TASK_BYTES))
                runs = [range(start, min(count, start + step)) for start in range(0, count, step)]
        owners += [table] * len(runs)
        tasks += [ArrowTask(table.url, table.target.part(i), wanted, table.classes, run) for i, run in enumerate(runs)]
    require_answers(tables, context.decisions)
    for table, blocks in zip(owners, context.map("Reading", _spool_arrow, tasks), strict=True):
        table.blocks += [replace(block, shift=table.count) for block in blocks]


def _spool_arrow(task: ArrowTask) -> list[TableBlock]:
    with _opened_arrow(task.url) as reader:
        is_stream = not hasattr(reader, "get_batch")
        batches = _in_blocks(iter(reader) if is_stream else map(reader.get_batch, task.batches or ()))
        return arrow.spool_batches(batches, task.target, task.wanted, task.classes, "row", 1)


def _in_blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A file's batches may be of any size, and Arrow trusts the offsets in them."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        batch.validate(full=True)
        held.append(batch)
        size += batch.nbytes
        if size >= BLOCK_BYTES // 2:
            yield from arrow.in_batches(pa.Table.from_batches(held))
            held, size = [], 0
    if held:
        yield from arrow.in_batches(pa.Table.from_batches(held))
