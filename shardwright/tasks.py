"""Tasks: how they form a stage, what one tells while it runs, and the result that it leaves.

A result is made of None, booleans, numbers, text, bytes, NumPy arrays, lists, tuples, sets, dicts, Counters and
dataclasses. Unlike a pickle, loading one imports nothing and runs nothing: a dataclass is rebuilt by filling in its
fields, and only if its module is loaded already. Running a stage is for `pipelines.execution`.
"""

import dataclasses
import json
import struct
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from shardwright import storage
from shardwright.errors import counted
from shardwright.schema.dtypes import numpy_dtype
from shardwright.storage.remote import in_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")
_PREFIX = struct.Struct("<QQ")
_ALIGNMENT = 16
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}

listener: ContextVar[Callable[[int], None]] = ContextVar("listener", default=lambda records: None)
_announce: Callable[[str], None] | None = None
_file = ""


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
        return self.load(self.numbers(count))

    def resume(self, label: str, count: int) -> dict[int, Result]:
        """The whole results, by their task's number. The others are deleted."""
        numbers = self.numbers(count)
        results = self.load(numbers, self.is_whole)
        storage.delete_all([self.url(number) for number in numbers if number not in results])
        if results:
            stage = label[:1].lower() + label[1:]
            self.notes.append(f"Resumed: {len(results):,} of {counted(count, 'task')} were already done ({stage}).")
        return results

    def load(
        self, numbers: Sequence[int], accepts: Callable[[Result], bool] = lambda result: True
    ) -> dict[int, Result]:
        """The results of these tasks, but for those that are missing or damaged."""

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
        check: The driver calls it with all results. If it raises, the later stages stop.
    """

    label: str
    function: Callable[[Any], Result]
    tasks: Sequence[Any]
    records: Sequence[int] | None = None
    _: KW_ONLY
    isolated: bool = False
    checkpoints: Checkpoints[Result] | None = None
    check: Callable[[list[Result]], object] | None = None

    def weigh(self, numbers: Iterable[int]) -> int:
        """How much progress these tasks make."""
        return sum(self.records[number] if self.records else 1 for number in numbers)


class Progress:
    """Told how a job advances. This base class shows nothing."""

    def begin(self, stage: Stage[Any], left: Sequence[int]) -> None:
        """A stage begins. An earlier run has finished all its tasks but those `left`."""

    def advance(self, amount: int) -> None:
        """Called from any thread. The amount is negative where a task starts again."""


class Stopped(BaseException):
    """Another task has failed, or the user has interrupted the job. No task is meant to catch this."""


def report(records: int) -> None:
    """Called by a task after each block. It may raise `Stopped`. On a cluster it does nothing."""
    listener.get()(records)


def announce_reads(announce: Callable[[str], None]) -> None:
    """Called once in a worker process. `announce` gets the name of the file that is being read, or "" for none."""
    global _announce
    _announce = announce


@contextmanager
def reading(file: str) -> Iterator[None]:
    """Inside this block a C library reads `file`, which is blamed for a crash or an endless loop.

    Outside a worker process it does nothing.
    """
    global _file
    if _announce is None:
        yield
        return
    before, _file = _file, file
    _announce(file)
    try:
        yield
    finally:
        _file = before
        _announce(before)


def unwatched_between(items: Iterable[Item]) -> Iterator[Item]:
    """For a generator that keeps a file open: what its consumer does with an item is none of that file's fault."""
    for item in items:
        with reading(""):
            yield item


class _Writer:
    """Turns a value into JSON in which every object has one key, which tells its type."""

    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self._size = 0

    def _store(self, data: memoryview) -> list[int]:
        span, padding = [self._size, len(data)], bytes(-len(data) % _ALIGNMENT)
        self.buffers += [data, padding]
        self._size += len(data) + len(padding)
        return span

    def tag(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.generic):
            return self.tag(value.item())
        if isinstance(value, bytes):
            return {"bytes": self._store(memoryview(value))}
        if isinstance(value, np.ndarray):
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return {"array": [value.dtype.name, value.shape, *self._store(data)]}
        if isinstance(value, list):
            return [self.tag(member) for member in value]
        if isinstance(value, dict):
            pairs = [[self.tag(key), self.tag(member)] for key, member in value.items()]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if dataclasses.is_dataclass(value):
            members = [[each.name, self.tag(getattr(value, each.name))] for each in dataclasses.fields(value)]
            return {"dataclass": [type(value).__module__, type(value).__name__, members]}
        for tag, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return {tag: [self.tag(member) for member in value]}
        raise TypeError(f"A task's result cannot hold a {type(value).__name__}.")


def dumps(value: Any) -> bytes:
    """A result as bytes: the header's length, a checksum of the rest, the header as JSON, and then the buffers."""
    writer = _Writer()
    header = json.dumps(writer.tag(value)).encode()
    header += b" " * (-len(header) % _ALIGNMENT)
    crc = 0
    for part in (header, *writer.buffers):
        crc = zlib.crc32(part, crc)
    return b"".join([_PREFIX.pack(len(header), crc), header, *writer.buffers])


def loads(data: bytes) -> Any:
    """Raises ValueError for bytes that this version's `dumps` did not write whole."""
    if len(data) < _PREFIX.size:
        raise ValueError("a work file is cut off")
    header_size, crc = _PREFIX.unpack_from(data)
    if zlib.crc32(memoryview(data)[_PREFIX.size :]) != crc:
        raise ValueError("a work file is damaged")
    buffers = memoryview(data)[_PREFIX.size + header_size :]

    def rebuild(tagged: dict[str, Any]) -> Any:
        ((tag, item),) = tagged.items()
        if tag == "bytes":
            start, size = item
            return bytes(buffers[start : start + size])
        if tag == "array":
            dtype, shape, start, size = item
            return np.frombuffer(buffers[start : start + size], np.uint8).view(numpy_dtype(dtype)).reshape(shape)
        if tag == "dataclass":
            return _rebuild_dataclass(item[0], item[1], dict(item[2]))
        if tag == "dict":
            return dict(item)
        if tag == "counter":
            return Counter(dict(item))
        return _COLLECTIONS[tag](item)

    return json.loads(data[_PREFIX.size : _PREFIX.size + header_size], object_hook=rebuild)


def _rebuild_dataclass(module: str, name: str, members: dict[str, Any]) -> Any:
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    is_known = isinstance(kind, type) and dataclasses.is_dataclass(kind)
    if kind is None or not is_known or {each.name for each in dataclasses.fields(kind)} != set(members):
        raise ValueError(f"a work file holds a {name} of another version")
    value = object.__new__(kind)
    for key, member in members.items():
        object.__setattr__(value, key, member)
    return value
