"""A small table, whole and as text, for a source that looks things up in it."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.blocks.columns import Column, offsets_of
from shardwright.converters import formats
from shardwright.converters.decisions import Decision, Decisions
from shardwright.converters.listing import Listing
from shardwright.converters.options import SKIP
from shardwright.converters.source import Context, Rows, digest
from shardwright.converters.spool import Spool
from shardwright.converters.tables import cells, columns
from shardwright.converters.tables.dialect import TextOptions
from shardwright.converters.tables.feature_blocks import TablePart, Treatment
from shardwright.converters.tables.spooling import ReadAgain, SpooledTable, WantedColumns, pass_on_decisions
from shardwright.converters.tables.table_files import TableFiles, require_one_format
from shardwright.errors import DataError, UsageError
from shardwright.questions import AmbiguityError, answered_by_commands

# What to do about a question, by the option that would answer it.
_ADVICE = {"text_encoding": "Save it as UTF-8.", "delimiter": "Save it with tabs between its columns."}


class ListCell(str):
    """A cell that holds a list, as Parquet and JSON allow. Its text is that of a JSON array."""

    @property
    def items(self) -> list[str]:
        items: list[str] = json.loads(self)
        return items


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
    """A table file of any format. Nothing is asked: a file that is unclear is a `DataError` that says why.

    Where only the header is unclear, the likelier reading is given. The caller can judge that by what it looks up.
    """
    if not storage.is_file(url):
        raise UsageError(f"There is no table at {storage.shown(url)}.")
    # Each reading has a folder of its own, since a caller may hold several.
    scratch = storage.join(context.scratch, f"lookup-{digest([url, has_header])}")
    context = replace(context, scratch=scratch, declared={}, casts={}, decisions=Decisions())
    options = TextOptions(header_row=None if has_header is None else int(has_header), empty_rows=SKIP)
    try:
        with answered_by_commands(lambda answers: ""):  # The running command has no flags for them.
            tables, spooled = _spool(url, options, context)
    except AmbiguityError as error:
        question = error.questions[0]
        advice = _ADVICE.get(next(iter(question.answers[0].options)), "Save just the table as CSV.")
        raise DataError(f"{question.text} {advice}") from None
    if spooled.problems:
        raise DataError(f"{spooled.problems[0]}.")
    if not spooled.count:
        raise DataError(f"{storage.shown(url)} has no rows.")
    observed = spooled.observed
    names = [
        name for name, seen in observed.features.items() if seen.present and seen.dtype and name not in observed.binary
    ]
    treatment = Treatment({name: name for name in names}, parents=columns.parents_in(spooled))
    part = TablePart(spooled.part(Rows.span(0, spooled.count)), treatment)
    texts: dict[str, list[str | None]] = {name: [None] * spooled.count for name in names}
    for block in part.blocks():
        for name, column in block.columns.items():
            column = cells.as_names(column)
            for position, text in zip(block.positions[column.rows].tolist(), _cells(column), strict=True):
                texts[name][position] = text
    pass_on_decisions(tables, context.decisions)
    decisions = [replace(decision, options={}, other=None) for decision in context.decisions.taken]
    return TextTable(texts, part.origin, not tables[0].unnamed.issuperset(names), decisions)


def _spool(url: str, options: TextOptions, context: Context) -> tuple[list[SpooledTable], Spool]:
    found = require_one_format([url], options, context)
    if found in (formats.NPY, formats.NPZ):
        raise DataError(f"{storage.shown(url)} is {found.name}, and no table with columns.")
    root, _, name = url.rpartition("/")
    files, wanted = (
        TableFiles(Listing(root, [name]), found, options, is_lookup=True),
        WantedColumns(unparsed=frozenset("*")),
    )
    while True:
        tables = files.spool(wanted, context).tables
        spooled = Spool([block for table in tables for block in table.blocks])
        try:
            columns.require_one_form(tables, spooled, wanted)
        except ReadAgain as again:
            wanted = again.wanted
        else:
            return tables, spooled


def _cells(column: Column) -> list[str]:
    texts: list[str] = column.values.to_pylist()
    if not column.shapes.shape[1]:
        return texts
    spans = itertools.pairwise(offsets_of(column.sizes).tolist())
    return [ListCell(json.dumps(texts[start:stop], ensure_ascii=False)) for start, stop in spans]
