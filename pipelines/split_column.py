"""Splits that a source gives as the values of a feature."""

import re

import numpy as np

from shardwright import limits
from shardwright.converters.splits import SPLIT_WORDS, split_in
from shardwright.errors import DataError, option
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.pipelines.values import ValueReader, Values

_LIKELY_NAME = re.compile(r"split|set$|usage|partition|phase|stage|fold$|mode$|purpose", re.IGNORECASE)
_MOST_LIKELY_VALUES = 8
_NAME_LENGTH = 64


def read_column(name: str, reader: ValueReader) -> Values:
    return reader.values(name, most_texts=limits.SPLITS)


def splits_from(name: str, values: Values, reader: ValueReader) -> tuple[list[str], Array]:
    """The names of the splits, and each position's index into them."""
    if not 0 < len(values.texts) <= limits.SPLITS:
        raise DataError(
            f"Feature {name!r} must have 1 to {limits.SPLITS} distinct values to name splits. To keep records "
            f"with one value together, pass {option('splits', 'train=0.9,val=0.1')} {option('split_by', name)}."
        )
    if values.first_gap is not None:
        raise reader.no_split(name, values.first_gap)
    splits = _split_names(name, values.texts)
    names = sorted(set(splits.values()), key=_rank)
    assignment = np.zeros(len(values.hashes), np.uint8)  # A bad record is rejected from whichever split.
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


def may_hold_splits(name: str, feature: Feature) -> bool:
    return _LIKELY_NAME.search(name) is not None and (feature.dtype == "text" or bool(feature.classes))


def holds_splits(name: str, values: Values) -> bool | None:
    """None where some values name several splits, and others name none. A mode of travel may be the train."""
    found = [split_in(text.strip()) for text in values.texts.values()]
    splits = {word.split for word in found if word}
    if len(splits) < (1 if "split" in name.lower() else 2) or len(found) > _MOST_LIKELY_VALUES:
        return False
    return True if all(found) else None
