"""Protocol buffers and TFRecord frames, written without the code that is tested."""

import struct

from crc32c import crc32c

VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5
_FIXED_BYTES = {FIXED_64: 8, FIXED_32: 4}
Field = tuple[int, int, bytes]  # Its number, its wire type and its body.
Values = list[bytes] | list[float] | list[int]


def varint(number: int) -> bytes:
    number, data = number % 2**64, bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise ValueError("no varint")


def message(*fields: Field) -> bytes:
    parts = []
    for number, wire_type, body in fields:
        length = varint(len(body)) if wire_type == DELIMITED else b""
        parts += [varint(number << 3 | wire_type), length, body]
    return b"".join(parts)


def fields_of(data: bytes) -> list[Field]:
    """Raises ValueError for bytes that are no message."""
    fields, position = [], 0
    while position < len(data):
        tag, start = _read_varint(data, position)
        wire_type = tag & 7
        if wire_type == VARINT:
            position = _read_varint(data, start)[1]
        elif wire_type == DELIMITED:
            length, start = _read_varint(data, start)
            position = start + length
        elif wire_type in _FIXED_BYTES:
            position = start + _FIXED_BYTES[wire_type]
        else:
            raise ValueError("no wire type")
        if position > len(data):
            raise ValueError("cut off")
        fields.append((tag >> 3, wire_type, data[start:position]))
    return fields


def nested(number: int, *bodies: bytes) -> bytes:
    return message(*((number, DELIMITED, body) for body in bodies))


def numbers(values: dict[int, int]) -> bytes:
    return message(*((number, VARINT, varint(value)) for number, value in values.items()))


def _feature(values: Values) -> bytes:
    if isinstance(values[0], bytes):
        return nested(1, nested(1, *values))
    if isinstance(values[0], float):
        return nested(2, nested(1, struct.pack(f"<{len(values)}f", *values)))
    return nested(3, nested(1, b"".join(map(varint, values))))


def _map(entries: dict[str, bytes]) -> bytes:
    return nested(1, *(nested(1, name.encode()) + nested(2, value) for name, value in entries.items()))


def example(features: dict[str, Values], steps: dict[str, list[Values]] | None = None) -> bytes:
    """An Example or, with `steps`, a SequenceExample."""
    data = nested(1, _map({name: _feature(values) for name, values in features.items()}))
    if steps:
        data += nested(2, _map({name: nested(1, *map(_feature, lists)) for name, lists in steps.items()}))
    return data


def _checked(data: bytes) -> bytes:
    crc = crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(payload: bytes) -> bytes:
    return _checked(struct.pack("<Q", len(payload))) + _checked(payload)


def payloads_of(shard: bytes) -> list[bytes]:
    payloads, position = [], 0
    while position < len(shard):
        (length,) = struct.unpack_from("<Q", shard, position)
        payloads.append(shard[position + 12 : position + 12 + length])
        position += 12 + length + 4
    return payloads
