"""What becomes of each record: which features are parsed, and how they are transformed, padded and widened for a TPU.

A `Preparation` is a Reader's arguments, checked against the schema and the statistics. It is plain data, and pickles.
A `Chain` is what follows from it: the steps of the transforms, and the types and paddings that they leave. Neither
needs TensorFlow or a record. `batches/batcher.py` does the work in NumPy, and `tf/preparing.py` in the graph.
For windows, the chain's steps are those of a frame, and a `FrameStage` follows them.

A `map` function may yet make or shorten any value, so names and lengths are only checked once a read begins.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from shardwright.codec.batches import BatchDecoder
from shardwright.errors import UsageError, unknown
from shardwright.format import hashing
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics
from shardwright.questions import Answer, ask
from shardwright.readers.cutting import Cutting, require_frame_transforms
from shardwright.readers.order.mix import TimeScales
from shardwright.readers.order.windows import Stencil
from shardwright.readers.outputs import Outputs, companions, names_in, pad_scalar, real_elements
from shardwright.readers.transforms.backend import Backend, Draws
from shardwright.readers.transforms.base import Operation, Record, Transform
from shardwright.readers.transforms.fits import Fits
from shardwright.readers.transforms.roles import Meaning, Roles, Types, ValueType, find_meanings, find_row_groups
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
        """From a Reader's arguments, which are checked."""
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
        preparation = cls(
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
        preparation._check_early()
        return preparation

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

    def plan(self) -> "Chain":
        """The chain of the built-in transforms, up to the first function of the user's."""
        chain = Chain(self)
        for transform in self.transforms:
            if not isinstance(transform, Transform):
                break
            chain.add(transform)
        if self.cutting:
            chain.cut(self.cutting)
        return chain

    def require_names(self) -> None:
        """Fail unless the built-in transforms leave all that the Reader's arguments name."""
        chain = self.plan()
        chain.require_names()
        self.outputs.used(chain.padded_types())

    def require_batchable(self) -> None:
        """Fail unless the built-in transforms, with no function after them, make static batches."""
        self.require_names()
        chain = self.plan()
        if chain.takes_batches:
            self.require_room()
        types = self.outputs.used(chain.padded_types())
        self._require_static(types)
        if self.for_tpu:
            _find_tpu_dtypes(types)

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
        for name, scalar in self._pad_scalars(types).items():
            self._require_static({name: types[name]})
            is_real = real_elements(values, name, paddings[name].axes if name in paddings else _FIRST_AXIS)
            if is_real is not None:
                filled[name] = xp.fill(values[name], is_real, scalar)
        return filled

    def finish(self, values: Record, types: Types, paddings: Mapping[str, Padding], xp: Backend) -> Record:
        """Of such values, those that reach the batch: filled, checked to be static, and widened for a TPU."""
        values = self.outputs.used(self.fill_padding(values, types, paddings, xp))
        types = {name: types[name] for name in values}
        self._require_static(types)
        if not self.for_tpu:
            return values
        return {name: xp.cast(values[name], dtype) for name, dtype in _find_tpu_dtypes(types).items()}

    def _check_early(self) -> None:
        """Ask and refuse all that no function of the user's can settle."""
        roles = Chain(self).roles
        for transform in self.transforms:
            if isinstance(transform, Transform):
                transform.check_alone(roles)
        chain = self.plan()
        if not self.needs_tensorflow:
            self._pad_scalars(chain.padded_types())

    def _pad_scalars(self, types: Mapping[str, ValueType]) -> dict[str, Any]:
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

    def _require_static(self, types: Mapping[str, ValueType]) -> None:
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


class Chain:
    """The transforms of a preparation, planned one by one.

    Attributes:
        steps: Those of the built-in transforms so far.
        types: Those of a record after them, before it is padded.
        frames: For windows, how they are cut after the steps.
    """

    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation
        self.steps: list[Operation] = []
        self.types: Types = {}
        self.frames: FrameStage | None = None
        for name, feature in preparation.features.items():
            if feature.optional:
                self.types[name + PRESENT] = ValueType("bool", ())
            self.types[name] = ValueType(batch_dtype(feature), feature.shape)
        self.roles = Roles.of(
            {**preparation.schema, **preparation.features},
            preparation.features,
            kinds=preparation.kinds,
            masks=preparation.masks,
            statistics=preparation.statistics,
            fits=preparation.fits,
        )
        self._seen = {*self.roles.schema, *self.types}
        self._unasked = {name for boxes in preparation.unasked for name in (boxes, *companions(boxes))}

    def add(self, transform: Transform) -> Operation:
        self.steps.append(transform.plan(self.types, self.roles))
        self.replace_types(self.types | self.steps[-1].types)
        return self.steps[-1]

    def cut(self, cutting: Cutting) -> None:
        """End the steps, which are for frames. From here on the types are those of a window."""
        padded = self.padded_types()
        self.frames = FrameStage(
            cutting,
            replace(self._preparation, cutting=None),
            types=self.types,
            padded={name: value for name, value in padded.items() if name in cutting.framed},
            paddings={name: padding for name, padding in self.paddings().items() if name in cutting.offsets},
        )
        self.replace_types(cutting.cut_types(self.drop_unasked(self.types), padded))

    def run_on_window(
        self, window: Record, position: Any, are_real: Any, pad: "Pad", xp: Backend, draws: Sequence[Draws]
    ) -> Record:
        """The frames of one window after the steps, each with its `draws`, and after the cut."""
        frames, scales = self.frames, self._preparation.time_scales
        assert frames is not None
        window = dict(window)
        for name in scales.factors.keys() & window.keys():
            is_list = isinstance(window[name], list)
            parts = [
                scales.applied({name: part}, position, xp)[name]
                for part in (window[name] if is_list else [window[name]])
            ]
            window[name] = parts if is_list else parts[0]
        for step, own in zip(self.steps, draws, strict=True):
            window = frames.cutting.run(step, window, xp, own)
        stacked = frames.cutting.stack(self.drop_unasked(window), frames.paddings, pad, xp)
        return frames.fill_and_cut(stacked, are_real, xp, axis=0)

    def replace_types(self, types: Types) -> None:
        self.types = types
        self._seen.update(types)

    def drop_unasked(self, record: Mapping[str, Any]) -> Record:
        return {name: value for name, value in record.items() if name not in self._unasked}

    def require_names(self, made: Collection[str] = ()) -> None:
        """Fail unless the Reader's options name only values that there have been, or that `map` has `made`."""
        preparation = self._preparation
        for name in (*preparation.pad_to, *preparation.pad_values, *preparation.kinds):
            if name not in self._seen and name not in made:
                raise unknown("feature", name, sorted({*self._seen, *made}))

    def paddings(self) -> dict[str, Padding]:
        """For each value that varies in size by now, and of which a longest is known."""
        found = {name: self._padding(name, value) for name, value in self.drop_unasked(self.types).items()}
        return {name: padding for name, padding in found.items() if padding}

    def padded_axes(self) -> dict[str, tuple[int, ...]]:
        """Those of each padded value. In a window, they are a frame's."""
        axes = {name: padding.axes for name, padding in self.paddings().items()}
        return axes | (self.frames.padded_axes if self.frames else {})

    def padded_types(self) -> Types:
        """What a record holds once it is padded."""
        types = self.drop_unasked(self.types)
        for name, padding in self.paddings().items():
            types[name] = ValueType(types[name].dtype, padding.shape)
            for companion, size in padding.companion(name, np.array(padding.shape)).items():
                types[companion] = ValueType("int64", size.shape)
        return types

    @property
    def takes_batches(self) -> bool:
        """Whether records can be padded as they are parsed, and transformed a batch at a time. That is much faster."""
        features, padded = self._preparation.features, self._preparation.padded_shapes
        changed = [name for step in self.steps for name in step.types]
        if self._preparation.needs_tensorflow or not all(step.is_elementwise for step in self.steps):
            return False
        return all(name in padded or (name in features and not features[name].variable_axes) for name in changed)

    @property
    def croppable_files(self) -> list[str]:
        """The images that the first step crops, which it can do as it decodes them."""
        features = self._preparation.features
        windowed = self.steps[0].windowed if self.steps else ()
        return [name for name in windowed if features[name].encoding == "image" and not features[name].optional]

    def split_steps(self) -> tuple[list[Operation], list[Operation]]:
        """The steps that need each record by itself, and the last ones, which may wait until records are stacked."""
        count = len(self.steps)
        while count and self._can_wait(self.steps[count - 1]):
            count -= 1
        return self.steps[:count], self.steps[count:]

    def _can_wait(self, step: Operation) -> bool:
        is_stacked = all(value.is_static and name not in self._unasked for name, value in step.types.items())
        return step.is_elementwise and is_stacked

    def run_on_batch(self, batch: Record, xp: Backend) -> Record:
        """A padded batch after the steps, just as if each record had been padded after them."""
        types = self.frames.types if self.frames else self.types
        for step in self.steps:
            batch = step.run_on_batch(batch, xp)
        for name in self._preparation.padded_shapes.keys() & {name for step in self.steps for name in step.types}:
            sized = {other: batch[other] for other in (name, name + LENGTH, name + SHAPE) if other in batch}
            is_inside = real_elements(sized, name, types[name].variable_axes)
            batch[name] = xp.fill(batch[name], is_inside, b"" if types[name].dtype == "string" else 0)
        return batch

    def _padding(self, name: str, value: ValueType) -> Padding | None:
        if value.is_static:
            return None
        preparation, axes = self._preparation, value.variable_axes
        stored = preparation.padded_shapes.get(name)
        if stored is not None and value.admits(stored):
            # A function may lose sight of a fixed size, and that must not change the companion.
            axes = ValueType("", preparation.features[name].shape).variable_axes
            if name in preparation.pad_to or not value.has_rank:
                return Padding(axes, stored)
        if not value.has_rank:
            return None
        if name in preparation.pad_to:
            return Padding(axes, parse_pad_to(name, value.shape, preparation.pad_to[name]))
        shape = value.within(self.roles.longest.get(name))
        return None if None in shape else Padding(axes, cast(tuple[int, ...], shape))


Pad = Callable[[str, Any, Padding], Record]  # One value in its padding, and its companion.


class FrameStage:
    """The end of a chain's work on frames: each is padded and filled as a record would be, and then windows are cut.

    Attributes:
        types, paddings: Those of a frame after the steps.
    """

    def __init__(
        self, cutting: Cutting, preparation: Preparation, *, types: Types, padded: Types, paddings: dict[str, Padding]
    ) -> None:
        self.cutting, self.types, self.paddings = cutting, types, paddings
        self._preparation, self._padded = preparation, padded
        for name, value in padded.items():
            if not value.is_static:
                raise UsageError(
                    f"The frames of {name!r} have the shape {shape_text(value.shape)}, and windows need a static one. "
                    f"Resize or crop them with sw.transforms, or pass pad_to={{{name!r}: N}}."
                )
        self._fills = bool(preparation._pad_scalars(padded))

    @property
    def padded_axes(self) -> dict[str, tuple[int, ...]]:
        """Of each value that the cut makes, those of a frame."""
        sources = self.cutting.sources
        return {name: self.paddings[feature].axes for name, feature in sources.items() if feature in self.paddings}

    def fill_and_cut(self, values: Record, are_real: Any, xp: Backend, *, axis: int) -> Record:
        if self._fills:
            values = self._preparation.fill_padding(values, self._padded, self.paddings, xp)
        return self.cutting.cut(values, are_real, xp, axis=axis)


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


def _find_tpu_dtypes(types: Mapping[str, ValueType]) -> dict[str, str]:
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
