"""Read a workload without TensorFlow, as a whole process. The last line that is printed is JSON.

    loader_peers.py write PEER WORKLOAD SOURCE OUT      store the workload in the peer's own format
    loader_peers.py read PEER WORKLOAD PATH             records a second, for each number of workers
    loader_peers.py feed DATASET BATCH                  records a second, once the first batches are out
    loader_peers.py limit DATASET                       seconds in which the machine reads the shards into memory
    loader_peers.py look_up DATASET                     microseconds for `sw.open(...)[i]`

All give the same arrays, in shuffled batches. Each peer stores the form that it reads fastest. For litdata and Grain a
record is one string of packed bytes, of which a whole batch is unpacked at once. Lance and `datasets` have flat Arrow
columns. The peers decode JPEGs with Pillow, as they do by themselves. Every batch must lie in memory of its own,
and not in a mapped file, of which nothing would have been read yet.

A peer's clock starts at its first batch, and stops after an epoch or a few seconds. Ours runs from the making of the
Reader to the end of the first epoch. Both differences favour the peers. `later` is our rate from there on.
"""

import functools
import io
import itertools
import json
import mmap
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from workloads import FLOATS, INTEGERS, SHAPES

BATCH = {"table": 256, "small": 256, "large": 64, "pairs": 32}
ROW = {name: np.dtype([("image", "u1", shape), ("label", "<i8")]) for name, shape in SHAPES.items()}
ROW["table"] = np.dtype([(name, "<f4") for name in FLOATS] + [(name, "<i8") for name in INTEGERS])
PAIR = ("blur", "sharp")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
SECONDS = 3
PART_BYTES = 32 << 20
PAIRS_A_PART = 250
SHARED_BYTES = 100_000  # From here on, a worker hands an array over faster in shared memory than by pickling.
LOOK_UPS = 2000
WARM_UP_BATCHES = 5
READ_BYTES = 1 << 20  # Few enough to stay in the processor's cache.


def parts(workload, source):
    """Slices of the source that fit in memory."""
    import h5py

    if workload == "pairs":
        count, size = len(os.listdir(source / "blur")), PAIRS_A_PART
    else:
        with h5py.File(source) as file:
            count, size = len(file["label"]), PART_BYTES // ROW[workload].itemsize
    return [slice(start, start + size) for start in range(0, count, size)]


def columns(workload, source, part):
    import h5py

    if workload == "pairs":
        return {name: [path.read_bytes() for path in sorted((source / name).iterdir())[part]] for name in PAIR}
    with h5py.File(source) as file:
        return {name: file[name][part] for name in ROW[workload].names}


def packed(workload, source, part):
    """One string for each record."""
    found = columns(workload, source, part)
    if workload == "pairs":
        for blur, sharp in zip(*found.values(), strict=True):
            yield len(blur).to_bytes(4, "little") + blur + sharp
        return
    rows = np.empty(len(found["label"]), ROW[workload])
    for name, values in found.items():
        rows[name] = values
    yield from rows.view(f"V{rows.itemsize}").tolist()


def pictures(files):
    from PIL import Image

    return np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in files])


def unpacked(workload, records):
    if workload == "pairs":
        middles = [4 + int.from_bytes(record[:4], "little") for record in records]
        return {
            "blur": pictures(record[4:middle] for record, middle in zip(records, middles, strict=True)),
            "sharp": pictures(record[middle:] for record, middle in zip(records, middles, strict=True)),
        }
    rows = np.frombuffer(bytearray().join(records), ROW[workload])
    return {name: rows[name] for name in rows.dtype.names}


def arrow_batches(workload, source):
    import pyarrow as pa

    for part in parts(workload, source):
        found = columns(workload, source, part)
        if workload in SHAPES:
            found["image"] = pa.FixedSizeListArray.from_arrays(found["image"].reshape(-1), found["image"][0].size)
        yield pa.record_batch(found)


def from_arrow(workload, table):
    if workload == "pairs":
        return {name: pictures(table[name].to_pylist()) for name in PAIR}
    table = table.combine_chunks()
    batch = {name: table[name].to_numpy() for name in table.column_names if name != "image"}
    if workload in SHAPES:
        batch["image"] = table["image"].chunk(0).flatten().to_numpy().reshape(-1, *SHAPES[workload])
    return batch


def handed_over(batch):
    import torch

    if torch.utils.data.get_worker_info() is None:
        return batch
    return {name: torch.from_numpy(array) if array.nbytes > SHARED_BYTES else array for name, array in batch.items()}


class Taken:
    """The batches of a shuffled epoch, by number, from an object that takes rows by their indexes."""

    def __init__(self, workload, take, count):
        self.workload, self.take = workload, take
        size = BATCH[workload]
        self.indexes = np.random.default_rng(0).permutation(count)[: count // size * size].reshape(-1, size)

    def __len__(self):
        return len(self.indexes)

    def __getitem__(self, number):
        return from_arrow(self.workload, self.take(np.sort(self.indexes[number]).tolist()))

    def loader(self, workers, context=None):
        from torch.utils.data import DataLoader

        options = {"num_workers": workers, "multiprocessing_context": context if workers else None}
        return DataLoader(self, batch_size=None, collate_fn=handed_over, **options)


def write_litdata(workload, source, out):
    import litdata

    function = functools.partial(packed, workload, source)
    litdata.optimize(function, parts(workload, source), str(out), chunk_bytes="64MB", num_workers=CORES)


def collated(workload, records):
    return handed_over(unpacked(workload, records))


def read_litdata(workload, path, workers):
    import litdata

    return litdata.StreamingDataLoader(
        litdata.StreamingDataset(str(path), shuffle=True),
        batch_size=BATCH[workload],
        num_workers=workers,
        collate_fn=functools.partial(collated, workload),
    )


def write_lance(workload, source, out):
    import lance

    batches = arrow_batches(workload, source)
    first = next(batches)
    lance.write_dataset(itertools.chain([first], batches), str(out), first.schema)


def read_lance(workload, path, workers):
    import lance

    dataset = lance.dataset(str(path))
    return Taken(workload, dataset.take, dataset.count_rows()).loader(workers, "spawn")  # Lance must not be forked.


def write_datasets(workload, source, out):
    import datasets
    import pyarrow as pa

    table = pa.Table.from_batches(arrow_batches(workload, source))
    datasets.Dataset(table, fingerprint=workload).save_to_disk(str(out))


def read_datasets(workload, path, workers):
    import datasets

    dataset = datasets.load_from_disk(str(path)).with_format("arrow")
    return Taken(workload, dataset.__getitem__, len(dataset)).loader(workers)


def write_grain(workload, source, out):
    from array_record.python.array_record_module import ArrayRecordWriter

    out.mkdir()
    writer = ArrayRecordWriter(str(out / "records"), "group_size:1,uncompressed")  # As Grain advises for random access.
    for part in parts(workload, source):
        for record in packed(workload, source, part):
            writer.write(record)
    writer.close()


def read_grain(workload, path, workers):
    """A negative number of workers stands for so many threads."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(str(path / "records"))).shuffle(seed=0)
    batches = records.batch(BATCH[workload], batch_fn=functools.partial(unpacked, workload))
    threads = max(0, -workers)
    stream = batches.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads))
    if workers > 0:
        return stream.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers))
    return stream


def require_own_memory(batch, path):
    """Only Linux tells what a process has mapped."""
    maps = Path("/proc/self/maps").read_text().splitlines() if sys.platform == "linux" else []
    files = [line.split()[0].split("-") for line in maps if os.path.realpath(path) in line]
    for name, values in batch.items():
        if any(int(start, 16) <= np.asarray(values).ctypes.data < int(stop, 16) for start, stop in files):
            sys.exit(f"The batch's {name!r} is a view of a file in {path}.")


def rate(batches, path):
    batches = iter(batches)
    require_own_memory(next(batches), path)
    started, records = time.perf_counter(), 0
    for batch in batches:
        records += len(next(iter(batch.values())))
        if time.perf_counter() - started > SECONDS:
            break
    return records / (time.perf_counter() - started)


def own_rates(workload, path):
    from shardwright import Reader

    started = time.perf_counter()
    reader = Reader(path, batch_size=BATCH[workload], training=True)
    batches = reader.numpy()
    steps = sum(1 for _ in itertools.islice(batches, reader.steps))
    return {"first": steps * reader.batch_size / (time.perf_counter() - started), "later": rate(batches, path)}


def write(peer, workload, source, out):
    globals()[f"write_{peer}"](workload, Path(source), Path(out))
    return {}


def read(peer, workload, path):
    if peer == "shardwright":
        return own_rates(workload, path)
    settings = {"no workers": 0, f"{CORES} processes": CORES}
    if peer == "grain":
        settings[f"{CORES} threads"] = -CORES
    batches = functools.partial(globals()[f"read_{peer}"], workload, Path(path))
    return {name: rate(batches(workers), path) for name, workers in settings.items()}


def feed(path, batch_size):
    from shardwright import Reader

    batches = Reader(path, batch_size=int(batch_size), training=True).numpy()
    return {"records": rate(itertools.islice(batches, WARM_UP_BATCHES, None), path)}


def limit(path):
    """The least that a reader without mapped files must do: one copy, with no checksum, parsing or shuffle."""

    def read_shard(shard):
        buffer = mmap.mmap(-1, READ_BYTES)  # Some processors copy slowly to memory that is out of step with its source.
        with open(shard, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    started = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(read_shard, Path(path).glob("*.tfrecord")))
    return {"seconds": time.perf_counter() - started}


def look_up(path):
    import shardwright as sw

    data = sw.open(path)
    indexes = np.random.default_rng(0).integers(0, len(data), LOOK_UPS).tolist()
    data[0]
    started = time.perf_counter()
    for index in indexes:
        data[index]
    single = time.perf_counter()
    for start in range(0, LOOK_UPS, BATCH["table"]):
        data.__getitems__(indexes[start : start + BATCH["table"]])
    return {"single": (single - started) / LOOK_UPS * 1e6, "batched": (time.perf_counter() - single) / LOOK_UPS * 1e6}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
