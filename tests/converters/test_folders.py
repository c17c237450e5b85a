"""The classes and splits of a folder of images."""

import pytest

import shardwright as sw
from helpers import column, convert, noise, put, save_image, stored

RGB = noise(6, 8, 3)


def test_class_and_split_folders_with_their_clutter():
    for path in (
        "Train/cat/1.png",
        "Train/cat/more/2.PNG",
        "Train/chien é [x]/1.png",
        "val/chien é [x]/3.png",
        "test/9.png",
    ):
        save_image(f"in/{path}", RGB)
    for path in (
        ".DS_Store",
        "Train/cat/._1.png",
        "Train/cat/Thumbs.db",
        "Train/.ipynb_checkpoints/1.png",
        "README.md",
    ):
        put(f"in/{path}", b"junk")
    result = convert(sw.ImageFolder("in"))
    assert result.splits == {"train": 3, "val": 1, "test": 1}
    assert result.schema["label"].classes == ("cat", "chien é [x]")
    assert result.notes == ("Ignored 1 file in in, not images: README.md.",)
    assert sorted(column(sw.open("out", "train"), "label")) == [0, 0, 1]
    assert (column(sw.open("out", "val"), "label"), column(sw.open("out", "test"), "label")) == ([1], [None])
    with pytest.raises(sw.UsageError, match="its own splits"):
        convert(sw.ImageFolder("in"), "again", splits={"a": 0.5, "b": 0.5})
    with pytest.raises(sw.UsageError, match="already holds a split 'val'"):
        convert(sw.ImageFolder("in/val"), split="val")


def test_folders_shuffle_by_default_and_an_added_split_reuses_class_ids():
    for index in range(40):
        save_image(f"in/{'ab'[index // 20]}/{index}.png", RGB)
    save_image("more/b/0.png", noise(9, 9, 3))
    labels = column(stored(sw.ImageFolder("in")), "label")
    assert sorted(labels) == [0] * 20 + [1] * 20 != labels
    assert column(stored(sw.ImageFolder("more"), split="test"), "label") == [1]
    for split, shape in {"train": [1, 6, 8, 3], "test": [1, 9, 9, 3]}.items():
        assert sw.Reader("out", split, batch_size=1, training=True).dataset().element_spec["image"].shape == shape
    save_image("more/c/0.png", RGB)
    with pytest.raises(sw.DataError, match=r"more/c/0\.png: .*one of the classes 'a', 'b', found 'c'"):
        convert(sw.ImageFolder("more"), split="other")
