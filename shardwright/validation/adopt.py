"""`shardwright.adopt`: a manifest and indexes for other people's shards, which stay as and where they are.

Shards are adopted only if every record can be read, so an adopted dataset keeps the promises of a converted one.
"""

import tempfile
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from shardwright import storage
from shardwright.converters.decisions import Decisions
from shardwright.errors import DataError, UsageError, listing, option, tell
from shardwright.foreign.inference import Stated
from shardwright.foreign.object_detection import NO_MAP
from shardwright.foreign.shards import draft_manifest, remarks, sort_into_splits, splits_to_look_at
from shardwright.format import statistics, versions
from shardwright.format.discovery import find_shards
from shardwright.format.manifest import ADOPTED, NAME, Manifest, Shard, check_split_name, shard_name
from shardwright.format.schema import Schema, as_schema, fit_schema
from shardwright.pipelines.commit import fill_largest_shapes, require_few_gaps
from shardwright.pipelines.execution.runner import Runner, running
from shardwright.pipelines.workspace import workspace
from shardwright.readers.dataset import Dataset
from shardwright.storage.paths import Path, as_urls
from shardwright.validation.report import ERROR, Problem, group_problems
from shardwright.validation.scan import Place, ScanTask, scan_shard
from shardwright.validation.validate import check_schema

_LISTED_PROBLEMS = 5
_ANNOTATIONS = ("inverted", "outside")  # The codes for odd boxes, in records that can be read all the same.


def adopt(
    shards: Path | Iterable[Path],
    output: Path,
    *,
    split: str | None = None,
    own_splits: bool | None = None,
    schema: Schema | Path | None = None,
    label_map: Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    quiet: bool = False,
) -> Dataset:
    """Make a dataset at `output` of existing TFRecord files of Examples or SequenceExamples, and open it.

    The side files of a folder, such as a label map, are skipped and named. Images are read as TensorFlow reads them,
    without their EXIF orientation. An empty list counts as a gap in a feature that has gaps, because TensorFlow cannot
    tell the two apart.

    Each feature list of a SequenceExample becomes a feature whose first axis counts its steps. Steps of unequal length
    are padded, and `NAME/step_lengths` has their lengths. A list whose name the context has too is `sequence/NAME`.
    Images and tensors inside steps stay bytes. What `tf.io.serialize_tensor` wrote gets its dtype and shape, if each
    record has one tensor and all agree in dtype and rank; the dtype "bytes" in `schema` keeps the bytes.

    Records of the Object Detection API get the features of a `Detection`: `image`, `key`, `image_id`, `objects/box` in
    pixels, `objects/label` from 0, and `objects/NAME` for other lists. Their masks stay bytes, which no transform can
    move. The stored features stay as they are if `schema` names one that would go, such as `image/encoded`.

    From a TFDS folder, nested features are joined with "/", a `Sequence` is a first axis, and the label -1 is a gap.
    Its boxes stay plain arrays of ymin, xmin, ymax and xmax, in shares of the image. Videos, sequences of images,
    nested sequences, float images and uint64 lists are read as the plain lists that hold them.

    >>> _ = sw.convert(sw.Records([{"age": 41}, {"age": 7}]), "theirs", quiet=True)
    >>> dataset = sw.adopt("theirs/*.tfrecord", "ours", quiet=True)
    >>> len(dataset), dataset.schema
    (2, Schema({'age': <Feature int64>}))

    Args:
        shards: Files, globs or a folder; plain, gzip or zlib. TFDS's bring their own features.
        output: The folder for the manifest and the indexes. The shards stay where they are.
        split: Their split. By default it is the one that each shard's name tells, or else "train". Where they tell
            several, it chooses one. A new split is added to an adopted dataset.
        own_splits: False puts all shards into one split, whatever their names.
        schema: Features that replace the inferred ones, such as a dtype and shape for raw bytes.
        label_map: For the Object Detection API's records, the file that names the classes, in place of the one
            beside them; "none" for the names in the records.
        overwrite: Replace the dataset or, with `split`, that split. Adopted shards are never deleted.
        workers: How many to run. By default one for each core.
        quiet: Show no progress bar or note.
    """
    paths = as_urls(shards)
    root, decisions = storage.locate(output), Decisions()
    if split is not None:
        check_split_name(split)
    if label_map is not None and label_map != NO_MAP:
        label_map = storage.locate(label_map)
    given = Stated(None if schema is None else as_schema(schema, quiet), label_map)
    with (
        running(workers, quiet=quiet, urls=[root, *paths]) as runner,
        storage.explain_errors(),
        workspace(root) as space,
    ):
        old = Manifest.find(root)
        added = sort_into_splits(paths, find_shards(paths), decisions, split, own_splits)
        decisions.require_answers()
        kept = _kept_shards(root, None if overwrite and split is None else old, added, overwrite)
        if kept and old is not None:
            given = given.or_recorded(old.writes[0].options)
        splits = kept | added  # The schema must hold all splits, so they are all read again.
        _require_distinct(splits)
        folder = f"job-{uuid.uuid4().hex}"
        try:
            manifest = _build_manifest(splits, space.folder(folder), given, runner, decisions)
            decisions.require_answers()
        except BaseException:
            storage.delete_tree(space.folder(folder))
            raise
        staying = [shard for shard in old.shards if shard.split in kept] if old else []
        manifest, moves = _place_manifest(root, manifest, old.next_generation if old else 1, staying)
        change = versions.ADD_SPLIT
        if old and len(staying) < len(old.shards):
            change = versions.REPLACE if staying else versions.OVERWRITE
        manifest = space.commit(folder, manifest, moves, old, change=change)
    tell(map(str, decisions.taken), quiet)
    return Dataset(root, manifest, next(iter(added)) if len(added) == 1 else None)


@contextmanager
def adopt_briefly(paths: Sequence[str]) -> Iterator[tuple[str, Manifest]]:
    """A temporary dataset's folder and manifest, to look at bare shards. It asks nothing, and loads no Beam."""
    decisions = Decisions()
    splits = splits_to_look_at(paths, find_shards(paths), decisions)
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        with running(urls=paths, use_beam=False) as runner:
            manifest = _build_manifest(splits, folder, Stated(), runner, decisions)
        tell(remarks(decisions))
        storage.write(storage.join(folder, NAME), manifest.dumps(), sync=False)  # Readers watch it.
        yield folder, manifest


def _build_manifest(
    splits: Mapping[str, Sequence[str]], folder: str, given: Stated, runner: Runner, decisions: Decisions
) -> Manifest:
    """A whole manifest for bare shards, with their indexes in `folder`, if every record can be read."""
    manifest = draft_manifest(splits, folder, given, runner, decisions)
    if given.schema is not None:
        _require_none(check_schema(manifest.schema, fit_schema(given.schema, manifest.schema)))
    results = runner.map("Checking", scan_shard, _scan_tasks(manifest), [shard.records for shard in manifest.shards])
    problems = group_problems(problem for result in results for problem in result.problems)
    _require_none(problem for problem in problems if problem.code not in _ANNOTATIONS)
    for problem in problems:
        if problem.code in _ANNOTATIONS:
            decisions.take(f"The boxes are as the records have them, and `validate` finds this: {problem.headline}")
    measured: dict[str, statistics.Statistics] = {split: {} for split in splits}
    for shard, result in zip(manifest.shards, results, strict=True):
        measured[shard.split] = statistics.merge([measured[shard.split], result.statistics])
    require_few_gaps(manifest.schema, measured)
    return replace(manifest, schema=fill_largest_shapes(manifest.schema, measured.values()), statistics=measured)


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


def _kept_shards(root: str, old: Manifest | None, added: Collection[str], overwrite: bool) -> dict[str, list[str]]:
    """The files of the splits that stay."""
    if old is None:
        return {}
    if not overwrite and (taken := [split for split in old.splits if split in added]):
        raise UsageError(
            f"{storage.shown(root)} already holds {listing(taken)}. {option('split')} with a new name adds a split. "
            f"{option('overwrite', True)} replaces the whole dataset or, with {option('split')}, that split."
        )
    kept = {split: old.shards_of(split) for split in old.splits if split not in added}
    adopted = {write.id for write in old.writes if write.source.get("kind") == ADOPTED}
    if any(shard.write not in adopted for shards in kept.values() for shard in shards):
        raise UsageError(f"{storage.shown(root)} holds converted shards. Adopt into a folder of its own.")
    return {split: [storage.join(root, shard.path) for shard in shards] for split, shards in kept.items()}


def _require_distinct(splits: Mapping[str, Sequence[str]]) -> None:
    urls = [url for own in splits.values() for url in own]
    if len(set(urls)) < len(urls):
        raise UsageError("Some of these shards are already in another split.")


def _place_manifest(
    root: str, draft: Manifest, generation: int, staying: Sequence[Shard]
) -> tuple[Manifest, dict[str, str]]:
    """The manifest as it is to stand in `root`, and for each new index the name of the file that is drafted.

    A shard that is `staying` as it was keeps its index, and so the versions that have it are kept.
    """
    shards, moves = [], {}
    stored = {shard.path: shard for shard in staying}
    numbers: Counter[str] = Counter()
    for shard in draft.shards:
        path = shard.path.removeprefix(root + "/")
        if path in stored and stored[path].contents == shard.contents:
            shards.append(replace(shard, path=path, index=stored[path].index))
            continue
        index = f"index/{shard_name(shard.split, generation, numbers[shard.split])}.idx"
        numbers[shard.split] += 1
        moves[index] = shard.index.rpartition("/")[2]
        shards.append(replace(shard, path=path, index=index))
    return replace(draft, generation=generation, shards=tuple(shards)), moves
