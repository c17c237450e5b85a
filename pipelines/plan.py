"""The plan of a write: all that is decided before the first record is written.

The `Planner` surveys the source, settles the schema (`declared`), gives each position its split (`splits`), and
counts the shards (`sharding`). Every open question stops it, all in one message. The same source and options give
the same `Plan` on any runner, and that is what lets a job resume and a past write be replayed.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from shardwright import storage
from shardwright.blocks.conform import Rules
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import (
    Context,
    LeftOut,
    Mapper,
    Source,
    Survey,
    spans,
)
from shardwright.cores import require_memory
from shardwright.errors import DataError, Error, UsageError, listing, option
from shardwright.format.manifest import Manifest, check_split_name
from shardwright.format.schema import Schema, rounded_features
from shardwright.pipelines import sharding
from shardwright.pipelines.declared import Declared, add_classes, find_unknown_classes, refuse_classes, settle_schema
from shardwright.pipelines.destination import inherit_split_rules
from shardwright.pipelines.execution.runner import LARGE_BYTES, Runner
from shardwright.pipelines.options import Options
from shardwright.pipelines.sharding import SourceTask
from shardwright.pipelines.splits.feature_scan import SCAN_BYTES, FeatureScan
from shardwright.pipelines.splits.seeded import count_members
from shardwright.pipelines.splits.splitter import Splitter
from shardwright.pipelines.steps.chain import survey_source
from shardwright.pipelines.steps.step import Stepping
from shardwright.questions import AmbiguityError, Answer
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import looks_like_label

_MANY_IMAGES = 4000
_SMALL_SOURCE_BYTES = 2_000_000_000
_NAMES_SHOWN = 20
_POSITION_BYTES = 24
_SORTED_RUN = 4  # In a random order, a label stays the same for fewer records than this, unless one class is most.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to write.

    Attributes:
        rules: The schema, and what is done to values to make them fit it.
        names, counts, shards: The name of each split, its records before any is rejected, and its shards.
        assignment: Each position's index into those.
        record_bytes: About the size of a record before compression.
        options: The user's, with all that was settled.
        notes, splitting: For a person: what was taken or left out, and what decided the splits.
    """

    survey: Survey
    rules: Rules
    names: list[str]
    counts: list[int]
    shards: list[int]
    assignment: Array
    record_bytes: float
    options: Options
    notes: list[str]
    splitting: str

    @property
    def size(self) -> float:
        """About how many bytes all shards will take before compression."""
        return self.record_bytes * self.survey.count

    @property
    def schema(self) -> Schema:
        return Schema(self.rules.schema)

    @property
    def is_large(self) -> bool:
        """Whether writing it repays the start of worker processes."""
        images = sum(feature.encoding == "image" for feature in self.rules.schema.values()) * self.survey.count
        return self.size > LARGE_BYTES or images > _MANY_IMAGES

    def range_tasks(self, count: int) -> list[SourceTask]:
        """About `count` tasks of consecutive rows."""
        ranges = spans(self.survey.count, math.ceil(self.survey.count / count))
        return [SourceTask.of(self.survey, number, rows) for number, rows in enumerate(ranges)]

    def shard_tasks(self) -> list[SourceTask]:
        """Tasks that each write one shard of every split or, of a wide table with small shards, several."""
        count = min(max(self.shards), sharding.count_affordable_tasks(self.size, len(self.rules.schema)))
        instead = f"Raise {option('shards')}"
        require_memory("Writing a shard", self.survey.count // count, _POSITION_BYTES, instead)
        return list(sharding.make_shard_tasks(self.survey, self.counts, self.shards, count))


@dataclass(frozen=True)
class Site:
    """Where a survey does its work.

    Attributes:
        scratch, durable: Folders that every worker sees: one that goes with the job, and one that a rerun finds.
        runner: None inside a worker of the user's own pipeline, where no steps can run.
        is_sample: Whether steps may make do with a few records.
    """

    scan: Mapper
    scratch: str
    runner: Runner | None = None
    durable: str = ""
    is_sample: bool = False

    @classmethod
    def of(cls, runner: Runner, durable: str = "", *, is_sample: bool = False) -> "Site":
        return cls(runner.scan, runner.scratch, runner, durable or storage.join(runner.scratch, "steps"), is_sample)

    def choose_scan(self, survey: Survey) -> Mapper:
        """For a pass over one feature. This machine reads a small source in less time than a launch takes."""
        return self.runner.here().scan if self.runner and survey.size < _SMALL_SOURCE_BYTES else self.scan


def _find_declared_floats(options: Options, features: Mapping[str, Feature]) -> list[str]:
    """Those that a schema.pbtxt says are FLOAT, and that no earlier write has stored with more digits."""
    return [
        name
        for name in rounded_features(options.schema)
        if name in features and features[name].dtype == "float32" and name not in options.cast
    ]


def make_context(options: Options, kept: Manifest | None, site: Site, decisions: Decisions) -> Context:
    """What a source is told of the conversion that surveys it."""
    declared = Declared.of(options.schema, kept.schema if kept else None)
    features = dict(declared.features)
    for name in options.reshape.keys() & features.keys():  # The source sees its values before they are reshaped.
        features[name] = Feature(features[name].dtype, (None,), optional=features[name].optional)
    return Context(
        map=site.scan,
        scratch=site.scratch,
        declared=features,
        casts={**dict.fromkeys(_find_declared_floats(options, features), "float32"), **options.cast},
        budget=options.budget,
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
        guard=site.runner.guard if site.runner else None,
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
        self._options, self._kept, self._site = inherit_split_rules(options, kept), kept, site
        stored_splits = list(kept.splits) if kept else []
        self._splitter = Splitter(self._options, self.decisions, site.choose_scan, stored_splits)

    @contextmanager
    def _asking_first(self) -> Iterator[None]:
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
        context = make_context(options, self._kept, site, self.decisions)
        stepping = None
        if site.runner is not None:
            stepping = Stepping(
                runner=site.runner, folder=site.durable, splitting=self._splitter, is_sample=site.is_sample
            )
        return survey_source(source, context, stepping, reshape=options.reshape)

    def plan(self, source: Source) -> Plan:
        with self._asking_first():
            plan = self._plan(source)
        self.decisions.require_answers()
        for name in plan.names:  # They may come from the data.
            check_split_name(name)
        self._require_records(plan)
        sharding.require_room(len(self._kept.shards) if self._kept else 0, sum(plan.shards))
        if self._options.strict:
            self.decisions.require_no_change()
        plan.notes[:0] = map(str, self.decisions.taken)
        return plan

    def _plan(self, source: Source) -> Plan:
        survey = self.survey(source)
        notes = [*survey.notes, *_describe_left_out(survey.left_out)]
        rules = self._settle_rules(survey, notes)
        # Too many shards are refused before the splits are dealt, which looks at every position.
        sharding.count_shards([survey.count], sharding.estimate_record_bytes(survey, rules.schema), self._options)
        survey, rules = self._splitter.finish(survey, self._settle_classes(survey, rules, notes))
        options = self._settle_options(FeatureScan(survey, rules, self._site.choose_scan(survey)))
        assert survey.splits is not None
        names, assignment = survey.splits
        counts = [count_members(assignment, split) for split in range(len(names))]
        record_bytes = sharding.estimate_record_bytes(survey, rules.schema)
        return Plan(
            survey=survey,
            rules=rules,
            names=names,
            counts=counts,
            shards=sharding.count_shards(counts, record_bytes, options),
            assignment=assignment,
            record_bytes=record_bytes,
            options=options,
            notes=notes,
            splitting=self._splitter.how,
        )

    def _settle_rules(self, survey: Survey, notes: list[str]) -> Rules:
        options, stored = self._options, self._kept.schema if self._kept else None
        rules = settle_schema(survey, Declared.of(options.schema, stored), options.cast, notes)
        floats = [name for name in _find_declared_floats(options, rules.schema) if name in survey.features]
        if floats:
            text = f"The schema says FLOAT for {listing(floats)}, so those numbers are rounded to float32."
            self.decisions.take(text, {"cast": dict.fromkeys(floats, "float32")})
        return replace(rules, rounded=rules.rounded.union(floats))

    def _settle_classes(self, survey: Survey, rules: Rules, notes: list[str]) -> Rules:
        """Where bad records may be set aside and nothing else is said, a record of a new class is one of them."""
        options = self._options
        if not options.new_classes and (not self._kept or options.budget(survey.count)):
            return rules
        unknown = find_unknown_classes(survey, rules, self._site.choose_scan(survey), self.decisions)
        if unknown and not options.new_classes:
            raise refuse_classes(unknown)
        return add_classes(rules, unknown, notes)

    def _settle_options(self, scan: FeatureScan) -> Options:
        """The user's, with all that a replay must follow."""
        options = self._splitter.options
        if options.shuffle is None and options.compression == "gzip":
            options = replace(options, shuffle=self._needs_shuffle(scan, options))
        is_shuffled = bool(scan.survey.overlap) and bool(options.shuffle or options.decided.is_shuffled)
        decided = replace(options.decided, options=self.decisions.options(), is_shuffled=is_shuffled)
        return replace(options, decided=decided)

    def _needs_shuffle(self, scan: FeatureScan, options: Options) -> bool:
        """A gzip shard is read from its start, so a reader cannot mix classes that are stored one after another."""
        survey = scan.survey
        if options.ordered or options.split_at or survey.overlap or any(f.groups for f in survey.features.values()):
            return False  # Their order has a meaning.
        assert survey.splits is not None
        for name, feature in scan.singles.items():
            if looks_like_label(name, feature):
                instead = f"Pass {option('shuffle', True)} or {option('shuffle', False)}"
                require_memory(f"To tell whether the records are sorted by {name}", survey.count, SCAN_BYTES, instead)
                labels = scan.read_values(name).hashes[survey.splits[1] == 0]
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


def _describe_left_out(left_out: Sequence[LeftOut]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for item in left_out:
        by_reason.setdefault(item.reason, []).append(item.name)
    return [f"Left out {listing(names, _NAMES_SHOWN)}: {reason}." for reason, names in by_reason.items()]
