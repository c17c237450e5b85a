"""Run a function over tasks as a Beam pipeline of one chain, here or on a cluster."""

import os
import pickle
import threading
import uuid
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright import errors, storage
from shardwright.errors import DataError, Error, UsageError, missing_extra
from shardwright.execution import results as plain
from shardwright.execution.session import SESSIONS, Progress, Session, Stopped, current

Function = Callable[[Any], Any]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def packed(task: Any) -> bytes:
    return zlib.compress(pickle.dumps(task), 1)


def unpacked(task: bytes) -> Any:
    return pickle.loads(zlib.decompress(task))


def run_embedded(index: int, function: Function, token: str, counts_tasks: bool) -> None:
    """Errors go to the driver as results: through Beam, each would print a hundred lines."""
    session = SESSIONS.get(token)
    if session is None:
        return
    with session.changed:
        if index > session.last:
            return
        session.running += 1
    current.task = (session, index)
    try:
        with storage.explained():
            session.results[index] = function(unpacked(session.tasks[index]))
        session.advance(counts_tasks)
    except Stopped:
        pass
    except Exception as error:
        session.results[index] = error
    finally:
        current.task = (None, 0)
        with session.changed:
            if isinstance(session.results.get(index), Exception):
                session.last = min(session.last, index)
            session.running -= 1
            session.changed.notify_all()


def run_remote(element: tuple[int, bytes], function: Function, folder: str) -> None:
    """Results go through files, because no runner gives them back. Unexpected errors are the runner's to retry."""
    index, task = element
    if not storage.is_file(storage.join(folder, "open")):
        raise DataError(f"This worker does not see {folder}. The output must be on storage that every worker shares.")
    try:
        with storage.explained():
            result = {"value": function(unpacked(task))}
    except Error as error:
        result = {"error": "UsageError" if isinstance(error, UsageError) else "DataError", "message": str(error)}
    storage.write(storage.join(folder, str(index)), plain.dumps(result), sync=False)


def chain(pipeline: Any, work: Callable[..., None], elements: Iterable[Any], *arguments: Any) -> None:
    """One chain with one leaf: of two, DaskRunner runs only the last."""
    from shardwright.execution.beam import beam

    spread = pipeline | "Tasks" >> beam.Create(list(elements), reshuffle=False) | "Spread" >> beam.Reshuffle()
    _ = spread | "Work" >> beam.Map(work, *arguments)


@dataclass
class Runner:
    """Where tasks run. With neither `dask` nor a `--runner` among `beam_options`, on threads of this process.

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
            raise UsageError(f"--workers is a number from 1 up, not {self.workers!r}.")
        if isinstance(self.beam_options, str) or not all(isinstance(flag, str) for flag in self.beam_options):
            raise UsageError("beam_options is a list of flags, such as ['--runner=DataflowRunner'].")

    @property
    def is_embedded(self) -> bool:
        return self.dask is None and not any(flag.partition("=")[0] == "--runner" for flag in self.beam_options)

    def scan(self, label: str, function: Function, tasks: Sequence[Any]) -> list[Any]:
        """`map` for a survey. A lone task runs here, as a pipeline would only add its start-up."""
        if len(tasks) == 1:
            self.progress.start(label, 1, "tasks")
            return [function(tasks[0])]
        return self.map(label, function, tasks)

    def map(
        self, label: str, function: Function, tasks: Sequence[Any], records: Sequence[int] | None = None, done: int = 0
    ) -> list[Any]:
        """The results in order, or the first task's error. Tasks with `records` report their own progress."""
        if not tasks:
            return []
        weights = records or [1] * len(tasks)
        self.progress.start(label, sum(weights) + done, "records" if records else "tasks", done)
        if self.is_embedded:
            return self._map_embedded(function, tasks, records is None)
        return self._map_remote(function, tasks, weights)

    def _map_embedded(self, function: Function, tasks: Sequence[Any], counts_tasks: bool) -> list[Any]:
        from shardwright.execution.beam import FnApiRunner, PipelineOptions, beam

        token = uuid.uuid4().hex
        session = SESSIONS[token] = Session(list(map(packed, tasks)), self.progress.advance)
        workers = min(len(tasks), self.workers or available_cores())
        # Naming the runner avoids a download; its other modes open ports.
        options = PipelineOptions(list(self.beam_options), direct_running_mode="in_memory", direct_num_workers=workers)
        try:
            pipeline = beam.Pipeline(FnApiRunner(), options)
            chain(pipeline, run_embedded, range(len(tasks)), function, token, counts_tasks)
            pipeline.run().wait_until_finish()
        finally:
            session.stop_all()
            del SESSIONS[token]
        for index in sorted(session.results):
            if isinstance(session.results[index], Exception):
                raise session.results[index]
        return [session.results[index] for index in range(len(tasks))]

    def _map_remote(self, function: Function, tasks: Sequence[Any], weights: Sequence[int]) -> list[Any]:
        folder = storage.join(self.scratch, f"results-{uuid.uuid4().hex}")
        storage.write(storage.join(folder, "open"), b"", sync=False)
        pipeline = self._pipeline()
        chain(pipeline, run_remote, enumerate(map(packed, tasks)), function, folder)
        finished = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(folder, weights, finished), daemon=True)
        watcher.start()
        try:
            self._run(pipeline)
        except Exception as error:
            lines = str(error).strip().splitlines() or [type(error).__name__]
            raise DataError(
                f"The Beam runner failed: {lines[-1]}\nThe same command resumes; --verbose shows more."
            ) from error
        finally:
            finished.set()
            watcher.join()
        results = []
        for index in range(len(tasks)):
            url = storage.join(folder, str(index))
            if not storage.is_file(url):
                raise DataError(f"The Beam runner ended without running task {index}. The same command resumes.")
            result = plain.loads(storage.read(url))
            if "error" in result:
                raise getattr(errors, result["error"])(result["message"])
            results.append(result["value"])
        return results

    def _watch(self, folder: str, weights: Sequence[int], finished: threading.Event) -> None:
        shown = 0
        while not finished.wait(1):
            now = sum(weights[int(name)] for name in storage.names(folder) if name.isdigit())
            self.progress.advance(now - shown)
            shown = now

    def _pipeline(self) -> Any:
        from shardwright.execution.beam import FnApiRunner, PipelineOptions, beam

        flags = list(self.beam_options)
        name = (PipelineOptions(flags).get_all_options().get("runner") or "DaskRunner").lower()
        runner: Any = None
        if name.startswith("direct"):  # It would first try to download Prism.
            runner = FnApiRunner()
        elif self.dask is not None or "dask" in name:
            try:
                import distributed  # noqa: F401 (Beam imports without it, and fails later)
                from apache_beam.runners.dask.dask_runner import DaskRunner
            except ImportError as error:
                raise missing_extra("Dask", "dask") from error
            runner = DaskRunner()
            flags = ["--dask_partition_size=1", *flags, *([f"--dask_client_address={self.dask}"] if self.dask else [])]
        try:
            return beam.Pipeline(runner, PipelineOptions(flags))
        except (ValueError, ImportError) as error:
            raise UsageError(f"Beam refuses its options: {error}") from error

    def _run(self, pipeline: Any) -> None:
        result = pipeline.run()
        try:
            result.wait_until_finish()
        finally:
            if hasattr(result, "client"):  # DaskRunner leaves its client open, and so its tasks running.
                result.client.close()
