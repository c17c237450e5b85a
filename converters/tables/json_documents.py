"""Where the records of a JSON file are: on its lines, in an array, under a key, or spread over its columns.

Whatever the layout, the records come out as the lines that a JSON Lines file would have.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

from shardwright import limits
from shardwright.converters import formats
from shardwright.converters.splits import split_in
from shardwright.converters.tables.spooling import SpooledTable
from shardwright.errors import DataError, listing, size_text, unknown
from shardwright.questions import Answer

LINES, ARRAY = "lines", "array"
# The user's words for the layouts of an object that has no list of records.
FILE, MEMBERS, COLUMNS = "file", "members", "columns"
_READ_LETTERS = 1 << 20
_MARGIN = 32  # The parser takes the start of a number for a whole one, and finds fault with that of a word.
_BLANKS = re.compile(r"[ \t\r\n\x1a]*")
_TWO_LINES = re.compile(r"[{\[][^\r\n]*[}\]][ \t]*[\r\n]\s*[{\[]")
_SPREAD_OUT = re.compile(r"[{\[][ \t]*[\r\n]|\[\s*\{")
_RECORD_KEYS = ("data", "rows", "records", "items", "results", "examples", "samples", "instances", "entries")
_MOST_MEMBERS, _MANY_MEMBERS, _MOST_OFFERED = 1000, 10, 5
_DECODER = json.JSONDecoder()


class _Document:
    """JSON text of any size, a value at a time."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._line = file, "", 0, 1

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > limits.ROW_BYTES:
            raise DataError(f"it has a value of over {size_text(limits.ROW_BYTES)}, which is the limit.")
        # A value is parsed anew each time, so what is held has to double.
        more = self._file.read(max(_READ_LETTERS, min(held, limits.ROW_BYTES - held)))
        if more:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def fault(self, cause: str, place: int | None = None) -> DataError:
        line = self._line + self._text.count("\n", 0, self._at if place is None else place)
        return DataError(f"this is not valid JSON ({cause}, in line {line:,}).")

    def peek(self) -> str:
        """The next character that is no blank; "" at the end."""
        while True:
            blanks = _BLANKS.match(self._text, self._at)
            self._at = blanks.end() if blanks else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, *expected: str) -> str:
        if (found := self.peek()) not in expected:
            raise self.fault(
                f"expected {' or '.join(map(repr, expected))}, found {repr(found) if found else 'the end'}"
            )
        self._at += 1
        return found

    def value(self) -> tuple[Any, str]:
        """The next value, and its text."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.pos > len(self._text) - _MARGIN or error.msg.startswith("Unterminated")
                if not may_go_on or not self._read_more():
                    raise self.fault(error.msg.removesuffix(" starting at"), error.pos) from None
            except RecursionError:
                raise DataError(f"it nests deeper than the limit of {limits.NESTING}.") from None
            else:
                if end < len(self._text) - _MARGIN or not self._read_more():
                    start, self._at = self._at, end
                    return value, self._text[start:end]

    def _each(self, opening: str, closing: str) -> Iterator[None]:
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take(",", closing) == ",":
            yield

    def items(self) -> Iterator[str]:
        """The text of each item of the array that comes next."""
        return (self.value()[1] for _ in self._each("[", "]"))

    def keys(self) -> Iterator[str]:
        """Those of the object that comes next. The caller has to take the value of each."""
        for _ in self._each("{", "}"):
            key = self.value()[0] if self.peek() == '"' else self.take('"')
            self.take(":")
            yield key


@contextmanager
def _opened(url: str, encoding: str) -> Iterator[TextIO]:
    with formats.open_unpacked(url) as file:
        yield io.TextIOWrapper(file, encoding, newline="")


def plain_layout(url: str, encoding: str) -> str | None:
    """LINES or ARRAY. None for a file that starts with an object, of which the `outline` has to tell."""
    with formats.reading(url), formats.open_unpacked(url) as file:
        text = file.read(_READ_LETTERS).decode(encoding, errors="replace").lstrip()
    is_named_so = re.search(r"(?i)\.(jsonl|ndjson)(\.\w{2,3})?$", url) and not _SPREAD_OUT.match(text)
    if is_named_so or _TWO_LINES.match(text) or not text.startswith(("{", "[")):
        return LINES
    return ARRAY if text.startswith("[") else None


@dataclass
class Outline:
    """The first members of a file's object, by what they hold. It has none where more objects follow.

    Attributes:
        records: The lists of objects.
        lists: The length of each other list.
        objects: Of each object, whether its keys are numbers.
    """

    records: list[str] = field(default_factory=list)
    lists: dict[str, int] = field(default_factory=dict)
    objects: dict[str, bool] = field(default_factory=dict)
    count: int = 0


def outline(file: tuple[str, str]) -> Outline:
    """`file` is a URL and its encoding."""
    found = Outline()
    with formats.reading(file[0]), _opened(*file) as text:
        text.reconfigure(errors="replace")  # type: ignore[attr-defined]  # The reading itself will tell of those.
        document = _Document(text)
        for key in document.keys():  # noqa: SIM118
            found.count += 1
            if document.peek() == "[":
                starts = Counter(item[0] for item in document.items())
                if next(iter(starts), "") == "{":
                    found.records.append(key)
                else:
                    found.lists[key] = starts.total()
            elif isinstance(value := document.value()[0], dict):
                found.objects[key] = bool(value) and all(map(str.isdigit, value))
            if found.count == _MOST_MEMBERS:
                return found
        return Outline() if document.peek() else found


def choose_layouts(found: Outline, asked: Sequence[str], table: SpooledTable, *, is_alone: bool) -> Sequence[str]:
    """The keys of the lists to take, or one of FILE, MEMBERS and COLUMNS. Among many files, each may be a record."""

    def taken(layouts: list[str], text: str) -> list[str]:
        table.decisions.take(text, {"records": layouts}, other=whole)
        return layouts

    def asking(text: str, *answers: Answer) -> list[str]:
        table.decisions.ask(text, *answers, whole)
        return [FILE]

    for layout in asked:
        if layout not in (*found.records, FILE, MEMBERS, COLUMNS):
            raise unknown("list of records", layout, [*found.records, FILE, MEMBERS, COLUMNS])
    if asked or not found.count:
        return asked or [FILE]
    whole = Answer("the file is one record", {"records": [FILE]})
    members = Answer("each member is a record", {"records": [MEMBERS]})
    columns = Answer("each member is a column", {"records": [COLUMNS]})
    keys = found.records
    is_the_list = len(keys) == 1 and (keys[0].lower() in _RECORD_KEYS or found.count == 1 or is_alone)
    if is_the_list or (len(keys) > 1 and all(map(split_in, keys))):
        return taken(keys, f"Took the records in {listing(keys)}.")
    if keys:
        offered = [Answer(f"the records are in {key}", {"records": [key]}) for key in keys[:_MOST_OFFERED]]
        boxes = f" Boxes are read by {formats.command('detection')}." if {"images", "annotations"} <= {*keys} else ""
        return asking(f"It is one JSON object, with lists of objects in {listing(keys)}.{boxes}", *offered)
    are_objects, are_numbered = len(found.objects) == found.count, all(map(str.isdigit, found.objects))
    are_lists = len(found.lists) == found.count and len(set(found.lists.values())) == 1
    has_columns = are_objects and all(found.objects.values()) and not are_numbered
    if has_columns or {"columns", "data"} <= found.lists.keys() or (are_lists and is_alone):
        return taken([COLUMNS], "Took the members of its object for columns.")
    if are_objects and not any(found.objects.values()) and (are_numbered or found.count == _MOST_MEMBERS):
        return taken([MEMBERS], "Took the members of its object for records, and their names for `key`.")
    if are_lists or (is_alone and (are_objects or found.count >= _MANY_MEMBERS)):
        text = "It is one JSON object, which has no list of records."
        return asking(text, members, *([columns] if are_objects or are_lists else []))
    return [FILE]


def record_texts(url: str, encoding: str, layout: str, *, is_key: bool) -> Iterator[str]:
    """The JSON of each record, which may have line breaks. With `is_key`, `layout` is that of a list."""
    with _opened(url, encoding) as text:
        document = _Document(text)
        if is_key:
            for key in document.keys():  # noqa: SIM118
                items = document.items() if document.peek() == "[" else [document.value()[1]]
                yield from (item for item in items if key == layout)
        elif layout == ARRAY:
            yield from document.items()
        elif layout == MEMBERS:
            for key in document.keys():  # noqa: SIM118
                value = document.value()[0]
                is_record = isinstance(value, dict) and "key" not in value
                yield json.dumps({"key": key} | (value if is_record else {"value": value}))
        elif layout == COLUMNS:
            yield from map(json.dumps, _rows_of(document.value()[0]))
        while layout == FILE and document.peek():
            yield document.value()[1]
        if document.peek():
            raise document.fault("more follows its end")


def _rows_of(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """From lists of one length, or as pandas writes a table by default, or with orient="split"."""
    if all(isinstance(column, dict) for column in columns.values()):
        for index in dict.fromkeys(index for column in columns.values() for index in column):
            yield {name: column.get(index) for name, column in columns.items()}
        return
    try:
        is_split = {"columns", "data"} <= columns.keys()
        names = list(map(str, columns["columns"] if is_split else columns))
        for row in columns["data"] if is_split else zip(*columns.values(), strict=True):
            yield dict(zip(names, row, strict=True))
    except (TypeError, ValueError):
        raise DataError("its members are no columns of one length.") from None
