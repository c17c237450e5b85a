"""Divide records into the splits that the user asks for: at random, by groups, in order, or at given times.

Where the source has splits of its own, only its train is divided. A group, and all that was made of one record, stays
in one split. Windows that overlap are split in order, so that no two splits share a record.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Overlap, Survey
from shardwright.converters.splits import NO_GROUPS, TRAINING_WORDS, apportion, split_in
from shardwright.converters.surveys import keep_positions
from shardwright.errors import Placeholder, UsageError, counted, listing, option
from shardwright.format.hashing import mix, salt
from shardwright.pipelines.options import Options
from shardwright.pipelines.splits.feature_scan import FeatureScan
from shardwright.pipelines.splits.seeded import (
    assign_at_random,
    assign_in_order,
    assign_stratified,
    fit_bounds,
    group_keys,
    share_bounds,
)
from shardwright.pipelines.splits.series import (
    are_in_time_order,
    cut_at,
    cut_each,
    find_near_cuts,
    find_start_times,
    find_steps_back,
    find_time_features,
    is_ordinal,
    mostly_go_forward,
    number_runs,
    start_over,
)
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import looks_like_label

_SHARE_OPTIONS = ("splits", "split_at", "split_by", "stratify", "ordered")
_STRATIFYING_BYTES = 42
INDEPENDENT = Answer("the records are independent", {"split_by": NO_GROUPS})


def answer_with_groups(name: str) -> Answer:
    return Answer(f"each {name} is to stay in one split", {"split_by": name}, without=["stratify", "ordered"])


@dataclass(frozen=True)
class _Pool:
    """The records that are divided: those that are `chosen`, or all."""

    scan: FeatureScan
    chosen: Array | None

    @property
    def survey(self) -> Survey:
        return self.scan.survey

    @property
    def count(self) -> int:
        return self.survey.count if self.chosen is None else int(np.count_nonzero(self.chosen))

    def of(self, by_position: Array) -> Array:
        return by_position if self.chosen is None else by_position[self.chosen]


class Divider:
    """The division of one conversion.

    Attributes:
        options: The user's, and all that has been settled since.
        how: What decided the splits, in words.
        is_random: Whether records were dealt one by one, so that a split has only some of their neighbours.
        has_whole_series: Whether each series of windows comes from one parent, and so stays in one split anyway.
    """

    def __init__(self, options: Options, decisions: Decisions, stored_splits: Sequence[str]) -> None:
        """`stored_splits` are those of the dataset that is added to. They may get no record."""
        self.options, self.how, self.is_random = options, "", False
        self.has_whole_series = False
        self._decisions, self._stored_splits, self._is_replay = decisions, stored_splits, decisions.is_replay
        self._has_case = decisions.is_replay or bool(options.decided.groups)

    def decide(self, **changes: Any) -> None:
        self.options = replace(self.options, decided=replace(self.options.decided, **changes))

    def ask(self, text: str, *answers: Answer) -> None:
        self._decisions.ask(text, *map(self.options.trim_answer, answers))

    def stop(self, text: str, *answers: Answer) -> Exception:
        return self._decisions.stop(text, *map(self.options.trim_answer, answers))

    @property
    def weighs_evidence(self) -> bool:
        return not self._is_replay and self.options.split_by != NO_GROUPS

    def read_groups(self, name: str, scan: FeatureScan) -> Array:
        if not self._has_case:
            feature = scan.singles[name]
            if feature.classes or feature.dtype in dtypes.STRINGS:
                self.decide(case=scan.find_usual_case(name))
            self._has_case = True
        return scan.read_values(name, case=self.options.decided.case).hashes

    def divide(self, scan: FeatureScan, series: Array | None, overlap: Overlap | None) -> Survey:
        """`series` is given before windows are made. If not, `overlap` is about windows that exist."""
        survey = scan.survey
        if self.options.split_column and survey.splits is None:
            scan.require(self.options.split_column, "split_column")
        if self.options.own_splits and survey.splits is None and not self._is_replay:
            raise UsageError(
                f"{option('own_splits', True)} finds no train, val or test in the source's names. Where a feature "
                f"holds each record's split, pass {option('split_column', Placeholder('FEATURE'))}."
            )
        own, own_assignment = survey.splits or ([], np.zeros(0, np.uint8))
        divided = self._choose_splits_to_divide(own)
        if own and not divided:
            return replace(survey, is_divided=True)
        kept = [name for name in own if name not in divided]
        pool = _Pool(scan, np.array([name in divided for name in own])[own_assignment] if kept else None)
        if not self.options.names_its_splits and self.options.append and len(self._stored_splits) == 1:
            self.options = replace(self.options, split=self._stored_splits[0])
        if series is None and overlap and overlap.series and set(overlap.series) <= set(scan.singles):
            known_series: Array | None = _number_series(scan, overlap.series)
        else:
            known_series = series
        assignment, how = self._assign(pool, known_series, overlap, are_made=series is None)
        names = [*self.options.split_names, *kept]
        self.how = f"{self.how}, with {listing(divided)} divided: {how}" if kept else how
        if pool.chosen is not None:
            renumbered = np.array([names.index(name) if name in kept else 0 for name in own], np.uint8)
            of_all = renumbered[own_assignment]
            of_all[pool.chosen] = assignment
            assignment = of_all
        survey = replace(survey, splits=(names, assignment), is_divided=True)
        if series is None and overlap and self.options.ordered and survey.groups is None and survey.scale == 1:
            survey = self._drop_shared_windows(survey, pool, known_series, overlap)
        return survey

    def _choose_splits_to_divide(self, own: list[str]) -> list[str]:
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
            keeping = Answer(f"only {training[0]} is to be divided", {"splits": _format_shares(shares)})
        answers = [keeping]
        if training and clashing and len(own) > 1 + len(clashing):
            pooled = listing([*training, *clashing])
            answers.append(Answer(f"only {pooled} are to be pooled and divided anew", {"own_splits": True}))
        without = ["split_column"] if options.split_column else []
        answers.append(Answer("all are to be pooled", {"own_splits": False}, without=without))
        asked = f"{option(given[0])} names {listing(clashing or options.split_names)}"
        raise self.stop(f"The source has its own splits ({listing(own)}), and {asked}.", *answers)

    def _assign(
        self, pool: _Pool, series: Array | None, overlap: Overlap | None, *, are_made: bool
    ) -> tuple[Array, str]:
        """Each record's index into `options.split_names`, and what decided it."""
        options, survey = self.options, pool.survey
        if options.split_at:
            return self._assign_at_times(pool, options.split_at)
        if not options.splits:
            return np.broadcast_to(np.uint8(0), pool.count), ""
        if options.group_feature and survey.groups is None:
            pool.scan.require(options.group_feature, "split_by")
            survey = replace(survey, groups=self.read_groups(options.group_feature, pool.scan))
        groups = None if options.split_by == NO_GROUPS or survey.groups is None else pool.of(survey.groups)
        if groups is None and overlap and len(options.splits) > 1 and not self.has_whole_series:
            self._order_windows(overlap, has_series=series is not None, are_made=are_made)
            options = self.options
        assert options.splits is not None
        key, how = salt(options.seed, "split"), f"drawn with seed {options.seed}"
        together = "all that belongs together stays so"
        if groups is not None:
            together = f"each {options.decided.groups} in one split"
            if not options.ordered and not options.stratify:
                return self._assign_by_groups(groups, options.splits, survey), f"{how}, {together}"
        # What is dealt to the splits is each record or, where several belong together, the first of them.
        parents = groups if groups is not None or survey.parents is None else pool.of(survey.parents)
        firsts, owners = (None, None) if parents is None else _find_first_members(parents)
        counts = self._count_shares(
            options.splits, pool.count if firsts is None else len(firsts), survey, groups is not None
        )

        def of_firsts(by_position: Array) -> Array:
            return pool.of(by_position) if firsts is None else pool.of(by_position)[firsts]

        self.is_random = not options.ordered and groups is None
        if options.ordered and groups is not None:
            assignment, how = assign_in_order(counts), "consecutive, in the order of the source"
        elif options.ordered:
            assignment, how = self._assign_in_order(pool.scan, of_firsts, counts, series)
        elif options.stratify:
            name = _find_only_label(pool.scan.rules.schema) if options.stratify is True else options.stratify
            pool.scan.require(name, "stratify")
            pool.scan.require_memory(name, _STRATIFYING_BYTES)
            assignment = assign_stratified(of_firsts(pool.scan.read_values(name).hashes), counts, key)
            how = f"{how}, stratified by {name}"
        else:
            assignment = assign_at_random(counts, key)
        return (assignment, how) if owners is None else (assignment[owners], f"{how}; {together}")

    def _count_shares(self, shares: Mapping[str, float], count: int, survey: Survey, are_groups: bool) -> list[int]:
        counts = apportion(shares, count, may_be_empty=True)
        if self._is_replay or survey.scale != 1:
            return counts
        for (name, share), size in zip(shares.items(), counts, strict=True):
            if size or name in self._stored_splits:
                continue
            noun = "group" if are_groups or survey.parents is not None else "record"
            text = f"Split {name!r} would be empty: {share:g} of {counted(count, noun)}"
            if not are_groups and survey.parents is not None:
                raise UsageError(f"{text} rounds to 0. Equal files are one group, and so is all that one record gave.")
            if not are_groups or self.options.group_feature:
                raise UsageError(f"{text} rounds to 0.")
            in_order = Answer(
                "they may be cut in order", {"split_by": NO_GROUPS, "ordered": True}, without=["stratify"]
            )
            text = f"{text} rounds to 0, and each {self.options.decided.groups} is a group."
            raise self.stop(text, in_order, INDEPENDENT)
        return counts

    def _assign_by_groups(self, groups: Array, shares: Mapping[str, float], survey: Survey) -> Array:
        """Gaps are one group. The bounds are kept, so that an append puts a group where it is already."""
        options = self.options
        keys = group_keys(groups, salt(options.seed, "split"))
        bounds = options.decided.bounds or share_bounds(shares)
        if not self._is_replay and not options.decided.bounds:
            distinct = np.unique(keys)
            is_filled = len(np.unique(np.searchsorted(bounds, distinct, side="right"))) == len(shares)
            # The user's own groups keep their splits whatever the others are, so a source that grows moves none.
            if not (options.group_feature and is_filled):
                bounds = fit_bounds(bounds, distinct, self._count_shares(shares, len(distinct), survey, True))
        self.decide(bounds=bounds)
        return np.searchsorted(bounds[: len(shares) - 1], keys, side="right").astype(np.uint8)

    def _order_windows(self, overlap: Overlap, *, has_series: bool, are_made: bool) -> None:
        options = self.options
        if not self.weighs_evidence:
            return
        if are_made and (overlap.is_shuffled or (overlap.series and not has_series)):
            raise self.stop(
                "The records are windows that overlap, and their order is lost, so the splits would share records. "
                "Convert their source again, with the splits that you want.",
                *(answer_with_groups(name) for name in overlap.series[:1] if has_series),
                replace(INDEPENDENT, meaning="the splits may share records", without=["ordered"]),
            )
        if options.stratify:
            raise self.stop(
                f"The windows overlap, so with {option('stratify')} the splits would share records.",
                Answer("they are to be split in order", without=["stratify"]),
                *(answer_with_groups(name) for name in overlap.series[:1]),
            )
        if not options.ordered:
            self.options = replace(options, ordered=True)
            self._decisions.take("Split the windows in order, so that no two splits share a record.", other=INDEPENDENT)

    def _assign_in_order(
        self, scan: FeatureScan, pick: Callable[[Array], Array], counts: list[int], series: Array | None
    ) -> tuple[Array, str]:
        """`pick` gives the entries of the records that are dealt, from those of all."""
        shares, whole = self.options.splits or {}, assign_in_order(counts)
        series = None if series is None else pick(series)
        if not self._is_replay and scan.survey.scale == 1:
            self._choose_cut(scan, pick, whole, series)
        decided = self.options.decided
        if decided.cut == "runs" and (times := scan.read_times(decided.time)):
            return cut_each(number_runs(pick(times.values)), shares), "each series cut by time"
        if decided.cut == "series" and series is not None:
            return cut_each(series, shares), "each series cut in its order"
        return whole, "consecutive, in the order of the source"

    def _choose_cut(
        self, scan: FeatureScan, pick: Callable[[Array], Array], whole: Array, series: Array | None
    ) -> None:
        found = {}
        for name in find_time_features(scan.singles) if self.weighs_evidence else ():
            if times := scan.read_times(name):
                found[name] = pick(times.values)
        is_in_order = not found or any(are_in_time_order(whole, times) for times in found.values())
        if series is not None and len(every := np.unique(series)) > 1:
            are_interleaved = np.count_nonzero(np.diff(series)) >= len(every) * len(np.unique(whole))
            if are_interleaved and is_in_order and (found or len(np.unique(series[whole == 0])) == len(every)):
                return
            if not found or any(mostly_go_forward(find_steps_back(own, series)) for own in found.values()):
                self.decide(cut="series")
                return
        if any((own[1:] >= own[:-1]).all() for own in found.values()):
            return
        as_it_is = Answer("the order of the source is meant", {"ordered": True, "split_by": NO_GROUPS})
        for name, own in found.items():
            if start_over(own):
                self.decide(cut="runs", time=name)
                count = int(number_runs(own)[-1]) + 1
                self._decisions.take(
                    f"{name} starts over for each of {count:,} series, so each is cut.", other=as_it_is
                )
                return
        if is_in_order:
            return
        name, names = next(iter(found)), self.options.split_names
        starts = find_start_times(found[name], np.bincount(whole).tolist())
        at = ",".join(f"{split}={start}" for split, start in zip(names[1:], starts, strict=False))
        by_time = {"split_at": at, "split_by": name}
        self.ask(
            f"The records are not in the order of {name}, so {names[-1]} would not have the newest.",
            Answer("the newest are to be held out", by_time, without=["splits", "ordered"]),
            as_it_is,
        )

    def _assign_at_times(self, pool: _Pool, starts: Mapping[str, str]) -> tuple[Array, str]:
        scan, name = pool.scan, self.options.split_by
        if name is None or name == NO_GROUPS:
            names = find_time_features(scan.singles)
            if not names:
                raise UsageError(
                    f"{option('split_at')} needs a feature with one time a record. Name it with "
                    f"{option('split_by', Placeholder('FEATURE'))}."
                )
            if len(names) > 1:
                answers = [Answer(f"the splits go by {name}", {"split_by": name}) for name in names]
                raise self.stop(f"The records have several times: {listing(names)}.", *answers)
            name = names[0]
            self.options = replace(self.options, split_by=name)
        scan.require(name, "split_at")
        if not is_ordinal(feature := scan.singles[name]):
            raise UsageError(f"{option('split_at')} needs times or numbers, and {name!r} is {feature.describe()}.")
        times = scan.read_times(name)
        if times is None or times.first_gap is not None:
            raise scan.refuse_gap(name, times.first_gap or 0 if times else 0)
        return cut_at(pool.of(times.values), starts), f"by {name}"

    def _drop_shared_windows(self, survey: Survey, pool: _Pool, series: Array | None, overlap: Overlap) -> Survey:
        """Windows that exist cannot be cut, so those that reach into the next split are left out."""
        assert survey.splits is not None
        own = np.zeros(pool.count, np.uint8) if series is None else pool.of(series)
        is_shared = find_near_cuts(pool.of(survey.splits[1]), own, overlap.reach)
        shared = pool.of(np.arange(survey.count))[is_shared]
        if not len(shared) or (self._is_replay and not self.options.decided.overlap):
            return survey
        text = f"Left out {counted(len(shared), 'window')} that would share records with the next split."
        self._decisions.take(text, changes_data=True)
        return keep_positions(survey, np.delete(np.arange(survey.count), shared))


def _find_first_members(parents: Array) -> tuple[Array, Array]:
    """The first record of each parent, ascending, and each record's index into those."""
    _, firsts, owners = np.unique(parents, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[owners]


def _number_series(scan: FeatureScan, names: Sequence[str]) -> Array:
    hashes: Array = np.zeros(scan.survey.count, np.uint64)
    for name in names:
        hashes = mix(hashes, 0) ^ scan.read_values(name).hashes
    return np.unique(hashes, return_inverse=True)[1]


def _format_shares(shares: Mapping[str, float]) -> str:
    """Shares in these proportions, as the user would type them."""
    rounded = [round(share / sum(shares.values()), 4) for share in shares.values()]
    rounded[0] = round(1 - sum(rounded[1:]), 4)
    return ",".join(f"{name}={share:g}" for name, share in zip(shares, rounded, strict=True))


def _find_only_label(schema: Mapping[str, Feature]) -> str:
    labels = [name for name, feature in schema.items() if looks_like_label(name, feature)]
    if len(labels) != 1:
        advice = option("stratify", Placeholder("FEATURE"))
        raise UsageError(f"There are {len(labels)} labels, so name the feature: {advice}.")
    return labels[0]
