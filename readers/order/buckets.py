"""Buckets: records of about one length share their batches, and are padded only to the size of their bucket.

A record belongs to the smallest bucket that holds it, with two exceptions that make whole batches. A bucket whose
records do not fill their last batch takes the longest from below. That leaves a remainder only in the smallest bucket,
which goes up too if it is less than a batch. So a bucket that could never fill a batch is read as often as any other,
without repeats in a batch, and an evaluation has one short batch at most.

Each bucket is then a pool with a plan of its own, and the buckets take the steps in turns (`turns.py`).
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import UsageError, counted
from shardwright.format.shard_reading import read_blocks
from shardwright.readers.order.columns import cached_values
from shardwright.readers.order.deals import Pools, require_lists
from shardwright.readers.order.mix import Ingredient
from shardwright.readers.order.selection import Span
from shardwright.readers.order.steps import ceil_divide, is_whole_number
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_MOST_BUCKETS = 256
_MOST_CANDIDATES = 1024  # Choosing sizes takes the square of this in time and memory.
_EXAMPLES = "as in buckets={'tokens': [128, 512, 2048]} or buckets={'tokens': 8}"


@dataclass(frozen=True)
class Bucket:
    """Records that are padded to `sizes`, by feature. `pools` has a pool for each dataset, which may be empty."""

    number: int
    sizes: Mapping[str, int]
    batch_size: int
    pools: Pools


@dataclass(frozen=True)
class Bucketing:
    """A Reader's `buckets` and `batch_size`, checked.

    Attributes:
        sizes: For each feature, its size in each bucket; or None, where that is to be chosen.
        batch_sizes: One for each bucket.
    """

    sizes: Mapping[str, Sequence[int] | None]
    batch_sizes: Sequence[int]

    @classmethod
    def parse(cls, buckets: Any, batch_size: int | Sequence[int]) -> "Bucketing":
        if not isinstance(buckets, Mapping) or not buckets:
            raise UsageError(f"buckets= names a feature with its sizes, or with a number of sizes, {_EXAMPLES}.")
        sizes = {name: None if is_whole_number(asked) else _parse_sizes(name, asked) for name, asked in buckets.items()}
        counts = {operator.index(buckets[name]) if own is None else len(own) for name, own in sizes.items()}
        if len(counts) > 1 or len({own is None for own in sizes.values()}) > 1:
            raise UsageError("The features of buckets= share their buckets: give each as many sizes, or one number.")
        (count,) = counts
        if not 1 <= count <= _MOST_BUCKETS:
            raise UsageError(f"There can be 1 to {_MOST_BUCKETS} buckets, not {count}.")
        if isinstance(batch_size, int):
            return cls(sizes, [batch_size] * count)
        if len(batch_size) != count:
            raise UsageError(f"batch_size has {counted(len(batch_size), 'size')}, for {counted(count, 'bucket')}.")
        return cls(sizes, batch_size)

    def divide(
        self, ingredients: Sequence[Ingredient], pools: Pools, longest: Mapping[str, int | None]
    ) -> list[Bucket]:
        """The buckets that get any record, from a pool for each ingredient.

        Sizes are chosen from the ingredients that have a share. `longest` is what the transforms cut each feature to.
        """
        require_lists("buckets=", int(pools.sizes.sum()), 16)
        members, lengths = [], []
        first = 0
        for ingredient, start, size in zip(ingredients, pools.starts, pools.sizes, strict=True):
            own = None if pools.members is None else pools.members[start : start + size] - first
            members.append((first, own))
            lengths.append({name: _read_lengths(ingredient, name, own, longest[name]) for name in self.sizes})
            first += ingredient.selection.records

        sizes = self._settle_sizes(lengths, pools.shares)
        numbers = []
        for ingredient, own_lengths in zip(ingredients, lengths, strict=True):
            _require_room(ingredient, own_lengths, sizes)
            numbers.append(_assign(own_lengths, sizes, self.batch_sizes))

        buckets = []
        for number, batch_size in enumerate(self.batch_sizes):
            parts = []
            for (first, own), own_numbers in zip(members, numbers, strict=True):
                places = np.flatnonzero(own_numbers == number)
                parts.append(first + (places if own is None else own[places]))
            counts = np.array(list(map(len, parts)))
            if counts.any():
                own_sizes = {name: by_bucket[number] for name, by_bucket in sizes.items()}
                own_pools = replace(pools, sizes=counts, members=np.concatenate(parts))
                buckets.append(Bucket(number, own_sizes, batch_size, own_pools))
        return buckets

    def _settle_sizes(self, lengths: Sequence[Mapping[str, Array]], shares: Sequence[float]) -> dict[str, list[int]]:
        """The first feature decides where sizes are chosen, and each other one gets the room that it then needs."""
        lead, *others = self.sizes
        if self.sizes[lead] is not None:
            return {name: list(sizes or ()) for name, sizes in self.sizes.items()}
        weighed = [(own, share) for own, share in zip(lengths, shares, strict=True) if share]
        found = [np.unique(own[lead], return_counts=True) for own, _ in weighed]
        distinct, places = np.unique(np.concatenate([values for values, _ in found]), return_inverse=True)
        weights = [counts * share / counts.sum() for (_, counts), (_, share) in zip(found, weighed, strict=True)]
        chosen = choose_sizes(distinct, np.bincount(places, np.concatenate(weights)), len(self.batch_sizes))
        # Where there are fewer lengths than buckets, the last buckets stay empty.
        sizes = {lead: [max(1, size) for size in chosen + chosen[-1:] * (len(self.batch_sizes) - len(chosen))]}
        for name in others:
            sizes[name] = [
                max(int(own[name].max(where=own[lead] <= size, initial=1)) for own, _ in weighed)
                for size in sizes[lead]
            ]
        return sizes


def _parse_sizes(name: str, asked: Any) -> list[int]:
    sizes = list(asked) if isinstance(asked, Sequence | np.ndarray) else []
    if not sizes or not all(is_whole_number(size) and size > 0 for size in sizes):
        raise UsageError(f"The buckets of {name!r} are whole numbers from 1 up, {_EXAMPLES}, not {asked!r}.")
    if any(size > following for size, following in pairwise(sizes)):
        raise UsageError(f"The buckets of {name!r} must go from the smallest to the largest, not {asked!r}.")
    return list(map(operator.index, sizes))


def choose_sizes(lengths: Array, weights: Array, count: int) -> list[int]:
    """Up to `count` of some distinct, ascending lengths, to which all are padded with the least waste.

    Of very many lengths, only those at even ratios and at even quantiles are tried.

    >>> choose_sizes(np.array([1, 2, 9, 10]), np.ones(4), 2)
    [2, 10]
    """
    so_far = np.cumsum(weights)
    if len(lengths) > _MOST_CANDIDATES:
        by_ratio = np.searchsorted(lengths, np.geomspace(max(1, lengths[0]), lengths[-1], _MOST_CANDIDATES // 2))
        by_quantile = np.searchsorted(so_far, np.linspace(0, so_far[-1], _MOST_CANDIDATES // 2))
        tried = np.union1d(np.concatenate([by_ratio, by_quantile]).clip(max=len(lengths) - 1), [len(lengths) - 1])
        lengths, so_far = lengths[tried], so_far[tried]

    # `padded[i, j]` is the room that a bucket of the size `lengths[j]` takes for all that are above `lengths[i]`.
    padded = (so_far - so_far[:, np.newaxis]) * lengths
    padded[np.tril_indices(len(lengths))] = np.inf
    least, choices = so_far * lengths, []
    for _ in range(min(count, len(lengths)) - 1):
        totals = least[:, np.newaxis] + padded
        choices.append(totals.argmin(axis=0))
        least = totals.min(axis=0)
    chosen = [len(lengths) - 1]
    for before in reversed(choices):
        chosen.insert(0, before[chosen[0]])
    return list(map(int, lengths[chosen]))


def _read_lengths(ingredient: Ingredient, name: str, records: Array | None, longest: int | None) -> Array:
    """Those of some of an ingredient's records, or of all. A gap has the length 0."""
    feature = ingredient.selection.schema[name]
    lengths = cached_values(
        ingredient.selection.spans, f"lengths of {name} {feature!r}", functools.partial(_measure, name, feature)
    )
    chosen = lengths if records is None else lengths[records]
    return chosen if longest is None else chosen.clip(max=longest)


def _measure(name: str, feature: Feature, span: Span) -> Array:
    lengths, axis = np.zeros(span.records, np.int32), feature.shape.index(None)
    for block in read_blocks(span.root, span.shard, {name: feature}):
        column = block.columns[name]
        lengths[block.positions[0] + column.rows] = column.shapes[:, axis]
    return lengths


def _require_room(ingredient: Ingredient, lengths: Mapping[str, Array], sizes: Mapping[str, Sequence[int]]) -> None:
    for name, own in lengths.items():
        if count := int(np.count_nonzero(own > sizes[name][-1])):
            raise UsageError(
                f"{name!r} is longer than the largest bucket, {sizes[name][-1]:,}, in {counted(count, 'record')} of "
                f"{storage.shown(ingredient.root)}. Nothing is cut in silence: give buckets= a size of {own.max()} or "
                f"more, or add sw.transforms.Truncate({sizes[name][-1]}, features={name!r}) to transforms=[...]."
            )


def _assign(lengths: Mapping[str, Array], sizes: Mapping[str, Sequence[int]], batch_sizes: Sequence[int]) -> Array:
    """The number of each record's bucket."""
    lead = next(iter(lengths.values()))
    numbers = np.zeros(len(lead), np.uint8)
    for name, own in lengths.items():
        for number, size in enumerate(sizes[name][:-1], 1):  # A search would take 16 bytes for each record.
            np.maximum(numbers, (own > size) * np.uint8(number), out=numbers)

    counts = [int(np.count_nonzero(numbers == number)) for number in range(len(batch_sizes))]
    above = None
    for number in reversed(range(len(batch_sizes))):
        if not counts[number]:
            continue
        if above is not None and sum(counts[: number + 1]) < batch_sizes[number]:
            numbers[numbers <= number] = above
            break
        above, missing = number, ceil_divide(counts[number], batch_sizes[number]) * batch_sizes[number] - counts[number]
        for lower in reversed(range(number)):
            if taken := min(missing, counts[lower]):
                places = np.flatnonzero(numbers == lower)
                numbers[places[np.argsort(-lead[places], kind="stable")[:taken]]] = number
                counts[lower] -= taken
                missing -= taken
    return numbers
