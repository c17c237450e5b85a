"""Pools, and the deal: what `indices`, `balance` and a mix come down to.

A **pool** is a list of records that goes through epochs of its own: a subset, a dataset of a mix, or one class of
either. The **deal** says from which pool each position of training draws. It is a table of *seats* that repeats for
ever. Here pool a has 70% and pool b has 30%, in a table of ten seats:

    position   0  1  2  3  4  5  6  7  8  9 |10 11 12
    pool       a  b  a  a  b  a  a  a  b  a | a  b  a
    draw       0  0  1  2  1  3  4  5  2  6 | 7  3  8

A pool counts its own *draws* from 0. If it has N records, its draw k is in its epoch k // N. `draws.py` says which
record that is.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from shardwright.blocks.columns import Column
from shardwright.cores import require_memory
from shardwright.errors import DataError, UsageError, counted
from shardwright.format import hashing
from shardwright.format.shard_reading import read_blocks
from shardwright.readers.order.mix import Mix
from shardwright.readers.order.selection import Span, locate
from shardwright.readers.order.steps import Stage, starts_of
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_MOST_SEATS = 1 << 18  # Shares that need a longer table are rounded to this one.
_FEWEST_BALANCED_SEATS = 1 << 16  # So that the same classes do not meet in a batch again soon.


@dataclass(frozen=True, eq=False)
class Pools:
    """The pools of a read, ingredient after ingredient.

    Attributes:
        sizes: The records of each pool.
        members: Their numbers, pool after pool. None stands for all records in stored order.
        shares, counts: For each ingredient, its share at step 0, and the number of pools that divide it equally.
        records: For each ingredient, the records of its selection, whether they are members or not.
        later: The stages of a schedule after its first, with a share for each ingredient.
    """

    sizes: Array
    members: Array | None
    shares: Sequence[float]
    counts: Sequence[int]
    records: Sequence[int] = ()
    later: Sequence[Stage] = ()

    @functools.cached_property
    def starts(self) -> Array:
        """Where each pool starts among the members."""
        return starts_of(self.sizes)

    @property
    def pool_shares(self) -> Array:
        """Under a schedule, the mean over its stages."""
        shares = np.mean([self.shares, *(stage.weights for stage in self.later)], axis=0)
        return np.repeat(shares / self.counts, self.counts)

    @property
    def is_open(self) -> Array:
        """Which pools have a share at step 0."""
        return np.repeat(np.array(self.shares) > 0, self.counts)

    def opening(self) -> "Pools":
        """Those that have a share at step 0, as a fixed mix. Without `members`, they are the first ones."""
        kept, members = np.flatnonzero(self.shares).tolist(), self.members
        if members is not None and not self.is_open.all():
            members = members[np.repeat(self.is_open, self.sizes)]
        shares, counts = [self.shares[each] for each in kept], [self.counts[each] for each in kept]
        return replace(self, sizes=self.sizes[self.is_open], members=members, shares=shares, counts=counts, later=())


def require_lists(what: str, records: int, bytes_each: int) -> None:
    """For all that lists the members of pools."""
    require_memory(what, records, bytes_each, "Read a slice at a time, such as 'train[:10%]'")


def _check_indices(indices: Any, count: int) -> Array:
    """A user's `indices` into `count` records, as a copy. They may be given as a mask over all the records."""
    try:
        found = np.asarray(indices if hasattr(indices, "__array__") else list(indices)).copy()
    except (TypeError, ValueError) as error:
        raise UsageError(f"indices= takes a list of whole numbers ({error}).") from error
    if found.dtype == bool and found.shape == (count,):
        found = np.flatnonzero(found)
    if found.ndim == 1 and not found.size:
        raise UsageError("indices= chooses no record.")
    if found.ndim != 1 or found.dtype.kind not in "iu":
        raise UsageError(
            f"indices= takes a list of whole numbers, or a boolean for each of the {counted(count, 'record')}. "
            f"It was given {found.dtype} of the shape {list(found.shape)}."
        )
    for extreme in (int(found.min()), int(found.max())):
        if not 0 <= extreme < count:
            raise UsageError(f"indices= holds {extreme}, and the records are numbered from 0 to {count - 1}.")
    return found.astype(np.int64, copy=False)


def gather_pools(mix: Mix, indices: Any, balance: str | None, *, training: bool) -> Pools:
    """The pools for a user's `indices` and `balance`, either of which may be None."""
    shares = [ingredient.share for ingredient in mix.ingredients]
    sizes = np.array([ingredient.selection.records for ingredient in mix.ingredients])
    whole = Pools(sizes, None, shares, [1] * len(shares), records=sizes.tolist(), later=mix.later)
    chosen = None
    if indices is not None:
        if len(sizes) > 1:
            raise UsageError("indices= numbers the records of one dataset, so it does not go with a mix.")
        chosen = _check_indices(indices, int(sizes[0]))
        if training:
            chosen = _layer_repeats(chosen)
    if balance is None:
        return whole if chosen is None else replace(whole, sizes=np.array([len(chosen)]), members=chosen)

    if not isinstance(balance, str):
        raise UsageError(f"balance= takes the name of a feature, not {balance!r}.")
    mix.require_agreement([balance])
    require_lists("balance=", int(sizes.sum()), 40)
    members, class_sizes = [], []
    for ingredient, first in zip(mix.ingredients, starts_of(sizes), strict=True):
        records = np.arange(ingredient.selection.records) if chosen is None else chosen
        classes = _read_classes(
            ingredient.selection.spans, records, balance, ingredient.selection.schema.require(balance)
        )
        members.append(first + records[np.argsort(classes, kind="stable")])
        class_sizes.append(np.unique(classes, return_counts=True)[1])
    counts = list(map(len, class_sizes))
    return replace(whole, sizes=np.concatenate(class_sizes), members=np.concatenate(members), counts=counts)


def records_with(mix: Mix, name: str, indices: Any) -> tuple[Array, int]:
    """The numbers of those among `indices`, or among all records, that have a feature; and the count of the others."""
    selection = mix.ingredients[0].selection
    require_lists(f"To leave out the records with no {name!r}", selection.records, 32)
    records = np.arange(selection.records) if indices is None else _check_indices(indices, selection.records)
    has_value = np.zeros(selection.records, bool)
    for first, column in _read_columns(selection.spans, records, name, selection.schema[name]):
        has_value[first + column.rows] = True
    kept = records[has_value[records]]
    return kept, len(records) - len(kept)


def _layer_repeats(indices: Array) -> Array:
    """Each index once in stored order, then those that come a second time, and so on. Repeats thus share no run."""
    ordered = np.sort(indices)
    repeats = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    return ordered[np.argsort(repeats, kind="stable")]


def _read_classes(spans: Sequence[Span], records: Array, name: str, feature: Feature) -> Array:
    """For each of `records`, a number that stands for its value of a feature."""
    if feature.shape or feature.dtype not in ("bool", *dtypes.INTEGERS, *dtypes.STRINGS):
        raise UsageError(f"balance= needs one class for each record, and {name!r} is {feature.describe()}.")
    count = sum(span.records for span in spans)
    classes, has_class = np.zeros(count, np.int64), np.zeros(count, bool)
    codes: dict[Any, int] = {}
    for first, column in _read_columns(spans, records, name, feature):
        places = first + column.rows
        has_class[places] = True
        if not len(places):
            continue
        if feature.dtype in dtypes.STRINGS:
            classes[places] = [codes.setdefault(value, len(codes)) for value in column.values.to_pylist()]
        else:
            classes[places] = column.values
    if lacking := np.count_nonzero(~has_class[records]):
        raise DataError(
            f"balance= needs a class for each record, and {name!r} is missing in {counted(int(lacking), 'record')}, "
            f"such as number {records[has_class[records].argmin()]}. Choose the others with indices=."
        )
    return classes[records]


def _read_columns(spans: Sequence[Span], records: Array, name: str, feature: Feature) -> Iterator[tuple[int, Column]]:
    """A feature in the spans that hold any of `records`, block by block, with the number of each block's first."""
    firsts = starts_of(np.array([span.records for span in spans]))
    for number in np.unique(locate(spans, records)[0]):
        span = spans[number]
        for block in read_blocks(span.root, span.shard, {name: feature}, span.start, span.stop):
            yield int(firsts[number] + block.positions[0] - span.start), block.columns[name]


@dataclass(frozen=True, eq=False)
class Deal:
    """The table of seats. `pools` has the pool of each seat."""

    pools: Array

    @functools.cached_property
    def quotas(self) -> Array:
        """The seats that each pool has."""
        return np.bincount(self.pools)

    @functools.cached_property
    def seats(self) -> Array:
        """The seats of the first pool, then those of the second, and so on."""
        return np.argsort(self.pools, kind="stable")

    @functools.cached_property
    def ranks(self) -> Array:
        """For each seat, how many earlier seats its pool has."""
        ranks = np.empty_like(self.seats)
        ranks[self.seats] = np.arange(len(ranks)) - np.repeat(starts_of(self.quotas), self.quotas)
        return ranks

    def draws_before(self, position: int) -> Array:
        """How many of the positions below `position` each pool has."""
        tables, seat = divmod(position, len(self.pools))
        counts: Array = tables * self.quotas + np.bincount(self.pools[:seat], minlength=len(self.quotas))
        return counts


def deal_seats(pools: Pools, batch_size: int, seed: int) -> Deal:
    """Ingredients take turns evenly. The classes of one come in rounds, each class once, in a shuffled order."""
    quotas = _allot_seats(pools, batch_size)
    table = np.empty(sum(quotas), np.int64)
    first_pool = 0
    for seats, count in zip(_spread(np.arange(len(table)), quotas), pools.counts, strict=True):
        hashes = hashing.mix(seats, hashing.salt(seed, "rounds"))
        table[seats] = first_pool + np.argsort(hashes.reshape(-1, count)).ravel()
        first_pool += count
    return Deal(table)


def _allot_seats(pools: Pools, batch_size: int) -> list[int]:
    """The seats of each ingredient: a multiple of its pools, and together a multiple of the batch if that can be."""
    shares = [Fraction(share).limit_denominator(_MOST_SEATS) for share in pools.shares]
    denominators = [(share / count).denominator for share, count in zip(shares, pools.counts, strict=True)]
    seats = math.lcm(batch_size, *denominators)
    if seats > _MOST_SEATS or sum(shares) != 1:
        seats = batch_size * math.ceil(_MOST_SEATS / batch_size)
    elif max(pools.counts) > 1:
        seats *= math.ceil(_FEWEST_BALANCED_SEATS / seats)
    quotas = np.diff(np.round(np.cumsum([0, *pools.shares]) * seats))
    if not quotas.all():
        raise UsageError(f"A share of a mix must be 1 in {_MOST_SEATS:,} or more, and one is {min(pools.shares):.2g}.")
    return [count * max(1, round(quota / count)) for quota, count in zip(quotas, pools.counts, strict=True)]


def _spread(seats: Array, quotas: list[int]) -> list[Array]:
    """The seats of each quota. Two halves of about equal weight take turns, and each is divided in the same way."""
    if len(quotas) == 1:
        return [seats]
    cut = 1 + int(np.abs(np.cumsum(quotas[:-1]) - len(seats) / 2).argmin())
    first_half_so_far = (np.arange(len(seats) + 1) * sum(quotas[:cut]) + len(seats) // 2) // len(seats)
    is_first = np.diff(first_half_so_far) == 1
    return _spread(seats[is_first], quotas[:cut]) + _spread(seats[~is_first], quotas[cut:])
