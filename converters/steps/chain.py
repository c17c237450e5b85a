"""The survey of a source with steps: the source's own, passed through each step in turn."""

from dataclasses import replace
from itertools import groupby

from shardwright.converters.source import Context, Stepped, Survey, digest
from shardwright.converters.steps import specs
from shardwright.converters.steps.derived import conformed
from shardwright.converters.steps.functions import with_functions
from shardwright.errors import DataError


def survey_steps(source: Stepped, context: Context) -> Survey:
    assert context.stepping is not None
    # What the user declares is about the records that come out of the last step.
    inner = replace(context, declared={}, casts={}, reshaped=frozenset(), is_partial=True, new_classes=False)
    survey = _base_survey(source, context, inner)
    place = 0
    for is_function, group in groupby(source.steps, lambda step: isinstance(step, specs.FunctionStep)):
        steps = list(group)
        if is_function:
            functions = [step for step in steps if isinstance(step, specs.FunctionStep)]
            is_last = place + len(steps) == len(source.steps)
            survey = with_functions(
                conformed(survey), functions, context if is_last else inner, context.stepping, place
            )
        place += len(steps)
    return survey


def _base_survey(source: Stepped, context: Context, inner: Context) -> Survey:
    base = source.base
    if base.schema is not None:
        inner = replace(inner, declared=base.schema, is_partial=base.schema.partial)
    elif all(isinstance(step, specs.Filter) for step in source.steps):  # The features come out as they go in.
        inner = context
    survey = base.survey(inner)
    if not survey.count:
        raise DataError("The source has no records.")
    features = survey.features | dict(base.schema or {})
    described = digest([base.describe()])
    return replace(survey, features=features, stamp=lambda: digest([described, survey.stamp()]))
