"""Thumbnails of a record's images for the page, with masks laid over them."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.hashing import mix
from shardwright.format.resemblance import channel_axis, looks_like_picture
from shardwright.images.pixels import with_channels

_SIDE = 192
_LARGEST_PNG_SIDE = 64  # A thumbnail this small is magnified on the page, which would show a JPEG's blocks.
_JPEG_QUALITY = 85
_RGB, _RGBA = 3, 4
_WHITE = 255
_COLOUR_SEED = 5
_NEVER_DARK = 0x30  # Set in every channel of a class's colour, to tell it from the black of class 0.
_MASK_OPACITY = 0.7


def thumbnails(record: Mapping[str, Any], features: Mapping[str, Feature]) -> dict[str, str]:
    """A data URL for each picture of a record. Masks are laid over the first picture that is none."""
    names = [name for name, feature in features.items() if looks_like_picture(feature) and np.size(record[name]) > 1]
    images = {name: _picture(record[name], features[name]) for name in names if not _is_mask(features[name])}
    under = next(iter(images.values()), None)
    for name in names:
        if name not in images:
            images[name] = _overlay(record[name], under)
    return {name: _data_url(images[name]) for name in names}


def _is_mask(feature: Feature) -> bool:
    """Whether each pixel is one class id. A mask in colour is shown as it is."""
    return feature.is_image and feature.traits.holds_ids and feature.shape[2] == 1


def _picture(value: Array, feature: Feature) -> Image.Image:
    if channel_axis(feature) == 0:
        value = np.moveaxis(value, 0, -1)
    pixels = np.atleast_3d(value)
    if pixels.shape[2] > _RGBA:
        pixels = pixels[..., :_RGB]
    if not (feature.is_image and pixels.dtype == np.uint8):
        pixels = _stretched(pixels)
    return Image.fromarray(np.ascontiguousarray(with_channels(pixels, _RGB)))


def _stretched(pixels: Array) -> Array:
    """Values whose range is unknown, from black at their least to white at their greatest."""
    floats = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0) / 2  # Halved, so the span cannot overflow.
    stretched: Array = ((floats - floats.min()) / (np.ptp(floats) or 1) * _WHITE).astype(np.uint8)
    return stretched


def _overlay(mask: Array, under: Image.Image | None) -> Image.Image:
    """Each class in the colour that the first three bytes of its id's hash spell."""
    ids = mask[..., 0]
    hashes = mix(ids.astype(np.int64), _COLOUR_SEED)
    colours = hashes.view(np.uint8).reshape(*ids.shape, hashes.itemsize)[..., :_RGB] | _NEVER_DARK
    colours[ids == 0] = 0
    layer = Image.fromarray(colours)
    if under is None:
        return layer
    return Image.blend(under, layer.resize(under.size, Image.Resampling.NEAREST), _MASK_OPACITY)


def _data_url(image: Image.Image) -> str:
    """This shrinks `image` in place."""
    image.thumbnail((_SIDE, _SIDE))
    kind = "png" if max(image.size) <= _LARGEST_PNG_SIDE else "jpeg"
    file = io.BytesIO()
    image.save(file, kind, quality=_JPEG_QUALITY)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
