"""Splits that a source gives as the values of a feature."""

import re

import numpy as np

from shardwright import limits
from shardwright.blocks.conform import Rules
from shardwright.converters.own_splits import SPLIT_WORDS, split_in
from shardwright.converters.source import Mapper, Rows, Survey
from shardwright.errors import DataError, listing, option
from shardwright.format.dtypes import Array
from shardwright.pipelines.values import read_values

_LIKELY_NAME = re.compile(r"split|set$|usage|partition|phase|stage|fold$|mode$|purpose", re.IGNORECASE)
_MOST_LIKELY_VALUES = 8
_NAME_LENGTH = 64


def splits_from(name: str, survey: Survey, rules: Rules, scan: Mapper) -> tuple[list[str], Array]:
    """The names of the splits, and each position's index into them."""
    values = read_values(name, "split_column", survey, rules, scan, limits.SPLITS)
    if not 0 < len(values.texts) <= limits.SPLITS:
        raise DataError(
            f"Feature {name!r} must have 1 to {limits.SPLITS} distinct values to name splits. To keep records "
            f"with one value together, pass {option('splits', 'train=0.9,val=0.1')} {option('split_by', name)}."
        )
    if values.first_gap is not None:
        origin = survey.part(Rows.span(values.first_gap, values.first_gap + 1)).origin(values.first_gap)
        raise DataError(f"{origin}: feature {name!r} has no value, so the record has no split. Give it one.")
    splits = _split_names(name, values.texts)
    names = sorted(set(splits.values()), key=_rank)
    assignment = np.zeros(survey.count, np.uint8)  # A bad record is rejected from whichever split.
    for key, split in splits.items():
        assignment[values.hashes == np.uint64(key)] = names.index(split)
    return names, assignment


def _split_names(feature: str, texts: dict[int, str]) -> dict[int, str]:
    """A split's name for each value. Spaces around a value do not count, and other signs become underscores."""
    names = {key: re.sub(r"\W", "_", text.strip()) for key, text in texts.items()}
    first_with: dict[str, str] = {}
    for key, name in names.items():
        text = texts[key].strip()
        if not 0 < len(name) <= _NAME_LENGTH:
            raise DataError(f"Feature {feature!r} has the value {text!r}, and a split's name has 1 to 64 letters.")
        # Some file systems could not tell their shards apart, and the likely cause is a slip.
        if first_with.setdefault(name.lower(), text) != text:
            raise DataError(
                f"Feature {feature!r} has the values {first_with[name.lower()]!r} and {text!r}, which are too alike "
                "to be two splits. Spell them the same, or further apart."
            )
    return names


def _rank(name: str) -> tuple[int, str]:
    found = split_in(name)
    return SPLIT_WORDS.index(found.split) if found else len(SPLIT_WORDS), name


def likely_column(survey: Survey, rules: Rules, scan: Mapper) -> tuple[str, list[str]] | None:
    """A feature that is named like a split and whose values are words for several splits, with those values."""
    for name, feature in rules.schema.items():
        if feature.shape or not _LIKELY_NAME.search(name) or not (feature.dtype == "text" or feature.classes):
            continue
        texts = list(read_values(name, "split_column", survey, rules, scan, _MOST_LIKELY_VALUES).texts.values())
        splits = [found.split for found in map(split_in, texts) if found]
        if len(texts) <= _MOST_LIKELY_VALUES and len(set(splits)) > 1:
            return name, texts
    return None


def pooled_warning(name: str, texts: list[str]) -> str:
    return (
        f"Feature {name} names splits ({listing(texts)}), and their records were pooled. Pass "
        f"{option('split_column', name)} to keep them apart, or {option('own_splits', False)} if pooling is right."
    )
