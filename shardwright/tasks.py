"""Notice that a C library goes round in circles on a damaged file, and never mistake slow work for that.

A task says which file it is `reading`, and its worker tells the driver, which then knows what to blame for a crash.
While a file is named and the worker is silent, the driver looks at it every second. The worker is stuck only if it uses
the CPU for long, and in all that time reads nothing, touches no new memory and runs no line of Python. So waiting for a
store does not count, nor does unpacking a huge chunk, and the user's function runs with no file named.

The counters are Linux's. Elsewhere a crash is still caught, and an endless read is not.

How a running task tells of its progress, and learns that it is to stop.

What a task gives back, as bytes. Unlike a pickle, reading them imports nothing and runs nothing.

A result is made of None, booleans, numbers, text, bytes, NumPy arrays, lists, tuples, sets, dicts, Counters and
dataclasses. A dataclass is rebuilt by filling in its fields, and only if its module is loaded already.

The bytes are the header's length, a checksum of the rest, the header as JSON, and then the buffers of arrays and bytes.
"""

import dataclasses
import json
import os
import signal
import struct
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from crc32c import crc32c

from shardwright import storage
from shardwright.errors import counted
from shardwright.schema.dtypes import numpy_dtype
from shardwright.storage.remote import in_parallel

Result = TypeVar("Result")


@dataclass(frozen=True)
class Checkpoints(Generic[Result]):
    """Where each finished task of a stage leaves its result, so that a later run skips it.

    Nothing here is synced. After a kill or a power cut a result may be damaged, or outlive the files that it tells of.

    Attributes:
        name: It tells this stage's results from the others in `folder`.
        is_whole: Whether the files that a result tells of are sound. The driver calls it, on several threads.
        notes: It gains a sentence if any task is skipped.
    """

    folder: str
    name: str
    is_whole: Callable[[Result], bool] = lambda result: True
    notes: list[str] = field(default_factory=list)

    def url(self, number: int) -> str:
        return storage.join(self.folder, f"{self.name}-{number}.done")

    def numbers(self, count: int) -> list[int]:
        """Which of `count` tasks have left a result."""
        names = set(storage.names(self.folder))
        return [number for number in range(count) if f"{self.name}-{number}.done" in names]

    def read(self, count: int) -> dict[int, Result]:
        """The results that load, by their task's number, whole or not."""
        return self._read(self.numbers(count), lambda result: True)

    def resume(self, label: str, count: int) -> dict[int, Result]:
        """The whole results, by their task's number. The others are deleted."""
        numbers = self.numbers(count)
        results = self._read(numbers, self.is_whole)
        storage.delete_all([self.url(number) for number in numbers if number not in results])
        if results:
            stage = label[:1].lower() + label[1:]
            self.notes.append(f"Resumed: {len(results):,} of {counted(count, 'task')} were already done ({stage}).")
        return results

    def _read(self, numbers: Sequence[int], accepts: Callable[[Result], bool]) -> dict[int, Result]:
        def read(number: int) -> dict[int, Result]:
            with suppress(FileNotFoundError, ValueError):
                result = loads(storage.read(self.url(number)))
                return {number: result} if accepts(result) else {}
            return {}

        return {number: result for found in in_parallel(read, numbers) for number, result in found.items()}


@dataclass(frozen=True)
class Stage(Generic[Result]):
    """One function over many tasks. A task may run twice, so it must give the same files and result each time.

    Attributes:
        label: What the progress bar says.
        records: How many each task has, where the tasks `report` them. Else progress is in tasks.
        isolated: Whether `function` runs the user's code, which must not be able to crash the driver.
        needs: What this stage needs of each result of the stage before it. `function` then takes the list of that
            after its task.
        check: The driver calls it with all results. If it raises, the later stages stop.
    """

    label: str
    function: Callable[..., Result]
    tasks: Sequence[Any]
    records: Sequence[int] | None = None
    _: KW_ONLY
    isolated: bool = False
    checkpoints: Checkpoints[Result] | None = None
    needs: Callable[[Any], Any] | None = None
    check: Callable[[list[Result]], object] | None = None


_PREFIX = struct.Struct("<QQ")
_ALIGNMENT = 16
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class _Writer:
    """Turns a value into JSON in which every object has one key, which tells its type."""

    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self._size = 0

    def _stored(self, data: memoryview) -> list[int]:
        span, padding = [self._size, len(data)], bytes(-len(data) % _ALIGNMENT)
        self.buffers += [data, padding]
        self._size += len(data) + len(padding)
        return span

    def tagged(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.generic):
            return self.tagged(value.item())
        if isinstance(value, bytes):
            return {"bytes": self._stored(memoryview(value))}
        if isinstance(value, np.ndarray):
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return {"array": [value.dtype.name, value.shape, *self._stored(data)]}
        if isinstance(value, list):
            return [self.tagged(member) for member in value]
        if isinstance(value, dict):
            pairs = [[self.tagged(key), self.tagged(member)] for key, member in value.items()]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if dataclasses.is_dataclass(value):
            members = [[each.name, self.tagged(getattr(value, each.name))] for each in dataclasses.fields(value)]
            return {"dataclass": [type(value).__module__, type(value).__name__, members]}
        for tag, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return {tag: [self.tagged(member) for member in value]}
        raise TypeError(f"A task's result cannot hold a {type(value).__name__}.")


def dumps(value: Any) -> bytes:
    writer = _Writer()
    header = json.dumps(writer.tagged(value)).encode()
    header += b" " * (-len(header) % _ALIGNMENT)
    crc = 0
    for part in (header, *writer.buffers):
        crc = crc32c(part, crc)
    return b"".join([_PREFIX.pack(len(header), crc), header, *writer.buffers])


def loads(data: bytes) -> Any:
    """Raises ValueError for bytes that this version's `dumps` did not write whole."""
    if len(data) < _PREFIX.size:
        raise ValueError("a work file is cut off")
    header_size, crc = _PREFIX.unpack_from(data)
    if crc32c(memoryview(data)[_PREFIX.size :]) != crc:
        raise ValueError("a work file is damaged")
    buffers = memoryview(data)[_PREFIX.size + header_size :]

    def rebuilt(tagged: dict[str, Any]) -> Any:
        ((tag, item),) = tagged.items()
        if tag == "bytes":
            start, size = item
            return bytes(buffers[start : start + size])
        if tag == "array":
            dtype, shape, start, size = item
            return np.frombuffer(buffers[start : start + size], np.uint8).view(numpy_dtype(dtype)).reshape(shape)
        if tag == "dataclass":
            return _dataclass(item[0], item[1], dict(item[2]))
        if tag == "dict":
            return dict(item)
        if tag == "counter":
            return Counter(dict(item))
        return _COLLECTIONS[tag](item)

    return json.loads(data[_PREFIX.size : _PREFIX.size + header_size], object_hook=rebuilt)


def _dataclass(module: str, name: str, members: dict[str, Any]) -> Any:
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    is_known = isinstance(kind, type) and dataclasses.is_dataclass(kind)
    if kind is None or not is_known or {each.name for each in dataclasses.fields(kind)} != set(members):
        raise ValueError(f"a work file holds a {name} of another version")
    value = object.__new__(kind)
    for key, member in members.items():
        object.__setattr__(value, key, member)
    return value


class Progress:
    """Told how a job advances. This base class shows nothing."""

    def start(self, label: str, total: int, unit: str, done: int = 0) -> None:
        """A stage begins, with `done` of its `total` units finished by an earlier run."""

    def advance(self, amount: int) -> None:
        """Called from any thread."""


class Stopped(BaseException):
    """Another task has failed, or the user has interrupted the job. No task is meant to catch this."""


listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def report(records: int) -> None:
    """Called by a task after each block. It may raise `Stopped`. On a cluster it does nothing."""
    if (listen := listener.get()) is not None:
        listen(records)


Item = TypeVar("Item")
LOOK_SECONDS = 1.0
KNOCK = signal.SIGURG  # A process that has no handler for it yet ignores it.
_PATIENCE_SECONDS = 5.0
_SLOWEST_BYTES_A_SECOND = 15e6  # One call may go through all of the worker's memory at this rate, and be honest.
# Of the fields of /proc/PID/stat, counted from the one after the name.
_MINOR_FAULTS, _MAJOR_FAULTS, _USER_TICKS, _SYSTEM_TICKS, _RESIDENT_PAGES = 7, 9, 11, 12, 21

_tell: Callable[[str], None] | None = None
_file = ""


def answer_to(tell: Callable[[str], None]) -> None:
    """Called once in a worker. `tell` gets the name of the file that is being read, or "" for none."""
    global _tell
    _tell = tell
    # The handler runs only if Python does, and the driver sees its read in the counters.
    signal.signal(KNOCK, lambda *_: _counters(os.getpid()))
    signal.siginterrupt(KNOCK, False)


@contextmanager
def reading(file: str) -> Iterator[None]:
    """Inside this block a C library reads `file`, as it is shown to the user. Outside a worker it does nothing."""
    global _file
    if _tell is None:
        yield
        return
    before, _file = _file, file
    _tell(file)
    try:
        yield
    finally:
        _file = before
        _tell(before)


def unwatched_between(items: Iterable[Item]) -> Iterator[Item]:
    """For a generator that keeps a file open: what its consumer does with an item is none of that file's fault."""
    for item in items:
        with reading(""):
            yield item


@dataclass(frozen=True)
class _Counters:
    """Those of a process's main thread. `activity` changes with each read and each page fault."""

    cpu_seconds: float
    resident_bytes: int
    activity: tuple[str, ...]


def _counters(pid: int) -> _Counters | None:
    try:
        with open(f"/proc/{pid}/task/{pid}/stat") as stat, open(f"/proc/{pid}/task/{pid}/io") as io:
            fields, bytes_read = stat.read().rpartition(")")[2].split(), io.readline()
    except OSError:
        return None
    return _Counters(
        (int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])) / os.sysconf("SC_CLK_TCK"),
        int(fields[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE"),
        (bytes_read, fields[_MINOR_FAULTS], fields[_MAJOR_FAULTS]),
    )


class Watch:
    """The driver's looks at one worker, during one silence. It sends `KNOCK` after each."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._last_active: _Counters | None = None

    def is_stuck(self) -> bool:
        now, then = _counters(self._pid), self._last_active
        if now is None or then is None or now.activity != then.activity:
            self._last_active = now
            return False
        return now.cpu_seconds - then.cpu_seconds > _PATIENCE_SECONDS + now.resident_bytes / _SLOWEST_BYTES_A_SECOND
