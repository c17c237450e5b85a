"""A global shuffle in bounded memory, whose reads grow near linearly with the data.

Each record's key is a hash of its position, and a shuffled split holds its records in the order of their keys. So
each shard is a range of keys. That range is cut into *buckets*, each small enough to sort in memory.

    scatter    encode consecutive rows of the source, and spill them, divided into at most FAN_OUT ranges of buckets
    regroup    read one such range from FAN_OUT spills, and spill it again, divided into narrower ranges
    gather     write one shard: read each of its buckets from the spills that have it, and sort

Regrouping is repeated until a range is one bucket, so up to FAN_OUT buckets need none. In every pass a bucket's worth
of records costs about FAN_OUT reads at most, whatever the size of the dataset. The order never depends on the passes.

A *spill* is one task's file. It has a run for each time that the task's memory was full, and a run has a *segment*
for each range: an `_ENTRY` for each record, and then the framed records. NAME.idx tells where the segments are.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import offsets_of
from shardwright.codec import framing
from shardwright.codec.core import crc32c
from shardwright.codec.framing import Frames
from shardwright.codec.memory import Recycler
from shardwright.errors import DataError
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.plan import Plan
from shardwright.pipelines.sharding import ShardPlace, SourceTask, count_range_tasks, shard_edges
from shardwright.pipelines.splits.seeded import find_keys_at_ranks, find_members, shuffle_keys
from shardwright.pipelines.write import TaskEncoder, WriteResult, WriteSettings, collect_rejects
from shardwright.schema.dtypes import Array
from shardwright.storage.remote import in_parallel
from shardwright.tasks import Checkpoints, Stage, dumps, loads, report

BUCKET_BYTES = 48 << 20
FAN_OUT = 256  # More would make the segments too small to read well, and fewer would take more passes.
_ENTRY = np.dtype([("key", "<u8"), ("bucket", "<u4"), ("size", "<u4")])
_SORTING_BYTES = 32  # What a record takes in a gather task beyond its own bytes.
_COPY_BYTES = 1 << 20
_KEYS = 1 << 64


@dataclass(frozen=True)
class Spill:
    """A task's file. It holds records of the `buckets`, and each of its segments those of `buckets.step` of them."""

    name: str
    buckets: range


@dataclass(frozen=True)
class Spills:
    """Those of some consecutive tasks of a pass, with the same `buckets`. As a list they would fill the graph."""

    level: int
    numbers: range
    buckets: range

    def __iter__(self) -> Iterator[Spill]:
        return (Spill(f"spill-{self.level}-{number}", self.buckets) for number in self.numbers)


@dataclass(frozen=True)
class ScatterTask:
    source: SourceTask
    spill: Spill

    def where(self) -> str:
        return self.source.where()


@dataclass(frozen=True)
class RegroupTask:
    inputs: Spills
    spill: Spill


@dataclass(frozen=True)
class GatherTask:
    """`inputs` are the spills that may have records of the shard's `buckets`."""

    place: ShardPlace
    buckets: range
    inputs: Sequence[Spills]


@dataclass(frozen=True)
class Buckets:
    """`lows[split]` holds the lowest key of each of its buckets. They are numbered through all splits."""

    lows: list[Array]

    @classmethod
    def of(cls, plan: Plan) -> "Buckets":
        return cls([np.fromiter(_find_lows(plan, split), np.uint64) for split in range(len(plan.names))])

    def of_split(self, split: int) -> range:
        first = sum(map(len, self.lows[:split]))
        return range(first, first + len(self.lows[split]))

    def find(self, split: int, keys: Array) -> Array:
        return self.of_split(split).start + np.searchsorted(self.lows[split], keys, side="right") - 1


def _find_lows(plan: Plan, split: int) -> Iterator[int]:
    """All shards of a split have equally many buckets."""
    count, shards = plan.counts[split], plan.shards[split]
    if not shards:
        return

    def make_keys() -> Iterator[Array]:
        return (shuffle_keys(positions, plan.options.seed) for positions in find_members(plan.assignment, split))

    per_shard = math.ceil(count / shards * (plan.record_bytes + _SORTING_BYTES) / BUCKET_BYTES)
    bounds = [0, *find_keys_at_ranks(make_keys, shard_edges(count, shards)[1:-1]).tolist(), _KEYS]
    for low, high in itertools.pairwise(bounds):
        yield from (low + (high - low) * step // per_shard for step in range(per_shard))


# The passes.


def write_shuffled(plan: Plan, settings: WriteSettings, runner: Runner) -> list[WriteResult]:
    """Write all shards of a plan, with the records in the order of their keys."""
    buckets = Buckets.of(plan)
    sources = plan.range_tasks(count_range_tasks(plan.size, len(plan.rules.schema)))
    first, regroupings, last = plan_passes(len(sources), sum(map(len, buckets.lows)))
    gather_tasks, gather_records = _plan_gathering(plan, buckets, last)

    def make_stage(label: str, name: str, function: Any, tasks: Sequence[Any], **more: Any) -> Stage[WriteResult]:
        checkpoints = Checkpoints[WriteResult](settings.folder, name, settings.has_files, plan.notes)
        return Stage(label, partial(function, settings=settings), tasks, checkpoints=checkpoints, **more)

    tasks, records = list(map(ScatterTask, sources, first)), [source.rows.count for source in sources]
    check = partial(collect_rejects, settings)
    passes = [
        make_stage("Shuffling", "scatter", partial(scatter, buckets=buckets), tasks, records=records, check=check)
    ]
    for number, own in enumerate(regroupings, 2):
        free_space = partial(_delete_spills, passes[-1].tasks, settings)
        passes.append(make_stage(f"Shuffling, pass {number}", f"regroup{number}", regroup, own, check=free_space))
    gathering = make_stage("Writing", "gather", gather, gather_tasks, records=gather_records)
    scattered, *_, gathered = runner.run(*_skip_used_up(passes), gathering)
    return [*scattered, *gathered]


def _delete_spills(tasks: Sequence[ScatterTask | RegroupTask], settings: WriteSettings, _: object) -> None:
    """Once the next pass is whole. So a shuffle never needs more space than two passes take."""
    storage.delete_all([settings.url(task.spill.name + end) for task in tasks for end in ("", ".idx")])


def _skip_used_up(passes: list[Stage[WriteResult]]) -> list[Stage[WriteResult]]:
    """An earlier run has deleted the spills before its last whole pass. Only the scatter's results are of use."""
    first, *later = passes
    reached = next((n for n in reversed(range(len(later))) if _is_whole(later[n])), None)
    if reached is None or first.checkpoints is None:
        return passes
    return [replace(first, checkpoints=replace(first.checkpoints, is_whole=lambda _: True)), *later[reached:]]


def _is_whole(stage: Stage[WriteResult]) -> bool:
    assert stage.checkpoints is not None
    results = list(stage.checkpoints.read(len(stage.tasks)).values())
    return len(results) == len(stage.tasks) and all(in_parallel(stage.checkpoints.is_whole, results))


def plan_passes(scatter_tasks: int, buckets: int) -> tuple[Spills, list[list[RegroupTask]], list[Spills]]:
    """The spills of the scatter tasks, the tasks of each regrouping, and the spills that are left to gather.

    All passes divide about equally finely.
    """
    passes = next(count for count in itertools.count(1) if FAN_OUT**count >= buckets)
    fan_out = next(count for count in itertools.count(1) if count**passes >= buckets)
    whole = range(0, buckets, fan_out ** (passes - 1))
    first = Spills(0, range(scatter_tasks), whole)
    groups, regroupings = [first], []
    for level in range(1, passes):
        tasks: list[RegroupTask] = []
        before, groups = groups, []
        for group in before:
            # A task takes one of `fan_out` ranges from as many spills, so it is as large as a task of the pass before.
            wide, starts = group.buckets, range(0, len(group.numbers), fan_out)
            shares = [replace(group, numbers=group.numbers[start : start + fan_out]) for start in starts]
            for low in wide:
                narrow = range(low, min(low + wide.step, wide.stop), wide.step // fan_out)
                groups.append(Spills(level, range(len(tasks), len(tasks) + len(shares)), narrow))
                tasks += map(RegroupTask, shares, groups[-1])
        regroupings.append(tasks)
    return first, regroupings, groups


def _plan_gathering(plan: Plan, buckets: Buckets, groups: Sequence[Spills]) -> tuple[list[GatherTask], list[int]]:
    """A task for each shard, and its records."""
    width = len(groups[0].buckets)
    tasks, records = [], []
    for split, shards in enumerate(plan.shards):
        of_split = buckets.of_split(split)
        for number in range(shards):
            own = of_split[len(of_split) * number // shards : len(of_split) * (number + 1) // shards]
            inputs = groups[own[0] // width : own[-1] // width + 1]
            tasks.append(GatherTask(ShardPlace(split, number), own, inputs))
        records += np.diff(shard_edges(plan.counts[split], shards)).tolist() if shards else []
    return tasks, records


# The tasks.


@dataclass(frozen=True)
class _Records:
    """Framed records in memory. Each has an `_ENTRY`, and begins at its `starts` in the buffer of its `sources`."""

    entries: Array
    buffers: Sequence[Array]
    sources: Array
    starts: Array

    @classmethod
    def join(cls, parts: Sequence[tuple[Array, Array]]) -> "_Records":
        """Each part is some entries, and their records back to back."""
        entries = [own for own, _ in parts]
        sources = np.repeat(np.arange(len(parts)), list(map(len, entries)))
        starts = np.concatenate([offsets_of(own["size"])[:-1] for own in entries])
        return cls(np.concatenate(entries), [data for _, data in parts], sources, starts)

    def copy(self, rows: Array, memory: Recycler) -> Iterator[Frames]:
        """The records at `rows`, a few at a time."""
        sizes, sources, starts = self.entries["size"][rows], self.sources[rows], self.starts[rows]
        stops = starts + sizes
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _COPY_BYTES)) + 1
        for low, high in itertools.pairwise([0, *cuts.tolist(), len(rows)]):
            if high - low == 1:  # It may be very large, and needs no copy.
                yield Frames(self.buffers[sources[low]], np.array([starts[low], stops[low]]))
            else:
                some = slice(low, high)
                yield Frames(*framing.gather(self.buffers, sources[some], starts[some], stops[some], memory))


def scatter(task: ScatterTask, settings: WriteSettings, buckets: Buckets) -> WriteResult:
    encoder = TaskEncoder(task.source, settings)

    def fill_memory() -> Iterator[_Records]:
        held, size = [], 0
        for records in encoder.encode():
            offsets, entries = records.frames.offsets, np.empty(len(records.frames), _ENTRY)
            entries["key"] = keys = shuffle_keys(records.positions, settings.seed)
            entries["bucket"], entries["size"] = buckets.find(records.split, keys), np.diff(offsets)
            held.append((entries, records.frames.data[offsets[0] : offsets[-1]]))
            size += entries.nbytes + int(offsets[-1] - offsets[0])
            del records  # It would still be there while the next block is encoded.
            if size >= BUCKET_BYTES:
                yield _Records.join(held)
                held, size = [], 0
        if held:
            yield _Records.join(held)

    encoder.result.files = _write_spill(task.spill, fill_memory(), settings)
    return encoder.result


def regroup(task: RegroupTask, settings: WriteSettings) -> WriteResult:
    segments = _SpillReader([task.inputs], settings).find_segments(task.spill.buckets.start)
    starts = offsets_of(np.array([segment.size for segment in segments], np.int64)).tolist()
    runs = itertools.groupby(zip(starts, segments, strict=False), lambda pair: pair[0] // BUCKET_BYTES)
    memory = Recycler()
    records = (_read_segments([segment for _, segment in run], memory) for _, run in runs)
    return WriteResult(files=_write_spill(task.spill, records, settings))


def gather(task: GatherTask, settings: WriteSettings) -> WriteResult:
    result, reader, memory = WriteResult(), _SpillReader(task.inputs, settings), Recycler()
    with settings.open_shard(task.place, result) as writer:
        for segments in filter(None, map(reader.find_segments, task.buckets)):
            records = _read_segments(segments, memory)
            for frames in records.copy(np.argsort(records.entries["key"]), memory):
                writer.add(frames)
                report(len(frames))
            del records, frames  # They would still be there while the next bucket is read.
    return result


# The files.


class _Segment(NamedTuple):
    url: str
    start: int
    size: int
    records: int
    crc: int


def _write_spill(spill: Spill, runs: Iterable[_Records], settings: WriteSettings) -> dict[str, int]:
    """Gives the size of the spill and of its index, by name. That has a table of `_Segment`s for each run."""
    url, tables, memory = settings.url(spill.name), [], Recycler()
    with storage.writer(url, sync=False) as file:
        for records in runs:
            tables.append(_write_run(file, records, spill.buckets, memory))
            del records  # It would still be there while the next run is made.
            report(0)
        size = file.tell()
    index = dumps(tables)
    storage.write(f"{url}.idx", index, sync=False)
    return {spill.name: size, f"{spill.name}.idx": len(index)}


def _write_run(file: BinaryIO, records: _Records, buckets: range, memory: Recycler) -> Array:
    owners = ((records.entries["bucket"] - buckets.start) // buckets.step).astype(np.uint16)
    order, bounds = np.argsort(owners, kind="stable"), offsets_of(np.bincount(owners))
    table = np.zeros((len(buckets), 4), np.int64)
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        rows, start, crc = order[bounds[number] : bounds[number + 1]], file.tell(), 0
        pieces = (frames.data[frames.offsets[0] : frames.offsets[-1]] for frames in records.copy(rows, memory))
        for piece in itertools.chain([records.entries[rows].view(np.uint8)], pieces):
            file.write(piece.data)
            crc = crc32c(piece.data, crc)
        table[number] = start, file.tell() - start, len(rows), crc
    return table


class _SpillReader:
    """Finds the segments of ascending buckets. It reads each index once, and holds only those that it still needs."""

    def __init__(self, groups: Sequence[Spills], settings: WriteSettings) -> None:
        self._spills, self._settings = [spill for group in groups for spill in group], settings
        self._indexes: dict[str, list[Array]] = {}

    def find_segments(self, bucket: int) -> list[_Segment]:
        """Those that begin with a bucket, and have records."""
        places = {self._settings.url(s.name): s.buckets.index(bucket) for s in self._spills if bucket in s.buckets}
        if places.keys() != self._indexes.keys():
            self._indexes = dict(zip(places, _read_all(_read_index, list(places), self._settings.folder), strict=True))
        rows = ((url, table[place].tolist()) for url, place in places.items() for table in self._indexes[url])
        return [segment for url, row in rows if (segment := _Segment(url, *row)).records]


def _read_all(read: Callable[[Any], Any], items: Sequence[Any], url: str) -> list[Any]:
    """`read` of each item. A store at `url` takes long to answer, so it is asked for several at once."""
    return list((in_parallel if storage.is_remote(url) else map)(read, items))


def _read_index(url: str) -> list[Array]:
    try:
        tables: list[Array] = loads(storage.read(f"{url}.idx"))
    except (FileNotFoundError, ValueError):
        raise _discard(url) from None
    return tables


def _read_segments(segments: Sequence[_Segment], memory: Recycler) -> _Records:
    for segment in segments:  # Asked for together, a disk serves many small pieces sooner.
        with suppress(FileNotFoundError):
            storage.read_ahead(segment.url, segment.start, segment.start + segment.size)
    places = offsets_of(np.array([segment.size for segment in segments]))
    buffers = np.split(memory.take(int(places[-1])), places[1:-1])
    pairs = list(zip(segments, buffers, strict=True))
    return _Records.join(_read_all(lambda pair: _read_segment(*pair), pairs, segments[0].url))


def _read_segment(segment: _Segment, into: Array) -> tuple[Array, Array]:
    try:
        size = storage.read_into(segment.url, segment.start, into.data)
    except FileNotFoundError:  # Another task has found it damaged.
        size = 0
    if size != segment.size or crc32c(into.data) != segment.crc:
        raise _discard(segment.url)
    entries, data = np.split(into, [segment.records * _ENTRY.itemsize])
    return entries.view(_ENTRY), data


def _discard(url: str) -> DataError:
    """Spills are not synced, so a power cut can leave one with the right size and wrong bytes."""
    storage.delete(url)
    return DataError(f"The work file {url} was damaged. The same command writes it again.")
