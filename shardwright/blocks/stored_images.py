"""Bring an image to its stored form: the file's own bytes where they decode right, else normalised.

A file is kept as it is wherever TensorFlow decodes it to the wanted pixels. Any other is decoded, and then takes the
way of an array of pixels: it is cut out, given the feature's dtype and channels, resized, checked and encoded. Both
ways give the stored bytes and the shape, and add a note for each change, of which the user gets a count.
"""

import io
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.blocks.checks import (
    cast_numbers,
    check_values,
    has_expectations,
)
from shardwright.blocks.columns import Column
from shardwright.blocks.coordinates import image_sizes
from shardwright.errors import DataError, Placeholder, option
from shardwright.images import pixels
from shardwright.images.header import (
    GREY,
    RGB,
    RGBA,
    UPRIGHT,
    WITH_ALPHA,
    Header,
    header_of,
    is_plain_jpeg,
    orient,
    png_bits,
)
from shardwright.schema.dtypes import Array, numpy_dtype
from shardwright.schema.feature import Feature

JPEG_QUALITY = 95
_PNG_LEVEL = 3
_WIDENING = 257  # It takes the largest 8-bit value to the largest 16-bit one.
_MODE_NOTES = {"CMYK": "CMYK turned into RGB", "LAB": "Lab turned into RGB", "P": "palette looked up"}


@dataclass(frozen=True)
class Recipe:
    """What is done to each image of a feature, beyond fitting the feature's channels and dtype.

    Attributes:
        size: The height and width to resize to.
        shorter_side: What the shorter side of a larger image is shrunk to.
        stacks_pages: Whether the pages of a TIFF are its channels.
        part: (i, n) to take the i-th of n images that stand side by side.
        codec: "png" or "jpeg" to force a format; None keeps good files and writes others as PNG.
        narrow: Whether the user asked for fewer bits.
        stored: The dtype and channels for which an `encoded` column's files are in their stored form already.
    """

    size: tuple[int, int] | None = None
    part: tuple[int, int] | None = None
    codec: str | None = None
    narrow: bool = False
    stored: tuple[str, int | None] | None = None
    shorter_side: int | None = None
    stacks_pages: bool = False

    @property
    def resizes(self) -> bool:
        return self.size is not None or self.shorter_side is not None

    def size_of(self, height: int, width: int) -> tuple[int, int]:
        """The size at which an image is stored."""
        side, shorter = self.shorter_side, min(height, width)
        if side is not None and shorter > side:
            return (height * side + shorter // 2) // shorter, (width * side + shorter // 2) // shorter
        return self.size or (height, width)


def prepare_column(column: Column, feature: Feature, recipe: Recipe) -> tuple[Column, dict[int, str], Counter[str]]:
    """From files or pixel arrays: the stored column, why some rows are unusable, and what was changed."""
    is_files = column.dtype == "bytes"
    present = np.zeros(len(column), bool)
    stored, shapes = [], []
    reasons: dict[int, str] = {}
    notes: Counter[str] = Counter()
    for row, item, shape in zip(column.rows.tolist(), _by_record(column), column.shapes, strict=True):
        changes: list[str] = []
        try:
            if is_files:
                value, new_shape = from_file(item, feature, recipe, changes)
            else:
                image = np.atleast_3d(item.reshape(shape))
                value, new_shape = from_pixels(image, feature, recipe, changes, may_have_alpha=True)
        except DataError as error:
            reasons[row] = str(error)
            continue
        present[row] = True
        stored.append(value)
        shapes.append(new_shape)
        notes.update(changes)
    encoded = feature.encoding == "image"
    if encoded:
        values = Column.strings(stored, "bytes").values
    else:
        values = np.frombuffer(b"".join(stored), numpy_dtype(feature.dtype))
    return Column(values, np.array(shapes, np.int64).reshape(-1, 3), present, encoded), reasons, notes


def given_sizes(column: Column, feature: Feature, recipe: Recipe) -> Array:
    """The width and height of each record's image as it is shown, before any resize; 0 where that is unknown."""
    sizes = image_sizes(column, feature)
    if column.dtype == "bytes" and not column.encoded:
        for row, data in zip(column.rows.tolist(), _by_record(column), strict=False):
            with suppress(DataError):
                header = header_of(data)
                sizes[row] = header.width, header.height
    if recipe.part is not None:
        sizes[:, 0] //= recipe.part[1]
    return sizes


def _by_record(column: Column) -> list[Any]:
    """Each present record's file, or its flat pixels."""
    if column.dtype == "bytes":
        return list(column.values.to_pylist())
    return np.split(column.values, np.cumsum(column.sizes)[:-1])


def from_file(data: bytes, feature: Feature, recipe: Recipe, notes: list[str]) -> tuple[bytes, tuple[int, ...]]:
    """The stored bytes and the shape of an image file."""
    header = header_of(data)
    is_mask, channels = feature.traits.holds_ids, feature.shape[2] or 0
    if recipe.stacks_pages and header.pages > 1:
        return from_pixels(pixels.stack_pages(data, header), feature, recipe, notes)
    if header.animated:
        notes.append("only the first frame kept")
    if _can_keep(data, header, feature, recipe):
        if has_expectations(feature):
            pixels.check_unless_decoding_does(data, header)
            _check(pixels.decode_stored(data, feature), feature)
        else:
            pixels.check(data, header)
        notes += _channel_notes(header.channels, channels)
        return data, (header.height, header.width, channels)
    as_ids = is_mask and channels == GREY
    pixels.check_unless_decoding_does(data, header)
    image = orient(pixels.decode(data, header, ids=as_ids), header.orientation)
    if header.orientation != UPRIGHT:
        notes.append("turned upright by its EXIF orientation")
    if as_ids and header.mode == "P":
        notes.append("palette indexes kept as class ids")
    elif header.mode in _MODE_NOTES:
        notes.append(_MODE_NOTES[header.mode])
    if header.format not in ("JPEG", "PNG") and feature.encoding == "image":
        notes.append(f"{header.format} stored as {(recipe.codec or 'png').upper()}")
    if recipe.shorter_side and header.format == "JPEG" and feature.dtype == "uint8" and channels != RGBA:
        recipe = replace(recipe, codec=recipe.codec or "jpeg")
    # The fourth band of a scientific TIFF is as likely infrared.
    return from_pixels(image, feature, recipe, notes, may_have_alpha=bool(header.mode))


def _can_keep(data: bytes, header: Header, feature: Feature, recipe: Recipe) -> bool:
    """Whether TensorFlow decodes this very file to the pixels that are wanted."""
    channels = feature.shape[2]
    if feature.encoding != "image" or _asks_for_change(recipe, header):
        return False
    if header.orientation != UPRIGHT or header.animated or header.dtype != feature.dtype:
        return False
    if header.channels >= RGB and channels == GREY:
        return False
    if header.format == "JPEG":
        return header.mode in ("L", "RGB") and channels != RGBA and is_plain_jpeg(data)
    if header.format != "PNG":
        return False
    if feature.traits.holds_ids and png_bits(data) < 8:  # A decoder would spread the ids over 8 bits.
        return False
    if channels == RGBA:
        return header.channels in WITH_ALPHA
    # TensorFlow would drop alpha, and show the colour that it hides.
    return (
        header.channels not in WITH_ALPHA or feature.traits.holds_ids or pixels.is_opaque(pixels.decode(data, header))
    )


def _asks_for_change(recipe: Recipe, header: Header) -> bool:
    return (
        recipe.part is not None
        or recipe.size_of(header.height, header.width) != (header.height, header.width)
        or recipe.codec not in (None, header.format.lower())
    )


def _channel_notes(have: int, channels: int) -> list[str]:
    notes: list[str] = []
    if have == channels:
        return notes
    if have < RGB <= channels:
        notes.append("grey read as colour")
    if channels < RGB <= have:
        notes.append("colour turned into grey")
    if have in WITH_ALPHA and channels != RGBA:
        notes.append("alpha dropped")
    if have in (GREY, RGB) and channels == RGBA:
        notes.append("opaque alpha added")
    return notes


def from_pixels(
    image: Array, feature: Feature, recipe: Recipe, notes: list[str], *, may_have_alpha: bool = False
) -> tuple[bytes, tuple[int, ...]]:
    """The stored bytes and the shape of an array of height x width x channels."""
    is_mask, channels = feature.traits.holds_ids, feature.shape[2] or 0
    if image.ndim != 3 or not image.size or image.dtype.kind not in "biuf":
        raise DataError(f"expected an image, found {image.dtype} of shape {list(image.shape)}")
    if recipe.stacks_pages and image.shape[2] != channels:
        raise DataError(f"expected pages that give {channels} channels, found {image.shape[2]}")
    if recipe.part is not None:
        image = _cut_out(image, *recipe.part)
    if is_mask and channels == GREY and image.shape[2] >= RGB:
        image = _grey_mask(image)
    loses_alpha = may_have_alpha and not is_mask and image.shape[2] in WITH_ALPHA and channels in (GREY, RGB)
    if loses_alpha and image.dtype in (np.uint8, np.uint16) and not pixels.is_opaque(image):
        image = pixels.on_white(image)
        notes.append("laid on white")
    notes += _channel_notes(image.shape[2], channels)
    image = pixels.with_channels(_convert_dtype(image, feature, recipe, notes), channels)
    size = recipe.size_of(*image.shape[:2])
    if size != image.shape[:2]:
        resize = _resize_by_nearest if is_mask else _resize_smoothly
        image = resize(image, *size)
        notes.append("resized")
    _check(image, feature)
    if feature.encoding != "image":
        return image.tobytes(), image.shape
    codec = "png" if is_mask else recipe.codec
    return _encode(np.ascontiguousarray(image), codec), image.shape


def _cut_out(image: Array, index: int, count: int) -> Array:
    """One of `count` images that stand side by side."""
    if image.shape[1] % count:
        raise DataError(f"its width, {image.shape[1]}, does not cut into {count} equal parts")
    return np.split(image, count, axis=1)[index]


def _grey_mask(image: Array) -> Array:
    """The ids of a mask that was saved with three equal channels."""
    if (image[..., :RGB] != image[..., :GREY]).any():
        raise DataError("expected a grey or palette mask like the others, found one in colour")
    return image[..., :GREY]


def _check(image: Array, feature: Feature) -> None:
    for fault in check_values(Column.dense(image[None]), feature):
        raise DataError(fault.text(0))


def _narrowing_option() -> str:
    return option("cast", {Placeholder("NAME"): "uint8"})


def _convert_dtype(image: Array, feature: Feature, recipe: Recipe, notes: list[str]) -> Array:
    """Brightness is scaled between 8 and 16 bits. In any other change of dtype, the values stay."""
    have, wanted = image.dtype.name, feature.dtype
    if have == wanted:
        return image
    is_brightness = not feature.traits.holds_ids
    if is_brightness and have == "uint8" and wanted == "uint16":
        notes.append(f"widened from 8 to 16 bits, times {_WIDENING}")
        return image.astype(np.uint16) * np.uint16(_WIDENING)
    if is_brightness and have == "uint16" and wanted == "uint8":
        if not recipe.narrow:
            raise DataError(f"expected an 8-bit image, found a 16-bit one ({_narrowing_option()} narrows it)")
        notes.append("narrowed from 16 to 8 bits")
        return ((image.astype(np.uint32) + _WIDENING // 2) // _WIDENING).astype(np.uint8)
    cast, wrong = cast_numbers(image, feature.dtype, rounding=recipe.narrow)
    if wrong.any():
        raise DataError(f"expected values that {feature.dtype} holds, found {image.dtype} {image[wrong][0]}")
    return cast


def _resize_by_nearest(image: Array, height: int, width: int) -> Array:
    def under_centres(new: int, old: int) -> Array:
        """The old pixel under the centre of each new one, along an axis."""
        return (2 * np.arange(new) + 1) * old // (2 * new)

    rows, columns = under_centres(height, image.shape[0]), under_centres(width, image.shape[1])
    picked: Array = image[rows[:, None], columns]
    return picked


def _resize_smoothly(image: Array, height: int, width: int) -> Array:
    from PIL import Image

    def bicubic(array: Array) -> Array:
        return np.array(Image.fromarray(array).resize((width, height), Image.Resampling.BICUBIC))

    if image.dtype == np.uint8 and image.shape[2] == RGB:
        return bicubic(image)
    # Pillow has no deep colour, and would multiply colour by alpha, so each channel goes alone.
    source = image if image.dtype == np.uint8 else image.astype(np.float32)
    resized = np.dstack([bicubic(plane) for plane in np.moveaxis(source, 2, 0)])
    if image.dtype.kind != "f":
        span = np.iinfo(image.dtype)
        resized = np.clip(np.rint(resized.astype(np.float64)), span.min, span.max)
    return resized.astype(image.dtype)


def _encode(image: Array, codec: str | None) -> bytes:
    import imagecodecs
    from PIL import Image

    plane = image[..., 0] if image.shape[2] == GREY else image
    if image.dtype == np.uint16:
        return bytes(imagecodecs.png_encode(plane, level=_PNG_LEVEL))  # Pillow cannot write 16-bit colour.
    file = io.BytesIO()
    if codec == "jpeg":
        Image.fromarray(plane).save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    else:
        Image.fromarray(plane).save(file, "PNG", compress_level=_PNG_LEVEL)
    return file.getvalue()
