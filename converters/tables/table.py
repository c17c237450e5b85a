"""The source `Table`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.images.features import ImageOptions
from shardwright.converters.source import Context, LeftOut, Source, Survey, digest, file_stamps, named_choices
from shardwright.converters.splits import assignment
from shardwright.converters.spool import Spool
from shardwright.converters.tables import arrow, columns, files
from shardwright.converters.tables.cells import Notation
from shardwright.converters.tables.columns import Choices
from shardwright.converters.tables.dialect import TextOptions
from shardwright.converters.tables.features import TableFeatures
from shardwright.converters.tables.files import Spooled, TableFiles
from shardwright.converters.tables.spooling import (
    JSON_VALUES,
    TYPED_VALUES,
    ReadAgain,
    SpooledTable,
    Target,
    Wanted,
    pass_on_decisions,
)
from shardwright.errors import DataError, UsageError, listing, option
from shardwright.storage.paths import Path

_IN_MEMORY, _FRAME_SHOWN = "dataframe", "the table"
_PROBLEMS_SHOWN = 3


def _as_list(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class Table(Source):
    """The rows of table files of one format, or of a table in memory. Types come from all rows of all files.

    Args:
        paths: Files, folders or globs, which are joined in natural order; {name: files} for NumPy files that are
            features, side by side; or a pandas DataFrame or an Arrow table.
        label: Columns that become class labels.
        image: Columns of image files, as paths or as bytes.
        image_root: The folder that those paths start from, if it is not the table's, or near that.
        json: Nested columns to keep whole. One that fits no array is kept so anyway.
        features: The columns to take, as names, "NAME=COLUMN" strings or {name: column}. By default all. A pattern
            such as "pixel*" makes one array of the columns that match it.
        per_file: Whether each NumPy file is one record, with its name as `key`.
        sheet: The sheets of a workbook to take.
        records: In a file that is one JSON object, the keys of the lists of records. Or what the records are: the
            "file", its "members", or the rows of its "columns".
        delimiter, decimal, date_format: What is otherwise found from the text.
        text_encoding: That of text which is not UTF-8, and has no byte-order mark.
        first_year: The earliest year that two digits stand for.
        quoting: "double", "single", "backslash", or "none" if quotes are plain text.
        comment: What the lines to skip start with, or "none".
        header_row: The header's row, counted from 1; 0 if there is none.
        skip_first, skip_last: How many rows to leave out under the header, and at the end of each file.
        pad_rows: Whether a row with too few cells has gaps at its end, and is not a bad record.
        empty_rows: "keep" or "skip", for rows with no value.
        na: Texts that mean a missing value, in any column.
        images: How images are stored: channels, resize, encoding, shorter_side, pages.
    """

    kind = "table"

    def __init__(
        self,
        paths: files.Paths | Any,
        *,
        label: str | Sequence[str] | None = None,
        image: str | Sequence[str] | None = None,
        image_root: Path | None = None,
        json: str | Sequence[str] | None = None,
        features: Mapping[str, str] | Iterable[str] | None = None,
        per_file: bool | None = None,
        sheet: str | Sequence[str] | None = None,
        records: str | Sequence[str] | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        first_year: int | None = None,
        text_encoding: str | None = None,
        quoting: str | None = None,
        comment: str | None = None,
        header_row: int | None = None,
        skip_first: int | None = None,
        skip_last: int | None = None,
        pad_rows: bool | None = None,
        empty_rows: str | None = None,
        na: str | Sequence[str] | None = None,
        **images: Any,
    ) -> None:
        self._frame = paths if arrow.is_frame(paths) else None
        self._paths = files.parse_paths(paths) if self._frame is None else None
        self._features, self._labels, self._images = named_choices(features), _as_list(label), _as_list(image)
        self._image_root = None if image_root is None else storage.locate(image_root)
        self._image_options = ImageOptions.parse(**images)
        self._json, self._sheets, self._records = _as_list(json), _as_list(sheet), _as_list(records)
        self._per_file = per_file
        self._notation = Notation(tuple(_as_list(na)), decimal, date_format, first_year)
        self._text = TextOptions(
            delimiter=delimiter,
            header_row=header_row,
            text_encoding=text_encoding,
            quoting=quoting,
            comment=comment,
            skip_first=skip_first,
            skip_last=skip_last,
            pad_rows=pad_rows or None,
            empty_rows=empty_rows,
        )
        if decimal not in (None, ".", ","):
            raise UsageError(f"{option('decimal')} is '.' or ',', not {decimal!r}.")
        if image_root is not None and not self._images:
            raise UsageError(f"{option('image_root')} needs the column of paths, which {option('image')} names.")

    def arguments(self) -> dict[str, Any]:
        return {
            "paths": self._paths,
            "label": self._labels or None,
            "image": self._images or None,
            "image_root": self._image_root,
            "json": self._json or None,
            "features": self._features,
            "per_file": self._per_file,
            "sheet": self._sheets or None,
            "records": self._records or None,
            "na": list(self._notation.gaps) or None,
            "decimal": self._notation.decimal,
            "date_format": self._notation.date_format,
            "first_year": self._notation.first_year,
            **asdict(self._text),
            **self._image_options.arguments(),
        }

    def describe(self) -> dict[str, Any]:
        # A table in memory cannot be built again from a manifest, so it goes under a kind that is not on record.
        described = super().describe()
        return described if self._frame is None else described | {"kind": _IN_MEMORY}

    def survey(self, context: Context) -> Survey:
        choices = Choices(self._features, self._labels, self._images, self._json, context)
        wanted = choices.wanted(self._notation)
        left_out: list[LeftOut] = []
        if self._paths is None:
            stamp, spool = None, self._spool_frame
        elif isinstance(self._paths, dict) or self._per_file:
            return self._survey_numpy(context, {})
        else:
            listed, left_out = files.list_tables(self._paths, context)
            found = files.one_format(listed.urls, self._text, context)
            if found in (formats.NPY, formats.NPZ):
                return self._survey_numpy(context, files.partition_columns(listed, wanted.mentioned))
            stamp = file_stamps(listed.urls)
            spool = TableFiles(listed, found, self._text, self._sheets, self._records).spool
        decisions = context.decisions
        taken, asked = len(decisions.taken), len(decisions.questions)
        while True:
            try:
                return self._survey(spool(wanted, context), choices, wanted, stamp, left_out)
            except ReadAgain as again:
                wanted = again.wanted
                del decisions.taken[taken:], decisions.questions[asked:]

    def _spool_frame(self, wanted: Wanted, context: Context) -> Spooled:
        url = os.path.join(os.getcwd(), _FRAME_SHOWN)  # Image paths start in the working folder.
        table = SpooledTable(url, Target(storage.join(context.scratch, "table"), _FRAME_SHOWN))
        arrow.spool_frame(self._frame, table, wanted, context)
        return Spooled([table], TYPED_VALUES)

    def _survey_numpy(self, context: Context, constants: Mapping[str, Any]) -> Survey:
        from shardwright.converters.arrays import survey_numpy  # It loads h5py.

        assert self._paths is not None
        return survey_numpy(
            self._paths,
            context,
            features=self._features,
            labels=self._labels,
            images=self._images,
            image_options=self._image_options,
            per_file=self._per_file,
            constants=constants,
        )

    def _survey(
        self, read: Spooled, choices: Choices, wanted: Wanted, stamp: str | None, left_out: Sequence[LeftOut]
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
            settled.settle_images(self._image_options, self._image_root)
        else:
            self._image_options.require_unused()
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
            assignment(read.splits, [table.count for table in tables]) if read.splits else None,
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
