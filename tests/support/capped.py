"""Run functions under a cap on memory and processor time, each in a fork of one process that has the package loaded.

`python -m support.capped MODULE NAME...` prints an `Outcome` as JSON for each named function of the module.
A function prepares its input and returns the work to measure. The caps only stop a runaway. The tests judge the
resident memory that was used, since allocators reserve far more than they touch.
"""

import importlib
import json
import os
import resource
import sys
import tempfile
import traceback
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa

import shardwright as sw

MEMORY_CAP, SECONDS_CAP = 4 << 30, 60
LOADED = (
    "pipelines.execution.beam",
    "pipelines.convert",
    "converters.tables",
    "converters.arrays",
    "readers.reader",
    "cli",
)


@dataclass(frozen=True)
class Outcome:
    """`megabytes` is the peak above the idle process. `refusal` is our own error, and `crash` any other end."""

    megabytes: float = 0
    refusal: str = ""
    crash: str = ""


def _resident(key):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(key))
    return int(line.split()[1]) * 1024 / 1e6


def _measured(case):
    work = case()
    pa.default_memory_pool().release_unused()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    idle, refusal = _resident("VmRSS"), ""
    try:
        work()
    except sw.Error as error:
        refusal = str(error)
    return Outcome(max(0, _resident("VmHWM") - idle), refusal)


def _in_a_fork(case):
    with tempfile.TemporaryDirectory(dir=".") as folder, tempfile.TemporaryFile("w+") as told:
        if child := os.fork():
            status = os.waitpid(child, 0)[1]
            told.seek(0)
            return told.read() or json.dumps(asdict(Outcome(crash=f"it ended with the status {status}")))
        try:
            os.chdir(folder)
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            try:
                outcome = _measured(case)
            except Exception:
                outcome = Outcome(crash=traceback.format_exc())
            json.dump(asdict(outcome), told)
            told.flush()
        finally:
            os._exit(0)


if __name__ == "__main__":
    for name in LOADED:
        importlib.import_module(f"shardwright.{name}")
    cases = importlib.import_module(sys.argv[1])
    for name in sys.argv[2:]:
        print(_in_a_fork(cases.CASES[name].prepare), flush=True)
