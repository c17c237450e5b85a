"""Where a job's stages run, on this machine or on a cluster, and how their progress is shown.

Results come in the order of the tasks, and are the same wherever they ran. A stage is a Beam pipeline, with one
exception: on this machine a survey's tasks go straight to the pool, so that they can work while Beam loads.
"""

import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from shardwright import storage
from shardwright.cores import default_workers
from shardwright.errors import UsageError, option
from shardwright.pipelines.execution import own_process, sending
from shardwright.pipelines.execution.pool import Dispatch, Pool, is_harmless
from shardwright.tasks import Progress, Stage

if TYPE_CHECKING:
    from shardwright.pipelines.execution.beam import Cluster

Task = TypeVar("Task")
Result = TypeVar("Result")
LARGE_BYTES = 64_000_000
_LONG_STAGE_SECONDS = 1.5  # Fresh interpreters take about a third of this to start.
_MOST_PACKED_BYTES = 100_000_000  # The in-memory runner holds all elements, some times over.
_LOG_SECONDS = 10


@dataclass
class Runner:
    """Runs the stages of one job. `running` makes one.

    A task must pickle, and its result must be something that `tasks.dumps` can store.

    Attributes:
        pool: This machine's workers. Lone tasks of a survey use them even where there is a cluster.
        beam_options: For the in-memory runner.
        uses_beam: False for a job that only looks, and should not wait for Beam: its stages go straight to the pool.
        scratch: A folder that every worker of a cluster sees.
    """

    pool: Pool
    progress: Progress
    cluster: "Cluster | None" = None
    beam_options: Sequence[str] = ()
    uses_beam: bool = True
    scratch: str = ""

    @property
    def is_embedded(self) -> bool:
        return self.cluster is None

    def here(self) -> "Runner":
        """This runner without its cluster."""
        return self if self.is_embedded else replace(self, cluster=None, uses_beam=False)

    @storage.watch_failures()
    def run(self, *stages: Stage[Any]) -> list[list[Any]]:
        """Run stages one after another, but for the tasks that have checkpoints. Gives the results of each stage."""
        results = [
            stage.checkpoints.resume(stage.label, len(stage.tasks)) if stage.checkpoints else {} for stage in stages
        ]
        left = [
            (stage, [number for number in range(len(stage.tasks)) if number not in found])
            for stage, found in zip(stages, results, strict=True)
        ]
        ordered = []
        with closing(self._launch([(stage, numbers) for stage, numbers in left if numbers])) as fresh:
            for (stage, numbers), found in zip(left, results, strict=True):
                if numbers:
                    found.update(next(fresh))
                ordered.append([found[number] for number in range(len(stage.tasks))])
                if stage.check:
                    stage.check(ordered[-1])
            next(fresh, None)  # A cluster's job ends a little after its last task.
        return ordered

    def map(
        self,
        label: str,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        records: Sequence[int] | None = None,
    ) -> list[Result]:
        """`run` for one plain stage."""
        return self.run(Stage(label, function, tasks, records))[0]

    def scan(self, label: str, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """`map` for a survey. A lone task stays on this machine, so its result need only pickle."""
        if self.cluster and len(tasks) > 1:
            return self.map(label, function, tasks)
        with storage.watch_failures():
            results = self._run_on_pool(Stage(label, function, tasks), range(len(tasks)))
        return [results[number] for number in range(len(tasks))]

    def expect_bytes(self, size: float) -> None:
        """Start the worker processes if reading or writing so much repays that."""
        if size > LARGE_BYTES:
            self.expect_much_work()

    def expect_much_work(self) -> None:
        """Start the worker processes, if there are to be several."""
        if self.is_embedded and self.pool.size > 1:
            self.pool.start()

    def guard(self, trial: Callable[[], bool] | None) -> None:
        """Tasks may crash, so from now on they run in processes, unless `trial` of them proves harmless."""
        if self.pool.may_start and (
            trial is None or self.pool.has_processes or not is_harmless(trial, self._load_beam)
        ):
            self.pool.start()

    def _launch(self, stages: Sequence[tuple[Stage[Any], Sequence[int]]]) -> Generator[Mapping[int, Any], None, None]:
        """The results of the given tasks of each stage."""
        if self.cluster is None:
            for stage, numbers in stages:
                yield self._run_here(stage, numbers)
        elif stages:
            for chain in [stages] if self.cluster.chains_stages else [[each] for each in stages]:
                yield from self.cluster.run(chain, self.scratch, self.progress)

    def _run_here(self, stage: Stage[Any], numbers: Sequence[int]) -> Mapping[int, Any]:
        if stage.isolated:
            self.pool.start()
        elements = _pack_orders(stage, numbers) if self.uses_beam else None
        if elements is None:
            return self._run_on_pool(stage, numbers)
        self._load_beam()
        from shardwright.pipelines.execution.beam import run_here

        with self._dispatching(stage, numbers) as dispatch:
            run_here(elements, dispatch, self.pool.size, self.beam_options)
            return dispatch.collect()

    def _run_on_pool(self, stage: Stage[Any], numbers: Sequence[int]) -> Mapping[int, Any]:
        if len(numbers) == 1 and not self.pool.is_started:  # On this thread, where Ctrl-C reaches it.
            self.progress.begin(stage, numbers)
            dispatch = Dispatch(stage, self.pool, self.progress)
            dispatch.perform(numbers[0])
            return dispatch.collect()
        with self._dispatching(stage, numbers) as dispatch:
            for number in numbers:
                dispatch.submit(number)
            if self.pool.is_started:  # Threads would wait for the GIL, and may be importing the same modules.
                self._load_beam()
            return dispatch.collect()

    @contextmanager
    def _dispatching(self, stage: Stage[Any], numbers: Sequence[int]) -> Iterator[Dispatch]:
        """A stage that proves to be long starts the processes."""
        self.progress.begin(stage, numbers)
        timer = threading.Timer(_LONG_STAGE_SECONDS, self.expect_much_work)
        timer.start()
        try:
            with Dispatch(stage, self.pool, self.progress) as dispatch:
                yield dispatch
        finally:
            timer.cancel()

    def _load_beam(self) -> None:
        """For the in-memory runner, which needs no cloud library. A cluster has loaded Beam with all of them."""
        if self.uses_beam:
            with own_process.hiding_optional_libraries():
                import shardwright.pipelines.execution.beam  # noqa: F401


def _pack_orders(stage: Stage[Any], numbers: Sequence[int]) -> list[tuple[int, bytes]] | None:
    """The elements of a stage. None if Beam cannot carry them: a user's source may hold a lock, or all its data."""
    elements, size = [], 0
    for number in numbers:
        try:
            elements.append((number, sending.pack(sending.order_for(stage, number))))
        except Exception:
            return None
        size += len(elements[-1][1])
        if size > _MOST_PACKED_BYTES:
            return None
    return elements


@contextmanager
def running(
    workers: int | None = None,
    dask: str | None = None,
    beam_options: Sequence[str] = (),
    *,
    urls: Sequence[str] = (),
    quiet: bool = False,
    use_beam: bool = True,
) -> Iterator[Runner]:
    """A runner for one job. With neither `dask` nor a runner among `beam_options`, it runs on this machine.

    Args:
        urls: What the job reads and writes. No other process sees memory://, so such a job stays on threads.
        use_beam: See `Runner.uses_beam`. Without Beam there is no cluster either.
    """
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise UsageError(f"{option('workers')} is a number from 1 up, not {workers!r}.")
    if isinstance(beam_options, str) or not all(isinstance(flag, str) for flag in beam_options):
        raise UsageError("beam_options is a list of flags, such as ['--runner=DataflowRunner'].")
    has_cluster = use_beam and (dask is not None or any(flag.partition("=")[0] == "--runner" for flag in beam_options))
    is_shared = not any(str(url).startswith("memory://") for url in urls)
    own_process.spare_arrow_pandas()
    with ExitStack() as stack:
        pool, cluster = stack.enter_context(closing(Pool(workers or default_workers(), may_start=is_shared))), None
        if has_cluster:
            from shardwright.pipelines.execution.beam import Cluster

            cluster = Cluster(beam_options, dask, pool.size)
        elif is_shared and own_process.can_fork():
            pool.fork()  # Before the progress bar starts its thread, and before any lock is taken.
        progress = Progress() if quiet else stack.enter_context(_showing_progress())
        with storage.watch_failures():
            yield Runner(pool, progress, cluster, beam_options, use_beam)


class _Meter(Progress):
    """Counts a stage, and now and then writes a line with its rate and the time left, as suits a log."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._label = self._unit = ""
        self._total = self._done = self._resumed = 0
        self._started = self._logged = time.monotonic()

    def begin(self, stage: Stage[Any], left: Sequence[int]) -> None:
        self._label, self._unit = stage.label, "records" if stage.records else "tasks"
        self._total = stage.weigh(range(len(stage.tasks)))
        self._done = self._resumed = self._total - stage.weigh(left)
        self._started = time.monotonic()
        self._show()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            self._show()

    def _status(self) -> str:
        text = f"{self._done:,}/{self._total:,} {self._unit}"
        rate = (self._done - self._resumed) / max(1e-9, time.monotonic() - self._started)
        if not rate:
            return text
        left = timedelta(seconds=round((self._total - self._done) / rate))
        return f"{text}, {rate:,.0f}/s, {left} left"

    def _show(self) -> None:
        if time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            print(f"{self._label}: {self._status()}", file=sys.stderr, flush=True)


class _Bar(_Meter):
    def __init__(self, display: Any) -> None:
        super().__init__()
        self._display = display
        self._task = display.add_task("Reading", total=None, status="")

    def _show(self) -> None:
        self._display.update(
            self._task, description=self._label, total=self._total, completed=self._done, status=self._status()
        )


@contextmanager
def _showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Meter()
        return
    from rich import console, progress

    label, status = (
        progress.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}")
    )
    screen = console.Console(stderr=True)
    with progress.Progress(
        label, progress.BarColumn(24), status, console=screen, transient=True, redirect_stdout=False
    ) as display:
        yield _Bar(display)
