"""Hold boxes and points to their record's image, and to the other arrays of their prefix."""

from collections.abc import Iterator, Mapping

import numpy as np

from shardwright.blocks import coordinates
from shardwright.blocks.checks import Fault
from shardwright.blocks.columns import Column
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.validation.report import ERROR, WARNING

Finding = tuple[str, Fault, str]  # A feature, its fault, and the severity.


def findings(columns: Mapping[str, Column], schema: Mapping[str, Feature]) -> Iterator[Finding]:
    image = coordinates.first_image(schema)
    for name, feature in schema.items():
        if feature.traits.coordinates and len(columns[name].values):
            sizes = np.zeros((len(columns[name]), 2), np.int64)
            if image is not None:
                sizes = coordinates.image_sizes(columns[image], schema[image])
            yield from _of_values(name, columns[name], feature, sizes)
    for boxes, others in coordinates.possible_mates(schema).items():
        for other in others if "/" in boxes else ():
            if schema[other].shape[0] in (None, schema[boxes].shape[0]):
                yield from _misaligned(boxes, other, columns)


def _of_values(name: str, column: Column, feature: Feature, image_sizes: Array) -> Iterator[Finding]:
    rows = column.values.reshape(-1, feature.shape[-1])
    owners = np.repeat(column.rows, column.sizes // rows.shape[1])
    sizes = image_sizes[owners]

    def finding(code: str, wrong: Array, expected: str, severity: str) -> Iterator[Finding]:
        records, firsts = np.unique(owners[wrong], return_index=True)
        examples = np.flatnonzero(wrong)[firsts]

        def found(index: int) -> str:
            width, height = sizes[examples[index]]
            image = f" on an image of {width}x{height}" if code == "outside" else ""
            return coordinates.row_text(rows[examples[index]]) + image

        if len(records):
            yield name, Fault(code, records, expected, found), severity

    is_finite = np.isfinite(rows).all(axis=1)
    can_be_placed = is_finite & sizes.all(axis=1)
    if feature.traits.coordinates == "box":
        yield from finding("not_finite", ~is_finite, "finite boxes", ERROR)
        yield from finding("inverted", coordinates.is_inverted(rows), "xmin up to xmax and ymin up to ymax", ERROR)
        is_far = coordinates.any_corner(coordinates.is_far_outside, rows, sizes)
        is_over = coordinates.any_corner(coordinates.is_outside, rows, sizes)
        yield from finding("outside", can_be_placed & is_far, "boxes on their image", ERROR)
        yield from finding("outside", can_be_placed & is_over & ~is_far, "no box over the edge", WARNING)
    else:
        is_seen = (rows[:, 2:] != 0).all(axis=1)
        is_astray = is_seen & coordinates.is_outside(rows[:, :2], sizes)
        yield from finding("outside", can_be_placed & is_astray, "points on their image", WARNING)


def _misaligned(boxes: str, other: str, columns: Mapping[str, Column]) -> Iterator[Finding]:
    rows = coordinates.unequal_rows(columns[boxes], columns[other])
    if len(rows):
        expected, counts = coordinates.row_counts(columns[boxes])[rows], coordinates.row_counts(columns[other])[rows]
        text = f"an entry for each box of {boxes!r}"
        yield other, Fault("misaligned", rows, text, lambda index: f"{counts[index]} for {expected[index]}"), ERROR
