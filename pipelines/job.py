"""One conversion from start to end: plan, write and commit, resuming where it can.

A job's folder is named by a digest of all that decides its bytes. So the same command finds the folder again, with
the work of its finished tasks, while a changed command starts a new one.

The stages that write a plan's shards. A task that finishes leaves its result, and a later run spares it.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters.source import Source, digest
from shardwright.converters.stored import as_recorded, reads_its_output, splits_read
from shardwright.errors import DataError, counted, option
from shardwright.format.manifest import Manifest
from shardwright.pipelines import shuffle
from shardwright.pipelines.commit import (
    checked_rejects,
    commit,
    earlier_copy,
    image_notes,
    kept_part,
    merge_task_results,
    partly_there,
    probes_for,
    removed_splits,
    require_no_loss,
    with_content,
)
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.execution.stage import Sequel
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, SourceTask, edges, shard_counts
from shardwright.pipelines.planner import Planner, Site
from shardwright.pipelines.summary import Conversion
from shardwright.pipelines.workspace import Request, Workspace, workspace
from shardwright.pipelines.write import Job, ShardPlace, WriteResult, write_shards


@dataclass(frozen=True)
class _NamedTask:
    """A task, the name under which it is marked as done, and the records that it handles."""

    name: str
    records: int
    task: SourceTask | ShardPlace

    def where(self) -> str:
        return self.task.where() if isinstance(self.task, SourceTask) else ""


def _run_and_mark(named: _NamedTask, function: Callable[[Any], WriteResult], job: Job) -> WriteResult:
    result = function(named.task)
    job.mark_done(named.name, result)
    return result


class _Stage:
    """Some tasks, of which an earlier run may have finished any. `left` are the others."""

    def __init__(self, label: str, tasks: Sequence[_NamedTask], job: Job, notes: list[str]) -> None:
        self._label, self._tasks, self._job = label, tasks, job
        marks = set(storage.names(job.folder))
        self.earlier: dict[str, WriteResult] = {}
        for task in tasks:
            if f"{task.name}.done" in marks and (result := job.earlier_result(task.name)):
                self.earlier[task.name] = result
        if self.earlier:
            done = f"{len(self.earlier):,} of {counted(len(tasks), 'task')}"
            notes.append(f"Resumed: {done} were already done ({label.lower()}).")
        self.left = [task for task in tasks if task.name not in self.earlier]
        self.records = [task.records for task in self.left]

    def run(self, function: Callable[[Any], WriteResult], runner: Runner) -> list[WriteResult]:
        done = sum(task.records for task in self._tasks) - sum(self.records)
        work = partial(_run_and_mark, function=function, job=self._job)
        return self.all_results(runner.map(self._label, work, self.left, self.records, done))

    def all_results(self, of_left: Sequence[WriteResult]) -> list[WriteResult]:
        results = self.earlier | dict(zip([task.name for task in self.left], of_left, strict=True))
        return [results[task.name] for task in self._tasks]


def write_all(plan: Plan, job: Job, runner: Runner) -> list[WriteResult]:
    if plan.options.shuffle:
        return _shuffled(plan, job, runner)
    tasks = [_NamedTask(f"write-{task.number}", task.rows.count, task) for task in plan.shard_tasks()]
    return _Stage("Writing", tasks, job, plan.notes).run(partial(write_shards, job=job), runner)


def _shuffled(plan: Plan, job: Job, runner: Runner) -> list[WriteResult]:
    buckets = shuffle.Buckets.of(plan, job.seed)
    ranges = plan.range_tasks(shuffle.scatter_task_count(plan.size))
    tasks = [_NamedTask(f"scatter-{task.number}", task.rows.count, task) for task in ranges]
    scattering = _Stage("Shuffling", tasks, job, plan.notes)
    gathering = _Stage("Writing", _gather_tasks(plan), job, plan.notes)
    scatter = partial(shuffle.scatter, job=job, buckets=buckets)
    if scattering.left and gathering.left and runner.takes_sequels:
        earlier = [name for result in scattering.earlier.values() for name in _spills(result)]
        gather = partial(_gather_after, job=job, buckets=buckets, earlier=earlier)
        sequel = Sequel(gather, gathering.left, gathering.records, _spills)
        work = partial(_run_and_mark, function=scatter, job=job)
        results = runner.map_with_sequel("Shuffling and writing", work, scattering.left, scattering.records, sequel)
        count = len(scattering.left)
        return scattering.all_results(results[:count]) + gathering.all_results(results[count:])
    scattered = scattering.run(scatter, runner)
    checked_rejects(job, scattered)
    spills = [name for result in scattered for name in _spills(result)]
    return scattered + gathering.run(partial(shuffle.gather, job=job, buckets=buckets, spills=spills), runner)


def _spills(scattered: WriteResult) -> list[str]:
    return list(scattered.files)


def _gather_after(
    named: _NamedTask, spills: list[list[str]], job: Job, buckets: shuffle.Buckets, earlier: list[str]
) -> WriteResult:
    every = [*earlier, *(name for names in spills for name in names)]
    return _run_and_mark(named, partial(shuffle.gather, job=job, buckets=buckets, spills=every), job)


def _gather_tasks(plan: Plan) -> list[_NamedTask]:
    tasks = []
    for split, (count, shards) in enumerate(zip(plan.counts, plan.shards, strict=True)):
        if shards:
            for number, records in enumerate(np.diff(edges(count, shards)).tolist()):
                tasks.append(_NamedTask(f"gather-{split}-{number}", records, ShardPlace(split, number)))
    return tasks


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
        shards = shard_counts(counts, plan.record_bytes, options)
    by_split = [dict(zip(plan.names, numbers, strict=True)) for numbers in (counts, shards)]
    result = Conversion(root, plan.schema, by_split[0], by_split[1], round(plan.size * scale), dry_run=True)
    return _described(result, plan, old, options)


def run(source: Source, root: str, options: Options, runner: Runner) -> Conversion:
    wanted_schema = options.schema and options.schema.to_json()
    request = digest(
        [source.describe(), options.recorded(), wanted_schema, options.overwrite or options.replace, options.append]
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
        job = Job.of(plan, _job_folder(space, plan, request, stamp))
        job = replace(job, probes=probes_for(root, old, source, options))
        results = write_all(plan, job, runner)
        staged = merge_task_results(job, as_recorded(source, root), results)
        plan.notes.extend(image_notes(results))
        if plan.survey.stamp() != stamp:
            space.sweep()
            raise DataError("The source changed while it was being converted. Run the command again.")
        if old and (write := earlier_copy(old, staged, options)):
            space.sweep()
            note = (
                f"The dataset has these very records, from write {write.id}. {option('again', True)} adds them again."
            )
            return Conversion(root, old.schema, {}, {}, 0, notes=(note,), record=plan.survey.record)
        if not options.again and any(result.met_probe for result in results):
            raise partly_there(root)  # The shards stay, and the answer resumes with them.
        manifest = commit(space, staged, old, with_content(plan.options, staged), Request(request, stamp))
        return _described(_written(root, manifest), plan, old, options)


def _make_plan(source: Source, root: str, old: Manifest | None, options: Options, site: Site) -> Plan:
    require_no_loss(root, old, splits_read(source, root), options)
    plan = Planner(options, kept_part(root, old, options), site).plan(source)
    kept_part(root, old, options, plan.names)  # The source may bring further splits, which the dataset has too.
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
        [request, stamp, plan.options.recorded(), plan.schema.to_json(), plan.counts, plan.shards, versions]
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
        removed=removed_splits(old, kept_part(result.path, old, options, plan.names)),
    )
