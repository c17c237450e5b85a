"""Tables that name images: read one, match its rows to the images, and find such tables among a folder's files.

The images are the best evidence of how a file is to be read: a line that names one is a row, and no header.
"""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.converters.images.discovery import FoundImages, as_key, stem, vocabulary, words
from shardwright.converters.source import Context, digest
from shardwright.converters.splits import TRAINING_WORDS, split_in
from shardwright.converters.tables.lookup import TextTable, read_cells
from shardwright.errors import DataError, UsageError
from shardwright.storage.text import encoding_of, read_text

Cells = Sequence[str | None]
_Finder = Callable[[str | None], int | None]

_FILE_WORDS = vocabulary("id file filename fname path filepath image img name")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".jsonl", ".json")
_PACKED_SUFFIXES = (".parquet", ".xlsx", ".xls", ".ods")
_DELIMITERS = (",", ";", "|")
_CELL_BEFORE_PATH = re.compile(r"(\d+ |.*[,;|]).*[/\\]")
_CELL_BREAK = re.compile(r"""[\t\r\n,;|"]+""")
_ADDED_NUMBER = re.compile(r"(?<=\.jpg)#\d+$|(?<=\d)\.0$")  # By Flickr to captions, and by pandas to ids.
_HEAD_BYTES = 8192
_MOST_PACKED_BYTES = 50_000_000
_MOST_TITLE_LINES = 2
_MOST_NAMES = 40
_SPLIT_LETTERS = 3  # These make val and valid one split.
# The birds of CUB and NABirds have an id in the first file, and a 1 in the second if they are for training.
_IDS, _FLAGS = "images.txt", "train_test_split.txt"


class NameIndex:
    """A cell may hold an image's path, the end of it, or more than it, with any extension or none."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys

    @functools.cached_property
    def _images(self) -> dict[str, int | None]:
        """The image for each way to name one; None where several have that name."""
        images: dict[str, int | None] = {}

        def add(path: str, image: int) -> None:
            for form in {path, stem(path)}:
                images[form] = image if images.get(form, image) == image else None

        for image, key in enumerate(self.keys):
            add(key.rpartition("/")[2], image)
        for image, key in enumerate(self.keys):
            # Only a name that several folders have needs more of its path.
            if images[stem(key.rpartition("/")[2])] is None:
                path = key
                while "/" in path:
                    add(path, image)
                    path = path.partition("/")[2]
        images.update((key, image) for image, key in enumerate(self.keys) if key in images)
        return images

    @functools.cached_property
    def _padded(self) -> dict[str, str]:
        """A spreadsheet saves the id 007 as 7. That goes for bare ids only: 7.png is another file."""
        return {name.lstrip("0") or "0": name for name in self._images if name.startswith("0") and name.isdigit()}

    def knows(self, name: str) -> bool:
        """Whether any image has this name, or several."""
        return name in self._images

    def find(self, cell: str | None, table: str = "") -> int | None:
        """`table` is the path of the cell's file. It decides between train/1.jpg and test/1.jpg, if it can."""
        path = as_key(cell or "").strip().replace("\\", "/")
        path = _ADDED_NUMBER.sub("", path) if self._known_end(path) not in self._images else path
        # The files may have another format by now.
        ends = (self._known_end(form) for form in (path, stem(path), self._padded.get(path, "")))
        end = next((end for end in ends if end in self._images), None)
        if end is None:
            return None
        image = self._images[end]
        if image is None:
            return self._near(end, table)
        return None if _in_other_splits(path, self.keys[image]) else image

    def _near(self, path: str, table: str) -> int | None:
        """The image in the table's own folder, or else in the split that the table is named after."""
        folder, _, name = table.rpartition("/")
        for inside in ("", "images/", f"{name.rpartition('.')[0]}/"):
            image = self._images.get(self._known_end(f"{folder}/{inside}{path}"))
            if image is not None:
                return image
        split = _split_of(name) or _split_of(folder.rpartition("/")[2]) or TRAINING_WORDS[0]
        return self._by_split.get((split[:_SPLIT_LETTERS], stem(path)))

    @functools.cached_property
    def _by_split(self) -> dict[tuple[str, str], int | None]:
        images: dict[tuple[str, str], int | None] = {}
        for image, key in enumerate(self.keys):
            *folders, name = key.split("/")
            own = next(filter(None, map(_split_of, folders)), "")[:_SPLIT_LETTERS], stem(name)
            images[own] = None if own in images else image
        return images

    def _known_end(self, path: str) -> str:
        while path not in self._images and "/" in path:
            path = path.partition("/")[2]
        return path


def _in_other_splits(path: str, key: str) -> bool:
    """Whether a cell says val/1.jpg, and the only 1.jpg lies in train/."""
    if "/" not in path or "/" not in key:
        return False
    splits = {_split_of(each.rsplit("/", 2)[-2]) for each in (path, key)}
    return None not in splits and len({split[:_SPLIT_LETTERS] for split in splits if split}) > 1


def _split_of(name: str) -> str | None:
    found = split_in(name)
    return found.split if found else None


@dataclass(frozen=True, eq=False)
class LabelTable:
    """A table's rows, matched to the images.

    Attributes:
        names, images: The cell of each row that names its image, and the position of that image, if there is one.
        columns: All other columns, but for those that only number the rows.
    """

    url: str
    text: TextTable
    names: Cells
    images: Sequence[int | None]
    columns: Mapping[str, Cells]

    @functools.cached_property
    def listed(self) -> set[int]:
        return {image for image in self.images if image is not None}

    @property
    def split(self) -> str | None:
        """The split that the file's name tells."""
        return _split_of(os.path.basename(self.url))


def series_of(url: str) -> str:
    """What a table's name shares with those of the other splits' tables."""
    found = split_in(name := os.path.basename(url))
    return found.rest if found else name


def read_table(url: str, index: NameIndex, context: Context, chosen: Collection[str]) -> LabelTable | None:
    """None if no column names an image. Those that the user has `chosen` for features are not tried."""
    if not storage.is_file(url):
        raise UsageError(f"There is no table of labels at {storage.shown(url)}.")

    def find(cell: str | None) -> int | None:
        return index.find(cell, url)

    own_context = replace(context, scratch=storage.join(context.scratch, f"labels-{digest([url])}"))
    table = _spaced_list(url, find) or _table(url, find, own_context)
    free = {name: cells for name, cells in table.columns.items() if name not in chosen}
    paths = {name for name, cells in free.items() if any(cell and stem(cell) != cell for cell in cells)}
    # Where images are numbered, any column of numbers seems to name some. Beside files' names, only an "id" may.
    likely = [name for name in free if not paths or name in paths or (words(name) and words(name) <= _FILE_WORDS)]
    found = {name: _images_of(free[name], find) for name in likely}

    def merit(name: str) -> tuple[int, bool, bool]:
        return len(set(found[name]) - {None}), name in paths, bool(words(name) & _FILE_WORDS)

    best = max(found, key=merit, default=None)
    if best is None or not merit(best)[0]:
        return None
    columns: dict[str, Cells] = {name: cells for name, cells in table.columns.items() if name != best and any(cells)}
    first = next(iter(table.columns))
    if first in columns and first not in chosen and (len(columns) > 1 or _IDS in url) and _counts_rows(columns[first]):
        del columns[first]
    if url.endswith(f"/{_IDS}") and storage.is_file(flags := url.removesuffix(_IDS) + _FLAGS):
        is_training = dict(line.strip().partition(" ")[::2] for line in read_text(flags).splitlines())
        columns = {"is_train": [is_training.get(number or "") for number in table.columns[first]]}
    return LabelTable(url, table, table.columns[best], found[best], columns)


def _images_of(cells: Cells, find: _Finder) -> list[int | None]:
    images = {cell: find(cell) for cell in set(cells)}
    return [images[cell] for cell in cells]


def _counts_rows(cells: Cells) -> bool:
    return len(cells) > 1 and any(all(cell == str(n) for n, cell in enumerate(cells, start)) for start in (0, 1))


def _table(url: str, find: _Finder, context: Context) -> TextTable:
    """It is read again where its first row was taken for a header and names an image, or the other way round."""
    try:
        table = read_cells(url, context)
    except DataError as error:
        try:
            table = read_cells(url, context, has_header=False)
        except DataError:
            raise error from None
        if all(find(cells[0]) is None for cells in table.columns.values()):
            raise
        return table
    if not table.has_header:
        first = [cells[0] or "" for cells in table.columns.values()]
        # pandas calls nameless columns 0 and 1. If those are images too, they have rows of their own.
        is_numbered = first == list(map(str, range(len(first)))) and any(
            find(cell) is None or find(cell) in _images_of(cells[1:], find)
            for cell, cells in zip(first, table.columns.values(), strict=True)
            if find(cells[-1]) is not None and len(set(cells)) == len(cells)
        )
        is_row = any(find(cell) is not None or stem(cell) != cell for cell in first)
        is_header = is_numbered or (not is_row and any(cell.lower() in _FILE_WORDS for cell in first))
        return read_cells(url, context, has_header=True) if is_header else table
    for name, cells in table.columns.items():
        if stem(name) != name or find(name) is not None:
            named = set(_images_of(cells, find))
            if len(named - {None}) * 2 >= len(set(cells)) and (stem(name) != name or find(name) not in named):
                return read_cells(url, context, has_header=False)
    return table


def head_of(url: str) -> str:
    """The start of a file, to see what it is. What is no text there is passed over."""
    head = storage.read(url, 0, _HEAD_BYTES)
    return head.decode(encoding_of(head), errors="ignore")


def _spaced_list(url: str, find: _Finder) -> TextTable | None:
    """A list such as Caffe's, of lines like "my cat.jpg 0". Only the images tell where each name ends."""
    sample = [line for line in head_of(url).splitlines() if line.strip() and not line.startswith("#")]
    if not sample or sum(_cut(line, find) is not None for line in sample) * 2 < len(sample):
        return None
    lines = {number: line.strip() for number, line in enumerate(read_text(url).splitlines(), 1) if line.strip()}
    cuts = {number: _cut(line, find) for number, line in lines.items()}
    lines = {number: line for number, line in lines.items() if cuts[number] or not line.startswith("#")}
    # A line that names a missing image is a row too, which shows by its extension. CelebA's count of rows is none.
    rows_with_extension = (number for number, line in lines.items() if _has_extension(line))
    first = next(rows_with_extension, None) or next((number for number, cut in cuts.items() if cut), 0)
    titles = [number for number in lines if number < first][:_MOST_TITLE_LINES]
    numbers = [number for number in lines if number not in titles]
    rows = [cuts[number] or lines[number].partition(" ")[::2] for number in numbers]
    columns = _columns(rows, lines[titles[-1]].split() if titles else [])
    has_header = not all(name.startswith("column_") for name in columns)
    return TextTable(columns, lambda row: f"{storage.shown(url)}, row {numbers[row]}", has_header)


def _has_extension(line: str) -> bool:
    return any(stem(word) != word for word in line.split())


def _cut(line: str, find: _Finder) -> tuple[str, str] | None:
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


def is_for_one_image(name: str, index: NameIndex) -> bool:
    return index.knows(as_key(os.path.splitext(os.path.basename(name))[0]))


def likely_tables(found: FoundImages, names: Sequence[str], index: NameIndex) -> Iterator[str]:
    """The URLs of those among some files that start like tables of the images. A contest's blank form is none."""
    by_name: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: name.count("/")):
        if name.lower().endswith(_TEXT_SUFFIXES + _PACKED_SUFFIXES) and not is_for_one_image(name, index):
            by_name.setdefault(os.path.basename(name), []).append(found.url(name))
    for name, urls in list(by_name.items())[:_MOST_NAMES]:
        if not words(name) & {"submission", "submissions"}:
            yield from (url for url in urls if storage.is_file(url) and _starts_as_table(url, index))


def names_images(json: str, index: NameIndex) -> bool:
    """Whether the start of a JSON file has a text that is an image's name."""
    return any(stem(text) != text or index.find(text) is not None for text in set(json.split('"')[1::2]))


def _starts_as_table(url: str, index: NameIndex) -> bool:
    if url.lower().endswith(_PACKED_SUFFIXES):
        return storage.size(url) <= _MOST_PACKED_BYTES
    head = head_of(url)
    if url.endswith(".json"):  # Only an array has rows.
        return head.lstrip().startswith("[") and names_images(head, index)
    cells = {part for cell in set(_CELL_BREAK.split(head)) for part in (cell.strip(), *cell.split()[:2])}
    named = {cell for cell in cells if stem(cell) != cell or index.find(cell, url) is not None}
    lines = [line for line in head.splitlines() if line.strip()]
    # An image may have several rows, but a table of numbers does not name 1.jpg in every one.
    return bool(named) and len(named) * (2 if all(map(str.isdigit, named)) else 20) >= len(lines) - 1
