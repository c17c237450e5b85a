"""Arrow tables as blocks: structs become names, lists become axes."""

import itertools
import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, offsets_of
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, option
from shardwright.format.dtypes import Array

types = pa.types
_FLOAT64_DIGITS = 15  # Any decimal of up to this many digits prints back from a float64.
_INT64_DIGITS = 18
_NULL_LIST = -1
_SHORT_STRING_BYTES = 32


def block_of(table: pa.Table | pa.RecordBatch, wanted: Wanted) -> Block:
    flattener = _Flattener(wanted)
    columns: dict[str, Column] = {}
    for name, array in zip(table.column_names, table.columns, strict=True):
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        for leaf, column in flattener.leaves(name, array, []):
            if leaf in columns:
                raise DataError(f"two columns have the name {leaf!r}.")
            columns[leaf] = column
    return Block(np.arange(len(table)), columns).without(flattener.reasons)


def in_slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch, cut so that no slice grows far beyond a block's size when its dictionaries are spelled out."""
    sizes = [own for own in map(_spelled_bytes, batch.columns) if own is not None]
    blocks = np.cumsum(np.sum(sizes, axis=0)) // BLOCK_BYTES
    starts = np.flatnonzero(np.diff(blocks)) + 1
    for start, stop in itertools.pairwise([0, *starts.tolist(), len(batch)]):
        yield batch.slice(start, stop - start)


def _spelled_bytes(array: pa.Array) -> Array | None:
    """What each row takes from dictionaries of long strings, at any depth. None if the array has no such dictionary."""
    kind, sizes = array.type, None
    if types.is_dictionary(kind) and is_strings(kind.value_type) and len(array.dictionary):
        lengths = pc.binary_length(array.dictionary.cast(pa.large_binary()))
        if (pc.max(lengths).as_py() or 0) > _SHORT_STRING_BYTES:
            sizes = lengths.take(array.indices).fill_null(0).to_numpy()
    elif types.is_struct(kind):
        members = [own for own in map(_spelled_bytes, array.flatten()) if own is not None]
        sizes = np.sum(members, axis=0) if members else None
    elif hasattr(kind, "value_field") and (items := _spelled_bytes(array.flatten())) is not None:
        counts = pc.list_value_length(array).fill_null(0).to_numpy()
        sizes = np.diff(offsets_of(items)[offsets_of(counts)])
    return sizes


def is_strings(kind: pa.DataType) -> bool:
    return _is_text(kind) or _is_binary(kind)


def _is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_binary(kind: pa.DataType) -> bool:
    checks = (types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view)
    return any(check(kind) for check in checks)


def _valid(array: pa.Array) -> Array:
    valid: Array = array.is_valid().to_numpy(zero_copy_only=False)
    return valid


class _Flattener:
    """Takes nested arrays apart, and notes in `reasons` the rows that have no rectangular form.

    `levels` always holds the lengths of the lists around an array, outermost first, with _NULL_LIST for a null.
    """

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self.reasons: dict[int, str] = {}

    def leaves(self, name: str, array: pa.Array, levels: list[Array]) -> Iterator[tuple[str, Column]]:
        kind = array.type
        if not self._wanted.takes(name):
            return
        if name.count("/") > limits.NESTING or len(levels) > limits.RANK:
            raise DataError(
                f"column {name[:60]!r} nests deeper than the limit of {limits.NESTING} structs or {limits.RANK} lists."
            )
        if isinstance(kind, pa.FixedShapeTensorType) and not kind.permutation and not array.null_count:
            counts = np.cumprod([len(array), *kind.shape])
            inner = [np.full(count, size) for count, size in zip(counts, kind.shape, strict=False)]
            yield from self.leaves(name, array.storage.flatten(), levels + inner)
        elif isinstance(array, pa.ExtensionArray):
            yield from self.leaves(name, array.storage, levels)
        elif isinstance(array, pa.DictionaryArray):
            yield from self.leaves(name, array.dictionary_decode(), levels)
        elif types.is_nested(kind) and name in self._wanted.as_text and not levels:
            yield from self.leaves(name, _as_json(array), levels)
        elif types.is_struct(kind):
            for member, child in zip(kind, array.flatten(), strict=True):
                yield from self.leaves(f"{name}/{member.name}", child, levels)
        elif types.is_map(kind):
            yield from self.leaves(name, array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), levels)
        elif hasattr(kind, "value_field"):
            lengths = pc.list_value_length(array).fill_null(_NULL_LIST).to_numpy().astype(np.int64)
            yield from self.leaves(name, array.flatten(), [*levels, lengths])
        else:
            yield name, self._column(name, array, levels)

    def _column(self, name: str, array: pa.Array, levels: list[Array]) -> Column:
        present = levels[0] != _NULL_LIST if levels else _valid(array)
        shapes = np.zeros((len(present), len(levels)), np.int64)
        owners = np.arange(len(present))  # The row of each list of a level.
        unfit = np.zeros(len(present), bool)
        for axis, lengths in enumerate(levels):
            if axis:
                owners = np.repeat(owners, np.maximum(levels[axis - 1], 0))
            shapes[owners, axis] = lengths
            if axis:
                unfit[owners[(lengths == _NULL_LIST) | (lengths != shapes[owners, axis])]] = True
        counts = np.maximum(levels[-1], 0) if levels else 1  # The values of each of `owners`.
        if levels:
            if array.null_count:
                unfit[np.repeat(owners, counts)[~_valid(array)]] = True
            self._reject(name, unfit)
            present &= ~unfit
        is_whole = present.all()
        if not is_whole:
            array = array.filter(np.repeat(present[owners], counts))
        values = _values(name, array, name in self._wanted.as_text)
        return Column(values, shapes[present], None if is_whole else present)

    def _reject(self, name: str, unfit: Array) -> None:
        as_json = option("cast", {name.partition("/")[0]: "text"})
        reason = f"feature {name!r}: expected a rectangular list with no null inside ({as_json} stores it as JSON)"
        for row in np.flatnonzero(unfit).tolist():
            self.reasons.setdefault(row, reason)


def _as_json(array: pa.Array) -> pa.Array:
    texts = [None if item is None else json.dumps(item, ensure_ascii=False, default=str) for item in array.to_pylist()]
    return pa.array(texts, pa.large_string())


def _values(name: str, array: pa.Array, as_text: bool) -> object:
    kind = array.type
    if types.is_null(kind):
        return pa.nulls(0)
    if _is_binary(kind):
        return array.cast(pa.large_binary())
    if as_text or _is_text(kind):
        return array.cast(pa.large_string())
    if types.is_decimal(kind):
        return _decimals(array)
    if types.is_time(kind):
        counts = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return counts.to_numpy().astype(f"timedelta64[{kind.unit}]")
    if types.is_interval(kind) or not types.is_primitive(kind):
        raise DataError(
            f"column {name!r} has the type {kind}, which cannot be stored. Choose the others with {option('features')}."
        )
    return array.to_numpy(zero_copy_only=False)


def _decimals(array: pa.Array) -> object:
    """Numbers where every value of the type has one, else text."""
    text = array.cast(pa.large_string())
    number, digits = pa.float64(), _FLOAT64_DIGITS
    if array.type.scale == 0:
        number, digits = pa.int64(), _INT64_DIGITS
    return text.cast(number).to_numpy() if array.type.precision <= digits else text
