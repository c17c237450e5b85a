"""Hold a column to its feature: its presence, shapes, expectations and dtype. Conversions and `validate` share this.

Nothing here raises for a bad value. A check gives a `Fault` with all the rows that fail it, and the others go on.

A cast damages a value if casting it back does not give it again. NumPy's casts never complain, so the few ways in
which a damaged value does come back are checked apart.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwright.blocks.columns import SLICE_ELEMENTS, Column, slices
from shardwright.errors import counted, listing, option
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, shape_text

if TYPE_CHECKING:
    import pyarrow as pa


_LONGEST_SHOWN = 60  # Characters of a value in a message.

_FRACTION_BITS = 23  # Of a float32. They are all 0 in a power of two.
_MOST_PLACES = 22  # The largest power of ten that float64 holds exactly.
# By a float32's exponent: the fewest places after the point whose step is no wider than the gap to its neighbours.
_PLACES = [math.ceil((150 - exponent) * math.log10(2)) for exponent in range(256)]
_SHORT_SCALES = np.array([10 ** (places - 1) if 0 < places <= _MOST_PLACES else math.nan for places in _PLACES], float)


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with some rows. `found(i)` words what `rows[i]` holds."""

    code: str
    rows: Array
    expected: str
    found: Callable[[int], str]

    @classmethod
    def of_rows(cls, code: str, expected: str, found: Mapping[int, str]) -> "Fault":
        """From what was found in each of some rows."""
        return cls(code, np.array(list(found)), expected, list(found.values()).__getitem__)

    def text(self, index: int) -> str:
        return f"expected {self.expected}, found {self.found(index)}"


def value_text(value: Any) -> str:
    """A value as a message shows it."""
    if hasattr(value, "as_py"):  # Arrow's scalar.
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


def check_presence(column: Column, feature: Feature) -> Iterator[Fault]:
    if not feature.optional and column.present is not None and not column.present.all():
        yield Fault("missing", np.flatnonzero(~column.present), feature.describe(), lambda _: "no value")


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


def has_expectations(feature: Feature) -> bool:
    """Whether the user has said anything that the feature's elements must meet."""
    return feature.finite or feature.min is not None or feature.max is not None or feature.allowed is not None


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
        yield from element_fault("not_allowed", column, ~_find_allowed(values, feature), expected)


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


def _find_allowed(values: Any, feature: Feature) -> Array:
    """Which values are allowed. A label's `allowed` may hold class names."""
    allowed = feature.allowed or ()
    if feature.dtype in dtypes.STRINGS:
        import pyarrow as pa
        import pyarrow.compute as pc

        found: Array = pc.is_in(values, pa.array(allowed, values.type)).to_numpy(zero_copy_only=False)
        return found
    numbers = []
    for value in allowed:
        if isinstance(value, str):
            numbers.append((feature.classes or ()).index(value))
        else:
            numbers.append(_bound(value, values))
    return np.isin(values, numbers)


def can_cast(source: str, target: str) -> bool:
    """Whether some values of one dtype can be stored as another."""
    families = {dtypes.family(source), dtypes.family(target)}
    if len(families) == 1 or families in ({"bool", "number"}, {"text", "bytes"}):
        return True
    return dtypes.is_time(source) and target == "int64"


def cast_column(column: Column, dtype: str, *, rounding: bool = False) -> tuple[Column, list[Fault]]:
    """With `rounding`, a float may lose digits. Overflow and lost fractions are faults either way."""
    source = column.dtype
    if source == dtype:
        return column, []
    if source is None:
        return replace(column, values=empty_values(dtype)), []
    if not can_cast(source, dtype):
        absent = replace(Column.absent(len(column)), values=empty_values(dtype))
        return absent, [Fault("dtype", column.rows, dtype, lambda _: source)]
    if dtype == "bytes":
        return replace(column, values=column.values.cast("large_binary")), []
    if dtype == "text":
        values, wrong = as_text(column.values)
        expected = "UTF-8 text"
    else:
        values, wrong = cast_numbers(column.values, dtype, rounding=rounding)
        expected = f"a value that {dtype} holds"
        if not rounding:
            expected += " exactly"
        if dtypes.is_time(dtype) and dtypes.promote(source, dtype) != dtype:
            expected += f" (a dataset takes finer times once it is converted with {option('cast', {'NAME': source})})"
    return replace(column, values=values), list(element_fault("dtype", column, wrong, expected, f"{source} "))


def empty_values(dtype: str) -> Any:
    """The `values` of a column of `dtype` that has no element."""
    if dtype in dtypes.STRINGS:
        return Column.strings([], dtype).values
    return np.zeros(0, dtypes.numpy_dtype(dtype))


def as_text(strings: "pa.Array") -> tuple["pa.Array", Array]:
    """The strings as text, and which of them are not UTF-8."""
    import pyarrow as pa

    try:
        return strings.cast(pa.large_string()), np.zeros(len(strings), bool)
    except pa.ArrowInvalid:
        items = strings.to_pylist()
        texts = [item.decode(errors="replace") for item in items]
        wrong = [text.encode() != item for text, item in zip(texts, items, strict=True)]
        return pa.array(texts, pa.large_string()), np.array(wrong, bool)


def cast_numbers(values: Array, dtype: str, *, rounding: bool = False) -> tuple[Array, Array]:
    """The values as `dtype`, and which of them changed."""
    target = dtypes.numpy_dtype(dtype)
    if values.ndim == 1 and len(values) > SLICE_ELEMENTS:
        return _cast_in_slices(values, dtype, rounding)
    if values.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c" and target.kind != "c":
            cast, wrong = cast_numbers(values.real, dtype, rounding=rounding)
            return cast, wrong | (values.imag != 0)
        cast = values.astype(target)
        if rounding and dtype in dtypes.FLOATS + dtypes.COMPLEX:
            return cast, np.isfinite(values) & ~np.isfinite(cast)
        if values.dtype.kind in "mM" and dtype == "int64":
            return cast, np.zeros(len(values), bool)
        return cast, _find_changed(values, cast, dtype)


def _cast_in_slices(values: Array, dtype: str, rounding: bool) -> tuple[Array, Array]:
    cast, wrong = np.empty(len(values), dtypes.numpy_dtype(dtype)), np.zeros(len(values), bool)
    for some in slices(len(values)):
        cast[some], changed = cast_numbers(values[some], dtype, rounding=rounding)
        if changed.any():  # Zeros take no memory until they are written to.
            wrong[some] = changed
    return cast, wrong


def _find_changed(values: Array, cast: Array, dtype: str) -> Array:
    if cast.dtype.kind == "c" and values.dtype.kind != "c":
        cast = cast.real
    wrong: Array = cast.astype(values.dtype) != values
    if values.dtype.kind in "fcmM" and dtype not in ("bool", *dtypes.INTEGERS):
        wrong &= ~np.isnan(values)  # NaN and NaT are kept, and yet unequal to themselves.
    elif values.dtype.kind in "iuf" and dtype != "bool":
        wrong |= _find_out_of_range(values, cast)
    return wrong


def _find_out_of_range(values: Array, cast: Array) -> Array:
    """A value that is cast to or from an integer can wrap around or saturate, and so survive the way back."""
    if values.dtype.kind in "iu":
        span, other = np.iinfo(values.dtype), cast
    else:
        span, other = np.iinfo(cast.dtype), values
    if other.dtype.kind not in "iu":
        other = other.astype(np.float64)
    has_other_sign = (values < 0) != (cast < 0)
    outside: Array = (other < span.min) | (other >= span.max + 1) | has_other_sign
    return outside


def prints_back(values: Array) -> Array:
    """Which float64 values are what their float32 prints as. 0.1 is; 0.1234567891 is not."""
    import pyarrow as pa

    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
        same = _is_shortest(values, narrow) | np.isnan(values)
    unsure = np.flatnonzero(~same)
    same[unsure] = pa.array(narrow[unsure]).cast(pa.string()).cast(pa.float64()).to_numpy() == values[unsure]
    return same


def _is_shortest(values: Array, narrow: Array) -> Array:
    """A faster proof for most values.

    At most one decimal with fewer than `_PLACES` places gives a float32 back, and it prints as that one. If there is
    none, it prints as the nearest decimal with `_PLACES` places.
    """
    bits = narrow.view(np.uint32)
    wide, scale = narrow.astype(np.float64), _SHORT_SCALES.take((bits >> _FRACTION_BITS).astype(np.uint8))
    short = np.rint(wide * scale) / scale
    scale *= 10
    long = np.rint(wide * scale) / scale
    is_shortest = (short == values) | ((long == values) & (short.astype(np.float32) != narrow))
    is_evenly_spaced = (bits & ((1 << _FRACTION_BITS) - 1)) != 0  # Around a power of two, floats are not.
    proven: Array = (is_shortest & is_evenly_spaced) | (values == 0)
    return proven
