"""Real DALI on the CPU, against our own reader. `make test-all` installs it."""

from pathlib import Path

import keras
import numpy as np
import pytest

import shardwright as sw
from support import assert_same, batches, cli, convert, flip_bit, from_dicts, image_bytes, noise, numbered

TYPES = ("uint8", "int16", "uint32", "int64", "float16", "float32", "bool")


def dataset():
    records = [
        {"id": i, "label": np.int8(i % 2), "v": np.float32([i, 0.5]), "big": np.uint64(2**63 + i)}
        | {dtype: noise(2, 3, seed=i).astype(dtype) for dtype in TYPES}
        | {"png": image_bytes(noise(6, 8, 3, seed=i)), "deep": image_bytes(noise(6, 8, seed=i, dtype=np.uint16))}
        | {"jpeg": image_bytes(noise(16, 16, 3, seed=i), "JPEG")}
        for i in range(11)
    ]
    convert(sw.Records(records, images=["png", "deep", "jpeg"]), shards=3)


@pytest.mark.slow
@pytest.mark.parametrize("worker", [(0, 1), (0, 2), (1, 2)])
def test_evaluation_equals_our_own_reader(worker):
    dataset()
    reader = sw.Reader("out", batch_size=4, training=False, pad=True)
    theirs, ours = reader.dali(worker=worker).dataset(), reader.dataset(worker=worker)
    assert {n: (s.shape, s.dtype) for n, s in theirs.element_spec.items()} == {
        n: (s.shape, s.dtype) for n, s in ours.element_spec.items()
    }
    for found, expected in zip(batches(theirs), batches(ours), strict=True):
        for name in expected:
            assert_same(found[name][expected["_mask"]], expected[name][expected["_mask"]])
        assert_same(found["_mask"], expected["_mask"])


@pytest.mark.slow
def test_training_pipelines_keep_to_their_own_records_and_resize():
    dataset()
    seen = []
    for index in range(2):
        source = sw.Reader("out", batch_size=4, training=True, features=["id", "png"]).dali(
            worker=(index, 2), size=(3, 4)
        )
        pipeline = source.pipeline()
        outputs = [dict(zip(source.names, pipeline.run(), strict=True)) for _ in range(15)]
        seen.append({int(i) for batch in outputs for i in batch["id"].as_array()})
        assert outputs[-1]["png"].as_array().shape == (2, 3, 4, 3)
    assert seen == [set(range(5)), set(range(5, 11))]


@pytest.mark.slow
def test_it_feeds_keras():
    dataset()
    train, held = (
        sw.Reader("out", batch_size=4, training=mode, pad=True, inputs=["v"], targets="label") for mode in (True, False)
    )
    v = keras.Input((2,))
    model = keras.Model({"v": v}, keras.layers.Dense(1, kernel_initializer="ones")(v))
    model.compile(keras.optimizers.SGD(0.005), "mse")
    losses = model.fit(train.dali().dataset(), steps_per_epoch=train.steps, epochs=3, verbose=0, shuffle=False).history[
        "loss"
    ]
    assert losses[-1] < losses[0]
    assert model.evaluate(held.dali().dataset(), verbose=0) == pytest.approx(model.evaluate(held.dataset(), verbose=0))


def test_exported_indexes_point_at_each_record():
    numbered(300, shards=2)
    for line in cli("export", "dali", "out").stdout.splitlines():
        data, entries = (Path(path).read_bytes() for path in line.split("\t"))
        offset = 0
        for entry in entries.splitlines():
            size = int.from_bytes(data[offset : offset + 8], "little") + 16
            assert entry == b"%d %d" % (offset, size)
            offset += size
        assert offset == len(data)


def test_what_dali_cannot_read_is_refused():
    from_dicts([{"text": "a", "list": [1], "gap": 1}, {"text": "b", "list": []}])
    with pytest.raises(sw.UsageError, match=r"(?s)text: DALI has no type.*list: its shape varies.*gap: it has missing"):
        sw.Reader("out", batch_size=1, training=True).dali()
    numbered(2, "packed", compression="gzip")
    assert "cannot read gzip" in cli("export", "dali", "packed", status=1).stderr


@pytest.mark.slow
def test_a_damaged_record_is_an_error_also_after_a_sound_read():
    numbered(40, shards=2)
    source = sw.Reader("out", batch_size=4, training=False)
    source.dali().pipeline()
    flip_bit("out/train-g1-00001.tfrecord", -5)
    source.dali(worker=(0, 2)).pipeline()
    with pytest.raises(sw.DataError, match=r"00001\.tfrecord, record 19: .*checksum"):
        source.dali(worker=(1, 2)).pipeline()


def test_sorted_records_that_dali_cannot_mix_ask_for_a_shuffled_copy():
    from_dicts([{"label": i // 50} for i in range(100)])
    train = sw.Reader("out", batch_size=4, training=True)
    assert train.dali().shuffled_records == 100
    assert sw.Reader("out", batch_size=4, training=False).dali(worker=(0, 2)).steps == 25
    with pytest.raises(sw.AmbiguityError, match="sorted by 'label'") as asked:
        train.dali(worker=(0, 2))
    cli(*str(asked.value).split("`")[1].split()[1:])
    assert sw.Reader("NEW", batch_size=4, training=True).dali(worker=(0, 2)).shuffled_records == 50


@pytest.mark.parametrize(
    "beside",
    [{"bbox": np.float32([[1, 2, 3, 4]])}, {"depth": noise(8, 8)}, {"xmin": 1.0}],
    ids=lambda one: next(iter(one)),
)
def test_size_asks_about_what_may_belong_to_the_image(beside):
    convert(sw.Records([{"image": image_bytes(noise(8, 8, 3)), "label": 1, **beside}], images=["image"]))
    with pytest.raises(sw.AmbiguityError, match=f"cannot move '{next(iter(beside))}'") as asked:
        sw.Reader("out", batch_size=1, training=True).dali(size=4)
    ((answer,),) = (question.answers for question in asked.value.questions)
    assert sw.Reader("out", batch_size=1, training=True, **answer.options).dali(size=4).size == (4, 4)


@pytest.mark.slow
def test_an_image_that_is_named_as_a_mask_keeps_its_ids():
    convert(sw.Records([{"ids": image_bytes(noise(8, 8) // 128 * 100)}], images=["ids"]))
    (ids,) = sw.Reader("out", batch_size=1, training=True, masks="ids").dali(size=5).pipeline().run()
    assert set(np.unique(ids.as_array())) == {0, 100}
