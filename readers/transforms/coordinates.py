"""Boxes and points: how they follow their image, and the formats of boxes.

Coordinates are continuous. The image spans 0 to its width and height, so a resize multiplies them and a flip takes
them from the width, with no half pixels.

A box with no area left takes along its row of each array under its prefix, and of each array of varying length whose
shortest and longest lengths are those of the boxes, unless `kinds` calls that an "array". A fixed number of boxes under
no prefix keep all rows, and one that is gone becomes zeros. A point with a visibility that leaves a crop becomes zeros,
and stays so; one without keeps its true place. Coordinates cannot follow a volume along its depth.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.errors import UsageError, unknown
from shardwright.questions import Answer, Question, ask
from shardwright.readers.transforms import grids
from shardwright.readers.transforms.backend import Backend
from shardwright.readers.transforms.base import Names, Operation, Record, Transform
from shardwright.readers.transforms.grids import Grid
from shardwright.readers.transforms.roles import (
    PLANE_AXES,
    SIGNAL_AXES,
    Roles,
    Types,
    ValueType,
    answer_with_code,
    answer_with_kind,
    prefix,
)
from shardwright.schema.feature import PRESENT, shape_text
from shardwright.schema.resemblance import has_coordinate_name, has_corner_name, looks_like_coordinates

STORED_FORMAT = "xyxy"
_XY = 2
_MOST_SHARE = 1.1  # A box may reach a little over the edge.
_MOST_VISIBILITY = 2
_LAYOUTS = {
    "xyxy": "xmin, ymin, xmax, ymax",
    "yxyx": "ymin, xmin, ymax, xmax",
    "xywh": "xmin, ymin, width, height",
    "center_xywh": "the centre's x and y, width, height",
}
_FORMATS = (
    *("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"),
    *("rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh"),
)


# What the coordinates of a record are.


def find_image(name: str, found: Mapping[str, Grid], roles: Roles) -> str:
    """The grid in whose pixels some boxes or points are: the one that the user named, or else the first image."""
    candidates = [other for other, grid in found.items() if grid.layout.spatial_axes > SIGNAL_AXES]
    named = roles.meanings[name].image
    kind = "boxes" if roles.meanings[name].traits.coordinates == "box" else "points"
    declared = [other for other, meaning in roles.meanings.items() if meaning.is_image]
    image = named or next(iter(declared), None)
    if image not in candidates:
        if named or image in roles.unread or not candidates:
            naming = {name: {"kind": kind, "image": "NAME"}}
            raise UsageError(
                f"Feature {name!r} is in pixels of {image or 'an image'!r}, which is not among the images that are "
                f"read. Add it to the Reader's features=[...], or name another with kinds={naming}."
            )
        in_order = [other for other in (*roles.schema, *candidates) if other in candidates]
        image = min(in_order, key=lambda other: found[other].holds_ids)
    images = [other for other in candidates if not found[other].holds_ids]
    if not named and len({found[other].sides[-PLANE_AXES:] for other in images}) > 1:
        raise ask(
            f"The images differ in size, and nothing says in whose pixels {name!r} is.",
            *(answer_with_kind(f"in those of {other!r}", name, kind, image=other) for other in images),
        )
    return image


def _are_shares(name: str, roles: Roles, most: float = _MOST_SHARE) -> bool:
    return 0 < roles.stored_summary(name).get("max", 0) <= most


def _answer_with_format(name: str, format: str) -> Answer:
    units = "shares of the image" if format.startswith("rel_") else "pixels"
    return answer_with_code(
        f"its rows are {_LAYOUTS[format.removeprefix('rel_')]}, in {units}",
        f"BoxFormat({STORED_FORMAT!r}, source={format!r}, features={name!r}) as the first transform",
    )


def check_units(name: str, value: ValueType, roles: Roles) -> None:
    """Coordinates that never pass 1 are shares of the image, which a crop would drop or misplace."""
    if roles.meanings[name].traits.coordinates == "box":
        if name not in roles.box_formats and _are_shares(name, roles):
            raise ask(
                f"Boxes are moved in pixels, but the values of {name!r} look like shares of the image.",
                *(_answer_with_format(name, f"rel_{format}") for format in _LAYOUTS),
                _answer_with_format(name, STORED_FORMAT),
            )
    elif _are_shares(name, roles, _MOST_SHARE if value.shape[-1] == _XY else _MOST_VISIBILITY):
        raise UsageError(
            f"Points are moved in pixels, but the values of {name!r} are shares of the image. Multiply them by its "
            "width and height in a function of your own, as the first transform."
        )


def question_if_unmarked(name: str, value: ValueType, roles: Roles) -> Question | None:
    """The question about a value of no kind, if it could be coordinates that have to follow the image."""
    if not (value.is_floating or value.is_integer) or not value.has_rank:
        return None
    stays = answer_with_kind("it is to stay as it is", name, "array")
    kind = looks_like_coordinates(name, value.dtype, value.shape)
    text = f"Feature {name!r} looks like {kind or 'coordinates'}, which have to follow the image when that moves."
    if kind == "boxes" and _are_shares(name, roles):
        return Question(text, [*(_answer_with_format(name, f"rel_{format}") for format in _LAYOUTS), stays])
    if kind == "boxes":
        corners = answer_with_kind(f"its rows are {_LAYOUTS[STORED_FORMAT]}, in pixels", name, kind)
        return Question(
            text, [corners, *(_answer_with_format(name, one) for one in _LAYOUTS if one != STORED_FORMAT), stays]
        )
    if kind:
        return Question(
            text, [answer_with_kind("its rows are x, y and perhaps a visibility, in pixels", name, kind), stays]
        )
    if has_coordinate_name(name) if value.rank else has_corner_name(name):
        fix = "For that, replace it by rows of boxes or points in a function of your own, and name those in kinds=."
        return Question(f"{text} {fix}", [stays])
    return None


def as_floats(name: str, value: ValueType, roles: Roles) -> ValueType:
    """The type that transforms give some boxes or points, which must still have the shape of their kind."""
    if lack := roles.meanings[name].lack(value.dtype, value.shape):
        shape = shape_text(value.shape) if value.has_rank else "unknown"
        raise UsageError(f"Feature {name!r} has the shape {shape} by now, and its kind needs {lack}.")
    return ValueType("float32", value.shape)


def find_row_mates(boxes: str, types: Types, roles: Roles) -> list[str] | None:
    """The values that have a row for each of `boxes`. None if those keep all their rows."""
    is_stored = boxes in roles.schema
    is_list = boxes in roles.row_groups if is_stored else bool(prefix(boxes))
    if not is_list or types[boxes].rank == 1:
        return None
    mates = [name for name in roles.row_groups.get(boxes, ()) if name in types]
    for name, value in types.items():
        is_beside = prefix(boxes) and name.startswith(prefix(boxes)) and name != boxes and value.rank
        if not is_beside or name in mates or name in roles.layouts:
            continue
        is_made = not is_stored or name not in roles.schema
        rows, count = value.shape[0], types[boxes].shape[0]
        if is_made and (rows == count or (rows is None and not roles.is_plain_array(name))):
            mates.append(name)  # `keep_rows` checks this in each record.
        elif rows is None and not roles.is_plain_array(name):
            raise ask(
                f"A crop drops boxes from {boxes!r}, and cannot drop the same rows from {name!r}, because some records "
                "do not have one for each box.",
                answer_with_kind("its rows do not belong to the boxes", name, "array"),
            )
    return mates


# How they move.


@dataclass(frozen=True, kw_only=True)
class Motion:
    """How an image moved: it lost all before `corner`, and what was `old` in size is now `new`.

    Sizes and the corner are a height and a width. `mirrored` is a pair of booleans in that order.
    """

    old: Any
    new: Any
    corner: Any = None
    mirrored: Any = None

    def move(self, xp: Backend, points: Any) -> Any:
        """`points` has x and y along its last axis."""
        if self.mirrored is not None:
            return xp.where(self.mirrored[::-1], _as_xy(xp, self.old) - points, points)
        if self.corner is not None:
            points = points - _as_xy(xp, self.corner)
        if self.old is self.new:
            return points
        return points * _as_xy(xp, self.new) / _as_xy(xp, self.old)


def _as_xy(xp: Backend, sides: Any) -> Any:
    return xp.cast(sides[::-1], "float32")


def move_boxes(xp: Backend, boxes: Any, motion: Motion) -> tuple[Any, Any]:
    """The boxes, and which of them are left. One that a crop leaves no area is all zeros, and zeros stay so."""
    low, high = motion.move(xp, boxes[..., :_XY]), motion.move(xp, boxes[..., _XY:])
    if motion.mirrored is not None:
        low, high = xp.minimum(low, high), xp.maximum(low, high)
    if motion.corner is None:
        is_left = xp.any(boxes != 0, -1)
    else:
        low, high = xp.maximum(low, 0), xp.minimum(high, _as_xy(xp, motion.new))
        is_left = xp.all(high > low, -1)
    return xp.where(is_left[..., None], xp.concat([low, high], -1), 0.0), is_left


def move_points(xp: Backend, points: Any, motion: Motion) -> Any:
    """With a visibility, one that leaves a crop becomes 0, 0, 0, which is COCO's mark for a point that is not there."""
    places = motion.move(xp, points[..., :_XY])
    if points.shape[-1] == _XY:
        return places
    is_there = xp.any(points != 0, -1)
    if motion.corner is not None:
        is_there = is_there & xp.all((places >= 0) & (places <= _as_xy(xp, motion.new)), -1)
    return xp.where(is_there[..., None], xp.concat([places, points[..., _XY:]], -1), 0.0)


def keep_rows(xp: Backend, record: Record, boxes: str, mates: Sequence[str], is_left: Any) -> Record:
    """The values of some boxes and their mates, with only the rows that are left."""
    rows, count = xp.flatnonzero(is_left), xp.shape(is_left)[0]
    changed = {boxes: xp.take(record[boxes], rows)}
    for name in mates:
        length, own_rows = xp.shape(record[name])[0], rows
        fits = length == count
        if name + PRESENT in record:  # A missing list has no rows.
            fits = fits | ~record[name + PRESENT]
            own_rows = rows[: xp.where(record[name + PRESENT], count, 0)]
        advice = "" if prefix(boxes) and name.startswith(prefix(boxes)) else ", or be an 'array' in kinds="
        own_rows = xp.require(own_rows, fits, f"{name} must have a row for each of {boxes}{advice}:", length, count)
        changed[name] = xp.take(record[name], own_rows)
    return changed


# Their formats.


class BoxFormat(Transform):
    """Give boxes in another of Keras's formats, such as "xywh" or "rel_yxyx". Put it after all geometry.

    `source` is their format now, for boxes that were not stored as "xyxy". Put that one before all geometry.

    The formats are xyxy, yxyx, xywh, center_xywh and center_yxhw, and in shares of the image rel_xyxy, rel_yxyx,
    rel_xywh and rel_center_xywh. With `source`, it also marks the arrays of `features` as boxes.

    >>> sw.transforms.BoxFormat("xywh", features="box")({"box": [2, 1, 6, 4]}, seed=(0, 0))["box"].tolist()
    [2.0, 1.0, 4.0, 3.0]
    """

    def __init__(self, format: str, *, source: str | None = None, features: Names = None) -> None:
        super().__init__(features=features)
        for name in (format, source or STORED_FORMAT):
            if name not in _FORMATS:
                raise unknown("box format", name, _FORMATS)
        self.format = format
        self.source = source

    def plan(self, types: Types, roles: Roles) -> Operation:
        changed, sources, images = {}, {}, {}
        for name in self._choose_boxes(types, roles):
            changed[name] = as_floats(name, types[name], roles)
            sources[name] = self.source or roles.box_formats.get(name, STORED_FORMAT)
            roles.box_formats[name] = self.format
            if sources[name] != self.format and "rel_" in sources[name] + self.format:
                found = grids.find(types, roles)
                image = find_image(name, found, roles)
                images[name] = image, found[image].layout.sides(range(types[image].rank))[-PLANE_AXES:]

        def convert(name: str, record: Record, xp: Backend) -> Any:
            boxes, size = xp.cast(record[name], "float32"), None
            if sources[name] == self.format:
                return boxes
            if name in images:
                image, axes = images[name]
                size = _as_xy(xp, xp.take(xp.shape(record[image]), axes))
            return xp.concat(_from_corners(*_to_corners(boxes, sources[name], size), self.format, size), -1)

        return Operation(changed, lambda record, xp, draws: {name: convert(name, record, xp) for name in changed})

    def _choose_boxes(self, types: Types, roles: Roles) -> list[str]:
        marked = [name for name, what in roles.coordinates(types).items() if what == "box"]
        if not (self.features or marked):
            raise UsageError(f"No feature is boxes, among {', '.join(types)}. Name them with features=[...].")
        for name in self._require_features(types):
            if name not in marked:
                roles.mark_as_boxes(name)
        return self.features or marked


def _to_corners(boxes: Any, format: str, size: Any) -> tuple[Any, Any]:
    """The x and y of each box's top left, and of its bottom right."""
    first, second = boxes[..., :_XY], boxes[..., _XY:]
    if _has_y_first(format):
        first, second = first[..., ::-1], second[..., ::-1]
    if format.startswith("rel_"):
        first, second = first * size, second * size
    if "center_" in format:
        return first - second / 2, first + second / 2
    if format.endswith("wh"):
        return first, first + second
    return first, second


def _from_corners(low: Any, high: Any, format: str, size: Any) -> tuple[Any, Any]:
    first, second = low, high
    if "center_" in format:
        first, second = (low + high) / 2, high - low
    elif format.endswith("wh"):
        second = high - low
    if format.startswith("rel_"):
        first, second = first / size, second / size
    if _has_y_first(format):
        first, second = first[..., ::-1], second[..., ::-1]
    return first, second


def _has_y_first(format: str) -> bool:
    return format.endswith(("yxyx", "yxhw"))
