"""`make soak`: kill jobs at random moments, resume them, and compare the bytes with those of an unbroken run.

`soak.py FOLDER [KILLS [SEED]]`. A job that is resumed may be killed again. It stops at the first difference, and leaves
that dataset in FOLDER. The manifests of earlier versions are among the bytes.
"""

import hashlib
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from measure import SHARDWRIGHT

RECORDS, RECORD_BYTES = 4000, 5000
OUT = Path("out")
WRITING = "-o out --splits train=0.9,val=0.1 --shards 6 --compression gzip"
COMMANDS = {
    "convert": f"convert hdf5 0.h5 {WRITING} --shuffle",
    "append": f"convert hdf5 1.h5 {WRITING} --append",
    "add split": "convert hdf5 2.h5 -o out --split test",
    "late delete": f"delete out --where id={2 * RECORDS} --missing-ok",  # It ends the newest version, and keeps two.
    "delete": "delete out --keys keys.txt --missing-ok",
    "repair": "repair out",
    "reshard": "convert dataset out -o out --overwrite --shards 5 --shuffle",
}
KEPT_VERSIONS = {"append": 1, "add split": 2, "late delete": 2}


@dataclass(frozen=True)
class Job:
    """A command, and what its unbroken run found and left.

    Attributes:
        quiet_seconds: How long it ran before it touched the dataset. A kill before that would show nothing.
    """

    name: str
    before: dict
    after: dict
    quiet_seconds: float
    seconds: float


def digests(folder):
    """Of the dataset's files, but for its work folder."""
    files = [path for path in folder.rglob("*") if path.is_file() and ".work" not in path.parts]
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def start(name):
    command = [*SHARDWRIGHT, *COMMANDS[name].split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def require(condition, failure):
    if not condition:
        sys.exit(f"FAILED: {failure}; see {OUT.resolve()}")


def write_sources():
    for part in range(3):
        values = np.random.default_rng(part).integers(0, 16, (RECORDS, RECORD_BYTES), np.uint8)
        with h5py.File(f"{part}.h5", "w") as file:
            file.update(id=np.arange(RECORDS) + part * RECORDS, x=values)
    Path("keys.txt").write_text("id\n" + "".join(f"{key}\n" for key in range(0, 2 * RECORDS, 701)))


def damage():
    shards = sorted(OUT.glob("train-*"))
    shards[0].unlink()
    for shard in shards[3::4]:
        shard.write_bytes(shard.read_bytes()[:-1000])
    max(OUT.glob("index/val-*")).unlink()


def copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    if source.exists():
        shutil.copytree(source, target)


def unbroken(name):
    if name == "repair":
        damage()
    copy(OUT, Path(f"before-{name}"))
    before, started, process = digests(OUT), time.monotonic(), start(name)
    while process.poll() is None and not (OUT / ".work").exists():
        time.sleep(0.01)
    quiet_seconds, said = time.monotonic() - started, process.communicate()[1]
    require(process.returncode == 0, f"{name}: {said}")
    kept = len(list(OUT.glob("versions/*")))
    require(kept == KEPT_VERSIONS.get(name, 0), f"{name} kept {kept} earlier versions")
    return Job(name, before, digests(OUT), quiet_seconds, time.monotonic() - started)


def is_killed(job, seconds):
    """Run a job for at most so long; None stands for any time."""
    process = start(job.name)
    try:
        said = process.communicate(timeout=seconds)[1]
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()  # Its workers hold the pipe, so this also waits for them to die.
        return True
    require(process.returncode == 0, f"{job.name} did not resume: {said}")
    return False


def is_over(job):
    """After a kill, holds the dataset to being the old or the new one. A job is over once its journal has gone."""
    found = digests(OUT)
    if job.name == "repair":
        require(
            all(found.get(name) in (job.before.get(name), job.after[name]) for name in job.after), "repair did harm"
        )
        return False
    is_new = found.get("manifest.json") == job.after["manifest.json"]
    expected = job.after if is_new else job.before
    require(expected.items() <= found.items(), f"{job.name} left a dataset that is neither the old nor the new")
    return is_new and not (OUT / ".work/commit.json").exists()


def soak(wanted, seed):
    write_sources()
    shutil.rmtree(OUT, ignore_errors=True)
    jobs, chance, kills = list(map(unbroken, COMMANDS)), random.Random(seed), Counter()
    while kills.total() < wanted:
        for job in jobs:
            if kills.total() == wanted:
                break
            copy(Path(f"before-{job.name}"), OUT)
            for _ in range(min(chance.randint(1, 3), wanted - kills.total())):
                if not is_killed(job, chance.uniform(job.quiet_seconds, job.seconds)):
                    break
                kills[job.name] += 1
                if is_over(job):
                    break
            else:
                is_killed(job, None)
            require(digests(OUT) == job.after, f"{job.name} resumed to other bytes")
    by_job = ", ".join(f"{name} {count}" for name, count in kills.items())
    print(f"{wanted} kills with seed {seed} ({by_job}): every job resumed to the bytes of its unbroken run.")


if __name__ == "__main__":
    folder = Path(sys.argv[1], "soak")
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        soak(int(sys.argv[2]) if len(sys.argv) > 2 else 200, int(sys.argv[3]) if len(sys.argv) > 3 else 0)
    shutil.rmtree(folder)
