"""Find the splits and the groups that the data has, and have the rest divided. No record may leak between splits.

The source's own splits are kept: those in its names, or else in a column. Whatever belongs together stays in one
split: groups, what steps made of one record, and copies of a file.

One `Splitter` serves a conversion from its source through its steps, since a step may drop the feature that tells the
splits, or may need them beforehand. All that it takes on evidence goes into `Decided`, and a replay only follows that.

A feature that is named like an id is asked about if it repeats among up to 16,384 of its values. Copies of a file are
found only within one conversion, and not under `split_by`. A group's value counts without its case and outer spaces.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardwright import limits
from shardwright.blocks.conform import Rules
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Mapper, Overlap, Survey, digest
from shardwright.converters.splits import NO_GROUPS, SPLIT_WORDS, names_an_id, split_in
from shardwright.converters.surveys import TILE_PARENT
from shardwright.errors import DataError, counted, listing, option
from shardwright.format.schema import Schema
from shardwright.pipelines.options import Options
from shardwright.pipelines.splits.feature_scan import NO_CHOICE, Choices, FeatureScan
from shardwright.pipelines.splits.requested import INDEPENDENT, Divider, answer_with_groups
from shardwright.pipelines.splits.series import find_steps_back, find_time_features, mostly_go_forward
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import names_an_entity, names_people

_LIKELY_NAME = re.compile(r"split|set$|usage|partition|phase|stage|fold$|mode$|purpose", re.IGNORECASE)
_MOST_LIKELY_VALUES = 8
_NAME_LENGTH = 64
_FEWEST_IDS = 10  # With fewer values, a vendor_id or a store_id is rather a category.
_MOST_CANDIDATES = 3


class Splitter:
    """Settles the splits of one conversion. `options` gains what it settles, and `how` says that in words.

    Args:
        stored_splits: Those of the dataset that is added to. They may get no record.
    """

    def __init__(
        self,
        options: Options,
        decisions: Decisions,
        choose_scan: Callable[[Survey], Mapper],
        stored_splits: Sequence[str] = (),
    ) -> None:
        self._divider = Divider(options, decisions, stored_splits)
        self._decisions, self._choose_scan, self._is_replay = decisions, choose_scan, decisions.is_replay
        self._seen: set[str] = set()

    @property
    def options(self) -> Options:
        return self._divider.options

    @property
    def how(self) -> str:
        return self._divider.how

    def _scan(self, survey: Survey, rules: Rules | None = None) -> FeatureScan:
        return FeatureScan(survey, rules or Rules(survey.features), self._choose_scan(survey))

    def finish(self, survey: Survey, rules: Rules) -> tuple[Survey, Rules]:
        """The survey with the splits that are to be written, and the rules with the feature that groups records."""
        if not self._seen:
            survey = self.examine(survey, windows_follow=False, function_follows=False, rules=rules)
        if not survey.is_divided:
            survey = self._divider.divide(self._scan(survey, rules), None, survey.overlap)
        groups = self._find_group_features(self._scan(survey, rules))
        features = {name: replace(rules.schema[name], groups=True) for name in groups}
        overlap = survey.overlap or Overlap(0)
        self._divider.decide(
            overlap=overlap.reach,
            series=list(overlap.series),
            is_shuffled=overlap.is_shuffled or (bool(overlap.reach) and self._divider.is_random),
            has_siblings=not groups and (survey.has_siblings or survey.groups is not None),
        )
        return survey, replace(rules, schema=Schema({**rules.schema, **features}))

    def _find_group_features(self, scan: FeatureScan) -> list[str]:
        survey, singles = scan.survey, scan.singles
        names = [name for name in singles if name == self.options.group_feature]
        names += [name for name, feature in survey.features.items() if feature.groups and name in singles]
        owners = survey.parents if survey.groups is None else survey.groups
        if names or self._is_replay or owners is None or not (survey.has_siblings or survey.groups is not None):
            return names
        for name in dict.fromkeys([self.options.decided.groups, "key", TILE_PARENT]):  # A function may pass it on.
            if name in singles and _lie_within(owners, scan.read_values(name).hashes):
                return [name]
        return []

    # What the source and its features tell.

    def examine(
        self, survey: Survey, *, windows_follow: bool, function_follows: bool, rules: Rules | None = None
    ) -> Survey:
        """Take the splits and the groups that the records' features tell, before a later step can drop those."""
        is_source = not self._seen
        scan = self._scan(survey, rules)
        new = {name: feature for name, feature in scan.singles.items() if name not in self._seen}
        self._seen.update(scan.rules.schema, survey.features)
        if survey.is_divided:
            if is_source:
                self._ask_about_ids(scan, new, is_forced=False)
            return survey
        if is_source:
            survey = self._settle_copies(self._settle_own_splits(survey))
        try:
            survey = self._settle_column(survey, scan, new)
        except DataError:
            if not self.options.split_column or not function_follows:
                raise  # Else a function may still give the feature values that name splits.
        if is_source and not self.options.decided.groups and not self._is_replay:
            self._choose_groups(scan)
        name = self.options.decided.groups
        is_wanted = windows_follow or (self.options.splits and self.options.split_by != NO_GROUPS)
        if is_wanted and name in scan.singles and (is_source or name == self.options.group_feature):
            survey = replace(survey, groups=self._divider.read_groups(name, scan))
        if self.will_deal(survey) and not name and not windows_follow and not survey.overlap:
            self._ask_about_ids(scan, new, is_forced=is_source and survey.has_siblings)
        return survey

    def _settle_own_splits(self, survey: Survey) -> Survey:
        options = self.options
        if survey.splits is None:
            return survey
        is_kept = options.own_splits is not False and not options.split_column
        if self._is_replay:
            is_kept &= options.decided.own_splits
        self._divider.decide(own_splits=is_kept)
        self._divider.how = "the source's own" if is_kept else ""
        return survey if is_kept else replace(survey, splits=None)

    def _settle_copies(self, survey: Survey) -> Survey:
        if not self._is_replay:
            self._divider.decide(copies=survey.parents is not None)
        return survey if self.options.decided.copies else replace(survey, parents=None)

    def _settle_column(self, survey: Survey, scan: FeatureScan, new: Mapping[str, Feature]) -> Survey:
        options = self.options
        name = options.split_column or options.decided.column
        if name in (scan.singles if options.split_column else new):
            values = scan.read_choices(name)
        elif name or self._is_replay or options.own_splits is False:
            return survey
        else:
            has_several = survey.splits is not None and len(survey.splits[0]) > 1
            likely = [name for name, feature in new.items() if _may_hold_splits(name, feature)]
            for name in [] if has_several and options.own_splits else likely:
                values = scan.read_choices(name)
                if self._takes_column(name, values, survey):
                    self._divider.decide(column=name)
                    break
            else:
                return survey
        splits = _assign_by_column(name, values, scan)
        self._divider.how = f"from the values of {name}"
        return replace(survey, splits=splits)

    def _takes_column(self, name: str, values: Choices, survey: Survey) -> bool:
        names_splits, texts = holds_splits(name, values), listing(values.texts)
        if names_splits is False:
            return False
        from_column = Answer(f"{name} holds the splits", {"split_column": name}, without=["split"])
        if survey.splits is not None and len(survey.splits[0]) > 1:
            names, assignment = survey.splits
            is_met = np.zeros((len(names), NO_CHOICE + 1), bool)
            is_met[assignment, values.codes] = True
            if is_met.sum() > len(names):
                self._divider.ask(
                    f"The names tell some splits ({listing(names)}), and feature {name} tells others ({texts}).",
                    from_column,
                    Answer("the names hold them", {"own_splits": True}),
                )
            return False
        if names_splits is None and not self.options.own_splits:
            self._divider.ask(
                f"Only some values of feature {name} name splits ({texts}).",
                from_column,
                Answer("it is a feature like any other", {"own_splits": False}),
            )
            return False
        pooled = Answer("they are to be pooled", {"own_splits": False})
        self._decisions.take(f"Took each record's split from feature {name}.", other=pooled)
        return True

    def _choose_groups(self, scan: FeatureScan) -> None:
        names = [name for name in scan.singles if name in scan.survey.features and scan.survey.features[name].groups]
        if self.options.group_feature:
            names = [self.options.group_feature]
        if len(names) > 1:  # Episodes lie within patients, so whole patients have whole episodes.
            names.sort(key=lambda name: len(scan.sample_counts(name)))
        self._divider.decide(groups=names[0] if names else "")

    def _ask_about_ids(self, scan: FeatureScan, singles: Mapping[str, Feature], *, is_forced: bool) -> None:
        if not self._divider.weighs_evidence:
            return
        repeating = _find_repeating_ids(scan, {n: f for n, f in singles.items() if n != self.options.stratify})
        answers = [answer_with_groups(name) for name in repeating]
        if repeating:
            text = f"Values of {listing(repeating)} repeat, so a random split would put the same one on both sides."
        elif is_forced:
            text = "Some of these records belong together, and none of their features tells which."
            answers = [Answer("those are neighbours", {"ordered": True}, without=["stratify"])]
        else:
            return
        self._divider.ask(text, *answers, INDEPENDENT)

    # What windows and packing need.

    def will_deal(self, survey: Survey) -> bool:
        """Whether the records are still to be dealt to several splits."""
        return len(self.options.splits or ()) > 1 and not self.options.ordered and not survey.is_divided

    def find_series_features(self, survey: Survey, by: Sequence[str], size: int) -> tuple[str, ...]:
        """The features whose values no window of `size` records may span. `by` are those that the user names."""
        scan = self._scan(survey)
        marked = [name for name in self._find_marked(survey) if name in scan.singles]
        by = tuple(dict.fromkeys([*by, *marked]))
        if not by and survey.groups is None and not self._is_replay:
            repeating = _find_repeating_ids(scan, scan.singles, times=max(2, size))
            if repeating:
                raise self._divider.stop(
                    f"Values of {listing(repeating)} repeat, and a window would span several.",
                    *(Answer(f"each {name} is a series", {"by": name}) for name in repeating),
                    Answer("all records are one series", {"by": NO_GROUPS}),
                )
        people = [name for name in by if names_people(name)]
        if people and self.will_deal(survey) and survey.groups is None and self._divider.weighs_evidence:
            self._divider.ask(
                f"Windows of one {people[0]} would be on both sides of a split.",
                answer_with_groups(people[0]),
                Answer("the later part of each series is to be held out", {"ordered": True}, without=["stratify"]),
            )
        return by

    def _find_marked(self, survey: Survey) -> list[str]:
        name = self.options.decided.groups
        if not name:
            return []
        return [name, *(name for name, feature in survey.features.items() if feature.groups)]

    def find_time_breaks(self, survey: Survey, series: Array) -> Array | None:
        """Whether each record is older than the one before it in its series; None if none is."""
        scan = self._scan(survey)
        names = [self.options.decided.time] if self._is_replay else find_time_features(scan.singles)
        found = {}
        for name in names if survey.scale == 1 else ():
            if name in scan.singles and (times := scan.read_times(name)):
                found[name] = find_steps_back(times.values, series)
                if not found[name].any():
                    return None
        if not found:
            return None
        name = min(found, key=lambda name: found[name].sum())
        as_they_come = Answer("the records are one series as they come", {"by": NO_GROUPS})
        if not mostly_go_forward(found[name]):
            text = f"Feature {name} often steps back in time, and windows follow the order of the source. Sort it."
            raise self._divider.stop(text, replace(as_they_come, without=["by"]))
        self._divider.decide(time=name)
        places = counted(int(found[name].sum()), "place")
        self._decisions.take(f"No window spans the {places} where {name} steps back in time.")
        return found[name]

    def divide_early(self, survey: Survey, series: Array | None = None, overlap: Overlap | None = None) -> Survey:
        """Settle the splits now, unless the records that a step makes of several can be dealt one by one."""
        options = self.options
        is_windowed = overlap is not None and (overlap.reach > 0 or (bool(overlap.series) and not options.stratify))
        if series is not None and survey.parents is not None and _lie_within(series, survey.parents):
            # Whole parents go to a split, and their series with them.
            self._divider.has_whole_series, is_windowed, series = True, False, np.zeros_like(series)
        goes_in_order = options.ordered or options.split_at or (is_windowed and self._divider.weighs_evidence)
        has_groups = survey.groups is not None and options.split_by != NO_GROUPS
        if survey.is_divided or not (options.splits or options.split_at) or not (goes_in_order or has_groups):
            return survey
        divided = self._divider.divide(self._scan(survey), series, overlap or survey.overlap)
        # What a later function has kept from an earlier run was made for that run's splits.
        return replace(divided, stamp=lambda: digest([survey.stamp(), options.to_json()]))


def _lie_within(inner: Array, outer: Array) -> bool:
    """Whether the records that share a number in `inner` always share one in `outer`."""
    _, firsts, owners = np.unique(inner, return_index=True, return_inverse=True)
    return bool((outer == outer[firsts][owners]).all())


def _find_repeating_ids(scan: FeatureScan, singles: Mapping[str, Feature], times: int = 0) -> list[str]:
    """The features that are named like ids and have a value twice or, with `times`, that often on average."""
    found = []
    for name, feature in singles.items():
        is_entity = names_an_entity(name)
        is_key = feature.dtype in (*dtypes.INTEGERS, *dtypes.STRINGS) and not feature.classes
        if names_an_id(name) and is_key:
            counts = scan.sample_counts(name)
            if (
                len(counts) >= (2 if is_entity or times else _FEWEST_IDS)
                and counts.max() > 1
                and counts.mean() >= times
            ):
                found.append((not is_entity, name))
    return [name for _, name in sorted(found, key=lambda item: item[0])][:_MOST_CANDIDATES]


def _assign_by_column(name: str, values: Choices, scan: FeatureScan) -> tuple[list[str], Array]:
    """The names of the splits, and each position's index into them."""
    if not 0 < len(values.texts) <= limits.SPLITS:
        raise DataError(
            f"Feature {name!r} must have 1 to {limits.SPLITS} distinct values to name splits. To keep records "
            f"with one value together, pass {option('splits', 'train=0.9,val=0.1')} {option('split_by', name)}."
        )
    if values.first_gap is not None:
        raise scan.refuse_gap(name, values.first_gap)
    splits = _name_splits(name, values.texts)
    names = sorted(set(splits), key=_rank)
    by_code = np.zeros(NO_CHOICE + 1, np.uint8)  # A bad record is rejected from whichever split.
    by_code[: len(splits)] = list(map(names.index, splits))
    return names, by_code[values.codes]


def _name_splits(feature: str, texts: Sequence[str]) -> list[str]:
    """A split's name for each value. Spaces around a value do not count, and other signs become underscores."""
    names = [re.sub(r"\W", "_", text.strip()) for text in texts]
    first_with: dict[str, str] = {}
    for text, name in zip(map(str.strip, texts), names, strict=True):
        if not 0 < len(name) <= _NAME_LENGTH:
            raise DataError(f"Feature {feature!r} has the value {text!r}, and a split's name has 1 to 64 letters.")
        # Some file systems could not tell their shards apart, and the likely cause is a slip.
        if first_with.setdefault(name.lower(), text) != text:
            raise DataError(
                f"Feature {feature!r} has the values {first_with[name.lower()]!r} and {text!r}, which are too alike "
                "to be two splits. Spell them the same, or further apart."
            )
    return names


def _rank(name: str) -> tuple[int, str]:
    found = split_in(name)
    return SPLIT_WORDS.index(found.split) if found else len(SPLIT_WORDS), name


def _may_hold_splits(name: str, feature: Feature) -> bool:
    return _LIKELY_NAME.search(name) is not None and (feature.dtype == "text" or bool(feature.classes))


def holds_splits(name: str, values: Choices) -> bool | None:
    """None where some values name several splits, and others name none. A mode of travel may be the train."""
    found = [split_in(text.strip()) for text in values.texts]
    splits = {word.split for word in found if word}
    if len(splits) < (1 if "split" in name.lower() else 2) or len(found) > _MOST_LIKELY_VALUES:
        return False
    return True if all(found) else None
