"""Change a column's dtype, and find each value that the change would damage."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.checks import Fault, element_fault
from shardwright.blocks.columns import Column
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

_POWERS = np.array([float(10**exponent) for exponent in range(23)])


def can_cast(source: str, target: str) -> bool:
    groups = ({"bool", "number"}, set(dtypes.STRINGS))
    pair = {dtypes.family(source), dtypes.family(target)}
    return len(pair) == 1 or pair in groups or (dtypes.is_time(source) and target == "int64")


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
        expected = f"a value that {dtype} holds" + ("" if rounding else " exactly")
    return replace(column, values=values), list(element_fault("dtype", column, wrong, expected, f"{source} "))


def empty_values(dtype: str) -> Any:
    return Column.strings([], dtype).values if dtype in dtypes.STRINGS else np.zeros(0, dtypes.numpy_dtype(dtype))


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
        back = cast.real if target.kind == "c" and values.dtype.kind != "c" else cast
        wrong = back.astype(values.dtype) != values
        if values.dtype.kind in "fcmM" and dtype not in ("bool", *dtypes.INTEGERS):
            wrong &= ~np.isnan(values)
        elif values.dtype.kind in "iuf" and dtype != "bool":
            # A value out of range can wrap around or saturate, and so survive the way back.
            whole, other = (values, back) if values.dtype.kind in "iu" else (back, values)
            span, wide = np.iinfo(whole.dtype), other.astype(np.float64) if other.dtype.kind not in "iu" else other
            wrong |= (wide < span.min) | (wide >= span.max + 1) | ((values < 0) != (back < 0))
    return cast, wrong


def prints_back(values: Array) -> Array:
    """Which float64 values are what their float32 prints as. 0.1 is; 0.1234567891 is not."""
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
        same = _is_shortest(values, narrow) | np.isnan(values)
    unsure = np.flatnonzero(~same)
    same[unsure] = pa.array(narrow[unsure]).cast(pa.string()).cast(pa.float64()).to_numpy() == values[unsure]
    return same


def _is_shortest(values: Array, narrow: Array) -> Array:
    """A faster proof for most values: round the float32 to ever fewer digits, for as long as that gives it back."""
    wide = narrow.astype(np.float64)
    places = 5 - np.floor(np.log10(np.abs(wide)))
    # Beyond these the powers of ten are inexact, and around a power of two the spacing of floats is uneven.
    is_usual = (places >= 0) & (places < len(_POWERS) - 3) & (narrow.view(np.uint32) & 0x7FFFFF != 0)
    scale = _POWERS[np.where(is_usual, places, 0).astype(np.intp)]
    shortest = np.rint(wide * (scale * 1000)) / (scale * 1000)
    for factor in (100, 10, 1):
        rounded = np.rint(wide * (scale * factor)) / (scale * factor)
        np.copyto(shortest, rounded, where=rounded.astype(np.float32) == narrow)
    proven: Array = is_usual & (shortest == values)
    return proven
