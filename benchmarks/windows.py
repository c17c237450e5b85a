"""The table for windows that are cut as they are read. With a name and its arguments, this takes one measurement."""

import io
import json
import os
import shutil
import sys
import time
from itertools import islice

import numpy as np
import workloads
from measure import heading, in_turn, row, run, script, size, warm
from PIL import Image

import shardwright as sw

ROUNDS, SECONDS = 3, 2
FRAMES, STEPS, EPISODE = 16, 300_000, 1000
COLUMNS = (8, 64)
PHOTOS, SIDE = 4000, 224
MANY = 10_000_000
WINDOWS = {
    "cut": {"window": {"x": range(FRAMES)}, "by": "episode", "inputs": "x", "batch_size": 256},
    "whole": {"inputs": "x", "batch_size": 256},
    "robot": {"window": {"image": [-1, 0], "action": range(FRAMES)}, "by": "episode", "batch_size": 32},
    "images": {"inputs": "image", "batch_size": 64},
}


def _convert_arrays(out, arrays, change=lambda source: source):
    path = out.with_suffix(".npz")
    np.savez(path, **arrays)
    sw.convert(change(sw.HDF5(path, axis=0)), out, quiet=True)
    path.unlink()


def _write_series(out, columns, whole):
    values = np.random.default_rng(0).random((STEPS, columns), np.float32)
    arrays = {"x": values, "episode": np.arange(STEPS) // EPISODE}
    _convert_arrays(out, arrays, lambda source: source.windows(FRAMES, by="episode") if whole else source)


def _write_robot(out):
    rng = np.random.default_rng(0)

    def photo():
        file = io.BytesIO()
        coarse = Image.fromarray(rng.integers(256, size=(SIDE // 8, SIDE // 8, 3), dtype=np.uint8))
        coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(file, "JPEG", quality=90)
        return file.getvalue()

    records = ({"image": photo(), "action": rng.random(7, np.float32), "episode": i // 200} for i in range(PHOTOS))
    image = sw.Feature("uint8", (SIDE, SIDE, 3), kind="image", encoding="image")
    schema = sw.Schema({"image": image, "action": sw.Feature("float32", (7,)), "episode": sw.Feature("int64")})
    sw.convert(sw.Records(records), out, schema=schema, quiet=True)


def _write_many(out):
    steps = np.arange(MANY)
    columns = {"x": steps.astype(np.float32), "episode": steps // EPISODE, "time": steps.astype("datetime64[h]")}
    _convert_arrays(out, columns)


def read(name, way, path):
    """The batches a second of training, after the first ones."""
    reader = sw.Reader(path, training=True, **WINDOWS[name])
    batches = iter(getattr(reader, way)())
    list(islice(batches, 4))
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        next(batches)
        count += 1
    return {"rate": count / (time.perf_counter() - started)}


def set_up(path, cache):
    """The seconds until the first batch."""
    os.environ["SHARDWRIGHT_CACHE"] = cache
    started = time.perf_counter()
    reader = sw.Reader(path, training=True, batch_size=256, window={"x": range(FRAMES)}, by="episode", every="1h")
    next(reader.numpy())
    return {"seconds": time.perf_counter() - started}


def _rates(way, **paths):
    for path in paths.values():
        warm(path)
    commands = {name: script("windows.py", "read", name, way, path) for name, path in paths.items()}
    return [found.said["rate"] for found in in_turn(commands, ROUNDS, by=lambda found: found.said["rate"]).values()]


def section(folder):
    robot = workloads.made(folder / "windows-robot", _write_robot)
    many = workloads.made(folder / "windows-many", _write_many)
    heading("Windows at read time, in batches a second", "workload", "way", "windows", "the other", "windows against")
    for way in ("numpy", "dataset"):
        for columns in COLUMNS:
            cut = workloads.made(folder / f"windows-cut{columns}", _write_series, columns, False)
            whole = workloads.made(folder / f"windows-whole{columns}", _write_series, columns, True)
            ours, theirs = _rates(way, cut=cut, whole=whole)
            name = f"{FRAMES} frames of {columns} floats; stored whole, in {size(whole) / size(cut):.1f}x the space"
            row(name, f"`{way}()`", f"{ours:,.0f}", f"{theirs:,.0f}", f"speed: {ours / theirs:.2f}x")
        ours, theirs = _rates(way, robot=robot, images=robot)
        name = f"2 JPEGs of {SIDE} x {SIDE} and {FRAMES} actions; as many images alone"
        row(name, f"`{way}()`", f"{ours:,.0f}", f"{theirs:,.0f}", f"time: {theirs / ours:.2f}x")

    heading(f"The first batch of windows by group and time, on {MANY:,} records", "cache", "seconds", "peak MB")
    cache = folder / "windows-cache"
    shutil.rmtree(cache, ignore_errors=True)
    warm(many)
    for state in ("empty", "filled"):
        found = run(script("windows.py", "set_up", many, cache))
        row(state, f"{found.said['seconds']:.1f}", f"{found.peak:.0f}")


if __name__ == "__main__":
    print(json.dumps({"read": read, "set_up": set_up}[sys.argv[1]](*sys.argv[2:])))
