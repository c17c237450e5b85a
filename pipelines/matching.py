"""Which records a delete means: values as people give them, read as values of a feature, and looked for in blocks."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.casting import cast_numbers
from shardwright.blocks.columns import Column
from shardwright.errors import UsageError, suggestion
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

_BOOLS = {"true": True, "1": True, "false": False, "0": False}
_DATE_UNITS = ("Y", "M", "W", "D")


@dataclass(frozen=True)
class Condition:
    """A record meets it if its feature `name`, or an element of that, is one of some values.

    Attributes:
        given: The values as the user gave them. None stands for a gap.
        elements: Each of them as it would be stored, and null for a gap.
    """

    name: str
    given: Sequence[Any]
    elements: pa.Array

    @classmethod
    def of(cls, name: str, feature: Feature, given: Sequence[Any]) -> "Condition":
        if feature.is_image or feature.dtype in dtypes.COMPLEX:
            raise UsageError(f"Records cannot be chosen by {name!r}, which is {feature.describe()}.")
        reader = ValueReader(name, feature)
        elements = [None if value is None else reader.element(value) for value in given]
        if feature.dtype in dtypes.STRINGS:
            return cls(name, given, pa.array(elements, pa.large_binary()))
        numbers = np.array([0 if one is None else one for one in elements], dtypes.numpy_dtype(feature.dtype))
        return cls(name, given, _comparable(numbers, np.array([one is None for one in elements], bool)))

    def met_by(self, column: Column) -> Array:
        """Whether each record meets it."""
        is_met = np.zeros(len(column), bool)
        is_wanted = pc.is_in(_comparable(column.values), self.elements).to_numpy(zero_copy_only=False)
        is_met[column.rows_of(np.flatnonzero(is_wanted))] = True
        if self.elements.null_count and column.present is not None:
            is_met |= ~column.present
        return is_met

    def found_in(self, column: Column) -> Array:
        """The indexes of the given values that these records have."""
        is_found = pc.is_in(self.elements, _comparable(column.values)).to_numpy(zero_copy_only=False)
        if len(column.shapes) < len(column):
            is_found = is_found | self.elements.is_null().to_numpy(zero_copy_only=False)
        return np.flatnonzero(is_found)


def _comparable(values: Any, is_null: Array | None = None) -> pa.Array:
    """Elements in a form in which equal values have equal bits."""
    if not isinstance(values, np.ndarray):
        return values.cast(pa.large_binary())
    if values.dtype.kind in "mM":
        values = values.view(np.int64)
    elif values.dtype.name in dtypes.FLOATS:
        values = np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0)  # Adding 0 turns -0.0 into 0.0.
    return pa.array(values, mask=is_null)


def as_values(given: Any) -> list[Any]:
    """One value or several, as a list."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    if isinstance(given, np.ndarray):
        return list(given.reshape(-1))
    return list(given)


class ValueReader:
    """Reads text, or a Python or NumPy value, as an element of a feature. It never rounds to a neighbour's value."""

    def __init__(self, name: str, feature: Feature) -> None:
        self._name, self._feature = name, feature
        self._ids = {label: class_id for class_id, label in enumerate(feature.classes or ())}

    def element(self, value: Any) -> Any:
        dtype = self._feature.dtype
        try:
            if self._ids:
                return self._class_id(value)
            if dtype in dtypes.STRINGS:
                return self._string(value)
            if dtype == "bool":
                return _BOOLS[str(value).strip().lower()]
            if dtype in dtypes.INTEGERS:
                return self._integer(value)
            return self._time(value) if dtypes.is_time(dtype) else self._float(value)
        except (ValueError, KeyError, TypeError, ArithmeticError):
            raise UsageError(f"Feature {self._name!r} is {dtype}, and cannot hold {shown(value)}.") from None

    def _class_id(self, value: Any) -> int:
        if isinstance(value, str):
            if value not in self._ids:
                raise UsageError(f"Feature {self._name!r} has no class {shown(value)}. {suggestion(value, self._ids)}")
            return self._ids[value]
        class_id = self._integer(value)
        if self._ids.get(str(class_id), class_id) != class_id:
            raise UsageError(
                f"{class_id} may be an id or a name among the classes of {self._name!r}. Give the name as text."
            )
        return class_id

    def _string(self, value: Any) -> bytes:
        if isinstance(value, bytes):
            return value
        if not isinstance(value, str | int | np.integer):
            raise TypeError
        return str(value).encode(errors="surrogateescape")

    def _integer(self, value: Any) -> int:
        number, span = Decimal(str(value)), np.iinfo(self._feature.dtype)
        # A spreadsheet shows a long number as 1.23E+15, which has lost its last digits.
        is_shortened = isinstance(value, str) and "e" in value.lower()
        if is_shortened or not span.min <= number <= span.max or number != int(number):
            raise ValueError
        return int(number)

    def _float(self, value: Any) -> Any:
        """0.1 stands for the float32 that prints as 0.1."""
        number = float(value)
        with np.errstate(over="ignore"):
            stored = np.array(number).astype(dtypes.numpy_dtype(self._feature.dtype))[()]
        if not np.isnan(number) and number not in (float(stored), float(str(stored))):
            raise ValueError
        return stored

    def _time(self, value: Any) -> Any:
        dtype = np.dtype(self._feature.dtype)
        unit = np.datetime_data(dtype)[0]
        if dtype.kind == "m" and re.fullmatch(r"-?\d+", str(value)):
            return np.array(int(value), dtype)[()]
        time = dtype.type(value.isoformat() if dtype.kind == "M" and hasattr(value, "isoformat") else value)
        times, is_changed = cast_numbers(np.array([time]), dtype.name)
        if is_changed[0] or (np.isnat(time) and not str(value).strip()):
            raise ValueError
        if dtype.kind == "M" and np.datetime_data(time.dtype)[0] in set(_DATE_UNITS) - {unit}:
            raise UsageError(
                f"{shown(value)} is a span of time, and {self._name!r} is matched by single values, such as {times[0]}."
            )
        return times[0]


def shown(value: Any) -> str:
    return repr(str(value)) if isinstance(value, str) else str(value)
