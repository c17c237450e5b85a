"""Keep a failure of the storage from passing for a fault of the data.

Much code catches errors in order to set a record aside or to try another guess. Libraries do so too: given a file
object whose read fails, h5py may say that a group is absent, and Pillow that the file is no image. So every failure is
noted where it happens, and each job and each task runs under `watch_failures`. Once a failure is noted, the task can
write no file and ask the store for nothing more, and it ends with that failure, whatever became of the exception on its
way up.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from shardwright.errors import StorageError

_Failure = TypeVar("_Failure", bound=StorageError)
# With these the system tells of a path, or of an offset that a damaged file gave, and not of itself.
_NO_FAILURES = frozenset(
    {None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG}
    | {errno.EINVAL, errno.EOVERFLOW}
)


class Denied(StorageError, PermissionError):
    """Access was refused."""


class Outage(StorageError):
    """The store or the network failed, and may be well again soon."""


@dataclass
class _Watch:
    failure: StorageError | None = None
    may_retry: bool = True


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


def note_failure(failure: _Failure) -> _Failure:
    """Make this the outcome of the `watch_failures` block that is running, unless an earlier failure is."""
    watch = _watch.get()
    if watch and watch.failure is None:
        watch.failure = failure
    return failure


def has_failed() -> bool:
    watch = _watch.get()
    return watch is not None and watch.failure is not None


def raise_if_failed() -> None:
    watch = _watch.get()
    if watch and watch.failure:
        raise watch.failure


def may_retry() -> bool:
    watch = _watch.get()
    return watch is None or watch.may_retry


@contextmanager
def _under(watch: _Watch) -> Iterator[None]:
    token = _watch.set(watch)
    try:
        yield
    finally:
        _watch.reset(token)


@contextmanager
def watch_failures() -> Iterator[None]:
    """End with the first failure that this thread notes in the block. It is not for use around a `yield` of values."""
    raise_if_failed()
    watch = _Watch()
    try:
        with _under(watch):
            yield
    except StorageError as error:  # It may come from another thread or process.
        note_failure(error)
        raise
    except Exception:
        if watch.failure is None:
            raise
    if watch.failure:
        raise note_failure(watch.failure)


@contextmanager
def tolerate_failures(*, retry: bool = True) -> Iterator[None]:
    """For work that a job can do without, such as tidying up: a failure ends the block, and nothing else.

    After an earlier failure each request gets one try, so that the user does not wait for the same retries again.
    """
    with _under(_Watch(may_retry=retry and may_retry() and not has_failed())), suppress(StorageError, OSError):
        yield


def is_of_disk(error: BaseException) -> bool:
    """Whether an exception is the system's failure, rather than its word on a path or a library's on some content."""
    return isinstance(error, OSError) and error.errno not in _NO_FAILURES


def note_of_disk(error: BaseException, path: str) -> StorageError | None:
    """Note and give the failure that an exception stands for, if it does."""
    if isinstance(error, StorageError):
        return note_failure(error)
    if not isinstance(error, OSError) or not is_of_disk(error):
        return None
    kind = Denied if isinstance(error, PermissionError) else StorageError
    return note_failure(kind(f"{path}: {error.strerror}."))


def raise_if_disk_failed(error: BaseException, path: str) -> None:
    """For handlers of a library that reads from a disk by itself. The causes of `error` count too."""
    cause: BaseException | None = error
    while cause is not None:
        if failure := note_of_disk(cause, path):
            raise failure
        cause = cause.__cause__
