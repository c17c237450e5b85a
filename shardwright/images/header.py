"""What an image file holds, from its first bytes. The content decides, never the name."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

from PIL import Image, UnidentifiedImageError

from shardwright import limits
from shardwright.errors import DataError, Error
from shardwright.images import quick
from shardwright.images.channels import GREY, GREY_ALPHA, RGB, RGBA
from shardwright.images.facts import Header as Header
from shardwright.images.orientation import ORIENTATION_TAG, ORIENTATIONS, UPRIGHT, turned_size

# A closed list: some of Pillow's other plugins narrow deep colour in silence, and EPS runs a program.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM")
JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_PAGES = 4096  # Of a TIFF. No more are looked at.
_HEAD_BYTES = 4096
# By Pillow's mode. Any other is read as RGB.
_CHANNELS = {
    **dict.fromkeys(("1", "L", "I", "F", "I;16", "I;16B"), GREY),
    "LA": GREY_ALPHA,
    **dict.fromkeys(("RGBA", "RGBa", "PA"), RGBA),
}
_ORIENTATION_SOURCES = frozenset({"exif", "xmp", "Raw profile type exif"})  # Keys of Pillow's `info`.
_PEAK_OF_8_BITS = 255
_OVERVIEW_SHARE = 0.6  # Of the first page's sides. The levels of a pyramid halve them, or more.


def looks_like_image(head: bytes) -> bool:
    """Whether some bytes start as an image file does. A PNM's two letters are too weak a sign to count."""
    is_bmp = head[:2] == b"BM" and head[6:10] == bytes(4)
    is_webp = head[:4] == b"RIFF" and head[8:12] == b"WEBP"
    return head.startswith((JPEG, PNG, b"GIF87a", b"GIF89a", *TIFF)) or is_bmp or is_webp


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into one clear error."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise DataError("not an image (JPEG, PNG, TIFF, WebP, GIF, BMP or PNM), or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise DataError(f"the image is over the limit of {limits.PIXELS:,} pixels") from error
    except Exception as error:
        raise DataError(f"the image cannot be decoded ({error})") from error


def open_image(data: bytes) -> Any:
    return Image.open(io.BytesIO(data), formats=FORMATS)


def read_header(file: BinaryIO) -> Header:
    """Raises DataError for a file that is no image, or is over the limit of pixels."""
    head = file.read(_HEAD_BYTES)
    if not head:
        raise DataError("the file is empty")
    header = None
    if head.startswith(PNG):
        header = quick.png_header(head)
    elif head.startswith(JPEG):
        header = quick.jpeg_header(head)
    if header is None:
        header = _by_library(file, head)
    layers = max(1, header.channels // RGBA)  # A TIFF of many bands counts as several images.
    if header.height * header.width * layers > limits.PIXELS:
        raise DataError(f"the image is {header.width}x{header.height}, over the limit of {limits.PIXELS:,} pixels")
    return header


def header_of(data: bytes) -> Header:
    return read_header(io.BytesIO(data))


def sniff(data: bytes) -> Header | None:
    """The header, if some bytes of unknown meaning are an image file."""
    if not looks_like_image(data):
        return None
    try:
        return header_of(data)
    except DataError:
        return None


def _by_library(file: BinaryIO, head: bytes) -> Header:
    file.seek(0)
    with decoding():
        if head.startswith(TIFF):
            return _tiff(file, head)
        return _pillow(Image.open(file, formats=FORMATS), head)


def _pillow(image: Any, head: bytes) -> Header:
    file_format = image.format
    if file_format == "MPO":  # A camera's JPEG, with further pictures after its end.
        file_format = "JPEG"
    channels, dtype = _CHANNELS.get(image.mode, RGB), "uint8"
    if image.mode == "P" and "transparency" in image.info:
        channels = RGBA
    if file_format == "PNG" and quick.png_bits(head) == 16:
        channels, dtype = quick.png_channels(head), "uint16"
    elif file_format == "PPM":
        dtype = _pnm_dtype(image)
    orientation = _orientation(image)
    animated = file_format not in ("JPEG", "TIFF") and getattr(image, "is_animated", False)
    height, width = turned_size(image.height, image.width, orientation)
    return Header(file_format, height, width, channels, dtype, image.mode, orientation, animated)


def _orientation(image: Any) -> int:
    if image.format == "TIFF":  # Pillow turns a TIFF by itself.
        return UPRIGHT
    if _ORIENTATION_SOURCES.isdisjoint(image.info):
        return UPRIGHT
    found: Any = Image.Image.getexif(image).get(ORIENTATION_TAG)  # The base method spares a PNG its decoding.
    return int(found) if found in ORIENTATIONS else UPRIGHT


def _pnm_dtype(image: Any) -> str:
    if image.mode == "F":
        return "float32"
    if image.mode == "I" or pnm_peak(image) > _PEAK_OF_8_BITS:
        return "uint16"
    return "uint8"


def pnm_peak(image: Any) -> int:
    """The largest sample that a PNM header allows, where Pillow would rescale it."""
    tile = image.tile[0]
    if tile.codec_name.startswith("ppm") and isinstance(tile.args, tuple):
        return int(tile.args[-1])
    return _PEAK_OF_8_BITS


def _tiff(file: BinaryIO, head: bytes) -> Header:
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        header, pages = _deep_tiff(tiff.pages.first), page_count(tiff)
    file.seek(0)
    return replace(header or _pillow(Image.open(file, formats=FORMATS), head), animated=pages > 1, pages=pages)


def page_count(tiff: Any) -> int:
    """Also of a stack that is stored under one page, as ImageJ's large files and volumetric ones are."""
    stated = (tiff.imagej_metadata or {}).get("images", 1)
    return min(MOST_PAGES + 1, max(len(full_pages(tiff)), int(tiff.pages.first.imagedepth), int(stated)))


def full_pages(tiff: Any) -> list[Any]:
    """The pages of an open TIFF that are images of their own, unlike its thumbnails, overviews and transparency."""
    first = tiff.pages.first
    height, width = first.imagelength * _OVERVIEW_SHARE, first.imagewidth * _OVERVIEW_SHARE
    return [first] + [
        page
        for page in islice(tiff.pages, 1, MOST_PAGES + 1)
        if not (page.is_reduced or page.is_mask or (page.imagelength < height and page.imagewidth < width))
    ]


def _deep_tiff(page: Any) -> Header | None:
    """The header of a TIFF that Pillow would narrow or refuse."""
    import tifffile

    bands, bits = page.samplesperpixel, page.bitspersample
    if isinstance(bits, tuple):  # Bands of unequal depth, such as 5, 6 and 5 bits.
        return None
    is_shallow = bits <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT
    is_multiband = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and bands > GREY_ALPHA
    if is_shallow and not is_multiband:
        return None
    if page.dtype is None or page.dtype.kind not in "iuf" or page.photometric > tifffile.PHOTOMETRIC.RGB:
        raise DataError(f"a {bits}-bit {page.photometric.name} TIFF is not supported; save it as RGB or grey")
    orientation = int(page.tags.valueof(ORIENTATION_TAG, UPRIGHT))
    height, width = turned_size(int(page.imagelength), int(page.imagewidth), orientation)
    return Header("TIFF", height, width, int(bands), page.dtype.name, "", orientation)
