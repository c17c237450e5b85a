"""The pixels of an image that a dataset stores, as TensorFlow decodes them."""

import imagecodecs

from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images import pixels, quick
from shardwright.images.channels import GREY, RGB
from shardwright.images.header import decoding

_COLOUR_SPACES = {GREY: "GRAYSCALE", RGB: "RGB"}
_PLAIN_MODES = ("L", "RGB")


def stored_pixels(data: bytes, feature: Feature, out: Array | None = None) -> Array:
    """`out`, if it is given, has the image's shape and takes the pixels.

    A usual JPEG goes straight through libjpeg, which gives Pillow's pixels without Pillow's copies of them.
    """
    header, (_, _, channels) = pixels.stored_header(data, feature)
    is_usual_jpeg = header.format == "JPEG" and header.mode in _PLAIN_MODES and quick.is_plain_jpeg(data)
    if is_usual_jpeg and channels in _COLOUR_SPACES:
        direct = out if out is not None and out.flags.c_contiguous else None
        with decoding():
            found: Array = imagecodecs.jpeg8_decode(data, outcolorspace=_COLOUR_SPACES[channels], out=direct)
        if direct is not None:
            return direct
        found = found.reshape(*header.stored_size, channels)
    else:
        found = pixels.stored(data, feature)
    if out is None:
        return found
    out[...] = found
    return out
