"""From the results of a job's tasks to the dataset's next manifest.

`merge_task_results` checks that every record is accounted for, and `commit` names the files and writes the manifest.
No file name ever comes back with other records. How the files move, and why a kill does no harm, is in `workspace`.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, counted
from shardwright.format import statistics, versions
from shardwright.format.manifest import Manifest, Shard, Write, shard_name
from shardwright.format.schema import Schema
from shardwright.format.shards import checksum_of
from shardwright.format.statistics import Statistics
from shardwright.pipelines.destination import Destination
from shardwright.pipelines.options import Options
from shardwright.pipelines.sharding import require_room
from shardwright.pipelines.workspace import Request, Workspace
from shardwright.pipelines.write import Rejected, StagedShard, WriteResult, WriteSettings, collect_rejects

SUFFIXES = {"none": ".tfrecord", "gzip": ".tfrecord.gz"}
_STAGED_REJECTS = "rejects"


@dataclass(frozen=True, kw_only=True)
class StagedWrite:
    """A finished write, whose files are still in the work folder of the name `folder`.

    Attributes:
        source: What the manifest is to say of where the records came from.
        splits: The names of the splits, by the numbers that the shards have for them.
        content: See `Decided.content`.
        notes: What was done to how many images.
    """

    folder: str
    schema: Schema
    source: dict[str, Any]
    splits: Sequence[str]
    shards: Sequence[StagedShard]
    statistics: Mapping[str, Statistics]
    rejects: Sequence[Rejected]
    content: str
    notes: Sequence[str]

    @property
    def checksums(self) -> list[dict[str, str]]:
        return [checksum_of(shard.crc) for shard in self.shards]


def merge_task_results(settings: WriteSettings, source: dict[str, Any], results: Sequence[WriteResult]) -> StagedWrite:
    rejects = collect_rejects(settings, results)
    shards = sorted((shard for result in results for shard in result.shards), key=lambda shard: shard.place)
    if sum(shard.records for shard in shards) + len(rejects) != sum(settings.counts):
        raise DataError(
            "The records written and rejected do not add up to those of the source. Did it change meanwhile?"
        )
    measured = {}
    for split, name in enumerate(settings.names):
        if settings.counts[split]:
            parts = (result.unpack_statistics(split) for result in results)
            measured[name] = statistics.merge(chain(parts, [settings.passthrough.statistics.get(split, {})]))
    changes = sum((result.changes for result in results), Counter[str]())
    return StagedWrite(
        folder=os.path.basename(settings.folder),
        schema=Schema(settings.rules.schema),
        source=source,
        splits=settings.names,
        shards=shards,
        statistics=measured,
        rejects=rejects,
        content=f"{sum(result.content for result in results) % 2**64:016x}",
        notes=[f"{change}: {counted(count, 'image')}." for change, count in sorted(changes.items())],
    )


def commit(
    space: Workspace, staged: StagedWrite, old: Manifest | None, options: Options, request: Request | None = None
) -> Manifest:
    """Make the staged write a part of the dataset. `options` are those of its plan."""
    kept = Destination(space.root, old, options).kept(staged.splits)
    options = replace(options, decided=replace(options.decided, content=staged.content))
    generation = _choose_generation(old, options)
    write_id = max(write.id for write in old.writes) + 1 if old and kept else 0
    before = kept or Manifest(staged.schema, generation, (), ())

    shards, moves = _name_shards(staged, before.shards, generation, write_id, options.compression)
    rejects = None
    if staged.rejects:
        rejects = f"rejects/{shard_name('write', generation, write_id)}.jsonl"
        lines = "".join(_format_reject(rejected) + "\n" for rejected in staged.rejects)
        storage.write(storage.join(space.folder(staged.folder), _STAGED_REJECTS), lines.encode())
        moves[rejects] = _STAGED_REJECTS
    records = sum(shard.records for shard in shards) + len(staged.rejects)
    write = Write(write_id, staged.source, options.to_json(), records, len(staged.rejects), rejects)

    measured = dict(before.statistics)
    for split, added in staged.statistics.items():
        measured[split] = statistics.merge([measured.get(split, {}), added])
    schema = fill_largest_shapes(staged.schema, staged.statistics.values(), kept.schema if kept else None)
    require_few_gaps(schema, measured)
    manifest = Manifest(schema, generation, (*before.writes, write), (*before.shards, *shards), measured)
    return space.commit(staged.folder, manifest, moves, old, request, change=_name_change(kept, options))


def _name_change(kept: Manifest | None, options: Options) -> str:
    if kept is None:
        return versions.OVERWRITE
    if options.overwrite or options.replace:
        return versions.REPLACE
    return versions.APPEND if options.append else versions.ADD_SPLIT


def _format_reject(rejected: Rejected) -> str:
    """A reason may quote a cell that holds a signed URL."""
    origin, reason = storage.without_secrets(rejected.origin), storage.without_secrets(rejected.reason)
    return json.dumps(asdict(replace(rejected, origin=origin, reason=reason)))


def _choose_generation(old: Manifest | None, options: Options) -> int:
    """Every commit that removes a shard raises the generation, and new files get the newest. So no name comes back.

    The old dataset then stays whole until the commit, and a running Reader never finds other records under a name.
    """
    if old is None:
        return 1
    return old.next_generation if options.overwrite or options.replace else old.generation


def _name_shards(
    staged: StagedWrite, kept: tuple[Shard, ...], generation: int, write_id: int, compression: str
) -> tuple[list[Shard], dict[str, str]]:
    """The manifest's entries for the new shards, and the staged name of each of their files."""
    require_room(len(kept), len(staged.shards))
    shards, numbers = [], _find_next_numbers(kept)
    moves: dict[str, str] = {}
    for shard in staged.shards:
        split = staged.splits[shard.place.split]
        stem = shard_name(split, generation, numbers[split])
        numbers[split] += 1
        path, index = stem + SUFFIXES[compression], f"index/{stem}.idx"
        shards.append(
            Shard(path, index, split, write_id, shard.records, shard.bytes, compression, checksum_of(shard.crc))
        )
        moves |= {path: shard.place.name, index: f"{shard.place.name}.idx"}
    return shards, moves


def _find_next_numbers(shards: Iterable[Shard]) -> Counter[str]:
    numbers: Counter[str] = Counter()
    for shard in shards:
        numbers[shard.split] = max(numbers[shard.split], shard_number(shard) + 1)
    return numbers


def shard_number(shard: Shard) -> int:
    """The number in the names of its files, which no other shard of its split has."""
    return int(shard.index.rpartition("-")[2].partition(".")[0])


def fill_largest_shapes(schema: Schema, measured: Iterable[Statistics], stored: Schema | None = None) -> Schema:
    """The schema with each `max_shape` filled in, from new statistics and from the dataset that is added to."""
    features, merged = dict(schema), statistics.merge(measured)
    for name, feature in schema.items():
        if not feature.variable_axes:
            continue
        shapes = [[size or 0 for size in feature.shape]]
        if "max_shape" in merged.get(name, {}):
            shapes.append(merged[name]["max_shape"])
        if stored and stored[name].max_shape:
            shapes.append(list(stored[name].max_shape or ()))
        features[name] = replace(feature, max_shape=tuple(max(sizes) for sizes in zip(*shapes, strict=True)))
    return Schema(features)


def require_few_gaps(schema: Schema, measured: Mapping[str, Statistics]) -> None:
    for split, summaries in measured.items():
        for name, feature in schema.items():
            if problem := statistics.excess_gaps(feature, summaries.get(name, {})):
                raise DataError(f"Split {split}, feature {name!r}: {problem}.")
