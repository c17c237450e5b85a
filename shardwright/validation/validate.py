"""`shardwright.validate`: scan the shards in parallel, then judge the dataset as a whole."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence

from shardwright import storage
from shardwright.converters.source import Source
from shardwright.errors import DataError, listing, suggestion, unknown
from shardwright.execution.progress import progress_bar
from shardwright.execution.runner import Runner
from shardwright.format import statistics, tpu
from shardwright.format.feature import Feature
from shardwright.format.manifest import WORK, Manifest, is_own_name
from shardwright.format.schema import Schema, as_schema
from shardwright.format.targets import dataset_root, shard_urls
from shardwright.pipelines import bare_shards
from shardwright.storage.paths import Path, as_urls
from shardwright.validation import against_source as sources
from shardwright.validation import duplicates
from shardwright.validation.integrity import shard_problem
from shardwright.validation.report import ERROR, WARNING, Example, Problem, Report, grouped
from shardwright.validation.scan import Scanned, ScanTask, scan_shard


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
        quiet: Show no progress bar.
    """
    if target not in (None, "tpu"):
        raise unknown("target", target, ["tpu"])
    urls, expected = as_urls(path), None if schema is None else as_schema(schema)
    with (
        tempfile.TemporaryDirectory(prefix="shardwright-") as scratch,
        progress_bar(quiet) as progress,
        storage.explained(),
    ):
        runner = Runner(workers, progress=progress, scratch=scratch)
        root = dataset_root(urls)
        try:
            manifest = (
                Manifest.load(root)
                if root
                else bare_shards.draft({"train": shard_urls(urls)}, scratch, expected, runner)
            )
        except DataError as error:
            return Report(root or urls[0], 0, 0, (Problem("manifest" if root else "unreadable", str(error)),))
        problems = list(_stray_files(root, manifest)) if root else []
        comparable = _comparable(manifest.schema, expected or {}, problems)
        tasks = [
            ScanTask(root or "", shard, manifest.schema, comparable,
                     hashes=os.path.join(scratch, f"hashes-{number}.npy") if len(manifest.splits) > 1 else None,
                     checks=os.path.join(scratch, f"checks-{number}.npy") if against_source else None)
            for number, shard in enumerate(manifest.shards)
        ]  # fmt: skip
        results: list[Scanned] = runner.map("Checking", scan_shard, tasks, [shard.records for shard in manifest.shards])
        problems += _shard_problems(manifest, results)
        problems += _split_problems(manifest, results, comparable)
        if len(manifest.splits) > 1:
            problems += duplicates.across_splits(manifest.shards, [task.hashes or "" for task in tasks])
        if against_source:
            checks = {task.shard.path: task.checks or "" for task in tasks}
            problems += sources.compare(
                root or "", manifest, checks, against_source if isinstance(against_source, Source) else None, runner
            )
    if target == "tpu":
        problems += _tpu_problems(manifest)
    return Report(root or urls[0], sum(result.records for result in results), len(results), tuple(grouped(problems)))


def _stray_files(root: str, manifest: Manifest) -> Iterator[Problem]:
    """A shard that the manifest lacks is invisible here, but a glob such as train-* would read it."""
    named, found = manifest.files(), storage.names(root)
    for name in found:
        if name not in named and (is_own_name(name) or ".tfrecord" in name) and not name.startswith("."):
            yield shard_problem("extra_shard", "shards are not in the manifest", Example("", name))
    if WORK in found:
        yield Problem("unfinished", f"a conversion is running here, or was killed and left {WORK}", WARNING)
    for write in manifest.writes:
        if write.rejects and not storage.is_file(storage.join(root, write.rejects)):
            yield Problem("manifest", f"{write.rejects} is missing")


def _comparable(stored: Schema, expected: Mapping[str, Feature], problems: list[Problem]) -> dict[str, Feature]:
    """The expected features that records can be held to. What rules out the others is added to `problems`."""
    comparable = {}
    for name, wanted in expected.items():
        have = stored.get(name)
        if have is None:
            problems.append(
                Problem("schema", f"it is expected, and the dataset lacks it. {suggestion(name, stored)}", feature=name)
            )
        elif (have.dtype, len(have.shape)) != (wanted.dtype, len(wanted.shape)):
            problems.append(Problem("schema", f"expected {wanted.describe()}, found {have.describe()}", feature=name))
        elif wanted.classes and have.classes and wanted.classes != have.classes:
            problems.append(
                Problem(
                    "schema",
                    f"expected the classes {listing(wanted.classes)}, found {listing(have.classes)}",
                    feature=name,
                )
            )
        else:
            comparable[name] = wanted
    problems += [
        Problem("schema", "the expected schema lacks it", WARNING, name)
        for name in stored
        if expected and name not in expected
    ]
    return comparable


def _shard_problems(manifest: Manifest, results: Sequence[Scanned]) -> Iterator[Problem]:
    homes = {shard.checksum.get("crc32c"): shard.path for shard in manifest.shards}
    for shard, result in zip(manifest.shards, results, strict=True):
        crc = (result.checksum or {}).get("crc32c")
        if crc and crc in homes and crc != shard.checksum.get("crc32c"):
            yield shard_problem(
                "swapped_shard", "shards have another's contents", Example(f"it holds {homes[crc]}", shard.path)
            )
        else:
            yield from result.problems


def _split_problems(
    manifest: Manifest, results: Sequence[Scanned], expected: Mapping[str, Feature]
) -> Iterator[Problem]:
    by_split: dict[str, list[Scanned]] = {}
    for shard, result in zip(manifest.shards, results, strict=True):
        by_split.setdefault(shard.split, []).append(result)
    for name, feature in manifest.schema.items():
        values = {value for result in results for value in result.constants.get(name, ())}
        if len(values) == 1 and sum(result.records for result in results) > 1:
            yield Problem(
                "constant",
                "it is missing from every record" if values == {0} else "every record has the same value",
                WARNING,
                name,
            )
        seen = {
            split: {c for result in found for c in result.classes.get(name, ())} for split, found in by_split.items()
        }
        everywhere = set(range(len(feature.classes))) if feature.classes else set().union(*seen.values())
        for split, found in by_split.items():
            counts = {
                "missing": sum(result.missing[name] for result in found),
                "records": sum(result.records for result in found),
            }
            if excess := statistics.excess_gaps(expected.get(name, feature), counts) or statistics.excess_gaps(
                feature, counts
            ):
                yield Problem("max_missing", excess, ERROR, name, split)
            if (
                seen[split]
                and (absent := sorted(everywhere - seen[split]))
                and (feature.classes or len(everywhere) <= 1000)
            ):
                labels = listing([feature.classes[index] if feature.classes else index for index in absent])
                yield Problem("missing_class", f"no record has {labels}", WARNING, name, split, len(absent), "class")


def _tpu_problems(manifest: Manifest) -> Iterator[Problem]:
    for name, feature in manifest.schema.items():
        if feature.provenance:
            continue
        if tpu.infeed_dtype(feature.dtype) is None:
            yield Problem("tpu_dtype", tpu.refusal(name, feature.dtype), feature=name)
        if feature.is_image and any(manifest.schema_of(split)[name].variable_axes for split in manifest.splits):
            fix = "read it with a Resize or a crop in transforms=[...], or convert with --resize"
            yield Problem("tpu_shape", f"its size varies, and a TPU needs a static one; {fix}", feature=name)
