"""Boxes and points: how they follow their image.

Coordinates are continuous. The image spans 0 to its width and height, so a resize multiplies them and a flip takes
them from the width, with no half pixels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.format.names import PRESENT
from shardwright.readers.meanings import prefix
from shardwright.readers.tf.grids import Grid
from shardwright.readers.tf.parsing import Tensors
from shardwright.readers.tf.roles import PLANE_AXES, SIGNAL_AXES, Roles

STORED_FORMAT = "xyxy"
_XY = 2
_MOST_SHARE = 1.1  # A box may reach a little over the edge.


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
    declared = [other for other, meaning in roles.meanings.items() if meaning.is_image]
    image = named or next(iter(declared), None)
    if image not in candidates:
        if named or image in roles.unread or not candidates:
            raise UsageError(
                f"Feature {name!r} is in pixels of {image or 'an image'!r}, which is not among the images that are "
                f"read. Add it to the Reader's features=[...], or name another with kinds={_naming(name, roles)}."
            )
        in_order = [other for other in (*roles.schema, *candidates) if other in candidates]
        image = min(in_order, key=lambda other: found[other].holds_ids)
    sizes = {found[other].sides[-PLANE_AXES:] for other in candidates if not found[other].holds_ids}
    if not named and len(sizes) > 1:
        roles.warn(
            f"The images differ in size, and {name!r} is taken to be in pixels of the first, {image!r}. "
            f"Say which it is with the Reader's kinds={_naming(name, roles, image)}."
        )
    return image


def _naming(name: str, roles: Roles, image: str = "NAME") -> str:
    kind = "boxes" if roles.meanings[name].traits.coordinates == "box" else "points"
    return str({name: {"kind": kind, "image": image}})


def as_floats(name: str, record: Tensors, roles: Roles) -> Any:
    tensor = record[name]
    shape = () if tensor.shape.rank is None else tuple(tensor.shape)
    if lack := roles.meanings[name].lack(tensor.dtype.name, shape):
        raise UsageError(f"Feature {name!r} has the shape {tensor.shape} by now, and its kind needs {lack}.")
    return tf.cast(tensor, tf.float32)


def check_units(name: str, roles: Roles) -> None:
    """Coordinates that never pass 1 are shares of the image, which a crop would drop or misplace."""
    if name not in roles.box_formats and 0 < roles.statistics.get(name, {}).get("max", 0) <= _MOST_SHARE:
        fix = "Multiply them by the image's size in a function of your own"
        if roles.meanings[name].traits.coordinates == "box":
            fix = "Start with a transform such as BoxFormat('xyxy', source='rel_xyxy')"
        roles.warn(f"Feature {name!r} is taken to be in pixels, but its values look like shares of the image. {fix}.")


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
        if is_made and tensor.shape[0] == record[boxes].shape[0]:
            mates.append(name)
        elif tensor.shape[0] is None:
            roles.warn(
                f"Feature {name!r} does not have a row for each of {boxes!r}, so it keeps all its rows when a crop "
                "drops a box. If they must match, leave it out with the Reader's features=[...]."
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
            check = tf.debugging.Assert(fits, [f"{name} must have a row for each of {boxes}:", length, count])
            with tf.control_dependencies([check]):
                own_rows = tf.identity(own_rows)
        changed[name] = tf.gather(tensor, own_rows)
    return changed
