"""Cutting tiles on a worker. `tiles` tells how they are numbered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardwright.blocks.columns import BLOCK_BYTES, Block, Column
from shardwright.blocks.conform import Rules
from shardwright.blocks.coordinates import first_image
from shardwright.converters.source import Part, Rows, within
from shardwright.converters.steps.canvases import Canvas, Record, records
from shardwright.converters.steps.planes import Plane
from shardwright.converters.steps.reading import concatenated, require_good, with_rejects
from shardwright.converters.steps.tile_objects import in_tiles
from shardwright.format.dtypes import Array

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
