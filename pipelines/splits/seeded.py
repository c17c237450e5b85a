"""Random splits, and the order of a shuffle, as pure functions of positions and the seed.

An *assignment* holds each record's index into the splits. Stored datasets are replayed by these functions, so none
of them may ever give another result.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from shardwright.converters.source import spans
from shardwright.converters.splits import apportion
from shardwright.format.hashing import mix, salt
from shardwright.schema.dtypes import Array

_POSITIONS_AT_ONCE = 1 << 16  # They stay in the processor's cache.
_FEWEST_BINS, _BINS_A_RANK = 1 << 16, 32


def shuffle_keys(positions: Array, seed: int) -> Array:
    """A shuffled split holds its records in the order of these keys."""
    return mix(positions, salt(seed, "shuffle"))


def find_members(assignment: Array, split: int) -> Iterator[Array]:
    """The positions of one split, some thousands at a time."""
    for start in range(0, len(assignment), _POSITIONS_AT_ONCE):
        yield np.flatnonzero(assignment[start : start + _POSITIONS_AT_ONCE] == split) + start


def count_members(assignment: Array, split: int) -> int:
    stretches = spans(len(assignment), _POSITIONS_AT_ONCE)
    return sum(int(np.count_nonzero(assignment[rows.start : rows.stop] == split)) for rows in stretches)


def find_keys_at_ranks(keys: Callable[[], Iterator[Array]], ranks: Sequence[int]) -> Array:
    """What sorting all `keys()` would put at `ranks`, in two passes and little memory.

    Keys are uniform, so their top bits deal them evenly into bins. The first pass counts each bin, which tells
    the bin of each rank. The second keeps and sorts only the keys of those bins, which are a few in a hundred.
    """
    if not ranks:
        return np.zeros(0, np.uint64)

    bits = (max(_FEWEST_BINS, _BINS_A_RANK * len(ranks)) - 1).bit_length()

    def bins(some: Array) -> Array:
        return (some >> np.uint64(64 - bits)).view(np.int64)

    counts = np.zeros(1 << bits, np.int64)
    for some in keys():
        np.add.at(counts, bins(some), 1)
    ends = np.cumsum(counts)
    holders = np.searchsorted(ends, ranks, side="right")
    is_needed = np.zeros(len(counts), bool)
    is_needed[holders] = True
    kept = np.concatenate([some[is_needed[bins(some)]] for some in keys()])
    kept.sort()
    kept_ends = np.cumsum(np.where(is_needed, counts, 0))
    found: Array = kept[kept_ends[holders] - (ends[holders] - ranks)]
    return found


def assign_in_order(counts: Sequence[int]) -> Array:
    return np.repeat(np.arange(len(counts), dtype=np.uint8), counts)


def assign_at_random(counts: Sequence[int], key: int) -> Array:
    """The positions with the lowest hashes go to the first split, the next to the second, and so on."""
    stretches = spans(sum(counts), _POSITIONS_AT_ONCE)

    def keys() -> Iterator[Array]:
        return (mix(rows.positions(), key) for rows in stretches)

    thresholds = find_keys_at_ranks(keys, [rank for rank in np.cumsum(counts)[:-1].tolist() if rank < sum(counts)])
    assignment = np.zeros(sum(counts), np.uint8)
    for rows, some in zip(stretches, keys(), strict=True):
        for threshold in thresholds:
            assignment[rows.start : rows.stop] += some >= threshold
    return assignment


def assign_by_hash(hashes: Array, shares: Mapping[str, float], seed: int, *, may_be_empty: bool) -> Array:
    """Exact splits for records that come in no fixed order, from a hash of each."""
    assignment = np.empty(len(hashes), np.uint8)
    counts = apportion(shares, len(hashes), may_be_empty=may_be_empty)
    assignment[np.argsort(mix(hashes, salt(seed, "split")))] = assign_in_order(counts)
    return assignment


def group_keys(groups: Array, key: int) -> Array:
    """Where each group lies between 0 and 1. That follows from its own hash alone, so it holds in every append."""
    return mix(groups, key).astype(np.float64) / 2.0**64


def share_bounds(shares: Mapping[str, float]) -> list[float]:
    """The keys at which all splits but the first begin."""
    bounds: list[float] = np.cumsum(list(shares.values()))[:-1].tolist()
    return bounds


def fit_bounds(bounds: Sequence[float], keys: Array, counts: Sequence[int]) -> list[float]:
    """The bounds, moved where that is needed for each split to get its count of the distinct and ascending `keys`."""
    fitted, walls = [], np.concatenate([[0], keys, [1]])
    for bound, rank in zip(bounds, np.cumsum(counts).tolist(), strict=False):
        below, above = walls[rank : rank + 2].tolist()
        fitted.append(bound if below < bound <= above else (below + above) / 2)
    return sorted(fitted)


def assign_stratified(classes: Array, counts: Sequence[int], key: int) -> Array:
    """Deal the records, class after class, in a pattern that spreads each split evenly."""
    turns = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
    pattern = assign_in_order(counts)[np.argsort(turns, kind="stable")]
    assignment = np.empty(len(classes), np.uint8)
    assignment[np.lexsort((mix(np.arange(len(classes)), key), classes))] = pattern
    return assignment
