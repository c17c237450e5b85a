"""What a tile holds of its record's boxes and points. The rules are those of a Reader's crop.

A box is clipped to the tile. One that has no area left is dropped, with its row of each of its *mates*: the arrays
beside it that have as many rows as it in every record. A box that is in no list becomes zeros instead.

The arrays of one record that may be cut into tiles, whether they are in memory or in a large TIFF.

Which arrays of a record are cut into tiles, along which axes, and at what scale.

An array's *plane* is its height and width, two axes that follow each other. A record's *grid* is the plane of its
smallest picture. Tiles are measured on the grid, and every other plane is a whole multiple of it.
"""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, Column, Reject, offsets_of, ranges
from shardwright.blocks.conform import Rules, conform
from shardwright.blocks.coordinates import possible_mates, row_counts, unequal_rows
from shardwright.blocks.stored_images import Recipe, from_pixels
from shardwright.converters.images.records import large_column
from shardwright.converters.source import Part
from shardwright.errors import DataError, UsageError, listing
from shardwright.images.header import GREY
from shardwright.images.large import LargeTiff
from shardwright.pipelines.steps.reading import presence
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
class InFile:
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


Canvas = InMemory | InFile


@dataclass(frozen=True)
class Record:
    """`block` has the record alone, conformed, and `canvases` those of the asked arrays that it has.

    A record that is bad, or a stand-in for a source's rejects, has an empty block.
    """

    block: Block
    canvases: Mapping[str, Canvas]


def records(
    part: Part, rules: Rules, arrays: Sequence[str], only: Sequence[str] | None = None, *, check: bool = False
) -> Iterator[Record]:
    """One record at a time, so that one is decoded at a time. With `check`, a damaged large TIFF is a reject."""
    schema = {name: feature for name, feature in rules.schema.items() if only is None or name in only}
    for block in part.blocks(only):
        yield Record(Block(block.positions[:0], {}, block.rejects, block.notes), {})
        for row in range(len(block)):
            one = Block(block.positions, block.columns).take(np.array([row]))
            with ExitStack() as stack:
                try:
                    record = _record(one, replace(rules, schema=schema), arrays, stack, check)
                except DataError as error:
                    record = Record(Block(one.positions[:0], {}, (Reject(int(one.positions[0]), str(error)),)), {})
                yield record


def _record(one: Block, rules: Rules, arrays: Sequence[str], stack: ExitStack, check: bool) -> Record:
    canvases: dict[str, Canvas] = {}
    changes: Counter[str] = Counter()
    for name in rules.schema:
        urls = one.columns.get(large_column(name))
        if urls is not None and presence(urls)[0]:
            notes: list[str] = []
            try:
                canvases[name] = _opened(os.fsdecode(urls.values[0].as_py()), name, rules, stack, notes, check)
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
    return Record(block, canvases if len(block) else {})


def _opened(url: str, name: str, rules: Rules, stack: ExitStack, notes: list[str], check: bool) -> InFile:
    recipe = rules.recipes.get(name, Recipe())
    if recipe.resizes or recipe.part:
        raise DataError("a TIFF of this size cannot be resized or cut apart before it is tiled")
    size = storage.size(url)
    tiff = LargeTiff.of(stack.enter_context(storage.reader(url, size)), size)
    if tiff is None:
        raise DataError("the file has changed during the conversion")
    if check:
        tiff.check()
    canvas = InFile(tiff, rules.schema[name], recipe)
    canvas.region(0, slice(0, 1), slice(0, 1), notes)  # One pixel tells what is done to the channels and the dtype.
    return canvas


Pair = tuple[str, str]  # Some boxes, and another feature.


def unequal_pairs(columns: Mapping[str, Column], mates: Mapping[str, Sequence[str]]) -> Iterator[Pair]:
    for boxes, others in mates.items():
        yield from ((boxes, other) for other in others if len(unequal_rows(columns[boxes], columns[other])))


def lists_of_boxes(features: Mapping[str, Feature], unequal: Collection[Pair]) -> dict[str, list[str]]:
    """The mates of each list from which boxes are dropped. Boxes that are mates of others follow those."""
    lists: dict[str, list[str]] = {}
    for boxes, others in possible_mates(features).items():
        is_list = "/" in boxes or features[boxes].shape[0] is None
        if is_list and not any(boxes in mates for mates in lists.values()):
            lists[boxes] = [other for other in others if (boxes, other) not in unequal]
    return lists


def _cropped(column: Column, feature: Feature, corners: Array, sizes: Array) -> tuple[Column, Array]:
    """The moved coordinates, and which boxes or points are left. Each record has its corner and size, x first."""
    rows = column.values.reshape(-1, feature.shape[-1])
    owners = np.repeat(column.rows, column.sizes // rows.shape[1])
    corner, size = corners[owners].astype(np.float32), sizes[owners].astype(np.float32)
    if feature.traits.coordinates == "box":
        low, high = np.maximum(rows[:, :2] - corner, 0), np.minimum(rows[:, 2:] - corner, size)
        moved, is_left = np.hstack([low, high]), (high > low).all(axis=1)
    else:
        places = rows[:, :2] - corner
        moved, is_left = np.hstack([places, rows[:, 2:]]), np.ones(len(rows), bool)
        if rows.shape[1] > places.shape[1]:  # Only a point with a visibility can say that it is not there.
            is_left = rows.any(axis=1) & ((places >= 0) & (places <= size)).all(axis=1)
    return replace(column, values=np.where(is_left[:, None], moved, np.float32(0)).ravel()), is_left


def _with_rows(column: Column, is_kept: Array) -> Column:
    """`is_kept` has an entry for each row of each record."""
    counts = column.shapes[:, 0]
    row_sizes = np.repeat(column.shapes[:, 1:].prod(axis=1), counts)
    shapes = column.shapes.copy()
    shapes[:, 0] = np.diff(offsets_of(is_kept)[offsets_of(counts)])
    elements = ranges(offsets_of(row_sizes)[:-1][is_kept], row_sizes[is_kept])
    return replace(column, values=column.values.take(elements), shapes=shapes)


def in_tiles(
    columns: Mapping[str, Column], features: Mapping[str, Feature], lists: Mapping[str, Sequence[str]], places: Array
) -> dict[str, Column]:
    """`columns` are for some tiles of one record, and `places` has the top, left, height and width of each."""
    changed, left = dict(columns), {}
    for name, column in columns.items():
        if features[name].traits.coordinates and len(column.values):
            changed[name], left[name] = _cropped(column, features[name], places[:, [1, 0]], places[:, [3, 2]])
    for boxes in lists.keys() & left.keys():
        for name in (boxes, *lists[boxes]):
            if row_counts(changed[name]).any():
                changed[name] = _with_rows(changed[name], left[boxes])
    return changed
