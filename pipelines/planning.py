"""From a source and the user's options to a plan: survey it, settle the schema, and assign the splits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardwright import storage
from shardwright.converters.decisions import Decisions
from shardwright.converters.kinds import ask_about_coordinates, with_kinds
from shardwright.converters.reshape import reshaped
from shardwright.converters.source import (
    Context,
    LeftOut,
    Mapper,
    Source,
    Stepped,
    Stepping,
    Survey,
    UserMapper,
    ask_about_left_out,
)
from shardwright.converters.steps.chain import survey_steps
from shardwright.errors import DataError, Error, UsageError, listing, option
from shardwright.execution.runner import Runner
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest, check_split_name
from shardwright.format.resemblance import looks_like_label
from shardwright.format.schema import rounded
from shardwright.pipelines import new_classes
from shardwright.pipelines.existing import with_stored_rules
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, check_shard_limit
from shardwright.pipelines.schemas import Declared, settle
from shardwright.pipelines.splitter import Splitter
from shardwright.pipelines.values import ValueReader
from shardwright.questions import AmbiguityError, Answer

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
            unknown = new_classes.unknown_classes(survey, rules, scan, self.decisions)
            if unknown and not options.new_classes:
                raise new_classes.refusal(unknown)
            rules = new_classes.with_classes(rules, unknown, notes)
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
