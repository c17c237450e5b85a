"""Blocks as the dicts that a function takes, and the dicts that it gives as blocks again.

Most of a feature can be seen from its values. What cannot is its *mark*: its kind, such as an image or a label with
these classes, and whether it is provenance. A mark follows a value through a function for as long as the function
leaves the value alone.

An image is decoded only when a function looks at it, and keeps its stored bytes unless the function changes it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from shardwright.blocks import json_values
from shardwright.blocks.columns import Block, Column, offsets_of
from shardwright.blocks.stored_images import Recipe, from_file, from_pixels
from shardwright.codec.core import crc32c
from shardwright.errors import DataError, context
from shardwright.images import pixels
from shardwright.images.header import sniff
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, flatten
from shardwright.schema.kinds import KINDS


def checksum(array: Array) -> int:
    return crc32c(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


class Lazy(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that is loaded on first use.

    A `Record` gives the array itself. Only a copy made by `{**record}` or `dict(record)` holds this object, which
    therefore acts as the array does.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._loaded: Any = None
        self._crc = 0

    @property
    def value(self) -> Any:
        if self._loaded is None:
            self._loaded = self._make()
            self._crc = checksum(self._loaded) if isinstance(self._loaded, np.ndarray) else 0
        return self._loaded

    def is_untouched(self, value: Any) -> bool:
        """Whether `value` is this very array, and nothing was written to it."""
        if value is not self and (self._loaded is None or value is not self._loaded):
            return False
        return self._loaded is None or (isinstance(self._loaded, np.ndarray) and checksum(self._loaded) == self._crc)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(load, options["out"]))
        return getattr(ufunc, method)(*map(load, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__array_interface__":
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, index: Any) -> Any:
        return self.value[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.value[index] = value

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


def load(value: Any) -> Any:
    return value.value if isinstance(value, Lazy) else value


class Record(dict[str, Any]):
    """A dict that loads a `Lazy` value when it is asked for."""

    def __getitem__(self, name: str) -> Any:
        return load(super().__getitem__(name))

    def get(self, name: str, default: Any = None) -> Any:
        return load(super().get(name, default))

    def pop(self, name: str, *default: Any) -> Any:
        return load(super().pop(name, *default))

    def values(self) -> Any:
        return [self[name] for name in self]

    def items(self) -> Any:
        return [(name, self[name]) for name in self]

    def copy(self) -> "Record":
        return Record(super().items())

    def __or__(self, other: Any) -> Any:
        merged = self.copy()
        merged.update(other)
        return merged


def copy_lazily(record: Mapping[str, Any]) -> dict[str, Any]:
    """A plain dict of the same values, with none loaded that is not yet."""
    return dict(dict.items(record)) if isinstance(record, Record) else dict(record)


Marks = Mapping[str, Feature]


def marks_of(features: Mapping[str, Feature]) -> dict[str, Feature]:
    marks = {}
    for name, feature in features.items():
        if feature.traits.is_picture:  # A function may change its size.
            marks[name] = Feature(
                feature.dtype, (None, None, feature.shape[2]), kind=feature.kind, encoding=feature.encoding
            )
        elif feature.provenance or feature.traits != KINDS["array"]:
            marks[name] = feature
    return marks


@dataclass(frozen=True)
class Marked:
    """A block on its way through steps. A position is that of the source's record from which each came."""

    block: Block
    marks: Marks


class StoredImage(Lazy):
    def __init__(self, file: bytes, shape: tuple[int, ...], mark: Feature) -> None:
        super().__init__(partial(_writable_pixels, file, mark))
        self.file, self.shape = file, shape


def _writable_pixels(file: bytes, mark: Feature) -> Any:
    return np.require(pixels.decode_stored(file, mark), requirements="W")


def records_of(marked: Marked) -> Iterator[dict[str, Any]]:
    """Each record as `shardwright.open` would give it."""
    columns = marked.block.columns
    kind = Record if any(column.encoded for column in columns.values()) else dict
    values = [_with_gaps(column, _present_values(column, marked.marks.get(name))) for name, column in columns.items()]
    rows = zip(*values, strict=True) if values else repeat((), len(marked.block))
    return (kind(zip(columns, row, strict=False)) for row in rows)


def _present_values(column: Column, mark: Feature | None) -> Iterator[Any]:
    if column.encoded and mark is not None:
        files = column.values.to_pylist()
        return (
            StoredImage(file, tuple(shape), mark) for file, shape in zip(files, column.shapes.tolist(), strict=True)
        )
    if column.dtype == "text" and (column.given == "json" or (mark is not None and mark.traits.holds_json)):
        return map(json_values.loads, column.values.to_pylist())
    values = column.values
    if column.dtype is None:  # Only empty lists.
        values = np.zeros(0, np.float32)
    elif column.dtype in dtypes.STRINGS:
        values = np.array(values.to_pylist(), object)
    if not column.shapes.shape[1]:
        return iter(list(values))
    values = values.copy()  # The function may write to what it is given.
    if column.uniform is not None:
        return iter(list(values.reshape(len(column.shapes), *column.uniform)))
    spans = pairwise(offsets_of(column.sizes).tolist())
    return (
        values[start:stop].reshape(shape) for (start, stop), shape in zip(spans, column.shapes.tolist(), strict=True)
    )


def _with_gaps(column: Column, values: Iterator[Any]) -> Iterator[Any]:
    if column.present is None:
        return values
    return (next(values) if is_present else None for is_present in column.present.tolist())


@dataclass(frozen=True)
class Given:
    """A marked value as it was given to a function, and a copy of it, if it is an array that must stay the same."""

    mark: Feature
    value: Any
    copy: Any


def _must_stay_the_same(mark: Feature) -> bool:
    """Other ids may mean other classes, and other coordinates may be in other units."""
    return mark.traits.names_classes or mark.traits.coordinates is not None


def marks_in(marked: Marked) -> Marks:
    """Also of the columns that an earlier function made JSON."""
    columns = marked.block.columns
    return {**marked.marks, **{name: Feature(kind="json") for name in columns if columns[name].given == "json"}}


def given_values(record: dict[str, Any], marks: Marks) -> dict[str, Given]:
    given = {}
    for name, mark in marks.items():
        value = dict.get(record, name)
        copy = value.copy() if isinstance(value, np.ndarray) and _must_stay_the_same(mark) else value
        given[name] = Given(mark, value, copy)
    return given


class Marking:
    """Follows marks through one function. `marks` has each name so far, with None unless all its values agree.

    `whole` are the features that are declared as JSON.
    """

    def __init__(self, whole: Collection[str] = ()) -> None:
        self._whole = whole
        self.marks: dict[str, Feature | None] = {}

    def restore(self, output: Mapping[str, Any], given: Mapping[str, Given]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A function's record with its images as files again, and the shapes of those. Raises DataError."""
        record = copy_lazily(output)
        nested = {name: source.value for name, source in given.items() if source.mark.traits.holds_json}
        if nested:
            record = {name: _still_json(name, value, nested) for name, value in record.items()}
        record, shapes, marks = flatten(record, whole=self._whole), {}, {}
        for name, value in record.items():
            if value is None:
                continue
            marks[name], stored = _follow(name, value, given)
            if isinstance(stored, StoredImage):
                record[name], shapes[name] = stored.file, stored.shape
            else:
                record[name] = load(stored)
            before = self.marks.get(name, marks[name])
            if before is not marks[name] and before != marks[name] and _any_is_picture(before, marks[name]):
                raise DataError(
                    f"feature {name!r}: expected {_word_mark(before)} as before, found {_word_mark(marks[name])}"
                )
        for name, mark in marks.items():
            before = self.marks.setdefault(name, mark)
            if before is not mark and before != mark:
                self.marks[name] = None
        return record, shapes


def _still_json(name: str, value: Any, nested: Mapping[str, Any]) -> Any:
    """What was given as JSON stays whole under any name, and so does a new dict in its place.

    Any other new value, such as the tokens of a chat, is an array if it fits one.
    """
    if isinstance(value, list | dict):
        is_json = any(value is own for own in nested.values()) or (name in nested and isinstance(value, dict))
    else:
        is_json = value is not None and value is nested.get(name)
    return json_values.JsonValue(value) if is_json else value


def _any_is_picture(*marks: Feature | None) -> bool:
    return any(mark is not None and mark.traits.is_picture for mark in marks)


def _word_mark(mark: Feature | None) -> str:
    return f"an image ({mark.describe()})" if mark and mark.traits.is_picture else "a value that is no such image"


def _follow(name: str, value: Any, given: Mapping[str, Given]) -> tuple[Feature | None, Any]:
    """The mark of a value that a function gave, and the value to store."""
    if isinstance(value, json_values.JsonValue):
        return None, value  # Its column tells that it is JSON.
    for source in given.values():  # The very object, under any name.
        if source.mark.traits.holds_json:
            continue
        if isinstance(source.value, StoredImage) and source.value.is_untouched(value):
            return source.mark, source.value
        if value is source.value and not source.mark.provenance and _is_same(value, source):
            return source.mark, value
    if name not in given or given[name].mark.traits.holds_json:
        return None, value
    source = given[name]
    if source.mark.traits.is_picture:
        with context(f"feature {name!r}"):
            return _new_picture(load(value), source.mark)
    if _must_stay_the_same(source.mark) and not _is_same(value, source):
        return None, value
    if source.mark.traits.spatial_axes and not _has_layout(value, source.mark):
        return None, value
    return source.mark, value


def _has_layout(value: Any, mark: Feature) -> bool:
    """Whether a new array has the dtype, the axes and the channels of a grid, such as a volume."""
    if not isinstance(value, np.ndarray) or (value.dtype.name, value.ndim) != (mark.dtype, len(mark.shape)):
        return False
    axis = 0 if mark.channels_first else -1
    return value.ndim == mark.traits.spatial_axes or value.shape[axis] == mark.shape[axis]


def _is_same(value: Any, source: Given) -> bool:
    if not _must_stay_the_same(source.mark):
        return not isinstance(value, Lazy)
    if value is source.copy:
        return True
    return isinstance(value, int | np.integer | np.ndarray | list) and np.array_equal(value, source.copy)


def _new_picture(value: Any, mark: Feature) -> tuple[Feature | None, Any]:
    """New pixels under a picture's name are a picture still, if they have its dtype and channels."""
    if isinstance(value, bytes) and mark.encoding == "image" and sniff(value):
        return mark, StoredImage(*from_file(value, mark, Recipe(), []), mark)
    array = np.atleast_3d(value) if getattr(value, "mode", None) in ("L", "RGB", "RGBA") else value  # From Pillow.
    fits = isinstance(array, np.ndarray) and array.size and array.dtype.name == mark.dtype
    if not fits or array.shape[2:] != mark.shape[2:]:
        return None, value
    if mark.encoding != "image":
        return mark, array
    return mark, StoredImage(*from_pixels(array, mark, Recipe(), []), mark)
