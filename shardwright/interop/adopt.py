"""`shardwright.adopt`: a manifest and indexes for other people's shards, which stay as and where they are."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from shardwright import storage
from shardwright.describe.notes import tell
from shardwright.errors import DataError, UsageError
from shardwright.execution.runner import Runner, running
from shardwright.format import statistics
from shardwright.format.manifest import ADOPTED, Manifest, shard_name
from shardwright.format.schema import Schema, as_schema
from shardwright.format.targets import find_shards
from shardwright.interop.split_names import mixed_splits_warning
from shardwright.pipelines import bare_shards
from shardwright.pipelines.commit import kept_part, with_largest_shapes
from shardwright.pipelines.options import Options
from shardwright.pipelines.workspace import workspace
from shardwright.readers.dataset import Dataset
from shardwright.storage.paths import Path
from shardwright.validation.report import ERROR, grouped
from shardwright.validation.scan import Place, ScanResult, ScanTask, scan_shard

_LISTED_PROBLEMS = 5


def checked_manifest(
    splits: Mapping[str, Sequence[str]], folder: str, given: Schema | None, runner: Runner
) -> Manifest:
    """A whole manifest for bare shards, with their indexes in `folder`, if every record can be read."""
    manifest = bare_shards.draft(splits, folder, given, runner)
    results = runner.map("Checking", scan_shard, _scan_tasks(manifest), [shard.records for shard in manifest.shards])
    _require_readable(results)
    measured: dict[str, statistics.Statistics] = {split: {} for split in splits}
    for shard, result in zip(manifest.shards, results, strict=True):
        measured[shard.split] = statistics.merge([measured[shard.split], result.statistics])
    return replace(manifest, schema=with_largest_shapes(manifest.schema, measured.values()), statistics=measured)


def _scan_tasks(manifest: Manifest) -> list[ScanTask]:
    tasks, totals = [], manifest.splits
    before: Counter[str] = Counter()
    for shard in manifest.shards:
        tasks.append(ScanTask("", shard, manifest.schema, place=Place(before[shard.split], totals[shard.split])))
        before[shard.split] += shard.records
    return tasks


def _require_readable(results: Sequence[ScanResult]) -> None:
    problems = grouped(problem for result in results for problem in result.problems)
    errors = [str(problem) for problem in problems if problem.severity == ERROR]
    if errors:
        raise DataError("\n".join(["These shards cannot be read as one dataset.", *errors[:_LISTED_PROBLEMS]]))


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
        quiet: Show no progress bar, note or warning.
    """
    root, options = storage.locate(output), Options(split=split, overwrite=overwrite)
    given = None if schema is None else as_schema(schema)
    (name,) = options.split_names
    with (
        running(workers, quiet=quiet, in_process="memory://" in f"{root}{shards}") as runner,
        storage.explained(),
        workspace(root) as space,
    ):
        old = Manifest.find(root)
        kept = kept_part(root, old, options)
        splits = _kept_shards(root, kept)  # The schema must hold all splits, so they are all read again.
        if given is None:
            given = _schema_on_record(kept)
        found = find_shards(shards)
        tell(found.notes, quiet)
        splits[name] = found.urls
        _require_distinct(splits)
        folder = f"job-{uuid.uuid4().hex}"
        try:
            manifest = checked_manifest(splits, space.folder(folder), given, runner)
        except BaseException:
            storage.delete_tree(space.folder(folder))
            raise
        generation = old.generation + 1 if old else 1
        manifest, moves = _placed(root, manifest, generation)
        space.commit(folder, manifest, moves, old)
        if warning := mixed_splits_warning(root, manifest, name, schema):
            tell([f"Warning: {warning}"], quiet)
    return Dataset(root, manifest, name)


def _kept_shards(root: str, kept: Manifest | None) -> dict[str, list[str]]:
    """The files of the splits that stay."""
    if kept is None:
        return {}
    if any(write.source.get("kind") != ADOPTED for write in kept.writes):
        raise UsageError(f"{storage.shown(root)} holds converted shards. Adopt into a folder of its own.")
    return {split: [storage.join(root, shard.path) for shard in kept.shards_of(split)] for split in kept.splits}


def _schema_on_record(kept: Manifest | None) -> Schema | None:
    """The features that the user gave for the splits that stay."""
    if kept is None or "schema" not in kept.writes[0].options:
        return None
    return Schema.from_json(kept.writes[0].options["schema"], strict=False)


def _require_distinct(splits: Mapping[str, Sequence[str]]) -> None:
    urls = [url for own in splits.values() for url in own]
    if len(set(urls)) < len(urls):
        raise UsageError("Some of these shards are already in another split.")


def _placed(root: str, draft: Manifest, generation: int) -> tuple[Manifest, dict[str, str]]:
    """The manifest as it is to stand in `root`, and for each of its indexes the name of the file that is drafted."""
    shards, moves = [], {}
    numbers: Counter[str] = Counter()
    for shard in draft.shards:
        index = f"index/{shard_name(shard.split, generation, numbers[shard.split])}.idx"
        numbers[shard.split] += 1
        moves[index] = shard.index.rpartition("/")[2]
        shards.append(replace(shard, path=shard.path.removeprefix(root + "/"), index=index))
    return replace(draft, generation=generation, shards=tuple(shards)), moves
