"""Whether images that nobody marked as masks look like them.

It matters because a picture's palette is looked up, and its values are scaled and interpolated. A mask has few values,
which lie in flat regions. The more values there are, the more other evidence is needed.
"""

import numpy as np

from shardwright import storage
from shardwright.converters.images.names import MASK_WORDS, words
from shardwright.converters.images.records import Listing
from shardwright.converters.imaging import CHANNELS, PALETTE
from shardwright.errors import DataError, counted, option
from shardwright.format.dtypes import Array
from shardwright.images import pixels
from shardwright.images.header import header_of

_SAMPLED_FILES = 6
_SAMPLED_SIDE = 512
_VERY_FEW_VALUES = 8
_MOST_VALUES = 160  # ADE20K has 150 classes.
_FLAT_SHARE = 0.9


def doubt(name: str, files: Listing, headers: Array, good: Array) -> str | None:
    """A warning, if the images of a feature look like masks. `good` are the positions that may be looked at."""
    picked = np.unique(good[np.linspace(0, len(good) - 1, _SAMPLED_FILES).astype(int)])
    is_named_so = bool(MASK_WORDS & (words(name) | words(files.root.rpartition("/")[2])))
    is_palette = headers[picked, PALETTE] != 0
    is_colour = (headers[picked, CHANNELS] > 1) & ~is_palette
    if is_colour.any() and not is_named_so:
        return None
    planes = _few_valued([files.url(position) for position in picked.tolist()])
    if not planes or not _look_like_masks(planes, is_named_so):
        return None
    count = len(_values(planes))
    what = f"palette images with {counted(count, 'colour')}" if is_palette.any() else f"only {counted(count, 'value')}"
    return (
        f"{name} looks like masks (a sample has {what}), but was read as pictures, which are scaled and "
        f"interpolated. Pass {option('mask', name)} to keep class ids exactly, or {option('picture', name)} if "
        "they are pictures."
    )


def _few_valued(urls: list[str]) -> list[Array]:
    """The files as planes of one number a pixel; none as soon as they show too many values for masks."""
    planes: list[Array] = []
    for url in urls:
        data = storage.read(url)
        try:
            header = header_of(data)
            image = pixels.decode(data, header, ids=True)
        except DataError:
            continue  # It becomes a bad record when it is written.
        step = max(1, max(image.shape[:2]) // _SAMPLED_SIDE)
        image = image[::step, ::step, :3].astype(np.float64)
        planes.append(image @ 65536.0 ** np.arange(image.shape[2]))
        if len(_values(planes)) > _MOST_VALUES:
            return []
    return planes


def _values(planes: list[Array]) -> Array:
    return np.unique(np.concatenate([np.unique(plane) for plane in planes]))


def _look_like_masks(planes: list[Array], is_named_so: bool) -> bool:
    count = len(_values(planes))
    if is_named_so and count <= _VERY_FEW_VALUES:
        return True
    varied = [plane for plane in planes if plane.min() < plane.max()]
    if not varied or count * 2 > sum(plane.size for plane in planes):
        return False
    return is_named_so or count <= _VERY_FEW_VALUES or all(map(_is_flat, varied))


def _is_flat(plane: Array) -> bool:
    """Whether nearly every pixel equals the one above it and the one to its left."""
    inner = plane[1:, 1:]
    is_equal = (inner == plane[:-1, 1:]) & (inner == plane[1:, :-1])
    return bool(inner.size and is_equal.mean() >= _FLAT_SHARE)
