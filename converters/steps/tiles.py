"""`tiles`: cut all pictures of each record alike.

One pass decodes each record, to learn its size and that it is sound. Its tiles then take the next positions, row after
row, and a bad record takes one. So which pixels a position holds is arithmetic, and nothing is kept in between.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import offsets_of
from shardwright.blocks.conform import Rules
from shardwright.blocks.coordinates import possible_mates
from shardwright.converters.kinds import ask_about_coordinates
from shardwright.converters.source import Context, PartTask, Rows, Survey, digest
from shardwright.converters.steps import planes as planning
from shardwright.converters.steps import specs
from shardwright.converters.steps.canvases import records
from shardwright.converters.steps.derived import derived, with_key_as_groups
from shardwright.converters.steps.planes import Plane
from shardwright.converters.steps.reading import Checked, pass_tasks, pixel_rules, value_bytes
from shardwright.converters.steps.tile_objects import Pair, lists_of_boxes, unequal_pairs
from shardwright.converters.steps.tile_parts import PARENT, TilePart, Tiling
from shardwright.errors import DataError, UsageError, counted, listing, size_text
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.prepare import Recipe
from shardwright.questions import Answer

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


def with_tiles(survey: Survey, step: specs.Tiles, context: Context, outer: Context) -> Survey:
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
