"""Pixels, folders and pairs."""

import glob
import io
import struct
import unicodedata
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image, ImageOps

import shardwright as sw
from helpers import assert_same, batches, cli, column, convert, image_bytes, noise, put, save_image, stored

RGB = noise(6, 8, 3)


def folder(root="in", out="out", **options):
    flags = {
        name: options.pop(name)
        for name in ("channels", "resize", "encoding", "labels", "label_column")
        if name in options
    }
    return stored(sw.ImageFolder(root, **flags), out, shuffle=False, **options)


def stored_bytes(name):
    records = batches(tf.data.TFRecordDataset(sorted(glob.glob("out/train-*"))))
    return [tf.train.Example.FromString(record).features.feature[name].bytes_list.value[0] for record in records]


def both_ways(name, out="out"):
    """The first record's pixels, which both readers must agree on."""
    pixels = sw.open(out)[0][name]
    assert_same(batches(sw.Reader(out, batch_size=1, training=False).dataset(), 1)[0][name][0], pixels)
    return pixels


def test_good_files_keep_their_bytes_whatever_their_names():
    files = {"a.JPG": image_bytes(RGB, "JPEG"), "b.jpg": image_bytes(RGB), "c": image_bytes(RGB[..., 0], "JPEG")}
    for name, data in files.items():
        put(f"in/{name}", data)
    data = folder()
    assert stored_bytes("image") == list(files.values())
    for record, file in zip(data, files.values(), strict=True):
        assert_same(record["image"], np.array(Image.open(io.BytesIO(file)).convert("RGB")))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation_is_applied(kind):
    expected = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        put(f"in/{orientation}.png", data := image_bytes(RGB, kind, exif=exif))
        expected.append(np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))
    for record, pixels in zip(folder(), expected, strict=True):
        assert_same(record["image"], pixels)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_any_mode_reads_as_any_channel_count(mode, channels):
    image = Image.fromarray(noise(6, 8, 4)).convert(mode) if mode != "P" else Image.fromarray(RGB).quantize(7)
    save_image("in/a.png", image)
    folder(channels=channels)
    assert_same(both_ways("image"), np.atleast_3d(np.array(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]))))


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", noise(5, 6, 3, dtype=np.uint16)),
        ("a.tif", noise(5, 6, 3, dtype=np.uint16)),
        ("a.tif", noise(5, 6, 3).astype(np.float32) / 7),
        ("a.tif", noise(5, 6, 7)),
        ("a.ppm", noise(5, 6, 3, dtype=np.uint16)),
    ],
)
def test_deep_and_multi_band_images_lose_nothing(name, pixels):
    if name == "a.tif":
        tifffile.imwrite(
            "a.tif", pixels, photometric="rgb" if pixels.shape[2] == 3 else "minisblack", planarconfig="contig"
        )
        data = Path("a.tif").read_bytes()
    else:
        data = imagecodecs.png_encode(pixels) if name == "a.png" else b"P6 6 5 65535\n" + pixels.astype(">u2").tobytes()
    put(f"in/{name}", bytes(data))
    folder()
    assert_same(both_ways("image"), pixels)


def test_mixed_depths_widen_unless_narrowing_is_asked_for():
    deep = noise(6, 8, dtype=np.uint16)
    save_image("in/a.png", RGB[..., 0])
    save_image("in/b.png", deep)
    assert "widened from 8 to 16 bits" in cli("convert", "images", "in", "-o", "out", "--no-shuffle").stderr
    assert_same(both_ways("image")[..., 0], RGB[..., 0] * np.uint16(257))
    assert_same(folder(out="narrow", cast={"image": "uint8"})[1]["image"][..., 0], np.rint(deep / 257).astype(np.uint8))


def test_the_summary_counts_what_was_normalised():
    save_image("in/a.jpg", Image.fromarray(RGB).convert("CMYK"))
    save_image("in/b.png", noise(6, 8, 4))
    save_image("in/c.bmp", RGB)
    save_image("in/d.bmp", RGB[..., 0])
    assert set(convert(sw.ImageFolder("in")).notes) == {
        "image: CMYK turned into RGB: 1 image.",
        "image: alpha dropped (--channels 4 keeps it): 1 image.",
        "image: BMP stored as PNG: 2 images.",
        "image: grey read as colour: 1 image.",
    }


@pytest.mark.parametrize("encoding", ["raw", "png", "jpeg"])
def test_resize_and_encoding(encoding):
    smooth = Image.fromarray(RGB).resize((64, 48), Image.Resampling.BICUBIC)
    save_image("in/a.png", smooth)
    folder(resize="24x32", encoding=encoding)
    expected = np.array(smooth.resize((32, 24), Image.Resampling.BICUBIC))
    assert np.abs(both_ways("image") - expected.astype(int)).max() <= (15 if encoding == "jpeg" else 0)
    assert stored_bytes("image")[0].startswith(
        {"raw": expected.tobytes(), "png": b"\x89PNG", "jpeg": b"\xff\xd8"}[encoding]
    )


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 0, 0, 0, 0)
    good = image_bytes(RGB)
    return good[:12] + header + struct.pack(">I", zlib.crc32(header)) + good[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (image_bytes(noise(64, 64, 3), "JPEG")[:-300], "truncated"),
        (image_bytes(RGB)[:-14] + b"\0" + image_bytes(RGB)[-13:], "checksum"),
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (huge_png(), "12000x12000, over the limit"),
    ],
    ids=["cut", "checksum", "empty", "html", "huge"],
)
def test_a_broken_image_is_named_now_or_set_aside(data, message):
    save_image("in/good.png", RGB)
    put("in/bad.jpg", data)
    with pytest.raises(sw.DataError, match=f"in/bad.jpg: .*{message}"):
        convert(sw.ImageFolder("in"))
    assert column(folder(skip_bad=1), "key") == ["good.png"]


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


def test_side_by_side_images_are_cut():
    save_image("in/a.png", RGB)
    cli("convert", "pairs", "left=in", "right=in", "--side-by-side", "-o", "out")
    assert_same(both_ways("left"), RGB[:, :4])
    assert_same(both_ways("right"), RGB[:, 4:])


@pytest.mark.parametrize("form", ["palette", "grey", "16-bit", "1-bit", "2-bit palette", "gif"])
def test_masks_keep_their_class_ids(form):
    known = {
        "16-bit": np.uint16([0, 5, 300, 65535]),
        "1-bit": np.uint8([0, 1, 1, 0]),
        "2-bit palette": np.uint8([0, 1, 2, 3]),
    }
    ids = np.tile(known.get(form, np.uint8([0, 5, 15, 255])), (4, 1))
    image = Image.fromarray(ids.astype(bool) if form == "1-bit" else ids)
    if form in ("palette", "2-bit palette", "gif"):
        image.putpalette(noise(4 if form == "2-bit palette" else 256, 3).tobytes())
    save_image(f"mask/a.{'gif' if form == 'gif' else 'png'}", image, optimize=False)
    save_image("image/a.jpg", noise(4, 4, 3))
    convert(sw.ImagePairs({"image": "image", "mask": "mask"}, mask="mask"))
    assert_same(both_ways("mask"), ids[..., None])
    convert(sw.ImagePairs({"image": "image", "mask": "mask"}, mask="mask", resize=12, encoding="jpeg"), "large")
    assert_same(both_ways("mask", "large")[..., 0], ids.repeat(3, 0).repeat(3, 1))
