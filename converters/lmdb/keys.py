"""What the keys of a database tell: where its records are, and whether several entries make one.

A cursor cannot jump to the n-th entry. So a survey passes over the keys once, and keeps the key of every 256th record
as an anchor, from which a part steps on to its rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

ANCHOR_STEP = 256
FIRST_ENTRIES = 16
_SPREAD_ENTRIES = 64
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


@dataclass(frozen=True)
class Anchors:
    """How many records there are, and the key of every `ANCHOR_STEP`-th."""

    count: int
    keys: Sequence[bytes]

    @classmethod
    def of(cls, transaction: Any, is_record: Callable[[bytes], bool] | None = None) -> "Anchors":
        anchors, count = [], 0
        for count, key in enumerate(record_keys(transaction, is_record), 1):
            if count % ANCHOR_STEP == 1:
                anchors.append(key)
        return cls(count, anchors)


def record_keys(transaction: Any, is_record: Callable[[bytes], bool] | None = None) -> Iterator[bytes]:
    keys: Iterator[bytes] = transaction.cursor().iternext(values=False)
    return keys if is_record is None else filter(is_record, keys)


def sample(transaction: Any, anchors: Anchors) -> list[bytes]:
    """The first keys, some from all over the database, and the last, in order."""
    first = list(islice(record_keys(transaction), FIRST_ENTRIES))
    if len(anchors.keys) > _SPREAD_ENTRIES:
        spread = list(anchors.keys[:: len(anchors.keys) // _SPREAD_ENTRIES])
    else:
        # An odd step does not meet the same one of two alternating kinds of entry each time.
        spread = list(islice(record_keys(transaction), 0, None, anchors.count // _SPREAD_ENTRIES | 1))
    last = list(islice(transaction.cursor().iterprev(values=False), FIRST_ENTRIES))
    return sorted({*first, *spread, *last})


def fields_of(transaction: Any, sampled: Sequence[bytes]) -> Counter[Field]:
    """The fields with their numbers of entries, if all keys are like image-001 and label-001; else none."""
    found = {Field.of(key) for key in sampled if key not in BOOKKEEPING_KEYS}
    if None in found or not 1 < len(found) <= _MOST_FIELDS:
        return Counter()
    counts: Counter[Field] = Counter()
    field = None
    for key in record_keys(transaction):
        if field is None or not field.has(key):
            field = Field.of(key)
        if field is not None:
            counts[field] += 1
        if len(counts) > _MOST_FIELDS:
            return Counter()
    return counts
