"""Resize values whose channels are last, along the axes just before those, to the same dtype."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.readers.tf.roles import PLANE_AXES, SIGNAL_AXES, VOLUME_AXES

METHODS = ("bicubic", "bilinear", "nearest", "area", "lanczos3", "lanczos5")
_SMALL_UNSIGNED = (tf.uint8, tf.uint16)


def resized(values: Any, size: Sequence[Any], method: str, *, antialias: bool) -> Any:
    if method == "nearest":
        return _nearest(values, size)
    if values.dtype.is_complex:
        raise UsageError("Complex numbers cannot be interpolated. Crop them, or resize with method='nearest'.")
    floats = tf.cast(values, tf.float32)
    result = _interpolated(floats, size, method, antialias)
    if method == "bilinear" and not antialias and values.dtype in _SMALL_UNSIGNED:
        # The commonest case cannot leave the input's range, and to add a half is the fastest way to round.
        return tf.cast(result + 0.5, values.dtype)
    result = tf.clip_by_value(result, tf.reduce_min(floats), tf.reduce_max(floats))
    if values.dtype.is_integer:
        return tf.saturate_cast(tf.round(result), values.dtype)
    return tf.cast(result, values.dtype)


def _nearest(values: Any, size: Sequence[Any]) -> Any:
    """By index, because TensorFlow's own op lacks some dtypes."""
    for axis, new in enumerate(size, values.shape.rank - 1 - len(size)):
        old, count = tf.shape(values, tf.int64)[axis], tf.cast(new, tf.int64)
        # The centre of new pixel i lies at (i + 1/2) * old / new. Doubling keeps that in integers.
        doubled_centres = 2 * tf.range(count) + 1
        values = tf.gather(values, doubled_centres * old // (2 * count), axis=axis)
    return values


def _interpolated(floats: Any, size: Sequence[Any], method: str, antialias: bool) -> Any:
    """TensorFlow resizes only planes. A signal is a plane of one column, and so is a volume along its depth."""
    if len(size) > SIGNAL_AXES:
        floats = tf.image.resize(floats, size[-PLANE_AXES:], method, antialias=antialias)
    if len(size) in (SIGNAL_AXES, VOLUME_AXES):
        shape = tf.shape(floats)
        column = tf.image.resize(tf.reshape(floats, [shape[0], 1, -1]), [size[0], 1], method, antialias=antialias)
        floats = tf.reshape(column, tf.concat([[size[0]], shape[1:]], 0))
    return floats
