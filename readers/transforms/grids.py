"""Which values of a record are grids (images, volumes, signals and their masks), and how their axes lie.

What the schema or the user says decides. The other values are judged by their shapes, from the most axes down, so that
each can be held against those already found: an array that *lines up* with a grid is one too. Only whether integers
are class ids may rest on a name. A grid that could as well be something else carries a question, which a transform
raises if it is about to change that grid.

An unmarked array of four axes is a volume with channels, unless there are images that it does not line up with. One of
three is a volume if it lines up with one, and an image if its channels are plain to see. One of two is an image if it
lines up with one, or if there is no other. One of one or two axes that is as long as a signal is a signal. It is a mask
if it holds bools; or integers with mask, seg or label in its name; or, beside an image, integers with no channel, or
with one channel of values below 32.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardwright.errors import UsageError, unknown
from shardwright.questions import Answer, Question
from shardwright.readers.transforms.roles import (
    PLANE_AXES,
    SIGNAL_AXES,
    VOLUME_AXES,
    Layout,
    Roles,
    Types,
    ValueType,
    answer_with_kind,
)
from shardwright.schema.feature import shape_text
from shardwright.schema.kinds import Shape
from shardwright.schema.resemblance import channel_axes, has_mask_name, has_plain_mask_name, looks_like_coordinates

_CHANNEL_COUNTS = (1, 2, 3, 4)  # An array may have two, as optical flow does, though no image file has.
_SMALLEST_SIDE = 8
_MOST_BANDS = 16  # Of a satellite's image.
_DARKEST_IMAGE = 32  # The greatest value of any picture reaches this.
KIND_NAMES = {SIGNAL_AXES: "signal", PLANE_AXES: "image", VOLUME_AXES: "volume"}


@dataclass(frozen=True)
class Grid:
    """`sides` are its spatial sizes: where one varies its largest in the split, and None if that is unknown."""

    layout: Layout
    sides: Shape
    holds_ids: bool
    question: Question | None


def find(
    types: Types, roles: Roles, features: Sequence[str] | None = None, *, to_move: bool = False
) -> dict[str, Grid]:
    """The grids of a record, or just `features`. With `to_move`, all that must move with them counts too."""
    search = _Search(types, roles, to_move, features or ())
    layouts = search.layouts
    for name in features or ():
        if name not in types:
            raise unknown("feature", name, types)
        if name not in layouts:
            layouts[name] = _own_layout(name, types[name])
    names = features or [name for name in types if name in layouts]
    return {
        name: Grid(layouts[name], search.sides(name), search.holds_ids(name), search.question(name)) for name in names
    }


def require_some(grids: Mapping[str, Grid], types: Types) -> None:
    if not grids:
        raise UsageError(
            f"No feature is an image, a volume or a signal, among {', '.join(types)}. Name some with the "
            "transform's features=[...], or say what they are with the Reader's kinds=, as in kinds={'x': 'signal'}."
        )


def _own_layout(name: str, value: ValueType) -> Layout:
    """The layout that a value's shape suggests."""
    rank = value.rank
    if not value.is_numeric or rank not in range(SIGNAL_AXES, VOLUME_AXES + 2):
        raise UsageError(
            f"Feature {name!r} has the shape {shape_text(value.shape)}, which is no image's, volume's or signal's."
        )
    if rank <= PLANE_AXES:
        return Layout(rank)
    ends = channel_axes((value.shape[0], None, value.shape[-1]), _CHANNEL_COUNTS)
    return Layout(rank - 1, ends[0] == 0 if len(ends) == 1 else None)


def is_multiple(one: Shape, other: Shape) -> bool:
    """Whether two sizes are equal, or one is the other times a whole number."""
    if len(one) != len(other) or not all((*one, *other)):
        return False
    small, large = sorted(([size or 0 for size in one], [size or 0 for size in other]))
    return [size * (large[0] // small[0]) for size in small] == large


class _Search:
    """Finds the `layouts` of a record's grids."""

    def __init__(self, types: Types, roles: Roles, to_move: bool, named: Sequence[str]) -> None:
        self._types = types
        self._roles = roles
        self._to_move = to_move
        self._named = named
        self._questions: dict[str, Question] = {}
        self.layouts: dict[str, Layout] = {}
        self._open: list[str] = []
        for name, value in types.items():
            if value.is_numeric and value.rank:
                self._take_declared(name, value)
        self._find_volumes()
        self._find_images()
        self._find_planes()
        self._find_signals()

    def sides(self, name: str) -> Shape:
        return self.layouts[name].sides(self._shape(name))

    def _shape(self, name: str) -> Shape:
        return self._types[name].within(self._roles.largest.get(name))

    def _found(self, *spatial_axes: int) -> list[Shape]:
        """The sides of the grids so far that have so many axes."""
        return [self.sides(name) for name, layout in self.layouts.items() if layout.spatial_axes in spatial_axes]

    def _open_with(self, rank: int) -> list[str]:
        return [name for name in self._open if name not in self.layouts and self._types[name].rank == rank]

    def _looks_like_coordinates(self, name: str) -> bool:
        value = self._types[name]
        is_said_to_be_grid = name in self._roles.masks or name in self._roles.meanings
        return not is_said_to_be_grid and bool(looks_like_coordinates(name, value.dtype, value.shape))

    def _take_declared(self, name: str, value: ValueType) -> None:
        layout, meaning = self._roles.layouts.get(name), self._roles.meanings.get(name)
        if layout and value.rank - layout.spatial_axes in (0, 1):
            self.layouts[name] = layout
        elif meaning is None or meaning.traits.spatial_axes:
            self._open.append(name)
            if value.rank == PLANE_AXES and (meaning or name in self._roles.masks) and not self._has_signal():
                self.layouts[name] = Layout(PLANE_AXES)
        elif name in self._roles.masks or meaning.traits.names_classes:  # Class names may be those of a mask.
            self._open.append(name)

    def _has_signal(self) -> bool:
        return any(layout.spatial_axes == SIGNAL_AXES for layout in self._roles.layouts.values())

    def _find_volumes(self) -> None:
        """An array of three axes is a volume only beside one that it lines up with."""
        bare = self._open_with(VOLUME_AXES)
        has_plane = any(_is_large(self._shape(name)) for name in self._open_with(PLANE_AXES))
        is_alone = not (bare or has_plane or self._found(PLANE_AXES))
        # [T, H, W, 3] beside [H, W, 3] is a video and a still, not T channels of a volume and that volume's mask.
        partners = [self._shape(name) for name in bare] + self._found(VOLUME_AXES)
        for name in self._open_with(VOLUME_AXES + 1):
            own, shape = _own_layout(name, self._types[name]), self._shape(name)
            options = [own] if own.channels_first is not None else [Layout(VOLUME_AXES), Layout(VOLUME_AXES, True)]
            fitting = [one for one in options if any(is_multiple(one.sides(shape), other) for other in partners)]
            if fitting or is_alone:
                self.layouts[name] = next(iter(fitting), own)
        for name in bare:
            if any(is_multiple(self._shape(name), sides) for sides in self._found(VOLUME_AXES)):
                self.layouts[name] = Layout(VOLUME_AXES)

    def _find_images(self) -> None:
        names = self._open_with(PLANE_AXES + 1)
        doubtful = [name for name in names if self._looks_like_coordinates(name)]
        unclear = []
        for name in names:
            layout = _own_layout(name, self._types[name])
            if name in doubtful:
                continue
            if layout.channels_first is None:
                unclear.append(name)
            else:
                self.layouts[name] = layout
        clear = self._found(PLANE_AXES)
        for name in unclear:
            self.layouts[name] = self._unclear_layout(name, clear)
        others = self._found(PLANE_AXES, VOLUME_AXES)
        for name in doubtful:
            layout = _own_layout(name, self._types[name])
            if not others or any(is_multiple(layout.sides(self._shape(name)), sides) for sides in others):
                self.layouts[name] = layout
        if self._to_move:  # Frames of a video, or a stack of masks with a channel, beside an image of their size.
            for name in self._open_with(VOLUME_AXES + 1):
                layout = _own_layout(name, self._types[name])
                if layout.sides(self._shape(name))[1:] in self._found(PLANE_AXES):
                    self.layouts[name] = layout

    def _unclear_layout(self, name: str, clear: Sequence[Shape]) -> Layout:
        """For an array of which either end, or neither, could be channels. `clear` are the sides of sure images."""
        shape = self._shape(name)
        if shape[:PLANE_AXES] not in clear and shape[1:] in clear and None not in shape[1:]:
            return Layout(PLANE_AXES, channels_first=True)
        lines_up = any(is_multiple(shape[:PLANE_AXES], sides) for sides in clear)
        is_declared = name in self._roles.meanings
        bands = shape[-1]
        has_bands = bands is not None and bands <= _MOST_BANDS and all(not side or side > bands for side in shape[:-1])
        if self._to_move and not (lines_up or is_declared or has_bands or bands in _CHANNEL_COUNTS):
            is_mask = self._is_named_mask(name) or name in self._roles.masks
            volume, image = ("volume_mask", "mask") if is_mask else ("volume", "image")
            answers = [answer_with_kind("it is a volume", name, volume)]
            if self._types[name].shape[-1] is not None:
                answers.append(answer_with_kind("its last axis holds channels", name, image))
            if self._types[name].shape[0] is not None:
                answers.append(answer_with_kind("its first axis holds channels", name, image, channels_first=True))
            self._questions[name] = Question(
                f"Feature {name!r} has the shape {shape_text(self._types[name].shape)}, which leaves its spatial "
                "axes open.",
                [*answers, answer_with_kind("it is to stay as it is", name, "array")],
            )
        return Layout(PLANE_AXES, None)

    def _find_planes(self) -> None:
        names, images = self._open_with(PLANE_AXES), self._found(PLANE_AXES)
        if not self.layouts:
            likely = [name for name in names if not self._looks_like_coordinates(name)]
            self.layouts |= dict.fromkeys(likely or names, Layout(PLANE_AXES))
            return
        for name in names:
            shape = self._shape(name)
            is_known = self._types[name].is_static or (self._to_move and None not in shape)
            if is_known and shape in images:
                self.layouts[name] = Layout(PLANE_AXES)
            elif self._to_move and self._may_belong_to_image(name, images):
                self.layouts[name] = Layout(PLANE_AXES)
                self._questions[name] = Question(
                    f"Feature {name!r} has the shape {shape_text(self._types[name].shape)}. That is not the "
                    "image's, and yet it may have to move with the image.",
                    [
                        answer_with_kind("it holds the image's class ids", name, "mask"),
                        answer_with_kind("it holds other values of the image, such as depths", name, "image"),
                        answer_with_kind("it is to stay as it is", name, "array"),
                    ],
                )

    def _may_belong_to_image(self, name: str, images: Sequence[Shape]) -> bool:
        shape = self._shape(name)
        if not images or not _is_large(shape) or name in self._named:
            return False
        return has_mask_name(name) or any(is_multiple(shape, sides) for sides in images)

    def _find_signals(self) -> None:
        lengths = [sides for sides in self._found(SIGNAL_AXES) if None not in sides]
        for name in self._open_with(SIGNAL_AXES) + self._open_with(SIGNAL_AXES + 1):
            shape = self._shape(name)
            if shape[:1] in lengths:
                self.layouts[name] = Layout(SIGNAL_AXES)
            elif shape[1:] in lengths:
                self.layouts[name] = Layout(SIGNAL_AXES, channels_first=True)

    def _is_named_mask(self, name: str) -> bool:
        return bool(self._types[name].is_integer and has_mask_name(name))

    def _is_said_to_hold_ids(self, name: str) -> bool | None:
        if name in self._roles.masks:
            return True
        meaning = self._roles.meanings.get(name)
        if meaning and (meaning.traits.spatial_axes or meaning.traits.holds_ids):
            return meaning.traits.holds_ids
        return True if self._types[name].dtype == "bool" else None

    def _has_channels(self, name: str) -> bool:
        return bool(self._types[name].rank > self.layouts[name].spatial_axes)

    def _is_sure_of_values(self, name: str) -> bool:
        """Whether a grid plainly is no mask."""
        said = self._is_said_to_hold_ids(name)
        if said is not None:
            return not said
        return self._has_channels(name) and not self._is_named_mask(name)

    def _has_few_values(self, name: str) -> bool:
        """Whether a grid is one plane of whole numbers that are too small for a picture."""
        value, summary = self._types[name], self._roles.stored_summary(name)
        axis = self.layouts[name].channel_axis(value.rank)
        is_one_plane = axis is None or value.shape[axis] == 1
        is_small = -1 <= summary.get("min", 0) <= summary.get("max", _DARKEST_IMAGE) < _DARKEST_IMAGE
        return bool(value.is_integer and is_one_plane and is_small)

    def _is_mask_by_content(self, name: str) -> bool:
        if not self._types[name].is_integer:
            return False
        if not self._has_channels(name) and any(map(self._is_sure_of_values, self.layouts)):
            return True
        return self._has_few_values(name) and not all(map(self._has_few_values, self.layouts))

    def holds_ids(self, name: str) -> bool:
        said = self._is_said_to_hold_ids(name)
        if said is not None:
            return said
        return self._is_mask_by_content(name) or self._is_named_mask(name)

    def question(self, name: str) -> Question | None:
        if name in self._questions:
            return self._questions[name]
        is_settled = self._is_said_to_hold_ids(name) is not None or self._is_mask_by_content(name)
        if is_settled or not self._is_named_mask(name) or has_plain_mask_name(name):
            return None
        if len(self.layouts) > 1 and not _has_colour(self._types[name], self.layouts[name]):
            return None
        return Question(
            f"Only its name suggests that {name!r} is a mask, whose values are never scaled or interpolated.",
            [
                Answer("it holds class ids", {"masks": [name]}),
                answer_with_kind("it does not", name, KIND_NAMES[self.layouts[name].spatial_axes]),
            ],
        )


def _is_large(shape: Shape) -> bool:
    return all(size is None or size >= _SMALLEST_SIDE for size in shape)


def _has_colour(value: ValueType, layout: Layout) -> bool:
    axis = layout.channel_axis(value.rank)
    return axis is not None and value.shape[axis] == len("RGB")
