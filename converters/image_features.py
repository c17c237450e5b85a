"""Choose an image feature's shape, channels and dtype from the headers of all its images.

CMYK, Lab and palettes become RGB, with no colour profile applied, and grey among colour gets three channels. Alpha is
kept if most images have it, unless 16 sampled files of a folder are all opaque; else an image is laid on white. Among
16-bit images, 8-bit ones are multiplied by 257. Float, signed and multi-band TIFFs are stored raw, in their own dtype.
A few animations among stills give their first frame.

A resize is bicubic, and by nearest neighbour for masks. `shorter_side` leaves a JPEG a JPEG, and is not for pairs at a
scale. JPEGs are written with the quality 95, and never for masks.
"""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import Column
from shardwright.blocks.stored_images import Recipe
from shardwright.converters.options import ImageOptions
from shardwright.converters.source import Context, Part, Rows
from shardwright.errors import DataError, UsageError, counted, listing, option, spelled
from shardwright.images import pixels
from shardwright.images.header import GREY, RGB, RGBA, UPRIGHT, WITH_ALPHA, Header, common_channels, header_of
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.kinds import CHANNEL_COUNTS
from shardwright.schema.resemblance import has_mask_name

# A table of headers has a row for each image, with these columns. An unreadable image has a height of 0.
# OPAQUE marks those that were decoded, where none of a sample used its alpha.
HEIGHT, WIDTH, CHANNELS, DTYPE, PALETTE, BYTES, ORIENTATION, PAGES, ANIMATED, OPAQUE = _COLUMNS = range(10)
UNREADABLE: tuple[int, ...] = (0,) * len(_COLUMNS)
_JPEG_CHANNELS = (1, RGB)
_PNG_DTYPES = ("uint8", "uint16")
_MASK_NAME = re.compile(r"(^|[^a-z])(ann|annot|annotations?|gt|ground_?truth|trimaps?)\d*$", re.IGNORECASE)
MOST_IDS = 160  # ADE20K has 150 classes.
_SAMPLED_MASKS, _SAMPLED_ALPHAS = 6, 16
# About how large a file is, as a share of its pixels' bytes.
_JPEG_SHARE, _PNG_SHARE = 0.2, 0.6


def as_row(header: Header, size: int) -> tuple[int, ...]:
    """The row of a table of headers, for a file of `size` bytes."""
    shape = header.height, header.width, header.channels
    code = dtypes.NAMES.index(header.dtype)
    return *shape, code, header.mode == "P", size, header.orientation, header.pages, header.animated, False


def are_large(headers: Array) -> Array:
    """Which images of a table of headers are too large to be decoded whole."""
    layers = np.maximum(1, headers[:, CHANNELS] // RGBA)
    counts = headers[:, [HEIGHT, WIDTH]].prod(axis=1, dtype=float) * layers
    large: Array = (counts > limits.PIXELS) | (headers[:, BYTES] > limits.RECORD_BYTES)
    return large


def mark_opaque(headers: Array, url_of: Callable[[int], str]) -> None:
    """Screenshots and plots have an alpha channel that nothing uses. Where most images have one, a sample tells."""
    has_alpha = np.isin(headers[:, CHANNELS], WITH_ALPHA)
    if has_alpha.sum() * 2 <= np.count_nonzero(headers[:, HEIGHT]) or are_large(headers).any():
        return
    rows = np.flatnonzero(has_alpha)
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _SAMPLED_ALPHAS).astype(np.int64))]
    for row in rows.tolist():
        data = storage.read(url_of(row))
        with suppress(DataError):  # It becomes a bad record when it is written.
            alpha = pixels.decode(data, header_of(data))[..., -1]
            if alpha.dtype.kind != "u" or alpha.min() < np.iinfo(alpha.dtype).max:
                return
    headers[rows, OPAQUE] = True


def headers_of(column: Column) -> Array:
    """The table of headers for a column of image files, or of pixel arrays."""
    rows = []
    if column.dtype == "bytes":
        for data in column.values.to_pylist():
            try:
                rows.append(as_row(header_of(data), len(data)))
            except DataError:
                rows.append(UNREADABLE)
    elif column.dtype in ("bool", *dtypes.INTEGERS, *dtypes.FLOATS) and column.shapes.shape[1] == 3:
        code, width = dtypes.NAMES.index("uint8" if column.dtype == "bool" else column.dtype), column.values.itemsize
        rows = [(h, w, c, code, 0, h * w * c * width, UPRIGHT, 1, 0, 0) for h, w, c in column.shapes.tolist()]
    return np.array(rows, np.int32).reshape(-1, len(_COLUMNS))


def headers_like(feature: Feature) -> Array:
    """The table of a small and a large image of a stored feature. They differ along just the axes that vary."""
    height, width, channels = feature.shape
    sides = (1, np.iinfo(np.int16).max)
    return np.array(
        [as_row(Header("", height or side, width or side, channels or 0, feature.dtype, ""), 0) for side in sides]
    )


def is_named_like_masks(name: str) -> bool:
    return has_mask_name(name) or _MASK_NAME.search(name) is not None


def are_masks(name: str, headers: Array, part: Callable[[Rows], Part], count: int, context: Context) -> bool:
    """Whether the images of a feature hold class ids: they are named so, and have a palette or few greys.

    It matters because a picture's palette is looked up, and its values are scaled and interpolated. `part` reads
    the source's `count` records, of which a few are looked at.
    """
    if name in context.declared:
        return context.declared[name].traits.holds_ids
    headers = headers[headers[:, HEIGHT] > 0]
    is_palette = headers[:, PALETTE] != 0
    are_whole = all(dtypes.NAMES[code] in dtypes.INTEGERS for code in np.unique(headers[:, DTYPE]))
    have_one_plane = (is_palette | (headers[:, CHANNELS] == GREY)).all()
    if not (len(headers) and is_named_like_masks(name) and are_whole and have_one_plane):
        return False
    if not is_palette.any():
        rows = Rows.of(np.unique(np.linspace(0, count - 1, _SAMPLED_MASKS).astype(np.int64)))
        ids: set[int] = set()
        for values in _sample_values(part(rows), name):
            if values is None or len(ids := ids.union(np.unique(values).tolist())) > MOST_IDS:
                return False
    context.decisions.take(
        f"Took {name} for masks, whose class ids are never scaled or interpolated. If they are pictures, give "
        f"them the kind 'image' in {option('schema')}."
    )
    return True


def _sample_values(part: Part, name: str) -> Iterator[Array | None]:
    """None for a JPEG, whose compression leaves no exact ids."""
    for block in part.blocks([name]):
        column = block.columns.get(name)
        if column is not None and isinstance(column.values, np.ndarray):
            yield column.values
        elif column is not None and column.dtype == "bytes":
            for data in column.values.to_pylist():
                with suppress(DataError):  # It becomes a bad record when it is written.
                    header = header_of(data)
                    yield None if header.format == "JPEG" else pixels.decode(data, header, ids=True)


def choose_image_feature(
    name: str, headers: Array, options: ImageOptions, context: Context, *, mask: bool = False
) -> tuple[Feature, Recipe, float]:
    """The feature, its recipe, and about how many bytes all its images will take."""
    headers = headers[headers[:, HEIGHT] > 0]
    if not len(headers):
        raise DataError(f"Feature {name!r} has no readable image.")
    headers = _with_pages(name, headers, options, context)
    is_stack = options.pages == "channels" and bool((headers[:, PAGES] > 1).any())
    declared = context.declared.get(name)
    if declared is not None and declared.is_image:
        channels, dtype = declared.shape[2] or 0, declared.dtype
    else:
        channels = (
            int(np.bincount(headers[:, CHANNELS]).argmax()) if is_stack else _choose_channels(headers, options, mask)
        )
        dtype = context.casts.get(name) or _choose_dtype(name, headers, mask, context)
        if not (mask or is_stack) and options.channels is None:
            channels = _without_needless_alpha(name, headers, channels, context)
    codec = options.encoding
    if mask and codec == "jpeg":
        codec = "png"
    _require_storable(name, dtype, channels, codec)
    is_declared_raw = declared is not None and declared.encoding == "raw"
    is_raw = codec == "raw" or is_declared_raw or not _fits_png(dtype, channels)

    recipe = Recipe(options.resize, shorter_side=options.shorter_side, stacks_pages=is_stack)
    sizes = _stored_sizes(headers, recipe)
    shape = (_common_side(sizes[:, 0]), _common_side(sizes[:, 1]), channels)
    feature = Feature(dtype, shape, kind="mask" if mask else "image", encoding="raw" if is_raw else "image")
    pixel_count = float(sizes.prod(axis=1, dtype=float).mean()) * len(headers)
    pixel_bytes = pixel_count * channels * dtypes.numpy_dtype(dtype).itemsize
    if is_raw:
        return feature, recipe, pixel_bytes
    if codec == "jpeg":
        size = pixel_bytes * _JPEG_SHARE
    elif codec or options.resize:
        size = pixel_bytes * _PNG_SHARE
    else:
        shrinkage = (sizes / headers[:, [HEIGHT, WIDTH]]).prod(axis=1)
        size = float(headers[:, BYTES] @ shrinkage)
    return feature, replace(recipe, codec=codec), size


def _without_needless_alpha(name: str, headers: Array, channels: int, context: Context) -> int:
    """`channels` are those that most images have. The summary counts the images that lose their alpha."""
    with_alpha, opaque = int(np.isin(headers[:, CHANNELS], WITH_ALPHA).sum()), int(headers[:, OPAQUE].sum())
    if channels == RGBA and opaque:
        channels = RGB if headers[:, CHANNELS].max() >= RGB else GREY
        reason = f"a sample of {counted(opaque, 'file')} does not use it"
    elif channels < RGBA and with_alpha:
        reason = "most files have none"
    else:
        return channels
    context.decisions.take(
        f"Stored {name} without alpha, on a white ground: {reason}.",
        other=Answer("alpha is wanted", {"channels": RGBA}),
        changes_data=opaque < with_alpha,
    )
    return channels


def _stored_sizes(headers: Array, recipe: Recipe) -> Array:
    if recipe.size:
        return np.array([recipe.size])
    sizes = headers[:, [HEIGHT, WIDTH]]
    if not recipe.shorter_side:
        return sizes
    distinct, inverse = np.unique(sizes, axis=0, return_inverse=True)
    shrunk: Array = np.array([recipe.size_of(height, width) for height, width in distinct.tolist()])[inverse]
    return shrunk


def _with_pages(name: str, headers: Array, options: ImageOptions, context: Context) -> Array:
    """The headers of what is read of files that have several pages or frames."""
    pages, several = headers[:, PAGES], int(np.count_nonzero(headers[:, ANIMATED]))
    if options.pages == "channels":
        if not (pages > 1).any() and several:
            raise UsageError(f"{option('pages', 'channels')} is for TIFFs, and {name} has animations.")
        headers = headers.copy()
        headers[:, CHANNELS] *= pages
    if not several or options.pages is not None:
        return headers
    are_animations = pages.max() <= 1
    parts = "frames" if are_animations else f"pages, up to {pages.max():,}"
    some = f"{several:,} of {counted(len(headers), 'file')} of {name} have several {parts}"
    first = Answer("the first is the image", {"pages": "first"})
    if are_animations and 2 * several <= len(headers):
        context.decisions.take(f"{some}, and give their first.", first.options, changes_data=True)
        return headers
    answers = [first]
    if not are_animations and len(np.unique(pages * headers[:, CHANNELS])) == 1 and not are_large(headers).any():
        answers.append(Answer("they are its channels, or the slices of a stack", {"pages": "channels"}))
    own_code = spelled(command_line="convert files --map", python="sw.Files")
    context.decisions.ask(f"{some}. To read them in another way, use {own_code}.", *answers)
    return headers


def _common_side(sides: Array) -> int | None:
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


def _choose_channels(headers: Array, options: ImageOptions, mask: bool) -> int:
    counts = headers[:, CHANNELS]
    if not mask and options.channels is not None:
        return options.channels
    if mask and counts.max() <= max(CHANNEL_COUNTS):
        are_all_colour = ((counts >= RGB) & (headers[:, PALETTE] == 0)).all()
        return RGB if are_all_colour else 1
    return common_channels(counts, can_rewrite=True)


def _choose_dtype(name: str, headers: Array, mask: bool, context: Context) -> str:
    found = [dtypes.NAMES[code] for code in np.unique(headers[:, DTYPE])]
    widest = functools.reduce(dtypes.promote, found)
    if len(found) == 1 or mask:
        return widest
    if found == ["uint8", "uint16"]:
        context.decisions.take(
            f"The images of {name} have 8 and 16 bits, so all are stored with 16, at the same brightness.",
            other=Answer("8 bits are enough", {"cast": {name: "uint8"}}),
        )
    else:
        context.decisions.ask(
            f"The images of {name} mix {listing(found)}, whose scales may differ. If they do, convert them apart.",
            Answer("all have one scale", {"cast": {name: widest}}),
        )
    return widest
