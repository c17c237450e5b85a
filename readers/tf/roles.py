"""What the Reader knows of a record beyond its tensors, while the transforms are traced.

A transform sees bare tensors. `Roles` starts with what the schema, the statistics and the user say of them, and each
transform keeps that up to date as it changes a record. Nothing of it is in the graph.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright.format.statistics import Statistics, Summary
from shardwright.questions import Answer, OtherSource, Question
from shardwright.readers.fits import Fits
from shardwright.readers.meanings import Meaning, row_groups
from shardwright.readers.preparation import Preparation
from shardwright.readers.tf.parsing import File
from shardwright.schema.feature import Feature
from shardwright.schema.kinds import KINDS, Shape

SIGNAL_AXES, PLANE_AXES, VOLUME_AXES = 1, 2, 3


@dataclass(frozen=True)
class Layout:
    """How the axes of a grid lie. If it has one beyond its `spatial_axes`, that holds channels.

    `channels_first` is None where the shape leaves it open. Geometry then takes them to be last.
    """

    spatial_axes: int
    channels_first: bool | None = False

    def sides(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """The spatial part of a shape."""
        if self.channels_first:
            return tuple(shape[-self.spatial_axes :])
        return tuple(shape[: self.spatial_axes])

    def channel_axis(self, rank: int) -> int | None:
        if rank == self.spatial_axes:
            return None
        return 0 if self.channels_first else rank - 1


@dataclass
class Roles:
    """Each dict is by the name of a tensor, and holds only what is known.

    Attributes:
        schema: That of the dataset.
        unread: Its features that were not parsed.
        masks: The arrays that the user says hold class ids, of however many spatial axes.
        layouts: Those that were declared, or that an earlier transform settled.
        smallest, largest: The bounds of a variable tensor's shape in the split.
        longest: The shape that a variable tensor is padded to, unless the user gives another.
        row_groups: For a list of boxes, the tensors that have a row for each box.
        box_formats: Of the boxes that are no longer in the stored one.
        rescaled: The tensors that the statistics no longer describe.
        altered: The tensors that a user's function has made or changed, which they may or may not describe.
        sized: The grids that a resize or a crop has changed. For one that the first of those made square, though it
            was not, the question that a crop then raises.
        files: The image files that tensors are decoded from.
    """

    schema: Mapping[str, Feature] = field(default_factory=dict)
    unread: frozenset[str] = frozenset()
    meanings: dict[str, Meaning] = field(default_factory=dict)
    masks: set[str] = field(default_factory=set)
    layouts: dict[str, Layout] = field(default_factory=dict)
    smallest: dict[str, Shape] = field(default_factory=dict)
    largest: dict[str, Shape] = field(default_factory=dict)
    longest: dict[str, Shape] = field(default_factory=dict)
    row_groups: dict[str, list[str]] = field(default_factory=dict)
    box_formats: dict[str, str] = field(default_factory=dict)
    rescaled: set[str] = field(default_factory=set)
    altered: set[str] = field(default_factory=set)
    sized: dict[str, Question | None] = field(default_factory=dict)
    files: Mapping[str, File] = field(default_factory=dict)
    statistics: Statistics = field(default_factory=dict)
    fits: Fits | None = None

    @classmethod
    def of(cls, preparation: Preparation, files: Mapping[str, File]) -> "Roles":
        """The roles in a record that has just been parsed."""
        schema, meanings = {**preparation.schema, **preparation.features}, preparation.meanings
        roles = cls(
            schema=schema,
            unread=frozenset(schema.keys() - preparation.features.keys()),
            meanings=meanings,
            masks=set(preparation.masks),
            row_groups=row_groups(schema, meanings, preparation.statistics),
            files=files,
            statistics=preparation.statistics,
            fits=preparation.fits,
        )
        for name, meaning in meanings.items():
            if meaning.traits.spatial_axes:
                roles.layouts[name] = Layout(meaning.traits.spatial_axes, meaning.channels_first)
        for name, feature in preparation.features.items():
            summary = preparation.statistics.get(name, {})
            if "min_shape" in summary:
                roles.smallest[name] = tuple(summary["min_shape"])
                roles.largest[name] = tuple(summary["max_shape"])
            if feature.variable_axes and not feature.traits.is_picture and feature.max_shape is not None:
                roles.longest[name] = feature.max_shape
        return roles

    def stored_summary(self, name: str) -> Summary:
        """The statistics of a tensor whose values are still the stored ones."""
        return {} if name in self.altered | self.rescaled else self.statistics.get(name, {})

    def is_plain_array(self, name: str) -> bool:
        """Whether the user has said that transforms are to leave a tensor alone."""
        return name in self.meanings and self.meanings[name].traits == KINDS["array"]

    def reshape(self, name: str, change: Callable[[Shape], Shape]) -> None:
        """Follow a change to a tensor's shape in all its bounds."""
        for bounds in (self.smallest, self.largest, self.longest):
            if name in bounds:
                bounds[name] = change(bounds[name])

    def forget_changed(self, before: Mapping[str, Any], after: Mapping[str, Any], kept: Collection[str]) -> None:
        """Drop what may not hold after a user's function, which can change any value, size or axis but of `kept`."""
        self.altered |= after.keys() - kept
        self.smallest.clear()
        for name in before.keys() & after.keys():
            old, new = before[name].shape, after[name].shape
            if new == old:
                continue
            layout = self.layouts.get(name)
            if layout and (layout.spatial_axes == PLANE_AXES or new.rank != old.rank):
                del self.layouts[name]
            if new.rank != old.rank:
                self.largest.pop(name, None)

    def mark_as_boxes(self, name: str) -> None:
        self.meanings[name] = Meaning(KINDS["boxes"])
        self.row_groups = row_groups(self.schema, self.meanings, self.statistics)

    def coordinates(self, record: Mapping[str, Any]) -> dict[str, str]:
        """The tensors that are boxes or points, each with "box" or "point"."""
        return {
            name: meaning.traits.coordinates
            for name, meaning in self.meanings.items()
            if meaning.traits.coordinates and name in record
        }


def as_kind(meaning: str, name: str, kind: str, **more: Any) -> Answer:
    """The answer that tells the Reader what a feature is."""
    return Answer(meaning, {"kinds": {name: {"kind": kind, **more} if more else kind}})


def by_using(meaning: str, code: str) -> Answer:
    """The answer that changes the list of transforms."""
    return Answer(meaning, source=OtherSource((), code))


def bounded(tensor: Any, bounds: Shape | None) -> Shape:
    """A tensor's shape, with the sizes of `bounds` where it varies."""
    shape = tuple(tensor.shape)
    if bounds is None or len(bounds) != len(shape):
        return shape
    return tuple(bound if size is None else size for size, bound in zip(shape, bounds, strict=True))
