"""Change a column's dtype, and find each value that the change would damage.

A value is damaged if casting it back does not give it again. NumPy's casts never complain, so the few ways in
which a damaged value does come back are checked apart.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.checks import Fault, element_fault
from shardwright.blocks.columns import SLICE_ELEMENTS, Column, slices
from shardwright.errors import option
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

_FRACTION_BITS = 23  # Of a float32. They are all 0 in a power of two.
_MOST_PLACES = 22  # The largest power of ten that float64 holds exactly.
# By a float32's exponent: the fewest places after the point whose step is no wider than the gap to its neighbours.
_PLACES = [math.ceil((150 - exponent) * math.log10(2)) for exponent in range(256)]
_SHORT_SCALES = np.array([10 ** (places - 1) if 0 < places <= _MOST_PLACES else math.nan for places in _PLACES], float)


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
        return replace(column, values=column.values.cast(pa.large_binary())), []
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


def as_text(strings: pa.Array) -> tuple[pa.Array, Array]:
    """The strings as text, and which of them are not UTF-8."""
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
        return cast, _changed(values, cast, dtype)


def _cast_in_slices(values: Array, dtype: str, rounding: bool) -> tuple[Array, Array]:
    cast, wrong = np.empty(len(values), dtypes.numpy_dtype(dtype)), np.zeros(len(values), bool)
    for some in slices(len(values)):
        cast[some], changed = cast_numbers(values[some], dtype, rounding=rounding)
        if changed.any():  # Zeros take no memory until they are written to.
            wrong[some] = changed
    return cast, wrong


def _changed(values: Array, cast: Array, dtype: str) -> Array:
    if cast.dtype.kind == "c" and values.dtype.kind != "c":
        cast = cast.real
    wrong: Array = cast.astype(values.dtype) != values
    if values.dtype.kind in "fcmM" and dtype not in ("bool", *dtypes.INTEGERS):
        wrong &= ~np.isnan(values)  # NaN and NaT are kept, and yet unequal to themselves.
    elif values.dtype.kind in "iuf" and dtype != "bool":
        wrong |= _out_of_range(values, cast)
    return wrong


def _out_of_range(values: Array, cast: Array) -> Array:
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
