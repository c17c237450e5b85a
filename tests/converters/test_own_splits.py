import pytest

from shardwright.converters.own_splits import SplitName, split_in, splits_of_paths


@pytest.mark.parametrize(
    ("name", "split", "rest"),
    [
        ("train", "train", ""),
        ("X_train", "train", "X"),
        ("train_set_x", "train", "set_x"),
        ("seg_TEST", "test", "seg"),
        ("xValid", "valid", "x"),
        ("testset.csv", "test", "set.csv"),
        ("val2017", "val", "2017"),
        ("data/train/images", "train", "data/images"),
        ("test-00000-of-00002.parquet", "test", "00000-of-00002.parquet"),
    ],
)
def test_a_split_s_word_is_found_and_taken_out(name, split, rest):
    assert split_in(name) == SplitName(split, rest)


@pytest.mark.parametrize("name", ["contest", "latest.csv", "value", "device", "trains", "train_val", "interval"])
def test_a_part_of_a_word_or_two_splits_name_none(name):
    assert split_in(name) is None


def test_folders_that_all_paths_share_do_not_count():
    assert splits_of_paths(["/test/a.csv", "/test/train/b.csv", "/test/train/val-0.csv"]) == [None, "train", "val"]
    assert splits_of_paths(["/d/train.csv", "/d/test.csv"]) == ["train", "test"]
