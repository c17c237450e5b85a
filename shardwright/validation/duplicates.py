"""Find records that stand in two splits, by a 64-bit hash of their values, in bounded memory."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
from crc32c import crc32c

from shardwright import storage
from shardwright.blocks.columns import Column, binary_parts, offsets_of
from shardwright.format.dtypes import Array
from shardwright.format.hashing import mix
from shardwright.format.manifest import Shard
from shardwright.validation.report import EXAMPLES, WARNING, Example, Problem

_HASHES_A_PASS = 2_000_000


def value_hashes(column: Column) -> Array:
    """A hash of each record's value; 0 for a missing one."""
    values, sizes = column.values, column.sizes
    if isinstance(values, np.ndarray) and not column.shapes.shape[1] and values.itemsize <= 8:
        found = values.view(f"u{values.itemsize}").astype(np.uint64)
    else:
        if isinstance(values, np.ndarray):
            data, offsets = values.view(np.uint8), offsets_of(sizes) * values.itemsize
        else:
            data, offsets = binary_parts(values)
            offsets = offsets[offsets_of(sizes)]
        view, edges = data.data, offsets.tolist()
        spans = zip(edges, ((offsets[:-1] + offsets[1:]) // 2).tolist(), edges[1:], strict=False)
        found = np.array([crc32c(view[a:b]) << 32 | crc32c(view[b:c]) for a, b, c in spans], np.uint64)
        found += mix(sizes, 1)
    hashes = np.zeros(len(column), np.uint64)
    hashes[column.rows] = mix(found, 2)
    return hashes


def record_hashes(columns: Iterable[Column], count: int) -> Array:
    hashes = np.zeros(count, np.uint64)
    for column in columns:
        hashes = mix(hashes, 3) + value_hashes(column)
    return hashes


def save(path: str, hashes: Array, records: Array) -> None:
    order = np.argsort(hashes, kind="stable")
    np.save(path, np.stack([hashes[order], records[order].astype(np.uint64)]))


def across_splits(shards: Sequence[Shard], paths: Sequence[str]) -> Iterable[Problem]:
    """`paths` holds what `save` wrote for each shard. A pass takes one range of hashes from all of them."""
    splits = list(dict.fromkeys(shard.split for shard in shards))
    split_of = np.array([splits.index(shard.split) for shard in shards])
    passes = 1 + sum(shard.records for shard in shards) // _HASHES_A_PASS
    for step in range(passes):
        low, high = np.uint64((1 << 64) * step // passes), np.uint64((1 << 64) * (step + 1) // passes - 1)
        parts = [(np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros(0, int))]
        for number, path in enumerate(paths):
            if os.path.exists(path):
                table = np.load(path, mmap_mode="r")
                own = np.array(table[:, np.searchsorted(table[0], low) : np.searchsorted(table[0], high, side="right")])
                parts.append((own[0], own[1], np.full(own.shape[1], number)))
        hashes, records, owners = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.lexsort((split_of[owners], hashes))
        hashes, records, owners = hashes[order], records[order], owners[order]
        firsts = np.searchsorted(hashes, hashes)
        pairs = split_of[owners[firsts]] * len(splits) + split_of[owners]
        for pair in np.unique(pairs).tolist():
            earlier, later = divmod(pair, len(splits))
            if earlier != later:
                rows = np.flatnonzero(pairs == pair)
                examples = tuple(
                    Example(
                        f"equals {storage.shown(shards[owners[firsts[row]]].path)}, record {records[firsts[row]]}",
                        storage.shown(shards[owners[row]].path),
                        int(records[row]),
                    )
                    for row in rows[np.lexsort((records[rows], owners[rows]))[:EXAMPLES]]
                )
                yield Problem(
                    "duplicate",
                    f"records are also in split {splits[earlier]}",
                    WARNING,
                    None,
                    splits[later],
                    len(rows),
                    "record",
                    examples,
                )
