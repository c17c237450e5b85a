"""TFDS folders and the Object Detection API's records, held to TFDS and to stock TensorFlow."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from hypothesis import given

import shardwright as sw
from shardwright.converters.decisions import Decisions
from shardwright.foreign.object_detection import parse_label_map
from shardwright.foreign.observations import ListObservation
from shardwright.foreign.tfds import TfdsFolder
from support import asked, batches, cli, column, image_bytes, manifest, noise, put
from support.foreign import assert_read_as, described, example, mutated, shard

tfds.core.utils.gcs_utils._is_gcs_disabled = True
SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
ID, TEXT = "image/object/class/label", "image/object/class/text"


class Pets(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        kinds = tfds.features
        features = {
            "id": np.int32,
            "image": kinds.Image(shape=(None, None, 3)),
            "label": kinds.ClassLabel(names=["cat", "dog é"]),
            "name": kinds.Text(),
            "grid": kinds.Tensor(shape=(2, 3), dtype=np.uint8),
            "exact": kinds.Tensor(shape=(None, 2), dtype=np.float64, encoding="bytes"),
            "packed": kinds.Tensor(shape=(None, None), dtype=np.int16, encoding="zlib"),
            "objects": kinds.Sequence({"kind": kinds.ClassLabel(names=["a", "b", "c"]), "box": kinds.BBoxFeature()}),
            "frames": kinds.Sequence(kinds.Image(shape=(2, 2, 1))),
        }
        return tfds.core.DatasetInfo(builder=self, features=kinds.FeaturesDict(features), disable_shuffling=True)

    def _split_generators(self, manager):
        return {"train": self._generate_examples(range(3)), "test": self._generate_examples(range(3, 5))}

    def _generate_examples(self, ids):
        for i in ids:
            objects = [{"kind": k, "box": tfds.features.BBox(0.0, 0.25, 0.5, 1.0)} for k in range(i % 3)]
            record = {"id": i, "image": noise(4 + i, 5 + i, 3), "label": i % 2 if i < 3 else -1, "name": f"n{i}"}
            record |= {
                "grid": noise(2, 3, seed=i),
                "exact": noise(i, 2) / 7,
                "packed": noise(i, i + 1).astype(np.int16),
            }
            yield i, record | {"objects": objects, "frames": [noise(2, 2, 1)]}


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    builder = Pets(data_dir=tmp_path_factory.mktemp("tfds"))
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


@pytest.mark.slow
def test_a_tfds_folder_has_its_splits_shapes_and_classes(pets):
    result = cli("adopt", pets.data_dir, "-o", "out")
    assert "plain lists in which TFDS stores them: frames." in result.stderr
    data = sw.open("out")
    assert data.splits == {"train": 3, "test": 2}
    assert (data.schema["label"].classes, data.schema["objects/kind"].classes) == (("cat", "dog é"), ("a", "b", "c"))
    assert json.loads(cli("inspect", pets.data_dir, "--json").stdout)["splits"] == data.splits
    assert sw.validate(pets.data_dir).ok
    for split in data.splits:
        expected = batches(pets.as_dataset(split))
        for record in expected:
            record |= {f"objects/{name}": value for name, value in record.pop("objects").items()}
            record["label"] = None if record["label"] == -1 else record["label"]
            del record["frames"]
        assert_read_as(expected, split=split)


def test_one_split_is_taken_and_the_metadata_is_held_to_the_shards_and_never_run(pets):
    shutil.copytree(pets.data_dir, "pets")
    put("pets/features.json", Path("pets/features.json").read_text().replace("tensorflow_datasets.core", "trap"))
    put("trap.py", "raise SystemExit")
    data = sw.adopt("pets", "out", split="train")
    assert (data.splits, data.schema["label"].encoding, data.schema["grid"].shape) == (
        {"train": 3},
        "int64_list",
        (2, 3),
    )
    info = Path("pets/dataset_info.json").read_text()
    for old, new, cause in [
        ('"3"', '"4"', "has 3 records, and its dataset_info.json says 4"),
        ("{DATASET}-", "../{DATASET}-", "outside its folder"),
        ("{DATASET}-", "other-", "shards that are missing"),
        ('"tfrecord"', '"array_record"', "ArrayRecord files"),
    ]:
        put("pets/dataset_info.json", info.replace(old, new))
        assert cause in cli("adopt", "pets", "-o", "bad", status=1).stderr


_INFO = b'{"name":"a","splits":[{"name":"train","shardLengths":["2"]}],"features":{"featuresDict":{"features":{'
_INFO += b'"x":{"sequence":{"length":"-1","feature":{"classLabel":{"numClasses":"2"}}}},'
_INFO += b'"y":{"tensor":{"shape":{"dimensions":["2"]},"dtype":"int32","encoding":"none"}}}}}}'


@given(mutated(_INFO, [b"null", b"[]", b"{}", b"1e999", b"99999999999", b"-"]))
def test_mutated_tfds_metadata_gives_features_or_a_clear_error(text):
    put("dataset_info.json", text)
    inferred = dict.fromkeys("xy", sw.Feature("int64", (None,)))
    with suppress(sw.DataError):
        if folder := TfdsFolder.at(str(Path.cwd())):
            assert folder.describe(inferred, dict.fromkeys("xy", ListObservation()), Decisions()).keys() == {"x", "y"}


def by_stock_tensorflow(path):
    specs = {side: tf.io.RaggedFeature(tf.float32) for side in SIDES}
    specs |= {"image/encoded": tf.io.FixedLenFeature([], tf.string), ID: tf.io.RaggedFeature(tf.int64)}
    for payload in tf.data.TFRecordDataset(str(path)):
        lists = tf.io.parse_single_example(payload, specs)
        image = tf.io.decode_jpeg(lists["image/encoded"], 3, dct_method="INTEGER_ACCURATE").numpy()
        boxes = np.stack([lists[side] for side in SIDES], 1) * np.float32(image.shape[1::-1] * 2)
        yield {"image": image, "objects/box": boxes, "objects/label": lists[ID].numpy()}


@pytest.mark.slow
def test_real_detection_records_equal_a_stock_parser_s(shared):
    result = cli("adopt", shared / "detection/tfod", "-o", "out", "--split", "all")
    assert "The label map lacks 0" in result.stderr
    assert sw.open("out").schema["objects/label"].classes == (*(f"label_{i}" for i in range(10)), "0")
    expected = [
        record for path in sorted(shared.glob("detection/tfod/*.tfrecord")) for record in by_stock_tensorflow(path)
    ]
    for record in expected:
        record["objects/label"] = (record["objects/label"] - 1) % 11
    assert_read_as(expected)


@pytest.mark.slow
def test_an_export_comes_back_as_it_was_and_its_boxes_follow_a_flip():
    records = [
        {
            "image": noise(16, 32 * (i + 1), 3),
            "key": f"{i}.png",
            "objects/box": np.float32([[2, 4, 8, 12]] * i).reshape(i, 4),
        }
        | {"objects/label": np.arange(i), "objects/crowd": np.arange(i) % 2}
        | {"objects/keypoints": np.float32([[[4, 8, 2], [0, 0, 0]]] * i).reshape(i, 2, 3)}
        for i in range(3)
    ]
    kinds = {
        "image": sw.Feature("uint8", (16, None, 3), kind="image"),
        "objects/box": sw.Feature(kind="boxes"),
        "objects/label": sw.Feature("int64", (None,), classes=["it's", "é", "unused"]),
        "objects/keypoints": sw.Feature(shape=(None, 2, 3), kind="points"),
    }
    sw.convert(sw.Records(records), "ours", schema=sw.Schema(kinds, partial=True))
    cli("export", "tfod", "ours", "-o", "theirs")
    data = sw.adopt("theirs", "out")
    assert data.schema["objects/label"].classes == ("it's", "é", "unused")
    for found, record in zip(data, records, strict=True):
        for name, value in record.items():
            np.testing.assert_array_equal(found[name], value) if name == "key" else np.testing.assert_allclose(
                found[name], value, 1e-6
            )
    assert_read_as([{name: found[name] for name in records[0] if name != "image"} for found in data])
    (batch,) = batches(
        sw.Reader("out", batch_size=3, training=False, transforms=[sw.transforms.Resize((8, 16))]).dataset()
    )
    assert batch["objects/box"][1, 0].tolist() == [0.5, 2, 2, 6]


def detections(path, ids=(7, 2), texts=(b"dog", b"cat"), largest=0.5):
    lists = {"image/encoded": [image_bytes(noise(4, 8, 3))], ID: list(ids), TEXT: list(texts)}
    return shard(path, [example(lists | dict(zip(SIDES, [[0.0, 0.0]] * 2 + [[0.5, largest]] * 2, strict=True)))])


@pytest.mark.parametrize(
    ("label_map", "lists", "classes", "ids", "note"),
    [
        (None, {}, ("cat", "dog"), [1, 0], "no label map"),
        (None, {"texts": ()}, ("2", "7"), [1, 0], "no label map"),
        ("item {id: 7 name: 'dog'} item {id: 9 name: 'cat'}", {"ids": ()}, ("dog", "cat"), [0, 1], "from a/map"),
        ("item {id: 2 name: '/m/1' display_name: 'cat' keypoints {id: 0}}", {}, ("cat", "dog"), [1, 0], "lacks 7"),
        ("item {id: 2 name: 'Cat'} item {id: 7 name: 'Dog'}", {}, ("Cat", "Dog"), [1, 0], "from a/map"),
        ("node { name: 'a graph' ", {}, ("cat", "dog"), [1, 0], "no label map"),
    ],
)
def test_class_names_come_from_the_label_map_or_else_the_records(label_map, lists, classes, ids, note):
    path = detections("a/train.record", **lists)
    if label_map:
        put("a/map.pbtxt", label_map)
    assert note in cli("adopt", path, "-o", "out").stderr
    assert (sw.open("out").schema["objects/label"].classes, column(sw.open("out"), "objects/label")) == (classes, [ids])


@pytest.mark.parametrize(
    ("maps", "lists", "readings"),
    [
        (["item {id: 2 name: 'ox'} item {id: 7 name: 'dog'}"], {}, [("ox", "dog"), ("cat", "dog")]),
        (
            ["item {id: 1 name: 'a'} item {id: 2 name: 'b'}"],
            {"ids": (0, 1), "texts": ()},
            [("a", "b", "0"), ("0", "1")],
        ),
        ([f"item {{id: 2 name: '{name}'}}" for name in "ab"], {"ids": (2, 2), "texts": ()}, [("a",), ("b",), ("2",)]),
        (["item {id: 2 name: "], {}, [("cat", "dog")]),
    ],
)
def test_a_label_map_that_the_records_do_not_bear_out_is_asked_about(maps, lists, readings):
    for number, text in enumerate(maps):
        put(f"a/{number}.pbtxt", text.encode("utf-16"))
    commands = asked("adopt", detections("a/train.record", **lists), "-o", "out").values()
    for command, classes in zip(commands, readings, strict=True):
        cli(*command)
        sw.adopt(detections("a/val.record", **lists), "out")  # The answer is on record.
        assert sw.open("out").schema["objects/label"].classes == classes
        shutil.rmtree("out")


def test_the_shards_of_tfds_keep_their_splits_however_they_are_named(pets):
    assert sw.adopt(f"{pets.data_dir}/*.tfrecord*", "out").splits == {"train": 3, "test": 2}
    with pytest.raises(sw.AmbiguityError, match="none is val"):
        sw.adopt(pets.data_dir, "other", split="val")


def test_the_stored_features_stay_for_boxes_in_pixels_or_a_schema_that_names_them():
    assert "a box reaches 3" in cli("adopt", detections("a", largest=3.0), "-o", "out").stderr
    sw.adopt(detections("b"), "named", schema={ID: sw.Feature("int32", (None,))})
    for out in ("out", "named"):
        assert (described(sw.open(out).schema)[SIDES[0]], manifest(out)["format_version"]) == ("float32[2]", 1)
    assert "expected xmin up to xmax" in cli("adopt", detections("c", largest=-0.1), "-o", "inverted").stderr


@given(
    mutated(b"item { id: 1 name: 'a' keypoints { id: 0 } }\nitem { id: 2 name: \"\\303\\251\" }", [b"{" * 2000, b"\\"])
)
def test_a_mutated_label_map_gives_names_or_a_clear_error(text):
    with suppress(sw.DataError):
        assert all(isinstance(name, str) for name in parse_label_map(text.decode(errors="replace")).names.values())
