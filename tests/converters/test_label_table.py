"""A folder of images with a table of labels."""

import pytest

import shardwright as sw
from helpers import column, noise, put, save_image, stored

RGB = noise(6, 8, 3)


def folder(labels, **options):
    return stored(sw.ImageFolder("in", labels=labels), shuffle=False, **options)


@pytest.mark.parametrize(
    "table",
    [
        "file,label\n007.png,dog\n8.png,cat\n",
        "breed;id\r\ncat;8\r\ndog;007\r\n",
        "n,path,class\n1,in\\8.png,cat\n2,in\\007.png,dog\n",
    ],
)
def test_a_table_of_labels_is_joined_by_name(table):
    save_image("in/007.png", RGB)
    save_image("in/8.png", RGB)
    data = folder(labels=put("in/labels.csv", table))
    assert [(record["key"], data.schema["label"].classes[record["label"]]) for record in data] == [
        ("007.png", "dog"),
        ("8.png", "cat"),
    ]


def test_labels_without_images_and_images_without_labels_are_bad_records():
    for name in "ab":
        save_image(f"in/{name}.png", RGB)
    put("labels.csv", "file,label\na.png,x\nc.png,y\n")
    with pytest.raises(
        sw.DataError, match=r"(?s)in/b\.png: .*no row for it.*labels\.csv, row 3: 'c\.png' names no image"
    ):
        folder(labels="labels.csv")
    assert column(folder(labels="labels.csv", skip_bad=2), "key") == ["a.png"]
