"""What becomes of each record: which features are parsed, how they are padded, and what a TPU makes of them.

This is all known from the schema and the statistics, so a Reader's arguments are checked without TensorFlow.
`tf/preparing.py` does the work.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.format.statistics import Statistics
from shardwright.questions import Answer, ask
from shardwright.readers.fits import Fits
from shardwright.readers.meanings import Meaning, meanings, row_groups
from shardwright.readers.order.mix import TimeScales
from shardwright.readers.outputs import Outputs, names_in, pad_scalar
from shardwright.schema import dtypes
from shardwright.schema.feature import LENGTH, MASK, PRESENT, SHAPE, Feature, shape_text
from shardwright.schema.kinds import Shape
from shardwright.schema.schema import Schema

_NO_CLASS = -1


def batch_dtype(feature: Feature) -> str:
    """The name of a feature's dtype in a batch."""
    if feature.dtype in dtypes.STRINGS:
        return "string"
    if dtypes.is_time(feature.dtype):
        return "int64"
    return feature.dtype


class BuiltIn:
    """What is known of a built-in transform without TensorFlow. Any other callable is a user's function.

    Attributes:
        features: The features that it was told to apply to.
    """

    features: list[str] | None = None
    _drops_boxes = False


def _has_user_function(transforms: Sequence[Any]) -> bool:
    """A user's function may read any feature, and may make those that the Reader's other arguments name."""
    return not all(isinstance(transform, BuiltIn) for transform in transforms)


def chosen_features(
    schema: Schema, features: Sequence[str] | None, outputs: Outputs, transforms: Sequence[Any]
) -> dict[str, Feature]:
    """The stored features that are asked for, by the Reader's arguments or by its transforms."""
    wanted = [name.removesuffix(LENGTH).removesuffix(SHAPE).removesuffix(PRESENT) for name in outputs.names]
    wanted = [name for name in wanted if name != MASK]
    has_user_function = _has_user_function(transforms)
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
            shapes[name] = asked_shape(name, feature.shape, pad_to[name])
        elif feature.variable_axes and not feature.traits.is_picture and feature.max_shape is not None:
            shapes[name] = feature.max_shape
    return shapes


def asked_shape(name: str, shape: Shape, asked: Any) -> tuple[int, ...]:
    """`asked` is one size for all variable axes, a size for each of them, or a whole shape."""
    sizes = list(asked) if isinstance(asked, Sequence) else [asked] * shape.count(None)
    if len(sizes) == len(shape):
        sizes = [size for size, fixed in zip(sizes, shape, strict=True) if fixed is None]
    are_sizes = all(hasattr(size, "__index__") and size >= 0 for size in sizes)
    if not sizes or len(sizes) != shape.count(None) or not are_sizes:
        raise UsageError(f"pad_to needs a size for each variable axis of {name!r}, whose shape is {shape_text(shape)}.")
    remaining = iter(sizes)
    return tuple(int(next(remaining)) if fixed is None else fixed for fixed in shape)


def variable_axes(shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape) if size is None)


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
        schema: That of the dataset, with the features that are not read.
        unasked: The boxes that are parsed only so that a crop can drop the rows that belong to them.
        padded_shapes: The shape to which each feature is padded if no transform runs.
        pad_to: The sizes that the user gave, which apply to a value as the transforms leave it.
        pad_values: What stands in a feature's padding and gaps, where the user has said.
        masks: The arrays that the user says are masks.
        kinds: What the user says that arrays are.
        statistics: Those of the split that is read.
        fits: The means and deviations of any split, whether it is read or not.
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
    schema: Mapping[str, Feature] = field(default_factory=dict)
    unasked: Sequence[str] = ()
    pad_to: Mapping[str, Any] = field(default_factory=dict)
    fits: Fits | None = None
    time_scales: TimeScales = field(default_factory=TimeScales)

    @classmethod
    def of(
        cls,
        schema: Schema,
        *,
        features: Sequence[str] | None,
        outputs: Outputs,
        transforms: Sequence[Any],
        pad_to: Mapping[str, Any],
        pad_values: Mapping[str, Any],
        masks: Sequence[str],
        kinds: Mapping[str, Any],
        statistics: Statistics,
        fits: Fits,
        seed: int,
        for_tpu: bool,
    ) -> "Preparation":
        """From a Reader's arguments, which are checked."""
        for transform in transforms:
            if not callable(transform):
                raise UsageError(f"A transform is called as fn(record, seed), and {transform!r} cannot be called.")
        meant = meanings(schema, kinds)
        require_features(schema, masks)
        if not _has_user_function(transforms):
            images = [meaning.image for meaning in meant.values() if meaning.image]
            require_features(schema, (*pad_to, *pad_values, *kinds, *images))

        chosen = chosen_features(schema, features, outputs, transforms)
        unasked = []
        if any(isinstance(transform, BuiltIn) and transform._drops_boxes for transform in transforms):
            groups = row_groups(schema, meant, statistics)
            unasked = [boxes for boxes, rows in groups.items() if boxes not in chosen and chosen.keys() & rows]
        # A transform may make a feature of fixed size vary.
        stored_pad_to = {name: pad_to[name] for name in pad_to.keys() & chosen.keys()}
        if transforms:
            stored_pad_to = {name: size for name, size in stored_pad_to.items() if chosen[name].variable_axes}
        return cls(
            schema=schema,
            features=chosen | {name: schema[name] for name in unasked},
            unasked=unasked,
            transforms=transforms,
            padded_shapes=padded_shapes(chosen, stored_pad_to),
            pad_to=pad_to,
            pad_values=pad_values,
            outputs=outputs,
            masks=masks,
            kinds=kinds,
            statistics=statistics,
            fits=fits,
            seed=seed,
            for_tpu=for_tpu,
        )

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
        """The axes along which a value is padded if no transform runs."""
        if name not in self.features:
            return (0,)
        return variable_axes(self.features[name].shape)

    def has_gaps(self, name: str) -> bool:
        """Whether some records of the splits that are read lack a stored feature, as far as the statistics tell."""
        is_optional = name in self.features and self.features[name].optional
        return is_optional and self.statistics.get(name, {}).get("missing") != 0

    def pad_scalars(self, types: Mapping[str, ValueType]) -> dict[str, Any]:
        """`pad_values`, each in the dtype that its feature has among `types`, which are those of a padded record."""
        scalars = {}
        for name, value in {**self._label_pad_values(types), **self.pad_values}.items():
            if name in types:
                scalars[name] = pad_scalar(name, value, types[name].dtype)
        return scalars

    def _label_pad_values(self, types: Mapping[str, ValueType]) -> dict[str, int]:
        """Dict batches have no weights, so a label's gaps and padding must not look like class 0."""
        if self.outputs.names:  # Keras refuses a negative id, even at weight 0.
            return {}
        values = {}
        for name, feature in self.features.items():
            if not feature.traits.names_classes or name not in types or name in self.pad_values:
                continue
            found = types[name]
            # A transform may have made one-hot rows of it.
            holds_ids = found.dtype == feature.dtype or len(found.shape or ()) == len(feature.shape)
            if not holds_ids or not (self.has_gaps(name) or name + LENGTH in types or name + SHAPE in types):
                continue
            if found.dtype in dtypes.INTEGERS and np.iinfo(found.dtype).min == 0:
                unused = {**self.pad_values, name: int(np.iinfo(found.dtype).max)}
                raise ask(
                    f"The label {name!r} has gaps or padding, and as {found.dtype} it cannot hold the usual -1 there.",
                    Answer("an id that no class has is to stand there", {"pad_value": unused}),
                )
            if found.dtype in dtypes.INTEGERS + dtypes.FLOATS:
                values[name] = _NO_CLASS
        return values

    @property
    def meanings(self) -> dict[str, Meaning]:
        return meanings({**self.schema, **self.features}, self.kinds)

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
                fix = "End transforms=[...] with sw.transforms.Resize(size), CenterCrop(size) or RandomCrop(size)"
            else:
                fix = f"Pass pad_to={{{name!r}: N}}, or end the transform that makes it with tf.ensure_shape"
            shape = "unknown" if value.shape is None else shape_text(value.shape)
            raise UsageError(f"Feature {name!r} has the shape {shape}, and batches need a static one. {fix}.")


def tpu_dtypes(types: Mapping[str, ValueType]) -> dict[str, str]:
    """The dtype in which each value goes to a TPU, or an error for all that cannot go without loss."""
    widened, refusals = {}, []
    for name, value in types.items():
        dtype = dtypes.infeed_dtype(value.dtype)
        if dtype is None:
            refusals.append(f"Feature {name!r}: {dtypes.refusal(name, value.dtype)}.")
        else:
            widened[name] = dtype
    if refusals:
        raise UsageError("\n".join(refusals))
    return widened
