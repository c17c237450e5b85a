"""Notice that a C library goes round in circles on a damaged file, and never mistake slow work for that.

A task says which file it is `reading`, and its worker tells the driver, which then knows what to blame for a crash.
While a file is named and the worker is silent, the driver looks at it every second. The worker is stuck only if it uses
the CPU for long, and in all that time reads nothing, touches no new memory and runs no line of Python. So waiting for a
store does not count, nor does unpacking a huge chunk, and the user's function runs with no file named.

The counters are Linux's. Elsewhere a crash is still caught, and an endless read is not.
"""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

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
