"""Dicts of Python and NumPy values to blocks of columns, with nothing changed on the way.

`batched` copies records into batches. `Packer` then makes each feature of a batch a column, in three steps: a value
is typed (`values`), fitted to what the feature is declared or was first seen to be (here), and joined with the
others (`joining`). A value that fails a step makes its record a reject, and the rest go on.

Where a feature's values all have one form, as they mostly do, they take these steps together (`gathering`). Where
they are lists that fit no array, they are kept whole (`json_values`).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.batching import batched
from shardwright.blocks.casting import can_cast, cast_numbers, prints_back
from shardwright.blocks.checks import value_text
from shardwright.blocks.columns import Block, Column
from shardwright.blocks.gathering import gathered
from shardwright.blocks.inference import Observation, merge_observations
from shardwright.blocks.joining import joined
from shardwright.blocks.json_values import JsonValue, dumps, has_json_form, json_column
from shardwright.blocks.labels import GAP, ClassIds
from shardwright.blocks.values import Typed, form_text, typed
from shardwright.errors import DataError, listing
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

__all__ = ["Packer", "batched", "infer_features"]


@dataclass(frozen=True)
class _FirstValue:
    """What the first value of an undeclared feature was."""

    dtype: str
    rank: int

    def suits(self, dtype: str | None, rank: int) -> bool:
        return rank == self.rank and dtype is not None and dtypes.family(dtype) == dtypes.family(self.dtype)


class Packer:
    """Turns batches of flat records into blocks.

    `declared` features are taken at their word, and with `closed` no other name is allowed. For any other
    feature, the first value sets the family and the rank, and a later one that differs is rejected, unless the feature
    has lists that JSON holds: then the block's column is JSON, and `Observation` makes the whole feature so.

    Attributes:
        whole: The features that are declared as JSON, for `batched`.
        spellings: For each declared label, the names that were given and are not exactly those of its classes.
    """

    def __init__(self, declared: Mapping[str, Feature] | None = None, *, closed: bool = False) -> None:
        self._declared = declared or {}
        self._closed = closed
        self._class_ids = {
            name: ClassIds(feature.classes) for name, feature in self._declared.items() if feature.classes
        }
        self._first: dict[str, _FirstValue] = {}
        self._with_lists: set[str] = set()
        self.whole = {name for name, feature in self._declared.items() if feature.traits.holds_json}
        self.spellings: dict[str, set[str]] = {name: set() for name in self._class_ids}

    def pack(self, records: Sequence[Any], start: int) -> Block:
        """The block of some flat dicts and `DataError`s, whose positions count from `start`."""
        reasons = {row: str(record) for row, record in enumerate(records) if isinstance(record, DataError)}
        flat: list[dict[str, Any]] = [{} if row in reasons else record for row, record in enumerate(records)]
        columns = {}
        for name, values in self._by_feature(flat):
            errors: dict[int, str] = {}
            if self._closed and name not in self._declared:
                rows = [row for row, value in enumerate(values) if value is not None]
                errors = dict.fromkeys(rows, f"expected only {listing(list(self._declared))}, found this too")
            else:
                columns[name] = self._column(name, values, errors)
            for row, error in errors.items():
                reasons.setdefault(row, f"feature {name!r}: {error}")
        return Block(np.arange(start, start + len(flat)), columns).without(reasons)

    def _by_feature(self, records: list[dict[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
        """Each name, in the order of appearance, with a value or None for each record."""
        if not records:
            return
        names = list(records[0])
        have_same_names = all(list(record) == names for record in records)
        if not have_same_names:
            names = list(dict.fromkeys(chain.from_iterable(records)))
        if len(self._first.keys() | names) > limits.FEATURES:
            raise DataError(f"The records have over {limits.FEATURES:,} features, which is the limit.")
        if have_same_names:
            values: list[Any] = []
            for record in records:
                values.extend(record.values())
            for place, name in enumerate(names):
                yield name, values[place :: len(names)]
        else:
            for name in names:
                yield name, [record.get(name) for record in records]

    def _column(self, name: str, values: list[Any], errors: dict[int, str]) -> Column:
        """The column of a value or None for each row. A value that cannot be in it gets an entry in `errors`."""
        classes = set(map(type, values))
        is_json = name in self.whole
        if JsonValue in classes:
            is_json |= name not in self._declared and any(map(_is_nested_json, values))
            values = [value.value if type(value) is JsonValue else value for value in values]
            classes = set(map(type, values))
            self._with_lists.add(name)
        if is_json:
            return json_column(values, errors)
        if name in self._class_ids and not self._declared[name].shape and str in classes:
            values = self._with_gaps(name, values)
            classes = set(map(type, values))
        if list in classes:
            self._with_lists.add(name)
        column = self._array_column(name, values, classes, errors)
        if name in self._declared:
            return replace(column, given="values")
        if errors and name in self._with_lists and self._need_json(name, values, errors):
            errors.clear()
            return json_column(values, errors)
        return replace(column, given="lists" if name in self._with_lists else "values")

    def _with_gaps(self, name: str, values: list[Any]) -> list[Any]:
        """A label's values, with None for words such as NA."""
        given = {value for value in values if type(value) is str}
        gaps = {text for text in given if self._class_ids[name].id_of(text) == GAP}
        self.spellings[name] |= gaps
        return [None if type(value) is str and value in gaps else value for value in values] if gaps else values

    def _need_json(self, name: str, values: list[Any], errors: dict[int, str]) -> bool:
        """Whether JSON holds a value that no array does, or both one that is unlike the first, and the first."""
        first = self._first.get(name)
        for row in errors:
            value = values[row]
            try:
                dumps(value, takes_arrays=False)
            except DataError as error:
                if isinstance(value, list) and any(isinstance(item, dict) for item in value):
                    errors[row] = str(error)  # Nobody meant that for an array.
                continue
            try:
                found = typed(value)
            except DataError:
                if isinstance(value, list):
                    return True
                continue
            if first is None or (has_json_form(first.dtype) and not first.suits(found.dtype, found.array.ndim)):
                return True
        return False

    def _array_column(self, name: str, values: list[Any], classes: set[type], errors: dict[int, str]) -> Column:
        present = np.ones(len(values), bool)
        if NoneType in classes:
            classes = classes - {NoneType}
            present = np.array([value is not None for value in values])
            values = [value for value in values if value is not None]
        column = self._all_at_once(name, values, classes)
        if column is None:
            by_row = dict(zip(np.flatnonzero(present).tolist(), values, strict=True))
            column = self._one_by_one(name, by_row, errors)
            present[list(errors)] = False
        if present.all():
            return column
        return replace(column, present=present)

    def _all_at_once(self, name: str, values: list[Any], classes: set[type]) -> Column | None:
        """The column, if the values have one form and none is at fault."""
        if name in self._declared and self._declared[name].is_image and classes != {bytes}:
            return None  # Fitting may add an axis to each, and they are few.
        found = gathered(values, classes)
        if found is None or found.shapes.shape[1] > limits.RANK:
            return None
        try:
            elements = self._fitted(name, found.elements, found.shapes.shape[1], found.is_literal)
        except DataError:
            return None
        if elements.dtype in dtypes.STRINGS:
            return Column(Column.strings(elements.array, elements.dtype).values, found.shapes)
        return Column(elements.array, found.shapes)

    def _one_by_one(self, name: str, values: dict[int, Any], errors: dict[int, str]) -> Column:
        """The values that can share a column. Any other gets an entry in `errors`."""
        fitted = {}
        for row, value in values.items():
            try:
                found = typed(value)
                is_literal = not isinstance(value, np.ndarray | np.generic)
                fitted[row] = self._fitted(name, found, found.array.ndim, is_literal)
            except DataError as error:
                errors[row] = str(error)
        return joined(fitted, errors)

    def _fitted(self, name: str, value: Typed, rank: int, is_literal: bool) -> Typed:
        """The value as its feature takes it, or a DataError. `is_literal` tells Python's numbers from NumPy's."""
        if value.dtype is None:
            return value
        feature = self._declared.get(name)
        if feature is None:
            if name not in self._first:
                self._first[name] = _FirstValue(value.dtype, rank)
            first = self._first[name]
            if not first.suits(value.dtype, rank):
                raise _misfit(f"{form_text(first.dtype, first.rank)}, as in the records before it", value, rank)
            return value
        if feature.is_image:
            if rank == 2 and value.dtype != "bytes":
                return Typed(value.dtype, np.atleast_3d(value.array))
            return value
        is_class_name = value.dtype == "text" and feature.traits.names_classes
        if rank != len(feature.shape) or not (is_class_name or can_cast(value.dtype, feature.dtype)):
            raise _misfit(feature.describe(), value, rank)
        if feature.classes and value.dtype == "text":
            # Records may mix names and ids, which could not share a column, so this cannot be left to `conform`.
            ids = _as_ids(value.array, self._class_ids[name])
            self.spellings[name].update(text for text in set(value.array.flat) if text not in self._class_ids[name])
            return ids
        if is_literal and value.dtype == "float64" and feature.dtype == "float32":
            return _as_float32(value)
        return value


def _is_nested_json(value: Any) -> bool:
    return type(value) is JsonValue and isinstance(value.value, list | dict)


def _misfit(expected: str, value: Typed, rank: int) -> DataError:
    if rank:
        return DataError(f"expected {expected}, found {value.dtype}{list(value.array.shape)}")
    return DataError(f"expected {expected}, found {value.dtype} {value_text(value.array.flat[0])}")


def _as_ids(names: Array, class_ids: ClassIds) -> Typed:
    ids = class_ids.of(Column.strings(names.ravel(), "text").values).reshape(names.shape)
    if (ids < 0).any():
        raise DataError(f"expected {class_ids.expected}, found {names[ids < 0][0]!r}")
    return Typed("int64", ids)


def _as_float32(value: Typed) -> Typed:
    """Python has no float32, so a typed 0.1 stands for the float32 that prints as 0.1.

    A number that stands for none is kept as it is, for `conform` to judge. It does not count against the others.
    """
    narrow, changed = cast_numbers(value.array, "float32")
    if changed.any():
        fits = ~changed | prints_back(value.array.ravel()).reshape(changed.shape)
        if not fits.all():
            return Typed("float64", np.where(fits, narrow, value.array))
    return Typed("float32", narrow)


def infer_features(records: Iterable[Mapping[str, Any]]) -> dict[str, Feature]:
    """The narrowest features that hold all of the records exactly."""
    packer, count = Packer(), 0
    observed: dict[str, Observation] = {}
    for batch in batched(records):
        block = packer.pack(batch, count)
        if block.rejects:
            raise DataError(f"record {block.rejects[0].position}: {block.rejects[0].reason}.")
        in_block = {name: Observation.of(column) for name, column in block.columns.items()}
        observed = merge_observations([observed, in_block])
        count += len(batch)
    if not observed:
        raise DataError("A schema cannot be inferred from no values.")
    return {name: observation.feature(count) for name, observation in observed.items()}
