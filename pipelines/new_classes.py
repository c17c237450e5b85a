"""Classes that a source has, and the dataset that it is added to has not."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from shardwright import limits
from shardwright.blocks.conform import Rules
from shardwright.blocks.labels import find_classes
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Mapper, Part, Survey, scan_spans
from shardwright.errors import DataError, listing, option
from shardwright.format import dtypes
from shardwright.format.schema import Schema


def unknown_classes(survey: Survey, rules: Rules, scan: Mapper, decisions: Decisions) -> dict[str, list[str]]:
    """The names that some record has and its label lacks, by feature, in the order in which they get their ids."""
    unknown = {}
    for name, feature in rules.schema.items():
        found = survey.features.get(name)
        if not feature.classes or found is None:
            continue
        known = set(feature.classes)
        if found.dtype == "text" or not known.issuperset(found.classes or ()):
            parts = [survey.part(rows) for rows in scan_spans(survey.count)]
            used = set[str]().union(*scan(f"Reading {name}", partial(_used, name=name, classes=found.classes), parts))
            classes = find_classes(used, feature.classes, has_gaps=not feature.shape)
            for change in classes.changes(name):
                decisions.take(change, changes_data=True)
            if classes.new:
                own = [label for label in found.classes or () if label in classes.new]
                unknown[name] = list(dict.fromkeys([*own, *classes.new]))
    return unknown


def _used(part: Part, name: str, classes: tuple[str, ...] | None) -> set[str]:
    """A label's blocks hold its names, or ids into `classes`."""
    used: set[str] = set()
    for block in part.blocks([name]):
        column = block.columns.get(name)
        if column is not None and column.dtype == "text":
            used.update(pc.unique(column.values).to_pylist())
        elif column is not None and column.dtype in dtypes.INTEGERS and classes:
            used.update(classes[index] for index in np.unique(column.values).tolist() if 0 <= index < len(classes))
    return used


def with_classes(rules: Rules, unknown: dict[str, list[str]], notes: list[str]) -> Rules:
    features = dict(rules.schema)
    for name, new in unknown.items():
        classes = (*(features[name].classes or ()), *new)
        if len(classes) > limits.CLASSES:
            raise DataError(f"Feature {name!r} would have over {limits.CLASSES:,} classes, which is the limit.")
        features[name] = replace(features[name], classes=classes)
        notes.append(f"Feature {name} has new classes, with ids from {len(classes) - len(new)}: {listing(new)}.")
    return replace(rules, schema=Schema(features))


def refusal(unknown: dict[str, list[str]]) -> DataError:
    lines = [
        f"Feature {name!r} has classes that the dataset lacks: {listing([repr(label) for label in new])}."
        for name, new in unknown.items()
    ]
    return DataError("\n".join([*lines, f"Pass {option('new_classes', True)} to give them the next ids."]))
