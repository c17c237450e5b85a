"""Dicts of Python and NumPy values to blocks of columns, with nothing changed on the way."""

import datetime
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.casting import can_cast, cast_numbers, prints_back
from shardwright.blocks.checks import value_text
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column
from shardwright.blocks.inference import Observation, merge_observations
from shardwright.blocks.labels import UNKNOWN, ClassIds
from shardwright.errors import DataError, listing
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.names import flatten

_SCALARS = {bool: "bool", int: "int64", float: "float64", str: "text", bytes: "bytes"}
_BLOCK_VALUES = 200_000
Typed = tuple[str | None, Array]


def batched(records: Iterable[Any]) -> Iterator[list[Any]]:
    """Lists of a few megabytes of flat, copied records. A generator may reuse its buffers."""
    batch: list[Any] = []
    size = values = 0
    for record in records:
        try:
            if isinstance(record, DataError):  # A source's way to reject a record that it cannot read.
                raise record
            if not isinstance(record, Mapping):
                raise DataError(f"expected a dict of features, found {type(record).__name__}")
            flat = flatten(record)
        except DataError as error:
            batch.append(error)
            continue
        for name, value in flat.items():
            if type(value) in _SCALARS:
                size += sys.getsizeof(value)
            else:
                flat[name], taken = _snapshot(value)
                size += taken
        batch.append(flat)
        values += len(flat) + 1
        if size >= BLOCK_BYTES or values >= _BLOCK_VALUES:
            yield batch
            batch, size, values = [], 0, 0
    if batch:
        yield batch


def _snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    if isinstance(value, list | tuple) and depth <= limits.RANK:
        if all(type(item) in _SCALARS for item in value):
            return list(value), sum(map(sys.getsizeof, value))
        parts = [_snapshot(item, depth + 1) for item in value]
        return [item for item, _ in parts], sum(size for _, size in parts)
    if isinstance(value, bytearray | memoryview):
        return bytes(value), len(value)
    if isinstance(value, np.ndarray):
        return value.copy(), value.nbytes + 100
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        if isinstance(value, np.generic):
            return value, sys.getsizeof(value)
        return _snapshot(np.asarray(value))
    return value, 32


def _typed(value: Any) -> Typed:
    """A value's dtype and array. The dtype is None for an empty list."""
    if np.ma.is_masked(value):
        raise DataError("expected a whole value, found a masked array with gaps (fill them first)")
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str | bytes):
        array = np.asarray(value)
        if array.dtype.kind in "SUT":
            return "bytes" if array.dtype.kind == "S" else "text", array.astype(object)
        if array.dtype != object:
            if not dtypes.is_supported(array.dtype.name):
                raise DataError(f"found {array.dtype}, which TensorFlow has no type for (convert it first)")
            return array.dtype.name, array.astype(array.dtype.newbyteorder("="), copy=False)
    elif isinstance(value, list) and all(isinstance(item, np.ndarray | np.number) for item in value):
        forms = {(item.dtype, item.shape) for item in value}
        if len(forms) == 1:
            return _typed(np.stack(value))
    try:
        items = np.array(value, object)
    except ValueError:
        raise DataError("expected a rectangular array, found nested lists of unequal length") from None
    return _from_objects(items)


def _from_objects(items: Array) -> Typed:
    kinds = set(map(type, items.flat))

    def all_are(*types: type) -> bool:
        return all(issubclass(kind, types) for kind in kinds)

    if not kinds:
        return None, items
    if all_are(str):
        try:
            "".join(items.flat).encode()
        except UnicodeEncodeError:
            raise DataError("expected text, found a string with a lone surrogate") from None
        return "text", items
    if all_are(bytes):
        return "bytes", items
    if all_are(bool, np.bool_):
        return "bool", items.astype(bool)
    if all_are(int, np.integer):
        low, high = int(items.min()), int(items.max())
        if low < -(1 << 63) or high >= 1 << (63 if low < 0 else 64):
            raise DataError(f"expected integers of 64 bits, found {value_text(max(low, high, key=abs))}")
        return _typed(items.astype(np.int64 if high < 1 << 63 else np.uint64))
    if all_are(int, float, complex, np.number):
        for item in items.flat if not all_are(float) else ():
            if isinstance(item, int | np.integer) and (abs(int(item)) >> 1023 or int(float(item)) != item):
                raise DataError(f"found the integer {value_text(item)} among floats, which cannot hold it")
        return _typed(items.astype(np.float64 if all_are(int, float, np.integer, np.floating) else np.complex128))
    if all_are(datetime.date):
        if kinds == {datetime.date}:
            return _typed(items.astype("datetime64[D]"))
        return _typed(np.array([_instant(item) for item in items.flat]).reshape(items.shape))
    if all_are(datetime.timedelta):
        return _typed(items.astype("timedelta64[us]"))
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        raise DataError("expected a rectangular array, found nested lists of unequal length")
    found = listing(sorted(kind.__name__ for kind in kinds))
    raise DataError(f"expected numbers, text, bytes or an array of one of these, found {found}")


def _instant(moment: Any) -> np.datetime64:
    if hasattr(moment, "to_datetime64"):  # A pandas Timestamp has nanoseconds.
        return np.datetime64(moment.to_datetime64())
    if getattr(moment, "tzinfo", None):
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(moment, "us")


class Packer:
    """Turns batches of flat records into blocks.

    `declared` features are taken at their word, and with `closed` no other name is allowed. For any other
    feature, the first value sets the family and the rank, and a later one that differs is rejected.
    """

    def __init__(self, declared: Mapping[str, Feature] | None = None, *, closed: bool = False) -> None:
        self._declared = declared or {}
        self._closed = closed
        self._class_ids = {
            name: ClassIds(feature.classes) for name, feature in self._declared.items() if feature.classes
        }
        self._first: dict[str, tuple[str, int]] = {}

    def pack(self, records: Sequence[Any], start: int) -> Block:
        reasons = {row: str(record) for row, record in enumerate(records) if isinstance(record, DataError)}
        flat: list[dict[str, Any]] = [{} if row in reasons else record for row, record in enumerate(records)]
        names = dict.fromkeys(name for record in flat for name in record)
        if len(names.keys() | self._first.keys()) > limits.FEATURES:
            raise DataError(f"The records have over {limits.FEATURES:,} features, which is the limit.")
        columns = {}
        for name in names:
            values = {row: value for row, record in enumerate(flat) if (value := record.get(name)) is not None}
            errors: dict[int, str] = {}
            if self._closed and name not in self._declared:
                errors = dict.fromkeys(values, f"expected only {listing(list(self._declared))}, found this too")
            else:
                column = self._column(name, values, errors)
                present = np.zeros(len(flat), bool)
                present[[row for row in values if row not in errors]] = True
                columns[name] = replace(column, present=None if present.all() else present)
            for row, error in errors.items():
                reasons.setdefault(row, f"feature {name!r}: {error}")
        return Block(np.arange(start, start + len(flat)), columns).without(reasons)

    def _column(self, name: str, values: dict[int, Any], errors: dict[int, str]) -> Column:
        """The values that can share a column. Any other gets an entry in `errors`."""
        kinds = set(map(type, values.values()))
        if len(kinds) == 1 and issubclass(next(iter(kinds)), (*_SCALARS, np.number, np.bool_)):
            try:  # All at once, if none is at fault.
                items = list(values.values())
                dtype, array = _typed(np.array(items) if isinstance(items[0], np.number) else items)
                dtype, array = self._fitted(name, (dtype, array), 0, float in kinds)
                return Column.strings(array, dtype) if dtype in dtypes.STRINGS else Column.dense(array)
            except DataError:
                pass
        typed = {}
        for row, value in values.items():
            try:
                dtype, array = _typed(value)
                typed[row] = self._fitted(
                    name, (dtype, array), array.ndim, not isinstance(value, np.ndarray | np.generic)
                )
            except DataError as error:
                errors[row] = str(error)
        return _joined(typed, errors)

    def _fitted(self, name: str, value: Typed, rank: int, is_literal: bool) -> Typed:
        dtype, array = value
        feature = self._declared.get(name)
        if dtype is None:
            return value
        if feature is None:
            wanted, wanted_rank = self._first.setdefault(name, (dtype, rank))
            fits = dtypes.family(wanted) == dtypes.family(dtype)
            expected = f"{_described(wanted, wanted_rank)}, as in the records before it"
        elif feature.is_image:
            return value if dtype == "bytes" else (dtype, np.atleast_3d(array) if rank == 2 else array)
        else:
            wanted_rank, expected = len(feature.shape), feature.describe()
            fits = can_cast(dtype, feature.dtype) or (dtype == "text" and feature.traits.names_classes)
        if not fits or rank != wanted_rank:
            shown = f"{dtype}{list(array.shape)}" if rank else f"{dtype} {value_text(array.flat[0])}"
            raise DataError(f"expected {expected}, found {shown}")
        if feature is not None and feature.classes and dtype == "text":
            # Records may mix names and ids, which could not share a column, so this cannot be left to `conform`.
            ids = self._class_ids[name].of(Column.strings(array.ravel(), "text").values).reshape(array.shape)
            if (ids == UNKNOWN).any():
                raise DataError(f"expected {self._class_ids[name].expected}, found {array[ids == UNKNOWN][0]!r}")
            return "int64", ids
        if feature is not None and is_literal and (dtype, feature.dtype) == ("float64", "float32"):
            # Python has no float32, so a typed 0.1 stands for the float32 that prints as 0.1.
            narrow, changed = cast_numbers(array, "float32")
            if (~changed.ravel() | prints_back(array.ravel())).all():
                return "float32", narrow
        return value


def _described(dtype: str, rank: int) -> str:
    return f"{dtype} with {rank} {'axis' if rank == 1 else 'axes'}" if rank else f"a single {dtype} value"


def _joined(typed: dict[int, Typed], errors: dict[int, str]) -> Column:
    known = [(dtype, array.ndim) for dtype, array in typed.values() if dtype is not None]
    first, rank = known[0] if known else (None, max((array.ndim for _, array in typed.values()), default=0))
    kin = {dtype for dtype, _ in known if first and (dtype == first or _can_share(dtype, first))}
    common = functools.reduce(dtypes.promote, sorted(kin)) if kin else None
    parts, shapes = [], []
    for row, (dtype, array) in typed.items():
        if dtype is None and rank and (array.ndim == rank or array.shape == (0,)):
            shapes.append(array.shape if array.ndim == rank else (0,) * rank)
            continue
        if common is None or dtype not in kin or array.ndim != rank:
            errors[row] = f"expected {_described(first or '', rank)}, found {dtype or 'a list'}{list(array.shape)}"
            continue
        if dtype != common:
            cast, changed = cast_numbers(array, common)
            if changed.any():
                errors[row] = f"expected a value that {common} holds exactly, found {array[changed].flat[0]}"
                continue
            array = cast
        parts.append(array.reshape(-1))
        shapes.append(array.shape)
    table = np.array(shapes, np.int64).reshape(len(shapes), rank)
    if common is None or not parts:
        return Column(Column.absent(0).values, table)
    values = np.concatenate(parts)
    return Column(Column.strings(values, common).values if common in dtypes.STRINGS else values, table)


def _can_share(first: str, second: str) -> bool:
    return first not in dtypes.STRINGS and second not in dtypes.STRINGS and can_cast(first, second)


def infer_features(records: Iterable[Mapping[str, Any]]) -> dict[str, Feature]:
    packer, count = Packer(), 0
    seen: dict[str, Observation] = {}
    for batch in batched(records):
        block = packer.pack(batch, count)
        if block.rejects:
            raise DataError(f"record {block.rejects[0].position}: {block.rejects[0].reason}.")
        seen = merge_observations([seen, {name: Observation.of(column) for name, column in block.columns.items()}])
        count += len(batch)
    if not seen:
        raise DataError("A schema cannot be inferred from no values.")
    return {name: summary.feature(count) for name, summary in seen.items()}
