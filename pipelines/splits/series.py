"""Splits in time, as pure functions: consecutive shares of one series or of several, and cuts at given dates.

A *series* is some records that follow one another in time, in the order of the source; several may be interleaved.
They are given as a number for each record.
"""

import datetime
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from shardwright.errors import UsageError, option
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import names_a_time

_SHORTEST_RUN = 4  # Times in no order go forward for two records on average.


def is_ordinal(feature: Feature) -> bool:
    return not feature.classes and (_is_date(feature) or feature.dtype in dtypes.INTEGERS + dtypes.FLOATS)


def _is_date(feature: Feature) -> bool:
    return feature.dtype.startswith("datetime64")


def find_time_features(singles: Mapping[str, Feature]) -> list[str]:
    """Those that tell when a record is from, the plainly named ones first."""
    named = [name for name, feature in singles.items() if is_ordinal(feature) and names_a_time(name)]
    return named + [name for name, feature in singles.items() if _is_date(feature) and name not in named]


def find_steps_back(times: Array, series: Array) -> Array:
    """Whether each record is older than the one before it in its series."""
    order = np.argsort(series, kind="stable")
    is_back = np.zeros(len(times), bool)
    is_back[order[1:]] = (times[order[1:]] < times[order[:-1]]) & (series[order[1:]] == series[order[:-1]])
    return is_back


def mostly_go_forward(is_back: Array) -> bool:
    return bool(is_back.sum() * _SHORTEST_RUN < len(is_back))


def number_runs(times: Array) -> Array:
    """The series of a source that has one after another: each begins where time steps back."""
    return np.cumsum(np.append(False, times[1:] < times[:-1]))


def start_over(times: Array) -> bool:
    """Whether the runs cover much the same time, unlike those of a log with late lines or of misordered files."""
    is_back = np.append(False, times[1:] < times[:-1])
    if not is_back.any() or not mostly_go_forward(is_back):
        return False
    starts = np.append(0, np.flatnonzero(is_back))
    firsts, lasts = times[starts], times[np.append(starts[1:], len(times)) - 1]
    middles = firsts + (lasts - firsts) // 2
    is_long = starts[1] >= _SHORTEST_RUN
    return bool(is_long and ((firsts[1:] <= middles[:-1]) & (lasts[1:] >= firsts[:-1])).all())


def cut_each(series: Array, shares: Mapping[str, float]) -> Array:
    """Each record's index into the shares, where every series gives its first records to the first, and so on."""
    order = np.argsort(series, kind="stable")
    _, starts, sizes = np.unique(series[order], return_index=True, return_counts=True)
    ranks = np.arange(len(series)) - np.repeat(starts, sizes)
    assignment = np.zeros(len(series), np.uint8)
    for share in np.cumsum(list(shares.values()))[:-1]:
        assignment[order] += ranks >= np.repeat(np.floor(share * sizes + 0.5), sizes)
    return assignment


def are_in_time_order(assignment: Array, times: Array) -> bool:
    """Whether no record is older than one of an earlier split."""
    parts = [times[assignment == split] for split in np.unique(assignment)]
    return all(earlier.max() <= later.min() for earlier, later in pairwise(parts))


def find_near_cuts(assignment: Array, series: Array, reach: int) -> Array:
    """Whether one of the next `reach` records of each one's series is in another split."""
    order = np.argsort(series, kind="stable")
    splits, own = assignment[order], series[order]
    is_near = np.zeros(len(order), bool)
    for cut in np.flatnonzero((splits[1:] != splits[:-1]) & (own[1:] == own[:-1])).tolist():
        some = slice(max(0, cut + 1 - reach), cut + 1)
        is_near[order[some]] |= own[some] == own[cut]
    return is_near


def cut_at(times: Array, starts: Mapping[str, str]) -> Array:
    """0 for what is older than the first of `starts`, 1 up to the second, and so on."""
    bounds = [_parse_time(text, is_date=times.dtype.kind == "M") for text in starts.values()]
    if any(earlier >= later for earlier, later in pairwise(bounds)):
        raise UsageError(f"The times of {option('split_at')} must ascend, unlike {', '.join(starts.values())}.")
    assignment = np.zeros(len(times), np.uint8)
    for bound in bounds:
        assignment += times >= bound
    return assignment


def _parse_time(text: str, *, is_date: bool) -> np.datetime64 | float:
    try:
        if not is_date:
            return int(text) if text.isdecimal() else float(text)
        if re.fullmatch(r"\d{4}(-\d\d)?", text):
            return np.datetime64(text)
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        wanted = "a time such as 2021-11-01 or 2021-11-01T06:00" if is_date else "a number, as the feature is one"
        raise UsageError(f"{option('split_at')} takes {wanted}, not {text!r}.") from None
    return np.datetime64(time.astimezone(datetime.UTC).replace(tzinfo=None) if time.tzinfo else time)


def find_start_times(times: Array, counts: Sequence[int]) -> list[str]:
    """The times at which all splits but the first must start, for them to have about these counts."""
    return [str(time) for time in np.sort(times)[np.cumsum(counts)[:-1]]]
