"""Tables: CSV, TSV, JSON Lines, Parquet, .npz and .npy, gzipped text too."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardwright import storage
from shardwright.converters.imaging import ImageOptions, Size
from shardwright.converters.source import Context, Source, Survey, digest, file_stamps, named_choices
from shardwright.converters.spool import Spool
from shardwright.converters.tables.part import Treatment
from shardwright.converters.tables.reading import spool_unit, units_of
from shardwright.converters.tables.survey import Hints, TableSurvey
from shardwright.converters.tables.units import CSV, JSONL, Unit
from shardwright.errors import DataError, UsageError, listing, unknown
from shardwright.storage.paths import Path, as_urls, expand


def _as_list(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class Table(Source):
    """The rows of table files of one format. Types come from all rows of all files.

    Args:
        paths: Files or globs. They are joined in natural order.
        label: Columns that become class labels.
        image: Columns of image files, as paths (from the table's folder) or as bytes.
        features: The columns to take, as names, "NAME=COLUMN" strings or {name: column}. By default all.
        delimiter, decimal, date_format, text_encoding: What is otherwise found from the text.
        header_row: The header's row, counted from 1; 0 if there is none.
        na: Texts that mean a missing value, in any column.
        channels, resize, encoding: How images are stored.
    """

    kind = "table"

    def __init__(
        self,
        paths: Path | Iterable[Path],
        *,
        label: str | Sequence[str] | None = None,
        image: str | Sequence[str] | None = None,
        features: Mapping[str, str] | Iterable[str] | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        text_encoding: str | None = None,
        header_row: int | None = None,
        na: str | Sequence[str] | None = None,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        self._urls, self._features = as_urls(paths), named_choices(features)
        self._labels, self._images, self._gaps = _as_list(label), _as_list(image), _as_list(na)
        self._options = ImageOptions.parse(channels, resize, encoding)
        delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        self._text: dict[str, Any] = {"delimiter": delimiter, "header_row": header_row, "text_encoding": text_encoding}
        self._decimal, self._date_format = decimal, date_format
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'):
            raise UsageError(f"--delimiter is one character, such as ';' or 'tab', not {delimiter!r}.")
        if decimal not in (None, ".", ","):
            raise UsageError(f"--decimal is '.' or ',', not {decimal!r}.")
        if header_row is not None and header_row < 0:
            raise UsageError("--header-row counts from 1, with 0 for no header.")
        try:
            codecs.lookup(text_encoding or "utf-8")
        except LookupError:
            raise unknown(
                "text encoding", text_encoding, ["utf-8", "utf-16", "cp1252", "latin-1", "shift_jis"]
            ) from None
        if not self._images:
            self._options.require_unused()

    def arguments(self) -> dict[str, Any]:
        names = {
            "label": self._labels or None,
            "image": self._images or None,
            "features": self._features,
            "na": self._gaps or None,
        }
        formats = {"decimal": self._decimal, "date_format": self._date_format}
        return {"paths": self._urls, **names, **self._text, **formats, **self._options.arguments()}

    def survey(self, context: Context) -> Survey:
        urls = expand(self._urls)
        stamp = file_stamps(urls)
        units = self._units(urls, context)
        results = context.map("Reading", spool_unit, units)
        spooled = Spool([chunk for result in results for chunk in result["chunks"]])
        context.admit(spooled.problems, spooled.count)
        if not spooled.observed.records:
            raise DataError(f"{listing(list(map(storage.shown, urls)))} has no rows.")
        if units[0].format != JSONL:
            _require_same_columns(units, results)
        sources = self._sources(spooled, units[0].format)
        declared = {name: feature for name, feature in context.declared.items() if name in sources}
        labels = frozenset(
            [*self._labels, *(name for name, feature in declared.items() if feature.traits.names_classes)]
        )
        images = list(dict.fromkeys([*self._images, *(name for name, feature in declared.items() if feature.is_image)]))
        for name in (*labels, *images):
            if name not in sources:
                raise unknown("column", name, sources)
        hints = Hints(units[0].format, results[0]["facts"].get("delimiter", ""), self._decimal, self._date_format)
        table = TableSurvey(
            spooled,
            Treatment(sources, tuple(self._gaps), labels=labels, parents=_parents(spooled)),
            hints,
            images,
            context,
        )
        if images:
            folders = {
                c.prefix: u.url.rpartition("/")[0] for u, r in zip(units, results, strict=True) for c in r["chunks"]
            }
            table.settle_images(images, self._options, folders)
        notes = list(dict.fromkeys(note for result in results for note in result["notes"]))
        notes = notes if len(notes) <= 12 else [*notes[:10], f"... and {len(notes) - 10:,} more such notes."]
        # The rows are spooled, so a later change to the files cannot mix in.
        token = digest([stamp, table.image_stamp])
        return Survey(
            table.features,
            spooled.count,
            sum(table.sizes.values()),
            table.part,
            lambda: token,
            notes + table.notes,
            table.recipes,
        )

    def _units(self, urls: Sequence[str], context: Context) -> list[Unit]:
        chosen = self._features or {}
        as_text = frozenset(
            chosen.get(n, n)
            for n in (*context.casts, *context.declared)
            if context.wanted_dtype(n) == "text" and not (n in context.declared and context.declared[n].shape)
        )
        return units_of(urls, Unit("", "", context.scratch, tuple(chosen.values()) or None, as_text, **self._text))

    def _sources(self, spooled: Spool, table_format: str) -> dict[str, str]:
        """The spooled column behind each feature."""
        seen = spooled.observed.features
        parents = _parents(spooled)
        columns = [name for name in seen if name not in parents]
        if table_format == CSV:  # A delimiter at the end of each line makes an empty column with no name.
            columns = [name for name in columns if seen[name].present or not name.startswith("column_")]
        sources = {}
        for name, wanted in (self._features or dict(zip(columns, columns, strict=True))).items():
            under = [wanted] if wanted in columns else [column for column in columns if column.startswith(f"{wanted}/")]
            if not under:
                raise unknown("column", wanted, columns)
            sources.update({name + column.removeprefix(wanted): column for column in under})
        for name in self._images:  # Hugging Face keeps an image as a struct of its bytes and its path.
            if name not in sources and f"{name}/bytes" in sources:
                member = "bytes" if seen[sources[f"{name}/bytes"]].present else "path"
                sources = {name if key == f"{name}/{member}" else key: value for key, value in sources.items()}
        return sources


def _parents(spooled: Spool) -> frozenset[str]:
    """An empty list or a null, where other rows have objects, is no column of its own."""
    seen = spooled.observed.features
    above = {name[:index] for name in seen for index, letter in enumerate(name) if letter == "/"}
    return frozenset(name for name in above & seen.keys() if seen[name].dtype is None)


def _require_same_columns(units: Sequence[Unit], results: Sequence[dict[str, Any]]) -> None:
    columns = [
        (u.url, set(filter(u.wants, r["chunks"][0].observed.features)))
        for u, r in zip(units, results, strict=True)
        if r["chunks"]
    ]
    for url, names in columns[1:]:
        if odd := sorted(names ^ columns[0][1]):
            raise DataError(
                f"{storage.shown(url)} and {storage.shown(columns[0][0])} do not both have the columns "
                f"{listing(odd)}. Choose the common ones with --feature."
            )
