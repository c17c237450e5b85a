"""Records as the arrays of a batch: what `tf/parsing.py` gives, without TensorFlow.

The core parses numbers straight into their rows. Strings, image files and other writers' encodings come as columns,
and are padded here. The memory of a batch may hold an earlier one, so every byte of it is written.
"""

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.columns import SLICE_ELEMENTS, Column
from shardwright.codec.batches import fills_rows
from shardwright.readers.batches.fetching import FetchedRecords
from shardwright.readers.preparation import Preparation, size_name
from shardwright.readers.transforms.backend import Empty, ImageFile
from shardwright.readers.transforms.id_tables import CodedStrings
from shardwright.readers.values import BadValue, elements, iterate_values, picture, values_of
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import PRESENT, SHAPE, Feature, shape_text

Arrays = dict[str, Array]


def corner(shape: list[int] | tuple[int, ...]) -> tuple[slice, ...]:
    """The index of a value of some shape inside its padding."""
    return tuple(slice(size) for size in shape)


def parse_into_arrays(
    preparation: Preparation, records: FetchedRecords, empty: Empty, coded: Container[str] = ()
) -> dict[str, Any]:
    """An array for each feature, padded with zeros, and their companions. Strings in `coded` come as `CodedStrings`."""
    features, count = preparation.features, len(records)
    # A feature that has no static shape cannot be among the outputs.
    shapes = {
        name: preparation.padded_shapes.get(name) or _gap_shape(feature)
        for name, feature in features.items()
        if not feature.variable_axes or name in preparation.padded_shapes
    }
    filled: dict[str, Any] = {}
    for name in shapes:
        if fills_rows(feature := features[name]):
            filled[name] = empty((count, *shapes[name]), dtypes.numpy_dtype(feature.dtype))
            if feature.optional:
                filled[name + PRESENT] = np.empty(count, bool)
            if feature.variable_axes:
                filled[name + SHAPE] = np.empty((count, len(feature.shape)), np.int64)
    for name, column in records.decode(preparation.decoder, filled).items():
        filled |= _pad_column(column, name, features[name], shapes.get(name), empty, is_coded=name in coded)

    arrays = {}
    for name, feature in features.items():
        if feature.optional:
            arrays[name + PRESENT] = filled[name + PRESENT]
        if name in shapes:
            arrays[name] = filled[name].view(np.int64) if dtypes.is_time(feature.dtype) else filled[name]
        if name in preparation.padded_shapes:
            if feature.optional:
                filled[name + SHAPE][~filled[name + PRESENT]] = _gap_shape(feature)
            arrays[size_name(name, feature)] = _companion(filled[name + SHAPE], feature)
    return arrays


def _pad_column(
    column: Column, name: str, feature: Feature, shape: tuple[int, ...] | None, empty: Empty, *, is_coded: bool
) -> dict[str, Any]:
    """What the core would give for a feature that it cannot parse into rows."""
    shapes = np.zeros((len(column), len(feature.shape)), np.int64)
    shapes[column.rows] = column.shapes
    arrays: dict[str, Any] = {name + PRESENT: _presence(column), name + SHAPE: shapes}
    if shape is not None:
        column = _as_in_a_batch(column, feature)
        try:
            if is_coded and feature.dtype in dtypes.STRINGS:
                codes = replace(column, values=np.arange(1, len(column.values) + 1))
                arrays[name] = CodedStrings(_pad_values(codes, feature, shape, empty), column.values)
            else:
                arrays[name] = _pad_values(column, feature, shape, empty)
        except BadValue as error:
            raise BadValue(f"feature {name!r}: {error}", error.row) from None
    return arrays


def parse_into_records(preparation: Preparation, records: FetchedRecords) -> Iterator[dict[str, Any]]:
    """The records as a transform gets them, but that text is `str`. An image is decoded as its record is taken."""
    columns = records.decode(preparation.decoder, {})
    by_name: dict[str, Any] = {}
    for name, feature in preparation.features.items():
        if name in preparation.undecoded:
            by_name[name] = _iterate_files(columns[name], name, feature)
            continue
        column = columns[name] if feature.dtype == "text" else _as_in_a_batch(columns[name], feature)
        if feature.optional:
            by_name[name + PRESENT] = _presence(column)
        by_name[name] = _fill_gaps(column, name, feature)
    return (dict(zip(by_name, values, strict=True)) for values in zip(*by_name.values(), strict=True))


def _iterate_files(column: Column, name: str, feature: Feature) -> Iterator[ImageFile]:
    """One at a time, so that each copy takes the memory of the last."""
    return (ImageFile(name, file.as_py(), feature) for file in column.values)


def _fill_gaps(column: Column, name: str, feature: Feature) -> Iterator[Any]:
    try:
        for value in iterate_values(column, feature):
            yield _gap(feature) if value is None else value
    except BadValue as error:
        raise BadValue(f"feature {name!r}: {error}", error.row) from None


def _as_in_a_batch(column: Column, feature: Feature) -> Column:
    if feature.dtype == "text":
        return replace(column, values=column.values.cast(pa.large_binary()))
    if dtypes.is_time(feature.dtype):
        return replace(column, values=column.values.view(np.int64))
    return column


def _presence(column: Column) -> Array:
    return np.ones(len(column), bool) if column.present is None else column.present


def _gap_shape(feature: Feature) -> tuple[int, ...]:
    if feature.traits.is_picture and feature.max_shape:  # It is as large as any, so that a crop still fits it.
        return tuple(size or largest for size, largest in zip(feature.shape, feature.max_shape, strict=True))
    return tuple(size or 0 for size in feature.shape)


def _gap(feature: Feature) -> Any:
    if feature.dtype == "text":
        return np.full(_gap_shape(feature), "", object)[()]
    dtype = "int64" if dtypes.is_time(feature.dtype) else feature.dtype
    return _blank(_gap_shape(feature), dtypes.numpy_dtype(dtype))[()]


def _pad_values(column: Column, feature: Feature, shape: tuple[int, ...], empty: Empty) -> Array:
    count, rows = len(column), column.rows
    if not column.encoded and column.present is None and column.uniform == shape:
        return elements(column).reshape(count, *shape)
    too_long = np.flatnonzero((column.shapes > shape).any(axis=1))
    if len(too_long):
        found = shape_text(column.shapes[too_long[0]])
        raise BadValue(f"its shape {found} is larger than its padding, {shape_text(shape)}", int(rows[too_long[0]]))

    if column.encoded:
        pictures = empty((count, *shape), feature.dtype)
        if column.present is not None or column.uniform != shape:
            pictures.fill(0)
        for index, (row, own_shape) in enumerate(zip(rows.tolist(), column.shapes.tolist(), strict=True)):
            picture(column, index, feature, pictures[row][corner(own_shape)])
        return pictures

    flat = elements(column)
    padded = _blank((count, *shape), flat.dtype)
    if not len(flat):
        return padded
    if not feature.variable_axes:
        padded[rows] = flat.reshape(len(rows), *shape)
    elif len(shape) == 1 and shape[0] <= SLICE_ELEMENTS:
        lengths = np.zeros(count, np.int64)
        lengths[rows] = column.shapes[:, 0]
        padded[np.arange(shape[0]) < lengths[:, np.newaxis]] = flat
    else:
        for row, value in zip(rows.tolist(), values_of(replace(column, present=None), feature), strict=True):
            padded[row][corner(value.shape)] = value
    return padded


def _blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if dtype.hasobject:
        return np.full(shape, b"", object)
    return np.zeros(shape, dtype)


def _companion(shapes: Array, feature: Feature) -> Array:
    """The companion that tells the real sizes of padded values, from their shapes."""
    if feature.variable_axes == 1:
        return shapes[:, feature.shape.index(None)].copy()
    return shapes
