"""Tables: delimited text, JSON, Parquet and Arrow, workbooks, and tables in memory.

A table is surveyed in three steps.

1. `table_files` spools the rows, by a module for each format. What a file leaves open is decided in the driver, from
   a sample. Tasks read by those decisions, and bring back evidence. Text stays text.
2. `features` settles each feature's columns, type, classes and images from the evidence of all blocks.
3. `feature_blocks` gives spooled rows as features.

Where later evidence refutes how a column was spooled, the files are read again (`spooling.ReadAgain`).
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    flag,
    parse_places,
    positional,
    switch,
)
from shardwright.converters.source import Context, LeftOut, Source, Survey, digest, file_stamps, parse_choices
from shardwright.converters.splits import assign_splits
from shardwright.converters.spool import Spool
from shardwright.converters.tables import arrow, columns, table_files
from shardwright.converters.tables.cells import Notation
from shardwright.converters.tables.columns import ColumnRequest
from shardwright.converters.tables.dialect import TextOptions
from shardwright.converters.tables.features import TableFeatures
from shardwright.converters.tables.spooling import (
    JSON_VALUES,
    TYPED_VALUES,
    ReadAgain,
    SpooledTable,
    SpoolTarget,
    WantedColumns,
    pass_on_decisions,
)
from shardwright.converters.tables.table_files import SpooledTables, TableFiles
from shardwright.errors import DataError, UsageError, listing, option

_IN_MEMORY, _FRAME_SHOWN = "dataframe", "the table"
_PROBLEMS_SHOWN = 3


def _parse_table(paths: Any) -> Any:
    return paths if arrow.is_frame(paths) else parse_places(paths)


@dataclass(eq=False, repr=False)
class Table(TextOptions, ImageOptions, Source):
    """CSV, TSV, JSON, Parquet, Arrow, Excel, .npz and .npy.

    The records are the rows of files of one format, or of a table in memory. Types come from all rows of all files.

    All files need the same columns, in any order and any case, but a split may lack some, as test files lack their
    label. Folders such as `year=2024/` give features. A DataFrame's index is a column too, unless it is only unnamed
    row numbers. Text files may be packed with gzip, bzip2, xz or zstd. Pickles are never loaded.

    A pattern in `features` takes its columns in the file's order, without those that another option names. A gap in
    such an array is NaN, and among integers makes a bad record, unless they are cast to a float.

    In text, decimals are float32 if that prints every value back as written, and else float64. Numbers are read as they
    are printed: `1.250,5`, `(4.5)` for -4.5, `$1.50`, and `10%` as 10, with the unit in the feature's `units`. Cells
    such as `007` stay text. An empty cell is a gap, and so are `NA`, `null`, `?` and the like in a label or a column
    that is not text. Dates become datetime64, in UTC where they have an offset. A cast to "text" keeps any column as
    written.

    In JSON, Parquet and Arrow, objects become names such as `box/x`, and lists become axes. A column that fits no array
    becomes a `json` feature, in which bytes are base64. JSON's strings stay text, except dates. Hugging Face's class
    labels and images keep their meaning.

    >>> from pathlib import Path
    >>> _ = Path("flowers.csv").write_text("width,height,species\\n1.5,4.0,iris\\n2.5,3.0,rose\\n")
    >>> _ = sw.convert(sw.Table("flowers.csv", label="species"), "out")
    >>> data = sw.open("out")
    >>> float(data[1]["width"]), data.schema["species"].classes
    (2.5, ('iris', 'rose'))
    """

    kind = "table"

    paths: Parsed = positional(
        "Files, folders or globs; {name: files} for NumPy features side by side; a DataFrame or an Arrow table.",
        "[NAME=]PATH...",
        many=True,
        parse=_parse_table,
    )
    label: Sequence[str] = flag("Make a column a class label.", "COLUMN", many=True)
    image: Sequence[str] = flag("Load a column of image paths or bytes.", "COLUMN", many=True)
    image_root: Parsed = flag(
        "Where those paths start; by default in or near the table's folder.", "DIR", parse=storage.locate
    )
    json: Sequence[str] = flag("Keep a nested column whole.", "COLUMN", many=True)
    features: Parsed = flag(
        "A column to take; by default all. A pattern such as 'pixel*' makes one array of many.",
        "[NAME=]COLUMN",
        many=True,
        name="feature",
        parse=parse_choices,
    )
    per_file: bool | None = switch("NumPy: make one record of each file.", either=True)
    sheet: Sequence[str] = flag("Workbooks: a sheet to take.", "NAME", many=True)
    records: Sequence[str] = flag("JSON: the list of records; or file, members or columns.", "KEY", many=True)
    na: Sequence[str] = flag("A text that means a missing value.", "TEXT", many=True)
    decimal: str | None = flag("CSV: the decimal mark, if it is unclear.", choices=(".", ","))
    date_format: str | None = flag("The format of dates, such as %d/%m/%Y.", "FORMAT")
    first_year: int | None = flag("The earliest year that two digits stand for.", "YEAR", number=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_root is not None and not self.image:
            raise UsageError(f"{option('image_root')} needs the column of paths, which {option('image')} names.")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | ({"paths": None} if arrow.is_frame(self.paths) else {})

    def describe(self) -> dict[str, Any]:
        # A table in memory cannot be built again from a manifest, so it goes under a kind that is not on record.
        described = super().describe()
        return described | {"kind": _IN_MEMORY} if arrow.is_frame(self.paths) else described

    def survey(self, context: Context) -> Survey:
        choices = ColumnRequest(self.features, self.label, self.image, self.json, context)
        wanted = choices.wanted(Notation(tuple(self.na), self.decimal, self.date_format, self.first_year))
        left_out: list[LeftOut] = []
        if arrow.is_frame(self.paths):
            stamp, spool = None, self._spool_frame
        elif isinstance(self.paths, dict) or self.per_file:
            return self._survey_numpy(context, {})
        else:
            listed, left_out = table_files.list_tables(self.paths, context)
            found = table_files.require_one_format(listed.urls, TextOptions.of(self), context)
            if found in (formats.NPY, formats.NPZ):
                return self._survey_numpy(context, table_files.partition_columns(listed, wanted.mentioned))
            stamp = file_stamps(listed.urls)
            spool = TableFiles(listed, found, TextOptions.of(self), self.sheet, self.records).spool
        decisions = context.decisions
        taken, asked = len(decisions.taken), len(decisions.questions)
        while True:
            try:
                return self._survey(spool(wanted, context), choices, wanted, stamp, left_out)
            except ReadAgain as again:
                wanted = again.wanted
                del decisions.taken[taken:], decisions.questions[asked:]

    def _spool_frame(self, wanted: WantedColumns, context: Context) -> SpooledTables:
        url = os.path.join(os.getcwd(), _FRAME_SHOWN)  # Image paths start in the working folder.
        table = SpooledTable(url, SpoolTarget(storage.join(context.scratch, "table"), _FRAME_SHOWN))
        arrow.spool_frame(self.paths, table, wanted, context)
        return SpooledTables([table], TYPED_VALUES)

    def _survey_numpy(self, context: Context, constants: Mapping[str, Any]) -> Survey:
        from shardwright.converters.arrays import survey_numpy  # It loads h5py.

        return survey_numpy(
            self.paths,
            context,
            features=self.features,
            labels=self.label,
            images=self.image,
            image_options=ImageOptions.of(self),
            per_file=self.per_file,
            constants=constants,
        )

    def _survey(
        self,
        read: SpooledTables,
        choices: ColumnRequest,
        wanted: WantedColumns,
        stamp: str | None,
        left_out: Sequence[LeftOut],
    ) -> Survey:
        context, tables = choices.context, read.tables
        spooled = Spool([block for table in tables for block in table.blocks])
        columns.require_one_spelling(tables, wanted)
        columns.require_one_form(tables, spooled, wanted)
        _require_rows(tables, spooled, context)
        pass_on_decisions(tables, context.decisions)
        if wanted.renamed:
            context.decisions.take(f"Took {listing([f'{own!r} for {new!r}' for own, new in wanted.renamed.items()])}.")
        # A delimiter at the end of each line makes a column with neither a name nor a value.
        seen = spooled.observed.features
        hollow = {name for table in tables for name in table.unnamed if name in seen and not seen[name].present}
        if read.values != JSON_VALUES:
            columns.require_same_columns(tables, read.splits, hollow, wanted, context)
        settled = TableFeatures(tables, spooled, read.values, choices, wanted, hollow)
        if settled.images:
            settled.settle_images(ImageOptions.of(self), self.image_root)
        else:
            self.require_unused()
        # The rows are spooled, so a later change to the files cannot mix in.
        token = partial(digest, [stamp or digest(block.crc for block in spooled.blocks), settled.image_stamp])
        urls = list(dict.fromkeys(table.url for table in tables))
        place = tables[0].shown if len(tables) == 1 else storage.shown(urls[0])
        place = place if len(urls) == 1 else f"{len(urls):,} files such as {storage.shown(urls[0])}"
        return Survey(
            settled.features,
            spooled.count,
            sum(settled.sizes.values()),
            settled.part,
            token,
            settled.notes,
            settled.recipes,
            assign_splits(read.splits, [table.count for table in tables]) if read.splits else None,
            record=f"{'an object' if read.values == JSON_VALUES else 'a row'} of {place}",
            left_out=left_out,
        )


def _require_rows(tables: Sequence[SpooledTable], spooled: Spool, context: Context) -> None:
    if len(spooled.problems) > context.budget(spooled.count):
        for table in tables:
            if table.layout_advice is not None:
                problems = [f"{problem}." for block in table.blocks for problem in block.problems]
                raise DataError("\n".join([*problems[:_PROBLEMS_SHOWN], table.layout_advice]))
    context.admit(spooled.problems, spooled.count)
    if not spooled.observed.records:
        is_header_alone = tables[0].delimiter and not spooled.count
        advice = f" If its only row is a record, pass {option('header_row', 0)}." if is_header_alone else ""
        raise DataError(f"{listing([table.shown for table in tables])} has no rows.{advice}")
