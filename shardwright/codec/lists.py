"""The value lists of serialized `tf.train.Example`s, with no schema: those of a block, or of one record.

An Example is five levels of fields, each a tag byte, a varint size and a body:

    FIRST   the features
        FIRST   an entry, one for each name
            FIRST   the name
            SECOND  the feature, which is empty if it has no kind
                the tag of its kind: the list
                    FIRST   a string, one for each; or all the numbers, packed, and left out if there are none

This is the *usual form*. Nearly every writer gives just this, so the core knows no other, and reads it in place. Its
entries may come in any order, and the last of a name counts. Protobuf allows more: unpacked numbers, unknown fields,
messages in several parts. Such a record is first rewritten by protobuf, which also says why a record is no Example.
Only then is protobuf loaded.

A `tf.train.SequenceExample` is rewritten too. Its context is an Example's features already, and each feature list
becomes two more entries: the values of all its steps, and how many each step has.
"""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shardwright.blocks.columns import BLOCK_BYTES, binary_array, offsets_of, ranges
from shardwright.codec import core
from shardwright.codec.framing import FOOTER, HEADER, Frames, as_ranges, gather
from shardwright.errors import DataError
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import STEP_COUNTS, STEP_VALUES

# A list's kind is its field number in the feature.
UNSET, BYTES, FLOAT, INT64 = 0, 1, 2, 3
KIND_NAMES = ("no value", "bytes_list", "float_list", "int64_list")
FLOAT_BYTES = 4

# One feature of a record: its kind and its parts. Those are its strings, or its packed numbers as one; none if empty.
ValueList: TypeAlias = tuple[int, list[memoryview]]
NO_VALUE: ValueList = (UNSET, [])
_ALL = slice(None)


class NotAnExample(DataError):
    """The bytes are neither a `tf.train.Example` nor a SequenceExample."""


class IsSequenceExample(DataError):
    """The bytes are a `tf.train.SequenceExample`, with a feature list that TensorFlow cannot parse."""


@dataclass(frozen=True)
class FeatureEntries:
    """The entries of one name, by ascending row: their record, their kind, and a span each.

    The span of a list of numbers is in bytes of the data. That of a list of strings is in strings.
    """

    rows: Array
    kinds: Array
    starts: Array
    sizes: Array

    def where(self, chosen: Array) -> "FeatureEntries":
        if chosen.all():
            return self
        return self.take(chosen)

    def take(self, members: Array) -> "FeatureEntries":
        return FeatureEntries(self.rows[members], self.kinds[members], self.starts[members], self.sizes[members])


@dataclass(frozen=True)
class Lists:
    """The entries of `count` records by name. No value is copied or decoded until `values` is asked for it.

    Attributes:
        string_starts, string_sizes: The span in `data` of every string, those of one list side by side.
        errors: Why some rows are no Example. Those rows have no entries.
    """

    count: int
    data: Array
    entries: dict[str, FeatureEntries]
    string_starts: Array
    string_sizes: Array
    errors: dict[int, DataError]

    def named(self, name: str) -> FeatureEntries:
        nothing = np.zeros(0, np.int64)
        return self.entries.get(name, FeatureEntries(nothing, nothing, nothing, nothing))

    def list_at(self, row: int, name: str) -> ValueList:
        """One record's list, as `split_record` gives it."""
        entries = self.entries.get(name)
        if entries is None:
            return NO_VALUE
        index = entries.rows.searchsorted(row)
        if index == len(entries.rows) or entries.rows[index] != row:
            return NO_VALUE
        kind, start, size = int(entries.kinds[index]), int(entries.starts[index]), int(entries.sizes[index])
        spans = [(start, size)] if size else []
        if kind == BYTES:
            strings = slice(start, start + size)
            spans = list(zip(self.string_starts[strings].tolist(), self.string_sizes[strings].tolist(), strict=True))
        return kind, [self.data.data[first : first + length] for first, length in spans]

    def locate_strings(self, entries: FeatureEntries) -> tuple[Array, Array]:
        """Where in `data` each string of some bytes lists starts and stops."""
        strings = entries.starts if (entries.sizes == 1).all() else ranges(entries.starts, entries.sizes)
        starts = self.string_starts[strings]
        return starts, starts + self.string_sizes[strings]

    def values(self, entries: FeatureEntries, kind: int, dtype: str = "int64") -> tuple[Any, Array]:
        """The flat values of entries of one kind, and how many each has. Integers are `dtype` if all fit, or int64."""
        if kind == BYTES:
            return binary_array(*self._join(*self.locate_strings(entries))), entries.sizes
        starts, stops = entries.starts, entries.starts + entries.sizes
        if kind == FLOAT:
            return self._join(starts, stops)[0].view("<f4"), entries.sizes // FLOAT_BYTES
        return _unpack_lists(as_ranges([self.data], None, starts, stops), dtype)

    def _join(self, starts: Array, stops: Array) -> tuple[Array, Array]:
        """Ranges back to back, and their offsets. A large one by itself is read-only: whoever writes makes the copy."""
        if len(starts) == 1 and stops[0] - starts[0] > BLOCK_BYTES:
            return np.frombuffer(self.data.data[starts[0] : stops[0]].toreadonly(), np.uint8), offsets_of(
                stops - starts
            )
        return gather([self.data], None, starts, stops)


def _unpack_lists(packed: Any, dtype: str) -> tuple[Array, Array]:
    counts = np.empty(len(packed[-1]), np.int64)
    core.count_integers(packed, counts)
    values = np.empty(counts.sum(), dtype)
    if not core.unpack_integers(packed, dtype, values):
        values = np.empty(len(values), np.int64)
        core.unpack_integers(packed, "int64", values)
    return values, counts


def unpack_integers(packed: bytes | memoryview, dtype: str = "int64") -> Array:
    """The values of varints that stand back to back: as `dtype` if all fit, or as int64. ValueError if one is bad."""
    edges = np.array([0, len(packed)])
    return _unpack_lists(((packed,), None, edges[:1], edges[1:]), dtype)[0]


def find_lists(frames: Frames, places: Array | slice = _ALL) -> Lists:
    """The lists of framed records, or of those at `places`. A record that is no Example is in the result's `errors`."""
    return find_lists_between(frames.data, frames.offsets[:-1][places] + HEADER, frames.offsets[1:][places] - FOOTER)


def find_lists_between(data: Array, starts: Array, stops: Array) -> Lists:
    """As `find_lists`, for payloads that lie anywhere in `data`."""
    lists, unusual = _find_usual_lists(data, starts, stops, {})
    if not len(unusual):
        return lists
    errors: dict[int, DataError] = {}
    records = []
    for row in unusual.tolist():
        try:
            records.append(rewrite(data.data[starts[row] : stops[row]]))
        except DataError as error:
            errors[row] = error.with_traceback(None)  # Its traceback would keep the block in memory.
            records.append(b"")
    offsets = len(data) + offsets_of(np.array([len(record) for record in records]))
    starts, stops = starts.copy(), stops.copy()
    starts[unusual], stops[unusual] = offsets[:-1], offsets[1:]
    data = np.concatenate([data, np.frombuffer(b"".join(records), np.uint8)])
    return _find_usual_lists(data, starts, stops, errors)[0]


def _find_usual_lists(data: Array, starts: Array, stops: Array, errors: dict[int, DataError]) -> tuple[Lists, Array]:
    """The lists, and the rows in an unusual form. The lists are right only if there is no such row."""
    names, table, strings, unusual_rows = core.find_lists(as_ranges([data], None, starts, stops))
    edges = np.frombuffer(table, np.int64, len(names) + 1)
    count = int(edges[-1])
    rows, firsts, sizes = np.frombuffer(table, np.int64, 3 * count, edges.nbytes).reshape(3, count)
    kinds = np.frombuffer(table, np.uint8)[len(table) - count :]
    entries, unusual = {}, [np.frombuffer(unusual_rows, np.int64)]
    for name, own in zip(names, map(slice, edges[:-1].tolist(), edges[1:].tolist()), strict=True):
        try:
            if own.start < own.stop:
                entries[name.decode()] = FeatureEntries(rows[own], kinds[own], firsts[own], sizes[own])
        except UnicodeDecodeError:
            unusual.append(rows[own])
    string_starts, string_sizes = np.frombuffer(strings, np.int64).reshape(-1, 2).T
    return Lists(len(starts), data, entries, string_starts, string_sizes, errors), np.unique(np.concatenate(unusual))


def split_record(record: bytes | memoryview) -> dict[str, ValueList]:
    """One record's lists by name. Raises `NotAnExample` or `IsSequenceExample`."""
    try:
        lists = core.split_record(memoryview(record))
    except UnicodeDecodeError:
        lists = None
    return split_record(rewrite(record)) if lists is None else lists


# TensorFlow's messages as they are on the wire, with three differences:
# - Floats are fixed32, which no implementation of protobuf takes through a double, so a NaN keeps its bits.
# - The map is a repeated field, because protobuf drops in silence a map's entry that has an unknown field.
# - Example has the second field of a SequenceExample, so that it reads both.
_MESSAGES = """
name: "example.proto"
message_type { name: "BytesList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type {
  name: "FloatList"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FIXED32 options { packed: true } }
}
message_type {
  name: "Int64List"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 options { packed: true } }
}
message_type {
  name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type: TYPE_MESSAGE type_name: ".BytesList" oneof_index: 0 }
  field { name: "float_list" number: 2 type: TYPE_MESSAGE type_name: ".FloatList" oneof_index: 0 }
  field { name: "int64_list" number: 3 type: TYPE_MESSAGE type_name: ".Int64List" oneof_index: 0 }
}
message_type {
  name: "Entry"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "feature" number: 2 type: TYPE_MESSAGE type_name: ".Feature" }
}
message_type {
  name: "Features"
  field { name: "entries" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Entry" }
}
message_type {
  name: "FeatureList"
  field { name: "steps" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Feature" }
}
message_type {
  name: "ListEntry"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "list" number: 2 type: TYPE_MESSAGE type_name: ".FeatureList" }
}
message_type {
  name: "FeatureLists"
  field { name: "entries" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".ListEntry" }
}
message_type {
  name: "Example"
  field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" }
  field { name: "feature_lists" number: 2 type: TYPE_MESSAGE type_name: ".FeatureLists" }
}
"""


@functools.cache
def load_message_class(messages: str, name: str) -> Any:
    """The class of one of the messages of a FileDescriptorProto, which is given as text."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    file = text_format.Parse(messages, descriptor_pb2.FileDescriptorProto())
    # A pool of its own keeps these names apart from everybody else's.
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())[name]


def rewrite(record: bytes | memoryview) -> bytes:
    """The same Example in its usual form. Raises `NotAnExample` or `IsSequenceExample`."""
    example = _parse_message(record)
    features = {entry.name: entry.feature for entry in example.features.entries}  # The last of a name counts.
    usual = load_message_class(_MESSAGES, "Example")()
    usual.features.SetInParent()
    for name, feature in features.items():
        entry = usual.features.entries.add(name=name)
        entry.feature.CopyFrom(feature)
        entry.feature.SetInParent()
    for name, steps in {entry.name: entry.list.steps for entry in example.feature_lists.entries}.items():
        _add_feature_list(usual.features.entries, name, steps)
    usual.DiscardUnknownFields()
    return bytes(usual.SerializeToString())


def _add_feature_list(entries: Any, name: bytes, steps: Any) -> None:
    kinds = {step.WhichOneof("kind") for step in steps} - {None}
    if len(kinds) > 1:
        raise IsSequenceExample(f"the feature list {name.decode()!r} has steps of {' and of '.join(sorted(kinds))}")
    values = entries.add(name=STEP_VALUES.encode() + name).feature
    values.SetInParent()
    for step in steps:
        values.MergeFrom(step)  # This appends.
    counts = entries.add(name=STEP_COUNTS.encode() + name).feature.int64_list
    counts.SetInParent()
    kind = next(iter(kinds), "bytes_list")
    counts.value.extend([len(getattr(step, kind).value) for step in steps])


def _parse_message(record: bytes | memoryview) -> Any:
    """Protobuf passes over unknown fields. At the top or in an entry they are refused, as that is a partial read."""
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    try:
        example = load_message_class(_MESSAGES, "Example").FromString(bytes(record))
    except DecodeError:
        raise _not_an_example("it is no protobuf message, or one that is cut off") from None
    unknown = UnknownFieldSet(example)
    if len(unknown):
        raise _not_an_example(f"it has a field number {unknown[0].field_number} of wire type {unknown[0].wire_type}")
    lists = example.feature_lists
    if any(len(UnknownFieldSet(part)) for part in (lists, *(entry.list for entry in lists.entries))):
        raise _not_an_example("it has a field number 2")
    for entry in (*example.features.entries, *lists.entries):
        if len(UnknownFieldSet(entry)):
            raise _not_an_example("a feature is not a name with a value")
        try:
            entry.name.decode()
        except UnicodeDecodeError:
            raise _not_an_example("a feature's name is not UTF-8") from None
    return example


def _not_an_example(cause: str) -> NotAnExample:
    return NotAnExample(f"this is not a tf.train.Example ({cause})")
