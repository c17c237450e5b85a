"""What transforms learn from the training records: means and deviations, and vocabularies.

The means of a whole split come from the manifest, if it has them along the axis that is wanted. All else is taken from
every record, on all cores, and kept in the cache. The records are cut into runs that depend on the dataset alone, and
the runs' results are joined in order, so every worker finds the same bits.

A cached fit is named for all that it depends on, the shards' checksums included, and starts with a digest of that and
of itself. Whatever else is found under its name is made again.
"""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from shardwright.blocks.columns import Column
from shardwright.cores import available_cores
from shardwright.errors import listing
from shardwright.format.shard_reading import read_blocks
from shardwright.format.statistics import deviation
from shardwright.readers.order.mix import Ingredient, Mix
from shardwright.readers.order.selection import Span, select
from shardwright.readers.transforms.id_tables import FIRST_ID, IdTable, Tally
from shardwright.readers.values import iterate_values
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import channel_axis
from shardwright.storage.cache_space import COPIES, Space, lock_file, shard_name

_RUN_BYTES = 16 << 20
_RULES = 1  # Raise this with any change to what a fit comes to, so that those in the cache are not found.
_DIGEST_BYTES = hashlib.sha256().digest_size

Moments = tuple[list[float], list[float]]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Fits:
    """The fits of one Reader, by feature. Each is made when it is first asked for.

    Attributes:
        mix: The datasets to fit on. Without any, there are only the fits that are given.
        has_indices: Whether the Reader picks records by their numbers.
        targets: The Reader's.
        is_borrowed: Whether they are those of another Reader or of a file, so that all questions are settled.
    """

    mix: Mix | None = None
    has_indices: bool = False
    training: bool = False
    targets: Sequence[str] = ()
    is_borrowed: bool = False
    moments: dict[str, Moments] = field(default_factory=dict)
    tables: dict[str, IdTable] = field(default_factory=dict)

    def find_moments(self, name: str, split: str, axis: int | None) -> Moments | None:
        """The mean and the deviation of each entry along a stored feature's `axis`, or one of each for all its values.

        None if it has no finite value.
        """
        if name not in self.moments and self.mix and name in self.mix.schema:
            found = _look_up_moments(self.mix, name, split, axis) or FittedRecords(self.mix, split).measure(name, axis)
            if found:
                self.moments[name] = found
        return self.moments.get(name)

    def find_table(self, names: Sequence[str], split: str, *, min_count: int, size: int | None) -> IdTable | None:
        """The one vocabulary of some stored features. None if these fits are borrowed, and have none."""
        if names[0] not in self.tables and self.mix and not self.is_borrowed:
            table = FittedRecords(self.mix, split).count(names, min_count=min_count, size=size)
            self.tables.update(dict.fromkeys(names, table))
        shared = {self.tables.get(name) for name in names}
        return shared.pop() if len(shared) == 1 else None

    @property
    def splits(self) -> list[str]:
        """Those that all the datasets have."""
        first, *others = (ingredient.manifest.splits for ingredient in self._ingredients)
        return [split for split in first if all(split in other for other in others)]

    @property
    def read(self) -> str:
        """The split or the slices that the Reader was given."""
        return self._ingredients[0].selection.name

    def reads_part_of(self, split: str) -> bool:
        for ingredient in self._ingredients:
            count = sum(span.records for span in ingredient.selection.spans if span.shard.split == split)
            if count and (self.has_indices or count < ingredient.manifest.splits[split]):
                return True
        return False

    def count_after_writes(self, split: str) -> list[int]:
        """How many records a split of the first dataset had after each write that added to it."""
        writes = groupby(self._ingredients[0].manifest.shards_of(split), lambda shard: shard.write)
        counts: list[int] = np.cumsum([sum(shard.records for shard in shards) for _, shards in writes]).tolist()
        return counts

    @property
    def has_lost_records(self) -> bool:
        """Whether any were deleted from the first dataset."""
        manifest = self._ingredients[0].manifest
        return sum(manifest.splits.values()) < sum(write.records - write.rejected for write in manifest.writes)

    @property
    def _ingredients(self) -> Sequence[Ingredient]:
        return self.mix.ingredients if self.mix else ()


def _look_up_moments(mix: Mix, name: str, split: str, axis: int | None) -> Moments | None:
    """Those that the manifests have."""
    if (axis is not None and axis != channel_axis(mix.schema[name])) or mix.time_factors([name]):
        return None
    summary = mix.split_statistics.get(split, {}).get(name, {})
    parts = [summary] if axis is None else summary.get("channels", [])
    means, deviations = [part.get("mean") for part in parts], [deviation(part) for part in parts]
    if not parts or None in means + deviations:
        return None
    return [mean or 0 for mean in means], [spread or 0 for spread in deviations]


def arrow_type(feature: Feature) -> pa.DataType:
    """That of a feature's values in a vocabulary."""
    if feature.dtype in dtypes.STRINGS:
        return pa.large_binary()
    return pa.uint64() if feature.dtype == "uint64" else pa.int64()


@dataclass(frozen=True)
class _Run:
    """What one thread reads at a time. `weight` is that of each of its records in the mix."""

    span: Span
    ingredient: Ingredient
    weight: float

    def read(self, names: Sequence[str]) -> Iterator[Column]:
        span, features = self.span, {name: self.ingredient.manifest.schema[name] for name in names}
        for block in read_blocks(span.root, span.shard, features, span.start, span.stop):
            yield from block.columns.values()


class FittedRecords:
    """A split, or slices, of every dataset of a mix."""

    def __init__(self, mix: Mix, split: str) -> None:
        self._mix, self._parts = mix, list[_Run]()
        for ingredient in mix.ingredients:
            selection = select(ingredient.root, ingredient.manifest, split)
            weight = ingredient.share / max(1, selection.records)
            self._parts += [_Run(span, ingredient, weight) for span in selection.spans]

    @functools.cached_property
    def identity(self) -> str:
        """Equal only for the same bytes in the same shares."""
        parts = [(part.span.shard.contents, part.span.start, part.span.stop, part.weight) for part in self._parts]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def count(self, names: Sequence[str], *, min_count: int, size: int | None) -> IdTable:
        """Each record counts once, whatever its dataset's share."""

        def make() -> pa.Table:
            tally = Tally(arrow_type(self._mix.schema[names[0]]), listing([repr(name) for name in names]))

            def add(run: _Run) -> None:
                for column in run.read(names):
                    if len(column.values):
                        tally.add(column.values)

            self._map(add)
            return pa.table({"value": tally.rank(min_count, size and size - FIRST_ID)})

        return IdTable(self._through_cache(names, ["vocabulary", min_count, size], make)["value"].combine_chunks())

    def measure(self, name: str, axis: int | None) -> Moments | None:
        """Each dataset counts by its share."""
        feature = self._mix.schema[name]

        def measure_run(run: _Run) -> _Spread:
            pieces = (rows for column in run.read([name]) for rows in _as_rows(column, feature, axis))
            found = functools.reduce(_Spread.join, map(_Spread.of, pieces), _NOTHING)
            return replace(found, weight=found.weight * run.weight)

        def make() -> pa.Table:
            found = functools.reduce(_Spread.join, self._map(measure_run), _NOTHING)
            some = slice(None if found.weight.any() else 0)
            return pa.table({"mean": found.mean[some], "std": np.sqrt(found.variance)[some]})

        table = self._through_cache([name], ["moments", axis], make)
        return (table["mean"].to_pylist(), table["std"].to_pylist()) if len(table) else None

    def _map(self, function: Callable[[_Run], Result]) -> list[Result]:
        runs = [replace(part, span=span) for part in self._parts for span in _cut_span(part.span)]
        with ThreadPoolExecutor(available_cores()) as pool:
            return list(pool.map(function, runs))

    def _through_cache(self, names: Sequence[str], settings: list[Any], make: Callable[[], pa.Table]) -> pa.Table:
        """One process makes a fit while the others wait. Where the cache cannot be written, each makes its own."""
        if not self._parts:
            return make()
        features = [vars(each.manifest.schema[name]) for each in self._mix.ingredients for name in names]
        key = ascii([_RULES, self.identity, list(names), features, settings])
        space = Space.from_environment()
        # Under a shard's name it is held to the cache's limit, and goes when records of the dataset are deleted.
        path = os.path.join(space.folder, COPIES, shard_name(self._parts[0].span.url, key) + ".fit")
        with ExitStack() as stack:
            file = None
            with suppress(OSError):
                file = stack.enter_context(lock_file(path))
                digest, data = file.read(_DIGEST_BYTES), file.read()
                if digest == _digest(key, data):
                    os.utime(path)
                    return pa.ipc.open_stream(data).read_all()
            table = make()
            if file is not None:
                data = _serialize(table)
                with suppress(OSError), stack.pop_all(), space.claim(_DIGEST_BYTES + len(data)) as is_granted:
                    file.seek(0)
                    file.truncate()
                    file.writelines([_digest(key, data), data] if is_granted else [])
            return table


def _digest(key: str, data: Any) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()


def _serialize(table: pa.Table) -> Any:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _cut_span(span: Span) -> list[Span]:
    """A compressed shard cannot seek, and stays whole."""
    size = span.shard.bytes * span.records / span.shard.records
    count = min(span.records, math.ceil(size / _RUN_BYTES)) if span.shard.compression == "none" else 1
    edges = [span.start + span.records * number // count for number in range(count + 1)]
    return [replace(span, start=start, stop=stop) for start, stop in pairwise(edges)]


def _as_rows(column: Column, feature: Feature, axis: int | None) -> Iterator[Array]:
    """A column's values in pieces, each with a column for every entry along `axis`."""
    width = 1 if axis is None else feature.shape[axis] or 1
    if not len(column.values):
        return
    if not column.encoded and axis in (None, len(feature.shape) - 1):
        pieces = iter([column.values])
    else:
        values = (value for value in iterate_values(column, feature) if value is not None)
        pieces = (value if axis is None else np.moveaxis(value, axis, -1) for value in values)
    for piece in pieces:
        rows = piece.reshape(-1, width)
        if dtypes.is_time(feature.dtype):  # In the unit of the mix.
            rows = np.where(np.isnat(rows), np.nan, rows.astype(feature.dtype).view(np.int64))
        yield rows


@dataclass(frozen=True)
class _Spread:
    """The weight, the mean and the variance of each column's finite values. All three are 0 where there are none.

    A column that never changes has a variance of exactly 0.
    """

    weight: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, rows: Array) -> "_Spread":
        values = np.array(rows.T, np.float64, order="C")
        is_finite = np.isfinite(values)
        counts, kept = is_finite.sum(axis=1), True if is_finite.all() else is_finite
        divisors = np.maximum(counts, 1)
        origin = np.where(counts, values.min(axis=1, where=kept, initial=np.inf), 0)
        values -= origin[:, np.newaxis]
        means = values.sum(axis=1, where=kept) / divisors
        values -= means[:, np.newaxis]
        return cls(counts, origin + means, np.square(values, out=values).sum(axis=1, where=kept) / divisors)

    def join(self, other: "_Spread") -> "_Spread":
        weight = self.weight + other.weight
        share, distance = other.weight / np.where(weight, weight, 1), other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + (share * (1 - share) * distance) * distance
        return _Spread(weight, self.mean + share * distance, variance)


_NOTHING = _Spread(np.zeros(1), np.zeros(1), np.zeros(1))
