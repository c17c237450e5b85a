"""Images that are joined by name."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from helpers import cli, column, convert, noise, save_image, stored

RGB = noise(6, 8, 3)


def pair(key, low=(4, 6), high=(8, 12)):
    save_image(f"lr/{key}.png", noise(*low, 3))
    save_image(f"hr/{key}.png", noise(*high, 3))


def test_pairs_join_by_name_whatever_the_extension_or_the_accent_s_spelling():
    for key, value in {"v1/10": 10, "v1/2": 2, "v2/2": 22, "é.1": 1}.items():
        save_image(f"blur/{key}.bmp", np.full((4, 4), value, np.uint8))
        save_image(f"sharp/{unicodedata.normalize('NFD', key)}.PNG", np.full((4, 4), value, np.uint8))
    cli("convert", "pairs", "blur=blur", "sharp=sharp/", "-o", "out")
    found = [(record["key"], record["blur"].max(), record["sharp"].max()) for record in sw.open("out")]
    assert found == [("v1/2", 2, 2), ("v1/10", 10, 10), ("v2/2", 22, 22), ("é.1", 1, 1)]
    assert "key" not in sw.Reader("out", batch_size=2, training=True).dataset().element_spec


@pytest.mark.parametrize(
    ("low", "high"), [("set[1]/*_LR.png", "set[1]/*_HR.*"), ("set[1]/**/*_LR.png", "set[1]/*_HR.jp*g")]
)
def test_globs_join_by_what_the_wildcard_matches(low, high):
    for key in ("1", "2"):
        save_image(f"set[1]/{key}_LR.png", RGB)
        save_image(f"set[1]/{key}_HR.jpg", RGB)
    assert column(stored(sw.ImagePairs({"lr": low, "hr": high})), "key") == ["1", "2"]


def test_orphans_duplicates_and_odd_sizes_name_their_files():
    for key in "abc":
        pair(key)
    pair("odd", high=(8, 13))
    save_image("hr/orphan.png", RGB)
    save_image("hr/c.jpg", RGB)
    source = sw.ImagePairs({"lr": "lr", "hr": "hr"})
    with pytest.raises(sw.DataError) as caught:
        convert(source)
    assert str(caught.value).splitlines() == [
        "lr/c.png and hr/c.jpg: hr/c.png has the same name, 'c'.",
        "lr/odd.png and hr/odd.png: lr is 6x4 and hr is 13x8, where pairs have a scale of 2 (--any-size allows this).",
        "hr/orphan.png: no partner in lr.",
        "Fix the source, or pass skip_bad=3 to set them aside.",
    ]
    result = convert(source, skip_bad=3)
    assert (result.records, len(Path(result.rejects).read_text().splitlines())) == (2, 3)
    assert result.schema["hr"].shape == (8, 12, 3)


def test_sizes_are_compared_upright_and_resize_keeps_the_scale():
    pair("a")
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image("hr/a.png", noise(12, 8, 3), exif=exif)
    schema = convert(sw.ImagePairs({"hr": "hr", "lr": "lr"}, resize=(2, 3))).schema
    assert (schema["lr"].shape, schema["hr"].shape) == ((2, 3, 3), (4, 6, 3))
