"""Which arrays of a record are cut into tiles, along which axes, and at what scale.

An array's *plane* is its height and width, two axes that follow each other. A record's *grid* is the plane of its
smallest picture. Tiles are measured on the grid, and every other plane is a whole multiple of it.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shardwright.errors import UsageError, listing
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.resemblance import channel_axes, looks_like_picture

_LARGEST_UNMARKED_SCALE = 8
_VOTERS = 1000
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Plane:
    """`axis` is that of the height. `scale` is the plane's height and width over the grid's."""

    axis: int
    scale: tuple[int, int]


def candidates(features: Mapping[str, Feature]) -> list[str]:
    """The features that might have a plane."""
    names = [name for name, feature in features.items() if _may_have_plane(feature)]
    if not any(_may_lead(features[name]) for name in names):
        found = listing([f"{name} ({feature.describe()})" for name, feature in features.items()])
        raise UsageError(f"Tiles need an image, or an array with a height and a width, and the records have {found}.")
    return names


def _may_have_plane(feature: Feature) -> bool:
    if feature.traits.coordinates:
        return False
    return len(feature.shape) > 1 and feature.dtype not in dtypes.STRINGS and feature.traits.spatial_axes != 1


def is_marked(feature: Feature) -> bool:
    """Whether a feature's kind tells its plane: that of an image, or the last two of a volume's three axes."""
    return feature.traits.spatial_axes > 1


def _may_lead(feature: Feature) -> bool:
    return looks_like_picture(feature) or len(feature.shape) > 2


def _likely_axis(feature: Feature, shape: tuple[int, ...]) -> int:
    """The last three axes are a picture's, whose channels are at the end that looks so, or else at the shorter."""
    if is_marked(feature):
        first = 1 if feature.channels_first else 0
        return first + feature.traits.spatial_axes - 2
    if len(shape) == 2:
        return 0
    channels = channel_axes(shape[-3:]) or [2 if shape[-1] <= shape[-3] else 0]
    return len(shape) - 3 if channels[0] == 2 else len(shape) - 2


def _planes_of(shapes: Shapes, features: Mapping[str, Feature]) -> dict[str, Plane] | None:
    """The planes by one record alone; None if its pictures are not multiples of one grid."""
    axes = {name: _likely_axis(features[name], shape) for name, shape in shapes.items()}

    def size(name: str) -> tuple[int, ...]:
        return shapes[name][axes[name] : axes[name] + 2]

    cut = [name for name in shapes if is_marked(features[name])]
    if not cut:
        leaders = [name for name in shapes if _may_lead(features[name]) and all(size(name))]
        if not leaders:
            return None
        cut = [max(leaders, key=lambda name: math.prod(size(name)))]
    for name in [name for name in shapes if name not in cut]:
        for axis in (axes[name], *range(len(shapes[name]) - 1)):
            plane = shapes[name][axis : axis + 2]
            may_scale = axis == axes[name] and looks_like_picture(features[name])
            if any(plane == size(other) or (may_scale and _are_in_scale(plane, size(other))) for other in cut):
                axes[name] = axis
                cut.append(name)
                break
    height, width = min(map(size, cut))
    if any(size(name)[0] % height or size(name)[1] % width for name in cut):
        return None
    return {name: Plane(axes[name], (size(name)[0] // height, size(name)[1] // width)) for name in cut}


def _are_in_scale(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    small, large = sorted([first, second])
    return any(large == (small[0] * scale, small[1] * scale) for scale in range(2, _LARGEST_UNMARKED_SCALE + 1))


def common_planes(shapes: Mapping[str, Array], good: Array, features: Mapping[str, Feature]) -> dict[str, Plane]:
    """The planes as most records have them. `shapes` has a row for each record, which is 0 where it lacks the array."""
    filled = sum(table[good].all(axis=1).astype(int) for table in shapes.values())
    voters = good[filled == np.max(filled)]
    votes: Counter[tuple[tuple[str, Plane], ...]] = Counter()
    for position in voters[:: math.ceil(len(voters) / _VOTERS)].tolist():
        own = {name: tuple(table[position].tolist()) for name, table in shapes.items() if table[position].all()}
        if planes := _planes_of(own, features):
            votes[tuple(planes.items())] += 1
    if not votes:
        first = [f"{name} is {table[voters[0]].tolist()}" for name, table in shapes.items()]
        raise UsageError(f"Tiles need pictures of one size, or whole multiples of it, but {listing(first)}.")
    return dict(votes.most_common(1)[0][0])


def grids(shapes: Mapping[str, Array], planes: Mapping[str, Plane]) -> tuple[Array, Array]:
    """Each record's grid, and whether it has one that all its planes fit."""
    sizes = {name: shapes[name][:, plane.axis : plane.axis + 2] for name, plane in planes.items()}
    grid = np.max([sizes[name] // plane.scale for name, plane in planes.items()], axis=0)
    fits = grid.all(axis=1)
    for name, plane in planes.items():
        is_absent = ~shapes[name].any(axis=1)
        fits &= is_absent | (sizes[name] == grid * plane.scale).all(axis=1)
    return grid, fits


def misfit(shapes: Mapping[str, Array], planes: Mapping[str, Plane], position: int) -> str:
    """Why a record has no grid."""
    sizes = {name: shapes[name][position, plane.axis : plane.axis + 2] for name, plane in planes.items()}
    found = [f"{name} is {width}x{height}" for name, (height, width) in sizes.items() if height and width]
    if not found:
        return "it has no picture to cut into tiles"
    return f"its pictures are not in the scale of the other records': {listing(found)}"
