"""The manifest that results from a write, and the names that its files get."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

from shardwright import limits, storage
from shardwright.errors import DataError, UsageError
from shardwright.format import statistics
from shardwright.format.manifest import Manifest, Shard, Write, shard_name
from shardwright.format.schema import Schema
from shardwright.format.shards import checksum_of
from shardwright.format.statistics import Statistics
from shardwright.pipelines.existing import kept_part
from shardwright.pipelines.options import Options
from shardwright.pipelines.staging import Staged
from shardwright.pipelines.workspace import Request, Workspace
from shardwright.pipelines.write import Rejected

SUFFIXES = {"none": ".tfrecord", "gzip": ".tfrecord.gz"}
_STAGED_REJECTS = "rejects"


def commit(
    space: Workspace, staged: Staged, old: Manifest | None, options: Options, request: Request | None = None
) -> Manifest:
    kept = kept_part(space.root, old, options, staged.splits)
    generation = _generation(old, options)
    write_id = max(write.id for write in old.writes) + 1 if old and kept else 0
    before = kept or Manifest(staged.schema, generation, (), ())

    shards, moves = _named_shards(staged, before.shards, generation, write_id, options.compression)
    rejects = None
    if staged.rejects:
        rejects = f"rejects/{shard_name('write', generation, write_id)}.jsonl"
        lines = "".join(_reject_line(rejected) + "\n" for rejected in staged.rejects)
        storage.write(storage.join(space.folder(staged.folder), _STAGED_REJECTS), lines.encode())
        moves[rejects] = _STAGED_REJECTS
    records = sum(shard.records for shard in shards) + len(staged.rejects)
    write = Write(write_id, staged.source, options.recorded(), records, len(staged.rejects), rejects)

    measured = dict(before.statistics)
    for split, added in staged.statistics.items():
        measured[split] = statistics.merge([measured.get(split, {}), added])
    schema = with_largest_shapes(staged.schema, staged.statistics.values(), kept.schema if kept else None)
    require_few_gaps(schema, measured)
    manifest = Manifest(schema, generation, (*before.writes, write), (*before.shards, *shards), measured)
    space.commit(staged.folder, manifest, moves, old, request)
    return manifest


def _reject_line(rejected: Rejected) -> str:
    """A reason may quote a cell that holds a signed URL."""
    origin, reason = storage.without_secrets(rejected.origin), storage.without_secrets(rejected.reason)
    return json.dumps(asdict(replace(rejected, origin=origin, reason=reason)))


def _generation(old: Manifest | None, options: Options) -> int:
    """Every commit that removes a shard raises the generation, and new files get the newest. So no name comes back.

    The old dataset then stays whole until the commit, and a running Reader never finds other records under a name.
    """
    if old is None:
        return 1
    return old.generation + 1 if options.overwrite or options.replace else old.generation


def _named_shards(
    staged: Staged, kept: tuple[Shard, ...], generation: int, write_id: int, compression: str
) -> tuple[list[Shard], dict[str, str]]:
    """The manifest's entries for the new shards, and the staged name of each of their files."""
    count = len(kept) + len(staged.shards)
    if count > limits.SHARDS:
        raise UsageError(f"The dataset would have {count:,} shards, over the limit of {limits.SHARDS:,}.")
    shards, numbers = [], _next_numbers(kept)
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


def _next_numbers(shards: Iterable[Shard]) -> Counter[str]:
    numbers: Counter[str] = Counter()
    for shard in shards:
        numbers[shard.split] = max(numbers[shard.split], shard_number(shard) + 1)
    return numbers


def shard_number(shard: Shard) -> int:
    """The number in the names of its files, which no other shard of its split has."""
    return int(shard.index.rpartition("-")[2].partition(".")[0])


def with_largest_shapes(schema: Schema, measured: Iterable[Statistics], stored: Schema | None = None) -> Schema:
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
