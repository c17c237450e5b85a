"""Where a job's stages run: in this process, or on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from shardwright.cores import available_cores
from shardwright.errors import UsageError, option
from shardwright.execution import cluster, embedded
from shardwright.execution.session import Progress
from shardwright.execution.stage import Work

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass
class Runner:
    """With neither `dask` nor a runner among `beam_options`, tasks run on threads of this process.

    A task must pickle, and its result must be something that `execution.results` can store.

    Attributes:
        scratch: A folder that every worker of a cluster sees.
    """

    workers: int | None = None
    dask: str | None = None
    beam_options: Sequence[str] = ()
    progress: Progress = field(default_factory=Progress)
    scratch: str = ""

    def __post_init__(self) -> None:
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers >= 1):
            raise UsageError(f"{option('workers')} is a number from 1 up, not {self.workers!r}.")
        if isinstance(self.beam_options, str) or not all(isinstance(flag, str) for flag in self.beam_options):
            raise UsageError("beam_options is a list of flags, such as ['--runner=DataflowRunner'].")

    @property
    def is_embedded(self) -> bool:
        return self.dask is None and not any(flag.partition("=")[0] == "--runner" for flag in self.beam_options)

    def scan(self, label: str, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """`map` for a survey. A lone task runs here, as a pipeline would only add its start-up."""
        if len(tasks) == 1:
            self.progress.start(label, 1, "tasks")
            return [function(tasks[0])]
        return self.map(label, function, tasks)

    def map(
        self,
        label: str,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        records: Sequence[int] | None = None,
        done: int = 0,
    ) -> list[Result]:
        """The results in order, or the first task's error.

        Args:
            records: How many each task has, where the tasks call `session.report`.
            done: The records that an earlier run has finished.
        """
        if not tasks:
            return []
        weights = records or [1] * len(tasks)
        self.progress.start(label, sum(weights) + done, "records" if records else "tasks", done)
        if self.is_embedded:
            workers = self.workers or available_cores()
            return embedded.run_stage(Work(function), tasks, workers, self.beam_options, self.progress, not records)
        pipeline = cluster.new_pipeline(self.beam_options, self.dask)
        return cluster.run_stage(pipeline, Work(function), tasks, weights, self.scratch, self.progress)
