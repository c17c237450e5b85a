"""Stored images decode as in Pillow. A JPEG that was cut off and given an end marker again is a bad record."""

import io

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from shardwright.images import pixels
from shardwright.images.header import header_of
from support import assert_same, convert, image_bytes, noise, put

END = b"\xff\xd9"


def jpeg(**options):
    return image_bytes(noise(16, 24, 3), "JPEG", **options)


def padded(data):
    """With stray bytes between two segments, of which libjpeg warns before it gets to the picture."""
    return data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


def passes(data):
    try:
        pixels.check(data, header_of(data))
    except sw.DataError:
        return False
    return True


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str)
def test_every_cut_is_found(options):
    data = jpeg(**options)
    assert passes(data)
    assert [size for size in range(len(data) - len(END)) if passes(data[:size] + END)] == []


@pytest.mark.parametrize("progressive", [False, True])
def test_harmless_oddities_pass_and_hide_no_cut(progressive):
    data = jpeg(progressive=progressive)
    cmyk = image_bytes(Image.fromarray(noise(16, 24, 3)).convert("CMYK"), "JPEG", progressive=progressive)
    for sound in (padded(data), data[:-2] + bytes(20) + END, data + b"a trailer", data + data[:300], cmyk):
        assert passes(sound)
    assert not passes(padded(data)[:-40] + END)
    assert not passes(cmyk[:-40] + END)


@pytest.mark.parametrize("options", [{}, {"resize": 8}], ids=str)
def test_it_is_a_bad_record(options):
    put("in/a/cut.jpg", jpeg()[:-40] + END)
    put("in/a/sound.jpg", jpeg())
    with pytest.raises(sw.DataError, match=r"cut\.jpg.*cut off"):
        convert(sw.ImageFolder("in", **options))


def test_validate_finds_one_that_is_stored_and_it_still_opens(monkeypatch):
    put("in/a/cut.jpg", jpeg()[:-40] + END)
    with monkeypatch.context() as patch:
        patch.setattr(pixels, "_require_whole_jpeg", lambda data: None)  # As the first release did.
        convert(sw.ImageFolder("in"))
    report = sw.validate("out")
    assert not report.ok and "cut off" in str(report)
    assert sw.open("out")[0]["image"].shape == (16, 24, 3)


IMAGE = sw.Feature("uint8", (None, None, 3), kind="image")


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_the_first_rows_of_a_turned_photo_are_those_that_pillow_gives_unturned(progressive, subsampling):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = image_bytes(noise(37, 21, 3), "JPEG", exif=exif, progressive=progressive, subsampling=subsampling)
    image, whole = pixels.StoredImage(data, IMAGE), np.array(Image.open(io.BytesIO(data)))
    assert image.shape == (37, 21, 3)
    for stop in range(1, 38):
        assert_same(image.decode_down_to(stop)[:stop], whole[:stop])


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    "spoil",
    [bytes, lambda data: data[:-2] + bytes(20) + END, lambda data: data[:-40] + END],
    ids=["sound", "stray bytes", "cut"],
)
def test_a_warning_changes_no_pixel_and_leaves_none_unwritten(mode, spoil):
    data = spoil(image_bytes(Image.fromarray(noise(16, 24, 3)).convert(mode), "JPEG"))
    for channels, wanted in [(1, "L"), (3, "RGB")]:
        image = Image.open(io.BytesIO(data))
        image.draft(wanted, None)  # Grey is then the stored luma, as in TensorFlow.
        feature, out = sw.Feature("uint8", (16, 24, channels), kind="image"), noise(16, 24, channels, seed=1)
        pixels.stored_pixels(data, feature, out)
        assert_same(out, np.atleast_3d(image.convert(wanted)))


def test_a_file_that_hides_a_smaller_picture_from_the_header_is_an_error():
    small = image_bytes(noise(8, 8, 3), "JPEG")[2:]
    skipped = bytes(0xFFFE - 2 - len(small) - 2)  # The marker 0x01 has no length, so libjpeg reads on.
    data = b"\xff\xd8\xff\x01\xff\xfe\x00\x02" + small + skipped + jpeg()[2:]
    image = pixels.StoredImage(data, IMAGE)
    assert image.shape == (16, 24, 3)
    with pytest.raises(sw.DataError, match="cannot be decoded"):
        image.decode()


def test_a_file_without_its_end_is_an_error_even_if_only_its_first_row_is_wanted():
    with pytest.raises(sw.DataError, match="cannot be decoded"):
        pixels.StoredImage(jpeg()[:-40], IMAGE).decode_down_to(1)


def test_a_stored_jpeg_is_held_to_the_limit_of_pixels():
    data = jpeg().replace(b"\x08\x00\x10\x00\x18", b"\x08\xff\x00\xff\x00", 1)
    with pytest.raises(sw.DataError, match="over the limit"):
        pixels.StoredImage(data, IMAGE)


def test_a_real_one(shared):
    assert not passes((shared / "damaged/cut_with_end_marker.jpg").read_bytes())
