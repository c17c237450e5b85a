"""Object stores through fsspec, with retries."""

import io
import time
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from shardwright.errors import DataError, UsageError, missing_extra

_T = TypeVar("_T")
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}  # The package, and our extra.
_PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0)  # Seconds before each new try.
# These are the store's answer, and another try would get the same.
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_VERSION_KEYS = ("ETag", "generation", "etag", "mtime", "created")  # Each store has its own; the surest come first.
_BUFFER_BYTES = 1 << 20


def filesystem(url: str) -> Any:
    """The fsspec file system for a URL's scheme."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        # A cached listing would hide what another job or worker has written.
        return fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError as error:
        if scheme in _EXTRAS:
            raise missing_extra(*_EXTRAS[scheme]) from error
        raise UsageError(f"{url}: {error}") from error
    except ValueError as error:
        raise UsageError(f"{url}: {error}") from error


def _lacks_credentials(error: Exception) -> bool:
    """The clients are optional, so their exception classes can be known only by name."""
    return "Credentials" in type(error).__name__


def _retried(url: str, action: Callable[[], _T]) -> _T:
    pauses = iter(_PAUSES)
    while True:
        try:
            return action()
        except _FINAL as error:
            raise type(error)(error.errno, error.strerror or type(error).__name__, url) from error
        except Exception as error:  # Each store's client has exception classes of its own.
            pause = next(pauses, None)
            if pause is None or _lacks_credentials(error):
                raise DataError(f"{url}: the store failed with {type(error).__name__}: {error}") from error
            time.sleep(pause)


def call(url: str, method: str, *arguments: Any, **options: Any) -> Any:
    """Call a method of the URL's file system, again after a pause where it fails."""
    action = getattr(filesystem(url), method)
    return _retried(url, lambda: action(url, *arguments, **options))


def upload(path: str, url: str) -> None:
    store = filesystem(url)
    _retried(url, lambda: store.put_file(path, url))


def stamp(info: dict[str, Any]) -> tuple[int, str]:
    """A file's size and version, from what fsspec's `info` gives."""
    size = int(info["size"])
    for key in _VERSION_KEYS:
        if info.get(key):
            return size, str(info[key])
    return size, ""


class _Ranges(io.RawIOBase):
    """A seekable file in which each read is one retried request."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size = url, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        if stop <= self._position:
            return 0
        data = call(self._url, "cat_file", start=self._position, end=stop)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def reader(url: str, size: int) -> BinaryIO:
    return io.BufferedReader(_Ranges(url, size), buffer_size=_BUFFER_BYTES)
