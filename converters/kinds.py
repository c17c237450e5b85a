"""Arrays of coordinates that their source does not mark. They must be known before the pictures are cut or resized."""

from collections.abc import Mapping
from dataclasses import replace

from shardwright.converters.source import Context, Survey
from shardwright.errors import context as about
from shardwright.errors import option, unknown
from shardwright.format.feature import Feature
from shardwright.format.kinds import Kind
from shardwright.format.resemblance import looks_like_coordinates
from shardwright.questions import Answer


def with_kinds(survey: Survey, kinds: Mapping[str, str], *, is_last: bool) -> Survey:
    """The survey with the kinds that the user gives. Unless it `is_last`, a later step may bring some features."""
    features = dict(survey.features)
    for name, kind in kinds.items():
        if name in features:
            dtype = features[name].dtype if kind == "array" else "float32"
            with about(f"Feature {name!r}"):
                features[name] = features[name].retyped(kind=kind, dtype=dtype)
        elif is_last:
            raise unknown(f"feature in {option('kind')}", name, features)
    return replace(survey, features=features)


def ask_about_coordinates(features: Mapping[str, Feature], context: Context, what: str) -> None:
    """`what` completes "it would have to ..."."""
    for name, feature in features.items():
        if feature.traits != Kind() or feature.provenance or name in context.kinds or name in context.declared:
            continue
        if kind := looks_like_coordinates(name, feature.dtype, feature.shape):
            rounded = {"cast": {name: "float32"}} if feature.dtype == "float64" else {}
            context.decisions.ask(
                f"Feature {name} looks like {kind}, which would have to {what}.",
                Answer(f"it holds {kind}, in pixels", {"kind": {name: kind}, **rounded}),
                Answer("it is to stay as it is", {"kind": {name: "array"}}),
            )
