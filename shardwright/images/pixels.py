"""Decode image files to height x width x channels, at their full bit depth.

A stored image decodes to the pixels that TensorFlow gives for it. Each decoder is loaded when its first file is met.

A cut-off JPEG that was given an end marker again opens everywhere. libjpeg only warns, and makes up the rest, in a way
that depends on its version. Pillow hides such warnings, and simplejpeg stops at the first, so `check` goes by that.
"""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.errors import DataError
from shardwright.images.header import (
    GREY,
    GREY_ALPHA,
    MOST_PAGES,
    RGB,
    RGBA,
    Header,
    decoding,
    full_pages,
    has_end_marker,
    open_image,
    png_bits,
    png_is_whole,
    pnm_peak,
    shorten_jpeg,
    unoriented_header,
)
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, shape_text

_MODES = {GREY: "L", GREY_ALPHA: "LA", RGB: "RGB", RGBA: "RGBA"}

_COLOUR_SPACES = {GREY: "GRAYSCALE", RGB: "RGB"}
_PIXEL_FORMATS = {GREY: "GRAY", RGB: "RGB"}  # The same, as simplejpeg names them.
_MARGIN = 4  # Colour is interpolated between neighbours, so a JPEG's last rows depend on whether more follow.
_LUMA = np.array([[19595], [38470], [7471]]) / 65536  # The weights of ITU-R 601, as Pillow rounds them.
_PEAK_OF_8_BITS, _PEAK_OF_16_BITS = 255, 65535
_BITS_TAG, _PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 258, 262, 0


# libjpeg's words where pixels are lost. It also warns of harmless things, such as padding between segments.
_LOSS = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # Not a stuffed 0xFF in a scan, nor a restart marker.
_PROGRESSIVE_FRAME, _END_OF_IMAGE, _START_OF_SCAN = 0xC2, 0xD9, 0xDA
_COEFFICIENTS = 64
_FILLER = b"\x55" * 64
# libpng warns of every interlaced file and odd colour profile, and then decodes it rightly.
logging.getLogger("imagecodecs").addFilter(lambda record: not record.getMessage().startswith("PNG warning"))


def stored_header(data: bytes, feature: Feature) -> tuple[Header, tuple[int, int, int]]:
    """The header and the shape of a stored image. Like TensorFlow, this ignores EXIF orientation."""
    header = unoriented_header(data)
    if header.format not in ("JPEG", "PNG") or header.dtype != feature.dtype:
        raise DataError(f"expected a {feature.dtype} JPEG or PNG, found a {header.dtype} {header.format}")
    shape = (*header.stored_size, feature.shape[2] or 0)
    if any(wanted not in (None, found) for wanted, found in zip(feature.shape, shape, strict=True)):
        raise DataError(f"expected shape {shape_text(feature.shape)}, found shape {shape_text(shape)}")
    return header, shape


def stored_pixels(data: bytes, feature: Feature, out: Array | None = None) -> Array:
    """`out`, if it is given, has the image's shape and takes the pixels."""
    return StoredImage(data, feature).decode(out)


class StoredImage:
    """A stored file of which only the header is read yet.

    A usual JPEG goes straight through libjpeg, which gives Pillow's pixels without Pillow's copies of them.
    """

    def __init__(self, data: bytes, feature: Feature) -> None:
        self._data = data
        self._header, self.shape = stored_header(data, feature)
        frame = self._header.frame
        self._is_usual_jpeg = frame > 0 and has_end_marker(data, frame) and self.shape[2] in _COLOUR_SPACES

    def decode(self, out: Array | None = None) -> Array:
        if self._is_usual_jpeg and (out is None or out.flags.c_contiguous):
            return _decode_jpeg(self._data, np.empty(self.shape, np.uint8) if out is None else out)
        if out is None:
            return np.ascontiguousarray(with_channels(decode(self._data, self._header), self.shape[2]))
        out[...] = self.decode()
        return out

    def decode_down_to(self, stop: int) -> Array:
        """At least the first `stop` rows, just as they are in the whole image."""
        height = stop + _MARGIN
        if not self._is_usual_jpeg or height >= self.shape[0]:
            return self.decode()
        shortened = shorten_jpeg(self._data, self._header, height)  # libjpeg warns of the rows that it leaves.
        return _decode_jpeg_despite_warnings(shortened, np.empty((height, *self.shape[1:]), np.uint8))


def _decode_jpeg(data: bytes, out: Array) -> Array:
    """simplejpeg is the faster into a batch, as it does not blank it first. But it stops at any warning."""
    import simplejpeg

    with suppress(ValueError):
        if simplejpeg.decode_jpeg(data, _PIXEL_FORMATS[out.shape[2]], buffer=out, strict=True).shape == out.shape:
            return out
    return _decode_jpeg_despite_warnings(data, out)


def _decode_jpeg_despite_warnings(data: bytes, out: Array) -> Array:
    import imagecodecs

    with decoding():
        imagecodecs.jpeg8_decode(data, outcolorspace=_COLOUR_SPACES[out.shape[2]], out=out)
    return out


def decode_stored(data: bytes, feature: Feature) -> Array:
    """The pixels of a stored image, equal to what the Reader gives."""
    header, shape = stored_header(data, feature)
    return np.ascontiguousarray(with_channels(decode(data, header), shape[2]))


def decode(data: bytes, header: Header, *, ids: bool = False) -> Array:
    """The first frame, not yet oriented. With `ids`, palette indexes and samples stay as stored."""
    _require_whole_png(data, header)
    with decoding():
        if not header.mode:
            pixels = _decode_tiff(data)
        elif header.format == "PNG" and header.dtype == "uint16":
            pixels = np.atleast_3d(_decode_png(data))[..., : header.channels]
        else:
            pixels = _decode_by_pillow(data, header, ids)
    return np.atleast_3d(pixels).astype(header.dtype, copy=False)


def _decode_png(data: bytes) -> Array:
    import imagecodecs

    return np.asarray(imagecodecs.png_decode(data))


def _decode_tiff(data: bytes) -> Array:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return _decode_page(tiff.pages.first)


def stack_pages(data: bytes, header: Header) -> Array:
    """The samples of all pages of a TIFF as they are stored, with the channels of one page after another."""
    import tifffile

    if (
        header.pages > MOST_PAGES
        or header.pages * header.channels * header.height * header.width > limits.PIXELS * RGBA
    ):
        raise DataError(f"its pages are over the limit of {MOST_PAGES:,}, or of {limits.PIXELS * RGBA:,} values")
    with decoding(), tifffile.TiffFile(io.BytesIO(data)) as tiff:
        pages = full_pages(tiff)
        if len(pages) < header.pages:
            stack = tiff.series[0].asarray(maxworkers=1).reshape(header.pages, *header.stored_size, -1)
            return np.concatenate(list(stack), axis=2)
        if len({(page.shape, page.dtype) for page in pages}) > 1:
            raise DataError("its pages differ in size or depth, so they cannot be its channels")
        return np.concatenate([_decode_page(page) for page in pages], axis=2)


def _decode_page(page: Any) -> Array:
    # The axes are planes, depth, height, width and bands. A file has several planes or several bands.
    planes: Array = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    if len(planes) == 1:
        interleaved: Array = planes[0]
        return interleaved
    return np.moveaxis(planes[..., 0], 0, -1)


def _decode_by_pillow(data: bytes, header: Header, ids: bool) -> Array:
    image = open_image(data)
    if ids and image.mode == "P":
        return np.array(image)
    peak = _stored_peak(data, header, image) if ids else None
    if header.format == "PPM" and header.dtype == "uint16" and header.channels == RGB:
        pixels = _deep_colour_pnm(data, image)
    elif header.dtype != "uint8":
        pixels = np.array(image)
    else:
        wanted = _MODES[header.channels]
        pixels = np.array(image if image.mode == wanted else image.convert(wanted))
    if peak is None:
        return pixels
    # Pillow gives brightness: it spreads the samples over all 8 or 16 bits, and white is the largest.
    white = np.iinfo(header.dtype).max
    if header.format == "TIFF" and image.tag_v2.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:
        pixels = white - pixels
    return pixels if peak == white else np.rint(pixels * (peak / white))


def _stored_peak(data: bytes, header: Header, image: Any) -> int | None:
    """The largest sample that a file can hold, where Pillow may give other numbers than it has."""
    if image.mode == "1":
        return 1
    if header.format == "PPM":
        return pnm_peak(image) if header.dtype != "float32" and image.tile[0].codec_name != "raw" else None
    if image.mode == "L" and header.format in ("PNG", "TIFF"):
        bits: int = png_bits(data) if header.format == "PNG" else image.tag_v2[_BITS_TAG][0]
        return (1 << bits) - 1
    return None


def _deep_colour_pnm(data: bytes, image: Any) -> Array:
    """Pillow would narrow these samples. They are scaled as it scales a deep grey PNM."""
    count = image.height * image.width * RGB
    body = data[image.tile[0].offset :]
    is_text = data.startswith(b"P3")
    samples = np.array(body.split()[:count], int) if is_text else np.frombuffer(body, ">u2", count)
    scaled: Array = np.rint(samples * (_PEAK_OF_16_BITS / pnm_peak(image)))
    return scaled.reshape(image.height, image.width, RGB)


def check(data: bytes, header: Header) -> None:
    """Decode the whole of a JPEG or a PNG, as cheaply as its format allows."""
    _require_whole_png(data, header)
    with decoding():
        if header.format == "PNG":
            _decode_png(data)
        else:
            _require_whole_jpeg(data)


def check_unless_decoding_does(data: bytes, header: Header) -> None:
    """For a file that is decoded anyway. Decoding lets a damaged JPEG pass, so that stored ones keep opening."""
    if header.format == "JPEG":
        check(data, header)


def _require_whole_png(data: bytes, header: Header) -> None:
    if header.format == "PNG" and not png_is_whole(data):
        raise DataError("the image is cut off, or fails a checksum")


def _require_whole_jpeg(data: bytes) -> None:
    """Reads every coefficient, but does little of the arithmetic. A decoder's own errors pass through."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if _LOSS.search(str(error)) or _reads_past_its_end(data):
            raise DataError("the image is cut off, or a part of it is damaged") from error
    if _lacks_scans(data):
        raise DataError("the image is cut off: some of its scans are missing")


def _reads_past_its_end(data: bytes) -> bool:
    """The slow way, where a first warning hides the others: do bytes after the last scan change the picture?"""
    ends = [start for marker, start in _segments(data) if marker == _END_OF_IMAGE]
    plain = _samples(data)
    return bool(ends) and plain != _samples(data[: ends[0]] + _FILLER + data[ends[0] :])


def _samples(data: bytes) -> bytes:
    return bytes(open_image(data).tobytes())


def _segments(data: bytes) -> Iterator[tuple[int, int]]:
    """The marker and the start of each segment of the first picture."""
    position = 0
    while match := _SEGMENT.search(data, position):
        marker = data[match.start() + 1]
        yield marker, match.start()
        if marker == _END_OF_IMAGE:
            return
        position = match.end() + int.from_bytes(data[match.end() : match.end() + 2], "big")


def _lacks_scans(data: bytes) -> bool:
    """Each scan of a progressive JPEG brings some bits of some coefficients, and the last bit of each must come."""
    is_progressive = False
    finished: dict[int, set[int]] = {}
    for marker, start in _segments(data):
        if marker == _PROGRESSIVE_FRAME:
            is_progressive = True
        elif marker == _START_OF_SCAN:
            if not is_progressive:
                return False
            # After the length: the number of components, two bytes for each, the coefficients, and the bits.
            body = data[start + 4 : start + 4 + 1 + 2 * data[start + 4] + 3]
            first, last, bits = body[-3:]
            for component in body[1:-3:2]:
                done = finished.setdefault(component, set())
                if not bits & 0x0F:
                    done.update(range(first, last + 1))
    return any(len(done) < _COEFFICIENTS for done in finished.values())


def with_channels(pixels: Array, channels: int) -> Array:
    """Grey is repeated, colour becomes its luma, and alpha is dropped or made opaque."""
    have = pixels.shape[2]
    if have == channels:
        return pixels
    if have > RGBA or channels not in (GREY, RGB, RGBA):
        raise DataError(f"expected {channels} channels, found {have}")
    without_alpha = pixels[..., :RGB] if have >= RGB else pixels[..., :GREY]
    if channels == GREY:
        return _luma(without_alpha) if have >= RGB else without_alpha
    colour = np.broadcast_to(without_alpha, (*pixels.shape[:2], RGB))
    if channels == RGB:
        return colour.copy()
    return np.concatenate([colour, _alpha(pixels)], axis=2)


def is_opaque(pixels: Array) -> bool:
    """For whole numbers, of which the last channel is alpha."""
    return bool(pixels[..., -1].min() == np.iinfo(pixels.dtype).max)


def on_white(pixels: Array) -> Array:
    """Such pixels without their alpha, as a viewer shows them on a white page."""
    white = np.iinfo(pixels.dtype).max
    colour, alpha = pixels[..., :-1].astype(np.uint32), pixels[..., -1:].astype(np.uint32)
    shown: Array = (colour * alpha + white * (white - alpha) + white // 2) // white
    return shown.astype(pixels.dtype)


def _luma(colour: Array) -> Array:
    luma: Array = colour @ _LUMA
    if colour.dtype.kind != "f":
        luma = np.floor(luma + 0.5)
    return luma.astype(colour.dtype)


def _alpha(pixels: Array) -> Array:
    if pixels.shape[2] == GREY_ALPHA:
        return pixels[..., -1:]
    opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    return np.full_like(pixels[..., :1], opaque)
