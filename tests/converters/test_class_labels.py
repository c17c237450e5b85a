"""Datasets and attributes as class labels."""

import h5py
import numpy as np
import pytest

import shardwright as sw
from support import column, convert, noise, stored, write_h5
from support.arrays import (
    error_of,
    strictly,
)


@pytest.mark.parametrize(
    ("values", "classes", "ids"),
    [
        (["dog", "cat", "dog"], ("cat", "dog"), [1, 0, 1]),
        ([10, -1, 2], ("-1", "2", "10"), [2, 0, 1]),
        ([[3.0], [1.0], [np.nan]], ("1", "3"), [1, 0, None]),
        ([0, 3, 1], ("0", "1", "2", "3"), [0, 3, 1]),
        (["cat", "Cat ", "cat"], ("cat",), [0, 0, 0]),
        ([True, False, True], ("false", "true"), [1, 0, 1]),
        ([[1, 5], [5, 5], [9, 1]], ("1", "5", "9"), [[0, 1], [1, 1], [2, 0]]),
    ],
)
def test_names_and_numbers_become_classes(values, classes, ids):
    write_h5("a.h5", x=noise(3, 2), y=values)
    data = stored(sw.HDF5("a.h5", label="y"))
    assert (data.schema["y"].classes, column(data, "y")) == (classes, ids)
    assert sw.validate("out", against_source=True).ok


def test_a_file_s_attribute_labels_all_its_rows():
    for name, count in (("oak", 2), ("elm", 1)):
        with h5py.File(f"{name}.h5", "w") as file:
            file["x"], file.attrs["species"] = noise(count, 2), name
    data = sw.open(strictly("*.h5", "--label", "species"))
    assert (data.schema["attrs/species"].classes, column(data, "attrs/species")) == (("elm", "oak"), [0, 1, 1])


def test_two_labels_of_groups():
    with h5py.File("a.h5", "w") as file:
        for number, (kind, grade) in enumerate([("b", 4), ("a", 2)]):
            file[f"{number}/grade"] = grade
            file[str(number)].attrs["kind"] = kind
    data = sw.open(strictly("a.h5", "--per-group", "*", "--label", "kind", "--label", "grade"))
    assert (column(data, "attrs/kind"), column(data, "grade")) == ([1, 0], [1, 0])


@pytest.mark.parametrize("label", ["y", None])
def test_appended_numbers_are_matched_to_the_stored_classes_by_name(label):
    convert(sw.HDF5(write_h5("a.h5", y=[1, 2, 3]), label="y"))
    convert(sw.HDF5(write_h5("b.h5", y=[2, 1]), label=label), append=True)
    assert column(sw.open("out"), "y") == [0, 1, 2, 1, 0]


@pytest.mark.parametrize("label", ["y", None])
def test_numbers_are_ids_into_declared_class_names(label):
    schema = sw.Schema({"y": sw.Feature("int64", classes=["no", "yes"])})
    assert column(stored(sw.HDF5(write_h5("a.h5", y=[1, 0]), label=label), schema=schema), "y") == [1, 0]


def test_an_unknown_label_names_the_nearest_feature():
    assert "Did you mean 'label'" in error_of(write_h5("a.h5", label=[1]), "--label", "lable", status=2)
