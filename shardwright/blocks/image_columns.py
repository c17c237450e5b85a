"""A column of image files or pixel arrays, brought to its stored form."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from shardwright.blocks.columns import Column
from shardwright.blocks.coordinates import image_sizes
from shardwright.errors import DataError
from shardwright.format.dtypes import Array, numpy_dtype
from shardwright.format.feature import Feature
from shardwright.images.header import header_of
from shardwright.images.prepare import Recipe, from_file, from_pixels


def _by_record(column: Column) -> list[Any]:
    """Each present record's file, or its flat pixels."""
    if column.dtype == "bytes":
        return list(column.values.to_pylist())
    return np.split(column.values, np.cumsum(column.sizes)[:-1])


def given_sizes(column: Column, feature: Feature, recipe: Recipe) -> Array:
    """The width and height of each record's image as it is shown, before any resize; 0 where that is unknown."""
    sizes = image_sizes(column, feature)
    if column.dtype == "bytes" and not column.encoded:
        for row, data in zip(column.rows.tolist(), _by_record(column), strict=False):
            with suppress(DataError):
                header = header_of(data)
                sizes[row] = header.width, header.height
    if recipe.part is not None:
        sizes[:, 0] //= recipe.part[1]
    return sizes


def prepare_column(column: Column, feature: Feature, recipe: Recipe) -> tuple[Column, dict[int, str], Counter[str]]:
    """From files or pixel arrays: the stored column, why some rows are unusable, and what was changed."""
    is_files = column.dtype == "bytes"
    present = np.zeros(len(column), bool)
    stored, shapes = [], []
    reasons: dict[int, str] = {}
    notes: Counter[str] = Counter()
    for row, item, shape in zip(column.rows.tolist(), _by_record(column), column.shapes, strict=True):
        changes: list[str] = []
        try:
            if is_files:
                value, new_shape = from_file(item, feature, recipe, changes)
            else:
                image = np.atleast_3d(item.reshape(shape))
                value, new_shape = from_pixels(image, feature, recipe, changes, may_have_alpha=True)
        except DataError as error:
            reasons[row] = str(error)
            continue
        present[row] = True
        stored.append(value)
        shapes.append(new_shape)
        notes.update(changes)
    encoded = feature.encoding == "image"
    if encoded:
        values = Column.strings(stored, "bytes").values
    else:
        values = np.frombuffer(b"".join(stored), numpy_dtype(feature.dtype))
    return Column(values, np.array(shapes, np.int64).reshape(-1, 3), present, encoded), reasons, notes
