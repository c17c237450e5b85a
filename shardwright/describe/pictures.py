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


def _rgb(value: Array, feature: Feature) -> Array:
    pixels = np.atleast_3d(np.moveaxis(value, 0, -1) if channel_axis(feature) == 0 else value)
    pixels = pixels[..., :3] if pixels.shape[2] > 4 else pixels
    if not (feature.is_image and pixels.dtype == np.uint8):  # Its range is unknown, so it is stretched.
        floats = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0) / 2
        pixels = ((floats - floats.min()) / (np.ptp(floats) or 1) * 255).astype(np.uint8)
    return with_channels(pixels, 3)


def _overlay(ids: Array, under: Image.Image | None) -> Image.Image:
    colours = (mix(ids[..., 0].astype(np.int64), 5).view(np.uint8).reshape(*ids.shape[:2], 8)[..., :3] | 0x30) * (
        ids != 0
    )
    layer = Image.fromarray(colours.astype(np.uint8))
    return layer if under is None else Image.blend(under, layer.resize(under.size, Image.Resampling.NEAREST), 0.7)


def thumbnails(record: Mapping[str, Any], features: Mapping[str, Feature]) -> dict[str, str]:
    """A data URL for each picture of a record."""
    values = {
        name: record[name]
        for name, feature in features.items()
        if looks_like_picture(feature) and np.size(record[name]) > 1
    }
    is_ids = {
        name: features[name].is_image and features[name].traits.holds_ids and features[name].shape[2] == 1
        for name in values
    }
    images = {
        name: Image.fromarray(np.ascontiguousarray(_rgb(value, features[name])))
        for name, value in values.items()
        if not is_ids[name]
    }
    under = next(iter(images.values()), None)
    urls = {}
    for name, value in values.items():
        image = _overlay(value, under) if is_ids[name] else images[name].copy()
        image.thumbnail((_SIDE, _SIDE))
        file, kind = io.BytesIO(), "png" if max(image.size) <= 64 else "jpeg"
        image.save(file, kind, quality=85)
        urls[name] = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    return urls
