"""Which axis holds the samples, and whether a file is one sample."""

import h5py
import numpy as np
import pytest

import shardwright as sw
from support import assert_same, column, convert, noise, write_h5
from support.arrays import (
    plan,
    readings,
    stacked,
    strictly,
)

CLEAN = {
    "images and labels": {"image": (20, 20, 20, 3), "label": (20,)},
    "three images and labels": {"image": (3, 16, 16), "label": (3,)},
    "images alone": {"images": (50, 28, 28)},
    "images and masks": {"images": (20, 32, 32), "masks": (20, 32, 32)},
    "many more pictures than they are wide": {"x": (200, 28, 28)},
    "images and their mean": {"images": (12, 16, 16), "mean": (16, 16)},
    "pictures and a table of their factors": {"x": (40, 32, 32), "factors": (40, 6)},
    "trajectories on a grid": {"tensor": (50, 21, 64), "x-coordinate": (64,)},
    "a table": {"features": (200, 30)},
    "a square table with labels": {"X": (40, 40), "y": (40,)},
    "spectra and their wavelengths": {"spectra": (30, 500), "wavelengths": (500,)},
    "point clouds with labels": {"data": (64, 64, 3), "pid": (64, 64), "label": (64, 1)},
    "short sequences": {"x": (500, 20, 3), "y": (500, 20)},
    "numbered columns": {f"feature_{n}": (50,) for n in range(12)},
    "numbered views with labels": {"label": (9,)} | {f"view{n}": (9, 8, 8) for n in range(5)},
    "numbered cameras with actions": {"cam0/rgb": (9, 8, 8), "cam1/rgb": (9, 8, 8), "action": (9, 2)},
    "left and right": {"left/image": (9, 5, 7), "right/image": (9, 5, 7)},
    "masks of splits": {"x": (30, 4), "train_mask": (30,), "test_mask": (30,)},
    "a log of training": {"train_loss": (30,), "val_loss": (30,)},
    "a contest": {"contest": (30, 4), "latest": (30, 4), "valid": (30,)},
}


def write_shapes(path, shapes):
    arrays = {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    write_h5(path, **arrays)
    return arrays


@pytest.mark.parametrize("shapes", CLEAN.values(), ids=CLEAN)
def test_ordinary_data_that_resembles_a_trap_asks_nothing(shapes):
    write_shapes("a.h5", shapes)
    result = plan("a.h5")
    assert result.records == next(iter(shapes.values()))[0]


@pytest.mark.parametrize(
    "shapes",
    [
        {"data": (24, 32, 3)},
        {"data": (3, 24, 32)},
        {"image": (24, 32), "mask": (24, 32)},
        {"data": (32, 32)},
        {"a": (13, 24, 32), "b": (24, 32)},
        {"data": (20, 20, 20)},
        {"data": (31, 48, 48)},
        {"data": (4, 40, 48, 31)},
        {"image": (20, 32, 32), "mask": (20, 32, 32)},
        {"volume": (10, 24, 32)},
        {"image": (40, 24, 32), "affine": (4, 4)},
        {"image": (24, 24, 18, 4), "mask": (24, 24, 18, 3)},
    ],
    ids=str,
)
def test_one_picture_or_volume_is_not_cut_into_rows_unasked(shapes):
    arrays = write_shapes("a.h5", shapes)
    rows, *_, (record,) = readings("a.h5")
    assert record.pop("key") == "a.h5"
    assert record.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(record[name], array)
    for name in rows.schema:
        assert_same(stacked(rows, name), arrays[name])
    assert plan("a.h5", per_file=False, features=list(rows.schema)).records == len(rows)


@pytest.mark.parametrize("place", ["dataset", "attribute"])
def test_files_that_each_have_one_label_are_in_doubt(place):
    for number in range(3):
        with h5py.File(f"{number}.h5", "w") as file:
            file["signal"] = noise(50 + number, 2)
            (file if place == "dataset" else file.attrs)["label"] = number
    rows, *_, data = readings("*.h5")
    assert len(rows) == 153
    assert column(data, "label" if place == "dataset" else "attrs/label") == [0, 1, 2]
    assert_same(data[2]["signal"], noise(52, 2))


@pytest.mark.parametrize("shape", [(6, 300), (8, 8, 3, 300), (300, 6)], ids=str)
@pytest.mark.parametrize("labels", [(-1,), (1, -1), (-1, 1)], ids=str)
def test_labels_show_that_the_samples_lie_along_the_last_axis(shape, labels):
    x, y = noise(*shape), np.arange(shape[-1]) % 3
    write_h5("a.h5", X=x, Y=y.reshape(labels))
    data = sw.open(strictly("a.h5"))
    assert_same(stacked(data, "X"), np.moveaxis(x, -1, 0))
    assert_same(stacked(data, "Y").ravel(), y)


def test_the_longest_file_settles_the_axis_for_a_square_one():
    write_h5("1.h5", X=noise(4, 50), y=np.arange(50))
    write_h5("2.h5", X=noise(4, 4), y=np.arange(4))
    assert_same(stacked(sw.open(strictly("*.h5")), "X"), np.hstack([noise(4, 50), noise(4, 4)]).T)


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": (28, 28, 500)},
        {"x": (6, 9, 900)},
        {"x": (9, 9, 3, 90)},
        {"x": (4, 2000)},
        {"x": (40, 90), "age": (90,)},
        {"matrix": (40, 9), "row_attrs/gene": (40,), "col_attrs/cell": (9,)},
    ],
    ids=str,
)
def test_samples_that_may_lie_along_the_last_axis_are_a_question(shapes):
    name, x = next(iter(write_shapes("a.h5", shapes).items()))
    same, other, *_ = readings("a.h5")
    assert_same(stacked(other, name), np.moveaxis(x, -1, 0))
    assert_same(stacked(same, name), x)


def test_labels_in_a_row_are_not_left_out():
    write_h5("a.h5", x=noise(30, 4), y=np.arange(30).reshape(1, 30))
    assert column(sw.open(strictly("a.h5")), "y") == [[n] for n in range(30)]


def test_the_record_is_described():
    write_h5("a.h5", x=noise(3, 4), y=noise(3))
    assert plan("a.h5").record == "an entry along axis 0 of x in a.h5"


def test_an_array_that_is_left_out_beside_its_vectors_names_its_axis():
    arrays = write_shapes("a.h5", {"eeg": (4, 500), "stage": (500,), "time": (500,)})
    vectors, data = readings("a.h5")
    assert list(vectors.schema) == ["stage", "time"]
    assert_same(stacked(data, "eeg"), arrays["eeg"].T)


def test_one_hot_labels_that_fit_another_axis_are_a_question():
    arrays = write_shapes("a.h5", {"X": (70, 60), "Y": (10, 60)})
    _, data = readings("a.h5")
    for name, array in arrays.items():
        assert_same(stacked(data, name), array.T)


@pytest.mark.parametrize("other", [{"y": (99,)}, {"y": (20,)}, {"action": (99, 2)}], ids=str)
def test_labels_or_arrays_of_nearly_the_right_length_are_not_dropped_unasked(other):
    arrays = write_shapes("a.h5", {"x": (100, 4), **other})
    (data,) = readings("a.h5")
    assert_same(stacked(data, "x"), arrays["x"])


def test_files_whose_rows_differ_in_shape_may_be_a_record_each():
    write_h5("1.h5", x=noise(3, 4))
    write_h5("2.h5", x=noise(3, 5))
    (data,) = readings("*.h5")
    assert column(data, "x") == [noise(3, 4).tolist(), noise(3, 5).tolist()]


@pytest.mark.parametrize(
    ("options", "count"), [({"axis": -1}, 180), ({"axis": 0}, 24), ({"per_file": True}, 2)], ids=str
)
def test_an_append_is_read_as_the_dataset_was_and_asks_nothing(options, count):
    convert(sw.HDF5(write_h5("a.h5", x=noise(12, 12, 90)), **options))
    convert(sw.HDF5(write_h5("b.h5", x=noise(12, 12, 90, seed=1))), append=True)
    assert len(sw.open("out")) == count


def test_a_declared_shape_says_what_a_record_is():
    schema = sw.Schema({"x": sw.Feature("uint8", (20, 20))}, partial=True)
    assert convert(sw.HDF5(write_h5("a.h5", x=noise(20, 20, 20))), schema=schema).records == 20
