"""What an image file holds, from its first bytes. The content decides, never the name.

A `Header` tells the image as it is shown, and every file that has one is within the limit of pixels. Plain JPEGs and
PNGs are read here, as Pillow takes ten times as long to open one. Anything unusual, such as metadata that may hold an
orientation, goes to Pillow or tifffile, which are loaded only then.

A JPEG is a row of segments, each of which is 0xFF, a marker, a length of 2 bytes that counts itself, and a body.
A PNG is a signature and a row of chunks, each of which is a length, a type, a body and a CRC. All but the body
take 4 bytes.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits
from shardwright.errors import DataError, Error
from shardwright.schema.dtypes import Array

GREY, GREY_ALPHA, RGB, RGBA = 1, 2, 3, 4
WITH_ALPHA = (GREY_ALPHA, RGBA)

# A closed list: some of Pillow's other plugins narrow deep colour in silence, and EPS runs a program.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM")
JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_PAGES = 4096  # Of a TIFF. No more are looked at.
_HEAD_BYTES = 4096


ORIENTATION_TAG = 0x0112
ORIENTATIONS = range(1, 9)
UPRIGHT = 1
_FIRST_TRANSPOSED = 5
# Applied after the transposition.
_ROWS_REVERSED = (3, 4, 7, 8)
_COLUMNS_REVERSED = (2, 3, 6, 7)

_MARK = 0xFF  # Starts a segment, and may be repeated as padding.
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_START_OF_SCAN = 0xDA
_EXIF_OR_XMP = 0xE1
_END_OF_IMAGE = b"\xff\xd9"
_MARKER_BYTES = 2
_SEGMENT_HEAD_BYTES = 4
_FRAME = struct.Struct(">BHHB")  # Bits, height, width, channels.
_JPEG_MODES = {GREY: "L", RGB: "RGB"}

_SIGNATURE_BYTES = 8
_WORD = 4  # The bytes of a chunk's length, of its type and of its CRC.
_EMPTY_CHUNK_BYTES = 3 * _WORD
# The first chunk, IHDR, has a fixed layout.
_IHDR_TYPE = slice(12, 16)
_IHDR_BODY, _IHDR_BITS, _IHDR_COLOUR, _IHDR_END = 16, 24, 25, 33
_IHDR = struct.Struct(">IIBB")  # Width, height, bits, colour type.
_PLAIN_CHUNKS = frozenset({b"PLTE", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"pHYs", b"bKGD", b"tIME", b"sBIT"})
# By colour type.
_PNG_CHANNELS = {0: GREY, 2: RGB, 3: RGB, 4: GREY_ALPHA, 6: RGBA}
_PNG_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
# By Pillow's mode. Any other is read as RGB.
_CHANNELS = {
    **dict.fromkeys(("1", "L", "I", "F", "I;16", "I;16B"), GREY),
    "LA": GREY_ALPHA,
    **dict.fromkeys(("RGBA", "RGBa", "PA"), RGBA),
}
_ORIENTATION_SOURCES = frozenset({"exif", "xmp", "Raw profile type exif"})  # Keys of Pillow's `info`.
_PEAK_OF_8_BITS = 255
_OVERVIEW_SHARE = 0.6  # Of the first page's sides. The levels of a pyramid halve them, or more.


@dataclass(frozen=True)
class Header:
    """An image as it is shown: after its orientation, with a palette looked up.

    Attributes:
        channels: 1 grey, 2 grey and alpha, 3 colour, 4 colour and alpha; more in a multi-band TIFF.
        mode: Pillow's name for how the pixels are stored; "" where tifffile reads them.
        orientation: The EXIF turn that is still to be applied to decoded pixels; 1 for none.
        animated: Whether it has further frames or pages.
        pages: How many a TIFF has, less its thumbnails and overviews.
        frame: Where a plain JPEG states its size; 0 in any other file.
    """

    format: str
    height: int
    width: int
    channels: int
    dtype: str
    mode: str
    orientation: int = UPRIGHT
    animated: bool = False
    pages: int = 1
    frame: int = field(default=0, compare=False)

    @property
    def stored_size(self) -> tuple[int, int]:
        """The height and width before the orientation is applied."""
        return turned_size(self.height, self.width, self.orientation)


def read_header(file: BinaryIO) -> Header:
    """Raises DataError for a file that is no image, or is over the limit of pixels."""
    head = file.read(_HEAD_BYTES)
    if not head:
        raise DataError("the file is empty")
    header = None
    if head.startswith(PNG):
        header = png_header(head)
    elif head.startswith(JPEG):
        header = jpeg_header(head)
    return _require_limit(header or _read_by_library(file, head))


def _require_limit(header: Header) -> Header:
    layers = max(1, header.channels // RGBA)  # A TIFF of many bands counts as several images.
    if header.height * header.width * layers > limits.PIXELS:
        raise DataError(f"the image is {header.width}x{header.height}, over the limit of {limits.PIXELS:,} pixels")
    return header


def header_of(data: bytes) -> Header:
    return read_header(io.BytesIO(data))


def unoriented_header(data: bytes) -> Header:
    """For whoever ignores the orientation. A camera's JPEG is then as quick to read as any."""
    header = jpeg_header(data, allow_metadata=True) if data.startswith(JPEG) else None
    return _require_limit(header) if header else header_of(data)


def sniff(data: bytes) -> Header | None:
    """The header, if some bytes of unknown meaning are an image file."""
    if not looks_like_image(data):
        return None
    try:
        return header_of(data)
    except DataError:
        return None


def looks_like_image(head: bytes) -> bool:
    """Whether some bytes start as an image file does. A PNM's two letters are too weak a sign to count."""
    is_bmp = head[:2] == b"BM" and head[6:10] == bytes(4)
    is_webp = head[:4] == b"RIFF" and head[8:12] == b"WEBP"
    return head.startswith((JPEG, PNG, b"GIF87a", b"GIF89a", *TIFF)) or is_bmp or is_webp


def common_channels(counts: Array, *, can_rewrite: bool) -> int:
    """`counts` holds each image's own channels.

    Where images can be stored again, most decide on alpha: a few files that have it must not turn every JPEG
    into a PNG. Where they cannot, all must have it, because TensorFlow gives a JPEG none.
    """
    if counts.max() > RGBA:  # The bands of a TIFF cannot be made to fit.
        return int(np.bincount(counts).argmax())
    has_alpha = np.isin(counts, WITH_ALPHA)
    most_have_alpha = has_alpha.mean() > 0.5
    if has_alpha.all() or (can_rewrite and most_have_alpha):
        return RGBA
    if counts.max() >= RGB:
        return RGB
    return GREY


def turned_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    """The shown size from the stored one, or the other way round."""
    if orientation >= _FIRST_TRANSPOSED:
        return width, height
    return height, width


def orient(pixels: Array, orientation: int) -> Array:
    """Stored pixels as they are shown."""
    if orientation in ORIENTATIONS and orientation >= _FIRST_TRANSPOSED:
        pixels = pixels.swapaxes(0, 1)
    if orientation in _ROWS_REVERSED:
        pixels = pixels[::-1]
    if orientation in _COLUMNS_REVERSED:
        pixels = pixels[:, ::-1]
    return pixels


def _jpeg_frame(data: bytes, *, allow_metadata: bool) -> int | None:
    """Where the body of a Huffman-coded frame starts, if one comes before the scan."""
    position, frame = _MARKER_BYTES, None
    while position + _SEGMENT_HEAD_BYTES <= len(data) and data[position] == _MARK:
        marker = data[position + 1]
        if marker == _MARK:
            position += 1
            continue
        if marker == _START_OF_SCAN:
            return frame
        if marker == _EXIF_OR_XMP and not allow_metadata:
            return None
        if marker in _HUFFMAN_FRAMES:
            frame = position + _SEGMENT_HEAD_BYTES
        length = data[position + 2] << 8 | data[position + 3]
        position += _MARKER_BYTES + length
    return None


def is_plain_jpeg(data: bytes) -> bool:
    """Whether this is Huffman-coded DCT with an end marker. Decoders differ on anything else."""
    frame = _jpeg_frame(data, allow_metadata=True)
    return frame is not None and has_end_marker(data, frame)


def has_end_marker(data: bytes, frame: int) -> bool:
    return data.rfind(_END_OF_IMAGE) > frame


def shorten_jpeg(data: bytes, header: Header, height: int) -> bytes:
    """A plain JPEG that claims only its first `height` rows, so that a decoder stops there."""
    frame = _FRAME.pack(8, height, header.width, header.channels)
    return b"".join([data[: header.frame], frame, memoryview(data)[header.frame + _FRAME.size :]])


def jpeg_header(head: bytes, *, allow_metadata: bool = False) -> Header | None:
    frame = _jpeg_frame(head, allow_metadata=allow_metadata)
    if frame is None or frame + _FRAME.size > len(head):
        return None
    bits, height, width, channels = _FRAME.unpack_from(head, frame)
    if bits != 8 or not height or not width or channels not in _JPEG_MODES:
        return None
    return Header("JPEG", height, width, channels, "uint8", _JPEG_MODES[channels], frame=frame)


def png_header(head: bytes) -> Header | None:
    position = _IHDR_END
    while True:
        chunk_type = head[position + _WORD : position + 2 * _WORD]
        if chunk_type not in _PLAIN_CHUNKS:
            break
        position += _EMPTY_CHUNK_BYTES + int.from_bytes(head[position : position + _WORD], "big")
    if head[_IHDR_TYPE] != b"IHDR" or chunk_type != b"IDAT":
        return None
    width, height, bits, colour = _IHDR.unpack_from(head, _IHDR_BODY)
    if bits != 8 or not height or not width or colour not in _PNG_MODES:
        return None
    return Header("PNG", height, width, _PNG_CHANNELS[colour], "uint8", _PNG_MODES[colour])


def png_bits(head: bytes) -> int:
    """The bits of one sample or palette index."""
    return head[_IHDR_BITS]


def png_channels(head: bytes) -> int:
    return _PNG_CHANNELS[head[_IHDR_COLOUR]]


def png_is_whole(data: bytes) -> bool:
    """Whether every chunk up to the last passes its checksum. TensorFlow demands that, and Pillow does not."""
    position, view = _SIGNATURE_BYTES, memoryview(data)
    while position + _EMPTY_CHUNK_BYTES <= len(data):
        type_start = position + _WORD
        body_start = type_start + _WORD
        body_end = body_start + int.from_bytes(data[position:type_start], "big")
        position = body_end + _WORD
        if zlib.crc32(view[type_start:body_end]).to_bytes(_WORD, "big") != data[body_end:position]:
            return False
        if data[type_start:body_start] == b"IEND":
            return True
    return False


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into one clear error."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"the image cannot be decoded ({error})") from error


def open_image(data: bytes) -> Any:
    """Pillow's image, of which only the header is read yet."""
    return _open(io.BytesIO(data))


def _open(file: BinaryIO) -> Any:
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError as error:
        raise DataError("not an image (JPEG, PNG, TIFF, WebP, GIF, BMP or PNM), or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise DataError(f"the image is over the limit of {limits.PIXELS:,} pixels") from error


def _read_by_library(file: BinaryIO, head: bytes) -> Header:
    file.seek(0)
    with decoding():
        if head.startswith(TIFF):
            return _tiff_header(file, head)
        return _pillow_header(_open(file), head)


def _pillow_header(image: Any, head: bytes) -> Header:
    file_format = image.format
    if file_format == "MPO":  # A camera's JPEG, with further pictures after its end.
        file_format = "JPEG"
    channels, dtype = _CHANNELS.get(image.mode, RGB), "uint8"
    if image.mode == "P" and "transparency" in image.info:
        channels = RGBA
    if file_format == "PNG" and png_bits(head) == 16:
        channels, dtype = png_channels(head), "uint16"
    elif file_format == "PPM":
        dtype = _pnm_dtype(image)
    orientation = _orientation(image)
    animated = file_format not in ("JPEG", "TIFF") and getattr(image, "is_animated", False)
    height, width = turned_size(image.height, image.width, orientation)
    return Header(file_format, height, width, channels, dtype, image.mode, orientation, animated)


def _orientation(image: Any) -> int:
    from PIL import Image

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


def _tiff_header(file: BinaryIO, head: bytes) -> Header:
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        header, pages = _deep_tiff_header(tiff.pages.first), page_count(tiff)
    file.seek(0)
    return replace(header or _pillow_header(_open(file), head), animated=pages > 1, pages=pages)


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


def _deep_tiff_header(page: Any) -> Header | None:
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
