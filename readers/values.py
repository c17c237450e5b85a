"""A decoded column as one value for each record, just as a look-up of that record gives it."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardwright.blocks import json_values
from shardwright.blocks.columns import Column, offsets_of
from shardwright.errors import DataError
from shardwright.images.pixels import stored_pixels
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature


class BadValue(DataError):
    """The value at `row` of a column cannot be used."""

    def __init__(self, cause: str, row: int = 0) -> None:
        super().__init__(cause)
        self.row = row


def elements(column: Column) -> Array:
    """The flat values as an array that may be written to. Strings are Python objects."""
    if isinstance(column.values, np.ndarray):
        return np.require(column.values, requirements=["WRITEABLE", "ALIGNED"])
    strings = np.empty(len(column.values), object)
    strings[:] = column.values.to_pylist()  # Arrow's `to_numpy` would import pandas, which takes a second.
    return strings


def values_of(column: Column, feature: Feature, *, parse_json: bool = False) -> list[Any]:
    """NumPy values, `str` and `bytes`, with None for a gap. JSON is text, as in batches, unless `parse_json`."""
    values = iterate_values(column, feature)
    if parse_json and feature.traits.holds_json:
        return [None if text is None else _parse_json(text, row) for row, text in enumerate(values)]
    return list(values)


def iterate_values(column: Column, feature: Feature) -> Iterator[Any]:
    """The same values, with JSON as text. An image is decoded only as it is taken."""
    found = iter(_present_values(column, feature))
    if column.present is None:
        return found
    return (next(found) if is_present else None for is_present in column.present.tolist())


def _present_values(column: Column, feature: Feature) -> Iterable[Any]:
    if column.encoded:
        return (picture(column, index, feature) for index in range(len(column.shapes)))
    flat, shape = elements(column), column.uniform
    if shape is not None:
        return list(flat.reshape(len(column.shapes), *shape))
    pieces = np.split(flat, offsets_of(column.sizes)[1:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, column.shapes.tolist(), strict=False)]


def _parse_json(text: str, row: int) -> Any:
    try:
        return json_values.loads(text)
    except DataError as error:
        raise BadValue(str(error), row) from None


def picture(column: Column, index: int, feature: Feature, out: Array | None = None) -> Array:
    """The pixels of one of a column's image files. `out` has their shape."""
    try:
        return stored_pixels(column.values[index].as_py(), feature, out)
    except DataError as error:
        raise BadValue(str(error), int(column.rows[index])) from None
