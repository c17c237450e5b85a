"""One job at a time on an output: a file lock on a disk, a renewed lease on an object store.

The operating system frees a file lock when its job dies. A store has no such thing, so there the lock is a small
object that starts with its holder's token. The holder keeps rewriting the rest of it, and another job takes over
only after it has watched the object stay the same.
"""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from shardwright import storage
from shardwright.errors import DataError
from shardwright.storage import remote

RENEW_SECONDS = 2.0
_MISSED_RENEWALS = 5
_RETRY_SECONDS = 0.5


class _Busy(DataError):
    """Another job has the lock."""


def _busy(root: str) -> _Busy:
    return _Busy(f"Another job is writing to {storage.shown(root)}. Wait for it to end, or choose another output.")


@contextmanager
def locked(root: str, url: str, patience: float) -> Iterator[Callable[[], None]]:
    """Hold the lock at `url`, after waiting up to `patience` seconds for it.

    The function that this gives raises if the lock has been lost.
    """
    hold = _lease if storage.is_remote(url) else _file_lock
    deadline = time.monotonic() + patience
    with ExitStack() as stack:
        while True:
            try:
                confirm = stack.enter_context(hold(root, url))
                break
            except _Busy:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
        yield confirm


@contextmanager
def _file_lock(root: str, path: str) -> Iterator[Callable[[], None]]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:

        def confirm() -> None:
            # A job that has just ended deletes the file, which would leave this lock on nothing.
            if not os.path.exists(path) or not os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                raise _busy(root)

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(root) from None
        confirm()
        try:
            yield confirm
        finally:
            with suppress(DataError):
                confirm()
                storage.delete(path)


def _holder(url: str) -> bytes | None:
    try:
        return storage.read(url)
    except FileNotFoundError:
        return None


def _clear_dead_lease(root: str, url: str) -> None:
    """A lease that has not changed for several renewals is a dead job's. No clocks are compared."""
    before = _holder(url)
    if before is None:
        return
    for _ in range(_MISSED_RENEWALS):
        time.sleep(RENEW_SECONDS)
        if _holder(url) not in (before, None):
            raise _busy(root)
    storage.delete(url)


@contextmanager
def _lease(root: str, url: str) -> Iterator[Callable[[], None]]:
    token = uuid.uuid4().hex.encode()

    def confirm() -> None:
        if not (_holder(url) or b"").startswith(token):
            raise _busy(root)

    _clear_dead_lease(root, url)
    with suppress(FileExistsError):
        remote.call(url, "pipe_file", token, mode="create")
    confirm()
    released = threading.Event()

    def renew() -> None:
        with suppress(DataError, OSError):
            while not released.wait(RENEW_SECONDS):
                confirm()
                remote.call(url, "pipe_file", token + uuid.uuid4().hex.encode())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        released.set()
        renewer.join()
        with suppress(DataError):
            confirm()
            storage.delete(url)
