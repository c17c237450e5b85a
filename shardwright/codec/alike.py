"""A quick way through a block whose records are all laid out like its first, as those of most datasets are.

The first record gives the names and their sequence. For each name in turn, one gather takes the head of that entry
(see `example.head`) from every record, and one comparison shows that all are what they must be. A head ends in the size
of the value, which leads to the next entry. Anything else, such as a gap or a list of strings, is for `block_parser`.
"""

import functools

import numpy as np

from shardwright.blocks.columns import words
from shardwright.codec import example
from shardwright.codec.lists import Entries, Lists
from shardwright.codec.usual_form import BYTES, FLOAT, FLOAT_BYTES, INT64
from shardwright.codec.varints import MORE
from shardwright.errors import DataError
from shardwright.schema.dtypes import Array


def lists_if_alike(data: Array, first: memoryview, positions: Array, stops: Array) -> Lists | None:
    """`first` is the first record, and each record's entries go from its position to its stop."""
    try:
        layout = example.parse(first)
    except DataError:
        return None
    count = len(positions)
    rows, entries = np.arange(count), {}
    string_starts, string_sizes = [rows[:0]], [rows[:0]]
    for name, (kind, parts) in layout.items():
        found = _values(data, positions, name, kind, len(parts[0])) if len(parts) == 1 else None
        if found is None:
            return None
        starts, sizes = found
        positions = starts + sizes
        if kind == INT64 and (data.take(positions - 1, mode="clip") >= MORE).any():
            return None
        if kind == BYTES:
            string_starts.append(starts)
            string_sizes.append(sizes)
            starts, sizes = rows + count * (len(string_starts) - 2), np.ones(count, np.int64)
        entries[name] = Entries(rows, np.full(count, kind, np.uint8), starts, sizes)
    if (positions != stops).any():
        return None
    return Lists(count, data, entries, np.concatenate(string_starts), np.concatenate(string_sizes), {})


def _values(data: Array, positions: Array, name: str, kind: int, first_size: int) -> tuple[Array, Array] | None:
    """Where each entry's value starts, and its size. Short ones may have any size, and long ones that of the first."""
    head = example.head(name, kind, first_size)
    if positions.max() + len(head) > len(data):
        return None
    found = words(data, f"V{len(head)}")[positions].tobytes()
    if found == head * len(positions):
        return positions + len(head), np.full(len(positions), first_size)
    short_heads, is_possible = _short_heads(name, kind)
    if short_heads.itemsize != len(head):
        return None
    sizes = np.frombuffer(found, np.uint8)[len(head) - 1 :: len(head)].astype(np.int64)
    if not is_possible.take(sizes).all() or short_heads.take(sizes).tobytes() != found:
        return None
    return positions + len(head), sizes


@functools.lru_cache(maxsize=1024)
def _short_heads(name: str, kind: int) -> tuple[Array, Array]:
    """By the last byte of a head: the head of a short entry with a value of that size, and whether there is one."""
    length = len(example.head(name, kind, 0))
    heads, is_possible = np.zeros(256, f"V{length}"), np.zeros(256, bool)
    for size in range(0 if kind == BYTES else 1, MORE):
        head = example.head(name, kind, size)
        if len(head) == length and (kind != FLOAT or size % FLOAT_BYTES == 0):
            heads[size], is_possible[size] = np.void(head), True
    return heads, is_possible
