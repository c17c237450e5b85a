"""Blocks of records, held by column: what sources give, the encoder takes and the decoder returns.

A column keeps the elements of all its records in one flat array, and their shapes beside it. The three records
[1, 2], None and [3] are the values [1, 2, 3], the shapes [[2], [1]], and present [True, False, True]. So a "row" is
a record's place in the block, and an "element" is a place in the values.

Only strings need Arrow, so it is loaded when the first are met.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from shardwright.schema.dtypes import Array

if TYPE_CHECKING:
    import pyarrow as pa


BLOCK_BYTES = 8 << 20
SLICE_ELEMENTS = 1 << 20
_WIDE_FEATURES = 4096
_LONG_RANGE = 1 << 10  # From here on, a Python call for a range costs less than an index for each of its elements.


@dataclass(frozen=True)
class Column:
    """One feature's values for some records.

    >>> column = sw.Column.dense(np.array([[1, 2], [3, 4]]), present=np.array([True, False, True]))
    >>> len(column), column.values.tolist(), column.rows.tolist()
    (3, [1, 2, 3, 4], [0, 2])

    Attributes:
        values: The elements of all present records, flat and in C order: a NumPy array, or large Arrow
            strings. Arrow's null type stands for a column with no element, whose type is unknown.
        shapes: A row for each present record.
        present: Which records have a value; None if all do.
        encoded: Whether `values` holds an image file for each record instead of its elements.
        given: What the values were, where they were Python's: any "values"; some "lists", which become JSON if
            other records do not suit them; or values that are held here as "json" text.
        literals: Where integers or bools were widened to join the others, each element's `values.LITERAL_TYPES`.
    """

    values: Any
    shapes: Array
    present: Array | None = None
    encoded: bool = False
    given: Literal["values", "lists", "json"] | None = None
    literals: Array | None = None

    @classmethod
    def dense(cls, array: Array, present: Array | None = None) -> "Column":
        """From an array with a row for each present record."""
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        values = np.ascontiguousarray(array)
        return cls(values.reshape(-1), same_shapes(len(array), array.shape[1:]), present)

    @classmethod
    def strings(cls, items: Sequence[Any] | Array, dtype: str, present: Array | None = None) -> "Column":
        """From one string for each present record."""
        if dtype == "text":
            import pyarrow as pa

            values = pa.array(items, pa.large_string())
        else:  # Arrow would grow its buffer by copying, which is slow for files.
            values = binary_array(b"".join(items), offsets_of(np.fromiter(map(len, items), np.int64, len(items))))
        return cls(values, same_shapes(len(items), ()), present)

    @classmethod
    def absent(cls, count: int) -> "Column":
        """For `count` records, none of which has a value."""
        import pyarrow as pa

        return cls(pa.nulls(0), same_shapes(0, ()), np.zeros(count, bool))

    def __len__(self) -> int:
        return len(self.shapes if self.present is None else self.present)

    @functools.cached_property
    def dtype(self) -> str | None:
        if isinstance(self.values, np.ndarray):
            return str(self.values.dtype.name)
        return {"null": None, "large_string": "text"}.get(str(self.values.type), "bytes")

    @property
    def uniform(self) -> tuple[int, ...] | None:
        """The shape that all present records have, if there is one."""
        shapes = self.shapes
        if not len(shapes):
            return None
        is_one_row_repeated = shapes.strides[0] == 0  # As `same_shapes` makes it, which spares the comparison.
        if is_one_row_repeated or not shapes.size or (shapes == shapes[0]).all():
            return tuple(shapes[0].tolist())
        return None

    @property
    def sizes(self) -> Array:
        """How many of `values` each present record has."""
        return np.ones(len(self.shapes), np.int64) if self.encoded else self.shapes.prod(axis=1)

    @property
    def rows(self) -> Array:
        """The numbers of the present records."""
        return np.arange(len(self.shapes)) if self.present is None else np.flatnonzero(self.present)

    def rows_of(self, elements: Array) -> Array:
        """The records that hold the given elements of `values`."""
        rows: Array = self.rows[np.searchsorted(offsets_of(self.sizes), elements, side="right") - 1]
        return rows

    def take(self, rows: Array) -> "Column":
        """The records at `rows`, in that order."""
        literals = None if self.literals is None else Column(self.literals, self.shapes, self.present).take(rows).values
        present = None
        if self.present is not None:
            present = self.present[rows]
            place_among_present = np.cumsum(self.present) - 1
            rows = place_among_present[rows[present]]
        shape = self.uniform
        shapes = self.shapes[rows] if shape is None else same_shapes(len(rows), shape)
        if self.dtype is None:
            values = self.values
        elif shape is not None and isinstance(self.values, np.ndarray):
            size = len(self.values) // len(self.shapes)
            values = self.values.reshape(len(self.shapes), size).take(rows, axis=0).reshape(-1)
        else:
            sizes = self.sizes
            values = _take_ranges(self.values, offsets_of(sizes)[rows], sizes[rows])
        return Column(values, shapes, present, self.encoded, self.given, literals)

    def first(self, count: int) -> "Column":
        """The first records, or the column itself if it has no others."""
        return self if count >= len(self) else self.take(np.arange(count))


def _take_ranges(values: Any, starts: Array, sizes: Array) -> Any:
    if isinstance(values, np.ndarray) and sizes.sum() > _LONG_RANGE * len(sizes):
        spans = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return np.concatenate([values[start:stop] for start, stop in spans])
    return values.take(ranges(starts, sizes))


@dataclass(frozen=True)
class Reject:
    """A source record that cannot be stored, and why.

    >>> block = sw.Block(np.array([0]), {"x": sw.Column.dense(np.array([0.5]))}, (sw.Reject(1, "it is cut off"),))
    >>> len(block), block.rejects[0].position
    (1, 1)
    """

    position: int
    reason: str


@dataclass(frozen=True)
class Block:
    """Some records of a source.

    >>> block = sw.Block(np.array([10, 11]), {"city": sw.Column.strings(["Oslo", "Lima"], "text")})
    >>> block.columns["city"].values.to_pylist()
    ['Oslo', 'Lima']

    Attributes:
        positions: Each record's number in the source, ascending.
        rejects: The records that were asked for and are not here.
        notes: How many values were normalised, by what was done to them.
    """

    positions: Array
    columns: dict[str, Column]
    rejects: tuple[Reject, ...] = ()
    notes: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Array) -> "Block":
        """The records at ascending `rows`."""
        if len(rows) == len(self):
            return self
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, positions=self.positions[rows], columns=columns)

    def without(self, reasons: dict[int, str]) -> "Block":
        """This block with some rows moved to its rejects."""
        if not reasons:
            return self
        kept = self.take(np.delete(np.arange(len(self)), list(reasons)))
        added = [Reject(int(self.positions[row]), reason) for row, reason in reasons.items()]
        rejects = sorted([*self.rejects, *added], key=lambda reject: reject.position)
        return replace(kept, rejects=tuple(rejects))


def block_bytes(features: int, usual: int = BLOCK_BYTES) -> int:
    """Each column of a block has a fixed cost. Unless very wide blocks grow with their width, time is its square."""
    return max(usual, usual * features // _WIDE_FEATURES)


def slices(count: int) -> Iterator[slice]:
    """One record may be far larger than a block should be. Work that takes memory for each element goes by these."""
    return (slice(start, start + SLICE_ELEMENTS) for start in range(0, count, SLICE_ELEMENTS))


def offsets_of(sizes: Array) -> Array:
    """Where each of some consecutive ranges starts, and where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def ranges(starts: Array, sizes: Array) -> Array:
    """The indexes of several ranges, one after another."""
    offsets = offsets_of(sizes)
    indexes: Array = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
    return indexes


def binary_array(data: Any, offsets: Array) -> "pa.Array":
    """Arrow strings over a buffer, without a copy."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def binary_parts(strings: "pa.Array") -> tuple[Array, Array]:
    """The bytes and the offsets of large Arrow strings; the first offset need not be 0."""
    _, offsets, data = strings.buffers()
    if not len(strings):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    own_offsets = np.frombuffer(offsets, np.int64, strings.offset + len(strings) + 1)[strings.offset :]
    return np.frombuffer(data or b"", np.uint8), own_offsets


def words(data: Array, dtype: str) -> Array:
    """A view in which element i is the word that starts at byte i."""
    count = max(0, len(data) - np.dtype(dtype).itemsize + 1)
    return np.ndarray((count,), dtype, data, strides=(1,))


def cut(data: Array, starts: Array, sizes: Array) -> "pa.Array":
    """Ranges of `data`, which may come in any order, copied out as Arrow strings."""
    if not len(starts):
        return binary_array(b"", offsets_of(sizes))
    size = int(sizes[0])
    if size and (sizes == size).all():
        return binary_array(words(data, f"V{size}")[starts].view(np.uint8), np.arange(len(starts) + 1) * size)
    # Every second string is a wanted range. The others are never read, so they may be invalid.
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0] = 0
    edges[1:-1:2] = starts
    edges[2::2] = starts + sizes
    edges[-1] = len(data)
    return binary_array(data, edges).take(np.arange(1, 2 * len(starts), 2))


def same_shapes(count: int, shape: Sequence[int]) -> Array:
    """The `shapes` of `count` records of one shape, in the memory of one."""
    return np.broadcast_to(np.array(shape, np.int64), (count, len(shape)))
