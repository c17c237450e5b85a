"""Spool table files of any one format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shardwright import storage
from shardwright.converters import own_splits
from shardwright.converters.source import Context, LeftOut, by_text
from shardwright.converters.tables import (
    array_files,
    array_layouts,
    array_rows,
    parquet,
    partitions,
    text_files,
    workbooks,
)
from shardwright.converters.tables.files import CSV, JSONL, NPY, NPZ, PARQUET, WORKBOOK, format_of, reading
from shardwright.converters.tables.options import TextOptions
from shardwright.converters.tables.tasks import SpooledTable, Target
from shardwright.converters.tables.text_files import TextFile
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import UsageError, listing, option

_MOST_LINES = 12


@dataclass
class Spooled:
    """All tables of a source.

    Attributes:
        format: The files' format. That of a workbook is CSV, since it is read as that.
        record: What one record is.
        paths: Where they differ from the tables' own, the path of each record.
    """

    format: str
    tables: list[SpooledTable]
    record: str
    warnings: list[str] = field(default_factory=list)
    paths: list[str] | None = None

    @property
    def all_notes(self) -> list[str]:
        return _shortened(
            by_text((table.shown, note) for table in self.tables for note in table.remarks.notes), "notes"
        )

    @property
    def all_warnings(self) -> list[str]:
        doubts = by_text((table.shown, str(doubt)) for table in self.tables for doubt in table.remarks.doubts)
        return self.warnings + _shortened(doubts, "warnings")

    @property
    def left_out(self) -> list[LeftOut]:
        """What several files leave out under one name is one item."""
        items: dict[str, LeftOut] = {}
        for item in (item for table in self.tables for item in table.left_out):
            first = items.get(item.name)
            items[item.name] = item if first is None else replace(first, size=first.size + item.size)
        return list(items.values())


def _shortened(lines: list[str], noun: str) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    shown = _MOST_LINES - 2
    return [*lines[:shown], f"... and {len(lines) - shown:,} more such {noun}."]


@dataclass(frozen=True)
class TableReader:
    """Spools files by the user's options. `is_lookup` is for a table of values by key, such as labels."""

    context: Context
    wanted: Wanted = field(default_factory=Wanted)
    text: TextOptions = field(default_factory=TextOptions)
    sheets: Sequence[str] = ()
    per_file: bool | None = None
    partitions: bool | None = None
    is_lookup: bool = False

    def files(self, urls: Sequence[str]) -> Spooled:
        if self.per_file:
            return self._each_a_record({array_files.UNNAMED: urls})
        found = self._one_format(urls)
        warnings: list[str] = []
        targets = self._targets(urls, warnings)
        if found == PARQUET:
            tables = parquet.spool_files(urls, list(targets.values()), self.wanted, self.context)
        elif found in (NPY, NPZ):
            is_settled = self.per_file is False
            groups = array_layouts.groups_of(urls, self.wanted, self.context, warnings, is_settled=is_settled)
            tables = array_rows.spool_groups(groups, targets, self.wanted, self.context)
        elif found == WORKBOOK:
            tables = self._workbooks(targets)
        else:
            files = [TextFile(url, url, targets[url], self.text, found == JSONL, self.is_lookup) for url in urls]
            tables = text_files.spool_files(files, self.wanted, self.context)
        shown = [table.shown for table in tables] if found == WORKBOOK else list(map(storage.shown, urls))
        record = f"a {'line' if found == JSONL else 'row'} of {listing(shown, 3)}"
        return Spooled(CSV if found == WORKBOOK else found, tables, record, warnings)

    def named_files(self, files: Mapping[str, Sequence[str]]) -> Spooled:
        """NumPy files as features, side by side."""
        if self.per_file:
            return self._each_a_record(files)
        urls = [url for own in files.values() for url in own]
        _require_numpy(urls, "Only .npy and .npz files can be named as features")
        headers = {url: array_rows.headers_of(url) for url in urls}
        groups = array_rows.named_groups(files, headers, self.wanted)
        warnings: list[str] = []
        tables = array_rows.spool_groups(groups, self._targets(urls, warnings), self.wanted, self.context)
        return Spooled(NPY, tables, f"a row of {listing([table.shown for table in tables], 2)}", warnings)

    def _each_a_record(self, files: Mapping[str, Sequence[str]]) -> Spooled:
        _require_numpy([urls[0] for urls in files.values()], f"{option('per_file', True)} is for .npy and .npz files")
        records = array_files.records_of(files)
        table = array_files.spool_records(records, self.wanted, self.context)
        record = f"a file such as {table.shown}" if len(files) == 1 else f"a file of each of {listing(list(files))}"
        return Spooled(NPY, [table], record, paths=[record.url for record in records])

    def _one_format(self, urls: Sequence[str]) -> str:
        first = None
        for url in urls:
            with reading(url):
                found = format_of(url)
                first = first or found
                if found != first:
                    raise UsageError(
                        f"it is {found}, and the files before it are {first}. Add it with {option('append', True)}."
                    )
        if self.sheets and first != WORKBOOK:
            raise UsageError(f"{option('sheet')} is for workbooks, and {storage.shown(urls[0])} is {first}.")
        return str(first)

    def _targets(self, urls: Sequence[str], warnings: list[str]) -> dict[str, Target]:
        constants = partitions.constants_of(urls, self.partitions, self.wanted, warnings)
        return {
            url: Target(storage.join(self.context.scratch, f"table-{index}"), storage.shown(url), own)
            for index, (url, own) in enumerate(zip(urls, constants, strict=True))
        }

    def _workbooks(self, targets: Mapping[str, Target]) -> list[SpooledTable]:
        options = replace(self.text, delimiter=",", quoting="double", text_encoding="utf-8")
        books = {
            url: workbooks.unpack(url, target.scratch, self.sheets, self.context) for url, target in targets.items()
        }
        files, sheets = [], []
        for url, book in books.items():
            for sheet in book.sheets:
                target = replace(targets[url], scratch=sheet.url, shown=f"{targets[url].shown}, sheet {sheet.name}")
                files.append(TextFile(sheet.url, url, target, options, is_lookup=self.is_lookup))
                sheets.append((book, sheet))
        tables = text_files.spool_files(files, self.wanted, self.context)
        for table, (book, sheet) in zip(tables, sheets, strict=True):
            name = own_splits.split_in(sheet.name)
            table.split = name.split if name else None
            if sheet is book.sheets[0]:
                table.remarks.notes += book.remarks.notes
                table.remarks.doubts += book.remarks.doubts
                table.left_out += book.left_out
        return tables


def _require_numpy(urls: Sequence[str], rule: str) -> None:
    for url in urls:
        with reading(url):
            found = format_of(url)
        if found not in (NPY, NPZ):
            raise UsageError(f"{rule}, and {storage.shown(url)} is {found}.")
