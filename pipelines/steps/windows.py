"""`windows`: records that each hold some consecutive records of a series.

A *series* is the records with one value of `by`, in the source's order; several may be interleaved. A series is cut
into *runs* at each bad record and wherever the split changes or time steps back,
 and the windows slide along each run.

Each new record stands for one position of the source: a window for that of its last record, and a reject for its own.
They are numbered in that order, so a worker reads the source once, and holds only the records of unfinished windows.

Reading windows on a worker. `windows` tells how they are numbered.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.checks import empty_values
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, ranges, same_shapes
from shardwright.converters import step_specs
from shardwright.converters.source import Context, Overlap, Part, PartTask, Rows, Survey, digest
from shardwright.converters.splits import NO_GROUPS
from shardwright.converters.surveys import derived, split_changes
from shardwright.errors import DataError, UsageError, counted, listing, size_text
from shardwright.pipelines.steps.reading import (
    NO_KEY,
    BlockKeys,
    Checked,
    Keys,
    decoded,
    holding,
    pass_tasks,
    presence,
    require_key,
    spread,
    value_bytes,
    with_rejects,
)
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

PRESENT = "_present"
_INDEX_BYTES = 8


@dataclass(frozen=True)
class Windowing:
    """`features` are those of the source. A sample has no neighbours, so each of its records fills a whole window."""

    features: Mapping[str, Feature]
    size: int
    by: Sequence[str]
    is_sample: bool

    @property
    def reach(self) -> int:
        """How many different records a window holds."""
        return 1 if self.is_sample else self.size

    def columns(self, held: Block, members: Array) -> dict[str, Column]:
        """`members` has a row for each window, with the rows of `held` that make it."""
        columns = {}
        for name, column in held.columns.items():
            if name in self.by:
                columns[name] = column.take(members[:, -1])
                continue
            feature = self.features[name]
            taken = column.take(members.reshape(-1))
            shape = (self.size, *(size or 0 for size in feature.shape))
            columns[name] = Column(_without_gaps(taken, feature), same_shapes(len(members), shape))
            if feature.optional:
                columns[name + PRESENT] = Column.dense(presence(taken).reshape(members.shape))
        return columns


def _without_gaps(column: Column, feature: Feature) -> Any:
    if column.present is None or column.present.all():
        return column.values
    values = column.values if len(column.shapes) else empty_values(feature.dtype)
    filler = np.nan if feature.dtype in dtypes.FLOATS + dtypes.COMPLEX else 0
    return spread(values, np.repeat(column.present, feature.fixed_size), filler)


@dataclass(frozen=True)
class WindowPart:
    """Some windows and rejects.

    Attributes:
        lasts, origins: The source's position for each of `rows`, and a part that knows where those are.
        needed, records: The positions that the windows hold, and the part that reads them; None if all are rejects.
        packed_series: The series of each needed position, compressed.
    """

    windowing: Windowing
    rows: Rows
    lasts: Rows
    origins: Part
    reasons: Mapping[int, str]
    needed: Rows | None = None
    records: Part | None = None
    packed_series: bytes = b""

    def origin(self, position: int) -> str:
        last = int(self.lasts.positions()[np.searchsorted(self.rows.positions(), position)])
        origin = self.origins.origin(last)
        return origin if position in self.reasons else f"the window that ends at {origin}"

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        return with_rejects(self._windows(only), self.reasons)

    def _windows(self, only: Sequence[str] | None) -> Iterator[Block]:
        if self.needed is None or self.records is None:
            return
        features, size, reach = self.windowing.features, self.windowing.size, self.windowing.reach
        names = [name for name in features if only is None or name in only or name + PRESENT in only]
        is_window = ~np.isin(self.rows.positions(), list(self.reasons))
        positions, lasts = self.rows.positions()[is_window], self.lasts.positions()[is_window]

        # With the needed records put series after series, a window is those just before its end.
        needed = self.needed.positions()
        order = np.argsort(np.frombuffer(zlib.decompress(self.packed_series), np.int32), kind="stable")
        by_series, places = needed[order], np.argsort(order)
        ends = places[np.searchsorted(needed, lasts)]
        back = np.minimum(np.arange(size)[::-1], reach - 1)
        sorted_ends = np.sort(ends)
        until = by_series[sorted_ends[np.searchsorted(sorted_ends, places + reach) - 1]]

        at_once = max(1, BLOCK_BYTES // (size * sum((value_bytes(features[name]) for name in names), _INDEX_BYTES)))
        start = 0
        for held in holding(self.records, names, needed, until):
            stop = int(np.searchsorted(lasts, held.positions[-1], side="right"))
            for first in range(start, stop, at_once):
                some = slice(first, min(stop, first + at_once))
                members = np.searchsorted(held.positions, by_series[ends[some, None] - back])
                yield Block(positions[some], self.windowing.columns(held, members))
            start = stop


@dataclass(frozen=True)
class _SeriesResult:
    keys: dict[str, list[BlockKeys]]
    checked: Checked


def _read_series(task: PartTask, by: Mapping[str, Feature]) -> _SeriesResult:
    result = _SeriesResult({name: [] for name in by}, Checked())
    for block in task.part.blocks():
        result.checked.add(block)
        for name, feature in by.items():
            result.keys[name].append(BlockKeys.of(block, name, feature))
    if result.checked.reasons and by:  # A record that is bad in another feature may still tell its series.
        for block in task.part.blocks(list(by)):
            bad = block.take(np.flatnonzero(np.isin(block.positions, result.checked.positions())))
            for name, feature in by.items():
                result.keys[name].append(BlockKeys.of(bad, name, feature))
    return result


def _series(survey: Survey, by: Sequence[str], context: Context) -> tuple[Array, Checked]:
    """The number of each record's series, or NO_KEY, and the bad records."""
    work = partial(_read_series, by={name: survey.features[name] for name in by})
    results = context.map("Finding windows", work, pass_tasks(survey))
    checked = Checked.merged(result.checked for result in results)
    series, has_none = np.zeros(survey.count, np.int32), np.zeros(survey.count, bool)
    for index, name in enumerate(by):
        keys = Keys.merged([block for result in results for block in result.keys[name]], survey.count)
        for position in np.flatnonzero(keys.codes == NO_KEY).tolist():
            checked.reasons.setdefault(position, f"feature {name!r} has no value, so the record is in no series")
        has_none |= keys.codes == NO_KEY
        series = _within(keys.codes, series) if index else keys.codes
    series[has_none] = NO_KEY
    checked.admit(survey, context)
    return series, checked


def _within(series: Array, outer: Array) -> Array:
    """Series that are also told apart by the numbers `outer`."""
    pairs = outer.astype(np.int64) * (int(series.max()) + 2) + series
    return np.where(series == NO_KEY, NO_KEY, np.unique(pairs, return_inverse=True)[1]).astype(np.int32)


@dataclass(frozen=True)
class _Runs:
    """`order` has the positions, series after series. Each run is the `sizes[i]` of them from `starts[i]`."""

    order: Array
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, survey: Survey, series: Array, bad: Array, breaks: Array | None) -> "_Runs":
        order = np.argsort(series, kind="stable")
        is_bad = np.zeros(survey.count, bool)
        is_bad[bad] = True
        is_bad = is_bad[order]
        is_cut = (np.diff(series[order]) != 0) | is_bad[1:] | is_bad[:-1] | split_changes(survey, order)
        if breaks is not None:
            is_cut |= breaks[order[1:]]
        strays = np.flatnonzero(series == NO_KEY)
        if len(strays):  # Such a record may be missing from any series, so it cuts them all.
            is_cut |= np.diff(np.searchsorted(strays, order)) != 0
        starts = np.append(0, np.flatnonzero(is_cut) + 1)
        sizes = np.diff(starts, append=survey.count)
        return cls(order, starts[~is_bad[starts]], sizes[~is_bad[starts]])

    def ends(self, size: int, step: int) -> Array:
        """The place in `order` of each window's last record, ascending."""
        counts = np.maximum(0, (self.sizes - size) // step + 1)
        ends: Array = ranges(np.zeros_like(counts), counts)
        ends *= step
        ends += np.repeat(self.starts + size - 1, counts)
        return ends


def _first_new(ends: Array, size: int) -> Array:
    """For windows that end at ascending places, the first place of each that the one before does not cover."""
    firsts: Array = np.maximum(ends - size + 1, np.append(0, ends[:-1] + 1))
    return firsts


def _new_records(runs: _Runs, ends: Array, bad: Array) -> tuple[Array, Array]:
    """The position that each new record stands for, and the place in `order` where it ends, or -1 for a bad one."""
    places = np.full(len(runs.order), -1)  # By position.
    places[runs.order[ends]] = ends
    is_new = places >= 0
    is_new[bad] = True
    places = places[is_new]
    return np.flatnonzero(is_new), places


def with_windows(survey: Survey, step: step_specs.Windows, context: Context) -> Survey:
    assert context.stepping is not None
    splitting, described = context.stepping.splitting, step.describe()
    if is_one_series := step.by == (NO_GROUPS,) and NO_GROUPS not in survey.features:
        step = replace(step, by=())
    elif splitting:
        step = replace(step, by=splitting.find_series_features(survey, step.by, step.size))
    for name in step.by:
        require_key(name, survey.features, "to make windows by")
    source = decoded(survey)
    features = _features(source.features, step)
    series, checked = _series(source, step.by, context)
    overlap, breaks = Overlap(step.overlap, step.by), None
    if splitting and not is_one_series:
        if source.groups is not None:  # A function may have dropped their feature.
            series = _within(series, np.unique(source.groups, return_inverse=True)[1])
        breaks = splitting.find_time_breaks(survey, series)
    if splitting:
        divided = splitting.divide_early(survey, series, overlap)
        source = replace(source, splits=divided.splits, is_divided=divided.is_divided, stamp=divided.stamp)
    runs = _Runs.of(source, series, checked.positions(), breaks)
    windowing = Windowing(source.features, step.size, step.by, is_sample=survey.scale != 1)
    notes, scale = [*survey.notes, *checked.notes(), *_gap_notes(source.features, step)], survey.scale
    if windowing.is_sample:
        ends = runs.ends(1, 1)
        scale = max(1, (len(ends) * scale - len(runs.starts) * (step.size - 1)) / step.step) / len(ends)
    else:
        ends = runs.ends(step.size, step.step)
        _require_windows(source, runs, ends, step, context)
        notes += _coverage_notes(runs, ends, step)
    sources, places = _new_records(runs, ends, checked.positions())
    order = runs.order

    def part(rows: Rows) -> WindowPart:
        positions = rows.positions()
        own = np.sort(places[positions])
        own = own[own >= 0]
        firsts = _first_new(own, windowing.reach)
        members = np.sort(order[ranges(firsts, own - firsts + 1)])
        lasts = Rows.of(sources[positions])
        origins, reasons = source.part(lasts), checked.among(sources[positions], positions)
        if not len(members):
            return WindowPart(windowing, rows, lasts, origins, reasons)
        needed, packed = Rows.of(members), zlib.compress(series[members].tobytes(), 1)
        return WindowPart(windowing, rows, lasts, origins, reasons, needed, source.part(needed), packed)

    record_bytes = max(survey.size / survey.count, sum(map(value_bytes, source.features.values())))
    return derived(
        replace(source, scale=scale, overlap=overlap if overlap.reach else source.overlap),
        sources,
        are_siblings=False,
        features=features,
        size=record_bytes * step.size * len(ends),
        part=part,
        stamp=lambda: digest([source.stamp(), described]),
        notes=notes,
        record=f"a window of {step.size:,}, each {survey.record or 'a record of the source'}",
    )


def _features(before: Mapping[str, Feature], step: step_specs.Windows) -> dict[str, Feature]:
    features = {}
    for name, feature in before.items():
        if name in step.by:
            features[name] = feature.retyped(optional=False, max_missing=None)
            continue
        if feature.variable_axes:
            raise UsageError(
                f"A window stacks values of one shape, and {name!r} is {feature.describe()}. Give it one shape, or "
                "leave it out, before the windows."
            )
        shape = (step.size, *feature.shape)  # Of the kinds, only a label is still one with an axis more.
        features[name] = Feature(feature.dtype, shape, classes=feature.classes, provenance=feature.provenance)
        if feature.optional:
            if name + PRESENT in before:
                raise UsageError(f"The windows add {name + PRESENT!r}, which the records have already. Rename it.")
            features[name + PRESENT] = Feature("bool", (step.size,), provenance=feature.provenance)
    size = sum(map(value_bytes, features.values()))
    if size > limits.RECORD_BYTES:
        raise UsageError(f"A window would take {size_text(size)}, over the limit of {size_text(limits.RECORD_BYTES)}.")
    return features


def _require_windows(source: Survey, runs: _Runs, ends: Array, step: step_specs.Windows, context: Context) -> None:
    if not len(ends):
        raise DataError(
            f"No window of {step.size:,} fits: the longest run within one series and split has "
            f"{counted(int(runs.sizes.max()), 'record')}."
        )
    if source.splits is None or not source.is_divided:
        return
    names, assignment = source.splits
    filled = set(np.unique(assignment[runs.order[ends]]).tolist())
    for index, name in enumerate(names):
        count = int((assignment == index).sum())
        if index in filled or not count or name in context.stored_splits:
            continue
        text = f"Split {name!r} would be empty: no window of {step.size:,} fits into its {counted(count, 'record')}."
        if not step.by or source.groups is not None:
            raise UsageError(text)
        whole = Answer(f"each {step.by[0]} may go to one split", {"split_by": step.by[0]}, without=["ordered"])
        raise context.decisions.stop(text, whole)


def _coverage_notes(runs: _Runs, ends: Array, step: step_specs.Windows) -> list[str]:
    total = int(runs.sizes.sum())
    gaps = np.diff(ends, prepend=-1)  # Each window covers what is new since the one before, up to its size.
    left = total - int(np.minimum(gaps, step.size, out=gaps).sum())
    if not left:
        return []
    where = "at the end of a series or a split, or before a bad record"
    if step.step > step.size:
        where = f"between windows, {where}"
    return [f"No window covers {left:,} of {counted(total, 'record')}: those {where}."]


def _gap_notes(features: Mapping[str, Feature], step: step_specs.Windows) -> list[str]:
    names = [name for name, feature in features.items() if feature.optional and name not in step.by]
    if not names:
        return []
    masks = listing([name + PRESENT for name in names])
    return [f"In a window, a missing value of {listing(names)} is NaN, 0 or empty text, and is false in {masks}."]
