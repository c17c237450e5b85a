"""Find the value lists of one serialized `tf.train.Example`, with no schema.

A record in the usual form (see `usual_form`) is walked in place, because protobuf would copy each large value twice.
Any other record is first rewritten by protobuf, or refused by it.
"""

from typing import NamedTuple

from shardwright.format.wire.usual_form import (
    BYTES,
    FIRST,
    FLOAT,
    FLOAT_BYTES,
    KIND_OF_TAG,
    SECOND,
    UNSET,
    rewritten,
)
from shardwright.format.wire.varints import BITS, DIGIT, LONGEST_SIZE, MORE


class ValueList(NamedTuple):
    """One feature of a record. `parts` are its strings, or its packed numbers as one part; none if it is empty."""

    kind: int
    parts: list[memoryview]


NO_VALUE = ValueList(UNSET, [])


class _Unusual(Exception):
    """The record is not in the usual form."""


def parse(record: bytes | memoryview) -> dict[str, ValueList]:
    """Each feature's list, by name. Raises `NotAnExample` or `IsSequenceExample`."""
    try:
        return _walk(memoryview(record))
    except (_Unusual, IndexError, UnicodeDecodeError):
        return _walk(memoryview(rewritten(record)))


def _walk(data: memoryview) -> dict[str, ValueList]:
    lists: dict[str, ValueList] = {}
    if not data:
        return lists
    position, end = _field(data, 0, FIRST)
    while position < end:
        entry_start, entry_stop = _field(data, position, FIRST)
        name_start, name_stop = _field(data, entry_start, FIRST)
        feature_start, feature_stop = _field(data, name_stop, SECOND)
        if feature_stop != entry_stop:
            raise _Unusual
        lists[str(data[name_start:name_stop], "utf-8")] = _value_list(data, feature_start, feature_stop)
        position = entry_stop
    if not position == end == len(data):
        raise _Unusual
    return lists


def _value_list(data: memoryview, start: int, stop: int) -> ValueList:
    if start == stop:
        return NO_VALUE
    tag = data[start]
    position, list_stop = _field(data, start, tag)
    if tag not in KIND_OF_TAG or list_stop != stop:
        raise _Unusual
    kind, parts = KIND_OF_TAG[tag], []
    while position < stop:
        part_start, position = _field(data, position, FIRST)
        parts.append(data[part_start:position])
    if position != stop or (parts and kind != BYTES and not _are_whole_numbers(kind, parts)):
        raise _Unusual
    return ValueList(kind, parts)


def _are_whole_numbers(kind: int, parts: list[memoryview]) -> bool:
    packed = parts[0]
    if len(parts) > 1 or not packed:
        return False
    if kind == FLOAT:
        return len(packed) % FLOAT_BYTES == 0
    return packed[-1] < MORE


def _field(data: memoryview, position: int, tag: int) -> tuple[int, int]:
    """Where the body of the field at `position` starts and stops."""
    if data[position] != tag:
        raise _Unusual
    size, start = data[position + 1], position + 2
    if size < MORE:
        return start, start + size
    size &= DIGIT
    for index in range(1, LONGEST_SIZE):
        byte = data[start]
        size |= (byte & DIGIT) << BITS * index
        start += 1
        if byte < MORE:
            return start, start + size
    raise _Unusual
