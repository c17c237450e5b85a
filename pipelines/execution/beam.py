"""A job's stages as a Beam graph, and its launch on this machine or on a cluster.

The graph is the same everywhere: each stage's tasks are its elements, which are spread over the runner's workers, and a
stage waits for the one before it. On this machine the runner is Beam's in-memory one, and an element is handed to the
pool. On a cluster it runs where it lands, and its result comes back as a checkpoint, since no runner gives results.

This module loads Beam, so it is imported only once a pipeline is sure to run.
"""

import gc
import hashlib
import logging
import re
import socket
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.errors import DataError, Error, StorageError, UsageError, missing_extra, spelled
from shardwright.pipelines.execution import sending
from shardwright.pipelines.execution.pool import Dispatch
from shardwright.storage import failures
from shardwright.tasks import Checkpoints, Progress, Stage, dumps


@contextmanager
def _importing_quietly() -> Iterator[None]:
    """As it loads, Beam logs warnings about the cloud connectors that are not installed."""
    was_disabled, handlers, was_collecting = logging.root.manager.disable, list(logging.root.handlers), gc.isenabled()
    logging.disable(logging.WARNING)
    gc.disable()  # Looking for garbage among its many new objects would take a quarter of the time.
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
        logging.disable(was_disabled)
        # Those calls also give the root logger a handler, after which a user's basicConfig does nothing.
        logging.root.handlers[:] = handlers


with _importing_quietly():
    import apache_beam as beam
    from apache_beam.metrics.metric import Metrics
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
    from apache_beam.transforms.window import GlobalWindows
    from apache_beam.utils.shared import Shared

__all__ = ["Cluster", "FnApiRunner", "GlobalWindows", "Metrics", "PipelineOptions", "beam", "run_here"]

# Beam doubts that threads give parallelism. Ours only wait for the pool.
logging.getLogger(FnApiRunner.__module__).addFilter(lambda record: "direct_num_workers" not in str(record.msg))

Element = tuple[int, bytes]  # A task's number, and its packed order.
_Place = tuple[int, int, bytes]  # Where a packed order starts and stops in a file, and its digest.
_THREADS_A_WORKER = 2  # The runner deals out all tasks beforehand. Spare threads keep a slow one from idling a worker.
_POLL_SECONDS, _POLL_SHARE = 1, 0.1  # Listing a large folder may take this share of the time.
_ATTEMPTS = 3
_OPEN, _STOPPED = b"open", b"stopped"
_ERRORS: tuple[type[Error], ...] = (StorageError, UsageError, DataError)


def _add_stages(pipeline: Any, stages: Iterable[tuple[Any, Callable[..., None]]]) -> None:
    """Each stage is a transform that spreads its elements, and the function to call on each of them."""
    before: list[Any] = []  # An empty side input, to wait for.
    for index, (spread, function) in enumerate(stages):
        ended = pipeline | f"Tasks{index}" >> spread | f"Work{index}" >> beam.FlatMap(_perform, function, *before)
        before = [beam.pvalue.AsList(ended)]


def _perform(element: Any, function: Any, *before: Any) -> Any:
    function(*element)
    return ()


class _Here:
    """What the in-memory runner's threads share with the driver. The graph cannot hold it, as Beam copies that."""

    def __init__(self, elements: Sequence[Element], dispatch: Dispatch) -> None:
        self.elements, self.dispatch = elements, dispatch


def run_here(elements: Sequence[Element], dispatch: Dispatch, workers: int, flags: Sequence[str]) -> None:
    """Run one stage on the in-memory runner. `DirectRunner` would download Prism, and the other modes open ports."""
    threads = 1 if workers == 1 else min(len(elements), _THREADS_A_WORKER * workers)
    options = PipelineOptions(list(flags), direct_running_mode="in_memory", direct_num_workers=threads)
    handle, here = Shared(), _Here(elements, dispatch)
    handle.acquire(lambda: here)
    try:
        pipeline = beam.Pipeline(FnApiRunner(), options)
        # `Create` would copy all elements for each thread, and `Reshuffle` take twice as long to set up.
        spread = beam.Impulse() | beam.FlatMap(_list_elements, handle) | beam.GroupByKey()
        _add_stages(pipeline, [(spread, partial(_hand_to_pool, handle))])
        pipeline.run().wait_until_finish()
    finally:
        Shared().acquire(lambda: None)  # Beam keeps the last shared object alive.


def _list_elements(_: bytes, handle: Shared) -> Any:
    return handle.acquire(lambda: None).elements


def _hand_to_pool(handle: Shared, number: int, orders: Iterable[bytes]) -> None:
    (order,) = orders
    here = handle.acquire(lambda: None)  # After Ctrl-C, the runner's threads outlive the stage.
    if here and (queued := here.dispatch.submit(number, order)):
        queued.result()


def _orders_of(folder: str, stage: int) -> str:
    return storage.join(folder, f"tasks-{stage}")


def _store_orders(stage: Stage[Any], numbers: Sequence[int], url: str) -> list[tuple[int, _Place]]:
    """Write some tasks to one file. Every worker loads the whole graph, so that holds only their places."""
    elements = []
    with storage.writer(url, sync=False) as file:
        for number in numbers:
            packed, start = sending.pack(sending.order_for(stage, number)), file.tell()
            file.write(packed)
            elements.append((number, (start, file.tell(), _digest(packed))))
    return elements


def _load_order(url: str, place: _Place) -> bytes:
    start, stop, digest = place
    packed = storage.read(url, start, stop)
    if _digest(packed) != digest:  # It is a pickle, and whoever may write to the output must not get code run.
        raise DataError(f"{storage.shown(url)} was changed while the job ran. Run it again.")
    return packed


def _digest(packed: bytes) -> bytes:
    return hashlib.blake2b(packed, digest_size=16).digest()


def _perform_on_cluster(folder: str, stage: int, version: str, work: bytes, number: int, place: _Place) -> None:
    """An error of the data stops the job, by a mark that all tasks heed. Any other is raised, to be retried."""
    state = storage.join(folder, "state")
    try:
        is_stopped = storage.read(state) == _STOPPED
    except FileNotFoundError:
        raise DataError(
            f"This worker does not see {folder}. The output must be on storage that every worker shares."
        ) from None
    if is_stopped:
        return
    try:
        function, order = _unpack_on_cluster(version, work, _load_order(_orders_of(folder, stage), place))
        if not storage.is_file(str(order.checkpoint)):  # A runner may repeat all tasks for one that failed.
            function(order)
    except Error as error:
        kind = next((index for index, kind in enumerate(_ERRORS) if isinstance(error, kind)), -1)
        with storage.tolerate_failures(retry=not isinstance(error, StorageError)):
            storage.write(_errors_of(folder, stage).url(number), dumps((kind, str(error))), sync=False)
            if not isinstance(error, StorageError):
                storage.write(state, _STOPPED, sync=False)
                return
        raise


def _unpack_on_cluster(version: str, work: bytes, packed: bytes) -> tuple[sending.Work, sending.Assignment]:
    host, own = socket.gethostname(), metadata.version("shardwright")
    if own != version:
        raise UsageError(f"The worker on {host} has shardwright {own}. Install {version} there, as on this machine.")
    try:
        return sending.unpack(work), sending.unpack(packed)
    except ImportError as error:
        raise UsageError(f"The worker on {host} lacks what the job needs ({error}). Install it there.") from error


def _errors_of(folder: str, stage: int) -> Checkpoints[tuple[int, str]]:
    return Checkpoints(folder, f"error-{stage}")


class _Prepared(NamedTuple):
    """Some tasks of a stage, ready for a graph, and where each will leave its result or its error."""

    stage: Stage[Any]
    numbers: Sequence[int]
    elements: Sequence[tuple[int, _Place]]
    function: Callable[..., None]
    results: Checkpoints[Any]
    errors: Checkpoints[tuple[int, str]]


def _prepare(stage: Stage[Any], numbers: Sequence[int], folder: str, index: int) -> _Prepared:
    results = stage.checkpoints or Checkpoints(folder, f"result-{index}")
    elements = _store_orders(replace(stage, checkpoints=results), numbers, _orders_of(folder, index))
    work = sending.pack(sending.Work(stage.function))
    function = partial(_perform_on_cluster, folder, index, metadata.version("shardwright"), work)
    return _Prepared(stage, numbers, elements, function, results, _errors_of(folder, index))


class Cluster:
    """A Beam runner of the user's choice, for all launches of one job.

    Attributes:
        chains_stages: Whether several stages go in one launch, which may take minutes. DaskRunner starts at once, and
            would run a stage again for each task of the next.
    """

    def __init__(self, flags: Sequence[str], dask: str | None, workers: int) -> None:
        from shardwright.pipelines.execution.portable import choose_engine

        self._name = str(PipelineOptions(list(flags)).get_all_options().get("runner")).lower()
        self.chains_stages = dask is None and "dask" not in self._name
        if not self.chains_stages:
            flags = ["--dask_partition_size=1", *flags, *([f"--dask_client_address={dask}"] if dask else [])]
        self._engine = choose_engine(self._name, flags, workers)

    def run(
        self, stages: Sequence[tuple[Stage[Any], Sequence[int]]], scratch: str, progress: Progress
    ) -> Iterator[Mapping[int, Any]]:
        """Launch the given tasks of some stages, and yield each stage's results as soon as it has them all.

        Where the runner retries nothing, a job that fails is launched again, until that brings no more results.
        However this generator ends, the job has ended too.
        """
        folder = storage.join(scratch, f"launch-{uuid.uuid4().hex}")
        storage.write(storage.join(folder, "state"), _OPEN, sync=False)
        left = [_prepare(stage, numbers, folder, index) for index, (stage, numbers) in enumerate(stages)]
        stops: Counter[tuple[int, int]] = Counter()  # By how far the job had come.
        while True:
            with self._launching(left, folder) as launch:
                while len(results := _follow(launch, left[0], progress)) == len(left[0].numbers):
                    yield results
                    del left[0]
                    if not left:
                        launch.ended.wait()
                        return
                failure = launch.error
            found = left[0].errors.read(len(left[0].stage.tasks))
            errors = [found[number] for number in sorted(found.keys() - results.keys())]
            stops[len(left), len(results)] += 1
            if failure is None or stops[len(left), len(results)] == _ATTEMPTS or not self._may_pass(failure, errors):
                raise self._explain(failure, errors)
            print(f"The runner failed, so the unfinished tasks start again: {_find_cause(failure)}", file=sys.stderr)

    def _may_pass(self, failure: BaseException, errors: Sequence[tuple[int, str]]) -> bool:
        """Whether another launch could end better."""
        if self._engine.retries_tasks or self._engine.advise(_find_cause(failure)):
            return False
        return all(_ERRORS[kind] is StorageError for kind, _ in errors)

    @contextmanager
    def _launching(self, stages: Sequence[_Prepared], folder: str) -> Iterator["_Launch"]:
        with self._engine.serving(max(len(each.numbers) for each in stages), folder) as flags:
            pipeline = self._new_pipeline(flags)
            spreads = [beam.Create(each.elements, reshuffle=False) | beam.Reshuffle() for each in stages]
            _add_stages(pipeline, zip(spreads, (each.function for each in stages), strict=True))
            launch = _Launch(pipeline)
            try:
                launch.start()
                yield launch
            finally:
                if not launch.ended.is_set():
                    with storage.tolerate_failures(retry=False):  # Not every runner can cancel.
                        storage.write(storage.join(folder, "state"), _STOPPED, sync=False)
                    launch.cancel()

    def _explain(self, failure: BaseException | None, errors: Sequence[tuple[int, str]]) -> Error:
        """Why some tasks have no result, given the errors that they left. One of the data outranks one of storage."""
        if errors:
            kind, message = min(errors, key=lambda error: _ERRORS[error[0]] is StorageError)
            return _ERRORS[kind](message)
        advice = spelled(
            command_line="The same command resumes; --verbose shows more.", python="The same call resumes."
        )
        if failure is None:
            return DataError(f"The Beam runner ended without running all tasks.\n{advice}")
        cause = _find_cause(failure)
        explained = DataError(f"The Beam runner failed: {cause}\n{self._engine.advise(cause) or advice}")
        explained.__cause__ = failure
        return explained

    def _new_pipeline(self, flags: list[str]) -> Any:
        runner: Any = None
        if not self.chains_stages:
            try:
                import distributed  # noqa: F401 (Beam imports without it, and fails later)
                from apache_beam.runners.dask.dask_runner import DaskRunner
            except ImportError as error:
                raise missing_extra("Dask", "dask") from error
            runner = DaskRunner()
        elif self._name.startswith("direct"):  # It would first try to download Prism.
            runner = FnApiRunner()
        try:
            return beam.Pipeline(runner, PipelineOptions(flags))
        except (ValueError, ImportError) as error:
            raise UsageError(f"Beam refuses its options: {error}") from error


class _Launch(threading.Thread):
    """Submits a pipeline and waits for it. Ctrl-C goes to the main thread, so it never loses a half-submitted job."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__(daemon=True)
        self._pipeline = pipeline
        self._result: Any = None
        self.error: BaseException | None = None
        self._submitted, self.ended = threading.Event(), threading.Event()

    def run(self) -> None:
        try:
            self._result = self._pipeline.run()
            self._submitted.set()
            try:
                self._result.wait_until_finish()
            finally:
                if hasattr(self._result, "client"):  # DaskRunner leaves its client open, and so its tasks running.
                    self._result.client.close()
        except BaseException as error:
            self.error = error
        finally:
            self._submitted.set()
            self.ended.set()

    def cancel(self) -> None:
        """Returns when the job has ended. Left alone it would run on, be paid for, and write where a successor does."""
        if self.ident is None:
            return
        print("Cancelling the job on the cluster. Ctrl-C would leave it running.", file=sys.stderr, flush=True)
        self._submitted.wait()
        if self._result is not None:
            with suppress(Exception):  # It may have ended just now. If not, its tasks see the mark.
                self._result.cancel()
        self.ended.wait()


def _find_cause(error: BaseException) -> str:
    """A runner's message holds tracebacks of Java and Python. In both, the cause is the last line at the margin."""
    text = error.details() if hasattr(error, "details") else error  # gRPC's has a dump of its state around it.
    lines = [line for line in str(text).splitlines() if line[:1].strip()]
    return re.sub(r"^(Caused by|Pipeline \S+ failed in state \w+): ", "", lines[-1]) if lines else type(error).__name__


def _follow(launch: _Launch, tasks: _Prepared, progress: Progress) -> dict[int, Any]:
    """Show the progress of some tasks, until all have left their results or the job has ended. Gives those results."""
    progress.begin(tasks.stage, tasks.numbers)
    left, pause = set(tasks.numbers), 0.0
    while left and not launch.ended.wait(max(_POLL_SECONDS, pause)):
        started = time.monotonic()
        with failures.tolerate_failures(retry=False):
            done = left.intersection(tasks.results.numbers(len(tasks.stage.tasks)))
            progress.advance(tasks.stage.weigh(done))
            left -= done
        pause = (time.monotonic() - started) / _POLL_SHARE
    return tasks.results.load(tasks.numbers)
