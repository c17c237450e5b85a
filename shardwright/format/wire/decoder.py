"""Examples back to NumPy by a schema: one record for a look-up, or a block's column for a scan."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.blocks.casting import as_text, cast_numbers
from shardwright.blocks.checks import Fault, check_presence, check_shapes, element_fault
from shardwright.blocks.columns import Column, binary_parts, offsets_of, same_shapes
from shardwright.errors import DataError
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.names import SHAPE
from shardwright.format.schema import Schema
from shardwright.format.wire import example
from shardwright.format.wire.example import BYTES, FLOAT, INT64, KIND_NAMES, UNSET
from shardwright.format.wire.lists import Lists
from shardwright.images import pixels

KINDS = {"int64_list": INT64, "float_list": FLOAT, "bytes_list": BYTES, "raw": BYTES, "image": BYTES}


def decode_record(schema: Schema, payload: bytes | memoryview) -> dict[str, Any]:
    """NumPy values, `str` and `bytes` by name; None for a missing value."""
    found = example.parse(payload)
    record: dict[str, Any] = {}
    for name, feature in schema.items():
        kind, parts = found.get(name, (UNSET, []))
        try:
            if kind == UNSET or (not parts and _empty_is_missing(feature)):
                if not feature.optional:
                    raise DataError(f"expected {feature.describe()}, found no value")
                record[name] = None
            elif kind != KINDS[feature.encoding]:
                raise DataError(f"expected {KIND_NAMES[KINDS[feature.encoding]]}, found {KIND_NAMES[kind]}")
            else:
                sizes = found.get(name + SHAPE, (UNSET, []))[1]
                record[name] = _value(feature, parts, example.integers(b"".join(sizes)))
        except DataError as error:
            raise DataError(f"feature {name!r}: {error}") from None
    return record


def _empty_is_missing(feature: Feature) -> bool:
    """Other writers mark a gap with an empty list, where that cannot be a value."""
    return feature.encoding in ("raw", "image") or (not feature.variable_axes and feature.fixed_size > 0)


def _value(feature: Feature, parts: list[memoryview], stored_shape: list[int]) -> Any:
    dtype = dtypes.numpy_dtype(feature.dtype)
    if feature.encoding in ("raw", "image") and len(parts) != 1:
        raise DataError(f"expected one bytes value, found {len(parts)}")
    if feature.encoding == "image":
        return pixels.stored(bytes(parts[0]), feature)
    try:
        if feature.encoding == "bytes_list":
            values = np.empty(len(parts), object)
            values[:] = [str(part, "utf-8") if feature.dtype == "text" else bytes(part) for part in parts]
        elif feature.encoding == "int64_list":
            wide = np.array(example.integers(b"".join(parts)), np.int64)
            values = wide.astype(dtype, copy=False)
            if values is not wide and (values.astype(np.int64) != wide).any():
                raise ValueError("a value is out of range")
        else:
            values = np.frombuffer(bytearray().join(parts), dtype)
        shape = stored_shape if feature.stored_shape else [-1 if size is None else size for size in feature.shape]
        if feature.stored_shape and (len(shape) != len(feature.shape) or min(shape, default=0) < 0):
            raise ValueError(f"its stored shape is {shape}")
        return values.reshape(shape)[()]
    except ValueError as error:
        raise DataError(f"the stored value is no {feature.describe()} ({error})") from None


def decode_column(lists: Lists, name: str, feature: Feature) -> tuple[Column, list[Fault]]:
    """The column, and what is wrong with its stored form. Images stay encoded, with unknown shapes."""
    faults: list[Fault] = []
    kind = KINDS[feature.encoding]
    entries = lists.named(name)
    entries = entries.where((entries.kinds != UNSET) & ((entries.sizes > 0) | (not _empty_is_missing(feature))))
    seen = np.zeros(lists.count, bool)
    seen[entries.rows] = seen[list(lists.errors)] = True
    faults += check_presence(Column(None, same_shapes(0, ()), seen), feature)

    other = entries.where(entries.kinds != kind)
    if len(other.rows):
        faults.append(Fault("kind", other.rows, KIND_NAMES[kind], lambda i: KIND_NAMES[other.kinds[i]]))
    entries = entries.where(entries.kinds == kind)
    if feature.encoding in ("raw", "image"):
        many = entries.where(entries.sizes != 1)
        if len(many.rows):
            faults.append(Fault("shape", many.rows, "one bytes value", lambda i: str(many.sizes[i])))
        entries = entries.where(entries.sizes == 1)
    values, counts = lists.values(entries, kind)
    if feature.encoding == "image":
        return Column(values, same_shapes(len(counts), (0, 0, 0)), _mask(lists, entries.rows), True), faults

    unit, noun = 1, "values"
    if feature.encoding == "raw":
        counts, unit, noun = np.diff(binary_parts(values)[1]), dtypes.numpy_dtype(feature.dtype).itemsize, "bytes"
    shapes = _shapes(lists, name, feature, entries.rows, counts // unit)
    fits = (shapes.prod(axis=1, dtype=np.float64) * unit == counts) & (shapes >= 0).all(axis=1)
    if not fits.all():
        sizes = counts[~fits]
        faults.append(Fault("shape", entries.rows[~fits], feature.describe(), lambda i: f"{sizes[i]:,} {noun}"))
        entries, shapes = entries.where(fits), shapes[fits]
        values = lists.values(entries, kind)[0]
    column = Column(values, shapes, _mask(lists, entries.rows))
    if feature.stored_shape:
        faults += check_shapes(column, feature)
    return _typed(column, feature, faults), faults


def _mask(lists: Lists, rows: Array) -> Array | None:
    if len(rows) == lists.count:
        return None
    present = np.zeros(lists.count, bool)
    present[rows] = True
    return present


def _shapes(lists: Lists, name: str, feature: Feature, rows: Array, counts: Array) -> Array:
    """The shape of each of `rows`; negative where a stored shape is absent or malformed."""
    rank = len(feature.shape)
    if feature.stored_shape:
        entries = lists.named(name + SHAPE)
        entries = entries.where(entries.kinds == INT64)
        sizes, ranks = lists.values(entries, INT64)
        shapes = np.full((lists.count, rank), -1, np.int64)
        whole = ranks == rank
        shapes[entries.rows[whole]] = sizes[offsets_of(ranks)[:-1][whole, None] + np.arange(rank)]
        return shapes[rows]
    shapes = same_shapes(len(rows), [size or 0 for size in feature.shape])
    if feature.variable_axes:
        shapes = shapes.copy()
        shapes[:, feature.shape.index(None)] = counts // max(1, feature.fixed_size)
    return shapes


def _typed(column: Column, feature: Feature, faults: list[Fault]) -> Column:
    values = column.values
    if feature.encoding == "raw":
        data, offsets = binary_parts(values)
        values = data[offsets[0] : offsets[-1]].view(dtypes.numpy_dtype(feature.dtype))
    elif feature.dtype == "text":
        values, wrong = as_text(values)
        faults += element_fault("dtype", column, wrong, "UTF-8 text")
    elif dtypes.is_time(feature.dtype):
        values = values.view(feature.dtype)
    elif feature.encoding == "int64_list" and feature.dtype != "int64":
        values, wrong = cast_numbers(values, feature.dtype)
        faults += element_fault("dtype", column, wrong, f"a value that {feature.dtype} holds")
    return replace(column, values=values)
