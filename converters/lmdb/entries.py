"""The entries of a database as records: where those are, whether several entries make one, and reading some.

A cursor cannot jump to the n-th entry. So a survey passes over the keys once, and keeps the key of every 256th record
as an anchor, from which a part steps on to its rows.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from shardwright import storage, tasks
from shardwright.blocks.columns import Block
from shardwright.blocks.packing import Packer, batched
from shardwright.converters.images.records import KEY
from shardwright.converters.lmdb import caffe
from shardwright.converters.lmdb.database import Database
from shardwright.converters.source import Rows
from shardwright.errors import DataError

ANCHOR_STEP = 256
_END_ENTRIES, _SPREAD_ENTRIES = 16, 64
# Writers keep the number of samples, or a list of their keys, beside them.
COUNT_KEYS = (b"num-samples", b"num_samples", b"nSamples", b"length", b"__len__")
BOOKKEEPING_KEYS = (*COUNT_KEYS, b"keys", b"__keys__", b"__shape__", b"__meta__")
_FIELD_FIRST = re.compile(rb"(?P<field>[A-Za-z][A-Za-z_-]*?)(?P<mark>[-_/:.]?)(?P<id>\d+)")
_FIELD_LAST = re.compile(rb"(?P<id>\d+)(?P<mark>[-_/:.])(?P<field>[A-Za-z][A-Za-z_-]*)")
_MOST_FIELDS = 16


@dataclass(frozen=True)
class Field:
    """The entries that hold one feature, whose keys are a prefix, a record's number and a suffix."""

    name: str
    prefix: bytes
    suffix: bytes

    @classmethod
    def of(cls, key: bytes) -> "Field | None":
        match = _FIELD_FIRST.fullmatch(key) or _FIELD_LAST.fullmatch(key)
        if match is None:
            return None
        return cls(match["field"].decode(), key[: match.start("id")], key[match.end("id") :])

    def number(self, key: bytes) -> bytes:
        return key[len(self.prefix) : len(key) - len(self.suffix)]

    def has(self, key: bytes) -> bool:
        return key.startswith(self.prefix) and key.endswith(self.suffix) and self.number(key).isdigit()

    def key(self, number: bytes) -> bytes:
        return self.prefix + number + self.suffix


def keys_of(transaction: Any) -> Iterator[bytes]:
    keys: Iterator[bytes] = transaction.cursor().iternext(values=False)
    return keys


def anchors_of(keys: Iterable[bytes]) -> tuple[list[bytes], int]:
    """Every `ANCHOR_STEP`-th key, and how many keys there are."""
    anchors, count = [], 0
    for count, key in enumerate(keys, 1):
        if count % ANCHOR_STEP == 1:
            anchors.append(key)
    return anchors, count


def sample(transaction: Any) -> list[bytes]:
    """The first keys, some from all over the database, and the last, in order."""
    first = islice(keys_of(transaction), _END_ENTRIES)
    # An odd step does not meet the same one of two alternating kinds of entry each time.
    spread = islice(keys_of(transaction), 0, None, transaction.stat()["entries"] // _SPREAD_ENTRIES | 1)
    last = islice(transaction.cursor().iterprev(values=False), _END_ENTRIES)
    return sorted({*first, *spread, *last})


def fields_of(transaction: Any, sampled: Sequence[bytes]) -> Counter[Field]:
    """The fields with their numbers of entries, if all keys are like image-001 and label-001; else none."""
    found = {Field.of(key) for key in sampled if key not in BOOKKEEPING_KEYS}
    if None in found or not 1 < len(found) <= _MOST_FIELDS:
        return Counter()
    counts: Counter[Field] = Counter()
    field = None
    for key in keys_of(transaction):
        if field is None or not field.has(key):
            field = Field.of(key)
        if field is not None:
            counts[field] += 1
        if len(counts) > _MOST_FIELDS:
            return Counter()
    return counts


@dataclass(frozen=True)
class PerEntry:
    """Each entry is a record, but for those whose keys are `skipped`. `swap` turns bare pixels from BGR to RGB."""

    form: str
    swap: bool
    names: tuple[str, ...]
    skipped: frozenset[bytes]

    def is_record(self, key: bytes) -> bool:
        return key not in self.skipped

    def record(self, transaction: Any, key: bytes, value: bytes) -> dict[str, Any]:
        record = caffe.record_of(value, self.form, self.names)
        if self.swap and caffe.has_colour_pixels(record):
            record["image"] = record["image"][..., ::-1]
        return record | {KEY: key}


@dataclass(frozen=True)
class PerNumber:
    """Each entry of the first field is a record, with the entries of the other fields that have its number."""

    fields: tuple[Field, ...]
    required: frozenset[Field]

    def is_record(self, key: bytes) -> bool:
        return self.fields[0].has(key)

    def record(self, transaction: Any, key: bytes, value: bytes) -> dict[str, Any]:
        first, *others = self.fields
        number = first.number(key)
        record = {first.name: value}
        for field in others:
            own = transaction.get(field.key(number))
            if own is not None:
                record[field.name] = own
            elif field in self.required:
                raise DataError(f"there is no entry {field.key(number).decode()!r} for it")
        return record | {KEY: number}


Layout = PerEntry | PerNumber


@dataclass(frozen=True)
class LMDBPart:
    """`anchors` holds the key of every `ANCHOR_STEP`-th record, from the one at or before the first row."""

    database: Database
    layout: Layout
    rows: Rows
    anchors: tuple[bytes, ...]

    def _seek(self, cursor: Any, position: int, at: int | None = None) -> None:
        """Move to `position`, from the cursor's position `at` if that is near."""
        if at is None or position - at > ANCHOR_STEP:
            cursor.set_key(self.anchors[position // ANCHOR_STEP - self.rows.start // ANCHOR_STEP])
            at = position - position % ANCHOR_STEP
        for _ in range(position - at):
            while cursor.next():
                if self.layout.is_record(cursor.key()):
                    break

    def _records(self, positions: Sequence[int]) -> Iterator[dict[str, Any] | DataError]:
        with self.database.transaction() as transaction:
            cursor, at = transaction.cursor(), None
            for position in positions:
                self._seek(cursor, position, at)
                at = position
                try:
                    yield self.layout.record(transaction, *cursor.item())
                except DataError as error:
                    yield error

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions, packer = self.rows.positions(), Packer()
        for batch in tasks.unwatched_between(batched(self._records(positions.tolist()))):
            block = packer.pack(batch, 0)
            rejects = tuple(replace(reject, position=int(positions[reject.position])) for reject in block.rejects)
            yield replace(block, positions=positions[block.positions], rejects=rejects)
            positions = positions[len(batch) :]

    def origin(self, position: int) -> str:
        with self.database.transaction() as transaction:
            cursor = transaction.cursor()
            self._seek(cursor, position)
            key = cursor.key().decode(errors="backslashreplace")
        return f"{storage.shown(self.database.path)}, key {key!r}"
