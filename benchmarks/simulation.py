"""A conversion and a Reader at 1, 10 and 100 TB, without the data: `simulation.py [TERABYTES...]`.

Real: `sw.convert` from its lock to its commit, with the planner, the Beam graph as it would be submitted, and the
gathering of all tasks' results; then `sw.Reader`, on the manifest that this wrote, up to its first batch.

Stood in for: the source, which only tells its size; the workers, whose results are written for them, all with the
statistics of one real block; and the store, which is a dict that makes up each shard and index as it is read.
"""

import functools
import json
import os
import sys
import tempfile
import threading
import time
import zlib
from collections import Counter
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
from measure import heading, row, run, script

import shardwright as sw
from shardwright.blocks.conform import Rules
from shardwright.codec import framing
from shardwright.codec.encoder import frame_block
from shardwright.storage import remote

ROOT = "simulated://bucket/dataset"
VALUE_BYTES, CLASSES = 100_000, 100
FEATURES = {
    "x": sw.Feature("uint8", (VALUE_BYTES,)),
    "label": sw.Feature("int64", classes=tuple(f"class {number}" for number in range(CLASSES))),
}
SPLITS = {"train": 0.9, "val": 0.1}
JOBS = {"plain": {}, "splits": {"splits": SPLITS}, "splits, shuffle": {"splits": SPLITS, "shuffle": True}}
LATENCY = 0.02  # Of each request that the Reader makes.
NAMES_A_LISTING = 1000
BATCH = 256
TERABYTES = (1, 10, 100)


class Store(fsspec.AbstractFileSystem):
    """A bucket that counts requests. A file is its bytes, or only their number."""

    protocol = "simulated"

    def __init__(self):
        super().__init__()
        self.files, self.requests, self._counting = {}, 0, threading.Lock()

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("simulated://")

    def count(self, requests=1):
        with self._counting:
            self.requests += requests

    def load(self, path):
        if path not in self.files:
            raise FileNotFoundError(path)
        return self.files[path]

    def info(self, path, **_):
        self.count()
        file = self.load(path)
        return {"name": path, "type": "file", "size": file if isinstance(file, int) else len(file)}

    def find(self, path, **_):
        found = [name for name in list(self.files) if name.startswith(f"{path}/")]
        self.count(1 + len(found) // NAMES_A_LISTING)
        return found

    def ls(self, path, **_):
        start = len(path) + 1
        names = {name[start:].partition("/")[0] for name in list(self.files) if name.startswith(f"{path}/")}
        self.count(1 + len(names) // NAMES_A_LISTING)
        return [{"name": f"{path}/{name}"} for name in names]

    def cat_file(self, path, start=None, end=None, **_):
        self.count()
        return self.load(path)[start:end]

    def pipe_file(self, path, value, **_):
        self.count()
        self.files[path] = value

    def put_file(self, source, path, **_):
        self.pipe_file(path, Path(source).read_bytes())

    def cp_file(self, source, path, **_):
        self.pipe_file(path, self.load(source))

    def rm_file(self, path):
        self.count()
        self.files.pop(path, None)


class WrittenStore(Store):
    """The bucket after a conversion. A shard holds one record over and over, and each shard another."""

    def __init__(self, manifest):
        super().__init__()
        top, self._frame = self._strip_protocol(ROOT), make_frame()
        self.files[f"{top}/manifest.json"] = manifest
        for shard in json.loads(manifest)["shards"]:
            self.files[f"{top}/{shard['path']}"] = shard["bytes"]
            self.files[f"{top}/{shard['index']}"] = 8 * (shard["records"] + 1)

    def count(self, requests=1):
        super().count(requests)
        time.sleep(LATENCY)

    def cat_file(self, path, start=None, end=None, **_):
        size = self.load(path)
        if not isinstance(size, int):
            return super().cat_file(path, start, end)
        self.count()
        start, end, _ = slice(start, end).indices(size)
        if path.endswith(".idx"):
            return (np.arange(start // 8, end // 8) * len(self._frame)).astype("<u8").tobytes()
        payload = bytearray(framing.unframe(self._frame))
        payload[VALUE_BYTES // 2 : VALUE_BYTES // 2 + 4] = zlib.crc32(path.encode()).to_bytes(4)
        frame, skipped = framing.frame_payloads([bytes(payload)]).data.tobytes(), start % len(self._frame)
        return (frame * (2 + (end - start) // len(frame)))[skipped : skipped + end - start]


def make_block(count):
    columns = {"x": np.ones((count, VALUE_BYTES), np.uint8), "label": np.arange(count) % CLASSES}
    return sw.Block(np.arange(count), {name: sw.Column.dense(values) for name, values in columns.items()})


def make_frame():
    return frame_block(make_block(1), Rules(FEATURES))[1].data.tobytes()


class Part:
    """What a source of files sends with a task: its rows, and where they are."""

    def __init__(self, rows):
        self.rows, self.url = rows, f"simulated://bucket/source/part-{rows.start // 10_000:06d}.h5"


class Source(sw.Source):
    kind = "simulated"

    def __init__(self, records):
        self.records = records

    def arguments(self):
        return {"records": self.records}

    def survey(self, context):
        return sw.Survey(FEATURES, self.records, self.records * VALUE_BYTES, part=Part, stamp=lambda: "")


def leave_results(stage, store):
    """Write into the store what the workers would, for all tasks of a stage."""
    from shardwright.format.measuring import measure
    from shardwright.pipelines import shuffle
    from shardwright.pipelines.sharding import SourceTask, shard_edges
    from shardwright.pipelines.write import StagedShard, WriteResult, pack_statistics
    from shardwright.tasks import dumps

    def find_places(task):
        if isinstance(task, SourceTask):
            return [place for place, _ in task.shards]
        return [task.place] if isinstance(task, shuffle.GatherTask) else []

    settings, record_bytes = stage.function.keywords["settings"], len(make_frame())
    shards = Counter(place.split for task in stage.tasks for place in find_places(task))
    sizes = {split: np.diff(shard_edges(settings.counts[split], count)).tolist() for split, count in shards.items()}
    block = make_block(CLASSES)
    measured = {split: pack_statistics(measure(FEATURES, block, count)) for split, count in enumerate(settings.counts)}
    for number, task in enumerate(stage.tasks):
        result = WriteResult(measured if isinstance(task, SourceTask | shuffle.ScatterTask) else {})
        for place in find_places(task):
            records = sizes[place.split][place.number]
            result.shards.append(StagedShard(place, records, records * record_bytes, zlib.crc32(place.name.encode())))
            result.files |= {place.name: records * record_bytes, f"{place.name}.idx": 8 * (records + 1)}
        if isinstance(task, shuffle.ScatterTask | shuffle.RegroupTask):
            result.files |= {task.spill.name: 0, f"{task.spill.name}.idx": 0}
        store.files.update({store._strip_protocol(settings.url(name)): size for name, size in result.files.items()})
        store.files[store._strip_protocol(stage.checkpoints.url(number))] = dumps(result)


def drive(records, job, manifest):
    """Convert, and keep the manifest in a file."""
    import apache_beam as beam
    from apache_beam.runners.runner import PipelineResult, PipelineState

    from shardwright.pipelines.execution.runner import Runner

    store, stages, graphs, run_stages = Store(), [], [], Runner.run

    def note_stages(runner, *given):
        stages[:] = given
        return run_stages(runner, *given)

    def submit(pipeline, *_):
        graphs.append(len(pipeline.to_runner_api().SerializeToString()))
        for stage in stages:
            leave_results(stage, store)
        return mock.Mock(PipelineResult, state=PipelineState.DONE)

    with (
        mock.patch.object(remote, "filesystem", lambda url: store),
        mock.patch.object(Runner, "run", note_stages),
        mock.patch.object(beam.Pipeline, "run", submit),
    ):
        done = sw.convert(Source(int(records)), ROOT, beam_options=["--runner=DirectRunner"], quiet=True, **JOBS[job])
    Path(manifest).write_bytes(store.files[store._strip_protocol(f"{ROOT}/manifest.json")])
    return {"shards": sum(done.shards.values()), "graph": sum(graphs), "requests": store.requests}


def train(method, manifest):
    """The seconds from making a Reader to its first batch. Imports are not on the clock."""
    if method == "dataset":
        import tensorflow  # noqa: F401
    store, reader = WrittenStore(Path(manifest).read_bytes()), functools.partial(sw.Reader, ROOT, "train")
    with mock.patch.object(remote, "filesystem", lambda url: store):
        started = time.perf_counter()
        batch = next(iter(getattr(reader(batch_size=BATCH, training=True), method)()))
        seconds = time.perf_counter() - started
        assert batch["x"].shape == (BATCH, VALUE_BYTES)
        return {"seconds": seconds, "requests": store.requests}


def simulate(terabytes=TERABYTES):
    heading(
        "Simulated, with records of 100 kB",
        *("size", "job", "shards", "driver's time and memory", "graph", "driver's requests"),
        *("first batch of `numpy()`", "of `dataset()`"),
    )
    for size in terabytes:
        for job in JOBS:
            with tempfile.TemporaryDirectory() as folder:
                manifest, starts = Path(folder, "manifest.json"), []
                driver = run(script("simulation.py", "drive", round(size * 1e12 / VALUE_BYTES), job, manifest))
                for method in ("numpy", "dataset"):
                    with mock.patch.dict(os.environ, SHARDWRIGHT_CACHE=f"{folder}/{method}"):
                        starts.append(run(script("simulation.py", "train", method, manifest)).said)
            row(
                *(f"{size:g} TB", job, f"{driver.said['shards']:,}", driver),
                *(f"{driver.said['graph'] / 1e6:.1f} MB", f"{driver.said['requests']:,}"),
                *(f"{start['seconds']:.1f} s, {start['requests']:,} requests" for start in starts),
            )


if __name__ == "__main__":
    if step := {"drive": drive, "train": train}.get(next(iter(sys.argv[1:]), None)):
        print(json.dumps(step(*sys.argv[2:])), flush=True)
        os._exit(0)  # A Reader's threads are still fetching ahead.
    simulate(list(map(float, sys.argv[1:])) or TERABYTES)
