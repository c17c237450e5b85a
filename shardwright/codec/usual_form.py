"""The usual form of a serialized `tf.train.Example`, and protobuf's rewriting of any other form into it.

An Example is five levels of fields, each a tag byte, a varint size and a body:

    FIRST   the features
        FIRST   an entry, one for each name
            FIRST   the name
            SECOND  the feature, which is empty if it has no kind
                the tag of its kind: the list
                    FIRST   a string, one for each; or all the numbers, packed, and left out if there are none

Nearly every writer gives just this, so our two parsers (`example` for a record, `block_parser` for a block) know no
other form, and read it in place. Protobuf allows more: unpacked numbers, fields in any order, repeated or unknown
ones. A parser hands such a record to `rewritten`, which also says why a record is no Example. Only then is protobuf
loaded.

A `tf.train.SequenceExample` is rewritten too. Its context is an Example's features already, and each feature list
becomes two more entries: the values of all its steps, and how many each step has.
"""

import functools
from typing import Any

from shardwright.errors import DataError
from shardwright.schema.feature import STEP_COUNTS, STEP_VALUES

# A list's kind is its field number in the feature.
UNSET, BYTES, FLOAT, INT64 = 0, 1, 2, 3
KIND_NAMES = ("no value", "bytes_list", "float_list", "int64_list")
FLOAT_BYTES = 4

# A tag is a field's number, above three bits for its wire type.
TYPE_BITS = 3
_LENGTH_PREFIXED = 2


def tag_of(number: int) -> int:
    """The tag of a length-prefixed field."""
    return number << TYPE_BITS | _LENGTH_PREFIXED


FIRST, SECOND = tag_of(1), tag_of(2)
KIND_OF_TAG = {tag_of(kind): kind for kind in (BYTES, FLOAT, INT64)}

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


class NotAnExample(DataError):
    """The bytes are neither a `tf.train.Example` nor a SequenceExample."""


class IsSequenceExample(DataError):
    """The bytes are a `tf.train.SequenceExample`, with a feature list that TensorFlow cannot parse."""


@functools.cache
def message_class(messages: str, name: str) -> Any:
    """The class of one of the messages of a FileDescriptorProto, which is given as text."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    file = text_format.Parse(messages, descriptor_pb2.FileDescriptorProto())
    # A pool of its own keeps these names apart from everybody else's.
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())[name]


def rewritten(record: bytes | memoryview) -> bytes:
    """The same Example in its usual form. Raises `NotAnExample` or `IsSequenceExample`."""
    example = _parsed(record)
    features = {entry.name: entry.feature for entry in example.features.entries}  # The last of a name counts.
    usual = message_class(_MESSAGES, "Example")()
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


def _parsed(record: bytes | memoryview) -> Any:
    """Protobuf passes over unknown fields. At the top or in an entry they are refused, as that is a partial read."""
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    try:
        example = message_class(_MESSAGES, "Example").FromString(bytes(record))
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
