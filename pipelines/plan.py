"""Cut a conversion into shards and tasks. Nothing here depends on the number of workers."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from shardwright import limits
from shardwright.blocks.conform import Rules
from shardwright.codec import framing
from shardwright.converters.source import Part, Rows, Survey, spans, where
from shardwright.errors import UsageError, option
from shardwright.pipelines.execution.runner import LARGE_BYTES
from shardwright.pipelines.options import Options
from shardwright.pipelines.splits.assignment import members
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.schema import Schema

SHARD_BYTES = 128_000_000
_SMALL_SHARD_BYTES, _SMALL_SHARDS = 4_000_000, 16
_SHARD_MULTIPLE = 4  # So that 2 or 4 workers finish together.
_MANY_IMAGES = 4000
_ENTRY_BYTES = 9  # About what protobuf adds to a feature's name and value.


def stored_size(survey: Survey, schema: Mapping[str, Feature]) -> float:
    """About how many bytes the shards take before compression."""
    overhead = framing.OVERHEAD + sum(len(name) + _ENTRY_BYTES for name in schema)
    return survey.size + survey.count * overhead


def _shard_count(size: float, options: Options) -> int:
    if options.shards:
        return options.shards
    if options.shard_size:
        return math.ceil(size / options.shard_size)
    if size <= _SMALL_SHARDS * SHARD_BYTES:  # Several small shards keep all cores busy.
        power_of_two = 1 << int(math.log2(max(1, size / _SMALL_SHARD_BYTES)))
        return min(_SMALL_SHARDS, power_of_two)
    return _SHARD_MULTIPLE * math.ceil(size / SHARD_BYTES / _SHARD_MULTIPLE)


def shard_counts(counts: list[int], record_bytes: float, options: Options) -> list[int]:
    """All splits get the largest one's number of shards, so that one pass over the source writes them all."""
    shards = _shard_count(max(counts) * record_bytes, options)
    planned = [min(shards, count) for count in counts]
    if sum(planned) > limits.SHARDS:
        raise UsageError(
            f"That makes {sum(planned):,} shards, over the limit of {limits.SHARDS:,}. Raise {option('shard_size')}."
        )
    return planned


def check_shard_limit(survey: Survey, schema: Mapping[str, Feature], options: Options) -> None:
    """Refuse before the splits are dealt, which looks at every position. Several splits never need fewer shards."""
    shard_counts([survey.count], stored_size(survey, schema) / survey.count, options)


def edges(count: int, shards: int) -> list[int]:
    """The rank at which each shard starts, and the last ends."""
    return [count * shard // shards for shard in range(shards + 1)]


@dataclass(frozen=True)
class SourceTask:
    """Some rows of the source.

    Attributes:
        packed_splits: The split of each row, compressed, as a plan of many tasks is held and sent whole.
        shards: The shard that the rows fill, by split. In a shuffle they fill none.
    """

    number: int
    rows: Rows
    part: Part
    packed_splits: bytes
    shards: dict[int, int]

    def where(self) -> str:
        return where(self.part, self.rows)

    def splits(self) -> Array:
        return np.frombuffer(zlib.decompress(self.packed_splits), np.uint8)


@dataclass(frozen=True)
class Plan:
    """`assignment` holds each source position's index into `names`, `counts` and `shards`.

    `options` are the user's with all that was settled, and `splitting` tells a person what decided the splits.
    """

    survey: Survey
    rules: Rules
    names: list[str]
    assignment: Array
    counts: list[int]
    shards: list[int]
    record_bytes: float
    options: Options
    notes: list[str]
    splitting: str

    @classmethod
    def make(cls, survey: Survey, rules: Rules, options: Options, notes: list[str], splitting: str) -> "Plan":
        assert survey.splits is not None
        names, assignment = survey.splits
        counts = [sum(map(len, members(assignment, split))) for split in range(len(names))]
        record_bytes = stored_size(survey, rules.schema) / survey.count
        shards = shard_counts(counts, record_bytes, options)
        return cls(survey, rules, names, assignment, counts, shards, record_bytes, options, notes, splitting)

    @property
    def size(self) -> float:
        """About how many bytes all shards will take before compression."""
        return self.record_bytes * self.survey.count

    @property
    def schema(self) -> Schema:
        return Schema(self.rules.schema)

    @property
    def is_large(self) -> bool:
        """Whether writing it repays the start of worker processes."""
        images = sum(feature.encoding == "image" for feature in self.rules.schema.values()) * self.survey.count
        return self.size > LARGE_BYTES or images > _MANY_IMAGES

    def _task(self, number: int, rows: Rows, shards: dict[int, int]) -> SourceTask:
        splits = zlib.compress(self.assignment[rows.positions()].tobytes(), 1)
        return SourceTask(number, rows, self.survey.part(rows), splits, shards)

    def range_tasks(self, count: int) -> list[SourceTask]:
        """About `count` tasks of consecutive rows."""
        step = math.ceil(self.survey.count / count)
        return [self._task(number, rows, {}) for number, rows in enumerate(spans(self.survey.count, step))]

    def shard_tasks(self) -> list[SourceTask]:
        """Tasks that each write one whole shard of every split, in source order."""
        total = max(self.shards)
        cuts = [self._shard_positions(split) for split in range(len(self.names))]
        # A split with fewer shards than there are tasks has them spread evenly over the tasks.
        owners = [{shard * total // count: shard for shard in range(count)} for count in self.shards]
        tasks = []
        for number in range(total):
            shards = {split: owned[number] for split, owned in enumerate(owners) if number in owned}
            positions = np.sort(np.concatenate([next(cuts[split]) for split in shards]), kind="stable")
            tasks.append(self._task(number, Rows.of(positions), shards))
        return tasks

    def _shard_positions(self, split: int) -> Iterator[Array]:
        chunks, held = members(self.assignment, split), np.zeros(0, np.int64)
        for size in np.diff(edges(self.counts[split], self.shards[split])):
            while len(held) < size:
                held = np.concatenate([held, next(chunks)])
            yield held[:size]
            held = held[size:]
