"""The arrays of a record that tiles are cut from: which they are, their axes and scale, and how to read them.

An array's *plane* is its height and width, two axes that follow each other. A record's *grid* is the plane of its
smallest picture. Tiles are measured on the grid, and every other plane is a whole multiple of it. A *canvas* gives any
region of such an array, whether that is in memory or in a TIFF that is too large to decode at once.
"""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, Reject
from shardwright.blocks.conform import Rules, conform
from shardwright.blocks.stored_images import Recipe, from_pixels
from shardwright.converters.images.file_records import large_column
from shardwright.converters.source import Part
from shardwright.errors import DataError, UsageError, listing
from shardwright.images.header import GREY
from shardwright.images.large import LargeTiff
from shardwright.pipelines.steps.regrouping import presence
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import channel_axes, looks_like_picture

_LARGEST_UNMARKED_SCALE = 8
_VOTERS = 1000
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Plane:
    """`axis` is that of the height. `scale` is the plane's height and width over the grid's."""

    axis: int
    scale: tuple[int, int]


def find_candidates(features: Mapping[str, Feature]) -> list[str]:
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


def vote_on_planes(shapes: Mapping[str, Array], good: Array, features: Mapping[str, Feature]) -> dict[str, Plane]:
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


def find_grids(shapes: Mapping[str, Array], planes: Mapping[str, Plane]) -> tuple[Array, Array]:
    """Each record's grid, and whether it has one that all its planes fit."""
    sizes = {name: shapes[name][:, plane.axis : plane.axis + 2] for name, plane in planes.items()}
    grid = np.max([sizes[name] // plane.scale for name, plane in planes.items()], axis=0)
    fits = grid.all(axis=1)
    for name, plane in planes.items():
        is_absent = ~shapes[name].any(axis=1)
        fits &= is_absent | (sizes[name] == grid * plane.scale).all(axis=1)
    return grid, fits


def explain_misfit(shapes: Mapping[str, Array], planes: Mapping[str, Plane], position: int) -> str:
    """Why a record has no grid."""
    sizes = {name: shapes[name][position, plane.axis : plane.axis + 2] for name, plane in planes.items()}
    found = [f"{name} is {width}x{height}" for name, (height, width) in sizes.items() if height and width]
    if not found:
        return "it has no picture to cut into tiles"
    return f"its pictures are not in the scale of the other records': {listing(found)}"


@dataclass(frozen=True)
class InMemory:
    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def region(self, axis: int, rows: slice, columns: slice) -> Array:
        """`axis` is that of the height, and the width follows it."""
        before = (slice(None),) * axis
        return self.array[(*before, rows, columns)]


@dataclass(frozen=True)
class InTiff:
    """`feature` is raw, and its regions are made to fit it as a whole image would be."""

    tiff: LargeTiff
    feature: Feature
    recipe: Recipe

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tiff.height, self.tiff.width, self.feature.shape[2] or 0

    def region(self, axis: int, rows: slice, columns: slice, notes: list[str] | None = None) -> Array:
        pixels = self.tiff.region(rows, columns, ids=self.feature.traits.holds_ids and self.shape[2] == GREY)
        data, shape = from_pixels(pixels, self.feature, self.recipe, [] if notes is None else notes)
        return np.frombuffer(data, self.feature.dtype).reshape(shape)


Canvas = InMemory | InTiff


@dataclass(frozen=True)
class OpenRecord:
    """`block` has the record alone, conformed, and `canvases` those of the asked arrays that it has.

    A record that is bad, or a stand-in for a source's rejects, has an empty block.
    """

    block: Block
    canvases: Mapping[str, Canvas]


def open_records(
    part: Part, rules: Rules, arrays: Sequence[str], only: Sequence[str] | None = None, *, check: bool = False
) -> Iterator[OpenRecord]:
    """One record at a time, so that one is decoded at a time. With `check`, a damaged large TIFF is a reject."""
    schema = {name: feature for name, feature in rules.schema.items() if only is None or name in only}
    for block in part.blocks(only):
        yield OpenRecord(Block(block.positions[:0], {}, block.rejects, block.notes), {})
        for row in range(len(block)):
            one = Block(block.positions, block.columns).take(np.array([row]))
            with ExitStack() as stack:
                try:
                    record = _open_record(one, replace(rules, schema=schema), arrays, stack, check)
                except DataError as error:
                    record = OpenRecord(Block(one.positions[:0], {}, (Reject(int(one.positions[0]), str(error)),)), {})
                yield record


def _open_record(one: Block, rules: Rules, arrays: Sequence[str], stack: ExitStack, check: bool) -> OpenRecord:
    canvases: dict[str, Canvas] = {}
    changes: Counter[str] = Counter()
    for name in rules.schema:
        urls = one.columns.get(large_column(name))
        if urls is not None and presence(urls)[0]:
            notes: list[str] = []
            try:
                canvases[name] = _open_tiff(os.fsdecode(urls.values[0].as_py()), name, rules, stack, notes, check)
            except DataError as error:
                storage.raise_if_disk_failed(error, os.fsdecode(urls.values[0].as_py()))
                raise DataError(f"feature {name!r}: {error}") from error
            changes.update(f"{name}: {note}" for note in notes)
    rest = {name: feature for name, feature in rules.schema.items() if name not in canvases}
    block = conform(replace(one, notes=changes), replace(rules, schema=rest))
    for name in arrays:
        if name in rest and len(block.columns[name].shapes):
            column = block.columns[name]
            canvases[name] = InMemory(column.values.reshape(column.shapes[0]))
    return OpenRecord(block, canvases if len(block) else {})


def _open_tiff(url: str, name: str, rules: Rules, stack: ExitStack, notes: list[str], check: bool) -> InTiff:
    recipe = rules.recipes.get(name, Recipe())
    if recipe.resizes or recipe.part:
        raise DataError("a TIFF of this size cannot be resized or cut apart before it is tiled")
    size = storage.size(url)
    tiff = LargeTiff.of(stack.enter_context(storage.reader(url, size)), size)
    if tiff is None:
        raise DataError("the file has changed during the conversion")
    if check:
        tiff.check()
    canvas = InTiff(tiff, rules.schema[name], recipe)
    canvas.region(0, slice(0, 1), slice(0, 1), notes)  # One pixel tells what is done to the channels and the dtype.
    return canvas
