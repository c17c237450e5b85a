"""Standardize and Vocabulary are fitted on the training records, whichever are read."""

import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright import transforms as T
from support import assert_same, batches, convert, from_dicts, python
from support.transforms import answers, answers_in


def test_standardize_scales_every_split_as_train_by_channel():
    rng = np.random.default_rng(0)
    train = np.int16(rng.normal([40, -900], [300, 7], (6, 3, 4, 5, 2)))
    times = 1_700_000_000 + np.arange(6)
    schema = sw.Schema({"ct": sw.Feature("int16", train.shape[1:], kind="volume")}, partial=True)
    for split, shift in (("train", 0), ("val", 100)):
        records = [{"ct": ct + shift, "mask": ct[..., 0], "t": t} for ct, t in zip(train, times, strict=True)]
        convert(sw.Records(records), split=split, schema=schema)
    transforms = [T.ChannelsFirst(), T.Standardize(), T.Standardize(features="t")]
    (batch,) = batches(sw.Reader("out", "val", batch_size=6, training=False, transforms=transforms).dataset())
    expected = (train + 100 - train.mean(axis=(0, 1, 2, 3))) / train.std(axis=(0, 1, 2, 3))
    np.testing.assert_allclose(np.moveaxis(batch["ct"], 1, -1), expected, atol=1e-4)
    np.testing.assert_allclose(batch["t"], (times - times.mean()) / times.std(), atol=1e-5)
    assert_same(batch["mask"], train[..., 0])
    with pytest.raises(sw.UsageError, match="scaled already"):
        sw.Reader("out", "val", batch_size=6, training=False, transforms=[T.Normalize(), T.Standardize()])


def evaluated(transforms, split=None, name="x", **options):
    reader = sw.Reader(
        "out", split, batch_size=len(sw.open("out", split)), training=False, transforms=transforms, **options
    )
    return next(reader.numpy())[name]


def standardized(values, fitted_on, axis=0):
    spread = np.nanstd(fitted_on, axis)
    return (values - np.nanmean(fitted_on, axis)) / np.where(spread < 1e-12, 1, spread)


def test_standardize_scales_each_column_of_a_table_by_itself():
    rows = np.random.default_rng(0).normal([40, 5e4, 0.1], [10, 2e4, 0], (50, 3)).round(2)
    np.savetxt("a.csv", rows, "%.2f", ",", header="age,income,same", comments="")
    convert(sw.Table("a.csv", features={"x": "*"}))
    np.testing.assert_allclose(evaluated(T.Standardize(features="x")), standardized(rows, rows), atol=1e-5)


@pytest.mark.slow
def test_standardize_asks_whether_a_plane_has_columns():
    values = np.random.default_rng(0).normal([0, 100, 5], [1, 30, 2], (4, 10, 3))
    values[0, 0, 0] = np.nan
    from_dicts([{"x": x} for x in values])
    columns, whole = answers(T.Standardize()).values()
    np.testing.assert_allclose(evaluated(T.Standardize(), **columns), standardized(values, values, (0, 1)), atol=1e-5)
    np.testing.assert_allclose(evaluated(T.Standardize(), **whole), standardized(values, values, None), atol=1e-5)


def test_standardize_on_a_slice_asks_and_can_leave_out_what_is_held_out():
    values = np.float64([[i, i * i] for i in range(10)])
    from_dicts([{"x": x} for x in values])
    found = answers(T.Standardize(features="x"), split="train[:80%]")
    for meaning, fitted_on in [("you train on 'train[:80%]'", values[:8]), ("all of 'train' may count", values)]:
        np.testing.assert_allclose(evaluated(found[meaning], "train[80%:]"), standardized(values[8:], fitted_on), 1e-5)
    assert "all of 'train' may count" in answers(T.Standardize(features="x"), indices=[1, 2])


def test_standardize_asks_where_no_split_is_train():
    from_dicts([{"x": 1.0}, {"x": 3.0}], split="test")
    assert evaluated(answers(T.Standardize(features="x"))["you train on 'test'"]).tolist() == [-1, 1]
    with pytest.raises(sw.UsageError, match="tset"):
        sw.Reader("out", batch_size=1, training=True, transforms=T.Standardize(split="tset", features="x"))


def test_standardize_asks_after_a_function_only_if_that_touches_the_feature():
    def shifted(record, seed):
        return record | {"x": record["x"] + 1}

    from_dicts([{"x": 1.0, "y": 1.0}, {"x": 3.0, "y": 3.0}])
    assert evaluated([shifted, T.Standardize(features="y")], name="y").tolist() == [-1, 1]
    with pytest.raises(sw.AmbiguityError) as caught:
        evaluated([shifted, T.Standardize(features="x")])
    assert evaluated([shifted, next(iter(answers_in(caught.value).values()))]).tolist() == [0, 2]


def test_standardize_on_a_mix_goes_by_its_shares():
    from_dicts([{"x": np.float32([i, 0])} for i in range(40)], shards=3)
    from_dicts([{"x": np.float32([0, 4])}], "other")
    mix = sw.Reader({"out": 3, "other": 1}, batch_size=8, training=True, transforms=T.Standardize(features="x"))
    np.testing.assert_allclose(np.unique(next(mix.numpy())["x"][:, 1]), [-(3**-0.5), 3**0.5], 1e-5)


def test_standardize_takes_the_floats_of_a_table_but_not_its_targets():
    from_dicts([{"id": i, "x": 2.0 * i, "list": np.float32([i] * (i + 1)), "y": 3.0 * i} for i in range(2)])
    options = {"inputs": ["id", "x", "list"], "targets": "y", "transforms": T.Standardize()}
    x, y, _ = next(sw.Reader("out", batch_size=2, training=False, **options).numpy())
    assert (x["id"].tolist(), x["x"].tolist(), y.tolist()) == ([0, 1], [-1, 1], [0, 3])
    np.testing.assert_allclose(x["list"], [[-(2**0.5), 0], [0.5**0.5] * 2], 1e-5)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([T.Cast("int8", features="n"), T.Standardize(features="n")], "Put it first"),
        ([T.Cast("int32", features="x"), T.Standardize(features="x")], "Put it first"),
        ([T.Cast("int8", features="n"), T.Vocabulary("n")], "Put it first"),
        ([T.OneHot(400, features="n"), T.Vocabulary("n")], "Put Vocabulary first"),
        ([T.Vocabulary("n"), T.Vocabulary("n")], "has ids"),
        ([T.Vocabulary("n"), T.Standardize(features="n")], "has ids"),
        ([T.Vocabulary("x")], "is for strings and integers"),
        ([T.Vocabulary(["n", "word"])], "values of one type"),
        ([T.Vocabulary("wrod")], "Did you mean 'word'"),
    ],
)
def test_a_fit_that_would_not_describe_the_values_is_refused(transforms, message):
    from_dicts([{"n": 300, "x": 0.5, "word": "a"}])
    with pytest.raises(sw.UsageError, match=message):
        sw.Reader("out", batch_size=1, training=True, transforms=transforms)


@pytest.mark.parametrize("options", [{"features": []}, {"features": ["a", "a"]}, {"size": 2}, {"min_count": 0}])
def test_vocabulary_refuses_senseless_settings(options):
    with pytest.raises(sw.UsageError):
        T.Vocabulary(**{"features": "a"} | options)


VALUES = {
    "text": st.text("ab\0é", max_size=2) | st.just("a value of more than sixteen bytes"),
    "bytes": st.sampled_from([b"", b"\0", b"\xff", b"\xff\0", b"12345678", b"123456789"]),
    "int16": st.integers(-2, 5),
    "uint64": st.sampled_from([0, 1, 2**63, 2**64 - 1]),
}


@st.composite
def visits(draw):
    dtype = draw(st.sampled_from(list(VALUES)))
    value = VALUES[dtype]
    record = st.fixed_dictionaries({"item": st.none() | value, "history": st.lists(value, max_size=4)})
    features = {"item": sw.Feature(dtype, optional=True), "history": sw.Feature(dtype, (None,))}
    return sw.Schema(features), draw(st.lists(record, min_size=2, max_size=12))


@pytest.mark.slow
@settings(max_examples=25)
@given(visits(), st.integers(1, 2), st.none() | st.integers(3, 5), st.booleans())
def test_vocabulary_gives_the_ids_that_counting_by_hand_gives_in_both_back_ends(data, min_count, size, by_record):
    schema, records = data
    from_dicts(records, schema=schema, overwrite=True)
    counts = Counter(value for record in records[:-1] for value in [record["item"], *record["history"]])
    common = sorted(value for value, count in counts.items() if count >= min_count and value is not None)
    known = [None, None, *sorted(common, key=lambda value: -counts[value])][:size]
    vocabulary = T.Vocabulary(["item", "history"], min_count=min_count, size=size, split="train[:-1]")
    transforms = [T.Truncate(4, features="history")] * by_record + [vocabulary]
    reader = sw.Reader("out", batch_size=len(records), training=False, transforms=transforms, pad_to={"history": 4})

    def id_of(value):
        return known.index(value) if value in known else 1

    assert reader.preprocessing.vocabulary("item") == known
    assert reader.preprocessing.vocabulary_size("history") == len(known)
    for batch in (next(reader.numpy()), batches(reader.dataset())[0]):
        assert_same(batch["item"], [id_of(record["item"]) for record in records])
        assert_same(batch["history"], [[*map(id_of, record["history"]), 0, 0, 0, 0][:4] for record in records])


def test_a_gap_with_a_vocabulary_is_0_and_needs_no_answer():
    schema = sw.Schema({"pet": sw.Feature("int64", classes=["cat", "dog"], optional=True)})
    from_dicts([{"pet": "dog"}, {}, {"pet": "cat"}, {"pet": "dog"}], schema=schema)
    assert evaluated(T.Vocabulary("pet"), name="pet").tolist() == [2, 0, 3, 2]
    assert evaluated(T.Vocabulary("pet"), name=..., inputs="pet").tolist() == [2, 0, 3, 2]
    with pytest.raises(sw.UsageError, match="num_classes"):
        evaluated([T.Vocabulary("pet"), T.OneHot(features="pet")])


def words(text, out="out", **options):
    convert(sw.Records([{"x": word} for word in text]), out, **options)


def test_an_evaluation_after_an_append_asks_for_the_fit_of_training():
    words("abb")
    words("abc", split="val")
    vocabulary = T.Vocabulary("x")
    train = sw.Reader("out", "train", batch_size=1, training=True, transforms=vocabulary)
    words("cccc", append=True)
    assert evaluated(vocabulary, "val", fitted=train.preprocessing).tolist() == [3, 2, 1]
    with pytest.raises(sw.AmbiguityError, match="fitted on other records"):
        evaluated(vocabulary, "val")
    with pytest.raises(sw.AmbiguityError, match="Records were added") as caught:
        evaluated(T.Vocabulary("x"), "val")
    _, before, now = answers_in(caught.value).values()
    assert (evaluated(before, "val").tolist(), evaluated(now, "val").tolist()) == ([3, 2, 1], [4, 3, 2])
    sw.Reader("out", "train", batch_size=1, training=True, transforms=vocabulary)
    assert evaluated(vocabulary, "val").tolist() == [4, 3, 2]


def test_a_dataset_of_a_mix_is_evaluated_with_the_fit_of_the_mix():
    words("abb")
    words("aac", "other")
    vocabulary = T.Vocabulary("x")
    mix = sw.Reader({"out": 9, "other": 1}, batch_size=1, training=True, transforms=vocabulary)
    with pytest.raises(sw.AmbiguityError, match="fitted=ITS_PREPROCESSING"):
        evaluated(vocabulary)
    mix.preprocessing.save("prep.json")
    for fitted in (
        mix.preprocessing,
        sw.Preprocessing.load("prep.json"),
        pickle.loads(pickle.dumps(mix.preprocessing)),
    ):
        assert evaluated(vocabulary, fitted=fitted).tolist() == [2, 3, 3]
    with pytest.raises(sw.UsageError, match="No one vocabulary"):
        evaluated(vocabulary, fitted=sw.Reader("out", batch_size=1, training=True).preprocessing)


@pytest.mark.slow
def test_a_vocabulary_goes_with_its_graph_to_other_processes_and_replicas():
    words("abbc")
    program = """
import gc, tensorflow as tf, shardwright as sw
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
reader = sw.Reader("out", batch_size=4, training=False, inputs="x", transforms=sw.transforms.Vocabulary("x"))
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
print(strategy.gather(next(iter(reader.distribute(strategy))), 0).numpy().tolist())
print([batch.numpy().tolist() for batch in tf.function(lambda: [next(iter(reader.dataset()))])()][0])
dataset = reader.dataset()
gc.collect()
graph = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset), external_state_policy=2)
assert b"PyFunc" not in graph.numpy() and tuple(dataset.element_spec.shape) == (4,)
tf.io.write_file("graph", graph)
"""
    other = """
import tensorflow as tf
variant = tf.raw_ops.DatasetFromGraph(graph_def=tf.io.read_file("graph"))
print(next(iter(tf.data.experimental.from_variant(variant, tf.TensorSpec([4], tf.int64)))).numpy().tolist())
"""
    assert (python("-c", program) + python("-c", other)).splitlines() == ["[3, 2, 2, 4]"] * 3


@pytest.mark.slow
def test_a_loader_s_workers_look_up_the_same_ids():
    words("abbc")
    program = """
import shardwright as sw
reader = sw.Reader("out", batch_size=2, training=False, inputs="x", transforms=sw.transforms.Vocabulary("x"))
print([batch.tolist() for batch in reader.torch(workers=1, multiprocessing_context="spawn")])
"""
    assert python("-c", program).strip() == "[[3, 2], [2, 4]]"
