"""`shardwright.adopt`: a manifest and indexes for other people's shards, which stay as and where they are."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from shardwright import storage
from shardwright.errors import DataError, UsageError
from shardwright.execution.progress import progress_bar
from shardwright.execution.runner import Runner
from shardwright.format import statistics
from shardwright.format.manifest import ADOPTED, Manifest, shard_name
from shardwright.format.schema import Schema, as_schema
from shardwright.format.targets import shard_urls
from shardwright.pipelines import bare_shards
from shardwright.pipelines.commit import kept_part, with_largest_shapes
from shardwright.pipelines.options import Options
from shardwright.pipelines.workspace import workspace
from shardwright.readers.dataset import Dataset
from shardwright.storage.paths import Path
from shardwright.validation.report import ERROR, grouped
from shardwright.validation.scan import Place, ScanTask, scan_shard


def checked_manifest(
    splits: Mapping[str, Sequence[str]], folder: str, given: Schema | None, runner: Runner
) -> Manifest:
    """A whole manifest for bare shards, with their indexes in `folder`, if every record can be read."""
    manifest = bare_shards.draft(splits, folder, given, runner)
    tasks, done, counts = [], dict.fromkeys(splits, 0), manifest.splits
    for shard in manifest.shards:
        tasks.append(ScanTask("", shard, manifest.schema, place=Place(done[shard.split], counts[shard.split])))
        done[shard.split] += shard.records
    results = runner.map("Checking", scan_shard, tasks, [shard.records for shard in manifest.shards])
    if errors := [
        problem for problem in grouped(p for result in results for p in result.problems) if problem.severity == ERROR
    ]:
        raise DataError("\n".join(["These shards cannot be read as one dataset.", *map(str, errors[:5])]))
    found = {
        split: statistics.merge(r.statistics for t, r in zip(tasks, results, strict=True) if t.shard.split == split)
        for split in splits
    }
    return replace(manifest, schema=with_largest_shapes(manifest.schema, found.values()), statistics=found)


def adopt(
    shards: Path | Iterable[Path],
    output: Path,
    *,
    split: str | None = None,
    schema: Schema | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    quiet: bool = False,
) -> Dataset:
    """Make a dataset at `output` of existing TFRecord files of Examples, and open it.

    Args:
        shards: Files, globs or a folder; plain, gzip or zlib.
        split: Their split; "train" by default. A new name adds a split to an adopted dataset.
        schema: Features that replace the inferred ones, such as a dtype and shape for raw bytes.
        overwrite: Replace the dataset or, with `split`, that split. Adopted shards are never deleted.
    """
    root, options = storage.locate(output), Options(split=split, overwrite=overwrite)
    given, (name,) = None if schema is None else as_schema(schema), options.split_names
    with progress_bar(quiet) as progress, storage.explained(), workspace(root) as space:
        old = Manifest.find(root)
        kept = kept_part(root, old, options)
        splits: dict[str, list[str]] = {}
        if kept is not None:
            if any(write.source.get("kind") != ADOPTED for write in kept.writes):
                raise UsageError(f"{storage.shown(root)} holds converted shards. Adopt into a folder of its own.")
            if given is None and "schema" in kept.writes[0].options:
                given = Schema.from_json(kept.writes[0].options["schema"], strict=False)
            for shard in kept.shards:  # The schema must hold all splits, so they are all read again.
                splits.setdefault(shard.split, []).append(storage.join(root, shard.path))
        splits[name] = shard_urls(shards)
        if len({url for urls in splits.values() for url in urls}) < sum(map(len, splits.values())):
            raise UsageError("Some of these shards are already in another split.")
        folder, generation = f"job-{uuid.uuid4().hex}", old.generation + 1 if old else 1
        try:
            manifest = checked_manifest(splits, space.folder(folder), given, Runner(workers, progress=progress))
        except BaseException:
            storage.delete_tree(space.folder(folder))
            raise
        placed, moves, numbers = [], {}, dict.fromkeys(splits, 0)
        for shard in manifest.shards:
            index = f"index/{shard_name(shard.split, generation, numbers[shard.split])}.idx"
            numbers[shard.split] += 1
            moves[index] = shard.index.rpartition("/")[2]
            placed.append(replace(shard, path=shard.path.removeprefix(root + "/"), index=index))
        manifest = replace(manifest, generation=generation, shards=tuple(placed))
        space.commit(folder, manifest, moves, old)
    return Dataset(root, manifest, name)
