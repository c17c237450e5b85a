"""Run something in a forked child under caps, and tell what kind of fault it had, if any."""

import os
import re
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import shardwright as sw
from fuzz import targets
from shardwright.pipelines.execution import own_process, runner, worker

_CPU_SECONDS = 10  # For each process.
_SECONDS = 300
_MOST_RESIDENT_BYTES = 1_500_000_000
_CAPS = {resource.RLIMIT_DATA: 4_000_000_000, resource.RLIMIT_FSIZE: 500_000_000, resource.RLIMIT_CORE: 0}
_OUR_FRAME = re.compile(r'File ".*/(?:shardwright|(?=converters|pipelines|readers))/?(\S+)", line \d+, in (\S+)')
_EXCEPTION = re.compile(r"^([\w.]*(?:Error|Exception|Invalid)\w*)", re.MULTILINE)
_LOST_WORKER = re.compile(r"A worker (was killed|crashed with \w+|exited)|File too large")
_WRONG_VALUES = "Damaged bytes went unnoticed, or were read as other values."
LOG = "log.txt"


@dataclass(frozen=True)
class Case:
    """`expected` is the seed's digest, where checksums must keep the action from giving any other."""

    target: str
    file: str
    action: str
    expected: str | None = None

    def run(self) -> None:
        try:
            found = targets.act(self.action)
        except targets.Refused:
            return
        except sw.Error as error:
            print(ascii(str(error)))
            return
        if self.expected not in (None, found):
            print(_WRONG_VALUES)


def start(function: Callable[[], None], folder: Path) -> int:
    """The id of a child that runs `function` in `folder`, and writes all its output to `LOG` there."""
    sys.stdout.flush()
    return os.fork() or _be_child(function, folder)


def _be_child(function: Callable[[], None], folder: Path) -> NoReturn:
    try:
        os.chdir(folder)
        log = os.open(LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for kind, most in _CAPS.items():
            resource.setrlimit(kind, (most, most))
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS + 1))
        signal.alarm(_SECONDS)
        own_process.claim()  # As the command line does, so that its workers are forks too.
        _hurry()
        function()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def _hurry() -> None:
    """Beam would take half of a case's time, and on one machine it only starts threads and never sees the data."""
    runner.Runner._load_beam = lambda runner: None
    runner._pack_orders = lambda stage, numbers: None  # So all tasks go straight to the pool.
    worker.PATIENCE_SECONDS, worker.SLOWEST_BYTES_A_SECOND = 1, float("inf")


def fault(case: Case, folder: Path, status: int, usage: resource.struct_rusage) -> str | None:
    """A signature, which is the same for cases that fail in the same way."""
    log = (folder / LOG).read_text(errors="replace")
    code = os.waitstatus_to_exitcode(status)
    if code in (-signal.SIGXCPU, -signal.SIGALRM):
        return f"{case.target}: no end"
    if code:
        return f"{case.target}: ended with {signal.Signals(-code).name if code < 0 else code}"
    if "Traceback (most recent call last)" in log:
        place = ":".join(["", *_OUR_FRAME.findall(log)][-1]) or case.target
        return f"{place}: {['an exception', *_EXCEPTION.findall(log)][-1]}"
    if lost := _LOST_WORKER.search(log):
        return f"{case.target}: {lost[0]}"
    if usage.ru_maxrss * 1024 > _MOST_RESIDENT_BYTES:
        return f"{case.target}: too much memory"
    if _WRONG_VALUES in log:
        return f"{case.target}: {case.action.split()[0]} misses damage in a {Path(case.file).suffix} file"
    return None
