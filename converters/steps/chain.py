"""The survey of a source with steps: the source's own, passed through each step in turn."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from shardwright.converters.images.records import TilingContext
from shardwright.converters.source import Context, Stepped, Survey, digest
from shardwright.converters.steps import specs
from shardwright.converters.steps.derived import conformed
from shardwright.converters.steps.functions import with_functions
from shardwright.converters.steps.join import with_join
from shardwright.converters.steps.pack import with_pack
from shardwright.converters.steps.tiles import with_tiles
from shardwright.converters.steps.windows import with_windows
from shardwright.errors import DataError

# A source may narrow these by what it sees, so that "007" becomes 7, and 0.1 a float32.
_UNNARROWED = ("text", "float64")


def survey_steps(source: Stepped, context: Context) -> Survey:
    assert context.stepping is not None
    # What the user declares is about the records that come out of the last step.
    casts = _source_casts(source.steps, context)
    inner = replace(context, declared={}, casts=casts, reshaped=frozenset(), is_partial=True, new_classes=False)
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
        else:
            for number, step in enumerate(steps, place):
                survey = _with_step(survey, step, inner, number)
        place += len(steps)
    return survey


def _source_casts(steps: Sequence[specs.Step], context: Context) -> dict[str, str]:
    """The dtypes to read the source in. They are known only where no function stands between it and the shards."""
    if any(isinstance(step, specs.FunctionStep) and not isinstance(step, specs.Filter) for step in steps):
        return {}
    dtypes = {name: feature.dtype for name, feature in context.declared.items()} | dict(context.casts)
    return {name: dtype for name, dtype in dtypes.items() if dtype in _UNNARROWED}


def _with_step(survey: Survey, step: specs.Step, context: Context, place: int) -> Survey:
    if isinstance(step, specs.Join):
        return with_join(survey, step, context, place)
    if isinstance(step, specs.Windows):
        return with_windows(survey, step, context)
    if isinstance(step, specs.Tiles):
        return with_tiles(survey, step, context)
    assert isinstance(step, specs.Pack)
    return with_pack(survey, step, context)


def _base_survey(source: Stepped, context: Context, inner: Context) -> Survey:
    base = source.base
    if base.schema is not None:
        inner = replace(inner, declared=base.schema, is_partial=base.schema.partial)
    elif all(isinstance(step, specs.Filter) for step in source.steps):  # The features come out as they go in.
        inner = context
    first = next((step for step in source.steps if not isinstance(step, specs.Join)), None)
    if isinstance(first, specs.Tiles):
        inner = TilingContext(**vars(inner))
    survey = base.survey(inner)
    if not survey.count:
        raise DataError("The source has no records.")
    features = survey.features | dict(base.schema or {})
    described = digest([base.describe()])
    return replace(survey, features=features, stamp=lambda: digest([described, survey.stamp()]))
