"""From a source and the user's options to a plan: survey it, settle the schema, and assign the splits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shardwright import storage
from shardwright.blocks.conform import left_by_resize
from shardwright.converters.decisions import Decisions
from shardwright.converters.reshape import reshaped
from shardwright.converters.source import Context, Mapper, Source, Stepping, Survey, UserMapper
from shardwright.converters.steps.chain import survey_steps
from shardwright.errors import DataError, option
from shardwright.execution.runner import Runner
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest
from shardwright.pipelines import new_classes, splitting
from shardwright.pipelines.existing import check_groups
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, check_shard_limit
from shardwright.pipelines.remarks import Remarks
from shardwright.pipelines.schemas import Declared, settle

_SMALL_SOURCE_BYTES = 2_000_000_000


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


def context_for(options: Options, kept: Manifest | None, site: Site, decisions: Decisions) -> Context:
    declared = Declared.of(options.schema, kept.schema if kept else None)
    features = dict(declared.features)
    for name in options.reshape.keys() & features.keys():  # The source sees its values before they are reshaped.
        features[name] = Feature(features[name].dtype, (None,), optional=features[name].optional)
    stepping = None
    if site.run_user_code is not None:
        stepping = Stepping(
            survey_steps,
            site.run_user_code,
            site.durable,
            site.is_sample,
            options.splits,
            options.ordered,
            options.split_by,
        )
    return Context(
        site.scan,
        site.scratch,
        features,
        options.cast,
        options.budget,
        own_splits=False if options.split_column else options.own_splits,
        reshaped=frozenset(options.reshape),
        is_partial=declared.is_partial,
        new_classes=options.new_classes,
        names_splits=options.names_its_splits,
        stepping=stepping,
        guard=site.guard,
        decisions=decisions,
    )


def survey_of(source: Source, options: Options, kept: Manifest | None, site: Site, decisions: Decisions) -> Survey:
    context = context_for(options, kept, site, decisions)
    try:
        survey = source.survey(context)
    except DataError:
        decisions.require_answers()  # The reading that the source went on with may be the cause.
        raise
    if not survey.count:
        raise DataError("The source has no records.")
    if not survey.features:
        raise DataError("The records have no features.")
    return reshaped(survey, options.reshape, context) if options.reshape else survey


def make_plan(source: Source, options: Options, kept: Manifest | None, site: Site) -> Plan:
    """`kept` is what stays of the dataset that is written to."""
    group_warnings = check_groups(kept, options)
    decisions = Decisions()
    survey = survey_of(source, options, kept, site, decisions)
    decisions.require_answers()
    scan = site.scan_of(survey)
    remarks = Remarks.of(survey)
    remarks.warnings += group_warnings
    rules = settle(survey, Declared.of(options.schema, kept.schema if kept else None), options.cast, remarks.notes)
    check_shard_limit(survey, rules.schema, options)
    remarks.warnings += left_by_resize(rules.schema, rules.recipes)
    # Where bad records may be set aside and nothing else is said, a record of a new class is one of them.
    if options.new_classes:
        rules = new_classes.with_classes(rules, new_classes.unknown_classes(survey, rules, scan), remarks.notes)
    elif kept and not options.budget(survey.count) and (unknown := new_classes.unknown_classes(survey, rules, scan)):
        raise new_classes.refusal(unknown)
    plan = Plan.make(survey, rules, splitting.assign(survey, rules, options, scan, remarks), options, remarks)
    for name, count in zip(plan.names, plan.counts, strict=True):
        if count:
            continue
        said = f"No group fell into split {name}."
        # An append, or the sample of a dry run, need not reach every split.
        if options.split_by and not options.append and survey.scale == 1:
            remarks.warnings.append(f"{said} Give it a larger share, or try another {option('seed')}.")
        else:
            remarks.notes.append(said)
    remarks.notes[:0] = map(str, decisions.taken)
    if options.strict:
        decisions.require_no_change()
        remarks.require_no_warning()
    return plan
