"""Windows that are cut as they are read, against a model in plain Python."""

import itertools
import os
import tempfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.readers import values
from shardwright.transforms import Cast, Normalize, OneHot, RandomCrop, RandomFlip, Standardize, Truncate, Vocabulary
from support import convert, flip_bit, noise
from support.reading import assert_same_batches, first

START = np.datetime64("2024-01-01T00")
OFFSETS = st.lists(st.integers(-4, 5), min_size=1, max_size=4)


def make_records(steps):
    """`steps` has, for each record, whether it starts a group, and its hours after the one before."""
    groups = itertools.accumulate(int(starts) for starts, _ in steps)
    hours = itertools.accumulate(hours for _, hours in steps)
    return [
        {"id": i, "part": f"p{group}", "time": START + hour, "word": f"w{i}", "pair": np.float32([i, -i])}
        for i, (group, hour) in enumerate(zip(groups, hours, strict=True))
    ]


def episodes(*lengths):
    return make_records([(step == 0, 1) for length in lengths for step in range(length)])


def model(records, offsets, *, by=None, every=None, edges="drop"):
    """For each anchor's id, the id of its frame at each offset, and whether that is real."""

    def follows(one, other):
        is_in_step = not every or other["time"] - one["time"] == np.timedelta64(1, "h")
        return is_in_step and (not by or one[by] == other[by])

    def walk(place, offset):
        way = 1 if offset > 0 else -1
        for _ in range(abs(offset)):
            low, high = sorted([place, place + way])
            if low < 0 or high == len(records) or not follows(records[low], records[high]):
                return records[place]["id"], False
            place += way
        return records[place]["id"], True

    windows = {one["id"]: {offset: walk(place, offset) for offset in offsets} for place, one in enumerate(records)}
    return {key: own for key, own in windows.items() if edges == "pad" or all(real for _, real in own.values())}


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def assert_as_modelled(batch, windows, window, edges):
    for row, anchor in enumerate(batch["id"].tolist()):
        pairs, words = ([windows[anchor][offset] for offset in window[name][1]] for name in ("pairs", "words"))
        assert batch["pairs"][row].tolist() == [[frame, -frame] for frame, _ in pairs]
        assert batch["words"][row].tolist() == [f"w{frame}".encode() for frame, _ in words]
        if edges == "pad":
            assert batch["pairs__present"][row].tolist() == [real for _, real in pairs]
            assert batch["words__present"][row].tolist() == [real for _, real in words]


@pytest.mark.slow
@settings(max_examples=20)
@given(
    steps=st.lists(
        st.tuples(st.sampled_from([0] * 9 + [1]), st.sampled_from([1] * 12 + [0, 2])), min_size=12, max_size=60
    ),
    offsets=st.tuples(OFFSETS, OFFSETS),
    rules=st.fixed_dictionaries(
        {"edges": st.sampled_from(["drop", "pad"])}, optional={"by": st.just("part"), "every": st.just("1h")}
    ),
    layout=st.fixed_dictionaries({"shards": st.integers(1, 3), "compression": st.sampled_from(["none", "gzip"])}),
    cuts=st.tuples(st.integers(0, 3), st.integers(4, 12)),
    step=st.integers(0, 9),
)
def test_every_way_to_read_gives_the_windows_of_the_model(steps, offsets, rules, layout, cuts, step):
    records, path = make_records(steps), os.path.join(tempfile.mkdtemp(dir="."), "out")
    convert(sw.Records(records), path, **layout)
    window = {"pairs": ("pair", offsets[0]), "words": ("word", offsets[1])}
    (start, edge), wanted = cuts, [*offsets[0], *offsets[1]]
    windows = model(records[start:edge], wanted, **rules) | model(records[edge:], wanted, **rules)

    def reader(**options):
        return sw.Reader(path, f"train[{start}:{edge}]+train[{edge}:]", batch_size=4, window=window, **rules, **options)

    if not windows:
        with pytest.raises(sw.DataError, match="has no window"):
            reader(training=True)
        return
    evaluation = reader(training=False, pad=True)
    assert (evaluation.records, evaluation.steps) == (len(windows), -(-len(windows) // 4))
    seen = joined(batch for worker in range(2) for batch in evaluation.numpy(worker=(worker, 2)))
    assert seen["id"][seen["_mask"]].tolist() == list(windows)
    assert_as_modelled(seen, windows, window, rules["edges"])

    training = reader(training=True, seed=step, shuffle_memory=50_000)
    whole = first(training.numpy(), len(windows) + step)
    seen = joined(whole[: len(windows)])
    assert Counter(seen["id"].tolist()) == dict.fromkeys(windows, 4)
    assert_as_modelled(seen, windows, window, rules["edges"])
    for workers in (1, 2, 4):
        shares = [next(training.numpy(worker=(worker, workers), start_step=step)) for worker in range(workers)]
        assert_same_batches([joined(shares)], [whole[step]])


@pytest.mark.slow
@pytest.mark.parametrize("edges", ["drop", "pad"])
def test_long_runs_of_anchors_share_their_frames(edges):
    records = episodes(700, 3, 1500, 40, 900)
    convert(sw.Records(records), shards=3)
    window = {"pairs": ("pair", [-30, -1, 0, 1, 7]), "words": ("word", [2])}
    windows = model(records, [-30, -1, 0, 1, 7, 2], by="part", edges=edges)
    reader = sw.Reader("out", batch_size=64, training=True, window=window, by="part", edges=edges)
    seen = joined(first(reader.numpy(), reader.steps))
    assert sorted(seen["id"][: reader.records]) == list(windows)
    assert_as_modelled(seen, windows, window, edges)


def write_robot(out="out", **options):
    """Every image is the same but for its first channel, which tells the frame."""
    rng, scene, records = np.random.default_rng(0), noise(12, 12, 3), []
    for one in episodes(9, 2, 13):
        image, count = scene.copy(), 1 + one["id"] % 3
        image[..., 0] = one["id"]
        force = None if one["id"] % 5 == 4 else np.float32(one["id"])
        more = {"image": image, "force": force, "tokens": np.arange(1, count + 1), "grip": one["id"] % 2}
        records.append(one | more | {"cloud": rng.random(600, np.float32)})
    kinds = {"image": sw.Feature("uint8", (12, 12, 3), kind="image", encoding="image")}
    convert(sw.Records(records), "plain", overwrite=True)
    schema = sw.Schema({**sw.open("plain").schema, **kinds})
    convert(sw.Records(records), out, schema=schema, shards=2, **options)
    return records


def read(path="out", split=None, **options):
    return sw.Reader(
        path, split, **{"batch_size": 4, "training": False, "by": "part", "shuffle_memory": "1MB", **options}
    )


def test_one_draw_serves_all_frames_and_only_those_are_decoded(monkeypatch):
    write_robot()
    window = {"image": [-1, 0], "pair": range(6)}
    steps = [RandomFlip(features="image"), RandomCrop(5, features="image")]
    images = joined(read(window=window, transforms=steps, features=["id"]).numpy())["image"]
    assert images.shape == (10, 2, 5, 5, 3)
    assert (images[:, 0, ..., 1:] == images[:, 1, ..., 1:]).all()
    assert (images[:, 0, ..., 0] + 1 == images[:, 1, ..., 0]).all()
    assert len({one.tobytes() for one in images[..., 1:]}) > 5

    decoded, decode = [], values.stored_pixels
    monkeypatch.setattr(values, "stored_pixels", lambda *arguments: decoded.append(1) or decode(*arguments))
    list(read(window=window, batch_size=5).numpy())
    assert len(decoded) == 2 * 10
    list(read(window=window, batch_size=5, inputs="pair").numpy())
    assert len(decoded) == 2 * 10


@pytest.mark.parametrize("function", [None, lambda record, rng: record])
def test_frames_are_padded_and_filled_as_records_are(function):
    write_robot()
    window = {"tokens": [-1, 0], "f": ("force", [-1, 0, 1])}
    reader = read(window=window, edges="pad", features=["force"], pad_value={"tokens": -1, "f": -9}, batch_size=24)
    batch = next(reader.numpy(map=function))
    assert batch["tokens"][[0, 2]].tolist() == [[[1, -1, -1], [1, -1, -1]], [[1, 2, -1], [1, 2, 3]]]
    assert batch["tokens__length"][[0, 2]].tolist() == [[1, 1], [2, 3]]
    assert batch["f"][[0, 3, 8]].tolist() == [[0, 0, 1], [2, 3, -9], [7, 8, 8]]
    assert batch["f__present"][[0, 3, 8]].tolist() == [[0, 1, 1], [1, 1, 0], [1, 1, 0]]
    assert (batch["force"][3:5].tolist(), batch["force__present"][3:5].tolist()) == ([3, -9], [True, False])


def test_a_repeated_frame_of_a_target_weighs_nothing():
    write_robot()
    options = {"window": {"x": ("pair", [0]), "y": ("pair", [1, 2])}, "edges": "pad", "inputs": "x", "targets": "y"}
    with pytest.raises(sw.AmbiguityError, match="weighted_metrics"):
        read(**options)
    _, y, weights = next(read(**options, element_weights=True, batch_size=24).numpy())
    assert (y[6:9, :, 0].tolist(), (weights[6:9] > 0).tolist()) == ([[7, 8], [8, 8], [8, 8]], [[1, 1], [1, 0], [0, 0]])
    assert weights.mean() == pytest.approx(1)
    assert len(next(read(**options, training=True).numpy())) == 3


def test_evaluation_leaves_out_the_windows_whose_anchor_lacks_the_target():
    write_robot()
    reader = read(window={"pair": [-1]}, inputs="pair", targets="force")
    assert (reader.records, reader.left_out) == (18, 3)  # Record 9 has no force, and no window either.


def test_map_sees_whole_windows_after_the_transforms():
    records = write_robot()
    window = {"x": ("pair", [-1, 0]), "y": ("force", [1])}
    reader = read(window=window, inputs="move", features=["id"], transforms=Standardize(features="pair"))
    moves = next(reader.numpy(map=lambda record, rng: {"move": record["x"][1] - record["x"][0]}))
    assert moves == pytest.approx(np.tile([1, -1], (4, 1)) / np.std([one["id"] for one in records]), rel=0.05)


def test_boxes_and_their_labels_follow_each_frame():
    boxes = [np.float32([[1, 1, 3 + i, 5]] * (1 + i % 2)) for i in range(5)]
    records = [{"image": noise(12, 12, 3), "box": own, "label": np.arange(len(own))} for own in boxes]
    convert(sw.Records(records), kind={"box": "boxes"})
    window = {"image": [0], "box": [-1, 0]}
    batch = next(read(window=window, by=None, transforms=[sw.transforms.CenterCrop(10)]).numpy())
    assert batch["box"][:, :, 0].tolist() == [[[0, 0, 1 + i, 4], [0, 0, 2 + i, 4]] for i in range(1, 5)]
    assert (batch["box__length"].tolist(), batch["label__length"].tolist()) == ([[1, 2], [2, 1]] * 2, [2, 1] * 2)


def test_a_mix_and_balance_draw_windows_of_one_dataset_each():
    convert(sw.Records({"id": i, "odd": i % 7 == 0} for i in range(30)), "a")
    convert(sw.Records({"id": i, "odd": i % 7 == 0} for i in range(30, 40)), "b")
    options = {"batch_size": 8, "training": True, "window": {"id": [0, 2]}}
    ids = joined(first(sw.Reader({"a": 3, "b": 1}, **options).numpy(), 8))["id"]
    assert (np.diff(ids) == 2).all()
    assert Counter(ids[ids[:, 0] >= 28, 0].tolist()) == dict.fromkeys(range(30, 38), 2)
    assert joined(first(sw.Reader("a", balance="odd", **options).numpy(), 8))["odd"].mean() == 0.5


def test_a_schedule_repeats_no_window_and_records_at_names_the_anchors():
    convert(sw.Records({"id": i, "tokens": np.arange(1 + i % 2)} for i in range(30)), "a")
    convert(sw.Records({"id": i, "tokens": np.arange(1 + i % 3)} for i in range(30, 40)), "b")
    options = {"batch_size": 4, "training": True, "window": {"id": [0, 2], "tokens": [1]}, "pad_to": {"tokens": 3}}
    steered = sw.Reader({"a": {0: 1}, "b": {3: 1}}, **options)
    batches = first(steered.numpy(), 7)
    assert_same_batches(batches[:3], first(sw.Reader("a", **options).numpy(), 3))
    ids = joined(batches)["id"]
    assert (np.diff(ids) == 2).all()
    assert len(set(ids[:, 0])) == 28
    assert sorted(ids[ids[:, 0] >= 28, 0]) == list(range(30, 38))
    assert [row.index for row in steered.records_at(5)] == (batches[5]["id"][:, 0] % 30).tolist()


def test_a_saved_preprocessing_prepares_one_frame():
    write_robot()
    window = {"x": ("pair", [-1, 0]), "y": ("cloud", [1])}
    reader = read(window=window, inputs="x", targets="y", transforms=Standardize(features="pair"))
    reader.preprocessing.save("prep.json")
    frames = sw.Preprocessing.load("prep.json")([{"pair": [0, 0]}, {"pair": [1, -1]}])
    assert_same_batches([frames], [{"pair": next(reader.numpy())[0][0]}])


def test_no_window_holds_a_record_that_indices_leave_out():
    convert(sw.Records(episodes(200)))
    reader = read(window={"id": [0, 1]}, indices=[7, 8, 9, 2, 3])
    assert joined(reader.numpy())["id"].tolist() == [[7, 8], [8, 9], [2, 3]]
    with pytest.raises(sw.UsageError, match="leaves out the neighbours"):
        read(window={"id": [0, 1]}, indices=range(0, 200, 2), edges="pad")


def test_a_damaged_frame_is_named():
    convert(sw.Records(episodes(10)), shards=1)
    shard = next(os.path.join("out", name) for name in os.listdir("out") if name.endswith(".tfrecord"))
    flip_bit(shard, os.path.getsize(shard) - 9)
    for window in ({"pair": [0, 3]}, {"word": [0, 3]}):
        with pytest.raises(sw.DataError, match="record 9: "):
            list(read(window=window, by=None, inputs=list(window)).numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": [0, 1]}, "window is a dict"),
        ({"window": {"pair": 3}}, "list of whole numbers"),
        ({"window": {"pair": [0.5]}}, "list of whole numbers"),
        ({"window": {"pair": [[0], [1, 2]]}}, "list of whole numbers"),
        ({"window": {"pair": []}}, "list of whole numbers"),
        ({"window": {"pairs": [0]}}, "Did you mean"),
        ({"window": {"id": ("pair", [0])}}, "is taken"),
        ({"window": None}, "are for windows"),
        ({"buckets": {"pair": 2}}, "Leave out one"),
        ({"edges": "wrap"}, "drop, pad"),
        ({"by": "pair"}, "one value for each record"),
        ({"every": "soon"}, "every is a step"),
        ({"every": 3}, "takes a time such as"),
        ({"transforms": [lambda record, seed: record, Cast("int32", features="id")]}, "Put the function last"),
        ({"transforms": [Cast("int32", features="x")]}, "takes the stored name, 'pair'"),
    ],
)
def test_what_cannot_work_is_refused_as_the_reader_is_built(options, message):
    convert(sw.Records(episodes(10)))
    with pytest.raises(sw.UsageError, match=message):
        read(**{"window": {"x": ("pair", [0, 1])}, **options})


WINDOW = {"image": [-1, 0], "pair": range(3), "f": ("force", [2, -2]), "tokens": [0, 1], "cloud": [1], "grip": [0, 1]}
NUMBERS = {"window": {"x": ("pair", [-1, 0]), "y": ("cloud", [1, 3])}, "inputs": ["x", "word"], "targets": "y"}
STEPS = [
    RandomCrop(6, features="image"),
    RandomFlip(features="image"),
    Normalize(features="image"),
    Truncate(2, features="tokens"),
    OneHot(2, features="grip"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"window": WINDOW, "edges": "pad", "transforms": STEPS, "pad_value": {"tokens": -1}, "training": True},
        {"window": WINDOW, "batch_size": 6},
        {**NUMBERS, "training": True, "edges": "pad", "transforms": Standardize(features="pair")},
        {**NUMBERS, "pad": True, "batch_size": 6, "split": "train[1:]"},
        {"window": {"pair": [0, 1]}, "features": ["id"], "training": True, "path": {"out": 2, "./out/": 1}},
        {"window": {"word": [0, 1]}, "edges": "pad", "training": True, "path": {"out": 2, "./out/": {4: 1}}},
    ],
)
def test_the_graph_gives_the_same_batches_with_no_python(options):
    write_robot()
    reader = read(**options)
    dataset = reader.dataset(worker=(1, 2), start_step=1)
    assert_same_batches(first(dataset.as_numpy_iterator(), 12), first(reader.numpy(worker=(1, 2), start_step=1), 12))
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "compression"), [(20_000, "none"), (3, "gzip")])
def test_large_and_compressed_records_and_times_in_two_units_give_the_same_windows(size, compression):
    for out, unit in (("hours", "h"), ("minutes", "m")):
        times = (START + np.arange(9)).astype(f"datetime64[{unit}]")
        records = [
            {"time": time, "grid": np.full(size, i, np.float32), "word": "ab"[i % 2]} for i, time in enumerate(times)
        ]
        convert(sw.Records(records), out, compression=compression, shards=2)
    window = {"time": [0, 2], "grid": [-1, 0], "word": [0, 1]}
    options = {"window": window, "by": None, "every": "1h", "training": True, "transforms": Vocabulary("word")}
    reader = read({"hours": 1, "minutes": 1}, **options)
    expected = first(reader.numpy(), 4)
    seen = joined(expected)
    hours = (seen["time"][:, 0] - START.astype("datetime64[m]").astype(np.int64)) / 60
    assert (np.diff(seen["time"]) == 120).all()
    assert (seen["grid"][..., -1] == hours[:, np.newaxis] + [-1, 0]).all()
    assert (seen["word"] == 2 + (hours[:, np.newaxis] + [0, 1]) % 2).all()
    assert_same_batches(first(reader.dataset().as_numpy_iterator(), 4), expected)
    assert_same_batches(first(reader.numpy(map=lambda record, rng: record), 4), expected)


@pytest.mark.slow
def test_a_store_a_strategy_a_loader_and_a_function_give_the_same_windows():
    import tensorflow as tf

    url = f"memory://{os.getcwd()}/robot"
    write_robot(), write_robot(url)
    options = {"window": WINDOW, "edges": "pad", "features": ["id"], "training": True}
    expected = first(read(**options).numpy(start_step=3), 6)
    assert_same_batches(first(read(url, **options).dataset(start_step=3).as_numpy_iterator(), 6), expected)
    distributed = read(**options).distribute(tf.distribute.MirroredStrategy(["CPU:0"]), start_step=3)
    assert_same_batches([tf.nest.map_structure(np.asarray, batch) for batch in first(distributed, 6)], expected)
    loader = read(**options).torch(start_step=3, workers=2)
    assert_same_batches([{name: one.numpy() for name, one in batch.items()} for batch in loader], expected)

    def add_move(record, seed):
        return record | {"move": record["pair"][2] - record["pair"][0]}

    x, y, weights = next(read(**options, transforms=add_move, inputs="move", targets="pair").numpy(start_step=3))
    assert (x == y[:, 2] - y[:, 0]).all()
    assert ((weights > 0) == expected[0]["pair__present"]).all()
