"""What a worker process does: run the tasks that come down a pipe, and send their results up another."""

import fcntl
import os
import pickle
import signal
import sys
import threading
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from shardwright import tasks
from shardwright.errors import Error
from shardwright.pipelines.execution import sending
from shardwright.tasks import listener


@dataclass(frozen=True)
class Order:
    """A pickled task, and the pickled function to run on it. Without one, it is that of the order before."""

    task: bytes
    work: bytes | None


@dataclass(frozen=True)
class Advanced:
    records: int


@dataclass(frozen=True)
class Reading:
    """See `watch.reading`."""

    file: str


@dataclass(frozen=True)
class Finished:
    result: Any


@dataclass(frozen=True)
class Failed:
    """`has_run` is false if the order could not be unpickled here."""

    error: BaseException
    has_run: bool = True


def serve(orders_fd: int, replies_fd: int, lifeline_fd: int) -> NoReturn:
    """The process ends without clean-up: a forked one must not run what its parent registered for exit."""
    try:
        _die_with_driver(lifeline_fd)
        _serve(Connection(orders_fd, writable=False), Connection(replies_fd, readable=False))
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


def _serve(orders: Connection, replies: Connection) -> NoReturn:
    listener.set(lambda records: replies.send(Advanced(records)))
    tasks.answer_to(lambda file: replies.send(Reading(file)))
    work: Any = None
    while True:
        order: Order = orders.recv()
        try:
            if order.work is not None:
                work = pickle.loads(order.work)
            task = sending.unpacked(order.task)
        except Exception as error:
            replies.send(Failed(_sendable(error), has_run=False))
            continue
        try:
            reply = sending.pickled(Finished(work(task)))
        except (Exception, SystemExit) as error:
            reply = pickle.dumps(Failed(_sendable(error)))
        sys.stdout.flush()
        sys.stderr.flush()
        replies.send_bytes(reply)


def _sendable(error: BaseException) -> BaseException:
    """An error that survives pickling, with its traceback as a note."""
    story = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(copy, Error):
        copy.add_note(f"In a worker process:\n{story}")
    return copy
