"""Which split each record goes to. No record may leak into a split that is held out.

The source's own splits are kept: those in its names, or else in a column. What the user asks for then divides only
train. Whatever belongs together stays in one split: groups, what steps made of one record, and copies of a file.
Windows that overlap are split in order.

One `Splitter` serves a conversion from its source through its steps, since a step may drop the feature that tells the
splits, or may need them beforehand. All that it takes on evidence goes into `Decided`, and a replay only follows that.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.blocks.conform import Rules
from shardwright.converters.decisions import Decisions
from shardwright.converters.shares import exact_counts
from shardwright.converters.source import Mapper, Overlap, Survey, digest
from shardwright.converters.splits import (
    NO_GROUPS,
    TRAINING_WORDS,
    names_an_entity,
    names_an_id,
    names_people,
    split_in,
)
from shardwright.converters.steps import specs
from shardwright.converters.steps.derived import subset
from shardwright.converters.steps.tile_parts import PARENT
from shardwright.errors import DataError, Placeholder, UsageError, counted, listing, option
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.hashing import mix, salt
from shardwright.format.resemblance import looks_like_label
from shardwright.format.schema import Schema
from shardwright.pipelines import series as timing
from shardwright.pipelines import split_column, splitting
from shardwright.pipelines.options import Options
from shardwright.pipelines.values import ValueReader
from shardwright.questions import Answer

_FEWEST_IDS = 10  # With fewer values, a vendor_id or a store_id is rather a category.
_MOST_CANDIDATES = 3
_SHARE_OPTIONS = ("splits", "split_at", "split_by", "stratify", "ordered")
_INDEPENDENT = Answer("the records are independent", {"split_by": NO_GROUPS})


@dataclass(frozen=True)
class _Pool:
    """The records that are divided: those at `positions`, or all."""

    reader: ValueReader
    positions: Array | None

    @property
    def survey(self) -> Survey:
        return self.reader.survey

    @property
    def count(self) -> int:
        return self.survey.count if self.positions is None else len(self.positions)

    def of(self, by_position: Array) -> Array:
        return by_position if self.positions is None else by_position[self.positions]


class Splitter:
    """Settles the splits of one conversion. `options` gains what it settles, and `how` says that in words.

    Args:
        stored_splits: Those of the dataset that is added to. They may get no record.
    """

    def __init__(
        self,
        options: Options,
        decisions: Decisions,
        scan_of: Callable[[Survey], Mapper],
        stored_splits: Sequence[str] = (),
    ) -> None:
        self.options, self.how = options, ""
        self._decisions, self._scan_of = decisions, scan_of
        self._stored_splits, self._is_replay = stored_splits, decisions.is_replay
        self._seen: set[str] = set()
        self._has_case = decisions.is_replay or bool(options.decided.groups)
        self._column, self._is_dealt_singly = "", False

    def _decide(self, **changes: Any) -> None:
        self.options = replace(self.options, decided=replace(self.options.decided, **changes))

    def _ask(self, text: str, *answers: Answer) -> None:
        self._decisions.ask(text, *map(self.options.fitted, answers))

    def _stop(self, text: str, *answers: Answer) -> Exception:
        return self._decisions.stop(text, *map(self.options.fitted, answers))

    def _reader(self, survey: Survey, rules: Rules | None = None) -> ValueReader:
        return ValueReader(survey, rules or Rules(survey.features), self._scan_of(survey))

    @property
    def _weighs_evidence(self) -> bool:
        return not self._is_replay and self.options.split_by != NO_GROUPS

    def finish(self, survey: Survey, rules: Rules) -> tuple[Survey, Rules]:
        """The survey with the splits that are to be written, and the rules with the feature that groups records."""
        if not self._seen:
            survey = self.examine(survey, (), rules)
        if not survey.is_divided:
            survey = self._divide(self._reader(survey, rules), None, survey.overlap)
        groups = self._group_features(self._reader(survey, rules))
        features = {name: replace(rules.schema[name], groups=True) for name in groups}
        overlap = survey.overlap or Overlap(0)
        self._decide(
            overlap=overlap.reach,
            series=list(overlap.series),
            is_shuffled=overlap.is_shuffled or (bool(overlap.reach) and self._is_dealt_singly),
            has_siblings=not groups and (survey.has_siblings or survey.groups is not None),
        )
        return survey, replace(rules, schema=Schema({**rules.schema, **features}))

    def _group_features(self, reader: ValueReader) -> list[str]:
        survey, singles = reader.survey, reader.singles
        names = [name for name in singles if name == self.options.group_feature]
        names += [name for name, feature in survey.features.items() if feature.groups and name in singles]
        owners = survey.parents if survey.groups is None else survey.groups
        if names or self._is_replay or owners is None or not (survey.has_siblings or survey.groups is not None):
            return names
        for name in dict.fromkeys([self.options.decided.groups, "key", PARENT]):  # A function may have passed it on.
            if name in singles:
                _, firsts, inverse = np.unique(owners, return_index=True, return_inverse=True)
                hashes = reader.values(name).hashes
                if (hashes == hashes[firsts][inverse]).all():
                    return [name]
        return []

    # What the source and its features tell.

    def examine(self, survey: Survey, later: Sequence[specs.Step], rules: Rules | None = None) -> Survey:
        is_source = not self._seen
        reader = self._reader(survey, rules)
        new = {name: feature for name, feature in reader.singles.items() if name not in self._seen}
        self._seen.update(reader.rules.schema, survey.features)
        windows_follow = any(isinstance(step, specs.Windows) for step in later)
        if survey.is_divided:
            if is_source:
                self._ask_about_ids(reader, new, is_forced=False)
            return survey
        if is_source:
            survey = self._with_copies(self._with_own_splits(survey))
        try:
            survey = self._with_column(survey, reader, new)
        except DataError:
            if not self.options.split_column or not any(isinstance(step, specs.FunctionStep) for step in later):
                raise  # Else a function may still give the feature values that name splits.
        if is_source and not self.options.decided.groups and not self._is_replay:
            self._choose_groups(reader)
        name = self.options.decided.groups
        is_wanted = windows_follow or (self.options.splits and self.options.split_by != NO_GROUPS)
        if is_wanted and name in reader.singles and (is_source or name == self.options.group_feature):
            survey = replace(survey, groups=self._read_groups(name, reader))
        if self.deals(survey) and not name and not windows_follow and not survey.overlap:
            self._ask_about_ids(reader, new, is_forced=is_source and survey.has_siblings)
        return survey

    def _with_own_splits(self, survey: Survey) -> Survey:
        options = self.options
        if survey.splits is None:
            return survey
        is_kept = options.own_splits is not False and not options.split_column
        if self._is_replay:
            is_kept &= options.decided.own_splits
        self._decide(own_splits=is_kept)
        self.how = "the source's own" if is_kept else ""
        return survey if is_kept else replace(survey, splits=None)

    def _with_copies(self, survey: Survey) -> Survey:
        if not self._is_replay:
            self._decide(copies=survey.parents is not None)
        return survey if self.options.decided.copies else replace(survey, parents=None)

    def _with_column(self, survey: Survey, reader: ValueReader, new: Mapping[str, Feature]) -> Survey:
        options = self.options
        name = options.split_column or options.decided.column
        if name in (reader.singles if options.split_column else new):
            values = split_column.read_column(name, reader)
        elif name or self._is_replay or options.own_splits is False:
            return survey
        else:
            has_several = survey.splits is not None and len(survey.splits[0]) > 1
            likely = [name for name, feature in new.items() if split_column.may_hold_splits(name, feature)]
            for name in [] if has_several and options.own_splits else likely:
                values = split_column.read_column(name, reader)
                if self._takes_column(name, values, survey):
                    self._decide(column=name)
                    break
            else:
                return survey
        splits = split_column.splits_from(name, values, reader)
        self._column, self.how = name, f"from the values of {name}"
        return replace(survey, splits=splits)

    def _takes_column(self, name: str, values: split_column.Values, survey: Survey) -> bool:
        holds_splits, texts = split_column.holds_splits(name, values), listing(list(values.texts.values()))
        if holds_splits is False:
            return False
        from_column = Answer(f"{name} holds the splits", {"split_column": name}, without=["split"])
        if survey.splits is not None and len(survey.splits[0]) > 1:
            names, assignment = survey.splits
            pairs = np.unique(mix(values.hashes, 0) ^ assignment)
            if len(pairs) > len(names):
                self._ask(
                    f"The names tell some splits ({listing(names)}), and feature {name} tells others ({texts}).",
                    from_column,
                    Answer("the names hold them", {"own_splits": True}),
                )
            return False
        if holds_splits is None and not self.options.own_splits:
            self._ask(
                f"Only some values of feature {name} name splits ({texts}).",
                from_column,
                Answer("it is a feature like any other", {"own_splits": False}),
            )
            return False
        pooled = Answer("they are to be pooled", {"own_splits": False})
        self._decisions.take(f"Took each record's split from feature {name}.", other=pooled)
        return True

    def _choose_groups(self, reader: ValueReader) -> None:
        names = [name for name in reader.singles if reader.survey.features.get(name, Feature("bool")).groups]
        if self.options.group_feature:
            names = [self.options.group_feature]
        if len(names) > 1:  # Episodes lie within patients, so whole patients have whole episodes.
            names.sort(key=lambda name: len(reader.sampled_counts(name)))
        self._decide(groups=names[0] if names else "")

    def _read_groups(self, name: str, reader: ValueReader) -> Array:
        if not self._has_case:
            feature = reader.singles[name]
            if feature.classes or feature.dtype in dtypes.STRINGS:
                self._decide(case=reader.usual_case(name))
            self._has_case = True
        return reader.values(name, case=self.options.decided.case).hashes

    def _ask_about_ids(self, reader: ValueReader, singles: Mapping[str, Feature], *, is_forced: bool) -> None:
        if not self._weighs_evidence:
            return
        repeating = _repeating_ids(reader, {n: f for n, f in singles.items() if n != self.options.stratify})
        answers = [_whole(name) for name in repeating]
        if repeating:
            text = f"Values of {listing(repeating)} repeat, so a random split would put the same one on both sides."
        elif is_forced:
            text = "Some of these records belong together, and none of their features tells which."
            answers = [Answer("those are neighbours", {"ordered": True}, without=["stratify"])]
        else:
            return
        self._ask(text, *answers, _INDEPENDENT)

    # What windows and packing need.

    def deals(self, survey: Survey) -> bool:
        return len(self.options.splits or ()) > 1 and not self.options.ordered and not survey.is_divided

    def series_features(self, survey: Survey, step: specs.Windows) -> tuple[str, ...]:
        reader = self._reader(survey)
        marked = [name for name in self._marked(survey) if name in reader.singles]
        by = tuple(dict.fromkeys([*step.by, *marked]))
        if not by and survey.groups is None and not self._is_replay:
            repeating = _repeating_ids(reader, reader.singles, times=max(2, step.size))
            if repeating:
                raise self._stop(
                    f"Values of {listing(repeating)} repeat, and a window would span several.",
                    *(Answer(f"each {name} is a series", {"by": name}) for name in repeating),
                    Answer("all records are one series", {"by": NO_GROUPS}),
                )
        people = [name for name in by if names_people(name)]
        if people and self.deals(survey) and survey.groups is None and self._weighs_evidence:
            self._ask(
                f"Windows of one {people[0]} would be on both sides of a split.",
                _whole(people[0]),
                Answer("the later part of each series is to be held out", {"ordered": True}, without=["stratify"]),
            )
        return by

    def _marked(self, survey: Survey) -> list[str]:
        name = self.options.decided.groups
        if not name:
            return []
        return [name, *(name for name, feature in survey.features.items() if feature.groups)]

    def time_breaks(self, survey: Survey, series: Array) -> Array | None:
        reader = self._reader(survey)
        names = [self.options.decided.time] if self._is_replay else timing.time_features(reader.singles)
        found = {}
        for name in names if survey.scale == 1 else ():
            if name in reader.singles and (times := reader.times(name)):
                found[name] = timing.steps_back(times.values, series)
                if not found[name].any():
                    return None
        if not found:
            return None
        name = min(found, key=lambda name: found[name].sum())
        as_they_come = Answer("the records are one series as they come", {"by": NO_GROUPS})
        if not timing.mostly_go_forward(found[name]):
            text = f"Feature {name} often steps back in time, and windows follow the order of the source. Sort it."
            raise self._stop(text, replace(as_they_come, without=["by"]))
        self._decide(time=name)
        places = counted(int(found[name].sum()), "place")
        self._decisions.take(f"No window spans the {places} where {name} steps back in time.")
        return found[name]

    def divide_early(self, survey: Survey, series: Array | None = None, overlap: Overlap | None = None) -> Survey:
        options = self.options
        is_windowed = overlap is not None and (overlap.reach > 0 or (bool(overlap.series) and not options.stratify))
        goes_in_order = options.ordered or options.split_at or (is_windowed and self._weighs_evidence)
        has_groups = survey.groups is not None and options.split_by != NO_GROUPS
        if survey.is_divided or not (options.splits or options.split_at) or not (goes_in_order or has_groups):
            return survey
        divided = self._divide(self._reader(survey), series, overlap or survey.overlap)
        # What a later function has kept from an earlier run was made for that run's splits.
        return replace(divided, stamp=lambda: digest([survey.stamp(), options.recorded()]))

    # The division itself.

    def _divide(self, reader: ValueReader, series: Array | None, overlap: Overlap | None) -> Survey:
        """`series` is given before windows are made. If not, `overlap` is about windows that exist."""
        survey = reader.survey
        if self.options.split_column and not self._column:
            reader.require(self.options.split_column, "split_column")
        if self.options.own_splits and survey.splits is None and not self._is_replay:
            raise UsageError(
                f"{option('own_splits', True)} finds no train, val or test in the source's names. Where a feature "
                f"holds each record's split, pass {option('split_column', Placeholder('FEATURE'))}."
            )
        own, own_assignment = survey.splits or ([], np.zeros(0, np.uint8))
        divided = self._splits_to_divide(own)
        if own and not divided:
            return replace(survey, is_divided=True)
        kept = [name for name in own if name not in divided]
        positions = np.flatnonzero(np.isin(own_assignment, [own.index(name) for name in divided])) if kept else None
        pool = _Pool(reader, positions)
        if not self.options.names_its_splits and self.options.append and len(self._stored_splits) == 1:
            self.options = replace(self.options, split=self._stored_splits[0])
        if series is None and overlap and overlap.series and set(overlap.series) <= set(reader.singles):
            known_series: Array | None = _series_of(reader, overlap.series)
        else:
            known_series = series
        assignment, how = self._assign(pool, known_series, overlap, are_made=series is None)
        names = [*self.options.split_names, *kept]
        self.how = f"{self.how}, with {listing(divided)} divided: {how}" if kept else how
        if positions is not None:
            renumbered = np.array([names.index(name) if name in kept else 0 for name in own], np.uint8)
            whole = renumbered[own_assignment]
            whole[positions] = assignment
            assignment = whole
        survey = replace(survey, splits=(names, assignment), is_divided=True)
        if series is None and overlap and self.options.ordered and survey.groups is None and survey.scale == 1:
            survey = self._without_shared(survey, pool, known_series, overlap)
        return survey

    def _splits_to_divide(self, own: list[str]) -> list[str]:
        """Those of the source's splits that the user's options replace."""
        options = self.options
        if not own or not options.names_its_splits:
            return []
        training = [name for name in own if (found := split_in(name)) and found.split in TRAINING_WORDS][:1]
        clashing = [name for name in own if name in options.split_names and name not in training]
        if options.is_inherited and (clashing or not training):  # They are what this source says of itself.
            self.options = replace(options, splits=None, split_at=None, split_by=None, stratify=None, ordered=False)
            return []
        if len(own) == 1:
            return own
        if training and not options.split and (not clashing or options.own_splits):
            return [*training, *clashing]
        given = [keyword for keyword in ("split", *_SHARE_OPTIONS) if getattr(options, keyword)]
        keeping = Answer("they are to stay as they are", without=given)
        shares = {name: share for name, share in (options.splits or {}).items() if name not in clashing}
        if training and len(shares) > 1:
            keeping = Answer(f"only {training[0]} is to be divided", {"splits": _shares_text(shares)})
        answers = [keeping]
        if training and clashing and len(own) > 1 + len(clashing):
            pooled = listing([*training, *clashing])
            answers.append(Answer(f"only {pooled} are to be pooled and divided anew", {"own_splits": True}))
        without = ["split_column"] if options.split_column else []
        answers.append(Answer("all are to be pooled", {"own_splits": False}, without=without))
        asked = f"{option(given[0])} names {listing(clashing or options.split_names)}"
        raise self._stop(f"The source has its own splits ({listing(own)}), and {asked}.", *answers)

    def _assign(
        self, pool: _Pool, series: Array | None, overlap: Overlap | None, *, are_made: bool
    ) -> tuple[Array, str]:
        """Each record's index into `options.split_names`, and what decided it."""
        options, survey = self.options, pool.survey
        if options.split_at:
            return self._at_times(pool, options.split_at)
        if not options.splits:
            return np.broadcast_to(np.uint8(0), pool.count), ""
        if options.group_feature and survey.groups is None:
            pool.reader.require(options.group_feature, "split_by")
            survey = replace(survey, groups=self._read_groups(options.group_feature, pool.reader))
        groups = None if options.split_by == NO_GROUPS or survey.groups is None else pool.of(survey.groups)
        if groups is None and overlap and len(options.splits) > 1:
            self._order_windows(overlap, has_series=series is not None, are_made=are_made)
            options = self.options
        assert options.splits is not None
        key, how = salt(options.seed, "split"), f"drawn with seed {options.seed}"
        together = "all that belongs together stays so"
        if groups is not None:
            together = f"each {options.decided.groups} in one split"
            if not options.ordered and not options.stratify:
                return self._by_groups(groups, options.splits, survey), f"{how}, {together}"
        # What is dealt to the splits is each record or, where several belong together, the first of them.
        parents = groups if groups is not None or survey.parents is None else pool.of(survey.parents)
        firsts, owners = (None, None) if parents is None else _first_members(parents)
        counts = self._counts(options.splits, pool.count if firsts is None else len(firsts), survey, groups is not None)

        def of_firsts(by_position: Array) -> Array:
            return pool.of(by_position) if firsts is None else pool.of(by_position)[firsts]

        self._is_dealt_singly = not options.ordered and groups is None
        if options.ordered and groups is not None:
            assignment, how = splitting.in_a_row(counts), "consecutive, in the order of the source"
        elif options.ordered:
            assignment, how = self._in_order(pool.reader, of_firsts, counts, series)
        elif options.stratify:
            name = _only_label(pool.reader.rules.schema) if options.stratify is True else options.stratify
            pool.reader.require(name, "stratify")
            assignment = splitting.stratified(of_firsts(pool.reader.values(name).hashes), counts, key)
            how = f"{how}, stratified by {name}"
        else:
            assignment = splitting.seeded(counts, key)
        return (assignment, how) if owners is None else (assignment[owners], f"{how}; {together}")

    def _counts(self, shares: Mapping[str, float], count: int, survey: Survey, are_groups: bool) -> list[int]:
        counts = exact_counts(shares, count, may_be_empty=True)
        if self._is_replay or survey.scale != 1:
            return counts
        for (name, share), size in zip(shares.items(), counts, strict=True):
            if size or name in self._stored_splits:
                continue
            text = f"Split {name!r} would be empty: {share:g} of {counted(count, 'group' if are_groups else 'record')}"
            if not are_groups or self.options.group_feature:
                raise UsageError(f"{text} rounds to 0.")
            in_order = Answer(
                "they may be cut in order", {"split_by": NO_GROUPS, "ordered": True}, without=["stratify"]
            )
            text = f"{text} rounds to 0, and each {self.options.decided.groups} is a group."
            raise self._stop(text, in_order, _INDEPENDENT)
        return counts

    def _by_groups(self, groups: Array, shares: Mapping[str, float], survey: Survey) -> Array:
        """Gaps are one group. The bounds are kept, so that an append puts a group where it is already."""
        options = self.options
        keys = splitting.group_keys(groups, salt(options.seed, "split"))
        bounds = options.decided.bounds or splitting.share_bounds(shares)
        if not self._is_replay and not options.decided.bounds:
            distinct = np.unique(keys)
            is_filled = len(np.unique(np.searchsorted(bounds, distinct, side="right"))) == len(shares)
            # The user's own groups keep their splits whatever the others are, so a source that grows moves none.
            if not (options.group_feature and is_filled):
                bounds = splitting.fitted_bounds(bounds, distinct, self._counts(shares, len(distinct), survey, True))
        self._decide(bounds=bounds)
        return np.searchsorted(bounds[: len(shares) - 1], keys, side="right").astype(np.uint8)

    def _order_windows(self, overlap: Overlap, *, has_series: bool, are_made: bool) -> None:
        options = self.options
        if not self._weighs_evidence:
            return
        if are_made and (overlap.is_shuffled or (overlap.series and not has_series)):
            raise self._stop(
                "The records are windows that overlap, and their order is lost, so the splits would share records. "
                "Convert their source again, with the splits that you want.",
                *(_whole(name) for name in overlap.series[:1] if has_series),
                replace(_INDEPENDENT, meaning="the splits may share records", without=["ordered"]),
            )
        if options.stratify:
            raise self._stop(
                f"The windows overlap, so with {option('stratify')} the splits would share records.",
                Answer("they are to be split in order", without=["stratify"]),
                *(_whole(name) for name in overlap.series[:1]),
            )
        if not options.ordered:
            self.options = replace(options, ordered=True)
            self._decisions.take(
                "Split the windows in order, so that no two splits share a record.", other=_INDEPENDENT
            )

    def _in_order(
        self, reader: ValueReader, pick: Callable[[Array], Array], counts: list[int], series: Array | None
    ) -> tuple[Array, str]:
        """`pick` gives the entries of the records that are dealt, from those of all."""
        shares, whole = self.options.splits or {}, splitting.in_a_row(counts)
        series = None if series is None else pick(series)
        if not self._is_replay and reader.survey.scale == 1:
            self._choose_cut(reader, pick, whole, series)
        decided = self.options.decided
        if decided.cut == "runs" and (times := reader.times(decided.time)):
            return timing.cut_each(timing.runs(pick(times.values)), shares), "each series cut by time"
        if decided.cut == "series" and series is not None:
            return timing.cut_each(series, shares), "each series cut in its order"
        return whole, "consecutive, in the order of the source"

    def _choose_cut(
        self, reader: ValueReader, pick: Callable[[Array], Array], whole: Array, series: Array | None
    ) -> None:
        found = {}
        for name in timing.time_features(reader.singles) if self._weighs_evidence else ():
            if times := reader.times(name):
                found[name] = pick(times.values)
        is_in_order = not found or any(timing.are_in_time_order(whole, times) for times in found.values())
        if series is not None and len(every := np.unique(series)) > 1:
            are_interleaved = np.count_nonzero(np.diff(series)) >= len(every) * len(np.unique(whole))
            if are_interleaved and is_in_order and (found or len(np.unique(series[whole == 0])) == len(every)):
                return
            if not found or any(timing.mostly_go_forward(timing.steps_back(own, series)) for own in found.values()):
                self._decide(cut="series")
                return
        if any((own[1:] >= own[:-1]).all() for own in found.values()):
            return
        as_it_is = Answer("the order of the source is meant", {"ordered": True, "split_by": NO_GROUPS})
        for name, own in found.items():
            if timing.start_over(own):
                self._decide(cut="runs", time=name)
                count = int(timing.runs(own)[-1]) + 1
                self._decisions.take(
                    f"{name} starts over for each of {count:,} series, so each is cut.", other=as_it_is
                )
                return
        if is_in_order:
            return
        name, names = next(iter(found)), self.options.split_names
        starts = timing.start_times(found[name], np.bincount(whole).tolist())
        at = ",".join(f"{split}={start}" for split, start in zip(names[1:], starts, strict=False))
        by_time = {"split_at": at, "split_by": name}
        self._ask(
            f"The records are not in the order of {name}, so {names[-1]} would not have the newest.",
            Answer("the newest are to be held out", by_time, without=["splits", "ordered"]),
            as_it_is,
        )

    def _at_times(self, pool: _Pool, starts: Mapping[str, str]) -> tuple[Array, str]:
        reader, name = pool.reader, self.options.split_by
        if name is None or name == NO_GROUPS:
            names = timing.time_features(reader.singles)
            if not names:
                raise UsageError(
                    f"{option('split_at')} needs a feature with one time a record. Name it with "
                    f"{option('split_by', Placeholder('FEATURE'))}."
                )
            if len(names) > 1:
                answers = [Answer(f"the splits go by {name}", {"split_by": name}) for name in names]
                raise self._stop(f"The records have several times: {listing(names)}.", *answers)
            name = names[0]
            self.options = replace(self.options, split_by=name)
        reader.require(name, "split_at")
        if not timing.is_ordinal(feature := reader.singles[name]):
            raise UsageError(f"{option('split_at')} needs times or numbers, and {name!r} is {feature.describe()}.")
        times = reader.times(name)
        if times is None or times.first_gap is not None:
            raise reader.no_split(name, times.first_gap or 0 if times else 0)
        return timing.cut_at(pool.of(times.values), starts), f"by {name}"

    def _without_shared(self, survey: Survey, pool: _Pool, series: Array | None, overlap: Overlap) -> Survey:
        """Windows that exist cannot be cut, so those that reach into the next split are left out."""
        assert survey.splits is not None
        own = np.zeros(pool.count, np.uint8) if series is None else pool.of(series)
        is_shared = timing.before_a_cut(pool.of(survey.splits[1]), own, overlap.reach)
        shared = pool.of(np.arange(survey.count))[is_shared]
        if not len(shared) or (self._is_replay and not self.options.decided.overlap):
            return survey
        text = f"Left out {counted(len(shared), 'window')} that would share records with the next split."
        self._decisions.take(text, changes_data=True)
        return subset(survey, np.delete(np.arange(survey.count), shared))


def _whole(name: str) -> Answer:
    return Answer(f"each {name} is to stay in one split", {"split_by": name}, without=["stratify", "ordered"])


def _repeating_ids(reader: ValueReader, singles: Mapping[str, Feature], times: int = 0) -> list[str]:
    """The features that are named like ids and have a value twice or, with `times`, that often on average."""
    found = []
    for name, feature in singles.items():
        is_entity = names_an_entity(name)
        is_key = feature.dtype in (*dtypes.INTEGERS, *dtypes.STRINGS) and not feature.classes
        if names_an_id(name) and is_key:
            counts = reader.sampled_counts(name)
            if (
                len(counts) >= (2 if is_entity or times else _FEWEST_IDS)
                and counts.max() > 1
                and counts.mean() >= times
            ):
                found.append((not is_entity, name))
    return [name for _, name in sorted(found, key=lambda item: item[0])][:_MOST_CANDIDATES]


def _first_members(parents: Array) -> tuple[Array, Array]:
    """The first record of each parent, ascending, and each record's index into those."""
    _, firsts, owners = np.unique(parents, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[owners]


def _series_of(reader: ValueReader, names: Sequence[str]) -> Array:
    hashes = np.zeros(reader.survey.count, np.uint64)
    for name in names:
        hashes = mix(hashes, 0) ^ reader.values(name).hashes
    return np.unique(hashes, return_inverse=True)[1]


def _shares_text(shares: Mapping[str, float]) -> str:
    """Shares in these proportions, as the user would type them."""
    rounded = [round(share / sum(shares.values()), 4) for share in shares.values()]
    rounded[0] = round(1 - sum(rounded[1:]), 4)
    return ",".join(f"{name}={share:g}" for name, share in zip(shares, rounded, strict=True))


def _only_label(schema: Mapping[str, Feature]) -> str:
    labels = [name for name, feature in schema.items() if looks_like_label(name, feature)]
    if len(labels) != 1:
        advice = option("stratify", Placeholder("FEATURE"))
        raise UsageError(f"There are {len(labels)} labels, so name the feature: {advice}.")
    return labels[0]
