"""`tiles`: cut all pictures of each record alike.

One pass decodes each record, to learn its size and that it is sound. Its tiles then take the next positions, row after
row, and a bad record takes one. So which pixels a position holds is arithmetic, and nothing is kept in between.

Cutting tiles on a worker. `tiles` tells how they are numbered.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, offsets_of
from shardwright.blocks.conform import Rules
from shardwright.blocks.coordinates import first_image, possible_mates
from shardwright.blocks.stored_images import Recipe
from shardwright.converters import step_specs
from shardwright.converters.source import Context, Part, PartTask, Rows, Survey, digest, within
from shardwright.converters.surveys import ask_about_coordinates, derived, with_key_as_groups
from shardwright.errors import DataError, UsageError, counted, listing, size_text
from shardwright.pipelines.steps import canvases as planning
from shardwright.pipelines.steps.canvases import (
    Canvas,
    Pair,
    Plane,
    Record,
    in_tiles,
    lists_of_boxes,
    records,
    unequal_pairs,
)
from shardwright.pipelines.steps.reading import (
    Checked,
    concatenated,
    pass_tasks,
    pixel_rules,
    require_good,
    value_bytes,
    with_rejects,
)
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_REGION_BYTES = 32_000_000
_INDEX_BYTES = 64  # For each tile of a block.
_USUAL_ITEM_BYTES = 2
PARENT = "tile_parent"


@dataclass(frozen=True)
class Tiling:
    """How records are cut. `rules` give their pictures as pixels, and `place` names the feature that is added.

    `lists` has the mates of each list of boxes, as `tile_objects` explains. With `adds_parent`, each tile gets the
    position of its record as PARENT.
    """

    size: tuple[int, int]
    step: tuple[int, int]
    planes: Mapping[str, Plane]
    rules: Rules
    place: str
    lists: Mapping[str, Sequence[str]]
    adds_parent: bool

    def counts(self, grids: Array) -> Array:
        """How many tiles go down and across. Unless the step leaves pixels out anyway, the last reaches the edge."""
        room = np.maximum(0, grids - self.size)
        counts: Array = np.where(np.greater(self.step, self.size), room // self.step, -(-room // self.step)) + 1
        return counts

    def corners(self, grid: Array, numbers: Array) -> Array:
        """The top and the left of some of a record's tiles."""
        cells = np.stack(np.divmod(numbers, self.counts(grid)[1]), axis=1)
        corners: Array = np.minimum(cells * self.step, np.maximum(0, grid - self.size))
        return corners

    def regions(self, grid: Array, numbers: Array, pixel_bytes: float) -> list[Array]:
        """Ascending tiles in groups whose pixels fit in memory together: whole rows of tiles, or parts of one."""
        across, (height, width) = self.counts(grid)[1], np.maximum(self.size, self.step)
        pixels = _REGION_BYTES / max(1, pixel_bytes)
        if height * grid[1] <= pixels:
            groups = numbers // (across * int(pixels // (height * grid[1])))
        else:
            groups = numbers - numbers % across % max(1, int(pixels // (height * width)))
        return np.split(numbers, np.flatnonzero(np.diff(groups)) + 1)

    def views(self, canvas: Canvas, plane: Plane, start: Array, stop: Array) -> Array:
        """Every tile that lies between two corners of the grid, by its top and left, without a copy."""
        (top, left), (bottom, right) = (start * plane.scale).tolist(), (stop * plane.scale).tolist()
        pixels = canvas.region(plane.axis, slice(top, bottom), slice(left, right))
        axes, size = (plane.axis, plane.axis + 1), np.multiply(self.size, plane.scale)
        padding = np.zeros((pixels.ndim, 2), int)
        padding[axes, 1] = np.maximum(0, size - (bottom - top, right - left))
        if padding.any():
            pixels = np.pad(pixels, padding)
        views = sliding_window_view(pixels, tuple(size), axes)
        return np.moveaxis(views, (*axes, -2, -1), (0, 1, axes[0] + 2, axes[1] + 2))

    def cutter(self, record: Record, name: str, start: Array, stop: Array) -> Callable[[Array], Column]:
        """What gives a feature's column for the tiles at some corners, all between `start` and `stop` on the grid.

        That is a part of its plane, or else all of it. `in_tiles` then moves the boxes and points.
        """
        if name not in record.canvases:
            column = record.block.columns[name]
            return lambda corners: column.take(np.zeros(len(corners), int))
        plane = self.planes[name]
        views = self.views(record.canvases[name], plane, start, stop)
        return lambda corners: Column.dense(views[tuple(((corners - start) * plane.scale).T)])

    def blocks(self, record: Record, grid: Array, first: int, numbers: Array) -> Iterator[Block]:
        """Some tiles of a record whose first tile has the position `first`."""
        names = dict.fromkeys([*record.block.columns, *record.canvases])
        image = first_image(self.rules.schema)
        scale = self.planes[image].scale if image and image in self.planes else (1, 1)
        elements = sum(np.prod(canvas.shape, dtype=float) for canvas in record.canvases.values())
        for group in self.regions(grid, numbers, elements * _USUAL_ITEM_BYTES / grid.prod()):
            corners = self.corners(grid, group)
            start, stop = corners.min(axis=0), np.minimum(corners.max(axis=0) + self.size, grid)
            cutters = {name: self.cutter(record, name, start, stop) for name in names}
            tile_bytes = _bytes({name: cut(corners[:1]) for name, cut in cutters.items()}) + _INDEX_BYTES
            at_once = max(1, BLOCK_BYTES // tile_bytes)
            for index in range(0, len(group), at_once):
                some = corners[index : index + at_once]
                columns = {name: cut(some) for name, cut in cutters.items()}
                places = np.hstack([some, np.minimum(self.size, grid - some)])
                columns = in_tiles(columns, self.rules.schema, self.lists, places * np.tile(scale, 2))
                columns[self.place] = Column.dense(places)
                if self.adds_parent:
                    columns[PARENT] = Column.dense(np.repeat(record.block.positions, len(some)).astype(np.int64))
                yield Block(first + group[index : index + at_once], columns)


def _bytes(columns: Mapping[str, Column]) -> int:
    return sum(column.values.nbytes for column in columns.values())


@dataclass(frozen=True)
class TilePart:
    """Some tiles and rejects.

    Attributes:
        sources, firsts, grids: The records that they come from, the position of each one's first tile, and its grid.
        good, origins: A part that reads those of the records that are not bad, and one that knows where all are.
    """

    tiling: Tiling
    rows: Rows
    sources: Array
    firsts: Array
    grids: Array
    good: Part | None
    origins: Part
    reasons: Mapping[int, str]

    def origin(self, position: int) -> str:
        index = np.searchsorted(self.firsts, position, side="right") - 1
        origin = self.origins.origin(int(self.sources[index]))
        if position in self.reasons:
            return origin
        ((top, left),) = self.tiling.corners(self.grids[index], np.array([position - self.firsts[index]]))
        return f"{origin}, the tile at top {top} and left {left}"

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        return with_rejects(_batched(self._tiles(only)), self.reasons)

    def _tiles(self, only: Sequence[str] | None) -> Iterator[Block]:
        if self.good is None:
            return
        positions, tiling = self.rows.positions(), self.tiling
        names = None if only is None else [name for name in only if name in tiling.rules.schema]
        if any(feature.traits.coordinates for feature in tiling.rules.schema.values()):
            names = None  # What a tile has of one feature depends on the boxes, and they on the images.
        for record in records(self.good, tiling.rules, list(tiling.planes), names):
            require_good(self.good, record.block)
            if not len(record.block):
                continue
            index = np.searchsorted(self.sources, record.block.positions[0])
            first, grid = int(self.firsts[index]), self.grids[index]
            own = within(positions, first, first + int(tiling.counts(grid).prod()))
            yield from tiling.blocks(record, grid, first, own - first)


def _batched(blocks: Iterator[Block]) -> Iterator[Block]:
    """The few tiles of small pictures are joined, since each block has a fixed cost."""
    held: list[Block] = []
    size = 0
    for block in blocks:
        held.append(block)
        size += _bytes(block.columns)
        if size >= BLOCK_BYTES // 4:
            yield concatenated(held)
            held, size = [], 0
    if held:
        yield concatenated(held)


_SAMPLE = 32
_PNG_SHARE = 0.6  # About how large a PNG is, as a share of its pixels' bytes.


@dataclass(frozen=True)
class _ShapesResult:
    """`shapes` has a row for each of the task's records, which is 0 where it lacks the array."""

    shapes: dict[str, Array]
    checked: Checked
    unequal: set[Pair]


def _read_shapes(task: PartTask, rules: Rules, names: Sequence[str], check: bool) -> _ShapesResult:
    positions = task.rows.positions()
    shapes = {name: np.zeros((len(positions), len(rules.schema[name].shape)), np.int64) for name in names}
    checked, mates = Checked(), possible_mates(rules.schema)
    unequal: set[Pair] = set()
    for record in records(task.part, rules, names, check=check):
        checked.add(record.block)
        if len(record.block):
            unequal.update(unequal_pairs(record.block.columns, mates))
        for name, canvas in record.canvases.items():
            shapes[name][np.searchsorted(positions, record.block.positions[0])] = canvas.shape
    return _ShapesResult(shapes, checked, unequal)


def _shapes(survey: Survey, rules: Rules, context: Context) -> tuple[Array, _ShapesResult]:
    """The positions that were read (a dry run takes a sample), and what was found, with the shapes by position."""
    assert context.stepping is not None
    names, is_sample = planning.candidates(survey.features), context.stepping.is_sample
    if is_sample:
        rows = Rows.of(np.unique(np.linspace(0, survey.count - 1, _SAMPLE).astype(np.int64)))
        tasks = [PartTask(rows, survey.part(rows))]
    else:
        tasks = pass_tasks(survey)
    results = context.map("Measuring", partial(_read_shapes, rules=rules, names=names, check=not is_sample), tasks)
    read = np.concatenate([task.rows.positions() for task in tasks])
    shapes = {name: np.zeros((survey.count, len(survey.features[name].shape)), np.int64) for name in names}
    for name in names:
        shapes[name][read] = np.concatenate([result.shapes[name] for result in results])
    unequal = {pair for result in results for pair in result.unequal}
    return read, _ShapesResult(shapes, Checked.merged(result.checked for result in results), unequal)


def with_tiles(survey: Survey, step: step_specs.Tiles, context: Context, outer: Context) -> Survey:
    """A feature marks the tiles of one record as a group: one that the records have, or else PARENT.

    `outer` tells what is declared of the records that come out of the last step.
    """
    rules = pixel_rules(survey)
    read, found = _shapes(survey, rules, context)
    shapes, checked = found.shapes, found.checked
    checked.admit(survey, context, len(read))
    planes = planning.common_planes(shapes, np.setdiff1d(read, checked.positions()), survey.features)
    grids, fits = planning.grids(shapes, planes)
    for position in read[~fits[read]].tolist():
        checked.reasons.setdefault(position, planning.misfit(shapes, planes, position))
    checked.admit(survey, context, len(read))

    uncut = {name: own for name, own in survey.features.items() if name not in planes or planes[name].axis}
    _require_entries(found.unequal, outer)
    ask_about_coordinates(
        {name: own for name, own in uncut.items() if name not in planes}, outer, "move with each tile"
    )
    lists = lists_of_boxes(uncut, found.unequal)
    marked = with_key_as_groups(survey.features)
    may_add_parent = outer.is_partial or PARENT in outer.declared
    adds_parent = may_add_parent and not any(feature.groups for feature in marked.values())
    tiling = Tiling(step.size, step.step, planes, rules, _free_name(survey.features), lists, adds_parent)
    features = _features(marked, tiling)
    counts = np.where(fits, tiling.counts(grids).prod(axis=1), 0)
    counts[checked.positions()] = 1
    sources, firsts = np.repeat(np.arange(survey.count), counts), offsets_of(counts)

    def part(rows: Rows) -> TilePart:
        positions = rows.positions()
        own = np.unique(sources[positions])
        reasons = checked.among(sources[positions], positions)
        good = own[fits[own]]
        good_part = survey.part(Rows.of(good)) if len(good) else None
        return TilePart(tiling, rows, own, firsts[own], grids[own], good_part, survey.part(Rows.of(own)), reasons)

    recipes = {name: Recipe(codec=recipe.codec) for name, recipe in survey.recipes.items()}
    return derived(
        replace(survey, scale=survey.scale * survey.count / len(read)),
        sources,
        are_siblings=True,
        features=features,
        size=len(sources) * sum(map(_stored_bytes, features.values())),
        part=part,
        stamp=lambda: digest([survey.stamp(), step.describe()]),
        notes=[*survey.notes, *checked.notes(), *_plane_notes(shapes, tiling), *_edge_notes(grids[fits], tiling)],
        recipes=recipes,
        record=f"a tile of {survey.record or 'a record of the source'}",
    )


def _free_name(features: Mapping[str, Feature]) -> str:
    """For the tile's place. Tiles of tiles have two."""
    names = itertools.chain(["tile"], (f"tile_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in features)


def _features(before: Mapping[str, Feature], tiling: Tiling) -> dict[str, Feature]:
    features = dict(before)
    for name, plane in tiling.planes.items():
        features[name] = _tiled(name, before[name], plane, tiling.size)
    for name in _listed(tiling):
        features[name] = features[name].retyped(shape=(None, *features[name].shape[1:]), max_shape=None)
    size = sum(map(value_bytes, features.values()))
    if size > limits.RECORD_BYTES:
        raise UsageError(f"A tile would take {size_text(size)}, over the limit of {size_text(limits.RECORD_BYTES)}.")
    features[tiling.place] = Feature("int64", (4,), provenance=True)
    if tiling.adds_parent:
        features[PARENT] = Feature("int64", provenance=True, groups=True)
    return features


def _listed(tiling: Tiling) -> list[str]:
    """The features from which rows are dropped."""
    return [name for boxes, mates in tiling.lists.items() for name in (boxes, *mates)]


def _tiled(name: str, feature: Feature, plane: Plane, size: tuple[int, int]) -> Feature:
    height, width = size[0] * plane.scale[0], size[1] * plane.scale[1]
    if height * width > limits.PIXELS:
        raise DataError(f"A tile of {name!r} would be {width}x{height}, over the limit of {limits.PIXELS:,} pixels.")
    shape = (*feature.shape[: plane.axis], height, width, *feature.shape[plane.axis + 2 :])
    return feature.retyped(shape=shape, max_shape=None)


def _stored_bytes(feature: Feature) -> float:
    return value_bytes(feature) * (_PNG_SHARE if feature.encoding == "image" else 1)


def _plane_notes(shapes: Mapping[str, Array], tiling: Tiling) -> list[str]:
    """What was guessed of unmarked arrays, and the scales."""
    notes = []
    for name, plane in tiling.planes.items():
        if not planning.is_marked(tiling.rules.schema[name]):
            notes.append(f"The tiles cut {name} as a picture, along its axes {plane.axis} and {plane.axis + 1}.")
        if plane.scale != (1, 1):
            height, width = np.multiply(tiling.size, plane.scale)
            notes.append(f"{name} is larger than the smallest picture, so its tiles are {height} by {width}.")
    if whole := [name for name in shapes if name not in tiling.planes and name not in _listed(tiling)]:
        notes.append(f"Each tile has all of {listing(whole)} unchanged, as the size is not that of the pictures.")
    return notes


def _require_entries(unequal: set[Pair], context: Context) -> None:
    for boxes, other in sorted(unequal):
        if "/" in boxes and other not in context.kinds and other not in context.declared:
            context.decisions.ask(
                f"{other} does not always have an entry for each box of {boxes}, so it cannot lose those of the boxes "
                "that a tile drops. Correct it, if it is about them.",
                Answer("each tile is to have all of it", {"kind": {other: "array"}}),
            )


def _edge_notes(grids: Array, tiling: Tiling) -> list[str]:
    notes, counts = [], tiling.counts(grids)
    if small := int((grids < tiling.size).any(axis=1).sum()):
        notes.append(
            f"Padded {counted(small, 'record')} smaller than a tile with zeros, masks too. The feature {tiling.place} "
            "has the height and width of what is real."
        )
    reaches = (counts - 1) * tiling.step + tiling.size
    if shifted := int(((reaches > grids) & (counts > 1)).any(axis=1).sum()):
        notes.append(f"In {counted(shifted, 'record')}, the last tiles are moved back to end at the edge, and overlap.")
    total, covered = int(grids.prod(axis=1).sum()), int(np.minimum(counts * tiling.size, grids).prod(axis=1).sum())
    if covered < total:
        notes.append(f"No tile covers {total - covered:,} of {total:,} pixels, as the step is larger than a tile.")
    return notes
