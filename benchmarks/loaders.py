"""The tables for reading without TensorFlow. The peers have an environment of their own, at $PEERS_PYTHON."""

import os

import numpy as np
import workloads
from measure import HERE, heading, in_turn, row, run, script, verdict, warm

ROUNDS = 3
PEERS = {"litdata": "litdata", "lance": "Lance", "datasets": "`datasets`", "grain": "Grain"}
# How many times faster ours must be, and than which peer; None for the best.
GOALS = {"table": (3, None), "small": (1.5, None), "large": (2, "grain"), "pairs": (1.1, None)}
LOOK_UP_GOALS = {"table": 107, "tokens": 135}  # In microseconds.
TOKENS = 2048


def _best(found):
    setting = max(found.said, key=found.said.get)
    return found.said[setting], setting


def _peer_rate(folder, peer, workload):
    command, source = [os.environ["PEERS_PYTHON"], HERE / "loader_peers.py"], workloads.source(folder, workload)
    path = workloads.made(
        folder / f"{peer}-{workload}", lambda out: run([*command, "write", peer, workload, source, out])
    )
    warm(path)
    return _best(run([*command, "read", peer, workload, path]))


def batches(folder, converted, *only):
    """`converted(folder, workload)` gives our dataset of a workload, in the page cache."""
    heading("Batches without TensorFlow, in records a second", "workload", "`numpy()`", *PEERS.values(), "ours against")
    for workload in only or GOALS:
        command = script("loader_peers.py", "read", "shardwright", workload, converted(folder, workload))
        own = in_turn({"ours": command}, ROUNDS, by=_best)["ours"]
        theirs = {peer: _peer_rate(folder, peer, workload) for peer in PEERS}
        goal, rival = GOALS[workload]
        rival = rival or max(theirs, key=theirs.get)
        rate, _ = _best(own)
        row(
            workload,
            f"{rate:,.0f} ({own.peak:.0f} MB)",
            *(f"{found:,.0f} ({setting})" for found, setting in theirs.values()),
            f"{PEERS[rival]}: {verdict(rate / theirs[rival][0], goal)}",
        )


def _write_tokens(out):
    import shardwright as sw

    rng = np.random.default_rng(0)
    records = ({"tokens": rng.integers(0, 50_000, TOKENS - number % 2, np.int32)} for number in range(2000))
    sw.convert(sw.Records(records), out, quiet=True)


def look_ups(folder, converted):
    heading("Look-ups, in microseconds a record", "workload", "`sw.open(...)[i]`", "goal", "256 at once")
    datasets = {"table": converted(folder, "table"), "tokens": workloads.made(folder / "dataset-tokens", _write_tokens)}
    commands = {name: script("loader_peers.py", "look_up", path) for name, path in datasets.items()}
    for name, found in in_turn(commands, ROUNDS, by=lambda found: found.said["single"]).items():
        goal = LOOK_UP_GOALS[name]
        missed = "" if found.said["single"] <= goal else ", **missed**"
        row(name, f"{found.said['single']:.0f}", f"{goal}{missed}", f"{found.said['batched']:.0f}")
