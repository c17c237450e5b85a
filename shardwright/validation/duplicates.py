"""Find records that stand in two splits, by a 64-bit hash of their values, in bounded memory.

Each shard's task saves its records' hashes, sorted. The driver cuts the range of all hashes into equal parts, small
enough to hold. A pass takes one part from every shard's file and keeps the hashes that repeat. Sorted by hash
and then by split, equal records stand together, behind the one of the earliest split.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Column, binary_parts, offsets_of
from shardwright.codec.framing import checksum_ranges
from shardwright.format.hashing import mix
from shardwright.format.manifest import Shard
from shardwright.schema.dtypes import Array
from shardwright.validation.report import EXAMPLES, WARNING, Example, Problem

_HASHES_A_PASS = 2_000_000
_MOST_PASSES = 64  # Each opens every shard's hashes. A pass over a billion records then takes under 1 GB.
_ALL_HASHES = 1 << 64

_HASH_BYTES, _CRC_BITS = 8, 32
_SIZE_SEED, _VALUE_SEED = 1, 2
_GAP_DIGEST = np.uint64(0xC3A5C85C97CB3127)  # Any bits that no usual number has.


def hash_records(columns: Iterable[Column], count: int) -> Array:
    """A hash of the values that each of `count` records has in some columns."""
    hashes = np.zeros(count, np.uint64)
    for column in columns:
        digests = np.full(count, _GAP_DIGEST)
        digests[slice(None) if column.present is None else column.present] = _digest_values(column)
        hashes = mix(hashes + digests, _VALUE_SEED)
    return hashes


def _digest_values(column: Column) -> Array:
    """64 bits for each present value: a single number's own, or a CRC of each half of its bytes and its size."""
    values = column.values
    if isinstance(values, np.ndarray) and not column.shapes.shape[1] and values.itemsize <= _HASH_BYTES:
        return values.view(f"u{values.itemsize}")
    sizes = column.sizes
    if isinstance(values, np.ndarray):
        data, offsets = values.view(np.uint8), offsets_of(sizes) * values.itemsize
    else:
        data, string_offsets = binary_parts(values)
        offsets = string_offsets[offsets_of(sizes)]
    starts, stops = offsets[:-1], offsets[1:]
    middles = (starts + stops) // 2
    crcs = checksum_ranges(data, starts, middles) << _CRC_BITS | checksum_ranges(data, middles, stops)
    digests: Array = crcs + mix(sizes, _SIZE_SEED)
    return digests


def save(url: str, hashes: Array, records: Array) -> None:
    """Write two rows: the hashes in ascending order, and each one's record."""
    order = np.argsort(hashes)
    with storage.writer(url, sync=False) as file:
        np.save(file, np.stack([hashes[order], records[order].astype(np.uint64)]))


@dataclass(frozen=True)
class _Hashed:
    """Some records: the hash of each, the number of its shard, and its number in that shard."""

    hashes: Array
    shards: Array
    records: Array

    def take(self, rows: Array) -> "_Hashed":
        return _Hashed(self.hashes[rows], self.shards[rows], self.records[rows])


def find_across_splits(shards: Sequence[Shard], paths: Sequence[str]) -> Iterator[Problem]:
    """`paths` holds what `save` wrote for each shard."""
    passes = min(_MOST_PASSES, 1 + sum(shard.records for shard in shards) // _HASHES_A_PASS)
    for step in range(passes):
        lowest, highest = _ALL_HASHES * step // passes, _ALL_HASHES * (step + 1) // passes - 1
        yield from _duplicates(shards, _load(paths, np.uint64(lowest), np.uint64(highest)))


def _load(paths: Sequence[str], lowest: np.uint64, highest: np.uint64) -> _Hashed:
    hashes, shards, records = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)]
    for number, path in enumerate(paths):
        if not os.path.exists(path):  # The shard is empty, or could not be read.
            continue
        own_hashes, own_records = np.load(path, mmap_mode="r")
        start, stop = np.searchsorted(own_hashes, lowest), np.searchsorted(own_hashes, highest, side="right")
        hashes.append(np.array(own_hashes[start:stop]))  # Copies, so that the file is closed.
        records.append(np.array(own_records[start:stop]))
        shards.append(np.full(stop - start, number))
    return _Hashed(np.concatenate(hashes), np.concatenate(shards), np.concatenate(records))


def _duplicates(shards: Sequence[Shard], hashed: _Hashed) -> Iterator[Problem]:
    """A problem for each pair of splits that share some of these records."""
    splits = list(dict.fromkeys(shard.split for shard in shards))
    split_of = np.array([splits.index(shard.split) for shard in shards])
    ordered = np.sort(hashed.hashes)
    hashed = hashed.take(np.isin(hashed.hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    hashed = hashed.take(np.lexsort((hashed.records, hashed.shards, split_of[hashed.shards], hashed.hashes)))
    originals = np.searchsorted(hashed.hashes, hashed.hashes)  # For each record, the first with its hash.
    pairs = split_of[hashed.shards[originals]] * len(splits) + split_of[hashed.shards]
    for pair in np.unique(pairs).tolist():
        earlier, later = divmod(pair, len(splits))
        if earlier == later:
            continue
        rows = np.flatnonzero(pairs == pair)
        shown = rows[np.lexsort((hashed.records[rows], hashed.shards[rows]))[:EXAMPLES]]
        examples = tuple(_example(shards, hashed, row, originals[row]) for row in shown)
        message = f"records are also in split {splits[earlier]}"
        yield Problem("duplicate", message, WARNING, None, splits[later], len(rows), "record", examples)


def _example(shards: Sequence[Shard], hashed: _Hashed, row: int, original: int) -> Example:
    here, there = (storage.shown(shards[hashed.shards[at]].path) for at in (row, original))
    return Example(f"equals {there}, record {hashed.records[original]}", here, int(hashed.records[row]))
