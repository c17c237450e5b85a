"""A table of clicks with and without `Vocabulary` and `Standardize`, and a vocabulary of 10 million ids.

`fitted(folder)` is a section of run.py. `fitted.py WAY DATA` reads without and with the transforms in turn, and
`fitted.py fit DATA` is one fit. The last line that each prints is its seconds, without imports. A read is timed from
building the Reader to its last batch, and finds its fits in the cache.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from measure import heading, row, run, script, warm

RECORDS, USERS, ITEMS, LONGEST, NUMBERS = 1_000_000, 200_000, 100_000, 20, 13
BATCH, ROUNDS, MANY_IDS, IDS_A_RECORD = 1024, 3, 10_000_000, 100
EPOCHS = {"numpy": 2, "dataset": 1}
SPELLINGS = {"strings": "item-{:07d}".format, "integers": lambda number: number * 104_729}


def clicks(spell):
    """Items are as popular as Zipf's law has it, and users are all equally active."""
    rng = np.random.default_rng(0)
    names = np.array([spell(number) for number in rng.permutation(ITEMS).tolist()], object)
    chances = 1 / np.arange(1, ITEMS + 1)
    for _ in range(RECORDS // 10_000):
        items = names[rng.choice(ITEMS, (10_000, LONGEST + 1), p=chances / chances.sum())].tolist()
        users, lengths = rng.integers(USERS, size=10_000) * 7919, rng.integers(1, LONGEST + 1, 10_000)
        numbers = rng.lognormal(size=(10_000, NUMBERS)).astype(np.float32)
        for user, (item, *history), length, x in zip(users.tolist(), items, lengths.tolist(), numbers, strict=True):
            yield {"user": user, "item": item, "history": history[:length], "x": x, "clicked": length % 2}


def many_ids():
    for row_of_ids in np.random.default_rng(0).permutation(MANY_IDS).reshape(-1, IDS_A_RECORD):
        yield {"ids": [f"user-{number:011d}" for number in row_of_ids.tolist()]}


def write(path, records):
    import shardwright as sw

    if not (path / "manifest.json").exists():
        sw.convert(sw.Records(records), path, quiet=True)
    warm(path)


def open_reader(data, *, is_fitted):
    import shardwright as sw
    from shardwright.transforms import Standardize, Vocabulary

    steps = [Vocabulary(["item", "history"], min_count=5), Vocabulary("user"), Standardize()] if is_fitted else []
    options = {"inputs": ["user", "item", "history", "x"], "targets": "clicked"}
    return sw.Reader(data, batch_size=BATCH, training=True, transforms=steps, **options)


def read(way, data):
    """The median seconds of each."""
    next(iter(getattr(open_reader(data, is_fitted=True), way)()))  # It fills the cache, and makes all imports.
    times = {"without": [], "with": []}
    for _ in range(ROUNDS):
        for name, seconds in times.items():
            started = time.perf_counter()
            reader = open_reader(data, is_fitted=name == "with")
            for _ in zip(range(EPOCHS[way] * reader.steps), getattr(reader, way)(), strict=False):
                pass
            seconds.append(time.perf_counter() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def fit(data):
    import shardwright as sw
    from shardwright.transforms import Vocabulary

    os.environ["SHARDWRIGHT_CACHE_SIZE"] = "0"
    started = time.perf_counter()
    reader = sw.Reader(data, batch_size=BATCH, training=True, transforms=Vocabulary("ids"))
    assert reader.preprocessing.vocabulary_size("ids") == MANY_IDS + 2
    return {"seconds": time.perf_counter() - started}


def fitted(folder):
    heading("A table with Vocabulary and Standardize", "items", "read", "without", "with", "time")
    for kind, spell in SPELLINGS.items():
        write(table := folder / f"clicks-{kind}", clicks(spell))
        for way, epochs in EPOCHS.items():
            without, both = run(script("fitted.py", way, table)).said.values()
            rates = (f"{epochs * RECORDS / seconds:,.0f} records/s" for seconds in (without, both))
            row(kind, f"`{way}()`", *rates, f"{both / without:.2f}x")
    write(ids := folder / "many-ids", many_ids)
    found = run(script("fitted.py", "fit", ids))
    print(f"\nFitting {MANY_IDS:,} ids of 16 bytes takes {found.said['seconds']:.1f} s and {found.peak:,.0f} MB.")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        fitted(Path(sys.argv[1]))
    else:
        print(json.dumps(fit(sys.argv[2]) if sys.argv[1] == "fit" else read(*sys.argv[1:])))
