"""Read some rows of segments as blocks."""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, block_bytes
from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.fields import BadRows, Field, Reader, Reading
from shardwright.converters.source import Rows, within
from shardwright.errors import context as naming
from shardwright.execution import watch
from shardwright.format.dtypes import Array

_SLAB_BYTES = 96 << 20
_FEATURE_OVERHEAD = 12  # The bytes that a feature takes in a record, beyond its name and its values.
_GROWTH = 4


@dataclass(frozen=True)
class Run:
    """What a task needs of a segment, whose records have the positions from `start` to `stop`."""

    url: str
    shown: str
    start: int
    stop: int
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class ArraysPart:
    rows: Rows
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, runs: Sequence[Run], rows: Rows) -> "ArraysPart":
        first = bisect.bisect_right(runs, rows.start, key=lambda run: run.stop)
        last = bisect.bisect_left(runs, rows.stop, key=lambda run: run.start)
        return cls(rows, tuple(runs[first:last]))

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        for run in self.runs:
            fields = [field for field in run.fields if only is None or any(map(field.gives, only))]
            rows = within(positions, run.start, run.stop) - run.start
            if len(rows):
                with files.open_root(run.url) as root, naming(run.shown), ExitStack() as stack:
                    yield from watch.unwatched_between(_RunReader(root, fields, run.start, stack).blocks(rows))

    def origin(self, position: int) -> str:
        run = next(run for run in self.runs if position < run.stop)
        return f"{run.shown}, record {position - run.start}"


class _RunReader:
    def __init__(self, root: Any, fields: Sequence[Field], start: int, stack: ExitStack) -> None:
        self._root, self._fields, self._start, self._stack = root, fields, start, stack
        self._record_bytes = max(1, sum(field.record_bytes for field in fields))

    def blocks(self, rows: Array) -> Iterator[Block]:
        readers = self._readers(rows, self._stack)
        overhead = sum(len(name) + _FEATURE_OVERHEAD for field in self._fields for name in field.features())
        most = max(1, block_bytes(len(self._fields)) // (self._record_bytes + overhead))
        # The size of variable-length values is unknown until some are read, so such blocks start small.
        varies = any(field.varies_in_size for field in self._fields)
        step = 1 if varies else most
        while len(rows):
            some, rows = rows[:step], rows[step:]
            block = self._block(readers, some)
            if block.rejects:
                yield from self._salvaged(some)
                continue
            yield block
            if varies:
                size = sum(column.values.nbytes for column in block.columns.values())
                step = max(1, min(most, _GROWTH * step, BLOCK_BYTES * len(some) // max(1, size)))

    def _readers(self, rows: Array, stack: ExitStack) -> list[Reader]:
        """The fields share the memory for slabs by their sizes, and none gets very little."""
        readers = []
        for field in self._fields:
            share = _SLAB_BYTES * field.record_bytes // self._record_bytes
            budget = max(share, _SLAB_BYTES // 8 // len(self._fields))
            readers.append(field.reader(Reading(self._root, int(rows[-1]) + 1, budget, stack)))
        return readers

    def _block(self, readers: Sequence[Reader], rows: Array) -> Block:
        """All the rows or, if any cannot be read, just a reject of the first."""
        columns: dict[str, Column] = {}
        for field, read in zip(self._fields, readers, strict=True):
            try:
                with naming(field.path):
                    columns.update(read(rows))
            except OSError as error:
                storage.raise_if_disk_failed(error, self._root.filename)
                return self._rejected(rows, f"{field.path} cannot be read ({error})")
            except BadRows as error:
                return self._rejected(rows, str(error))
        return Block(rows + self._start, columns)

    def _rejected(self, rows: Array, reason: str) -> Block:
        return Block(rows[:0], {}, (Reject(int(rows[0]) + self._start, reason),))

    def _salvaged(self, rows: Array) -> Iterator[Block]:
        """Halve the rows until the bad ones stand alone. New readers read no further than they must."""
        with ExitStack() as stack:
            block = self._block(self._readers(rows, stack), rows)
        if block.rejects and len(rows) > 1:
            for half in np.array_split(rows, 2):
                yield from self._salvaged(half)
        else:
            yield block
