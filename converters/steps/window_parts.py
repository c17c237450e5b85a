"""Reading windows on a worker. `windows` tells how they are numbered."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.casting import empty_values
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, same_shapes
from shardwright.converters.source import Part, Rows
from shardwright.converters.steps.reading import holding, presence, spread, value_bytes, with_rejects
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

PRESENT = "_present"
_INDEX_BYTES = 8


@dataclass(frozen=True)
class Windowing:
    """`features` are those of the source. A sample has no neighbours, so each of its records fills a whole window."""

    features: Mapping[str, Feature]
    size: int
    by: Sequence[str]
    is_sample: bool

    @property
    def reach(self) -> int:
        """How many different records a window holds."""
        return 1 if self.is_sample else self.size

    def columns(self, held: Block, members: Array) -> dict[str, Column]:
        """`members` has a row for each window, with the rows of `held` that make it."""
        columns = {}
        for name, column in held.columns.items():
            if name in self.by:
                columns[name] = column.take(members[:, -1])
                continue
            feature = self.features[name]
            taken = column.take(members.reshape(-1))
            shape = (self.size, *(size or 0 for size in feature.shape))
            columns[name] = Column(_without_gaps(taken, feature), same_shapes(len(members), shape))
            if feature.optional:
                columns[name + PRESENT] = Column.dense(presence(taken).reshape(members.shape))
        return columns


def _without_gaps(column: Column, feature: Feature) -> Any:
    if column.present is None or column.present.all():
        return column.values
    values = column.values if len(column.shapes) else empty_values(feature.dtype)
    filler = np.nan if feature.dtype in dtypes.FLOATS + dtypes.COMPLEX else 0
    return spread(values, np.repeat(column.present, feature.fixed_size), filler)


@dataclass(frozen=True)
class WindowPart:
    """Some windows and rejects.

    Attributes:
        lasts, origins: The source's position for each of `rows`, and a part that knows where those are.
        needed, records: The positions that the windows hold, and the part that reads them; None if all are rejects.
        packed_series: The series of each needed position, compressed.
    """

    windowing: Windowing
    rows: Rows
    lasts: Rows
    origins: Part
    reasons: Mapping[int, str]
    needed: Rows | None = None
    records: Part | None = None
    packed_series: bytes = b""

    def origin(self, position: int) -> str:
        last = int(self.lasts.positions()[np.searchsorted(self.rows.positions(), position)])
        origin = self.origins.origin(last)
        return origin if position in self.reasons else f"the window that ends at {origin}"

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        return with_rejects(self._windows(only), self.reasons)

    def _windows(self, only: Sequence[str] | None) -> Iterator[Block]:
        if self.needed is None or self.records is None:
            return
        features, size, reach = self.windowing.features, self.windowing.size, self.windowing.reach
        names = [name for name in features if only is None or name in only or name + PRESENT in only]
        is_window = ~np.isin(self.rows.positions(), list(self.reasons))
        positions, lasts = self.rows.positions()[is_window], self.lasts.positions()[is_window]

        # With the needed records put series after series, a window is those just before its end.
        needed = self.needed.positions()
        order = np.argsort(np.frombuffer(zlib.decompress(self.packed_series), np.int32), kind="stable")
        by_series, places = needed[order], np.argsort(order)
        ends = places[np.searchsorted(needed, lasts)]
        back = np.minimum(np.arange(size)[::-1], reach - 1)
        sorted_ends = np.sort(ends)
        until = by_series[sorted_ends[np.searchsorted(sorted_ends, places + reach) - 1]]

        at_once = max(1, BLOCK_BYTES // (size * sum((value_bytes(features[name]) for name in names), _INDEX_BYTES)))
        start = 0
        for held in holding(self.records, names, needed, until):
            stop = int(np.searchsorted(lasts, held.positions[-1], side="right"))
            for first in range(start, stop, at_once):
                some = slice(first, min(stop, first + at_once))
                members = np.searchsorted(held.positions, by_series[ends[some, None] - back])
                yield Block(positions[some], self.windowing.columns(held, members))
            start = stop
