"""One request to an object store: it succeeds, gets a final answer such as "no such file", or fails after retries."""

import errno
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from http import HTTPStatus
from typing import TypeVar

from shardwright.errors import StorageError
from shardwright.storage import credentials, failures

_T = TypeVar("_T")
_Item = TypeVar("_Item")
_PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0)  # Seconds before each new try.
_PATIENCE_SECONDS = 30  # From the first failure. The clients retry too, so one of our tries may take long.
_AT_ONCE = 16
_CAUSE_CHARACTERS = 300
# These are the store's answer, and another try would get the same.
_ANSWERS = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}


def status_of(error: Exception) -> int | None:
    """The HTTP status behind an exception of s3fs, gcsfs or aiohttp. They are optional, so we lack their classes."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        status = HTTPStatus.FORBIDDEN
    else:
        status = getattr(error, "status", None) or getattr(error, "code", None)
    return int(status) if isinstance(status, int) else None


def failure(url: str, verb: str, error: Exception, tries: int) -> StorageError:
    status = status_of(error)
    label = type(error).__name__ if status is None else f"HTTP {status}"
    said = credentials.without_secrets(str(getattr(error, "strerror", None) or error), url)
    detail = " ".join(said.split())[:_CAUSE_CHARACTERS]
    cause = f"{label}: {detail.rstrip('.')}" if detail else label
    times = "" if tries == 1 else f" {tries} times"
    text = f"{credentials.without_secrets(url)}: a request to {verb} it failed{times} ({cause})."
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or _lacks_credentials(error):
        return failures.Denied(f"{text}\nCheck the URL, the credentials and what they permit, and try again.")
    return StorageError(f"{text}\nThis is a failure of the store or the network. Try again when it is over.")


def _lacks_credentials(error: Exception) -> bool:
    return "Credentials" in type(error).__name__


def send(url: str, verb: str, action: Callable[[], _T], before_retry: Callable[[], None] = lambda: None) -> _T:
    """What `action` gives. `verb` says what it does to `url`, and `before_retry` may raise to give it up."""
    failures.raise_if_failed()
    pauses = _PAUSES if failures.may_retry() else ()
    tries, deadline = 0, None
    while True:
        tries += 1
        try:
            return action()
        except Exception as error:  # Each store's client has exception classes of its own.
            cause = None if credentials.is_hidden(url) else error  # A traceback would quote the secret.
            code = next((code for kind, code in _ANSWERS.items() if isinstance(error, kind)), None)
            # To a write, "not found" means that the bucket or the upload is gone, and says nothing of the file.
            if code and (verb, code) != ("write", errno.ENOENT):
                raise OSError(code, os.strerror(code), url) from cause
            deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
            if tries > len(pauses) or time.monotonic() > deadline or _lacks_credentials(error):
                raise failures.noted(failure(url, verb, error, tries)) from cause
        time.sleep(pauses[tries - 1])
        before_retry()


def in_parallel(function: Callable[[_Item], _T], items: Iterable[_Item]) -> list[_T]:
    """The results in order. After an error no further call starts, and none is still running when this ends."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
