"""The source `Table`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from shardwright import storage
from shardwright.converters.imaging import ImageOptions, Size
from shardwright.converters.source import Context, LeftOut, Source, Survey, digest, file_stamps, named_choices
from shardwright.converters.tables import frames, inputs
from shardwright.converters.tables.assembly import Assembly
from shardwright.converters.tables.choices import Choices
from shardwright.converters.tables.files import FRAME
from shardwright.converters.tables.options import TextOptions
from shardwright.converters.tables.reading import Spooled, TableReader
from shardwright.converters.tables.survey import ParsedTooSoon
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import UsageError, option
from shardwright.storage.paths import Path

_IN_MEMORY = "dataframe"


def _as_list(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class Table(Source):
    """The rows of table files of one format, or of a table in memory. Types come from all rows of all files.

    Args:
        paths: Files or globs, which are joined in natural order; {name: files} for NumPy files that are features, side
            by side; or a pandas DataFrame or an Arrow table.
        label: Columns that become class labels.
        image: Columns of image files, as paths or as bytes.
        image_root: The folder that those paths start from; by default the table's.
        features: The columns to take, as names, "NAME=COLUMN" strings or {name: column}. By default all. A pattern
            such as "pixel*" makes one array of the columns that match it.
        per_file: Whether each NumPy file is one record, with its name as `key`.
        partitions: Whether folders such as label=cat/ give features.
        sheet: The sheets of a workbook to take; by default the first.
        delimiter, decimal, date_format, text_encoding: What is otherwise found from the text.
        quoting: "double", "single", "backslash", or "none" if quotes are plain text.
        comment: What the lines to skip start with, or "none".
        header_row: The header's row, counted from 1; 0 if there is none.
        skip_first, skip_last: How many rows to leave out under the header, and at the end of each file.
        pad_rows: Whether a row with too few cells has gaps at its end, and is not a bad record.
        empty_rows, repeated_headers: "keep" or "skip", for rows with no value and rows that equal the header.
        na: Texts that mean a missing value, in any column.
        channels, resize, encoding: How images are stored.
    """

    kind = "table"

    def __init__(
        self,
        paths: inputs.Paths | Any,
        *,
        label: str | Sequence[str] | None = None,
        image: str | Sequence[str] | None = None,
        image_root: Path | None = None,
        features: Mapping[str, str] | Iterable[str] | None = None,
        per_file: bool | None = None,
        partitions: bool | None = None,
        sheet: str | Sequence[str] | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        text_encoding: str | None = None,
        quoting: str | None = None,
        comment: str | None = None,
        header_row: int | None = None,
        skip_first: int | None = None,
        skip_last: int | None = None,
        pad_rows: bool | None = None,
        empty_rows: str | None = None,
        repeated_headers: str | None = None,
        na: str | Sequence[str] | None = None,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        self._frame = paths if frames.is_frame(paths) else None
        self._paths = inputs.parse(paths) if self._frame is None else None
        self._features, self._labels, self._images = named_choices(features), _as_list(label), _as_list(image)
        self._image_root = None if image_root is None else storage.locate(image_root)
        self._image_options = ImageOptions.parse(channels, resize, encoding)
        self._per_file, self._partitions = per_file, partitions
        self._sheets, self._gaps = _as_list(sheet), _as_list(na)
        self._text = TextOptions(
            delimiter=delimiter,
            header_row=header_row,
            text_encoding=text_encoding,
            decimal=decimal,
            date_format=date_format,
            quoting=quoting,
            comment=comment,
            skip_first=skip_first,
            skip_last=skip_last,
            pad_rows=pad_rows or None,
            empty_rows=empty_rows,
            repeated_headers=repeated_headers,
        )
        if image_root is not None and not self._images:
            raise UsageError(f"{option('image_root')} needs the column of paths, which {option('image')} names.")

    def arguments(self) -> dict[str, Any]:
        return {
            "paths": self._paths,
            "label": self._labels or None,
            "image": self._images or None,
            "image_root": self._image_root,
            "features": self._features,
            "per_file": self._per_file,
            "partitions": self._partitions,
            "sheet": self._sheets or None,
            "na": self._gaps or None,
            **asdict(self._text),
            **self._image_options.arguments(),
        }

    def describe(self) -> dict[str, Any]:
        # A table in memory cannot be built again from a manifest, so it goes under a kind that is not on record.
        described = super().describe()
        return described if self._frame is None else described | {"kind": _IN_MEMORY}

    def survey(self, context: Context) -> Survey:
        choices = Choices(self._features, self._labels, self._images, context)
        wanted = replace(
            choices.wanted(), gaps=tuple(self._gaps), decimal=self._text.decimal, date_format=self._text.date_format
        )
        while True:
            try:
                return self._survey(choices, wanted)
            except ParsedTooSoon as lost:
                wanted = replace(wanted, unparsed=wanted.unparsed | lost.columns)

    def _survey(self, choices: Choices, wanted: Wanted) -> Survey:
        context = choices.context
        reader = TableReader(context, wanted, self._text, self._sheets, self._per_file, self._partitions)
        left_out: list[LeftOut] = []
        if self._paths is None:
            table = frames.spool_frame(self._frame, storage.join(context.scratch, "table"), wanted)
            read = Spooled(FRAME, [table], f"a row of {table.shown}")
            stamp = digest(block.crc for block in table.blocks)
        elif isinstance(self._paths, dict):
            files = {name: inputs.files_of(urls, left_out) for name, urls in self._paths.items()}
            stamp = file_stamps([url for urls in files.values() for url in urls])
            read = reader.named_files(files)
        else:
            urls = inputs.files_of(self._paths, left_out)
            stamp = file_stamps(urls)
            read = reader.files(urls)
        assembly = Assembly(choices, self._text, self._gaps, self._image_options, self._image_root)
        return assembly.survey(read, stamp, left_out)
