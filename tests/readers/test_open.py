"""`sw.open`: slices, chosen features, columns, statistics, Arrow, and several records at once."""

import glob
import itertools
import pickle

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.readers import dataset
from support import assert_same, batches, column, convert, flip_bit, from_dicts, image_bytes, noise, numbered
from support.reading import SHAPES, assert_same_batches, random_records


@pytest.fixture
def two_splits():
    convert(sw.Records([{"id": i, "word": str(i)} for i in range(10)]), split="train", shards=3)
    convert(sw.Records([{"id": i, "word": str(i)} for i in range(10, 14)]), split="val", compression="gzip")


def test_slices_and_chosen_features_hold_for_every_way_of_reading(two_splits):
    data = pickle.loads(pickle.dumps(sw.open("out", "train[20%:80%]+val[1:]+train[:1]", features=["id"])))
    ids = [2, 3, 4, 5, 6, 7, 11, 12, 13, 0]
    assert list(data) == data[:] == [data[i] for i in range(-10, 0)] == [{"id": i} for i in ids]
    assert data.column("id").tolist() == ids
    assert data.to_arrow().to_pydict() == {"id": ids}
    assert list(data.schema) == ["id"]
    assert "split 'train[20%:80%]+val[1:]+train[:1]', 10 records, features ['id']" in repr(data)
    with pytest.raises(sw.UsageError, match="Unknown feature 'word'"):
        data.column("word")
    with pytest.raises(sw.UsageError, match="Did you mean 'word'"):
        sw.open("out", "val", features=["wrod"])


def test_an_empty_slice_is_an_empty_sequence(two_splits):
    data = sw.open("out", "train[:0]")
    assert (len(data), list(data), data.column("id").shape, data.to_arrow().num_rows) == (0, [], (0,), 0)


def test_statistics_are_those_of_whole_splits_and_never_of_a_slice(two_splits):
    assert sw.open("out", "val").statistics["id"]["mean"] == 11.5
    assert sw.open("out", "train+val", features=["id"]).statistics.keys() == {"id"}
    for split in ("train[:50%]+val", "train[:5]+train[:5]+val"):
        with pytest.raises(sw.UsageError, match=r"Open 'train\+val' for those"):
            _ = sw.open("out", split).statistics
    assert sw.open("out", "train+val").statistics["id"]["mean"] == pytest.approx(6.5)


def test_columns_and_batched_look_ups_give_what_single_ones_do(monkeypatch):
    types = list(itertools.product(["bfloat16", "uint8", "text", "bytes", "datetime64[ms]"], SHAPES, [False, True]))
    records = random_records(types, 7)
    for row, record in enumerate(records):
        record["photo"] = image_bytes(noise(6, 7, 3, seed=row), "JPEG")
        record["sized"] = image_bytes(noise(2 + row, 7, 3)) if row else None
    convert(sw.Records(records, images=["photo", "sized"]), shards=2)
    data = sw.open("out")
    singles = [data[index] for index in range(7)]
    for name in data.schema:
        for found, record in zip(data.column(name), singles, strict=True):
            assert_same(found, record[name])
    assert (data.column("photo").shape, data.column("f16").dtype) == ((7, 6, 7, 3), np.uint8)

    monkeypatch.delattr(dataset.RecordDecoder, "decode")
    indices = np.random.default_rng(0).integers(-7, 7, 200)
    assert_same_batches(data.__getitems__(indices)[:20], [singles[index] for index in indices[:20]])


def test_a_batched_look_up_names_a_bad_record_or_index():
    numbered(200, shards=1)
    with pytest.raises(IndexError, match="no record 200"):
        sw.open("out").__getitems__(range(201))
    flip_bit(glob.glob("out/*.tfrecord")[0], -5)
    with pytest.raises(sw.DataError, match="record 199: the record fails its checksum"):
        sw.open("out").__getitems__(range(200))


def test_grain_looks_up_a_batch_at_once():
    sources = pytest.importorskip("grain._src.python.dataset.base")
    numbered(3)
    assert isinstance(sw.open("out"), sources.SupportsBatchedReadRandomAccessDataSource)
    assert sw.open("out")._getitems([2, 0]) == [{"id": 2}, {"id": 0}]


def test_an_adopted_empty_list_among_gaps_is_a_gap_for_every_reader():
    def example(**lists):
        features = {name: tf.train.Feature(int64_list={"value": values}) for name, values in lists.items()}
        return tf.train.Example(features={"feature": features}).SerializeToString()

    with tf.io.TFRecordWriter("train.tfrecord") as writer:
        for lists in ({"tags": [1, 2], "kept": []}, {"tags": [], "kept": [1, 2]}, {"kept": [3]}):
            writer.write(example(**lists))
    sw.adopt("train.tfrecord", "out", quiet=True)
    data, reader = sw.open("out"), sw.Reader("out", batch_size=3, training=False)
    assert column(data, "tags") == [[1, 2], None, None]
    assert column(data, "kept") == [[], [1, 2], [3]]
    assert data.to_arrow()["tags"].to_pylist() == [[1, 2], None, None]
    assert batches(reader.dataset())[0]["tags__present"].tolist() == [True, False, False]
    assert_same_batches(list(reader.numpy()), batches(reader.dataset()))
    assert sw.validate("out").ok


@pytest.mark.parametrize("bounds", [(0, 50_000), (-(2**63), 2**63 - 1)])
def test_16000_integers_are_decoded_exactly(bounds):
    tokens = np.random.default_rng(0).integers(*bounds, 16_000)
    data = from_dicts([{"tokens": tokens}, {"tokens": tokens[:5]}])
    assert_same(data[0]["tokens"], tokens)
