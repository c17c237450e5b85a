"""Serialized Examples to tensors: one at a time, or a whole batch where no record needs work of its own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.names import LENGTH, PRESENT, SHAPE

_STORED = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string", "raw": "string", "image": "string"}
Tensors = dict[str, Any]


def tensor_dtype(feature: Feature) -> Any:
    return tf.as_dtype(
        "string" if feature.dtype in dtypes.STRINGS else "int64" if dtypes.is_time(feature.dtype) else feature.dtype
    )


def can_parse_batched(feature: Feature) -> bool:
    return feature.encoding != "image" and None not in feature.shape[1:] and feature.fixed_size > 0


def _specs(features: Mapping[str, Feature]) -> dict[str, Any]:
    specs = {}
    for name, feature in features.items():
        stored, is_list = tf.as_dtype(_STORED[feature.encoding]), feature.encoding.endswith("_list")
        if feature.optional or (is_list and (feature.variable_axes or not feature.fixed_size)):
            specs[name] = tf.io.RaggedFeature(stored)
        else:
            specs[name] = tf.io.FixedLenFeature(feature.shape if is_list else (), stored)
        if feature.stored_shape:
            specs[name + SHAPE] = tf.io.FixedLenFeature([len(feature.shape)], tf.int64, [-1] * len(feature.shape))
    return specs


def _raw(data: Any, dtype: Any) -> Any:
    # decode_raw refuses uint32 and uint64, so decode signed and bitcast.
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)
    return tf.io.decode_raw(data, dtype) if signed is None else tf.bitcast(tf.io.decode_raw(data, signed), dtype)


def _image(data: Any, feature: Feature) -> Any:
    if feature.dtype == "uint16":
        return tf.io.decode_png(data, feature.shape[2], tf.uint16)
    # This op goes by content, so it reads PNG too. Only the accurate method gives Pillow's pixels.
    return tf.io.decode_jpeg(data, feature.shape[2], dct_method="INTEGER_ACCURATE")


def _zeros(shape: Sequence[Any], dtype: Any) -> Any:
    return tf.fill(shape, "") if dtype == tf.string else tf.zeros(shape, dtype)


def parse_record(serialized: Any, features: Mapping[str, Feature]) -> Tensors:
    """One record, with variable axes not yet padded."""
    parsed = tf.io.parse_single_example(serialized, _specs(features))
    record = {}
    for name, feature in features.items():
        value, shape = parsed[name], parsed.get(name + SHAPE)
        if feature.optional:
            present = record[name + PRESENT] = tf.size(value) > 0 if shape is None else shape[0] >= 0
            record[name] = _optional(present, value, shape, feature)
        else:
            record[name] = _value(value, shape, feature)
        if feature.variable_axes or feature.optional or feature.encoding == "image":
            record[name] = tf.ensure_shape(record[name], feature.shape)
    return record


def _optional(present: Any, value: Any, shape: Any, feature: Feature) -> Any:
    # A missing image is as large as any, so that a crop still fits it.
    blank = feature.max_shape if feature.is_image and feature.max_shape else [size or 0 for size in feature.shape]
    is_list = feature.encoding.endswith("_list")
    return tf.cond(
        present,
        lambda: _value(value if is_list else value[0], shape, feature),
        lambda: _zeros(blank, tensor_dtype(feature)),
    )


def _value(value: Any, stored_shape: Any, feature: Feature) -> Any:
    if feature.encoding == "image":
        return _image(value, feature)
    value = _raw(value, tensor_dtype(feature)) if feature.encoding == "raw" else tf.cast(value, tensor_dtype(feature))
    if value.shape.is_fully_defined() and value.shape == feature.shape:
        return value
    return tf.reshape(
        value, [-1 if size is None else size for size in feature.shape] if stored_shape is None else stored_shape
    )


def padded(name: str, value: Any, feature: Feature, target: Sequence[int]) -> Tensors:
    """A value padded to `target`, with the companion that tells its real size."""
    shape = tf.shape(value, tf.int64)
    gaps = tf.constant(list(target), tf.int64) - shape
    with tf.control_dependencies(
        [tf.debugging.Assert(tf.reduce_all(gaps >= 0), [f"{name} is longer than its padding:", shape])]
    ):
        filled = tf.pad(value, tf.stack([tf.zeros_like(gaps), gaps], axis=1), constant_values=_zeros([], value.dtype))
    size = {name + LENGTH: shape[feature.shape.index(None)]} if feature.variable_axes == 1 else {name + SHAPE: shape}
    return {name: tf.ensure_shape(filled, target), **size}


def parse_batch(serialized: Any, features: Mapping[str, Feature], targets: Mapping[str, Sequence[int]]) -> Tensors:
    """A batch of static size, with each variable feature padded to its entry in `targets`."""
    parsed = tf.io.parse_example(serialized, _specs(features))
    count, batch = serialized.shape[0], {}
    for name, feature in features.items():
        value, dtype = parsed[name], tensor_dtype(feature)
        shape = [count, *targets.get(name, feature.shape)]
        size = math.prod(shape[1:])
        if feature.optional:
            stored = parsed.get(name + SHAPE)
            batch[name + PRESENT] = tf.reshape(
                value.row_lengths() > 0 if stored is None else stored[:, 0] >= 0, [count]
            )
        if feature.encoding == "raw":
            value = value.to_tensor(shape=[count, 1])[:, 0] if feature.optional else value
            sizes = tf.cast(tf.strings.length(value), tf.int64) // dtype.size
            value = (
                _raw_padded(value, dtype, count, size)
                if feature.optional or feature.variable_axes
                else _raw(value, dtype)
            )
        else:
            if isinstance(value, tf.RaggedTensor):
                value, sizes = value.to_tensor(shape=[count, size]), value.row_lengths()
            value = tf.cast(value, dtype)
        batch[name] = value if value.shape.is_fully_defined() and value.shape == shape else tf.reshape(value, shape)
        if feature.variable_axes:
            batch[name + LENGTH] = tf.reshape(tf.cast(sizes, tf.int64) // feature.fixed_size, [count])
    return batch


def _raw_padded(data: Any, dtype: Any, count: int, size: int) -> Any:
    if not size:
        return tf.zeros([count, 0], dtype)
    octets = tf.io.decode_raw(data, tf.uint8, fixed_length=size * dtype.size)
    if dtype == tf.bool:
        return octets > 0
    return tf.bitcast(tf.reshape(octets, [count, size, dtype.size]) if dtype.size > 1 else octets, dtype)
