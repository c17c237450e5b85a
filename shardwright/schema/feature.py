"""One description of a feature, shared by the writer, the readers and the validator.

A `Feature` is checked and completed as it is made, so one that exists can be stored: its kind, dtype, shape and
encoding suit each other. Its name is not part of it. The rules for names follow the class, and after them the lists
that it is read from in other writers' records.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from shardwright import limits
from shardwright.errors import DataError, UsageError, listing, unknown
from shardwright.schema import dtypes
from shardwright.schema.kinds import CHANNEL_COUNTS, KINDS, Kind, Shape

MASK = "_mask"
LENGTH, SHAPE, PRESENT = "__length", "__shape", "__present"


# The encodings of the lengths of a feature list's steps, each with TensorFlow's dtype for the values in those steps.
STEP_LENGTHS = {"int64_step_lengths": "int64", "float_step_lengths": "float32", "bytes_step_lengths": "string"}
# Other writers use these. They are read and never written, and are of format version 2.
FOREIGN_ENCODINGS = (
    *("feature_list", *STEP_LENGTHS, "tensor_proto"),
    *("object_list", "object_boxes", "object_points"),
    *("tfds_bytes", "tfds_zlib", "tfds_label"),
)
ENCODINGS = ("int64_list", "float_list", "bytes_list", "raw", "image", *FOREIGN_ENCODINGS)
EXPECTATIONS = ("min", "max", "allowed", "finite", "max_missing", "min_values", "max_values")

# Our parsers give a SequenceExample's feature list as two lists, under its name with these prefixes.
STEP_VALUES, STEP_COUNTS = "##SEQUENCE##.", "##STEPS##."
LENGTHS_SUFFIX = "/step_lengths"

# The Object Detection API.
IMAGE, OBJECT = "image/encoded", "image/object/"
SIDES = tuple(f"{OBJECT}bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
POINTS = {f"{OBJECT}keypoint/x": "float32", f"{OBJECT}keypoint/y": "float32", f"{OBJECT}keypoint/visibility": "int64"}

NO_LABEL = -1  # TFDS's class id for a record without a label.


@dataclass(frozen=True)
class Feature:
    """The type of one named value of a record.

    >>> sw.Feature("uint8", (None, None, 3), kind="image")
    <Feature uint8[?, ?, 3] image>
    >>> sw.Feature("int64", classes=["cat", "dog"], optional=True)
    <Feature int64 label of 2 classes, optional>

    Args:
        dtype: A NumPy dtype or its name, "bfloat16", "text" or "bytes".
        shape: The size of each axis; None where it varies between records.
        kind: "array", "label" (ids into `classes`), "image", "mask", "volume", "volume_mask", "signal",
            "signal_mask", "boxes", "points" or "json" (any nested value, as text). Boxes are float32 [?, 4] by
            default, and points float32 [?, 2].
        channels_first: Whether the channels of an image, volume, signal or mask are its first axis, not its last.
            One that has only its spatial axes has no channels.
        optional: Whether a record may lack the value.
        classes: The names of a label's ids, in order.
        provenance: Whether this says where a record came from. Batches leave it out unless named.
        columns: The names of the entries of its last axis, such as the columns of a table behind it.
        axes: What each axis runs over, such as "level: 500, 850"; "" where that is unknown.
        units: What its numbers count, such as "K".
        groups: Whether records that share its value belong together, and so stay in one split.
        swap: For points, the pairs that change places in a mirror, such as the left and the right eye.
        encoding: How the value is stored; chosen from dtype and shape when left out.
        stored_shape: Whether each record also holds NAME__shape; chosen when left out.
        stored_as: In adopted records, the name that the value has there, if that is another.
        stored_ids: In adopted records, the number or the text that stands for each of `classes`.
        max_shape: The largest size of each axis in a dataset. A conversion fills it in.
        min, max: The bounds of its elements. `validate` and `convert` enforce these, and the following.
        allowed: The only values that may occur.
        finite: Whether NaN and infinity are forbidden.
        max_missing: The share of a split's records that may lack it, from 0 to 1.
        min_values, max_values: The bounds of how many elements a value has.
    """

    dtype: str = ""
    shape: Shape = ()
    _: KW_ONLY
    kind: str = "array"
    channels_first: bool = False
    optional: bool = False
    classes: tuple[str, ...] | None = None
    provenance: bool = False
    columns: tuple[str, ...] | None = None
    axes: tuple[str, ...] | None = None
    units: str | None = None
    groups: bool = False
    swap: tuple[tuple[int, int], ...] | None = None
    encoding: str = ""
    stored_shape: bool | None = None
    stored_as: str | None = None
    stored_ids: tuple[int | str, ...] | None = None
    max_shape: tuple[int, ...] | None = None
    min: float | None = None
    max: float | None = None
    allowed: tuple[Any, ...] | None = None
    finite: bool = False
    max_missing: float | None = None
    min_values: int | None = None
    max_values: int | None = None

    def __post_init__(self) -> None:
        for name in ("classes", "columns", "axes", "swap", "allowed", "max_shape", "stored_ids"):
            self._put(name, _as_tuple(name, getattr(self, name)))
        self._settle_kind()
        self._settle_type()
        if self.max_missing:
            self._put("optional", True)
        self._settle_storage()
        self._check_storage()
        self._check_stored_names()
        self._settle_meaning()
        self._check_switches()
        self._check_counts()
        self._check_bounds()
        self._check_allowed()

    def _put(self, name: str, value: object) -> None:
        """Set a field while the feature is being made. It is frozen to everything else."""
        object.__setattr__(self, name, value)

    def _settle_kind(self) -> None:
        if self.classes is not None:
            self._put("classes", tuple(map(str, self.classes)))
            if self.kind == "array":
                self._put("kind", "label")
        if not isinstance(self.kind, str) or self.kind not in KINDS:
            raise unknown("kind", self.kind, KINDS)

    def _settle_type(self) -> None:
        kind = KINDS[self.kind]
        if isinstance(self.dtype, str) and not self.dtype:
            if kind.usual_dtype is None:
                typed = listing([name for name, other in KINDS.items() if other.usual_dtype])
                raise UsageError(f"'dtype' is missing. Only these kinds can do without: {typed}.")
            self._put("dtype", kind.usual_dtype)
        self._put("dtype", dtypes.canonical_name(self.dtype))
        self._put("shape", _as_shape(self.shape) or kind.usual_shape)

    def _settle_storage(self) -> None:
        if not self.encoding:
            self._put("encoding", self._usual_encoding())
        if self.stored_shape is None:
            self._put("stored_shape", self.needs_stored_shape)
        if not self.variable_axes:
            self._put("max_shape", self.shape)

    def _usual_encoding(self) -> str:
        if self.dtype in dtypes.STRINGS:
            return "bytes_list"
        if self._has_file_depth:
            return "image"
        if self.dtype == "float32" and len(self.shape) <= 1:
            return "float_list"
        if self._fits_int64 and self.shape in ((), (None,)):
            return "int64_list"
        return "raw"

    @property
    def _fits_int64(self) -> bool:
        return self.dtype != "uint64" and (dtypes.is_time(self.dtype) or self.dtype in ("bool", *dtypes.INTEGERS))

    @property
    def _has_file_depth(self) -> bool:
        """Whether this is a picture whose pixels a PNG can hold."""
        return self.traits.is_picture and self.dtype in ("uint8", "uint16")

    def _check_storage(self) -> None:
        if lack := self.traits.lack(self.dtype, self.shape, len(self.classes or ()), self.channels_first):
            raise UsageError(f"A feature of kind {self.kind!r} needs {lack}, and this is {self._type_text}.")
        if self.encoding not in ENCODINGS:
            raise unknown("encoding", self.encoding, ENCODINGS)
        fits = {
            "int64_list": self._fits_int64,
            "float_list": self.dtype == "float32",
            "bytes_list": self.dtype in dtypes.STRINGS,
            "raw": self.dtype not in dtypes.STRINGS,
            "image": self._has_file_depth and self.shape[2] in CHANNEL_COUNTS,
        }
        if not (self._fits_foreign_encoding() if self.is_foreign else fits[self.encoding]):
            raise UsageError(f"The encoding {self.encoding!r} cannot hold {self.describe()}.")
        if len(self.shape) > limits.RANK:
            raise UsageError(f"A shape may have up to {limits.RANK} axes, not {len(self.shape)}.")
        if self.variable_axes > 1 and self.needs_stored_shape and not self.stored_shape:
            raise UsageError("A feature with several variable axes needs its shape stored.")
        if self.classes is not None and len(set(self.classes)) < len(self.classes):
            raise UsageError("Class names must be distinct.")
        largest = self.max_shape
        if largest is not None and (len(largest) != len(self.shape) or not all(map(_is_size, largest))):
            raise UsageError(f"'max_shape' needs a size for each axis, not {list(largest)}.")

    def _fits_foreign_encoding(self) -> bool:
        fits_a_list = self._fits_int64 or self.dtype in ("float32", *dtypes.STRINGS)
        has_rows = self.shape[:1] == (None,) and self.variable_axes == 1
        fits = {
            "feature_list": fits_a_list and (has_rows or self.shape == (None, None)),
            **dict.fromkeys(STEP_LENGTHS, self.dtype in dtypes.INTEGERS and self.shape == (None,)),
            "tensor_proto": not dtypes.is_time(self.dtype),
            "object_list": fits_a_list and self.shape == (None,),
            "object_boxes": self.traits.coordinates == "box" and has_rows,
            "object_points": self.traits.coordinates == "point" and has_rows,
            "tfds_bytes": self.dtype not in dtypes.STRINGS,
            "tfds_zlib": self.dtype not in dtypes.STRINGS,
            "tfds_label": self.dtype in dtypes.INTEGERS and not self.shape,
        }
        return fits[self.encoding]

    def _check_stored_names(self) -> None:
        if self.stored_as is not None and not (isinstance(self.stored_as, str) and self.stored_as):
            raise UsageError(f"'stored_as' must be a name, not {self.stored_as!r}.")
        if self.stored_shape and (self.is_foreign or self.stored_as):
            raise UsageError("'stored_shape' cannot go with 'stored_as', or with another writer's encoding.")
        ids = self.stored_ids
        if ids is None:
            return
        are_alike = {type(stored) for stored in ids} in ({int}, {str})
        if self.encoding != "object_list" or not are_alike or not len(set(ids)) == len(ids) == len(self.classes or ()):
            raise UsageError("'stored_ids' needs the encoding 'object_list', and a number or a text for each class.")

    def _settle_meaning(self) -> None:
        if self.units is not None and not isinstance(self.units, str):
            raise UsageError(f"'units' must be text, not {self.units!r}.")
        names = self.columns
        if names is not None and (self.shape[-1:] != (len(names),) or not all(isinstance(n, str) for n in names)):
            raise UsageError(f"'columns' needs a name for each entry of the last axis of {self._type_text}.")
        if self.axes is not None and [type(axis) for axis in self.axes] != [str] * len(self.shape):
            raise UsageError(f"'axes' needs a text for each axis of {self._type_text}.")
        if self.swap is not None:
            pairs = tuple(_as_tuple("swap", pair) or () for pair in self.swap)
            if self.traits.coordinates != "point" or not all(len(p) == 2 and all(map(_is_size, p)) for p in pairs):
                raise UsageError(f"'swap' is for points, and lists pairs of their numbers, unlike {self.swap!r}.")
            self._put("swap", pairs)

    def _check_counts(self) -> None:
        for name in ("min_values", "max_values"):
            count = getattr(self, name)
            if count is not None and not (isinstance(count, int) and _is_size(count)):
                raise UsageError(f"{name!r} must be a whole number from 0 up, not {count!r}.")
        if self.max_values is not None and (self.min_values or 0) > self.max_values:
            raise UsageError(f"'min_values' ({self.min_values}) is above 'max_values' ({self.max_values}).")

    def _check_switches(self) -> None:
        for name in ("channels_first", "optional", "provenance", "groups", "stored_shape", "finite"):
            if not isinstance(getattr(self, name), bool):
                raise UsageError(f"{name!r} must be true or false, not {getattr(self, name)!r}.")

    def _check_bounds(self) -> None:
        for name in ("min", "max", "max_missing"):
            value = getattr(self, name)
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
                raise UsageError(f"{name!r} must be a number, not {value!r}.")
            if name != "max_missing" and self.dtype not in dtypes.INTEGERS + dtypes.FLOATS:
                raise UsageError(f"{name!r} applies to real numbers, not to {self.dtype}.")
        if self.max_missing is not None and not 0 <= self.max_missing <= 1:
            raise UsageError(f"'max_missing' is a share from 0 to 1, not {self.max_missing}.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise UsageError(f"'min' ({self.min}) is above 'max' ({self.max}).")

    def _check_allowed(self) -> None:
        for value in self.allowed or ():
            is_number = isinstance(value, int | float) and self.dtype not in dtypes.STRINGS
            is_name = isinstance(value, str) and (self.dtype in dtypes.STRINGS or value in (self.classes or ()))
            if not (is_number or is_name):
                raise UsageError(f"'allowed' holds {value!r}, which is no value of {self.describe()}.")

    @property
    def traits(self) -> Kind:
        """What its kind says of its values."""
        return KINDS[self.kind].laid_out(len(self.shape), self.channels_first)

    @property
    def is_image(self) -> bool:
        """Whether this is an image or a mask, as height x width x channels."""
        return self.traits.is_picture

    @property
    def is_foreign(self) -> bool:
        """Whether its encoding is one that only other writers use."""
        return self.encoding in FOREIGN_ENCODINGS

    @property
    def is_in_feature_lists(self) -> bool:
        """Whether it is read from the feature lists of a SequenceExample."""
        return self.encoding == "feature_list" or self.encoding in STEP_LENGTHS

    @property
    def is_writable(self) -> bool:
        """Whether shardwright can write records that hold it so."""
        return not self.is_foreign and self.stored_as is None

    @property
    def format_version(self) -> int:
        """The first version of the format that can describe it."""
        return self.traits.format_version if self.is_writable else max(2, self.traits.format_version)

    @property
    def variable_axes(self) -> int:
        return self.shape.count(None)

    @property
    def fixed_size(self) -> int:
        """The product of the axes that do not vary."""
        return math.prod(size for size in self.shape if size is not None)

    @property
    def needs_stored_shape(self) -> bool:
        """Whether the stored value alone leaves its shape, or its presence, in doubt."""
        if self.encoding == "image" or self.is_foreign:
            return False
        if self.variable_axes > 1:
            return True
        if self.variable_axes == 1 and self.fixed_size == 0:  # With no elements, their number cannot give the axis.
            return True
        # TensorFlow's parser cannot tell an empty list from an absent one.
        can_be_empty = self.variable_axes == 1 or self.fixed_size == 0
        return self.optional and self.encoding != "raw" and can_be_empty

    def retyped(self, **changes: Any) -> "Feature":
        """A copy with another dtype, shape or optionality, and the storage that suits it."""
        encoding = "raw" if self.is_image and (self.encoding == "raw" or self.is_foreign) else ""
        storage = {"encoding": encoding, "stored_shape": None, "stored_as": None, "stored_ids": None}
        if changes.get("shape", self.shape)[-1:] != self.shape[-1:]:
            changes = {"columns": None, **changes}
        if changes.get("shape", self.shape) != self.shape:
            changes = {"axes": None, **changes}
        if self.traits.holds_json and (changes.get("shape") or changes.get("dtype", "text") != "text"):
            changes = {"kind": "array", **changes}
        return replace(self, **{**storage, **changes})

    def writable(self) -> "Feature":
        """The same feature as shardwright would store it."""
        return self if self.is_writable else self.retyped()

    @property
    def _type_text(self) -> str:
        if not self.shape:
            return self.dtype
        return self.dtype + shape_text(self.shape)

    def describe(self) -> str:
        """The dtype, shape and kind, as messages give them."""
        if self.traits.names_classes:
            return f"{self._type_text} {self.kind} of {len(self.classes or ())} classes"
        if self.kind == "array":
            return self._type_text
        if self.traits.holds_json and self._type_text == "text":
            return self.kind
        if self.channels_first:
            return f"{self._type_text} {self.kind} with channels first"
        return f"{self._type_text} {self.kind}"

    def __repr__(self) -> str:
        if self.optional:
            return f"<Feature {self.describe()}, optional>"
        return f"<Feature {self.describe()}>"


def shape_text(shape: Sequence[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def _is_size(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value >= 0


def _as_shape(shape: Any) -> Shape:
    if not isinstance(shape, Sequence) or not all(size is None or _is_size(size) for size in shape):
        raise UsageError(f"A shape is a list of sizes, with null or None for any size: {shape!r}.")
    return tuple(None if size is None else int(size) for size in shape)


def _as_tuple(name: str, items: Any) -> tuple[Any, ...] | None:
    """The items of the field `name`, with NumPy's scalars turned into Python's, which JSON can hold."""
    if items is None:
        return None
    if isinstance(items, str | dict) or not hasattr(items, "__iter__"):
        raise UsageError(f"{name!r} must be a list, not {items!r}.")
    return tuple(item.item() if hasattr(item, "item") else item for item in items)


def flatten(tree: Mapping[Any, Any], prefix: str = "", depth: int = 1, *, whole: Container[str] = ()) -> dict[str, Any]:
    """Nested dicts as one dict, with names joined by "/". The values of the names in `whole` stay as they are."""
    if depth > limits.NESTING:
        raise DataError(f"dicts may nest {limits.NESTING} deep; {prefix!r} goes deeper")
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if not isinstance(key, str):
            raise DataError(f"expected text as a feature's name, found {key!r}")
        leaves = {prefix + key: value}
        if isinstance(value, Mapping) and prefix + key not in whole:
            leaves = flatten(value, f"{prefix}{key}/", depth + 1, whole=whole)
        for name, item in leaves.items():
            if name in flat:
                raise DataError(f"two values have the name {name!r}")
            flat[name] = item
    return flat


def check_name(name: str) -> None:
    if name == MASK or name.endswith((LENGTH, SHAPE, PRESENT)):
        raise UsageError(
            f"The feature name {name!r} is reserved, like all that end in {LENGTH}, {SHAPE} or {PRESENT} "
            f"and {MASK} itself. Rename the feature."
        )
    if not name or name != name.encode(errors="replace").decode():
        raise UsageError(f"A feature's name must be valid, non-empty text, not {name!r}.")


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
