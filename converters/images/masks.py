"""Whether images are masks, and whether their palettes agree.

It matters because a picture's palette is looked up, and its values are scaled and interpolated. A mask has few values,
which lie in flat regions. The more values there are, the more other evidence is needed.
"""

import contextlib
import zlib
from itertools import zip_longest

import numpy as np

from shardwright import storage
from shardwright.converters.image_features import CHANNELS, DTYPE, MOST_IDS, PALETTE, are_large
from shardwright.converters.images.discovery import MASK_WORDS, vocabulary, words
from shardwright.converters.images.file_records import FileColumn, map_files
from shardwright.converters.source import Context
from shardwright.errors import DataError, counted
from shardwright.images import pixels
from shardwright.images.header import decoding, header_of, open_image
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

IDS, COLOURS = "ids", "colours"
# The other words for masks, such as "gt" and "label", are also those of a restored photo.
_SURE_WORDS = vocabulary("mask masks seg segs segmentation segmentations trimap trimaps")
_SAMPLED_FILES = 6
_SAMPLED_SIDE = 512
_VERY_FEW_VALUES = 8
_FLAT_SHARE = 0.9
_FILES_A_PALETTE, _MOST_COMPARED = 8, 200
_PALETTE_BYTES = 1 << 16  # A palette comes before the pixels.


def find_mask_evidence(name: str, files: FileColumn, headers: Array, good: Array) -> str | None:
    """Why the images of a feature are masks, as a clause. `good` are the positions that may be looked at."""
    if not len(good) or any(dtypes.NAMES[code] in dtypes.FLOATS for code in np.unique(headers[good, DTYPE])):
        return None
    picked = np.unique(good[np.linspace(0, len(good) - 1, _SAMPLED_FILES).astype(int)])
    is_colour = ((headers[picked, CHANNELS] > 1) & (headers[picked, PALETTE] == 0)).any()
    if words(name) & _SURE_WORDS and not is_colour:
        return "they are named so, and are grey or have a palette"
    is_named_so = bool(MASK_WORDS & (words(name) | words(files.root.rpartition("/")[2])))
    if is_colour and not is_named_so:
        return None
    planes = _load_if_few_values([files.url(position) for position in picked[~are_large(headers[picked])].tolist()])
    if not planes or not _look_like_masks(planes, is_named_so):
        return None
    return f"a sample has only {counted(len(_values(planes)), 'value')}"


def _load_if_few_values(urls: list[str]) -> list[Array]:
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
        if len(_values(planes)) > MOST_IDS:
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


def require_one_palette(name: str, files: FileColumn, context: Context) -> None:
    """Ask if an id has one colour in some of these masks and another in others, as where a tool optimised each."""
    by_palette: dict[int | None, list[str]] = {}
    for index, palette in enumerate(map_files("Reading palettes", _palette_hash, files, context)):
        by_palette.setdefault(palette, []).append(files.url(index))
    if len(by_palette) < 2:
        return
    # Palettes may well differ where no pixel points, so some files of each are decoded, in turns.
    samples = [urls[:: len(urls) // _FILES_A_PALETTE + 1] for urls in by_palette.values()]
    urls = [url for turn in zip_longest(*samples) for url in turn if url]
    seen: dict[int, tuple[list[int], str]] = {}
    for url in urls[:_MOST_COMPARED]:
        for index, colour in _colours(url).items():
            first_colour, first_url = seen.setdefault(index, (colour, url))
            if first_colour != colour:
                context.decisions.ask(
                    f"The masks of {name} disagree: id {index} has the colour {first_colour} in "
                    f"{storage.shown(first_url)}, and {colour} in {storage.shown(url)}.",
                    Answer("the colours tell the classes", {"palette": COLOURS}),
                    Answer("the ids tell the classes", {"palette": IDS}),
                )
                return


def _palette_hash(url: str) -> int | None:
    data = storage.read(url, 0, None if url.lower().endswith((".tif", ".tiff")) else _PALETTE_BYTES)
    with contextlib.suppress(DataError), decoding():
        return zlib.crc32(bytes(open_image(data).palette.palette))
    return None


def _colours(url: str) -> dict[int, list[int]]:
    """The colour of each id that a file uses. A damaged file has none, and becomes a bad record when it is written."""
    data = storage.read(url)
    with contextlib.suppress(DataError), decoding():
        image = open_image(data)
        palette = image.getpalette()
        return {index: palette[3 * index : 3 * index + 3] for _, index in image.getcolors()}
    return {}
