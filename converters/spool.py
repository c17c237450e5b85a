"""The spool: blocks in scratch files, so that what can only be read from start to end can be read by position.

A source that only streams, and the user's functions, `save` each block as it comes, with a label for each record that
tells its origin. A `Spool` then numbers the records of all those blocks in turn, and gives parts like any source.

A block's file is an Arrow IPC table of one row, in which each cell holds one of the block's arrays as a list. Numbers
are stored as their bytes, since Arrow has no complex or bfloat16 type. Names and dtypes are in the table's metadata.
Files are not synced, so work that outlives a kill is checked with `is_whole`.
"""

import bisect
import functools
import io
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from shardwright import storage, tasks
from shardwright.blocks.columns import Block, Column, Reject, same_shapes
from shardwright.codec.core import crc32c
from shardwright.converters.observations import Observations
from shardwright.converters.source import Rows, within
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

_GATHERED_BYTES = 1 << 16


@dataclass(frozen=True)
class SpooledBlock:
    """What is known of a saved block without opening it.

    Attributes:
        count: Its records and rejects.
        prefix: What the origin of each of them starts with.
        rejects: The label and the reason of each reject.
        shift: What to add to labels that are numbers, for a block that was saved before its place was known.
    """

    url: str
    count: int
    prefix: str
    rejects: list[tuple[str, str]]
    observed: Observations
    crc: int
    shift: int = 0

    @property
    def problems(self) -> list[str]:
        """The origin and the reason of each reject."""
        return [f"{_origin(self.prefix, label, self.shift)}: {reason}" for label, reason in self.rejects]


def _origin(prefix: str, label: int | str, shift: int) -> str:
    return f"{prefix}{int(label) + shift if shift else label}"


def save(
    url: str,
    block: Block,
    prefix: str,
    labels: Array | list[str],
    images: Sequence[str] = (),
    *,
    observed: Observations | None = None,
) -> SpooledBlock:
    """Store a block whose positions count from 0. The origin of position i is `prefix` and `labels[i]`.

    `observed` stands in for what the block holds, where the source's own values were different.
    """
    with storage.writer(url, sync=False) as file:
        crc = _write_block(block, file)
    storage.write(f"{url}.labels", tasks.dumps(labels), sync=False)
    rejects = [(str(labels[reject.position]), reject.reason) for reject in block.rejects]
    return SpooledBlock(url, len(labels), prefix, rejects, observed or Observations.of(block, images), crc)


def is_whole(block: SpooledBlock) -> bool:
    return crc32c(storage.read(block.url)) == block.crc


def delete(url: str) -> None:
    storage.delete(url)
    storage.delete(f"{url}.labels")


@functools.lru_cache(maxsize=2)
def _labels(url: str) -> Array | list[str]:
    labels: Array | list[str] = tasks.loads(storage.read(f"{url}.labels"))
    return labels


@dataclass(frozen=True)
class PlacedBlock:
    """A saved block, and the positions of the spool that it holds."""

    start: int
    stop: int
    url: str
    prefix: str
    shift: int


@dataclass(frozen=True)
class SpoolPart:
    rows: Rows
    placed: tuple[PlacedBlock, ...]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        for saved in self.placed:
            is_wanted = np.zeros(saved.stop - saved.start, bool)
            is_wanted[within(positions, saved.start, saved.stop) - saved.start] = True
            if not is_wanted.any():
                continue
            block = _read_block(storage.read(saved.url), None if only is None else set(only))
            rejects = tuple(
                replace(reject, position=saved.start + reject.position)
                for reject in block.rejects
                if is_wanted[reject.position]
            )
            rows = np.flatnonzero(is_wanted[block.positions])
            yield Block(block.positions + saved.start, block.columns, rejects).take(rows)

    def block_of(self, position: int) -> PlacedBlock:
        return self.placed[bisect.bisect_right(self.placed, position, key=lambda saved: saved.stop)]

    def origin(self, position: int) -> str:
        saved = self.block_of(position)
        return _origin(saved.prefix, _labels(saved.url)[position - saved.start], saved.shift)


class Spool:
    """Saved blocks, one after another."""

    def __init__(self, blocks: Sequence[SpooledBlock]) -> None:
        self.blocks = [block for block in blocks if block.count]
        ends = accumulate(block.count for block in self.blocks)
        self._placed = [
            PlacedBlock(end - block.count, end, block.url, block.prefix, block.shift)
            for block, end in zip(self.blocks, ends, strict=True)
        ]
        self.count = sum(block.count for block in self.blocks)
        self.problems = [problem for block in self.blocks for problem in block.problems]
        self.observed = Observations.merged(block.observed for block in self.blocks)

    def spans(self) -> list[Rows]:
        return [Rows.span(saved.start, saved.stop) for saved in self._placed]

    def part(self, rows: Rows) -> SpoolPart:
        first = bisect.bisect_right(self._placed, rows.start, key=lambda saved: saved.stop)
        last = bisect.bisect_left(self._placed, rows.stop, key=lambda saved: saved.stop)
        return SpoolPart(rows, tuple(self._placed[first : last + 1]))


# The file of a block.


def _cell(values: Any) -> pa.Array:
    """A NumPy or Arrow array as one Arrow list."""
    if isinstance(values, np.ndarray):
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        values = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    offsets = pa.py_buffer(np.array([0, len(values)], np.int64))
    return pa.Array.from_buffers(pa.large_list(values.type), 1, [None, offsets], children=[values])


class _Checksummed(io.RawIOBase):
    """A file whose bytes are checksummed as they are written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.crc = file, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.crc = crc32c(data, self.crc)
        self._file.write(data)
        return len(data)


def _write_block(block: Block, file: BinaryIO) -> int:
    """Write everything but the block's notes, and give the checksum of that."""
    cells = {"positions": _cell(block.positions.astype(np.int64, copy=False))}
    columns = {}
    for name, column in block.columns.items():
        shape = column.uniform
        count, rank = column.shapes.shape
        columns[name] = {"dtype": column.dtype, "count": count, "rank": rank, "encoded": column.encoded}
        if column.given is not None:
            columns[name]["given"] = column.given
        cells[f"values {name}"] = _cell(column.values)
        sizes = column.shapes if shape is None else shape  # A shape that all records have is stored once.
        cells[f"shapes {name}"] = _cell(np.array(sizes, np.int64))
        if column.present is not None:
            cells[f"present {name}"] = _cell(column.present)
        if column.literals is not None:
            cells[f"literals {name}"] = _cell(column.literals)
    rejects = [(reject.position, reject.reason) for reject in block.rejects]
    metadata = {"block": json.dumps({"columns": columns, "rejects": rejects})}
    table = pa.RecordBatch.from_arrays(list(cells.values()), list(cells), metadata=metadata)
    checked = _Checksummed(file)
    # Small arrays are gathered on their way to Python, and large ones go to the file as they are.
    with (
        pa.output_stream(checked, buffer_size=_GATHERED_BYTES) as sink,
        pa.ipc.new_stream(sink, table.schema) as writer,
    ):
        writer.write_batch(table)
    return checked.crc


def _read_block(data: bytes, only: Collection[str] | None = None) -> Block:
    """The block, with the columns `only` or all. Its arrays are views of `data`."""
    table = pa.ipc.open_stream(data).read_next_batch()
    described = json.loads(table.schema.metadata[b"block"])
    cells = dict(zip(table.schema.names, table.columns, strict=True))

    def numbers(key: str, dtype: str) -> Array:
        octets: Array = cells[key].values.to_numpy()
        return octets.view(dtypes.numpy_dtype(dtype))

    columns = {}
    for name, entry in described["columns"].items():
        if only is not None and name not in only:
            continue
        if entry["dtype"] in (None, *dtypes.STRINGS):
            values = cells[f"values {name}"].values
        else:
            values = numbers(f"values {name}", entry["dtype"])
        sizes = numbers(f"shapes {name}", "int64")
        if len(sizes) == entry["rank"]:
            shapes = same_shapes(entry["count"], sizes.tolist())
        else:
            shapes = sizes.reshape(entry["count"], entry["rank"])
        present = numbers(f"present {name}", "bool") if f"present {name}" in cells else None
        literals = numbers(f"literals {name}", "uint8") if f"literals {name}" in cells else None
        columns[name] = Column(values, shapes, present, entry["encoded"], entry.get("given"), literals)
    rejects = tuple(Reject(position, reason) for position, reason in described["rejects"])
    return Block(numbers("positions", "int64"), columns, rejects)
