"""Whether a manifest's statistics have the form that docs/format.md gives them. All that uses them relies on it."""

import operator
import re
import reprlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from shardwright.format.feature import Feature

_COUNT_BOUND = 2**63
_OF_VALUES = ("values", "min", "max", "mean", "m2")
# A key that is there needs these beside it.
_NEEDS = {
    **dict.fromkeys((*_OF_VALUES, "classes", "weight"), _OF_VALUES),
    **dict.fromkeys(("min_shape", "max_shape"), ("min_shape", "max_shape")),
    **dict.fromkeys(("min_bytes", "max_bytes"), ("min_bytes", "max_bytes")),
}


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _COUNT_BOUND


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def _is_weight(value: Any) -> bool:
    return _is_number(value) and 0 <= value < _COUNT_BOUND


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_count, value))


def _are_class_counts(value: Any) -> bool:
    return isinstance(value, dict) and all(
        re.fullmatch(r"-?[0-9]{1,20}", class_id) and _is_count(count) and count for class_id, count in value.items()
    )


_FORMS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("records", "missing", "sampled", "nan", "inf", "min_bytes", "max_bytes"), _is_count),
    **dict.fromkeys(("weight", "weighed_records"), _is_weight),
    **dict.fromkeys(("min_shape", "max_shape"), _is_shape),
    **dict.fromkeys(("min", "max"), _is_number),
    "values": lambda value: _is_count(value) and value > 0,
    "mean": lambda value: value is None or _is_number(value),
    "m2": lambda value: value is None or (_is_number(value) and value >= 0),
    "classes": lambda value: value is None or _are_class_counts(value),
    "channels": lambda value: isinstance(value, list),
}


def check_statistics(statistics: Any, features: Mapping[str, Feature]) -> None:
    """Raises ValueError with the place of the first wrong value. Unknown keys are ignored."""
    for split, found in _object(statistics, "the statistics").items():
        for name, summary in _object(found, f"the statistics of split {split!r}").items():
            place = f"the statistics of {name!r} in split {split!r}"
            _check_summary(summary, place, ("records", "missing"))
            for channel in summary.get("channels", ()):
                _check_summary(channel, f"{place}, for a channel,", ())
            if summary["missing"] > summary["records"]:
                raise ValueError(f"{place} have more gaps than records")
            if "values" in summary and not summary.get("sampled"):
                raise ValueError(f"{place} have values, but from no record")
            if name in features and "max_shape" in summary and not _bound(features[name], summary):
                raise ValueError(f"{place} have shapes that the feature cannot have")


def _object(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{place} are {reprlib.repr(value)}")
    return value


def _check_summary(summary: Any, place: str, required: tuple[str, ...]) -> None:
    for key, value in _object(summary, place).items():
        if key in _FORMS and not _FORMS[key](value):
            raise ValueError(f"{place} have {reprlib.repr(value)} for {key!r}")
        required += _NEEDS.get(key, ())
    for key in required:
        if key not in summary:
            raise ValueError(f"{place} lack {key!r}")


def _bound(feature: Feature, summary: Mapping[str, Any]) -> bool:
    least, most = summary["min_shape"], summary["max_shape"]
    return len(least) == len(most) == len(feature.shape) and all(map(operator.le, least, most))
