"""One conversion from start to end: plan, write and commit, resuming where it can.

A job's folder is named by a digest of all that decides its bytes. So the same command finds the folder again, with
the work of its finished tasks, while a changed command starts a new one.
"""

import tempfile
from collections import Counter
from dataclasses import replace
from importlib import metadata

from shardwright import storage
from shardwright.converters.source import Source, digest
from shardwright.converters.stored import as_recorded, reads_its_output, splits_read
from shardwright.errors import DataError, option
from shardwright.format.manifest import Manifest
from shardwright.pipelines.commit import commit, merge_task_results
from shardwright.pipelines.destination import Destination
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, Planner, Site
from shardwright.pipelines.sharding import count_shards
from shardwright.pipelines.shuffle import write_shuffled
from shardwright.pipelines.summary import Conversion
from shardwright.pipelines.workspace import Request, Workspace, workspace
from shardwright.pipelines.write import WriteSettings, write_in_order


def dry_run(source: Source, root: str, options: Options, runner: Runner) -> Conversion:
    old = Manifest.find(root)
    with tempfile.TemporaryDirectory(prefix="shardwright-") as scratch:
        here = replace(runner.here(), scratch=scratch, will_write=False)
        plan = _make_plan(source, root, old, options, Site.of(here, is_sample=True))
    counts, shards, scale = plan.counts, plan.shards, plan.survey.scale
    if scale != 1:
        plan.notes.append("The steps ran on a sample, so the counts and the types are estimates.")
        counts = [round(count * scale) for count in counts]
        if options.splits and list(options.splits) == plan.names:
            counts = [round(share * plan.survey.count * scale) for share in options.splits.values()]
        shards = count_shards(counts, plan.record_bytes, options)
    by_split = [dict(zip(plan.names, numbers, strict=True)) for numbers in (counts, shards)]
    result = Conversion(root, plan.schema, by_split[0], by_split[1], round(plan.size * scale), dry_run=True)
    return _described(result, plan, old, options)


def run(source: Source, root: str, options: Options, runner: Runner) -> Conversion:
    wanted_schema = options.schema and options.schema.to_json()
    request = digest(
        [source.describe(), options.to_json(), wanted_schema, options.overwrite or options.replace, options.append]
    )
    with workspace(root) as space:
        runner = replace(runner, scratch=space.scratch)
        site = Site.of(runner, space.durable)
        old = Manifest.find(root)
        if old and space.committed and _is_done(space.committed.job, request, source, root, old, options, site):
            space.finish(space.committed.folder)
            note = "An earlier run had committed all of this; only its work files were left."
            return replace(_written(root, old), notes=(note,))
        space.sweep(kinds=("scratch",))
        plan = _make_plan(source, root, old, options, site)
        if plan.is_large:
            runner.expect_much_work()
        stamp = plan.survey.stamp()
        there = Destination(root, old, options)
        settings = WriteSettings.of(plan, _job_folder(space, plan, request, stamp), there.sample_checks(source))
        results = (write_shuffled if plan.options.shuffle else write_in_order)(plan, settings, runner)
        staged = merge_task_results(settings, as_recorded(source, root), results)
        plan.notes.extend(staged.notes)
        if plan.survey.stamp() != stamp:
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
        manifest = commit(space, staged, old, plan.options, Request(request, stamp))
        return _described(_written(root, manifest), plan, old, options)


def _make_plan(source: Source, root: str, old: Manifest | None, options: Options, site: Site) -> Plan:
    there = Destination(root, old, options)
    there.require_no_loss(splits_read(source, root))
    plan = Planner(options, there.kept(), site).plan(source)
    there.kept(plan.names)  # The source may bring further splits, which the dataset has too.
    return plan


def _is_done(
    committed: Request | None, request: str, source: Source, root: str, old: Manifest, options: Options, site: Site
) -> bool:
    """Whether the job that was killed just after its commit is this very one."""
    if committed is None or committed.request != request:
        return False
    if reads_its_output(source, root):  # Its own commit has changed the stamp.
        return True
    added_to = old if len(old.writes) > 1 else None
    return Planner(options, added_to, site).survey(source).stamp() == committed.stamp


def _job_folder(space: Workspace, plan: Plan, request: str, stamp: str) -> str:
    """The URL of this job's folder, made ready. The folders of other unfinished jobs are deleted."""
    # These libraries decide stored bytes, so shards from before an upgrade are not mixed with later ones.
    versions = [metadata.version(name) for name in ("shardwright", "pillow", "pyarrow")]
    name = "job-" + digest(
        [request, stamp, plan.options.to_json(), plan.schema.to_json(), plan.counts, plan.shards, versions]
    )
    swept = space.sweep(keep=name)
    if any(other.startswith("job") for other in swept) and not space.committed:
        plan.notes.append("The source or the options have changed since the unfinished run, so this one started over.")
    space.resume(name)
    return space.folder(name)


def _written(root: str, manifest: Manifest) -> Conversion:
    """What a manifest's last write added."""
    write = manifest.writes[-1]
    added = replace(manifest, shards=tuple(shard for shard in manifest.shards if shard.write == write.id))
    shards = dict(Counter(shard.split for shard in added.shards))
    size = sum(shard.bytes for shard in added.shards)
    rejects = storage.join(root, write.rejects) if write.rejects else None
    return Conversion(root, manifest.schema, added.splits, shards, size, write.rejected, rejects)


def _described(result: Conversion, plan: Plan, old: Manifest | None, options: Options) -> Conversion:
    return replace(
        result,
        notes=tuple(plan.notes),
        record=plan.survey.record,
        splitting=plan.splitting,
        removed=Destination(result.path, old, options).removed(plan.names),
    )
