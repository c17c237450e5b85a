"""Read one table of labels, and find the column that names the images.

The images are the best evidence of how the file is to be read: a line that names one is a row, and no header.
"""

import codecs
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.converters.images.names import stem, vocabulary, words
from shardwright.converters.label_table.name_index import NameIndex
from shardwright.converters.source import Context
from shardwright.converters.tables.text_table import TextTable
from shardwright.errors import DataError, UsageError, listing

Cells = Sequence[str | None]
_FILE_WORDS = vocabulary("id file filename fname path filepath image img name")
_DELIMITERS = (",", ";", "|")
_CELL_BEFORE_PATH = re.compile(r"(\d+ |.*[,;|]).*[/\\]")
_HEAD_BYTES = 8192
_MOST_TITLE_LINES = 2


@dataclass(frozen=True)
class LabelRows:
    """A table's rows.

    Attributes:
        names, images: The cell of each row that names its image, and the position of that image, if there is one.
        columns: All other columns.
    """

    names: Cells
    images: Sequence[int | None]
    columns: Mapping[str, Cells]
    origin: Callable[[int], str]
    has_header: bool
    notes: Sequence[str]
    warnings: Sequence[str]


def read_rows(
    url: str, index: NameIndex, context: Context, header_row: int | None, label_columns: Collection[str]
) -> LabelRows:
    if not storage.is_file(url):
        raise UsageError(f"There is no table of labels at {storage.shown(url)}.")

    def find(cell: str | None) -> int | None:
        return index.find(cell, url)

    table = _spaced_list(url, find) or _table(url, find, context, header_row)
    found = {name: list(map(find, cells)) for name, cells in table.columns.items() if name not in label_columns}

    def merit(name: str) -> tuple[int, bool, bool]:
        """A column of row numbers may name as many images as the real one, where those are 0.jpg, 1.jpg and so on."""
        has_extensions = any(cell and stem(cell) != cell for cell in table.columns[name])
        return len(set(found[name]) - {None}), has_extensions, bool(words(name) & _FILE_WORDS)

    best = max(found, key=merit, default=None)
    if best is None or not merit(best)[0]:
        raise DataError(
            f"No column of {storage.shown(url)} ({listing(list(table.columns))}) names an image such as "
            f"{index.keys[0]}."
        )
    others = {name: cells for name, cells in table.columns.items() if name != best}
    has_header = not all(name.startswith("column_") for name in table.columns)
    return LabelRows(table.columns[best], found[best], others, table.origin, has_header, table.notes, table.warnings)


def _table(url: str, find: Callable[[str | None], int | None], context: Context, header_row: int | None) -> TextTable:
    if header_row is not None:
        return TextTable.read(url, context, header_row=header_row)
    try:
        table = TextTable.read(url, context)
    except DataError as error:
        try:
            table = TextTable.read(url, context, header_row=0)
        except DataError:
            raise error from None
        if all(find(cells[0]) is None for cells in table.columns.values()):
            raise
        return table
    for name, cells in table.columns.items():
        image = find(name)
        if image is None:
            continue
        # pandas calls nameless columns 0 and 1. If those are images too, they have rows of their own.
        named = set(map(find, cells))
        if len(named - {None}) * 2 >= len(set(cells)) and (stem(name) != name or image not in named):
            return TextTable.read(url, context, header_row=0)
    return table


def _spaced_list(url: str, find: Callable[[str | None], int | None]) -> TextTable | None:
    """A list such as Caffe's, of lines like "my cat.jpg 0". Only the images tell where each name ends."""
    try:
        head = codecs.getincrementaldecoder("utf-8-sig")().decode(storage.read(url, 0, _HEAD_BYTES))
        sample = [line for line in head.splitlines() if line.strip()]
        if not sample or sum(_cut(line, find) is not None for line in sample) * 2 < len(sample):
            return None
        text = storage.read(url).decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    cuts = {number: _cut(line, find) for number, line in lines.items()}
    first = next(number for number, cut in cuts.items() if cut)
    # A line that names a missing image is a row too, which shows by its extension.
    titles = [number for number in lines if number < first and not _has_extension(lines[number])][:_MOST_TITLE_LINES]
    numbers = [number for number in lines if number not in titles]
    rows = [cuts[number] or lines[number].partition(" ")[::2] for number in numbers]
    header = lines[titles[-1]].split() if titles else []
    notes = [f"{storage.shown(url)}: left out line {number}, which is above the header." for number in titles[:-1]]
    return TextTable(_columns(rows, header), lambda row: f"{storage.shown(url)}, row {numbers[row]}", notes)


def _has_extension(line: str) -> bool:
    return any(stem(word) != word for word in line.split())


def _cut(line: str, find: Callable[[str | None], int | None]) -> tuple[str, str] | None:
    """The longest start of a line that names an image, and the rest. None also for a line of a delimited table."""
    name = line.strip()
    if "\t" in name:
        return None
    while name and find(name) is None:
        name = name.rpartition(" ")[0]
    rest = line.strip()[len(name) :].strip()
    # An index goes by the end of a path, so it finds an image in "7,cats/1.jpg" and "7 cats/1.jpg" too.
    if not name or rest.startswith(_DELIMITERS) or _CELL_BEFORE_PATH.match(name):
        return None
    return name.strip(), rest


def _columns(rows: Sequence[tuple[str, str]], header: Sequence[str]) -> dict[str, list[str | None]]:
    """What follows the names is one cell, such as "Boeing 707", unless it is the same number of numbers each time."""
    split = [rest.split() for _, rest in rows]
    width = len(split[0])
    has_numbers = all(cell.lstrip("-").replace(".", "", 1).isdigit() for cells in split for cell in cells[1:])
    if any(len(cells) != width for cells in split) or not (has_numbers or len(header) == width + 1):
        split, width = [[rest] for _, rest in rows], 1
    names = [f"column_{number}" for number in range(1, width + 2)]
    if width and len(header) in (width, width + 1) and len(set(header)) == len(header):
        names[-len(header) :] = header  # CelebA's header has no name for the column of files.
    columns: dict[str, list[str | None]] = {names[0]: [name for name, _ in rows]}
    for number, name in enumerate(names[1:]):
        columns[name] = [cells[number] or None for cells in split]
    return columns
