"""What is known of a record's values while transforms are planned: their types, and what they mean.

`Roles` starts with what the schema, the statistics and the Reader's `kinds` say, and each transform keeps it up to
date as it changes the record. The Reader's word changes what transforms do with an array, and never how it is parsed.
No step reads its roles as it runs, since later transforms have changed them by then.
"""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.errors import UsageError, unknown
from shardwright.format.statistics import Statistics, Summary
from shardwright.questions import Answer, OtherSource, Question
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, shape_text
from shardwright.schema.kinds import KINDS, Kind, Shape

SIGNAL_AXES, PLANE_AXES, VOLUME_AXES = 1, 2, 3
_KEYS = ("kind", "channels_first", "image")


@dataclass(frozen=True)
class ValueType:
    """The dtype and shape of one value of a record, with None for a size that varies. Text and bytes are "string".

    A user's TensorFlow function may lose sight even of the rank. Then `has_rank` is false, and the shape is empty.
    """

    dtype: str
    shape: Shape
    has_rank: bool = True

    @classmethod
    def of(cls, array: Array) -> "ValueType":
        return cls(dtype_name(array.dtype), array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.has_rank and None not in self.shape

    @property
    def variable_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape) if size is None)

    @property
    def is_integer(self) -> bool:
        return self.dtype in dtypes.INTEGERS

    @property
    def is_floating(self) -> bool:
        return self.dtype in dtypes.FLOATS

    @property
    def is_numeric(self) -> bool:
        return dtypes.family(self.dtype) in ("bool", "number")

    def within(self, bounds: Shape | None) -> Shape:
        """The shape, with the sizes of `bounds` where it varies."""
        if bounds is None or len(bounds) != self.rank:
            return self.shape
        return tuple(bound if size is None else size for size, bound in zip(self.shape, bounds, strict=True))

    def admits(self, shape: Shape) -> bool:
        """Whether a value of this type may have that shape."""
        return not self.has_rank or self.within(shape) == tuple(shape)


Types = dict[str, ValueType]


@functools.cache  # NumPy takes microseconds to spell a name.
def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSUT" else dtype.name


@dataclass(frozen=True)
class Meaning:
    """The traits of a kind, and where its channels are.

    Attributes:
        image: For boxes or points, the image in whose pixels they are, if the user has named it.
    """

    traits: Kind
    channels_first: bool = False
    image: str | None = None

    def lack(self, dtype: str, shape: Shape) -> str | None:
        """What an array lacks to mean this, if anything."""
        if self.traits.coordinates and dtype in dtypes.INTEGERS + dtypes.FLOATS:
            dtype = "float32"  # Transforms make that of coordinates, however they are stored.
        return self.traits.lack(dtype, shape, 1, self.channels_first)

    @property
    def is_image(self) -> bool:
        """Whether this is an image in any layout, and no mask."""
        return self.traits.spatial_axes == KINDS["image"].spatial_axes and not self.traits.holds_ids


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
    """Each dict is by the name of a value, and holds only what is known.

    Attributes:
        schema: That of the dataset.
        unread: Its features that were not parsed.
        masks: The arrays that the user says hold class ids, of however many spatial axes.
        layouts: Those that were declared, or that an earlier transform settled.
        smallest, largest: The bounds of a variable value's shape in the split.
        longest: The shape that a variable value is padded to, unless the user gives another.
        row_groups: For a list of boxes, the values that have a row for each box.
        box_formats: Of the boxes that are no longer in the stored one.
        rescaled: The values that the statistics no longer describe.
        altered: The values that a user's function has made or changed, which they may or may not describe.
        sized: The grids that a resize or a crop has changed. For one that the first of those made square, though it
            was not, the question that a crop then raises.
        statistics: Those of the split that is read.
        fits: The `Fits` of `fits.py`, if there is a dataset to fit on.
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
    statistics: Statistics = field(default_factory=dict)
    fits: Any = None

    @classmethod
    def of(
        cls,
        schema: Mapping[str, Feature],
        read: Collection[str],
        *,
        kinds: Mapping[str, Any],
        masks: Collection[str],
        statistics: Statistics,
        fits: Any,
    ) -> "Roles":
        """The roles in a record of which the features `read` have just been parsed."""
        meanings = find_meanings(schema, kinds)
        roles = cls(
            schema=schema,
            unread=frozenset(schema.keys() - read),
            meanings=meanings,
            masks=set(masks),
            row_groups=find_row_groups(schema, meanings, statistics),
            statistics=statistics,
            fits=fits,
        )
        for name, meaning in meanings.items():
            if meaning.traits.spatial_axes:
                roles.layouts[name] = Layout(meaning.traits.spatial_axes, meaning.channels_first)
        for name in read:
            feature, summary = schema[name], statistics.get(name, {})
            if "min_shape" in summary:
                roles.smallest[name] = tuple(summary["min_shape"])
                roles.largest[name] = tuple(summary["max_shape"])
            if feature.variable_axes and not feature.traits.is_picture and feature.max_shape is not None:
                roles.longest[name] = feature.max_shape
        return roles

    def stored_summary(self, name: str) -> Summary:
        """The statistics of an array that still holds the stored values."""
        return {} if name in self.altered | self.rescaled else self.statistics.get(name, {})

    def is_plain_array(self, name: str) -> bool:
        """Whether the user has said that transforms are to leave a value alone."""
        return name in self.meanings and self.meanings[name].traits == KINDS["array"]

    def reshape(self, name: str, change: Callable[[Shape], Shape]) -> None:
        """Follow a change to a value's shape in all its bounds."""
        for bounds in (self.smallest, self.largest, self.longest):
            if name in bounds:
                bounds[name] = change(bounds[name])

    def forget_changed(self, before: Types, after: Types, kept: Collection[str]) -> None:
        """Drop what may not hold after a user's function, which can change any value, size or axis but of `kept`."""
        self.altered |= after.keys() - kept
        self.smallest.clear()
        for name in before.keys() & after.keys():
            old, new = before[name], after[name]
            if new.shape == old.shape and new.has_rank == old.has_rank:
                continue
            layout = self.layouts.get(name)
            if layout and (layout.spatial_axes == PLANE_AXES or new.rank != old.rank):
                del self.layouts[name]
            if new.rank != old.rank:
                self.largest.pop(name, None)

    def mark_as_boxes(self, name: str) -> None:
        self.meanings[name] = Meaning(KINDS["boxes"])
        self.row_groups = find_row_groups(self.schema, self.meanings, self.statistics)

    def coordinates(self, types: Types) -> dict[str, str]:
        """The values that are boxes or points, each with "box" or "point"."""
        return {
            name: meaning.traits.coordinates
            for name, meaning in self.meanings.items()
            if meaning.traits.coordinates and name in types
        }


def answer_with_kind(meaning: str, name: str, kind: str, **more: Any) -> Answer:
    """The answer that tells the Reader what a feature is."""
    return Answer(meaning, {"kinds": {name: {"kind": kind, **more} if more else kind}})


def answer_with_code(meaning: str, code: str) -> Answer:
    """The answer that changes the list of transforms."""
    return Answer(meaning, source=OtherSource((), code))


def find_meanings(features: Mapping[str, Feature], kinds: Mapping[str, Any]) -> dict[str, Meaning]:
    """The meaning of each array of which more is known than its type, in the order of `features`."""
    if not isinstance(kinds, Mapping):
        raise UsageError(f"kinds is a dict such as {{'scan': 'volume'}}, not {kinds!r}.")
    given = {name: _parse_meaning(name, entry) for name, entry in kinds.items()}
    found = {}
    for name, feature in features.items():
        if name in given:
            if lack := given[name].lack(feature.dtype, feature.shape):
                type_text = feature.dtype + shape_text(feature.shape)
                raise UsageError(f"Feature {name!r} is {type_text}, and what kinds= calls it needs {lack}.")
            found[name] = given[name]
        elif feature.traits != Kind():
            found[name] = Meaning(feature.traits, feature.channels_first)
    return found | given


def _parse_meaning(name: str, given: Any) -> Meaning:
    """`given` is the name of a kind, or a dict with that and more."""
    entry = given if isinstance(given, Mapping) else {"kind": given}
    for key in entry:
        if key not in _KEYS:
            raise unknown(f"key in kinds[{name!r}]", key, _KEYS)
    kind = entry.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    return Meaning(KINDS[kind], bool(entry.get("channels_first")), entry.get("image"))


def prefix(name: str) -> str:
    """The "objects/" of "objects/box", and "" for a name that is under nothing."""
    return name[: name.rfind("/") + 1]


def find_row_groups(
    features: Mapping[str, Feature], meant: Mapping[str, Meaning], statistics: Statistics
) -> dict[str, list[str]]:
    """For each list of boxes from which a crop drops rows, the other features that have a row for each box.

    Boxes that are themselves rows of an earlier list, and a fixed number of them under no prefix, keep all their rows.
    """
    groups: dict[str, list[str]] = {}
    for name, feature in features.items():
        is_list = name in meant and meant[name].traits.coordinates == "box" and len(feature.shape) > 1
        if not is_list or any(name in group for group in groups.values()):
            continue
        if prefix(name) or feature.shape[0] is None:
            others = [other for other in features if other != name and _may_have_rows_of(name, other, meant)]
            groups[name] = [other for other in others if _has_rows_of(name, other, features, statistics)]
    return groups


def _is_under(boxes: str, other: str) -> bool:
    return bool(prefix(boxes)) and other.startswith(prefix(boxes))


def _may_have_rows_of(boxes: str, other: str, meant: Mapping[str, Meaning]) -> bool:
    meaning = meant.get(other)
    if meaning and meaning.traits.spatial_axes and not meaning.channels_first:  # Else it may be a mask for each box.
        return False
    if _is_under(boxes, other):
        return True
    has_own_boxes = any(one.traits.coordinates and prefix(name) == prefix(other) for name, one in meant.items())
    return meaning != Meaning(Kind()) and (prefix(other) == prefix(boxes) or not has_own_boxes)


def _has_rows_of(boxes: str, other: str, features: Mapping[str, Feature], statistics: Statistics) -> bool:
    feature = features[other]
    if not feature.shape:
        return False
    own, others = _row_counts(boxes, features[boxes], statistics), _row_counts(other, feature, statistics)
    if not _is_under(boxes, other):
        return own == others and feature.shape[0] is None
    if feature.optional:  # Its counts are those of only some records.
        return own[0] <= others[0] and others[1] <= own[1]
    return own == others or (features[boxes].optional and feature.shape[0] is None)


def _row_counts(name: str, feature: Feature, statistics: Statistics) -> tuple[float, float]:
    """Bounds on the size of the first axis."""
    summary = statistics.get(name, {})
    if feature.shape[0] is not None:
        return feature.shape[0], feature.shape[0]
    if "min_shape" in summary:
        return summary["min_shape"][0], summary["max_shape"][0]
    return 0, feature.max_shape[0] if feature.max_shape else math.inf
