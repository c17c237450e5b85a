"""From a source and the user's options to a plan: survey it, settle the schema, and assign the splits."""

from shardwright.converters.reshape import reshaped
from shardwright.converters.source import Context, Mapper, Source, Survey
from shardwright.errors import DataError
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest
from shardwright.pipelines import new_classes, splitting
from shardwright.pipelines.existing import check_groups
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan
from shardwright.pipelines.remarks import Remarks
from shardwright.pipelines.schemas import Declared, settle


def context_for(options: Options, kept: Manifest | None, scan: Mapper, scratch: str) -> Context:
    declared = Declared.of(options.schema, kept.schema if kept else None)
    features = dict(declared.features)
    for name in options.reshape.keys() & features.keys():  # The source sees its values before they are reshaped.
        features[name] = Feature(features[name].dtype, (None,), optional=features[name].optional)
    return Context(
        scan,
        scratch,
        features,
        options.cast,
        options.budget,
        own_splits=False if options.split_column else options.own_splits,
        reshaped=frozenset(options.reshape),
        is_partial=declared.is_partial,
        new_classes=options.new_classes,
    )


def survey_of(source: Source, options: Options, kept: Manifest | None, scan: Mapper, scratch: str) -> Survey:
    context = context_for(options, kept, scan, scratch)
    survey = source.survey(context)
    if not survey.count:
        raise DataError("The source has no records.")
    if not survey.features:
        raise DataError("The records have no features.")
    return reshaped(survey, options.reshape, context) if options.reshape else survey


def make_plan(source: Source, options: Options, kept: Manifest | None, scan: Mapper, scratch: str) -> Plan:
    """`kept` is what stays of the dataset that is written to."""
    group_warnings = check_groups(kept, options)
    survey = survey_of(source, options, kept, scan, scratch)
    remarks = Remarks.of(survey)
    remarks.warnings += group_warnings
    rules = settle(survey, Declared.of(options.schema, kept.schema if kept else None), options.cast, remarks.notes)
    # Where bad records may be set aside and nothing else is said, a record of a new class is one of them.
    if options.new_classes:
        rules = new_classes.with_classes(rules, new_classes.unknown_classes(survey, rules, scan), remarks.notes)
    elif kept and not options.budget(survey.count) and (unknown := new_classes.unknown_classes(survey, rules, scan)):
        raise new_classes.refusal(unknown)
    plan = Plan.make(survey, rules, splitting.assign(survey, rules, options, scan, remarks), options, remarks)
    for name, count in zip(plan.names, plan.counts, strict=True):
        if not count:
            remarks.notes.append(f"No group fell into split {name}.")
    if options.strict:
        remarks.require_no_warning()
    return plan
