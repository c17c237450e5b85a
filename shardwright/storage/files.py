"""Files by URL. A plain path is served by the operating system, anything else by fsspec.

A file that is not there is a FileNotFoundError, or a plain no. A failure is never that: a store's is a StorageError, a
disk's stays an OSError until `explain_errors` meets it, and both are noted for the job (see `failures`).
"""

import errno
import glob as local_glob
import heapq
import itertools
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from shardwright.errors import DataError, StorageError
from shardwright.storage import credentials, failures, remote

_Identity = tuple[int, int]


@dataclass(frozen=True)
class Skipped:
    """An entry that a walk does not give.

    Attributes:
        reason: Why, as a clause.
        same_as: For a link, the path under which the walk gives its target; "" is the walked folder itself.
    """

    name: str
    reason: str
    same_as: str | None = None


class _DeniedSample(DataError, ValueError):
    """Like any path that is at fault, and unlike a failure of the storage, this is a ValueError."""


def is_remote(url: str) -> bool:
    return "://" in url


def locate(path: str | os.PathLike[str]) -> str:
    """An absolute path or URL, which means the same on every worker, and holds no secret (see `credentials`)."""
    text = os.fspath(path).removeprefix("file://")
    if is_remote(text):
        hidden = credentials.hide(text)
        return hidden if credentials.was_given(hidden) else text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text))


def shown(url: str) -> str:
    """The short form of a path, for messages."""
    return credentials.without_secrets(url) if is_remote(url) else url.removeprefix(os.getcwd() + os.sep)


def join(root: str, name: str) -> str:
    """The URL of `name` in the folder `root`, unless `name` is absolute itself."""
    if is_remote(name) or os.path.isabs(name):
        return name
    if is_remote(root):
        return f"{root}/{name}"
    return os.path.normpath(os.path.join(root, name))


@contextmanager
def _note_failures(path: str) -> Iterator[None]:
    """An error of the disk goes on as it is, and the job learns of it whoever catches it."""
    try:
        yield
    except OSError as error:
        failures.note_of_disk(error, shown(path))
        raise


def _mode(path: str) -> int:
    """0 where there is nothing. `os.path.isfile` would say so also of a failing disk."""
    try:
        return os.stat(path).st_mode
    except ValueError:  # No path has such characters.
        return 0
    except OSError as error:
        failures.raise_if_disk_failed(error, shown(path))
        return 0


def is_file(url: str) -> bool:
    if is_remote(url):
        return remote.is_file(url)
    return stat.S_ISREG(_mode(url))


def is_folder(url: str) -> bool:
    if is_remote(url):
        return remote.is_folder(url)
    return stat.S_ISDIR(_mode(url))


def size(url: str) -> int:
    return stamp(url)[0]


def stamp(url: str) -> tuple[int, str]:
    """A file's size, and a token that changes when it is written again."""
    if is_remote(url):
        return remote.stamp_at(url)
    with _note_failures(url):
        status = os.stat(url)
    return status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}"


def read(url: str, start: int = 0, stop: int | None = None) -> bytes:
    """The bytes from `start` to `stop`, or to the end of the file."""
    if is_remote(url):
        if stop is not None and stop <= start:
            return b""
        return remote.read(url, start, stop)
    try:
        return _read_disk(url, start, stop)
    except OSError as error:  # `_note_failures` would cost as much as the read of a small record.
        failures.note_of_disk(error, shown(url))
        raise


def _read_disk(url: str, start: int, stop: int | None) -> bytes:
    if stop is None:
        with open(url, "rb", buffering=0) as file:
            if start:
                file.seek(start)
            return file.read()
    descriptor = os.open(url, os.O_RDONLY)  # A file object would cost more than the read of a small record.
    try:
        data = b""
        while start < stop and (more := os.pread(descriptor, stop - start, start)):  # One read may stop short.
            data += more
            start += len(more)
        return data
    finally:
        os.close(descriptor)


def read_into(url: str, start: int, buffer: memoryview) -> int:
    """Fill `buffer` from byte `start` on, and tell how many bytes there were."""
    if is_remote(url):
        data = read(url, start, start + len(buffer))
        buffer[: len(data)] = data
        return len(data)
    with _note_failures(url), open(url, "rb") as file:
        file.seek(start)
        return file.readinto(buffer)


def read_ahead(url: str, start: int, stop: int) -> None:
    """Have the operating system fetch some bytes of a local file in the background."""
    if 0 <= start < stop and not is_remote(url) and hasattr(os, "posix_fadvise"):
        with open(url, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_WILLNEED)


def reader(url: str, known_size: int | None = None) -> BinaryIO:
    """An open, seekable file. `known_size` spares a store one request."""
    if is_remote(url):
        return remote.reader(url, size(url) if known_size is None else known_size)
    with _note_failures(url):
        return open(url, "rb")


def sample_reader(url: str, known_size: int | None = None) -> BinaryIO:
    """`reader`, for the file of one record. If a disk denies just that file, the record is bad, and the job goes on."""
    if is_remote(url):
        return reader(url, known_size)
    with _note_failures(url):
        try:
            return open(url, "rb")
        except PermissionError as error:
            raise _DeniedSample(error.strerror) from None


def read_sample(url: str) -> bytes:
    """The whole of such a file."""
    if is_remote(url):
        return read(url)
    with sample_reader(url) as file, _note_failures(url):
        return file.read()


@contextmanager
def writer(url: str, *, sync: bool = True, confirm: Callable[[], None] | None = None) -> Iterator[BinaryIO]:
    """A file that appears at `url` whole, when the block ends without an error, or not at all.

    On a store, `confirm` is called before each try of the upload, and raises if the job has lost its lease.
    """
    if is_remote(url):
        with tempfile.NamedTemporaryFile() as staged:
            with open(staged.name, "wb") as file:
                yield file
            remote.upload(staged.name, url, confirm)
        return
    os.makedirs(os.path.dirname(url), exist_ok=True)
    partial = f"{url}.{uuid.uuid4().hex[:12]}.partial"
    try:
        with open(partial, "wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        failures.raise_if_failed()
        os.replace(partial, url)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def write(url: str, data: bytes, *, sync: bool = True) -> None:
    with writer(url, sync=sync) as file:
        file.write(data)


def move(source: str, target: str) -> None:
    if is_remote(source):
        remote.copy(source, target)
        delete(source)
    else:
        failures.raise_if_failed()
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)


def place(targets: Sequence[tuple[str, str]], confirm: Callable[[], None] = lambda: None) -> None:
    """Bring the first file of each pair to the second URL.

    A disk renames. A store can only copy, which is done in parallel, and there the originals are left to the caller.
    As that may take long, `confirm` is called now and then, and before each retry. It raises to stop the copies.
    """
    if not targets or not is_remote(targets[0][0]):
        for source, target in targets:
            move(source, target)
        return
    remote.copy_all(targets, confirm)


def require_placing(folder: str) -> None:
    """Stop before any work if `place` would fail after it, as in a store that cannot copy. `folder` is for scratch."""
    if is_remote(folder):
        remote.require_copying(folder)


def sync_folder(url: str) -> None:
    """Make a folder's renames survive a power cut. An object store has nothing to sync."""
    if not is_remote(url) and os.path.isdir(url):
        descriptor = os.open(url, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def delete(url: str) -> None:
    """A file that is not there is no error."""
    if is_remote(url):
        remote.delete(url)
    else:
        with suppress(FileNotFoundError):
            os.remove(url)


def delete_all(urls: Sequence[str]) -> None:
    """Files of one disk or one bucket, in no order."""
    if urls and is_remote(urls[0]):
        remote.delete_all(urls)
    else:
        for url in urls:
            delete(url)


def delete_tree(url: str) -> None:
    if not is_remote(url):
        shutil.rmtree(url, ignore_errors=True)
    elif failures.has_failed():  # A job that is ending with that failure still tries to tidy up.
        with failures.tolerate_failures():
            delete_tree(url)
    else:
        delete_all([join(url, name) for name in walk(url)])


def delete_if_empty(url: str) -> None:
    if not is_remote(url):
        with suppress(OSError):
            os.rmdir(url)


def require_no_links(url: str, *, deep: bool = False) -> None:
    """For a folder in which a job writes and deletes: through a link it would do so to somebody's other files."""
    if is_remote(url):
        return
    below = (os.path.join(folder, name) for folder, folders, files in os.walk(url) for name in (*folders, *files))
    for path in itertools.chain([url], below if deep else ()):
        if os.path.islink(path):
            raise DataError(
                f"{shown(path)} is a link to {os.readlink(path)}, and files there could be replaced or deleted. "
                "Put a copy in place of the link, and run this again."
            )


def names(url: str) -> list[str]:
    """The entries of a folder; none if it does not exist."""
    if is_remote(url):
        return sorted(entry["name"].rstrip("/").rpartition("/")[2] for entry in remote.entries(url))
    try:
        return sorted(os.listdir(url))
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk(
    url: str, ignore: Callable[[str], bool] = lambda path: False, skipped: list[Skipped] | None = None
) -> Iterator[str]:
    """Every file under a folder, by relative path. Links are followed, but no file is given twice for them.

    Args:
        ignore: Whether to pass over the file or folder at a relative path.
        skipped: Gains the links that were not followed, and all that is neither a file nor a folder.
    """
    if is_remote(url):
        return _walk_store(url, ignore)
    return _DiskWalk(url, ignore, [] if skipped is None else skipped).files()


def _walk_store(url: str, ignore: Callable[[str], bool]) -> Iterator[str]:
    for found in remote.find(url):
        name = found.removeprefix(f"{url}/")
        paths = itertools.accumulate(name.split("/"), "{}/{}".format)
        if not found.endswith("/") and not any(map(ignore, paths)):
            yield name


def glob(pattern: str) -> list[str]:
    if is_remote(pattern):
        return remote.glob(pattern)
    _require_listable(pattern)
    return local_glob.glob(pattern, recursive=True)


def _require_listable(pattern: str) -> None:
    """The standard library's glob passes over a folder that it cannot list, as if nothing in it matched."""
    parts = pattern.split("/")
    for depth, part in enumerate(parts):
        if not local_glob.has_magic(part):
            continue
        above = parts[: depth + 1] if part == "**" else parts[:depth]
        for folder in local_glob.iglob("/".join([*above, ""]), recursive=True):
            try:
                with os.scandir(folder) as entries:
                    next(entries, None)
            except OSError as error:
                if not folder.endswith("/lost+found/"):  # Only root may list this one, at the top of each disk.
                    failures.raise_if_disk_failed(error, shown(folder))


@contextmanager
def explain_errors() -> Iterator[None]:
    """Turn the operating system's errors into ours, with the file and what to do."""
    try:
        yield
    except (BrokenPipeError, StorageError):
        raise
    except OSError as error:
        where = ""
        if isinstance(error.filename, str | bytes):
            where = f"{shown(os.fsdecode(error.filename))}: "
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageError(
                f"{where}The disk is full ({error.strerror}). An existing dataset is unchanged.\n"
                "Free some space and run the same command again: it resumes."
            ) from error
        reason = error.strerror or f"{type(error).__name__}: {error}"
        if failures.is_of_disk(error):
            raise failures.note_failure(StorageError(f"{where}{reason}.")) from error
        raise DataError(f"{where}{reason}.") from error


def why_no_file(path: str) -> str | None:
    """Why a path on disk can never be read as a file, as a clause. To open a pipe would be to wait for ever.

    A link that leads nowhere gives None: its file is missing, and whoever reads it must hear of that.
    """
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        return "a link to itself" if error.errno == errno.ELOOP else None
    return None if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else "a pipe, a socket or a device"


class _DiskWalk:
    """One walk of `root`. Paths for which `ignore` is true are passed over, with all that is under them.

    Links wait until all that has a path of its own is listed. So a file goes by its real path if the walk covers that,
    and else by the first link that leads to it. No folder is listed twice, so links that form a cycle do no harm.
    """

    def __init__(self, root: str, ignore: Callable[[str], bool], skipped: list[Skipped]) -> None:
        self._root = root
        self._ignore = ignore
        self._skipped = skipped
        self._listed: dict[_Identity, str] = {}
        self._folder_links: list[str] = []  # A heap, so that the same link wins on every file system.
        self._file_links: list[str] = []
        self._target_folders: dict[str, str | None] = {}

    def files(self) -> Iterator[str]:
        yield from self._under("")
        inside = os.path.join(os.path.realpath(self._root), "")
        while self._folder_links:
            name = heapq.heappop(self._folder_links)
            target = os.path.join(os.path.realpath(os.path.join(self._root, name)), "")
            if inside.startswith(target):
                self._skipped.append(Skipped(name, "a link back up the tree"))
            else:
                yield from self._under(name)
        for name in self._file_links:
            if original := self._original(name):
                self._skipped.append(Skipped(name, "a link to a file that is read already", original))
            else:
                yield name

    def _under(self, top: str) -> Iterator[str]:
        pending = [top]
        while pending:
            folder = pending.pop()
            path = os.path.join(self._root, folder)
            first = self._listed.setdefault(_identity(path), folder)
            if first != folder:
                self._skipped.append(Skipped(folder, "a link to a folder that is read already", first))
                continue
            prefix = f"{folder}/" if folder else ""
            with os.scandir(path) as entries:
                for entry in entries:
                    name = prefix + entry.name
                    if self._ignore(name):
                        continue
                    if entry.is_file(follow_symlinks=False):
                        yield name
                    elif entry.is_dir(follow_symlinks=False):
                        pending.append(name)
                    else:
                        self._put_off(entry.path, name)

    def _put_off(self, path: str, name: str) -> None:
        """Note an entry that is no plain file or folder."""
        if reason := why_no_file(path):
            self._skipped.append(Skipped(name, reason))
        elif os.path.isdir(path):
            heapq.heappush(self._folder_links, name)
        else:
            self._file_links.append(name)

    def _original(self, link: str) -> str | None:
        """The path of a link's target, if the walk has met that file."""
        path = os.path.join(self._root, link)
        folder, name = os.path.split(os.path.join(os.path.dirname(path), os.readlink(path)))
        if folder not in self._target_folders:
            self._target_folders[folder] = self._listed.get(_identity(folder)) if os.path.isdir(folder) else None
        listed_as = self._target_folders[folder]
        if listed_as is None:
            return None
        original = os.path.join(listed_as, name)
        return original if os.path.exists(path) and not self._ignore(original) else None


def _identity(path: str) -> _Identity:
    status = os.stat(path)
    return status.st_dev, status.st_ino
