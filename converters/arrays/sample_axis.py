"""Sources whose records are the entries of a sample axis: plan them by their headers, then read them by position.

The source is cut into *runs* of records that are read alike: a file, one split of a file, or one group whose rows are
joined to those of the others. The largest settles the layout, and all others are held to that. A task reads its runs a
block at a time, and a row that cannot be read costs no other row.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, block_bytes
from shardwright.blocks.inference import Observation
from shardwright.converters.arrays import contents, name_hints, netcdf
from shardwright.converters.arrays.anndata import CategoryField
from shardwright.converters.arrays.bundles import Bundle, Inventory, open_bundle, open_tree, stem_of
from shardwright.converters.arrays.contents import Attributes, VariableFinder, View, data_size
from shardwright.converters.arrays.layout import AxisLayout, LayoutChooser, align
from shardwright.converters.arrays.name_hints import has_word
from shardwright.converters.arrays.request import ArrayRequest, closed_names, is_among, wanted_dtypes
from shardwright.converters.arrays.tree import ArrayFile, BadRows, Spans, Tree, UnitsAndAxes, Unreadable, WalkFindings
from shardwright.converters.arrays.variables import (
    KEY,
    OPAQUE,
    ArrayField,
    ArrayVariable,
    ConstantField,
    Field,
    HoldsReferences,
    Reader,
    ReadScope,
    Variable,
)
from shardwright.converters.class_labels import ATTRIBUTES
from shardwright.converters.observations import scan
from shardwright.converters.options import SKIP
from shardwright.converters.source import Context, LeftOut, Rows, Survey, scan_spans, within
from shardwright.converters.splits import assign_splits, find_splits, sort_splits
from shardwright.errors import DataError, counted, listing, option, size_text, unknown
from shardwright.errors import context as naming
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.tasks import unwatched_between

_CANDIDATES = 64  # How many files, and how many of one file's views, are looked through for the largest.
_PEERS = 4  # How many files show whether the shapes vary.
_COUNTLESS = 1 << 36  # So many unwritten rows are left to the limit on shards, which needs no answer.
_SLAB_BYTES = 96 << 20
_FEATURE_OVERHEAD = 12  # The bytes that a feature takes in a record, beyond its name and its values.
_GROWTH = 4


@dataclass(frozen=True)
class Run:
    """The records at the positions from `start` to `stop`, which are the rows of `fields` from `first` on."""

    shown: str
    start: int
    stop: int
    first: int
    fields: tuple[Field, ...]


@dataclass
class RowPlan:
    """What a pass over the headers gives."""

    record: str = ""
    runs: list[Run] = field(default_factory=list)
    features: dict[str, Feature] = field(default_factory=dict)
    splits: tuple[list[str], Array] | None = None
    findings: WalkFindings = field(default_factory=WalkFindings)


@dataclass(frozen=True)
class _Origin:
    """Where a run comes from, and the split that its own file gives it."""

    file: str
    group: str
    split: str | None


class RowPlanner:
    """Opens files, so it runs in a task."""

    def __init__(self, inventory: Inventory, request: ArrayRequest, context: Context) -> None:
        self._inventory, self._request, self._context = inventory, request, context
        self._closed, self._plan = closed_names(context), RowPlan()
        self._origins: list[_Origin] = []
        self._known: dict[str, frozenset[str]] = {}
        self._if_unlike: list[Answer] = []  # For files whose rows turn out to differ.
        self._sniffed: set[str] = set()

    def plan(self) -> RowPlan | ArrayRequest:
        """Ananother request, where the records turn out to be whole files or groups."""
        bundles, plan = self._inventory.bundles, self._plan
        largest = max(bundles[:_CANDIDATES], key=lambda each: sum(_size(file.url) for file in each.files))
        peers = []
        for bundle in bundles[:_PEERS]:
            if bundle is not largest and not self._request.per_group:
                with open_bundle(bundle) as trees:
                    peers.append(self._largest_view(trees).outlines)
        with open_bundle(largest) as trees:
            view, file_names = self._largest_view(trees), [bundle.name for bundle in bundles]
            chooser = LayoutChooser(view, _show_view(largest, view), file_names, peers, self._request, self._context)
            model = chooser.choose()
            if isinstance(model, ArrayRequest):
                return model
            main, axis = view.outlines[model.main], model.axes[model.main]
            is_open = self._request.axis is None and self._request.per_file is None and not self._context.declared
            has_labels = any(name_hints.is_label(name) and view.outlines[name].is_vector for name in model.axes)
            if is_open and len(bundles) > 1 and not has_labels:
                self._if_unlike = chooser.whole_answers()
            if len(bundles) == 1 and not self._request.per_group and view.split is None:
                plan.splits = self._find_indexed_splits(view, model)

        for bundle in bundles:
            with open_bundle(bundle) as trees:
                for view in self._views(trees, plan.findings):
                    with naming(f"group {view.group}") if view.group else nullcontext():
                        self._add(bundle, view, model, chooser.place)
        self._settle_splits()
        self._settle_keys()
        plan.runs = _unify_classes(plan.runs)
        plan.features = self._common_features()
        place = largest.shown if len(bundles) == 1 else counted(len(bundles), "file")
        if self._request.per_group:
            place = f"each group {self._request.per_group} of {place}"
        along = f"along axis {axis} " if len(main.shape) > 1 else ""
        plan.record = f"an entry {along}of {model.main or main.path} in {place}"
        return plan

    def _largest_view(self, trees: Sequence[Tree]) -> View:
        views = itertools.islice(self._views(trees, WalkFindings()), _CANDIDATES)
        return max(views, key=lambda view: (len(view.outlines), view.largest.count if view.largest else 0))

    def _views(self, trees: Sequence[Tree], findings: WalkFindings) -> Iterator[View]:
        request, tree = self._request, trees[0]
        own = WalkFindings()
        finder = VariableFinder(trees, request.raw, wanted_dtypes(self._context), own)
        has_such_group = tree.find(ATTRIBUTES.rstrip("/")) is not None
        features = {
            name: path
            for name, path in (request.features or {}).items()
            if (has_such_group or not path.startswith(ATTRIBUTES))
            and not (path == KEY and tree.find(KEY) is None)
            and path not in request.constants.get(tree.file.url, ())
        }
        self._describe_axis = cache(netcdf.describe_axis)
        self._attributes = Attributes(tree, request.per_group, request.features, request.label)
        if request.per_group:
            paths, beside = contents.match_groups(tree, request.per_group, own)
            findings.leave_out(*[] if request.features else beside)
            splits: Sequence[str | None] = contents.find_listed_splits(tree, paths) or [""] * len(paths)
            for path, split in zip(paths, splits, strict=True):
                with naming(f"group {path}"):
                    view = self._keep_convertible(contents.group_view(finder, features, path), own)
                own.left_out.clear()
                yield replace(view, split=split or None)
        else:
            views = contents.file_views(finder, features, self._context.declared, isinstance(request.places, Mapping))
            yield from (self._keep_convertible(view, own) for view in views)
            own.left_out.clear()
        findings.add(own)

    def _keep_convertible(self, view: View, met: WalkFindings) -> View:
        """Without the variables whose types cannot be stored, and those that a given schema has no place for."""
        view.left_out += met.left_out.values()
        for name, outline in list(view.outlines.items()):
            try:
                if outline.shape and outline.dtype not in (*dtypes.INTEGERS, *dtypes.FLOATS):
                    view.variables[name].field(name, outline.usual_axis)
            except Unreadable as error:
                view.give_up(name, str(error), 0 if isinstance(error, HoldsReferences) else outline.size)
                continue
            if not (self._closed is None or outline.is_plain or view.is_chosen or is_among(name, self._closed)):
                view.give_up(name, "the schema has no such feature", 0)
        return view

    def _add(self, bundle: Bundle, view: View, model: AxisLayout, place: str) -> None:
        plan, findings = self._plan, self._plan.findings
        if model.main not in view.outlines or not view.outlines[model.main].shape:
            reason = next((f" ({item.reason})" for item in view.left_out if item.name == model.main), "")
            raise DataError(f"it has no rows of {model.main}{reason}, which {place} has. {self._whole_advice()}")
        layout = align(view, model.axis, model.main)
        fields: list[Field] = []
        spans: Spans = [(0, layout.length)]
        record_bytes = 0
        for name, outline in view.outlines.items():
            if name in layout.reasons and (name in model.axes or view.is_chosen):
                raise self._refuse_unlike(f"{name} does not fit {model.main}: {layout.reasons[name]}.", bundle.shown)
            # A short file can have as many samples as there are class names, or columns.
            reason = layout.reasons.get(name, "") or model.reasons.get(name, "")
            is_turned = not reason and model.axis is None and layout.axes[name] != outline.usual_axis
            if reason or (is_turned and not is_among(name, self._closed or [name])):
                findings.leave_out(LeftOut(name, reason or "the schema has no such feature", data_size(outline)))
                continue
            variable, axis = view.variables[name], layout.axes[name]
            fields.append(own := variable.field(name, axis))
            self._note(
                variable, own, outline.dimensions[:axis] + outline.dimensions[axis + 1 :], _show_view(bundle, view)
            )
            _require_small(record_bytes := record_bytes + own.record_bytes)
            if (variable.tree.writes_all_chunks or name == model.main) and not variable.is_whole(findings):
                spans = self._keep_written(name, variable, axis, spans, layout.length)
        findings.leave_out(*view.left_out)
        self._known[_show_view(bundle, view)] = frozenset(each.name for each in fields)

        fields += self._constants(bundle, view, layout, {each.name for each in fields})
        fields += self._episodes(bundle, view, layout)
        for first, stop in spans:
            start = plan.runs[-1].stop if plan.runs else 0
            plan.runs.append(Run(_show_view(bundle, view), start, start + stop - first, first, tuple(fields)))
            self._origins.append(_Origin(bundle.key, view.group, view.split))

    def _constants(self, bundle: Bundle, view: View, layout: AxisLayout, taken: set[str]) -> Iterator[Field]:
        """The attributes, and what the file's folders tell."""
        values = self._attributes.of(view.group, by_default=bool(view.group))
        self._plan.findings.offered.update(self._attributes.offered)
        for name, value in (values | dict(self._request.constants.get(bundle.files[0].url, {}))).items():
            is_label_already = name.removeprefix(ATTRIBUTES) in taken & set(self._request.label) and not view.group
            is_plain = isinstance(value, str) or np.asarray(value).dtype.kind in "biufc"
            if is_plain and name not in taken and not is_label_already:
                yield _make_constant(name, bundle.files[0], layout.length, (value,))

    def _note(self, variable: Variable, own: Field, dimensions: Sequence[str | None], place: str) -> None:
        findings, tree = self._plan.findings, variable.tree
        if isinstance(variable, ArrayVariable) and isinstance(own, ArrayField):
            variable.note(own.leaves, findings)
            if not self._request.raw and own.length and own.name not in self._sniffed:
                self._sniffed.add(own.name)
                findings.images |= own.image_leaves(tree, self._context.declared)
        if feature := own.features().get(own.name):
            axes = tuple(self._describe_axis(tree, dimension) for dimension in dimensions)
            is_told = any(axes) and len(axes) == len(feature.shape)
            findings.note_meaning(own.name, UnitsAndAxes(feature.units, axes if is_told else None), place)

    def _keep_written(self, name: str, variable: Variable, axis: int, spans: Spans, length: int) -> Spans:
        """The rows to read of `spans`, given that parts of a variable were never written."""
        findings, written = self._plan.findings, variable.written_spans(axis)
        has_blank_rows = written is not None and written != [(0, length)]
        if has_blank_rows and length < _COUNTLESS:
            findings.blank.add(name)
            if not written:
                findings.hollow.add(name)
        elif written is not None and variable.tree.writes_all_chunks:
            findings.unwritten.add(name)
        if written is None or not has_blank_rows or self._request.unwritten != SKIP:
            return spans
        written = [(start, _written_end(variable, axis, start, stop, length)) for start, stop in written]
        overlaps = ((max(a, c), min(b, d)) for a, b in spans for c, d in written)
        return [(start, stop) for start, stop in overlaps if start < stop]

    def _episodes(self, bundle: Bundle, view: View, layout: AxisLayout) -> list[Field]:
        """Stores of robots' steps often keep all episodes in one array, with the row at which each ends."""
        name = next((name for name in layout.reasons if name.rpartition("/")[2] == "episode_ends"), None)
        if name is None or "episode" in view.outlines or not is_among("episode", self._closed or ["episode"]):
            return []
        outline = view.outlines[name]
        if len(outline.shape) != 1 or outline.dtype not in dtypes.INTEGERS or not 0 < outline.count <= layout.length:
            return []
        ends = view.variables[name].arrays()[0][()].tolist()
        if ends[-1] != layout.length or ends != sorted(ends):
            return []
        keys = tuple(f"{bundle.key}/{view.group}/{number}".replace("//", "/") for number in range(len(ends)))
        self._context.decisions.take(f"Took the episodes that {name} marks, and named them in `episode`.")
        return [
            replace(_make_constant("episode", bundle.files[0], layout.length, keys), stops=tuple(ends), groups=True)
        ]

    def _find_indexed_splits(self, view: View, layout: AxisLayout) -> tuple[list[str], Array] | None:
        """Vectors such as train_idx and test_idx, or train_mask and test_mask, that list each row once."""
        lists: dict[str, Array] = {}
        for name, outline in view.outlines.items():
            is_list = outline.is_vector and outline.is_plain and 0 < outline.count <= layout.length
            if is_list and name != layout.main and (found := name_hints.split_of(outline.path)):
                values = np.ravel(view.variables[name].arrays()[0][()])
                if values.dtype.kind in "biuf":
                    is_mask = len(values) == layout.length and np.isin(values, (0, 1)).all()
                    lists[found.split] = np.flatnonzero(values) if is_mask else values
        if len(lists) < 2:
            return None
        splits = sort_splits(lists)
        rows = np.concatenate([lists[split] for split in splits])
        order = np.argsort(rows)
        if any(np.array_equal(rows[order], np.arange(layout.length) + first) for first in (0, 1)):
            return splits, assign_splits(splits, [len(lists[split]) for split in splits])[1][order]
        lost = [name for name in layout.reasons if name_hints.split_of(name)]
        if lost and self._context.own_splits is not False and np.isin(rows, np.arange(layout.length + 1)).all():
            text = f"{listing(lost)} list rows by split, but not each row once. Mend the lists to keep the splits."
            self._context.decisions.ask(text, Answer("all rows may be pooled", {"own_splits": False}))
        return None

    def _settle_splits(self) -> None:
        """What a file says of its own parts comes first, then the paths of groups, then those of files."""
        plan, origins = self._plan, self._origins
        splits = [origin.split for origin in origins]
        groups, files = [each.group for each in origins], [each.file for each in origins]
        for paths, root in ((groups, ""), (files, self._inventory.root)):
            if not all(splits) and all(paths) and (found := find_splits(paths, self._context, root)):
                splits = [own or named for own, named in zip(splits, found.splits, strict=True)]
        if any(splits) and not all(splits):
            raise DataError(f"{plan.runs[splits.index(None)].shown} is in no split, unlike the rest. Convert it apart.")
        if any(splits) and (plan.splits is None or len(plan.runs) > 1):
            plan.splits = assign_splits(list(map(str, splits)), [run.stop - run.start for run in plan.runs])
        elif plan.splits is not None:
            rows = [np.arange(run.first, run.first + run.stop - run.start) for run in plan.runs]
            plan.splits = (plan.splits[0], plan.splits[1][np.concatenate([np.zeros(0, int), *rows])])
        # Splits may differ in their variables, as where the test set has no labels.
        firsts: dict[str | None, str] = {}
        for run, split in zip(plan.runs, splits, strict=True):
            first = firsts.setdefault(split, run.shown)
            if odd := sorted(self._known[first] ^ self._known[run.shown]):
                common = sorted(frozenset.intersection(*self._known.values()))
                raise DataError(
                    f"{run.shown} and {first} do not both have {listing(odd)}. "
                    f"Take the common datasets with {option('features', common)}. {self._whole_advice()}"
                )

    def _settle_keys(self) -> None:
        """Each row of a group has the group's path as its key, and a row of a file has the file's on request."""
        request, plan, declared = self._request, self._plan, self._context.declared.get(KEY)
        if not request.per_group and not self._rows_need_their_file():
            return
        keys = [origin.group or origin.file for origin in self._origins]
        classes = set(declared.classes or ()) if declared else set()
        is_class = KEY in request.label or bool(classes)
        groups = declared.groups if declared else not is_class and not has_word("".join(keys[:1]), name_hints.STRETCHES)
        if groups and request.per_group and len(set(keys)) < len(set(self._origins)):  # Two files have a demo_0.
            keys = [f"{origin.file}/{origin.group}" for origin in self._origins]
        if is_class and not classes.issuperset(keys):
            keys = [found.rest if (found := name_hints.split_of(key)) else key for key in keys]  # train/cat is a cat.
            keys = keys if request.per_group else list(map(stem_of, keys))
        for number, (run, key) in enumerate(zip(plan.runs, keys, strict=True)):
            own = replace(_make_constant(KEY, run.fields[0].file, run.fields[0].length, (key,)), groups=groups)
            plan.runs[number] = replace(run, fields=(*run.fields, own))

    def _rows_need_their_file(self) -> bool:
        if any(KEY in known for known in self._known.values()):
            return False
        if KEY in (*self._request.label, *(self._request.features or {}).values(), *self._context.declared):
            return True
        stems = [stem_of(bundle.name) for bundle in self._inventory.bundles]
        are_episodes = all(has_word(stem, name_hints.EPISODES) and any(map(str.isdigit, stem)) for stem in stems)
        return are_episodes and len(stems) > 1 and self._closed is None

    def _refuse_unlike(self, text: str, place: str = "") -> Exception:
        """The error for rows that cannot be joined. Unless labels show that they are rows, it is a question."""
        if self._if_unlike:
            return self._context.decisions.stop(f"{place}: {text}" if place else text, *self._if_unlike)
        return DataError(f"{text} {self._whole_advice()}")

    def _whole_advice(self) -> str:
        if self._request.per_group:
            return f"If each group is one record, leave out {option('axis')}."
        return f"If each file is one record, pass {option('per_file', True)}."

    def _common_features(self) -> dict[str, Feature]:
        """As the headers tell them."""
        runs = self._plan.runs
        firsts: dict[str, tuple[Feature, Run]] = {}
        observations: dict[str, Observation] = {}
        for run in runs:
            own = [pair for each in run.fields for pair in each.features().items()]
            if twice := [name for name, count in Counter(name for name, _ in own).items() if count > 1]:
                raise DataError(
                    f"{run.shown}: two values would be named {twice[0]}. Rename one with {option('features')}."
                )
            for name, feature in own:
                first, first_run = firsts.setdefault(name, (feature, run))
                is_alike = dtypes.family(first.dtype) == dtypes.family(feature.dtype)
                if not is_alike or (feature.shape, feature.classes) != (first.shape, first.classes):
                    other = " with other classes" if feature.describe() == first.describe() else ""
                    text = (
                        f"{run.shown}: feature {name!r}: expected {first.describe()} as in {first_run.shown}, "
                        f"found {feature.describe()}{other}."
                    )
                    raise self._refuse_unlike(text) if first.shape != feature.shape else DataError(text)
                observation = Observation(run.stop - run.start, feature.dtype)
                observations[name] = observations[name].merge(observation) if name in observations else observation
        features = {}
        for name, observation in observations.items():
            merged = observation.feature(runs[-1].stop)
            features[name] = firsts[name][0].retyped(dtype=merged.dtype, optional=merged.optional)
        for name, path in (self._request.features or {}).items():
            if path.startswith(ATTRIBUTES) and not is_among(name, features):
                raise unknown("attribute", path, self._plan.findings.offered)
        return features


def _size(url: str) -> int:
    return storage.size(url) if storage.is_file(url) else 0


def _show_view(bundle: Bundle, view: View) -> str:
    if view.group:
        return f"{bundle.shown}, group {view.group}"
    return f"{bundle.shown}, {view.split}" if view.split else bundle.shown


def _make_constant(name: str, file: ArrayFile, length: int, values: tuple[Any, ...]) -> ConstantField:
    return ConstantField(name, file, name, length, np.asarray(values[0]).nbytes, values)


def _require_small(record_bytes: int) -> None:
    if record_bytes > limits.RECORD_BYTES:
        raise DataError(
            f"a record would take {size_text(record_bytes)}, over the limit of {size_text(limits.RECORD_BYTES)}. "
            f"Choose another axis, or other datasets with {option('features')}."
        )


def _written_end(variable: Variable, axis: int, start: int, stop: int, length: int) -> int:
    """A writer that stopped inside a chunk leaves rows there like the unwritten one at `stop`."""
    (array,), own = variable.arrays(), variable.field("", axis)
    if stop == length or not array.chunks or not isinstance(own, ArrayField) or array.dtype.hasobject:
        return stop
    first = max(start, stop - array.chunks[own.axis])
    rows = np.moveaxis(variable.tree.slab(array, own.axis, first, stop + 1), own.axis, 0)
    while stop > first and rows[stop - 1 - first].tobytes() == rows[-1].tobytes():
        stop -= 1
    return stop


def map_fields(runs: Sequence[Run], change: Callable[[Field], Field]) -> list[Run]:
    return [replace(run, fields=tuple(map(change, run.fields))) for run in runs]


def _unify_classes(runs: Sequence[Run]) -> list[Run]:
    """Each AnnData file numbers its categories by itself, so the same code can be two classes."""
    classes: dict[str, dict[str, None]] = {}
    for each in (each for run in runs for each in run.fields if isinstance(each, CategoryField)):
        classes.setdefault(each.name, {}).update(dict.fromkeys(each.categories))
    common = {name: tuple(own) for name, own in classes.items()}
    return map_fields(
        runs, lambda each: replace(each, classes=common[each.name]) if isinstance(each, CategoryField) else each
    )


def _transpose(task: tuple[Field, str]) -> Field:
    matrix, url = task
    with open_tree(matrix.file) as tree, naming(matrix.file.shown):
        return matrix.transpose(tree, url)


def survey_rows(plan: RowPlan, request: ArrayRequest, context: Context) -> Survey:
    """Completes what the headers told by what only the values show. The caller adds the stamp and the findings."""
    findings, features, count = plan.findings, dict(plan.features), plan.runs[-1].stop if plan.runs else 0
    runs = map_fields(
        plan.runs, lambda each: each.with_images(findings.images) if isinstance(each, ArrayField) else each
    )
    across = [each for run in runs for each in run.fields if each.needs_transposing]
    if tasks := [(each, storage.join(context.scratch, f"transposed-{n}.h5")) for n, each in enumerate(across)]:
        copies = dict(zip(map(id, across), context.map("Transposing", _transpose, tasks), strict=True))
        runs = map_fields(runs, lambda each: copies.get(id(each), each))

    sizes: dict[str, float] = {
        name: feature.fixed_size * dtypes.numpy_dtype(feature.dtype).itemsize * count
        for name, feature in features.items()
    }
    recipes: Mapping[str, Any] = {}
    images = sorted({*findings.images, *request.pictures})
    unsure = {each.name for run in runs for each in run.fields if each.needs_scan}
    if (unsure or images) and count:
        observed = scan(
            context, partial(RowsPart.of, runs), scan_spans(count), only=sorted({*unsure, *images}), images=images
        )
        runs = map_fields(runs, lambda each: each.settled(observed.features))
        for name, observation in observed.features.items():
            if name not in features:  # The entries of a MATLAB cell or struct array.
                from shardwright.converters.arrays import matlab

                observed.features[name] = matlab.keep_observed_axes(observation, matlab.used_axes(observation))
        scanned, recipes = observed.infer(request.images, context)
        arrays = (each for run in runs for each in run.fields if isinstance(each, ArrayField))
        leaves = {leaf.name: leaf for each in arrays for leaf in each.leaves}
        for name, feature in scanned.items():
            told, leaf = features.get(name), leaves.get(name)
            features[name] = feature
            if told is None or feature.is_image:
                continue
            if told.dtype == "bytes":
                is_text = name not in observed.binary and not (leaf and leaf.form == OPAQUE)
                features[name] = told.retyped(dtype="text" if is_text else "bytes", optional=feature.optional)
            elif told.variable_axes or (told.classes and feature.dtype in dtypes.INTEGERS):
                features[name] = told.retyped(optional=feature.optional)
            elif leaf and leaf.packing and (feature.dtype, feature.optional) != (told.dtype, told.optional):
                findings.unpacked.add(name)  # netCDF's default fill was met.
        sizes |= observed.sizes
    part = partial(RowsPart.of, runs)
    return Survey(
        features, count, sum(sizes.values()), part, str, recipes=recipes, splits=plan.splits, record=plan.record
    )


@dataclass(frozen=True)
class RowsPart:
    rows: Rows
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, runs: Sequence[Run], rows: Rows) -> "RowsPart":
        first = bisect.bisect_right(runs, rows.start, key=lambda run: run.stop)
        last = bisect.bisect_left(runs, rows.stop, key=lambda run: run.start)
        return cls(rows, tuple(runs[first:last]))

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        # The runs of one file, such as its episodes, share one opening of it.
        for files, runs in itertools.groupby(self.runs, lambda run: {each.file for each in run.fields}):
            with ExitStack() as stack:
                trees = {file: stack.enter_context(open_tree(file)) for file in files}
                for run in runs:
                    fields = [each for each in run.fields if only is None or any(map(each.gives, only))]
                    shift = run.start - run.first
                    rows = within(positions, run.start, run.stop) - shift
                    with naming(run.shown):
                        yield from unwatched_between(_RunReader(trees, fields, shift).blocks(rows))

    def origin(self, position: int) -> str:
        run = next(run for run in self.runs if position < run.stop)
        return f"{run.shown}, record {position - run.start + run.first}"


class _RunReader:
    """A row's position is `shift` more than its number."""

    def __init__(self, trees: Mapping[ArrayFile, Tree], fields: Sequence[Field], shift: int) -> None:
        self._trees, self._fields, self._shift = trees, fields, shift
        self._record_bytes = max(1, sum(each.record_bytes for each in fields))

    def blocks(self, rows: Array) -> Iterator[Block]:
        readers = self._make_readers(rows) if len(rows) else []
        overhead = sum(len(name) + _FEATURE_OVERHEAD for each in self._fields for name in each.features())
        most = max(1, block_bytes(len(self._fields)) // (self._record_bytes + overhead))
        # The size of variable-length values is unknown until some are read, so such blocks start small.
        varies = any(each.varies_in_size for each in self._fields)
        step = 1 if varies else most
        while len(rows):
            some, rows = rows[:step], rows[step:]
            block = self._read_block(readers, some)
            if block.rejects:
                yield from self._salvage(some)
                continue
            yield block
            if varies:
                size = sum(column.values.nbytes for column in block.columns.values())
                step = max(1, min(most, _GROWTH * step, BLOCK_BYTES * len(some) // max(1, size)))

    def _make_readers(self, rows: Array) -> list[Reader]:
        """The fields share the memory for slabs by their sizes, and none gets very little."""
        readers = []
        for each in self._fields:
            budget = max(_SLAB_BYTES * each.record_bytes // self._record_bytes, _SLAB_BYTES // 8 // len(self._fields))
            readers.append(each.reader(ReadScope(self._trees[each.file], int(rows[-1]) + 1, budget)))
        return readers

    def _read_block(self, readers: Sequence[Reader], rows: Array) -> Block:
        """All the rows or, if any cannot be read, just a reject of the first."""
        columns: dict[str, Column] = {}
        for each, read in zip(self._fields, readers, strict=True):
            try:
                with naming(each.path):
                    columns.update(read(rows))
            except OSError as error:
                storage.raise_if_disk_failed(error, each.file.shown)
                return self._reject(rows, f"{each.path} cannot be read ({error})")
            except BadRows as error:
                return self._reject(rows, str(error))
        return Block(rows + self._shift, columns)

    def _reject(self, rows: Array, reason: str) -> Block:
        return Block(rows[:0], {}, (Reject(int(rows[0]) + self._shift, reason),))

    def _salvage(self, rows: Array) -> Iterator[Block]:
        """Halve the rows until the bad ones stand alone. New readers read no further than they must."""
        block = self._read_block(self._make_readers(rows), rows)
        if block.rejects and len(rows) > 1:
            for half in np.array_split(rows, 2):
                yield from self._salvage(half)
        else:
            yield block
