"""From a source and the user's options to a plan: survey it, settle the schema, and assign the splits.

Settle the schema of a conversion from the source, the user's wishes and the dataset that is added to.

A feature is *found* by the survey, *stored* in the dataset that is added to, or *wanted* by the user's schema. What
is stored or wanted is *declared*, and binds: the source's values must fit it.

Classes that a source has, and the dataset that it is added to has not.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from shardwright import limits, storage
from shardwright.blocks.checks import can_cast
from shardwright.blocks.conform import Rules
from shardwright.blocks.labels import find_classes
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import (
    Context,
    LeftOut,
    Mapper,
    Part,
    Source,
    Stepped,
    Stepping,
    Survey,
    UserMapper,
    ask_about_left_out,
    scan_spans,
)
from shardwright.converters.surveys import ask_about_coordinates, reshaped, with_kinds
from shardwright.errors import DataError, Error, UsageError, listing, option, suggestion, unknown
from shardwright.format.manifest import Manifest, check_split_name
from shardwright.pipelines.commit import with_stored_rules
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, check_shard_limit
from shardwright.pipelines.splits.splitter import Splitter
from shardwright.pipelines.splits.values import ValueReader
from shardwright.pipelines.steps.chain import survey_steps
from shardwright.questions import AmbiguityError, Answer
from shardwright.schema import dtypes
from shardwright.schema.feature import EXPECTATIONS, Feature
from shardwright.schema.resemblance import looks_like_label
from shardwright.schema.schema import Schema, fitted, rounded


def unknown_classes(survey: Survey, rules: Rules, scan: Mapper, decisions: Decisions) -> dict[str, list[str]]:
    """The names that some record has and its label lacks, by feature, in the order in which they get their ids."""
    unknown = {}
    for name, feature in rules.schema.items():
        found = survey.features.get(name)
        if not feature.classes or found is None:
            continue
        known = set(feature.classes)
        if found.dtype == "text" or not known.issuperset(found.classes or ()):
            parts = [survey.part(rows) for rows in scan_spans(survey.count)]
            used = set[str]().union(*scan(f"Reading {name}", partial(_used, name=name, classes=found.classes), parts))
            classes = find_classes(used, feature.classes, has_gaps=not feature.shape)
            for change in classes.changes(name):
                decisions.take(change, changes_data=True)
            if classes.new:
                own = [label for label in found.classes or () if label in classes.new]
                unknown[name] = list(dict.fromkeys([*own, *classes.new]))
    return unknown


def _used(part: Part, name: str, classes: tuple[str, ...] | None) -> set[str]:
    """A label's blocks hold its names, or ids into `classes`."""
    used: set[str] = set()
    for block in part.blocks([name]):
        column = block.columns.get(name)
        if column is not None and column.dtype == "text":
            used.update(pc.unique(column.values).to_pylist())
        elif column is not None and column.dtype in dtypes.INTEGERS and classes:
            used.update(classes[index] for index in np.unique(column.values).tolist() if 0 <= index < len(classes))
    return used


def with_classes(rules: Rules, unknown: dict[str, list[str]], notes: list[str]) -> Rules:
    features = dict(rules.schema)
    for name, new in unknown.items():
        classes = (*(features[name].classes or ()), *new)
        if len(classes) > limits.CLASSES:
            raise DataError(f"Feature {name!r} would have over {limits.CLASSES:,} classes, which is the limit.")
        features[name] = replace(features[name], classes=classes)
        notes.append(f"Feature {name} has new classes, with ids from {len(classes) - len(new)}: {listing(new)}.")
    return replace(rules, schema=Schema(features))


def refusal(unknown: dict[str, list[str]]) -> DataError:
    lines = [
        f"Feature {name!r} has classes that the dataset lacks: {listing([repr(label) for label in new])}."
        for name, new in unknown.items()
    ]
    return DataError("\n".join([*lines, f"Pass {option('new_classes', True)} to give them the next ids."]))


_LINES_SHOWN = 10


@dataclass(frozen=True)
class Declared:
    """The features that bind.

    Attributes:
        is_partial: Whether the source may have others beside them.
        fixed: Those that the user's schema names. The others may widen to take new records in.
    """

    features: dict[str, Feature]
    is_partial: bool
    fixed: frozenset[str]

    @classmethod
    def of(cls, wanted: Schema | None, stored: Schema | None) -> "Declared":
        fixed = frozenset(wanted or ())
        if stored is None:
            return cls(dict(wanted or {}), wanted is None or wanted.partial, fixed)
        if foreign := [name for name, feature in stored.items() if not feature.is_writable]:
            raise UsageError(
                f"Nothing can be added to this dataset, as it has {listing(foreign, 3)} in another writer's form. "
                "`shardwright convert dataset DATASET -o NEW` writes a copy that can be added to."
            )
        features = dict(stored)
        if wanted is not None:
            wanted = fitted(wanted, stored)
            expected = {name: stored[name] for name in stored if name in wanted or not wanted.partial}
            _require_same_names(expected, wanted, "The schema does not match the dataset")
            features |= {name: _with_wishes(name, stored[name], wanted[name]) for name in wanted}
        return cls(features, False, fixed)


def _with_wishes(name: str, stored: Feature, wanted: Feature) -> Feature:
    """A stored feature binds. The user's schema may add expectations to it, or loosen its shape."""
    loosens = len(wanted.shape) == len(stored.shape) and all(
        new in (None, old) for new, old in zip(wanted.shape, stored.shape, strict=True)
    )
    is_same = (wanted.dtype, wanted.classes, wanted.stored_shape) == (stored.dtype, stored.classes, stored.stored_shape)
    if not (is_same and loosens):
        raise DataError(f"Feature {name!r} is stored as {stored.describe()}, and the schema says {wanted.describe()}.")
    expectations = {key: getattr(wanted, key) for key in EXPECTATIONS}
    return replace(stored, shape=wanted.shape, optional=stored.optional or wanted.optional, **expectations)


def settle(survey: Survey, declared: Declared, casts: Mapping[str, str], notes: list[str]) -> Rules:
    """The rules for the write. `notes` gains one for each feature that is widened."""
    found = _with_casts(survey.features, casts, declared.features)
    # A feature with no value at all in this source is just missing throughout.
    expected = {name: feature for name, feature in declared.features.items() if name in found or not feature.optional}
    if declared.is_partial:
        for name in expected:
            if name not in found:
                raise DataError(f"The schema has {name!r}, and the source does not. {suggestion(name, found)}")
        features = found | declared.features
    else:
        _require_same_names(expected, found, "The source does not match the schema")
        features = dict(declared.features)

    source_classes = {}
    for name, old in declared.features.items():
        new = found.get(name)
        if new is None:
            continue
        if name not in declared.fixed and (wider := _widened(old, new)) != old:
            features[name] = wider
            gaps = ", with missing values" if wider.optional else ""
            notes.append(f"Feature {name} is now {wider.describe()}{gaps}, to take these records in.")
        if new.classes is not None and old.classes is not None and new.classes != old.classes:
            source_classes[name] = new.classes
    return Rules(Schema(features), frozenset(casts), dict(survey.recipes), source_classes)


def _with_casts(
    surveyed: Mapping[str, Feature], casts: Mapping[str, str], declared: Mapping[str, Feature]
) -> dict[str, Feature]:
    found = dict(surveyed)
    for name, dtype in casts.items():
        if name not in found:
            raise unknown(f"feature in {option('cast')}", name, found)
        feature = found[name]
        if name in declared and declared[name].dtype != dtype:
            raise UsageError(
                f"{option('cast')} makes {name!r} {dtype}, but it is declared or stored as {declared[name].dtype}."
            )
        if not can_cast(feature.dtype, dtype):
            raise UsageError(f"Feature {name!r} is {feature.dtype}, which cannot be cast to {dtype}.")
        if feature.traits.names_classes and dtype not in dtypes.INTEGERS:
            feature = replace(feature, kind="array", classes=None)
        found[name] = feature.retyped(dtype=dtype)
    return found


def _widened(old: Feature, new: Feature) -> Feature:
    """Only changes under which the shards that exist still read the same."""
    if new.optional and old.max_missing is None:
        with_gaps = replace(old, optional=True)
        if old.stored_shape or not with_gaps.needs_stored_shape:
            old = with_gaps
    if old.encoding == "image" and new.is_image:
        sizes = tuple(a if a == b else None for a, b in zip(old.shape[:2], new.shape[:2], strict=True))
        old = replace(old, shape=(*sizes, old.shape[2]))
    return old


def _require_same_names(expected: Mapping[str, Feature], found: Mapping[str, Feature], title: str) -> None:
    lines = [f"  {name}: expected {expected[name].describe()}, found nothing" for name in expected if name not in found]
    lines += [f"  {name}: expected nothing, found {found[name].describe()}" for name in found if name not in expected]
    if lines:
        advice = f"Choose or rename features with {option('features')}."
        raise DataError("\n".join([f"{title}:", *lines[:_LINES_SHOWN], advice]))


_SMALL_SOURCE_BYTES = 2_000_000_000
_NAMES_SHOWN = 20
_SORTED_RUN = 4  # In a random order, a label stays the same for fewer records than this, unless one class is most.


@dataclass(frozen=True)
class Site:
    """Where a survey does its work.

    Attributes:
        run_user_code, durable: What steps need (see `Stepping`); None where there can be none.
        is_sample: Whether steps may make do with a few records.
        scan_here: A `scan` that stays on this machine, where the usual one would launch a pipeline on a cluster.
        guard: See `Runner.guard`.
    """

    scan: Mapper
    scratch: str
    run_user_code: UserMapper | None = None
    durable: str = ""
    is_sample: bool = False
    scan_here: Mapper | None = None
    guard: Callable[[Callable[[], bool] | None], None] | None = None

    @classmethod
    def of(cls, runner: Runner, durable: str = "", *, is_sample: bool = False) -> "Site":
        durable = durable or storage.join(runner.scratch, "steps")
        run_user_code = partial(runner.map, isolated=True)
        return cls(runner.scan, runner.scratch, run_user_code, durable, is_sample, runner.here().scan, runner.guard)

    def scan_of(self, survey: Survey) -> Mapper:
        """For a pass over one feature. The driver reads a small source in less time than a launch takes."""
        return self.scan_here if self.scan_here and survey.size < _SMALL_SOURCE_BYTES else self.scan


def _declared_floats(options: Options, features: Mapping[str, Feature]) -> list[str]:
    """Those that a schema.pbtxt says are FLOAT, and that no earlier write has stored with more digits."""
    return [
        name
        for name in rounded(options.schema)
        if name in features and features[name].dtype == "float32" and name not in options.cast
    ]


def context_for(options: Options, kept: Manifest | None, site: Site, decisions: Decisions) -> Context:
    declared = Declared.of(options.schema, kept.schema if kept else None)
    features = dict(declared.features)
    for name in options.reshape.keys() & features.keys():  # The source sees its values before they are reshaped.
        features[name] = Feature(features[name].dtype, (None,), optional=features[name].optional)
    return Context(
        site.scan,
        site.scratch,
        features,
        {**dict.fromkeys(_declared_floats(options, features), "float32"), **options.cast},
        options.budget,
        own_splits=False if options.split_column else options.own_splits,
        reshaped=frozenset(options.reshape),
        is_partial=declared.is_partial,
        new_classes=options.new_classes,
        deals_splits=len(options.splits or ()) > 1 and not options.split_by,
        fixed=declared.fixed,
        split_by=options.split_by,
        kinds=options.kind,
        cast_by_user=frozenset(options.cast),
        stored_splits=frozenset(kept.splits if kept else ()),
        guard=site.guard,
        decisions=decisions,
    )


class Planner:
    """Plans one write.

    Args:
        kept: What stays of the dataset that is written to.
        is_replay: Whether this is a past write, which follows `options.decided` and asks nothing of its own.
    """

    def __init__(self, options: Options, kept: Manifest | None, site: Site, *, is_replay: bool = False) -> None:
        self.decisions = Decisions(is_replay=is_replay)
        self._options, self._kept, self._site = with_stored_rules(options, kept), kept, site
        stored_splits = list(kept.splits) if kept else []
        self._splitter = Splitter(self._options, self.decisions, site.scan_of, stored_splits)

    @contextmanager
    def _questions_first(self) -> Iterator[None]:
        """The reading that was gone on with, in place of an answer, may be the cause of an error."""
        try:
            yield
        except Error as error:
            for question in error.questions if isinstance(error, AmbiguityError) else ():
                self.decisions.ask(question.text, *question.answers)
            self.decisions.require_answers()
            raise

    def survey(self, source: Source) -> Survey:
        options, site = self._options, self._site
        context = context_for(options, self._kept, site, self.decisions)
        if site.run_user_code is not None:
            stepping = Stepping(survey_steps, site.run_user_code, site.durable, site.is_sample, self._splitter)
            context = replace(context, stepping=stepping)
        survey = source.survey(context)
        if not survey.count:
            raise DataError("The source has no records.")
        if not survey.features:
            raise DataError("The records have no features.")
        if not isinstance(source, Stepped):  # Steps make records of any size, so their source is judged before them.
            ask_about_left_out(source, survey, context)
        if options.reshape:
            survey = reshaped(survey, options.reshape, context)
        survey = with_kinds(survey, options.kind, is_last=True)
        if any(recipe.resizes for recipe in survey.recipes.values()):
            ask_about_coordinates(survey.features, context, "follow the images to their new size")
        return survey

    def plan(self, source: Source) -> Plan:
        with self._questions_first():
            plan = self._plan(source)
        self.decisions.require_answers()
        for name in plan.names:  # They may come from the data.
            check_split_name(name)
        self._require_records(plan)
        if self._options.strict:
            self.decisions.require_no_change()
        plan.notes[:0] = map(str, self.decisions.taken)
        return plan

    def _plan(self, source: Source) -> Plan:
        options, kept = self._options, self._kept
        survey = self.survey(source)
        scan = self._site.scan_of(survey)
        notes = [*survey.notes, *_left_out_notes(survey.left_out)]
        rules = settle(survey, Declared.of(options.schema, kept.schema if kept else None), options.cast, notes)
        if floats := [name for name in _declared_floats(options, rules.schema) if name in survey.features]:
            text = f"The schema says FLOAT for {listing(floats)}, so those numbers are rounded to float32."
            self.decisions.take(text, {"cast": dict.fromkeys(floats, "float32")})
            rules = replace(rules, rounded=rules.rounded.union(floats))
        check_shard_limit(survey, rules.schema, options)
        # Where bad records may be set aside and nothing else is said, a record of a new class is one of them.
        if options.new_classes or (kept and not options.budget(survey.count)):
            unknown = unknown_classes(survey, rules, scan, self.decisions)
            if unknown and not options.new_classes:
                raise refusal(unknown)
            rules = with_classes(rules, unknown, notes)
        survey, rules = self._splitter.finish(survey, rules)
        options = self._splitter.options
        if options.shuffle is None and options.compression == "gzip":
            options = replace(options, shuffle=self._needs_shuffle(ValueReader(survey, rules, scan), options))
        is_shuffled = bool(survey.overlap) and bool(options.shuffle or options.decided.is_shuffled)
        decided = replace(options.decided, options=self.decisions.options(), is_shuffled=is_shuffled)
        return Plan.make(survey, rules, replace(options, decided=decided), notes, self._splitter.how)

    def _needs_shuffle(self, reader: ValueReader, options: Options) -> bool:
        """A gzip shard is read from its start, so a reader cannot mix classes that are stored one after another."""
        survey = reader.survey
        if options.ordered or options.split_at or survey.overlap or any(f.groups for f in survey.features.values()):
            return False  # Their order has a meaning.
        assert survey.splits is not None
        for name, feature in reader.singles.items():
            if looks_like_label(name, feature):
                labels = reader.values(name).hashes[survey.splits[1] == 0]
                runs, classes = np.count_nonzero(np.diff(labels)) + 1, len(np.unique(labels))
                if 1 < classes <= runs < 2 * classes and len(labels) >= _SORTED_RUN * runs:
                    kept = Answer("their order matters", {"shuffle": False})
                    self.decisions.take(f"Shuffled the records, as they are sorted by {name}.", other=kept)
                    return True
        return False

    def _require_records(self, plan: Plan) -> None:
        """The sample of a dry run need not reach every split."""
        if self.decisions.is_replay or plan.survey.scale != 1:
            return
        for name, count in zip(plan.names, plan.counts, strict=True):
            if count or (self._kept and name in self._kept.splits):
                continue
            if name not in plan.options.split_names or not plan.options.names_its_splits:
                pooling = option("own_splits", False)
                raise DataError(f"The source's split {name!r} has no record. Leave it out, or pool all with {pooling}.")
            change = option("split_at" if plan.options.split_at else "splits")
            raise UsageError(f"Split {name!r} would be empty ({plan.splitting}). Change {change}.")


def _left_out_notes(left_out: Sequence[LeftOut]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for item in left_out:
        by_reason.setdefault(item.reason, []).append(item.name)
    return [f"Left out {listing(names, _NAMES_SHOWN)}: {reason}." for reason, names in by_reason.items()]
