"""From the frames of a window to its values in a batch, for arrays and for tensors. Read `order/windows.py` first.

A feature is decoded once for each offset at which any value wants it. Until the *cut*, it keeps its stored name and
has one entry for each of those: along a first axis, or in a list while their sizes may differ. Its companions have that
axis too. The built-in transforms run before the cut, on a frame at a time and with the same draws for each, so they
never see that axis. The cut then gives each value of the window its name and its frames. Functions come after it.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from shardwright.errors import UsageError
from shardwright.readers.order.windows import Offsets, Stencil
from shardwright.readers.outputs import companions, names_in
from shardwright.readers.transforms.backend import Backend, Draws
from shardwright.readers.transforms.base import Operation, Record, Transform
from shardwright.readers.transforms.roles import Types, ValueType
from shardwright.schema.feature import PRESENT

ANCHOR = (0,)


def require_frame_transforms(stencil: Stencil, transforms: Sequence[Any]) -> None:
    """Fail unless all built-in transforms can run before the cut."""
    for one, following in pairwise(transforms):
        if isinstance(following, Transform) and not isinstance(one, Transform):
            raise UsageError(
                f"{following!r} works on each frame of a window, and your function before it on the whole window. "
                "Put the function last."
            )
    for transform in transforms:
        for name in names_in(transform.features) if isinstance(transform, Transform) else ():
            if name != stencil.stored_name(name):
                raise UsageError(
                    f"{transform!r} runs before windows are cut, so it takes the stored name, "
                    f"{stencil.stored_name(name)!r}, in place of {name!r}."
                )


@dataclass(frozen=True)
class Cutting:
    """The frames that are decoded for a stencil.

    Attributes:
        offsets: For each feature that is decoded by frames, theirs, ascending. Any other comes from the anchor.
        anchored: Those of these features that also come as the anchor has them.
    """

    stencil: Stencil
    offsets: Mapping[str, Offsets]
    anchored: Sequence[str]

    @classmethod
    def of(cls, stencil: Stencil, plain: Collection[str], together: Collection[Collection[str]]) -> "Cutting":
        """`plain` are the features that are wanted of the anchor. Those that go `together` get the same frames."""
        wanted: dict[str, set[int]] = {}
        for feature, offsets in stencil.values.values():
            wanted.setdefault(feature, set()).update(offsets)
        for group in together:
            if wanted.keys() & set(group):
                shared = {offset for name in group for offset in (*wanted.get(name, ()), *ANCHOR * (name in plain))}
                wanted |= dict.fromkeys(group, shared)
        anchored = [name for name in wanted if name in plain]
        frames = {name: tuple(sorted({*own, *ANCHOR * (name in plain)})) for name, own in wanted.items()}
        return cls(stencil, frames, anchored)

    def keep(self, features: Collection[str]) -> "Cutting":
        """The same for only some stored features."""
        stencil = self.stencil.keep([name for name, feature in self.sources.items() if feature in features])
        offsets = {name: own for name, own in self.offsets.items() if name in features}
        return Cutting(stencil, offsets, [name for name in self.anchored if name in features])

    def group(self, features: Collection[str]) -> dict[Offsets | None, list[str]]:
        """The features by their offsets. None stands for the anchor, with no axis of frames."""
        groups: dict[Offsets | None, list[str]] = {}
        for name in features:
            groups.setdefault(self.offsets.get(name), []).append(name)
        return groups

    def run(self, step: Operation, record: Record, xp: Backend, draws: Draws) -> Record:
        """A window after a step. A feature that lacks a frame which another has lends the step its nearest."""
        changed = step.types
        if step.is_elementwise and all(changed[name].is_static for name in changed if name in self.offsets):
            joined = {name: xp.stack(record[name]) for name in changed if isinstance(record[name], list)}
            return step.run(record | joined, xp, draws)
        wanted = {offset for name in changed for offset in self.offsets.get(name, ANCHOR)}
        frames = {offset: step.run(self._frame(record, offset), xp, draws) for offset in sorted(wanted)}
        return record | {
            name: [frames[offset][name] for offset in self.offsets[name]] if name in self.offsets else frames[0][name]
            for name in changed
        }

    def stack(self, record: Record, paddings: Mapping[str, Any], pad: Callable[..., Record], xp: Backend) -> Record:
        """A window without lists. `pad(name, frame, padding)` gives a frame in its padding, and its companion."""
        stacked = dict(record)
        for name in self.offsets:
            if isinstance(record.get(name), list):
                frames = [pad(name, one, paddings[name]) if name in paddings else {name: one} for one in record[name]]
                stacked |= {key: xp.stack([frame[key] for frame in frames]) for key in frames[0]}
        return stacked

    def cut(self, values: Record, are_real: Any, xp: Backend, *, axis: int) -> Record:
        """`axis` is that of the frames: 0 in a window, 1 in a batch. `are_real` has the stencil's offsets along it."""
        cut = self._without_frames(values)
        for name, feature, places in self._picks:
            for key, stored in zip((name, *companions(name)), (feature, *companions(feature)), strict=True):
                if stored in values:
                    is_whole = places == list(range(len(self.offsets[feature])))
                    cut[key] = values[stored] if is_whole else xp.take(values[stored], places, axis)
        for name, (_, offsets) in self.stencil.values.items() if self.stencil.pads else ():
            is_real = xp.take(are_real, list(map(self.stencil.offsets.index, offsets)), axis)
            cut[name + PRESENT] = cut[name + PRESENT] & is_real if name + PRESENT in cut else is_real
        return cut

    def cut_types(self, types: Types, padded: Types) -> Types:
        """What `cut` makes of one record's `types`. Frames have their `padded` ones by then."""
        cut = self._without_frames(types)
        for name, feature, places in self._picks:
            count = (len(places),) if isinstance(places, list) else ()
            for key, stored in zip((name, *companions(name)), (feature, *companions(feature)), strict=True):
                if stored in padded:
                    cut[key] = ValueType(padded[stored].dtype, (*count, *padded[stored].shape))
            if count and self.stencil.pads:
                cut[name + PRESENT] = ValueType("bool", count)
        return cut

    @functools.cached_property
    def sources(self) -> dict[str, str]:
        """For each value that the cut makes, its stored feature."""
        return {name: feature for name, feature, _ in self._picks}

    @functools.cached_property
    def _picks(self) -> list[tuple[str, str, int | list[int]]]:
        """Each value that the cut makes, its feature, and which of that feature's frames it takes."""
        picks: list[tuple[str, str, int | list[int]]] = []
        for name, (feature, offsets) in self.stencil.values.items():
            picks.append((name, feature, list(map(self.offsets[feature].index, offsets))))
        return picks + [(name, name, self.offsets[name].index(0)) for name in self.anchored]

    @functools.cached_property
    def framed(self) -> set[str]:
        """The names that have frames before the cut."""
        return {key for name in self.offsets for key in (name, *companions(name))}

    def _without_frames(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self.framed}

    def _frame(self, record: Record, offset: int) -> Record:
        frame = dict(record)
        for name, offsets in self.offsets.items():
            distances = [abs(own - offset) for own in offsets]
            place = distances.index(min(distances))
            frame |= {key: record[key][place] for key in (name, name + PRESENT) if key in record}
        return frame
