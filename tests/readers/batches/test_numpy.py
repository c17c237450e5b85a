"""`Reader.numpy()` gives the batches of `dataset()`, without TensorFlow."""

import gc
import glob
import itertools
import os
import tempfile
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shardwright as sw
from shardwright import storage
from support import batches, convert, flip_bit, image_bytes, noise, numbered, python, wait_until
from support.reading import DTYPES, SHAPES, assert_same_batches, first, random_records


def assert_equals_the_graph(reader, count=1000, **options):
    count = min(count, 2 * reader.steps + 1)
    assert_same_batches(first(reader.numpy(**options), count), batches(reader.dataset(**options), count))


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(DTYPES), st.sampled_from(SHAPES), st.booleans()), min_size=2, max_size=6),
    st.booleans(),
    st.booleans(),
)
def test_every_type_of_feature_comes_as_from_the_graph(types, training, with_pad_values):
    path = tempfile.mkdtemp(dir=".")
    convert(sw.Records(random_records(types, 11)), path, shards=2)
    schema = sw.open(path).schema
    pad_value = {name: "-\0" if feature.dtype in ("text", "bytes") else 1 for name, feature in schema.items()}
    reader = sw.Reader(path, batch_size=4, training=training, pad_value=pad_value if with_pad_values else None)
    assert_equals_the_graph(reader)


@pytest.mark.parametrize(
    "options",
    [
        {"training": False, "inputs": "f0", "targets": "f1"},
        {"training": False, "inputs": ["f0", "f2__length", "_mask"], "targets": ("f2", "f3"), "element_weights": True},
        {"training": False, "inputs": "f0", "targets": "f3", "pad": True},
        {"training": False, "inputs": ("f0", "f3__present"), "pad_to": {"f2": 9}},
        {"training": True, "inputs": "f0", "targets": ["f2"], "element_weights": True, "pad_value": {"f2": -1}},
        {"training": True, "target": "tpu", "pad_to": {"f2": 9}},
    ],
    ids=str,
)
def test_forms_weights_and_widening_are_the_graph_s(options):
    types = [("float16", (2, 3), False), ("uint16", (), False), ("int16", (None,), False), ("float32", (), True)]
    convert(sw.Records(random_records(types, 11)))
    assert_equals_the_graph(sw.Reader("out", batch_size=4, **options), worker=(1, 2))


def photo(height, width, seed):
    return Image.fromarray(noise(height, width, 3, seed=seed))


def test_pixels_are_the_graph_s():
    def record(i):
        return {
            "jpeg": image_bytes(photo(24, 17, i), "JPEG", subsampling=i % 3, progressive=i % 2 == 0),
            "grey": image_bytes(photo(9, 9, i).convert("L"), "JPEG"),
            "mixed": image_bytes(photo(8, 8, i).convert("L" if i % 2 else "RGB"), "JPEG" if i < 3 else "PNG"),
            "deep": image_bytes(noise(5, 4, seed=i, dtype=np.uint16)),
            "sized": None if i == 2 else image_bytes(photo(6 + i, 12 - i, i), "JPEG"),
        }

    convert(sw.Records(map(record, range(5)), images=list(record(0))))
    assert all(feature.encoding == "image" for feature in sw.open("out").schema.values())
    assert_equals_the_graph(sw.Reader("out", batch_size=2, training=False, pad_to={"sized": 13}))
    with pytest.raises(sw.UsageError, match=r"'sized' has the shape \[\?, \?, 3\].*crop it in map="):
        sw.Reader("out", batch_size=2, training=False).numpy()


# By name: the records, the bytes of each, and the options of the conversion.
DATASETS = {
    "three": (3, 0, {}),
    "runs": (3001, 0, {"shards": 3}),
    "gzip": (203, 0, {"shards": 5, "compression": "gzip"}),
    "long gzip": (150, 60_000, {"shards": 1, "compression": "gzip"}),
    "large": (21, 70_000, {"shards": 2}),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    for name, (count, size, options) in DATASETS.items():
        records = ({"id": i, "class": int(i % 5 == 0), "filler": bytes(size)} for i in range(count))
        convert(sw.Records(records), folder / name, **options)
    return folder


@settings(max_examples=20)
@given(
    name=st.sampled_from(list(DATASETS)),
    split=st.sampled_from(["train", "train[60%:]+train[:70%]"]),
    training=st.booleans(),
    held_share=st.floats(0.1, 1.5),
    workers=st.sampled_from([1, 2, 4]),
    width=st.sampled_from([1, 6, 32]),
    start_step=st.integers(0, 3) | st.integers(0, 10**12),
    stride=st.integers(1, 3),
)
def test_the_records_are_the_specified_ones(
    datasets, name, split, training, held_share, workers, width, start_step, stride
):
    count, size, _ = DATASETS[name]
    options = {"batch_size": workers * width, "shuffle_memory": int(held_share * count * (size + 125))}
    reader = sw.Reader(datasets / name, split, training=training, pad=True, features=["id"], **options)
    worker = (workers - 1, workers)
    steps = min(reader.steps + 2, 150) if training else max(0, reader.steps - start_step)
    stored = sw.open(datasets / name, split).column("id")
    expected = stored[reader._plan.order(*worker).records(start_step, steps)][::stride]
    found = (batch for _, batch in reader._arrays(worker, None)(start_step, 0, stride))
    assert [batch["id"].tolist() for batch in first(found, len(expected) + (not training))] == expected.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["runs", "gzip", "large"])
@pytest.mark.parametrize("kind", ["subset", "evaluated subset", "balance", "mix"])
def test_subsets_balance_and_mixes_are_the_graph_s(datasets, name, kind):
    indices = np.random.default_rng(0).integers(0, DATASETS[name][0], 40)
    path, options = {
        "subset": (datasets / name, {"indices": indices}),
        "evaluated subset": (datasets / name, {"indices": indices, "training": False}),
        "balance": (datasets / name, {"balance": "class"}),
        "mix": ({datasets / name: 0.7, datasets / "three": 0.3}, {}),
    }[kind]
    reader = sw.Reader(path, **{"batch_size": 16, "training": True, "features": ["id"], **options})
    assert_equals_the_graph(reader, 30, worker=(1, 2), start_step=1)


def test_tensorflow_is_not_needed():
    convert(sw.Records([{"image": photo(8, 8, i), "tags": [1] * i} for i in range(5)], images=["image"]))
    program = """
import sys
sys.modules["tensorflow"] = sys.modules["apache_beam"] = None
import shardwright as sw
reader = sw.Reader("out", batch_size=5, training=False, inputs="image", targets="tags", element_weights=True)
for x, y, weight in reader.numpy():
    print(x.shape, y.sum(), round(weight.mean(), 3))
endless = sw.Reader("out", batch_size=5, training=True).numpy()
next(endless)  # A stream that is left open does not keep the program from ending.
"""
    assert python("-c", program, timeout=120).strip() == "(5, 8, 8, 3) 10 1.0"


@pytest.mark.slow
def test_a_user_s_transforms_run_through_the_graph():
    convert(sw.Records({"image": noise(8, 8, 3, seed=i)} for i in range(5)))
    reader = sw.Reader(
        "out", batch_size=2, training=True, transforms=[lambda *call: sw.transforms.RandomCrop(4)(*call)]
    )
    assert_equals_the_graph(reader, start_step=3)
    with pytest.raises(sw.UsageError, match="map cannot follow a TensorFlow function"):
        reader.numpy(map=lambda record, rng: record)


def test_a_map_that_changes_nothing_changes_nothing():
    types = list(itertools.product(["int16", "text", "bytes", "datetime64[ms]"], SHAPES, [False, True]))
    convert(sw.Records(random_records(types, 7)))
    reader = sw.Reader("out", batch_size=3, training=False, pad_value={"f5": -1})
    assert_same_batches(list(reader.numpy(map=lambda record, rng: record)), list(reader.numpy()))


def test_map_sees_unpadded_records_and_draws_by_position():
    convert(sw.Records({"text": "é" * i, "tokens": np.arange(i + 1)} for i in range(9)))

    def shortened(record, rng):
        return {"tokens": record["tokens"][:-1], "letters": len(record["text"]), "draw": rng.random(), "word": "é\0"}

    reader = sw.Reader("out", batch_size=4, training=True)
    whole = first(reader.numpy(map=shortened), 6)
    assert all((batch["tokens__length"] == batch["letters"]).all() for batch in whole)
    assert whole[0]["tokens"].shape == (4, 9)
    assert whole[0]["word"].tolist() == ["é\0".encode()] * 4
    assert len({draw for batch in whole for draw in batch["draw"]}) == 24
    halves = [{name: array[2:] for name, array in batch.items()} for batch in whole[4:]]
    assert_same_batches(first(reader.numpy(map=shortened, worker=(1, 2), start_step=4), 2), halves)


def test_element_weights_follow_what_map_leaves_of_a_target():
    convert(sw.Records({"x": i, "y": np.ones(i + 2, np.int64)} for i in range(6)))
    reader = sw.Reader("out", batch_size=4, training=False, pad=True, inputs="x", targets="y", element_weights=True)
    weights = [weight for _, _, weight in reader.numpy(map=lambda record, rng: record | {"y": record["y"][:1]})]
    assert np.count_nonzero(weights) == 6
    assert np.mean(weights) == pytest.approx(1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda record, rng: None, "return the record as a dict, and it gave NoneType"),
        (lambda record, rng: {"new": record["tokens"]}, r"'new' as int64\[1\] for one record and as int64\[2\]"),
        (lambda record, rng: {"new": 1 if len(record["tokens"]) < 3 else 0.5}, r"int64\[\] .* float64\[\]"),
        (lambda record, rng: {str(len(record["tokens"])): 1}, "only some have 1, 2"),
        (lambda record, rng: {"tokens": np.arange(9)}, r"shape \[9\], more than its padding \(\[3\]\)"),
        (lambda record, rng: {"tokens": None}, "gave a NoneType for 'tokens'"),
        (lambda record, rng: {"rows": [[1], [1, 2]]}, "for 'rows' is no array"),
        ("flip", "map is a function"),
    ],
)
def test_a_map_that_gives_no_static_batch_is_refused(function, message):
    convert(sw.Records({"tokens": np.arange(i + 1)} for i in range(3)))
    with pytest.raises(sw.UsageError, match=message):
        list(sw.Reader("out", batch_size=2, training=False).numpy(map=function))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard, index, at: flip_bit(shard, at + 20), "record 4500: the record fails its checksum"),
        (lambda shard, index, at: flip_bit(shard, at + 1), "record 4500: the record's header is damaged"),
        (lambda shard, index, at: os.truncate(shard, at + 5), r"record 4\d\d\d: .* the shard is cut off"),
        (lambda shard, index, at: flip_bit(index, 4500 * 8 + 4), "record 4499: its index is damaged"),
        (lambda shard, index, at: os.truncate(index, 8), r"record \d+: its index has been cut short"),
    ],
    ids=["payload", "header", "cut shard", "index", "cut index"],
)
def test_damage_after_the_start_is_an_error_that_names_the_record(damage, message, training):
    numbered(5000, shards=1)
    (shard,), (index,) = glob.glob("out/*.tfrecord"), glob.glob("out/index/*")
    reader = sw.Reader("out", batch_size=1000, training=training)
    stream = reader.numpy()
    damage(shard, index, int(np.fromfile(index, "<i8")[4500]))
    with pytest.raises(sw.DataError, match=f"{shard}, (record 4500: its index is damaged|{message})"):
        first(stream, reader.steps)


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("shardwright")}


@pytest.mark.slow
def test_memory_follows_shuffle_memory_and_the_threads_end(monkeypatch):
    monkeypatch.setattr("shardwright.readers.batches.pipeline._GROUP_BYTES", 100_000)
    convert(sw.Records({"x": np.full(4000, i % 256, np.uint8)} for i in range(8000)))
    reader = sw.Reader("out", batch_size=16, training=True, shuffle_memory="3MB")
    gc.collect()
    others = our_threads()  # The relay of an earlier test runs on.
    reader.numpy()  # It loads the indexes.
    tracemalloc.start()
    try:
        assert sum(1 for _ in itertools.islice(reader.numpy(), reader.steps)) == 500
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 2e6 < peak < 9e6  # The data takes 32 MB.
    wait_until(lambda: our_threads() <= others, 30)


def test_a_lane_goes_on_in_a_compressed_shard_from_window_to_window(datasets, monkeypatch):
    opened, reader = [], storage.reader
    monkeypatch.setattr(storage, "reader", lambda url: opened.append(url) or reader(url))
    stream = sw.Reader(datasets / "long gzip", batch_size=2, lanes=1, training=True, shuffle_memory="1MB").numpy()
    monkeypatch.setattr("shardwright.readers.batches.pipeline._MOST_THREADS", 1)  # More would read into the next epoch.
    assert len({number for batch in first(stream, 30) for number in batch["id"]}) == 60
    assert len(opened) == 1


@pytest.mark.parametrize("name", ["runs", "large"])
def test_a_batch_that_is_held_is_never_overwritten_and_one_that_is_dropped_is(name, monkeypatch):
    monkeypatch.setattr("shardwright.readers.batches.pipeline._GROUP_BYTES", 1)
    size, batch_size = {"runs": (4000, 32), "large": (70_000, 2)}[name]
    convert(sw.Records({"id": i, "x": np.full(size, i, np.uint8)} for i in range(64)))
    stream, held, addresses = sw.Reader("out", batch_size=batch_size, training=True).numpy(), [], set()
    for step, batch in enumerate(itertools.islice(stream, 200)):
        addresses.add(batch["x"].ctypes.data)
        if step % 10 == 0:
            held.append((batch["id"].tolist(), batch["x"][:, ::-1000].T))
    assert all((view == ids).all() for ids, view in held)
    assert len(held) < len(addresses) < len(held) + 20


def test_a_batch_may_be_written_to():
    convert(sw.Records(random_records([("float32", shape, True) for shape in SHAPES] + [("uint8", (2,), False)], 3)))
    reader = sw.Reader("out", batch_size=3, training=False)
    assert all(array.flags.writeable for batch in reader.numpy() for array in batch.values())
