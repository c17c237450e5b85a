"""A JPEG that was cut off and given an end marker again is a bad record."""

import pytest
from PIL import Image

import shardwright as sw
from shardwright.images import pixels
from shardwright.images.header import header_of
from support import convert, image_bytes, noise, put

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


def test_a_real_one(shared):
    assert not passes((shared / "damaged/cut_with_end_marker.jpg").read_bytes())
