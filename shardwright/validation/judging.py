"""The problems that no one record shows: those of a dataset's folder, schema and splits, and its fitness for a TPU."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from shardwright import storage
from shardwright.errors import listing, option, spelled, suggestion
from shardwright.format import statistics, tpu
from shardwright.format.feature import Feature
from shardwright.format.manifest import WORK, Manifest, is_own_name
from shardwright.format.schema import Schema
from shardwright.pipelines.repair import obstacle
from shardwright.validation.duplicates import MISSING_HASH
from shardwright.validation.report import ERROR, WARNING, Example, Problem, shard_problem
from shardwright.validation.scan import ScanResult

_DAMAGE = {"missing_shard", "truncated_shard", "changed_shard", "corrupt_shard", "corrupt_record"}
_MOST_UNNAMED_CLASSES = 1000  # Integers with more values than this are no classes that each split should have.


def folder_problems(root: str, manifest: Manifest) -> Iterator[Problem]:
    """A shard that the manifest lacks is invisible here, but a glob such as train-* would read it."""
    named, found = manifest.files(), storage.names(root)
    for name in found:
        looks_like_shard = is_own_name(name) or ".tfrecord" in name
        if looks_like_shard and name not in named and not name.startswith("."):
            yield shard_problem("extra_shard", "shards are not in the manifest", Example("", name))
    if WORK in found:
        yield Problem("unfinished", f"a conversion is running here, or was killed and left {WORK}", WARNING)
    for write in manifest.writes:
        if write.rejects and not storage.is_file(storage.join(root, write.rejects)):
            yield Problem("manifest", f"{write.rejects} is missing")


def comparable_features(stored: Schema, expected: Mapping[str, Feature]) -> dict[str, Feature]:
    """The expected features that records can be held to. `schema_problems` tells what rules out the others."""
    return {name: wanted for name, wanted in expected.items() if not _mismatch(stored, name, wanted)}


def schema_problems(stored: Schema, expected: Mapping[str, Feature]) -> Iterator[Problem]:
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


def shard_problems(manifest: Manifest, results: Sequence[ScanResult]) -> Iterator[Problem]:
    """Each shard's own problems, unless it is simply another shard of the dataset, under the wrong name."""
    path_with = {shard.checksum.get("crc32c"): shard.path for shard in manifest.shards}
    for shard, result in zip(manifest.shards, results, strict=True):
        crc = (result.checksum or {}).get("crc32c")
        if crc and crc in path_with and crc != shard.checksum.get("crc32c"):
            example = Example(f"it holds {path_with[crc]}", shard.path)
            yield shard_problem("swapped_shard", "shards have another's contents", example)
        else:
            yield from result.problems


def repair_advice(root: str, manifest: Manifest, results: Sequence[ScanResult], moved_to: str | None) -> str:
    """What `repair` can do about the shards and indexes that are not as they were written, if there are any."""
    damaged, has_wrong_index = set(), False
    for shard, result in zip(manifest.shards, results, strict=True):
        codes = {problem.code for problem in result.problems}
        if result.checksum != shard.checksum and codes & _DAMAGE:
            damaged.add(shard.write)
        has_wrong_index = has_wrong_index or "wrong_index" in codes
    for write in manifest.writes:
        if write.id in damaged and (reason := obstacle(write)):
            return f"The damaged shards cannot be rebuilt from the manifest alone: {reason}"
    if not damaged and not has_wrong_index:
        return ""
    where = storage.shown(root)
    source = [option("source", storage.shown(moved_to))] if moved_to else []
    command = spelled(
        command_line=f"`{' '.join(['shardwright repair', shlex.quote(where), *source])}`",
        python=f"sw.repair({', '.join([repr(where), *source])})",
    )
    return f"Run {command} to rebuild {'the damaged shards from the source' if damaged else 'the indexes'}."


def feature_problems(
    manifest: Manifest, results: Sequence[ScanResult], expected: Mapping[str, Feature]
) -> Iterator[Problem]:
    """Features with one value throughout, and splits with too many gaps or without some class."""
    by_split: dict[str, list[ScanResult]] = {}
    for shard, result in zip(manifest.shards, results, strict=True):
        by_split.setdefault(shard.split, []).append(result)
    for name, feature in manifest.schema.items():
        yield from _constant(name, results)
        all_ids = _classes(name, results)
        for split, own in by_split.items():
            yield from _excess_gaps(name, feature, expected.get(name, feature), split, own)
            yield from _missing_classes(name, feature, split, _classes(name, own), all_ids)


def _constant(name: str, results: Sequence[ScanResult]) -> Iterator[Problem]:
    hashes = {value for result in results for value in result.observations[name].hashes}
    if len(hashes) != 1 or sum(result.records for result in results) <= 1:
        return
    if hashes == {MISSING_HASH}:
        yield Problem("constant", "it is missing from every record", WARNING, name)
    else:
        yield Problem("constant", "every record has the same value", WARNING, name)


def _excess_gaps(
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


def _missing_classes(name: str, feature: Feature, split: str, ids: set[int], all_ids: set[int]) -> Iterator[Problem]:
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


def tpu_problems(manifest: Manifest) -> Iterator[Problem]:
    for name, feature in manifest.schema.items():
        if feature.provenance:
            continue
        if tpu.infeed_dtype(feature.dtype) is None:
            yield Problem("tpu_dtype", tpu.refusal(name, feature.dtype), feature=name)
        if feature.is_image and any(manifest.schema_of(split)[name].variable_axes for split in manifest.splits):
            fix = f"read it with a Resize or a crop in transforms=[...], or convert with {option('resize')}"
            yield Problem("tpu_shape", f"its size varies, and a TPU needs a static one; {fix}", feature=name)
