"""`tiles`: cut all pictures of each record alike.

One pass decodes each record, to learn its size and that it is sound. Its tiles then take the next positions, row after
row, and a bad record takes one. So which pixels a position holds is arithmetic, and nothing is kept in between.

Boxes and points follow the rules of a Reader's crop. A box is clipped to the tile. One that has no area left is
dropped, with its row of each of its *mates*: the arrays beside it that have as many rows as it in every record. A box
that is in no list becomes zeros instead.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, offsets_of, ranges
from shardwright.blocks.conform import Rules
from shardwright.blocks.coordinates import first_image, possible_mates, row_counts, unequal_rows
from shardwright.blocks.stored_images import Recipe
from shardwright.converters.source import Context, Part, PartTask, Rows, Survey, within
from shardwright.converters.surveys import TILE_PARENT, derive, with_key_as_groups
from shardwright.errors import DataError, UsageError, counted, listing
from shardwright.pipelines.steps.canvases import (
    Canvas,
    OpenRecord,
    Plane,
    explain_misfit,
    find_candidates,
    find_grids,
    is_marked,
    open_records,
    vote_on_planes,
)
from shardwright.pipelines.steps.passes import Findings
from shardwright.pipelines.steps.regrouping import (
    Inputs,
    RegroupedPart,
    concatenate,
    pixel_rules,
    require_good,
    require_size,
    value_bytes,
)
from shardwright.pipelines.steps.retyping import ask_about_coordinates
from shardwright.pipelines.steps.step import Downstream, Step, StepContext
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_REGION_BYTES = 32_000_000
_INDEX_BYTES = 64  # For each tile of a block.
_USUAL_ITEM_BYTES = 2
_SAMPLE = 32
_PNG_SHARE = 0.6  # About how large a PNG is, as a share of its pixels' bytes.
Sides = tuple[int, int]  # A height and a width.
Pair = tuple[str, str]  # Some boxes, and another feature.


@dataclass
class Tiles(Step):
    """Cut all pictures of each record alike into tiles, `step` pixels apart (by default `size`).

    Each is one number, a height and a width, or text such as "256x512".

    A tile has its record's other features, and `tile`: its top, left, height and width. All tiles of a record stay in
    one split, also in a later resplit, by their `key` or else an added `tile_parent`. The last tile of a row or a
    column is moved back to end at the edge, unless the step is larger than a tile. A picture that is smaller than a
    tile is padded with zeros, and `tile` has the size of what is real. Tiles are stored without loss, unless `encoding`
    is "jpeg".

    Sizes count the pixels of the smallest picture, and one that is a whole multiple of it gets larger tiles. A volume
    is cut along its height and width. A plain array is cut if it has the pictures' size or, without pictures, is the
    largest. Boxes and points move with their tile.

    A TIFF beyond the limit of pixels is read piece by piece, if it comes from `ImageFolder` or `ImagePairs` with no
    step but a join before this one. It must be tiled, in strips of up to 256 MB, or uncompressed.
    """

    size: int | Sequence[int] | str
    step: int | Sequence[int] | str | None = None

    def __post_init__(self) -> None:
        self.size = _parse_sides("The size of a tile", self.size)
        self.step = self.size if self.step is None else _parse_sides("The step between tiles", self.step)

    def precede(self, downstream: Downstream) -> Downstream:
        return replace(super().precede(downstream), reads_large_images=True)

    def apply(self, survey: Survey, context: StepContext) -> Survey:
        """A feature marks the tiles of one record as a group: one that the records have, or else TILE_PARENT."""
        rules, conversion = pixel_rules(survey), context.conversion
        read, found = _measure_shapes(survey, rules, context)
        shapes, findings = found.shapes, found.findings
        findings.admit(survey, conversion, len(read))
        planes = vote_on_planes(shapes, np.setdiff1d(read, findings.positions()), survey.features)
        grids, fits = find_grids(shapes, planes)
        for position in read[~fits[read]].tolist():
            findings.reasons.setdefault(position, explain_misfit(shapes, planes, position))
        findings.admit(survey, conversion, len(read))

        uncut = {name: own for name, own in survey.features.items() if name not in planes or planes[name].axis}
        _require_entries(found.unequal, conversion)
        ask_about_coordinates(
            {name: own for name, own in uncut.items() if name not in planes}, conversion, "move with each tile"
        )
        lists = _find_lists_of_boxes(uncut, found.unequal)
        marked = with_key_as_groups(survey.features)
        may_add_parent = conversion.is_partial or TILE_PARENT in conversion.declared
        adds_parent = may_add_parent and not any(feature.groups for feature in marked.values())
        size, step = cast(Sides, self.size), cast(Sides, self.step)
        tiling = Tiling(size, step, planes, rules, _free_name(survey.features), lists, adds_parent)
        features = _tile_features(marked, tiling)
        counts = np.where(fits, tiling.counts(grids).prod(axis=1), 0)
        counts[findings.positions()] = 1
        sources, firsts = np.repeat(np.arange(survey.count), counts), offsets_of(counts)

        def part(rows: Rows) -> _TilePart:
            each = sources[rows.positions()]
            own = np.unique(each)
            inputs = Inputs.of(survey, rows, findings, sources=each, needed=own[fits[own]])
            return _TilePart(inputs, tiling, sources=own, firsts=firsts[own], grids=grids[own])

        recipes = {name: Recipe(codec=recipe.codec) for name, recipe in survey.recipes.items()}
        return derive(
            replace(survey, scale=survey.scale * survey.count / len(read)),
            sources,
            are_siblings=True,
            features=features,
            size=len(sources) * sum(map(_stored_bytes, features.values())),
            part=part,
            notes=[*survey.notes, *findings.notes(), *_plane_notes(shapes, tiling), *_edge_notes(grids[fits], tiling)],
            recipes=recipes,
            record=f"a tile of {survey.record or 'a record of the source'}",
        )


def _parse_sides(what: str, given: Any) -> Sides:
    words = [str(side) for side in given] if isinstance(given, tuple | list) else str(given).lower().split("x")
    if len(words) not in (1, 2) or not all(word.isdecimal() and int(word) for word in words):
        raise UsageError(f"{what} is a number of pixels from 1 up, or a height and a width, not {given!r}.")
    return int(words[0]), int(words[-1])


@dataclass(frozen=True)
class Tiling:
    """How records are cut. `rules` give their pictures as pixels, and `place` names the feature that is added.

    `lists` has the mates of each list of boxes. With `adds_parent`, each tile gets the
    position of its record as TILE_PARENT.
    """

    size: Sides
    step: Sides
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

    def cutter(self, record: OpenRecord, name: str, start: Array, stop: Array) -> Callable[[Array], Column]:
        """What gives a feature's column for the tiles at some corners, all between `start` and `stop` on the grid.

        That is a part of its plane, or else all of it. Boxes and points are moved afterwards.
        """
        if name not in record.canvases:
            column = record.block.columns[name]
            return lambda corners: column.take(np.zeros(len(corners), int))
        plane = self.planes[name]
        views = self.views(record.canvases[name], plane, start, stop)
        return lambda corners: Column.dense(views[tuple(((corners - start) * plane.scale).T)])

    def blocks(self, record: OpenRecord, grid: Array, first: int, numbers: Array) -> Iterator[Block]:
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
                columns = _move_into_tiles(columns, self.rules.schema, self.lists, places * np.tile(scale, 2))
                columns[self.place] = Column.dense(places)
                if self.adds_parent:
                    columns[TILE_PARENT] = Column.dense(np.repeat(record.block.positions, len(some)).astype(np.int64))
                yield Block(first + group[index : index + at_once], columns)


def _bytes(columns: Mapping[str, Column]) -> int:
    return sum(column.values.nbytes for column in columns.values())


# Planning the tiles.


@dataclass(frozen=True)
class _ShapesResult:
    """`shapes` has a row for each of the task's records, which is 0 where it lacks the array."""

    shapes: dict[str, Array]
    findings: Findings
    unequal: set[Pair]


def _read_shapes(task: PartTask, rules: Rules, names: Sequence[str], check: bool) -> _ShapesResult:
    positions = task.rows.positions()
    shapes = {name: np.zeros((len(positions), len(rules.schema[name].shape)), np.int64) for name in names}
    findings, mates = Findings(), possible_mates(rules.schema)
    unequal: set[Pair] = set()
    for record in open_records(task.part, rules, names, check=check):
        findings.add(record.block)
        if len(record.block):
            unequal.update(_find_unequal_pairs(record.block.columns, mates))
        for name, canvas in record.canvases.items():
            shapes[name][np.searchsorted(positions, record.block.positions[0])] = canvas.shape
    return _ShapesResult(shapes, findings, unequal)


def _measure_shapes(survey: Survey, rules: Rules, context: StepContext) -> tuple[Array, _ShapesResult]:
    """The positions that were read (a dry run takes a sample), and what was found, with the shapes by position."""
    names = find_candidates(survey.features)
    work = partial(_read_shapes, rules=rules, names=names, check=not context.is_sample)
    if context.is_sample:
        rows = Rows.sample(survey.count, _SAMPLE)
        results = context.conversion.map("Measuring", work, [PartTask(rows, survey.part(rows))])
    else:
        rows, results = Rows.span(0, survey.count), context.scan("Measuring", work, survey)
    read = rows.positions()
    shapes = {name: np.zeros((survey.count, len(survey.features[name].shape)), np.int64) for name in names}
    for name in names:
        shapes[name][read] = np.concatenate([result.shapes[name] for result in results])
    unequal = {pair for result in results for pair in result.unequal}
    return read, _ShapesResult(shapes, Findings.merge(result.findings for result in results), unequal)


def _free_name(features: Mapping[str, Feature]) -> str:
    """For the tile's place. Tiles of tiles have two."""
    names = itertools.chain(["tile"], (f"tile_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in features)


def _tile_features(before: Mapping[str, Feature], tiling: Tiling) -> dict[str, Feature]:
    features = dict(before)
    for name, plane in tiling.planes.items():
        features[name] = _tile_feature(name, before[name], plane, tiling.size)
    for name in _lists_and_mates(tiling):
        features[name] = features[name].retyped(shape=(None, *features[name].shape[1:]), max_shape=None)
    require_size("A tile", features)
    features[tiling.place] = Feature("int64", (4,), provenance=True)
    if tiling.adds_parent:
        features[TILE_PARENT] = Feature("int64", provenance=True, groups=True)
    return features


def _lists_and_mates(tiling: Tiling) -> list[str]:
    """The features from which rows are dropped."""
    return [name for boxes, mates in tiling.lists.items() for name in (boxes, *mates)]


def _tile_feature(name: str, feature: Feature, plane: Plane, size: Sides) -> Feature:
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
        if not is_marked(tiling.rules.schema[name]):
            notes.append(f"The tiles cut {name} as a picture, along its axes {plane.axis} and {plane.axis + 1}.")
        if plane.scale != (1, 1):
            height, width = np.multiply(tiling.size, plane.scale)
            notes.append(f"{name} is larger than the smallest picture, so its tiles are {height} by {width}.")
    if whole := [name for name in shapes if name not in tiling.planes and name not in _lists_and_mates(tiling)]:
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


# Cutting them on a worker.


@dataclass(frozen=True)
class _TilePart(RegroupedPart):
    """Some tiles and rejects. They come from the records `sources`, which have these `grids` and `firsts` tiles."""

    tiling: Tiling
    sources: Array
    firsts: Array
    grids: Array

    def find_source(self, position: int) -> int:
        return int(self.sources[np.searchsorted(self.firsts, position, side="right") - 1])

    def word_origin(self, position: int, source_origin: str) -> str:
        index = np.searchsorted(self.firsts, position, side="right") - 1
        ((top, left),) = self.tiling.corners(self.grids[index], np.array([position - self.firsts[index]]))
        return f"{source_origin}, the tile at top {top} and left {left}"

    def regroup(self, records: Part, only: Sequence[str] | None) -> Iterator[Block]:
        return _join_small_blocks(self._cut(records, only))

    def _cut(self, records: Part, only: Sequence[str] | None) -> Iterator[Block]:
        positions, tiling = self.inputs.rows.positions(), self.tiling
        names = None if only is None else [name for name in only if name in tiling.rules.schema]
        if any(feature.traits.coordinates for feature in tiling.rules.schema.values()):
            names = None  # What a tile has of one feature depends on the boxes, and they on the images.
        for record in open_records(records, tiling.rules, list(tiling.planes), names):
            require_good(records, record.block)
            if not len(record.block):
                continue
            index = np.searchsorted(self.sources, record.block.positions[0])
            first, grid = int(self.firsts[index]), self.grids[index]
            own = within(positions, first, first + int(tiling.counts(grid).prod()))
            yield from tiling.blocks(record, grid, first, own - first)


def _join_small_blocks(blocks: Iterator[Block]) -> Iterator[Block]:
    """The few tiles of small pictures are joined, since each block has a fixed cost."""
    held: list[Block] = []
    size = 0
    for block in blocks:
        held.append(block)
        size += _bytes(block.columns)
        if size >= BLOCK_BYTES // 4:
            yield concatenate(held)
            held, size = [], 0
    if held:
        yield concatenate(held)


# Boxes and points.


def _find_unequal_pairs(columns: Mapping[str, Column], mates: Mapping[str, Sequence[str]]) -> Iterator[Pair]:
    for boxes, others in mates.items():
        yield from ((boxes, other) for other in others if len(unequal_rows(columns[boxes], columns[other])))


def _find_lists_of_boxes(features: Mapping[str, Feature], unequal: Collection[Pair]) -> dict[str, list[str]]:
    """The mates of each list from which boxes are dropped. Boxes that are mates of others follow those."""
    lists: dict[str, list[str]] = {}
    for boxes, others in possible_mates(features).items():
        is_list = "/" in boxes or features[boxes].shape[0] is None
        if is_list and not any(boxes in mates for mates in lists.values()):
            lists[boxes] = [other for other in others if (boxes, other) not in unequal]
    return lists


def _crop_coordinates(column: Column, feature: Feature, corners: Array, sizes: Array) -> tuple[Column, Array]:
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


def _keep_rows(column: Column, is_kept: Array) -> Column:
    """`is_kept` has an entry for each row of each record."""
    counts = column.shapes[:, 0]
    row_sizes = np.repeat(column.shapes[:, 1:].prod(axis=1), counts)
    shapes = column.shapes.copy()
    shapes[:, 0] = np.diff(offsets_of(is_kept)[offsets_of(counts)])
    elements = ranges(offsets_of(row_sizes)[:-1][is_kept], row_sizes[is_kept])
    return replace(column, values=column.values.take(elements), shapes=shapes)


def _move_into_tiles(
    columns: Mapping[str, Column], features: Mapping[str, Feature], lists: Mapping[str, Sequence[str]], places: Array
) -> dict[str, Column]:
    """`columns` are for some tiles of one record, and `places` has the top, left, height and width of each."""
    changed, left = dict(columns), {}
    for name, column in columns.items():
        if features[name].traits.coordinates and len(column.values):
            changed[name], left[name] = _crop_coordinates(column, features[name], places[:, [1, 0]], places[:, [3, 2]])
    for boxes in lists.keys() & left.keys():
        for name in (boxes, *lists[boxes]):
            if row_counts(changed[name]).any():
                changed[name] = _keep_rows(changed[name], left[boxes])
    return changed
