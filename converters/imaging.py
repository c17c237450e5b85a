"""Choose an image feature's shape, channels and dtype from the headers of all its images."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Column
from shardwright.converters.source import Context
from shardwright.errors import DataError, UsageError, listing, option, unknown
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.kinds import CHANNEL_COUNTS
from shardwright.images.channels import RGB, RGBA, common_channels
from shardwright.images.header import Header, header_of
from shardwright.images.orientation import UPRIGHT
from shardwright.images.prepare import Recipe

# A table of headers has a row for each image, with these columns. An unreadable image has a height of 0.
HEIGHT, WIDTH, CHANNELS, DTYPE, PALETTE, BYTES, ORIENTATION = _COLUMNS = range(7)
UNREADABLE: tuple[int, ...] = (0,) * len(_COLUMNS)
_JPEG_CHANNELS = (1, RGB)
_PNG_DTYPES = ("uint8", "uint16")
_ENCODINGS = ("raw", "png", "jpeg")
# About how large a file is, as a share of its pixels' bytes.
_JPEG_SHARE, _PNG_SHARE = 0.2, 0.6

Size = int | str | tuple[int, int] | list[int]
Item = TypeVar("Item", str, int)


def as_list(given: Item | Sequence[Item] | None) -> list[Item]:
    """The values of an option that takes one or several."""
    if given is None:
        return []
    return [given] if isinstance(given, str | int) else list(given)


@dataclass(frozen=True)
class ImageOptions:
    """The options that every source with images takes."""

    channels: int | None = None
    resize: tuple[int, int] | None = None
    encoding: str | None = None

    @classmethod
    def parse(cls, channels: int | None, resize: Size | None, encoding: str | None) -> "ImageOptions":
        if channels is not None and channels not in CHANNEL_COUNTS:
            raise UsageError(f"{option('channels')} is 1, 3 or 4, not {channels!r}.")
        if encoding is not None and encoding not in _ENCODINGS:
            raise unknown("image encoding", encoding, _ENCODINGS)
        return cls(channels, None if resize is None else _parse_size(resize), encoding)

    def arguments(self) -> dict[str, Any]:
        resize = None if self.resize is None else list(self.resize)
        return {"channels": self.channels, "resize": resize, "encoding": self.encoding}

    def require_unused(self) -> None:
        if self != ImageOptions():
            options = f"{option('channels')}, {option('resize')} and {option('encoding')}"
            raise UsageError(f"{options} apply to image files, and this source has none.")


def _parse_size(size: Size) -> tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if match := re.fullmatch(r"([1-9]\d*)(?:[xX,]([1-9]\d*))?", text):
        height, width = int(match[1]), int(match[2] or match[1])
        if height * width <= limits.PIXELS:
            return height, width
    raise UsageError(f"{option('resize')} is HEIGHTxWIDTH or one number, up to {limits.PIXELS:,} pixels, not {size!r}.")


def as_row(header: Header, size: int) -> tuple[int, ...]:
    """The row of a table of headers, for a file of `size` bytes."""
    code = dtypes.NAMES.index(header.dtype)
    return header.height, header.width, header.channels, code, header.mode == "P", size, header.orientation


def are_large(headers: Array) -> Array:
    """Which images of a table of headers are too large to be decoded whole."""
    layers = np.maximum(1, headers[:, CHANNELS] // RGBA)
    pixels = headers[:, [HEIGHT, WIDTH]].prod(axis=1, dtype=float) * layers
    large: Array = (pixels > limits.PIXELS) | (headers[:, BYTES] > limits.RECORD_BYTES)
    return large


def headers_of(column: Column) -> Array:
    """The table of headers for a column of image files, or of pixel arrays."""
    rows = []
    if column.dtype == "bytes":
        for data in column.values.to_pylist():
            try:
                rows.append(as_row(header_of(data), len(data)))
            except DataError:
                rows.append(UNREADABLE)
    elif column.dtype in dtypes.INTEGERS + dtypes.FLOATS and column.shapes.shape[1] == 3:
        code, width = dtypes.NAMES.index(column.dtype), column.values.itemsize
        rows = [(h, w, c, code, 0, h * w * c * width, UPRIGHT) for h, w, c in column.shapes.tolist()]
    return np.array(rows, np.int32).reshape(-1, len(_COLUMNS))


def image_feature(
    name: str, headers: Array, options: ImageOptions, context: Context, *, mask: bool = False
) -> tuple[Feature, Recipe, float]:
    """The feature, its recipe, and about how many bytes all its images will take."""
    headers = headers[headers[:, HEIGHT] > 0]
    if not len(headers):
        raise DataError(f"Feature {name!r} has no readable image.")
    declared = context.declared.get(name)
    if declared is not None and declared.is_image:
        channels, dtype = declared.shape[2] or 0, declared.dtype
    else:
        channels = _channels(headers, options, mask)
        dtype = context.casts.get(name) or _dtype(name, headers, mask)
    codec = options.encoding
    if mask and codec == "jpeg":
        codec = "png"
    _require_storable(name, dtype, channels, codec)
    is_declared_raw = declared is not None and declared.encoding == "raw"
    is_raw = codec == "raw" or is_declared_raw or not _fits_png(dtype, channels)

    sizes = np.array([options.resize]) if options.resize else headers[:, [HEIGHT, WIDTH]]
    shape = (_fixed(sizes[:, 0]), _fixed(sizes[:, 1]), channels)
    feature = Feature(dtype, shape, kind="mask" if mask else "image", encoding="raw" if is_raw else "image")
    pixel_count = float(sizes.prod(axis=1, dtype=float).mean()) * len(headers)
    pixel_bytes = pixel_count * channels * dtypes.numpy_dtype(dtype).itemsize
    if is_raw:
        return feature, Recipe(options.resize), pixel_bytes
    if codec == "jpeg":
        size = pixel_bytes * _JPEG_SHARE
    elif codec or options.resize:
        size = pixel_bytes * _PNG_SHARE
    else:
        size = float(headers[:, BYTES].sum(dtype=np.int64))
    return feature, Recipe(options.resize, codec=codec), size


def _fixed(sides: Array) -> int | None:
    return int(sides[0]) if sides.min() == sides.max() else None


def _fits_png(dtype: str, channels: int) -> bool:
    return dtype in _PNG_DTYPES and channels in CHANNEL_COUNTS


def _require_storable(name: str, dtype: str, channels: int, codec: str | None) -> None:
    if dtype not in dtypes.INTEGERS + dtypes.FLOATS:
        raise UsageError(f"Feature {name!r} holds images, which cannot be cast to {dtype}.")
    fits_jpeg = dtype == "uint8" and channels in _JPEG_CHANNELS
    if (codec == "png" and not _fits_png(dtype, channels)) or (codec == "jpeg" and not fits_jpeg):
        raise UsageError(
            f"Feature {name!r} has {channels} channels of {dtype}, which {codec} cannot hold. "
            f"Use {option('encoding', 'raw')}, or change them with {option('channels')} or "
            f"{option('cast', {name: 'uint8'})}."
        )


def _channels(headers: Array, options: ImageOptions, mask: bool) -> int:
    counts = headers[:, CHANNELS]
    if not mask and options.channels is not None:
        return options.channels
    if mask and counts.max() <= max(CHANNEL_COUNTS):
        are_all_colour = ((counts >= RGB) & (headers[:, PALETTE] == 0)).all()
        return RGB if are_all_colour else 1
    return common_channels(counts, can_rewrite=True)


def _dtype(name: str, headers: Array, mask: bool) -> str:
    found = [dtypes.NAMES[code] for code in np.unique(headers[:, DTYPE])]
    widest = functools.reduce(dtypes.promote, found)
    if len(found) > 1 and not mask and found != ["uint8", "uint16"]:
        raise DataError(
            f"The images of {name!r} mix {listing(found)}, whose scales differ. "
            f"Convert them apart, or pass {option('cast', {name: widest})} to keep each value as it is."
        )
    return widest
