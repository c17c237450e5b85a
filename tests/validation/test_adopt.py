"""Other people's TFRecords."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from support import SHARED, assert_same, batches, cli, column, image_bytes, noise, numbered, put, tree

REFUSED = {"morris_sequence_first_5.tfrecord": "not a tf.train.Example, but text"}
SEQUENCES = ("taxi_sequence.gz", "sequence_example.tfrecord")  # test_sequence_examples.py has those.
FILES = [path for path in sorted((SHARED / "tfrecord").rglob("*")) if path.is_file() and path.name not in SEQUENCES]


def write(path, records, compression=""):
    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    Path(path).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            example = tf.train.Example()
            for name, values in record.items():
                feature = example.features.feature[name]
                if values is not None:
                    getattr(feature, kinds[type(values[0]) if values else int]).value.extend(values)
            writer.write(example.SerializeToString())
    return path


def check_against_protobuf(paths):
    data = sw.adopt(paths, "out")
    files = tf.data.TFRecordDataset(list(map(str, paths)), "GZIP" if paths[0].suffix == ".gz" else "")
    (batch,) = batches(sw.Reader("out", batch_size=len(data), training=False).dataset())
    for row, (record, serialized) in enumerate(zip(data, batches(files), strict=True)):
        features = tf.train.Example.FromString(serialized).features.feature
        assert set(features) <= set(record)
        for name, value in record.items():
            kind = features[name].WhichOneof("kind")
            expected = list(getattr(features[name], kind).value) if kind else []
            assert (
                [] if value is None else [value.encode()] if isinstance(value, str) else np.ravel(value).tolist()
            ) == expected
            assert (np.ravel(batch[name][row]).tolist() if value is not None else []) == expected
    assert sw.validate("out").ok


@pytest.mark.slow
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_real_file_equals_protobuf_s_reading_or_is_refused_whole(path):
    if path.name not in REFUSED:
        check_against_protobuf([path])
        return
    for command in (["adopt", path, "-o", "out"], ["inspect", path], ["validate", path]):
        assert REFUSED[path.name] in cli(*command, status=1).output
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_feature_with_no_kind_in_one_real_shard_takes_its_type_from_the_others(shared):
    check_against_protobuf(sorted((shared / "tfrecord/tfx/taxi_eval").iterdir()))
    assert sw.open("out").schema["company"].dtype == "text"


RECORDS = [
    {
        "id": [i],
        "v": [0.5, 1.0],
        "list": list(range(i % 3 + 1)),
        "gap": [i] if i % 2 else None if i else [],
        "name": [b"n"],
    }
    | {"photo": [image_bytes(noise(4, 5 + i, 3))], "raw": [noise(2, 3, seed=i, dtype=np.uint16).tobytes()]}
    for i in range(6)
]


def test_the_schema_is_inferred_and_compression_sniffed_without_a_suffix():
    for index, compression in enumerate(["", "GZIP", "ZLIB"]):
        write(f"theirs/part{index}", RECORDS[2 * index : 2 * index + 2], compression)
    write("theirs/part3", [])
    put("theirs/_SUCCESS", "")
    before = tree("theirs")
    shown = json.loads(cli("inspect", "theirs/part*", "--json").stdout)
    cli("adopt", "theirs", "-o", "out")
    data = sw.open("out")
    assert (shown["schema"], shown["splits"]) == (data.schema.to_json(), {"train": 6})
    assert {name: feature.describe() + "?" * feature.optional for name, feature in data.schema.items()} == {
        "gap": "int64?",
        "id": "int64",
        "list": "int64[?]",
        "name": "text",
        "photo": "uint8[4, ?, 3] image",
        "raw": "bytes",
        "v": "float32[2]",
    }
    assert [data[i]["gap"] for i in range(6)] == [None, 1, None, 3, None, 5]
    assert_same(data[5]["photo"], noise(4, 10, 3))
    reader = sw.Reader("out", batch_size=6, training=True, transforms=[sw.transforms.Resize(3)])
    (batch,) = batches(reader.dataset(), 1)
    assert sorted(zip(batch["id"], batch["gap__present"], strict=True)) == [(i, i % 2) for i in range(6)]
    numbered(1, overwrite=True)
    assert tree("theirs") == before


def test_a_schema_gives_raw_bytes_a_type_and_holds_for_a_later_split():
    put(
        "schema.json",
        '{"features": {"raw": {"dtype": "uint16", "shape": [2, 3]}, "v": {"dtype": "float32", "shape": [2, 1]}}}',
    )
    cli("adopt", write("here/a.tfrecord", RECORDS[:4]), "-o", "here", "--schema", "schema.json")
    cli("adopt", write("here/b.tfrecord", RECORDS[4:]), "-o", "here", "--split", "test")
    Path("here").rename("moved")
    assert_same(sw.open("moved", "test")[1]["raw"], noise(2, 3, seed=5, dtype=np.uint16))
    assert column(sw.open("moved", "train"), "v") == [[[0.5], [1]]] * 4
    assert sw.validate("moved").ok
    numbered(1, "moved", overwrite=True)
    assert Path("moved/a.tfrecord").exists()
    put("schema.json", '{"features": {"raw": {"dtype": "uint16", "shape": [7]}}}')
    assert "found 12 bytes" in cli("adopt", "moved/a.tfrecord", "-o", "bad", "--schema", "schema.json", status=1).stderr


def test_mixed_kinds_and_other_files_are_refused():
    with pytest.raises(sw.DataError, match=r"(?s)feature 'x': expected int64_list.*record 2.*found float_list"):
        sw.adopt(write("a", [{"x": [1]}, {"x": [2]}, {"x": [0.5]}]), "out")
    with pytest.raises(sw.DataError, match="is not a TFRecord file"):
        sw.adopt(put("b", "just some text, long enough"), "out")
