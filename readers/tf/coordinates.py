"""Boxes and points: how they follow their image.

Coordinates are continuous. The image spans 0 to its width and height, so a resize multiplies them and a flip takes
them from the width, with no half pixels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.questions import Answer, Question, ask
from shardwright.readers.meanings import prefix
from shardwright.readers.tf.grids import Grid
from shardwright.readers.tf.parsing import Tensors
from shardwright.readers.tf.roles import PLANE_AXES, SIGNAL_AXES, Roles, as_kind, by_using
from shardwright.schema.feature import PRESENT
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


@dataclass(frozen=True, kw_only=True)
class Motion:
    """How an image moved: it lost all before `corner`, and what was `old` in size is now `new`.

    Sizes and the corner are a height and a width. `mirrored` is a pair of booleans in that order.
    """

    old: Any
    new: Any
    corner: Any = None
    mirrored: Any = None

    def moved(self, points: Any) -> Any:
        """`points` has x and y along its last axis."""
        if self.mirrored is not None:
            return tf.where(self.mirrored[::-1], as_xy(self.old) - points, points)
        if self.corner is not None:
            points = points - as_xy(self.corner)
        if self.old is self.new:
            return points
        return points * as_xy(self.new) / as_xy(self.old)


def as_xy(sides: Any) -> Any:
    return tf.cast(sides[::-1], tf.float32)


def image_of(name: str, found: Mapping[str, Grid], roles: Roles) -> str:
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
            *(as_kind(f"in those of {other!r}", name, kind, image=other) for other in images),
        )
    return image


def as_floats(name: str, record: Tensors, roles: Roles) -> Any:
    tensor = record[name]
    shape = () if tensor.shape.rank is None else tuple(tensor.shape)
    if lack := roles.meanings[name].lack(tensor.dtype.name, shape):
        raise UsageError(f"Feature {name!r} has the shape {tensor.shape} by now, and its kind needs {lack}.")
    return tf.cast(tensor, tf.float32)


def _are_shares(name: str, roles: Roles, most: float = _MOST_SHARE) -> bool:
    return 0 < roles.stored_summary(name).get("max", 0) <= most


def _converting(name: str, format: str) -> Answer:
    units = "shares of the image" if format.startswith("rel_") else "pixels"
    return by_using(
        f"its rows are {_LAYOUTS[format.removeprefix('rel_')]}, in {units}",
        f"BoxFormat({STORED_FORMAT!r}, source={format!r}, features={name!r}) as the first transform",
    )


def check_units(name: str, tensor: Any, roles: Roles) -> None:
    """Coordinates that never pass 1 are shares of the image, which a crop would drop or misplace."""
    if roles.meanings[name].traits.coordinates == "box":
        if name not in roles.box_formats and _are_shares(name, roles):
            raise ask(
                f"Boxes are moved in pixels, but the values of {name!r} look like shares of the image.",
                *(_converting(name, f"rel_{format}") for format in _LAYOUTS),
                _converting(name, STORED_FORMAT),
            )
    elif _are_shares(name, roles, _MOST_SHARE if tensor.shape[-1] == _XY else _MOST_VISIBILITY):
        raise UsageError(
            f"Points are moved in pixels, but the values of {name!r} are shares of the image. Multiply them by its "
            "width and height in a function of your own, as the first transform."
        )


def unmarked_question(name: str, tensor: Any, roles: Roles) -> Question | None:
    """The question about a tensor of no kind, if it could be coordinates that have to follow the image."""
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer) or tensor.shape.rank is None:
        return None
    stays = as_kind("it is to stay as it is", name, "array")
    kind = looks_like_coordinates(name, tensor.dtype.name, tuple(tensor.shape))
    text = f"Feature {name!r} looks like {kind or 'coordinates'}, which have to follow the image when that moves."
    if kind == "boxes" and _are_shares(name, roles):
        return Question(text, [*(_converting(name, f"rel_{format}") for format in _LAYOUTS), stays])
    if kind == "boxes":
        corners = as_kind(f"its rows are {_LAYOUTS[STORED_FORMAT]}, in pixels", name, kind)
        return Question(text, [corners, *(_converting(name, one) for one in _LAYOUTS if one != STORED_FORMAT), stays])
    if kind:
        return Question(text, [as_kind("its rows are x, y and perhaps a visibility, in pixels", name, kind), stays])
    if has_coordinate_name(name) if tensor.shape.rank else has_corner_name(name):
        fix = "For that, replace it by rows of boxes or points in a function of your own, and name those in kinds=."
        return Question(f"{text} {fix}", [stays])
    return None


def moved_boxes(boxes: Any, motion: Motion) -> tuple[Any, Any]:
    """The boxes, and which of them are left. One that a crop leaves no area is all zeros, and zeros stay so."""
    low, high = (motion.moved(corner) for corner in tf.split(boxes, 2, axis=-1))
    if motion.mirrored is not None:
        low, high = tf.minimum(low, high), tf.maximum(low, high)
    if motion.corner is None:
        is_left = tf.reduce_any(boxes != 0, axis=-1)
    else:
        low, high = tf.maximum(low, 0), tf.minimum(high, as_xy(motion.new))
        is_left = tf.reduce_all(high > low, axis=-1)
    moved = tf.where(is_left[..., tf.newaxis], tf.concat([low, high], axis=-1), 0.0)
    return tf.ensure_shape(moved, boxes.shape), is_left


def moved_points(points: Any, motion: Motion) -> Any:
    """With a visibility, one that leaves a crop becomes 0, 0, 0, which is COCO's mark for a point that is not there."""
    places = motion.moved(points[..., :_XY])
    if points.shape[-1] == _XY:
        return places
    is_there = tf.reduce_any(points != 0, axis=-1, keepdims=True)
    if motion.corner is not None:
        is_there &= tf.reduce_all((places >= 0) & (places <= as_xy(motion.new)), axis=-1, keepdims=True)
    return tf.ensure_shape(tf.where(is_there, tf.concat([places, points[..., _XY:]], axis=-1), 0.0), points.shape)


def row_mates(boxes: str, record: Tensors, roles: Roles) -> list[str] | None:
    """The tensors that have a row for each of `boxes`. None if those keep all their rows."""
    is_stored = boxes in roles.schema
    is_list = boxes in roles.row_groups if is_stored else bool(prefix(boxes))
    if not is_list or record[boxes].shape.rank == 1:
        return None
    mates = [name for name in roles.row_groups.get(boxes, ()) if name in record]
    for name, tensor in record.items():
        is_beside = prefix(boxes) and name.startswith(prefix(boxes)) and name != boxes and tensor.shape.rank
        if not is_beside or name in mates or name in roles.layouts:
            continue
        is_made = not is_stored or name not in roles.schema
        rows, count = tensor.shape[0], record[boxes].shape[0]
        if is_made and (
            rows == count or (rows is None and not roles.is_plain_array(name))
        ):  # `with_rows` checks this in each record.
            mates.append(name)
        elif rows is None and not roles.is_plain_array(name):
            raise ask(
                f"A crop drops boxes from {boxes!r}, and cannot drop the same rows from {name!r}, because some records "
                "do not have one for each box.",
                as_kind("its rows do not belong to the boxes", name, "array"),
            )
    return mates


def with_rows(record: Tensors, boxes: str, mates: Sequence[str], is_left: Any, roles: Roles) -> Tensors:
    """The tensors of some boxes and their mates, with only the rows that are left."""
    rows, count = tf.where(is_left)[:, 0], tf.size(is_left)
    changed = {}
    for name in (boxes, *mates):
        tensor, own_rows = record[name], rows
        if tensor.shape.is_fully_defined():
            roles.longest[name] = tuple(tensor.shape)
        if name != boxes:
            length = tf.shape(tensor)[0]
            fits = length == count
            if name + PRESENT in record:  # A missing list has no rows.
                fits |= ~record[name + PRESENT]
                own_rows = rows[: tf.where(record[name + PRESENT], count, 0)]
            advice = "" if prefix(boxes) and name.startswith(prefix(boxes)) else ", or be an 'array' in kinds="
            check = tf.debugging.Assert(fits, [f"{name} must have a row for each of {boxes}{advice}:", length, count])
            with tf.control_dependencies([check]):
                own_rows = tf.identity(own_rows)
        changed[name] = tf.gather(tensor, own_rows)
    return changed
