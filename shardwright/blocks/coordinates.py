"""Boxes and points in columns: where they lie on their record's image, and how they follow it.

They are in pixels of the record's first image. Sizes and corners here are x first, as the coordinates are.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from shardwright.blocks.columns import Column, offsets_of
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

# How far beyond an edge a coordinate is merely sloppy: this many pixels, or this share of the side if that is more.
_SLACK_PIXELS, _SLACK_SHARE = 2, 0.05
_ROUNDING_PIXELS = 0.01


def _overhang(corners: Array, sizes: Array) -> Array:
    overhang: Array = np.maximum(-corners, corners - sizes)
    return overhang


def is_outside(corners: Array, sizes: Array) -> Array:
    """Which rows of x, y lie beyond the edge of an image whose width and height are that row of `sizes`."""
    return np.asarray((_overhang(corners, sizes) > _ROUNDING_PIXELS).any(axis=-1))


def is_far_outside(corners: Array, sizes: Array) -> Array:
    slack = np.maximum(_SLACK_PIXELS, _SLACK_SHARE * sizes)
    return np.asarray((_overhang(corners, sizes) > slack).any(axis=-1))


def any_corner(test: Callable[[Array, Array], Array], boxes: Array, sizes: Array) -> Array:
    """Which boxes have a corner that passes one of the two tests above."""
    return np.asarray(test(boxes[:, :2], sizes) | test(boxes[:, 2:], sizes))


def is_inverted(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] < boxes[:, :2]).any(axis=1))


def row_text(row: Array) -> str:
    return "[" + ", ".join(f"{number:g}" for number in row.tolist()) + "]"


def is_beside(boxes: str, other: str) -> bool:
    """Whether a feature's name is under the prefix of the boxes' name or, like theirs, under none."""
    prefix = boxes[: boxes.rfind("/") + 1]
    return other != boxes and (other.startswith(prefix) if prefix else "/" not in other)


def row_counts(column: Column) -> Array:
    """The size of each record's first axis; 0 where it has no value."""
    counts = np.zeros(len(column), np.int64)
    if column.shapes.shape[1]:
        counts[column.rows] = column.shapes[:, 0]
    return counts


def possible_mates(features: Mapping[str, Feature]) -> dict[str, list[str]]:
    """For each list of boxes, the arrays beside it whose first axis may count them, as it does not lie in space."""
    arrays = [
        name for name, own in features.items() if own.shape and (own.channels_first or not own.traits.spatial_axes)
    ]
    lists = [name for name in arrays if features[name].traits.coordinates == "box" and len(features[name].shape) > 1]
    return {boxes: [name for name in arrays if is_beside(boxes, name)] for boxes in lists}


def unequal_rows(first: Column, second: Column) -> Array:
    """The records that have both values, with first axes of different sizes."""
    both = np.intersect1d(first.rows, second.rows, assume_unique=True)
    rows: Array = both[row_counts(first)[both] != row_counts(second)[both]]
    return rows


def image_sizes(column: Column, feature: Feature) -> Array:
    """The width and height of each record's image, by its shape; 0 where it has none."""
    sizes = np.zeros((len(column), 2), np.int64)
    axis = 1 if feature.channels_first else 0
    if column.shapes.shape[1] >= axis + 2:
        sizes[column.rows] = column.shapes[:, [axis + 1, axis]]
    return sizes


def first_image(features: Mapping[str, Feature]) -> str | None:
    """The one in whose pixels boxes and points are. A mask counts only where there is no other."""
    names = [name for name, feature in features.items() if feature.traits.spatial_axes == 2]
    return min(names, key=lambda name: features[name].traits.holds_ids, default=None)


def _by_element(column: Column, feature: Feature, pairs: Array, neutral: float) -> Array:
    """For each element of some coordinates, its record's x or y out of `pairs`. A visibility gets `neutral`."""
    sizes = column.sizes
    places = (np.arange(sizes.sum()) - np.repeat(offsets_of(sizes)[:-1], sizes)) % (feature.shape[-1] or 1)
    if feature.traits.coordinates == "box":
        places %= 2
    table = np.column_stack([pairs, np.full(len(pairs), neutral)])
    values: Array = table[np.repeat(column.rows, sizes), places]
    return values


def rescale(column: Column, feature: Feature, before: Array, after: Array) -> Column:
    """The coordinates for images that had the sizes `before` and now have those `after`."""
    is_known = (before > 0) & (after > 0)
    new, old = (_by_element(column, feature, np.where(is_known, sizes, 1), 1) for sizes in (after, before))
    with np.errstate(over="ignore"):
        return replace(column, values=(column.values * new.astype(np.float64) / old).astype(np.float32))
