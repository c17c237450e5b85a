"""One conversion from start to end: survey, plan, write and commit, resuming where it can."""

import math
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters.source import Context, Source, Survey, digest, too_many
from shardwright.errors import DataError, counted
from shardwright.execution.runner import Runner
from shardwright.format import statistics
from shardwright.format.manifest import Manifest
from shardwright.pipelines import shuffle, splitting
from shardwright.pipelines.commit import Staged, commit, kept_part, require_same_groups
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import SHARD_BYTES, Plan, edges
from shardwright.pipelines.remarks import Remarks
from shardwright.pipelines.result import Conversion
from shardwright.pipelines.schemas import declared_features, settle
from shardwright.pipelines.workspace import workspace
from shardwright.pipelines.write import Job, Summary, write_shards


def make_plan(source: Source, options: Options, kept: Manifest | None, runner: Runner) -> tuple[Plan, list[str]]:
    require_same_groups(kept, options)
    declared = declared_features(options.schema, kept.schema if kept else None)
    survey = source.survey(
        Context(runner.scan, runner.scratch, declared, options.cast, options.budget, own_splits=options.own_splits)
    )
    if not survey.count or not survey.features:
        raise DataError("The source has no records." if not survey.count else "The records have no features.")
    if options.strict:
        Remarks.of(survey).require_no_warning()
    rules, notes = settle(survey, declared, options.cast, may_widen=options.schema is None)
    plan = Plan.make(survey, rules, *splitting.assign(survey, rules, options, runner.scan), options)
    empty = [name for name, count in zip(plan.names, plan.counts, strict=True) if not count]
    return plan, [*Remarks.of(survey).notes, *notes, *(f"No group fell into split {name}." for name in empty)]


def dry_run(source: Source, root: str, options: Options, runner: Runner) -> Conversion:
    kept = kept_part(root, Manifest.find(root), options)
    with tempfile.TemporaryDirectory(prefix="shardwright-") as scratch:
        plan, notes = make_plan(
            source, options, kept, Runner(runner.workers, progress=runner.progress, scratch=scratch)
        )
    counts, shards = (dict(zip(plan.names, numbers, strict=True)) for numbers in (plan.counts, plan.shards))
    size = round(plan.record_bytes * plan.survey.count)
    return Conversion(
        root,
        plan.schema,
        counts,
        shards,
        size,
        notes=tuple(notes),
        dry_run=True,
        warnings=tuple(Remarks.of(plan.survey).warnings),
        record=plan.survey.record,
    )


def run(source: Source, root: str, options: Options, runner: Runner) -> Conversion:
    request = digest(
        [
            source.describe(),
            options.recorded(),
            options.schema and options.schema.to_json(),
            options.overwrite,
            options.append,
        ]
    )
    with workspace(root) as space:
        runner = replace(runner, scratch=space.scratch)
        old = Manifest.find(root)
        if old and space.committed:
            done = space.committed["job"]
            if done and done["request"] == request and _is_unchanged(source, done["stamp"], old, options, runner):
                space.finish(space.committed["folder"])
                return _result(root, old, ["An earlier run had committed all of this; only its work files were left."])
        kept = kept_part(root, old, options)
        space.sweep(kinds=("scratch",))
        plan, notes = make_plan(source, options, kept, runner)
        stamp = plan.survey.stamp()
        folder = "job-" + digest([request, stamp, plan.schema.to_json(), plan.counts, plan.shards, _versions()])
        if any(name.startswith("job") for name in space.sweep(keep=folder)) and not space.committed:
            notes.append("The source or the options have changed since the unfinished run, so this one started over.")
        space.resume(folder)
        job = Job(
            space.folder(folder),
            plan.rules,
            plan.counts,
            options.budget(plan.survey.count),
            options.compression,
            options.seed,
        )
        staged = _write(source, plan, job, options, _Stages(runner, job, notes), folder)
        if plan.survey.stamp() != stamp:
            space.sweep()
            raise DataError("The source changed while it was being converted. Run the command again.")
        result = _result(root, commit(space, staged, old, options, {"request": request, "stamp": stamp}), notes)
        return replace(result, warnings=tuple(Remarks.of(plan.survey).warnings), record=plan.survey.record)


def _is_unchanged(source: Source, stamp: str, old: Manifest, options: Options, runner: Runner) -> bool:
    declared = dict(options.schema or (old.schema if len(old.writes) > 1 else {}))
    survey: Survey = source.survey(
        Context(runner.scan, runner.scratch, declared, options.cast, options.budget, own_splits=options.own_splits)
    )
    return survey.stamp() == stamp


def _versions() -> list[str]:
    """The libraries that decide stored bytes. Shards from before an upgrade are not mixed with later ones."""
    return [metadata.version(name) for name in ("shardwright", "pillow", "pyarrow")]


class _Stages:
    """Runs the tasks that no earlier run has finished."""

    def __init__(self, runner: Runner, job: Job, notes: list[str]) -> None:
        self._runner, self._job, self.notes = runner, job, notes
        self._marks = set(storage.names(job.folder))

    def run(
        self, label: str, function: Callable[[Any], Summary], tasks: dict[str, Any], records: Sequence[int]
    ) -> list[Summary]:
        summaries = {name: self._job.finished(name) if f"{name}.done" in self._marks else None for name in tasks}
        sizes = dict(zip(tasks, records, strict=True))
        left = [name for name, summary in summaries.items() if summary is None]
        if len(left) < len(tasks):
            self.notes.append(
                f"Resumed: {len(tasks) - len(left):,} of {counted(len(tasks), 'task')} were already done "
                f"({label.lower()})."
            )
        weights = [sizes[name] for name in left]
        results = self._runner.map(
            label, function, [tasks[name] for name in left], weights, sum(records) - sum(weights)
        )
        summaries.update(zip(left, results, strict=True))
        return [summary for summary in summaries.values() if summary is not None]


def _write(source: Source, plan: Plan, job: Job, options: Options, stages: _Stages, folder: str) -> Staged:
    if options.shuffle:
        buckets = shuffle.Buckets.of(plan, options.seed)
        size = plan.record_bytes * plan.survey.count
        tasks = plan.range_tasks(
            max(min(16, math.ceil(size / 4e6)), 4 * math.ceil(size / SHARD_BYTES / 4) * (size > 6e7))
        )
        name, label, function = "scatter", "Shuffling", partial(shuffle.scatter, job=job, buckets=buckets)
    else:
        tasks = plan.shard_tasks()
        name, label, function = "write", "Writing", partial(write_shards, job=job)
    read = written = stages.run(
        label, function, {f"{name}-{task.number}": task for task in tasks}, [task.rows.count for task in tasks]
    )
    rejects = sorted(reject for summary in read for reject in summary["rejects"])
    examples = [f"{origin}: {reason}" for _, origin, reason in rejects[:5]]
    if len(rejects) > job.budget:
        raise too_many(examples, len(rejects), job.budget, exact=True)
    if len(rejects) == plan.survey.count:
        raise DataError("\n".join(["Every record is bad, so there is nothing to write.", *examples]))
    if options.shuffle:
        spills = [file for summary in read for file in summary["files"]]
        shards = {
            f"gather-{split}-{shard}": (split, shard)
            for split, count in enumerate(plan.shards)
            for shard in range(count)
        }
        sizes = [
            int(n)
            for count, parts in zip(plan.counts, plan.shards, strict=True)
            if parts
            for n in np.diff(edges(count, parts))
        ]
        written = stages.run("Writing", partial(shuffle.gather, job=job, buckets=buckets, spills=spills), shards, sizes)
    files = [
        (plan.names[split], *rest) for split, _, *rest in sorted(s for summary in written for s in summary["shards"])
    ]
    if sum(file[2] for file in files) + len(rejects) != plan.survey.count:
        raise DataError(
            "The records written and rejected do not add up to those of the source. Did it change meanwhile?"
        )
    changes: Counter[str] = sum((Counter(summary["notes"]) for summary in read), Counter())
    stages.notes += [f"{change}: {counted(count, 'image')}." for change, count in sorted(changes.items())]
    found = {
        name: statistics.merge(summary["statistics"].get(split, {}) for summary in read)
        for split, name in enumerate(plan.names)
        if plan.counts[split]
    }
    return Staged(folder, plan.schema, source.describe(), files, found, rejects)


def _result(root: str, manifest: Manifest, notes: list[str]) -> Conversion:
    write = manifest.writes[-1]
    added = replace(manifest, shards=tuple(shard for shard in manifest.shards if shard.write == write.id))
    shards = dict(Counter(shard.split for shard in added.shards))
    size = sum(shard.bytes for shard in added.shards)
    rejects = storage.join(root, write.rejects) if write.rejects else None
    return Conversion(root, manifest.schema, added.splits, shards, size, write.rejected, rejects, tuple(notes))
