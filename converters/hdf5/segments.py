"""Cut the source into segments: runs of records that share one layout.

A segment is a file, one split of a file, or one group whose rows are joined to those of the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from shardwright.converters import own_splits
from shardwright.converters.hdf5 import files, siblings, split_views
from shardwright.converters.hdf5.attributes import KEY, PREFIX, ConstantField, attributes_of
from shardwright.converters.hdf5.choices import Choices, casts_of, closed_names
from shardwright.converters.hdf5.fields import Outline
from shardwright.converters.hdf5.files import File, OpenFile
from shardwright.converters.hdf5.layout import Layout, NoSampleAxis, Outlined, find_layout
from shardwright.converters.hdf5.matching import Ancestors, inherit, matching
from shardwright.converters.hdf5.variables import Finder
from shardwright.converters.source import Context
from shardwright.errors import DataError, UsageError, listing, option
from shardwright.errors import context as naming


@dataclass(frozen=True)
class Segment:
    """Some records of a file.

    Attributes:
        split: The split that its variables' names give it, if they were asked for one.
        constants: The attributes and the key that all its records get.
        outlines, attributes: All variables beside its own, and the names of attributes, for the guesses to go by.
    """

    file: File
    group: str
    split: str | None
    layout: Layout
    constants: tuple[ConstantField, ...]
    convention: str
    outlines: tuple[Outline, ...]
    attributes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def shown(self) -> str:
        if self.group:
            return f"{self.file.shown}, group {self.group}"
        return f"{self.file.shown}, {self.split}" if self.split else self.file.shown


class Segmenter:
    """Finds each segment's layout by itself and then, if they disagree, again by the model of the longest."""

    def __init__(self, sources: Sequence[File], choices: Choices, context: Context) -> None:
        self._sources, self._choices, self._context = sources, choices, context
        self._closed = closed_names(context)
        self._model: Layout | None = None

    def segments(self) -> list[Segment]:
        segments = self._all()
        if len({(each.layout.names, _turned_axis(each.layout)) for each in segments}) == 1:
            return segments
        # A short file can have as many samples as there are class names, or columns. The longest one settles it.
        self._require_same_datasets(segments)
        guide = longest(segments)
        if any(segment.layout.turn for segment in segments):  # Then lengths along different axes would be compared.
            guide = max(segments, key=lambda segment: segment.layout.main.count)
        self._model = guide.layout
        settled = []
        for first, second in zip(segments, self._all(), strict=True):
            left_out = [item for item in first.layout.left_out if item.name not in second.layout.sample_axes]
            layout = replace(second.layout, left_out=tuple(left_out), turn=self._model.turn)
            settled.append(guide if first is guide else replace(second, layout=layout))
        return settled

    def _all(self) -> list[Segment]:
        segments: list[Segment] = []
        for source in self._sources:
            with files.open_file(source, raw=self._choices.raw) as file, naming(source.shown), files.structure():
                if self._choices.per_group:
                    segments += self._of_groups(source, file)
                else:
                    segments += self._of_file(source, file)
        return segments

    def _of_file(self, source: File, file: OpenFile) -> Iterator[Segment]:
        outlined, split_features = self._outlined(source, file)
        outlines = tuple(outlined.outlines.values())
        views, warnings = self._views(source, outlined, split_features)
        named = {*self._choices.labels, *(self._choices.features or {}).values()}
        for split, view in views:
            layout = self._layout(file, view)
            constants = self._constants({}, attributes_of(file.root), layout)
            main = view.variables.named[layout.main_name].datasets()[0]
            names = map(files.name_text, (*file.root.attrs, *main.attrs))
            attributes = tuple(name for name in names if not named & {name, PREFIX + name})
            yield Segment(source, "", split, layout, constants, file.convention, outlines, attributes, warnings)

    def _outlined(self, source: File, file: OpenFile) -> tuple[Outlined, dict[str, str] | None]:
        """The chosen variables. If the user names them without their splits, all variables and those names."""
        finder = Finder(file, self._choices.raw, casts_of(self._context))
        features = self._datasets_chosen(file.root)
        if not features:
            return Outlined.of(file, finder.under(), False), None
        try:
            return Outlined.of(file, finder.chosen(features), True), None
        except UsageError:
            outlined = Outlined.of(file, finder.under(), False)
            if self._context.own_splits is None or not self._has_splits(source, outlined):
                raise
            return outlined, features

    def _views(
        self, source: File, outlined: Outlined, features: dict[str, str] | None
    ) -> tuple[Sequence[tuple[str | None, Outlined]], tuple[str, ...]]:
        """The variables of each segment with its split, and any warning."""
        are_wanted = self._context.own_splits
        if are_wanted is None:
            if not outlined.is_chosen and (twins := split_views.twins(outlined)):
                view, warning = split_views.largest_split_only(outlined, twins)
                return [(None, view)], (warning,)
        elif (are_wanted or not outlined.is_chosen) and self._has_splits(source, outlined):
            views = split_views.by_split(outlined, features)
            if views:
                return list(views.items()), ()
        return [(None, outlined)], ()

    def _has_splits(self, source: File, outlined: Outlined) -> bool:
        is_asked = bool(self._context.own_splits)
        if split_views.twins(outlined):
            return True
        return (is_asked or len(self._sources) > 1) and split_views.repeats_its_split(
            outlined, source.url, or_alone=is_asked
        )

    def _of_groups(self, source: File, file: OpenFile) -> Iterator[Segment]:
        finder = Finder(file, self._choices.raw, casts_of(self._context))
        pattern = self._choices.per_group or ""
        matches, ancestors = matching(file, pattern), Ancestors(file.root, pattern)
        beside = tuple(matches.left_out)
        for path in matches.paths:
            node = file.root[path]
            features = self._datasets_chosen(node)
            with naming(f"group {path}"):
                if isinstance(node, h5py.Dataset):
                    variables = finder.chosen(dict.fromkeys(features or ["data"], f"/{path}"))
                else:
                    variables = finder.chosen(features, path) if features else finder.under(path)
                variables.linked |= matches.linked
                outlined = Outlined.of(file, variables, bool(features))
                layout = self._layout(file, outlined)
            own, shared = ancestors.attributes(path)
            values = attributes_of(node)
            inherit(values, own)
            constants = (*self._constants(values, shared, layout), ConstantField.of(KEY, path, layout.length))
            layout, beside = replace(layout, left_out=layout.left_out + beside), ()
            yield Segment(source, path, None, layout, constants, file.convention, (), (), ())

    def _datasets_chosen(self, group: Any) -> dict[str, str]:
        """The user's features but for those that are attributes."""
        has_such_group = isinstance(group, h5py.Group) and PREFIX.rstrip("/") in group
        chosen = self._choices.features or {}
        return {name: path for name, path in chosen.items() if has_such_group or not path.startswith(PREFIX)}

    def _layout(self, file: OpenFile, outlined: Outlined) -> Layout:
        axis, model = self._choices.axis, self._model
        if axis is None and model is not None:
            axis = _turned_axis(model)
        try:
            if model is not None:
                outlined = self._like(model, file, outlined, axis)
            return find_layout(file, outlined, axis, self._closed)
        except NoSampleAxis as error:
            advice = per_file_advice(self._choices)
            family = siblings.heaviest_family(list(outlined.outlines.values()))
            if family and not self._choices.per_group:
                advice = f"{family.shown} are alike. Pass {family.options} to make each one record."
            raise DataError(f"{error}\n{advice}") from error

    def _like(self, model: Layout, file: OpenFile, outlined: Outlined, axis: int | None) -> Outlined:
        """The variables that the model reads, and of those that it lacks, the ones on the sample axis."""
        wanted = model.names
        if outlined.outlines.keys() - model.known:
            wanted |= find_layout(file, outlined, axis, self._closed).names - model.known
        return outlined.renamed({name: name for name in outlined.variables.named if name in wanted}, is_chosen=True)

    def _constants(self, taken: dict[str, Any], offered: dict[str, Any], layout: Layout) -> tuple[ConstantField, ...]:
        """The attributes that are `taken` unless features are chosen, and those `offered` that the user names."""
        available = offered | taken
        values = dict(taken)
        if self._choices.features:
            chosen = self._choices.features.items()
            values = {name: available[path] for name, path in chosen if path in available and name not in layout.names}
        for label in self._choices.labels:
            name = PREFIX + label.removeprefix(PREFIX)
            if name in available and label not in layout.known and label not in values:
                values[name] = available[name]
        plain = {name: value for name, value in values.items() if isinstance(value, str) or _is_numeric(value)}
        return tuple(ConstantField.of(name, value, layout.length) for name, value in plain.items())

    def _require_same_datasets(self, segments: Sequence[Segment]) -> None:
        """Splits may differ, as where the test set has no labels."""
        splits = splits_of(segments) if self._context.own_splits is not None else [None] * len(segments)
        by_split: dict[str | None, list[Segment]] = {}
        for split, segment in zip(splits, segments, strict=True):
            by_split.setdefault(split, []).append(segment)
        for members in by_split.values():
            guide = longest(members)
            for segment in members:
                own, model = segment.layout, guide.layout
                odd = (own.names - model.known) | (model.names - own.known)
                if odd:
                    advice = self._advice_on_odd_datasets(segments)
                    raise DataError(
                        f"{segment.shown} and {guide.shown} do not both have {listing(sorted(odd))}. {advice}"
                    )

    def _advice_on_odd_datasets(self, segments: Sequence[Segment]) -> str:
        if self._context.own_splits is None and len(set(filter(None, splits_of(segments)))) > 1:
            return f"They are named like splits. Pass {option('own_splits', True)} to read them so."
        common = [
            name for name in sorted(longest(segments).layout.names) if all(name in s.layout.known for s in segments)
        ]
        advice = per_file_advice(self._choices)
        return f"Take the common datasets with {option('features', common)}. {advice}" if common else advice


def splits_of(segments: Sequence[Segment]) -> list[str | None]:
    """What the names of the variables say or, failing that, the paths of the files and the groups."""
    of_paths = own_splits.splits_of_paths([path_of(segment) for segment in segments])
    return [segment.split or split for segment, split in zip(segments, of_paths, strict=True)]


def path_of(segment: Segment) -> str:
    return f"{segment.file.url}/{segment.group}".rstrip("/")


def per_file_advice(choices: Choices) -> str:
    if choices.per_group:
        return f"If each group is one record, leave out {option('axis')}."
    return f"If each file is one record, pass {option('per_file', True)}."


def longest(segments: Sequence[Segment]) -> Segment:
    return max(segments, key=lambda segment: segment.layout.length)


def _turned_axis(layout: Layout) -> int | None:
    return layout.turn.axis if layout.turn else None


def _is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "biufc"
