"""Decode only the window of a JPEG that a crop keeps.

The parser always builds the op that decodes a whole image. A crop that still finds that very tensor in the record asks
the `File` for its size and its window instead. Nothing then uses the whole image, and TensorFlow never runs that op.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright.format.feature import Feature

DCT_METHOD = "INTEGER_ACCURATE"  # Only the accurate method gives Pillow's pixels.
_JPEG_START = b"\xff\xd8"
_JPEG_CHANNELS = (1, 3)
_LEAST_PIXELS = 128 * 128  # Smaller images are decoded faster than they are told from PNGs.
# Colour is interpolated between neighbours, so the outermost columns of a window differ from the whole image's.
_MARGIN = 4


def repays_windows(feature: Feature) -> bool:
    """Whether a feature may be large JPEGs."""
    if feature.encoding != "image" or feature.optional or feature.traits.holds_ids or feature.max_shape is None:
        return False
    height, width, channels = feature.max_shape
    return feature.dtype == "uint8" and channels in _JPEG_CHANNELS and height * width >= _LEAST_PIXELS


@dataclass(frozen=True)
class File:
    """The bytes of an image, and the tensor of all its pixels."""

    data: Any
    pixels: Any

    def opened(self) -> tuple[Any, Callable[[Any, Any], Any]]:
        """The height and width, and a function of a window's corner and size that gives its pixels."""
        channels = self.pixels.shape[-1]
        is_jpeg = tf.strings.substr(self.data, 0, len(_JPEG_START)) == _JPEG_START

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
                return tf.io.decode_and_crop_jpeg(self.data, wider, channels, dct_method=DCT_METHOD), corner - start

            pixels, offset = tf.cond(is_jpeg, decoded, lambda: (other_pixels, corner))
            return tf.slice(pixels, tf.concat([offset, [0]], 0), tf.concat([size, [channels]], 0))

        return sides, window
