"""How much of the machine this process may use. A container's limits count, where Linux shows them."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from shardwright.errors import UsageError, counted, size_text

WORKER_BYTES = 400_000_000  # What one worker of a conversion is given room for.


def available_cores(system: Path = Path("/")) -> int:
    """`system` is the root under which /proc and /sys are."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups(system, "cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us") + _numbers(
            group / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def available_memory(system: Path = Path("/")) -> float:
    """In bytes; infinite where nothing is known."""
    limits = [math.inf]
    for line in _text(system / "proc/meminfo").splitlines():
        if line.startswith("MemAvailable:"):
            limits.append(int(line.split()[1]) * 1024)
    for group in _control_groups(system, "memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def require_memory(what: str, count: int, bytes_each: float, instead: str, noun: str = "record") -> None:
    """For all that keeps something for each record: refuse it before it starts, if this machine cannot hold that.

    `bytes_each` is at the low end, so that what would have worked is not refused.
    """
    if count * bytes_each > (memory := available_memory()):
        raise UsageError(
            f"{what} takes about {bytes_each:,.0f} bytes of memory for each {noun}, which is "
            f"{size_text(count * bytes_each)} for {count:,}. With the {size_text(memory)} that are free, the limit is "
            f"{counted(int(memory / bytes_each), noun)}.\n{instead}, or use a machine with more memory."
        )


def default_workers(system: Path = Path("/")) -> int:
    """One for each core, as far as there is memory for them and for the driver."""
    return int(max(1, min(available_cores(system), available_memory(system) / WORKER_BYTES - 1)))


def _control_groups(system: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits apply too."""
    for line in _text(system / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # Version 2 names none.
            continue
        mount, own = system / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
        yield from (mount / folder for folder in (own, *own.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _numbers(path: Path) -> list[int]:
    """The words of a file that are numbers. A limit of "max" or -1 is none."""
    return [int(word) for word in _text(path).split() if word.isdigit()]
