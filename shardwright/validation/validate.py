"""`shardwright.validate`: scan the shards in parallel, then judge the dataset as a whole.

What is wrong with the data is reported, and never raised. Here are the problems that no one shard shows: those of a
dataset's folder, schema and splits, and its fitness for a TPU.

A plain check of a sound dataset needs no source, and no knowledge of other writers. Those are slow to
load, so they are imported where they are used.
"""

import os
import shlex
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress

from shardwright import storage
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Source
from shardwright.errors import DataError, UsageError, listing, option, spelled, suggestion, tell, unknown
from shardwright.format import statistics, versions
from shardwright.format.discovery import BareShards, dataset_root, find_shards
from shardwright.format.manifest import WORK, Manifest, is_own_name
from shardwright.format.schema import Schema, as_schema, fit_schema, unchecked_constraints
from shardwright.pipelines.execution.runner import Runner, running
from shardwright.schema import dtypes
from shardwright.schema.feature import Feature
from shardwright.storage.paths import Path, as_urls
from shardwright.validation import duplicates
from shardwright.validation.report import ERROR, WARNING, Example, Problem, Report, group_problems, shard_problem
from shardwright.validation.scan import ScanResult, ScanTask, scan_shard

_DAMAGE = {"missing_shard", "truncated_shard", "changed_shard", "corrupt_shard", "corrupt_record"}
_MOST_UNNAMED_CLASSES = 1000  # Integers with more values than this are no classes that each split should have.


def validate(
    path: Path | Iterable[Path],
    *,
    version: int | None = None,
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

    A comparison with the source takes about 40 bytes of memory a record, and passes over deleted records. Images that
    the conversion had to encode anew match only with the same version of Pillow.

    >>> _ = sw.convert(sw.Records([{"age": 41}, {"age": 250}]), "people", quiet=True)
    >>> sw.validate("people", quiet=True).ok
    True
    >>> print(sw.validate("people", schema=sw.Schema({"age": sw.Feature("int64", max=120)}), quiet=True))
    error: feature 'age': expected at most 120 (1 record)
        train-g1-00000.tfrecord, record 1, byte 32: found 250
    FAILED: 2 records in 1 shard; 1 error, 0 warnings.

    Args:
        path: A dataset, or TFRecord files by their names, a glob or their folder.
        version: One of those that `shardwright log` lists. By default the newest, which has the files of all.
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
        running(workers, dask, beam_options, quiet=quiet, urls=urls) as runner,
        tempfile.TemporaryDirectory(prefix="shardwright-") as local,
        storage.explain_errors(),
        ExitStack() as stack,
    ):
        root = dataset_root(urls)
        found = None if root else find_shards(urls)
        if found and version is not None:
            raise UsageError(f"Bare shards have no versions. Leave out {option('version')}, or name a dataset.")
        runner.scratch = local
        if scratch is not None or not runner.is_embedded:
            beside = os.path.dirname(found.urls[0]) if found else root or ""
            runner.scratch = storage.join(storage.locate(scratch or beside), f".validate-{uuid.uuid4().hex}")
            stack.callback(storage.delete_tree, runner.scratch)
        try:
            newest = _draft_manifest(urls, found, expected, runner, quiet) if found else Manifest.load(root or "")
        except DataError as error:
            code = "manifest" if root else "unreadable"
            return Report(root or urls[0], 0, 0, (Problem(code, str(error)),))
        manifest = versions.find_version(root or "", newest, version)
        if against:
            from shardwright.pipelines.replay import require_replayable, require_source_at

            require_replayable(manifest.writes)
            if isinstance(against, str):
                require_source_at(manifest, against)
        wanted = {} if expected is None else fit_schema(expected, manifest.schema)
        problems = list(_check_folder(root, newest, manifest)) if root else []
        results, in_records = _check(root or "", manifest, wanted, against, runner, local)
    problems += in_records
    if expected is not None:
        problems += [Problem("unchecked", f"not checked: {line}", WARNING) for line in unchecked_constraints(expected)]
    if target == "tpu":
        problems += _check_for_tpu(manifest)
    moved_to = against if isinstance(against, str) else None
    advice = _advise_repair(root, manifest, results, moved_to) if root else ""
    records = sum(result.records for result in results)
    return Report(root or urls[0], records, len(manifest.shards), tuple(group_problems(problems)), advice)


def _draft_manifest(urls: list[str], found: BareShards, schema: Schema | None, runner: Runner, quiet: bool) -> Manifest:
    from shardwright.foreign import inference, shards

    decisions = Decisions()
    splits = shards.splits_to_look_at(urls, found, decisions)
    manifest = shards.draft_manifest(splits, runner.scratch, inference.Stated(schema), runner, decisions)
    tell(shards.remarks(decisions), quiet)
    return manifest


def _compared_with(against_source: bool | Source | Sequence[Source], source: Path | None) -> bool | list[Source] | str:
    """False, True for the sources on record, other sources, or the URL to which those on record have moved."""
    if against_source is False and source is None:
        return False
    from shardwright.converters import descriptions

    if isinstance(against_source, bool | None):
        return descriptions.parse_given(source) or bool(against_source)
    if source is not None:
        raise UsageError(
            f"{option('source')} tells where the source on record is, so it cannot go with another source."
        )
    return descriptions.parse_given(against_source) or True


def _check(
    root: str,
    manifest: Manifest,
    expected: Mapping[str, Feature],
    against: bool | list[Source] | str,
    runner: Runner,
    local: str,
) -> tuple[list[ScanResult], list[Problem]]:
    """Each shard's result, and the problems. `root` is empty for bare shards, and `local` is a folder here."""
    problems = list(check_schema(manifest.schema, expected))
    comparable = _comparable_features(manifest.schema, expected)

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

    problems += _check_shards(manifest, results)
    problems += _check_features(manifest, results, comparable)
    if hashes:
        problems += duplicates.find_across_splits(manifest.shards, list(_fetch(hashes, local).values()))
    if against:
        from shardwright.validation.against_source import compare

        given = against if isinstance(against, list | str) else None
        problems += compare(root, manifest, _fetch(checks, local), given, runner)
    return results, problems


def _scratch_files(manifest: Manifest, scratch: str, stem: str) -> dict[str, str]:
    """A file for each shard, by the shard's path."""
    return {shard.path: storage.join(scratch, f"{stem}-{number}.npy") for number, shard in enumerate(manifest.shards)}


def _fetch(files: Mapping[str, str], local: str) -> dict[str, str]:
    """The same files on this machine. Those that no task wrote stay absent."""
    paths = dict(files)
    for shard, url in files.items():
        if storage.is_remote(url):
            paths[shard] = os.path.join(local, os.path.basename(url))
            with suppress(FileNotFoundError):
                storage.write(paths[shard], storage.read(url), sync=False)
    return paths


def _check_folder(root: str, newest: Manifest, manifest: Manifest) -> Iterator[Problem]:
    """A shard that no version has is invisible here, but a glob such as train-* would read it."""
    named, found = newest.files(), storage.names(root)
    for name in found:
        looks_like_shard = is_own_name(name) or ".tfrecord" in name
        if looks_like_shard and name not in named and not name.startswith("."):
            yield shard_problem("extra_shard", "shards are not in the manifest", Example("", name))
    for name in versions.find_stray_versions(root, newest):
        yield Problem("version", f"{name} belongs to no version that is kept, and may tell of deleted records", WARNING)
    if manifest is newest:
        yield from (Problem("version", reason, WARNING) for reason in versions.find_unreadable(root, newest))
    if WORK in found:
        yield Problem("unfinished", f"a conversion is running here, or was killed and left {WORK}", WARNING)
    for write in manifest.writes:
        if write.rejects and not storage.is_file(storage.join(root, write.rejects)):
            yield Problem("manifest", f"{write.rejects} is missing")


def _comparable_features(stored: Schema, expected: Mapping[str, Feature]) -> dict[str, Feature]:
    """The expected features that records can be held to. `check_schema` tells what rules out the others."""
    return {name: wanted for name, wanted in expected.items() if not _mismatch(stored, name, wanted)}


def check_schema(stored: Schema, expected: Mapping[str, Feature]) -> Iterator[Problem]:
    for name, wanted in expected.items():
        if mismatch := _mismatch(stored, name, wanted):
            yield Problem("schema", mismatch, feature=name)
    is_complete = isinstance(expected, Schema) and not expected.partial
    for name in stored:
        if is_complete and name not in expected:
            yield Problem("schema", "the expected schema lacks it", WARNING, name)


def _mismatch(stored: Schema, name: str, wanted: Feature) -> str | None:
    if name not in stored:
        return f"it is expected, and the dataset lacks it. {suggestion(name, stored)}"
    feature = stored[name]
    if feature.dtype != wanted.dtype or len(feature.shape) != len(wanted.shape):
        return f"expected {wanted.describe()}, found {feature.describe()}"
    if wanted.classes and feature.classes and wanted.classes != feature.classes:
        return f"expected the classes {listing(wanted.classes)}, found {listing(feature.classes)}"
    return None


def _check_shards(manifest: Manifest, results: Sequence[ScanResult]) -> Iterator[Problem]:
    """Each shard's own problems, unless it is simply another shard of the dataset, under the wrong name."""
    path_with = {shard.checksum.get("crc32c"): shard.path for shard in manifest.shards}
    for shard, result in zip(manifest.shards, results, strict=True):
        crc = (result.checksum or {}).get("crc32c")
        if crc and crc in path_with and crc != shard.checksum.get("crc32c"):
            example = Example(f"it holds {path_with[crc]}", shard.path)
            yield shard_problem("swapped_shard", "shards have another's contents", example)
        else:
            yield from result.problems


def _advise_repair(root: str, manifest: Manifest, results: Sequence[ScanResult], moved_to: str | None) -> str:
    """What `repair` can do about the shards and indexes that are not as they were written, if there are any."""
    damaged, has_wrong_index = set(), False
    for shard, result in zip(manifest.shards, results, strict=True):
        codes = {problem.code for problem in result.problems}
        if result.checksum != shard.checksum and codes & _DAMAGE:
            damaged.add(shard.write)
        has_wrong_index = has_wrong_index or "wrong_index" in codes
    if not damaged and not has_wrong_index:
        return ""
    from shardwright.pipelines.change.repair import explain_missing_source

    for write in manifest.writes:
        if write.id in damaged and (reason := explain_missing_source(write)):
            return f"The damaged shards cannot be rebuilt from the manifest alone: {reason}"
    where = storage.shown(root)
    source = [option("source", storage.shown(moved_to))] if moved_to else []
    command = spelled(
        command_line=f"`{' '.join(['shardwright repair', shlex.quote(where), *source])}`",
        python=f"sw.repair({', '.join([repr(where), *source])})",
    )
    return f"Run {command} to rebuild {'the damaged shards from the source' if damaged else 'the indexes'}."


def _check_features(
    manifest: Manifest, results: Sequence[ScanResult], expected: Mapping[str, Feature]
) -> Iterator[Problem]:
    """Features with one value throughout, and splits with too many gaps or without some class."""
    by_split: dict[str, list[ScanResult]] = {}
    for shard, result in zip(manifest.shards, results, strict=True):
        by_split.setdefault(shard.split, []).append(result)
    for name, feature in manifest.schema.items():
        yield from _check_variety(name, results)
        all_ids = _classes(name, results)
        for split, own in by_split.items():
            yield from _check_gaps(name, feature, expected.get(name, feature), split, own)
            yield from _check_classes(name, feature, split, _classes(name, own), all_ids)


def _check_variety(name: str, results: Sequence[ScanResult]) -> Iterator[Problem]:
    hashes = {value for result in results for value in result.observations[name].hashes}
    records = sum(result.records for result in results)
    if len(hashes) != 1 or records <= 1:
        return
    if records == sum(result.observations[name].missing for result in results):
        yield Problem("constant", "it is missing from every record", WARNING, name)
    else:
        yield Problem("constant", "every record has the same value", WARNING, name)


def _check_gaps(
    name: str, feature: Feature, expected: Feature, split: str, results: Sequence[ScanResult]
) -> Iterator[Problem]:
    counts = {
        "missing": sum(result.observations[name].missing for result in results),
        "records": sum(result.records for result in results),
    }
    excess = statistics.excess_gaps(expected, counts) or statistics.excess_gaps(feature, counts)
    if excess:
        yield Problem("max_missing", excess, ERROR, name, split)


def _classes(name: str, results: Sequence[ScanResult]) -> set[int]:
    return {class_id for result in results for class_id in result.observations[name].classes}


def _check_classes(name: str, feature: Feature, split: str, ids: set[int], all_ids: set[int]) -> Iterator[Problem]:
    """`ids` occur in the split, and `all_ids` in the dataset."""
    if not ids:
        return
    absent: Sequence[object] = []
    if feature.classes:
        absent = [label for class_id, label in enumerate(feature.classes) if class_id not in ids]
    elif len(all_ids) <= _MOST_UNNAMED_CLASSES:
        absent = sorted(all_ids - ids)
    if absent:
        yield Problem("missing_class", f"no record has {listing(absent)}", WARNING, name, split, len(absent), "class")


def _check_for_tpu(manifest: Manifest) -> Iterator[Problem]:
    for name, feature in manifest.schema.items():
        if feature.provenance:
            continue
        if dtypes.infeed_dtype(feature.dtype) is None:
            yield Problem("tpu_dtype", dtypes.infeed_refusal(name, feature.dtype), feature=name)
        if feature.is_image and any(manifest.schema_of(split)[name].variable_axes for split in manifest.splits):
            fix = f"read it with a Resize or a crop in transforms=[...], or convert with {option('resize')}"
            yield Problem("tpu_shape", f"its size varies, and a TPU needs a static one; {fix}", feature=name)
