"""The quantities of a read: how long the runs are, how many lanes there are, and how much a window holds.

A plan turns a Reader's arguments into each worker's `Order`, and tells where an order's records lie in the shards.
`ReadPlan` reads all selected records, and `DrawPlan` those of `indices`, `balance`, a mix or a bucket. Every number
that a training order is given here is part of the released order, and must not change.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import UsageError, counted
from shardwright.readers.order.changes import Watch, watches_of
from shardwright.readers.order.deals import Deal, Pools, deal_seats, require_lists
from shardwright.readers.order.draws import DealtOrder, DrawnOrder
from shardwright.readers.order.indexes import Indexes, Pages
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.schedule import Rests, ScheduledOrder, count_cursors
from shardwright.readers.order.selection import Span, locate
from shardwright.readers.order.steps import PADDING_ADVICE, EvaluationOrder, ListedOrder, Stage, ceil_divide, starts_of
from shardwright.readers.order.turns import Turns
from shardwright.readers.order.windows import Series
from shardwright.schema.dtypes import Array

SHUFFLE_MEMORY = 256_000_000
_USUAL_LANES = 8
_RUNS_HELD = 512  # How many runs the windows of all lanes hold together.
_MOST_RUNS = 1 << 19  # The table of runs is a constant of the graph, and is permuted for each epoch.
_BOOKKEEPING_BYTES = 64  # The memory that a held record takes beyond its own bytes.
LARGE_RECORD_BYTES = 1 << 16  # From here on, a seek for each record costs less than a copy through a window.
_EVALUATION_RUN_BYTES = 8_000_000

# Only for draws:
_MOST_HELD = 1 << 17  # More records would only make the runs longer, and the first batch later.
_UNSHUFFLED_BYTES, _UNSHUFFLED_RECORDS = 32_000_000, 1 << 14  # What is fetched at once where no shuffle needs more.
_MEASURED_RECORDS = 4096
_ENTRY_BYTES, _ENTRY_RECORDS = 4096, 16  # Chosen records that lie this close together share an entry.
_MOST_FRAME_ENTRIES = 1 << 21


@dataclass(frozen=True, eq=False)
class Runs:
    """A split's runs in stored order, as columns.

    Attributes:
        spans: The number of each run's span, in `ReadPlan.spans`.
        offsets: The byte at which it starts in the uncompressed shard.
        lengths: Its records.
        sizes: Its bytes.
    """

    spans: Array
    offsets: Array
    lengths: Array
    sizes: Array


@dataclass(frozen=True, kw_only=True)
class ReadPlan:
    """How the records of some `spans` are read. Their indexes are loaded as they are needed."""

    spans: Sequence[Span]
    batch_size: int
    training: bool
    seed: int
    shuffle_memory: int
    lanes: int | None
    pad: bool
    row_weight: float | None = None
    # Plans that are derived from each other, as those of buckets are, share it.
    pages: Pages = field(default_factory=Pages, repr=False, compare=False)
    series: Series | None = None  # With it, each record that is drawn is the anchor of a window.

    def __post_init__(self) -> None:
        if self.lanes and self.batch_size % self.lanes:
            raise UsageError(f"lanes={self.lanes} must divide batch_size={self.batch_size}.")

    def order(self, worker: int, workers: int, replicas: int = 1) -> TrainingOrder | EvaluationOrder:
        """The order of one worker. The replicas of all workers must divide the batch size."""
        division = self._divide(worker, workers, replicas)
        if not self.training:
            return EvaluationOrder(**division, pad=self.pad, row_weight=self.row_weight)
        lanes = self.lane_count(workers)
        window, lengths = math.ceil(self.held_records / lanes), np.diff(self._run_edges)
        return TrainingOrder(**division, run_lengths=lengths, lanes=lanes, window=window, seed=self.seed)

    def _divide(self, worker: int, workers: int, replicas: int) -> dict[str, Any]:
        """What every order is told. The indexes are checked, so that a damaged one stops a job before it reads."""
        self.require_divisible(workers, "workers")
        _ = self.indexes
        return {
            "record_count": self.record_count,
            "batch_size": self.batch_size,
            "worker": worker,
            "workers": workers,
            "replicas": replicas,
        }

    def draw_from(self, pools: Pools) -> "DrawPlan":
        """This plan, for only the records of some pools."""
        if pools.later or pools.is_open.all():
            return DrawPlan(**self._options(), pools=pools)
        return DrawPlan(**self._options(spans=self._opening_spans(pools)), pools=pools.opening())

    def _options(self, **changes: Any) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(ReadPlan)} | changes

    def _opening_spans(self, pools: Pools) -> Sequence[Span]:
        """Those up to the last ingredient that has a share at step 0."""
        records = sum(pools.records[: np.flatnonzero(pools.shares)[-1] + 1])
        return self.spans[: int(np.searchsorted(self._span_starts, records))]

    @property
    def first(self) -> "ReadPlan":
        """The plan of a schedule's first stage. Any other plan has only one."""
        return self

    @functools.cached_property
    def listed(self) -> "DrawPlan":
        """An evaluation's plan in a form that can give a worker any of the records, and not only a range."""
        count = self.record_count
        require_lists("An evaluation on several workers without pad=True", count, 8)
        return self.draw_from(Pools(sizes=np.array([count]), members=np.arange(count), shares=[1.0], counts=[1]))

    def require_divisible(self, count: int, what: str) -> None:
        if self.batch_size % count:
            raise UsageError(
                f"batch_size={self.batch_size} is the global batch, and {count} {what} do not divide it. "
                f"Use a multiple of {count}, such as {count * math.ceil(self.batch_size / count)}."
            )

    def require_full_batches(self, taker: str) -> None:
        if not (self.training or self.pad) and self.record_count % self.batch_size:
            raise UsageError(
                f"{taker} takes only full batches, and batch_size={self.batch_size} does not divide "
                f"{counted(self.record_count, 'record')}. Pass pad=True to the Reader. {PADDING_ADVICE}"
            )

    def locate(self, records: Array) -> tuple[Array, Array]:
        """For each of an order's record numbers, its place in `spans`, and its number within that span's shard."""
        return locate(self.spans, records)

    @functools.cached_property
    def record_count(self) -> int:
        return sum(span.records for span in self.spans)

    @property
    def listed_bytes(self) -> int:
        """About how much a graph holds of the records that are chosen."""
        return 0

    @functools.cached_property
    def has_compression(self) -> bool:
        return any(span.shard.compression != "none" for span in self.spans)

    @functools.cached_property
    def record_bytes(self) -> int:
        """The memory that an average record takes while it is held."""
        return int(self.indexes.measure_spans().sum()) // self.record_count + _BOOKKEEPING_BYTES

    @property
    def held_records(self) -> int:
        """How many records the windows of all lanes hold together."""
        return max(1, min(self.record_count, self.shuffle_memory // self.record_bytes))

    @property
    def frames_a_row(self) -> int:
        """The records that a row of a batch is made of."""
        return 1 if self.series is None else len(self.series.stencil.offsets)

    @functools.cached_property
    def runs(self) -> Runs:
        return self.cut_runs([])

    def cut_runs(self, records: Sequence[int]) -> Runs:
        """The runs, with one more edge before each of `records`. Only evaluation's order stays the same for that."""
        cuts = np.array([record for record in records if record < self.record_count], int)
        edges = np.union1d(self._run_edges, cuts[~self.indexes.is_compressed[self.locate(cuts)[0]]])
        (spans, rows), lengths = self.locate(edges[:-1]), np.diff(edges)
        offsets, ends = self.indexes.find_extents(spans, rows, rows + lengths)
        return Runs(spans.astype(np.int32), offsets, lengths, ends - offsets)

    @functools.cached_property
    def _run_edges(self) -> Array:
        """The first record of each run, and then the count of all. A span is cut into about equal runs."""
        longest = max(self._wanted_run_length(), math.ceil(self.record_count / _MOST_RUNS))
        sizes = self.indexes.stops - self.indexes.starts
        counts = np.where(self.indexes.is_compressed, 1, ceil_divide(sizes, longest))  # A compressed shard cannot seek.
        spans = np.repeat(np.arange(len(sizes)), counts)
        numbers = np.arange(len(spans)) - starts_of(counts)[spans]
        return np.append(self._span_starts[spans] + numbers * sizes[spans] // counts[spans], self.record_count)

    @functools.cached_property
    def indexes(self) -> Indexes:
        indexes = Indexes(self.spans, self.pages)
        indexes.check()
        return indexes

    @functools.cached_property
    def watches(self) -> list[Watch]:
        return watches_of(self.spans)

    @functools.cached_property
    def _span_starts(self) -> Array:
        return starts_of(np.array([span.records for span in self.spans]))

    def _wanted_run_length(self) -> int:
        if not self.training:
            return _EVALUATION_RUN_BYTES // self.record_bytes
        if self.record_bytes >= LARGE_RECORD_BYTES:
            return 1
        return self.held_records // _RUNS_HELD

    def lane_count(self, workers: int) -> int:
        if self.lanes is None:
            # A worker count that does not divide the usual lanes gets more of them, and so an order of its own.
            return math.lcm(math.gcd(self.batch_size, _USUAL_LANES), workers)
        if self.lanes % workers:
            raise UsageError(f"{workers} workers cannot share lanes={self.lanes} equally. Use a multiple of {workers}.")
        return self.lanes


@dataclass(frozen=True, eq=False)
class Entries:
    """The places at which a read may start, in stored order. An entry serves the chosen records up to the next one.

    Attributes:
        records, spans: The number of each entry's first record, and that of its span.
        offsets, ends: The bytes of the uncompressed shard between which its records lie.
    """

    records: Array
    spans: Array
    offsets: Array
    ends: Array


@dataclass(frozen=True, kw_only=True)
class DrawPlan(ReadPlan):
    """How `pools` of the spans' records are read. Evaluation has one pool, which is read as it is listed."""

    pools: Pools

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.training:
            _ = (
                self.first if self.pools.later else self._deal
            )  # A Reader must refuse a share that is too small as it is built.

    def by_seat(self, values: Array) -> Array:
        """A value for each ingredient, as one for each seat of the deal."""
        return np.repeat(values, self.pools.counts)[self._deal.pools]

    def order(self, worker: int, workers: int, replicas: int = 1) -> DrawnOrder | ListedOrder:
        division = self._divide(worker, workers, replicas)
        if not self.training:
            assert self.pools.members is not None
            return ListedOrder(**division, listed=self.pools.members, pad=self.pad, row_weight=self.row_weight)
        if self.pools.later:
            return self._scheduled_order(division)
        lanes = self.lane_count(workers)
        return DealtOrder(
            pools=self.pools,
            deal=self._deal,
            run_lengths=self._run_lengths,
            **division,
            lanes=lanes,
            window=self.held_records // lanes,
            seed=self.seed,
        )

    def _scheduled_order(self, division: dict[str, Any]) -> ScheduledOrder:
        """Its records do not depend on its lanes."""
        pools, workers = self.pools, division["workers"]
        first = self.first.order(division["worker"], workers, division["replicas"])
        assert isinstance(first, TrainingOrder)
        switch, opening = pools.later[0].start, np.flatnonzero(pools.is_open)
        if first.lanes not in self._rests:
            by_pool = dict(zip(opening.tolist(), first.rests_at(switch), strict=True))
            self._rests[first.lanes] = Rests.join(by_pool, len(pools.sizes))
        # Two cursors must not share a run of the first stage, or they would keep neighbours together.
        pieces = self._piece_lengths.copy()
        if not self.first.has_compression:
            earlier = first.run_lengths if isinstance(first, DrawnOrder) else first.run_lengths.max()
            pieces[opening] = np.maximum(pieces[opening], earlier)
        # Several lanes fetch side by side. In a store, the few rows that they share would take a request each.
        lanes = workers if any(storage.is_remote(span.root) for span in self.spans) else first.lanes
        return ScheduledOrder(
            **division,
            pools=pools,
            first=first,
            switch=switch,
            turns=self._turns,
            rests=self._rests[first.lanes],
            run_lengths=self._run_lengths,
            piece_lengths=pieces,
            lanes=lanes,
            window=self.held_records // lanes,
            seed=self.seed,
        )

    @functools.cached_property
    def first(self) -> ReadPlan:
        """It is the very plan that the first stage would have alone, and numbers the records as this one does."""
        if not self.pools.later:
            return self
        pools, spans = self.pools.opening(), self._opening_spans(self.pools)
        if pools.members is None and len(pools.sizes) == 1:
            return ReadPlan(**self._options(spans=spans))
        return replace(self, spans=spans, pools=pools)

    @functools.cached_property
    def listed(self) -> "DrawPlan":
        return self

    @functools.cached_property
    def record_count(self) -> int:
        return int(self.pools.sizes.sum())

    @functools.cached_property
    def record_bytes(self) -> int:
        """The memory that an average record takes, from an even sample of what is read."""
        pools = self.pools
        shares_so_far, members_so_far = np.cumsum([0, *pools.pool_shares]), np.cumsum([0, *pools.sizes])
        sample = np.interp((np.arange(_MEASURED_RECORDS) + 0.5) / _MEASURED_RECORDS, shares_so_far, members_so_far)
        members = sample.astype(np.int64)
        records = np.sort(members if pools.members is None else pools.members[members])
        measured = self._find_entries(records, records)
        return int((measured.ends - measured.offsets).sum()) // _MEASURED_RECORDS + _BOOKKEEPING_BYTES

    @property
    def held_records(self) -> int:
        """How many records all workers hold together. They are whole steps."""
        if self.has_compression or (self.training and self._run_lengths.max() > 1):
            return self._count_fitting(self.shuffle_memory)
        memory = min(self.shuffle_memory, _UNSHUFFLED_BYTES, _UNSHUFFLED_RECORDS * self.record_bytes)
        return self._count_fitting(memory // self.frames_a_row if self.training else memory)

    @functools.cached_property
    def entries(self) -> Entries:
        pools, span_starts = self.pools, self._span_starts
        if self.series is not None:  # Any record may be a frame.
            count = sum(span.records for span in self.spans)
            apart = max(self._entry_records, ceil_divide(count, _MOST_FRAME_ENTRIES))
            firsts = np.union1d(span_starts, np.arange(0, count, apart))
            return self._find_entries(firsts, np.append(firsts[1:], count) - 1)
        if pools.members is None:
            strides = self._run_lengths
            if pools.later:  # A cursor's reads start anywhere in a run.
                strides = np.full_like(strides, max(self._entry_records, ceil_divide(self.record_count, _MOST_RUNS)))
            by_pool = map(np.arange, pools.starts, pools.starts + pools.sizes, strides)
            firsts = np.unique(np.concatenate([span_starts, *by_pool]))
            return self._find_entries(firsts, np.append(firsts[1:], self.record_count) - 1)
        chosen = np.sort(pools.members)
        cells = chosen // self._entry_records
        cells += np.searchsorted(span_starts, chosen, side="right")  # No cell reaches into another span.
        places = np.flatnonzero(np.diff(cells, prepend=-1))
        return self._find_entries(chosen[places], chosen[np.append(places[1:], len(chosen)) - 1])

    @property
    def listed_bytes(self) -> int:
        """Each member's number and, unless any record may be a frame, at least its share of an entry."""
        members = 0 if self.pools.members is None else len(self.pools.members)
        return 8 * members + (0 if self.series else 24 * members // self._entry_records)

    @property
    def _entry_records(self) -> int:
        return max(1, min(_ENTRY_RECORDS, _ENTRY_BYTES // self.record_bytes))

    def _find_entries(self, firsts: Array, lasts: Array) -> Entries:
        """The entries for some ascending ranges of records, each of which lies in one span."""
        spans, rows = self.locate(firsts)
        return Entries(firsts, spans, *self.indexes.find_extents(spans, rows, rows + (lasts - firsts) + 1))

    def _count_fitting(self, memory: int) -> int:
        """The records of as many steps as fit into `memory`, and of one at least."""
        room = memory // self.record_bytes
        count = min(room, _MOST_HELD)
        series = self.series if self.training else None
        while series and count > _RUNS_HELD and _RUNS_HELD * series.count_frames(count // _RUNS_HELD) > room:
            count = count * 3 // 4  # A run of anchors brings the frames around it.
        return max(1, count // self.batch_size) * self.batch_size

    @functools.cached_property
    def _deal(self) -> Deal:
        return deal_seats(self.pools, self.batch_size, self.seed)

    @functools.cached_property
    def _turns(self) -> Turns:
        return Turns([Stage(stage.start * self.batch_size, stage.weights) for stage in self.pools.later])

    @functools.cached_property
    def _rests(self) -> dict[int, Rests]:
        """By the number of lanes that the first stage has."""
        return {}

    @functools.cached_property
    def _piece_lengths(self) -> Array:
        """For each pool of a schedule. They follow from its own dataset alone, so no other changes its order."""
        pools, stored = self.pools, self.indexes.measure_spans()
        first_spans = np.searchsorted(self._span_starts, starts_of(np.array(pools.records)))
        record_bytes = np.repeat(
            np.add.reduceat(stored, first_spans) // pools.records + _BOOKKEEPING_BYTES, pools.counts
        )
        lengths = np.minimum(self.shuffle_memory // record_bytes, pools.sizes) // count_cursors(self.batch_size)
        return np.where(record_bytes < LARGE_RECORD_BYTES, np.maximum(lengths, 1), 1)

    @functools.cached_property
    def _run_lengths(self) -> Array:
        """For each pool. Every pool gets as many runs into the windows as a whole split does, so each mixes as well."""
        pools = self.pools
        if pools.later:
            lengths = self._piece_lengths.copy()
        elif len(self._deal.pools) % self.batch_size:  # The seats drift through the lanes, so none can keep to runs.
            return np.ones_like(pools.sizes)
        else:
            lengths = np.ones_like(pools.sizes)
            if self.record_bytes < LARGE_RECORD_BYTES:
                held = self._count_fitting(self.shuffle_memory) * self._deal.quotas // len(self._deal.pools)
                lengths = np.maximum(lengths, np.minimum(held, pools.sizes) // _RUNS_HELD)
            if pools.members is None:
                lengths = np.maximum(lengths, ceil_divide(pools.sizes, math.ceil(_MOST_RUNS / len(lengths))))
        if self.has_compression:
            for pool, (start, size) in enumerate(zip(pools.starts, pools.sizes, strict=True)):
                touched = self._spans_of(start, size)
                # Every read inflates its shard from the start, so few are best.
                if self.indexes.is_compressed[touched].any():
                    lengths[pool] = size // len(touched)
        return lengths

    def _spans_of(self, start: int, size: int) -> Array:
        """The spans that hold a pool."""
        if self.pools.members is None:
            return np.flatnonzero((start <= self._span_starts) & (self._span_starts < start + size))
        return np.unique(np.searchsorted(self._span_starts, self.pools.members[start : start + size], side="right") - 1)
