"""Worker processes, as the driver sees them. They talk over pipes, so no port is opened.

Each worker runs one task at a time, so that a crash can be blamed on that task. A library's process may have
threads and open devices, which do not survive a fork, so it starts fresh interpreters. The command line has a
process of its own, and forks before it has either, which spares each worker its imports.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from shardwright import tasks
from shardwright.cores import available_cores
from shardwright.errors import is_command_line
from shardwright.pipelines.execution import own_process, worker
from shardwright.pipelines.execution.worker import Advanced, Failed, Finished, Order, Reading

# Nothing of the user's script runs in a new interpreter, so it needs no `if __name__ == "__main__"`.
_START = """
import logging, pickle, sys, warnings
sys.path[:], quiet_level, is_quiet, stores = pickle.load(sys.stdin.buffer)
logging.disable(quiet_level)
if is_quiet:
    warnings.simplefilter("ignore")
if stores:
    import fsspec.config
    fsspec.config.conf.update(stores)
from shardwright.pipelines.execution import own_process
own_process.claim()
own_process.spare_arrow_pandas()
from shardwright.pipelines.execution import worker
worker.serve(*map(int, sys.argv[1:]))
"""
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Died(Exception):
    """A worker's process ended in the middle of a task.

    Attributes:
        status: Its exit status, or minus its signal. None if it was stuck, and was ended for that.
        file: What a C library was reading, if it was.
    """

    def __init__(self, status: int | None, file: str) -> None:
        super().__init__(status, file)
        self.status, self.file = status, file


class Unsendable(Exception):
    """A function or a task cannot be pickled, or cannot be unpickled by a worker."""


class Worker:
    """One process. `siblings` are those started before it, whose pipes a forked one must not keep open."""

    def __init__(self, siblings: list["Worker"], threads: int, fork: bool) -> None:
        (orders_in, orders_out), (replies_in, replies_out), (lifeline, self._lifeline) = os.pipe(), os.pipe(), os.pipe()
        self._orders, self._replies = Connection(orders_out, readable=False), Connection(replies_in, writable=False)
        self._work: bytes | None = None
        self._status: int | None = None
        self._reaping = threading.Lock()
        theirs = (orders_in, replies_out, lifeline)
        self._process = None if fork else _spawn(theirs, threads)
        self._pid = self._process.pid if self._process else _fork(theirs, [*siblings, self])
        for descriptor in theirs:
            os.close(descriptor)

    def run(
        self, work: bytes, task: bytes, on_progress: Callable[[int], None], meanwhile: Callable[[], None] = lambda: None
    ) -> Any:
        """The result of a pickled function on a packed task. It raises what the function raised."""
        file = ""
        try:
            self._orders.send(Order(task, None if work is self._work else work))
            meanwhile()
            while isinstance(reply := self._next_reply(file), Advanced | Reading):
                if isinstance(reply, Reading):
                    file = reply.file
                else:
                    on_progress(reply.records)
        except (EOFError, OSError):
            raise Died(self.kill(), file) from None
        self._work = None if isinstance(reply, Failed) and not reply.has_run else work
        if isinstance(reply, Finished):
            return reply.result
        if not reply.has_run:
            raise Unsendable(f"{type(reply.error).__name__}: {reply.error}") from reply.error
        raise reply.error

    def _next_reply(self, file: str) -> Any:
        looks = tasks.Watch(self._pid)
        while file and not self._replies.poll(tasks.LOOK_SECONDS):
            if looks.is_stuck():
                self.kill()
                raise Died(None, file)
            with self._reaping:
                if self._status is None:
                    os.kill(self._pid, tasks.KNOCK)
        return self._replies.recv()

    def kill(self) -> int:
        """End the process if it still runs, and give its status. Any thread may call this."""
        with self._reaping:
            if self._status is None:
                os.kill(self._pid, signal.SIGKILL)  # Until it is waited for, no other process can have its id.
                if self._process:
                    self._status = self._process.wait()
                else:
                    self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            return self._status

    def close_pipes(self) -> None:
        self._orders.close()
        self._replies.close()
        os.close(self._lifeline)


def _spawn(descriptors: tuple[int, ...], threads: int) -> "subprocess.Popen[bytes]":
    # In a session of its own it does not get the terminal's Ctrl-C, which is the driver's to handle.
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _START, *map(str, descriptors)],
        stdin=subprocess.PIPE,
        pass_fds=descriptors,
        env=dict.fromkeys(_THREAD_COUNTS, str(threads)) | os.environ,
        start_new_session=True,
    )
    stores = sys.modules["fsspec.config"].conf if "fsspec.config" in sys.modules else {}
    assert process.stdin is not None
    with process.stdin:
        pickle.dump((sys.path, logging.root.manager.disable, is_command_line(), stores), process.stdin)
    return process


def _fork(descriptors: tuple[int, int, int], workers: list[Worker]) -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    pid = os.fork()
    if not pid:
        os.setsid()
        for each in workers:
            each.close_pipes()
        if "numpy.random" in sys.modules:  # Else all workers would draw the same numbers.
            sys.modules["numpy.random"].seed()
        worker.serve(*descriptors)
    return pid


class Pool:
    """Up to `size` workers, which start when they are first wanted and serve all stages of a job.

    Attributes:
        is_required: Whether tasks may crash, so that not even a lone one runs in the driver.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.workers: list[Worker] = []
        self.is_required = False
        self._reserve: list[Worker] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def fork(self) -> None:
        """Start the workers by forking. A lone one would gain no time, so it is held back until `start`."""
        forked = self.workers if self.size > 1 else self._reserve
        for _ in range(self.size):
            forked.append(Worker(forked, self._threads, fork=True))

    def start(self) -> None:
        """Returns at once. The workers load their modules meanwhile."""
        with self._lock:
            while len(self.workers) < self.size and not self._is_closed:
                self.workers.append(self._reserve.pop() if self._reserve else Worker([], self._threads, fork=False))

    @property
    def has_processes(self) -> bool:
        return bool(self.workers or self._reserve)

    @property
    def _threads(self) -> int:
        return max(1, available_cores() // self.size)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self.workers or self._reserve:
                ended = (self.workers or self._reserve).pop()
                ended.kill()
                ended.close_pipes()


def can_fork() -> bool:
    return own_process.is_claimed() and sys.platform == "linux" and threading.active_count() == 1
