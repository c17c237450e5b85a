import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from shardwright.images import pixels
from shardwright.images.header import header_of, jpeg_header, orient, png_header, png_is_whole, sniff
from support import assert_same, image_bytes, noise


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [("JPEG", "L"), ("JPEG", "RGB"), *(("PNG", mode) for mode in ("L", "LA", "RGB", "RGBA", "P"))],
)
def test_a_header_read_without_pillow_agrees_with_pillow(file_format, mode):
    data = image_bytes(Image.fromarray(noise(30, 20, 3)).convert(mode), file_format)
    header = jpeg_header(data) if file_format == "JPEG" else png_header(data)
    image = Image.open(io.BytesIO(data))
    assert (header.format, header.width, header.height, header.mode) == (image.format, *image.size, image.mode)
    assert header.channels == (3 if mode == "P" else len(image.getbands()))


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied_as_pillow_applies_it(file_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = image_bytes(noise(6, 9, 3), file_format, exif=exif)
    header = header_of(data)
    expected = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert (header.height, header.width, header.stored_size) == (*expected.shape[:2], (6, 9))
    assert_same(orient(pixels.decode(data, header), header.orientation), expected)


def test_a_png_is_whole_only_with_every_byte_as_written():
    data = image_bytes(noise(3, 3))
    assert png_is_whole(data)
    for end in range(len(data)):
        assert not png_is_whole(data[:end])
    for place in range(8, len(data)):
        assert not png_is_whole(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])


@pytest.mark.parametrize("data", [b"", b"BMW is a car", b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"P5 is a name"])
def test_bytes_that_only_start_like_an_image_are_none(data):
    assert sniff(data) is None
