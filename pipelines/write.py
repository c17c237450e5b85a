"""The work of a conversion's tasks: encode rows of the source, and write them as shards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, Reject
from shardwright.blocks.conform import Rules
from shardwright.blocks.measuring import measure
from shardwright.converters.source import too_many
from shardwright.converters.stored_parts import StoredPart
from shardwright.execution import results
from shardwright.execution.session import report
from shardwright.format import statistics
from shardwright.format.dtypes import Array
from shardwright.format.hashing import mix
from shardwright.format.shards import ShardWriter, shard_writer
from shardwright.format.statistics import Statistics
from shardwright.format.wire.framing import Frames, frame
from shardwright.format.wire.storing import encoded_block
from shardwright.pipelines.passing import Passing, passed_frames
from shardwright.pipelines.plan import Plan, SourceTask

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
        storage.write(self.url(f"{task_name}.done"), results.dumps(result), sync=False)

    def earlier_result(self, task_name: str) -> WriteResult | None:
        """The result of a task that an earlier run finished, if its files are all there."""
        try:
            result = results.loads(storage.read(self.url(f"{task_name}.done")))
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
