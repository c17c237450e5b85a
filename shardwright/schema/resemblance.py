"""What a feature looks like, where its kind does not say. These are the only such guesses."""

import re
from collections.abc import Sequence

from shardwright.schema import dtypes
from shardwright.schema.feature import Feature
from shardwright.schema.kinds import BOX_COLUMNS, CHANNEL_COUNTS, POINT_COLUMNS, Shape

_LABEL_NAMES = frozenset({"label", "labels", "class", "classes", "target", "targets", "y"})
_SMALLEST_SIDE = 8
_COORDINATE_NAME = re.compile(r"box|(?<!view)point|landmark|joint|kps|kpt|[xy]_?(min|max)", re.IGNORECASE)
_CORNER_NAME = re.compile(r"(?<![a-z])[xy]_?(min|max)$", re.IGNORECASE)
# A "masked_image" or an "unlabeled_image" is the image, while a bare "labeled" may be its mask.
_MASK_NAME = re.compile(r"mask(?!ed.)|seg(?!mented.)|(?<!un)label(?!l?ed.)", re.IGNORECASE)
_PLAIN_MASK_NAME = re.compile(r"(mask|label|seg|segmentation)s?\d*$", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"(.*/)?(image|img)s?", re.IGNORECASE)
_PEOPLE = "patient|subject|participant|person|speaker|user|customer|client|author|writer"
_ID = r"[_ .-]?(id|no|nr|num|number|name|key|code|index)"
_PERSON_NAME = re.compile(rf"(.*/)?({_PEOPLE})({_ID})?", re.IGNORECASE)
_SERIES_NAME = re.compile(rf"(.*/)?(episode|session|recording|station|sensor|video)({_ID})?", re.IGNORECASE)
_TIME_NAME = re.compile(r"(.*/)?(time|timestamp|date|datetime|year|ts)", re.IGNORECASE)


def names_people(feature: str) -> bool:
    return _PERSON_NAME.fullmatch(feature) is not None


def names_an_entity(feature: str) -> bool:
    """Whether a feature is named for something of which one has many records, such as a patient or an episode."""
    return names_people(feature) or _SERIES_NAME.fullmatch(feature) is not None


def names_a_time(feature: str) -> bool:
    return _TIME_NAME.fullmatch(feature) is not None


def looks_like_label(name: str, feature: Feature) -> bool:
    """Whether a feature is a label, by its kind or as a single integer with a label's name."""
    if feature.traits.names_classes:
        return True
    is_single_integer = feature.dtype in ("bool", *dtypes.INTEGERS) and feature.shape in ((), (1,))
    return is_single_integer and name.rpartition("/")[2].lower() in _LABEL_NAMES


def channel_axes(shape: Sequence[int | None], counts: Sequence[int] = CHANNEL_COUNTS) -> list[int]:
    """The axes of an array that could be a picture's channels, the likelier first. `counts` are their sizes."""
    if len(shape) != 3:
        return []
    return [axis for axis in (2, 0) if shape[axis] in counts]


def channel_axis(feature: Feature) -> int | None:
    """Where the channels are, for a grid that has some, or for an array that is shaped like a picture."""
    if feature.dtype not in dtypes.INTEGERS + dtypes.FLOATS:
        return None
    if feature.traits.coordinates or len(feature.shape) == feature.traits.spatial_axes:
        return None
    if feature.traits.spatial_axes:
        return 0 if feature.channels_first else feature.traits.spatial_axes
    return next(iter(channel_axes(feature.shape)), None)


def looks_like_picture(feature: Feature) -> bool:
    """Whether a feature can be drawn: it has channels, or it is a plane of real numbers that is not tiny."""
    if feature.traits.spatial_axes or feature.traits.coordinates:
        return feature.traits.spatial_axes == 2 and feature.dtype in ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)
    if channel_axis(feature) is not None:
        return True
    is_plane = len(feature.shape) == 2 and all(not size or size >= _SMALLEST_SIDE for size in feature.shape)
    return is_plane and feature.dtype in ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)


def has_mask_name(name: str) -> bool:
    return _MASK_NAME.search(name) is not None and _IMAGE_NAME.fullmatch(name) is None


def has_plain_mask_name(name: str) -> bool:
    """Whether a name ends in the very word, and so leaves no doubt."""
    return _PLAIN_MASK_NAME.search(name) is not None


def has_coordinate_name(name: str) -> bool:
    return _COORDINATE_NAME.search(name.rpartition("/")[2]) is not None


def has_corner_name(name: str) -> bool:
    return _CORNER_NAME.search(name) is not None


def looks_like_coordinates(name: str, dtype: str, shape: Shape) -> str | None:
    """The kind, "boxes" or "points", that an array beside an image could be."""
    if dtype not in dtypes.INTEGERS + dtypes.FLOATS or len(shape) not in (1, 2, 3):
        return None
    *rows, columns = shape
    if columns == BOX_COLUMNS and len(rows) <= 1:
        kind = "boxes"
    elif columns in POINT_COLUMNS:
        kind = "points"
    else:
        return None
    if has_coordinate_name(name):
        return kind
    if len(rows) == 1:
        return None if rows == [columns] else kind  # A square is rather a matrix.
    if not rows or dtype == "uint8":
        return None
    is_list_of_objects = rows[0] is None and rows[1] is not None
    is_tiny = any(size is not None and size < _SMALLEST_SIDE for size in rows)
    return kind if is_list_of_objects or is_tiny else None
