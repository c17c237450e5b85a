"""What becomes of each record: which features are parsed, and how they are transformed, padded and widened for a TPU.

A `Preparation` is a Reader's arguments, checked against the schema and the statistics. It is plain data, and pickles.
`chain.py` plans its transforms. Neither needs TensorFlow or a record: `batches/batcher.py` does the work in NumPy, and
`tf/preparing.py` in the graph.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardwright.codec.batches import BatchDecoder
from shardwright.errors import UsageError
from shardwright.format import hashing
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics
from shardwright.questions import Answer, ask
from shardwright.readers.cutting import Cutting, require_frame_transforms
from shardwright.readers.order.mix import TimeScales
from shardwright.readers.order.windows import Stencil
from shardwright.readers.outputs import Outputs, companions, names_in, pad_scalar, real_elements
from shardwright.readers.transforms.backend import Backend
from shardwright.readers.transforms.base import Record, Transform
from shardwright.readers.transforms.fits import Fits
from shardwright.readers.transforms.roles import Meaning, Types, ValueType, find_meanings, find_row_groups
from shardwright.schema import dtypes
from shardwright.schema.feature import LENGTH, MASK, PRESENT, SHAPE, Feature, shape_text
from shardwright.schema.kinds import Shape

_NO_CLASS = -1
_FIRST_AXIS = (0,)  # Of a value that a function padded itself, and gave a length.


def batch_dtype(feature: Feature) -> str:
    """The name of a feature's dtype in a batch."""
    if feature.dtype in dtypes.STRINGS:
        return "string"
    if dtypes.is_time(feature.dtype):
        return "int64"
    return feature.dtype


def size_name(name: str, feature: Feature) -> str:
    """The name under which a padded feature's real size comes."""
    return name + LENGTH if feature.variable_axes == 1 else name + SHAPE


@dataclass(frozen=True)
class Padding:
    """The axes of a value that vary, and the shape that it is padded to."""

    axes: tuple[int, ...]
    shape: tuple[int, ...]

    def companion(self, name: str, sizes: Any) -> Record:
        """What tells the real size of a value or of a batch of them. `sizes` has their shapes along its last axis."""
        return {name + LENGTH: sizes[..., self.axes[0]]} if len(self.axes) == 1 else {name + SHAPE: sizes}


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """The way from a serialized record to a row of a batch: parse `features`, transform, pad, and keep `outputs`.

    Attributes:
        schema: That of the dataset, with the features that are not read.
        cutting: For windows, the frames of `features` that are decoded. A row is then a window.
        unasked: The boxes that are parsed only so that a crop can drop the rows that belong to them.
        padded_shapes: The shape to which each feature is padded if no transform runs.
        pad_to: The sizes that the user gave, which apply to a value as the transforms leave it.
        pad_values: What stands in a feature's padding and gaps, where the user has said.
        masks: The arrays that the user says are masks.
        kinds: What the user says that arrays are.
        statistics: Those of the split that is read.
        fits: What transforms learn from the training records, whether those are read or not.
        is_raw: Whether the records come from outside the dataset, and so may be larger than its largest.
        undecoded: The images that `parse_into_records` leaves in their files, for a crop to open.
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
    is_raw: bool = False
    cutting: Cutting | None = None
    undecoded: Collection[str] = ()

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
        fits: Fits | None,
        seed: int,
        for_tpu: bool,
        stencil: Stencil | None = None,
    ) -> "Preparation":
        """From a Reader's arguments. `chain.check_early` checks what only the transforms' plans can tell."""
        for transform in transforms:
            if not callable(transform):
                raise UsageError(f"A transform is called as fn(record, seed), and {transform!r} cannot be called.")
        if stencil is not None:
            require_frame_transforms(stencil, transforms)
            masks = list(map(stencil.stored_name, masks))
            pad_to, pad_values, kinds = map(stencil.by_stored_name, (pad_to, pad_values, kinds))
        meant = find_meanings(schema, kinds)
        names = list(masks)
        if not _has_user_function(transforms):
            names += [*kinds, *(meaning.image for meaning in meant.values() if meaning.image)]
        for name in names:
            schema.require(name)

        if stencil is None:
            chosen = plain = _choose_features(schema, features, outputs, transforms)
        else:
            stencil, plain = _choose_window(stencil, schema, features, outputs, transforms)
            chosen = plain | {feature: schema[feature] for feature, _ in stencil.values.values()}
        unasked = []
        if any(isinstance(transform, Transform) and transform.drops_boxes for transform in transforms):
            groups = find_row_groups(schema, meant, statistics)
            unasked = [boxes for boxes, rows in groups.items() if boxes not in chosen and chosen.keys() & rows]
        read, cutting = chosen | {name: schema[name] for name in unasked}, None
        if stencil is not None:
            rows = find_row_groups(schema, meant, statistics)
            cutting = Cutting.of(stencil, plain, [read.keys() & {boxes, *mates} for boxes, mates in rows.items()])
        return cls(
            schema=schema,
            features=read,
            cutting=cutting,
            unasked=unasked,
            transforms=transforms,
            padded_shapes=_find_padded_shapes(chosen, pad_to),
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

    @property
    def needs_tensorflow(self) -> bool:
        """Whether a function of the user's is among the transforms."""
        return _has_user_function(self.transforms)

    @functools.cached_property
    def decoder(self) -> BatchDecoder:
        features = {name: replace(one, max_shape=None) if self.is_raw else one for name, one in self.features.items()}
        for name in features.keys() & self.undecoded:
            features[name] = Feature("bytes", (), encoding="bytes_list", stored_as=features[name].stored_as)
        return BatchDecoder(features)

    @property
    def meanings(self) -> dict[str, Meaning]:
        return find_meanings({**self.schema, **self.features}, self.kinds)

    @property
    def window_names(self) -> Collection[str]:
        return self.cutting.stencil.values if self.cutting else ()

    def stored_name(self, name: str) -> str:
        """The feature from which a value of a batch comes."""
        return self.cutting.stencil.stored_name(name) if self.cutting else name

    def narrow(self, names: Collection[str]) -> "Preparation":
        """The same for only some values of a batch, or some stored features, where no transform needs the others."""
        stored = dict.fromkeys(name if name in self.features else self.stored_name(name) for name in names)
        shapes = {name: shape for name, shape in self.padded_shapes.items() if name in stored}
        cutting = self.cutting and self.cutting.keep(stored)
        return replace(
            self, features={name: self.features[name] for name in stored}, padded_shapes=shapes, cutting=cutting
        )

    def for_one_frame(self) -> "Preparation":
        """What becomes of each frame of a window, under the stored names."""
        if self.cutting is None:
            return self
        stored: dict[str, str] = {}
        for name, feature in self.cutting.sources.items():
            stored |= dict(zip((name, *companions(name)), (feature, *companions(feature)), strict=True))
            if not self.features[feature].optional:  # Only edges gave it flags.
                stored[name + PRESENT] = feature
        inputs = [stored.get(name, name) for name in names_in(self.outputs.inputs)]
        return replace(self, cutting=None, outputs=Outputs(list(dict.fromkeys(inputs)) or None, None))

    def has_gaps(self, name: str) -> bool:
        """Whether some records of the splits that are read lack a stored feature, as far as the statistics tell."""
        name = self.stored_name(name)
        is_optional = name in self.features and self.features[name].optional
        return is_optional and self.statistics.get(name, {}).get("missing") != 0

    def marks_gaps(self, name: str) -> bool:
        """Whether a transform leaves 0 to a feature's gaps and padding alone."""
        return any(
            isinstance(one, Transform) and one.marks_gaps and name in names_in(one.features) for one in self.transforms
        )

    def hides_gaps(self, name: str) -> bool:
        """Whether an input may have gaps that a model could not tell from real zeros."""
        is_told, name = name + PRESENT in names_in(self.outputs.inputs), self.stored_name(name)
        is_told = is_told or name in self.pad_values or self.marks_gaps(name)
        return name in self.features and self.features[name].optional and not is_told

    def draw_key(self, index: int) -> int:
        """With a record's position, this seeds the transform at `index`."""
        return hashing.salt(self.seed, f"transform {index}") >> 1  # An int64 holds 63 of its bits.

    def require_room(self) -> None:
        """Fail unless `pad_to` suits the features as they are stored."""
        for name in self.pad_to.keys() & self.features.keys() if not self.transforms else ():
            parse_pad_to(name, self.features[name].shape, self.pad_to[name])
        for name, shape in self.padded_shapes.items():
            longest = self.statistics.get(name, {}).get("max_shape", shape)
            if any(size > room for size, room in zip(longest, shape, strict=True)):
                raise UsageError(
                    f"Feature {name!r} reaches the shape {shape_text(longest)}, more than pad_to allows "
                    f"({shape_text(shape)}). Nothing is cut in silence: pad to more, or cut it with Truncate or map."
                )

    def fill_padding(self, values: Record, types: Types, paddings: Mapping[str, Padding], xp: Backend) -> Record:
        """A padded record or batch, with `pad_values` in place of its zeros. `types` are those of one record."""
        filled = dict(values)
        for name, scalar in self.pad_scalars(types).items():
            self.require_static({name: types[name]})
            is_real = real_elements(values, name, paddings[name].axes if name in paddings else _FIRST_AXIS)
            if is_real is not None:
                filled[name] = xp.fill(values[name], is_real, scalar)
        return filled

    def finish(self, values: Record, types: Types, paddings: Mapping[str, Padding], xp: Backend) -> Record:
        """Of such values, those that reach the batch: filled, checked to be static, and widened for a TPU."""
        values = self.outputs.used(self.fill_padding(values, types, paddings, xp))
        types = {name: types[name] for name in values}
        self.require_static(types)
        if not self.for_tpu:
            return values
        return {name: xp.cast(values[name], dtype) for name, dtype in find_tpu_dtypes(types).items()}

    def pad_scalars(self, types: Mapping[str, ValueType]) -> dict[str, Any]:
        """`pad_values`, each in the dtype that its feature has among `types`, which are those of a padded record."""
        scalars, filled = {}, self.cutting.sources if self.cutting else {}  # Frames are filled before the cut.
        for name, value in {**self._label_pad_values(types), **self.pad_values}.items():
            if name in types and name not in filled:
                scalars[name] = pad_scalar(name, value, types[name].dtype)
        return scalars

    def _label_pad_values(self, types: Mapping[str, ValueType]) -> dict[str, int]:
        """Dict batches have no weights, so a label's gaps and padding must not look like class 0."""
        if self.outputs.names:  # Keras refuses a negative id, even at weight 0.
            return {}
        values = {}
        for name, feature in self.features.items():
            if (
                not feature.traits.names_classes
                or name not in types
                or name in self.pad_values
                or self.marks_gaps(name)
            ):
                continue
            found = types[name]
            # A transform may have made one-hot rows of it.
            holds_ids = found.dtype == feature.dtype or len(found.shape) == len(feature.shape)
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

    def require_static(self, types: Mapping[str, ValueType]) -> None:
        for name, value in types.items():
            if value.is_static:
                continue
            if name in self.features and self.features[name].traits.is_picture:
                fix = "End transforms=[...] with sw.transforms.Resize(size), CenterCrop(size) or RandomCrop(size)"
                fix += ", or crop it in map="
            else:
                fix = f"Pass pad_to={{{name!r}: N}}, or end the transform that makes it with tf.ensure_shape"
            shape = shape_text(value.shape) if value.has_rank else "unknown"
            raise UsageError(f"Feature {name!r} has the shape {shape}, and batches need a static one. {fix}.")


def _choose_window(
    stencil: Stencil, schema: Schema, features: Sequence[str] | None, outputs: Outputs, transforms: Sequence[Any]
) -> tuple[Stencil, dict[str, Feature]]:
    """The values of a window that are asked for, and the features that are wanted of its anchor."""
    renamed = {name: Feature("int64") for name in stencil.values if name not in schema}
    chosen = _choose_features(Schema({**schema, **renamed}), features, outputs, transforms)
    if outputs.names and features is None and not _has_user_function(transforms):
        stencil = stencil.keep(chosen)
    named = {*names_in(features), *outputs.names}
    taken = {feature for feature, _ in stencil.values.values() if not named & {feature, *companions(feature)}}
    return stencil, {name: one for name, one in chosen.items() if name not in stencil.values and name not in taken}


def _has_user_function(transforms: Sequence[Any]) -> bool:
    return not all(isinstance(transform, Transform) for transform in transforms)


def _choose_features(
    schema: Schema, features: Sequence[str] | None, outputs: Outputs, transforms: Sequence[Any]
) -> dict[str, Feature]:
    """The stored features that are asked for. A function may read any, and only one can make a name that is new."""
    wanted = [name.removesuffix(LENGTH).removesuffix(SHAPE).removesuffix(PRESENT) for name in outputs.names]
    wanted = [name for name in wanted if name != MASK]
    stored = [name for name in wanted if name in schema]
    if features is not None:
        names = names_in(features)
    elif wanted and wanted == stored and not _has_user_function(transforms):
        names = [name for transform in transforms for name in names_in(transform.features)]
    else:
        names = [name for name, feature in schema.items() if not feature.provenance]
    if not names + stored:
        raise UsageError("No feature is chosen. Name some with features=[...].")
    return {name: schema.require(name) for name in names + stored}


def _find_padded_shapes(features: Mapping[str, Feature], pad_to: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape to which each variable feature is padded. An image is only padded if `pad_to` names it."""
    shapes = {}
    for name, feature in features.items():
        if name in pad_to and feature.variable_axes:
            shapes[name] = parse_pad_to(name, feature.shape, pad_to[name])
        elif feature.variable_axes and not feature.traits.is_picture and feature.max_shape is not None:
            shapes[name] = feature.max_shape
    return shapes


def parse_pad_to(name: str, shape: Shape, asked: Any) -> tuple[int, ...]:
    """`asked` is one size for all variable axes, a size for each of them, or a whole shape."""
    sizes = list(asked) if isinstance(asked, Sequence) else [asked] * shape.count(None)
    if len(sizes) == len(shape):
        sizes = [size for size, fixed in zip(sizes, shape, strict=True) if fixed is None]
    are_sizes = all(hasattr(size, "__index__") and size >= 0 for size in sizes)
    if not sizes or len(sizes) != shape.count(None) or not are_sizes:
        raise UsageError(f"pad_to needs a size for each variable axis of {name!r}, whose shape is {shape_text(shape)}.")
    remaining = iter(sizes)
    return tuple(int(next(remaining)) if fixed is None else fixed for fixed in shape)


def leading_axes(asked: Any) -> tuple[int, ...]:
    """The axes that an entry of `pad_to` speaks of, for a value of which only `map` knows the shape."""
    return tuple(range(len(asked))) if isinstance(asked, Sequence) else _FIRST_AXIS


def find_tpu_dtypes(types: Mapping[str, ValueType]) -> dict[str, str]:
    """The dtype in which each value goes to a TPU, or an error for all that cannot go without loss."""
    widened, refusals = {}, []
    for name, value in types.items():
        dtype = dtypes.infeed_dtype(value.dtype)
        if dtype is None:
            refusals.append(f"Feature {name!r}: {dtypes.infeed_refusal(name, value.dtype)}.")
        else:
            widened[name] = dtype
    if refusals:
        raise UsageError("\n".join(refusals))
    return widened
