"""What the arrays of a record are, by the schema and by the Reader's `kinds`, and which of them belong together.

The Reader's word changes what transforms do with an array, and never how it is parsed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardwright.errors import UsageError, unknown
from shardwright.format.statistics import Statistics
from shardwright.schema import dtypes
from shardwright.schema.feature import Feature, shape_text
from shardwright.schema.kinds import KINDS, Kind, Shape

_KEYS = ("kind", "channels_first", "image")


@dataclass(frozen=True)
class Meaning:
    """The traits of a kind, and where its channels are.

    Attributes:
        image: For boxes or points, the image in whose pixels they are, if the user has named it.
    """

    traits: Kind
    channels_first: bool = False
    image: str | None = None

    def lack(self, dtype: str, shape: Shape) -> str | None:
        """What an array lacks to mean this, if anything."""
        if self.traits.coordinates and dtype in dtypes.INTEGERS + dtypes.FLOATS:
            dtype = "float32"  # Transforms make that of coordinates, however they are stored.
        return self.traits.lack(dtype, shape, 1, self.channels_first)

    @property
    def is_image(self) -> bool:
        """Whether this is an image in any layout, and no mask."""
        return self.traits.spatial_axes == KINDS["image"].spatial_axes and not self.traits.holds_ids


def meanings(features: Mapping[str, Feature], kinds: Mapping[str, Any]) -> dict[str, Meaning]:
    """The meaning of each array of which more is known than its type, in the order of `features`."""
    if not isinstance(kinds, Mapping):
        raise UsageError(f"kinds is a dict such as {{'scan': 'volume'}}, not {kinds!r}.")
    given = {name: _given(name, entry) for name, entry in kinds.items()}
    found = {}
    for name, feature in features.items():
        if name in given:
            if lack := given[name].lack(feature.dtype, feature.shape):
                type_text = feature.dtype + shape_text(feature.shape)
                raise UsageError(f"Feature {name!r} is {type_text}, and what kinds= calls it needs {lack}.")
            found[name] = given[name]
        elif feature.traits != Kind():
            found[name] = Meaning(feature.traits, feature.channels_first)
    return found | given


def _given(name: str, given: Any) -> Meaning:
    """`given` is the name of a kind, or a dict with that and more."""
    entry = given if isinstance(given, Mapping) else {"kind": given}
    for key in entry:
        if key not in _KEYS:
            raise unknown(f"key in kinds[{name!r}]", key, _KEYS)
    kind = entry.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    return Meaning(KINDS[kind], bool(entry.get("channels_first")), entry.get("image"))


def prefix(name: str) -> str:
    """The "objects/" of "objects/box", and "" for a name that is under nothing."""
    return name[: name.rfind("/") + 1]


def row_groups(
    features: Mapping[str, Feature], meant: Mapping[str, Meaning], statistics: Statistics
) -> dict[str, list[str]]:
    """For each list of boxes from which a crop drops rows, the other features that have a row for each box.

    Boxes that are themselves rows of an earlier list, and a fixed number of them under no prefix, keep all their rows.
    """
    groups: dict[str, list[str]] = {}
    for name, feature in features.items():
        is_list = name in meant and meant[name].traits.coordinates == "box" and len(feature.shape) > 1
        if not is_list or any(name in group for group in groups.values()):
            continue
        if prefix(name) or feature.shape[0] is None:
            others = [other for other in features if other != name and _may_have_rows_of(name, other, meant)]
            groups[name] = [other for other in others if _has_rows_of(name, other, features, statistics)]
    return groups


def _is_under(boxes: str, other: str) -> bool:
    return bool(prefix(boxes)) and other.startswith(prefix(boxes))


def _may_have_rows_of(boxes: str, other: str, meant: Mapping[str, Meaning]) -> bool:
    meaning = meant.get(other)
    if meaning and meaning.traits.spatial_axes and not meaning.channels_first:  # Else it may be a mask for each box.
        return False
    if _is_under(boxes, other):
        return True
    has_own_boxes = any(one.traits.coordinates and prefix(name) == prefix(other) for name, one in meant.items())
    return meaning != Meaning(Kind()) and (prefix(other) == prefix(boxes) or not has_own_boxes)


def _has_rows_of(boxes: str, other: str, features: Mapping[str, Feature], statistics: Statistics) -> bool:
    feature = features[other]
    if not feature.shape:
        return False
    own, others = _row_counts(boxes, features[boxes], statistics), _row_counts(other, feature, statistics)
    if not _is_under(boxes, other):
        return own == others and feature.shape[0] is None
    if feature.optional:  # Its counts are those of only some records.
        return own[0] <= others[0] and others[1] <= own[1]
    return own == others or (features[boxes].optional and feature.shape[0] is None)


def _row_counts(name: str, feature: Feature, statistics: Statistics) -> tuple[float, float]:
    """Bounds on the size of the first axis."""
    summary = statistics.get(name, {})
    if feature.shape[0] is not None:
        return feature.shape[0], feature.shape[0]
    if "min_shape" in summary:
        return summary["min_shape"][0], summary["max_shape"][0]
    return 0, feature.max_shape[0] if feature.max_shape else math.inf
