"""The one rule that finds splits in names."""

import os

import pytest

from shardwright.converters.source import Context
from shardwright.converters.splits import find_splits


def found(paths, root="/data", **options):
    context = Context(None, "", **options)
    named = find_splits(paths.split(), context, root)
    return "ask" if context.decisions.questions else named and " ".join(named.splits)


@pytest.mark.parametrize(
    ("paths", "splits"),
    [
        ("train.csv test.csv", "train test"),
        ("run_train.h5 run_test.h5", "train test"),
        ("cat/train/1.png cat/test/1.png", "train test"),
        ("train/val_fold/a.csv test/b.csv", "train test"),
        ("test_run/train/a.png test_run/val/a.png", "train val"),
        ("trainval/x test/x", "trainval test"),
        ("seg_train/a seg_test/a seg_pred/a", "train test pred"),
        ("X_train y_train X_test y_test", "train train test test"),
        ("test.csv", "test"),
        ("archive/test/cat/1.png archive/test/dog/1.png", "test test"),
        ("contest.csv latest.csv", None),
        ("bullet_train/1.jpg test_tube/1.jpg cat/1.jpg", None),
        ("train/1.jpg ship/1.jpg plane/1.jpg", None),
        ("extra.csv other.csv", None),
        ("cat/1.jpg dog/1.jpg test/1.jpg", "ask"),
        ("train.csv test.csv more.csv", "ask"),
        ("census.data census.test", "ask"),
        ("photos/1.jpg test_photos/2.jpg", "ask"),
    ],
)
def test_the_splits_of_some_paths(paths, splits):
    assert found(paths) == splits


def test_the_answers_settle_names_that_are_only_partly_splits():
    assert found("cat/1.jpg test/1.jpg", own_splits=True) == "train test"
    assert found("cat/1.jpg test/1.jpg", own_splits=False) is None


def test_a_folder_names_a_lone_split_unless_the_user_works_in_it():
    assert found("a.csv b.csv", "/data/test") == "test test"
    assert found("a.csv b.csv", "/data/test_results") is None
    os.mkdir("test")
    os.chdir("test")
    assert found("a.csv b.csv", os.getcwd()) is None


def test_the_rest_of_a_path_is_what_the_splits_share():
    paths = ["train/cat/1.png", "cat_test/1.png", "x_val.npy"]
    assert find_splits(paths, Context(None, "")).rests == ["cat/1.png", "cat/1.png", "x.npy"]
