"""The kinds of feature. Other code asks a kind for the trait that it needs, and never compares names.

A new kind is one entry here, and code for any trait that no other kind has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from shardwright.format import dtypes

Shape = tuple[int | None, ...]
CHANNEL_COUNTS = (1, 3, 4)  # Grey, colour, and colour with alpha: what an image file can hold.


def _anything(dtype: str, shape: Shape, class_count: int) -> str | None:
    return None


def _label_needs(dtype: str, shape: Shape, class_count: int) -> str | None:
    return None if dtype in dtypes.INTEGERS and class_count else "an integer dtype and a list of classes"


def _picture_needs(dtype: str, shape: Shape, class_count: int) -> str | None:
    return None if len(shape) == 3 and shape[2] is not None else "the shape [height, width, channels]"


@dataclass(frozen=True, kw_only=True)
class Kind:
    """What the values of a feature mean, and so what may be done to them.

    Attributes:
        needs: Given a dtype, a shape and a number of classes, what a feature lacks to be of this kind, if anything.
        is_picture: The values are pixels, height x width x channels. They may come from image files and be stored so.
        holds_ids: The values are class ids. They are never scaled or interpolated, and statistics count them.
        names_classes: The feature's `classes` name those ids, and a source may give the names in their place.
        geometry: How a resize treats the values; None if crops, flips and resizes leave them alone.
    """

    needs: Callable[[str, Shape, int], str | None] = _anything
    is_picture: bool = False
    holds_ids: bool = False
    names_classes: bool = False
    geometry: Literal["interpolate", "nearest"] | None = None


KINDS = {
    "array": Kind(),
    "label": Kind(needs=_label_needs, holds_ids=True, names_classes=True),
    "image": Kind(needs=_picture_needs, is_picture=True, geometry="interpolate"),
    "mask": Kind(needs=_picture_needs, is_picture=True, holds_ids=True, geometry="nearest"),
}
