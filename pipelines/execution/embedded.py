"""A stage on this machine.

The stage has a slot for each worker, and each slot is a thread that takes the next task until none is left. It hands
the task to its worker process if the job has started them, and else runs it itself, which is faster for a small job.
The slots of a stage that writes or checks shards are the elements of a pipeline on Beam's in-memory runner. Those of a
survey are plain threads, so that Beam can load while they work.
"""

import signal
import threading
import traceback
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from shardwright.errors import DataError, UsageError, option
from shardwright.pipelines.execution import sending
from shardwright.pipelines.execution.processes import Died, Pool, Unsendable, Worker
from shardwright.pipelines.execution.stage import Work
from shardwright.tasks import Progress, Stopped, listener

_STAGES: dict[str, "Stage"] = {}  # Beam copies what its elements hold, so they hold only a key to this.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


class Stage:
    """Tasks are taken in order. After one fails, later ones stop, and earlier ones go on, as they may yet fail first.

    Args:
        counts_tasks: Whether progress is in finished tasks. If not, the tasks report their own.
        isolated: Whether the tasks run the user's code, which must not be able to crash the driver.
    """

    def __init__(
        self, work: Work, tasks: Sequence[Any], pool: Pool, progress: Progress, *, counts_tasks: bool, isolated: bool
    ) -> None:
        self._work, self._tasks, self._pool, self._progress = work, tasks, pool, progress
        self._counts_tasks, self._isolated = counts_tasks, isolated
        self._pickled_work: bytes | None = None
        self._can_send = True
        self._taken, self._last = 0, len(tasks) - 1
        self._running: dict[int, Worker | None] = {}
        self._results: dict[int, Any] = {}
        self._errors: dict[int, BaseException] = {}
        self._changed = threading.Condition()
        self.slots = min(len(tasks), pool.size)

    def on_threads(self, meanwhile: Callable[[], None]) -> list[Any]:
        threads = [threading.Thread(target=self.drain, args=(slot,), daemon=True) for slot in range(self.slots)]
        try:
            for thread in threads:
                thread.start()
            meanwhile()
            for thread in threads:
                thread.join()
        finally:
            self._stop()
        return self._outcome()

    def on_beam(self, flags: Sequence[str]) -> list[Any]:
        from shardwright.pipelines.execution.beam import FnApiRunner, PipelineOptions, beam

        # Naming the runner avoids a download; its other modes open ports.
        options = PipelineOptions(list(flags), direct_running_mode="in_memory", direct_num_workers=self.slots)
        key = uuid.uuid4().hex
        _STAGES[key] = self
        try:
            pipeline = beam.Pipeline(FnApiRunner(), options)
            # The runner deals keys to its threads in turn, so each gets one slot.
            slots = pipeline | "Slots" >> beam.Create([(slot, key) for slot in range(self.slots)], reshuffle=False)
            _ = slots | "Spread" >> beam.GroupByKey() | "Work" >> beam.MapTuple(_drain)
            pipeline.run().wait_until_finish()
        finally:
            self._stop()
            del _STAGES[key]
        return self._outcome()

    def drain(self, slot: int) -> None:
        """Errors are kept for the driver: through Beam, each would print a hundred lines."""
        while True:
            with self._changed:
                index, self._taken = self._taken, self._taken + 1
                if index > self._last:
                    return
                self._running[index] = None
            try:
                self._results[index] = self._run(index, slot)
                if self._counts_tasks:
                    self._progress.advance(1)
            except Stopped:
                pass
            except BaseException as error:
                # Its frames hold the task's readers, which would keep the source's files open with the error.
                traceback.clear_frames(error.__traceback__)
                self._errors[index] = error
                self._stop_after(index)
            finally:
                with self._changed:
                    del self._running[index]
                    self._changed.notify_all()

    def _run(self, index: int, slot: int) -> Any:
        def on_progress(records: int) -> None:
            if not self._counts_tasks:
                self._progress.advance(records)
            if index > self._last:
                raise Stopped

        if self._can_send and slot < len(self._pool.workers):
            try:
                return self._run_on(self._pool.workers[slot], index, on_progress)
            except Unsendable as error:
                if self._isolated:
                    raise UsageError(
                        f"The function cannot be sent to the workers ({error}). Make what it needs, such as a model "
                        "or a connection, in the __init__ of a class, and pass that class in its place."
                    ) from error
                self._can_send = False  # A source of the user's own may hold what only threads can share.
        before = listener.set(on_progress)
        try:
            return self._work(self._tasks[index])
        finally:
            listener.reset(before)

    def _run_on(self, worker: Worker, index: int, on_progress: Callable[[int], None]) -> Any:
        with self._changed:
            if index > self._last:
                raise Stopped
            self._running[index] = worker
            try:
                self._pickled_work = self._pickled_work or sending.pickled(self._work)
                task = sending.packed(self._tasks[index])
            except Exception as error:
                raise Unsendable(f"{type(error).__name__}: {error}") from error
        try:
            return worker.run(self._pickled_work, task, on_progress)
        except Died as death:
            if index > self._last:
                raise Stopped from None
            raise _death_error(death, self._tasks[index]) from None
        except Stopped:
            worker.kill()
            raise

    def _stop_after(self, index: int) -> None:
        with self._changed:
            self._last = min(self._last, index)
            for later, worker in self._running.items():
                if later > index and worker is not None:
                    worker.kill()

    def _stop(self) -> None:
        self._stop_after(-1)
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    def _outcome(self) -> list[Any]:
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._results[index] for index in range(len(self._tasks))]


def _drain(slot: int, keys: Sequence[str]) -> None:
    for key in keys:
        if stage := _STAGES.get(key):
            stage.drain(slot)


def _death_error(death: Died, task: Any) -> DataError:
    """A task tells what it reads by a method `where`, or by its `url`. That may open a file, which must be sound."""
    status = death.status
    if status is None:
        return DataError(f"{death.file} is damaged: the library that reads it went into an endless loop.")
    if death.file and -status in _CRASHES:
        name = signal.Signals(-status).name
        return DataError(f"{death.file} is most likely damaged: the library that reads it crashed with {name}.")
    where = death.file or (task.where() if hasattr(task, "where") else getattr(task, "url", ""))
    doing = f" while it worked on {where}" if where else ""
    if status == -signal.SIGKILL:
        return DataError(
            f"A worker was killed{doing}, most likely for want of memory.\n"
            f"Finished work is kept. Run it again with more memory, or with fewer {option('workers')}."
        )
    how = f"crashed with {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    return DataError(f"A worker {how}{doing}.\nFinished work is kept, so the same job resumes once the cause is gone.")
