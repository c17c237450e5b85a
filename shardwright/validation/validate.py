"""`shardwright.validate`: scan the shards in parallel, then judge the dataset as a whole."""

import os
import tempfile
from collections.abc import Iterable, Mapping

from shardwright import storage
from shardwright.converters.source import Source
from shardwright.describe.notes import tell
from shardwright.errors import DataError, unknown
from shardwright.execution.runner import Runner, running
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest
from shardwright.format.schema import Schema, as_schema
from shardwright.format.targets import dataset_root, find_shards
from shardwright.pipelines import bare_shards
from shardwright.storage.paths import Path, as_urls
from shardwright.validation import against_source as sources
from shardwright.validation import duplicates, judging
from shardwright.validation.report import Problem, Report, grouped
from shardwright.validation.scan import ScanTask, scan_shard


def validate(
    path: Path | Iterable[Path],
    *,
    schema: Schema | Path | None = None,
    against_source: bool | Source = False,
    target: str | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> Report:
    """Check every byte and every record of a dataset, or of bare shards. Problems are reported, not raised.

    Args:
        schema: The user's expectations: a `Schema`, or a file as `inspect --print-schema` prints it.
        against_source: Also compare each record with its source: the one on record, or the one given.
        target: "tpu" to check that shapes and dtypes are fit for one.
        quiet: Show no progress bar or note.
    """
    if target not in (None, "tpu"):
        raise unknown("target", target, ["tpu"])
    urls = as_urls(path)
    expected = None if schema is None else as_schema(schema)
    with (
        tempfile.TemporaryDirectory(prefix="shardwright-") as scratch,
        running(workers, quiet=quiet, in_process=urls[0].startswith("memory://")) as runner,
        storage.explained(),
    ):
        runner.scratch = scratch
        root = dataset_root(urls)
        try:
            if root:
                manifest = Manifest.load(root)
            else:
                found = find_shards(urls)
                tell(found.notes, quiet)
                manifest = bare_shards.draft({"train": found.urls}, scratch, expected, runner)
        except DataError as error:
            code = "manifest" if root else "unreadable"
            return Report(root or urls[0], 0, 0, (Problem(code, str(error)),))
        records, problems = _check(root or "", manifest, expected or {}, against_source, runner)
    if target == "tpu":
        problems += judging.tpu_problems(manifest)
    return Report(root or urls[0], records, len(manifest.shards), tuple(grouped(problems)))


def _check(
    root: str, manifest: Manifest, expected: Mapping[str, Feature], against_source: bool | Source, runner: Runner
) -> tuple[int, list[Problem]]:
    """How many records there are, and the problems. `root` is empty for bare shards."""
    problems: list[Problem] = []
    if root:
        problems += judging.folder_problems(root, manifest)
    problems += judging.schema_problems(manifest.schema, expected)
    comparable = judging.comparable_features(manifest.schema, expected)

    hashes, checks = {}, {}
    if len(manifest.splits) > 1:
        hashes = _scratch_files(manifest, runner.scratch, "hashes")
    if against_source:
        checks = _scratch_files(manifest, runner.scratch, "checks")
    tasks = [
        ScanTask(root, shard, manifest.schema, comparable, hashes.get(shard.path), checks.get(shard.path))
        for shard in manifest.shards
    ]
    results = runner.map("Checking", scan_shard, tasks, [shard.records for shard in manifest.shards])

    problems += judging.shard_problems(manifest, results)
    problems += judging.feature_problems(manifest, results, comparable)
    if hashes:
        problems += duplicates.across_splits(manifest.shards, list(hashes.values()))
    if against_source:
        given = against_source if isinstance(against_source, Source) else None
        problems += sources.compare(root, manifest, checks, given, runner)
    return sum(result.records for result in results), problems


def _scratch_files(manifest: Manifest, scratch: str, stem: str) -> dict[str, str]:
    """A file for each shard, by the shard's path."""
    return {shard.path: os.path.join(scratch, f"{stem}-{number}.npy") for number, shard in enumerate(manifest.shards)}
