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
from measure import HERE, SHARDWRIGHT, Timing, evict, heading, in_turn, ratios, row, run, script, timed, verdict, warm
from scale import width

ROUNDS = 3
CONVERTS = ("table", "small", "large", "csv", "parquet", "pairs")
DICTS = 500_000
CHOICES = ("mix", "subset")
# The batches of one epoch, and the goal against the tutorial's reader.
READS = {"table": (3907, 7), "small": (1954, 5), "large": (125, None), "pairs": (63, None)}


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
    peers = {"usual_loop": "usual loop", "loop": "tuned loop", "beam": "stock Beam", "plain": "2-process loop"}
    heading("Convert", "workload", "shardwright", "its memory", *peers.values())
    out, found = folder / "out", {}
    for workload in only or CONVERTS:

        def commands(scale, workload=workload):
            source = warmed(folder, workload, scale)
            names = ["loop"]
            if source.suffix == ".h5":
                names += ["usual_loop", "beam"]
            own = {"plain": script("plain_loop.py", source, out, 2), "ours": ours(source, out)}
            return {name: script("write_peers.py", name, source, out) for name in names} | own

        runs = found[workload] = timed(commands, ROUNDS, out)
        against = (ratios(runs[peer], runs["ours"]) if peer in runs else "" for peer in peers)
        row(workload, runs["ours"], f"{runs['ours'].whole.peak:.0f} MB", *against)
    print()
    if {"csv", "parquet"} <= found.keys():
        slower = verdict(found["csv"]["ours"].whole.seconds / found["parquet"]["ours"].whole.seconds, 1.5, at_most=True)
        print(f"- csv takes {slower} the time of parquet.")


def convert_against_release(folder, *only):
    """$RELEASE_PYTHON is that of an environment in which the release is installed."""
    heading(
        "Convert, against the release", "workload", "ours", "memory", "release", "ratio", "copy", "against the copy"
    )
    out = folder / "out"
    for workload in only or CONVERTS:

        def commands(scale, workload=workload):
            source = warmed(folder, workload, scale)
            own, copy = ours(source, out), script("write_peers.py", "copy", source, out)
            return {"ours": own, "release": [os.environ["RELEASE_PYTHON"], *own[1:]], "copy": copy}

        own, release, copy = timed(commands, ROUNDS, out).values()
        slower = verdict(own.net / copy.net, 1.2, at_most=True) if workload in workloads.SHAPES else ""
        row(workload, own, f"{own.whole.peak:.0f} MB", release, ratios(release, own), f"{copy.net:.2f} s", slower)


def start(folder):
    out, small = folder / "out", warmed(folder, "small", 1)
    commands = {"help": [*SHARDWRIGHT, "--help"], "tiny": ours(warmed(folder, "table", 0), out)}
    runs = in_turn(commands, 7, out)
    runs |= in_turn({"plain": ours(small, out), "shuffled": ours(small, out, "--shuffle")}, ROUNDS, out)
    slower = verdict(runs["shuffled"].seconds / runs["plain"].seconds, 2.5, at_most=True)
    print(f"\n- `--help` takes {runs['help'].seconds:.2f} s.")
    print(f"- Converting 100 rows takes {runs['tiny'].seconds:.2f} s (goal 1.2 s).")
    print(f"- small with `--shuffle`: {runs['shuffled']}, or {slower} the time without.")


def long_table(folder):
    out = folder / "out"

    def commands(scale):
        source = warmed(folder, "table", 10 * scale)
        return {"plain": script("plain_loop.py", source, out, 2), "ours": ours(source, out)}

    runs = timed(commands, ROUNDS, out)
    faster = verdict(runs["plain"].net / runs["ours"].net, 2.5)
    own = f"{runs['ours']} and {runs['ours'].whole.peak:.0f} MB"
    print(f"\n- 10M table rows in HDF5: {own}; the 2-process loop {runs['plain']}: {faster} net.")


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
        row(titles[workload], runs[1], runs[2], f"{runs[2].whole.peak:.0f} MB", verdict(runs[1].net / runs[2].net, 1.7))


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
            row(
                workload,
                job,
                own,
                f"{own.whole.peak:.0f} MB",
                f"{copy:.2f} s",
                verdict(own.net / copy, 1.2, at_most=True),
            )


def pack(folder):
    import shardwright as sw

    lengths = np.random.default_rng(0).lognormal(5.5, 1.2, 20_000).astype(int) + 1
    source = sw.Records({"tokens": np.ones(length, np.int32)} for length in lengths).pack("tokens", 2048)
    rows = sw.convert(source, folder / "packed", overwrite=True, quiet=True).records
    print(f"\n- `pack`: {lengths.sum() / rows / 2048:.1%} real tokens (goal 98%).")


def read(folder, *only):
    heading("Read", "workload", "reader", "epoch", "first batch", "process", "classes", "ours against it", "by process")
    for workload in only or READS:
        count, goal = READS[workload]
        dataset = converted(folder, workload)
        goals = {"shardwright": None, "tuned": 1.0} | ({"tutorial": goal} if goal else {})
        readers = [*goals, *CHOICES]
        commands = {peer: script("read_peers.py", peer, workload, dataset, count) for peer in readers}
        runs = in_turn(commands, ROUNDS, patience=22, by=lambda r: r.said["seconds"])
        own = runs["shardwright"]
        for peer, found in runs.items():
            times = (f"{found.said[key]:.1f} s" for key in ("seconds", "first"))
            ratios = ["", ""]
            if peer in CHOICES:
                ratios[0] = verdict(found.said["seconds"] / own.said["seconds"], 1.25, at_most=True) + " as long"
            elif goals[peer]:
                epoch = verdict(found.said["seconds"] / own.said["seconds"], goals[peer])
                ratios = [epoch, f"{found.seconds / own.seconds:.2f}x"]
            row(workload, peer, *times, found, f"{found.said['classes']:.1f}" if goal else "", *ratios)


def validate(folder):
    """Reading is what two threads take to read the shards into memory, and to do nothing with them."""
    heading("Validate", "workload", "from", "shardwright", "memory", "reading", "our time against that, net")
    for workload in ("table", "small", "large"):
        dataset, tiny = converted(folder, workload), folder / "out"
        run(ours(workloads.source(folder, workload, 0), tiny), tiny)
        start_up = in_turn({"ours": [*SHARDWRIGHT, "validate", tiny]}, ROUNDS)["ours"].seconds
        commands = {
            "ours": [*SHARDWRIGHT, "validate", dataset],
            "read": script("write_peers.py", "read", dataset, tiny),
        }
        for place, prepare in {"the disk": evict, "the page cache": warm}.items():
            runs = in_turn(commands, ROUNDS, before=functools.partial(prepare, dataset))
            own, reading = Timing(runs["ours"], start_up), runs["read"].said["seconds"]
            slower = verdict(own.net / reading, 2, at_most=True)
            row(workload, place, own, f"{own.whole.peak:.0f} MB", f"{reading:.2f} s", slower)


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
            run(script("read_peers.py", peer, workload, path, READS[workload][0] // 2)).said["seconds"]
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
    "convert": convert,
    "convert_against_release": convert_against_release,
    "width": width,
    "start": start,
    "long_table": long_table,
    "workers": workers,
    "functions": functions,
    "reshard": reshard,
    "pack": pack,
    "detection": detection.detection,
    "read": read,
    "photos": photos.photos,
    "fitted": fitted.fitted,
    "batches": lambda folder, *only: loaders.batches(folder, converted, *only),
    "read_against_release": lambda folder, *only: loaders.against_release(folder, converted, *only),
    "accelerators": loaders.accelerators,
    "windows": windows.section,
    "order": order.section,
    "versions": versions.section,
    "look_ups": lambda folder: loaders.look_ups(folder, converted),
    "validate": validate,
    "tfds": tfds,
}

if __name__ == "__main__":
    for package in ("shardwright", "converters", "pipelines", "readers"):  # As pip does when it installs.
        compileall.compile_dir(HERE.parent / package, quiet=1)
    for section in sys.argv[2:] or SECTIONS:
        name, *only = section.split(":")
        SECTIONS[name](Path(sys.argv[1]).absolute(), *only)
