"""What a tile holds of its record's boxes and points. The rules are those of a Reader's crop.

A box is clipped to the tile. One that has no area left is dropped, with its row of each of its *mates*: the arrays
beside it that have as many rows as it in every record. A box that is in no list becomes zeros instead.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardwright.blocks.columns import Column, offsets_of, ranges
from shardwright.blocks.coordinates import possible_mates, row_counts, unequal_rows
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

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
