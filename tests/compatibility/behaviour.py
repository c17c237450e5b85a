"""What users' runs depend on, as functions of the public API: shards' bytes, splits, shuffles and batches.

`python behaviour.py` pins each new case in behaviour.json, before the release that brings it. A pin never changes.
The inputs come from a hash and from uncompressed files, so that no library's version has a say in them.
"""

import base64
import hashlib
import json
import os
import struct
import tempfile
import zlib
from functools import partial
from itertools import islice
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet

import shardwright as sw

GREY_JPEG = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDABALDA4MChAODQ4SERATGCgaGBYWGDEjJR0oOjM9PDkzODdASFxOQERXRTc4UG1RV19iZ2hnPk1xeX"
    "BkeFxlZ2P/wAALCAAIAAgBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAABf/EABgQAAIDAAAAAAAAAAAAAAAAAAADBmKh/9oACAEBAAA/ADlRumH/"
    "2Q=="
)


def noise(*shape, seed=0):
    data = hashlib.shake_128(str(seed).encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape)


def png(pixels):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = pixels.shape
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    stored = b"\x78\x01\x01" + struct.pack("<HH", len(rows), len(rows) ^ 0xFFFF) + rows
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    body = chunk(b"IHDR", header) + chunk(b"IDAT", stored + struct.pack(">I", zlib.adler32(rows)))
    return b"\x89PNG\r\n\x1a\n" + body + chunk(b"IEND", b"")


def put(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def fingerprint(data):
    return hashlib.sha256(data).hexdigest()[:16]


def summary(numbers):
    """Enough of a long sequence to see what moved, and a hash of all of it."""
    numbers = np.asarray(numbers, "<i8").ravel()
    return f"{len(numbers)} values from {numbers[:8].tolist()}, hash {fingerprint(numbers.tobytes())}"


def hdf5_arrays():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("image", data=noise(60, 8, 8, 3), chunks=(30, 8, 8, 3), compression="gzip")
        file["label"] = np.arange(60, dtype=">i2") % 3
        file["score"] = np.arange(60) / 7
        file["name"] = [f"né{i}" for i in range(60)]
        file["table"] = np.array([(i, i / 2) for i in range(60)], [("n", "u8"), ("x", "f4")])
        ragged = file.create_dataset("ragged", (60,), h5py.vlen_dtype(np.int32))
        for i in range(60):
            ragged[i] = np.arange(i % 4)
    return sw.HDF5("a.h5")


def hdf5_groups():
    with h5py.File("a.h5", "w") as file:
        for i in range(12):
            file[f"cases/{i}/scan"] = noise(2 + i % 3, 4, 5, seed=i)
            file[f"cases/{i}"].attrs["age"] = 30 + i
    return sw.HDF5("a.h5", per_group="cases/*")


def pairs():
    for i in range(12):
        put(f"photos/{i}.png", png(noise(6, 4 + i % 2, 3, seed=i)))
        put(f"masks/{i}.png", png(noise(6, 4 + i % 2, 1, seed=i) % 3))
    return sw.ImagePairs({"image": "photos", "mask": "masks"}, mask=["mask"])


def image_folder(**options):
    for i in range(15):
        put(f"pets/{('cat', 'dog', 'eel')[i % 3]}/{i}.png", png(noise(8, 8, 3, seed=i)))
    put("pets/cat/grey.jpg", GREY_JPEG)
    return sw.ImageFolder("pets", **options)


def labelled_images():
    for i in range(9):
        put(f"photos/{i}.png", png(noise(4, 4, 1, seed=i)))
    put("labels.csv", "file,label\n" + "".join(f"{i}.png,kind{i % 4}\n" for i in range(9)))
    return sw.ImageFolder("photos", labels="labels.csv")


def csv_table():
    def row(i):
        gap = "" if i % 5 == 0 else i
        return f'{i},{i / 8},{i / 7},00{i},"a, b{i}",{gap},2024-01-{i % 28 + 1:02d},{i % 2 == 0},k{i % 3}\n'

    rows = map(row, range(50))
    return sw.Table(put("a.csv", "id,narrow,wide,code,text,gap,day,flag,kind\n" + "".join(rows)), label="kind")


def jsonl_table():
    rows = ({"id": i, "tokens": list(range(i % 4)), "box": {"x": i / 2, "note": f"n{i}"}} for i in range(50))
    return sw.Table(put("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows)))


def parquet_table():
    columns = {
        "id": pa.array(range(50), pa.uint16()),
        "grid": [[[i, 1.5], [2.5, 3.5]] for i in range(50)],
        "gap": [None if i % 3 else f"t{i}" for i in range(50)],
        "when": pa.array(range(50), pa.timestamp("ms")),
    }
    pyarrow.parquet.write_table(pa.table(columns), "a.parquet")
    return sw.Table("a.parquet")


def numpy_table():
    np.savez("a.npz", x=noise(40, 3, 2).astype(np.float16), y=np.arange(40) % 4)
    return sw.Table("a.npz")


def caffe_lmdb():
    with lmdb.open("db", map_size=1 << 22) as environment, environment.begin(write=True) as transaction:
        for i in range(20):
            datum = b"\x08\x03\x10\x04\x18\x05\x22\x3c" + noise(3, 4, 5, seed=i).tobytes() + bytes([0x28, i % 5])
            transaction.put(b"%08d" % i, datum)
    return sw.LMDB("db", channel_order="bgr")


def dicts():
    def record(i):
        meta = {"score": np.float32(i / 3), "note": None if i % 2 else "é" * i}
        return {"id": i, "clicks": list(range(i % 5)), "grid": noise(i % 3, 2 + i % 2), "meta": meta}

    return sw.Records([record(i) for i in range(40)])


def stored(make_source):
    """The schema, the statistics' exact counts, and the bytes of every shard and index."""
    sw.convert(make_source(), "out", shards=2, splits="train=0.75,val=0.25", quiet=True)
    manifest = json.loads(Path("out/manifest.json").read_text())
    paths = [shard[key] for shard in manifest["shards"] for key in ("path", "index")]
    counts = {name: [found["records"], found["missing"]] for name, found in manifest["statistics"]["train"].items()}
    return {
        "schema": {name: json.dumps(entry) for name, entry in manifest["schema"]["features"].items()},
        "counts": json.dumps(counts),
        "files": {path: fingerprint(Path("out", path).read_bytes()) for path in paths},
    }


def members(count=500, **options):
    """The ids of each split, in stored order."""
    options.setdefault("split_by", "none")
    records = [{"id": i, "label": i * i % 5, "patient": f"p{i % 37}"} for i in range(count)]
    result = sw.convert(sw.Records(records), "out", quiet=True, **options)
    return {split: summary([record["id"] for record in sw.open("out", split)]) for split in result.splits}


def order(*, count=1000, filler=0, compression=None, workers=1, start_step=0, steps=70, **options):
    """The ids that each worker reads. 70 steps of 32 cross the end of two epochs."""
    records = ({"id": i, "filler": bytes(filler)} for i in range(count))
    sw.convert(sw.Records(records), "out", shards=5, compression=compression, quiet=True)
    reader = sw.Reader("out", **{"batch_size": 32, "training": True, "seed": 3, "features": ["id"], **options})
    datasets = [reader.dataset(worker=(index, workers), start_step=start_step) for index in range(workers)]
    return [summary([batch["id"] for batch in data.take(steps).as_numpy_iterator()]) for data in datasets]


def chosen(datasets="a", split="train", **options):
    """The ids that the second of two workers reads from a part of one dataset, or from a mix."""
    for name, ids in (("a", range(1500)), ("b", range(2000, 2400))):
        records = [{"id": i, "label": i * i % 7} for i in ids]
        sw.convert(sw.Records(records), name, shards=3, splits="train=0.8,val=0.2", quiet=True)
    reader = sw.Reader(datasets, split, batch_size=32, training=True, seed=3, shuffle_memory="40kB", **options)
    return summary([batch["id"] for batch in islice(reader.numpy(worker=(1, 2)), 120)])


def draws(name, **options):
    """The pixels that random transforms give, and the seeds that a user's function gets."""
    records = [{"image": noise(12, 10, 3, seed=i), "mask": noise(12, 10, seed=i) % 4} for i in range(20)]
    sw.convert(sw.Records(records), "out", quiet=True)
    transforms = {
        "crop": [sw.transforms.RandomCrop(6)],
        "flip": [sw.transforms.RandomFlip(vertical=True)],
        "chain": [sw.transforms.RandomCrop((8, 7)), sw.transforms.RandomFlip(), sw.transforms.ChannelsFirst()],
        "resized": [sw.transforms.RandomResizedCrop(5, method="nearest")],
        "function": [sw.transforms.CenterCrop(4), lambda record, seed: record | {"seed": seed}],
    }[name]
    reader = sw.Reader("out", batch_size=8, training=True, seed=5, transforms=transforms)
    found = list(reader.dataset(**options).take(6).as_numpy_iterator())
    return {key: summary([batch[key] for batch in found]) for key in sorted(found[0])}


THREE_WAYS = {"train": 0.7, "val": 0.2, "test": 0.1}
CASES = {
    "bytes: HDF5 arrays": partial(stored, hdf5_arrays),
    "bytes: HDF5 groups": partial(stored, hdf5_groups),
    "bytes: pairs": partial(stored, pairs),
    "bytes: image folder": partial(stored, image_folder),
    "bytes: raw images": partial(stored, partial(image_folder, encoding="raw", channels=1)),
    "bytes: labelled images": partial(stored, labelled_images),
    "bytes: CSV": partial(stored, csv_table),
    "bytes: JSON Lines": partial(stored, jsonl_table),
    "bytes: Parquet": partial(stored, parquet_table),
    "bytes: NumPy": partial(stored, numpy_table),
    "bytes: LMDB": partial(stored, caffe_lmdb),
    "bytes: dicts": partial(stored, dicts),
    "splits: seeded": partial(members, splits=THREE_WAYS),
    "splits: another seed": partial(members, splits=THREE_WAYS, seed=11),
    "splits: stratified": partial(members, splits=THREE_WAYS, stratify=True, seed=2),
    "splits: by text": partial(members, splits=THREE_WAYS, split_by="patient", seed=2),
    "splits: by number": partial(members, splits=THREE_WAYS, split_by="id"),
    "splits: ordered": partial(members, splits=THREE_WAYS, ordered=True),
    "shuffle: one shard": partial(members, shuffle=True),
    "shuffle: splits and shards": partial(members, splits=THREE_WAYS, shuffle=True, shards=3, seed=7),
    "order: one window": partial(order, count=3000, steps=200),
    "order: several windows": partial(order, count=6000, shuffle_memory="150kB", steps=400),
    "order: lone records": partial(order, shuffle_memory="20kB"),
    "order: large records": partial(order, count=90, filler=70_000, steps=7),
    "order: gzip": partial(order, compression="gzip", shuffle_memory="20kB"),
    "order: 4 workers": partial(order, count=6000, shuffle_memory="150kB", workers=4, start_step=150),
    "order: 3 workers": partial(order, count=2000, batch_size=24, workers=3, steps=100),
    "order: 2 lanes": partial(order, count=2000, lanes=2),
    "order: resumed far on": partial(order, count=6000, shuffle_memory="150kB", start_step=10**9),
    "order: batch larger than the split": partial(order, count=11, steps=4),
    "order: evaluation": partial(order, training=False, pad=True, workers=2),
    "order: a slice and a union": partial(chosen, split="train[10%:70%]+val"),
    "order: indices": partial(chosen, indices=[*range(0, 1200, 3), 6, 6]),
    "order: balanced": partial(chosen, balance="label"),
    "order: a mix": partial(chosen, {"a": 0.7, "b": 0.3}),
    "draws: resized crop": partial(draws, "resized"),
    "draws: crop": partial(draws, "crop"),
    "draws: flip": partial(draws, "flip"),
    "draws: chain, second worker, resumed": partial(draws, "chain", worker=(1, 2), start_step=3),
    "draws: function": partial(draws, "function"),
}

if __name__ == "__main__":
    pinned = Path(__file__).absolute().with_suffix(".json")
    values = json.loads(pinned.read_text())
    for title in [title for title in CASES if title not in values]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            values[title] = CASES[title]()
    pinned.write_text(json.dumps(values, indent=1) + "\n")
