"""Object stores through fsspec, with retries."""

import io
import time
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from shardwright.errors import DataError, UsageError, missing_extra

_T = TypeVar("_T")
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}
_PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0)
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)


def filesystem(url: str) -> Any:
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


def _retried(url: str, action: Callable[[], _T]) -> _T:
    pauses = iter(_PAUSES)
    while True:
        try:
            return action()
        except _FINAL as error:
            raise type(error)(error.errno, error.strerror or type(error).__name__, url) from error
        except Exception as error:  # Each store's client has exception classes of its own.
            pause = next(pauses, None)
            if pause is None or "Credentials" in type(error).__name__:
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
    keys = ("ETag", "generation", "etag", "mtime", "created")
    return int(info["size"]), next((str(info[key]) for key in keys if info.get(key)), "")


class _Ranges(io.RawIOBase):
    """A seekable file in which each read is one retried request."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size = url, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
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
    return io.BufferedReader(_Ranges(url, size), buffer_size=1 << 20)
