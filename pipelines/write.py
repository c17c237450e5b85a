"""The work of a conversion's tasks: encode rows of the source, and write them as shards."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Reject
from shardwright.blocks.conform import Rules
from shardwright.blocks.measuring import measure
from shardwright.converters.source import too_many
from shardwright.execution import results as plain
from shardwright.execution.session import report
from shardwright.format import statistics
from shardwright.format.dtypes import Array
from shardwright.format.shards import ShardWriter, shard_writer
from shardwright.format.statistics import Statistics
from shardwright.format.wire.framing import Frames
from shardwright.format.wire.storing import framed
from shardwright.pipelines.plan import SourceTask

Summary = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """What all tasks share. Their files go to `folder`, and stay there until the commit."""

    folder: str
    rules: Rules
    counts: list[int]
    budget: int
    compression: str
    seed: int

    def url(self, name: str) -> str:
        return storage.join(self.folder, name)

    def finish(self, name: str, summary: Summary) -> Summary:
        """Mark a task as done. `summary["files"]` gives the size of each file that it left."""
        storage.write(self.url(f"{name}.done"), plain.dumps(summary), sync=False)
        return summary

    def finished(self, name: str) -> Summary | None:
        """The summary of a task that an earlier run finished, if its files are all there."""
        try:
            summary: Summary = plain.loads(storage.read(self.url(f"{name}.done")))
            return (
                summary
                if all(storage.size(self.url(file)) == size for file, size in summary["files"].items())
                else None
            )
        except (FileNotFoundError, ValueError):
            return None


@dataclass
class Tally:
    """What a task learns of the records that it encodes."""

    statistics: dict[int, Statistics] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)
    rejects: list[tuple[int, str, str]] = field(default_factory=list)

    def summary(self) -> Summary:
        return {"statistics": self.statistics, "notes": dict(self.notes), "rejects": sorted(self.rejects)}


def encoded(task: SourceTask, job: Job, tally: Tally) -> Iterator[tuple[int, Array, Frames]]:
    """The task's good records by block and split: the split, their positions and their bytes."""
    positions, splits = task.rows.positions(), task.splits()
    present = np.unique(splits).tolist()
    for block in task.part.blocks():
        rejects: list[Reject] = list(block.rejects)
        tally.notes.update(block.notes)
        bare = replace(block, rejects=(), notes=Counter())
        owners = splits[np.searchsorted(positions, block.positions)] if len(present) > 1 else None
        for split in present:
            share = bare if owners is None else bare.take(np.flatnonzero(owners == split))
            if not len(share):
                continue
            share, frames = framed(share, job.rules)
            rejects += share.rejects
            tally.notes.update(share.notes)
            if len(share):
                found = measure(job.rules.schema, share, job.counts[split])
                tally.statistics[split] = statistics.merge([tally.statistics.get(split, {}), found])
                yield split, share.positions, frames
        rejects.sort(key=lambda reject: reject.position)
        tally.rejects += [(reject.position, task.part.origin(reject.position), reject.reason) for reject in rejects]
        if len(tally.rejects) > job.budget:
            examples = [f"{origin}: {reason}" for _, origin, reason in tally.rejects[:3]]
            raise too_many(examples, len(tally.rejects), job.budget, exact=False)
        report(len(block) + len(block.rejects))


def staged_name(split: int, shard: int) -> str:
    return f"shard-{split}-{shard}"


def shard_summary(writers: dict[tuple[int, int], ShardWriter]) -> Summary:
    """The entries under which the commit finds closed shards, by (split, shard)."""
    shards = []
    files: dict[str, int] = {}
    for (split, shard), writer in writers.items():
        name = staged_name(split, shard)
        shards.append((split, shard, name, writer.records, writer.size, writer.crc))
        files |= {name: writer.size, f"{name}.idx": 8 * (writer.records + 1)}
    return {"shards": shards, "files": files}


def open_shard(stack: ExitStack, folder: str, split: int, shard: int, compression: str) -> ShardWriter:
    url = storage.join(folder, staged_name(split, shard))
    return stack.enter_context(shard_writer(url, f"{url}.idx", compression))


def write_shards(task: SourceTask, job: Job) -> Summary:
    tally = Tally()
    with ExitStack() as stack:
        writers = {key: open_shard(stack, job.folder, *key, job.compression) for key in task.shards.items()}
        for split, _, frames in encoded(task, job, tally):
            writers[split, task.shards[split]].add(frames)
    return job.finish(f"write-{task.number}", tally.summary() | shard_summary(writers))
