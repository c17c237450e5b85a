"""`shardwright.validate`: scan the shards in parallel, then judge the dataset as a whole."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress

from shardwright import storage
from shardwright.converters import registry
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Source
from shardwright.describe.notes import tell
from shardwright.errors import DataError, UsageError, option, unknown
from shardwright.execution.runner import Runner, running
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest
from shardwright.format.schema import Schema, as_schema, fitted, unchecked
from shardwright.format.targets import dataset_root, find_shards
from shardwright.pipelines import bare_shards
from shardwright.pipelines.bare_schema import Given
from shardwright.pipelines.replay import require_source_at
from shardwright.storage.paths import Path, as_urls
from shardwright.validation import against_source as sources
from shardwright.validation import duplicates, judging
from shardwright.validation.report import WARNING, Problem, Report, grouped
from shardwright.validation.scan import ScanResult, ScanTask, scan_shard


def validate(
    path: Path | Iterable[Path],
    *,
    schema: Schema | Path | None = None,
    against_source: bool | Source | Sequence[Source] = False,
    source: Path | None = None,
    target: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    beam_options: Sequence[str] = (),
    scratch: Path | None = None,
    quiet: bool = False,
) -> Report:
    """Check every byte and every record of a dataset, or of bare shards. Problems are reported, not raised.

    Args:
        path: A dataset, or TFRecord files by their names, a glob or their folder.
        schema: The user's expectations: a `Schema`, a file as `inspect --print-schema` prints it, or a schema.pbtxt.
        against_source: Also compare each record with its source: the one on record, or those given, one a write.
        source: Where the source is now, if it has moved. It implies `against_source`.
        target: "tpu" to check that shapes and dtypes are fit for one.
        workers, dask, beam_options: Where to run, as for `convert`.
        scratch: A folder for temporary files. On a cluster every worker must see it; by default it is the dataset's.
        quiet: Show no progress bar or note.
    """
    if target not in (None, "tpu"):
        raise unknown("target", target, ["tpu"])
    urls = as_urls(path)
    expected = None if schema is None else as_schema(schema, quiet=True)
    against = _compared_with(against_source, source)
    with (
        running(workers, dask, beam_options, quiet=quiet, in_process=urls[0].startswith("memory://")) as runner,
        tempfile.TemporaryDirectory(prefix="shardwright-") as local,
        storage.explained(),
        ExitStack() as stack,
    ):
        root = dataset_root(urls)
        found = None if root else find_shards(urls)
        runner.scratch = local
        if scratch is not None or not runner.is_embedded:
            beside = os.path.dirname(found.urls[0]) if found else root or ""
            runner.scratch = storage.join(storage.locate(scratch or beside), f".validate-{uuid.uuid4().hex}")
            stack.callback(storage.delete_tree, runner.scratch)
        try:
            if found is None:
                manifest = Manifest.load(root or "")
            else:
                decisions = Decisions()
                splits = bare_shards.splits_to_look_at(urls, found, decisions)
                manifest = bare_shards.draft(splits, runner.scratch, Given(expected), runner, decisions)
                tell(bare_shards.remarks(decisions), quiet)
        except DataError as error:
            code = "manifest" if root else "unreadable"
            return Report(root or urls[0], 0, 0, (Problem(code, str(error)),))
        if isinstance(against, str):
            require_source_at(manifest, against)
        wanted = {} if expected is None else fitted(expected, manifest.schema)
        results, problems = _check(root or "", manifest, wanted, against, runner, local)
    if expected is not None:
        problems += [Problem("unchecked", f"not checked: {line}", WARNING) for line in unchecked(expected)]
    if target == "tpu":
        problems += judging.tpu_problems(manifest)
    moved_to = against if isinstance(against, str) else None
    advice = judging.repair_advice(root, manifest, results, moved_to) if root else ""
    records = sum(result.records for result in results)
    return Report(root or urls[0], records, len(manifest.shards), tuple(grouped(problems)), advice)


def _compared_with(against_source: bool | Source | Sequence[Source], source: Path | None) -> bool | list[Source] | str:
    """False, True for the sources on record, other sources, or the URL to which those on record have moved."""
    if isinstance(against_source, bool | None):
        return registry.as_given(source) or bool(against_source)
    if source is not None:
        raise UsageError(
            f"{option('source')} tells where the source on record is, so it cannot go with another source."
        )
    return registry.as_given(against_source) or True


def _check(
    root: str,
    manifest: Manifest,
    expected: Mapping[str, Feature],
    against: bool | list[Source] | str,
    runner: Runner,
    local: str,
) -> tuple[list[ScanResult], list[Problem]]:
    """Each shard's result, and all the problems. `root` is empty for bare shards, and `local` is a folder here."""
    problems: list[Problem] = []
    if root:
        problems += judging.folder_problems(root, manifest)
    problems += judging.schema_problems(manifest.schema, expected)
    comparable = judging.comparable_features(manifest.schema, expected)

    hashes, checks = {}, {}
    if len(manifest.splits) > 1:
        hashes = _scratch_files(manifest, runner.scratch, "hashes")
    if against:
        checks = _scratch_files(manifest, runner.scratch, "checks")
    tasks = [
        ScanTask(root, shard, manifest.schema, comparable, hashes.get(shard.path), checks.get(shard.path))
        for shard in manifest.shards
    ]
    if len(tasks) > 1:
        runner.expect_bytes(sum(shard.bytes for shard in manifest.shards))
    results = runner.map("Checking", scan_shard, tasks, [shard.records for shard in manifest.shards])

    problems += judging.shard_problems(manifest, results)
    problems += judging.feature_problems(manifest, results, comparable)
    if hashes:
        problems += duplicates.across_splits(manifest.shards, list(_fetched(hashes, local).values()))
    if against:
        given = against if isinstance(against, list | str) else None
        problems += sources.compare(root, manifest, _fetched(checks, local), given, runner)
    return results, problems


def _scratch_files(manifest: Manifest, scratch: str, stem: str) -> dict[str, str]:
    """A file for each shard, by the shard's path."""
    return {shard.path: storage.join(scratch, f"{stem}-{number}.npy") for number, shard in enumerate(manifest.shards)}


def _fetched(files: Mapping[str, str], local: str) -> dict[str, str]:
    """The same files on this machine. Those that no task wrote stay absent."""
    paths = dict(files)
    for shard, url in files.items():
        if storage.is_remote(url):
            paths[shard] = os.path.join(local, os.path.basename(url))
            with suppress(FileNotFoundError):
                storage.write(paths[shard], storage.read(url), sync=False)
    return paths
