"""A small table, whole and as text, for a source that looks things up in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardwright.converters.decisions import Decision
from shardwright.converters.source import Context
from shardwright.converters.tables import text_table
from shardwright.converters.tables.text_table import ListCell

__all__ = ["ListCell", "TextTable", "read_cells"]


@dataclass(frozen=True)
class TextTable:
    """A table's columns as text, with None for an empty cell.

    Attributes:
        origin: Where a user finds a row: "labels.csv, row 7".
        has_header: Whether the file names its columns. Otherwise they are column_1, column_2 and so on.
        decisions: What was taken on evidence. They name no option, since the caller has none for its table.
    """

    columns: dict[str, list[str | None]]
    origin: Callable[[int], str]
    has_header: bool = True
    decisions: Sequence[Decision] = ()


def read_cells(url: str, context: Context, *, has_header: bool | None = None) -> TextTable:
    """A table file of any format. Nothing is asked: a file that is unclear is a `DataError` that says why."""
    table = text_table.TextTable.read(url, context, None if has_header is None else int(has_header))
    is_named = not all(name.startswith("column_") for name in table.columns)
    return TextTable(table.columns, table.origin, is_named, [Decision(note, {}, None, False) for note in table.notes])
