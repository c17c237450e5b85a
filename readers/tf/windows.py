"""Windows in the graph: what `batches/windows.py` does in NumPy. Read that module first.

A stream's batch is here a dict with a row for each window: `parsed` has the small features, `frames` the serialized
frames from which others are yet to be decoded, and `are_real` a flag for each of the stencil's offsets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.readers.cutting import ANCHOR
from shardwright.readers.order.plan import DrawPlan
from shardwright.readers.order.windows import Offsets, find_blocks, is_decoded_once
from shardwright.readers.preparation import Preparation
from shardwright.readers.tf import parsing
from shardwright.readers.tf.drawing import EntryTable
from shardwright.readers.tf.ops import as_is
from shardwright.readers.tf.parsing import File, Tensors
from shardwright.readers.tf.relayed import Relayed
from shardwright.schema.feature import PRESENT


class WindowParser:
    """Parses the frames that a preparation asks for."""

    def __init__(self, preparation: Preparation) -> None:
        assert preparation.cutting is not None
        self._cutting, self._padded_shapes = preparation.cutting, preparation.padded_shapes
        self._small = {name: feature for name, feature in preparation.features.items() if is_decoded_once(feature)}
        self._others = {name: feature for name, feature in preparation.features.items() if name not in self._small}
        self._serialized = sorted({offset for own in self._cutting.group(self._others) for offset in own or ANCHOR})

    def hold(self, frames: Any) -> tuple[Any, Tensors]:
        """Some serialized frames, if they are still needed, and their small features."""
        parsed = parsing.parse_batch(frames, self._small, {}) if self._small else {}
        return frames if self._others else frames[:0], parsed

    def take(self, held: tuple[Any, Tensors], places: Any, are_real: Any) -> dict[str, Any]:
        """A stream's batch. `places` has, for each of the stencil's offsets in each window, a place in what is held."""
        frames, parsed = held

        def at(offsets: Sequence[int] | None) -> Any:
            return _pick(places, self._cutting.stencil.offsets, offsets)

        taken: Tensors = {}
        for offsets, names in self._cutting.group(self._small).items():
            own = at(offsets)
            taken |= {
                key: tf.gather(parsed[key], own) for name in names for key in (name, name + PRESENT) if key in parsed
            }
        batch = {"parsed": taken, "are_real": are_real}
        return batch | {"frames": tf.gather(frames, at(self._serialized))} if self._others else batch

    def take_rows(self, rows: Any) -> dict[str, Any]:
        """The same, from a row for each window as `FetchedWindows.join_frames` has them."""
        count, width = rows.shape[0], len(self._cutting.stencil.offsets)
        are_real = tf.reshape(tf.io.decode_raw(rows[:, -1], tf.bool), [count, width])
        places = tf.constant(np.arange(count * width).reshape(count, width))
        return self.take(self.hold(tf.reshape(rows[:, :-1], [-1])), places, are_real)

    def take_blank(self) -> dict[str, Any]:
        """One window that stands in for any while a graph is traced."""
        rows = tf.fill([1, len(self._cutting.stencil.offsets) + 1], "")
        window: dict[str, Any] = tf.nest.map_structure(lambda value: value[0], self.take_rows(rows))
        return window

    def parse_batch(self, batch: dict[str, Any]) -> Tensors:
        """As `parsing.parse_batch`. A feature that is decoded by frames has a second axis for those."""
        values = dict(batch["parsed"])
        for offsets, names in self._cutting.group(self._others).items():
            frames = _pick(batch["frames"], self._serialized, offsets)
            features = {name: self._others[name] for name in names}
            parsed = parsing.parse_batch(tf.reshape(frames, [-1]), features, self._padded_shapes)
            values |= {key: tf.reshape(value, [*frames.shape, *value.shape[1:]]) for key, value in parsed.items()}
        return values

    def parse_window(self, window: dict[str, Any]) -> tuple[Tensors, list[File]]:
        """As `parsing.parse_record`. A feature that is decoded by frames is a tensor or a list of those."""
        values, files, offsets = dict(window["parsed"]), [], self._cutting.offsets
        frames = {}
        for place, offset in enumerate(self._serialized):
            features = {name: one for name, one in self._others.items() if offset in offsets.get(name, ANCHOR)}
            frames[offset], own_files = parsing.parse_record(window["frames"][place], features)
            files += own_files
        for name, feature in self._others.items():
            own = [frames[offset] for offset in offsets.get(name, ANCHOR)]
            values[name] = [frame[name] for frame in own] if name in offsets else own[0][name]
            if feature.optional:
                flags = [frame[name + PRESENT] for frame in own]
                values[name + PRESENT] = tf.stack(flags) if name in offsets else flags[0]
        return values, files


def _pick(columns: Any, known: Sequence[int], offsets: Sequence[int] | None) -> Any:
    """Of a column for each of the `known` offsets, some. None stands for the anchor's, without that axis."""
    if offsets is None:
        return columns[:, known.index(0)]
    if list(offsets) == list(known):
        return columns
    return tf.gather(columns, list(map(known.index, offsets)), axis=1)


class WindowTable(EntryTable):
    """An `EntryTable` that is given anchors, and reads their windows."""

    def __init__(self, plan: DrawPlan, paths: Sequence[str], workers: int, parser: WindowParser) -> None:
        super().__init__(plan, paths, workers)
        assert plan.series is not None
        self._series, self._parser = plan.series, parser

    def batches(self, windows: Any, size: int, *, fetch_ahead: bool) -> Any:
        offsets = self._series.stencil.offsets

        def divide(anchors: Any) -> tuple[Any, Any]:
            anchors = tf.reshape(anchors, [-1])
            starts, lengths = self._cover(anchors)
            rows, _ = self._divide(tf.ragged.range(starts, starts + lengths).flat_values)
            return rows, (tf.reshape(anchors, [-1, size]), starts, tf.cumsum(lengths, exclusive=True) - starts)

        def gather(held: Any, batches: Any, starts: Any, shifts: Any) -> Any:
            def take(anchors: Any) -> Any:
                frames, (firsts, lengths) = self._frames(anchors, offsets), find_blocks(offsets)
                leading = tf.reshape(tf.gather(frames, firsts, axis=1), [-1])
                own = tf.reshape(tf.gather(shifts, tf.searchsorted(starts, leading, side="right") - 1), [size, -1])
                places = frames + tf.gather(own, np.repeat(np.arange(len(firsts)), lengths), axis=1)
                return self._parser.take(held, places, tf.equal(frames - anchors[:, tf.newaxis], offsets))

            return tf.data.Dataset.from_tensor_slices(batches).map(as_is(take))

        fetched = windows.map(as_is(divide)).prefetch(1).flat_map(as_is(self._fetch))
        parsed = fetched.map(as_is(lambda frames, where: (self._parser.hold(tf.reshape(frames, [-1])), *where)))
        return (parsed.prefetch(1) if fetch_ahead else parsed).flat_map(as_is(gather))

    def _frames(self, anchors: Any, offsets: Offsets) -> Any:
        """`Series.frames`."""
        frames = anchors[:, tf.newaxis] + tf.constant(offsets, tf.int64)
        if not self._series.stencil.pads:
            return frames
        edges = self.tensors.table(self._series.edges)
        own = tf.searchsorted(edges, tf.cast(anchors, edges.dtype), side="right")[:, tf.newaxis]
        first, stop = (self.tensors.take(edges, place) for place in (own - 1, own))
        return tf.minimum(tf.maximum(frames, first), stop - 1)

    def _cover(self, anchors: Any) -> tuple[Any, Any]:
        """`Series.cover`."""
        lows, highs = (_sort(tf.reshape(self._frames(anchors, tuple(ends)), [-1])) for ends in self._series.block_ends)
        is_gap = lows[1:] > highs[:-1] + 1
        starts = tf.boolean_mask(lows, tf.concat([[True], is_gap], 0))
        return starts, tf.boolean_mask(highs, tf.concat([is_gap, [True]], 0)) + 1 - starts


def _sort(numbers: Any) -> Any:
    return -tf.math.top_k(-numbers, tf.size(numbers)).values


@dataclass(frozen=True)
class RelayedWindows:
    """One worker's share of the global batches, from the relay."""

    relayed: Relayed
    parser: WindowParser

    def batches(self, start_step: Any, size: int) -> Any:
        flat = self.relayed.batches(start_step, size)
        return flat.map(as_is(lambda records: self.parser.take_rows(tf.reshape(records, [size, -1]))))
