"""Turn features of class names or numbers into labels, once a source of arrays or a dataset is surveyed."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import limits
from shardwright.blocks.columns import Block, Column, same_shapes
from shardwright.blocks.labels import find_classes
from shardwright.converters.source import Context, Part, Rows, Survey, scan_spans
from shardwright.errors import DataError, UsageError, unknown
from shardwright.schema import dtypes
from shardwright.schema.feature import Feature

ATTRIBUTES = "attrs/"  # What the feature of an attribute starts with. A label may be named without it.
_LABEL_TYPES = ("bool", "text", *dtypes.INTEGERS, *dtypes.FLOATS)


def as_names(column: Column, is_single: bool) -> Column:
    """A column as text. A whole float is named as an integer, as MATLAB's labels are doubles, and NaN is a gap."""
    if column.dtype is None:
        return column
    if is_single:
        column = replace(column, shapes=same_shapes(len(column.shapes), ()))
    values = column.values
    if not isinstance(values, np.ndarray):
        return replace(column, values=values.cast(pa.large_string()))
    if is_single and values.dtype.kind == "f" and np.isnan(values).any():
        present = np.zeros(len(column), bool)
        present[column.rows[~np.isnan(values)]] = True
        values = values[~np.isnan(values)]
        column = Column.dense(values, present)
    distinct, indexes = np.unique(values, return_inverse=True)
    return replace(column, values=pa.array(list(map(_name, distinct)), pa.large_string()).take(indexes))


def _name(number: np.generic) -> str:
    if isinstance(number, np.floating) and number.is_integer():
        return str(int(number))
    return str(number).lower()


@dataclass(frozen=True)
class LabelledPart:
    """`labels` tells of each label whether it is a single value, which loses any axes of size 1."""

    part: Part
    labels: Mapping[str, bool]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        for block in self.part.blocks(only):
            held = self.labels.keys() & block.columns.keys()
            named = {name: as_names(block.columns[name], self.labels[name]) for name in held}
            yield replace(block, columns=block.columns | named)

    def origin(self, position: int) -> str:
        return self.part.origin(position)


def _label_part(part: Callable[[Rows], Part], labels: Mapping[str, bool], rows: Rows) -> LabelledPart:
    return LabelledPart(part(rows), labels)


def _count_spellings(part: LabelledPart) -> tuple[dict[str, Counter[str]], set[str]]:
    """Also gives the labels that have gaps."""
    spellings: dict[str, Counter[str]] = {name: Counter() for name in part.labels}
    with_gaps = set()
    for block in part.blocks(list(part.labels)):
        for name, counts in spellings.items():
            column = block.columns.get(name, Column.absent(len(block)))
            if len(column.shapes) < len(block):
                with_gaps.add(name)
            if column.dtype is not None and len(counts) <= limits.CLASSES:
                counts.update({each["values"]: each["counts"] for each in pc.value_counts(column.values).to_pylist()})
    return spellings, with_gaps


def add_labels(survey: Survey, asked: Sequence[str], context: Context) -> Survey:
    """The features that the user named become labels, and so do those that are declared as such."""
    named = [_find_feature(name, survey.features) for name in asked]
    declared = [name for name, feature in survey.features.items() if _holds_names(feature, context.declared.get(name))]
    wanted = [name for name in dict.fromkeys([*named, *declared]) if not survey.features[name].classes]
    if not wanted or not survey.count:
        return survey
    labels = {name: _is_single(survey.features[name], context.declared.get(name)) for name in wanted}
    parts = [_label_part(survey.part, labels, rows) for rows in scan_spans(survey.count)]
    results = context.map("Finding classes", _count_spellings, parts)

    features = dict(survey.features)
    for name in wanted:
        spellings: Counter[str] = Counter()
        for counts, _ in results:
            spellings.update(counts[name])
        stated = context.declared.get(name)
        if _are_ids(set(spellings), features[name], stated, name in named or context.new_classes):
            del labels[name]
            continue
        if not 0 < len(spellings) <= limits.CLASSES:
            raise DataError(f"Feature {name!r} must have 1 to {limits.CLASSES:,} distinct values to be a label.")
        found = find_classes(spellings, (stated and stated.classes) or (), has_gaps=labels[name])
        for text in found.changes(name):
            context.decisions.take(text, changes_data=True)
        features[name] = Feature(
            "int64",
            () if labels[name] else features[name].shape,
            classes=found.names,
            optional=bool(found.gaps) or any(name in with_gaps for _, with_gaps in results),
        )
    return replace(survey, features=features, part=partial(_label_part, survey.part, labels))


def _find_feature(label: str, features: Mapping[str, Feature]) -> str:
    name = next((name for name in (label, label.strip("/"), ATTRIBUTES + label) if name in features), None)
    if name is None:
        raise unknown("label", label, features)
    if features[name].dtype not in _LABEL_TYPES or features[name].is_image:
        raise UsageError(f"Feature {name!r} is {features[name].describe()}, and a label needs names or numbers.")
    return name


def _is_single(feature: Feature, declared: Feature | None) -> bool:
    return all(size == 1 for size in feature.shape) and not (declared and declared.shape)


def _holds_names(feature: Feature, declared: Feature | None) -> bool:
    """Whether a declared label's values could be its classes' names, and not their ids."""
    if declared is None or not declared.classes or feature.dtype not in _LABEL_TYPES:
        return False
    ids = tuple(map(str, range(len(declared.classes))))
    return feature.dtype == "text" or (declared.classes != ids and all(map(_is_number, declared.classes)))


def _is_number(name: str) -> bool:
    return name.lstrip("-").replace(".", "", 1).isdigit()


def _are_ids(found: set[str], feature: Feature, declared: Feature | None, is_named: bool) -> bool:
    """Whether numbers are ids into the declared classes, where they could not be their names."""
    if declared is None or not declared.classes or feature.dtype == "text" or found <= set(declared.classes):
        return False
    return not is_named or (all(map(str.isdigit, found)) and not any(map(_is_number, declared.classes)))
