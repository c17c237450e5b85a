"""Which lists of other writers' records a feature is read from. The decoders, the Reader and the snippet share this."""

from collections.abc import Container

from shardwright.format import dtypes
from shardwright.format.feature import STEP_LENGTHS, Feature

# Our parsers give a SequenceExample's feature list as two lists, under its name with these prefixes.
STEP_VALUES, STEP_COUNTS = "##SEQUENCE##.", "##STEPS##."
LENGTHS_SUFFIX = "/step_lengths"

# The Object Detection API.
IMAGE, OBJECT = "image/encoded", "image/object/"
SIDES = tuple(f"{OBJECT}bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
POINTS = {f"{OBJECT}keypoint/x": "float32", f"{OBJECT}keypoint/y": "float32", f"{OBJECT}keypoint/visibility": "int64"}

NO_LABEL = -1  # TFDS's class id for a record without a label.


def list_name(stored: str, context: Container[str]) -> str:
    """What a feature list is called. The context keeps a name that both have."""
    return f"sequence/{stored}" if stored in context else stored


def list_dtype(feature: Feature) -> str:
    """TensorFlow's dtype for the list of values that a feature is read from."""
    if feature.encoding in STEP_LENGTHS:
        return STEP_LENGTHS[feature.encoding]
    if feature.stored_ids:
        return "string" if isinstance(feature.stored_ids[0], str) else "int64"
    if feature.dtype in dtypes.STRINGS or feature.encoding in ("tensor_proto", "tfds_bytes", "tfds_zlib"):
        return "string"
    return "float32" if feature.dtype == "float32" else "int64"


def lists_of(stored: str, feature: Feature) -> dict[str, str]:
    """The lists that a feature with the name `stored` in its records is read from, with TensorFlow's dtype for each."""
    if feature.encoding == "object_boxes":
        return dict.fromkeys(SIDES, "float32") | {IMAGE: "string"}
    if feature.encoding == "object_points":
        return dict(list(POINTS.items())[: feature.shape[-1]]) | {IMAGE: "string"}
    if feature.encoding in ("tfds_bytes", "tfds_zlib") and feature.variable_axes > 1:
        return {f"{stored}/value": "string", f"{stored}/shape": "int64"}
    return {stored: list_dtype(feature)}
