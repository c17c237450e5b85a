"""Decoded blocks as Arrow record batches, with exact values.

    batches = (record_batch(features, block) for block in read_blocks(root, shard, features))
    table = pa.Table.from_batches(batches, arrow_schema(features))

A gap is a null, and each axis is a list. Labels are their ids, JSON is text, and image files are structs of `bytes` and
`path`. The schema's metadata has the class names and tells which columns are images, as Hugging Face's `datasets`
writes them.

Where Arrow lacks a dtype, a wider one stands in. A complex number is a last axis of its two parts. NaT is a null.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.checks import cast_numbers
from shardwright.blocks.columns import Block, Column, offsets_of
from shardwright.errors import DataError, context
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_STRINGS = {"text": pa.large_string(), "bytes": pa.large_binary()}
_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
_STAND_INS = {
    "bfloat16": "float32",
    **{f"datetime64[{unit}]": "datetime64[D]" for unit in "YMW"},
    **{f"datetime64[{unit}]": "datetime64[s]" for unit in "hm"},
    **{f"timedelta64[{unit}]": "timedelta64[s]" for unit in "WDhm"},
    **{f"timedelta64[{unit}]": "int64" for unit in "YM"},  # Years and months have no length in seconds.
}


def to_arrow_schema(features: Mapping[str, Feature]) -> pa.Schema:
    described = {name: found for name, feature in features.items() if (found := _describe_for_hub(feature))}
    metadata = {"huggingface": json.dumps({"info": {"features": described}})} if described else None
    return pa.schema([(name, _arrow_type(feature)) for name, feature in features.items()], metadata)


def to_record_batch(features: Mapping[str, Feature], block: Block) -> pa.RecordBatch:
    arrays = []
    for name, feature in features.items():
        with context(f"Feature {name!r}"):
            arrays.append(_array(feature, block.columns[name]))
    return pa.RecordBatch.from_arrays(arrays, schema=to_arrow_schema(features))


def _describe_for_hub(feature: Feature) -> dict[str, Any] | None:
    if feature.encoding == "image":
        return {"_type": "Image"}
    if not feature.traits.names_classes:
        return None
    described: dict[str, Any] = {"_type": "ClassLabel", "names": feature.classes}
    for _ in feature.shape:
        described = {"_type": "LargeList", "feature": described}
    return described


def _list_sizes(feature: Feature) -> list[int | None]:
    """The size of the lists of each axis; None for lists of any length."""
    sizes = [size or None for size in feature.shape]
    if feature.dtype in _COMPLEX_PARTS:
        sizes.append(2)
    if feature.optional and sizes:  # Not every reader of Parquet takes a null among lists of a fixed size.
        sizes[0] = None
    return sizes


def _arrow_type(feature: Feature) -> pa.DataType:
    if feature.encoding == "image":
        return _IMAGE
    if feature.dtype in _STRINGS:
        arrow_type = _STRINGS[feature.dtype]
    else:
        arrow_type = pa.from_numpy_dtype(np.dtype((_COMPLEX_PARTS | _STAND_INS).get(feature.dtype, feature.dtype)))
    for size in reversed(_list_sizes(feature)):
        arrow_type = pa.large_list(arrow_type) if size is None else pa.list_(arrow_type, size)
    return arrow_type


def _array(feature: Feature, column: Column) -> pa.Array:
    if column.encoded:
        members = [column.values.cast(pa.binary()), pa.nulls(len(column.values), pa.string())]
        present = pa.StructArray.from_arrays(members, fields=list(_IMAGE))
    else:
        present = _nest_lists(feature, column)
    if column.present is None:
        return present
    return present.take(pa.array(np.cumsum(column.present) - 1, mask=~column.present))


def _nest_lists(feature: Feature, column: Column) -> pa.Array:
    """The present records, with their lists built from the innermost axis outwards."""
    array, shapes = _elements(feature.dtype, column.values), column.shapes
    if feature.dtype in _COMPLEX_PARTS:
        shapes = np.column_stack([shapes, np.full(len(shapes), 2)])
    for axis, size in reversed(list(enumerate(_list_sizes(feature)))):
        if size is None:
            lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
            array = pa.LargeListArray.from_arrays(offsets_of(lengths), array)
        else:
            array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _elements(dtype: str, values: Any) -> pa.Array:
    if dtype in _STRINGS:
        return values.cast(_STRINGS[dtype])
    if dtype in _COMPLEX_PARTS:
        return pa.array(values.view(_COMPLEX_PARTS[dtype]))
    if dtypes.is_time(dtype):
        return _times(values, _STAND_INS.get(dtype, dtype))
    return pa.array(values.astype(_STAND_INS.get(dtype, dtype), copy=False))


def _times(values: Array, dtype: str) -> pa.Array:
    is_gap = np.isnat(values)
    times, is_changed = cast_numbers(values, dtype)
    counts = times.view(np.int64)
    if dtype == "datetime64[D]":  # Arrow counts days in 32 bits.
        counts, is_beyond = cast_numbers(counts, "int32")
        is_changed = is_changed | is_beyond
    if (is_changed & ~is_gap).any():
        raise DataError(f"{values[is_changed & ~is_gap][0]} is beyond the times that Arrow can hold.")
    return pa.array(counts, mask=is_gap).view(pa.from_numpy_dtype(np.dtype(dtype)))
