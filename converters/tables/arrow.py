"""Arrow tables as blocks: structs become names, lists become axes."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import limits
from shardwright.blocks.columns import Block, Column
from shardwright.converters.tables.units import Unit
from shardwright.errors import DataError
from shardwright.format.dtypes import Array

types = pa.types
_EXACT_DIGITS = 15  # Any decimal of up to this many digits prints back from a float64.


def block_of(table: pa.Table | pa.RecordBatch, unit: Unit) -> Block:
    columns: dict[str, Column] = {}
    reasons: dict[int, str] = {}
    for name, array in zip(table.column_names, table.columns, strict=True):
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        for leaf, column in _leaves(name, array, [], unit, reasons):
            if leaf in columns:
                raise DataError(f"two columns have the name {leaf!r}.")
            columns[leaf] = column
    return Block(np.arange(len(table)), columns).without(reasons)


def _valid(array: pa.Array) -> Array:
    valid: Array = array.is_valid().to_numpy(zero_copy_only=False)
    return valid


def _leaves(
    name: str, array: pa.Array, levels: list[Array], unit: Unit, reasons: dict[int, str]
) -> Iterator[tuple[str, Column]]:
    """`levels` holds the lengths of the lists around `array`, outermost first, with -1 for a null."""
    kind = array.type
    if not unit.wants(name):
        return
    if name.count("/") > limits.NESTING or len(levels) > limits.RANK:
        raise DataError(
            f"column {name[:60]!r} nests deeper than the limit of {limits.NESTING} structs or {limits.RANK} lists."
        )
    if isinstance(kind, pa.FixedShapeTensorType) and not kind.permutation and not array.null_count:
        sizes = np.cumprod([len(array), *kind.shape])
        inner = [np.full(count, size) for count, size in zip(sizes, kind.shape, strict=False)]
        yield from _leaves(name, array.storage.flatten(), levels + inner, unit, reasons)
    elif isinstance(array, pa.ExtensionArray | pa.DictionaryArray):
        yield from _leaves(
            name, array.storage if hasattr(array, "storage") else array.dictionary_decode(), levels, unit, reasons
        )
    elif types.is_nested(kind) and name in unit.as_text and not levels:
        texts = [
            None if value is None else json.dumps(value, ensure_ascii=False, default=str) for value in array.to_pylist()
        ]
        yield from _leaves(name, pa.array(texts, pa.large_string()), levels, unit, reasons)
    elif types.is_struct(kind):
        for member, child in zip(kind, array.flatten(), strict=True):
            yield from _leaves(f"{name}/{member.name}", child, levels, unit, reasons)
    elif types.is_map(kind):
        yield from _leaves(
            name, array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), levels, unit, reasons
        )
    elif hasattr(kind, "value_field"):
        lengths = pc.list_value_length(array).fill_null(-1).to_numpy().astype(np.int64)
        yield from _leaves(name, array.flatten(), [*levels, lengths], unit, reasons)
    else:
        yield name, _column(name, array, levels, unit, reasons)


def _column(name: str, array: pa.Array, levels: list[Array], unit: Unit, reasons: dict[int, str]) -> Column:
    present = levels[0] >= 0 if levels else _valid(array)
    shapes = np.zeros((len(present), len(levels)), np.int64)
    owners, unfit = np.arange(len(present)), np.zeros(len(present), bool)
    for axis, lengths in enumerate(levels):
        shapes[owners, axis] = lengths
        if axis:
            unfit[owners[(lengths < 0) | (lengths != shapes[owners, axis])]] = True
        owners = np.repeat(owners, np.maximum(lengths, 0))
    if levels:
        unfit[owners[~_valid(array)]] = True
        for row in np.flatnonzero(unfit).tolist():
            column = name.partition("/")[0]
            reasons.setdefault(
                row,
                f"feature {name!r}: expected a rectangular list with no null inside (--cast {column}=text "
                "stores it as JSON)",
            )
        present &= ~unfit
    array = array.filter(present[owners]) if not present.all() else array
    return Column(_values(name, array, name in unit.as_text), shapes[present], None if present.all() else present)


def _values(name: str, array: pa.Array, as_text: bool) -> object:
    kind = array.type
    if types.is_null(kind):
        return pa.nulls(0)
    if (
        types.is_binary(kind)
        or types.is_large_binary(kind)
        or types.is_fixed_size_binary(kind)
        or types.is_binary_view(kind)
    ):
        return array.cast(pa.large_binary())
    if types.is_decimal(kind):
        text = array.cast(pa.large_string())
        if as_text or kind.precision > (18 if kind.scale == 0 else _EXACT_DIGITS):
            return text
        return text.cast(pa.int64() if kind.scale == 0 else pa.float64()).to_numpy()
    if as_text or types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return array.cast(pa.large_string())
    if types.is_time(kind):
        return (
            array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
            .to_numpy()
            .astype(f"timedelta64[{kind.unit}]")
        )
    if types.is_interval(kind) or not types.is_primitive(kind):
        raise DataError(
            f"column {name!r} has the type {kind}, which cannot be stored. Choose the others with --feature."
        )
    return array.to_numpy(zero_copy_only=False)
