"""Time whole processes in turn, and print Markdown tables."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
SHARDWRIGHT = [sys.executable, "-m", "shardwright"]
# A child's peak memory starts at its parent's, so a small process stands in between and reports it.
_LAUNCHER = (
    "import os,sys; s,u=os.wait4(os.spawnv(os.P_NOWAIT,sys.argv[1],sys.argv[1:]),0)[1:]; "
    "print('\\n',u.ru_maxrss); sys.exit(s>0)"
)


@dataclass(frozen=True)
class Run:
    """`peak` is the resident megabytes of the largest process; `said` is the JSON that it printed last, if any."""

    seconds: float
    peak: float
    said: dict

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.peak:,.0f} MB"


def script(name, *arguments):
    return [sys.executable, HERE / name, *arguments]


def run(command, out=None):
    """`out` is emptied first, and the disk is idle when the clock starts."""
    if out is not None:
        shutil.rmtree(out, ignore_errors=True)
    os.sync()
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=HERE,
            check=False,
        )
        seconds = time.perf_counter() - started
        if done.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
    *lines, peak = filter(None, done.stdout.splitlines())
    said = json.loads(lines[-1]) if lines and lines[-1].startswith("{") else {}
    return Run(seconds, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6, said)


def in_turn(commands, rounds, out=None, patience=12, by=lambda found: found.seconds, before=lambda: None):
    """The median run of each command. One that takes over `patience` seconds runs only once."""
    runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if not runs[name] or runs[name][0].seconds <= patience:
                before()
                runs[name].append(run(command, out))
    return {name: sorted(found, key=by)[(len(found) - 1) // 2] for name, found in runs.items()}


@dataclass(frozen=True)
class Timing:
    """A run, and the seconds that the same command takes on next to no data."""

    whole: Run
    start_up: float

    @property
    def net(self):
        return self.whole.seconds - self.start_up

    def __str__(self):
        return f"{self.whole.seconds:.2f} s ({self.net:.2f} net)"


def timed(commands, rounds, out):
    """`commands(scale)` gives the commands by name: for the workload at 1, and for next to no data at 0."""
    whole, start_up = in_turn(commands(1), rounds, out), in_turn(commands(0), rounds, out, patience=3)
    return {name: Timing(whole[name], start_up[name].seconds) for name in whole}


def ratios(peer, ours):
    """How many times faster ours is."""
    return f"{peer.whole.seconds / ours.whole.seconds:.1f}x ({peer.net / ours.net:.1f}x net)"


def warm(path):
    """Bring a source into the page cache, so that no peer pays for the disk where another does not."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with open(file, "rb") as stream:
                while stream.read(1 << 24):
                    pass


def evict(path):
    """Drop a dataset from the page cache, so that it is read from the disk."""
    for file in filter(Path.is_file, path.rglob("*")):
        with open(file, "rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def size(path):
    return (
        sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) if path.is_dir() else path.stat().st_size
    )


def heading(title, *columns):
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
