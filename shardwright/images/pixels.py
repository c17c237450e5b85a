"""Decode image files to height x width x channels, at their full bit depth."""

import io
import logging
from typing import Any

import imagecodecs
import numpy as np

from shardwright import limits
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature, shape_text
from shardwright.images import jpeg_scans, quick
from shardwright.images.channels import GREY, GREY_ALPHA, RGB, RGBA
from shardwright.images.header import MOST_PAGES, Header, decoding, full_pages, header_of, open_image, pnm_peak

_MODES = {GREY: "L", GREY_ALPHA: "LA", RGB: "RGB", RGBA: "RGBA"}
_LUMA = np.array([[19595], [38470], [7471]]) / 65536  # The weights of ITU-R 601, as Pillow rounds them.
_PEAK_OF_8_BITS, _PEAK_OF_16_BITS = 255, 65535
_BITS_TAG, _PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 258, 262, 0
# libpng warns of every interlaced file and odd colour profile, and then decodes it rightly.
logging.getLogger("imagecodecs").addFilter(lambda record: not record.getMessage().startswith("PNG warning"))


def decode(data: bytes, header: Header, *, ids: bool = False) -> Array:
    """The first frame, not yet oriented. With `ids`, palette indexes and samples stay as stored."""
    _require_whole(data, header)
    with decoding():
        if not header.mode:
            pixels = _tiff(data)
        elif header.format == "PNG" and header.dtype == "uint16":
            pixels = np.atleast_3d(imagecodecs.png_decode(data))[..., : header.channels]
        else:
            pixels = _pillow(data, header, ids)
    return np.atleast_3d(pixels).astype(header.dtype, copy=False)


def _require_whole(data: bytes, header: Header) -> None:
    if header.format == "PNG" and not quick.png_is_whole(data):
        raise DataError("the image is cut off, or fails a checksum")


def _tiff(data: bytes) -> Array:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return _page(tiff.pages.first)


def stacked_pages(data: bytes, header: Header) -> Array:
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
        return np.concatenate([_page(page) for page in pages], axis=2)


def _page(page: Any) -> Array:
    # The axes are planes, depth, height, width and bands. A file has several planes or several bands.
    planes: Array = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    if len(planes) == 1:
        interleaved: Array = planes[0]
        return interleaved
    return np.moveaxis(planes[..., 0], 0, -1)


def _pillow(data: bytes, header: Header, ids: bool) -> Array:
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
        bits: int = quick.png_bits(data) if header.format == "PNG" else image.tag_v2[_BITS_TAG][0]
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
    _require_whole(data, header)
    with decoding():
        if header.format == "PNG":
            imagecodecs.png_decode(data)
        else:
            jpeg_scans.require_whole(data)


def check_unless_decoding_does(data: bytes, header: Header) -> None:
    """For a file that is decoded anyway. Decoding lets a damaged JPEG pass, so that stored ones keep opening."""
    if header.format == "JPEG":
        check(data, header)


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


def stored_header(data: bytes, feature: Feature) -> tuple[Header, tuple[int, int, int]]:
    """The header and the shape of a stored image. Like TensorFlow, this ignores EXIF orientation."""
    header = header_of(data)
    if header.format not in ("JPEG", "PNG") or header.dtype != feature.dtype:
        raise DataError(f"expected a {feature.dtype} JPEG or PNG, found a {header.dtype} {header.format}")
    shape = (*header.stored_size, feature.shape[2] or 0)
    if any(wanted not in (None, found) for wanted, found in zip(feature.shape, shape, strict=True)):
        raise DataError(f"expected shape {shape_text(feature.shape)}, found shape {shape_text(shape)}")
    return header, shape


def stored(data: bytes, feature: Feature) -> Array:
    """The pixels of a stored image, equal to what the Reader gives."""
    header, shape = stored_header(data, feature)
    return np.ascontiguousarray(with_channels(decode(data, header), shape[2]))
