"""`make bench`: ours against each peer. `run.py FOLDER [SECTION[:WORKLOAD]...]`."""

import compileall
import functools
import os
import shutil
import sys
from pathlib import Path

import detection
import fitted
import loaders
import numpy as np
import order
import photos
import versions
import windows
import workloads
from measure import HERE, SHARDWRIGHT, Timing, evict, heading, in_turn, ratios, row, run, script, timed, warm
from scale import width

ROUNDS = 3
CONVERTS = ("table", "small", "large", "csv", "parquet", "pairs")
DICTS = 500_000
READERS = ("shardwright", "tuned", "mix", "subset")
READS = {"table": 3907, "small": 1954, "large": 125, "pairs": 63}  # The batches of one epoch.


def ours(source, out, *flags):
    if source.name == "pngs":
        return [*SHARDWRIGHT, "convert", "images", source, "-o", out, *flags]
    if source.is_dir():
        return [*SHARDWRIGHT, "convert", "pairs", f"blur={source}/blur", f"sharp={source}/sharp", "-o", out, *flags]
    return [*SHARDWRIGHT, "convert", "hdf5" if source.suffix == ".h5" else "table", source, "-o", out, *flags]


def converted(folder, workload):
    out = folder / f"dataset-{workload}"
    run(ours(workloads.source(folder, workload), out), out)
    warm(out)
    return out


def warmed(folder, workload, scale):
    source = workloads.source(folder, workload, scale)
    warm(source)
    return source


def convert(folder, *only):
    """$RELEASE_PYTHON is that of an environment in which the release is installed."""
    peers = {"release": "0.1", "plain": "2-process loop", "loop": "TensorFlow loop", "beam": "stock Beam"}
    heading("Convert", "workload", "shardwright", "its memory", "copy and sync", "our time, net", *peers.values())
    out = folder / "out"
    for workload in only or CONVERTS:

        def commands(scale, workload=workload):
            source = warmed(folder, workload, scale)
            own, names = ours(source, out), ["copy", "loop", *(["beam"] if source.suffix == ".h5" else [])]
            return {
                "ours": own,
                "release": [os.environ["RELEASE_PYTHON"], *own[1:]],
                "plain": script("plain_loop.py", source, out, 2),
                **{name: script("write_peers.py", name, source, out) for name in names},
            }

        runs = timed(commands, ROUNDS, out)
        own, copy = runs["ours"], runs["copy"].net
        against = (ratios(runs[peer], own) if peer in runs else "" for peer in peers)
        row(workload, own, f"{own.whole.peak:.0f} MB", f"{copy:.2f} s", f"{own.net / copy:.2f}x", *against)


def start(folder):
    out, small = folder / "out", warmed(folder, "small", 1)
    commands = {"help": [*SHARDWRIGHT, "--help"], "tiny": ours(warmed(folder, "table", 0), out)}
    runs = in_turn(commands, 7, out)
    runs |= in_turn({"plain": ours(small, out), "shuffled": ours(small, out, "--shuffle")}, ROUNDS, out)
    slower = runs["shuffled"].seconds / runs["plain"].seconds
    print(f"\n- `--help` takes {runs['help'].seconds:.2f} s.")
    print(f"- Converting 100 rows takes {runs['tiny'].seconds:.2f} s.")
    print(f"- small with `--shuffle`: {runs['shuffled']}, or {slower:.2f}x the time without.")


def workers(folder, *only):
    heading("Workers", "workload", "1 worker", "2 workers", "memory", "speed-up, net")
    out = folder / "out"
    cases = {"pngs": (1, []), "ids": (1, ["--map", HERE / "functions.py:collatz"]), "csv": (10, [])}
    titles = {
        "pngs": "60k PNGs of 32x32",
        "ids": "a pure-Python `map` of 300k records",
        "csv": "the table as CSV, 10M rows",
    }
    for workload in only or cases:

        def commands(scale, workload=workload):
            times, flags = cases[workload]
            source = warmed(folder, workload, times * scale)
            return {count: ours(source, out, *flags, "--workers", count) for count in (1, 2)}

        runs = timed(commands, ROUNDS, out)
        row(titles[workload], runs[1], runs[2], f"{runs[2].whole.peak:.0f} MB", f"{runs[1].net / runs[2].net:.2f}x")


def functions(folder):
    """litdata and `datasets` have an environment of their own, whose Python is in $PEERS_PYTHON."""
    heading("Functions", "style", "shardwright", "its memory", "peer", "its time", "ours against it")
    out, theirs = folder / "out", os.environ["PEERS_PYTHON"]
    for style in ("generator", "map", "flat_map"):

        def commands(scale, style=style):
            count = DICTS if scale else 100
            own = {"ours": script("function_peers.py", "shardwright", style, count, out)}
            if style == "generator":
                loop, plain = script("write_peers.py", "loop", count, out), script("plain_loop.py", count, out, 1)
                return own | {"tuned loop": loop, "that loop without TensorFlow": plain}
            return own | {
                tool: [theirs, HERE / "function_peers.py", tool, style, count, out] for tool in ("litdata", "datasets")
            }

        runs = timed(commands, ROUNDS, out)
        own = runs.pop("ours")
        for peer, found in runs.items():
            row(style, own, f"{own.whole.peak:.0f} MB", peer, found, ratios(found, own))


def reshard(folder):
    heading(
        "Reshard and merge", "workload", "job", "shardwright", "memory", "copy and sync", "its time against that, net"
    )
    out = folder / "out"
    for workload in ("table", "large"):
        datasets = {}
        for scale in (0, 1):
            datasets[scale] = folder / f"dataset-{workload}-{scale}"
            run(ours(workloads.source(folder, workload, scale), datasets[scale]), datasets[scale])
            shutil.rmtree(f"{datasets[scale]}-twin", ignore_errors=True)
            shutil.copytree(datasets[scale], f"{datasets[scale]}-twin", copy_function=os.link)
            warm(datasets[scale])

        def commands(scale, datasets=datasets):
            command, both = (
                [*SHARDWRIGHT, "convert", "dataset", "-o", out],
                [datasets[scale], f"{datasets[scale]}-twin"],
            )
            return {
                "reshard": [*command, both[0], "--shards", 10],
                "merge": [*command, *both],
                "copy reshard": script("write_peers.py", "copy", both[0], out),
                "copy merge": script("write_peers.py", "copy", both[0], out, both[1]),
            }

        runs = timed(commands, ROUNDS, out)
        for job in ("reshard", "merge"):
            own, copy = runs[job], runs[f"copy {job}"].net
            row(workload, job, own, f"{own.whole.peak:.0f} MB", f"{copy:.2f} s", f"{own.net / copy:.2f}x")


def pack(folder):
    import shardwright as sw

    lengths = np.random.default_rng(0).lognormal(5.5, 1.2, 20_000).astype(int) + 1
    source = sw.Records({"tokens": np.ones(length, np.int32)} for length in lengths).pack("tokens", 2048)
    rows = sw.convert(source, folder / "packed", overwrite=True, quiet=True).records
    print(f"\n- `pack`: {lengths.sum() / rows / 2048:.1%} real tokens.")


def read(folder, *only):
    heading("Read", "workload", "reader", "epoch", "first batch", "process", "classes", "its time against ours")
    for workload in only or READS:
        dataset = converted(folder, workload)
        commands = {peer: script("read_peers.py", peer, workload, dataset, READS[workload]) for peer in READERS}
        runs = in_turn(commands, ROUNDS, patience=22, by=lambda found: found.said["seconds"])
        own = runs["shardwright"].said["seconds"]
        for peer, found in runs.items():
            times = (f"{found.said[key]:.2f} s" for key in ("seconds", "first"))
            row(workload, peer, *times, found, f"{found.said['classes']:.1f}", f"{found.said['seconds'] / own:.2f}x")


def validate(folder):
    """Reading is what two threads take to read the shards into memory, and to do nothing with them."""
    heading("Validate", "workload", "from", "shardwright", "memory", "reading", "our time against that, net")
    for workload in ("table", "small", "large"):
        dataset, tiny = converted(folder, workload), folder / "out"
        run(ours(workloads.source(folder, workload, 0), tiny), tiny)
        start_up = in_turn({"ours": [*SHARDWRIGHT, "validate", tiny]}, ROUNDS)["ours"].seconds
        commands = {
            "ours": [*SHARDWRIGHT, "validate", dataset],
            "read": script("loader_peers.py", "limit", dataset),
        }
        for place, prepare in {"the disk": evict, "the page cache": warm}.items():
            runs = in_turn(commands, ROUNDS, before=functools.partial(prepare, dataset))
            own, reading = Timing(runs["ours"], start_up), runs["read"].said["seconds"]
            row(workload, place, own, f"{own.whole.peak:.0f} MB", f"{reading:.2f} s", f"{own.net / reading:.2f}x")


def tfds(folder):
    """On a tenth of each workload, where start-up weighs more on shardwright: TFDS needs minutes for the whole."""
    heading(
        "TFDS, on a tenth of each workload",
        "workload",
        "convert: shardwright",
        "TFDS",
        "ratio",
        "read 5 epochs: shardwright",
        "TFDS",
        "ratio",
    )
    for workload in ("table", "small", "large"):
        source = workloads.source(folder, workload, 0.1)
        warm(source)
        own, theirs = folder / "out", folder / "out-tfds"
        writes = [run(ours(source, own), own), run(script("write_peers.py", "tfds", source, theirs), theirs)]
        paths = {"shardwright": own, "tfds": theirs / "bench/1.0.0"}
        reads = [
            run(script("read_peers.py", peer, workload, path, READS[workload] // 2)).said["seconds"]
            for peer, path in paths.items()
        ]
        row(
            workload,
            *writes,
            f"{writes[1].seconds / writes[0].seconds:.1f}x",
            *(f"{s:.1f} s" for s in reads),
            f"{reads[1] / reads[0]:.1f}x",
        )


SECTIONS = {
    "batches": lambda folder, *only: loaders.batches(folder, converted, *only),
    "accelerators": loaders.accelerators,
    "look_ups": lambda folder: loaders.look_ups(folder, converted),
    "read": read,
    "photos": photos.photos,
    "fitted": fitted.fitted,
    "convert": convert,
    "start": start,
    "width": width,
    "reshard": reshard,
    "validate": validate,
    "tfds": tfds,
    "windows": windows.section,
    "order": order.section,
    "functions": functions,
    "workers": workers,
    "detection": detection.detection,
    "versions": versions.section,
    "pack": pack,
}

if __name__ == "__main__":
    for package in ("shardwright", "converters", "pipelines", "readers"):  # As pip does when it installs.
        compileall.compile_dir(HERE.parent / package, quiet=1)
    for section in sys.argv[2:] or SECTIONS:
        name, *only = section.split(":")
        SECTIONS[name](Path(sys.argv[1]).absolute(), *only)
