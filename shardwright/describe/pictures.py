"""A record's pictures for the page: thumbnails of its images and volumes, with masks, boxes and points on them.

Masks are blended into the pixels. Boxes and points are HTML, placed in shares of the image, so they scale with it.
"""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from PIL import Image

from shardwright.blocks.coordinates import is_beside
from shardwright.format.hashing import mix
from shardwright.images.header import RGB, RGBA
from shardwright.images.pixels import with_channels
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.kinds import BOX_COLUMNS
from shardwright.schema.resemblance import channel_axis, looks_like_picture

_LARGEST_PNG_SIDE = 64  # A thumbnail this small is magnified on the page, which would show a JPEG's blocks.
_JPEG_QUALITY = 85
_WHITE = 255
_COLOUR_SEED = 5
_NEVER_DARK = 0x30  # Set in every channel of a class's colour, to tell it from the black of class 0.
_MASK_OPACITY = 0.7
_VOLUME_AXES = 3
_DRAWN_PIXELS = 1 << 20

_MOST_BOXES, _MOST_POINTS = 100, 500  # Of one feature in one record.
_GOLDEN_ANGLE = 137.5  # Hues this far apart stay distinct for many classes.
_NEAR_THE_TOP = 0.1


@dataclass(frozen=True)
class Thumbnail:
    """`size` is the picture's own width and height, and `slice` says which part of a volume it is."""

    url: str
    size: tuple[int, int]
    slice: str = ""


def is_volume(feature: Feature) -> bool:
    is_real = feature.dtype in ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)
    return is_real and feature.traits.spatial_axes == _VOLUME_AXES


def is_drawn(feature: Feature) -> bool:
    return looks_like_picture(feature) or is_volume(feature)


def thumbnails(record: Mapping[str, Any], features: Mapping[str, Feature], side: int) -> dict[str, Thumbnail]:
    """One for each picture of a record, and for a slice of each volume. Masks are laid over the first that is none."""
    names = [name for name, feature in features.items() if is_drawn(feature) and np.size(record[name]) > 1]
    grids = {name: _channels_last(record[name], features[name]) for name in names}
    masks = [name for name in names if features[name].traits.holds_ids and grids[name].shape[-1] == 1]
    volumes = [name for name in names if is_volume(features[name])]
    share = _depth_share([grids[name] for name in volumes if name in masks])
    slices = {}
    for name in volumes:
        depth = int(share * len(grids[name]))
        slices[name] = f"slice {depth} of {len(grids[name])}"
        grids[name] = grids[name][depth]
    sizes = {name: (grid.shape[1], grid.shape[0]) for name, grid in grids.items()}
    grids = {name: _thin_out(grid) for name, grid in grids.items()}
    images = {name: _picture(grids[name], features[name]) for name in names if name not in masks}
    for name in masks:
        alike = (images[other] for other in names if other not in masks and (other in volumes) == (name in volumes))
        images[name] = _overlay(grids[name], next(alike, None))
    return {name: Thumbnail(_data_url(images[name], side), sizes[name], slices.get(name, "")) for name in names}


def _channels_last(value: Array, feature: Feature) -> Array:
    axis = channel_axis(feature)
    if axis is not None:
        return np.moveaxis(value, axis, -1)
    if feature.channels_first:
        return np.moveaxis(value, 0, -1)
    return value[..., None] if value.ndim == (feature.traits.spatial_axes or 2) else value


def _thin_out(grid: Array) -> Array:
    """Drawing takes many bytes for each pixel, and a thumbnail needs only some of them."""
    step = max(1, math.isqrt(grid.shape[0] * grid.shape[1] // _DRAWN_PIXELS))
    return grid[::step, ::step]


def _depth_share(masks: list[Array]) -> float:
    """Where volumes are cut, as a share of their depth: where the first mask marks most, or else in the middle."""
    for mask in masks:
        marked = np.count_nonzero(mask.reshape(len(mask), -1), axis=1)
        if marked.any():
            return (int(marked.argmax()) + 0.5) / len(mask)
    return 0.5


def _picture(pixels: Array, feature: Feature) -> Image.Image:
    if is_volume(feature) and pixels.shape[2] != RGB:  # Its channels are modalities, not colours and alpha.
        pixels = pixels[..., :1]
    if pixels.shape[2] > RGBA:
        pixels = pixels[..., :RGB]
    if not (feature.is_image and pixels.dtype == np.uint8):
        pixels = _stretch_contrast(pixels)
    return Image.fromarray(np.ascontiguousarray(with_channels(pixels, RGB)))


def _stretch_contrast(pixels: Array) -> Array:
    """Values whose range is unknown, from black at their least to white at their greatest."""
    floats = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0) / 2  # Halved, so the span cannot overflow.
    stretched: Array = ((floats - floats.min()) / (np.ptp(floats) or 1) * _WHITE).astype(np.uint8)
    return stretched


def _overlay(mask: Array, under: Image.Image | None) -> Image.Image:
    """Each class in the colour that the first three bytes of its id's hash spell."""
    ids = np.ascontiguousarray(mask[..., 0])
    hashes = mix(ids.astype(np.int64), _COLOUR_SEED)
    colours = hashes.view(np.uint8).reshape(*ids.shape, hashes.itemsize)[..., :RGB] | _NEVER_DARK
    colours[ids == 0] = 0
    layer = Image.fromarray(colours)
    if under is None:
        return layer
    return Image.blend(under, layer.resize(under.size, Image.Resampling.NEAREST), _MASK_OPACITY)


def _data_url(image: Image.Image, side: int) -> str:
    image = image.copy()
    image.thumbnail((side, side))
    kind = "png" if max(image.size) <= _LARGEST_PNG_SIDE else "jpeg"
    file = io.BytesIO()
    image.save(file, kind, quality=_JPEG_QUALITY)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def has_marks(schema: Mapping[str, Feature]) -> bool:
    return any(feature.traits.coordinates for feature in schema.values())


def marks(record: Mapping[str, Any], schema: Mapping[str, Feature], size: tuple[int, int]) -> str:
    """`size` is the width and height of the image in whose pixels they are."""
    parts: list[str] = []
    for name, feature in schema.items():
        if feature.traits.coordinates is None or record[name] is None:
            continue
        if feature.traits.coordinates == "box":
            boxes = record[name].reshape(-1, BOX_COLUMNS)
            parts += _boxes(boxes / np.tile(size, 2), *_labels(name, len(boxes), record, schema))
        else:
            parts += _points(record[name].reshape(-1, feature.shape[-1]), size)
    return "".join(parts)


def _labels(
    boxes: str, count: int, record: Mapping[str, Any], schema: Mapping[str, Feature]
) -> tuple[list[int], tuple[str, ...]]:
    """The class id of each box and the names of the classes, by the first label that has one for each."""
    for name, feature in schema.items():
        is_alike = len(feature.shape) == len(schema[boxes].shape) - 1 and np.size(record[name]) == count
        if feature.traits.names_classes and is_beside(boxes, name) and record[name] is not None and is_alike:
            return np.ravel(record[name]).tolist(), feature.classes or ()
    return [0] * count, ()


def _boxes(shares: Array, labels: list[int], classes: tuple[str, ...]) -> Iterator[str]:
    for box, label in zip(shares[:_MOST_BOXES], labels, strict=False):
        if not np.isfinite(box).all():
            continue
        left, top, right, bottom = box.tolist()
        place = f"left:{left:.2%};top:{top:.2%};width:{right - left:.2%};height:{bottom - top:.2%}"
        text = ""
        if 0 <= label < len(classes):
            text = f'<span class="{"within" if top < _NEAR_THE_TOP else "above"}">{escape(classes[label])}</span>'
        yield f'<span class="box" style="{place};--hue:{label * _GOLDEN_ANGLE % 360:.0f}">{text}</span>'


def _points(points: Array, size: tuple[int, int]) -> Iterator[str]:
    is_shown = np.isfinite(points).all(axis=1) & (points[:, 2:] != 0).all(axis=1)
    for left, top in (points[is_shown, :2][:_MOST_POINTS] / size).tolist():
        yield f'<span class="point" style="left:{left:.2%};top:{top:.2%}"></span>'
