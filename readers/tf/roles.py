"""Which tensors of a record are pictures, what may be done to each, and how their axes lie.

A transform sees bare tensors. Where the schema or the user gave a feature's kind, its traits decide. Any other tensor
is given the traits of an image or of a mask by its shape, dtype and name.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import UsageError, unknown
from shardwright.format.kinds import KINDS, Kind
from shardwright.format.resemblance import channel_axes
from shardwright.readers.preparation import Preparation

PLANE_RANK = 2  # Height and width.
PICTURE_RANK = 3  # Height, width and channels, with the channels first or last.
_CHANNEL_COUNTS = (1, 2, 3, 4)  # An array may have two, as optical flow does, though no image file has.
_MASK_NAME = re.compile(r"mask|seg|label", re.IGNORECASE)
_IMAGE_TRAITS = KINDS["image"]
_MASK_TRAITS = KINDS["mask"]


@dataclass
class Roles:
    """What the Reader knows beyond the tensors. Transforms keep it up to date as they change a record.

    Attributes:
        traits: Those of each feature that geometry moves, where the schema or the user says so.
        channels_first: Each tensor's layout, where it is known.
        smallest, largest: The bounds of a variable image's height and width in the split.
    """

    traits: dict[str, Kind] = field(default_factory=dict)
    channels_first: dict[str, bool] = field(default_factory=dict)
    smallest: dict[str, Sequence[int]] = field(default_factory=dict)
    largest: dict[str, Sequence[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, preparation: Preparation) -> "Roles":
        """The roles in a record that has just been parsed."""
        roles = cls(dict.fromkeys(preparation.masks, _MASK_TRAITS))
        for name, feature in preparation.features.items():
            if feature.traits.geometry is None:
                continue
            roles.traits.setdefault(name, feature.traits)
            roles.channels_first[name] = False
            summary = preparation.statistics.get(name, {})
            if "min_shape" in summary:
                roles.smallest[name] = summary["min_shape"][:PLANE_RANK]
                roles.largest[name] = summary["max_shape"][:PLANE_RANK]
        return roles

    def forget_changed(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        """Drop what may not hold after a user's function, which can resize anything and move any axis."""
        self.smallest.clear()
        for name in before.keys() & after.keys():
            if after[name].shape != before[name].shape:
                self.channels_first.pop(name, None)

    def layout(self, name: str, tensor: Any) -> bool | None:
        """Whether the channels come first; None if the shape leaves it open."""
        if tensor.shape.rank != PICTURE_RANK:
            return False
        if name in self.channels_first:
            return self.channels_first[name]
        axes = channel_axes(tensor.shape, _CHANNEL_COUNTS)
        if len(axes) != 1:
            return None
        return axes[0] == 0

    def size(self, name: str, tensor: Any) -> tuple[int | None, int | None]:
        """A picture's height and width, where they are static."""
        if self.layout(name, tensor):
            return tensor.shape[1], tensor.shape[2]
        return tensor.shape[0], tensor.shape[1]

    def picture_traits(self, record: Mapping[str, Any], features: Sequence[str] | None) -> dict[str, Kind]:
        """The traits of each picture of a record, or of just `features`."""
        if features is None:
            features = self._picture_names(record)
        for name in features:
            if name not in record:
                raise unknown("feature", name, record)
            if not _could_be_picture(record[name]):
                raise UsageError(f"Feature {name!r} has the shape {record[name].shape}, which is no image's.")
        return {name: self.traits.get(name) or _guessed_traits(name, record) for name in features}

    def _picture_names(self, record: Mapping[str, Any]) -> list[str]:
        candidates = {name: tensor for name, tensor in record.items() if _could_be_picture(tensor)}
        if not candidates:
            raise UsageError(f"No feature is an image, or an array of 2 or 3 axes, among {', '.join(record)}.")
        sure = [name for name, tensor in candidates.items() if tensor.shape.rank == PICTURE_RANK or name in self.traits]
        if not sure:
            return list(candidates)
        # Beside a sure picture, an array of two axes is one only if it lines up with it.
        sizes = {self.size(name, candidates[name]) for name in sure}
        return [
            name
            for name, tensor in candidates.items()
            if name in sure or (tensor.shape.is_fully_defined() and self.size(name, tensor) in sizes)
        ]


def _could_be_picture(tensor: Any) -> bool:
    return tensor.shape.rank in (PLANE_RANK, PICTURE_RANK) and (tensor.dtype.is_numeric or tensor.dtype.is_bool)


def _guessed_traits(name: str, record: Mapping[str, Any]) -> Kind:
    tensor = record[name]
    if tensor.dtype.is_bool:
        return _MASK_TRAITS
    has_image = any(_could_be_picture(other) and other.shape.rank == PICTURE_RANK for other in record.values())
    is_plane_beside_image = tensor.shape.rank == PLANE_RANK and has_image
    if tensor.dtype.is_integer and (is_plane_beside_image or _MASK_NAME.search(name)):
        return _MASK_TRAITS
    return _IMAGE_TRAITS
