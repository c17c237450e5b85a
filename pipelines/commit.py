"""What a write keeps of the dataset that is there, and the manifest that results."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import limits, storage
from shardwright.errors import DataError, UsageError
from shardwright.format import statistics
from shardwright.format.manifest import Manifest, Shard, Write, shard_name
from shardwright.format.schema import Schema
from shardwright.format.shards import checksum_of
from shardwright.format.statistics import Statistics
from shardwright.pipelines.options import Options
from shardwright.pipelines.workspace import Workspace


def kept_part(root: str, old: Manifest | None, options: Options) -> Manifest | None:
    """What stays of `old`; None if the write starts a dataset afresh."""
    if old is None or options.append:
        return old
    if options.overwrite:
        shards = tuple(shard for shard in old.shards if options.split and shard.split != options.split)
        writes = tuple(write for write in old.writes if any(shard.write == write.id for shard in shards))
        found = {split: summary for split, summary in old.statistics.items() if split != options.split}
        return replace(old, shards=shards, writes=writes, statistics=found) if shards else None
    taken = [name for name in options.split_names if name in old.splits]
    if taken or not (options.split or options.splits):
        what = f"a split {taken[0]!r}" if taken and (options.split or options.splits) else "a dataset"
        raise UsageError(
            f"{storage.shown(root)} already holds {what}. Pass --overwrite to replace it, --append to add "
            "records, or --split NAME to add another split."
        )
    return old


def require_same_groups(kept: Manifest | None, options: Options) -> None:
    """A group stays in one split across appends only while the shares and the seed stay the same."""
    for write in kept.writes if kept and options.split_by else ():
        before = write.options
        same = (
            list(before.get("splits", {}).items()) == list((options.splits or {}).items())
            and before.get("seed") == options.seed
        )
        if before.get("split_by") == options.split_by and not same:
            shares = ",".join(f"{name}={share:g}" for name, share in before["splits"].items())
            raise UsageError(
                f"Groups would cross splits. Repeat the first write's --splits {shares} --seed {before['seed']}."
            )


@dataclass(frozen=True)
class Staged:
    """A finished write, still in the work folder.

    Attributes:
        shards: The split, file name, records, bytes and CRC of each, in order. Its index is NAME.idx.
        rejects: The position, origin and reason of each.
    """

    folder: str
    schema: Schema
    source: dict[str, Any]
    shards: Sequence[tuple[str, str, int, int, int]]
    statistics: Mapping[str, Statistics]
    rejects: Sequence[tuple[int, str, str]] = field(default=())


def commit(space: Workspace, staged: Staged, old: Manifest | None, options: Options, job: Any = None) -> Manifest:
    kept = kept_part(space.root, old, options)
    generation = old.generation + options.overwrite if old else 1
    write_id = max((write.id for write in old.writes), default=-1) + 1 if old and kept else 0
    shards = list(kept.shards if kept else ())
    moves: dict[str, str] = {}
    numbering = _numbering(shards)
    for split, name, records, size, crc in staged.shards:
        own_generation, number = numbering.get(split, (generation, 0))
        numbering[split] = (own_generation, number + 1)
        stem = shard_name(split, own_generation, number)
        path, index = f"{stem}.tfrecord{'.gz' * (options.compression == 'gzip')}", f"index/{stem}.idx"
        shards.append(Shard(path, index, split, write_id, records, size, options.compression, checksum_of(crc)))
        moves |= {path: name, index: f"{name}.idx"}
    if len(shards) > limits.SHARDS:
        raise UsageError(f"The dataset would have {len(shards):,} shards, over the limit of {limits.SHARDS:,}.")
    rejects = None
    if staged.rejects:
        rejects = f"rejects/{shard_name('write', generation, write_id)}.jsonl"
        lines = (
            json.dumps({"position": p, "origin": origin, "reason": reason}) + "\n"
            for p, origin, reason in staged.rejects
        )
        storage.write(storage.join(space.folder(staged.folder), "rejects"), "".join(lines).encode())
        moves[rejects] = "rejects"
    records = sum(shard[2] for shard in staged.shards) + len(staged.rejects)
    write = Write(write_id, staged.source, options.recorded(), records, len(staged.rejects), rejects)
    found = dict(kept.statistics if kept else {})
    for split, summary in staged.statistics.items():
        found[split] = statistics.merge([found.get(split, {}), summary])
    schema = with_largest_shapes(staged.schema, staged.statistics.values(), kept.schema if kept else None)
    require_few_gaps(schema, found)
    manifest = Manifest(schema, generation, (*(kept.writes if kept else ()), write), tuple(shards), found)
    space.commit(staged.folder, manifest, moves, old, job)
    return manifest


def _numbering(shards: Iterable[Shard]) -> dict[str, tuple[int, int]]:
    """The generation and the next number of each split."""
    matches = ((shard.split, re.search(r"-g(\d+)-(\d+)\.idx$", shard.index)) for shard in shards)
    return {split: (int(match[1]), int(match[2]) + 1) for split, match in matches if match}


def with_largest_shapes(schema: Schema, found: Iterable[Statistics], stored: Schema | None = None) -> Schema:
    features, merged = dict(schema), statistics.merge(found)
    for name, feature in schema.items():
        if feature.variable_axes:
            shapes = [
                [size or 0 for size in feature.shape],
                merged.get(name, {}).get("max_shape"),
                stored and stored[name].max_shape,
            ]
            features[name] = replace(feature, max_shape=tuple(map(max, zip(*filter(None, shapes), strict=True))))
    return Schema(features)


def require_few_gaps(schema: Schema, found: Mapping[str, Statistics]) -> None:
    for split, summaries in found.items():
        for name, feature in schema.items():
            if problem := statistics.excess_gaps(feature, summaries.get(name, {})):
                raise DataError(f"Split {split}, feature {name!r}: {problem}.")
