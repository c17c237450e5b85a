"""Make a source's block fit the schema, setting aside each record that cannot.

What comes out has exactly the schema's columns, each of the stored dtype and form, so the encoder checks nothing.
A record is rejected for its first fault. No value changes unless the `Rules` allow it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright.blocks import coordinates
from shardwright.blocks.checks import (
    Fault,
    cast_column,
    check_presence,
    check_shapes,
    check_values,
    element_fault,
    empty_values,
    has_expectations,
)
from shardwright.blocks.columns import Block, Column, same_shapes
from shardwright.blocks.json_values import as_json
from shardwright.blocks.labels import GAP, ClassIds
from shardwright.blocks.stored_images import Recipe, given_sizes, prepare_column
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature


@dataclass(frozen=True)
class Rules:
    """How a source's columns become stored ones.

    Attributes:
        rounded: The features that the user cast, and which may therefore lose digits.
        source_classes: The names behind a source's own class ids, where the schema orders them otherwise.
    """

    schema: Mapping[str, Feature]
    rounded: frozenset[str] = frozenset()
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    source_classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def stored_recipes(features: Mapping[str, Feature]) -> dict[str, Recipe]:
    """The recipes of a source whose images are `encoded` columns of these features, as a shard gives them."""
    return {
        name: Recipe(stored=(feature.dtype, feature.shape[2]))
        for name, feature in features.items()
        if feature.encoding == "image"
    }


def conform(block: Block, rules: Rules) -> Block:
    """The block with the schema's columns, each of the stored dtype and form. Records that do not fit are rejects."""
    reasons: dict[int, str] = {}
    notes = Counter(block.notes)
    columns = {}
    # Boxes and points come last, as they follow what is done to the images.
    for name, feature in sorted(rules.schema.items(), key=lambda item: item[1].traits.coordinates is not None):
        column = block.columns[name] if name in block.columns else Column.absent(len(block))
        note_faults(reasons, name, check_presence(column, feature))
        if column.encoded and _is_stored_form(feature, rules.recipes.get(name)):
            columns[name] = column
        elif feature.traits.is_picture and len(column.shapes) and column.dtype not in (None, "text"):
            recipe = replace(rules.recipes.get(name, Recipe()), narrow=name in rules.rounded)
            columns[name], unusable, changes = prepare_column(column, feature, recipe)
            for row, reason in unusable.items():
                reasons.setdefault(row, f"feature {name!r}: {reason}")
            notes.update({f"{name}: {change}": count for change, count in changes.items()})
        elif feature.traits.holds_json:
            unfit: dict[int, str] = {}
            columns[name] = as_json(column, unfit)
            reasons = {row: f"feature {name!r}: {reason}" for row, reason in unfit.items()} | reasons
            note_faults(reasons, name, check_values(columns[name], feature))
        else:
            columns[name], faults = _cast_to_feature(column, feature, name, rules)
            if feature.traits.coordinates and (sizes := _sizes_around_resize(block, columns, rules)):
                columns[name] = coordinates.rescale(columns[name], feature, *sizes)
            note_faults(reasons, name, [*faults, *check_values(columns[name], feature)])
        note_faults(reasons, name, check_shapes(columns[name], feature))
    return replace(block, columns={name: columns[name] for name in rules.schema}, notes=notes).without(reasons)


def note_faults(reasons: dict[int, str], name: str, faults: Iterable[Fault]) -> None:
    """Note the first fault of each row."""
    for fault in faults:
        for index, row in enumerate(fault.rows.tolist()):
            if row not in reasons:
                reasons[row] = f"feature {name!r}: {fault.text(index)}"


def _sizes_around_resize(block: Block, stored: Mapping[str, Column], rules: Rules) -> tuple[Array, Array] | None:
    """The size of each record's first image as it came and as it is stored, if that is resized."""
    name = coordinates.first_image(rules.schema)
    if name is None or name not in block.columns or not rules.recipes.get(name, Recipe()).resizes:
        return None
    before = given_sizes(block.columns[name], rules.schema[name], rules.recipes[name])
    return before, coordinates.image_sizes(stored[name], rules.schema[name])


def _is_stored_form(feature: Feature, recipe: Recipe | None) -> bool:
    """Whether image files that were stored once can be stored for `feature` unseen."""
    if feature.encoding != "image" or has_expectations(feature):
        return False
    return recipe == Recipe(stored=(feature.dtype, feature.shape[2]))


def _cast_to_feature(column: Column, feature: Feature, name: str, rules: Rules) -> tuple[Column, list[Fault]]:
    faults: list[Fault] = []
    if name in rules.source_classes and column.dtype in dtypes.INTEGERS:
        names = Column.strings(rules.source_classes[name], "text").values
        known = (column.values >= 0) & (column.values < len(names))
        faults += element_fault("label", column, ~known, f"a class id below {len(names)}")
        column = replace(column, values=names.take(np.where(known, column.values, 0)))
    if feature.classes is not None and column.dtype == "text":
        class_ids = ClassIds(feature.classes)
        ids = class_ids.of(column.values)
        is_gap = (ids == GAP) & (feature.optional and not column.shapes.shape[1])
        faults += element_fault("label", column, (ids < 0) & ~is_gap, class_ids.expected)
        column = _mark_gaps(replace(column, values=ids), is_gap)
    column, cast_faults = cast_column(_fill_inner_axes(column, feature), feature.dtype, rounding=name in rules.rounded)
    return column, faults + cast_faults


def _mark_gaps(column: Column, is_gap: Array) -> Column:
    """A column of scalars, in which some are missing."""
    if not is_gap.any():
        return column
    present = np.zeros(len(column), bool)
    present[column.rows[~is_gap]] = True
    return Column(column.values[~is_gap], same_shapes(int(present.sum()), ()), present)


def _fill_inner_axes(column: Column, feature: Feature) -> Column:
    """An empty list says nothing of its inner axes, so it takes the feature's."""
    is_list_of_arrays = len(feature.shape) > 1 and feature.shape[0] in (None, 0)
    if not is_list_of_arrays or not column.shapes.shape[1]:
        return column
    hollow = [size or 0 for size in feature.shape]
    empty = column.shapes.sum(axis=1) == 0
    if empty.all():
        return Column(empty_values(feature.dtype), same_shapes(len(empty), hollow), column.present)
    if column.shapes.shape[1] != len(hollow) or not empty.any():
        return column
    return replace(column, shapes=np.where(empty[:, None], hollow, column.shapes))
