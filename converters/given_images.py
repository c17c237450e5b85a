"""Images as Python code has them: a path, a Pillow image or a grey array, beside the usual bytes and arrays."""

import os
from typing import Any

import numpy as np
from PIL import Image

from shardwright import storage
from shardwright.errors import DataError

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")


def image_value(value: Any, holds_ids: bool) -> Any:
    """An image file's bytes, or pixels of three axes. Anything else is left for the packer to judge."""
    if isinstance(value, str | os.PathLike):
        return _file(os.fspath(value))
    if isinstance(value, Image.Image):
        value = np.asarray(_with_plain_mode(value, holds_ids))
    if getattr(value, "ndim", None) == 2:
        return np.asarray(value)[..., None]
    return value


def _file(path: str) -> bytes:
    try:
        url = storage.locate(path)
        if storage.is_remote(url) and not url.startswith(("s3://", "gs://")):
            raise DataError(
                f"cannot read {storage.shown(url)!r}: only files, s3:// and gs:// are read, so download it first"
            )
        if not storage.is_file(url):
            raise DataError(f"there is no file {path[:200]!r}")
        return storage.read_sample(url)
    except ValueError as error:
        raise DataError(f"cannot read {path[:200]!r} ({error})") from error


def _with_plain_mode(image: Image.Image, holds_ids: bool) -> Image.Image:
    """As an array, a palette image would give its indexes, and a CMYK one four channels that are not RGBA."""
    if image.mode in _PLAIN_MODES or (holds_ids and image.mode in ("P", "1")):
        return image
    if image.mode == "1":
        return image.convert("L")
    return image.convert("RGBA" if image.has_transparency_data else "RGB")
