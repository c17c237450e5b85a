"""The files of a table: which they are, what their names tell, and the reader that spools them."""

import re
import urllib.parse
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.formats import Format
from shardwright.converters.listing import Listing, list_files
from shardwright.converters.source import Context, LeftOut
from shardwright.converters.splits import find_splits, split_in
from shardwright.converters.tables import columnar, delimited, json_records, workbooks
from shardwright.converters.tables.dialect import TextOptions
from shardwright.converters.tables.spooling import (
    CELLS,
    JSON_VALUES,
    TYPED_VALUES,
    Constant,
    SpooledTable,
    SpoolTarget,
    WantedColumns,
    require_answers,
)
from shardwright.errors import DataError, UsageError, listing, option
from shardwright.questions import Answer, OtherSource

_SUFFIX = re.compile(r"(\.[A-Za-z]\w*)?(\.(gz|bz2|xz|zst))?$")
# In a folder, the files with the first of these sorts of suffixes that any has are the table.
_TABLE_SUFFIXES = (
    r"\.([ctp]sv|tab|jsonl|ndjson|parquet|pq|arrow|feather|xls[xmb]?|ods|np[yz])",
    r"\.json",
    r"(\.txt|\.data?)?",
)
_SIDE = "side"
_SIDE_FILE = re.compile(
    r"(?i)(readme|licen[cs]e|dataset_(infos?|dict)\.json|state\.json$|~\$|(sample|gender)_?submission).*"
)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})")


def list_tables(places: Sequence[str], context: Context) -> tuple[Listing, list[LeftOut]]:
    """The files that the user names, and the tables in the folders that the user names."""
    folders = tuple(f"{place}/" for place in places if not storage.is_file(place) and storage.is_folder(place))
    for folder in folders:
        if (found := formats.format_of(folder.rstrip("/"))) is not formats.FOLDER:
            raise UsageError(f"{storage.shown(folder)}: {formats.advice_for(found)}.")
    files = list_files(places)
    by_suffix: dict[str, list[str]] = defaultdict(list)
    for name in files.names:
        if files.url(name).startswith(folders) and files.url(name) not in places:
            base = name.rpartition("/")[2]
            ending = _SUFFIX.search(base.lower())
            by_suffix[_SIDE if _SIDE_FILE.fullmatch(base) or not ending else ending[1] or ""].append(name)
    taken: list[str] = []
    for pattern in _TABLE_SUFFIXES:
        taken = taken or sorted(suffix for suffix in by_suffix if re.fullmatch(pattern, suffix))
    if by_suffix and not taken:
        advice = formats.suggest_source(folders[0].rstrip("/"), "table") or "it has no table"
        raise UsageError(f"{storage.shown(folders[0])}: {advice}.")
    if len(taken) > 1:
        raise _ask_which_kind(files, {suffix: by_suffix[suffix][0] for suffix in taken}, folders, context)
    left_out, dropped = files.left_out(), set[str]()
    for suffix, names in by_suffix.items():
        if suffix not in taken:
            reason = "by its name it has no records" if suffix == _SIDE else f"the folder's {taken[0]} files were taken"
            left_out += [LeftOut(files.shown(name), reason) for name in names]
            dropped.update(names)
    return replace(files, names=[name for name in files.names if name not in dropped]), left_out


def _ask_which_kind(files: Listing, examples: Mapping[str, str], folders: Sequence[str], context: Context) -> Exception:
    answers = []
    for suffix, name in examples.items():
        globs = [f"{storage.shown(folder)}**/*{name[name.lower().rindex(suffix) :]}" for folder in folders]
        answers.append(
            Answer(f"the {suffix} files are wanted", source=OtherSource(["table", *globs], f"sw.Table({globs})"))
        )
    text = f"{storage.shown(files.root)} has tables of several kinds: {listing(list(examples.values()))}."
    return context.decisions.stop(text, *answers)


def require_one_format(urls: Sequence[str], options: TextOptions, context: Context) -> Format:
    """Arrow's files and streams count as one. The NumPy reader looks at the files after the first by itself."""
    first = None
    for url in urls:
        found = formats.format_of(url, options.text_encoding)
        if found is formats.BINARY and options.text_encoding is None:
            _ask_about_wide_text(url, context)
        if found in (formats.LIBSVM, formats.XML) and options.delimiter is not None:
            found = formats.TEXT
        if "table" not in found.kinds:
            raise DataError(f"{storage.shown(url)}: {formats.advice_for(found)}.")
        found = formats.ARROW if found is formats.ARROW_STREAM else found
        first = first or found
        if first in (formats.NPY, formats.NPZ):
            break
        if found is not first:
            raise UsageError(
                f"{storage.shown(url)}: it is {found.name}, and the files before it are {first.name}. "
                f"Add it with {option('append', True)}."
            )
    assert first is not None
    return first


def _ask_about_wide_text(url: str, context: Context) -> None:
    """Without a byte-order mark, text in UTF-16 is full of NUL bytes."""
    head = formats.head_of(url)
    lines = {name: head.decode(name, errors="replace").partition("\n") for name in ("utf-16-le", "utf-16-be")}
    answers = [
        Answer(f"it starts with {line[:30]!r}, in {name}", {"text_encoding": name})
        for name, (line, end, _) in lines.items()
        if end and "".join(line.split()).isprintable()
    ]
    if answers:
        raise context.decisions.stop(f"{storage.shown(url)} is not UTF-8. Its encoding has to be named.", *answers)


def partition_columns(files: Listing, mentioned: Collection[str]) -> dict[str, dict[str, Constant]]:
    """For each file, what folders such as label=cat/ give, by which Spark, Hive and pandas leave a column out of it.

    Those above the listing's root, and those that name splits, count only if the user speaks of them.
    """

    def pairs(path: str) -> dict[str, str]:
        parts = (folder.partition("=") for folder in path.split("/")[:-1])
        return {urllib.parse.unquote(key): urllib.parse.unquote(value) for key, sign, value in parts if key and sign}

    found, below_root = list(map(pairs, files.urls)), pairs(files.names[0])
    constants: dict[str, dict[str, Constant]] = {url: {} for url in files.urls}
    for key in (key for key in found[0] if all(key in own for own in found)):
        texts = {own[key] for own in found} - {_NULL_PARTITION}
        if key in mentioned or (key in below_root and not all(map(split_in, texts))):
            convert = int if all(map(_INTEGER.fullmatch, texts)) else str
            for url, own in zip(files.urls, found, strict=True):
                constants[url][key] = convert(own[key]) if own[key] in texts else None
    return constants


@dataclass(frozen=True)
class SpooledTables:
    """All tables of a source, what their values are (see `spooling`), and the split of each, if they have any."""

    tables: list[SpooledTable]
    values: str
    splits: Sequence[str] | None = None


@dataclass(frozen=True)
class TableFiles:
    """Files of one format, and the user's options for reading them. `is_lookup` is for a table of values by key."""

    files: Listing
    format: Format
    text: TextOptions
    sheets: Sequence[str] = ()
    records: Sequence[str] = ()
    is_lookup: bool = False

    def __post_init__(self) -> None:
        for keyword, given, needed in (
            ("sheet", self.sheets, formats.WORKBOOK),
            ("records", self.records, formats.JSON),
        ):
            if given and self.format is not needed:
                shown = self.files.shown(self.files.names[0])
                raise UsageError(f"{option(keyword)} is for {needed.name}, and {shown} is {self.format.name}.")

    def spool(self, wanted: WantedColumns, context: Context) -> SpooledTables:
        constants = partition_columns(self.files, wanted.mentioned)
        if keys := [key for key in constants[self.files.urls[0]] if wanted.takes(key) and key not in wanted.mentioned]:
            context.decisions.take(f"Took {listing(keys)} from the names of the folders.")
        tables = [
            SpooledTable(
                url, SpoolTarget(storage.join(context.scratch, f"table-{index}"), storage.shown(url), constants[url])
            )
            for index, url in enumerate(self.files.urls)
        ]
        if self.format is formats.JSON:
            tables, tasks = json_records.json_tables(tables, self.records, self.text.text_encoding, wanted, context)
        elif self.format is formats.WORKBOOK:
            books, tables = tables, [sheet for book in tables for sheet in workbooks.sheets_of(book, self.sheets)]
            require_answers(books, context.decisions)
        splits = None if self.is_lookup else find_splits(list(map(self._path, tables)), context, self.files.root)
        values = TYPED_VALUES
        if self.format is formats.PARQUET:
            columnar.spool_parquet(tables, wanted, context)
        elif self.format is formats.ARROW:
            columnar.spool_arrow(tables, wanted, context)
        elif self.format is formats.JSON:
            json_records.spool_tables(tables, tasks, context)
            values = JSON_VALUES
        else:
            urls, options, values = self.files.urls, self.text, CELLS
            if self.format is formats.WORKBOOK:
                urls = [table.target.scratch for table in tables]
                options = replace(options, delimiter=",", quoting="double", text_encoding="utf-8")
            delimited.spool_tables(tables, urls, options, wanted, context, is_lookup=self.is_lookup)
        return SpooledTables(tables, values, splits.splits if splits else None)

    def _path(self, table: SpooledTable) -> str:
        """A sheet or a list that is named for a split counts like a file in a folder."""
        name = table.url[len(self.files.root) + 1 :]
        return f"{name}/{table.member}" if split_in(table.member) else name
