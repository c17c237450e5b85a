"""What a history of appends costs: the disk space of its manifests, and the time to append, to open and to delete.

`section(folder)` is a section of run.py, and `versions.py FOLDER` runs it alone.
"""

import shutil
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import heading, row

import shardwright as sw

COUNTS, ROWS, COLUMNS, ROUNDS = (2, 10, 100), 10_000, 20, 5


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def append(path, number):
    rng = np.random.default_rng(number)
    columns = {f"x{column}": rng.random(ROWS, np.float32) for column in range(COLUMNS)}
    table = pa.table({"id": np.arange(ROWS) + number * ROWS, **columns})
    sw.convert(sw.Table(table), path, append=True, quiet=True)


def megabytes(folder, pattern):
    return f"{sum(file.stat().st_size for file in folder.glob(pattern)) / 1e6:.2f} MB"


def section(folder):
    path = folder / "versions"
    shutil.rmtree(path, ignore_errors=True)
    columns = ("versions", "shards", "`versions/`", "the last append", "open the newest", "open version 1")
    heading(f"Appends of {ROWS:,} rows of {COLUMNS} numbers", *columns)
    for number in range(1, max(COUNTS) + 1):
        appending = seconds(partial(append, path, number))
        if number in COUNTS:
            opens = [partial(sw.open, path, version=version) for version in (None, 1)]
            times = [statistics.median(seconds(own) for _ in range(ROUNDS)) for own in opens]
            sizes = megabytes(path, "*.tfrecord"), megabytes(path, "versions/*")
            row(str(number), *sizes, f"{appending:.2f} s", *(f"{own * 1000:.1f} ms" for own in times))
    deleting = seconds(partial(sw.delete, path, {"id": ROWS}, quiet=True))
    print(f"\nDeleting a record of the first write, which ends all {max(COUNTS)} versions, takes {deleting:.1f} s.")
    shutil.rmtree(path)


if __name__ == "__main__":
    section(Path(sys.argv[1]))
