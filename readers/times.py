"""Times in batches: whole numbers of a unit, which is the finest that any dataset of a mix has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

NOT_A_TIME = np.iinfo(np.int64).min
_WORDS = {
    "Y": "years",
    "M": "months",
    "W": "weeks",
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_UNEVEN = ("Y", "M")  # These are no whole number of days.


def units_of(feature: Feature) -> str | None:
    """What a feature's numbers count in a batch, in the words of the CF conventions."""
    if not dtypes.is_time(feature.dtype):
        return feature.units
    word = _WORDS[np.datetime_data(feature.dtype)[0]]
    return f"{word} since 1970-01-01" if feature.dtype.startswith("datetime") else word


def finest(names: Sequence[str]) -> str | None:
    """The dtype of which one unit of each of some dtypes is a whole number, if they are times of one sort."""
    if not all(map(dtypes.is_time, names)) or len(set(map(dtypes.family, names))) > 1:
        return None
    if len({np.datetime_data(name)[0] in _UNEVEN for name in names}) > 1:
        return None
    return np.result_type(*names).name


def factor(own: str, finer: str) -> int:
    """How many units of the finer dtype are one of the other."""
    return int(np.ones((), own).astype(finer).astype(np.int64))


@dataclass(frozen=True)
class TimeScales:
    """`factors` has, for each time that needs it, a factor for each seat of the deal: that of the seat's dataset."""

    factors: Mapping[str, Array] = field(default_factory=dict)

    def applied(self, values: Mapping[str, Any], positions: Any, library: Any = np) -> dict[str, Any]:
        """A record at one position, or a batch at several, in the mix's units. `library` is NumPy, or one like it."""
        scaled = dict(values)
        for name in self.factors.keys() & values.keys():
            table, value = self.factors[name], values[name]
            factors = library.take(table, positions % len(table))
            by_row = factors[(..., *[None] * (len(value.shape) - len(factors.shape)))]
            scaled[name] = library.where(library.equal(value, NOT_A_TIME), value, value * by_row)
        return scaled
