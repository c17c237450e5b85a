"""`indices`, `balance` and mixes: the specification keeps its promises, and the graph reads what it specifies."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import batches, convert, write_h5

FAR_STEPS = st.integers(0, 300) | st.integers(0, 10**12)
FIRST_IDS = {"plain": 0, "gzip": 10_000, "tiny": 20_000}
COUNTS = {"plain": 6000, "gzip": 300, "tiny": 4}


def label_of(ids):
    """Class 2 is rare, and class 1 is scattered."""
    return np.where(ids % 1000 == 3, 2, ids % 5 == 1).astype(np.int64)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("draws")
    for name, count in COUNTS.items():
        ids = FIRST_IDS[name] + np.arange(count)
        source = sw.HDF5(write_h5(folder / f"{name}.h5", id=ids, label=label_of(ids)))
        convert(source, folder / name, shards=3, compression="gzip" if name == "gzip" else None)
    return folder


SPLITS = {
    "train": lambda ids: ids,
    "train[1:-1]": lambda ids: ids[1:-1],
    "train[50%:]+train[:3]": lambda ids: np.concatenate([ids[len(ids) // 2 :], ids[:3]]),
}


@st.composite
def reads(draw):
    """The weights of some datasets, a split, how many random indices, and whether to balance."""
    weights = st.sampled_from([1, 3, 0.7, 0.05]) | st.floats(0.01, 1)
    mix = draw(st.dictionaries(st.sampled_from(list(COUNTS)), weights, min_size=1))
    indices = draw(st.sampled_from([0, 1, 40, 3000, 9000])) if len(mix) == 1 else 0
    return mix, draw(st.sampled_from(list(SPLITS))), indices, draw(st.booleans())


def opened(folder, read, **options):
    """A Reader, the id of each of its record numbers, and the ids that it has chosen of each dataset."""
    mix, split, index_count, balance = read
    chosen = [SPLITS[split](FIRST_IDS[name] + np.arange(COUNTS[name])) for name in mix]
    ids, path = np.concatenate(chosen), {folder / name: weight for name, weight in mix.items()}
    if index_count:
        options["indices"] = np.random.default_rng(index_count).integers(0, len(ids), index_count)
        chosen = [ids[options["indices"]]]
    if len(mix) == 1:
        (path,) = path
    return sw.Reader(path, split, balance="label" if balance else None, **options), ids, chosen


def with_position(record, seed):
    return record | {"position": seed[1]}


def check_graph(folder, read, training, workers, width, memory, start_step):
    training = training or read[3] or len(read[0]) > 1
    options = {"batch_size": workers * width, "pad": True, "shuffle_memory": memory, "transforms": [with_position]}
    reader, ids, chosen = opened(folder, read, training=training, **options)
    worker = (start_step % workers, workers)
    order = reader._plan.order(*worker)
    start_step = start_step if training else start_step % reader.steps
    steps = 150 if training else reader.steps - start_step
    found = batches(reader.dataset(worker=worker, start_step=start_step), steps if training else -1)
    positions = order.positions(start_step, steps)
    assert [batch["id"].tolist() for batch in found] == ids[order.records(start_step, steps)].tolist()
    assert [batch["position"].tolist() for batch in found] == positions.tolist()
    if not training:
        real = np.concatenate([batch["id"][batch["_mask"]] for batch in found])
        assert real.tolist() == chosen[0][positions.min() : order.own_records.stop].tolist()


@pytest.mark.parametrize(
    "case",
    [
        (({"plain": 0.7, "gzip": 0.25, "tiny": 0.05}, "train[1:-1]", 0, False), True, 2, 24, 200_000, 10**12 + 1),
        (({"plain": 1}, "train", 9000, True), True, 1, 32, 400_000, 100),
        (({"gzip": 1}, "train[50%:]+train[:3]", 40, False), False, 3, 2, 1500, 1),
        (({"plain": 2, "tiny": 1}, "train", 0, False), True, 2, 64, 60_000, 61),
    ],
    ids=["mix", "balance", "evaluation", "lone records"],
)
def test_the_graph_reads_the_specified_records(folder, case):
    check_graph(folder, *case)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ({"out": 0.7, "out/": 0.3}, {"training": True}),
        ("out", {"training": True, "balance": "label"}),
        ("out", {"training": False, "indices": [29, 3, 3, 17, 0, 4, 5] * 3}),
    ],
    ids=["mix", "balance", "evaluation"],
)
def test_large_records_come_as_specified_too(path, options):
    ids = np.arange(32)
    convert(sw.HDF5(write_h5("a.h5", id=ids, label=label_of(ids), x=np.zeros((32, 70_000), np.uint8))), shards=3)
    reader = sw.Reader(path, "train[2:]", batch_size=12, pad=True, features=["id"], **options)
    steps = 9 if reader.training else 1
    found = batches(reader.dataset(worker=(1, 2), start_step=1), steps)
    assert [batch["id"].tolist() for batch in found] == (reader._plan.order(1, 2).records(1, steps) % 30 + 2).tolist()


@pytest.mark.slow
@settings(max_examples=10)
@given(reads(), st.booleans(), st.integers(1, 4), st.integers(1, 24), st.sampled_from([5000, 300_000]), FAR_STEPS)
def test_the_graph_reads_the_specified_records_of_any_read(folder, read, training, workers, width, memory, start_step):
    check_graph(folder, read, training, workers, width, memory, start_step)


@settings(max_examples=4)
@given(reads(), st.sampled_from([64, 200]), st.sampled_from([200_000, 10**9]), st.integers(-1, 2**64))
@example(({"plain": 0.7, "gzip": 0.3}, "train", 0, False), 200, 200_000, 0)
@example(({"plain": 1}, "train", 9000, True), 64, 400_000, 0)
def test_shares_are_exact_and_each_pool_goes_through_its_own_epochs(folder, read, batch_size, memory, seed):
    options = {"batch_size": batch_size, "shuffle_memory": memory, "seed": seed}
    reader, ids, chosen = opened(folder, read, training=True, **options)
    steps = 30_000 // batch_size
    records = reader._plan.order(0, 1).records(0, steps)
    stream = ids[records.ravel()]
    for (name, weight), own_ids in zip(read[0].items(), chosen, strict=True):
        is_own = stream // 10_000 == FIRST_IDS[name] // 10_000
        due = np.arange(1, len(stream) + 1) * weight / sum(read[0].values())
        assert np.abs(np.cumsum(is_own) - due).max() < 1.2
        own_stream, pools = stream[is_own], [(stream[is_own], own_ids)]
        if read[3]:
            classes = np.unique(label_of(own_ids))
            rounds = label_of(own_stream)[: len(own_stream) // len(classes) * len(classes)].reshape(-1, len(classes))
            assert (np.sort(rounds) == classes).all()
            pools = [(own_stream[label_of(own_stream) == c], own_ids[label_of(own_ids) == c]) for c in classes]
        for drawn, members in pools:
            epochs = drawn[: len(drawn) // len(members) * len(members)].reshape(-1, len(members))
            assert (np.sort(epochs) == np.sort(members)).all()
            assert len(members) < 50 or len(np.unique(epochs, axis=0)) == len(epochs)
    for workers in (2, 8):
        shares = [reader._plan.order(worker, workers).records(steps - 3, 3) for worker in range(workers)]
        assert (np.hstack(shares) == records[-3:]).all()


@pytest.mark.slow
@pytest.mark.parametrize("mix", [{"plain": 1}, {"plain": 0.7, "gzip": 0.3}])
def test_the_order_is_the_same_in_a_tensorflow_1_graph(folder, mix):
    """There, == on tensors asks whether they are one object."""
    reader, ids, _ = opened(folder, (mix, "train", 0, False), batch_size=512, training=True, shuffle_memory=300_000)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(reader.dataset(start_step=7))
        session.run(iterator.initializer)
        found = session.run(iterator.get_next())["id"]
    assert found.tolist() == ids[reader._plan.order(0, 1).records(7)[0]].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("size", [5000, 300_000])
def test_larger_records_are_the_listed_ones(size):
    convert(sw.HDF5(write_h5("a.h5", id=np.arange(24), x=np.zeros((24, size), np.uint8))), shards=2)
    indices = [*range(12), 23, 14, 14, 16, 20]
    found = batches(sw.Reader("out", indices=indices, features=["id"], batch_size=4, training=False).dataset())
    assert np.concatenate([batch["id"][batch["_mask"]] for batch in found]).tolist() == indices


def test_simple_shares_are_exact_in_every_batch(folder):
    reader = sw.Reader({folder / "plain": 7, folder / "tiny": 3, folder / "none": 0}, batch_size=10, training=True)
    assert (reader.records, reader.steps) == (6004, 601)
    assert ((reader._plan.order(0, 1).records(10**9, 500) < 6000).sum(axis=1) == 7).all()


def test_the_orders_are_pinned(folder):
    def first(path, **options):
        reader = sw.Reader(path, batch_size=8, training=True, seed=1, **options)
        return reader._plan.order(0, 1).records(1000).ravel().tolist()

    assert first({folder / "plain": 3, folder / "gzip": 1}) == [552, 5547, 6017, 2725, 2561, 786, 6210, 547]
    assert first(folder / "plain", balance="label") == [481, 4145, 1831, 5003, 3, 1479, 5096, 4003]
    assert first(folder / "plain", indices=range(0, 900, 3)) == [897, 132, 345, 615, 66, 357, 168, 684]


def test_sorted_data_is_well_mixed_and_a_worker_reads_long_runs():
    convert(sw.HDF5(write_h5("a.h5", label=np.arange(200_000) // 2000)))
    reader = sw.Reader({"out": 0.7, "out/": 0.3}, batch_size=256, training=True, shuffle_memory="2MB")
    labels = reader._plan.order(0, 1).records(0, 300) % 200_000 // 2000
    assert np.mean([len(set(batch)) for batch in labels]) >= 85
    records = reader._plan.order(5, 8).window_at(5, 10**6).records
    assert np.count_nonzero(np.diff(records) > 1) < len(records) / 15


def test_the_repeats_of_an_index_are_spread_over_the_epoch(folder):
    reader = sw.Reader(
        folder / "plain", indices=[*range(6000)] * 2, batch_size=8, training=True, shuffle_memory="300kB"
    )
    places = np.argsort(reader._plan.order(0, 1).records(0, 1500).ravel(), kind="stable").reshape(-1, 2)
    assert np.median(np.diff(places)) > 2500


@pytest.mark.slow
def test_more_classes_than_fit_the_lanes_are_balanced_by_a_graph_of_the_same_size():
    def node_count(dataset):
        graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
        assert not any("PyFunc" in node.op for function in graph.library.function for node in function.node_def)
        return sum(len(function.node_def) for function in graph.library.function)

    convert(sw.HDF5(write_h5("a.h5", few=np.arange(1500) % 3, many=np.arange(1500) % 1031)))
    few, many = (sw.Reader("out", balance=name, batch_size=512, training=True).dataset() for name in ("few", "many"))
    labels = np.concatenate([batch["many"] for batch in batches(many, 5)])
    assert (np.bincount(labels[: 2 * 1031]) == 2).all()
    assert node_count(many) == node_count(few)


def test_text_is_balanced_and_gaps_are_refused_until_indices_leave_them_out():
    convert(sw.Records([{"site": site} for site in ["a"] * 7 + [None, "b"]]), shards=2)
    with pytest.raises(sw.DataError, match=r"'site' is missing in 1 record, such as number 7.*indices="):
        sw.Reader("out", balance="site", batch_size=4, training=True)
    reader = sw.Reader("out", balance="site", indices=np.arange(9) != 7, batch_size=4, training=True)
    assert ((reader._plan.order(0, 1).records(0, 9) == 8).sum(axis=1) == 2).all()


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (None, {"indices": []}, "chooses no record"),
        (None, {"indices": [0, 4]}, "holds 4, and the records are numbered from 0 to 3"),
        (None, {"indices": [-1]}, "holds -1"),
        (None, {"indices": [0.0, 1.0]}, "whole numbers"),
        (None, {"indices": [[0, 1]]}, "whole numbers"),
        (None, {"indices": [[0, 1], [2]]}, "whole numbers"),
        (None, {"indices": [True, False]}, "a boolean for each of the 4 records"),
        (None, {"balance": "lable"}, "Did you mean 'label'"),
        (None, {"balance": True}, "name of a feature"),
        (None, {"balance": "label", "training": False}, "training=True"),
        ((1, 1), {"training": False}, "training=True"),
        ((1, 1), {"indices": [0]}, "does not go with a mix"),
        ((1, -1), {}, "from 0 up"),
        ((1, float("nan")), {}, "from 0 up"),
        ((1, "1"), {}, "from 0 up"),
        ((0, 0), {}, "above 0"),
        ((1, 1e-9), {}, "1 in 262,144 or more"),
    ],
)
def test_wrong_arguments_are_refused(folder, weights, options, message):
    path = dict(zip([folder / "tiny", folder / "gzip"], weights, strict=True)) if weights else folder / "tiny"
    with pytest.raises(sw.UsageError, match=message):
        sw.Reader(path, **{"batch_size": 4, "training": True, **options})


def test_dali_refuses_what_is_not_whole_shards(folder):
    for split, options in (("train[1:]", {}), ("train", {"indices": [1]}), ("train", {"balance": "label"})):
        with pytest.raises(sw.UsageError, match="DALI reads whole shards"):
            sw.Reader(folder / "plain", split, batch_size=4, training=True, **options).dali()


def pair(first, second, **options):
    for out, (feature, values) in zip("ab", (first, second), strict=True):
        records = [{"id": 1} | ({"x": value} if feature else {}) for value in values]
        schema = {"id": sw.Feature("int64")} | ({"x": feature} if feature else {})
        convert(sw.Records(records), out, schema=sw.Schema(schema))
    return sw.Reader({"a": 3, "b": 1}, batch_size=4, training=True, **options)


def labels(*classes):
    return sw.Feature("int64", classes=classes), [len(classes) - 1]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (labels("dog", "cat"), "class 0 is 'cat' in a, and 'dog' in b"),
        ((sw.Feature("int64"), [0]), "it is int64 label of 2 classes in a, and int64 in b"),
        ((sw.Feature("int64", classes=["cat", "dog"], encoding="raw"), [0]), "encoding is 'int64_list' in a"),
        ((None, [0]), "it is in a, and not in b"),
    ],
)
def test_a_mix_that_disagrees_says_how_and_its_other_features_can_be_read(second, message):
    with pytest.raises(sw.DataError, match=f"x: .*{message}.*\n.*features="):
        pair(labels("cat", "dog"), second)
    assert list(sw.Reader({"a": 1, "b": 1}, batch_size=4, training=True, features=["id"]).schema) == ["id"]


def test_classes_that_were_added_later_agree():
    assert pair(labels("cat"), labels("cat", "dog")).schema["x"].classes == ("cat", "dog")


def test_padding_and_statistics_cover_a_whole_mix():
    ragged = sw.Feature("float32", (None,))
    reader = pair((ragged, [np.zeros(2, "f4")] * 50), (ragged, [np.full(2, 8, "f4"), np.full(2, 8, "f4")]))
    assert reader._preparation.statistics["x"]["mean"] == pytest.approx(2)
    convert(sw.Records([{"id": 1, "x": np.ones(length, "f4")} for length in (1, 5)]), "c")
    longer = sw.Reader({"a": 3, "c": 1}, batch_size=8, training=True)
    (batch,) = batches(longer.dataset(), 1)
    assert batch["x"].shape == (8, 5)
    assert sorted(batch["x__length"]) == [1, 2, 2, 2, 2, 2, 2, 5]
