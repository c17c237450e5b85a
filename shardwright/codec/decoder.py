"""The lists of Examples back to values, by a schema: a block to columns, or one record to a dict.

For a block, nothing raises for a bad record. Each step adds a fault for the rows that it cannot use, and goes on with
the others, so that validation can report them all, and a reader can name the first.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.checks import Fault, as_text, cast_numbers, check_presence, check_shapes, element_fault
from shardwright.blocks.columns import Column, binary_parts, offsets_of, same_shapes
from shardwright.codec import core, foreign
from shardwright.codec.lists import (
    BYTES,
    FLOAT,
    FLOAT_BYTES,
    INT64,
    KIND_NAMES,
    NO_VALUE,
    UNSET,
    FeatureEntries,
    Lists,
    ValueList,
    split_record,
    unpack_integers,
)
from shardwright.errors import DataError
from shardwright.images import pixels
from shardwright.images.header import Header
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import SHAPE, Feature, shape_text

KIND_OF_ENCODING = {"int64_list": INT64, "float_list": FLOAT, "bytes_list": BYTES, "raw": BYTES, "image": BYTES}
ONE_STRING = ("raw", "image")  # The encodings that keep a whole value in one string.
_FLOAT32 = np.dtype("<f4")
# Given a row, its image file and that file's header, it raises DataError if the image is unusable.
ImageCheck = Callable[[int, bytes, Header], None]


def empty_is_missing(feature: Feature) -> bool:
    """Other writers mark a gap with an empty list, where that cannot be a value, or nothing else tells it from one."""
    if feature.encoding in ONE_STRING or (not feature.variable_axes and feature.fixed_size > 0):
        return True
    return feature.optional and not feature.stored_shape  # TensorFlow's parser sees no difference.


def decode_columns(lists: Lists, features: Mapping[str, Feature]) -> tuple[dict[str, Column], dict[int, str]]:
    """The column of each feature, and what is wrong with some rows, among which is the first bad one."""
    causes = {row: str(error) for row, error in lists.errors.items()}
    columns = {}
    for name, feature in features.items():
        columns[name], faults = decode_column(lists, name, feature)
        for fault in faults:
            causes.setdefault(int(fault.rows[0]), f"feature {name!r}: {fault.text(0)}")
    return columns, causes


def decode_column(
    lists: Lists, name: str, feature: Feature, check_image: ImageCheck | None = None
) -> tuple[Column, list[Fault]]:
    """The column, and what is wrong with its stored form. What it holds for a row with a fault means nothing.

    Images stay encoded. Their headers give their shapes, and only a `check_image` looks further.
    """
    faults: list[Fault] = []
    if feature.is_foreign:
        column = _decode_foreign(lists, name, feature, faults)
        return column, [*faults, *_check_largest(column, feature)]
    entries = _select_entries(lists, feature.stored_as or name, feature, faults)
    if feature.encoding == "image":
        column = _decode_images(lists, entries, feature, check_image, faults)
    else:
        column = _cast_values(_read_values(lists, entries, name, feature, faults), feature, faults)
    faults += _check_largest(column, feature)
    return column, faults


def remove_step_padding(lists: Lists, name: str, feature: Feature, column: Column) -> Column:
    """The values that a column's records really hold, where its feature pads steps of unequal length."""
    if feature.encoding != "feature_list" or feature.variable_axes == 1:
        return column
    values = [foreign.step_values(partial(lists.list_at, row), name, feature) for row in column.rows.tolist()]
    return _join_values(values, feature.dtype, 1, column.present)


def _decode_foreign(lists: Lists, name: str, feature: Feature, faults: list[Fault]) -> Column:
    """A record at a time. A few stored bytes can stand for a large value, so the block's total is bounded."""
    values, rows, unusable, missing = [], [], {}, {}
    room = limits.RECORD_BYTES + np.int64().itemsize * len(lists.data)
    for row in sorted(set(range(lists.count)) - lists.errors.keys()):
        try:
            if room < 0:
                raise DataError("records that expand beyond the limit for a record, with those before them")
            value = foreign.decode_value(partial(lists.list_at, row), name, feature)
        except DataError as error:
            unusable[row] = str(error)
            continue
        if value is not None:
            values.append(value)
            rows.append(row)
            room -= value.nbytes
        elif not feature.optional:
            missing[row] = "no value"
    for code, found in (("encoding", unusable), ("missing", missing)):
        if found:
            faults.append(Fault.of_rows(code, feature.describe(), found))
    return _join_values(values, feature.dtype, len(feature.shape), _mark_present(lists, np.array(rows, np.int64)))


def _join_values(values: list[Array], dtype: str, rank: int, present: Array | None) -> Column:
    shapes = np.array([value.shape for value in values], np.int64).reshape(len(values), rank)
    flat = np.concatenate([np.empty(0, dtypes.numpy_dtype(dtype)), *(value.ravel() for value in values)])
    return Column(Column.strings(flat, dtype).values if dtype in dtypes.STRINGS else flat, shapes, present)


def _select_entries(lists: Lists, name: str, feature: Feature, faults: list[Fault]) -> FeatureEntries:
    """The entries that hold a value, in the kind of list that the feature has."""
    entries = lists.named(name)
    entries = entries.where(entries.kinds != UNSET)
    if empty_is_missing(feature):
        entries = entries.where(entries.sizes > 0)
    is_present = np.zeros(lists.count, bool)
    is_present[entries.rows] = True
    is_present[list(lists.errors)] = True  # A record that is no Example is not also at fault for each feature.
    faults += check_presence(Column(None, same_shapes(0, ()), is_present), feature)

    kind = KIND_OF_ENCODING[feature.encoding]
    others = entries.where(entries.kinds != kind)
    if len(others.rows):
        faults.append(Fault("kind", others.rows, KIND_NAMES[kind], lambda index: KIND_NAMES[others.kinds[index]]))
    entries = entries.where(entries.kinds == kind)

    if feature.encoding in ONE_STRING:
        several = entries.where(entries.sizes != 1)
        if len(several.rows):
            faults.append(Fault("shape", several.rows, "one bytes value", lambda index: str(several.sizes[index])))
        entries = entries.where(entries.sizes == 1)
    return entries


def _mark_present(lists: Lists, rows: Array) -> Array | None:
    if len(rows) == lists.count:
        return None
    present = np.zeros(lists.count, bool)
    present[rows] = True
    return present


def _decode_images(
    lists: Lists, entries: FeatureEntries, feature: Feature, check: ImageCheck | None, faults: list[Fault]
) -> Column:
    files, _ = lists.values(entries, BYTES)
    shapes = np.zeros((len(files), len(feature.shape)), np.int64)
    unusable: dict[int, str] = {}
    for index, (row, file) in enumerate(zip(entries.rows.tolist(), files, strict=True)):
        data = file.as_py()  # One at a time, so that each copy takes the memory of the last.
        try:
            header, shapes[index] = pixels.stored_header(data, feature)
            if check:
                check(row, data, header)
        except DataError as error:
            unusable[row] = f"one that is not: {error}"
    rows = entries.rows
    if unusable:
        faults.append(Fault.of_rows("image", f"a decodable {feature.describe()}", unusable))
        is_usable = ~np.isin(rows, list(unusable))
        files, shapes, rows = files.filter(is_usable), shapes[is_usable], rows[is_usable]
    return Column(files, shapes, _mark_present(lists, rows), encoded=True)


def _read_values(lists: Lists, entries: FeatureEntries, name: str, feature: Feature, faults: list[Fault]) -> Column:
    """The values as they are stored, of the entries that have as many as their shape needs."""
    kind = KIND_OF_ENCODING[feature.encoding]
    if feature.encoding == "raw":
        counts = lists.string_sizes[entries.starts]
        values, _ = lists.values(entries, kind)
        per_element, noun = dtypes.numpy_dtype(feature.dtype).itemsize, "bytes"
    else:
        values, counts = lists.values(entries, kind, _choose_integer_dtype(feature))
        per_element, noun = 1, "values"
    if feature.stored_shape:
        shapes = _read_shapes(lists, name, len(feature.shape))[entries.rows]
    else:
        shapes = _infer_shapes(feature, counts // per_element)
    # The product is a float, so that the sizes of a bad record cannot wrap around to the right number.
    fits = (shapes.prod(axis=1, dtype=np.float64) * per_element == counts) & (shapes >= 0).all(axis=1)
    if not fits.all():
        sizes = counts[~fits]
        faults.append(Fault("shape", entries.rows[~fits], feature.describe(), lambda index: f"{sizes[index]:,} {noun}"))
        entries, shapes = entries.where(fits), shapes[fits]
        values, _ = lists.values(entries, kind)
    column = Column(values, shapes, _mark_present(lists, entries.rows))
    if feature.stored_shape:
        faults += check_shapes(column, feature)
    return column


def _choose_integer_dtype(feature: Feature) -> str:
    return feature.dtype if feature.dtype == "bool" or feature.dtype in dtypes.INTEGERS else "int64"


def _read_shapes(lists: Lists, name: str, rank: int) -> Array:
    """The shape that each record of the block states; negative where it states none, or one of another rank."""
    entries = lists.named(name + SHAPE)
    entries = entries.where(entries.kinds == INT64)
    sizes, ranks = lists.values(entries, INT64)
    has_rank = ranks == rank
    firsts = offsets_of(ranks)[:-1][has_rank]
    shapes = np.full((lists.count, rank), -1, np.int64)
    shapes[entries.rows[has_rank]] = sizes[firsts[:, None] + np.arange(rank)]
    return shapes


def _infer_shapes(feature: Feature, elements: Array) -> Array:
    """The shapes of values with so many elements, of a feature with at most one variable axis."""
    shapes = same_shapes(len(elements), [size or 0 for size in feature.shape])
    if feature.variable_axes:
        shapes = shapes.copy()
        shapes[:, feature.shape.index(None)] = elements // max(1, feature.fixed_size)
    return shapes


def _cast_values(column: Column, feature: Feature, faults: list[Fault]) -> Column:
    """From the stored values to the feature's dtype."""
    values = column.values
    if feature.encoding == "raw":
        data, offsets = binary_parts(values)
        values = data[offsets[0] : offsets[-1]].view(dtypes.numpy_dtype(feature.dtype))
    elif feature.dtype == "text":
        values, wrong = as_text(values)
        faults += element_fault("dtype", column, wrong, "UTF-8 text")
    elif dtypes.is_time(feature.dtype):
        values = values.view(feature.dtype)
    elif feature.encoding == "int64_list" and values.dtype != dtypes.numpy_dtype(feature.dtype):
        values, wrong = cast_numbers(values, feature.dtype)
        faults += element_fault("dtype", column, wrong, f"a value that {feature.dtype} holds")
    return replace(column, values=values)


def _check_largest(column: Column, feature: Feature) -> Iterator[Fault]:
    """The Reader pads to the manifest's largest shape, so a larger value would be cut."""
    if not feature.variable_axes or feature.max_shape is None:
        return
    wrong = np.flatnonzero((column.shapes > feature.max_shape).any(axis=1))
    if len(wrong):
        expected = f"at most the manifest's largest shape, {shape_text(feature.max_shape)}"
        yield Fault("shape", column.rows[wrong], expected, lambda index: shape_text(column.shapes[wrong[index]]))


class RecordDecoder:
    """Decodes single records, for look-ups: NumPy values, `str` and `bytes` by name, and None for a missing value."""

    def __init__(self, schema: Mapping[str, Feature]) -> None:
        self._features = [(name, feature, *_plan_scalar(feature)) for name, feature in schema.items()]

    def decode(self, payload: bytes | memoryview) -> dict[str, Any]:
        lists = split_record(payload)
        record: dict[str, Any] = {}
        for name, feature, scalar_kind, scalar_type in self._features:
            # Most of a table's features are single numbers, which need no array.
            kind, parts = lists.get(name, NO_VALUE)
            if kind == scalar_kind == FLOAT and parts and len(parts[0]) == FLOAT_BYTES:
                record[name] = np.frombuffer(parts[0], _FLOAT32)[0]  # Python's floats would change the bits of a NaN.
                continue
            if kind == scalar_kind == INT64 and parts:
                try:
                    record[name] = scalar_type(core.unpack_integer(parts[0]))
                    continue
                except (ValueError, OverflowError):
                    pass  # The general way says what is wrong.
            try:
                record[name] = _decode_value(lists, name, feature)
            except DataError as error:
                raise DataError(f"feature {name!r}: {error}") from None
        return record


def decode_record(schema: Mapping[str, Feature], payload: bytes | memoryview) -> dict[str, Any]:
    """For one look-up. A `RecordDecoder` is quicker for many."""
    return RecordDecoder(schema).decode(payload)


def _plan_scalar(feature: Feature) -> tuple[int, Any]:
    """The kind of list and the NumPy type of a feature that is a single integer or float32; else no kind."""
    if feature.shape or feature.stored_shape or feature.stored_as or feature.dtype not in ("float32", *dtypes.INTEGERS):
        return UNSET, None
    return KIND_OF_ENCODING.get(feature.encoding, UNSET), np.dtype(feature.dtype).type


def _decode_value(lists: Mapping[str, ValueList], name: str, feature: Feature) -> Any:
    if feature.encoding not in KIND_OF_ENCODING:
        return _decode_foreign_value(lists, name, feature)
    kind, parts = lists.get(feature.stored_as or name, NO_VALUE)
    if kind == UNSET or (not parts and empty_is_missing(feature)):
        if not feature.optional:
            raise DataError(f"expected {feature.describe()}, found no value")
        return None
    if kind != KIND_OF_ENCODING[feature.encoding]:
        raise DataError(f"expected {KIND_NAMES[KIND_OF_ENCODING[feature.encoding]]}, found {KIND_NAMES[kind]}")
    if feature.encoding in ONE_STRING and len(parts) != 1:
        raise DataError(f"expected one bytes value, found {len(parts)}")
    if feature.encoding == "image":
        return pixels.stored_pixels(bytes(parts[0]), feature)
    try:
        return _read_elements(feature, parts).reshape(_read_shape(lists, name, feature))[()]
    except ValueError as error:
        raise DataError(f"the stored value is no {feature.describe()} ({error})") from None


def _decode_foreign_value(lists: Mapping[str, ValueList], name: str, feature: Feature) -> Any:
    try:
        value = foreign.decode_value(lambda stored: lists.get(stored, NO_VALUE), name, feature)
    except DataError as error:
        raise DataError(f"expected {feature.describe()}, found {error}") from None
    if value is None and not feature.optional:
        raise DataError(f"expected {feature.describe()}, found no value")
    return None if value is None else value[()]


def _read_elements(feature: Feature, parts: list[memoryview]) -> Array:
    """The flat values, in memory of their own that the caller may write to."""
    dtype = dtypes.numpy_dtype(feature.dtype)
    if feature.encoding == "bytes_list":
        strings = np.empty(len(parts), object)
        if feature.dtype == "text":
            strings[:] = [str(part, "utf-8") for part in parts]
        else:
            strings[:] = [bytes(part) for part in parts]
        return strings
    if feature.encoding == "int64_list":
        wanted = _choose_integer_dtype(feature)
        values = unpack_integers(parts[0] if parts else b"", wanted)
        if values.dtype != wanted:
            raise ValueError("a value is out of range")
        return values.view(dtype)
    return np.frombuffer(bytearray().join(parts), dtype)


def _read_shape(lists: Mapping[str, ValueList], name: str, feature: Feature) -> list[int]:
    """The shape as `reshape` takes it."""
    if not feature.stored_shape:
        return [-1 if size is None else size for size in feature.shape]
    kind, parts = lists.get(name + SHAPE, NO_VALUE)
    shape: list[int] = unpack_integers(b"".join(parts)).tolist() if kind == INT64 else []
    if len(shape) != len(feature.shape) or min(shape, default=0) < 0:
        raise ValueError(f"its stored shape is {shape}")
    return shape
