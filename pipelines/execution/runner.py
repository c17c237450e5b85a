"""Where a job's stages run: on this machine, or on a cluster."""

import importlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from shardwright import storage
from shardwright import tasks as _tasks
from shardwright.cores import default_workers
from shardwright.errors import UsageError, option
from shardwright.pipelines.execution import cluster, own_process, processes, rehearsal
from shardwright.pipelines.execution.embedded import Stage
from shardwright.pipelines.execution.processes import Pool
from shardwright.pipelines.execution.progress import progress_bar
from shardwright.pipelines.execution.stage import Sequel, Work
from shardwright.tasks import Progress

Task = TypeVar("Task")
Result = TypeVar("Result")
LARGE_BYTES = 64_000_000
_LONG_STAGE_SECONDS = 1.5  # Fresh interpreters take about a third of this to start.


@dataclass
class Runner:
    """With neither `dask` nor a runner among `beam_options`, tasks run on this machine. `running` makes one.

    A task must pickle, and its result must be something that `execution.results` can store.

    Attributes:
        scratch: A folder that every worker of a cluster sees.
        pool: This machine's workers. Until they are started, threads stand in for them.
        may_start: Whether they may be started at all.
        will_write: Whether a pipeline follows the survey, so that Beam is worth loading early.
    """

    dask: str | None = None
    beam_options: Sequence[str] = ()
    progress: Progress = field(default_factory=Progress)
    scratch: str = ""
    pool: Pool = field(default_factory=lambda: Pool(1))
    may_start: bool = False
    will_write: bool = True

    @property
    def is_embedded(self) -> bool:
        return self.dask is None and not any(flag.partition("=")[0] == "--runner" for flag in self.beam_options)

    def expect_much_work(self) -> None:
        """Start the worker processes, if there are to be several."""
        if self.may_start and self.is_embedded and self.pool.size > 1:
            self.pool.start()

    def expect_bytes(self, size: float) -> None:
        """Start the worker processes if reading or writing so much repays that."""
        if size > LARGE_BYTES:
            self.expect_much_work()

    def guard(self, trial: Callable[[], bool] | None) -> None:
        """Tasks may crash, so from now on they run in processes, unless `trial` of them proves harmless."""
        if not self.may_start:
            return
        if trial is None or self.pool.has_processes or not rehearsal.is_harmless(trial, self._load_beam_now):
            self.pool.is_required = True
            self.pool.start()

    @storage.watched()
    def scan(self, label: str, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """`map` for a survey, whose progress is in tasks. A lone task runs on this machine."""
        self.progress.start(label, len(tasks), "tasks")
        if len(tasks) <= 1 and not self.pool.is_required:
            return [function(task) for task in tasks]
        if len(tasks) > 1 and not self.is_embedded:
            return self._on_cluster(function, tasks, [1] * len(tasks))
        stage = Stage(Work(function), tasks, self.pool, self.progress, counts_tasks=True, isolated=False)
        with self._starting_if_long():
            return stage.on_threads(self._load_beam)

    @storage.watched()
    def map(
        self,
        label: str,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        records: Sequence[int] | None = None,
        done: int = 0,
        *,
        isolated: bool = False,
    ) -> list[Result]:
        """The results in order, or the first task's error.

        Args:
            records: How many each task has, where the tasks call `session.report`.
            done: The records that an earlier run has finished.
            isolated: Whether `function` runs the user's code, which always gets processes of its own.
        """
        if not tasks:
            return []
        weights = records or [1] * len(tasks)
        self.progress.start(label, sum(weights) + done, "records" if records else "tasks", done)
        if not self.is_embedded:
            return self._on_cluster(function, tasks, weights)
        stage = Stage(Work(function), tasks, self.pool, self.progress, counts_tasks=not records, isolated=isolated)
        if isolated or not self.will_write:
            if isolated and self.may_start:
                self.pool.start()
            return stage.on_threads(self._load_beam)
        _import_beam()  # Its time tells nothing of the stage's size.
        with self._starting_if_long():
            return stage.on_beam(self.beam_options)

    def run(self, *stages: "_tasks.Stage[Any]") -> list[list[Any]]:
        """The results of each stage, in the order of its tasks."""
        every: list[list[Any]] = []
        for stage in stages:
            marks, count = stage.checkpoints, len(stage.tasks)
            results = marks.resume(stage.label, count) if marks else {}
            needed = [[stage.needs(result) for result in every[-1]]] if stage.needs else []
            left = [
                _Marked(task, marks.url(n) if marks else "") for n, task in enumerate(stage.tasks) if n not in results
            ]
            numbers = [n for n in range(count) if n not in results]
            records = stage.records and [stage.records[n] for n in numbers]
            done = sum(stage.records[n] for n in results) if stage.records else 0
            work = partial(_run_and_mark, stage.function, needed)
            results.update(
                zip(numbers, self.map(stage.label, work, left, records, done, isolated=stage.isolated), strict=True)
            )
            every.append([results[n] for n in range(count)])
            if stage.check:
                stage.check(every[-1])
        return every

    @property
    def takes_sequels(self) -> bool:
        """A launch may take minutes. But DaskRunner would run the first stage again for each later task."""
        return not self.is_embedded and self.dask is None and "dask" not in cluster.runner_name(self.beam_options)

    @storage.watched()
    def map_with_sequel(
        self, label: str, function: Callable[[Task], Any], tasks: Sequence[Task], records: Sequence[int], sequel: Sequel
    ) -> list[Any]:
        """Two stages as one pipeline, where the runner `takes_sequels`. Gives the results of both, in order."""
        self.progress.start(label, sum(records) + sum(sequel.records), "records")
        pipeline = cluster.new_pipeline(self.beam_options, self.dask)
        return cluster.run_stage(pipeline, Work(function), tasks, records, self.scratch, self.progress, sequel)

    def here(self) -> "Runner":
        """This runner without its cluster."""
        return self if self.is_embedded else replace(self, dask=None, beam_options=(), will_write=False)

    def _on_cluster(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], weights: Sequence[int]
    ) -> list[Result]:
        pipeline = cluster.new_pipeline(self.beam_options, self.dask)
        return cluster.run_stage(pipeline, Work(function), tasks, weights, self.scratch, self.progress)

    @contextmanager
    def _starting_if_long(self) -> Iterator[None]:
        timer = threading.Timer(_LONG_STAGE_SECONDS, self.expect_much_work)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _load_beam(self) -> None:
        """Only while processes do the work: threads would wait for the GIL, and may be importing the same modules."""
        if self.pool.workers:
            self._load_beam_now()

    def _load_beam_now(self) -> None:
        if self.will_write:
            _import_beam()


@dataclass(frozen=True)
class _Marked:
    task: Any
    url: str

    def where(self) -> str:
        return str(self.task.where() if hasattr(self.task, "where") else getattr(self.task, "url", ""))


def _run_and_mark(function: Callable[..., Any], needed: list[Any], marked: _Marked) -> Any:
    result = function(marked.task, *needed)
    if marked.url:
        storage.write(marked.url, _tasks.dumps(result), sync=False)
    return result


def _import_beam() -> None:
    with own_process.optional_libraries_hidden():
        importlib.import_module("shardwright.pipelines.execution.beam")


@contextmanager
def running(
    workers: int | None = None,
    dask: str | None = None,
    beam_options: Sequence[str] = (),
    *,
    quiet: bool = False,
    urls: Sequence[str] = (),
    use_beam: bool = True,
    in_process: bool = False,
) -> Iterator[Runner]:
    """A runner for one job, with its progress bar and its workers. `in_process` keeps all of it on threads."""
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise UsageError(f"{option('workers')} is a number from 1 up, not {workers!r}.")
    if isinstance(beam_options, str) or not all(isinstance(flag, str) for flag in beam_options):
        raise UsageError("beam_options is a list of flags, such as ['--runner=DataflowRunner'].")
    in_process = in_process or any(str(url).startswith("memory://") for url in urls)
    runner = Runner(
        dask, beam_options, pool=Pool(workers or default_workers()), may_start=not in_process, will_write=use_beam
    )
    own_process.spare_arrow_pandas()
    try:
        if runner.may_start and runner.is_embedded and processes.can_fork():
            runner.pool.fork()  # Before the progress bar starts its thread, and before any lock is taken.
        with progress_bar(quiet) as runner.progress, storage.watched():
            yield runner
    finally:
        runner.pool.close()
