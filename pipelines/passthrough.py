"""Records that go from one dataset to another as they are, without being decoded.

A stored split passes if encoding its records again would give the same bytes, and if all of them go to one split of the
output. Its statistics then still hold, and are carried over whole. Any other split takes the usual way, as its exact
counts can only be had by looking at each record.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from shardwright.blocks.conform import Rules, stored_recipes
from shardwright.codec.framing import Frames
from shardwright.codec.memory import Recycler
from shardwright.converters.source import within
from shardwright.converters.stored import PlacedShard, StoredParts, StoredSplit
from shardwright.format import statistics
from shardwright.format.shard_reading import read_frames
from shardwright.format.statistics import Statistics
from shardwright.pipelines.plan import Plan
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature


@dataclass(frozen=True)
class Passthrough:
    """What passes in one job.

    Attributes:
        targets: The number of the split to which each passing shard goes, by the position of its first record.
        statistics: Those of all the passing records, by that number.
    """

    targets: Mapping[int, int] = field(default_factory=dict)
    statistics: Mapping[int, Statistics] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> "Passthrough":
        parts = plan.survey.part
        targets: dict[int, int] = {}
        carried: dict[int, Statistics] = {}
        for split in parts.splits if isinstance(parts, StoredParts) else ():
            assigned = plan.assignment[split.start : split.stop]
            target = int(assigned[0])
            if _keeps_its_bytes(split, plan.rules) and _has_statistics(split) and (assigned == target).all():
                targets.update({placed.start: target for placed in split.shards})
                carried[target] = statistics.merge([carried.get(target, {}), split.manifest.statistics[split.name]])
        return cls(targets, carried)


def _keeps_its_bytes(split: StoredSplit, rules: Rules) -> bool:
    stored, reading = split.manifest.schema, split.shards[0].reading
    # Other writers order and pack their features in ways of their own.
    foreign = {write.id for write in split.manifest.writes if write.is_foreign}
    if any(placed.shard.write in foreign for placed in split.shards):
        return False
    if list(stored) != list(rules.schema) or any(reading.names.get(name) != name for name in stored):
        return False
    return rules.recipes == stored_recipes(stored) and all(_holds(rules.schema[name], stored[name]) for name in stored)


def _holds(wanted: Feature, stored: Feature) -> bool:
    """Whether every value of `stored` is also one of `wanted`, in the same form."""
    loosened = replace(stored, optional=stored.optional or wanted.optional, groups=wanted.groups, max_shape=None)
    if stored.classes and wanted.classes and wanted.classes[: len(stored.classes)] == stored.classes:
        loosened = replace(loosened, classes=wanted.classes)
    if stored.encoding == wanted.encoding == "image":
        sizes = zip(stored.shape, wanted.shape, strict=True)
        loosened = replace(loosened, shape=tuple(None if new is None else old for old, new in sizes))
    return replace(loosened, max_shape=None) == replace(wanted, max_shape=None)


def _has_statistics(split: StoredSplit) -> bool:
    summaries = split.manifest.statistics.get(split.name, {})
    counts = {summaries.get(name, {}).get("records") for name in split.manifest.schema}
    return counts == {split.stop - split.start} and len(summaries) == len(split.manifest.schema)


def read_unchanged(placed: PlacedShard, positions: Array, memory: Recycler) -> Iterator[tuple[Array, Frames]]:
    """A shard's records at some positions, checked, and some megabytes at a time with their positions."""
    first, last = int(positions[0]) - placed.start, int(positions[-1]) - placed.start
    for frames in read_frames(placed.reading.root, placed.shard, first, last + 1, by_index=True):
        low = placed.start + frames.first
        wanted = within(positions, low, low + len(frames))
        if len(wanted):
            yield wanted, frames if len(wanted) == len(frames) else frames.take(wanted - low, memory)
