"""One conversion from start to end: plan, write and commit, resuming where it can.

A job's folder is named by a digest of all that decides its bytes. So the same command finds the folder again, with
the work of its finished tasks, while a changed command starts a new one.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any

from shardwright import storage
from shardwright.converters.source import Source, digest
from shardwright.converters.stored import describe_for_manifest, reads_its_output, splits_read
from shardwright.errors import DataError, UsageError, option, printable
from shardwright.format.manifest import Manifest
from shardwright.pipelines.commit import commit, merge_task_results
from shardwright.pipelines.destination import Destination
from shardwright.pipelines.execution.runner import Runner, running
from shardwright.pipelines.options import Options, takes_options
from shardwright.pipelines.plan import Plan, Planner, Site
from shardwright.pipelines.sharding import count_shards
from shardwright.pipelines.shuffle import write_shuffled
from shardwright.pipelines.summary import Conversion
from shardwright.pipelines.workspace import Request, Workspace, workspace
from shardwright.pipelines.write import WriteSettings, write_in_order
from shardwright.storage.paths import Path


@takes_options
def convert(
    source: Source,
    output: Path,
    *,
    workers: int | None = None,
    dask: str | None = None,
    beam_options: Sequence[str] = (),
    dry_run: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Conversion:
    """Write a source as sharded TFRecords. After a kill or a failure, the same call resumes.

    It starts over if the options have changed, or a file's size, times or object version. On an object store it first
    waits 10 seconds for the dead job's lock. It refuses a dataset whose own folders, such as `.work`, are links.

    Args:
        source: The data, such as `sw.HDF5("a.h5")`, `sw.Table("a.csv")` or `sw.Records(dicts)`.
        output: The dataset's folder, or an s3:// or gs:// URL.
        workers: How many to run on this machine. By default one for each core, as far as there is memory.
        dask: The address of a Dask scheduler to run on.
        beam_options: Flags for Beam, such as ["--runner=FlinkRunner", "--flink_master=HOST:8081"].
        dry_run: Find the schema and the plan, and write nothing.
        quiet: Print neither progress nor how the source was read. The result has all of that.

    Keyword Args:
        split: The split to write: by default the source's own, or "train". A new name adds one to a dataset.
        splits: Shares by name, such as {"train": 0.9, "val": 0.1}. They divide the source's train, if it has others.
        split_at: In place of shares, the time at which each split after train starts, such as {"val": "2021-11-01"}.
        own_splits: False to pool the splits that the source has, and True to keep them where that is in doubt.
        split_column: A feature whose value is each record's split.
        split_by: A feature whose equal values stay in one split, or "none" if the records are independent whatever
            they look like. With `split_at`, the feature that holds the time.
        stratify: A feature whose values keep their shares in each split; True for the only label.
        ordered: Make `splits` consecutive ranges of each series, as for forecasting.
        shuffle: Store the records in a seeded, uniform order. By default image folders are, and gzip of sorted labels.
        seed: The seed of `splits` and `shuffle`.
        shards, shard_size: The number of shards of each split, or their size, such as "128MB".
        compression: "gzip" for smaller shards that mix less well and read more slowly.
        cast: Dtypes by feature. Floats may round; any other change of a value is a bad record.
        reshape: Shapes by feature, such as {"image": (28, 28, 1)}. Text such as "0 12 255" is read as numbers.
        kind: By feature, whether an array holds "boxes" or "points" that follow their image, or is a plain "array".
        schema: A `Schema`, or its file, that every record must fit. A partial one names only some features.
        skip_bad: How many bad records to set aside in a rejects file: a number, or a share such as "1%".
        strict: Change nothing on evidence: stop where a row would be skipped, spellings merged and the like.
        overwrite: Replace the dataset or, with `split`, that split.
        replace: Replace the splits that this call writes, and keep the others.
        append: Add the records to splits that may already exist, by the dataset's rules for splits and groups.
        again: Append the records even if the dataset has them already.
        new_classes: Give class names that the dataset lacks the next ids.

    Returns:
        What was written. Print it for a summary.

    Raises:
        DataError: The source cannot be read, or has more bad records than `skip_bad` allows.
        UsageError: The options are wrong, or `output` holds a split that they neither replace nor add to.
        AmbiguityError: The source can be read or split in several ways. The message has the options for each.

    Examples:
        >>> source = sw.Records({"id": number} for number in range(10))
        >>> sw.convert(source, "numbers", splits={"train": 0.8, "val": 0.2}, quiet=True).splits
        {'train': 8, 'val': 2}
    """
    if not isinstance(source, Source):
        raise UsageError(
            f"Expected a source such as HDF5(path), Table(path) or Records(dicts), found a {type(source).__name__}."
        )
    settled, urls = Options.for_source(source, options), [str(output), *source.urls]
    with (
        running(workers, dask, beam_options, urls=urls, quiet=quiet, use_beam=not dry_run) as runner,
        storage.explain_errors(),
    ):
        result = (_preview if dry_run else _write)(source, storage.locate(output), settled, runner)
    if not quiet:
        print(printable(result.reading), file=sys.stderr)
    return result


def _preview(source: Source, root: str, options: Options, runner: Runner) -> Conversion:
    there = Destination(root, Manifest.find(root), options)
    with tempfile.TemporaryDirectory(prefix="shardwright-") as scratch:
        plan = _make_plan(source, there, Site.of(replace(runner, scratch=scratch), is_sample=True))
    counts, shards, scale = plan.counts, plan.shards, plan.survey.scale
    if scale != 1:
        plan.notes.append("The steps ran on a sample, so the counts and the types are estimates.")
        counts = [round(count * scale) for count in counts]
        if options.splits and list(options.splits) == plan.names:
            counts = [round(share * plan.survey.count * scale) for share in options.splits.values()]
        shards = count_shards(counts, plan.record_bytes, options)
    by_split = [dict(zip(plan.names, numbers, strict=True)) for numbers in (counts, shards)]
    result = Conversion(root, plan.schema, by_split[0], by_split[1], round(plan.size * scale), dry_run=True)
    return _add_findings(result, plan, there)


def _write(source: Source, root: str, options: Options, runner: Runner) -> Conversion:
    wanted_schema = options.schema and options.schema.to_json()
    request = digest(
        [source.describe(), options.to_json(), wanted_schema, options.overwrite or options.replace, options.append]
    )
    with workspace(root) as space:
        runner = replace(runner, scratch=space.scratch)
        site, old = Site.of(runner, space.durable), Manifest.find(root)
        there = Destination(root, old, options)
        if old and space.committed and _is_done(space.committed.job, request, source, there, site):
            space.finish(space.committed.folder)
            note = "An earlier run had committed all of this; only its work files were left."
            return replace(_summarize_last_write(root, old), notes=(note,))
        space.sweep(kinds=("scratch",))
        plan = _make_plan(source, there, site)
        if plan.is_large:
            runner.expect_much_work()
        job = Request(request, plan.survey.stamp())
        settings = WriteSettings.of(plan, _prepare_folder(space, plan, job), there.sample_checks(source))
        results = (write_shuffled if plan.options.shuffle else write_in_order)(plan, settings, runner)
        staged = merge_task_results(settings, describe_for_manifest(source, root), results)
        plan.notes.extend(staged.notes)
        if plan.survey.stamp() != job.stamp:
            space.sweep()
            raise DataError("The source changed while it was being converted. Run the command again.")
        if old and (write := there.find_copy(staged.content, staged.checksums)):
            space.sweep()
            note = (
                f"The dataset has these very records, from write {write.id}. {option('again', True)} adds them again."
            )
            return Conversion(root, old.schema, {}, {}, 0, notes=(note,), record=plan.survey.record)
        if not options.again and any(result.met_probe for result in results):
            raise there.ask_about_doubles()  # The shards stay, and the answer resumes with them.
        manifest = commit(space, staged, old, plan.options, job)
        return _add_findings(_summarize_last_write(root, manifest), plan, there)


def _make_plan(source: Source, there: Destination, site: Site) -> Plan:
    there.require_no_loss(splits_read(source, there.root))
    plan = Planner(there.options, there.kept(), site).plan(source)
    there.kept(plan.names)  # The source may bring further splits, which the dataset has too.
    return plan


def _is_done(committed: Request | None, request: str, source: Source, there: Destination, site: Site) -> bool:
    """Whether the job that was killed just after its commit is this very one."""
    if committed is None or committed.request != request:
        return False
    if reads_its_output(source, there.root):  # Its own commit has changed the stamp.
        return True
    added_to = there.old if there.old and len(there.old.writes) > 1 else None
    return Planner(there.options, added_to, site).survey(source).stamp() == committed.stamp


def _prepare_folder(space: Workspace, plan: Plan, job: Request) -> str:
    """Gives the URL of this job's folder. The folders of other unfinished jobs are deleted."""
    # These libraries decide stored bytes, so shards from before an upgrade are not mixed with later ones.
    versions = [metadata.version(name) for name in ("shardwright", "pillow", "pyarrow")]
    name = "job-" + digest(
        [job.request, job.stamp, plan.options.to_json(), plan.schema.to_json(), plan.counts, plan.shards, versions]
    )
    swept = space.sweep(keep=name)
    if any(other.startswith("job") for other in swept) and not space.committed:
        plan.notes.append("The source or the options have changed since the unfinished run, so this one started over.")
    space.resume(name)
    return space.folder(name)


def _summarize_last_write(root: str, manifest: Manifest) -> Conversion:
    write = manifest.writes[-1]
    added = replace(manifest, shards=tuple(shard for shard in manifest.shards if shard.write == write.id))
    shards = dict(Counter(shard.split for shard in added.shards))
    size = sum(shard.bytes for shard in added.shards)
    rejects = storage.join(root, write.rejects) if write.rejects else None
    return Conversion(root, manifest.schema, added.splits, shards, size, write.rejected, rejects)


def _add_findings(result: Conversion, plan: Plan, there: Destination) -> Conversion:
    return replace(
        result,
        notes=tuple(plan.notes),
        record=plan.survey.record,
        splitting=plan.splitting,
        removed=there.removed(plan.names),
    )
