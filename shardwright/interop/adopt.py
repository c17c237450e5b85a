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
from shardwright.format.schema import Schema, as_schema, fitted, loose
from shardwright.format.targets import find_shards
from shardwright.interop.split_names import mixed_splits_warning
from shardwright.pipelines import bare_shards
from shardwright.pipelines.commit import kept_part, require_few_gaps, with_largest_shapes
from shardwright.pipelines.options import Options
from shardwright.pipelines.workspace import workspace
from shardwright.readers.dataset import Dataset
from shardwright.storage.paths import Path, as_urls
from shardwright.validation.judging import schema_problems
from shardwright.validation.report import ERROR, Problem, grouped
from shardwright.validation.scan import Place, ScanTask, scan_shard

_LISTED_PROBLEMS = 5
_ANNOTATIONS = ("inverted", "outside")  # The codes for odd boxes, in records that can be read all the same.


def checked_manifest(
    splits: Mapping[str, Sequence[str]], folder: str, given: Schema | None, runner: Runner, quiet: bool = False
) -> Manifest:
    """A whole manifest for bare shards, with their indexes in `folder`, if every record can be read."""
    manifest = bare_shards.draft(splits, folder, given, runner, quiet)
    if given is not None:
        _require_none(schema_problems(manifest.schema, fitted(given, manifest.schema)))
    results = runner.map("Checking", scan_shard, _scan_tasks(manifest), [shard.records for shard in manifest.shards])
    problems = grouped(problem for result in results for problem in result.problems)
    _require_none(problem for problem in problems if problem.code not in _ANNOTATIONS)
    tell((f"Warning: {problem.headline}" for problem in problems if problem.code in _ANNOTATIONS), quiet)
    measured: dict[str, statistics.Statistics] = {split: {} for split in splits}
    for shard, result in zip(manifest.shards, results, strict=True):
        measured[shard.split] = statistics.merge([measured[shard.split], result.statistics])
    require_few_gaps(manifest.schema, measured)
    return replace(manifest, schema=with_largest_shapes(manifest.schema, measured.values()), statistics=measured)


def _scan_tasks(manifest: Manifest) -> list[ScanTask]:
    tasks, totals = [], manifest.splits
    before: Counter[str] = Counter()
    for shard in manifest.shards:
        tasks.append(ScanTask("", shard, manifest.schema, place=Place(before[shard.split], totals[shard.split])))
        before[shard.split] += shard.records
    return tasks


def _require_none(problems: Iterable[Problem]) -> None:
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
    """Make a dataset at `output` of existing TFRecord files of Examples or SequenceExamples, and open it.

    Args:
        shards: Files, globs or a folder; plain, gzip or zlib. A TFDS folder brings its own splits and features.
        output: The folder for the manifest and the indexes. The shards stay where they are.
        split: Their split; "train" by default. A new name adds a split to an adopted dataset.
        schema: Features that replace the inferred ones, such as a dtype and shape for raw bytes.
        overwrite: Replace the dataset or, with `split`, that split. Adopted shards are never deleted.
        workers: How many to run. By default one for each core.
        quiet: Show no progress bar, note or warning.
    """
    paths = as_urls(shards)
    root, options = storage.locate(output), Options(split=split, overwrite=overwrite)
    given = None if schema is None else as_schema(schema, quiet)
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
        added = bare_shards.splits_of(paths, find_shards(paths), split, quiet)
        splits |= added
        _require_distinct(splits)
        folder = f"job-{uuid.uuid4().hex}"
        try:
            manifest = checked_manifest(splits, space.folder(folder), given, runner, quiet)
        except BaseException:
            storage.delete_tree(space.folder(folder))
            raise
        generation = old.generation + 1 if old else 1
        manifest, moves = _placed(root, manifest, generation)
        space.commit(folder, manifest, moves, old)
        name = next(iter(added)) if len(added) == 1 else None
        if name and (warning := mixed_splits_warning(root, manifest, name, schema)):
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
    schema = Schema.from_json(kept.writes[0].options["schema"], strict=False)
    return loose(schema) if kept.writes[0].options.get(bare_shards.IS_LOOSE) else schema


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
