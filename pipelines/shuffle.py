"""A global shuffle in bounded memory: scatter records to spill files by key, then gather and sort.

A bucket is a range of keys within one shard, small enough to sort in memory. A spill file starts with
the offset of each bucket's segment. A segment is a checksum, a count, keys, sizes, and framed records.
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
from shardwright.errors import DataError
from shardwright.execution.session import report
from shardwright.format.dtypes import Array
from shardwright.format.wire.framing import Frames
from shardwright.pipelines.plan import Plan, SourceTask, edges
from shardwright.pipelines.splitting import keys_at_ranks, members, shuffle_keys
from shardwright.pipelines.write import Job, Summary, Tally, encoded, open_shard, shard_summary

BUCKET_BYTES = 48 << 20


@dataclass(frozen=True)
class Buckets:
    """`lows[split]` holds the lowest key of each of its buckets; every shard has `per_shard` of them."""

    lows: list[Array]
    per_shard: int

    @classmethod
    def of(cls, plan: Plan, seed: int) -> "Buckets":
        largest = max(count / shards for count, shards in zip(plan.counts, plan.shards, strict=True) if shards)
        per_shard = math.ceil(largest * (plan.record_bytes + 32) / BUCKET_BYTES)
        lows = []
        for split, (count, shards) in enumerate(zip(plan.counts, plan.shards, strict=True)):
            inner = keys_at_ranks(
                partial(_keys, plan.assignment, split, seed), edges(count, shards)[1:-1] if shards else []
            )
            bounds = [0, *inner.tolist(), 1 << 64][: shards + 1]
            steps = [
                low + (high - low) * k // per_shard
                for low, high in itertools.pairwise(bounds)
                for k in range(per_shard)
            ]
            lows.append(np.array(steps, np.uint64))
        return cls(lows, per_shard)

    def first(self, split: int, shard: int = 0) -> int:
        return sum(map(len, self.lows[:split])) + shard * self.per_shard


def _keys(assignment: Array, split: int, seed: int) -> Iterator[Array]:
    return (shuffle_keys(positions, seed) for positions in members(assignment, split))


def scatter(task: SourceTask, job: Job, buckets: Buckets) -> Summary:
    tally = Tally()
    files: dict[str, int] = {}
    held: dict[int, list[tuple[Array, Array, Array]]] = {}
    size = 0

    def spill() -> None:
        name = f"spill-{task.number}-{len(files)}"
        files[name] = _write_spill(job.url(name), held, buckets.first(len(buckets.lows)))
        held.clear()

    for split, positions, frames in encoded(task, job, tally):
        keys = shuffle_keys(positions, job.seed)
        order = np.argsort(keys)
        keys, sizes = keys[order], np.diff(frames.offsets)[order]
        data, offsets = binary_parts(cut(frames.data, frames.offsets[order], sizes))
        bounds = np.append(np.searchsorted(keys, buckets.lows[split]), len(keys))
        first = buckets.first(split)
        for bucket in np.flatnonzero(np.diff(bounds)).tolist():
            low, high = bounds[bucket : bucket + 2]
            held.setdefault(first + bucket, []).append(
                (keys[low:high], sizes[low:high], data[offsets[low] : offsets[high]])
            )
        size += len(data) + 16 * len(keys)
        if size >= BUCKET_BYTES:
            spill()
            size = 0
    if held:
        spill()
    return job.finish(f"scatter-{task.number}", tally.summary() | {"files": files})


def _write_spill(url: str, held: dict[int, list[tuple[Array, Array, Array]]], buckets: int) -> int:
    sizes = np.zeros(buckets, np.int64)
    for bucket, pieces in held.items():
        sizes[bucket] = 16 + sum(array.nbytes for piece in pieces for array in piece)
    offsets = offsets_of(sizes) + 8 * (buckets + 1)
    with storage.writer(url, sync=False) as file:
        file.write(offsets.tobytes())
        for bucket in sorted(held):
            keys, lengths, data = zip(*held[bucket], strict=True)
            parts = [np.array([sum(map(len, keys))]), *keys, *lengths, *data]
            crc = 0
            for part in parts:
                crc = crc32c(part.data.cast("B"), crc)
            file.write(crc.to_bytes(8, "little"))
            file.writelines(part.data for part in parts)
    return int(offsets[-1])


def gather(task: tuple[int, int], job: Job, buckets: Buckets, spills: Sequence[str]) -> Summary:
    """Write the shard that `task` names as (split, shard)."""
    try:
        return _gather(task, job, buckets, spills)
    except FileNotFoundError as error:
        if error.filename in map(job.url, spills):  # Another task has found it damaged, and deleted it.
            raise _damaged(error.filename) from error
        raise


def _damaged(url: str) -> DataError:
    return DataError(f"The work file {url} was damaged. The same command writes it again.")


def _gather(task: tuple[int, int], job: Job, buckets: Buckets, spills: Sequence[str]) -> Summary:
    first = buckets.first(*task)
    tables = [
        np.frombuffer(storage.read(job.url(name), 8 * first, 8 * (first + buckets.per_shard + 1)), np.int64)
        for name in spills
    ]
    with ExitStack() as stack:
        writer = open_shard(stack, job.folder, *task, job.compression)
        for bucket in range(buckets.per_shard):
            segments = [
                (name, int(table[bucket]), int(table[bucket + 1])) for name, table in zip(spills, tables, strict=True)
            ]
            for frames in _sorted(job, segments):
                writer.add(frames)
                report(len(frames))
    return job.finish("gather-{}-{}".format(*task), shard_summary({task: writer}))


def _sorted(job: Job, segments: Sequence[tuple[str, int, int]]) -> Iterator[Frames]:
    for name, start, stop in segments:  # Asked for together, the disk serves many small pieces sooner.
        storage.read_ahead(job.url(name), start, stop)
    data = np.empty(sum(max(0, min(stop - start, 1 << 32)) for _, start, stop in segments), np.uint8)
    keys, sizes, starts, at = [], [], [], 0
    for name, start, stop in segments:
        if start == stop > 0:
            continue
        segment = data[at : at + stop - start]
        is_whole = 0 < start < stop and storage.read_into(job.url(name), start, segment.data) == stop - start
        if not is_whole or crc32c(segment[8:].data) != segment[:8].view("<u8")[0]:
            # Spills are not synced, so a power cut can leave one with the right size and wrong bytes.
            storage.delete(job.url(name))
            raise _damaged(job.url(name))
        count = int(segment[8:16].view("<i8")[0])
        keys.append(segment[16 : 16 + 8 * count].view("<u8"))
        sizes.append(segment[16 + 8 * count : 16 + 16 * count].view("<i8"))
        starts.append(offsets_of(sizes[-1])[:-1] + at + 16 + 16 * count)
        at += len(segment)
    if keys:
        order = np.argsort(np.concatenate(keys))
        all_starts, all_sizes = np.concatenate(starts), np.concatenate(sizes)
        for rows in np.array_split(order, min(len(order), math.ceil(at / BLOCK_BYTES))):
            yield Frames(*binary_parts(cut(data, all_starts[rows], all_sizes[rows])))
