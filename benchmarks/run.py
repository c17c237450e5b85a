"""`make bench`: ours against each peer. `run.py FOLDER [SECTION[:WORKLOAD]...]`."""

import sys
from pathlib import Path

import workloads
from measure import SHARDWRIGHT, heading, in_turn, row, run, script, size, verdict, warm

ROUNDS, READ_ROUNDS = 3, 5
CONVERT_GOALS = {"table": 15, "small": 5, "large": 1.5, "csv": 10, "parquet": 10, "pairs": 1.2}
# The batches of one epoch, and the goal against the tutorial's reader.
READS = {"table": (3907, 7), "small": (1954, 5), "large": (125, None), "pairs": (63, None)}


def ours(source, out, *flags):
    if source.is_dir():
        return [*SHARDWRIGHT, "convert", "pairs", f"blur={source}/blur", f"sharp={source}/sharp", "-o", out, *flags]
    return [*SHARDWRIGHT, "convert", "hdf5" if source.suffix == ".h5" else "table", source, "-o", out, *flags]


def converted(folder, workload):
    out = folder / f"dataset-{workload}"
    run(ours(workloads.source(folder, workload), out), out)
    warm(out)
    return out


def convert(folder, *only):
    heading(
        "Convert",
        "workload",
        "shardwright",
        "usual loop",
        "tuned loop",
        "stock Beam",
        "copy and sync",
        "against the usual loop",
        "against the fastest peer",
    )
    out, notes = folder / "out", []
    for workload in only or CONVERT_GOALS:
        source = workloads.source(folder, workload)
        warm(source)
        peers = ["usual_loop", "loop", *(["beam"] if source.suffix == ".h5" else [])]
        commands = {peer: script("write_peers.py", peer, source, out) for peer in [*peers, "copy"]}
        commands |= {"shuffled": ours(source, out, "--shuffle")} if workload == "small" else {}
        runs = in_turn(commands | {"ours": ours(source, out)}, ROUNDS, out)
        ratio = min(runs[peer].seconds for peer in peers) / runs["ours"].seconds
        usual = f"{runs['usual_loop'].seconds / runs['ours'].seconds:.1f}x"
        times = [runs.get(name, "") for name in ("ours", "usual_loop", "loop", "beam")]
        row(workload, *times, f"{runs['copy'].seconds:.1f} s", usual, verdict(ratio, CONVERT_GOALS[workload]))
        if workload == "small":
            slower = verdict(runs["shuffled"].seconds / runs["ours"].seconds, 2.5, at_most=True)
            notes.append(f"- small with `--shuffle`: {runs['shuffled']}, or {slower} the time without.")
        if workload == "pairs":
            notes.append(f"- pairs: the dataset is {size(out) / size(source) - 1:.2%} larger than the files.")
    notes.append(f"- `shardwright --help`: {in_turn({'help': [*SHARDWRIGHT, '--help']}, 5)['help'].seconds:.2f} s.")
    print("", *notes, sep="\n")


def read(folder, *only):
    heading("Read", "workload", "reader", "epoch", "first batch", "process", "classes", "ours against it", "by process")
    for workload in only or READS:
        count, goal = READS[workload]
        dataset = converted(folder, workload)
        goals = {"shardwright": None, "tuned": 1.0} | ({"tutorial": goal} if goal else {})
        commands = {peer: script("read_peers.py", peer, workload, dataset, count) for peer in goals}
        runs = in_turn(commands, READ_ROUNDS, patience=22, by=lambda r: r.said["seconds"])
        own = runs["shardwright"]
        for peer, found in runs.items():
            times = (f"{found.said[key]:.1f} s" for key in ("seconds", "first"))
            ratios = ["", ""]
            if goals[peer]:
                epoch = verdict(found.said["seconds"] / own.said["seconds"], goals[peer])
                ratios = [epoch, f"{found.seconds / own.seconds:.2f}x"]
            row(workload, peer, *times, found, f"{found.said['classes']:.1f}" if goal else "", *ratios)


def validate(folder):
    heading("Validate", "workload", "shardwright", "loop", "ratio")
    for workload in ("table", "small"):
        dataset = converted(folder, workload)
        commands = {
            "ours": [*SHARDWRIGHT, "validate", dataset],
            "loop": script("write_peers.py", "validation", dataset, folder / "out"),
        }
        runs = in_turn(commands, ROUNDS)
        row(workload, runs["ours"], runs["loop"], verdict(runs["loop"].seconds / runs["ours"].seconds, 5))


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
        source = workloads.source(folder, workload, tenth=True)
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


if __name__ == "__main__":
    for section in sys.argv[2:] or ("convert", "read", "validate", "tfds"):
        name, *only = section.split(":")
        globals()[name](Path(sys.argv[1]).absolute(), *only)
