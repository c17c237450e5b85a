"""Decode image files to height x width x channels, at their full bit depth."""

import io
import logging

import imagecodecs
import numpy as np

from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature, shape_text
from shardwright.images import quick
from shardwright.images.header import Header, decoding, header_of, open_image, pnm_peak

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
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
        page = tiff.pages.first
        planes: Array = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)


def _pillow(data: bytes, header: Header, ids: bool) -> Array:
    image = open_image(data)
    if header.format == "PPM" and header.dtype == "uint16" and header.channels == 3:
        tile, count = image.tile[0], image.height * image.width * 3
        body = data[tile.offset :]
        samples = np.array(body.split()[:count], int) if data[:2] == b"P3" else np.frombuffer(body, ">u2", count)
        scaled: Array = np.rint(samples * (65535 / pnm_peak(image)))  # As Pillow scales a deep grey PNM.
        return scaled.reshape(image.height, image.width, 3)
    if header.dtype != "uint8" or (ids and image.mode in ("P", "1")):
        return np.array(image) != 0 if image.mode == "1" else np.array(image)
    wanted = _MODES[header.channels]
    pixels = np.array(image if image.mode == wanted else image.convert(wanted))
    if ids and header.format == "PNG" and image.mode == "L" and data[24] < 8:
        pixels = pixels // (255 // (2 ** data[24] - 1))
    return pixels


def check(data: bytes, header: Header) -> None:
    """Decode the whole file, as cheaply as its format allows."""
    _require_whole(data, header)
    with decoding():
        if header.format == "PNG":
            imagecodecs.png_decode(data)
            return
        image = open_image(data)
        image.draft("L", (1, 1))  # Of a JPEG, every coefficient is still read, but most arithmetic is not done.
        image.decodermaxblock = len(data)
        image.load()


def oriented(pixels: Array, orientation: int) -> Array:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]


def with_channels(pixels: Array, channels: int) -> Array:
    """Grey is repeated, colour becomes its luma, and alpha is dropped or made opaque."""
    have = pixels.shape[2]
    if have == channels:
        return pixels
    if have > 4 or channels not in (1, 3, 4):
        raise DataError(f"expected {channels} channels, found {have}")
    colour = pixels[..., : 3 if have >= 3 else 1]
    if channels == 1:
        if have < 3:
            return colour
        luma = colour @ (np.array([[19595], [38470], [7471]]) / 65536)  # ITU-R 601, as Pillow rounds it.
        grey: Array = (luma if pixels.dtype.kind == "f" else np.floor(luma + 0.5)).astype(pixels.dtype)
        return grey
    colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    if channels == 3:
        return colour.copy()
    opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:] if have == 2 else np.full_like(pixels[..., :1], opaque)
    return np.concatenate([colour, alpha], axis=2)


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
