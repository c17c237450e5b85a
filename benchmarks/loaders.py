"""The tables for reading without TensorFlow. The peers have an environment of their own, at $PEERS_PYTHON."""

import functools
import os

import numpy as np
import workloads
from measure import HERE, heading, in_turn, row, run, script, size, verdict, warm

ROUNDS = 3
PEERS = {"litdata": "litdata", "lance": "Lance", "datasets": "`datasets`", "grain": "Grain"}
GOALS = {"table": 10, "small": 3, "large": 1, "pairs": 1.5}  # How many times faster than the best peer ours must be.
RELEASE_GOALS = {"table": 4, "small": 2.5, "large": 3}
# MLPerf Storage's settings: a record's bytes, the batch, and the records a second that one H100 takes.
MODELS = {"ResNet-50": (114_660, 400, 1786), "CosmoFlow": (2_828_486, 1, 286), "3D U-Net": (146_600_628, 7, 21.7)}
MODEL_BYTES = 2_100_000_000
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
        goal, rival = GOALS[workload], max(theirs, key=theirs.get)
        rate, _ = _best(own)
        row(
            workload,
            f"{rate:,.0f} ({own.peak:.0f} MB)",
            *(f"{found:,.0f} ({setting})" for found, setting in theirs.values()),
            f"{PEERS[rival]}: {verdict(rate / theirs[rival][0], goal)}",
        )


def against_release(folder, converted, *only):
    """$RELEASE_PYTHON is that of an environment in which the release is installed. Both read the same shards."""
    heading("`numpy()` against the release", "workload", "records a second", "release", "ours against", "GB/s", "limit")
    for workload in only or RELEASE_GOALS:
        path = converted(folder, workload)
        command = script("loader_peers.py", "read", "shardwright", workload, path)
        found = in_turn({"ours": command, "release": [os.environ["RELEASE_PYTHON"], *command[1:]]}, ROUNDS, by=_best)
        rates = {name: _best(each)[0] for name, each in found.items()}
        row(
            workload,
            *(f"{rates[name]:,.0f} ({each.peak:.0f} MB)" for name, each in found.items()),
            verdict(rates["ours"] / rates["release"], RELEASE_GOALS[workload]),
            *_against_limit(rates["ours"] * size(path) / workloads.ROWS[workload], path),
        )


def _against_limit(rate, path):
    """Our gigabytes a second, and those of only reading the shards into memory."""
    limit = in_turn({"limit": script("loader_peers.py", "limits", path)}, ROUNDS)["limit"].said["bytes"]
    return f"{rate / 1e9:.1f}", f"{limit / 1e9:.1f} ({rate / limit:.0%})"


def _write_noise(record_bytes, out):
    import shardwright as sw

    rng = np.random.default_rng(0)
    arrays = (np.frombuffer(rng.bytes(record_bytes), np.uint8) for _ in range(MODEL_BYTES // record_bytes))
    sw.convert(sw.Records({"x": array, "label": number} for number, array in enumerate(arrays)), out, quiet=True)


def accelerators(folder, *only):
    heading("H100s fed from the page cache", "model", "record", "records a second", "H100s", "GB/s", "limit")
    for model in only or MODELS:
        record_bytes, batch_size, appetite = MODELS[model]
        path = workloads.made(folder / f"dataset-of-{record_bytes}", functools.partial(_write_noise, record_bytes))
        warm(path)
        command = script("loader_peers.py", "feed", path, batch_size)
        found = in_turn({"ours": command}, ROUNDS, by=_best)["ours"]
        rate = found.said["records"]
        row(
            model,
            f"{record_bytes / 1e6:.3g} MB",
            f"{rate:,.0f} ({found.peak:,.0f} MB)",
            verdict(rate / appetite, 1),
            *_against_limit(rate * record_bytes, path),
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
