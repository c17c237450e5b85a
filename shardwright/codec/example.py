"""Find the value lists of one serialized `tf.train.Example`, with no schema.

A record in the usual form (see `usual_form`) is walked in place, because protobuf would copy each large value twice.
Any other record is first rewritten by protobuf, or refused by it.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from shardwright.codec.usual_form import BYTES, FIRST, FLOAT, FLOAT_BYTES, KIND_OF_TAG, SECOND, UNSET, rewritten, tag_of
from shardwright.codec.varints import BITS, DIGIT, LONGEST_SIZE, MORE, varint


class ValueList(NamedTuple):
    """One feature of a record. `parts` are its strings, or its packed numbers as one part; none if it is empty."""

    kind: int
    parts: list[memoryview]


NO_VALUE = ValueList(UNSET, [])


# An entry's *head* is all of it before the bytes of its first value: the name, six tags and their sizes. For some
# heads, these give the feature's name, the bytes that the value takes, and a function that makes the value of those.
Shortcuts: TypeAlias = Mapping[bytes, tuple[str, int, Callable[[bytes], Any]]]
_HEAD_BYTES = 10  # Without the name, if each size takes one byte. Only such heads are found among the shortcuts.
_NAME_SIZE = 3  # The place of the name's size in a head.
_NO_SHORTCUTS: Shortcuts = {}


class _Unusual(Exception):
    """The record is not in the usual form."""


@functools.lru_cache(maxsize=4096)
def head(name: str, kind: int, size: int) -> bytes:
    """The head of an entry whose list has `size` bytes of numbers, or one string of that size."""

    def opened(tag: int, start: bytes) -> bytes:
        """The start of a field that ends with the value."""
        return bytes([tag]) + varint(len(start) + size) + start

    key = name.encode()
    feature = opened(SECOND, opened(tag_of(kind), opened(FIRST, b"")))
    return opened(FIRST, bytes([FIRST]) + varint(len(key)) + key + feature)


def parse(record: bytes | memoryview, shortcuts: Shortcuts = _NO_SHORTCUTS) -> dict[str, Any]:
    """Each feature's `ValueList`, by name, or the value that a shortcut gave.

    A shortcut's function raises ValueError to leave an entry to the usual way.
    Raises `NotAnExample` or `IsSequenceExample`.
    """
    try:
        return _walk(memoryview(record), shortcuts)
    except (_Unusual, IndexError, ValueError):
        return _walk(memoryview(rewritten(record)), _NO_SHORTCUTS)


def _walk(data: memoryview, shortcuts: Shortcuts) -> dict[str, Any]:
    lists: dict[str, Any] = {}
    if not data:
        return lists
    position, end = _field(data, 0, FIRST)
    while position < end:
        value_start = position + _HEAD_BYTES + data[position + _NAME_SIZE]
        if shortcut := shortcuts.get(data[position:value_start].tobytes()):
            name, size, value_of = shortcut
            position = value_start + size
            lists[name] = value_of(data[value_start:position].tobytes())
            continue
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
