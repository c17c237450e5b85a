"""Nested values as the text of a `json` feature, and back.

Whether a feature fits an array is only known once all its blocks have been seen. A block that was packed as arrays
is then turned into the text that its values would have given, so the result does not depend on where blocks are cut.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Column, offsets_of
from shardwright.blocks.values import LITERAL_TYPES, require_unicode
from shardwright.errors import DataError, context
from shardwright.schema import dtypes

_SCALARS = frozenset({str, int, float, bool, type(None)})
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


@dataclass(frozen=True, slots=True)
class JsonValue:
    """A value that was that of a `json` feature. A list or a dict stays one; a scalar may become an array."""

    value: Any


def dumps(value: Any, *, takes_arrays: bool = True) -> str:
    """Compact text, with keys in their order. Raises DataError for a value that it would not give back."""
    try:
        text = _ENCODER.encode(_plain(value, takes_arrays, 0))
    except ValueError as error:  # An integer of thousands of digits.
        raise DataError(f"expected a JSON value ({error})") from None
    require_unicode([text])
    return text


def _plain(value: Any, takes_arrays: bool, depth: int) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple | Mapping) and depth >= limits.NESTING:
        raise DataError(f"lists and dicts may nest {limits.NESTING} deep, and these go deeper")
    if isinstance(value, list | tuple):
        if _SCALARS.issuperset(map(type, value)):
            return value
        return [_plain(item, takes_arrays, depth + 1) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise DataError(f"expected text as the key of a JSON object, found {key!r}")
        return {key: _plain(item, takes_arrays, depth + 1) for key, item in value.items()}
    is_numpy = isinstance(value, np.generic) or (takes_arrays and isinstance(value, np.ndarray))
    if is_numpy and (value.dtype.kind in "OUT" or has_json_form(value.dtype.name)):
        return _plain(value.tolist(), takes_arrays, depth)
    if isinstance(value, str | int | float) and not isinstance(value, np.generic):
        return value
    raise DataError(f"expected lists, dicts, text and numbers, which JSON holds, found {type(value).__name__}")


def loads(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"expected JSON, found {text[:40]!r} ({error})") from None


def parse_in_place(record: dict[str, Any], names: Iterable[str]) -> None:
    """Turn the texts of a decoded record's `json` features into lists and dicts."""
    for name in names:
        if record[name] is not None:
            with context(f"feature {name!r}"):
                record[name] = loads(record[name])


def has_json_form(dtype: str | None) -> bool:
    """Whether JSON holds the elements of such an array. None is the dtype of an empty list."""
    return dtype in (None, "bool", "text", *dtypes.INTEGERS, *dtypes.FLOATS)


def json_column(values: Sequence[Any], errors: dict[int, str]) -> Column:
    """The column of a value or None for each row. One that JSON cannot hold gets an entry in `errors`."""
    texts, present = [], np.zeros(len(values), bool)
    for row, value in enumerate(values):
        if value is None:
            continue
        try:
            texts.append(dumps(value))
            present[row] = True
        except DataError as error:
            errors[row] = str(error)
    return replace(Column.strings(texts, "text", None if present.all() else present), given="json")


def as_json(column: Column, errors: dict[int, str]) -> Column:
    """Any column as that of a `json` feature. Text from a file or a shard is taken to be JSON already."""
    if column.given == "json" or (column.given is None and column.dtype == "text" and not column.shapes.shape[1]):
        return column
    if not has_json_form(column.dtype):
        errors.update(dict.fromkeys(column.rows.tolist(), f"expected a value that JSON holds, found {column.dtype}"))
        return json_column([None] * len(column), errors)
    values: list[Any] = [None] * len(column)
    for row, value in zip(column.rows.tolist(), _as_given(column), strict=True):
        values[row] = value
    return json_column(values, errors)


def _as_given(column: Column) -> Iterator[Any]:
    """The Python value of each present record."""
    is_numpy = isinstance(column.values, np.ndarray)
    flat = np.array(column.values.tolist() if is_numpy else column.values.to_pylist(), object)
    if column.literals is not None:
        for place in np.flatnonzero(column.literals).tolist():
            flat[place] = LITERAL_TYPES[column.literals[place]](flat[place])
    spans = pairwise(offsets_of(column.sizes).tolist())
    for (start, stop), shape in zip(spans, column.shapes.tolist(), strict=True):
        yield flat[start:stop].reshape(shape).tolist()


def explain_json_choice(name: str) -> str:
    """The sentence of the decision, for a feature that became JSON by default."""
    return f"The values of {name} fit no array, so each is kept whole, as JSON."
