"""What becomes of each record: which features are parsed, how they are padded, and what a TPU makes of them.

This is all known from the schema and the statistics, so a Reader's arguments are checked without TensorFlow.
`tf/preparing.py` does the work.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.errors import UsageError
from shardwright.format import dtypes, tpu
from shardwright.format.feature import Feature, shape_text
from shardwright.format.kinds import Shape
from shardwright.format.names import LENGTH, MASK, PRESENT, SHAPE
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics
from shardwright.readers.meanings import Meaning, meanings
from shardwright.readers.outputs import Outputs, names_in
from shardwright.readers.padding import pad_scalar


def batch_dtype(feature: Feature) -> str:
    """The name of a feature's dtype in a batch."""
    if feature.dtype in dtypes.STRINGS:
        return "string"
    if dtypes.is_time(feature.dtype):
        return "int64"
    return feature.dtype


def chosen_features(
    schema: Schema, features: Sequence[str] | None, outputs: Outputs, transforms: Sequence[Any]
) -> dict[str, Feature]:
    """The stored features that must be parsed."""
    wanted = [name.removesuffix(LENGTH).removesuffix(SHAPE).removesuffix(PRESENT) for name in outputs.names]
    wanted = [name for name in wanted if name != MASK]
    # A user's function may read any feature, and may make those that inputs and targets name.
    has_user_function = any(not hasattr(transform, "apply") for transform in transforms)
    if features is not None:
        names = names_in(features)
    elif wanted and not has_user_function:
        names = [name for transform in transforms for name in names_in(transform.features)]
    else:
        names = [name for name, feature in schema.items() if not feature.provenance]
    names += [name for name in wanted if name in schema or not has_user_function]
    if not names:
        raise UsageError("No feature is chosen. Name some with features=[...].")
    return {name: schema.require(name) for name in names}


def require_features(schema: Schema, names: Iterable[str]) -> None:
    """Check the names for which a Reader's arguments say something."""
    for name in names:
        schema.require(name)


def padded_shapes(features: Mapping[str, Feature], pad_to: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape to which each variable feature is padded. An image is only padded if `pad_to` names it."""
    shapes = {}
    for name, feature in features.items():
        if name in pad_to:
            shapes[name] = _asked_shape(name, feature, pad_to[name])
        elif feature.variable_axes and not feature.traits.is_picture and feature.max_shape is not None:
            shapes[name] = feature.max_shape
    return shapes


def _asked_shape(name: str, feature: Feature, asked: Any) -> tuple[int, ...]:
    """`asked` is one size for all variable axes, a size for each of them, or a whole shape."""
    sizes = list(asked) if isinstance(asked, Sequence) else [asked] * feature.variable_axes
    if len(sizes) == len(feature.shape):
        sizes = [size for size, fixed in zip(sizes, feature.shape, strict=True) if fixed is None]
    are_sizes = all(hasattr(size, "__index__") and size >= 0 for size in sizes)
    if not sizes or len(sizes) != feature.variable_axes or not are_sizes:
        raise UsageError(f"pad_to needs a size for each variable axis of {name!r}, which is {feature.describe()}.")
    remaining = iter(sizes)
    return tuple(int(next(remaining)) if fixed is None else fixed for fixed in feature.shape)


def size_name(name: str, feature: Feature) -> str:
    """The name under which a padded feature's real size comes."""
    return name + LENGTH if feature.variable_axes == 1 else name + SHAPE


@dataclass(frozen=True)
class ValueType:
    """The dtype and shape of one value of a prepared record. The shape is None if even its rank is unknown."""

    dtype: str
    shape: Shape | None


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """The way from a serialized record to a row of a batch: parse `features`, transform, pad, and keep `outputs`.

    Attributes:
        pad_values: What stands in a feature's padding and gaps, where that is not zero.
        masks: The arrays that the user says are masks.
        kinds: What the user says that arrays are.
        statistics: Those of the split that is read.
    """

    features: Mapping[str, Feature]
    transforms: Sequence[Callable[[Any, Any], Any]]
    padded_shapes: Mapping[str, tuple[int, ...]]
    pad_values: Mapping[str, Any]
    outputs: Outputs
    masks: Sequence[str]
    kinds: Mapping[str, Any]
    statistics: Statistics
    seed: int
    for_tpu: bool

    def __post_init__(self) -> None:
        if self.transforms:  # They may shorten a feature before it is padded.
            return
        self.pad_scalars(self.untransformed_types())
        for name, shape in self.padded_shapes.items():
            longest = self.statistics.get(name, {}).get("max_shape", shape)
            if any(size > room for size, room in zip(longest, shape, strict=True)):
                raise UsageError(
                    f"Feature {name!r} reaches the shape {shape_text(longest)}, more than pad_to allows "
                    f"({shape_text(shape)}). Nothing is cut in silence: pad to more, or cut it in a transform."
                )

    def variable_axes(self, name: str) -> tuple[int, ...]:
        """The axes along which a value is padded."""
        if name not in self.features:
            return (0,)
        return tuple(axis for axis, size in enumerate(self.features[name].shape) if size is None)

    def pad_scalars(self, types: Mapping[str, ValueType]) -> dict[str, Any]:
        """`pad_values`, each in the dtype that its feature has among `types`, which are those of a padded record."""
        scalars = {}
        for name, value in self.pad_values.items():
            if name in types:
                scalars[name] = pad_scalar(name, value, types[name].dtype)
        return scalars

    @property
    def meanings(self) -> dict[str, Meaning]:
        return meanings(self.features, self.kinds)

    def untransformed_types(self) -> dict[str, ValueType]:
        """What a record holds once it is parsed and padded, if no transform runs."""
        types = {}
        for name, feature in self.features.items():
            if feature.optional:
                types[name + PRESENT] = ValueType("bool", ())
            types[name] = ValueType(batch_dtype(feature), self.padded_shapes.get(name, feature.shape))
            if name in self.padded_shapes:
                size_shape = () if feature.variable_axes == 1 else (len(feature.shape),)
                types[size_name(name, feature)] = ValueType("int64", size_shape)
        return types

    def require_static(self, types: Mapping[str, ValueType]) -> None:
        for name, value in types.items():
            if value.shape is not None and None not in value.shape:
                continue
            if name in self.features and self.features[name].traits.is_picture:
                fix = "Add sw.transforms.Resize(size), CenterCrop(size) or RandomCrop(size) to transforms=[...]"
            else:
                fix = "End the transform that makes it with tf.ensure_shape"
            shape = "unknown" if value.shape is None else shape_text(value.shape)
            raise UsageError(f"Feature {name!r} has the shape {shape}, and batches need a static one. {fix}.")


def tpu_dtypes(types: Mapping[str, ValueType]) -> dict[str, str]:
    """The dtype in which each value goes to a TPU, or an error for all that cannot go without loss."""
    widened, refusals = {}, []
    for name, value in types.items():
        dtype = tpu.infeed_dtype(value.dtype)
        if dtype is None:
            refusals.append(f"Feature {name!r}: {tpu.refusal(name, value.dtype)}.")
        else:
            widened[name] = dtype
    if refusals:
        raise UsageError("\n".join(refusals))
    return widened
