"""This machine's workers, and one stage's turn on them.

The pool has a thread for each worker. Once the processes are started, each thread hands its task to one and waits.
Until then it runs the task itself, which is faster for a small job.
"""

import os
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import Any

from shardwright.cores import available_cores
from shardwright.errors import UsageError
from shardwright.pipelines.execution import sending
from shardwright.pipelines.execution.sending import Work
from shardwright.pipelines.execution.worker import Died, Unsendable, Worker
from shardwright.tasks import Progress, Stage, Stopped, listener

_REHEARSAL_CPU_SECONDS = 1.0
_spares: dict[int, list[Worker]] = {}  # By the id of their driver: a forked program must not use its parent's.


class Pool:
    """`size` workers, which serve all stages of a job. One that has died is replaced when it is next wanted.

    Args:
        may_start: Whether there may be processes at all.
    """

    def __init__(self, size: int, *, may_start: bool = True) -> None:
        self.size, self.may_start = size, may_start
        self.threads = ThreadPoolExecutor(size)
        self.is_started = False
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    @property
    def has_processes(self) -> bool:
        return self.is_started or bool(self._idle)

    def fork(self) -> None:
        """Start the workers by forking. A lone one would gain no time, so it is held back until `start`."""
        for _ in range(self.size):
            self._idle.append(Worker(self._threads_each, forked_after=self._idle))
        self.is_started = self.size > 1

    def start(self) -> None:
        """Returns at once. The workers load their modules meanwhile."""
        with self._lock:
            if self.may_start and not self.is_started:
                while len(self._idle) < self.size:
                    self._idle.append(Worker(self._threads_each))
                self.is_started = True

    @property
    def _threads_each(self) -> int:
        return max(1, available_cores() // self.size)

    @contextmanager
    def lend(self) -> Iterator[Worker]:
        """A worker for one of the pool's threads."""
        with self._lock:
            worker = self._idle.pop() if self._idle else Worker(self._threads_each)
        try:
            yield worker
        finally:
            with self._lock:
                if worker.has_ended:
                    worker.close()
                else:
                    self._idle.append(worker)

    def close(self) -> None:
        with self._lock:
            self.may_start = False
            while self._idle:
                self._idle.pop().close()
        self.threads.shutdown(wait=False)


class Dispatch:
    """Runs a stage's tasks on a pool, in the order in which they are submitted, and keeps what comes of each.

    After a task fails, later ones stop, and earlier ones go on, as they may yet fail first. So the error is the same
    for any number of workers. Leaving the `with` block stops all tasks, and waits for them.
    """

    def __init__(self, stage: Stage[Any], pool: Pool, progress: Progress) -> None:
        self._stage, self._pool, self._progress = stage, pool, progress
        self._work = Work(stage.function)
        self._pickled_work: bytes | None = None
        self._can_send = True
        self._last = len(stage.tasks) - 1
        self._submitted: list[Future[None]] = []
        self._busy: dict[int, Worker] = {}
        self._results: dict[int, Any] = {}
        self._errors: dict[int, BaseException] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> "Dispatch":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_after(-1)
        wait(self._submitted)

    def submit(self, number: int, packed: bytes | None = None) -> Future[None] | None:
        """Queue a task, if it is still wanted. `packed` is its order, where the caller has packed that already."""
        with self._lock:
            if number > self._last:  # The pool may be closed by now.
                return None
            self._submitted.append(self._pool.threads.submit(self.perform, number, packed))
            return self._submitted[-1]

    def collect(self) -> dict[int, Any]:
        """Wait for all tasks. Gives their results by number, or raises the first one's error."""
        wait(self._submitted)
        if self._errors:
            raise self._errors[min(self._errors)]
        return self._results

    def perform(self, number: int, packed: bytes | None = None) -> None:
        """Run a task from this thread. Its error is kept for `collect`: through Beam it would print a hundred lines."""
        try:
            self._results[number] = self._perform(number, packed)
            if not self._stage.records:
                self._progress.advance(1)
        except Stopped:
            pass
        except BaseException as error:
            # Its frames hold the task's readers, which would keep the source's files open with the error.
            traceback.clear_frames(error.__traceback__)
            self._errors[number] = error
            self._stop_after(number)

    def _perform(self, number: int, packed: bytes | None) -> Any:
        def on_progress(records: int) -> None:
            if self._stage.records:
                self._progress.advance(records)
            self._require_wanted(number)

        self._require_wanted(number)
        if self._pool.is_started and self._can_send:
            try:
                return self._perform_in_process(number, packed, on_progress)
            except Unsendable as error:
                if self._stage.isolated:
                    raise UsageError(
                        f"The function cannot be sent to the workers ({error}). Make what it needs, such as a model "
                        "or a connection, in the __init__ of a class, and pass that class in its place."
                    ) from error
                self._can_send = False  # A source of the user's own may hold what only threads can share.
        before = listener.set(on_progress)
        try:
            return self._work(sending.order_for(self._stage, number))
        finally:
            listener.reset(before)

    def _perform_in_process(self, number: int, packed: bytes | None, on_progress: Callable[[int], None]) -> Any:
        try:
            with self._lock:
                work = self._pickled_work = self._pickled_work or sending.to_pickle(self._work)
            packed = packed or sending.pack(sending.order_for(self._stage, number))
        except Exception as error:
            raise Unsendable(f"{type(error).__name__}: {error}") from error
        with self._pool.lend() as worker:
            with self._lock:
                self._require_wanted(number)
                self._busy[number] = worker
            try:
                worker.send(work, packed)
                return worker.wait(on_progress)
            except Died as death:
                self._require_wanted(number)
                raise death.explain(partial(_locate, self._stage.tasks[number])) from None
            finally:
                with self._lock:
                    del self._busy[number]

    def _require_wanted(self, number: int) -> None:
        if number > self._last:
            raise Stopped

    def _stop_after(self, number: int) -> None:
        with self._lock:
            self._last = min(self._last, number)
            for later, worker in self._busy.items():
                if later > number:
                    worker.kill()


def _locate(task: Any) -> str:
    """What a task reads, by its `url` or its `where`. That may open a harmful file, so a new worker calls it."""
    if not hasattr(task, "where"):
        return str(getattr(task, "url", ""))
    with closing(Worker(threads=1)) as worker, suppress(Exception):
        worker.send(sending.to_pickle(Work(methodcaller("where"))), sending.pack(sending.Assignment(task, None)))
        return str(worker.wait(lambda records: None))
    return ""


def is_harmless(trial: Callable[[], bool], meanwhile: Callable[[], None]) -> bool:
    """Whether `trial`, in another process, soon gives true or raises. `meanwhile` is called while it runs.

    A damaged file can crash libhdf5 or LMDB, or make them loop for ever, so such files are read by workers. But
    starting workers takes longer than a small conversion, and a program may make thousands of those. So one spare
    process, which is kept for the next job, reads the source first. Nothing that it finds is used, so it need know
    nothing of what the program has done since it started.
    """
    try:
        task = sending.pack((trial, os.getcwd()))
    except Exception:  # A source of the user's own may hold what cannot be sent.
        return False
    idle = _spares.setdefault(os.getpid(), [])
    try:
        spare = idle.pop()
    except IndexError:
        spare = Worker(threads=1)
    try:
        spare.send(sending.to_pickle(_rehearse), task)
        meanwhile()
        verdict = bool(spare.wait(lambda records: None))
    except BaseException as error:
        spare.close()
        if isinstance(error, Died | Unsendable):
            return False
        raise
    idle.append(spare)
    return verdict


def _rehearse(task: tuple[Callable[[], bool], str]) -> bool:
    trial, folder = task
    os.chdir(folder)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, _REHEARSAL_CPU_SECONDS)  # The signal ends the process, whatever code runs.
    try:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # The job will meet the same.
            return trial()
        return True
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
