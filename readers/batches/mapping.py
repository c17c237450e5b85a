"""A user's `map` function: run on each record, whose results are then padded and stacked."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from shardwright.errors import UsageError, listing
from shardwright.format import hashing
from shardwright.readers.batches.arrays import Arrays, blank, corner, sizes_of
from shardwright.readers.preparation import Preparation, size_name
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import shape_text

RecordFunction: TypeAlias = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


class Mapper:
    """Makes batches with a function, and holds all its results to the names, dtypes and shapes of the first."""

    def __init__(self, function: RecordFunction, preparation: Preparation) -> None:
        self._function, self._preparation = function, preparation
        self._key = hashing.salt(preparation.seed, "map")
        self._first: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] | None = None

    def batch(self, records: Sequence[dict[str, Any]], positions: Array) -> Arrays:
        results = [self._result(record, at) for record, at in zip(records, positions.tolist(), strict=True)]
        arrays: Arrays = {}
        for name in results[0]:
            values = [result[name] for result in results]
            if self._is_padded(name, values[0]):
                arrays |= self._padded(name, values)
            else:
                arrays[name] = np.stack(values)
        return arrays

    def _result(self, record: dict[str, Any], position: int) -> Arrays:
        presence = self._preparation.outputs.presence_in(record)
        returned = self._function(record, np.random.default_rng([self._key, position]))
        if not isinstance(returned, Mapping):
            raise UsageError(f"map must return the record as a dict, and it gave {type(returned).__name__}.")
        result = {name: _as_array(name, value) for name, value in {**presence, **returned}.items()}
        self._require_like_the_first(result)
        return result

    def _is_padded(self, name: str, value: Array) -> bool:
        """The function may have made something else of a variable feature."""
        if name not in self._preparation.padded_shapes:
            return False
        declared = self._preparation.features[name].shape
        if value.ndim != len(declared):
            return False
        return all(size in (None, found) for size, found in zip(declared, value.shape, strict=True))

    def _padded(self, name: str, values: list[Array]) -> Arrays:
        shape, feature = self._preparation.padded_shapes[name], self._preparation.features[name]
        shapes = np.array([value.shape for value in values], np.int64)
        if (shapes > shape).any():
            raise UsageError(
                f"map gave {name!r} the shape {shape_text(shapes.max(axis=0))}, more than its padding "
                f"({shape_text(shape)}). Nothing is cut in silence: pad to more with pad_to, or cut it in map."
            )
        padded = blank((len(values), *shape), values[0].dtype)
        for row, value in enumerate(values):
            padded[row][corner(value.shape)] = value
        return {name: padded, size_name(name, feature): sizes_of(shapes, feature)}

    def _require_like_the_first(self, result: Arrays) -> None:
        padded_shapes = self._preparation.padded_shapes
        types = {
            name: (value.dtype, padded_shapes[name] if self._is_padded(name, value) else value.shape)
            for name, value in result.items()
        }
        if self._first is None:
            self._first = types
        if types == self._first:
            return
        if types.keys() != self._first.keys():
            odd = listing(sorted(types.keys() ^ self._first.keys()))
            raise UsageError(f"map must give every record the same names, and only some have {odd}.")
        name = next(name for name in types if types[name] != self._first[name])
        first, other = (f"{dtype}{shape_text(shape)}" for dtype, shape in (self._first[name], types[name]))
        raise UsageError(
            f"map gave {name!r} as {first} for one record and as {other} for another, and batches need one dtype and "
            "one shape. Cast, crop or pad it in map."
        )


def _as_array(name: str, value: Any) -> Array:
    """Strings become objects of `bytes`, as in every batch."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"What map gave for {name!r} is no array ({error}).") from None
    if array.dtype.kind not in "OSUT":
        return array
    items = np.array(value, object).reshape(-1)  # NumPy's own string dtypes drop trailing NULs.
    for index, item in enumerate(items):
        if not isinstance(item, str | bytes):
            raise UsageError(f"map gave a {type(item).__name__} for {name!r}, which is no number, array or string.")
        items[index] = item.encode() if isinstance(item, str) else bytes(item)
    return items.reshape(array.shape)
