"""Find the series of a Reader's records, and keep only the records that have a window. Read `windows.py` first.

Two records that are stored side by side are in one series unless something parts them: the end of a dataset, a split
or a slice, a record that `indices` leaves out, another group, or another step in time than `every`. Where `every` does
not vouch for them, the end of a write parts them too, and the manifest and the times must show no sign that they are
not neighbours.
"""

import datetime
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardwright import storage
from shardwright.blocks.columns import Column
from shardwright.cores import available_cores
from shardwright.errors import DataError, Placeholder, UsageError, counted, listing
from shardwright.format.manifest import Write
from shardwright.format.shard_reading import read_blocks
from shardwright.questions import Answer, ask
from shardwright.readers.order.columns import cached_values
from shardwright.readers.order.deals import Pools, gather_pools, require_lists
from shardwright.readers.order.mix import Ingredient, Mix
from shardwright.readers.order.selection import Span, select
from shardwright.readers.order.windows import Series, Stencil
from shardwright.readers.outputs import names_in
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import names_a_time, names_an_entity

_NO_GROUPS, _ANY_STEP = "none", "any"
_STEP = re.compile(r"(?P<count>[1-9]\d{0,8})? ?(?P<unit>Y|M|W|D|d|h|min|m|s|ms|us|ns)")
_UNITS = {"d": "D", "min": "m"}
_GAP = np.iinfo(np.int64).min  # Also NumPy's "not a time".
_JITTER = 0.01  # The share of a step by which times that are floats may be off.
_FEWEST_FRAGMENTS, _FRAGMENT_RECORDS = 64, 2.5  # So many series of this mean length are a mistake.
_TIMED = Answer("a time tells which records follow each other", {"every": Placeholder("'1h'")})
_GROUPED = Answer("a feature tells the series apart", {"by": Placeholder("'FEATURE'")})
_AS_STORED = Answer("records that are stored side by side follow each other", {"every": _ANY_STEP})


def find_series(mix: Mix, stencil: Stencil, *, by: Any, every: Any, indices: Any) -> Series:
    """From a Reader's arguments, which are checked."""
    require_lists("window=", sum(each.selection.records for each in mix.ingredients), 9)
    edges, first = [], 0
    for ingredient in mix.ingredients:
        own = _find_starts(ingredient, stencil, by, every)
        edges.append(first + own)
        first += ingredient.selection.records
    edges.append(np.array([first]))
    if indices is not None:
        is_chosen = np.zeros(first, bool)
        is_chosen[gather_pools(mix, indices, None, training=False).members] = True
        cuts = np.flatnonzero(is_chosen[1:] != is_chosen[:-1]) + 1
        if _are_fragments(len(cuts) // 2, int(is_chosen.sum())) and len(stencil.offsets) > 1:
            raise UsageError(
                "No window holds a record that indices= leaves out, and it leaves out the neighbours of most. "
                "Choose whole groups or stretches."
            )
        edges.append(cuts)
    return Series(stencil, np.unique(np.concatenate(edges)))


def keep_anchors(pools: Pools, series: Series, mix: Mix) -> Pools:
    """The pools with only their records that have a window. A class that has none is no pool."""
    has_window = series.have_windows()
    is_kept = has_window if pools.members is None else has_window[pools.members]
    members = np.flatnonzero(is_kept) if pools.members is None else pools.members[is_kept]
    sizes = np.array([np.count_nonzero(own) for own in np.split(is_kept, pools.starts[1:])])
    counts = [int(np.count_nonzero(own)) for own in np.split(sizes, np.cumsum(pools.counts)[:-1])]
    for ingredient, count in zip(mix.ingredients, counts, strict=True):
        if not count:
            offsets = series.stencil.offsets
            raise DataError(
                f"{_describe(ingredient)} has no window: each needs {offsets[-1] - offsets[0] + 1:,} chosen records "
                "in a row, of one group and with no gap in time. Use nearer offsets, or edges='pad'."
            )
    return replace(pools, sizes=sizes[sizes > 0], members=members, counts=counts)


def _describe(ingredient: Ingredient) -> str:
    return f"Split {ingredient.selection.name} of {storage.shown(ingredient.root)}"


def _are_fragments(count: int, records: int) -> bool:
    return count >= _FEWEST_FRAGMENTS and records < count * _FRAGMENT_RECORDS


def _find_starts(ingredient: Ingredient, stencil: Stencil, by: Any, every: Any) -> Array:
    """The first record of each of one dataset's series, in no order, and perhaps twice."""
    selection, is_vouched = ingredient.selection, every is not None
    groups = _choose_groups(ingredient, by)
    for write, splits in _touched_writes(ingredient):
        groups += _require_neighbours(ingredient, write, splits, groups, is_vouched=is_vouched)
    if not groups and by is None:
        _ask_about_entities(ingredient)

    terms = [selection.name] if selection.name in ingredient.manifest.splits else selection.name.split("+")
    lengths = [select(ingredient.root, ingredient.manifest, term.strip()).records for term in terms]
    starts = [0, *accumulate(lengths[:-1])]
    ends = accumulate(span.records for span in selection.spans)
    for end, (one, other) in zip(ends, pairwise(span.shard for span in selection.spans), strict=False):
        if one.split != other.split or (one.write != other.write and not is_vouched):
            starts.append(end)

    rules: list[_Groups] = [_Groups(name, selection.schema[name]) for name in dict.fromkeys(groups)]
    if is_vouched and not _is_word(every, _ANY_STEP):
        rules.append(_Times.parse(every, selection.schema))
    found = [np.array(starts)]
    for rule in rules:
        found.append(rule.find_breaks(selection.spans))
        if _are_fragments(len(found[-1]), selection.records) and len(stencil.offsets) > 1:
            raise DataError(f"{_describe(ingredient)} has hardly any neighbours: {rule.explain_fragments()}")
    starts_found = np.concatenate(found)
    if not is_vouched:
        _ask_about_steps_back(ingredient, starts_found)
    return starts_found


def _is_word(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _choose_groups(ingredient: Ingredient, by: Any) -> list[str]:
    schema = ingredient.selection.schema
    if by is None:
        return [name for name, feature in schema.items() if feature.groups]
    if _is_word(by, _NO_GROUPS) and by not in schema:
        return []
    if not isinstance(by, str | list | tuple) or not all(isinstance(name, str) for name in names_in(by)):
        raise UsageError(f"by is the name of a feature, a list of names or {_NO_GROUPS!r}, not {by!r}.")
    for name in names_in(by):
        if schema.require(name).shape or schema[name].dtype in dtypes.COMPLEX:
            raise UsageError(f"by= needs one value for each record, and {name!r} is {schema[name].describe()}.")
    return names_in(by)


def _touched_writes(ingredient: Ingredient) -> Iterator[tuple[Write, set[str]]]:
    """Each write of which records are selected, and the splits of those."""
    for write in ingredient.manifest.writes:
        if splits := {span.shard.split for span in ingredient.selection.spans if span.shard.write == write.id}:
            yield write, splits


def _require_neighbours(
    ingredient: Ingredient, write: Write, splits: set[str], groups: Sequence[str], *, is_vouched: bool
) -> list[str]:
    """Refuse or ask unless a write kept its source's order. Gives the features by which it dealt whole groups."""
    options, schema, where = write.options, ingredient.selection.schema, _describe(ingredient)
    decided = options["decided"] if isinstance(options.get("decided"), dict) else {}
    if options.get("shuffle"):
        raise UsageError(f"{where} was shuffled, so it has no windows. Convert its source with shuffle=False.")
    shares, dealt_by = options.get("splits") or {}, list[str]()
    if len(shares) > 1 and splits & set(shares) and not options.get("ordered"):
        named = decided.get("groups") or options.get("split_by") or ""
        dealt_by = [named] if named in schema else [name for name, feature in schema.items() if feature.groups]
        if not dealt_by or options.get("split_by") == _NO_GROUPS:
            raise UsageError(
                f"{where} was split record by record, so a record's neighbours are in other splits. Convert its "
                "source with ordered=True, with split_at=, or with split_by= a group such as the episode."
            )
    if is_vouched:
        return dealt_by
    stored = sum(shard.records for shard in ingredient.manifest.shards if shard.write == write.id)
    if stored < write.records:
        text = f"lacks {counted(write.records - stored, 'record')} that were skipped or deleted"
        raise ask(f"{storage.shown(ingredient.root)} {text}, and a window may span such a hole.", _TIMED, _AS_STORED)
    steps = write.source.get("steps")
    if isinstance(steps, list) and any(isinstance(step, dict) and step.get("step") == "filter" for step in steps):
        raise ask(f"{where} was filtered, and a window may span what the filter left out.", _TIMED, _AS_STORED)
    is_divided = decided.get("cut") or decided.get("column") or options.get("split_column") or options.get("split_at")
    if is_divided and not groups:
        text = f"{where} may have parts of several series, and a window may span two."
        raise ask(text, _TIMED, _GROUPED, _AS_STORED)
    return dealt_by


def _ask_about_entities(ingredient: Ingredient) -> None:
    """Where no groups are marked, a feature such as `episode` may tell them all the same."""
    selection = ingredient.selection
    names = [
        name
        for name, feature in selection.schema.items()
        if names_an_entity(name) and not feature.shape and len(_Groups(name, feature).find_breaks(selection.spans))
    ]
    if names:
        raise ask(
            f"{_describe(ingredient)} has several values of {listing(names)}, and a window would span two.",
            *(Answer(f"each {name} is a series", {"by": name}) for name in names),
            Answer("all records are one series", {"by": _NO_GROUPS}),
        )


def _ask_about_steps_back(ingredient: Ingredient, starts: Array) -> None:
    """They show files in the wrong order, series that nothing marks, and the copy of a shuffled dataset."""
    selection = ingredient.selection
    for name, feature in selection.schema.items():
        if names_a_time(name) and not feature.shape and _is_ordinal(feature):
            back = _Rising(name, feature).find_breaks(selection.spans)
            if len(within := back[~np.isin(back, starts)]):
                text = f"{_describe(ingredient)} steps back in {name!r} at record {within.min():,}, inside a series."
                raise ask(text, _TIMED, _GROUPED, _AS_STORED)


@dataclass(frozen=True)
class _Groups:
    """A series ends where the value of a feature changes. Gaps are one value."""

    name: str
    feature: Feature

    def find_breaks(self, spans: Sequence[Span]) -> Array:
        """The numbers of the records that do not follow the one before."""

        def scan(span: Span) -> tuple[Array, Array]:
            values = cached_values([span], ascii(["series", self.name, vars(self.feature)]), self._read)
            return values[[0, -1]], np.flatnonzero(~self._follow(values[:-1], values[1:])) + 1

        with ThreadPoolExecutor(available_cores()) as pool:
            ends, within = zip(*pool.map(scan, spans), strict=True)
        firsts, joints = np.cumsum([0, *(span.records for span in spans[:-1])]), np.stack(ends)
        between = firsts[1:][~self._follow(joints[:-1, 1], joints[1:, 0])]
        return np.concatenate([between, *map(np.add, firsts, within)])

    def explain_fragments(self) -> str:
        return (
            f"{self.name!r} changes with most records. Windows follow the stored order, so sort the source by "
            f"{self.name!r}, or cut them as you convert, with windows(by={self.name!r})."
        )

    def _follow(self, earlier: Array, later: Array) -> Array:
        are_equal: Array = earlier == later
        return are_equal

    def _read(self, span: Span) -> Array:
        """An int64 for each record: an integer or a time itself, the bits of a float64, or the hash of a string."""
        values = np.full(span.records, _GAP)
        for block in read_blocks(span.root, span.shard, {self.name: self.feature}, span.start, span.stop):
            column = block.columns[self.name]
            if len(column.values):
                values[block.positions[0] - span.start + column.rows] = self._as_integers(column)
        return values

    def _as_integers(self, column: Column) -> Array:
        values = column.values
        if self.feature.dtype in dtypes.STRINGS:
            coded = pc.dictionary_encode(values.cast("large_binary"))
            digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in coded.dictionary.to_pylist())
            return np.frombuffer(digests, np.int64).take(np.from_dlpack(coded.indices).astype(np.intp))
        if self.feature.dtype in dtypes.FLOATS:
            values = (values.astype(np.float64) + 0.0).view(np.int64)  # The bits of -0.0 are those of a gap.
        integers: Array = values.astype(np.int64)
        return integers


class _Rising(_Groups):
    """A series ends where a time falls."""

    def _follow(self, earlier: Array, later: Array) -> Array:
        dtype = np.float64 if self.feature.dtype in dtypes.FLOATS else np.int64
        follow: Array = (earlier == _GAP) | (later == _GAP) | ~(later.view(dtype) < earlier.view(dtype))
        return follow


@dataclass(frozen=True)
class _Times(_Groups):
    """A series ends where a time goes on by anything but `step`, or is missing."""

    step: Any

    @classmethod
    def parse(cls, every: Any, schema: Mapping[str, Feature]) -> "_Times":
        if isinstance(every, Mapping) and len(every) == 1:
            ((name, given),) = every.items()
        else:
            name, given = _find_time_feature(schema, every), every
        if name not in schema or schema[name].shape or not _is_ordinal(schema[name]):
            raise UsageError(f"every= needs a feature with one time or number for each record, and {name!r} is none.")
        feature, step = schema[name], _parse_step(given)
        if dtypes.is_time(feature.dtype) != isinstance(step, np.timedelta64):
            wanted = "a time such as '1h'" if dtypes.is_time(feature.dtype) else "a number in its units"
            raise UsageError(f"Feature {name!r} is {feature.dtype}, so every= takes {wanted}, not {given!r}.")
        if isinstance(step, np.timedelta64):
            has_months = _is_calendar(feature.dtype) or feature.dtype.startswith("datetime")
            if not (has_months if _is_calendar(step.dtype) else not _is_calendar(feature.dtype)):
                raise UsageError(f"Feature {name!r} is {feature.dtype}, which has no steps of {step}.")
        return cls(name, feature, step)

    def explain_fragments(self) -> str:
        return (
            f"{self.name!r} seldom goes on by {self.step} from one record to the next. Give every= the step that it "
            "has. If several series are interleaved, sort the source by series, and then by time."
        )

    def _follow(self, earlier: Array, later: Array) -> Array:
        dtype = self.feature.dtype
        follow: Array = (earlier != _GAP) & (later != _GAP)
        if dtype in dtypes.FLOATS:
            times = later.view(np.float64)
            with np.errstate(invalid="ignore"):
                rounding = np.spacing(np.abs(times).astype(dtypes.numpy_dtype(dtype))).astype(np.float64)
                slack = np.minimum(_JITTER * self.step + rounding, self.step / 2)
                follow &= np.abs(times - earlier.view(np.float64) - self.step) < slack
            return follow
        if dtypes.is_time(dtype):
            earlier, later = earlier.view(dtype), later.view(dtype)
            if _is_calendar(self.step.dtype):  # Months differ in length, and so does the day that stands for each.
                in_months = np.dtype(dtype).char + "8[M]"
                earlier, later = earlier.astype(in_months), later.astype(in_months)
        follow &= later - earlier == self.step
        return follow


def _is_calendar(dtype: Any) -> bool:
    return np.datetime_data(dtype)[0] in ("Y", "M")


def _is_ordinal(feature: Feature) -> bool:
    return dtypes.is_time(feature.dtype) or feature.dtype in dtypes.INTEGERS + dtypes.FLOATS


def _find_time_feature(schema: Mapping[str, Feature], every: Any) -> str:
    singles = {name: feature for name, feature in schema.items() if not feature.shape and _is_ordinal(feature)}
    dates = [name for name, feature in singles.items() if feature.dtype.startswith("datetime")]
    names = dates or list(filter(names_a_time, singles))
    if not names:
        raise UsageError(f"every= finds no feature with each record's time. Name it: every={{'FEATURE': {every!r}}}.")
    if len(names) > 1:
        answers = [Answer(f"the steps are those of {name}", {"every": {name: every}}) for name in names]
        raise ask(f"The records have several times: {listing(names)}.", *answers)
    return names[0]


def _parse_step(given: Any) -> Any:
    """A NumPy timedelta, or a number."""
    if isinstance(given, str) and (found := _STEP.fullmatch(given)):
        unit: Any = _UNITS.get(found["unit"], found["unit"])
        return np.timedelta64(int(found["count"] or 1), unit)
    step = np.timedelta64(given) if isinstance(given, datetime.timedelta) else given
    if isinstance(step, np.timedelta64):
        if step.astype(np.int64) > 0 and np.datetime_data(step.dtype)[0] != "generic":
            return step
    elif isinstance(step, Real) and not isinstance(step, bool) and 0 < float(step) < np.inf:
        return step
    raise UsageError(f"every is a step such as '1h', '10min', '1D' or 0.5, or {{'FEATURE': step}}, not {given!r}.")
