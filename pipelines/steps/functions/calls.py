"""Calling one function of the user's on a stream of blocks, in bounded memory.

Records keep their order and the position of the source's record that they came from. Rejects may come some blocks
early or late. A call that fails gives rejects and nothing else, and no batch holds records of two splits.
"""

import pickle
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from typing import IO, Any, NamedTuple

import numpy as np

from shardwright.blocks.columns import Block, Reject
from shardwright.blocks.packing import Packer, batch_records
from shardwright.errors import DataError
from shardwright.pipelines.steps.functions.records import (
    Given,
    Lazy,
    Marked,
    Marking,
    Record,
    checksum,
    copy_lazily,
    given_values,
    load,
    marks_in,
    records_of,
)
from shardwright.pipelines.steps.functions.user_code import FAILURES, blame
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, flatten


@dataclass
class Effects:
    """What the steps of one task have done, beyond their records.

    Attributes:
        changes: How many of the source's images were normalised, by what was done to them.
        dropped: How many records each filter left out, by its name.
        has_siblings: Whether some records must stay in one split because they came from one call.
    """

    changes: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    has_siblings: bool = False


class _Input(NamedTuple):
    position: int
    record: dict[str, Any]
    given: dict[str, Given]


class _Output(NamedTuple):
    """`call` numbers the call of a flat_map that gave it. The record is a DataError where it is bad."""

    position: int
    record: Any
    given: dict[str, Given]
    call: int = 0


class Caller:
    """Calls one function in one task. Each step has its method here.

    Args:
        name: The function's, for messages.
        declared: What the user's schema says of the features that it gives.
        split_of: The source's own split of a position.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        declared: Mapping[str, Feature],
        split_of: Callable[[int], int],
        effects: Effects,
    ) -> None:
        self._name, self._function, self._split_of, self._effects = name, function, split_of, effects
        self._packer = Packer(declared)
        self._marking = Marking(self._packer.whole)
        self._rejects: list[Reject] = []
        self._call = 0
        self._failed_calls: set[int] = set()

    def filter(self, blocks: Iterable[Marked]) -> Iterator[Marked]:
        return map(self._filter_block, blocks)

    def map(self, blocks: Iterable[Marked]) -> Iterator[Marked]:
        yield from (marked for marked, _ in self._pack(map(self._map_record, self._inputs(blocks))))
        yield from self._last_rejects()

    def flat_map(self, blocks: Iterable[Marked]) -> Iterator[Marked]:
        self._effects.has_siblings = True
        yield from self._whole_calls(self._pack(self._flat_map_records(self._inputs(blocks))))
        yield from self._last_rejects()

    def map_batches(self, blocks: Iterable[Marked], size: int) -> Iterator[Marked]:
        yield from (marked for marked, _ in self._pack(self._map_in_batches(self._inputs(blocks), size)))
        yield from self._last_rejects()

    def _last_rejects(self) -> Iterator[Marked]:
        if self._rejects:
            yield Marked(Block(np.zeros(0, np.int64), {}, tuple(self._rejects)), {})

    def _blame(self, error: BaseException) -> DataError:
        return DataError(f"{self._name} raised {blame(error)}")

    def _refuse(self, value: Any, wanted: str) -> DataError:
        return DataError(f"{self._name} must give {wanted}, and gave {type(value).__name__}")

    def _filter_block(self, marked: Marked) -> Marked:
        block, kept, rejects = marked.block, [], list(marked.block.rejects)
        for row, record in enumerate(records_of(marked)):
            try:
                if self._function(record):
                    kept.append(row)
                else:
                    self._effects.dropped[self._name] += 1
            except FAILURES as error:
                rejects.append(Reject(int(block.positions[row]), str(self._blame(error))))
        return Marked(replace(block.take(np.array(kept, np.int64)), rejects=tuple(rejects)), marked.marks)

    def _inputs(self, blocks: Iterable[Marked]) -> Iterator[_Input]:
        for marked in blocks:
            self._rejects += marked.block.rejects
            marks = marks_in(marked)
            for position, record in zip(marked.block.positions.tolist(), records_of(marked), strict=True):
                yield _Input(position, record, given_values(record, marks) if marks else {})

    def _map_record(self, item: _Input) -> _Output:
        try:
            record = self._function(item.record)
        except FAILURES as error:
            return _Output(item.position, self._blame(error), {})
        if type(record) is not dict and not isinstance(record, Mapping):
            record = self._refuse(record, "the record as a dict")
        return _Output(item.position, record, item.given)

    def _flat_map_records(self, inputs: Iterable[_Input]) -> Iterator[_Output]:
        for item in inputs:
            try:
                records = self._function(item.record)
                if isinstance(records, Mapping) or not isinstance(records, Iterable):
                    yield _Output(item.position, self._refuse(records, "a list of records, or yield them"), {}, -1)
                else:
                    for record in records:
                        yield _Output(item.position, record, item.given, self._call)
            except FAILURES as error:
                self._failed_calls.add(self._call)
                yield _Output(item.position, self._blame(error), {}, -1)
            self._call += 1

    def _whole_calls(self, packed: Iterable[tuple[Marked, Array]]) -> Iterator[Marked]:
        """A call that fails gives nothing at all, so a block is held back until its calls have ended.

        One call may give millions of records, so all but the newest of its blocks wait on disk.
        """
        with tempfile.TemporaryFile() as file:
            held, held_call = 0, -1
            for marked, calls in packed:
                if held and self._call > held_call:
                    yield from self._release(file, held)
                    held = 0
                if not held and self._call not in calls:
                    yield self._without_failed(marked, calls)
                    continue
                pickle.dump((marked, calls), file)
                held, held_call = held + 1, self._call
            yield from self._release(file, held)

    def _release(self, file: IO[bytes], count: int) -> Iterator[Marked]:
        file.seek(0)
        for _ in range(count):
            yield self._without_failed(*pickle.load(file))  # This process wrote it, and the file has no name.
        file.seek(0)
        file.truncate()

    def _without_failed(self, marked: Marked, calls: Array) -> Marked:
        return replace(marked, block=marked.block.take(np.flatnonzero(~np.isin(calls, list(self._failed_calls)))))

    def _map_in_batches(self, inputs: Iterable[_Input], size: int) -> Iterator[_Output]:
        for _, of_one_split in groupby(inputs, lambda item: self._split_of(item.position)):
            while items := list(islice(of_one_split, size)):
                try:
                    yield from self._map_batch(items)
                except DataError as error:
                    yield from (_Output(item.position, error, {}) for item in items)

    def _map_batch(self, items: list[_Input]) -> list[_Output]:
        names = dict.fromkeys(name for item in items for name in item.record)
        values = {name: [dict.get(item.record, name) for item in items] for name in names}
        batch = {name: _batch_value(each) for name, each in values.items()}
        marked = {name: (batch[name], _checksum(batch[name])) for name in names if name in items[0].given}
        try:
            output = self._function(Record(batch))
        except FAILURES as error:
            raise self._blame(error) from None
        if not isinstance(output, Mapping):
            raise self._refuse(output, "a dict of arrays or lists")
        columns = {}
        for name, value in flatten(copy_lazily(output)).items():
            same = [source for source, before in marked.items() if _is_untouched(value, *before)]
            columns[name] = values[same[0]] if same else _rows(name, load(value))
        counts = {name: len(rows) for name, rows in columns.items()}
        if len(set(counts.values())) > 1:
            raise DataError(f"{self._name} must give as many values for each feature, and gave {counts}")
        records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if len(records) == len(items):
            return [_Output(item.position, record, item.given) for item, record in zip(items, records, strict=True)]
        # Nothing tells which record each came from, so all of them belong together.
        self._effects.has_siblings = True
        unknown = {name: Given(given.mark, None, None) for name, given in items[0].given.items()}
        return [_Output(items[0].position, record, unknown) for record in records]

    def _pack(self, outputs: Iterable[_Output]) -> Iterator[tuple[Marked, Array]]:
        """Blocks of the outputs, each with the call that gave each of its records."""
        origins: deque[tuple[int, int, dict[str, Any] | None]] = deque()

        def records() -> Iterator[Any]:
            for position, record, given, call in outputs:
                shapes = None
                if given and isinstance(record, Mapping):
                    try:
                        record, shapes = self._marking.restore(record, given)
                    except DataError as error:
                        record = error
                origins.append((position, call, shapes))
                yield record

        for batch in batch_records(records(), whole=self._packer.whole):
            positions, calls, shapes = zip(*(origins.popleft() for _ in batch), strict=True)
            block = self._packer.pack(batch, 0)
            marks = {name: mark for name, mark in self._marking.marks.items() if mark and name in block.columns}
            columns = dict(block.columns)
            for name, mark in marks.items():
                if mark.encoding == "image":
                    rows = block.positions[columns[name].rows].tolist()
                    sizes = np.array([shapes[row][name] for row in rows], np.int64).reshape(-1, 3)
                    columns[name] = replace(columns[name], shapes=sizes, encoded=True)
            rejects = [*self._rejects, *(Reject(positions[bad.position], bad.reason) for bad in block.rejects)]
            self._rejects.clear()
            placed = Block(np.array(positions, np.int64)[block.positions], columns, tuple(rejects))
            yield Marked(placed, marks), np.array(calls, np.int64)[block.positions]


def _batch_value(values: list[Any]) -> Any:
    return Lazy(partial(_stack, values)) if any(isinstance(value, Lazy) for value in values) else _stack(values)


def _stack(values: list[Any]) -> Any:
    """One array where the values are numbers or arrays of one shape, and else a list."""
    values = [load(value) for value in values]
    if all(isinstance(value, np.generic) for value in values):
        return np.array(values)
    if all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
        return np.stack(values)
    return values


def _checksum(value: Any) -> int | None:
    return checksum(value) if isinstance(value, np.ndarray) and value.dtype != object else None


def _is_untouched(value: Any, given: Any, crc: int | None) -> bool:
    if isinstance(given, Lazy):
        return given.is_untouched(value)
    return value is given and crc is not None and _checksum(value) == crc


def _rows(name: str, value: Any) -> Any:
    if hasattr(value, "__array__"):
        value = np.asarray(value)
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        raise DataError(f"feature {name!r}: expected an array or a list of values, found {type(value).__name__}")
    return value
