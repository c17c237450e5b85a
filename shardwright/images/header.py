"""What an image file holds, from its first bytes. The content decides, never the name."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from PIL import Image, UnidentifiedImageError

from shardwright import limits
from shardwright.errors import DataError, Error
from shardwright.images import quick

# A closed list: some of Pillow's other plugins narrow deep colour in silence, and EPS runs a program.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM")
JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEAD_BYTES = 4096
_ORIENTATION = 0x0112
_CHANNELS = {"1": 1, "L": 1, "I": 1, "F": 1, "I;16": 1, "I;16B": 1, "LA": 2, "RGBA": 4, "RGBa": 4, "PA": 4}


@dataclass(frozen=True)
class Header:
    """An image as it is shown: after its orientation, with a palette looked up.

    Attributes:
        channels: 1 grey, 2 grey and alpha, 3 colour, 4 colour and alpha; more in a multi-band TIFF.
        mode: Pillow's name for how the pixels are stored; "" where tifffile reads them.
        orientation: The EXIF turn that is still to be applied to decoded pixels; 1 for none.
    """

    format: str
    height: int
    width: int
    channels: int
    dtype: str
    mode: str
    orientation: int = 1
    animated: bool = False

    @property
    def stored_size(self) -> tuple[int, int]:
        """The height and width before the orientation is applied."""
        return _turned(self.height, self.width, self.orientation)


def looks_like_image(head: bytes) -> bool:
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
    head = file.read(_HEAD_BYTES)
    if not head:
        raise DataError("the file is empty")
    if head.startswith(PNG) and (facts := quick.png_facts(head)):
        header = Header("PNG", *facts[:3], "uint8", facts[3])
    elif head.startswith(JPEG) and (facts := quick.jpeg_facts(head)):
        header = Header("JPEG", *facts[:3], "uint8", facts[3])
    else:
        file.seek(0)
        with decoding():
            deep = _deep_tiff(file) if head.startswith(TIFF) else None
            header = deep or _pillow(Image.open(file, formats=FORMATS), head)
    if header.height * header.width * max(1, header.channels // 4) > limits.PIXELS:
        raise DataError(f"the image is {header.width}x{header.height}, over the limit of {limits.PIXELS:,} pixels")
    return header


def header_of(data: bytes) -> Header:
    return read_header(io.BytesIO(data))


def sniff(data: bytes) -> Header | None:
    """The header, if some bytes of unknown meaning are an image file."""
    try:
        return header_of(data) if looks_like_image(data) else None
    except DataError:
        return None


def _turned(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation >= 5 else (height, width)


def _pillow(image: Any, head: bytes) -> Header:
    kind = "JPEG" if image.format == "MPO" else image.format
    channels, dtype = _CHANNELS.get(image.mode, 3), "uint8"
    if image.mode == "P" and "transparency" in image.info:
        channels = 4
    if kind == "PNG" and head[24] == 16:
        channels, dtype = {0: 1, 2: 3, 4: 2, 6: 4}[head[25]], "uint16"
    elif kind == "PPM" and (image.mode in ("I", "F") or pnm_peak(image) > 255):
        dtype = "float32" if image.mode == "F" else "uint16"
    orientation = 1
    if kind != "TIFF" and not {"exif", "xmp", "Raw profile type exif"}.isdisjoint(image.info):
        # Pillow turns a TIFF by itself. The base method spares a PNG the decoding of its pixels.
        found: Any = Image.Image.getexif(image).get(_ORIENTATION)
        orientation = int(found) if found in range(1, 9) else 1
    animated = kind != "JPEG" and getattr(image, "is_animated", False)
    size = _turned(image.height, image.width, orientation)
    return Header(kind, *size, channels, dtype, image.mode, orientation, animated)


def pnm_peak(image: Any) -> int:
    """The largest sample that a PNM header allows, where Pillow would rescale it."""
    tile = image.tile[0]
    return int(tile.args[-1]) if tile.codec_name.startswith("ppm") and isinstance(tile.args, tuple) else 255


def _deep_tiff(file: BinaryIO) -> Header | None:
    """The header of a TIFF that Pillow would narrow or refuse."""
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        bands, bits = page.samplesperpixel, page.bitspersample
        grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        if isinstance(bits, tuple) or (bits <= 8 and page.sampleformat == 1 and not (grey and bands > 2)):
            file.seek(0)
            return None
        if page.dtype is None or page.dtype.kind not in "iuf" or page.photometric > tifffile.PHOTOMETRIC.RGB:
            raise DataError(f"a {bits}-bit {page.photometric.name} TIFF is not supported; save it as RGB or grey")
        orientation = int(page.tags.valueof(_ORIENTATION, 1))
        size = _turned(page.imagelength, page.imagewidth, orientation)
        return Header("TIFF", *size, bands, page.dtype.name, "", orientation, animated=tiff.pages.is_multipage)
