"""Bring an image to its stored form: the file's own bytes where they decode right, else normalised."""

import io
from dataclasses import dataclass

import imagecodecs
import numpy as np
from PIL import Image

from shardwright.blocks.casting import cast_numbers
from shardwright.blocks.checks import check_values, has_expectations
from shardwright.blocks.columns import Column
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images import pixels, quick
from shardwright.images.header import Header, header_of

JPEG_QUALITY = 95
_MODE_NOTES = {"CMYK": "CMYK turned into RGB", "LAB": "Lab turned into RGB", "P": "palette looked up"}


@dataclass(frozen=True)
class Recipe:
    """What is done to each image of a feature, beyond fitting the feature's channels and dtype.

    Attributes:
        part: (i, n) to take the i-th of n images that stand side by side.
        codec: "png" or "jpeg" to force a format; None keeps good files and writes others as PNG.
        narrow: Whether the user asked for fewer bits.
    """

    size: tuple[int, int] | None = None
    part: tuple[int, int] | None = None
    codec: str | None = None
    narrow: bool = False


def from_file(data: bytes, feature: Feature, recipe: Recipe, notes: list[str]) -> tuple[bytes, tuple[int, ...]]:
    header = header_of(data)
    is_mask, channels = feature.traits.holds_ids, feature.shape[2] or 0
    if header.animated:
        notes.append("only the first frame kept")
    if is_mask and header.format == "JPEG":
        notes.append("is a JPEG, whose compression may have altered its class ids")
    if _can_keep(data, header, feature, recipe):
        if has_expectations(feature):
            _check(pixels.stored(data, feature), feature)
        else:
            pixels.check(data, header)
        notes += _channel_notes(header.channels, channels)
        return data, (header.height, header.width, channels)
    as_ids = is_mask and channels == 1
    image = pixels.oriented(pixels.decode(data, header, ids=as_ids), header.orientation)
    if header.orientation != 1:
        notes.append("turned upright by its EXIF orientation")
    if header.mode in _MODE_NOTES:
        notes.append("palette indexes kept as class ids" if as_ids and header.mode == "P" else _MODE_NOTES[header.mode])
    if header.format not in ("JPEG", "PNG") and feature.encoding == "image":
        notes.append(f"{header.format} stored as {(recipe.codec or 'png').upper()}")
    return from_pixels(image, feature, recipe, notes)


def _can_keep(data: bytes, header: Header, feature: Feature, recipe: Recipe) -> bool:
    """Whether TensorFlow decodes this very file to the pixels that are wanted."""
    channels = feature.shape[2]
    if (
        feature.encoding != "image"
        or header.orientation != 1
        or header.dtype != feature.dtype
        or header.animated
        or recipe.part is not None
        or recipe.size not in (None, (header.height, header.width))
        or recipe.codec not in (None, header.format.lower())
        or (header.channels >= 3 and channels == 1)
    ):
        return False
    if header.format == "JPEG":
        return header.mode in ("L", "RGB") and channels != 4 and _is_plain_jpeg(data)
    if header.format != "PNG" or (feature.traits.holds_ids and data[24] < 8):
        return False
    return channels != 4 or header.channels in (2, 4)


def _is_plain_jpeg(data: bytes) -> bool:
    """Huffman-coded DCT with an end marker. Decoders differ on anything else."""
    frame = quick.jpeg_frame(data)
    return frame is not None and data.rfind(b"\xff\xd9") > frame[0]


def _channel_notes(have: int, channels: int) -> list[str]:
    if have == channels:
        return []
    changes = {
        "grey read as colour": have < 3 <= channels,
        "colour turned into grey": channels < 3 <= have,
        "alpha dropped (--channels 4 keeps it)": have in (2, 4) and channels != 4,
        "opaque alpha added": have in (1, 3) and channels == 4,
    }
    return [note for note, applies in changes.items() if applies]


def from_pixels(image: Array, feature: Feature, recipe: Recipe, notes: list[str]) -> tuple[bytes, tuple[int, ...]]:
    is_mask, channels = feature.traits.holds_ids, feature.shape[2] or 0
    if image.ndim != 3 or not image.size or image.dtype.kind not in "biuf":
        raise DataError(f"expected an image, found {image.dtype} of shape {list(image.shape)}")
    if recipe.part is not None:
        index, parts = recipe.part
        if image.shape[1] % parts:
            raise DataError(f"its width, {image.shape[1]}, does not cut into {parts} equal parts")
        image = np.split(image, parts, axis=1)[index]
    if is_mask and channels == 1 and image.shape[2] >= 3:
        if (image[..., :3] != image[..., :1]).any():
            raise DataError("expected a grey or palette mask like the others, found one in colour")
        image = image[..., :1]
    notes += _channel_notes(image.shape[2], channels)
    image = pixels.with_channels(_with_dtype(image, feature, recipe, notes), channels)
    if recipe.size not in (None, image.shape[:2]):
        image = _resized(image, recipe.size or (0, 0), is_mask)
        notes.append("resized")
    _check(image, feature)
    if feature.encoding != "image":
        return image.tobytes(), image.shape
    return _encoded(np.ascontiguousarray(image), "png" if is_mask else recipe.codec), image.shape


def _check(image: Array, feature: Feature) -> None:
    for fault in check_values(Column.dense(image[None]), feature):
        raise DataError(fault.text(0))


def _with_dtype(image: Array, feature: Feature, recipe: Recipe, notes: list[str]) -> Array:
    change = (image.dtype.name, feature.dtype)
    if change[0] == change[1]:
        return image
    if not feature.traits.holds_ids and change == ("uint8", "uint16"):
        notes.append("widened from 8 to 16 bits, times 257 (--cast NAME=uint8 narrows the others instead)")
        return image.astype(np.uint16) * np.uint16(257)
    if not feature.traits.holds_ids and change == ("uint16", "uint8"):
        if not recipe.narrow:
            raise DataError("expected an 8-bit image, found a 16-bit one (--cast NAME=uint8 narrows it)")
        notes.append("narrowed from 16 to 8 bits")
        return ((image.astype(np.uint32) + 128) // 257).astype(np.uint8)
    cast, wrong = cast_numbers(image, feature.dtype, rounding=recipe.narrow)
    if wrong.any():
        raise DataError(f"expected values that {feature.dtype} holds, found {image.dtype} {image[wrong][0]}")
    return cast


def _resized(image: Array, size: tuple[int, int], nearest: bool) -> Array:
    if nearest:
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, image.shape, strict=False)
        )
        picked: Array = image[rows[:, None], columns]
        return picked
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return np.array(Image.fromarray(image).resize(size[::-1], Image.Resampling.BICUBIC))
    planes = np.moveaxis(image if image.dtype == np.uint8 else image.astype(np.float32), 2, 0)
    resized = np.dstack(
        [np.array(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BICUBIC)) for plane in planes]
    )
    if image.dtype.kind != "f":
        resized = np.clip(np.rint(resized.astype(np.float64)), np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    return resized.astype(image.dtype)


def _encoded(image: Array, codec: str | None) -> bytes:
    plane = image[..., 0] if image.shape[2] == 1 else image
    if image.dtype == np.uint16:
        return bytes(imagecodecs.png_encode(plane, level=3))  # Pillow cannot write 16-bit colour.
    file = io.BytesIO()
    if codec == "jpeg":
        Image.fromarray(plane).save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    else:
        Image.fromarray(plane).save(file, "PNG", compress_level=3)
    return file.getvalue()
