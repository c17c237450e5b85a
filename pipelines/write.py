"""The work of a conversion's tasks: encode rows of the source, and write them as shards.

Records that go from one dataset to another as they are, without being decoded.

A stored split passes if encoding its records again would give the same bytes, and if all of them go to one split of the
output. Its statistics then still hold, and are carried over whole. Any other split takes the usual way, as its exact
counts can only be had by looking at each record.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright import storage, tasks
from shardwright.blocks.columns import Block, Reject, binary_parts, cut
from shardwright.blocks.conform import Rules, stored_recipes
from shardwright.codec.framing import Frames, frame
from shardwright.codec.storing import encoded_block
from shardwright.converters.source import too_many, within
from shardwright.converters.stored import PlacedShard, StoredPart, StoredParts, StoredSplit
from shardwright.format import statistics
from shardwright.format.hashing import mix
from shardwright.format.shard_reading import read_frames
from shardwright.format.shards import ShardWriter, shard_writer
from shardwright.format.statistics import Statistics, measure
from shardwright.pipelines.plan import Plan, SourceTask
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.tasks import report


@dataclass(frozen=True)
class Passing:
    """What passes in one job.

    Attributes:
        targets: The number of the split to which each passing shard goes, by the position of its first record.
        statistics: Those of all the passing records, by that number.
    """

    targets: Mapping[int, int] = field(default_factory=dict)
    statistics: Mapping[int, Statistics] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> "Passing":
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


def passed_frames(placed: PlacedShard, positions: Array) -> Iterator[tuple[Array, Frames]]:
    """A shard's records at some positions, checked, and some megabytes at a time with their positions."""
    first, last = int(positions[0]) - placed.start, int(positions[-1]) - placed.start
    for frames in read_frames(placed.reading.root, placed.shard, first, last + 1, by_index=True):
        low = placed.start + frames.first
        wanted = within(positions, low, low + len(frames))
        if len(wanted):
            yield wanted, taken(frames, wanted - low)


def taken(frames: Frames, rows: Array) -> Frames:
    """The records at `rows`, which are ascending."""
    if len(rows) == len(frames):
        return frames
    return Frames(*binary_parts(cut(frames.data, frames.offsets[rows], np.diff(frames.offsets)[rows])))


_INDEX_ENTRY_BYTES = 8
_EXAMPLES = 3


@dataclass(frozen=True, order=True)
class Rejected:
    """A line of the rejects file."""

    position: int
    origin: str
    reason: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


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
class StagedShard:
    place: ShardPlace
    records: int
    bytes: int
    crc: int


@dataclass
class WriteResult:
    """What a task learnt of the records that it encoded, and what it left in the job's folder.

    Attributes:
        statistics: By the split's number.
        changes: How many images were normalised, by what was done to them.
        files: The size of each file that it left, by name.
        content: The sum of a hash of each record that it encoded.
        met_probe: Whether one of those records is among the job's `probes`.
    """

    statistics: dict[int, Statistics] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)
    rejects: list[Rejected] = field(default_factory=list)
    shards: list[StagedShard] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    content: int = 0
    met_probe: bool = False

    def add_shard(self, place: ShardPlace, closed: ShardWriter) -> None:
        self.shards.append(StagedShard(place, closed.records, closed.size, closed.crc))
        self.files[place.name] = closed.size
        self.files[f"{place.name}.idx"] = _INDEX_ENTRY_BYTES * (closed.records + 1)


@dataclass(frozen=True)
class Job:
    """What all tasks share. Their files go to `folder`, and stay there until the commit.

    Attributes:
        names, counts: The name and the planned records of each split.
        budget: How many records may be rejected.
        probes: The checksums of some records that the dataset has already.
    """

    folder: str
    rules: Rules
    names: Sequence[str]
    counts: Sequence[int]
    budget: int
    compression: str
    seed: int
    passing: Passing = field(default_factory=Passing)
    probes: Sequence[int] = ()

    @classmethod
    def of(cls, plan: Plan, folder: str) -> "Job":
        options = plan.options
        budget = options.budget(max(plan.survey.count, plan.survey.most_before))
        passing = Passing.of(plan)
        return cls(folder, plan.rules, plan.names, plan.counts, budget, options.compression, options.seed, passing)

    def url(self, name: str) -> str:
        return storage.join(self.folder, name)

    def open_shard(self, stack: ExitStack, place: ShardPlace) -> ShardWriter:
        url = self.url(place.name)
        return stack.enter_context(shard_writer(url, f"{url}.idx", self.compression))

    def mark_done(self, task_name: str, result: WriteResult) -> None:
        storage.write(self.url(f"{task_name}.done"), tasks.dumps(result), sync=False)

    def earlier_result(self, task_name: str) -> WriteResult | None:
        """The result of a task that an earlier run finished, if its files are all there."""
        try:
            result = tasks.loads(storage.read(self.url(f"{task_name}.done")))
            if not isinstance(result, WriteResult):  # Another version wrote it.
                return None
            is_whole = all(storage.size(self.url(name)) == size for name, size in result.files.items())
        except (FileNotFoundError, ValueError):
            return None
        return result if is_whole else None


@dataclass(frozen=True)
class Encoded:
    """Some good records of one split: their positions in the source, and their stored bytes."""

    split: int
    positions: Array
    frames: Frames


def encoded(task: SourceTask, job: Job, result: WriteResult) -> Iterator[Encoded]:
    """The task's good records, by block and split. `result` gains their statistics, and the rejects."""
    for records in _encoded_or_passed(task, job, result):
        checks = records.frames.checks
        result.content = (result.content + int(mix(checks, 0).sum())) % 2**64
        if job.probes and not result.met_probe:
            result.met_probe = bool(np.isin(checks, job.probes).any())
        yield records
        del records  # It would still be there while the next block is encoded.


def _encoded_or_passed(task: SourceTask, job: Job, result: WriteResult) -> Iterator[Encoded]:
    if not job.passing.targets or not isinstance(task.part, StoredPart):
        yield from _encoded_blocks(task.part.blocks(), task, job, result)
        return
    for placed, positions in task.part.by_shard():
        if placed.start not in job.passing.targets:
            yield from _encoded_blocks(placed.blocks(positions), task, job, result)
            continue
        for own, frames in passed_frames(placed, positions):
            yield Encoded(job.passing.targets[placed.start], own, frames)
            report(len(frames))


def _encoded_blocks(blocks: Iterator[Block], task: SourceTask, job: Job, result: WriteResult) -> Iterator[Encoded]:
    for block, shares in _by_split(blocks, task):
        rejects: list[Reject] = list(block.rejects)
        result.changes.update(block.notes)
        for split in shares:
            yield from _encoded_share(shares[split], split, job, result, rejects)
        for reject in sorted(rejects, key=lambda reject: reject.position):
            result.rejects.append(Rejected(int(reject.position), task.part.origin(reject.position), reject.reason))
        if len(result.rejects) > job.budget:
            examples = [str(rejected) for rejected in result.rejects[:_EXAMPLES]]
            raise too_many(examples, len(result.rejects), job.budget, exact=False)
        report(len(block) + len(block.rejects))


def _encoded_share(share: Block, split: int, job: Job, result: WriteResult, rejects: list[Reject]) -> Iterator[Encoded]:
    """The share's good records, if any. They are measured before they are framed, as both may take a copy."""
    good, records = encoded_block(share, job.rules)
    rejects += good.rejects
    result.changes.update(good.notes)
    if len(good):
        measured = measure(job.rules.schema, good, job.counts[split])
        result.statistics[split] = statistics.merge([result.statistics.get(split, {}), measured])
        yield Encoded(split, good.positions, frame(records))


def _by_split(blocks: Iterator[Block], task: SourceTask) -> Iterator[tuple[Block, dict[int, Block]]]:
    """Each block of a task, with its records by split. Those blocks have no rejects or notes."""
    positions, splits = task.rows.positions(), task.splits()
    present = np.unique(splits).tolist()
    for block in blocks:
        records = Block(block.positions, block.columns)
        if len(present) == 1:
            shares = {present[0]: records}
        else:
            owners = splits[np.searchsorted(positions, block.positions)]
            shares = {split: records.take(np.flatnonzero(owners == split)) for split in present}
        yield block, {split: share for split, share in shares.items() if len(share)}


def write_shards(task: SourceTask, job: Job) -> WriteResult:
    result = WriteResult()
    places = [ShardPlace(split, number) for split, number in task.shards.items()]
    with ExitStack() as stack:
        writers = {place.split: job.open_shard(stack, place) for place in places}
        for records in encoded(task, job, result):
            writers[records.split].add(records.frames)
            del records  # It would still be there while the next block is encoded.
    for place in places:
        result.add_shard(place, writers[place.split])
    return result
