"""The manifest that results from a write, and the names that its files get.

What a write keeps of the dataset that is there already: its splits, its rules for them, and its records.

The results of a job's tasks, checked and joined into the write that is to be committed.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from shardwright import limits, storage
from shardwright.converters.decisions import Decided
from shardwright.converters.source import Source, too_many
from shardwright.converters.splits import NO_GROUPS
from shardwright.errors import DataError, Placeholder, UsageError, counted, listing, option
from shardwright.format import statistics
from shardwright.format.manifest import Manifest, Shard, Write, shard_name
from shardwright.format.shard_reading import read_frames
from shardwright.format.shards import checksum_of
from shardwright.format.statistics import Statistics
from shardwright.pipelines.options import Options
from shardwright.pipelines.splits.assignment import share_bounds
from shardwright.pipelines.workspace import Request, Workspace
from shardwright.pipelines.write import Job, Rejected, StagedShard, WriteResult
from shardwright.questions import Answer, ask
from shardwright.schema.schema import Schema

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


def merge_task_results(job: Job, source: dict[str, Any], results: Sequence[WriteResult]) -> Staged:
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


_PROBES = 8


def kept_part(
    root: str, old: Manifest | None, options: Options, written: Sequence[str] | None = None
) -> Manifest | None:
    """What stays of `old`; None if the write starts a dataset afresh.

    `written` names the splits that the write has, once the source has been surveyed.
    """
    if old is None or options.append:
        return old
    if written is None:
        written = options.split_names if options.names_its_splits else []
    if options.replace or (options.overwrite and options.split):
        return _without(old, written)
    if options.overwrite:
        return None
    if options.names_its_splits and not set(written) & set(old.splits):
        return old
    raise _refusal(root, old, options, written)


def _refusal(root: str, old: Manifest, options: Options, written: Sequence[str]) -> UsageError:
    others = {split: count for split, count in old.splits.items() if split not in (written or options.split_names)}
    ways = []
    if options.split:
        ways.append(f"{option('overwrite', True)} replaces the split {options.split}.")
    elif others:
        ways.append(f"{option('replace', True)} replaces only the splits that are written now.")
        ways.append(f"{option('overwrite', True)} replaces the whole dataset, and so deletes {splits_text(others)}.")
    else:
        ways.append(f"{option('overwrite', True)} replaces the dataset.")
    ways.append(f"{option('append', True)} adds these records.")
    ways.append(f"{option('split', Placeholder('NAME'))} adds them as another split.")
    title = f"{storage.shown(root)} already holds {splits_text(old.splits)}. Choose what to do:"
    return UsageError("\n  ".join([title, *ways]))


def splits_text(splits: dict[str, int]) -> str:
    return listing([f"{split} ({counted(count, 'record')})" for split, count in splits.items()], len(splits))


def _without(old: Manifest, splits: Sequence[str]) -> Manifest | None:
    shards = tuple(shard for shard in old.shards if shard.split not in splits)
    if not shards:
        return None
    used = {shard.write for shard in shards}
    writes = tuple(write for write in old.writes if write.id in used)
    measured = {split: found for split, found in old.statistics.items() if split not in splits}
    return replace(old, shards=shards, writes=writes, statistics=measured)


def removed_splits(old: Manifest | None, kept: Manifest | None) -> dict[str, int]:
    """The splits of `old` that are replaced or deleted, with their records."""
    staying = kept.splits if kept else {}
    return {split: count for split, count in (old.splits if old else {}).items() if split not in staying}


def require_no_loss(root: str, old: Manifest | None, read: Sequence[str | None], options: Options) -> None:
    """For a write that reads some splits of the very dataset that it overwrites. The others would be gone for good."""
    if old is None or not read or None in read or not options.overwrite or options.split:
        return
    lost = {split: count for split, count in old.splits.items() if split not in read}
    if not lost:
        return
    answers = [Answer("the result is a dataset of its own", {"output": f"{storage.shown(root)}-new"})]
    if not (options.names_its_splits and lost.keys() & set(options.split_names)):
        answers.insert(0, Answer("that is to stay", {"replace": True}, without=["overwrite"]))
    raise ask(f"{option('overwrite', True)} would delete {splits_text(lost)}, which the source leaves out.", *answers)


def with_stored_rules(options: Options, kept: Manifest | None) -> Options:
    """An append is split as the dataset was, and a group that is there already must come to the same split."""
    earlier = [Options.of(write) for write in kept.writes if not write.is_foreign] if kept else []
    ruled = [before for before in earlier if before.splits or before.split_at or _column(before)]
    if kept is None or not ruled:
        return options
    last = ruled[-1]
    if options.append and not options.names_its_splits and not options.split_column and not options.own_splits:
        rule = {keyword: getattr(last, keyword) for keyword in ("splits", "split_at", "stratify", "ordered")}
        rule |= {
            "split_column": None if options.own_splits is False else _column(last),
            "split_by": options.split_by or last.split_by,
        }
        options = replace(options, **rule, seed=options.seed or last.seed, is_inherited=True)
    grouped = [before for before in ruled if before.decided.bounds or before.group_feature]
    if not grouped or options.split_by == NO_GROUPS:
        return options
    before = next((before for before in grouped if before.decided.groups == options.split_by), grouped[-1])
    name, shares = before.decided.groups, before.splits or {}
    is_added_to_its_splits = options.append and not shares.keys().isdisjoint(options.split_names)
    if options.split_by != name and not is_added_to_its_splits:
        return options
    is_alike = list(shares.items()) == list((options.splits or {}).items()) and options.seed in (0, before.seed)
    if is_alike and options.split_by in (None, name) and not options.stratify and not options.ordered:
        decided = Decided(groups=name, case=before.decided.case, bounds=before.decided.bounds or share_bounds(shares))
        return replace(options, split_by=before.split_by, seed=before.seed, decided=decided)
    same = {"splits": ",".join(f"{split}={share!r}" for split, share in shares.items()), "seed": before.seed}
    holding = Answer(
        "that is to hold", {**same, "split_by": name}, without=["split", "split_at", "stratify", "ordered"]
    )
    raise ask(
        f"The dataset keeps each {name} in one split, and with these options one could come to be in several.",
        options.fitted(holding),
        Answer(f"each {name} here is a new one", {"split_by": NO_GROUPS}),
    )


def _column(options: Options) -> str | None:
    return options.split_column or options.decided.column or None


def earlier_copy(old: Manifest | None, staged: Staged, options: Options) -> Write | None:
    """The write that has brought the very records that are to be appended, unless they are wanted again."""
    if old is None or not options.append or options.again:
        return None
    checksums = sorted(str(checksum_of(shard.crc)) for shard in staged.shards)
    for write in old.writes:
        own = [shard for shard in old.shards if shard.write == write.id]
        # A write without a digest is told by its shards.
        is_same = Decided.of(write).content == staged.content or sorted(str(s.checksum) for s in own) == checksums
        if is_same and any(shard.records for shard in own):
            return write
    return None


def probes_for(root: str, old: Manifest | None, source: Source, options: Options) -> list[int]:
    """The checksums of a few stored records that came from where this append reads, as from a folder that has grown."""
    if old is None or not options.append or options.again:
        return []
    from shardwright.converters import registry  # It loads every kind of source.

    described = source.describe()
    related = {
        write.id
        for write in old.writes
        if registry.is_on_record(write.source) or "steps" in write.source
        if any(registry.lies_at(described, place) for place in registry.places(write.source))
        or any(registry.lies_at(write.source, place) for place in registry.places(described))
    }
    shards = [shard for shard in old.shards if shard.write in related and shard.records]
    return [int(next(read_frames(root, shard, 0, 1)).checks[0]) for shard in shards[-_PROBES:]]


def partly_there(root: str) -> UsageError:
    return ask(
        f"{storage.shown(root)} has some of these records already, from the same files. They would be doubled, and "
        f"might come to two splits. Append only what is new, or convert all anew with {option('overwrite', True)}.",
        Answer("all of them are to be added", {"again": True}),
    )


def with_content(options: Options, staged: Staged) -> Options:
    return replace(options, decided=replace(options.decided, content=staged.content))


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
