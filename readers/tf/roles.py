"""Which tensors of a record are images or masks, and how their axes lie."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import UsageError, unknown
from shardwright.format.resemblance import channel_axes

_CHANNELS = (1, 2, 3, 4)
_MASK_NAME = re.compile(r"mask|seg|label", re.IGNORECASE)


@dataclass
class Roles:
    """What the Reader knows beyond the tensors. Without it, transforms go by shapes and names.

    Attributes:
        kinds: "image" or "mask", where the schema or the user says so.
        channels_first: Each tensor's layout, where it is known.
        smallest, largest: The bounds of a variable image's height and width in the split.
    """

    kinds: dict[str, str] = field(default_factory=dict)
    channels_first: dict[str, bool] = field(default_factory=dict)
    smallest: dict[str, Sequence[int]] = field(default_factory=dict)
    largest: dict[str, Sequence[int]] = field(default_factory=dict)

    def layout(self, name: str, tensor: Any) -> bool | None:
        """Whether the channels come first; None if the shape leaves it open."""
        if tensor.shape.rank != 3:
            return False
        axes = channel_axes(tensor.shape, _CHANNELS)
        return self.channels_first.get(name, axes == [0] if len(axes) == 1 else None)

    def size(self, name: str, tensor: Any) -> tuple[int | None, int | None]:
        height, width = tensor.shape[1:] if self.layout(name, tensor) else tensor.shape[:2]
        return height, width

    def pictures(self, record: Mapping[str, Any], features: Sequence[str] | None) -> dict[str, bool]:
        """The images and masks of a record, or just `features`: for each, whether it is a mask."""
        planes = {n: t for n, t in record.items() if t.shape.rank in (2, 3) and (t.dtype.is_numeric or t.dtype.is_bool)}
        solid = [name for name, tensor in planes.items() if tensor.shape.rank == 3 or name in self.kinds]
        if features is None:
            # An array of two axes is a picture if it lines up with one, or if there is nothing else.
            sizes = {self.size(name, planes[name]) for name in solid}
            features = [
                n
                for n, t in planes.items()
                if n in solid or not solid or (self.size(n, t) in sizes and t.shape.is_fully_defined())
            ]
            if not features:
                raise UsageError(f"No feature is an image, or an array of 2 or 3 axes, among {', '.join(record)}.")
        for name in features:
            if name not in record:
                raise unknown("feature", name, record)
            if name not in planes:
                raise UsageError(f"Feature {name!r} has the shape {record[name].shape}, which is no image's.")

        def is_mask(name: str) -> bool:
            tensor = planes[name]
            if name in self.kinds:
                return self.kinds[name] == "mask"
            beside_image = tensor.shape.rank == 2 and any(planes[other].shape.rank == 3 for other in solid)
            return bool(tensor.dtype.is_bool or (tensor.dtype.is_integer and (beside_image or _MASK_NAME.search(name))))

        return {name: is_mask(name) for name in features}
