"""`shardwright.open`: records by index as NumPy values, without TensorFlow."""

import bisect
import copy
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.blocks import json_values
from shardwright.blocks.columns import Block, offsets_of
from shardwright.codec.decoder import RecordDecoder, decode_columns
from shardwright.codec.lists import find_lists_between
from shardwright.describe import summary
from shardwright.errors import DataError, Placeholder, UsageError, context, counted
from shardwright.format.arrow import to_arrow_schema, to_record_batch
from shardwright.format.lookup import Lookup
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.schema import Schema
from shardwright.format.shard_reading import read_blocks, read_frames
from shardwright.format.shards import require_distinct
from shardwright.format.statistics import Statistics
from shardwright.format.versions import load_version
from shardwright.questions import Answer
from shardwright.readers.order.changes import blame_changes, watches_of
from shardwright.readers.order.selection import Selection, require_fair, select
from shardwright.readers.outputs import names_in
from shardwright.readers.values import BadValue, elements, values_of
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.storage.paths import Path

# Decoding by columns has a cost for each feature, and copies the records. It pays for so many records, if their
# features are no larger than this on average.
_FEWEST_AT_ONCE = 96
_LARGEST_FEATURE_BYTES = 500
Read = TypeVar("Read")


class Dataset:
    """A split, or slices of splits, as a read-only sequence of dicts. It pickles, so loaders can send it to workers.

    `sw.open` makes one. `len(data)` counts its records, and `data[i]` is a dict of NumPy values, `str` and `bytes`,
    with lists and dicts for a `json` feature, and None for a missing value. A dataset of several splits may be opened
    without naming one, to see its `schema` and `splits`.

    >>> _ = sw.convert(sw.Records({"x": x, "word": "ab"[x]} for x in range(2)), "words", quiet=True)
    >>> data = sw.open("words")
    >>> len(data), data[1]["word"], data.column("x")
    (2, 'b', array([0, 1]))
    """

    def __init__(self, root: str, manifest: Manifest, split: str | None, features: Sequence[str] | None = None) -> None:
        self.path = root
        self._manifest = manifest
        self._names = None if features is None else names_in(features)
        if self._names == []:
            raise UsageError("No feature is chosen. Name some with features=[...].")
        self._features = {name: manifest.schema.require(name) for name in self._names or manifest.schema}
        self._nested = [name for name, feature in self._features.items() if feature.traits.holds_json]
        self._selected: Selection | None = None
        self._ends = [0]  # The records before each span, and then all of them.
        if split is not None or len(manifest.splits) == 1:
            self._selected = select(root, manifest, split)
            self._ends += accumulate(span.records for span in self._selected.spans)
        self._lookup, self._decoder = Lookup(root), RecordDecoder(self._features)
        self._watches = watches_of(self._selected.spans if self._selected else ())

    @property
    def schema(self) -> Schema:
        """The features that a record has."""
        return self._manifest.schema if self._names is None else Schema(self._features)

    @property
    def splits(self) -> dict[str, int]:
        """The number of records in each split of the whole dataset."""
        return self._manifest.splits

    @property
    def version(self) -> int:
        """The version that was opened. It stays the same through later appends."""
        return self._manifest.version

    @property
    def split(self) -> str:
        """The split or the slices that were opened."""
        return self._selection.name

    @property
    def statistics(self) -> Statistics:
        """Each feature's statistics, as the conversion found them. Only whole splits have any."""
        selection = self._selection
        touched = list(dict.fromkeys(span.shard.split for span in selection.spans))
        is_each_record_once = len({span.shard.path for span in selection.spans}) == len(selection.spans)
        if not is_each_record_once or len(self) != sum(self.splits[split] for split in touched):
            raise UsageError(
                f"Statistics are kept for whole splits, and {self.split!r} is not made of such. Open "
                f"{'+'.join(touched)!r} for those, or compute your own from column(name)."
            )
        found = selection.statistics
        return {name: copy.deepcopy(found[name]) for name in self._features if name in found}

    @property
    def _selection(self) -> Selection:
        """What is opened, or the error that asks for one of several splits."""
        return self._selected or select(self.path, self._manifest, None)

    def __len__(self) -> int:
        return self._ends[-1] or self._selection.records

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> dict[str, Any] | list[dict[str, Any]]:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        shard, row = self._place(index)
        return self._decode(shard, row, self._payload(shard, row))

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        """Several records, decoded together. PyTorch's DataLoader calls this for each batch."""
        if len(indices) < _FEWEST_AT_ONCE or not self._has_small_records:
            return [self[index] for index in indices]
        places = [self._place(index) for index in indices]
        payloads = [self._payload(shard, row) for shard, row in places]
        records = _decode_together(self._features, payloads)
        if records is None:  # One by one, the first bad record is named.
            return [self._decode(*place, payload) for place, payload in zip(places, payloads, strict=True)]
        return records

    _getitems = __getitems__  # Grain's name for it.

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for span in self._selection.spans:
            for frames in self._watch(read_frames(self.path, span.shard, span.start, span.stop)):
                for row in range(len(frames)):
                    yield self._decode(span.shard, frames.first + row, frames.payload(row))

    def column(self, name: str) -> Array:
        """One feature of every record, so that `column(name)[i]` is `self[i][name]`.

        A feature of one shape and without gaps gives an array of its own dtype. Any other gives an array of objects.
        """
        self.schema.require(name)
        feature = self._selection.schema[name]
        is_regular = not (feature.optional or feature.variable_axes or feature.traits.holds_json)
        if is_regular:
            found = np.empty((len(self), *map(int, feature.max_shape or ())), dtypes.numpy_dtype(feature.dtype))
        else:
            found = np.empty(len(self), object)
        done = 0
        for shard, block in self._blocks({name: feature}):
            column, rows = block.columns[name], found[done : done + len(block)]
            done += len(block)
            if is_regular and not column.encoded:
                rows[...] = elements(column).reshape(rows.shape)
                continue
            try:
                for row, value in enumerate(values_of(column, feature, parse_json=True)):
                    rows[row] = value
            except BadValue as error:
                where = self._where(shard, int(block.positions[error.row]))
                raise DataError(f"{where}: feature {name!r}: {error}") from None
        return found

    def to_arrow(self) -> pa.Table:
        """All records as a table in memory. A gap is a null, a label is its id; image files and JSON stay encoded."""
        batches = [to_record_batch(self._features, block) for _, block in self._blocks(self._features)]
        return pa.Table.from_batches(batches, to_arrow_schema(self._features))

    def _blocks(self, features: Mapping[str, Feature]) -> Iterator[tuple[Shard, Block]]:
        for span in self._selection.spans:
            for block in self._watch(read_blocks(self.path, span.shard, features, span.start, span.stop)):
                yield span.shard, block

    def _watch(self, reads: Iterator[Read]) -> Iterator[Read]:
        with blame_changes(self._watches):
            for read in reads:
                self._watches[0].check()
                yield read

    @functools.cached_property
    def _has_small_records(self) -> bool:
        shards = [span.shard for span in self._selection.spans]
        values = len(self._manifest.schema) * sum(shard.records for shard in shards)
        return sum(shard.bytes for shard in shards) < _LARGEST_FEATURE_BYTES * values

    def _place(self, index: SupportsIndex) -> tuple[Shard, int]:
        """A record's shard, and its number there."""
        position, count = operator.index(index), len(self)
        if not -count <= position < count:
            raise IndexError(f"There is no record {position} in a split of {counted(count, 'record')}.")
        if position < 0:
            position += count
        number = bisect.bisect_right(self._ends, position) - 1
        span = self._selection.spans[number]
        return span.shard, span.start + position - self._ends[number]

    def _payload(self, shard: Shard, row: int) -> memoryview:
        try:
            payload = self._lookup.payload(shard, row)
        except (DataError, OSError):
            with blame_changes(self._watches), storage.explain_errors():
                raise
        self._watches[0].check()
        return payload

    def _decode(self, shard: Shard, row: int, payload: memoryview) -> dict[str, Any]:
        try:
            record = self._decoder.decode(payload)
            if self._nested:
                json_values.parse_in_place(record, self._nested)
            return record
        except DataError:
            with context(self._where(shard, row)):
                raise

    def _where(self, shard: Shard, row: int) -> str:
        return f"{storage.shown(storage.join(self.path, shard.path))}, record {row}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.path, self._manifest, self._selected and self.split, self._names)

    def __repr__(self) -> str:
        # Grain compares this across restarts, so it holds no address.
        chosen = "" if self._names is None else f", features {self._names}"
        if self._selected is None:
            return f"<shardwright.Dataset {self.path!r}, splits {self.splits}{chosen}>"
        return f"<shardwright.Dataset {self.path!r}, split {self.split!r}, {counted(len(self), 'record')}{chosen}>"

    def _repr_html_(self) -> str | None:
        """The page of a whole split. For less, a notebook shows the `repr`."""
        split = None if self._selected is None else self.split
        if self._names is not None or split not in (None, *self.splits):
            return None
        return summary.notebook_html(self.path, self._manifest, split)


def _decode_together(features: Mapping[str, Feature], payloads: list[memoryview]) -> list[dict[str, Any]] | None:
    """None if any record is bad."""
    offsets = offsets_of(np.array([len(payload) for payload in payloads]))
    data = np.frombuffer(b"".join(payloads), np.uint8)
    columns, causes = decode_columns(find_lists_between(data, offsets[:-1], offsets[1:]), features)
    if causes:
        return None
    try:
        by_feature = [values_of(columns[name], feature, parse_json=True) for name, feature in features.items()]
    except BadValue:
        return None
    return [dict(zip(features, values, strict=True)) for values in zip(*by_feature, strict=True)]


def open(
    path: Path, split: str | None = None, *, features: Sequence[str] | None = None, version: int | None = None
) -> Dataset:
    """Open a dataset for look-ups, as in `sw.open("faces/", "train")[17]`. For batches, use a `Reader`.

    Args:
        path: The dataset's folder or URL.
        split: A split, or slices such as "train[:80%]+val". It may be left out where there is only one.
        features: The features that a record has. The others are not decoded.
        version: One of those that `shardwright log` lists. By default the newest.
    """
    root = storage.locate(path)
    manifest = load_version(root, version)
    data = Dataset(root, manifest, split, features)
    if data._selected is not None:
        require_distinct(root, [span.shard for span in data._selected.spans], manifest.shards)
    if split and "%" in split:  # A share is meant as a sample, while record numbers are a way to look around.
        literal = Answer("just those records are meant", {"split": Placeholder("'NAME[FIRST:STOP]'")})
        require_fair(root, manifest, data._selection, (), [literal])
    return data
