"""`windows`: records that each hold some consecutive records of a series.

A *series* is the records with one value of `by`, in the source's order; several may be interleaved. A series is cut
into *runs* at each bad record and wherever the split changes or time steps back, and the windows slide along each run.

Each new record stands for one position of the source: a window for that of its last record, and a reject for its own.
They are numbered in that order, so a worker reads the source once, and holds only the records of unfinished windows.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from shardwright.blocks.checks import empty_values
from shardwright.blocks.columns import Block, Column, ranges, same_shapes
from shardwright.converters.source import Context, Overlap, Part, PartTask, Rows, Survey
from shardwright.converters.splits import NO_GROUPS
from shardwright.converters.surveys import derive, split_changes
from shardwright.errors import DataError, UsageError, counted, listing
from shardwright.pipelines.steps.passes import NO_KEY, BlockKeys, Findings, Keys, require_key
from shardwright.pipelines.steps.regrouping import (
    Inputs,
    RegroupedPart,
    decode_pictures,
    gather,
    presence,
    require_size,
    spread,
    value_bytes,
)
from shardwright.pipelines.steps.step import Downstream, Step, StepContext, require_count, require_name
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

PRESENT = "_present"
_INDEX_BYTES = 8


@dataclass
class Windows(Step):
    """Stack each `size` consecutive records that share their value of `by`, starting anew every `step`.

    Without `by`, windows stay within the source's own groups; with `by="none"`, all records are one series.

    Each feature gains a first axis of `size`, but those of `by`. Series may be interleaved. A window never crosses a
    series, a split, a bad record or a step back in time, but it does span a jump forward and what a filter left out. A
    gap becomes NaN, 0 or empty text, with `NAME_present` false. Images become plain arrays.

    No two splits share a record: `splits` deal whole groups where there are some, and else cut each series in order. A
    later resplit does the same, and so needs the order that `shuffle` loses.
    """

    size: int
    step: int = 1
    by: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        require_count("The size of a window", self.size)
        require_count("The step between windows", self.step)
        if self.by is not None and not isinstance(self.by, list | tuple):
            self.by = (cast(str, self.by),)
        self.by = tuple(self.by) if self.by else None
        for name in self.by or ():
            require_name("What windows go by", name)

    def precede(self, downstream: Downstream) -> Downstream:
        return replace(super().precede(downstream), makes_windows=True)

    def estimate_memory(self, survey: Survey, *, is_sample: bool) -> float:
        return 38

    def apply(self, survey: Survey, context: StepContext) -> Survey:
        splitting, by = context.splitting, tuple(self.by or ())
        if is_one_series := by == (NO_GROUPS,) and NO_GROUPS not in survey.features:
            by = ()
        elif splitting:
            by = splitting.find_series_features(survey, by, self.size)
        for name in by:
            require_key(name, survey.features, "to make windows by")
        source = decode_pictures(survey)
        windowing = Windowing(source.features, self.size, self.step, by, is_sample=survey.scale != 1)
        features = _stack_features(windowing)
        series, findings = _find_series(source, by, context)
        overlap, breaks = Overlap((self.size - 1) // self.step, by), None
        if splitting and not is_one_series:
            if source.groups is not None:  # A function may have dropped their feature.
                series = _subdivide(series, np.unique(source.groups, return_inverse=True)[1])
            breaks = splitting.find_time_breaks(survey, series)
        if splitting:
            divided = splitting.divide_early(survey, series, overlap)
            source = replace(source, splits=divided.splits, is_divided=divided.is_divided, stamp=divided.stamp)
        source = replace(source, overlap=overlap if overlap.reach else source.overlap)
        runs = _Runs.of(source, series, findings.positions(), breaks)
        notes, scale = [*survey.notes, *findings.notes(), *_gap_notes(windowing)], survey.scale
        if windowing.is_sample:
            ends = runs.ends(1, 1)
            scale = max(1, (len(ends) * scale - len(runs.starts) * (self.size - 1)) / self.step) / len(ends)
        else:
            ends = runs.ends(self.size, self.step)
            _require_windows(source, runs, ends, windowing, context.conversion)
            notes += _coverage_notes(runs, ends, windowing)
        sources, places = _new_records(runs, ends, findings.positions())
        record_bytes = max(survey.size / survey.count, sum(map(value_bytes, source.features.values())))
        return derive(
            source,
            sources,
            are_siblings=False,
            features=features,
            size=record_bytes * self.size * len(ends),
            part=_Layout(source, windowing, findings, series, runs.order, sources, places).part,
            notes=notes,
            record=f"a window of {self.size:,}, each {survey.record or 'a record of the source'}",
            scale=scale,
        )


@dataclass(frozen=True)
class Windowing:
    """`features` are those of the source. A sample has no neighbours, so each of its records fills a whole window."""

    features: Mapping[str, Feature]
    size: int
    step: int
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
            columns[name] = Column(_fill_gaps(taken, feature), same_shapes(len(members), shape))
            if feature.optional:
                columns[name + PRESENT] = Column.dense(presence(taken).reshape(members.shape))
        return columns


def _fill_gaps(column: Column, feature: Feature) -> Any:
    if column.present is None or column.present.all():
        return column.values
    values = column.values if len(column.shapes) else empty_values(feature.dtype)
    filler = np.nan if feature.dtype in dtypes.FLOATS + dtypes.COMPLEX else 0
    return spread(values, np.repeat(column.present, feature.fixed_size), filler)


@dataclass(frozen=True)
class _Layout:
    """What the driver keeps. See `_Runs` for `order`, and `_new_records` for `sources` and `places`."""

    source: Survey
    windowing: Windowing
    findings: Findings
    series: Array
    order: Array
    sources: Array
    places: Array

    def part(self, rows: Rows) -> "_WindowPart":
        positions = rows.positions()
        ends, lasts = np.sort(self.places[positions]), self.sources[positions]
        ends = ends[ends >= 0]
        firsts = _first_new(ends, self.windowing.reach)
        members = np.sort(self.order[ranges(firsts, ends - firsts + 1)])
        return _WindowPart(
            Inputs.of(self.source, rows, self.findings, sources=lasts, needed=members),
            self.windowing,
            lasts=Rows.of(lasts),
            needed=Rows.of(members) if len(members) else None,
            packed_series=zlib.compress(self.series[members].tobytes(), 1),
        )


# Finding the windows.


@dataclass(frozen=True)
class _SeriesResult:
    keys: dict[str, list[BlockKeys]]
    findings: Findings


def _read_series(task: PartTask, by: Mapping[str, Feature]) -> _SeriesResult:
    result = _SeriesResult({name: [] for name in by}, Findings())
    for block in task.part.blocks():
        result.findings.add(block)
        for name, feature in by.items():
            result.keys[name].append(BlockKeys.of(block, name, feature))
    if result.findings.reasons and by:  # A record that is bad in another feature may still tell its series.
        for block in task.part.blocks(list(by)):
            bad = block.take(np.flatnonzero(np.isin(block.positions, result.findings.positions())))
            for name, feature in by.items():
                result.keys[name].append(BlockKeys.of(bad, name, feature))
    return result


def _find_series(survey: Survey, by: Sequence[str], context: StepContext) -> tuple[Array, Findings]:
    """The number of each record's series, or NO_KEY, and the bad records."""
    work = partial(_read_series, by={name: survey.features[name] for name in by})
    results = context.scan("Finding windows", work, survey)
    findings = Findings.merge(result.findings for result in results)
    series, has_none = np.zeros(survey.count, np.int32), np.zeros(survey.count, bool)
    for index, name in enumerate(by):
        keys = Keys.merge([block for result in results for block in result.keys[name]], survey.count)
        for position in np.flatnonzero(keys.codes == NO_KEY).tolist():
            findings.reasons.setdefault(position, f"feature {name!r} has no value, so the record is in no series")
        has_none |= keys.codes == NO_KEY
        series = _subdivide(keys.codes, series) if index else keys.codes
    series[has_none] = NO_KEY
    findings.admit(survey, context.conversion)
    return series, findings


def _subdivide(series: Array, outer: Array) -> Array:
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


def _stack_features(windowing: Windowing) -> dict[str, Feature]:
    before, features = windowing.features, {}
    for name, feature in before.items():
        if name in windowing.by:
            features[name] = feature.retyped(optional=False, max_missing=None)
            continue
        if feature.variable_axes:
            raise UsageError(
                f"A window stacks values of one shape, and {name!r} is {feature.describe()}. Give it one shape, or "
                "leave it out, before the windows."
            )
        shape = (windowing.size, *feature.shape)  # Of the kinds, only a label is still one with an axis more.
        features[name] = Feature(feature.dtype, shape, classes=feature.classes, provenance=feature.provenance)
        if feature.optional:
            if name + PRESENT in before:
                raise UsageError(f"The windows add {name + PRESENT!r}, which the records have already. Rename it.")
            features[name + PRESENT] = Feature("bool", (windowing.size,), provenance=feature.provenance)
    require_size("A window", features)
    return features


def _require_windows(source: Survey, runs: _Runs, ends: Array, windowing: Windowing, context: Context) -> None:
    if not len(ends):
        raise DataError(
            f"No window of {windowing.size:,} fits: the longest run within one series and split has "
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
        text = (
            f"Split {name!r} would be empty: no window of {windowing.size:,} fits into its {counted(count, 'record')}."
        )
        if not windowing.by or source.groups is not None:
            raise UsageError(text)
        whole = Answer(
            f"each {windowing.by[0]} may go to one split", {"split_by": windowing.by[0]}, without=["ordered"]
        )
        raise context.decisions.stop(text, whole)


def _coverage_notes(runs: _Runs, ends: Array, windowing: Windowing) -> list[str]:
    total = int(runs.sizes.sum())
    gaps = np.diff(ends, prepend=-1)  # Each window covers what is new since the one before, up to its size.
    left = total - int(np.minimum(gaps, windowing.size, out=gaps).sum())
    if not left:
        return []
    where = "at the end of a series or a split, or before a bad record"
    if windowing.step > windowing.size:
        where = f"between windows, {where}"
    return [f"No window covers {left:,} of {counted(total, 'record')}: those {where}."]


def _gap_notes(windowing: Windowing) -> list[str]:
    names = [name for name, feature in windowing.features.items() if feature.optional and name not in windowing.by]
    if not names:
        return []
    masks = listing([name + PRESENT for name in names])
    return [f"In a window, a missing value of {listing(names)} is NaN, 0 or empty text, and is false in {masks}."]


# Reading them on a worker.


@dataclass(frozen=True)
class _WindowPart(RegroupedPart):
    """Some windows and rejects.

    Attributes:
        lasts: The source's position for each of them.
        needed: The positions that the windows hold; None if all are rejects.
        packed_series: The series of each needed position, compressed.
    """

    windowing: Windowing
    lasts: Rows
    needed: Rows | None
    packed_series: bytes

    def find_source(self, position: int) -> int:
        return int(self.lasts.positions()[np.searchsorted(self.inputs.rows.positions(), position)])

    def word_origin(self, position: int, source_origin: str) -> str:
        return f"the window that ends at {source_origin}"

    def regroup(self, records: Part, only: Sequence[str] | None) -> Iterator[Block]:
        assert self.needed is not None
        features, size, reach = self.windowing.features, self.windowing.size, self.windowing.reach
        names = [name for name in features if only is None or name in only or name + PRESENT in only]
        is_window = self.inputs.are_good()
        positions, lasts = self.inputs.rows.positions()[is_window], self.lasts.positions()[is_window]

        # With the needed records put series after series, a window is those just before its end.
        needed = self.needed.positions()
        order = np.argsort(np.frombuffer(zlib.decompress(self.packed_series), np.int32), kind="stable")
        by_series, places = needed[order], np.argsort(order)
        ends = places[np.searchsorted(needed, lasts)]
        back = np.minimum(np.arange(size)[::-1], reach - 1)
        sorted_ends = np.sort(ends)
        until = by_series[sorted_ends[np.searchsorted(sorted_ends, places + reach) - 1]]

        window_bytes = size * sum((value_bytes(features[name]) for name in names), _INDEX_BYTES)
        for held, some in gather(records, names, needed=needed, until=until, ready=lasts, record_bytes=window_bytes):
            members = np.searchsorted(held.positions, by_series[ends[some, None] - back])
            yield Block(positions[some], self.windowing.columns(held, members))
