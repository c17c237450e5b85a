"""Framed records straight into the rows of arrays: each is checked and parsed while it is in the cache.

The core does that for numbers in our own encodings. It only tells that a record does not fit, and `decoder` says why.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardwright.blocks.columns import BLOCK_BYTES, Column
from shardwright.codec import core, framing
from shardwright.codec.decoder import decode_columns, empty_is_missing
from shardwright.codec.framing import FOOTER, HEADER, Frames, as_ranges, frame_payloads, gather, name_dtype
from shardwright.codec.lists import find_lists_between, rewrite
from shardwright.codec.memory import Recycler
from shardwright.errors import DataError
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import PRESENT, SHAPE, Feature, shape_text

_MOST_GROWTH = 8  # A varint of one byte becomes an int64.
_DAMAGE = {core.BAD_PLACE: framing.BAD_PLACE, core.BAD_CHECKSUM: framing.BAD_CHECKSUM}


class BadRecord(DataError):
    """The record with the number `index` among those of a call is damaged, or does not fit its features."""

    def __init__(self, cause: str, index: int = 0) -> None:
        super().__init__(cause)
        self.index = index


def fills_rows(feature: Feature) -> bool:
    """Whether a `BatchDecoder` can write this feature into an array."""
    return feature.encoding in ("int64_list", "float_list", "raw")


def _describe_target(name: str, feature: Feature, pad_value: Any = 0) -> tuple[Any, ...]:
    """The core's target for a feature, but for its arrays."""
    pad = np.array(pad_value, dtypes.numpy_dtype(feature.dtype)).tobytes()
    names = feature.stored_as or name, name + SHAPE if feature.stored_shape else ""
    gaps = feature.optional, empty_is_missing(feature)
    return *names, feature.encoding, name_dtype(feature.dtype), feature.shape, *gaps, pad


class BatchDecoder:
    """Decodes `features`. Padding and gaps get a feature's `pad_values`, or 0. Threads may share one."""

    def __init__(self, features: Mapping[str, Feature], pad_values: Mapping[str, Any] | None = None) -> None:
        self._features = dict(features)
        self._targets = {
            name: _describe_target(name, feature, (pad_values or {}).get(name, 0))
            for name, feature in features.items()
            if fills_rows(feature)
        }

    def decode(
        self,
        buffers: Sequence[Any],
        sources: Array | None,
        starts: Array,
        stops: Array,
        out: Mapping[str, Array],
        rows: Array | None = None,
        check: bool = True,
    ) -> dict[str, Column]:
        """Parse record i into row `rows[i]` of `out`, and give the features that are not in `out` as columns.

        Args:
            buffers, sources, starts, stops: The framed records, in any order (see `framing.as_ranges`).
            out: For features that `fills_rows`, C-contiguous arrays [N, *padded shape] of their dtypes. A row is
                written whole. Beside NAME there may be NAME__shape, int64 [N, rank], and NAME__present, bool [N].
            rows: By default, record i goes to row i.
            check: Whether to check each record's header and checksum.

        Raises:
            BadRecord: Any row may have been written by then.
        """
        frames = as_ranges(buffers, sources, starts, stops)
        targets = self._aim_at(out)
        if rows is not None:
            rows = np.ascontiguousarray(rows, np.int64)
        status, done = core.fill_rows(frames, targets, rows, check, False)
        if status == core.UNUSUAL:
            rest = np.arange(done, len(starts)) if rows is None else rows[done:]
            status, done = self._fill_rewritten(frames, done, targets, rest, check)
        if status != core.OK:
            raise BadRecord(_DAMAGE.get(status) or self._explain(frames, done, out), done)
        if len(targets) == len(self._features):
            return {}
        others = {name: feature for name, feature in self._features.items() if name not in out}
        columns, causes = _decode_ranges(frames, others)
        if causes:
            raise BadRecord(causes[min(causes)], min(causes))
        return columns

    def read(
        self,
        paths: Sequence[str],
        sources: Array,
        starts: Array,
        stops: Array,
        out: Mapping[str, Array],
        *,
        rows: Array,
        memory: Recycler,
    ) -> bool:
        """As `decode`, from local files, and with a single copy of each large raw value. Each record takes a few reads.

        False if a feature is not in `out`, or a file or a record is not as usual. Then use `decode`.
        """
        targets = self._aim_at(out)
        if len(targets) < len(self._features):
            return False
        frames = as_ranges([os.fsencode(path) + b"\0" for path in paths], sources, starts, stops)
        room = memory.take(int((stops - starts).max()))
        return core.read_rows(frames, targets, np.ascontiguousarray(rows, np.int64), room)

    def _aim_at(self, out: Mapping[str, Array]) -> tuple[Any, ...]:
        return tuple(
            (*target, out[name], out.get(name + SHAPE), out.get(name + PRESENT))
            for name, target in self._targets.items()
            if name in out
        )

    def _fill_rewritten(self, frames: Any, first: int, targets: Any, rows: Array, check: bool) -> tuple[int, int]:
        """Go on from a record in an unusual form. Those that follow it mostly have that form too."""
        status, intact = core.fill_rows(_cut(frames, slice(first, None)), (), None, check, False)
        payloads = []
        for index in range(first, first + intact):
            try:
                payloads.append(rewrite(gather(*_cut(frames, slice(index, index + 1)))[0].data[HEADER:-FOOTER]))
            except DataError:
                status = core.MISFIT
                break
        usual = frame_payloads(payloads)
        ranges = as_ranges([usual.data], None, usual.offsets[:-1], usual.offsets[1:])
        own_status, done = core.fill_rows(ranges, targets, rows[: len(usual)], False, False)
        return own_status if own_status != core.OK else status, first + done

    def _explain(self, frames: Any, index: int, out: Mapping[str, Array]) -> str:
        columns, causes = _decode_ranges(_cut(frames, slice(index, index + 1)), self._features)
        for name, column in columns.items():
            if name in out and (column.shapes > out[name].shape[1:]).any():
                expected, found = shape_text(out[name].shape[1:]), shape_text(column.shapes[0])
                causes.setdefault(0, f"feature {name!r}: expected a shape of at most {expected}, found {found}")
        return causes.get(0, "the record changed while it was being read")


def _cut(frames: Any, some: slice) -> Any:
    buffers, sources, starts, stops = frames
    return buffers, None if sources is None else sources[some], starts[some], stops[some]


def _decode_ranges(frames: Any, features: Mapping[str, Feature]) -> tuple[dict[str, Column], dict[int, str]]:
    buffers, _, starts, stops = frames
    if len(buffers) == 1:
        data = np.frombuffer(buffers[0], np.uint8)
    else:
        data, offsets = gather(*frames)
        starts, stops = offsets[:-1], offsets[1:]
    return decode_columns(find_lists_between(data, starts + HEADER, stops - FOOTER), features)


def decode_plain(
    frames: Frames, features: Mapping[str, Feature], *, refuse_other_names: bool = True, memory: Recycler | None = None
) -> dict[str, Column] | None:
    """The columns in one pass, if all features are numbers of a fixed shape and no record has any fault; else None.

    It is None for one very large record too. Checksums are not checked.
    """
    if not features or not all(fills_rows(feature) and not feature.variable_axes for feature in features.values()):
        return None
    if len(frames) == 1 and frames.offsets[1] - frames.offsets[0] > BLOCK_BYTES:
        return None  # `Lists` gives a large value with no copy.
    count, targets, arrays = len(frames), [], {}
    types = {name: dtypes.numpy_dtype(feature.dtype) for name, feature in features.items()}
    row_bytes = sum(feature.fixed_size * types[name].itemsize for name, feature in features.items())
    if row_bytes * count > _MOST_GROWTH * len(frames.data):  # A manifest may claim any shape, and gaps take no bytes.
        return None
    for name, feature in features.items():
        values = (memory or np).empty((count, *(size or 0 for size in feature.shape)), types[name])
        present = np.empty(count, bool) if feature.optional else None
        arrays[name] = values, present
        targets.append((*_describe_target(name, feature), values, None, present))
    ranges = as_ranges([frames.data], None, frames.offsets[:-1], frames.offsets[1:])
    if core.fill_rows(ranges, tuple(targets), None, False, refuse_other_names)[0] != core.OK:
        return None
    return {
        name: Column.dense(values) if present is None or present.all() else Column.dense(values[present], present)
        for name, (values, present) in arrays.items()
    }
