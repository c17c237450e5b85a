"""The results of a job's tasks, checked and joined into the write that is to be committed."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.converters.source import too_many
from shardwright.errors import DataError, counted
from shardwright.format import statistics
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics
from shardwright.pipelines.write import Job, Rejected, StagedShard, WriteResult

_EXAMPLES = 5


@dataclass(frozen=True)
class Staged:
    """A finished write, whose files are still in the work folder of the name `folder`.

    Attributes:
        source: What the manifest is to say of where the records came from.
        splits: The names of the splits, by the numbers that the shards have for them.
        content: See `Decided.content`.
    """

    folder: str
    schema: Schema
    source: dict[str, Any]
    splits: Sequence[str]
    shards: Sequence[StagedShard]
    statistics: Mapping[str, Statistics]
    rejects: Sequence[Rejected]
    content: str = ""


def checked_rejects(job: Job, results: Sequence[WriteResult]) -> list[Rejected]:
    """All tasks' rejects in the order of the source, if they are few enough. Each task has counted only its own."""
    rejects = sorted(rejected for result in results for rejected in result.rejects)
    examples = [str(rejected) for rejected in rejects[:_EXAMPLES]]
    if len(rejects) > job.budget:
        raise too_many(examples, len(rejects), job.budget, exact=True)
    if len(rejects) == sum(job.counts):
        raise DataError("\n".join(["Every record is bad, so there is nothing to write.", *examples]))
    return rejects


def staged(job: Job, source: dict[str, Any], results: Sequence[WriteResult]) -> Staged:
    rejects = checked_rejects(job, results)
    shards = sorted((shard for result in results for shard in result.shards), key=lambda shard: shard.place)
    if sum(shard.records for shard in shards) + len(rejects) != sum(job.counts):
        raise DataError(
            "The records written and rejected do not add up to those of the source. Did it change meanwhile?"
        )
    measured = {}
    for split, name in enumerate(job.names):
        if job.counts[split]:
            parts = [result.statistics.get(split, {}) for result in results]
            measured[name] = statistics.merge([*parts, job.passing.statistics.get(split, {})])
    content = f"{sum(result.content for result in results) % 2**64:016x}"
    folder, schema = os.path.basename(job.folder), Schema(job.rules.schema)
    return Staged(folder, schema, source, job.names, shards, measured, rejects, content)


def image_notes(results: Sequence[WriteResult]) -> list[str]:
    changes: Counter[str] = Counter()
    for result in results:
        changes.update(result.changes)
    return [f"{change}: {counted(count, 'image')}." for change, count in sorted(changes.items())]
