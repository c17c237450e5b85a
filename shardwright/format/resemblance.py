"""What a feature that is not marked as a label or an image looks like."""

from shardwright.format import dtypes
from shardwright.format.feature import Feature

_LABEL_NAMES = frozenset({"label", "labels", "class", "classes", "target", "targets", "y"})


def looks_like_label(name: str, feature: Feature) -> bool:
    """Whether a feature is a label, by its kind or as a single integer with a label's name."""
    if feature.kind == "label":
        return True
    single = feature.dtype in ("bool", *dtypes.INTEGERS) and feature.shape in ((), (1,))
    return single and name.rpartition("/")[2].lower() in _LABEL_NAMES


def channel_axis(feature: Feature) -> int | None:
    """Where the channels are, for an image or an array that is shaped like one."""
    if len(feature.shape) != 3 or feature.dtype not in dtypes.INTEGERS + dtypes.FLOATS:
        return None
    if feature.is_image or feature.shape[2] in (1, 3, 4):
        return 2
    return 0 if feature.shape[0] in (1, 3, 4) else None
