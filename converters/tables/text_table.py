"""A small table, whole and as text, for a source that looks things up in it."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.blocks.columns import Column, offsets_of
from shardwright.converters.source import Context, Rows
from shardwright.converters.spool import Spool
from shardwright.converters.tables.options import TextOptions
from shardwright.converters.tables.part import TablePart, Treatment
from shardwright.converters.tables.reading import TableReader
from shardwright.converters.tables.selection import parents_in
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, UsageError


class ListCell(str):
    """A cell that holds a list, as Parquet and JSON allow. Its text is that of a JSON array."""

    @property
    def items(self) -> list[str]:
        items: list[str] = json.loads(self)
        return items


def _cells(column: Column) -> list[str]:
    texts: list[str] = column.values.to_pylist()
    if not column.shapes.shape[1]:
        return texts
    spans = itertools.pairwise(offsets_of(column.sizes).tolist())
    return [ListCell(json.dumps(texts[start:stop], ensure_ascii=False)) for start, stop in spans]


@dataclass(frozen=True)
class TextTable:
    """A table's columns as text, and where each row came from.

    The warnings name no option, since the caller has none for its table. Nor do they speak of the header, which the
    caller can judge better by what it looks up.
    """

    columns: dict[str, list[str | None]]
    origin: Callable[[int], str]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @classmethod
    def read(cls, url: str, context: Context, header_row: int | None = None) -> "TextTable":
        if not storage.is_file(url):
            raise UsageError(f"There is no table of labels at {storage.shown(url)}.")
        # Each reading has a folder of its own, since a caller may hold two with different headers.
        context = replace(context, scratch=storage.join(context.scratch, f"lookup-{header_row}"), own_splits=False)
        options = TextOptions(header_row=header_row, empty_rows="skip")
        read = TableReader(context, Wanted(unparsed=frozenset({"*"})), options, partitions=False, is_lookup=True).files(
            [url]
        )
        spooled = Spool([block for table in read.tables for block in table.blocks])
        if spooled.problems:
            raise DataError(f"{spooled.problems[0]}.")
        if not spooled.count:
            raise DataError(f"{storage.shown(url)} has no rows.")
        observed = spooled.observed
        names = [name for name, seen in observed.features.items() if seen.present and seen.dtype]
        names = [name for name in names if name not in observed.binary]
        treatment = Treatment({name: name for name in names}, labels=frozenset(names), parents=parents_in(spooled))
        part = TablePart(spooled.part(Rows.span(0, spooled.count)), treatment)
        columns: dict[str, list[str | None]] = {name: [None] * spooled.count for name in names}
        for block in part.blocks():
            for name, column in block.columns.items():
                positions = block.positions[column.rows].tolist()
                for position, text in zip(positions, _cells(column), strict=True):
                    columns[name][position] = text
        doubts = [doubt for table in read.tables for doubt in table.remarks.doubts if not doubt.is_about_header]
        return cls(columns, part.origin, read.all_notes, [f"{storage.shown(url)}: {doubt.assumed}" for doubt in doubts])
