"""Reads the rows of the runs that were planned, a block at a time."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, block_bytes
from shardwright.converters.arrays import matlab
from shardwright.converters.arrays.choices import Choices
from shardwright.converters.arrays.files import open_tree
from shardwright.converters.arrays.runs import RowPlan, Run, with_fields
from shardwright.converters.arrays.sparse import SparseField
from shardwright.converters.arrays.tree import BadRows, File, Tree
from shardwright.converters.arrays.variables import (
    OPAQUE,
    ArrayField,
    Field,
    Reader,
    Reading,
)
from shardwright.converters.observations import scan
from shardwright.converters.source import Context, Rows, Survey, scan_spans, within
from shardwright.errors import context as naming
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.tasks import unwatched_between

_SLAB_BYTES = 96 << 20
_FEATURE_OVERHEAD = 12  # The bytes that a feature takes in a record, beyond its name and its values.
_GROWTH = 4


def _transpose(task: tuple[SparseField, str]) -> SparseField:
    matrix, url = task
    with open_tree(matrix.file) as tree, naming(matrix.file.shown):
        return matrix.transposed(tree, url)


def survey_rows(plan: RowPlan, choices: Choices, context: Context) -> Survey:
    """Completes what the headers told by what only the values show. The caller adds the stamp and the findings."""
    findings, features, count = plan.findings, dict(plan.features), plan.runs[-1].stop if plan.runs else 0
    runs = with_fields(
        plan.runs, lambda each: each.with_images(findings.images) if isinstance(each, ArrayField) else each
    )
    across = [each for run in runs for each in run.fields if isinstance(each, SparseField) and each.is_across]
    if tasks := [(each, storage.join(context.scratch, f"transposed-{n}.h5")) for n, each in enumerate(across)]:
        staged = dict(zip(map(id, across), context.map("Transposing", _transpose, tasks), strict=True))
        runs = with_fields(runs, lambda each: staged.get(id(each), each))

    sizes: dict[str, float] = {
        name: feature.fixed_size * dtypes.numpy_dtype(feature.dtype).itemsize * count
        for name, feature in features.items()
    }
    recipes: Mapping[str, Any] = {}
    images = sorted({*findings.images, *choices.pictures})
    unsure = {each.name for run in runs for each in run.fields if each.needs_scan}
    if (unsure or images) and count:
        observed = scan(
            context, partial(RowsPart.of, runs), scan_spans(count), only=sorted({*unsure, *images}), images=images
        )
        runs = with_fields(runs, lambda each: each.settled(observed.features))
        for name, observation in observed.features.items():
            if name not in features:  # The entries of a MATLAB cell or struct array.
                observed.features[name] = matlab.observed_with_axes(observation, matlab.used_axes(observation))
        scanned, recipes = observed.infer(choices.images, context)
        arrays = (each for run in runs for each in run.fields if isinstance(each, ArrayField))
        leaves = {leaf.name: leaf for each in arrays for leaf in each.leaves}
        for name, feature in scanned.items():
            told, leaf = features.get(name), leaves.get(name)
            features[name] = feature
            if told is None or feature.is_image:
                continue
            if told.dtype == "bytes":
                is_text = name not in observed.binary and not (leaf and leaf.form == OPAQUE)
                features[name] = told.retyped(dtype="text" if is_text else "bytes", optional=feature.optional)
            elif told.variable_axes or (told.classes and feature.dtype in dtypes.INTEGERS):
                features[name] = told.retyped(optional=feature.optional)
            elif leaf and leaf.packing and (feature.dtype, feature.optional) != (told.dtype, told.optional):
                findings.unpacked.add(name)  # netCDF's default fill was met.
        sizes |= observed.sizes
    part = partial(RowsPart.of, runs)
    return Survey(
        features, count, sum(sizes.values()), part, str, recipes=recipes, splits=plan.splits, record=plan.record
    )


@dataclass(frozen=True)
class RowsPart:
    rows: Rows
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, runs: Sequence[Run], rows: Rows) -> "RowsPart":
        first = bisect.bisect_right(runs, rows.start, key=lambda run: run.stop)
        last = bisect.bisect_left(runs, rows.stop, key=lambda run: run.start)
        return cls(rows, tuple(runs[first:last]))

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        # The runs of one file, such as its episodes, share one opening of it.
        for files, runs in itertools.groupby(self.runs, lambda run: {each.file for each in run.fields}):
            with ExitStack() as stack:
                trees = {file: stack.enter_context(open_tree(file)) for file in files}
                for run in runs:
                    fields = [each for each in run.fields if only is None or any(map(each.gives, only))]
                    shift = run.start - run.first
                    rows = within(positions, run.start, run.stop) - shift
                    with naming(run.shown):
                        yield from unwatched_between(_RunReader(trees, fields, shift).blocks(rows))

    def origin(self, position: int) -> str:
        run = next(run for run in self.runs if position < run.stop)
        return f"{run.shown}, record {position - run.start + run.first}"


class _RunReader:
    """A row's position is `shift` more than its number."""

    def __init__(self, trees: Mapping[File, Tree], fields: Sequence[Field], shift: int) -> None:
        self._trees, self._fields, self._shift = trees, fields, shift
        self._record_bytes = max(1, sum(each.record_bytes for each in fields))

    def blocks(self, rows: Array) -> Iterator[Block]:
        readers = self._readers(rows) if len(rows) else []
        overhead = sum(len(name) + _FEATURE_OVERHEAD for each in self._fields for name in each.features())
        most = max(1, block_bytes(len(self._fields)) // (self._record_bytes + overhead))
        # The size of variable-length values is unknown until some are read, so such blocks start small.
        varies = any(each.varies_in_size for each in self._fields)
        step = 1 if varies else most
        while len(rows):
            some, rows = rows[:step], rows[step:]
            block = self._block(readers, some)
            if block.rejects:
                yield from self._salvaged(some)
                continue
            yield block
            if varies:
                size = sum(column.values.nbytes for column in block.columns.values())
                step = max(1, min(most, _GROWTH * step, BLOCK_BYTES * len(some) // max(1, size)))

    def _readers(self, rows: Array) -> list[Reader]:
        """The fields share the memory for slabs by their sizes, and none gets very little."""
        readers = []
        for each in self._fields:
            budget = max(_SLAB_BYTES * each.record_bytes // self._record_bytes, _SLAB_BYTES // 8 // len(self._fields))
            readers.append(each.reader(Reading(self._trees[each.file], int(rows[-1]) + 1, budget)))
        return readers

    def _block(self, readers: Sequence[Reader], rows: Array) -> Block:
        """All the rows or, if any cannot be read, just a reject of the first."""
        columns: dict[str, Column] = {}
        for each, read in zip(self._fields, readers, strict=True):
            try:
                with naming(each.path):
                    columns.update(read(rows))
            except OSError as error:
                storage.raise_if_disk_failed(error, each.file.shown)
                return self._rejected(rows, f"{each.path} cannot be read ({error})")
            except BadRows as error:
                return self._rejected(rows, str(error))
        return Block(rows + self._shift, columns)

    def _rejected(self, rows: Array, reason: str) -> Block:
        return Block(rows[:0], {}, (Reject(int(rows[0]) + self._shift, reason),))

    def _salvaged(self, rows: Array) -> Iterator[Block]:
        """Halve the rows until the bad ones stand alone. New readers read no further than they must."""
        block = self._block(self._readers(rows), rows)
        if block.rejects and len(rows) > 1:
            for half in np.array_split(rows, 2):
                yield from self._salvaged(half)
        else:
            yield block
