"""TFX's schema.pbtxt, through tensorflow-metadata: to features, and from them.

Such a schema knows three types, and often no shape. So what it gives is *loose*: before it meets stored features, it is
fitted to them, and INT then stands for whichever integer type they have. In both directions, what does not carry over
is given back as lines for the user. Reading goes through every field that is set, so that no new one is missed.

This is what its fields become:

    INT, FLOAT, BYTES           any stored type of that family; a conversion writes int64, float32 (rounded) and text
    shape, value_count          the shape, min_values and max_values; with neither, a conversion expects one value
    presence.min_fraction       a required feature, or max_missing; without it, all records may lack the feature
    string_domain, bool_domain  allowed
    int_domain, float_domain    min and max; finite for disallow_nan with disallow_inf
    the struct ##SEQUENCE##     feature lists
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardwright.errors import UsageError, context, listing, missing_extra
from shardwright.schema import dtypes
from shardwright.schema.feature import EXPECTATIONS, LENGTHS_SUFFIX, SHAPE, STEP_LENGTHS, Feature, list_name

_SEQUENCE = "##SEQUENCE##"  # The struct that holds a SequenceExample's feature lists.
_START = re.compile(r"(?:\s|#[^\n]*+)*+[a-z_]++(?:\s|#[^\n]*+)*+[:{<]")
_DTYPES = {"INT": "int64", "FLOAT": "float32", "BYTES": "text"}
_UNCHECKED_STAGES = ("PLANNED", "ALPHA", "DEPRECATED", "DEBUG_ONLY", "DISABLED", "VALIDATION_DERIVED")
_ONE_STRING = ("raw", "image", "tensor_proto", "tfds_bytes", "tfds_zlib")
_DIGITS = 12  # 1 - 0.9 is to be 0.1.


def is_pbtxt(text: str) -> bool:
    return _START.match(text) is not None


def _messages() -> Any:
    try:
        from tensorflow_metadata.proto.v0 import schema_pb2
    except ImportError as error:
        raise missing_extra("tensorflow-metadata", "pbtxt") from error
    return schema_pb2


class _Omissions:
    """What does not carry over, with the features that have it."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}

    def add(self, what: str, name: str | None = None) -> None:
        self._names.setdefault(what, []).extend([] if name is None else [name])

    def add_others(self, message: Any, taken: tuple[str, ...], name: str | None, prefix: str = "") -> None:
        for field, _ in message.ListFields():
            if field.name not in taken:
                self.add(prefix + field.name, name)

    def lines(self) -> tuple[str, ...]:
        return tuple(
            f"{what} of {listing(names, len(names))}" if names else what for what, names in self._names.items()
        )


def loads(text: str) -> tuple[dict[str, Feature], tuple[str, ...]]:
    """The loose features, and the constraints that they lack."""
    from google.protobuf import text_format

    try:
        schema = text_format.Parse(text, _messages().Schema())
    except text_format.ParseError as error:
        where = f"line {error.GetLine()}" if error.GetLine() else "this"
        cause = re.sub(r"^\d+:\d+ : ", "", str(error))[:300]
        raise UsageError(f"{where} is no valid part of a schema.pbtxt ({cause}).") from error
    except (RecursionError, ValueError) as error:
        raise UsageError(f"this is no valid schema.pbtxt ({error}).") from error
    left = _Omissions()
    left.add_others(schema, ("feature", "string_domain", "int_domain", "float_domain"), None)
    features: dict[str, Feature] = {}
    for name, entry, is_list in _entries(schema, left):
        if name in features:
            raise UsageError(f"the feature {name!r} stands twice.")
        with context(f"feature {name!r}"):
            features[name] = _feature(name, entry, is_list, schema, left)
    return features, left.lines()


def _entries(schema: Any, left: _Omissions) -> Iterator[tuple[str, Any, bool]]:
    """Our name for each feature, its message, and whether it is a feature list."""
    names = {entry.name for entry in schema.feature}
    for entry in schema.feature:
        if entry.name == _SEQUENCE:
            left.add_others(entry, ("name", "type", "struct_domain"), _SEQUENCE)
            left.add_others(entry.struct_domain, ("feature",), _SEQUENCE)
            members = [(list_name(own.name, names), own, True) for own in entry.struct_domain.feature]
        else:
            members = [(entry.name, entry, False)]
        for name, member, is_list in members:
            if _type(member) not in _DTYPES:
                left.add(f"type {_type(member)}, and so all else,", name)
            elif member.deprecated or _messages().LifecycleStage.Name(member.lifecycle_stage) in _UNCHECKED_STAGES:
                left.add("all, as it is not in use,", name)
            elif not (name.endswith(SHAPE) and name.removesuffix(SHAPE) in names):  # That one is our own companion.
                yield name, member, is_list


def _type(entry: Any) -> str:
    return str(_messages().FeatureType.Name(entry.type))


def _feature(name: str, entry: Any, is_list: bool, schema: Any, left: _Omissions) -> Feature:
    domain = entry.WhichOneof("domain_info")
    taken = ("name", "type", "presence", "shape", "value_count", "value_counts", "lifecycle_stage", "deprecated")
    left.add_others(entry, (*taken, "distribution_constraints", domain), name)
    fields = _list_counts(name, entry, left) if is_list else _counts(name, entry, left)
    if is_list:
        fields |= {"encoding": "feature_list", "stored_as": entry.name if entry.name != name else None}
        if entry.presence.min_fraction or entry.presence.min_count:
            left.add("presence, as an absent feature list counts as empty,", name)
    else:
        fields |= _presence(name, entry.presence, left)
    if domain and entry.distribution_constraints.min_domain_mass < 1:
        left.add("the domain, which min_domain_mass loosens,", name)
    elif domain:
        fields |= _domain(name, entry, domain, schema, left)
    return Feature(_DTYPES[_type(entry)], **fields)


def _presence(name: str, presence: Any, left: _Omissions) -> dict[str, Any]:
    share = presence.min_fraction
    if not 0 <= share <= 1:
        raise UsageError(f"min_fraction is a share from 0 to 1, not {share}.")
    if presence.min_count > (1 if share else 0):  # Any share above 0 demands one record.
        left.add("presence.min_count", name)
    if share in (0, 1):
        return {"optional": not share}
    return {"max_missing": round(1 - share, _DIGITS)}


def _bounds(count: Any, factor: int = 1) -> dict[str, Any]:
    return {
        "min_values": count.min * factor or None,
        "max_values": count.max * factor if count.HasField("max") else None,
    }


def _counts(name: str, entry: Any, left: _Omissions) -> dict[str, Any]:
    """Without any word on its length, a feature is taken as single until it is fitted."""
    if entry.HasField("shape"):
        shape = tuple(None if axis.size == -1 else axis.size for axis in entry.shape.dim)
        if None in shape:
            return {"shape": shape}
        return {"shape": () if shape == (1,) else shape, "min_values": math.prod(shape), "max_values": math.prod(shape)}
    counts = [entry.value_count] if entry.HasField("value_count") else entry.value_counts.value_count
    if len(counts) > 1:
        left.add("value_counts", name)
    if len(counts) != 1:
        return {}
    bounds = _bounds(counts[0])
    if bounds["max_values"] == 1:
        return bounds
    is_fixed = bounds["min_values"] == bounds["max_values"]
    return {"shape": (bounds["max_values"] if is_fixed else None,), **bounds}


def _list_counts(name: str, entry: Any, left: _Omissions) -> dict[str, Any]:
    """`value_counts` has the steps and then the values of a step. `value_count` has the values of all steps."""
    counts = entry.value_counts.value_count
    if len(counts) == 2 and counts[1].min == counts[1].max > 0:
        width = counts[1].max
        return {"shape": (None,) if width == 1 else (None, width), **_bounds(counts[0], width)}
    if any(count.min or count.HasField("max") for count in counts) or entry.HasField("shape"):
        left.add(entry.WhichOneof("shape_type"), name)
    return {"shape": (None, None), **_bounds(entry.value_count)}


def _domain(name: str, entry: Any, field: str, schema: Any, left: _Omissions) -> dict[str, Any]:
    domain = getattr(entry, field)
    if field == "domain":
        fields = ("string_domain", "int_domain", "float_domain")
        shared = {own.name: (kind, own) for kind in fields for own in getattr(schema, kind)}
        if domain not in shared:
            raise UsageError(f"the schema has no domain {domain!r}.")
        field, domain = shared[domain]
    case = (field, _type(entry))
    if case == ("string_domain", "BYTES"):
        left.add_others(domain, ("name", "value"), name, "string_domain.")
        if not all(isinstance(value, str) for value in domain.value):
            raise UsageError("its domain has a value that is not UTF-8.")
        return {"allowed": tuple(domain.value)}
    if case == ("bool_domain", "BYTES"):
        return {"allowed": (domain.true_value, domain.false_value)}
    if field == "bool_domain":
        return {"allowed": (0, 1)}
    if case not in (("int_domain", "INT"), ("float_domain", "FLOAT")):
        left.add(field, name)
        return {}
    is_finite = field == "float_domain" and domain.disallow_nan and domain.disallow_inf
    taken = ("name", "min", "max", *(("disallow_nan", "disallow_inf") if is_finite else ()))
    left.add_others(domain, taken, name, f"{field}.")
    bounds = {key: getattr(domain, key) for key in ("min", "max") if domain.HasField(key)}
    return {"finite": is_finite} | {key: _as_typed(bound) for key, bound in bounds.items() if not math.isinf(bound)}


def _as_typed(bound: float) -> float:
    """A float_domain holds float32, in which the 0.1 that was typed is 0.10000000149."""
    if isinstance(bound, int):
        return bound
    return float(str(dtypes.numpy_dtype("float32").type(bound)))


def _type_of(feature: Feature) -> str:
    if feature.dtype in dtypes.STRINGS:
        return "BYTES"
    return "FLOAT" if feature.dtype in dtypes.FLOATS + dtypes.COMPLEX else "INT"


def fit_features(loose: Mapping[str, Feature], found: Mapping[str, Feature]) -> dict[str, Feature]:
    """The loose features with the types of those `found`, where they admit them. One that may be absent can be."""
    features = {}
    for name, feature in loose.items():
        if name in found:
            features[name] = _fit_feature(feature, found[name])
        elif not (feature.optional and feature.max_missing is None) and not feature.is_in_feature_lists:
            features[name] = feature
    for name, feature in found.items():
        if feature.encoding in STEP_LENGTHS or name.endswith(LENGTHS_SUFFIX):
            features.setdefault(name, feature)
    return features


def _fit_feature(loose: Feature, found: Feature) -> Feature:
    wanted = {key: getattr(loose, key) for key in ("optional", *EXPECTATIONS)}
    is_one_string = _type_of(loose) == "BYTES" and found.encoding in _ONE_STRING and found.dtype not in dtypes.STRINGS
    if is_one_string and loose.allowed is None and (loose.min_values or 0) <= 1:
        wanted["min_values"] = wanted["max_values"] = None
        return replace(found, **wanted)
    is_time_with_bounds = dtypes.is_time(found.dtype) and (loose.min, loose.max) != (None, None)
    if found.classes and _type_of(loose) == "BYTES":  # A conversion has made class ids of the names.
        if loose.allowed is not None:
            wanted["allowed"] = [value for value in loose.allowed if value in found.classes]
    elif _type_of(loose) != _type_of(found) or is_time_with_bounds or found.dtype in dtypes.COMPLEX:
        return loose
    if found.dtype == "bool" and (loose.min, loose.max) != (None, None):
        lowest, highest = loose.min or 0, 1 if loose.max is None else loose.max
        wanted |= {"min": None, "max": None, "allowed": [bit for bit in (0, 1) if lowest <= bit <= highest]}
    states_axes = loose.shape != (None, None) if loose.is_in_feature_lists else len(loose.shape) > 1
    if not states_axes or (len(loose.shape) == len(found.shape) and None in loose.shape[1:]):
        return replace(found, **wanted)
    return replace(loose, dtype=found.dtype, encoding=loose.encoding if loose.is_foreign else "", **wanted)


def dumps(features: Mapping[str, Feature]) -> tuple[str, tuple[str, ...]]:
    """The schema of the records as TFX's tools see them, and what it does not say."""
    from google.protobuf import text_format

    schema, left = _messages().Schema(), _Omissions()
    for name, feature in features.items():
        if feature.is_in_feature_lists:
            continue
        entry = schema.feature.add(name=name)
        _describe(entry, name, feature, left)
        if feature.stored_shape:
            companion = schema.feature.add(name=name + SHAPE, type="INT")
            companion.value_count.min = companion.value_count.max = len(feature.shape)
    if lists := {name: feature for name, feature in features.items() if feature.encoding == "feature_list"}:
        struct = schema.feature.add(name=_SEQUENCE, type="STRUCT").struct_domain
        for name, feature in lists.items():
            _describe(struct.feature.add(name=feature.stored_as or name), name, feature, left)
    return text_format.MessageToString(schema, as_utf8=True), left.lines()


def _describe(entry: Any, name: str, feature: Feature, left: _Omissions) -> None:
    if feature.kind != "array":
        left.add("the class names" if feature.classes else "the kind", name)
    for key in ("provenance", "columns", "axes", "units", "groups", "swap"):
        if getattr(feature, key):
            left.add(key, name)
    if feature.encoding not in ("feature_list", "tensor_proto") and (feature.is_foreign or feature.stored_as):
        left.add("the form in the records", name)
    if feature.encoding != "feature_list" and (not feature.optional or feature.max_missing is not None):
        entry.presence.min_fraction = round(1 - (feature.max_missing or 0), _DIGITS)
    if feature.encoding in _ONE_STRING:
        entry.type = "BYTES"
        entry.value_count.min = entry.value_count.max = 1
        left.add("the dtype and shape inside the bytes", name)
        for key in EXPECTATIONS:
            if key != "max_missing" and getattr(feature, key) is not None and getattr(feature, key) is not False:
                left.add(key, name)
        return
    entry.type = _type_of(feature)
    if feature.dtype not in ("int64", "float32", *dtypes.STRINGS):
        left.add("the exact dtype", name)
    _describe_counts(entry, name, feature, left)
    _describe_domain(entry, name, feature, left)


def _describe_counts(entry: Any, name: str, feature: Feature, left: _Omissions) -> None:
    size, least, most = feature.fixed_size, feature.min_values, feature.max_values
    if feature.encoding == "feature_list" and feature.variable_axes == 1 and size:
        entry.value_counts.value_count.add(min=-(-least // size) if least else None, max=most and most // size)
        entry.value_counts.value_count.add(min=size, max=size)
        is_whole = len(feature.shape) <= 2
    elif not feature.variable_axes and not feature.optional:  # TFX allows a shape only where there are no gaps.
        entry.shape.SetInParent()
        for axis in feature.shape:
            entry.shape.dim.add(size=axis)
        is_whole = True
    else:
        if not feature.variable_axes:
            least = most = size
        entry.value_count.MergeFrom(_messages().ValueCount(min=least or 0, max=most))
        is_whole = len(feature.shape) <= 1 or feature.encoding == "feature_list"
    if not is_whole:
        left.add("the shape", name)


def _describe_domain(entry: Any, name: str, feature: Feature, left: _Omissions) -> None:
    if feature.dtype in dtypes.STRINGS:
        if feature.allowed is not None:
            entry.string_domain.SetInParent()
            entry.string_domain.value.extend(feature.allowed)
        return
    if feature.allowed is not None:
        left.add("allowed", name)
    least, most = feature.min, feature.max
    if feature.dtype == "float32":
        domain = _messages().FloatDomain(min=least, max=most)
        if feature.finite:
            domain.disallow_nan = domain.disallow_inf = True
        if domain.ListFields():
            entry.float_domain.CopyFrom(domain)
        return
    if feature.classes:
        last = len(feature.classes) - 1
        least, most = max(least or 0, 0), last if most is None else min(most, last)
    for key, bound, rounded in (("min", least, math.ceil), ("max", most, math.floor)):
        if bound is not None and -(2**63) <= bound < 2**63:
            setattr(entry.int_domain, key, rounded(bound))
        elif bound is not None:
            left.add(key, name)
    if feature.dtype == "bool":
        entry.bool_domain.SetInParent()
