"""One description of a feature, shared by the writer, the readers and the validator."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from shardwright import limits
from shardwright.errors import UsageError, unknown
from shardwright.format import dtypes
from shardwright.format.kinds import CHANNEL_COUNTS, KINDS, Kind, Shape

ENCODINGS = ("int64_list", "float_list", "bytes_list", "raw", "image")
EXPECTATIONS = ("min", "max", "allowed", "finite", "max_missing")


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


@dataclass(frozen=True)
class Feature:
    """The type of one named value of a record.

    Attributes:
        dtype: A NumPy dtype or its name, "bfloat16", "text" or "bytes".
        shape: The size of each axis; None where it varies between records.
        kind: "array", "label" (ids into `classes`), "image", "mask", "volume", "volume_mask", "signal",
            "signal_mask", "boxes" or "points". Boxes are float32 [?, 4] by default, and points float32 [?, 2].
        channels_first: Whether the channels of an image, volume, signal or mask are its first axis, not its last.
            One that has only its spatial axes has no channels.
        optional: Whether a record may lack the value.
        classes: The names of a label's ids, in order.
        provenance: Whether this says where a record came from. Batches leave it out unless named.
        encoding: How the value is stored; chosen from dtype and shape when left out.
        stored_shape: Whether each record also holds NAME__shape; chosen when left out.
        max_shape: The largest size of each axis in a dataset. A conversion fills it in.
        min, max, allowed, finite, max_missing: Expectations, which `validate` and `convert` enforce.
    """

    dtype: str = ""
    shape: Shape = ()
    _: KW_ONLY
    kind: str = "array"
    channels_first: bool = False
    optional: bool = False
    classes: tuple[str, ...] | None = None
    provenance: bool = False
    encoding: str = ""
    stored_shape: bool | None = None
    max_shape: tuple[int, ...] | None = None
    min: float | None = None
    max: float | None = None
    allowed: tuple[Any, ...] | None = None
    finite: bool = False
    max_missing: float | None = None

    def __post_init__(self) -> None:
        for name in ("classes", "allowed", "max_shape"):
            self._put(name, _as_tuple(name, getattr(self, name)))
        self._settle_kind()
        self._settle_type()
        if self.max_missing:
            self._put("optional", True)
        self._settle_storage()
        self._check_storage()
        self._check_switches()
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
        usual_shape = KINDS[self.kind].usual_shape
        if isinstance(self.dtype, str) and not self.dtype:
            if usual_shape is None:
                raise UsageError("'dtype' is missing: only boxes and points can do without.")
            self._put("dtype", "float32")
        self._put("dtype", dtypes.canonical(self.dtype))
        self._put("shape", _as_shape(self.shape) or usual_shape or ())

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
        if not fits[self.encoding]:
            raise UsageError(f"The encoding {self.encoding!r} cannot hold {self.describe()}.")
        if len(self.shape) > limits.RANK:
            raise UsageError(f"A shape may have up to {limits.RANK} axes, not {len(self.shape)}.")
        if self.variable_axes > 1 and self.encoding != "image" and not self.stored_shape:
            raise UsageError("A feature with several variable axes needs its shape stored.")
        if self.classes is not None and len(set(self.classes)) < len(self.classes):
            raise UsageError("Class names must be distinct.")
        largest = self.max_shape
        if largest is not None and (len(largest) != len(self.shape) or not all(map(_is_size, largest))):
            raise UsageError(f"'max_shape' needs a size for each axis, not {list(largest)}.")

    def _check_switches(self) -> None:
        for name in ("channels_first", "optional", "provenance", "stored_shape", "finite"):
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
        return KINDS[self.kind].laid_out(len(self.shape), self.channels_first)

    @property
    def is_image(self) -> bool:
        """Whether this is an image or a mask, as height x width x channels."""
        return self.traits.is_picture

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
        if self.encoding == "image":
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
        encoding = "raw" if self.is_image and self.encoding == "raw" else ""
        return replace(self, **{"encoding": encoding, "stored_shape": None, **changes})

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
        if self.channels_first:
            return f"{self._type_text} {self.kind} with channels first"
        return f"{self._type_text} {self.kind}"

    def __repr__(self) -> str:
        if self.optional:
            return f"<Feature {self.describe()}, optional>"
        return f"<Feature {self.describe()}>"
