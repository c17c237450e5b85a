"""From a source and the user's options to a plan: survey it, settle the schema, and assign the splits."""

from shardwright.converters.source import Context, Mapper, Source, Survey
from shardwright.errors import DataError
from shardwright.format.manifest import Manifest
from shardwright.pipelines import splitting
from shardwright.pipelines.existing import require_same_groups
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan
from shardwright.pipelines.remarks import Remarks
from shardwright.pipelines.schemas import declared_features, settle


def context_for(options: Options, kept: Manifest | None, scan: Mapper, scratch: str) -> Context:
    declared = declared_features(options.schema, kept.schema if kept else None)
    return Context(scan, scratch, declared, options.cast, options.budget, own_splits=options.own_splits)


def survey_of(source: Source, options: Options, kept: Manifest | None, scan: Mapper, scratch: str) -> Survey:
    survey = source.survey(context_for(options, kept, scan, scratch))
    if not survey.count:
        raise DataError("The source has no records.")
    if not survey.features:
        raise DataError("The records have no features.")
    return survey


def make_plan(source: Source, options: Options, kept: Manifest | None, scan: Mapper, scratch: str) -> Plan:
    """`kept` is what stays of the dataset that is written to."""
    require_same_groups(kept, options)
    survey = survey_of(source, options, kept, scan, scratch)
    remarks = Remarks.of(survey)
    declared = declared_features(options.schema, kept.schema if kept else None)
    rules, notes = settle(survey, declared, options.cast, may_widen=options.schema is None)
    remarks.notes += notes
    names, assignment = splitting.assign(survey, rules, options, scan)
    plan = Plan.make(survey, rules, names, assignment, options, remarks)
    remarks.notes += [
        f"No group fell into split {n}." for n, count in zip(names, plan.counts, strict=True) if not count
    ]
    if options.strict:
        remarks.require_no_warning()
    return plan
