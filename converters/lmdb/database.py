"""Open an LMDB for reading."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from shardwright import storage, tasks
from shardwright.converters import formats
from shardwright.errors import DataError, UsageError, missing_extra

_MOST_DATABASES = 128


@dataclass
class _SharedEnvironment:
    """LMDB forbids opening a file twice in a process, so threads share its environment."""

    environment: Any
    users: int = 0
    handles: dict[str, Any] = field(default_factory=dict)


_open: dict[str, _SharedEnvironment] = {}
_open_lock = threading.Lock()


def _import_lmdb() -> Any:
    try:
        import lmdb
    except ImportError as error:
        raise missing_extra("lmdb", "lmdb") from error
    return lmdb


@contextmanager
def _open_shared(path: str) -> Iterator[_SharedEnvironment]:
    with _open_lock:
        if path not in _open:
            environment = _import_lmdb().open(path, subdir=False, readonly=True, lock=False, max_dbs=_MOST_DATABASES)
            _open[path] = _SharedEnvironment(environment)
        shared = _open[path]
        shared.users += 1
    try:
        # A page past the end of a cut-off file would kill the process with SIGBUS.
        pages = shared.environment.info()["last_pgno"] + 1
        if pages * shared.environment.stat()["psize"] > os.path.getsize(path):
            raise DataError(f"{storage.shown(path)} is cut off.")
        yield shared
    finally:
        with _open_lock:
            shared.users -= 1
            if not shared.users:
                _open.pop(path).environment.close()


def _handle(shared: _SharedEnvironment, name: str) -> Any:
    with _open_lock:
        if name not in shared.handles:
            shared.handles[name] = shared.environment.open_db(name.encode(), create=False)
        return shared.handles[name]


@dataclass(frozen=True)
class Database:
    """A data file, and the name of a database in it; None for the main one."""

    path: str
    name: str | None = None

    @classmethod
    def at(cls, url: str, name: str | None) -> "Database":
        """`url` is the data file, or its folder."""
        path = url if os.path.isfile(url) else os.path.join(url, "data.mdb")
        if os.path.isfile(path):
            return cls(path, name)
        advice = formats.suggest_source(url, "lmdb") or "it has no data.mdb"
        raise UsageError(f"There is no LMDB at {storage.shown(url)}: {advice}.")

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        lmdb = _import_lmdb()
        try:
            with tasks.reading(storage.shown(self.path)), _open_shared(self.path) as shared:
                handle = None if self.name is None else _handle(shared, self.name)
                with shared.environment.begin(db=handle) as transaction:
                    yield transaction
        except lmdb.Error as error:
            cause = str(error).removeprefix(f"{self.path}: ")
            if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError):
                raise DataError(f"{storage.shown(self.path)} is damaged ({cause}).") from error
            advice = formats.suggest_source(self.path, "lmdb") or "LevelDB and MiniDB are other formats"
            raise DataError(f"{storage.shown(self.path)} cannot be read as LMDB ({cause}): {advice}.") from error

    def require_sound(self, transaction: Any) -> None:
        """LMDB has no checksums. A changed key shows in that a search misses it, and a changed page in the count."""
        stated, seeker, count = transaction.stat()["entries"], transaction.cursor(), 0
        for count, key in enumerate(transaction.cursor().iternext(values=False), 1):
            if count > stated:
                break
            if not key or not seeker.set_key(key):
                raise DataError(f"{storage.shown(self.path)} is damaged: the key {key[:40]!r} is out of order.")
        if count != stated:
            raise DataError(
                f"{storage.shown(self.path)} is damaged: it does not have the {stated:,} entries it claims."
            )

    def inner_names(self) -> list[str]:
        """The named databases of the file. Each is an entry of the main one, whose value is only bookkeeping."""
        lmdb = _import_lmdb()
        with Database(self.path).transaction() as transaction:
            if transaction.stat()["entries"] > _MOST_DATABASES:
                return []
            keys = list(islice(transaction.cursor().iternext(values=False), _MOST_DATABASES))
        names = []
        with tasks.reading(storage.shown(self.path)), _open_shared(self.path) as shared:
            for key in keys:
                try:
                    if b"\0" not in key:
                        _handle(shared, key.decode())
                        names.append(key.decode())
                except (lmdb.Error, UnicodeDecodeError):
                    continue  # An ordinary entry.
        return names
