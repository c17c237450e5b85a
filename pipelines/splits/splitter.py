"""Which split each record goes to. No record may leak into a split that is held out.

The source's own splits are kept: those in its names, or else in a column. What the user asks for then divides only
train. Whatever belongs together stays in one split: groups, what steps made of one record, and copies of a file.
Windows that overlap are split in order.

One `Splitter` serves a conversion from its source through its steps, since a step may drop the feature that tells the
splits, or may need them beforehand. All that it takes on evidence goes into `Decided`, and a replay only follows that.

Splits that a source gives as the values of a feature.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardwright import limits
from shardwright.blocks.conform import Rules
from shardwright.converters import step_specs
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Mapper, Overlap, Survey, digest
from shardwright.converters.splits import NO_GROUPS, SPLIT_WORDS, names_an_entity, names_an_id, names_people, split_in
from shardwright.errors import DataError, counted, listing, option
from shardwright.format.hashing import mix
from shardwright.pipelines.options import Options
from shardwright.pipelines.splits import division as timing
from shardwright.pipelines.splits.division import INDEPENDENT, Divider, kept_whole
from shardwright.pipelines.splits.values import ValueReader, Values
from shardwright.pipelines.steps.tiles import PARENT
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.schema import Schema

_LIKELY_NAME = re.compile(r"split|set$|usage|partition|phase|stage|fold$|mode$|purpose", re.IGNORECASE)
_MOST_LIKELY_VALUES = 8
_NAME_LENGTH = 64


def read_column(name: str, reader: ValueReader) -> Values:
    return reader.values(name, most_texts=limits.SPLITS)


def splits_from(name: str, values: Values, reader: ValueReader) -> tuple[list[str], Array]:
    """The names of the splits, and each position's index into them."""
    if not 0 < len(values.texts) <= limits.SPLITS:
        raise DataError(
            f"Feature {name!r} must have 1 to {limits.SPLITS} distinct values to name splits. To keep records "
            f"with one value together, pass {option('splits', 'train=0.9,val=0.1')} {option('split_by', name)}."
        )
    if values.first_gap is not None:
        raise reader.no_split(name, values.first_gap)
    splits = _split_names(name, values.texts)
    names = sorted(set(splits.values()), key=_rank)
    assignment = np.zeros(len(values.hashes), np.uint8)  # A bad record is rejected from whichever split.
    for key, split in splits.items():
        assignment[values.hashes == np.uint64(key)] = names.index(split)
    return names, assignment


def _split_names(feature: str, texts: dict[int, str]) -> dict[int, str]:
    """A split's name for each value. Spaces around a value do not count, and other signs become underscores."""
    names = {key: re.sub(r"\W", "_", text.strip()) for key, text in texts.items()}
    first_with: dict[str, str] = {}
    for key, name in names.items():
        text = texts[key].strip()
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


def may_hold_splits(name: str, feature: Feature) -> bool:
    return _LIKELY_NAME.search(name) is not None and (feature.dtype == "text" or bool(feature.classes))


def holds_splits(name: str, values: Values) -> bool | None:
    """None where some values name several splits, and others name none. A mode of travel may be the train."""
    found = [split_in(text.strip()) for text in values.texts.values()]
    splits = {word.split for word in found if word}
    if len(splits) < (1 if "split" in name.lower() else 2) or len(found) > _MOST_LIKELY_VALUES:
        return False
    return True if all(found) else None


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
        scan_of: Callable[[Survey], Mapper],
        stored_splits: Sequence[str] = (),
    ) -> None:
        self._divider = Divider(options, decisions, stored_splits)
        self._decisions, self._scan_of, self._is_replay = decisions, scan_of, decisions.is_replay
        self._seen: set[str] = set()

    @property
    def options(self) -> Options:
        return self._divider.options

    @property
    def how(self) -> str:
        return self._divider.how

    def _reader(self, survey: Survey, rules: Rules | None = None) -> ValueReader:
        return ValueReader(survey, rules or Rules(survey.features), self._scan_of(survey))

    def finish(self, survey: Survey, rules: Rules) -> tuple[Survey, Rules]:
        """The survey with the splits that are to be written, and the rules with the feature that groups records."""
        if not self._seen:
            survey = self.examine(survey, (), rules)
        if not survey.is_divided:
            survey = self._divider.divide(self._reader(survey, rules), None, survey.overlap)
        groups = self._group_features(self._reader(survey, rules))
        features = {name: replace(rules.schema[name], groups=True) for name in groups}
        overlap = survey.overlap or Overlap(0)
        self._divider.decide(
            overlap=overlap.reach,
            series=list(overlap.series),
            is_shuffled=overlap.is_shuffled or (bool(overlap.reach) and self._divider.is_random),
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
            if name in singles and _lie_within(owners, reader.values(name).hashes):
                return [name]
        return []

    # What the source and its features tell.

    def examine(self, survey: Survey, later: Sequence[step_specs.Step], rules: Rules | None = None) -> Survey:
        is_source = not self._seen
        reader = self._reader(survey, rules)
        new = {name: feature for name, feature in reader.singles.items() if name not in self._seen}
        self._seen.update(reader.rules.schema, survey.features)
        windows_follow = any(isinstance(step, step_specs.Windows) for step in later)
        if survey.is_divided:
            if is_source:
                self._ask_about_ids(reader, new, is_forced=False)
            return survey
        if is_source:
            survey = self._with_copies(self._with_own_splits(survey))
        try:
            survey = self._with_column(survey, reader, new)
        except DataError:
            if not self.options.split_column or not any(isinstance(step, step_specs.FunctionStep) for step in later):
                raise  # Else a function may still give the feature values that name splits.
        if is_source and not self.options.decided.groups and not self._is_replay:
            self._choose_groups(reader)
        name = self.options.decided.groups
        is_wanted = windows_follow or (self.options.splits and self.options.split_by != NO_GROUPS)
        if is_wanted and name in reader.singles and (is_source or name == self.options.group_feature):
            survey = replace(survey, groups=self._divider.read_groups(name, reader))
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
        self._divider.decide(own_splits=is_kept)
        self._divider.how = "the source's own" if is_kept else ""
        return survey if is_kept else replace(survey, splits=None)

    def _with_copies(self, survey: Survey) -> Survey:
        if not self._is_replay:
            self._divider.decide(copies=survey.parents is not None)
        return survey if self.options.decided.copies else replace(survey, parents=None)

    def _with_column(self, survey: Survey, reader: ValueReader, new: Mapping[str, Feature]) -> Survey:
        options = self.options
        name = options.split_column or options.decided.column
        if name in (reader.singles if options.split_column else new):
            values = read_column(name, reader)
        elif name or self._is_replay or options.own_splits is False:
            return survey
        else:
            has_several = survey.splits is not None and len(survey.splits[0]) > 1
            likely = [name for name, feature in new.items() if may_hold_splits(name, feature)]
            for name in [] if has_several and options.own_splits else likely:
                values = read_column(name, reader)
                if self._takes_column(name, values, survey):
                    self._divider.decide(column=name)
                    break
            else:
                return survey
        splits = splits_from(name, values, reader)
        self._divider.how = f"from the values of {name}"
        return replace(survey, splits=splits)

    def _takes_column(self, name: str, values: Values, survey: Survey) -> bool:
        names_splits, texts = holds_splits(name, values), listing(list(values.texts.values()))
        if names_splits is False:
            return False
        from_column = Answer(f"{name} holds the splits", {"split_column": name}, without=["split"])
        if survey.splits is not None and len(survey.splits[0]) > 1:
            names, assignment = survey.splits
            pairs = np.unique(mix(values.hashes, 0) ^ assignment)
            if len(pairs) > len(names):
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

    def _choose_groups(self, reader: ValueReader) -> None:
        names = [name for name in reader.singles if reader.survey.features.get(name, Feature("bool")).groups]
        if self.options.group_feature:
            names = [self.options.group_feature]
        if len(names) > 1:  # Episodes lie within patients, so whole patients have whole episodes.
            names.sort(key=lambda name: len(reader.sampled_counts(name)))
        self._divider.decide(groups=names[0] if names else "")

    def _ask_about_ids(self, reader: ValueReader, singles: Mapping[str, Feature], *, is_forced: bool) -> None:
        if not self._divider.weighs_evidence:
            return
        repeating = _repeating_ids(reader, {n: f for n, f in singles.items() if n != self.options.stratify})
        answers = [kept_whole(name) for name in repeating]
        if repeating:
            text = f"Values of {listing(repeating)} repeat, so a random split would put the same one on both sides."
        elif is_forced:
            text = "Some of these records belong together, and none of their features tells which."
            answers = [Answer("those are neighbours", {"ordered": True}, without=["stratify"])]
        else:
            return
        self._divider.ask(text, *answers, INDEPENDENT)

    # What windows and packing need.

    def deals(self, survey: Survey) -> bool:
        return len(self.options.splits or ()) > 1 and not self.options.ordered and not survey.is_divided

    def series_features(self, survey: Survey, step: step_specs.Windows) -> tuple[str, ...]:
        reader = self._reader(survey)
        marked = [name for name in self._marked(survey) if name in reader.singles]
        by = tuple(dict.fromkeys([*step.by, *marked]))
        if not by and survey.groups is None and not self._is_replay:
            repeating = _repeating_ids(reader, reader.singles, times=max(2, step.size))
            if repeating:
                raise self._divider.stop(
                    f"Values of {listing(repeating)} repeat, and a window would span several.",
                    *(Answer(f"each {name} is a series", {"by": name}) for name in repeating),
                    Answer("all records are one series", {"by": NO_GROUPS}),
                )
        people = [name for name in by if names_people(name)]
        if people and self.deals(survey) and survey.groups is None and self._divider.weighs_evidence:
            self._divider.ask(
                f"Windows of one {people[0]} would be on both sides of a split.",
                kept_whole(people[0]),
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
            raise self._divider.stop(text, replace(as_they_come, without=["by"]))
        self._divider.decide(time=name)
        places = counted(int(found[name].sum()), "place")
        self._decisions.take(f"No window spans the {places} where {name} steps back in time.")
        return found[name]

    def divide_early(self, survey: Survey, series: Array | None = None, overlap: Overlap | None = None) -> Survey:
        options = self.options
        is_windowed = overlap is not None and (overlap.reach > 0 or (bool(overlap.series) and not options.stratify))
        if series is not None and survey.parents is not None and _lie_within(series, survey.parents):
            # Whole parents go to a split, and their series with them.
            self._divider.has_whole_series, is_windowed, series = True, False, np.zeros_like(series)
        goes_in_order = options.ordered or options.split_at or (is_windowed and self._divider.weighs_evidence)
        has_groups = survey.groups is not None and options.split_by != NO_GROUPS
        if survey.is_divided or not (options.splits or options.split_at) or not (goes_in_order or has_groups):
            return survey
        divided = self._divider.divide(self._reader(survey), series, overlap or survey.overlap)
        # What a later function has kept from an earlier run was made for that run's splits.
        return replace(divided, stamp=lambda: digest([survey.stamp(), options.recorded()]))


def _lie_within(inner: Array, outer: Array) -> bool:
    """Whether the records that share a number in `inner` always share one in `outer`."""
    _, firsts, owners = np.unique(inner, return_index=True, return_inverse=True)
    return bool((outer == outer[firsts][owners]).all())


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
