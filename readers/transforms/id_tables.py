"""A vocabulary's values: how they are counted, and how their ids are looked up.

Values are Arrow arrays of large binary strings, of int64 or of uint64. None becomes a Python object, and the work is
done in calls that release Python's lock. Neither the counts nor the ids depend on the order in which values come.
"""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.columns import binary_parts
from shardwright.codec import core
from shardwright.errors import DataError, size_text
from shardwright.schema.dtypes import Array

GAP_ID, UNKNOWN_ID, FIRST_ID = 0, 1, 2
MOST_VALUES = 20_000_000
MOST_BYTES = 1 << 30  # A graph that is sent to another machine holds them, and may have 2 GiB in all.
_BINS = 16
_FEWEST_TO_MERGE = 1 << 14


def _keys(values: Any) -> tuple[Array, Array | None]:
    """Arrow values, or flat integers of 64 bits, as the core takes them."""
    if isinstance(values, pa.LargeBinaryArray):
        return binary_parts(values)
    if isinstance(values, pa.Array):  # Arrow's `to_numpy` would import pandas.
        values = np.frombuffer(values.buffers()[1] or b"", np.int64, values.offset + len(values))[values.offset :]
    return np.ascontiguousarray(values), None


@dataclass(frozen=True)
class CodedStrings:
    """Padded strings that stand in a batch until they are looked up. A code is 0, or a place in `strings` plus 1."""

    codes: Array
    strings: pa.Array


class IdTable:
    """Gives each of some distinct `values` its place among them, from `FIRST_ID`. Threads may share one."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        self._keys = _keys(values)
        self._slots = np.zeros(1 << (2 * len(values)).bit_length(), np.uint32)
        if not core.index_keys(self._keys, self._slots):
            raise ValueError("a vocabulary has a value twice")

    def __reduce__(self) -> tuple[Any, ...]:
        return IdTable, (self.values,)  # Another process has other hashes.

    def __len__(self) -> int:
        """The number of ids, with those of gaps and of unknown values."""
        return FIRST_ID + len(self.values)

    @functools.cached_property
    def holds_strings(self) -> bool:
        return isinstance(self.values, pa.LargeBinaryArray)

    def look_up(self, values: Any, empty: Callable[..., Array] = np.empty) -> Array:
        """The ids, as int64, of an array of strings or integers."""
        if isinstance(values, CodedStrings):
            found = np.concatenate([[GAP_ID], self._find(values.strings, empty)])
            ids: Array = found.take(values.codes, out=empty(values.codes.shape, np.int64), mode="clip")
            return ids
        array = np.asarray(values, object if self.holds_strings else None)
        flat = array.reshape(-1)
        wanted = pa.array(flat, pa.large_binary()) if self.holds_strings else flat.astype(np.int64, copy=False)
        return self._find(wanted, empty).reshape(array.shape)

    def _find(self, wanted: Any, empty: Callable[..., Array]) -> Array:
        ids = empty((len(wanted),), np.int64)
        core.find_keys(self._keys, self._slots, _keys(wanted), FIRST_ID, ids)
        return ids


@dataclass
class _Bin:
    """Pieces of values with their counts. A value is only once in a piece."""

    values: list[pa.Array]
    counts: list[Array]
    unmerged: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, values: pa.Array, counts: Array) -> None:
        with self.lock:
            self.values.append(values)
            self.counts.append(counts)
            self.unmerged += len(values)
            if self.unmerged > max(len(self.values[0]), _FEWEST_TO_MERGE):
                self.merge()

    def merge(self) -> None:
        coded = pa.concat_arrays(self.values).dictionary_encode()
        counts = np.bincount(coded.indices.to_numpy(), np.concatenate(self.counts)).astype(np.int64)
        self.values, self.counts, self.unmerged = [coded.dictionary], [counts], 0


class Tally:
    """Counts the values that any number of threads add. `what` names them in an error.

    The values are divided among bins by their hashes, so that threads merge side by side. A bin is merged whenever it
    has doubled, so memory follows the number of distinct values.
    """

    def __init__(self, value_type: pa.DataType, what: str) -> None:
        self._type, self._what = value_type, what
        self._bins = [_Bin([pa.array([], value_type)], [np.zeros(0, np.int64)]) for _ in range(_BINS)]

    def add(self, values: Any) -> None:
        """`values` are flat, in Arrow or in NumPy."""
        found = (pa.array(values) if isinstance(values, np.ndarray) else values).value_counts()
        distinct, counts = found.field("values").cast(self._type), found.field("counts").to_numpy()
        hashes = np.empty(len(distinct), np.uint8)
        core.hash_keys(_keys(distinct), hashes)
        hashes %= _BINS
        for number, own in enumerate(self._bins):
            if len(places := np.flatnonzero(hashes == number)):
                own.add(distinct.take(places), counts[places])
        self._require_room()

    def rank(self, min_count: int, most: int | None) -> pa.Array:
        """The values by falling count, and equally common ones in rising order. Strings go by their bytes."""
        for own in self._bins:
            own.merge()
        self._require_room()
        values = pa.concat_arrays([own.values[0].filter(own.counts[0] >= min_count) for own in self._bins])
        counts = np.concatenate([own.counts[0][own.counts[0] >= min_count] for own in self._bins])
        self._bins.clear()
        table = pa.table({"count": counts, "value": values})
        return pa.concat_arrays(
            table.sort_by([("count", "descending"), ("value", "ascending")])["value"][:most].chunks or [values]
        )

    def _require_room(self) -> None:
        merged = [own.values[0] for own in self._bins]
        if sum(map(len, merged)) > MOST_VALUES or sum(values.nbytes for values in merged) > MOST_BYTES:
            raise DataError(
                f"A Vocabulary counts up to {MOST_VALUES:,} distinct values, of {size_text(MOST_BYTES)} in all, and "
                f"{self._what} has more. Fit it on a slice, as with split='train[:10%]', or hash the values into "
                "buckets when you convert them."
            )
