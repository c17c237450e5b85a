"""JSON as blocks. Its records may be on its lines, in an array, under a key, or spread over its columns.

Whatever the layout, they come out as the lines that a JSON Lines file would have. Arrow reads a stretch of those where
it can do so exactly, and Python reads the others.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.json

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, block_bytes
from shardwright.blocks.packing import Packer
from shardwright.converters import formats
from shardwright.converters.source import Context
from shardwright.converters.splits import split_in
from shardwright.converters.tables.arrow import block_of
from shardwright.converters.tables.cells import excerpt
from shardwright.converters.tables.spooling import (
    JSON_VALUES,
    Nesting,
    NumberedBlock,
    SpooledTable,
    WantedColumns,
    require_answers,
)
from shardwright.converters.tables.text_pieces import Tally, TextTask, encoding_of_file, spool_texts, whole_lines
from shardwright.errors import DataError, counted, listing, option, size_text, unknown
from shardwright.errors import context as naming
from shardwright.questions import Answer
from shardwright.schema.feature import Feature

_MOST_BRACKETS = 2000
_LONGEST_FOR_ARROW = 2 * BLOCK_BYTES
_EXACT_INTEGERS = 2.0**53
_FEW_KEYS = 1000
_KEY = re.compile(rb'"([^"\n]*+)"\s*+:')
_WINDOW_BYTES, _WINDOW_STEP = 2048, 32  # Keys are counted in one of so many windows first.
_WIDTH_BYTES = 1 << 20
_BLANKS = b" \t\x1a"
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")  # No string has these unescaped.
Record = dict[str, Any] | DataError
LINES, ARRAY = "lines", "array"
# The user's words for the layouts of an object that has no list of records.
FILE, MEMBERS, COLUMNS = "file", "members", "columns"
_READ_LETTERS = 1 << 20
_MARGIN = 32  # The parser takes the start of a number for a whole one, and finds fault with that of a word.
_SPACE = re.compile(r"[ \t\r\n\x1a]*")
_TWO_LINES = re.compile(r"[{\[][^\r\n]*[}\]][ \t]*[\r\n]\s*[{\[]")
_SPREAD_OUT = re.compile(r"[{\[][ \t]*[\r\n]|\[\s*\{")
_RECORD_KEYS = ("data", "rows", "records", "items", "results", "examples", "samples", "instances", "entries")
_MOST_MEMBERS, _MANY_MEMBERS, _MOST_OFFERED = 1000, 10, 5
_DECODER = json.JSONDecoder()


def json_tables(
    files: Sequence[SpooledTable],
    asked: Sequence[str],
    text_encoding: str | None,
    wanted: WantedColumns,
    context: Context,
) -> tuple[list[SpooledTable], list[TextTask]]:
    """A table for each file, or for each list that is taken from it, and the task that reads it."""
    encodings = {file.url: encoding_of_file(file.url, text_encoding) for file in files}
    layouts = {url: _plain_layout(url, encoding) for url, encoding in encodings.items()}
    objects = [(url, encodings[url]) for url, layout in layouts.items() if layout is None]
    outlines = iter(context.map("Scanning", _read_outline, objects) if objects else ())
    tables, tasks = [], []
    for file in files:
        layout = layouts[file.url]
        found = ObjectOutline() if layout else next(outlines)
        with naming(file.shown):
            own = [layout] if layout else _choose_layouts(found, asked, file, is_alone=len(files) == 1)
        for place, name in enumerate(own):
            is_key = name in found.records
            table = file.member_named("list", name, place) if is_key and len(own) > 1 else file
            has_lines = layout == LINES
            read = _read_lines if has_lines else partial(_read_items, name, is_key)
            tables.append(table)
            tasks.append(TextTask(file.url, table.target, wanted, encodings[file.url], read, JSON_VALUES, has_lines))
    require_answers(files, context.decisions)
    return tables, tasks


def spool_tables(tables: Sequence[SpooledTable], tasks: Sequence[TextTask], context: Context) -> None:
    for table, result in zip(tables, spool_texts(tasks, context), strict=True):
        table.blocks = result.blocks
        if blank := result.tally.counts["blank"]:
            table.decisions.take(f"Skipped {counted(blank, 'blank line')}.")


def _read_lines(task: TextTask, tally: Tally) -> Iterator[NumberedBlock]:
    stretches = (data.splitlines() for data in whole_lines(task.url, task.encoding, BLOCK_BYTES, task.piece))
    return _blocks(stretches, "line", task.wanted, tally)


def _read_items(layout: str, is_key: bool, task: TextTask, tally: Tally) -> Iterator[NumberedBlock]:
    def stretches() -> Iterator[list[bytes]]:
        lines, size = [], 0
        for text in _record_texts(task.url, task.encoding, layout, is_key=is_key):
            lines.append((text if text.startswith("{") else f'{{"value": {text}}}').encode().translate(_ON_ONE_LINE))
            size += len(text)
            if size >= BLOCK_BYTES:
                yield lines
                lines, size = [], 0
        yield lines

    return _blocks(stretches(), "item", task.wanted, tally)


def _blocks(
    stretches: Iterator[list[bytes]], noun: str, wanted: WantedColumns, tally: Tally
) -> Iterator[NumberedBlock]:
    names: set[str] = set()
    for lines in _join_stretches(stretches):
        indexes = [index for index, line in enumerate(lines) if line.strip(_BLANKS)]
        filled = [lines[index] for index in indexes]
        tally.counts["blank"] += len(lines) - len(filled)
        if filled:
            block, nesting = _parse_with_arrow(filled, wanted) or _parse_with_python(filled, wanted)
            names.update(block.columns)
            _require_few(len(names))
            yield NumberedBlock(block, noun, np.array(indexes) + tally.last_number + 1, nesting)
        tally.last_number += len(lines)


def _join_stretches(stretches: Iterator[list[bytes]]) -> Iterator[list[bytes]]:
    """Wide records need larger blocks. The keys of the first tell about how many columns there are."""
    lines: list[bytes] = []
    size = 0
    for stretch in stretches:
        lines += stretch
        size += BLOCK_BYTES
        keys = {key for line in lines[:1] for key in _KEY.findall(line, 0, _WIDTH_BYTES)}
        if size >= block_bytes(min(len(keys), limits.FEATURES), BLOCK_BYTES):
            yield lines
            lines, size = [], 0
    if lines:
        yield lines


def _require_few(columns: int) -> None:
    if columns > limits.FEATURES:
        raise DataError(
            f"its records have over {limits.FEATURES:,} features, which is the limit. "
            f"Keep an object whose keys vary whole, with {option('json')}."
        )


def _parse_with_arrow(lines: list[bytes], wanted: WantedColumns) -> tuple[Block, Nesting] | None:
    """None where Arrow cannot read the lines, or would change a value."""
    if wanted.as_text or wanted.as_json or wanted.mixed:
        return None
    if not all(map(_is_safe_for_arrow, lines)) or _has_too_many_keys(data := b"\n".join(lines), len(lines)):
        return None

    def read(schema: pa.Schema | None) -> pa.Table:
        sizes = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        return pyarrow.json.read_json(pa.BufferReader(data), sizes, pyarrow.json.ParseOptions(explicit_schema=schema))

    try:
        table = read(None)
        plain = pa.schema(list(_without_times(pa.struct(table.schema))))
        if plain != table.schema:
            table = read(plain)
        table.validate(full=True)
    except (pa.ArrowException, RecursionError):
        return None
    if len(table) != len(lines):
        return None
    block, nesting = block_of(table, wanted)
    # Arrow rounds an integer that is among floats, or beyond int64.
    floats = (column.values for column in block.columns.values() if column.dtype == "float64")
    return None if any((np.abs(values) >= _EXACT_INTEGERS).any() for values in floats) else (block, nesting)


def _is_safe_for_arrow(line: bytes) -> bool:
    """Arrow recurses without a limit, and crashes on a line that is a bare null, or where memory runs out."""
    is_shallow = len(line) < _MOST_BRACKETS or line.count(b"[") + line.count(b"{") < _MOST_BRACKETS
    return is_shallow and len(line) < _LONGEST_FOR_ARROW and line.startswith(b"{")


def _has_too_many_keys(data: bytes, lines: int) -> bool:
    """Arrow makes a full column for each key before any limit is checked, so it may not get more cells than bytes."""
    most = min(limits.FEATURES, max(_FEW_KEYS, len(data) // lines))
    starts = range(0, len(data), _WINDOW_BYTES * _WINDOW_STEP)
    sampled = Counter(key for start in starts for key in _KEY.findall(data, start, start + _WINDOW_BYTES))
    rare = sum(count == 1 for count in sampled.values())
    return 2 * rare * _WINDOW_STEP > most and len(set(_KEY.findall(data))) > most


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow guesses timestamps from one stretch. Here that is settled from the whole file."""
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(_without_times(member.type)) for member in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _require_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise DataError("a key stands twice in one object")
    return record


def _parse_with_python(lines: list[bytes], wanted: WantedColumns) -> tuple[Block, Nesting]:
    nesting = Nesting()
    records = [_parse_record(line, wanted, nesting) for line in lines]
    sound = [record for record in records if isinstance(record, dict)]
    _require_few(len({name for record in sound for name in record}))
    declared = {**wanted.arrays, **dict.fromkeys(wanted.as_json, Feature("text", kind="json"))}
    block = Packer(declared).pack(records, 0)
    for name in block.columns.keys() - declared.keys():
        if block.columns[name].given == "json" or (len(block) < len(sound) and _are_of_several_types(name, sound)):
            nesting.misfits.add(name)
    columns = {
        name: column if column.given == "json" else replace(column, given=None, literals=None)
        for name, column in block.columns.items()
    }
    return replace(block, columns=columns), nesting


def _are_of_several_types(name: str, records: Sequence[dict[str, Any]]) -> bool:
    values = [{name: record[name]} for record in records if record.get(name) is not None]
    return any(type(value[name]) is not str for value in values) and bool(Packer().pack(values, 0).rejects)


def _parse_record(line: bytes, wanted: WantedColumns, nesting: Nesting) -> Record:
    """A flat record, or why the line is none."""
    text = line.decode().removeprefix("\ufeff")  # Each of some files that were joined may have had this mark.
    flat: dict[str, Any] = {}
    try:
        record = json.loads(text, object_pairs_hook=_require_distinct_keys)
        if not isinstance(record, dict | list):
            raise DataError(f"expected a JSON object, found {excerpt(text.strip(), 40)}")
        for key, value in record.items() if isinstance(record, dict) else [("value", record)]:
            _add_leaves(flat, wanted.renamed.get(key, key), value, wanted, nesting, 1)
    except RecursionError:
        return DataError(f"it nests deeper than the limit of {limits.NESTING}")
    except ValueError as error:
        return DataError(f"this is not valid JSON ({getattr(error, 'msg', type(error).__name__)}): {excerpt(text)}")
    except DataError as error:
        return error
    return flat


def _add_leaves(
    flat: dict[str, Any], name: str, value: Any, wanted: WantedColumns, nesting: Nesting, depth: int
) -> None:
    """A list of objects is an object of lists, as Arrow has it. A member that none of them has is missing."""
    if depth > limits.NESTING:
        raise RecursionError
    if not wanted.takes(name):
        return
    if (name in wanted.as_text or name in wanted.mixed) and not (value is None or isinstance(value, str)):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, list) and name not in wanted.as_json:
        nesting.lists.add(name)
        if value and all(isinstance(item, dict) for item in value):
            keys = dict.fromkeys(key for item in value for key, member in item.items() if member is not None)
            _require_few(len(keys))
            value = {key: [item.get(key) for item in value] for key in keys}
    if isinstance(value, dict) and name not in wanted.as_json:
        nesting.objects.add(name)
        for key, item in value.items():
            _add_leaves(flat, f"{name}/{key}", item, wanted, nesting, depth + 1)
    elif name in flat:
        raise DataError(f"two values have the name {name!r}")
    else:
        flat[name] = value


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
            blanks = _SPACE.match(self._text, self._at)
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


def _plain_layout(url: str, encoding: str) -> str | None:
    """LINES or ARRAY. None for a file that starts with an object, of which the `ObjectOutline` has to tell."""
    with formats.explain_errors(url), formats.open_unpacked(url) as file:
        text = file.read(_READ_LETTERS).decode(encoding, errors="replace").lstrip()
    is_named_so = re.search(r"(?i)\.(jsonl|ndjson)(\.\w{2,3})?$", url) and not _SPREAD_OUT.match(text)
    if is_named_so or _TWO_LINES.match(text) or not text.startswith(("{", "[")):
        return LINES
    return ARRAY if text.startswith("[") else None


@dataclass
class ObjectOutline:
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


def _read_outline(file: tuple[str, str]) -> ObjectOutline:
    """`file` is a URL and its encoding."""
    found = ObjectOutline()
    with formats.explain_errors(file[0]), formats.open_unpacked(file[0]) as data:
        # The reading itself will tell of bytes that are no text.
        document = _Document(io.TextIOWrapper(data, file[1], errors="replace", newline=""))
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
        return ObjectOutline() if document.peek() else found


def _choose_layouts(
    found: ObjectOutline, asked: Sequence[str], table: SpooledTable, *, is_alone: bool
) -> Sequence[str]:
    """The keys of the lists to take, or one of FILE, MEMBERS and COLUMNS. Among many files, each may be a record."""
    for layout in asked:
        if layout not in (*found.records, FILE, MEMBERS, COLUMNS):
            raise unknown("list of records", layout, [*found.records, FILE, MEMBERS, COLUMNS])
    if asked or not found.count:
        return asked or [FILE]
    whole, keys = Answer("the file is one record", {"records": [FILE]}), found.records
    are_objects = len(found.objects) == found.count
    are_numbered = are_objects and all(map(str.isdigit, found.objects))
    are_lists = len(found.lists) == found.count and len(set(found.lists.values())) == 1
    has_many = found.count >= (_MANY_MEMBERS if is_alone else _MOST_MEMBERS)
    is_the_list = len(keys) == 1 and (keys[0].lower() in _RECORD_KEYS or found.count == 1 or is_alone)
    # pandas writes an object for each column, with the rows' numbers as keys, or lists named columns and data.
    is_by_pandas = (are_objects and all(found.objects.values())) or {"columns", "data"} <= found.lists.keys()
    if is_the_list or (len(keys) > 1 and all(map(split_in, keys))):
        table.decisions.take(f"Took the records in {listing(keys)}.", {"records": keys}, other=whole)
        return keys
    if keys:
        offered = [Answer(f"the records are in {key}", {"records": [key]}) for key in keys[:_MOST_OFFERED]]
        boxes = (
            f" Boxes are read by {formats.spell_command('detection')}." if {"images", "annotations"} <= {*keys} else ""
        )
        table.decisions.ask(f"It is one JSON object, with lists of objects in {listing(keys)}.{boxes}", *offered, whole)
    elif is_by_pandas and not are_numbered:
        table.decisions.take("Took the members of its object for columns.", {"records": [COLUMNS]}, other=whole)
        return [COLUMNS]
    elif are_lists or are_numbered or (are_objects and is_alone) or has_many:
        answers = [Answer("each member is a record", {"records": [MEMBERS]})]
        if are_objects or are_lists:
            answers.append(Answer("each member is a column", {"records": [COLUMNS]}))
        table.decisions.ask("It is one JSON object, which has no list of records.", *answers, whole)
    return [FILE]


def _record_texts(url: str, encoding: str, layout: str, *, is_key: bool) -> Iterator[str]:
    """The JSON of each record, which may have line breaks. With `is_key`, `layout` is that of a list."""
    with formats.open_unpacked(url) as data:
        document = _Document(io.TextIOWrapper(data, encoding, newline=""))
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
