"""Find the value lists of a whole block of Examples at once, with no schema.

All records are walked in step with NumPy. One in an unusual form is first rewritten by `example`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.columns import cut, offsets_of, ranges
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.wire import example
from shardwright.format.wire.example import BYTES, FLOAT, INT64
from shardwright.format.wire.framing import FOOTER, HEADER, Frames


@dataclass(frozen=True)
class Entries:
    """The entries of one name: their record, their kind, and a span each.

    The span of a list of numbers is in bytes of the data. That of a list of strings is in strings.
    """

    rows: Array
    kinds: Array
    starts: Array
    sizes: Array

    def where(self, chosen: Array) -> "Entries":
        if chosen.all():
            return self
        return Entries(self.rows[chosen], self.kinds[chosen], self.starts[chosen], self.sizes[chosen])


@dataclass(frozen=True)
class Lists:
    """The entries of `count` records by name. `errors` tells why some rows are no Example."""

    count: int
    data: Array
    entries: dict[str, Entries]
    string_starts: Array
    string_sizes: Array
    errors: dict[int, str]

    def named(self, name: str) -> Entries:
        nothing = np.zeros(0, np.int64)
        return self.entries.get(name, Entries(nothing, nothing, nothing, nothing))

    def values(self, entries: Entries, kind: int) -> tuple[Any, Array]:
        """The flat values of entries of one kind, and how many each entry has."""
        if kind == BYTES:
            items = ranges(entries.starts, entries.sizes)
            return cut(self.data, self.string_starts[items], self.string_sizes[items]), entries.sizes
        packed = self._packed(entries)
        if kind == FLOAT:
            return packed.view("<f4"), entries.sizes // 4
        last = np.flatnonzero(packed < 0x80)
        if len(last) == len(entries.sizes) and entries.sizes.all():
            return _integers(packed, last), np.ones(len(last), np.int64)
        return _integers(packed, last), np.diff(np.searchsorted(last, offsets_of(entries.sizes)))

    def _packed(self, entries: Entries) -> Array:
        buffer = cut(self.data, entries.starts, entries.sizes).buffers()[2]
        return np.frombuffer(buffer or b"", np.uint8, int(entries.sizes.sum()))


def _integers(packed: Array, last: Array) -> Array:
    sizes = np.diff(last, prepend=-1)
    values = packed[last].astype(np.uint64)
    for back in range(1, min(10, int(sizes.max(initial=0)))):
        lower = packed.take(last - back, mode="clip") & 0x7F
        values = np.where(sizes > back, values << np.uint64(7) | lower, values)
    return values.view(np.int64)


def _field(data: Array, at: Array) -> tuple[Array, Array, Array]:
    """The tag at each position, and where the body of that length-prefixed field starts and stops."""
    byte = data.take(at + 1, mode="clip")
    sizes, starts = (byte & 0x7F).astype(np.int64), at + 2
    longer = np.flatnonzero(byte >= 0x80)
    for shift in (7, 14, 21, 28):
        if not len(longer):
            break
        byte = data.take(starts[longer], mode="clip")
        sizes[longer] |= (byte & 0x7F).astype(np.int64) << shift
        starts[longer] += 1
        longer = longer[byte >= 0x80]
    sizes[longer] = 1 << 40
    return data.take(at, mode="clip"), starts, starts + sizes


def _repeated(data: Array, starts: Array, stops: Array) -> tuple[Array, Array, Array, Array]:
    """Each message as a run of fields number 1: their owners, starts and stops, and the other owners."""
    owners = np.flatnonzero(starts < stops)
    at, ends = starts[owners], stops[owners]
    found, odd = [(owners[:0], at[:0], at[:0])], [owners[:0]]
    while len(owners):
        tags, body, at = _field(data, at)
        sound = (tags == 0x0A) & (at <= ends)
        if not sound.all():
            odd.append(owners[~sound])
            owners, body, at, ends = owners[sound], body[sound], at[sound], ends[sound]
        found.append((owners, body, at))
        more = at < ends
        if not more.all():
            owners, at, ends = owners[more], at[more], ends[more]
    all_owners, all_starts, all_stops = (np.concatenate(part) for part in zip(*found, strict=True))
    return all_owners, all_starts, all_stops, np.concatenate(odd)


def _locate(data: Array, starts: Array, stops: Array, errors: dict[int, str]) -> tuple[Lists, Array]:
    """The lists, which are right only if the second result, the rows in an unusual form, is empty."""
    tags, body, end = _field(data, starts)
    usual = (tags == 0x0A) & (end == stops)
    odd = [np.flatnonzero(~usual & (starts < stops))]
    rows, at, ends, odd_rows = _repeated(data, np.where(usual, body, stops), stops)

    key_tags, key_starts, key_stops = _field(data, at)
    value_tags, value_starts, value_stops = _field(data, key_stops)
    sound = (key_tags == 0x0A) & (value_tags == 0x12) & (value_stops == ends)
    list_tags, list_starts, list_stops = _field(data, value_starts)
    kinds = np.where(value_starts == ends, 0, list_tags >> 3)
    listed = (list_tags & 7 == 2) & (kinds >= BYTES) & (kinds <= INT64) & (list_stops == ends)
    sound &= listed | (value_starts == ends)
    filled = sound & listed & (list_starts < ends)
    item_tags, spans, item_stops = _field(data, list_starts)
    sizes = np.where(filled, ends - spans, 0)
    whole = np.where(kinds == FLOAT, sizes & 3 == 0, data.take(ends - 1, mode="clip") < 0x80)
    sound &= ~filled | (kinds == BYTES) | ((item_tags == 0x0A) & (item_stops == ends) & whole)
    spans = np.where(filled, spans, 0)

    texts = np.flatnonzero(filled & (kinds == BYTES))
    owners, string_starts, string_stops, odd_texts = _repeated(data, list_starts[texts], ends[texts])
    order = np.argsort(owners, kind="stable")
    sizes[texts] = np.bincount(owners, minlength=len(texts))
    spans[texts] = offsets_of(sizes[texts])[:-1]
    odd += [odd_rows, rows[~sound], rows[texts[odd_texts]]]

    entries = {}
    keys = cut(data, np.where(sound, key_starts, 0), np.where(sound, key_stops - key_starts, 0))
    for key, members in _grouped(keys):
        if not (np.diff(rows[members]) > 0).all():
            members = members[np.argsort(rows[members], kind="stable")]
            odd.append(rows[members[1:]][np.diff(rows[members]) == 0])
        try:
            entries[key.decode()] = Entries(rows[members], kinds[members], spans[members], sizes[members])
        except UnicodeDecodeError:
            odd.append(rows[members])
    string_sizes = (string_stops - string_starts)[order]
    lists = Lists(len(starts), data, entries, string_starts[order], string_sizes, errors)
    return lists, np.unique(np.concatenate(odd))


def _grouped(keys: pa.Array) -> list[tuple[bytes, Array]]:
    coded = keys.dictionary_encode()
    codes = coded.indices.to_numpy().astype(np.min_scalar_type(len(coded.dictionary)))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return list(zip(coded.dictionary.to_pylist(), groups, strict=False))


def find_lists(frames: Frames) -> Lists:
    starts, stops = frames.offsets[:-1] + HEADER, frames.offsets[1:] - FOOTER
    lists, odd = _locate(frames.data, starts, stops, {})
    if not len(odd):
        return lists
    errors, rewritten = {}, []
    for row in odd.tolist():
        try:
            rewritten.append(example.rewritten(frames.payload(row)))
        except DataError as error:
            errors[row] = str(error)
            rewritten.append(b"")
    offsets = len(frames.data) + offsets_of(np.array([len(record) for record in rewritten]))
    starts[odd], stops[odd] = offsets[:-1], offsets[1:]
    data = np.concatenate([frames.data, np.frombuffer(b"".join(rewritten), np.uint8)])
    return _locate(data, starts, stops, errors)[0]
