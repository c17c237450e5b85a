"""One worker process: how the driver starts and watches it, and the loop that it runs.

A worker talks over pipes, so no port is opened. It runs one task at a time, so that a crash can be blamed on that task,
and it dies with its driver, even inside C code. Neither loky nor Pebble does all of that.

While a task is `reading` a file and the worker is silent, the driver looks at it every second. The worker is stuck only
if it uses the CPU for long, and in all that time reads nothing, touches no new memory and runs no line of Python. So
waiting for a store does not count, nor does unpacking a huge chunk. The counters are Linux's: elsewhere a crash is
still caught, and an endless read is not.
"""

import fcntl
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from shardwright import tasks
from shardwright.errors import DataError, Error, is_command_line, option
from shardwright.pipelines.execution import sending

LOOK_SECONDS = 1.0
PATIENCE_SECONDS = 5.0
SLOWEST_BYTES_A_SECOND = 15e6  # One call may go through all of the worker's memory at this rate, and be honest.
_KNOCK = signal.SIGURG  # A process that has no handler for it yet ignores it.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Of the fields of /proc/PID/stat, counted from the one after the name.
_MINOR_FAULTS, _MAJOR_FAULTS, _USER_TICKS, _SYSTEM_TICKS, _RESIDENT_PAGES = 7, 9, 11, 12, 21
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


class Unsendable(Exception):
    """A function or a task cannot be pickled, or cannot be unpickled by a worker."""


class Died(Exception):
    """A worker's process ended in the middle of a task.

    Attributes:
        status: Its exit status, or minus its signal. None if it was stuck, and was ended for that.
        file: What a C library was reading, if it was.
    """

    def __init__(self, status: int | None, file: str) -> None:
        super().__init__(status, file)
        self.status, self.file = status, file

    def explain(self, locate: Callable[[], str]) -> DataError:
        """`locate` tells which records the task had. It is not asked where the file is to blame."""
        status = self.status
        if status is None:
            return DataError(f"{self.file} is damaged: the library that reads it went into an endless loop.")
        if self.file and -status in _CRASHES:
            name = signal.Signals(-status).name
            return DataError(f"{self.file} is most likely damaged: the library that reads it crashed with {name}.")
        where = locate() or self.file
        doing = f" while it worked on {where}" if where else ""
        if status == -signal.SIGKILL:
            return DataError(
                f"A worker was killed{doing}, most likely for want of memory.\n"
                f"Finished work is kept. Run it again with more memory, or with fewer {option('workers')}."
            )
        how = f"crashed with {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        return DataError(
            f"A worker {how}{doing}.\nFinished work is kept, so the same job resumes once the cause is gone."
        )


@dataclass(frozen=True)
class _Order:
    """A packed task, and the pickled function to run on it. Without one, it is that of the order before."""

    task: bytes
    work: bytes | None


@dataclass(frozen=True)
class _Advanced:
    records: int


@dataclass(frozen=True)
class _Reading:
    file: str


@dataclass(frozen=True)
class _Finished:
    result: Any


@dataclass(frozen=True)
class _Failed:
    """`has_run` is false if the order could not be unpickled."""

    error: BaseException
    has_run: bool = True


class Worker:
    """A worker as its driver sees it.

    A library's process may have threads and open devices, which do not survive a fork, so by default this starts a
    fresh interpreter. The command line forks before it has either, which spares each worker its imports.

    Args:
        threads: How many a fresh interpreter's numerical libraries may use.
        forked_after: To fork, the workers that there are already, whose pipes this one must not keep open.
    """

    def __init__(self, threads: int, forked_after: Sequence["Worker"] | None = None) -> None:
        (orders_in, orders_out), (replies_in, replies_out), (lifeline, self._lifeline) = os.pipe(), os.pipe(), os.pipe()
        self._orders, self._replies = Connection(orders_out, readable=False), Connection(replies_in, writable=False)
        self._work: bytes | None = None
        self._status: int | None = None
        self._reaping = threading.Lock()
        theirs = (orders_in, replies_out, lifeline)
        self._process = _spawn(theirs, threads) if forked_after is None else None
        self._pid = self._process.pid if self._process else _fork(theirs, [*(forked_after or ()), self])
        for descriptor in theirs:
            os.close(descriptor)

    def send(self, work: bytes, task: bytes) -> None:
        """Start a pickled function on a packed task."""
        try:
            self._orders.send(_Order(task, None if work is self._work else work))
        except OSError:
            raise Died(self.kill(), "") from None
        self._work = work

    def wait(self, on_progress: Callable[[int], None]) -> Any:
        """The result of the task that was sent. It raises what the function raised."""
        file = ""
        while isinstance(reply := self._next_reply(file), _Advanced | _Reading):
            if isinstance(reply, _Reading):
                file = reply.file
                continue
            try:
                on_progress(reply.records)
            except BaseException:
                self.kill()  # Else its next replies would be taken for another task's.
                raise
        if isinstance(reply, _Finished):
            return reply.result
        if reply.has_run:
            raise reply.error
        self._work = None
        raise Unsendable(f"{type(reply.error).__name__}: {reply.error}") from reply.error

    def _next_reply(self, file: str) -> Any:
        last_active = None
        while file and not self._replies.poll(LOOK_SECONDS):
            now = _read_counters(self._pid)
            if now is None or last_active is None or now.activity != last_active.activity:
                last_active = now
            elif now.cpu_seconds - last_active.cpu_seconds > now.patience:
                self.kill()
                raise Died(None, file)
            with self._reaping:
                if self._status is None:
                    os.kill(self._pid, _KNOCK)
        try:
            return self._replies.recv()
        except (EOFError, OSError):
            raise Died(self.kill(), file) from None

    @property
    def has_ended(self) -> bool:
        return self._status is not None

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

    def close(self) -> None:
        self.kill()
        self.close_pipes()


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


def _fork(descriptors: tuple[int, int, int], workers: Sequence[Worker]) -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    pid = os.fork()
    if not pid:
        os.setsid()
        for each in workers:
            each.close_pipes()
        if "numpy.random" in sys.modules:  # Else all workers would draw the same numbers.
            sys.modules["numpy.random"].seed()
        serve(*descriptors)
    return pid


@dataclass(frozen=True)
class _Counters:
    """Those of a process's main thread. `activity` changes with each read and each page fault."""

    cpu_seconds: float
    resident_bytes: int
    activity: tuple[str, ...]

    @property
    def patience(self) -> float:
        return PATIENCE_SECONDS + self.resident_bytes / SLOWEST_BYTES_A_SECOND


def _read_counters(pid: int) -> _Counters | None:
    try:
        with open(f"/proc/{pid}/task/{pid}/stat") as stat, open(f"/proc/{pid}/task/{pid}/io") as io:
            fields, bytes_read = stat.read().rpartition(")")[2].split(), io.readline()
    except OSError:
        return None
    return _Counters(
        (int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])) / os.sysconf("SC_CLK_TCK"),
        int(fields[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE"),
        (bytes_read, fields[_MINOR_FAULTS], fields[_MAJOR_FAULTS]),
    )


def serve(orders_fd: int, replies_fd: int, lifeline_fd: int) -> NoReturn:
    """The worker's whole life. It ends without clean-up: a forked one must not run what its parent left for exit."""
    try:
        _die_with_driver(lifeline_fd)
        _follow_orders(Connection(orders_fd, writable=False), Connection(replies_fd, readable=False))
    except (EOFError, BrokenPipeError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _die_with_driver(lifeline_fd: int) -> None:
    """Nothing is ever written to this pipe. It closes when the driver ends, however that happens."""
    if hasattr(fcntl, "F_SETSIG"):  # The kernel then kills us, even inside C code that holds the GIL.
        fcntl.fcntl(lifeline_fd, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline_fd, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline_fd, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _follow_orders(orders: Connection, replies: Connection) -> NoReturn:
    tasks.listener.set(lambda records: replies.send(_Advanced(records)))
    tasks.announce_reads(lambda file: replies.send(_Reading(file)))
    # The handler runs only if Python does, and the driver sees its read in the counters.
    signal.signal(_KNOCK, lambda *_: _read_counters(os.getpid()))
    signal.siginterrupt(_KNOCK, False)
    import numpy.ma  # noqa: F401 (np.unique would, in the first shard; now the driver is busy with Beam anyway)

    work: Any = None
    while True:
        order: _Order = orders.recv()
        try:
            if order.work is not None:
                work = pickle.loads(order.work)
            task = sending.unpack(order.task)
        except Exception as error:
            replies.send(_Failed(_make_sendable(error), has_run=False))
            continue
        try:
            reply = sending.to_pickle(_Finished(work(task)))
        except (Exception, SystemExit) as error:
            reply = pickle.dumps(_Failed(_make_sendable(error)))
        sys.stdout.flush()
        sys.stderr.flush()
        replies.send_bytes(reply)


def _make_sendable(error: BaseException) -> BaseException:
    """An error that survives pickling, with its traceback as a note."""
    story = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(copy, Error):
        copy.add_note(f"In a worker process:\n{story}")
    return copy
