"""The kinds of feature. Other code asks a kind for the trait that it needs, and never compares names.

A new kind is one entry in `KINDS`, and code for any trait that no other kind has. It takes the next `format_version`,
so that an earlier release asks for an upgrade, and does not take the manifest for damaged.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from shardwright.schema import dtypes

Shape = tuple[int | None, ...]
CHANNEL_COUNTS = (1, 3, 4)  # Grey, colour, and colour with alpha: what an image file can hold.
BOX_COLUMNS = 4
POINT_COLUMNS = (2, 3)  # The third is a visibility.
_SIDES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def _anything(dtype: str, shape: Shape, class_count: int) -> str | None:
    return None


def _label_needs(dtype: str, shape: Shape, class_count: int) -> str | None:
    return None if dtype in dtypes.INTEGERS and class_count else "an integer dtype and a list of classes"


def _json_needs(dtype: str, shape: Shape, class_count: int) -> str | None:
    return None if dtype == "text" and not shape else "one text"


def _boxes_need(dtype: str, shape: Shape, class_count: int) -> str | None:
    if dtype == "float32" and len(shape) in (1, 2) and shape[-1] == BOX_COLUMNS:
        return None
    return "float32 and a row of xmin, ymin, xmax, ymax for each box, such as [?, 4]"


def _points_need(dtype: str, shape: Shape, class_count: int) -> str | None:
    if dtype == "float32" and len(shape) in (1, 2, 3) and shape[-1] in POINT_COLUMNS:
        return None
    return "float32 and a row of x, y or of x, y, visibility for each point, such as [?, 2] or [?, 17, 3]"


@dataclass(frozen=True, kw_only=True)
class Kind:
    """What the values of a feature mean, and so what may be done to them.

    Attributes:
        needs: Given a dtype, a shape and a number of classes, what a feature lacks to be of this kind, if anything.
        is_picture: The values are pixels, height x width x channels. They may come from image files and be stored so.
        holds_ids: The values are class ids. They are never scaled or interpolated, and statistics count them.
        names_classes: The feature's `classes` name those ids, and a source may give the names in their place.
        spatial_axes: For a *grid* of values, how many of its axes lie in space or time. One more holds channels.
        coordinates: What each row along the last axis marks on the record's image, in pixels.
        holds_json: The value is any nesting of lists and dicts, which is stored as JSON text.
        usual_dtype, usual_shape: Those of a feature that gives none.
        format_version: The first version of the format that has this kind.
    """

    needs: Callable[[str, Shape, int], str | None] = _anything
    is_picture: bool = False
    holds_ids: bool = False
    names_classes: bool = False
    spatial_axes: int = 0
    coordinates: Literal["box", "point"] | None = None
    holds_json: bool = False
    usual_dtype: str | None = None
    usual_shape: Shape = ()
    format_version: int = 1

    @property
    def geometry(self) -> Literal["interpolate", "nearest"] | None:
        """How a resize treats the values of a grid; None for all else."""
        if not self.spatial_axes:
            return None
        return "nearest" if self.holds_ids else "interpolate"

    def lack(self, dtype: str, shape: Shape, class_count: int, channels_first: bool) -> str | None:
        """What a feature lacks to be of this kind, if anything."""
        if not self.spatial_axes:
            return "no 'channels_first'" if channels_first else self.needs(dtype, shape, class_count)
        sides = _SIDES[self.spatial_axes]
        has_channels = len(shape) == self.spatial_axes + 1 and shape[0 if channels_first else -1] is not None
        if channels_first and not has_channels:
            return f"the shape [channels, {sides}]"
        if not has_channels and len(shape) != self.spatial_axes:
            return f"the shape [{sides}, channels] or [{sides}]"
        is_numeric = dtypes.family(dtype) in ("bool", "number")
        return None if is_numeric or self.is_picture else "numbers"

    def laid_out(self, rank: int, channels_first: bool) -> "Kind":
        """The traits of a feature of this kind. An image in a layout that no image file has is stored as any array."""
        if self.is_picture and (channels_first or rank == self.spatial_axes):
            return replace(self, is_picture=False, format_version=2)
        return self


KINDS = {
    "array": Kind(),
    "label": Kind(needs=_label_needs, holds_ids=True, names_classes=True),
    "image": Kind(is_picture=True, spatial_axes=2),
    "mask": Kind(is_picture=True, holds_ids=True, spatial_axes=2),
    "volume": Kind(spatial_axes=3, format_version=2),
    "volume_mask": Kind(holds_ids=True, spatial_axes=3, format_version=2),
    "signal": Kind(spatial_axes=1, format_version=2),
    "signal_mask": Kind(holds_ids=True, spatial_axes=1, format_version=2),
    "boxes": Kind(
        needs=_boxes_need, coordinates="box", usual_dtype="float32", usual_shape=(None, BOX_COLUMNS), format_version=2
    ),
    "points": Kind(
        needs=_points_need, coordinates="point", usual_dtype="float32", usual_shape=(None, 2), format_version=2
    ),
    "json": Kind(needs=_json_needs, holds_json=True, usual_dtype="text", format_version=3),
}
