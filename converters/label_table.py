"""Match a table of file names and classes to the images of a folder."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.converters.image_files import as_key, stem
from shardwright.converters.source import Context, Rows
from shardwright.converters.spool import Spool
from shardwright.converters.tables.part import TablePart, Treatment
from shardwright.converters.tables.reading import spool_unit, units_of
from shardwright.converters.tables.units import Unit
from shardwright.errors import DataError, UsageError, listing, unknown

_LABEL_COLUMNS = ("label", "class", "category", "target")


@dataclass(frozen=True)
class LabelTable:
    """A table's columns as text, and where each row came from."""

    columns: dict[str, list[str | None]]
    origin: Callable[[int], str]

    @classmethod
    def read(cls, url: str, context: Context) -> "LabelTable":

        if not storage.is_file(url):
            raise UsageError(f"There is no table of labels at {storage.shown(url)}.")
        units = units_of([url], Unit("", "", context.scratch))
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


def table_labels(
    table: LabelTable, wanted: str | None, keys: Sequence[str], problems: dict[int, str], notes: list[str]
) -> tuple[list[str | None], list[tuple[str, str]]]:
    """Each image's label, and the origin and problem of each row that names no image."""
    # A row may name its file by path or by name alone, with or without the extension.
    index: dict[str, int | None] = {}
    for place, key in enumerate(keys):
        for form in {stem(key), os.path.basename(key), stem(os.path.basename(key))}:
            index[form] = None if form in index else place
    index.update({key: number for number, key in enumerate(keys)})

    def find(text: str | None) -> int | None:
        path = as_key(text or "").replace("\\", "/")
        while path not in index and "/" in path:
            path = path.partition("/")[2]
        return index.get(path)

    hits = {name: len(set(map(find, cells)) - {None}) for name, cells in table.columns.items() if name != wanted}
    if not any(hits.values()):
        raise DataError(f"No column of the labels ({listing(list(table.columns))}) names an image such as {keys[0]}.")
    file_column = max(hits, key=hits.__getitem__)
    others = [name for name in table.columns if name != file_column]
    likely = [wanted] if wanted else [name for name in others if name.lower() in _LABEL_COLUMNS] or others
    if len(likely) != 1:
        raise UsageError(
            f"Which column holds the classes: {listing(others) or 'none is left'}? Name it with --label-column."
        )
    if likely[0] not in others:
        raise unknown("column", wanted, others)
    if len(others) > 1:
        notes.append(
            f"Left out the label table's columns {listing([n for n in others if n != likely[0]])}; "
            "`convert table --image` keeps all."
        )
    found: dict[int, str | None] = {}
    unmatched: list[tuple[str, str]] = []
    for row, (name, label) in enumerate(zip(table.columns[file_column], table.columns[likely[0]], strict=True)):
        number = find(name)
        if number is None:
            unmatched.append((table.origin(row), f"{name!r} names no image, or several"))
        elif found.setdefault(number, label) != label:
            problems[number] = f"the table gives it two labels, {found[number]!r} and {label!r}"
    problems |= {number: "the table of labels has no row for it" for number in range(len(keys)) if number not in found}
    return [found.get(number) for number in range(len(keys))], unmatched
