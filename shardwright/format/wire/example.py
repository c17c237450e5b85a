"""Parse one serialized `tf.train.Example`, in any form that protobuf allows."""

from collections.abc import Iterator
from typing import Any

from shardwright.errors import DataError
from shardwright.format.wire.rope import varint

UNSET, BYTES, FLOAT, INT64 = 0, 1, 2, 3
KIND_NAMES = ("no value", "bytes_list", "float_list", "int64_list")
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


class NotAnExample(DataError):
    """The bytes are not a `tf.train.Example`."""


def read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """The varint at `position`, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, position + index + 1
    raise NotAnExample("a number is cut off")


def fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """The number, wire type and bytes of each field of a protobuf message."""
    position, end = 0, len(data)
    while position < end:
        tag = data[position]
        tag, position = (tag, position + 1) if tag < 0x80 else read_varint(data, position)
        wire = tag & 7
        if wire == DELIMITED:
            if position < end and data[position] < 0x80:
                size, position = data[position], position + 1
            else:
                size, position = read_varint(data, position)
        elif wire == VARINT:
            size = read_varint(data, position)[1] - position
        elif wire in (FIXED32, FIXED64):
            size = 4 if wire == FIXED32 else 8
        else:
            raise NotAnExample(f"a field has the unknown wire type {wire}")
        if position + size > end or tag < 8:
            raise NotAnExample("a field runs past the end of its message" if tag >= 8 else "a field has number 0")
        yield tag >> 3, wire, data[position : position + size]
        position += size


def integers(packed: Any) -> list[int]:
    """The signed values of packed varints."""
    data, position, values = memoryview(packed), 0, []
    while position < len(data):
        value, position = read_varint(data, position)
        values.append(value - (1 << 64) if value >> 63 else value)
    return values


def parse(record: bytes | memoryview) -> dict[str, tuple[int, list[memoryview]]]:
    """Each feature's kind and parts: its strings, or pieces of its packed numbers.

    A top-level field that an Example lacks is an error, because ignoring it would be a partial read.
    """
    features = {}
    try:
        for number, wire, body in fields(memoryview(record)):
            if (number, wire) == (2, DELIMITED) and _holds_entries(body):
                raise DataError(
                    "this is a tf.train.SequenceExample, and only tf.train.Example is supported. Read it with "
                    "tf.io.parse_sequence_example, and convert the result with shardwright.Records"
                )
            if (number, wire) != (1, DELIMITED):
                raise NotAnExample(f"it has a field number {number} of wire type {wire}")
            for entry in _delimited(body, 1):
                name, value = _entry(entry)
                features[name] = value
    except NotAnExample as error:
        raise NotAnExample(f"this is not a tf.train.Example ({error})") from None
    return features


def _delimited(message: memoryview, wanted: int) -> list[memoryview]:
    return [body for number, wire, body in fields(message) if number == wanted and wire == DELIMITED]


def _holds_entries(message: memoryview) -> bool:
    return all((number, wire) == (1, DELIMITED) for number, wire, _ in fields(message))


def _entry(entry: memoryview) -> tuple[str, tuple[int, list[memoryview]]]:
    name, kind = "", UNSET
    parts: list[memoryview] = []
    for number, wire, body in fields(entry):
        if wire != DELIMITED or number > 2:
            raise NotAnExample("a feature is not a name with a value")
        if number == 1:
            try:
                name = str(body, "utf-8")
            except UnicodeDecodeError:
                raise NotAnExample("a feature's name is not UTF-8") from None
            continue
        for found, list_wire, values in fields(body):
            if list_wire == DELIMITED and found <= INT64:
                parts = (parts if found == kind else []) + _parts(found, values)
                kind = found
    return name, (kind, parts)


def _parts(kind: int, values: memoryview) -> list[memoryview]:
    single = {BYTES: DELIMITED, FLOAT: FIXED32, INT64: VARINT}[kind]
    parts = [body for number, wire, body in fields(values) if number == 1 and wire in (DELIMITED, single)]
    for part in parts:
        if (kind == FLOAT and len(part) % 4) or (kind == INT64 and len(part) and part[-1] >= 0x80):
            raise NotAnExample("a list of numbers is cut off")
    return parts


def rewritten(record: bytes | memoryview) -> bytes:
    """The same Example in its usual form: one entry a name, packed numbers, no unknown fields."""

    def field(number: int, body: bytes | memoryview) -> bytes:
        return bytes([number << 3 | DELIMITED]) + varint(len(body)) + body

    entries = []
    for name, (kind, parts) in parse(record).items():
        if kind != BYTES:
            parts = [memoryview(b"".join(parts))] if any(parts) else []
        body = b"".join(field(1, part) for part in parts)
        entries.append(field(1, field(1, name.encode()) + field(2, field(kind, body) if kind else b"")))
    return field(1, b"".join(entries))
