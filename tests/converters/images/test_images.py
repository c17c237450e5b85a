"""The pixels of image files, as they are stored and read back."""

import glob
import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image, ImageOps

import shardwright as sw
from support import assert_same, batches, cli, column, convert, image_bytes, noise, put, save_image, stored

RGB = noise(6, 8, 3)


def folder(root="in", out="out", **options):
    flags = {name: options.pop(name) for name in ("channels", "resize", "encoding") if name in options}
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
    is_laid_on_white = mode.endswith("A") and channels < 4
    if is_laid_on_white:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    expected = np.atleast_3d(np.array(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])))
    found = both_ways("image")
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert np.abs(found.astype(int) - expected).max() <= is_laid_on_white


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


def test_alpha_that_nothing_uses_is_not_stored():
    for name in "ab":
        save_image(f"in/{name}.png", Image.fromarray(RGB).convert("RGBA"))
    save_image("in/c.png", RGB)
    assert_same([record["image"] for record in folder()], [RGB] * 3)
    assert_same(both_ways("image"), RGB)
    assert folder(out="asked", channels=4).schema["image"].shape == (6, 8, 4)
    save_image("in/b.png", noise(6, 8, 4))
    assert_same(folder(out="used")[1]["image"], noise(6, 8, 4))


def test_the_summary_counts_what_was_normalised():
    save_image("in/a.jpg", Image.fromarray(RGB).convert("CMYK"))
    save_image("in/b.png", noise(6, 8, 4))
    save_image("in/c.bmp", RGB)
    save_image("in/d.bmp", RGB[..., 0])
    assert set(convert(sw.ImageFolder("in")).notes) >= {
        "image: CMYK turned into RGB: 1 image.",
        "image: laid on white: 1 image.",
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
        (image_bytes(noise(64, 64, 3), "JPEG")[:-300], "cut off"),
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
