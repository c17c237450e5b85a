"""A small table, whole and as text, for a source that looks things up in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.converters.source import Context, Rows
from shardwright.converters.spool import Spool
from shardwright.converters.tables.part import TablePart, Treatment
from shardwright.converters.tables.reading import spool_unit, units_of
from shardwright.converters.tables.units import Unit
from shardwright.errors import DataError, UsageError


@dataclass(frozen=True)
class TextTable:
    """A table's columns as text, and where each row came from."""

    columns: dict[str, list[str | None]]
    origin: Callable[[int], str]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @classmethod
    def read(cls, url: str, context: Context, header_row: int | None = None) -> "TextTable":

        if not storage.is_file(url):
            raise UsageError(f"There is no table of labels at {storage.shown(url)}.")
        units = units_of([url], Unit("", "", context.scratch, header_row=header_row))
        spooled = Spool([chunk for unit in units for chunk in spool_unit(unit)["chunks"]])
        if spooled.problems or not spooled.count:
            raise DataError(spooled.problems[0] + "." if spooled.problems else f"{storage.shown(url)} has no rows.")
        names = [name for name, seen in spooled.observed.features.items() if seen.least == () and seen.present]
        part = TablePart(
            spooled.part(Rows.span(0, spooled.count)), Treatment({n: n for n in names}, labels=frozenset(names))
        )
        columns: dict[str, list[str | None]] = {name: [None] * spooled.count for name in names}
        for block in part.blocks():
            for name, column in block.columns.items():
                for position, text in zip(
                    block.positions[column.rows].tolist(), column.values.to_pylist(), strict=True
                ):
                    columns[name][position] = text
        return cls(columns, part.origin)
