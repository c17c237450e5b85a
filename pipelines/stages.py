"""The stages that write a plan's shards. A task that finishes leaves its result, and a later run spares it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import counted
from shardwright.execution.runner import Runner
from shardwright.execution.stage import Sequel
from shardwright.pipelines import shuffle, staging
from shardwright.pipelines.plan import Plan, SourceTask, edges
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
    staging.checked_rejects(job, scattered)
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
