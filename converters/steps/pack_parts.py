"""Reading packed rows on a worker. `pack` tells how they are laid out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, offsets_of, ranges, same_shapes
from shardwright.converters.source import Part, Rows
from shardwright.converters.steps.reading import holding, spread, value_bytes, with_rejects
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

SEGMENT, POSITION = "_segment", "_position"
_WORK_BYTES = 32  # Of indexes, for each token.


@dataclass(frozen=True)
class Pieces:
    """Piece i is the `sizes[i]` tokens from `starts[i]` of the sequence at position `sources[i]`.

    Row j holds the pieces from `firsts[j]` up to `firsts[j + 1]`.
    """

    sources: Array
    starts: Array
    sizes: Array
    firsts: Array

    @property
    def counts(self) -> Array:
        """How many pieces each row has."""
        return np.diff(self.firsts)

    def of_rows(self, rows: Array) -> "Pieces":
        counts = self.firsts[rows + 1] - self.firsts[rows]
        chosen = ranges(self.firsts[rows], counts)
        return Pieces(self.sources[chosen], self.starts[chosen], self.sizes[chosen], offsets_of(counts))


@dataclass(frozen=True)
class Packing:
    """`features` are the packed ones, as they come out."""

    name: str
    length: int
    features: Mapping[str, Feature]

    def columns(self, held: Block, pieces: Pieces) -> dict[str, Column]:
        """The rows that `pieces` make of the sequences in `held`."""
        filled = np.add.reduceat(pieces.sizes, pieces.firsts[:-1])
        is_real = np.arange(self.length) < filled[:, None]
        segments, positions = np.zeros((2, *is_real.shape), np.int32)
        segments[is_real] = np.repeat(ranges(np.ones_like(pieces.counts), pieces.counts), pieces.sizes)
        positions[is_real] = ranges(np.zeros_like(pieces.sizes), pieces.sizes)
        columns = {self.name + SEGMENT: Column.dense(segments), self.name + POSITION: Column.dense(positions)}
        rows = np.searchsorted(held.positions, pieces.sources)
        for name, column in held.columns.items():
            feature = self.features[name]
            width = feature.fixed_size // self.length  # The elements of one token.
            starts = offsets_of(column.sizes)[rows] + pieces.starts * width
            values = spread(column.values.take(ranges(starts, pieces.sizes * width)), np.repeat(is_real, width))
            columns[name] = Column(values, same_shapes(len(filled), [size or 0 for size in feature.shape]))
        return columns


@dataclass(frozen=True)
class PackPart:
    """Some rows and rejects. `records` reads their sequences, and `origins` knows where each row's first is."""

    packing: Packing
    rows: Rows
    pieces: Pieces
    records: Part | None
    origins: Part
    reasons: Mapping[int, str]

    def origin(self, position: int) -> str:
        first = self.pieces.firsts[np.searchsorted(self.rows.positions(), position)]
        origin = self.origins.origin(int(self.pieces.sources[first]))
        return origin if position in self.reasons else f"a packed row that starts with {origin}"

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        return with_rejects(self._packed(only), self.reasons)

    def _packed(self, only: Sequence[str] | None) -> Iterator[Block]:
        if self.records is None:
            return
        features = self.packing.features
        names = [name for name in features if only is None or name in only]
        good = np.flatnonzero(~np.isin(self.rows.positions(), list(self.reasons)))
        positions, pieces = self.rows.positions()[good], self.pieces.of_rows(good)

        # A row is ready once its own sequences and those of all rows before it have been read.
        ready = np.maximum.accumulate(np.maximum.reduceat(pieces.sources, pieces.firsts[:-1]))
        needed, owners = np.unique(pieces.sources, return_inverse=True)
        until = np.zeros(len(needed), np.int64)
        np.maximum.at(until, owners, np.repeat(ready, pieces.counts))

        row_bytes = sum(map(value_bytes, features.values())) + _WORK_BYTES * self.packing.length
        start, at_once = 0, max(1, BLOCK_BYTES // row_bytes)
        for held in holding(self.records, names, needed, until):
            stop = int(np.searchsorted(ready, held.positions[-1], side="right"))
            for first in range(start, stop, at_once):
                some = np.arange(first, min(stop, first + at_once))
                yield Block(positions[some], self.packing.columns(held, pieces.of_rows(some)))
            start = stop
