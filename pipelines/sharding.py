"""Cut the records of a conversion into shards, and the work into tasks.

Both follow from the number and the size of the records alone, never from the runner or the number of workers. The
shards of a split differ by at most one record, before any is rejected.
"""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright import limits
from shardwright.codec import framing
from shardwright.converters.source import Part, Rows, Survey, where
from shardwright.errors import UsageError, option
from shardwright.pipelines.options import Options
from shardwright.pipelines.splits.seeded import find_members
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_SHARD_BYTES = 128_000_000
_SMALL_SHARD_BYTES, _SMALL_SHARDS = 4_000_000, 16
_SHARD_MULTIPLE = 4  # So that 2 or 4 workers finish together.
# At the limit of their number, shards grow. But a plan takes a byte a record, and a small file can declare trillions.
_MOST_RECORDS_TO_GROW = 1 << 32
_MOST_TASKS = 1 << 15  # Of a stage. The graph has each, and the driver each one's result, so past 4 TB they grow.
_ENTRY_BYTES = 9  # About what protobuf adds to a feature's name and value.
# A task pays a fixed price for each feature. So many bytes of a feature repay that, and so few prices go unnoticed.
_FEATURE_BYTES, _FREE_FEATURES = 16_000, 4096


@dataclass(frozen=True, order=True)
class ShardPlace:
    """Which shard of which split, both by number."""

    split: int
    number: int

    @property
    def name(self) -> str:
        """Its file in the job's folder. Its index is NAME.idx."""
        return f"shard-{self.split}-{self.number}"


@dataclass(frozen=True)
class SourceTask:
    """Some rows of the source.

    Attributes:
        packed_splits: The split of each row, compressed, as a plan of many tasks is held and sent whole.
        shards: Those that the rows fill, in order, each with the position after its last row. Empty in a shuffle.
    """

    number: int
    rows: Rows
    part: Part
    packed_splits: bytes
    shards: Sequence[tuple[ShardPlace, int]]

    @classmethod
    def of(cls, survey: Survey, number: int, rows: Rows, shards: Sequence[tuple[ShardPlace, int]] = ()) -> "SourceTask":
        assert survey.splits is not None
        splits = zlib.compress(survey.splits[1][rows.positions()].tobytes(), 1)
        return cls(number, rows, survey.part(rows), splits, shards)

    def where(self) -> str:
        return where(self.part, self.rows)

    def unpack_splits(self) -> Array:
        return np.frombuffer(zlib.decompress(self.packed_splits), np.uint8)


def estimate_record_bytes(survey: Survey, schema: Mapping[str, Feature]) -> float:
    """About how many bytes a record takes in a shard, before compression."""
    overhead = framing.OVERHEAD + sum(len(name) + _ENTRY_BYTES for name in schema)
    return (survey.size + survey.count * overhead) / survey.count


def count_shards(counts: Sequence[int], record_bytes: float, options: Options) -> list[int]:
    """All splits get the largest one's number of shards, so that one pass over the source writes them all."""
    size = max(counts) * record_bytes
    if options.shards:
        shards = options.shards
    elif options.shard_size:
        shards = math.ceil(size / options.shard_size)
    elif size <= _SMALL_SHARDS * _SHARD_BYTES:  # Several small shards keep all cores busy.
        shards = min(_SMALL_SHARDS, 1 << int(math.log2(max(1, size / _SMALL_SHARD_BYTES))))
    else:
        shards = _count_large_pieces(size)
        if sum(min(shards, count) for count in counts) > limits.SHARDS and sum(counts) <= _MOST_RECORDS_TO_GROW:
            shards = limits.SHARDS // len(counts)
    planned = [min(shards, count) for count in counts]
    if sum(planned) > limits.SHARDS:
        raise UsageError(
            f"That makes {sum(planned):,} shards, over the limit of {limits.SHARDS:,}. Raise {option('shard_size')}."
        )
    return planned


def require_room(kept: int, added: int) -> None:
    """For a write that adds shards to those of a dataset."""
    if kept + added > limits.SHARDS:
        fewer = (
            f"raise {option('shard_size')} to make {limits.SHARDS - kept:,} at most, or "
            if kept < limits.SHARDS
            else ""
        )
        raise UsageError(
            f"The dataset would have {kept + added:,} shards, over the limit of {limits.SHARDS:,}. "
            f"To go on, {fewer}convert into a new dataset and read both as a mix."
        )


def count_range_tasks(size: float, features: int) -> int:
    """Small tasks for a small source, to keep the cores busy. For a large one, tasks of a shard's size or more."""
    if size <= _SMALL_SHARDS * _SHARD_BYTES:
        return min(_SMALL_SHARDS, math.ceil(size / _SMALL_SHARD_BYTES), count_affordable_tasks(size, features))
    return min(_MOST_TASKS, _count_large_pieces(size))


def count_affordable_tasks(size: float, features: int) -> int:
    """With more, the time for a wide table would grow with its tasks, and not with its cells."""
    return min(_MOST_TASKS, max(1, _FREE_FEATURES // features, math.ceil(size / features / _FEATURE_BYTES)))


def _count_large_pieces(size: float) -> int:
    return _SHARD_MULTIPLE * math.ceil(size / _SHARD_BYTES / _SHARD_MULTIPLE)


def shard_edges(count: int, shards: int) -> list[int]:
    """The rank at which each shard starts, and the last ends."""
    return [count * shard // shards for shard in range(shards + 1)]


def make_shard_tasks(survey: Survey, counts: Sequence[int], shards: Sequence[int], tasks: int) -> Iterator[SourceTask]:
    """Tasks that each write whole shards, in the order of the source. Every split is spread evenly over them."""
    assert survey.splits is not None
    places: list[list[ShardPlace]] = [[] for _ in range(tasks)]
    for split, count in enumerate(shards):
        for number in range(count):
            places[number * tasks // count].append(ShardPlace(split, number))
    cuts = [_cut_split(survey.splits[1], split, count, shards[split]) for split, count in enumerate(counts)]
    for number, own in enumerate(places):
        positions = [next(cuts[place.split]) for place in own]
        stops = [(place, int(some[-1]) + 1) for place, some in zip(own, positions, strict=True)]
        yield SourceTask.of(survey, number, Rows.of(np.sort(np.concatenate(positions), kind="stable")), stops)


def _cut_split(assignment: Array, split: int, count: int, shards: int) -> Iterator[Array]:
    """The positions of each shard of a split."""
    chunks, held = find_members(assignment, split), np.zeros(0, np.int64)
    for size in np.diff(shard_edges(count, shards)):
        parts, length = [held], len(held)
        while length < size:
            parts.append(next(chunks))
            length += len(parts[-1])
        held = np.concatenate(parts) if len(parts) > 1 else held
        yield held[:size]
        held = held[size:]
