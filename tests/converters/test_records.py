import datetime
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from support import assert_same, column, convert, from_dicts, image_bytes, noise, put, stored


def generate():
    buffer = np.zeros(2, np.int32)
    for index in range(5):
        buffer[:] = index
        yield {"x": buffer}


@pytest.mark.parametrize("records", [generate, generate(), [{"x": np.int32([i, i])} for i in range(5)]])
def test_lists_iterables_and_generator_functions_that_reuse_a_buffer(records):
    assert column(from_dicts(records), "x") == [[i, i] for i in range(5)]


class Batches(keras.utils.PyDataset):
    def __init__(self, form):
        super().__init__()
        self.form, self.unpicklable = form, threading.Lock()

    def __len__(self):
        return 3

    def __getitem__(self, index):
        ids = np.arange(10)[4 * index : 4 * index + 4]
        return self.form(ids[:, None] * np.ones(2, np.float32), ids)


@pytest.mark.parametrize(
    ("form", "names", "features"),
    [
        (lambda x, y: (x, y), ["x", "y"], ["x", "y"]),
        (lambda x, y: (x, y, y), ["x", "y", None], ["x", "y"]),
        (lambda x, y: {"x": x, "y": y}, None, ["x", "y"]),
        (lambda x, y: ({"a": x}, y), ["x", "y"], ["x/a", "y"]),
        (lambda x, y: ((x, x), y), ["x", "y"], ["x/0", "x/1", "y"]),
    ],
)
def test_a_keras_sequence_is_unbatched_though_it_does_not_pickle(form, names, features):
    data = stored(sw.Records(Batches(form), names=names))
    assert list(data.schema) == features
    assert column(data, "y") == list(range(10))
    assert column(data, features[0]) == [[i, i] for i in range(10)]


def test_a_sequence_of_tuples_needs_names():
    with pytest.raises(sw.UsageError, match=r"names=\['image', 'label'\]"):
        convert(sw.Records(Batches(lambda x, y: (x, y))))


def test_falsy_values_are_not_gaps_and_integers_with_gaps_stay_integers():
    data = from_dicts([{"i": 0, "f": 0.0, "b": False, "s": ""}, {"i": None}, {"i": 2**62 + 1}])
    assert data[0] == {"i": 0, "f": 0.0, "b": False, "s": ""}
    assert data[1] == dict.fromkeys("ifbs")
    assert_same(data[2]["i"], np.int64(2**62 + 1))


def test_types_come_from_all_blocks():
    records = [{"x": 1, "boxes": [], "pad": bytes(3_000_000)}] * 4 + [{"x": 0.1, "boxes": [[1, 2]], "pad": b""}]
    data = from_dicts(records)
    assert column(data, "x") == [1, 1, 1, 1, 0.1]
    assert_same(data[0]["boxes"], np.zeros((0, 2), np.int64))


def test_python_times_are_kept():
    moment = datetime.datetime(2020, 1, 1, 12, 0, 0, 5, datetime.timezone(datetime.timedelta(hours=2)))
    record = from_dicts([{"day": moment.date(), "at": moment}])[0]
    assert record == {"day": np.datetime64("2020-01-01"), "at": np.datetime64("2020-01-01T10:00:00.000005")}


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        (1, "one", "expected a single int64 value, as in the records before it, found text 'one'"),
        ([1], np.array([[1]]), r"expected int64 with 1 axis.*found int64\[1, 1\]"),
        ([[1]], [np.arange(1), np.arange(2)], "expected a rectangular array"),
        ([1], [1, b"a"], "found bytes, int"),
        (1, 2**64, "expected integers of 64 bits"),
        (0.5, 2**53 + 1, "float64 holds exactly, found 9007199254740993"),
        ([1j], [1j, 2**53 + 1], "among floats"),
        (2**63, -1, "uint64 holds exactly"),
        (1.0, np.longdouble(1), "TensorFlow has no type"),
        (1, object(), "found object"),
        ("a", "\ud800", "lone surrogate"),
    ],
)
def test_a_value_that_cannot_be_kept_names_record_and_feature(good, bad, message):
    with pytest.raises(sw.DataError, match=f"record 2: feature 'x': .*{message}"):
        from_dicts([{"x": good}, {"x": good}, {"x": bad}])


SCHEMA = sw.Schema(
    {"x": sw.Feature("float32", (2,)), "n": sw.Feature("uint8", max=9), "y": sw.Feature("int64", classes=["a", "b"])}
)
GOOD = {"x": [0.1, 2], "n": 3, "y": "b"}


def test_a_schema_takes_python_literals_and_class_names():
    record = from_dicts([GOOD], schema=SCHEMA)[0]
    assert_same(record["x"], np.float32([0.1, 2]))
    assert_same(record["n"], np.uint8(3))
    assert record["y"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1.0]}, r"'x': expected shape \[2\], found shape \[1\]"),
        ({"x": [1700000001.0, 0]}, "'x': expected a value that float32 holds exactly, found float64 1700000001"),
        ({"x": np.array([0.1, 0])}, "'x': expected a value that float32 holds exactly"),
        ({"n": 300}, "'n': expected a value that uint8 holds exactly, found int64 300"),
        ({"n": 10}, "'n': expected at most 9, found 10"),
        ({"n": None}, "'n': expected uint8, found no value"),
        ({"y": 2}, "'y': expected a class id from 0 to 1, found 2"),
        ({"y": "c"}, "'y': expected one of the classes 'a', 'b', found 'c'"),
        ({"z": 1}, "'z': expected only x, n, y"),
    ],
)
def test_a_record_that_does_not_fit_the_schema_is_named(change, message):
    with pytest.raises(sw.DataError, match=f"record 1: feature {message}"):
        from_dicts([GOOD, GOOD | change], schema=SCHEMA)


def test_class_names_and_ids_may_mix():
    assert column(from_dicts([GOOD, GOOD | {"y": 0}], schema=SCHEMA), "y") == [1, 0]


def test_images_come_as_files_or_as_pixels():
    pixels = noise(5, 6, 3)
    for index, values in enumerate([[pixels], [image_bytes(pixels)], [image_bytes(pixels)]]):
        schema = sw.Schema({"image": sw.Feature("uint8", (5, 6, 3), kind="image")}) if index == 2 else None
        data = stored(
            sw.Records([{"image": value} for value in values], images=["image"], schema=schema), f"out{index}"
        )
        assert data.schema["image"].encoding == "image"
        for record in data:
            assert_same(record["image"], pixels)


def test_input_past_a_limit_is_refused():
    deep = {}
    deep["again"] = deep
    with pytest.raises(sw.DataError, match="may nest 32 deep"):
        from_dicts([deep])
    with pytest.raises(sw.DataError, match="over 20,000 features"):
        from_dicts([{f"f{i}": 0 for i in range(20_001)}])
    with pytest.raises(sw.DataError, match="no records"):
        from_dicts([])


def test_an_append_may_bring_the_first_gap():
    from_dicts([{"x": 1, "y": 1}])
    assert column(from_dicts([{"x": 2}], append=True), "y") == [1, None]


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "CMYK", "1"])
def test_a_pillow_image_is_stored_as_it_is_shown(mode):
    image = Image.fromarray(noise(5, 6, 3)).convert(mode)
    shown = np.atleast_3d(image.convert("L" if mode in "L1" else "RGB"))
    assert_same(stored(sw.Records([{"a": {"photo": image}}], images=["a/photo"]))[0]["a/photo"], shown)


def test_a_palette_image_that_is_declared_a_mask_keeps_its_indexes():
    image = Image.fromarray(noise(5, 6, 3)).convert("P")
    data = from_dicts([{"mask": image}], schema={"mask": sw.Feature("uint8", (5, 6, 1), kind="mask")})
    assert_same(data[0]["mask"], np.atleast_3d(image))


def test_a_grey_array_of_two_axes_is_an_image():
    assert_same(stored(sw.Records([{"image": noise(5, 6)}], images="image"))[0]["image"], noise(5, 6, 1))


def test_a_path_is_read_and_a_missing_one_is_a_bad_record():
    put("a.png", image_bytes(noise(5, 6, 3)))
    source = sw.Records([{"image": "a.png"}, {"image": Path("a.png")}, {"image": "b.png"}], images="image")
    with pytest.raises(sw.DataError, match=r"record 2: feature 'image': there is no file 'b\.png'"):
        convert(source)
    assert_same(stored(source, skip_bad=1)[1]["image"], noise(5, 6, 3))
