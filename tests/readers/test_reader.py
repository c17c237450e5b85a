import importlib.util
import os
import pickle

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright import transforms as T
from shardwright.readers.chain import plan_chain
from support import assert_same, batches, column, convert, flip_bit, from_dicts, image_bytes, noise, numbered, python


def reader(**options):
    return sw.Reader("out", **{"batch_size": 2, "training": True, **options})


def test_open_is_a_picklable_sequence():
    numbered(10, splits={"train": 0.8, "val": 0.2}, shards=3, compression="gzip")
    data = pickle.loads(pickle.dumps(sw.open("out", "train")))
    everything = column(data, "id")
    assert [data[i]["id"] for i in (7, 0, -1, np.int32(3))] == [everything[i] for i in (7, 0, -1, 3)]
    assert column(data[1:6:2], "id") == everything[1:6:2]
    assert sw.open("out").splits == {"train": 8, "val": 2}
    with pytest.raises(IndexError):
        data[8]
    with pytest.raises(sw.UsageError, match=r"several splits \(train, val\)"):
        len(sw.open("out"))
    with pytest.raises(sw.UsageError, match="Did you mean 'val'"):
        sw.open("out", "vall")


def test_damage_is_an_error_when_it_is_read_and_a_cut_shard_stops_a_reader_at_once():
    numbered(4)
    path = "out/train-g1-00000.tfrecord"
    flip_bit(path, -5)
    for read in (lambda data: data[3], list):
        with pytest.raises(sw.DataError, match=r"00000\.tfrecord, record 3: .*checksum"):
            read(sw.open("out"))
    with pytest.raises(tf.errors.DataLossError):
        batches(reader(training=False).dataset())
    os.truncate(path, 40)
    with pytest.raises(sw.DataError, match="has 40 bytes"):
        reader()


def test_inputs_and_targets_take_the_form_in_which_they_are_named():
    from_dicts([{"a": 1, "b": 2.0, "c": [1]}, {"a": 1, "b": 2.0, "c": []}])
    x, y = reader(inputs=["a", "c", "c__length"], targets=("b", "a")).dataset().element_spec
    assert (list(x), [spec.dtype for spec in y]) == (["a", "c", "c__length"], [tf.float64, tf.int64])
    assert reader(inputs="a").dataset().element_spec == tf.TensorSpec([2], tf.int64)
    assert list(reader(inputs="a", targets=["b"], training=False).dataset().element_spec[2]) == ["b"]
    assert list(reader(features=["b"]).dataset().element_spec) == ["b"]


def test_padding_goes_to_pad_to_and_never_cuts():
    from_dicts([{"x": [1, 2, 3]}, {"x": [4]}])
    (batch,) = batches(reader(training=False, pad_to={"x": 5}).dataset())
    assert (batch["x"].tolist(), batch["x__length"].tolist()) == ([[1, 2, 3, 0, 0], [4, 0, 0, 0, 0]], [3, 1])
    with pytest.raises(sw.UsageError, match="Nothing is cut in silence"):
        reader(pad_to={"x": 2}).dataset()
    (batch,) = batches(reader(training=False, pad_to={"x": 2}, transforms=[lambda r, _: {"x": r["x"][:2]}]).dataset())
    assert (batch["x"].tolist(), batch["x__length"].tolist()) == ([[1, 2], [4, 0]], [2, 1])


def awkward_features():
    """Every way in which a feature is padded or filled."""
    records = [
        {
            "list": list(range(n)),
            "rows": noise(n, 2),
            "grid": noise(n, 3 - n),
            "words": ["a"] * n,
            "gap": [0.5] * n if n != 1 else None,
            "day": np.datetime64(n, "D"),
            "photo": image_bytes(noise(2, n + 1, 3)),
        }
        for n in range(3)
    ]
    convert(sw.Records(records, images=["photo"]))
    return reader(batch_size=3, training=False, pad_to={"list": 4, "photo": 5})


def test_parse_gives_a_batch_s_row_both_eagerly_and_in_a_graph():
    source = awkward_features()
    (batch,) = batches(source.dataset())
    del batch["_mask"]
    serialized = tf.data.TFRecordDataset("out/train-g1-00000.tfrecord")
    for records in (list(map(source.parse, serialized)), list(serialized.map(source.parse))):
        assert records[1]["list"].numpy().tolist() == [0, 0, 0, 0]
        assert records[1].keys() == batch.keys()
        for name, rows in batch.items():
            assert_same(tf.stack([record[name] for record in records]).numpy(), rows)


def test_the_types_that_are_known_without_tensorflow_are_those_of_the_graph():
    source = awkward_features()
    known = {name: (value.dtype, value.shape) for name, value in plan_chain(source._preparation).padded_types().items()}
    built = {name: (spec.dtype.name, tuple(spec.shape[1:])) for name, spec in source.dataset().element_spec.items()}
    assert built == known | {"_mask": ("bool", ())}


@pytest.mark.parametrize("transforms", [[], [T.Cast("int32", features=["n"])]], ids=["from the schema", "traced"])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("photo", r"'photo' has the shape \[4, \?, 3\].*Resize"),
        ("wide", "a TPU takes no float64"),
        ("n__length", "Unknown feature 'n__length'"),
        (["n", "_mask"], "Training batches have no padding"),
    ],
)
def test_for_a_tpu_the_constructor_refuses_alike_with_and_without_transforms(transforms, inputs, message):
    convert(sw.Records([{"photo": image_bytes(noise(4, n, 3)), "n": n, "wide": 0.1} for n in (4, 5)], images=["photo"]))
    with pytest.raises(sw.UsageError, match=message):
        reader(target="tpu", inputs=inputs, transforms=transforms)


def test_a_shape_that_cannot_be_static_names_the_feature_and_the_fix():
    convert(sw.Records([{"photo": image_bytes(noise(4, n, 3))} for n in (4, 5)] + [{}], images=["photo"]))
    with pytest.raises(sw.UsageError, match=r"^Feature 'photo' has the shape \[4, \?, 3\].*Resize"):
        reader().dataset()
    (batch,) = batches(reader(batch_size=3, training=False, transforms=[T.RandomCrop(4)]).dataset())
    assert batch["photo__present"].tolist() == [True, True, False]
    assert_same(batch["photo"][0], noise(4, 4, 3))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda: reader(batch_size=6).dataset(worker=(0, 4)),
            "4 workers do not divide it. Use a multiple of 4, such as 8",
        ),
        (lambda: reader().dataset(worker=(2, 2)), "from 0 to count - 1"),
        (lambda: reader().dataset(start_step=-1), "start_step"),
        (lambda: reader(batch_size=0), "batch_size"),
        (lambda: reader(inputs="idd").dataset(), "Did you mean 'id'"),
        (lambda: reader(targets="id"), "needs inputs"),
        (lambda: reader(lanes=3), "must divide"),
        (lambda: reader(transforms=[lambda record, seed: record["id"]]).dataset(), "as a dict"),
    ],
)
def test_wrong_arguments_are_errors_up_front(action, message):
    numbered(4)
    with pytest.raises(sw.UsageError, match=message):
        action()


def test_a_v1_session_reads_a_reader_as_an_input_fn():
    numbered(6)
    source = reader(batch_size=4)
    expected = np.ravel([batch["id"] for batch in batches(source.dataset(), 2)]).tolist()
    for build, steps in ((source.dataset, 2), (lambda: source(params={"batch_size": 2}), 4)):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            iterator = tf.compat.v1.data.make_initializable_iterator(build())
            batch = iterator.get_next()
            session.run(iterator.initializer)
            assert np.ravel([session.run(batch)["id"] for _ in range(steps)]).tolist() == expected
    part = batches(source(input_context=tf.distribute.InputContext(2, 1, 2)), 1)[0]["id"]
    assert part.tolist() == expected[2:4]


def operations(dataset):
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    return {node.op for node in (*graph.node, *(n for function in graph.library.function for n in function.node_def))}


@pytest.mark.parametrize("training", [True, False])
def test_for_a_tpu_batches_are_static_pure_graph_and_compile_once(training):
    records = [{"image": noise(3, 6, 6), "small": np.int16(-i), "half": np.float16([0.1] * (i % 3))} for i in range(7)]
    from_dicts(records)
    source = reader(
        training=training,
        pad=True,
        target="tpu",
        transforms=[T.ChannelsLast, T.Resize(4), T.RandomFlip(), T.Normalize(-1, 1)],
    )
    dataset = source.dataset()
    assert {name: spec.dtype.name for name, spec in dataset.element_spec.items()} == {
        "image": "float32",
        "small": "int32",
        "half": "float32",
        "half__length": "int64",
        **({} if training else {"_mask": "bool"}),
    }
    assert "TFRecordDatasetV2" in operations(dataset)
    assert not [op for op in operations(dataset) if "PyFunc" in op or "Generator" in op]

    @tf.function(jit_compile=True)
    def step(batch):
        assert all(value.shape.is_fully_defined() for value in batch.values())
        return sum(tf.reduce_sum(tf.cast(value, tf.float32)) for value in batch.values())

    programs = set()
    for batch in dataset.take(source.steps):
        assert np.isfinite(step(batch))
        programs.add(step.experimental_get_compiler_ir(batch)("hlo").partition("\n")[0].partition(",")[2])
    assert (step.experimental_get_tracing_count(), len(programs)) == (1, 1)


def test_for_a_tpu_what_cannot_be_cast_is_refused_with_the_fix():
    from_dicts([{"wide": 0.1, "name": "a", "n": 1}])
    with pytest.raises(sw.UsageError, match=r"(?s)'wide'.*Cast\('float32', features=\['wide'\]\).*'name'.*no strings"):
        reader(target="tpu")
    reader(target="tpu", features=["wide"], transforms=[T.Cast("float32", features=["wide"])])
    with pytest.raises(sw.UsageError, match="calls Python"):
        reader(
            target="tpu",
            features=["n"],
            transforms=[lambda r, _: {"n": tf.reshape(tf.numpy_function(abs, [r["n"]], tf.int64), [])}],
        )


LOADERS = {
    "grain": """
import grain
from absl import flags
flags.FLAGS.mark_as_parsed()
sampler = grain.samplers.IndexSampler(len(data), shuffle=True, num_epochs=1, seed=0)
loader = grain.DataLoader(data_source=data, sampler=sampler, operations=[grain.transforms.Batch(5)], worker_count=2)
""",
    "torch": """
import torch
loader = torch.utils.data.DataLoader(data, batch_size=5, shuffle=True, num_workers=2)
""",
    "multiprocessing": """
import multiprocessing, numpy
with multiprocessing.get_context("spawn").Pool(2) as pool:
    loader = [{"id": numpy.array([record["id"]])} for record in pool.map(data.__getitem__, range(len(data)))]
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_other_loaders_take_an_opened_dataset_into_worker_processes(loader):
    if importlib.util.find_spec(loader) is None:
        pytest.skip(f"{loader} is not installed")
    numbered(20, shards=3)
    program = (
        f"import shardwright as sw\ndata = sw.open('out')\ndata[0]{LOADERS[loader]}print(sorted(i for b in "
        "loader for i in b['id'].tolist()))"
    )
    assert python("-c", program).strip() == str(list(range(20)))
