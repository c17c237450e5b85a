"""Features in the encodings that only other writers use, a record at a time: `format/wire/foreign.py` as a graph.

Every list is parsed as ragged, so one that is absent is empty.
"""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from shardwright.format import foreign_names
from shardwright.format.feature import STEP_LENGTHS, Feature
from shardwright.images.header import JPEG

_PNG_SIDES_AT, _PNG_SIDES_BYTES = 16, 8


def parse(serialized: Any, features: Mapping[str, Feature]) -> dict[str, list[Any]]:
    """For each feature, the lists that it is read from."""
    context: dict[str, Any] = {}
    sequences: dict[str, Any] = {}
    keys = {name: foreign_names.lists_of(feature.stored_as or name, feature) for name, feature in features.items()}
    for name, feature in features.items():
        specs = sequences if feature.is_in_feature_lists else context
        specs.update({key: tf.io.RaggedFeature(tf.as_dtype(dtype)) for key, dtype in keys[name].items()})
    if sequences:
        context, sequences = tf.io.parse_single_sequence_example(serialized, context, sequences)
    elif context:
        context = tf.io.parse_single_example(serialized, context)
    return {
        name: [(sequences if feature.is_in_feature_lists else context)[key] for key in keys[name]]
        for name, feature in features.items()
    }


def is_present(lists: list[Any], feature: Feature) -> Any:
    if feature.encoding == "tfds_label":
        return tf.reduce_any(lists[0] != foreign_names.NO_LABEL)
    if feature.encoding in ("tensor_proto", "tfds_bytes", "tfds_zlib"):
        return tf.size(lists[0]) > 0
    return tf.constant(True)


def value(lists: list[Any], feature: Feature, dtype: Any, decode_raw: Callable[[Any, Any], Any]) -> Any:
    """The value, as `dtype`, of a feature that is present."""
    stored, encoding = lists[0], feature.encoding
    shape = [-1 if size is None else size for size in feature.shape]
    if encoding == "tensor_proto":
        return tf.io.parse_tensor(stored[0], dtype)
    if encoding in ("tfds_bytes", "tfds_zlib"):
        data = tf.io.decode_compressed(stored[0], "ZLIB") if encoding == "tfds_zlib" else stored[0]
        return tf.reshape(decode_raw(data, dtype), lists[1] if feature.variable_axes > 1 else shape)
    if encoding in ("object_boxes", "object_points"):
        return tf.reshape(_in_pixels(lists, feature), shape)
    if encoding in STEP_LENGTHS:
        stored = stored.row_lengths()
    elif encoding == "feature_list" and feature.variable_axes > 1:
        stored = stored.to_tensor()
    elif encoding == "feature_list":
        stored = tf.reshape(stored.flat_values, [stored.nrows(), *shape[1:]])
    elif encoding == "tfds_label":
        stored = stored[0]
    elif feature.stored_ids:
        stored = tf.where(stored[:, None] == tf.constant(feature.stored_ids, stored.dtype))[:, 1]
    return tf.cast(stored, dtype)


def _in_pixels(lists: list[Any], feature: Feature) -> Any:
    *columns, files = lists
    sides = tf.cast(_width_and_height(files[0]), tf.float32)
    scale = tf.concat([sides, sides if feature.encoding == "object_boxes" else [1.0]], 0)
    return tf.stack([tf.cast(column, tf.float32) for column in columns], axis=1) * scale[: len(columns)]


def _width_and_height(file: Any) -> Any:
    """From the header of a JPEG or a PNG."""

    def of_png() -> Any:
        return tf.io.decode_raw(tf.strings.substr(file, _PNG_SIDES_AT, _PNG_SIDES_BYTES), tf.int32, little_endian=False)

    is_jpeg = tf.strings.substr(file, 0, len(JPEG)) == JPEG
    return tf.cond(is_jpeg, lambda: tf.io.extract_jpeg_shape(file)[1::-1], of_png)
