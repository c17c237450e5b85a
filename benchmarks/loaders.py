"""The tables for reading without TensorFlow. The peers have an environment of their own, at $PEERS_PYTHON."""

import functools
import os

import numpy as np
import workloads
from measure import HERE, heading, in_turn, row, run, script, size, warm

ROUNDS, OWN_ROUNDS = 3, 5  # An epoch of ours is so short that it varies most.
PEERS = {"litdata": "litdata", "lance": "Lance", "datasets": "`datasets`", "grain": "Grain"}
ARRAYS = ("table", "small", "large")
# MLPerf Storage's settings: a record's bytes, the batch, and the records a second that one H100 takes.
MODELS = {"ResNet-50": (114_660, 400, 1786), "CosmoFlow": (2_828_486, 1, 286), "3D U-Net": (146_600_628, 7, 21.7)}
MODEL_BYTES = 2_100_000_000
TOKENS = 2048


def _peer_rate(folder, peer, workload):
    """Its best rate, and the setting that gave it."""
    command, source = [os.environ["PEERS_PYTHON"], HERE / "loader_peers.py"], workloads.source(folder, workload)
    path = workloads.made(
        folder / f"{peer}-{workload}", lambda out: run([*command, "write", peer, workload, source, out])
    )
    warm(path)
    return max((rate, setting) for setting, rate in run([*command, "read", peer, workload, path]).said.items())


def _rates(found):
    return f"{found.said['first']:,.0f}; {found.said['later']:,.0f} ({found.peak:.0f} MB)"


def batches(folder, converted, *only):
    """`converted(folder, workload)` gives our dataset of a workload, in the page cache.

    $RELEASE_PYTHON is that of an environment in which the release is installed. It reads the same shards.
    """
    columns = "workload", "`numpy()`", "0.1", *PEERS.values(), "against 0.1", "against the best", "GB/s", "limit"
    heading("Batches without TensorFlow, in records a second: the first epoch; later", *columns)
    for workload in only or (*ARRAYS, "pairs"):
        path = converted(folder, workload)
        command = script("loader_peers.py", "read", "shardwright", workload, path)
        commands = {"ours": command, "release": [os.environ["RELEASE_PYTHON"], *command[1:]]}
        own, release = in_turn(commands, OWN_ROUNDS, by=lambda found: found.said["first"]).values()
        first, later = own.said["first"], own.said["later"]
        speeds = _against_limit(later * size(path) / workloads.ROWS[workload], path) if workload in ARRAYS else ("", "")
        theirs = [_peer_rate(folder, peer, workload) for peer in PEERS]
        best, _ = max(theirs)
        row(
            workload,
            _rates(own),
            _rates(release),
            *(f"{rate:,.0f} ({setting})" for rate, setting in theirs),
            f"{first / release.said['first']:.2f}x; {later / release.said['later']:.2f}x",
            f"{first / best:.2f}x; {later / best:.2f}x",
            *speeds,
        )


def _against_limit(rate, path):
    """Our gigabytes a second, and those of only reading the shards into memory."""
    limit = size(path) / in_turn({"limit": script("loader_peers.py", "limit", path)}, ROUNDS)["limit"].said["seconds"]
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
        found = in_turn({"ours": command}, ROUNDS, by=lambda found: found.said["records"])["ours"]
        rate = found.said["records"]
        row(
            model,
            f"{record_bytes / 1e6:.3g} MB",
            f"{rate:,.0f} ({found.peak:,.0f} MB)",
            f"{rate / appetite:.1f}",
            *_against_limit(rate * record_bytes, path),
        )


def _write_tokens(out):
    import shardwright as sw

    rng = np.random.default_rng(0)
    records = ({"tokens": rng.integers(0, 50_000, TOKENS - number % 2, np.int32)} for number in range(2000))
    sw.convert(sw.Records(records), out, quiet=True)


def look_ups(folder, converted):
    heading("Look-ups, in microseconds a record", "workload", "`sw.open(...)[i]`", "256 at once")
    datasets = {"table": converted(folder, "table"), "tokens": workloads.made(folder / "dataset-tokens", _write_tokens)}
    commands = {name: script("loader_peers.py", "look_up", path) for name, path in datasets.items()}
    for name, found in in_turn(commands, ROUNDS, by=lambda found: found.said["single"]).items():
        row(name, f"{found.said['single']:.0f}", f"{found.said['batched']:.0f}")
