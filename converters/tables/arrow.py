"""Arrow's tables as blocks, whatever they were read from: structs become names, and lists become axes.

A schema may say more than its types do: Hugging Face's class names and images, and the extension types of pandas.

A fixed-shape tensor keeps its shape, a Period is the time at which it starts, and a ClassLabel's -1 is a gap. A decimal
is float64 up to 15 digits, and else text.
"""

import base64
import datetime
import decimal
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import limits
from shardwright.blocks.checks import element_fault
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, block_bytes, offsets_of
from shardwright.blocks.conform import note_faults
from shardwright.blocks.json_values import json_column
from shardwright.converters.source import Context
from shardwright.converters.tables.cells import without_cells
from shardwright.converters.tables.spooling import (
    TYPED_VALUES,
    Nesting,
    NumberedBlock,
    SpooledTable,
    SpoolTarget,
    TableBlock,
    WantedColumns,
    require_answers,
)
from shardwright.errors import DataError, listing, option
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

types = pa.types
_FLOAT64_DIGITS = 15  # Any decimal of up to this many digits prints back from a float64.
_INT64_DIGITS = 18
_NULL_LIST = -1
_UNLABELLED = -1
_SHORT_STRING_BYTES = 32
_UNNAMED_INDEX = "__index_level_0__"
# By the frequency of a pandas Period: the unit of its start, how many of those it has, and where period 0 starts.
_PERIODS = {
    **dict.fromkeys(("A-DEC", "Y-DEC"), ("M", 12, 0)),
    "Q-DEC": ("M", 3, 0),
    "M": ("M", 1, 0),
    "W-SUN": ("D", 7, -10),
    "D": ("D", 1, 0),
    **dict.fromkeys(("h", "H"), ("s", 3600, 0)),
    **dict.fromkeys(("min", "T"), ("s", 60, 0)),
    **{unit: (unit.lower(), 1, 0) for unit in ("S", "s", "ms", "us", "ns")},
}


def spool_frame(frame: Any, table: SpooledTable, wanted: WantedColumns, context: Context) -> None:
    """Fill in `table` from a pandas DataFrame, or anything that gives Arrow batches."""
    whole = _from_pandas(frame, wanted) if _is_pandas(frame) else pa.table(frame)
    describe_columns(table, whole.schema, wanted)
    require_answers([table], context.decisions)
    table.blocks = spool_batches(cut_batches(whole), table.target, wanted, table.classes, "index", 0)


def is_frame(value: object) -> bool:
    return _is_pandas(value) or hasattr(value, "__arrow_c_stream__")


def _is_pandas(value: object) -> bool:
    """Told without importing pandas."""
    return any(kind.__name__ == "DataFrame" and kind.__module__.startswith("pandas") for kind in type(value).__mro__)


def _from_pandas(frame: Any, wanted: WantedColumns) -> pa.Table:
    """An index is a column too, unless it is only unnamed row numbers."""
    series = []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or frame.index.nlevels > 1 or values.dtype.kind not in "iu":
            unnamed = "index" if frame.index.nlevels == 1 else f"level_{level}"
            if name is None or name not in frame.columns:
                series.append((_as_name(unnamed if name is None else name), values))
    series += [(_as_name(name), values) for name, values in frame.items()]
    names = [name for name, _ in series]
    if len(set(names)) < len(names):
        doubled = sorted({name for name in names if names.count(name) > 1})
        raise DataError(f"Two columns are named {listing(doubled)}. Rename one.")
    return pa.table({name: _as_array(name, values) for name, values in series if wanted.takes(name)})


def _as_name(name: object) -> str:
    """A column under several levels of names is named like a member of a struct."""
    if isinstance(name, tuple):
        return "/".join(str(part) for part in name if part != "")
    return str(name)


def _as_array(name: str, values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(
            f"Column {name!r} has values that cannot share a column ({error}). Give it one type, or choose the others "
            f"with {option('features')}. sw.Records(frame.to_dict('records')) takes cells that hold arrays of any rank."
        ) from error


def describe_columns(table: SpooledTable, schema: pa.Schema, wanted: WantedColumns) -> None:
    """Fill in what a schema says of its columns, and ask about the types that are not known."""
    table.unnamed = frozenset(schema.names) & {_UNNAMED_INDEX}
    try:
        described = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError, RecursionError):
        described = None
    for own, leaf, is_listed in _hub_leaves(described, "", False, 0):
        name = wanted.renamed.get(own, own)
        has_names = leaf["_type"] == "ClassLabel" and isinstance(leaf.get("names"), list) and leaf["names"]
        if has_names and name not in wanted.as_stored:
            table.classes[name] = _make_distinct(leaf["names"])
        elif leaf["_type"] == "Image" and not is_listed:
            table.images.append(name)
    for field in schema:
        extension = _extension(field)[0]
        kind = getattr(field.type, "storage_type", field.type)
        kind = kind.value_type if hasattr(kind, "value_field") else kind
        is_known = (
            extension in ("", "arrow.fixed_shape_tensor", "arrow.bool8") or _period(field) or "datasets." in extension
        )
        is_numbers = types.is_integer(kind) or types.is_floating(kind)
        if is_numbers and not is_known and wanted.takes(field.name) and field.name not in wanted.as_stored:
            dtype = pa.array([], kind).to_numpy().dtype.name
            answers = [Answer("the stored numbers will do", {"cast": {field.name: dtype}})]
            if others := [name for name in schema.names if name != field.name and wanted.columns is None]:
                answers.append(Answer("it is not needed", {"features": others}))
            table.decisions.ask(f"Column {field.name} has the type {extension}, whose meaning is not known.", *answers)


def _hub_leaves(node: Any, name: str, is_listed: bool, depth: int) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """Each column's name, its description, and whether it lies in a list."""
    if depth > limits.NESTING:
        return
    if isinstance(node, list) and node:
        yield from _hub_leaves(node[0], name, True, depth + 1)
    elif isinstance(node, dict) and not isinstance(node.get("_type"), str):
        for key, member in node.items():
            yield from _hub_leaves(member, f"{name}/{key}" if name else key, is_listed, depth + 1)
    elif isinstance(node, dict) and "feature" in node:
        yield from _hub_leaves(node["feature"], name, True, depth + 1)
    elif isinstance(node, dict):
        yield name, node, is_listed


def _make_distinct(names: Sequence[Any]) -> list[str]:
    """ImageNet has two classes named "crane". The second gets its id beside the name."""
    found: dict[str, None] = {}
    for index, given in enumerate(names):
        name = str(given).strip()
        while name in found or not name:
            name = f"{name} ({index})".lstrip()
        found[name] = None
    return list(found)


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """Its name and its parameters. Arrow knows a type only if the library that defines it has been imported."""
    if isinstance(field.type, pa.BaseExtensionType):
        return field.type.extension_name, getattr(field.type, "__arrow_ext_serialize__", bytes)()
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, metadata.get(b"ARROW:extension:metadata", b"")


def _period(field: pa.Field) -> tuple[str, int, int] | None:
    name, parameters = _extension(field)
    is_period = name == "pandas.period"
    return next((found for freq, found in _PERIODS.items() if is_period and f'"{freq}"'.encode() in parameters), None)


def _as_meant(field: pa.Field, array: pa.Array) -> pa.Array:
    """A period becomes the time at which it starts."""
    stored = array.storage if isinstance(array, pa.ExtensionArray) else array
    if period := _period(field):
        unit, length, start = period
        times = (stored.fill_null(0).to_numpy() * length + start).astype(f"datetime64[{unit}]")
        return pa.array(times.astype("datetime64[D]") if unit == "M" else times, mask=~_valid(stored))
    return stored.cast(pa.bool_()) if _extension(field)[0] == "arrow.bool8" else array


def _tensors(array: pa.Array) -> tuple[pa.Array, list[Array]]:
    """The elements of some tensors in C order, and the lengths of the lists that they make."""
    kind, values = array.type, array.storage.flatten()
    count, order = len(array) - array.null_count, list(kind.permutation or range(len(kind.shape)))
    if order != sorted(order):
        places = np.arange(len(values)).reshape(count, *kind.shape).transpose(0, *(axis + 1 for axis in order))
        values = values.take(places.ravel())
    shape = [kind.shape[axis] for axis in order]
    inner = [np.full(lists, size) for lists, size in zip(np.cumprod([count, *shape])[1:], shape[1:], strict=False)]
    return values, [np.where(_valid(array), shape[0], _NULL_LIST), *inner]


def cut_batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Of about a block's size."""
    step = max(1, block_bytes(table.num_columns) * len(table) // max(1, table.nbytes))
    for start in range(0, len(table), step):
        yield from table.slice(start, step).combine_chunks().to_batches()


def spool_batches(
    batches: Iterable[pa.RecordBatch],
    target: SpoolTarget,
    wanted: WantedColumns,
    classes: Mapping[str, Sequence[str]],
    noun: str,
    first: int,
) -> list[TableBlock]:
    """The columns of `classes` become labels. `noun` and `first` tell what the user calls the first row."""

    def blocks(row: int) -> Iterator[NumberedBlock]:
        for rows in (rows for batch in batches for rows in _cut_slices(batch)):
            block, nesting = block_of(rows, wanted)
            yield NumberedBlock(_with_class_names(block, classes), noun, np.arange(row, row + len(rows)), nesting)
            row += len(rows)

    return target.save(blocks(first), replace(wanted, labels=wanted.labels.union(classes)), TYPED_VALUES)


def block_of(table: pa.Table | pa.RecordBatch, wanted: WantedColumns) -> tuple[Block, Nesting]:
    flattener = _Flattener(wanted)
    columns: dict[str, Column] = {}
    for field, array in zip(table.schema, table.columns, strict=True):
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        for leaf, column in flattener.leaves(wanted.renamed.get(field.name, field.name), _as_meant(field, array), []):
            if leaf in columns:
                raise DataError(f"two columns have the name {leaf!r}.")
            columns[leaf] = column
    return Block(np.arange(len(table)), columns).without(flattener.reasons), flattener.nesting


def _with_class_names(block: Block, classes: Mapping[str, Sequence[str]]) -> Block:
    """The block with names in place of ids. An example with no label has the id -1, which becomes a gap."""
    columns = dict(block.columns)
    reasons: dict[int, str] = {}
    for name, names in classes.items():
        column = columns.get(name)
        if column is None or column.dtype not in dtypes.INTEGERS:
            continue
        if not column.shapes.shape[1]:
            column = without_cells(column, column.values == _UNLABELLED)
        is_known = (column.values >= 0) & (column.values < len(names))
        note_faults(reasons, name, element_fault("label", column, ~is_known, f"a class id below {len(names)}"))
        texts = pa.array(names, pa.large_string()).take(np.where(is_known, column.values, 0))
        columns[name] = replace(column, values=texts)
    return replace(block, columns=columns).without(reasons)


def _cut_slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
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
    """Takes nested arrays apart, and notes in `reasons` the rows that fit no array.

    `levels` always holds the lengths of the lists around an array, outermost first, with _NULL_LIST for a null.
    """

    def __init__(self, wanted: WantedColumns) -> None:
        self._wanted = wanted
        self.reasons: dict[int, str] = {}
        self.nesting = Nesting()

    def leaves(
        self, name: str, array: pa.Array, levels: list[Array], *, is_member: bool = False
    ) -> Iterator[tuple[str, Column]]:
        kind = array.type
        if not self._wanted.takes(name):
            return
        if name.count("/") > limits.NESTING or len(levels) > limits.RANK:
            raise DataError(
                f"column {name[:60]!r} nests deeper than the limit of {limits.NESTING} structs or {limits.RANK} lists."
            )
        if isinstance(kind, pa.FixedShapeTensorType):
            values, inner = _tensors(array)
            yield from self.leaves(name, values, levels + inner)
        elif isinstance(array, pa.ExtensionArray):
            yield from self.leaves(name, array.storage, levels)
        elif isinstance(array, pa.DictionaryArray):
            yield from self.leaves(name, array.dictionary_decode(), levels)
        elif name in self._wanted.as_json and not levels:
            yield name, self._json(name, array)
        elif types.is_nested(kind) and name in self._wanted.as_text and not levels:
            texts = [
                None if item is None else json.dumps(item, ensure_ascii=False, default=str) for item in array.tolist()
            ]
            yield from self.leaves(name, pa.array(texts, pa.large_string()), levels)
        elif types.is_struct(kind):
            self.nesting.objects.add(name)
            for member, child in zip(kind, array.flatten(), strict=True):
                yield from self.leaves(f"{name}/{member.name}", _as_meant(member, child), levels, is_member=True)
        elif types.is_map(kind):
            yield from self.leaves(name, array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), levels)
        elif hasattr(kind, "value_field"):
            self.nesting.lists.add(name)
            lengths = pc.list_value_length(array).fill_null(_NULL_LIST).to_numpy().astype(np.int64)
            yield from self.leaves(name, array.flatten(), [*levels, lengths])
        else:
            yield name, self._column(name, array, levels, is_member)

    def _json(self, name: str, array: pa.Array) -> Column:
        if _is_text(array.type):  # As other programs store JSON.
            return self._column(name, array, [], is_member=False)
        errors: dict[int, str] = {}
        column = json_column([_with_json_types(item) for item in array.to_pylist()], errors)
        self.reasons = {row: f"feature {name!r}: {error}" for row, error in errors.items()} | self.reasons
        return column

    def _column(self, name: str, array: pa.Array, levels: list[Array], is_member: bool) -> Column:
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
                rows, valid = np.repeat(owners, counts), _valid(array)
                unfit[rows[~valid]] = True
                if is_member:  # A member that no object of a list has is missing, and no fault.
                    is_missing = unfit & (np.bincount(rows[valid], minlength=len(present)) == 0)
                    present, unfit = present & ~is_missing, unfit & ~is_missing
            self._reject(name, unfit)
            present &= ~unfit
        is_whole = present.all()
        if not is_whole:
            array = array.filter(np.repeat(present[owners], counts))
        values = _values(name, array, name in self._wanted.as_text or name in self._wanted.mixed)
        return Column(values, shapes[present], None if is_whole else present)

    def _reject(self, name: str, unfit: Array) -> None:
        for row in np.flatnonzero(unfit).tolist():
            self.nesting.misfits.add(name)
            self.reasons.setdefault(row, f"feature {name!r}: expected a rectangular list with no null inside")


def _with_json_types(value: Any) -> Any:
    """JSON has no times, decimals or bytes, so those become text."""
    if isinstance(value, dict):
        return {key: _with_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_json_types, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value) if isinstance(value, decimal.Decimal | datetime.timedelta) else value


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
