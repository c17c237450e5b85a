"""Windows that are cut as they are read: which frames a window has, and where those lie.

A window is known by its *anchor*, the record from which its offsets count. Orders draw anchors just as they draw
`indices`, and know nothing else of windows. A *frame* is a record of a window, and a *series* is some neighbouring
records beyond which no window reaches; `series.py` finds them. With the offsets -1, 0 and 1, and two series:

    record         0    1    2    3  |  4    5    6
    edges="drop"        012  123     |       456
    edges="pad"    001  012  123  233|  445  456  566

Anchors come in runs of neighbours, whose windows overlap. So a run's frames are fetched once, as a few ranges.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError, unknown
from shardwright.format.schema import Schema
from shardwright.readers.order.steps import starts_of
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import LENGTH, MASK, PRESENT, SHAPE, Feature

Offsets = tuple[int, ...]
_EDGES = ("drop", "pad")
_EXAMPLE = "{'image': [-1, 0], 'next': ('action', range(16))}"
_FARTHEST = 1 << 40  # Beyond any dataset, and far from an overflow.
_SMALL_BYTES = 2048


@dataclass(frozen=True)
class Stencil:
    """A Reader's `window` and `edges`.

    Attributes:
        values: For each name in a batch, the stored feature and the offsets of its frames, as they were given.
        offsets: Those of all frames that are fetched, ascending. The anchor is always among them.
        pads: Whether a window that reaches beyond its series is kept.
    """

    values: Mapping[str, tuple[str, Offsets]]
    offsets: Offsets
    pads: bool

    @classmethod
    def parse(cls, window: Any, schema: Schema, *, by: Any, every: Any, edges: str) -> "Stencil | None":
        """None for a Reader without windows."""
        if window is None:
            if by is not None or every is not None or edges != _EDGES[0]:
                raise UsageError(f"by=, every= and edges= are for windows. Pass window= too, as in {_EXAMPLE}.")
            return None
        if edges not in _EDGES:
            raise unknown("edges", edges, _EDGES)
        if not isinstance(window, Mapping) or not window or not all(isinstance(name, str) for name in window):
            raise UsageError(f"window is a dict of names and offsets, such as {_EXAMPLE}, not {window!r}.")
        values = {}
        for name, entry in window.items():
            is_renamed = isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str)
            feature, offsets = entry if is_renamed else (name, entry)
            schema.require(feature)
            if name != feature and (name in schema or name == MASK or name.endswith((PRESENT, LENGTH, SHAPE))):
                raise UsageError(f"The name {name!r} is taken, so give the window of {feature!r} another.")
            values[name] = feature, _parse_offsets(name, offsets)
        fetched = {0, *(offset for _, offsets in values.values() for offset in offsets)}
        return cls(values, tuple(sorted(fetched)), pads=edges == "pad")

    def keep(self, names: Collection[str]) -> "Stencil":
        """The same windows, with only some of their values."""
        return replace(self, values={name: value for name, value in self.values.items() if name in names})

    def stored_name(self, name: str) -> str:
        return self.values[name][0] if name in self.values else name

    def by_stored_name(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """An option of the Reader that is for frames, and may name a feature by one of its windows."""
        if not isinstance(settings, Mapping):
            return settings
        found: dict[str, Any] = {}
        for name, value in settings.items():
            if repr(found.setdefault(self.stored_name(name), value)) != repr(value):
                raise UsageError(f"The windows of {self.stored_name(name)!r} share one setting, unlike in {settings}.")
        return found

    def find_predicted(self, inputs: Sequence[str], targets: Sequence[str]) -> list[str]:
        """The stored features behind some `targets`, but for those that are behind an input too."""
        given = set(map(self.stored_name, inputs))
        return [name for name in map(self.stored_name, targets) if name not in given]

    def may_repeat(self, name: str) -> bool:
        """Whether some frames of a value may only stand in for those beyond an edge."""
        return self.pads and name in self.values and any(self.values[name][1])


def _parse_offsets(name: str, given: Any) -> Offsets:
    offsets: list[Any] = list(given) if isinstance(given, Sequence | np.ndarray) and np.iterable(given) else []
    if not offsets or not all(
        isinstance(offset, int | np.integer) and not isinstance(offset, bool) and abs(int(offset)) < _FARTHEST
        for offset in offsets
    ):
        raise UsageError(f"The window of {name!r} needs a list of whole numbers, as in {_EXAMPLE}, not {given!r}.")
    return tuple(map(int, offsets))


def is_decoded_once(feature: Feature) -> bool:
    """Whether a feature is so small that it is parsed for all frames that are held, and copied into their windows."""
    is_numbers = feature.encoding in ("int64_list", "float_list", "raw") and not feature.variable_axes
    return is_numbers and 0 < feature.fixed_size * np.dtype(np.float32).itemsize <= _SMALL_BYTES


@functools.cache
def find_blocks(offsets: Offsets) -> tuple[Array, Array]:
    """The first place and the length of each stretch of consecutive numbers among some ascending offsets."""
    firsts = np.flatnonzero(np.diff(offsets, prepend=offsets[0] - 2) > 1)
    return firsts, np.diff(firsts, append=len(offsets))


@dataclass(frozen=True, eq=False)
class Series:
    """The series of a read. Series i has the records from `edges[i]` up to `edges[i + 1]`."""

    stencil: Stencil
    edges: Array

    def have_windows(self) -> Array:
        """Whether each record is the anchor of a window."""
        if self.stencil.pads:
            return np.ones(self.edges[-1], bool)
        lengths, first, last = np.diff(self.edges), self.stencil.offsets[0], self.stencil.offsets[-1]
        before = np.minimum(lengths, -first)
        whole = np.maximum(lengths - before - last, 0)
        counts = np.stack([before, whole, lengths - before - whole], axis=1).reshape(-1)
        return np.repeat(np.tile([False, True, False], len(lengths)), counts)

    def frames(self, anchors: Array, offsets: Offsets | Array) -> Array:
        """The record at each offset from each anchor, or else the nearest of its series."""
        frames: Array = anchors[:, np.newaxis] + np.asarray(offsets)
        if self.stencil.pads:
            own = np.searchsorted(self.edges, anchors, side="right")[:, np.newaxis]
            np.clip(frames, self.edges[own - 1], self.edges[own] - 1, out=frames)
        return frames

    def are_real(self, anchors: Array) -> Array:
        """For each of the stencil's offsets from each anchor, whether it lies within the series."""
        offsets = self.stencil.offsets
        are_real: Array = self.frames(anchors, offsets) - anchors[:, np.newaxis] == offsets
        return are_real

    def cover(self, anchors: Array) -> "Cover":
        """The frames of some anchors, each once."""
        lows, highs = (np.sort(self.frames(anchors, ends).T.reshape(-1), kind="stable") for ends in self.block_ends)
        is_gap = lows[1:] > highs[:-1] + 1
        starts = lows[np.append(True, is_gap)]
        return Cover(starts, highs[np.append(is_gap, True)] + 1 - starts)

    @functools.cached_property
    def block_ends(self) -> tuple[Array, Array]:
        """The first and the last of each stretch of consecutive offsets."""
        offsets, (firsts, lengths) = np.array(self.stencil.offsets), find_blocks(self.stencil.offsets)
        return offsets[firsts], offsets[firsts + lengths - 1]

    def count_frames(self, run_length: int) -> int:
        """The most frames that the windows of a run of neighbouring anchors have together."""
        return run_length + int(np.minimum(np.diff(self.stencil.offsets), run_length).sum())


@dataclass(frozen=True, eq=False)
class Cover:
    """Ascending ranges of records, laid end to end."""

    starts: Array
    lengths: Array

    def places(self, frames: Array, offsets: Offsets) -> Array:
        """Where `Series.frames` lie among them. The frames at consecutive offsets share a range."""
        firsts, lengths = find_blocks(offsets)
        shifts = self._shifts[np.searchsorted(self.starts, frames[:, firsts], side="right") - 1]
        places: Array = frames + (shifts if len(firsts) == 1 else np.repeat(shifts, lengths, axis=1))
        return places

    @functools.cached_property
    def _shifts(self) -> Array:
        shifts: Array = starts_of(self.lengths) - self.starts
        return shifts
