"""The arrays of one record that may be cut into tiles, whether they are in memory or in a large TIFF."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, Reject
from shardwright.blocks.conform import Rules, conform
from shardwright.converters.images.records import large_column
from shardwright.converters.source import Part
from shardwright.converters.steps.reading import presence
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.channels import GREY
from shardwright.images.large import LargeTiff
from shardwright.images.prepare import Recipe, from_pixels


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
