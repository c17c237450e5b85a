"""Every real image, pair and LMDB reads back equal to an independent oracle, or is refused for a listed reason."""

import imagecodecs
import lmdb
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import shardwright as sw
from support import SHARED, assert_same, batches, put, stored

REFUSED = {
    "truncated_jpeg.jpg": "truncated",
    "HEMT_DC_1_eval.minidb": "MiniDB",
    "test1_blur.jpg": "1000x911 and b is 1000x913",
    "test1_sharp.jpg": "1000x911 and b is 1000x913",
}
SEVERAL_PAGES = ("dispose_bgnd.gif", "iss634.webp", "multipage.tiff")
FILES = [
    path
    for kind in ("images", "lmdb", "pairs")
    for path in sorted((SHARED / kind).rglob("*"))
    if path.is_file() and path.name != "meta_info.txt"
]


def pixels_of(path, found):
    """By TensorFlow for deep PNGs, by libtiff for deep colour TIFFs, and by Pillow for the rest."""
    if path.suffix == ".png" and path.read_bytes()[24] == 16:
        return tf.io.decode_png(path.read_bytes(), found.shape[2], tf.uint16).numpy()
    if path.name == "tiff_16bit_RGB.tiff":
        return imagecodecs.tiff_decode(path.read_bytes())
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode[0] in "IF":
        return np.atleast_3d(image).astype(found.dtype, casting="same_kind" if image.mode == "F" else "unsafe")
    has_alpha = image.mode.endswith("A") or (image.mode == "P" and "transparency" in image.info)
    if has_alpha and image.convert("RGBA").getextrema()[3][0] == 255:
        return np.atleast_3d(image.convert("L" if image.mode == "LA" else "RGB"))
    return np.atleast_3d(image.convert("RGBA" if has_alpha else "L" if image.mode in ("1", "L") else "RGB"))


def check_image(path):
    put(f"in/{path.name}", path.read_bytes())
    found = stored(sw.ImageFolder("in", pages="first" if path.name in SEVERAL_PAGES else None))[0]["image"]
    assert_same(found, pixels_of(path, found))
    assert (found.itemsize > 1) == any(mark in path.name for mark in ("16", "12bit", "32bit", "i_trns"))
    assert_same(batches(sw.Reader("out", batch_size=1, training=False).dataset())[0]["image"][0], found)


def check_pair(path):
    if path.parent.name == "side_by_side":
        data = stored(
            sw.ImagePairs({"a": path.parent / f"{path.stem}*", "b": path.parent / f"{path.stem}*"}, side_by_side=True)
        )
        assert_same(np.hstack([data[0]["a"], data[0]["b"]]), np.array(Image.open(path).convert("RGB")))
        return
    ends = ("-inputs.png", "-targets.png") if path.suffix == ".png" else ("_blur.jpg", "_sharp.jpg")
    for record in stored(sw.ImagePairs({name: path.parent / f"*{end}" for name, end in zip("ab", ends, strict=True)})):
        for name, end in zip("ab", ends, strict=True):
            assert_same(record[name], np.array(Image.open(path.parent / f"{record['key']}{end}")))


def check_lmdb(path):
    records = list(stored(sw.LMDB(path)))
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment, environment.begin() as entries:
        for record, (key, value) in zip(records, entries.cursor(), strict=True):
            assert record["key"] == key.decode()
            assert_same(
                record.get("image", record.get("value")), tf.io.decode_png(value) if "image" in record else value
            )


CHECKS = {"images": check_image, "pairs": check_pair, "lmdb": check_lmdb}


@pytest.mark.slow
@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(SHARED)))
def test_a_real_file(path):
    check = CHECKS[path.relative_to(SHARED).parts[0]]
    if path.name in REFUSED:
        with pytest.raises(sw.DataError, match=REFUSED[path.name]):
            check(path)
    else:
        check(path)
