"""A global shuffle in bounded memory: scatter records to spill files by key, then gather and sort.

Each record's key is a hash of its position, and a shuffled split holds its records in the order of their keys. So
each shard is a range of keys. That range is cut into buckets, each small enough to sort in memory.

A scatter task reads consecutive rows of the source, and writes a spill whenever it holds a bucket's worth of records.
A gather task writes one shard: for each of its buckets it reads that bucket's segment from every spill, and sorts.

A spill starts with the offset of each bucket's segment. A segment is a checksum and a count, then that many keys,
that many sizes, and the framed records. Every number takes 8 bytes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
from crc32c import crc32c

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES, binary_parts, cut, offsets_of
from shardwright.codec.framing import Frames
from shardwright.errors import DataError
from shardwright.pipelines.plan import SHARD_BYTES, Plan, SourceTask, edges
from shardwright.pipelines.splits.assignment import keys_at_ranks, members, shuffle_keys
from shardwright.pipelines.write import Encoded, Job, ShardPlace, WriteResult, encoded
from shardwright.schema.dtypes import Array
from shardwright.tasks import report

BUCKET_BYTES = 48 << 20
_WORD = 8
_SEGMENT_HEADER = 2 * _WORD
_SORTING_BYTES = 4 * _WORD  # What a record takes in a gather task beyond its own bytes.
_LARGEST_SEGMENT = 1 << 32  # Damaged offsets must not decide how much memory is asked for.
_KEYS = 1 << 64
_SMALL_TASK_BYTES, _SMALL_TASKS, _TASK_MULTIPLE = 4_000_000, 16, 4


def scatter_task_count(size: float) -> int:
    """Small tasks for a small source, to keep the cores busy. For a large one, tasks of about a shard's size."""
    if size <= _SMALL_TASKS * SHARD_BYTES:
        return min(_SMALL_TASKS, math.ceil(size / _SMALL_TASK_BYTES))
    return _TASK_MULTIPLE * math.ceil(size / SHARD_BYTES / _TASK_MULTIPLE)


@dataclass(frozen=True)
class Buckets:
    """`lows[split]` holds the lowest key of each of its buckets; every shard has `per_shard` of them.

    Buckets are numbered through all splits.
    """

    lows: list[Array]
    per_shard: int

    @classmethod
    def of(cls, plan: Plan, seed: int) -> "Buckets":
        largest = max(count / shards for count, shards in zip(plan.counts, plan.shards, strict=True) if shards)
        per_shard = math.ceil(largest * (plan.record_bytes + _SORTING_BYTES) / BUCKET_BYTES)
        lows = []
        for split in range(len(plan.names)):
            steps = [
                low + (high - low) * step // per_shard
                for low, high in itertools.pairwise(_shard_bounds(plan, split, seed))
                for step in range(per_shard)
            ]
            lows.append(np.array(steps, np.uint64))
        return cls(lows, per_shard)

    @property
    def count(self) -> int:
        return sum(map(len, self.lows))

    def first(self, split: int, shard: int = 0) -> int:
        return sum(map(len, self.lows[:split])) + shard * self.per_shard


def _shard_bounds(plan: Plan, split: int, seed: int) -> list[int]:
    """The key at which each shard of a split starts, and the last ends."""
    if not plan.shards[split]:
        return []
    ranks = edges(plan.counts[split], plan.shards[split])[1:-1]
    return [0, *keys_at_ranks(partial(_keys, plan.assignment, split, seed), ranks).tolist(), _KEYS]


def _keys(assignment: Array, split: int, seed: int) -> Iterator[Array]:
    return (shuffle_keys(positions, seed) for positions in members(assignment, split))


@dataclass(frozen=True)
class _Keyed:
    """Some framed records, back to back, with the key and the size of each."""

    keys: Array
    sizes: Array
    data: Array

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.sizes.nbytes + self.data.nbytes


def scatter(task: SourceTask, job: Job, buckets: Buckets) -> WriteResult:
    result = WriteResult()
    held: dict[int, list[_Keyed]] = {}
    size = 0

    def hold(records: Encoded) -> int:
        added = 0
        for bucket, keyed in _by_bucket(records, buckets, job.seed):
            held.setdefault(bucket, []).append(keyed)
            added += keyed.nbytes
        return added

    def spill() -> None:
        name = f"spill-{task.number}-{len(result.files)}"
        result.files[name] = _write_spill(job.url(name), held, buckets.count)
        held.clear()

    for records in encoded(task, job, result):
        size += hold(records)
        del records  # It would still be there while the next block is encoded.
        if size >= BUCKET_BYTES:
            spill()
            size = 0
    if held:
        spill()
    return result


def _by_bucket(records: Encoded, buckets: Buckets, seed: int) -> Iterator[tuple[int, _Keyed]]:
    frames, keys = records.frames, shuffle_keys(records.positions, seed)
    order = np.argsort(keys)
    keys, sizes = keys[order], np.diff(frames.offsets)[order]
    data, offsets = frames.data, frames.offsets
    if len(frames) > 1 or sizes[0] < BLOCK_BYTES:  # A large record by itself needs no copy.
        data, offsets = binary_parts(cut(data, offsets[order], sizes))
    bounds = np.append(np.searchsorted(keys, buckets.lows[records.split]), len(keys))
    first = buckets.first(records.split)
    for bucket in np.flatnonzero(np.diff(bounds)).tolist():
        low, high = bounds[bucket : bucket + 2]
        yield first + bucket, _Keyed(keys[low:high], sizes[low:high], data[offsets[low] : offsets[high]])


def _write_spill(url: str, held: dict[int, list[_Keyed]], bucket_count: int) -> int:
    """Gives the size of the file."""
    sizes = np.zeros(bucket_count, np.int64)
    for bucket, groups in held.items():
        sizes[bucket] = _SEGMENT_HEADER + sum(keyed.nbytes for keyed in groups)
    offsets = offsets_of(sizes) + _WORD * (bucket_count + 1)
    with storage.writer(url, sync=False) as file:
        file.write(offsets.tobytes())
        for _, groups in sorted(held.items()):
            arrays = [np.array([sum(len(keyed.keys) for keyed in groups)], np.int64)]
            arrays += [keyed.keys for keyed in groups]
            arrays += [keyed.sizes for keyed in groups]
            arrays += [keyed.data for keyed in groups]
            crc = 0
            for array in arrays:
                crc = crc32c(array.data.cast("B"), crc)
            file.write(crc.to_bytes(_WORD, "little"))
            file.writelines(array.data for array in arrays)
    return int(offsets[-1])


@dataclass(frozen=True)
class _Segment:
    url: str
    start: int
    stop: int


def gather(place: ShardPlace, job: Job, buckets: Buckets, spills: Sequence[str]) -> WriteResult:
    """Write one shard from the spills of these names."""
    urls, result = [job.url(name) for name in spills], WriteResult()
    first = buckets.first(place.split, place.number)
    try:
        tables = [_offsets(url, first, buckets.per_shard) for url in urls]
        with ExitStack() as stack:
            writer = job.open_shard(stack, place)
            for bucket in range(buckets.per_shard):
                segments = [_Segment(url, *table[bucket : bucket + 2]) for url, table in zip(urls, tables, strict=True)]
                for frames in _sorted(segments):
                    writer.add(frames)
                    report(len(frames))
    except FileNotFoundError as error:
        if error.filename in urls:  # Another task has found it damaged, and deleted it.
            raise _damaged(error.filename) from error
        raise
    result.add_shard(place, writer)
    return result


def _offsets(url: str, first: int, count: int) -> list[int]:
    """Where the segments of `count` buckets start, and the last ends."""
    offsets: list[int] = np.frombuffer(storage.read(url, _WORD * first, _WORD * (first + count + 1)), np.int64).tolist()
    return offsets


def _damaged(url: str) -> DataError:
    return DataError(f"The work file {url} was damaged. The same command writes it again.")


def _sorted(segments: Sequence[_Segment]) -> Iterator[Frames]:
    """The records of one bucket in the order of their keys, a block at a time."""
    segments = [segment for segment in segments if not segment.start == segment.stop > 0]
    if not segments:
        return
    for segment in segments:  # Asked for together, the disk serves many small pieces sooner.
        storage.read_ahead(segment.url, segment.start, segment.stop)
    places = offsets_of(np.clip([segment.stop - segment.start for segment in segments], 0, _LARGEST_SEGMENT))
    data = np.empty(places[-1], np.uint8)
    keys, sizes, starts = [], [], []
    for segment, (low, high) in zip(segments, itertools.pairwise(places), strict=True):
        keyed = _read_segment(segment, data[low:high])
        keys.append(keyed.keys)
        sizes.append(keyed.sizes)
        starts.append(high - len(keyed.data) + offsets_of(keyed.sizes)[:-1])
    order = np.argsort(np.concatenate(keys))
    all_starts, all_sizes = np.concatenate(starts), np.concatenate(sizes)
    for rows in np.array_split(order, min(len(order), math.ceil(len(data) / BLOCK_BYTES))):
        if len(rows) == 1:
            yield Frames(data, all_starts[rows] + offsets_of(all_sizes[rows]))
        else:
            yield Frames(*binary_parts(cut(data, all_starts[rows], all_sizes[rows])))


def _read_segment(segment: _Segment, into: Array) -> _Keyed:
    size = segment.stop - segment.start
    is_whole = 0 < segment.start < segment.stop and storage.read_into(segment.url, segment.start, into.data) == size
    if not is_whole or crc32c(into[_WORD:].data) != into[:_WORD].view("<u8")[0]:
        # Spills are not synced, so a power cut can leave one with the right size and wrong bytes.
        storage.delete(segment.url)
        raise _damaged(segment.url)
    table_bytes = _WORD * int(into[_WORD:_SEGMENT_HEADER].view("<i8")[0])
    keys, sizes, data = np.split(into[_SEGMENT_HEADER:], [table_bytes, 2 * table_bytes])
    return _Keyed(keys.view("<u8"), sizes.view("<i8"), data)
