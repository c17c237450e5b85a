"""Train and test sets inside files, and in their names."""

import numpy as np
import pytest

import shardwright as sw
from support import noise, write_h5
from support.arrays import (
    answers,
    by_split,
    error_of,
    readings,
    strictly,
    write_mat,
)

NAMINGS = {
    "train/x": "x",
    "data/train/x": "data/x",
    "X_train": "X",
    "Xtrain": "X",
    "trainX": "X",
    "train_images": "images",
    "train": "data",
}


@pytest.mark.parametrize(("path", "length"), [*((path, 3) for path in NAMINGS), ("train/x", 2)])
def test_splits_in_the_names_of_datasets(path, length):
    name, train, test = NAMINGS[path], [[1], [2], [3]], [[7], [8], [9]][:length]
    write_h5("a.h5", **{path: train, path.replace("train", "test"): test})
    assert by_split(strictly("a.h5"), name) == {"train": train, "test": test}
    assert by_split(strictly("a.h5", "--no-own-splits"), name) == {"train": train + test}


def test_features_are_chosen_with_or_without_their_split_and_a_test_set_may_lack_labels():
    write_h5("a.h5", X_train=noise(4, 2), Y_train=[5, 6, 5, 6], X_test=noise(2, 2), names=["a", "b"])
    out = strictly("a.h5", "--label", "Y")
    assert by_split(out, "Y") == {"train": [0, 1, 0, 1], "test": [None, None]}
    assert sw.validate(out, against_source=True).ok
    assert list(sw.open(strictly("a.h5", "--feature", "image=X"), "test").schema) == ["image"]
    out = strictly("a.h5", "--feature", "X_train", "--feature", "X_test")
    assert by_split(out, "X") == {"train": noise(4, 2).tolist(), "test": noise(2, 2).tolist()}
    assert list(by_split(strictly("a.h5", "--feature", "X_test"), "X_test")) == ["test"]


@pytest.mark.parametrize("flags", [[], ["--per-file"]], ids=str)
def test_splits_in_the_names_of_files(flags):
    write_h5("run_train.h5", x=[1, 2])
    write_h5("run_test.h5", x=[3])
    found = by_split(strictly("*.h5", *flags), "x")
    assert found == ({"train": [[1, 2]], "test": [[3]]} if flags else {"train": [1, 2], "test": [3]})
    assert list(by_split(strictly("*.h5", *flags, "--no-own-splits"), "x")) == ["train"]


def test_files_whose_datasets_repeat_their_split():
    write_h5("train_cats.h5", train_set_x=noise(5, 3), train_set_y=np.arange(5), list_classes=[b"no", b"yes"])
    write_h5("test_cats.h5", test_set_x=noise(2, 3), test_set_y=[8, 9], list_classes=[b"no", b"yes"])
    out = strictly("*.h5")
    assert list(sw.open(out, "test").schema) == ["set_x", "set_y"]
    assert by_split(out, "set_y") == {"train": [0, 1, 2, 3, 4], "test": [8, 9]}


def test_splits_of_whole_groups():
    write_h5("a.h5", **{f"{split}/{n}/x": [n] * (n + 1) for split in ("train", "val") for n in range(2)})
    out = answers("a.h5")["each of them is one record"]
    assert by_split(out, "key") == {"train": ["train/0", "train/1"], "val": ["val/0", "val/1"]}


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_each_split_of_a_mat_file_finds_its_axis(version):
    sets = {"Xtrain": noise(30, 4), "ytrain": noise(30, 1), "Xtest": noise(4, 4), "ytest": noise(4, 1)}
    out = strictly(write_mat("a.mat", version, **sets))
    assert by_split(out, "X") == {"train": sets["Xtrain"].tolist(), "test": sets["Xtest"].tolist()}


def test_own_splits_of_a_source_that_has_none_is_an_error():
    assert "no train, val or test" in error_of(write_h5("a.h5", x=[1]), "--own-splits", status=2)


def test_a_split_with_too_few_labels_to_show_the_axis_follows_the_largest():
    sets = {"Xtrain": noise(30, 50), "ytrain": np.ones((30, 1)), "Xtest": noise(2, 50), "ytest": np.eye(2, 1)}
    out = strictly(write_mat("a.mat", "5", **sets))
    assert by_split(out, "X")["test"] == sets["Xtest"].tolist()


def test_groups_of_equal_length_that_are_splits_share_no_record():
    write_h5("a.h5", **{"trainval/x": [1, 2], "trainval/y": [0, 1], "test/x": [3, 4], "test/y": [1, 1]})
    assert by_split(strictly("a.h5"), "x") == {"trainval": [1, 2], "test": [3, 4]}


@pytest.mark.parametrize(
    "lists",
    [
        {"train_idx": [3, 0, 1], "test_idx": [2]},
        {"split/train": [4, 1, 2], "split/test": [3]},
        {"train_mask": [True, True, False, True], "test_mask": [False, False, True, False]},
    ],
    ids=str,
)
def test_lists_that_name_each_row_once_are_its_splits(lists):
    write_h5("a.h5", x=noise(4, 3), id=np.arange(4), **lists)
    assert by_split(strictly("a.h5"), "id") == {"train": [0, 1, 3], "test": [2]}


def test_a_test_set_under_an_unknown_name_is_not_dropped_unasked():
    write_h5("a.h5", trX=noise(50, 4), trY=noise(50), teX=noise(9, 4), teY=noise(9))
    assert [len(data) for data in readings("a.h5")] == [50, 9, 1]


def test_what_has_a_twin_in_the_test_set_is_for_training():
    write_h5("a.h5", X=noise(3, 2), y=[0, 1, 2], Xtest=noise(3, 2), testy=[3, 4, 5])
    assert by_split(strictly("a.h5"), "y") == {"train": [0, 1, 2], "test": [3, 4, 5]}


def test_lists_that_miss_some_rows_are_not_pooled_unasked():
    write_h5("a.h5", x=noise(40, 3), train_idx=[3, 0, 1], test_idx=[2])
    assert [len(data) for data in readings("a.h5")] == [40]


def test_a_class_is_the_same_in_every_split():
    counts = {"train/cat": 3, "train/dog": 2, "test/cat": 1, "test/dog": 1}
    write_h5("a.h5", **{path: noise(count, 4, 6) for path, count in counts.items()})
    out = answers("a.h5")["each holds the rows of one class"]
    assert by_split(out, "key") == {"train": [0, 0, 0, 1, 1], "test": [0, 1]}
    assert sw.validate(out, against_source=True).ok


def test_most_of_a_file_in_no_split_is_a_question():
    write_h5("a.h5", x_train=noise(6, 3), x_test=noise(2, 3), weights=noise(50, 400))
    (out,) = answers("a.h5").values()
    assert by_split(out, "x") == {"train": noise(6, 3).tolist(), "test": noise(2, 3).tolist()}


def test_samples_in_no_split_are_not_dropped_unasked():
    write_h5("a.h5", x_train=noise(9, 3), x_test=noise(2, 3), x_unlabeled=noise(4, 3, seed=1))
    splits, unlabeled = answers("a.h5").values()
    assert by_split(splits, "x") == {"train": noise(9, 3).tolist(), "test": noise(2, 3).tolist()}
    assert by_split(unlabeled, "x_unlabeled") == {"train": noise(4, 3, seed=1).tolist()}


def test_a_file_of_samples_in_no_split_is_not_dropped_unasked():
    for name, count in {"x_train": 9, "x_test": 2, "x_unlabeled": 4}.items():
        np.save(name, noise(count, 3))
    np.save("y_train", np.arange(9))
    splits, unlabeled = answers("*.npy").values()
    assert by_split(splits, "x") == {"train": noise(9, 3).tolist(), "test": noise(2, 3).tolist()}
    assert by_split(unlabeled, "data") == {"train": noise(4, 3).tolist()}
