"""Check columns against their features: the same rules for a conversion and for validation."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.columns import Column
from shardwright.errors import counted, listing
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature, shape_text

_LONGEST_SHOWN = 60  # Characters of a value in a message.


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with some rows. `found(i)` words what `rows[i]` holds."""

    code: str
    rows: Array
    expected: str
    found: Callable[[int], str]

    def text(self, index: int) -> str:
        return f"expected {self.expected}, found {self.found(index)}"


def value_text(value: Any) -> str:
    """A value as a message shows it."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    text = repr(value) if isinstance(value, str | bytes) else str(value)
    if len(text) > _LONGEST_SHOWN:
        return text[: _LONGEST_SHOWN - len("...")] + "..."
    return text


def element_fault(code: str, column: Column, wrong: Array, expected: str, prefix: str = "") -> Iterator[Fault]:
    """The fault, if any, of the records that hold the elements marked `wrong`."""
    if not wrong.any():
        return
    elements = np.flatnonzero(wrong)
    rows, first_of_row = np.unique(column.rows_of(elements), return_index=True)

    def found(index: int) -> str:
        element = int(elements[first_of_row[index]])
        return prefix + value_text(column.values[element])

    yield Fault(code, rows, expected, found)


def check_shapes(column: Column, feature: Feature) -> Iterator[Fault]:
    shapes = column.shapes
    if shapes.shape[1] != len(feature.shape):
        wrong = np.arange(len(shapes))
    elif not feature.shape:
        return
    else:
        fixed_axes = [axis for axis, size in enumerate(feature.shape) if size is not None]
        fixed_sizes = [feature.shape[axis] for axis in fixed_axes]
        wrong = np.flatnonzero((shapes[:, fixed_axes] != fixed_sizes).any(axis=1))
    if len(wrong):
        expected = f"shape {shape_text(feature.shape)}"
        yield Fault("shape", column.rows[wrong], expected, lambda i: f"shape {shape_text(shapes[wrong[i]])}")


def check_presence(column: Column, feature: Feature) -> Iterator[Fault]:
    if not feature.optional and column.present is not None and not column.present.all():
        yield Fault("missing", np.flatnonzero(~column.present), feature.describe(), lambda _: "no value")


def check_values(column: Column, feature: Feature) -> Iterator[Fault]:
    """Class ids and the user's expectations, on a column of the feature's dtype."""
    values = column.values
    yield from _check_counts(column, feature)
    if column.encoded or not len(values):
        return
    if feature.traits.holds_json and column.given != "json":
        yield from element_fault("json", column, ~np.array(list(map(_is_json, values.to_pylist()))), "JSON")
    if feature.classes is not None:
        count = len(feature.classes)
        yield from element_fault("label", column, (values < 0) | (values >= count), f"a class id from 0 to {count - 1}")
    if feature.min is not None:
        yield from element_fault("range", column, values < _bound(feature.min, values), f"at least {feature.min}")
    if feature.max is not None:
        yield from element_fault("range", column, values > _bound(feature.max, values), f"at most {feature.max}")
    if feature.finite and feature.dtype in dtypes.FLOATS + dtypes.COMPLEX:
        yield from element_fault("not_finite", column, ~np.isfinite(values), "finite values")
    if feature.allowed is not None:
        expected = "one of " + listing([repr(value) for value in feature.allowed])
        yield from element_fault("not_allowed", column, ~_allowed(values, feature), expected)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _check_counts(column: Column, feature: Feature) -> Iterator[Fault]:
    for word, bound, beyond in (("least", feature.min_values, np.less), ("most", feature.max_values, np.greater)):
        if bound is None:
            continue
        counts = column.shapes.prod(axis=1)
        wrong = np.flatnonzero(beyond(counts, bound))
        if len(wrong):
            found = [f"{count:,}" for count in counts[wrong].tolist()]
            yield Fault("value_count", column.rows[wrong], f"at {word} {counted(bound, 'value')}", found.__getitem__)


def _bound(number: float, values: Array) -> Any:
    """A typed 0.1 means the float32 nearest to it, where the values are float32."""
    if values.dtype.name not in dtypes.FLOATS:
        return number
    with np.errstate(over="ignore"):
        return values.dtype.type(number)


def _allowed(values: Any, feature: Feature) -> Array:
    """Which values are allowed. A label's `allowed` may hold class names."""
    allowed = feature.allowed or ()
    if feature.dtype in dtypes.STRINGS:
        found: Array = pc.is_in(values, pa.array(allowed, values.type)).to_numpy(zero_copy_only=False)
        return found
    numbers = []
    for value in allowed:
        if isinstance(value, str):
            numbers.append((feature.classes or ()).index(value))
        else:
            numbers.append(_bound(value, values))
    return np.isin(values, numbers)


def has_expectations(feature: Feature) -> bool:
    """Whether the user has said anything that the feature's elements must meet."""
    return feature.finite or feature.min is not None or feature.max is not None or feature.allowed is not None
