"""Windows in NumPy: fetch their frames, and decode those that are asked for. Read `order/windows.py` first.

The frames of all windows that a lane holds are fetched together, each once. Small features are also parsed once, for
all of those frames, and then copied into each window. Any other is decoded as a batch is made, at just its offsets.
"""

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Any

import numpy as np

from shardwright.blocks.columns import Column, ranges
from shardwright.codec import core
from shardwright.codec.batches import BatchDecoder
from shardwright.codec.framing import as_ranges, frame_payloads
from shardwright.codec.memory import Recycler
from shardwright.readers.batches.arrays import Arrays, parse_into_arrays, parse_into_records
from shardwright.readers.batches.fetching import Fetched, FetchedRecords, Fetcher, Shards, by_step
from shardwright.readers.cutting import ANCHOR
from shardwright.readers.order.windows import Cover, Offsets, Series, find_blocks, is_decoded_once
from shardwright.readers.preparation import Preparation
from shardwright.readers.transforms.backend import Empty
from shardwright.readers.transforms.base import Record
from shardwright.readers.values import BadValue
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import PRESENT


class WindowFetcher:
    """A `Fetcher` for anchors."""

    def __init__(self, shards: Shards, series: Series, memory: Recycler) -> None:
        self._fetcher, self._series, self.memory = Fetcher(shards, memory), series, memory

    def fetch(self, records: Array, picks: Array | slice = slice(None)) -> "FetchedWindows":
        cover, anchors = self._series.cover(records), records[picks]
        held = _Held(cover, self._fetcher.fetch(ranges(cover.starts, cover.lengths)), self.memory)
        return FetchedWindows(anchors, [held], np.zeros_like(anchors), self._series, self._fetcher.shards)


class _Held:
    """The frames of a cover. They serve one preparation, on any thread."""

    def __init__(self, cover: Cover, frames: Fetched, memory: Recycler) -> None:
        self.cover, self.frames, self._memory = cover, frames, memory
        self._arrays: Arrays | None = None
        self._lock = threading.Lock()

    def parse_once(self, preparation: Preparation, shards: Shards) -> Arrays:
        with self._lock, _naming(self.frames, shards):
            if self._arrays is None:
                self._arrays = parse_into_arrays(preparation, self.frames, self._memory.empty)
            return self._arrays


@contextmanager
def _naming(frames: Fetched, shards: Shards) -> Iterator[None]:
    """Name the frame that is bad, and not the anchor of its window."""
    try:
        yield
    except BadValue as error:
        raise shards.error(frames.records[error.row], str(error)) from None


@dataclass(frozen=True)
class FetchedWindows(FetchedRecords):
    """Windows in memory. The i-th has the anchor `records[i]`, and its frames are in `held[sources[i]]`."""

    records: Array
    held: Sequence[_Held]
    sources: Array
    series: Series
    shards: Shards

    def take(self, rows: slice) -> "FetchedWindows":
        return replace(self, records=self.records[rows], sources=self.sources[rows])

    @classmethod
    def interleave(cls, parts: Sequence["FetchedWindows"], lanes: int, turns: int) -> "FetchedWindows":
        firsts = accumulate((len(part.held) for part in parts[:-1]), initial=0)
        return replace(
            parts[0],
            records=by_step([part.records for part in parts], lanes, turns),
            held=[held for part in parts for held in part.held],
            sources=by_step([part.sources + first for part, first in zip(parts, firsts, strict=True)], lanes, turns),
        )

    def copy(self, memory: Recycler) -> "FetchedWindows":
        """Windows share their frames, so a copy of some would free little."""
        return self

    def decode(self, decoder: BatchDecoder, out: Mapping[str, Array]) -> dict[str, Column]:
        """The anchors."""
        return self._pick(ANCHOR).decode(decoder, out)

    def join_frames(self, memory: Recycler) -> Array:
        """For each window its frames, and then a record with a byte for each that tells whether it is real."""
        offsets = self.series.stencil.offsets
        frames = self._pick(offsets)
        with _naming(frames, self.shards):
            frames.decode(BatchDecoder({}), {})
        patterns, own = np.unique(self.series.are_real(self.records), axis=0, return_inverse=True)
        flags = frame_payloads([pattern.tobytes() for pattern in patterns])

        def with_flags(column: Array, last: Array) -> Array:
            return np.column_stack([column.reshape(len(self), -1), last]).reshape(-1)

        rows = Fetched(
            records=with_flags(frames.records, self.records),
            buffers=[*frames.buffers, flags.data],
            sources=with_flags(frames.sources, np.full(len(self), len(frames.buffers))),
            starts=with_flags(frames.starts, flags.offsets[own]),
            stops=with_flags(frames.stops, flags.offsets[own + 1]),
        )
        return rows.copy(memory).buffers[0]

    def padded_frames(self, preparation: Preparation, empty: Empty) -> Arrays:
        """As `parse_into_arrays`. A feature that is decoded by frames has a second axis for those."""
        assert preparation.cutting is not None
        small = [name for name, feature in preparation.features.items() if is_decoded_once(feature)]
        tables = [held.parse_once(preparation.narrow(small), self.shards) for held in self.held] if small else []
        arrays: Arrays = {}
        for offsets, names in preparation.cutting.group(preparation.features).items():
            shape = (len(self), *((len(offsets),) if offsets else ()))
            keys = [key for name in names if name in small for key in (name, name + PRESENT) if key in tables[0]]
            decoded = {}
            if keys:
                places = self._find_places(offsets or ANCHOR)
                decoded = {key: places.gather([table[key] for table in tables], empty) for key in keys}
            if others := [name for name in names if name not in small]:
                frames = self._pick(offsets or ANCHOR)
                with _naming(frames, self.shards):
                    decoded |= parse_into_arrays(preparation.narrow(others), frames, empty)
            arrays |= {key: array.reshape(*shape, *array.shape[1:]) for key, array in decoded.items()}
        return arrays

    def unpadded_frames(self, preparation: Preparation) -> Iterator[Record]:
        """As `parse_into_records`. A feature that is decoded by frames is an array or a list of those."""
        assert preparation.cutting is not None
        small = [name for name, feature in preparation.features.items() if is_decoded_once(feature)]
        arrays = self.padded_frames(preparation.narrow(small), np.empty)
        others = preparation.cutting.group([name for name in preparation.features if name not in small])
        parts = [self._iterate(preparation.narrow(names), offsets) for offsets, names in others.items()]
        for row in range(len(self)):
            window: Record = {name: array[row] for name, array in arrays.items()}
            for part in parts:
                window |= next(part)
            yield window

    def _iterate(self, preparation: Preparation, offsets: Offsets | None) -> Iterator[Record]:
        frames = self._pick(offsets or ANCHOR)
        with _naming(frames, self.shards):
            records = parse_into_records(preparation, frames)
            if offsets is None:
                yield from records
                return
            while some := list(islice(records, len(offsets))):
                window: dict[str, Any] = {name: [record[name] for record in some] for name in some[0]}
                yield window | {name: np.array(window[name]) for name in window.keys() - preparation.features.keys()}

    @functools.cached_property
    def _rows(self) -> list[Array]:
        """The windows that each of `held` serves."""
        ends = np.cumsum(np.bincount(self.sources, minlength=len(self.held)))
        return np.split(np.argsort(self.sources, kind="stable"), ends[:-1])

    def _find_places(self, offsets: Offsets) -> "_Places":
        firsts, lengths = find_blocks(offsets)
        if self.series.stencil.pads:  # A frame may be repeated, so each is copied by itself.
            firsts, lengths = np.arange(len(offsets)), np.ones(len(offsets), np.int64)
        leading = tuple(offsets[first] for first in firsts)
        starts = self.series.frames(self.records, leading)
        for held, rows in zip(self.held, self._rows, strict=True):
            starts[rows] = held.cover.places(starts[rows], leading)
        return _Places(np.repeat(self.sources, len(leading)), starts, lengths)

    def _pick(self, offsets: Offsets) -> Fetched:
        """Those frames, window after window."""
        places, frames = self._find_places(offsets), [held.frames for held in self.held]
        return Fetched(
            records=places.gather([own.records for own in frames]),
            buffers=[own.buffers[0] for own in frames],
            sources=np.repeat(self.sources, len(offsets)),
            starts=places.gather([own.starts for own in frames]),
            stops=places.gather([own.stops for own in frames]),
        )


@dataclass(frozen=True)
class _Places:
    """Where some frames of windows are held. Each window has a row of `starts`, and there pieces of `lengths`."""

    sources: Array
    starts: Array
    lengths: Array

    def gather(self, tables: Sequence[Array], empty: Empty = np.empty) -> Array:
        """The frames' rows, window after window. There is a table for each source."""
        out = empty((len(self.starts) * int(self.lengths.sum()), *tables[0].shape[1:]), tables[0].dtype)
        starts, stops = (rows.reshape(-1) * out[0].nbytes for rows in (self.starts, self.starts + self.lengths))
        core.gather(as_ranges(list(map(_as_bytes, tables)), self.sources, starts, stops), _as_bytes(out))
        return out


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
