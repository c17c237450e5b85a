"""The work of a conversion's tasks: encode rows of the source, and write them as shards.

A task writes only into the job's folder, each file whole or not at all, and gives the same bytes whenever it runs. So
it may be tried again, and a later run spares it if its result and its files are there.
"""

import itertools
import json
import zlib
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, Reject
from shardwright.blocks.conform import Rules
from shardwright.codec.encoder import encode_block
from shardwright.codec.framing import Frames
from shardwright.codec.memory import Recycler
from shardwright.converters.source import too_many
from shardwright.converters.stored import StoredPart
from shardwright.errors import DataError
from shardwright.format import statistics
from shardwright.format.hashing import mix
from shardwright.format.measuring import measure
from shardwright.format.shards import ShardWriter, open_shard_writer
from shardwright.format.statistics import Statistics
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.passthrough import Passthrough, read_unchanged
from shardwright.pipelines.plan import Plan
from shardwright.pipelines.sharding import ShardPlace, SourceTask
from shardwright.schema.dtypes import Array
from shardwright.tasks import Checkpoints, Stage, report

_INDEX_ENTRY_BYTES = 8
_EXAMPLES, _EARLY_EXAMPLES = 5, 3


@dataclass(frozen=True, order=True)
class Rejected:
    """A line of the rejects file."""

    position: int
    origin: str
    reason: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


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
        packed_statistics: By the split's number. The driver holds all results, and as dicts these would fill it.
        changes: How many images were normalised, by what was done to them.
        files: The size of each file that it left, by name.
        content: The sum of a hash of each record that it encoded.
        met_probe: Whether one of those records is among the job's `probes`.
    """

    packed_statistics: dict[int, bytes] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)
    rejects: list[Rejected] = field(default_factory=list)
    shards: list[StagedShard] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    content: int = 0
    met_probe: bool = False

    def unpack_statistics(self, split: int) -> Statistics:
        return json.loads(zlib.decompress(self.packed_statistics[split])) if split in self.packed_statistics else {}


def pack_statistics(measured: Statistics) -> bytes:
    return zlib.compress(json.dumps(measured).encode(), 1)


@dataclass(frozen=True, kw_only=True)
class WriteSettings:
    """What all tasks of a write share. Their files go to `folder`, and stay there until the commit.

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
    passthrough: Passthrough = field(default_factory=Passthrough)
    probes: Sequence[int] = ()

    @classmethod
    def of(cls, plan: Plan, folder: str, probes: Sequence[int] = ()) -> "WriteSettings":
        return cls(
            folder=folder,
            rules=plan.rules,
            names=plan.names,
            counts=plan.counts,
            budget=plan.options.budget(max(plan.survey.count, plan.survey.most_before)),
            compression=plan.options.compression,
            seed=plan.options.seed,
            passthrough=Passthrough.of(plan),
            probes=probes,
        )

    def url(self, name: str) -> str:
        return storage.join(self.folder, name)

    @contextmanager
    def open_shard(self, place: ShardPlace, result: WriteResult) -> Iterator[ShardWriter]:
        """`result` gains the shard once it is whole."""
        url = self.url(place.name)
        with open_shard_writer(url, f"{url}.idx", self.compression) as writer:
            yield writer
        result.shards.append(StagedShard(place, writer.records, writer.size, writer.crc))
        result.files[place.name] = writer.size
        result.files[f"{place.name}.idx"] = _INDEX_ENTRY_BYTES * (writer.records + 1)

    def has_files(self, result: object) -> bool:
        """Whether all is there that a task of an earlier run has left."""
        try:
            return isinstance(result, WriteResult) and all(
                storage.size(self.url(name)) == size for name, size in result.files.items()
            )
        except FileNotFoundError:
            return False


@dataclass(frozen=True)
class Encoded:
    """Some good records of one split: their positions in the source, and their stored bytes."""

    split: int
    positions: Array
    frames: Frames


def write_in_order(plan: Plan, settings: WriteSettings, runner: Runner) -> list[WriteResult]:
    """Write all shards of a plan, with the records in the order of the source."""
    tasks = plan.shard_tasks()
    checkpoints = Checkpoints(settings.folder, "write", settings.has_files, plan.notes)
    write, records = partial(write_shards, settings=settings), [task.rows.count for task in tasks]
    results: list[WriteResult] = runner.run(Stage("Writing", write, tasks, records, checkpoints=checkpoints))[0]
    return results


def collect_rejects(settings: WriteSettings, results: Sequence[WriteResult]) -> list[Rejected]:
    """All tasks' rejects in the order of the source, if they are few enough. Each task has counted only its own."""
    rejects = sorted(rejected for result in results for rejected in result.rejects)
    examples = [str(rejected) for rejected in rejects[:_EXAMPLES]]
    if len(rejects) > settings.budget:
        raise too_many(examples, len(rejects), settings.budget, exact=True)
    if len(rejects) == sum(settings.counts):
        raise DataError("\n".join(["Every record is bad, so there is nothing to write.", *examples]))
    return rejects


def write_shards(task: SourceTask, settings: WriteSettings) -> WriteResult:
    encoder = TaskEncoder(task, settings)
    with ExitStack() as stack:
        writers = {}
        for split, shards in itertools.groupby(task.shards, lambda shard: shard[0].split):
            writers[split] = stack.enter_context(_SplitWriter(list(shards), settings, encoder.result))
        for records in encoder.encode():
            writers[records.split].add(records)
            del records  # It would still be there while the next block is encoded.
        for writer in writers.values():
            writer.open_rest()
    return encoder.result


class _SplitWriter(ExitStack):
    """Fills a task's shards of one split in turn, with one open at a time. See `SourceTask.shards`."""

    def __init__(self, shards: Sequence[tuple[ShardPlace, int]], settings: WriteSettings, result: WriteResult) -> None:
        super().__init__()
        self._left, self._settings, self._result = deque(shards), settings, result
        self._open_next()

    def _open_next(self) -> None:
        self.close()
        place, self._stop = self._left.popleft()
        self._writer = self.enter_context(self._settings.open_shard(place, self._result))

    def add(self, records: Encoded) -> None:
        start = 0
        while (stop := int(np.searchsorted(records.positions, self._stop))) < len(records.frames):
            self._writer.add(records.frames.between(start, stop))
            self._open_next()
            start = stop
        self._writer.add(records.frames.between(start, stop))

    def open_rest(self) -> None:
        """A shard whose records were all rejected exists all the same."""
        while self._left:
            self._open_next()


class TaskEncoder:
    """Encodes the rows of one task. `result` gains their statistics, and the rejects."""

    def __init__(self, task: SourceTask, settings: WriteSettings) -> None:
        self.result = WriteResult()
        self._measured: dict[int, Statistics] = {}
        self._task, self._settings, self._memory = task, settings, Recycler()

    def encode(self) -> Iterator[Encoded]:
        """The good records, by block and split."""
        result, probes = self.result, self._settings.probes
        for records in self._encode_or_pass():
            checks = records.frames.checks
            result.content = (result.content + int(mix(checks, 0).sum())) % 2**64
            if probes and not result.met_probe:
                result.met_probe = bool(np.isin(checks, probes).any())
            yield records
            del records  # It would still be there while the next block is encoded.
        result.packed_statistics = {split: pack_statistics(own) for split, own in self._measured.items()}

    def _encode_or_pass(self) -> Iterator[Encoded]:
        part, targets = self._task.part, self._settings.passthrough.targets
        if not targets or not isinstance(part, StoredPart):
            yield from self._encode_blocks(part.blocks())
            return
        for placed, positions in part.by_shard():
            if placed.start not in targets:
                yield from self._encode_blocks(placed.blocks(positions))
                continue
            for own, frames in read_unchanged(placed, positions, self._memory):
                yield Encoded(targets[placed.start], own, frames)
                report(len(frames))

    def _encode_blocks(self, blocks: Iterator[Block]) -> Iterator[Encoded]:
        for block, shares in _divide_by_split(blocks, self._task):
            rejects = list(block.rejects)
            self.result.changes.update(block.notes)
            for split in shares:
                yield from self._encode_share(shares[split], split, rejects)
            self._set_aside(rejects)
            report(len(block) + len(block.rejects))

    def _encode_share(self, share: Block, split: int, rejects: list[Reject]) -> Iterator[Encoded]:
        """The share's good records, if any. They are measured before they are framed, as both may take a copy."""
        rules, measured = self._settings.rules, self._measured
        good, examples = encode_block(share, rules)
        rejects += good.rejects
        self.result.changes.update(good.notes)
        if len(good):
            own = measure(rules.schema, good, self._settings.counts[split])
            measured[split] = statistics.merge([measured.get(split, {}), own])
            yield Encoded(split, good.positions, examples.frame(self._memory))

    def _set_aside(self, rejects: Sequence[Reject]) -> None:
        """Stops as soon as this task alone has too many."""
        every, budget = self.result.rejects, self._settings.budget
        every += sorted(
            Rejected(int(bad.position), self._task.part.origin(bad.position), bad.reason) for bad in rejects
        )
        if len(every) > budget:
            raise too_many([str(rejected) for rejected in every[:_EARLY_EXAMPLES]], len(every), budget, exact=False)


def _divide_by_split(blocks: Iterator[Block], task: SourceTask) -> Iterator[tuple[Block, dict[int, Block]]]:
    """Each block of a task, with its records by split. Those blocks have no rejects or notes."""
    positions, splits = task.rows.positions(), task.unpack_splits()
    present = np.flatnonzero(np.bincount(splits)).tolist()
    for block in blocks:
        records = Block(block.positions, block.columns)
        if len(present) == 1:
            shares = {present[0]: records}
        else:
            owners = splits[np.searchsorted(positions, block.positions)]
            shares = {split: records.take(np.flatnonzero(owners == split)) for split in present}
        yield block, {split: share for split, share in shares.items() if len(share)}
