"""A record's boxes and points as HTML, which the page's style sheet lays over its picture."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

import numpy as np

from shardwright.blocks.coordinates import beside
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.kinds import BOX_COLUMNS

_MOST_BOXES, _MOST_POINTS = 100, 500  # Of one feature in one record.
_GOLDEN_ANGLE = 137.5  # Hues this far apart stay distinct for many classes.
_NEAR_THE_TOP = 0.1


def has_marks(schema: Mapping[str, Feature]) -> bool:
    return any(feature.traits.coordinates for feature in schema.values())


def marks(record: Mapping[str, Any], schema: Mapping[str, Feature], size: tuple[int, int]) -> str:
    """`size` is the width and height of the image in whose pixels they are."""
    parts: list[str] = []
    for name, feature in schema.items():
        if feature.traits.coordinates is None or record[name] is None:
            continue
        if feature.traits.coordinates == "box":
            boxes = record[name].reshape(-1, BOX_COLUMNS)
            parts += _boxes(boxes / np.tile(size, 2), *_labels(name, len(boxes), record, schema))
        else:
            parts += _points(record[name].reshape(-1, feature.shape[-1]), size)
    return "".join(parts)


def _labels(
    boxes: str, count: int, record: Mapping[str, Any], schema: Mapping[str, Feature]
) -> tuple[list[int], tuple[str, ...]]:
    """The class id of each box and the names of the classes, by the first label that has one for each."""
    for name, feature in schema.items():
        is_alike = len(feature.shape) == len(schema[boxes].shape) - 1 and np.size(record[name]) == count
        if feature.traits.names_classes and beside(boxes, name) and record[name] is not None and is_alike:
            return np.ravel(record[name]).tolist(), feature.classes or ()
    return [0] * count, ()


def _boxes(shares: Array, labels: list[int], classes: tuple[str, ...]) -> Iterator[str]:
    for box, label in zip(shares[:_MOST_BOXES], labels, strict=False):
        if not np.isfinite(box).all():
            continue
        left, top, right, bottom = box.tolist()
        place = f"left:{left:.2%};top:{top:.2%};width:{right - left:.2%};height:{bottom - top:.2%}"
        text = ""
        if 0 <= label < len(classes):
            text = f'<span class="{"within" if top < _NEAR_THE_TOP else "above"}">{escape(classes[label])}</span>'
        yield f'<span class="box" style="{place};--hue:{label * _GOLDEN_ANGLE % 360:.0f}">{text}</span>'


def _points(points: Array, size: tuple[int, int]) -> Iterator[str]:
    is_shown = np.isfinite(points).all(axis=1) & (points[:, 2:] != 0).all(axis=1)
    for left, top in (points[is_shown, :2][:_MOST_POINTS] / size).tolist():
        yield f'<span class="point" style="left:{left:.2%};top:{top:.2%}"></span>'
