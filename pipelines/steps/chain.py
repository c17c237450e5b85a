"""The survey of a source with steps: the source's own, passed through each step in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from shardwright.blocks import json_values
from shardwright.converters import step_specs
from shardwright.converters.images.records import TilingContext
from shardwright.converters.source import Context, Stepped, Survey, ask_about_left_out, digest
from shardwright.converters.surveys import ask_about_coordinates, conformed, with_kinds
from shardwright.errors import DataError
from shardwright.pipelines.steps.functions import with_functions
from shardwright.pipelines.steps.join import with_join
from shardwright.pipelines.steps.pack import with_pack
from shardwright.pipelines.steps.tiles import with_tiles
from shardwright.pipelines.steps.windows import with_windows
from shardwright.schema.feature import Feature

# A source may narrow these by what it sees, so that "007" becomes 7, and 0.1 a float32.
_UNNARROWED = ("text", "float64")


def survey_steps(source: Stepped, context: Context) -> Survey:
    assert context.stepping is not None
    # What the user declares is about the records that come out of the last step.
    casts = _source_casts(source.steps, context)
    inner = replace(context, declared={}, casts=casts, reshaped=frozenset(), is_partial=True, new_classes=False)
    survey = _examined(_base_survey(source, context, inner), source.steps, context)
    place = 0
    for is_function, group in groupby(source.steps, lambda step: isinstance(step, step_specs.FunctionStep)):
        steps = list(group)
        if is_function:
            functions = [step for step in steps if isinstance(step, step_specs.FunctionStep)]
            is_last = place + len(steps) == len(source.steps)
            if any(recipe.resizes for recipe in survey.recipes.values()):
                ask_about_coordinates(survey.features, context, "follow the images to their new size")
            context.decisions.require_answers()  # Functions may run for hours.
            before = survey.features
            survey = with_functions(
                conformed(survey), functions, context if is_last else inner, context.stepping, place
            )
            survey = _with_meanings(survey, before, functions, context)
            survey = _examined(survey, source.steps[place + len(steps) :], context)
        else:
            for number, step in enumerate(steps, place):
                survey = _with_step(survey, step, inner, number, context)
                if isinstance(step, step_specs.Join):
                    survey = _examined(survey, source.steps[number + 1 :], context)
        place += len(steps)
    return survey


def _with_meanings(
    survey: Survey, before: Mapping[str, Feature], functions: Sequence[step_specs.FunctionStep], context: Context
) -> Survey:
    """After functions. Filters change no value, so what the features meant before still holds."""
    features = dict(survey.features)
    for name, feature in survey.features.items():
        if name in before and not _makes_records(functions):
            old = before[name]
            columns = old.columns if old.shape[-1:] == feature.shape[-1:] else None
            features[name] = replace(feature, columns=columns, units=old.units, groups=old.groups, swap=old.swap)
        elif feature.traits.holds_json and name not in before and name not in context.declared:
            context.decisions.take(json_values.kept_whole(name))
    return replace(survey, features=features)


def _examined(survey: Survey, later: Sequence[step_specs.Step], context: Context) -> Survey:
    assert context.stepping is not None
    survey, splitting = with_kinds(survey, context.kinds, is_last=False), context.stepping.splitting
    if splitting is None:
        return survey
    return splitting.examine(
        survey,
        windows_follow=any(isinstance(step, step_specs.Windows) for step in later),
        function_follows=any(isinstance(step, step_specs.FunctionStep) for step in later),
    )


def _makes_records(steps: Sequence[step_specs.Step]) -> bool:
    return any(isinstance(step, step_specs.FunctionStep) and not isinstance(step, step_specs.Filter) for step in steps)


def _source_casts(steps: Sequence[step_specs.Step], context: Context) -> dict[str, str]:
    """The dtypes to read the source in. They are known only where no function stands between it and the shards."""
    if _makes_records(steps):
        return {}
    dtypes = {name: feature.dtype for name, feature in context.declared.items()} | dict(context.casts)
    return {name: dtype for name, dtype in dtypes.items() if dtype in _UNNARROWED}


def _with_step(survey: Survey, step: step_specs.Step, context: Context, place: int, outer: Context) -> Survey:
    if isinstance(step, step_specs.Join):
        return with_join(survey, step, context, place)
    if isinstance(step, step_specs.Windows):
        return with_windows(survey, step, context)
    if isinstance(step, step_specs.Tiles):
        return with_tiles(survey, step, context, outer)
    assert isinstance(step, step_specs.Pack)
    return with_pack(survey, step, context)


def _base_survey(source: Stepped, context: Context, inner: Context) -> Survey:
    base = source.base
    if base.schema is not None:
        inner = replace(inner, declared=base.schema, is_partial=base.schema.partial)
    elif all(isinstance(step, step_specs.Filter) for step in source.steps):  # The features come out as they go in.
        inner = context
    first = next((step for step in source.steps if not isinstance(step, step_specs.Join)), None)
    if isinstance(first, step_specs.Tiles):
        inner = TilingContext(**vars(inner))
    survey = base.survey(replace(inner, feeds_function=_makes_records(source.steps)))
    if not survey.count:
        raise DataError("The source has no records.")
    ask_about_left_out(base, survey, context)
    features = survey.features | dict(base.schema or {})
    described = digest([base.describe()])
    return replace(survey, features=features, stamp=lambda: digest([described, survey.stamp()]))
