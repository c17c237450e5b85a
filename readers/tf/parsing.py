"""Serialized Examples to tensors: one at a time, or a whole batch where no record needs work of its own.

TensorFlow's parser gives each feature as it is stored (docs/format.md): a list of elements, or one string that holds
raw elements or an image file. What may be missing, or varies in length, is parsed as ragged. The rest of this module
makes the feature's own dtype and shape of that.

The encodings that only other writers use are parsed a record at a time, with every list as ragged.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from shardwright.images.header import JPEG
from shardwright.readers.preparation import batch_dtype
from shardwright.schema.feature import LENGTH, NO_LABEL, PRESENT, SHAPE, STEP_LENGTHS, Feature, lists_of

Tensors = dict[str, Any]
_LIST_DTYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_SIGNED = {tf.uint32: tf.int32, tf.uint64: tf.int64}
_ABSENT = -1  # Each axis of the stored shape of a missing value.
_DCT_METHOD = "INTEGER_ACCURATE"  # Only the accurate method gives Pillow's pixels.
_JPEG_CHANNELS = (1, 3)
_LEAST_PIXELS = 128 * 128  # Smaller images are decoded faster than they are told from PNGs.
# Colour is interpolated between neighbours, so the outermost columns of a window differ from the whole image's.
_MARGIN = 4
_PNG_SIDES_AT, _PNG_SIDES_BYTES = 16, 8


@dataclass(frozen=True)
class File:
    """The bytes of an image, and the tensor of all its pixels."""

    data: Any
    pixels: Any

    def open(self) -> tuple[Any, Callable[[Any, Any], Any]]:
        """The height and width, and a function of a window's corner and size that gives its pixels."""
        channels = self.pixels.shape[-1]
        is_jpeg = tf.strings.substr(self.data, 0, len(JPEG)) == JPEG

        def header() -> tuple[Any, Any]:
            return tf.io.extract_jpeg_shape(self.data)[:2], tf.zeros([0, 0, channels], tf.uint8)

        def whole() -> tuple[Any, Any]:
            pixels = tf.io.decode_jpeg(self.data, channels)  # This op goes by content, so it reads PNG too.
            return tf.shape(pixels)[:2], pixels

        sides, other_pixels = tf.cond(is_jpeg, header, whole)

        def window(corner: Any, size: Any) -> Any:
            start = tf.maximum(corner - [0, _MARGIN], 0)
            stop = tf.minimum(corner + size + [0, _MARGIN], sides)

            def decoded() -> tuple[Any, Any]:
                wider = tf.concat([start, stop - start], 0)
                return tf.io.decode_and_crop_jpeg(self.data, wider, channels, dct_method=_DCT_METHOD), corner - start

            pixels, offset = tf.cond(is_jpeg, decoded, lambda: (other_pixels, corner))
            return tf.slice(pixels, tf.concat([offset, [0]], 0), tf.concat([size, [channels]], 0))

        return sides, window


def _repays_windows(feature: Feature) -> bool:
    """Whether a feature may be large JPEGs."""
    if feature.encoding != "image" or feature.optional or feature.traits.holds_ids or feature.max_shape is None:
        return False
    height, width, channels = feature.max_shape
    return feature.dtype == "uint8" and channels in _JPEG_CHANNELS and height * width >= _LEAST_PIXELS


def tensor_dtype(feature: Feature) -> Any:
    return tf.as_dtype(batch_dtype(feature))


def can_parse_batched(feature: Feature) -> bool:
    if feature.encoding == "image" or feature.is_foreign:
        return False
    return None not in feature.shape[1:] and feature.fixed_size > 0


def _specs(features: Mapping[str, Feature]) -> dict[str, Any]:
    specs = {}
    for name, feature in features.items():
        specs[feature.stored_as or name] = _spec(feature)
        if feature.stored_shape:
            rank = len(feature.shape)
            specs[name + SHAPE] = tf.io.FixedLenFeature([rank], tf.int64, default_value=[_ABSENT] * rank)
    return specs


def _spec(feature: Feature) -> Any:
    if feature.encoding in _LIST_DTYPES:
        dtype = _LIST_DTYPES[feature.encoding]
        if feature.optional or feature.variable_axes or not feature.fixed_size:
            return tf.io.RaggedFeature(dtype)
        return tf.io.FixedLenFeature(feature.shape, dtype)
    if feature.optional:
        return tf.io.RaggedFeature(tf.string)
    return tf.io.FixedLenFeature((), tf.string)


def _decode_raw(data: Any, dtype: Any) -> Any:
    if dtype in _SIGNED:  # decode_raw refuses uint32 and uint64, so decode signed and bitcast.
        return tf.bitcast(tf.io.decode_raw(data, _SIGNED[dtype]), dtype)
    return tf.io.decode_raw(data, dtype)


def _decode_image(data: Any, feature: Feature) -> Any:
    channels = feature.shape[2]
    if feature.dtype == "uint16":
        return tf.io.decode_png(data, channels, tf.uint16)
    return tf.io.decode_jpeg(data, channels, dct_method=_DCT_METHOD)  # It goes by content, so it reads PNG too.


def _has_shape(value: Any, shape: Sequence[int | None]) -> bool:
    return bool(value.shape.is_fully_defined() and value.shape == shape)


# One record.


def parse_record(serialized: Any, features: Mapping[str, Feature]) -> tuple[Tensors, list[File]]:
    """One record, with variable axes not yet padded, and the files of those images of which a window may do."""
    own = {name: feature for name, feature in features.items() if not feature.is_foreign}
    parsed = tf.io.parse_single_example(serialized, _specs(own)) if own else {}
    others = _parse_foreign_lists(serialized, {name: feature for name, feature in features.items() if name not in own})
    record: Tensors = {}
    files = []
    for name, feature in features.items():
        if name in others:
            record |= _decode_foreign(name, others[name], feature)
            continue
        stored, stored_shape = parsed[feature.stored_as or name], parsed.get(name + SHAPE)
        if feature.optional:
            record[name + PRESENT], value = _decode_optional(stored, stored_shape, feature)
        else:
            value = _decode_value(stored, stored_shape, feature)
        if feature.variable_axes or feature.optional or feature.encoding == "image":
            value = tf.ensure_shape(value, feature.shape)
        record[name] = value
        if _repays_windows(feature):
            files.append(File(stored, value))
    return record, files


def _decode_optional(stored: Any, stored_shape: Any, feature: Feature) -> tuple[Any, Any]:
    """Whether a value is present, and that value or else zeros."""

    def decoded() -> Any:
        if feature.encoding in _LIST_DTYPES:
            return _decode_value(stored, stored_shape, feature)
        return _decode_value(stored[0], stored_shape, feature)

    is_present = tf.size(stored) > 0 if stored_shape is None else stored_shape[0] > _ABSENT
    return is_present, _or_blank(is_present, decoded, feature)


def _or_blank(is_present: Any, decoded: Callable[[], Any], feature: Feature) -> Any:
    def blank() -> Any:
        if feature.traits.is_picture and feature.max_shape:  # It is as large as any, so that a crop still fits it.
            return tf.zeros(feature.max_shape, tensor_dtype(feature))
        return tf.zeros([size or 0 for size in feature.shape], tensor_dtype(feature))

    return tf.cond(is_present, decoded, blank)


def _decode_value(stored: Any, stored_shape: Any, feature: Feature) -> Any:
    if feature.encoding == "image":
        return _decode_image(stored, feature)
    dtype = tensor_dtype(feature)
    value = _decode_raw(stored, dtype) if feature.encoding == "raw" else tf.cast(stored, dtype)
    if _has_shape(value, feature.shape):
        return value
    if stored_shape is not None:
        return tf.reshape(value, stored_shape)
    return tf.reshape(value, [-1 if size is None else size for size in feature.shape])


# A whole batch.


def parse_batch(serialized: Any, features: Mapping[str, Feature], shapes: Mapping[str, Sequence[int]]) -> Tensors:
    """A batch, with each variable feature padded to its entry in `shapes`."""
    parsed = tf.io.parse_example(serialized, _specs(features))
    rows = serialized.shape[0] or tf.size(serialized)
    batch = {}
    for name, feature in features.items():
        stored, shape = parsed[feature.stored_as or name], [rows, *shapes.get(name, feature.shape)]
        width = math.prod(shape[1:])
        if feature.optional:
            batch[name + PRESENT] = tf.reshape(_present_rows(stored, parsed.get(name + SHAPE)), [rows])
        if feature.encoding == "raw":
            values, element_counts = _raw_rows(stored, feature, rows, width)
        else:
            values, element_counts = _list_rows(stored, feature, rows, width)
        batch[name] = values if _has_shape(values, shape) else tf.reshape(values, shape)
        if feature.variable_axes:
            batch[name + LENGTH] = tf.reshape(tf.cast(element_counts, tf.int64) // feature.fixed_size, [rows])
    return batch


def _present_rows(stored: Any, stored_shapes: Any) -> Any:
    if stored_shapes is None:
        return stored.row_lengths() > 0
    return stored_shapes[:, 0] > _ABSENT


def _list_rows(stored: Any, feature: Feature, rows: int, width: int) -> tuple[Any, Any]:
    """Rows of `width` elements, and how many of each row's are real, where that can vary."""
    dtype = tensor_dtype(feature)
    if isinstance(stored, tf.RaggedTensor):
        return tf.cast(stored.to_tensor(shape=[rows, width]), dtype), stored.row_lengths()
    return tf.cast(stored, dtype), None


def _raw_rows(stored: Any, feature: Feature, rows: int, width: int) -> tuple[Any, Any]:
    """As `_list_rows`, from one string for each row."""
    dtype = tensor_dtype(feature)
    if feature.optional:
        stored = stored.to_tensor(shape=[rows, 1])[:, 0]
    elif not feature.variable_axes:
        return _decode_raw(stored, dtype), None
    element_counts = tf.cast(tf.strings.length(stored), tf.int64) // dtype.size
    return _raw_padded(stored, dtype, rows, width), element_counts


def _raw_padded(data: Any, dtype: Any, rows: int, width: int) -> Any:
    if not width:
        return tf.zeros([rows, 0], dtype)
    octets = tf.io.decode_raw(data, tf.uint8, fixed_length=width * dtype.size)
    if dtype == tf.bool:
        return octets > 0
    if dtype.size > 1:  # A bitcast to a wider type takes each element's bytes from a last axis.
        octets = tf.reshape(octets, [rows, width, dtype.size])
    return tf.bitcast(octets, dtype)


# Other writers' encodings.


def _decode_foreign(name: str, lists: list[Any], feature: Feature) -> Tensors:
    decoded = partial(_foreign_value, lists, feature, tensor_dtype(feature))
    if not feature.optional:
        return {name: tf.ensure_shape(decoded(), feature.shape)}
    is_present = _foreign_is_present(lists, feature)
    return {name + PRESENT: is_present, name: tf.ensure_shape(_or_blank(is_present, decoded, feature), feature.shape)}


def _parse_foreign_lists(serialized: Any, features: Mapping[str, Feature]) -> dict[str, list[Any]]:
    """For each feature, the lists that it is read from."""
    context: dict[str, Any] = {}
    sequences: dict[str, Any] = {}
    keys = {name: lists_of(feature.stored_as or name, feature) for name, feature in features.items()}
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


def _foreign_is_present(lists: list[Any], feature: Feature) -> Any:
    if feature.encoding == "tfds_label":
        return tf.reduce_any(lists[0] != NO_LABEL)
    if feature.encoding in ("tensor_proto", "tfds_bytes", "tfds_zlib"):
        return tf.size(lists[0]) > 0
    return tf.constant(True)


def _foreign_value(lists: list[Any], feature: Feature, dtype: Any) -> Any:
    """The value, as `dtype`, of a feature that is present."""
    stored, encoding = lists[0], feature.encoding
    shape = [-1 if size is None else size for size in feature.shape]
    if encoding == "tensor_proto":
        return tf.io.parse_tensor(stored[0], dtype)
    if encoding in ("tfds_bytes", "tfds_zlib"):
        data = tf.io.decode_compressed(stored[0], "ZLIB") if encoding == "tfds_zlib" else stored[0]
        return tf.reshape(_decode_raw(data, dtype), lists[1] if feature.variable_axes > 1 else shape)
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
