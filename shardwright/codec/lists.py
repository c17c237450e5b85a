"""The value lists of a block of Examples, as `block_parser` finds them: spans of the block's bytes, by name."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.columns import BLOCK_BYTES, binary_array, cut, offsets_of, ranges
from shardwright.codec import varints
from shardwright.codec.copying import SHORTEST_RANGE, copied_ranges
from shardwright.codec.example import NO_VALUE, ValueList
from shardwright.codec.usual_form import BYTES, FLOAT, FLOAT_BYTES, INT64
from shardwright.errors import DataError
from shardwright.schema.dtypes import Array


@dataclass(frozen=True)
class Entries:
    """The entries of one name, by ascending row: their record, their kind, and a span each.

    The span of a list of numbers is in bytes of the data. That of a list of strings is in strings.
    """

    rows: Array
    kinds: Array
    starts: Array
    sizes: Array

    def where(self, chosen: Array) -> "Entries":
        if chosen.all():
            return self
        return self.take(chosen)

    def take(self, members: Array) -> "Entries":
        return Entries(self.rows[members], self.kinds[members], self.starts[members], self.sizes[members])


@dataclass(frozen=True)
class Lists:
    """The entries of `count` records by name. No value is copied or decoded until `values` is asked for it.

    Attributes:
        string_starts, string_sizes: The span in `data` of every string, those of one list side by side.
        errors: Why some rows are no Example. Those rows have no entries.
    """

    count: int
    data: Array
    entries: dict[str, Entries]
    string_starts: Array
    string_sizes: Array
    errors: dict[int, DataError]

    def named(self, name: str) -> Entries:
        nothing = np.zeros(0, np.int64)
        return self.entries.get(name, Entries(nothing, nothing, nothing, nothing))

    def list_at(self, row: int, name: str) -> ValueList:
        """One record's list, as the parser of single records gives it."""
        entries = self.entries.get(name)
        if entries is None:
            return NO_VALUE
        index = entries.rows.searchsorted(row)
        if index == len(entries.rows) or entries.rows[index] != row:
            return NO_VALUE
        kind, start, size = int(entries.kinds[index]), int(entries.starts[index]), int(entries.sizes[index])
        spans = [(start, size)] if size else []
        if kind == BYTES:
            strings = slice(start, start + size)
            spans = list(zip(self.string_starts[strings].tolist(), self.string_sizes[strings].tolist(), strict=True))
        return ValueList(kind, [self.data.data[first : first + length] for first, length in spans])

    def values(self, entries: Entries, kind: int, dtype: str = "int64") -> tuple[Any, Array]:
        """The flat values of entries of one kind, and how many each entry has.

        Integers are int64, but very many come as `dtype` if they all fit that.
        """
        if kind == BYTES:
            strings = ranges(entries.starts, entries.sizes)
            starts, sizes = self.string_starts[strings], self.string_sizes[strings]
            if len(sizes) == 1 and sizes[0] > BLOCK_BYTES:
                return binary_array(self._uncopied(starts[0], sizes[0]), offsets_of(sizes)), entries.sizes
            if len(sizes) and sizes.min() >= SHORTEST_RANGE:
                return copied_ranges([(self.data, starts, sizes)]), entries.sizes
            return cut(self.data, starts, sizes), entries.sizes
        if kind == INT64 and (lone := varints.lone_integers(self.data, entries.starts, entries.sizes)) is not None:
            return lone, np.ones(len(lone), np.int64)
        packed = self._packed(entries)
        if kind == FLOAT:
            return packed.view("<f4"), entries.sizes // FLOAT_BYTES
        if len(packed) > BLOCK_BYTES:
            narrow = varints.narrow_integers(packed, offsets_of(entries.sizes), np.dtype(dtype))
            if narrow is not None:
                return narrow[0], np.diff(narrow[1])
        stops = varints.stops_of(packed)
        has_one_each = len(stops) == len(entries.sizes) and entries.sizes.all()
        if has_one_each:
            counts = np.ones(len(stops), np.int64)
        else:
            counts = np.diff(np.searchsorted(stops, offsets_of(entries.sizes), side="right"))
        return varints.integers_at(packed, stops), counts

    def _uncopied(self, start: int, size: int) -> memoryview:
        """A large value by itself. Whoever would write to it makes the copy."""
        return self.data.data[start : start + size].toreadonly()

    def _packed(self, entries: Entries) -> Array:
        """The bytes of the entries' numbers, back to back."""
        if len(entries.sizes) == 1 and entries.sizes[0] > BLOCK_BYTES:
            return np.frombuffer(self._uncopied(entries.starts[0], entries.sizes[0]), np.uint8)
        _, _, buffer = cut(self.data, entries.starts, entries.sizes).buffers()
        return np.frombuffer(buffer or b"", np.uint8, int(entries.sizes.sum()))
