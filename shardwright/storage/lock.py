"""One job at a time on an output: a file lock on a disk, a renewed lease on an object store.

The operating system frees a file lock when its job dies. A store has no such thing, so there the lock is a small
object that holds its owner's token, and is written once. The owner keeps rewriting a second object, the pulse, and
another job takes over only after it has watched both stay the same. A renewal that arrives late can therefore never
take the lock back, and a job that still finds its token there has held the lock all along.

Several jobs may see a lease die. Each tries to create one more object, which is named after the dead token, and only
the job that succeeds, the heir, writes its token over the dead one. An heir that dies before that gets an heir in turn.
"""

import fcntl
import hashlib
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
_STALE_RENEWALS = 2
_RETRY_SECONDS = 0.5


class _Busy(DataError):
    """Another job has the lock."""


def _busy(root: str) -> _Busy:
    return _Busy(f"Another job is writing to {storage.shown(root)}. Wait for it to end, or choose another output.")


@contextmanager
def hold_lock(root: str, url: str, patience: float) -> Iterator[Callable[[], None]]:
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


def _content(url: str) -> bytes | None:
    try:
        return storage.read(url)
    except FileNotFoundError:
        return None


class _Lease:
    def __init__(self, root: str, url: str) -> None:
        self._root, self._url, self._pulse = root, url, f"{url}.pulse"
        self._token = uuid.uuid4().hex.encode()
        self._renewed_at = time.monotonic()
        self._renewing = threading.Lock()  # Cloud Storage refuses writes to one object that come close together.

    def take(self) -> None:
        dead = self._dead_tokens()
        self._renewed_at = time.monotonic()
        if dead:
            self._inherit(dead)
        else:
            self._create(self._url)
        if not self._is_held():
            raise _busy(self._root)

    def _create(self, url: str) -> None:
        with suppress(FileExistsError):
            remote.put(url, self._token, mode="create")

    def _heir_of(self, token: bytes) -> str:
        return f"{self._url}.heir-{hashlib.sha256(token).hexdigest()[:32]}"

    def _tokens(self) -> list[bytes]:
        """The holder's token, then that of its heir, and so on."""
        tokens: list[bytes] = []
        token = _content(self._url)
        while token is not None and token not in tokens:
            tokens.append(token)
            token = _content(self._heir_of(token))
        return tokens

    def _dead_tokens(self) -> list[bytes]:
        """A lease that has not changed for several renewals is a dead job's. No clocks are compared."""
        tokens = self._tokens()
        if not tokens:
            return []
        pulse = _content(self._pulse)
        for _ in range(_MISSED_RENEWALS):
            time.sleep(RENEW_SECONDS)
            now = self._tokens()
            if not now:
                return []
            if now != tokens or _content(self._pulse) not in (pulse, None):
                raise _busy(self._root)
        return tokens

    def _inherit(self, dead: list[bytes]) -> None:
        claims = [self._heir_of(token) for token in dead]
        self._create(claims[-1])
        if _content(claims[-1]) != self._token:
            return
        if _content(self._url) == dead[0]:  # Else a quicker heir has taken the lock, and cleared its claim away.
            remote.put(self._url, self._token)
        for claim in claims:
            storage.delete(claim)

    def _is_held(self) -> bool:
        return _content(self._url) == self._token

    def _renew(self) -> None:
        with self._renewing:
            started = time.monotonic()
            if started - self._renewed_at >= RENEW_SECONDS:
                remote.put(self._pulse, uuid.uuid4().hex.encode())
                self._renewed_at = started

    def keep_alive(self, released: threading.Event) -> None:
        """A renewal that fails is not retried, since the next one is due soon."""
        while not released.wait(RENEW_SECONDS):
            with storage.tolerate_failures(retry=False):
                if not self._is_held():
                    return
                self._renew()

    def confirm(self) -> None:
        """Raise if the lease is lost. One whose renewals have failed is renewed, lest it be lost the next moment."""
        if time.monotonic() - self._renewed_at > _STALE_RENEWALS * RENEW_SECONDS and self._is_held():
            self._renew()
        if not self._is_held():
            raise DataError(
                f"Another job has taken over {storage.shown(self._root)}, because this one did not renew its lease in "
                "time. Run this one again when that has ended."
            )

    def release(self) -> None:
        """If this fails, the lease runs out by itself."""
        with storage.tolerate_failures():
            if self._is_held():
                storage.delete(self._pulse)
                storage.delete(self._url)


@contextmanager
def _lease(root: str, url: str) -> Iterator[Callable[[], None]]:
    lease = _Lease(root, url)
    lease.take()
    released = threading.Event()
    renewer = threading.Thread(target=lease.keep_alive, args=(released,), daemon=True)
    renewer.start()
    try:
        yield lease.confirm
    finally:
        released.set()
        renewer.join()
        lease.release()
