"""Buckets against one padded size, a schedule against a fixed mix, and setting up buckets on 10 million records.

`section(folder)` is a section of run.py. `order.py WAY CASE FOLDER` is one measurement as a whole process, whose last
line has its figures. A rate is taken after the first pass, and a first batch is timed from building the Reader.
"""

import itertools
import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from measure import heading, in_turn, row, run, script, warm

SENTENCES, MEDIAN, SIGMAS, MANY, ROWS = 200_000, 200, (0.5, 1.0), 10_000_000, 1_000_000
BATCH, ROUNDS, STAGES, STAGE_STEPS = 256, 3, 100, 100


def write(path, make_columns):
    import pyarrow as pa
    import pyarrow.parquet

    import shardwright as sw

    if not (path / "manifest.json").exists():
        source = path.with_suffix(".parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pa.table(make_columns()), source, row_group_size=50_000)
        sw.convert(sw.Table(source), path, quiet=True)
        source.unlink()
    warm(path)


def sentences(count, median, sigma):
    import pyarrow as pa

    rng = np.random.default_rng(0)
    ends = np.cumsum(np.ceil(rng.lognormal(np.log(median), sigma, count)), dtype=np.int64)
    return {"tokens": pa.LargeListArray.from_arrays(np.append(0, ends), rng.integers(1, 30_000, ends[-1], np.int32))}


def table(seed):
    rng = np.random.default_rng(seed)
    return {f"x{number}": rng.random(ROWS, np.float32) for number in range(10)}


def arguments(case, folder):
    """Those of the Reader, and the first step."""
    kind, _, detail = case.partition(":")
    if kind in ("padded", "buckets"):
        return {"path": folder / f"sentences-{detail}", "buckets": {"tokens": 8} if kind == "buckets" else None}, 0
    # The weights swing about those of the fixed mix. The last stage never ends.
    weights = {stage * STAGE_STEPS: 0.7 + 0.2 * (-1) ** stage * (stage < STAGES - 1) for stage in range(STAGES)}
    return {"path": {folder / "mix-0": weights if kind == "schedule" else 0.7, folder / "mix-1": 0.3}}, int(detail)


def read(way, case, folder):
    import shardwright as sw

    if way == "dataset":
        import tensorflow as tf

        tf.data.Dataset.range(1).get_single_element()
    (options, step), reader_class, started = arguments(case, folder), sw.Reader, time.perf_counter()
    reader = reader_class(batch_size=BATCH, training=True, **options)
    batches = iter(getattr(reader, way)(start_step=step))
    next(batches)
    found = {"first": time.perf_counter() - started}
    lengths = [
        (np.sum(batch["tokens__length"]), np.prod(batch["tokens"].shape)) if "tokens" in batch else (1, 1)
        for batch in itertools.islice(batches, min(reader.steps, 1000))
    ]
    started, steps = time.perf_counter(), min(3 * reader.steps, 8000)
    for _ in itertools.islice(batches, steps):
        pass
    real, padded = np.sum(lengths, axis=0)
    return found | {"rate": steps * BATCH / (time.perf_counter() - started), "real": real / padded}


def set_up(folder):
    import shardwright as sw

    reader_class, started = sw.Reader, time.perf_counter()
    next(reader_class(folder / "many", buckets={"tokens": 8}, batch_size=BATCH, training=True).numpy())
    return {"seconds": time.perf_counter() - started}


def compare(way, folder, cases, by):
    commands = {case: script("order.py", way, case, folder) for case in cases}
    return [each.said for each in in_turn(commands, ROUNDS, by=lambda each: each.said[by]).values()]


def section(folder):
    folder = folder.absolute()
    heading("8 buckets on log-normal lengths", "sigma", "read", "real values", "unbucketed", "in buckets", "rate")
    for sigma, way in itertools.product(SIGMAS, ("numpy", "dataset")):
        write(folder / f"sentences-{sigma}", lambda sigma=sigma: sentences(SENTENCES, MEDIAN, sigma))
        both = without, own = compare(way, folder, [f"padded:{sigma}", f"buckets:{sigma}"], "rate")
        real = f"{own['real']:.1%}, from {without['real']:.1%}"
        rates = (f"{each['rate']:,.0f} records/s" for each in both)
        row(sigma, f"`{way}()`", real, *rates, f"{own['rate'] / without['rate']:.2f}x")

    columns = "read", "fixed mix", "schedule", "time", "first batch at step 0", "at step 10^9"
    heading(f"A schedule of {STAGES} stages", *columns)
    for seed in range(2):
        write(folder / f"mix-{seed}", lambda seed=seed: table(seed))
    for way in ("numpy", "dataset"):
        fixed, near, far = compare(way, folder, ["fixed:0", "schedule:0", f"schedule:{10**9}"], "rate")
        rates = (f"{each['rate']:,.0f} records/s" for each in (fixed, near))
        slowdown = f"{fixed['rate'] / near['rate']:.2f}x"
        row(f"`{way}()`", *rates, slowdown, f"{near['first']:.2f} s", f"{far['first']:.2f} s")

    write(folder / "many", lambda: sentences(MANY, 4, 0.5))
    shutil.rmtree(folder / "order-cache", ignore_errors=True)
    cold, cached = (run(script("order.py", "set-up", folder)) for _ in range(2))
    print(
        f"\nThe first batch in buckets of {MANY:,} records takes {cold.said['seconds']:.1f} s and {cold.peak:,.0f} MB, "
        f"and then {cached.said['seconds']:.1f} s with the lengths in the cache."
    )


if __name__ == "__main__":
    *words, folder = sys.argv[1:]
    if not words:
        section(Path(folder))
    else:
        os.environ["SHARDWRIGHT_CACHE"] = str(Path(folder, "order-cache"))
        print(json.dumps(set_up(Path(folder)) if words == ["set-up"] else read(*words, Path(folder))))
