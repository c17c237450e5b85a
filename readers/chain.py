"""A `Chain` is what follows from a `Preparation`: the steps of the transforms, and the types and paddings they leave.

For windows, the steps are those of a frame, and a `FrameStage` follows them. A `map` function may yet make or shorten
any value, so names and lengths are only checked once a read begins.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from shardwright.errors import UsageError, unknown
from shardwright.readers.cutting import Cutting
from shardwright.readers.outputs import companions, real_elements
from shardwright.readers.preparation import Padding, Preparation, batch_dtype, find_tpu_dtypes, parse_pad_to
from shardwright.readers.transforms.backend import Backend, Draws
from shardwright.readers.transforms.base import Operation, Record, Transform
from shardwright.readers.transforms.roles import Roles, Types, ValueType
from shardwright.schema.feature import LENGTH, PRESENT, SHAPE, shape_text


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
        self._fills = bool(preparation.pad_scalars(padded))

    @property
    def padded_axes(self) -> dict[str, tuple[int, ...]]:
        """Of each value that the cut makes, those of a frame."""
        sources = self.cutting.sources
        return {name: self.paddings[feature].axes for name, feature in sources.items() if feature in self.paddings}

    def fill_and_cut(self, values: Record, are_real: Any, xp: Backend, *, axis: int) -> Record:
        if self._fills:
            values = self._preparation.fill_padding(values, self._padded, self.paddings, xp)
        return self.cutting.cut(values, are_real, xp, axis=axis)


def plan_chain(preparation: Preparation) -> Chain:
    """The chain of the built-in transforms, up to the first function of the user's."""
    chain = Chain(preparation)
    for transform in preparation.transforms:
        if not isinstance(transform, Transform):
            break
        chain.add(transform)
    if preparation.cutting:
        chain.cut(preparation.cutting)
    return chain


def require_names(preparation: Preparation) -> None:
    """Fail unless the built-in transforms leave all that the Reader's arguments name."""
    chain = plan_chain(preparation)
    chain.require_names()
    preparation.outputs.used(chain.padded_types())


def require_batchable(preparation: Preparation) -> None:
    """Fail unless the built-in transforms, with no function after them, make static batches."""
    require_names(preparation)
    chain = plan_chain(preparation)
    if chain.takes_batches:
        preparation.require_room()
    types = preparation.outputs.used(chain.padded_types())
    preparation.require_static(types)
    if preparation.for_tpu:
        find_tpu_dtypes(types)


def check_early(preparation: Preparation) -> None:
    """Ask and refuse all that no function of the user's can settle."""
    roles = Chain(preparation).roles
    for transform in preparation.transforms:
        if isinstance(transform, Transform):
            transform.check_alone(roles)
    chain = plan_chain(preparation)
    if not preparation.needs_tensorflow:
        preparation.pad_scalars(chain.padded_types())
