"""The files that the user's functions have imported or read, noted as they run, so that a resumed job can check them.

No look at a function tells what it will import or open, but a task that has finished knows. Python reports each file
that it opens to an audit hook. It does not hear of those that a library opens from C or Rust.
"""

import functools
import hashlib
import os
import stat
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shardwright.pipelines.steps.functions.user_code import is_users_file

_SYSTEM_FOLDERS = ("/proc/", "/sys/")
_CODE = "code:"
_UNKNOWN = "unknown"  # No file has this stamp.
_watches: dict[int, dict[str, str]] = {}


@contextmanager
def note_files(since: int, work_folder: str) -> Iterator[dict[str, str]]:
    """Gives a dict that ends up with a stamp for each file. `since` is when the job began, in nanoseconds."""
    _listen()
    opened: dict[str, str] = {}
    stamps: dict[str, str] = {}
    _watches[id(opened)] = opened
    try:
        yield stamps
    finally:
        del _watches[id(opened)]
    for path, stamp in list(opened.items()):
        if not path.startswith(work_folder) and (not stamp or os.path.exists(path)):  # Else it was a temporary file.
            stamps[path] = stamp
    for path in _users_modules():  # Also those that an earlier task of this process has imported.
        stamps[path] = _code_stamp(path, since)


def are_unchanged(stamps: Mapping[str, str]) -> bool:
    return all(
        stamp == (_code_stamp(path) if stamp.startswith(_CODE) else _stamp(path)) for path, stamp in stamps.items()
    )


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # A hook can never be removed.


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watches:
        return
    name, _, flags = arguments
    if isinstance(name, int) or flags & (os.O_WRONLY | os.O_RDWR):
        return
    try:
        path = os.path.abspath(os.fsdecode(name))
    except (OSError, TypeError):  # That is for the caller of `open` to find.
        return
    if is_users_file(path) and not path.startswith(_SYSTEM_FOLDERS) and not path.endswith(".pyc"):
        stamp = _stamp(path)
        for opened in list(_watches.values()):
            opened.setdefault(path, stamp)


def _stamp(path: str) -> str:
    """Empty where there is no file, which a function may have noticed too."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" if stat.S_ISREG(status.st_mode) else ""


def _users_modules() -> Iterator[str]:
    """A script is not among them: its functions reach a worker by value, so the fingerprint has all of them."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    for module in list(sys.modules.values()):
        path = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if isinstance(path, str) and path != script and os.path.isabs(path) and is_users_file(path):
            yield path


def _code_stamp(path: str, since: int | None = None) -> str:
    """By its contents, so that a fresh checkout resumes. A file edited `since` may not be the one that was imported."""
    try:
        if since is not None and os.stat(path).st_ctime_ns > since:
            return _UNKNOWN
        return _CODE + hashlib.blake2b(Path(path).read_bytes(), digest_size=16).hexdigest()
    except OSError:
        return _CODE
