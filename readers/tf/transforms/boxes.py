"""Keras's formats of boxes."""

from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError, unknown
from shardwright.readers.tf import grids
from shardwright.readers.tf.coordinates import STORED_FORMAT, as_floats, as_xy, image_of
from shardwright.readers.tf.roles import PLANE_AXES, Roles
from shardwright.readers.tf.transforms.base import Names, Record, Transform

_FORMATS = (
    *("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"),
    *("rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh"),
)


class BoxFormat(Transform):
    """Give boxes in another of Keras's formats, such as "xywh" or "rel_yxyx". Put it after all geometry.

    `source` is their format now, for boxes that were not stored as "xyxy". Put that one before all geometry.
    """

    def __init__(self, format: str, *, source: str | None = None, features: Names = None) -> None:
        super().__init__(features=features)
        for name in (format, source or STORED_FORMAT):
            if name not in _FORMATS:
                raise unknown("box format", name, _FORMATS)
        self.format = format
        self.source = source

    def _boxes(self, record: Record, roles: Roles) -> list[str]:
        marked = [name for name, what in roles.coordinates(record).items() if what == "box"]
        if not (self.features or marked):
            raise UsageError(f"No feature is boxes, among {', '.join(record)}. Name them with features=[...].")
        for name in self._named(record):
            if name not in marked:
                roles.mark_as_boxes(name)
        return self.features or marked

    def check_stored(self, specs: Record, roles: Roles) -> bool:
        roles.box_formats |= dict.fromkeys(self._boxes(specs, roles), self.format)
        return True

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        changed = dict(record)
        for name in self._boxes(record, roles):
            source = self.source or roles.box_formats.get(name, STORED_FORMAT)
            boxes = as_floats(name, record, roles)
            if source != self.format:
                size = _image_size(name, record, roles) if "rel_" in source + self.format else None
                boxes = tf.ensure_shape(_from_corners(*_corners(boxes, source, size), self.format, size), boxes.shape)
            changed[name], roles.box_formats[name] = boxes, self.format
        return changed


def _image_size(name: str, record: Record, roles: Roles) -> Any:
    found = grids.find(record, roles)
    image = image_of(name, found, roles)
    sides = found[image].layout.sides(tf.unstack(tf.shape(record[image])))
    return as_xy(sides[-PLANE_AXES:])


def _corners(boxes: Any, format: str, size: Any) -> tuple[Any, Any]:
    """The x and y of each box's top left, and of its bottom right."""
    first, second = tf.split(boxes, 2, axis=-1)
    if _has_y_first(format):
        first, second = first[..., ::-1], second[..., ::-1]
    if format.startswith("rel_"):
        first, second = first * size, second * size
    if "center_" in format:
        return first - second / 2, first + second / 2
    if format.endswith("wh"):
        return first, first + second
    return first, second


def _from_corners(low: Any, high: Any, format: str, size: Any) -> Any:
    first, second = low, high
    if "center_" in format:
        first, second = (low + high) / 2, high - low
    elif format.endswith("wh"):
        second = high - low
    if format.startswith("rel_"):
        first, second = first / size, second / size
    if _has_y_first(format):
        first, second = first[..., ::-1], second[..., ::-1]
    return tf.concat([first, second], axis=-1)


def _has_y_first(format: str) -> bool:
    return format.endswith(("yxyx", "yxhw"))
