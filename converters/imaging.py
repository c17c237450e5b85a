"""Choose an image feature's shape, channels and dtype from the headers of all its images."""

import functools
import re
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Column
from shardwright.converters.source import Context
from shardwright.errors import DataError, UsageError, listing, unknown
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.channels import common_channels
from shardwright.images.header import Header, header_of
from shardwright.images.prepare import Recipe

# A table of headers has a row for each image, with these columns. An unreadable image has a height of 0.
HEIGHT, WIDTH, CHANNELS, DTYPE, PALETTE, BYTES = range(6)
UNREADABLE: tuple[int, ...] = (0,) * 6
_ENCODINGS = ("raw", "png", "jpeg")

Size = int | str | tuple[int, int] | list[int]


@dataclass(frozen=True)
class ImageOptions:
    """The flags that every source with images takes."""

    channels: int | None = None
    resize: tuple[int, int] | None = None
    encoding: str | None = None

    @classmethod
    def parse(cls, channels: int | None, resize: Size | None, encoding: str | None) -> "ImageOptions":
        if channels not in (None, 1, 3, 4):
            raise UsageError(f"--channels is 1, 3 or 4, not {channels!r}.")
        if encoding is not None and encoding not in _ENCODINGS:
            raise unknown("image encoding", encoding, _ENCODINGS)
        if resize is None:
            return cls(channels, None, encoding)
        text = "x".join(map(str, resize)) if isinstance(resize, tuple | list) else str(resize)
        match = re.fullmatch(r"([1-9]\d*)(?:[xX,]([1-9]\d*))?", text)
        if not match or int(match[1]) * int(match[2] or match[1]) > limits.PIXELS:
            raise UsageError(f"--resize is HEIGHTxWIDTH or one number, up to {limits.PIXELS:,} pixels, not {resize!r}.")
        return cls(channels, (int(match[1]), int(match[2] or match[1])), encoding)

    def arguments(self) -> dict[str, Any]:
        return asdict(self) | {"resize": self.resize and list(self.resize)}

    def require_unused(self) -> None:
        if self != ImageOptions():
            raise UsageError("--channels, --resize and --encoding apply to image files, and this source has none.")


def as_row(header: Header, size: int) -> tuple[int, ...]:
    return header.height, header.width, header.channels, dtypes.NAMES.index(header.dtype), header.mode == "P", size


def headers_of(column: Column) -> Array:
    """For a column of image files, or of pixel arrays."""
    rows = []
    if column.dtype == "bytes":
        for data in column.values.to_pylist():
            try:
                rows.append(as_row(header_of(data), len(data)))
            except DataError:
                rows.append(UNREADABLE)
    elif column.dtype in dtypes.INTEGERS + dtypes.FLOATS and column.shapes.shape[1] == 3:
        code, width = dtypes.NAMES.index(column.dtype), column.values.itemsize
        rows = [(h, w, c, code, 0, h * w * c * width) for h, w, c in column.shapes.tolist()]
    return np.array(rows, np.int32).reshape(-1, 6)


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
        channels = _channels(headers, None if mask else options.channels, mask)
        dtype = context.casts.get(name) or _dtype(name, headers, mask)
    if dtype not in dtypes.INTEGERS + dtypes.FLOATS:
        raise UsageError(f"Feature {name!r} holds images, which cannot be cast to {dtype}.")
    sizes = np.array([options.resize]) if options.resize else headers[:, :2]
    height, width = (int(low) if low == high else None for low, high in zip(sizes.min(0), sizes.max(0), strict=True))
    compressible = dtype in ("uint8", "uint16") and channels in (1, 3, 4)
    codec = "png" if mask and options.encoding == "jpeg" else options.encoding
    if (codec == "png" and not compressible) or (codec == "jpeg" and (dtype != "uint8" or channels not in (1, 3))):
        raise UsageError(
            f"Feature {name!r} has {channels} channels of {dtype}, which {codec} cannot hold. "
            f"Use --encoding raw, or change them with --channels or --cast {name}=uint8."
        )
    is_raw = codec == "raw" or not compressible or (declared is not None and declared.encoding == "raw")
    feature = Feature(
        dtype, (height, width, channels), kind="mask" if mask else "image", encoding="raw" if is_raw else "image"
    )
    pixel_bytes = (
        float(sizes.prod(axis=1, dtype=float).mean()) * len(headers) * channels * dtypes.numpy_dtype(dtype).itemsize
    )
    if is_raw or codec or options.resize:
        size = pixel_bytes * (1 if is_raw else 0.2 if codec == "jpeg" else 0.6)
    else:
        size = float(headers[:, BYTES].sum(dtype=np.int64))
    return feature, Recipe(options.resize, codec=None if is_raw else codec), size


def _channels(headers: Array, wanted: int | None, mask: bool) -> int:
    counts = headers[:, CHANNELS]
    if wanted is not None:
        return wanted
    if mask and counts.max() <= 4:
        are_all_colour = ((counts >= 3) & (headers[:, PALETTE] == 0)).all()
        return 3 if are_all_colour else 1
    return common_channels(counts, can_rewrite=True)


def _dtype(name: str, headers: Array, mask: bool) -> str:
    found = [dtypes.NAMES[code] for code in np.unique(headers[:, DTYPE])]
    widest = functools.reduce(dtypes.promote, found)
    if len(found) > 1 and not mask and found != ["uint8", "uint16"]:
        raise DataError(
            f"The images of {name!r} mix {listing(found)}, whose scales differ. "
            f"Convert them apart, or pass --cast {name}={widest} to keep each value as it is."
        )
    return widest
