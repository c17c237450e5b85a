import os

import pytest

import shardwright as sw


def test_only_what_was_given_is_on_record_in_its_parsed_form():
    source = sw.HDF5("a.h5", features=["x=/images"], label="y", axis=0, per_file=False, raw=False, resize="8x9")
    assert source.describe() == {
        "kind": "hdf5",
        "paths": [os.path.abspath("a.h5")],
        "features": {"x": "/images"},
        "axis": 0,
        "per_file": False,
        "label": ["y"],
        "resize": [8, 9],
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda: sw.HDF5(["x=a.npy", "y=b.npy"], label="y"),
        lambda: sw.Table("a.csv", delimiter="tab", na="-", header_row=0, pad_rows=True),
        lambda: sw.ImageFolder("pets", labels=False, class_level=0, exclude="./old/"),
        lambda: sw.ImageFolder("pets", labels="labels.csv", multi_label=False),
        lambda: sw.ImagePairs(["blur", "sharp"], mask="sharp", resize=4),
        lambda: sw.LMDB("db", channel_order="BGR", names=["a", "b"]),
        lambda: sw.Detection("set", first_pixel=0),
    ],
)
def test_a_source_is_built_again_from_its_arguments(make):
    source = make()
    assert type(source)(**source.given()).describe() == source.describe()


def test_a_lone_table_and_a_lone_column_are_on_record_by_their_names():
    given = sw.ImageFolder("pets", labels=["a.csv"], label_column=["kind"]).given()
    assert (given["labels"], given["label_column"]) == (os.path.abspath("a.csv"), "kind")


def test_a_wrong_choice_is_told_the_right_ones():
    with pytest.raises(sw.UsageError, match="unwritten= is 'keep' or 'skip', not 'drop'"):
        sw.HDF5("a.h5", unwritten="drop")
