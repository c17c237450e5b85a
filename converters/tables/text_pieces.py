"""A text file as whole lines of UTF-8, which many tasks read with the very result of one.

A file is cut at multiples of `PIECE_BYTES`, and a piece has the rows that end within it. A line end may lie inside
quotes, so a task cannot know where its first row starts. It guesses that from the text just before its piece. The
first task starts right for sure, and a task that starts right finds out how much unfinished text it leaves to the next.
So if each guess equals what the task before left, all are right. Otherwise the file is read by one task.

A piece is a whole number of the stretches that the readers take at a time, so even the blocks are the same.
"""

import codecs
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import IO

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.converters import formats
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Context
from shardwright.converters.tables.spooling import NumberedBlock, SpoolTarget, TableBlock, WantedColumns
from shardwright.errors import DataError, size_text
from shardwright.errors import context as naming
from shardwright.questions import Answer
from shardwright.storage.text import encoding_of

PIECE_BYTES = 2 * BLOCK_BYTES
LAST_ROWS = 64  # So many are kept, to tell totals and remarks from records.
_HELD_BYTES = 32 << 20
_LOOK_BACK_BYTES = 1 << 17
_ONE_BYTE_ENCODINGS = ("ascii", "cp125", "iso8859-")  # What the names of their codecs start with.
_USUAL_ENCODINGS = ("cp1252", "cp1250", "cp1251", "shift_jis", "gb18030", "cp949")
_SHOWN_BYTES = 40


@dataclass(frozen=True)
class Piece:
    """The lines of a file that end within these bytes. The last piece has no `stop`."""

    start: int = 0
    stop: int | None = None

    @property
    def is_first(self) -> bool:
        return self.start == 0

    @property
    def is_last(self) -> bool:
        return self.stop is None


WHOLE = Piece()


class BadCut(Exception):
    """A piece cannot be read without the rest of its file."""


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def text_before(url: str, encoding: str, size: int, piece: Piece) -> tuple[bytes, bytes]:
    """Some whole lines from the last stretch before a piece, and the start of the piece's first line."""
    if piece.is_first:
        return b"", b""
    for reach in (min(_LOOK_BACK_BYTES, size), size):
        data = b"".join(_as_utf8(url, encoding, reach, Piece(piece.start - reach, piece.start)))
        if end := data.rfind(b"\n") + 1:
            return data[data.index(b"\n") + 1 : end], data[end:]
    raise BadCut


class HeldText:
    """The start of a line or a row. A long one waits in a temporary file, since it may turn out to be too long."""

    def __init__(self, start: bytes) -> None:
        self._parts, self._size = [start], len(start)
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return self._size

    def add(self, data: bytes) -> None:
        self._parts.append(data)
        self._size += len(data)
        if self._size > _HELD_BYTES:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
            self._file.writelines(self._parts)
            self._parts.clear()

    def take(self, end: bytes | memoryview = b"") -> bytes:
        """All of it, with `end` behind it. Nothing is held after this."""
        if self._file is None:
            whole = b"".join([*self._parts, end])
        else:
            self._file.write(end)
            self._file.seek(0)
            whole = self._file.read()
        self.close()
        return whole

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._parts, self._size, self._file = [], 0, None


def whole_lines(url: str, encoding: str, size: int, piece: Piece = WHOLE) -> Generator[bytes, None, None]:
    """The text in stretches of about `size` bytes that end where a line does. Raises UnicodeError."""
    start, is_first = text_before(url, encoding, size, piece)[1], piece.is_first
    for data in _at_line_ends(start, _as_utf8(url, encoding, size, piece), is_last=piece.is_last):
        yield _check_utf8(data, is_first)
        is_first = False


def _at_line_ends(start: bytes, stretches: Iterator[bytes], *, is_last: bool) -> Iterator[bytes]:
    with closing(HeldText(start)) as held:
        for data in stretches:
            # A carriage return at the very end may be half of a line end.
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
            if len(held) + len(data) > limits.ROW_BYTES and not re.search(
                rb"[\r\n]", data[: limits.ROW_BYTES - len(held) + 1]
            ):
                raise DataError(f"it has a line of over {size_text(limits.ROW_BYTES)}, which is the limit.")
            if end:
                yield held.take(memoryview(data)[:end])
            held.add(data[end:])
        if held and is_last:
            yield held.take()


def _as_utf8(url: str, encoding: str, size: int, piece: Piece) -> Iterator[bytes]:
    """`size` must divide the length of a piece that is not the last."""
    decoder = None if _is_utf8(encoding) else codecs.getincrementaldecoder(encoding)()
    with formats.open_unpacked(url) as file:
        if piece.start:
            file.seek(piece.start)
        while (piece.stop is None or file.tell() < piece.stop) and (data := file.read(size)):
            yield data if decoder is None else decoder.decode(data).encode()
    if decoder is not None:
        yield decoder.decode(b"", final=True).encode()


def _check_utf8(data: bytes, is_first: bool) -> bytes:
    if not data.isascii():
        data.decode()
    return data.removeprefix(codecs.BOM_UTF8) if is_first else data


def encoding_of_file(url: str, given: str | None) -> str:
    with formats.explain_errors(url):
        return encoding_of(formats.head_of(url), given)


def find_undecodable(error: UnicodeError) -> bytes:
    """The word in which a text is not what it should be."""
    if not isinstance(error, UnicodeDecodeError):
        return b"?"
    before = re.split(rb"[^A-Za-z]", error.object[max(0, error.start - _SHOWN_BYTES) : error.start])[-1]
    return before + re.split(rb"[\0-/:-?]", error.object[error.start : error.start + _SHOWN_BYTES])[0]


def ask_for_encoding(shown: str, encoding: str, word: bytes, decisions: Decisions) -> Exception:
    """No program can tell one encoding from another, but whoever knows the language can, by a word."""
    if encoding != "utf-8":
        return DataError(f"{shown}: it is not valid {encoding.removesuffix('-sig')}, where it has {word!r}.")
    answers = []
    for name in _USUAL_ENCODINGS:
        with suppress(UnicodeError):
            spelt = codecs.getincrementaldecoder(name)().decode(word, final=len(word) < _SHOWN_BYTES)
            answers.append(Answer(f"that is {spelt!r}, in {name}", {"text_encoding": name}))
    answers = answers or [Answer("each byte is a letter", {"text_encoding": "latin-1"})]
    return decisions.stop(f"{shown} is not UTF-8: it has {word!r}. Its encoding has to be named.", *answers)


@dataclass(frozen=True)
class LastRow:
    """A row near the end. One of the wrong width has its whole text as one cell."""

    number: int
    cells: list[str]
    is_bad: bool = False


@dataclass
class Tally:
    """What a reader has met. Any piece but the first numbers its rows from 1.

    Attributes:
        counts: How many rows, or other things, there were of each sort.
        last_number: That of the last row or line that it read.
        taken_over, left_over: The bytes of an unfinished row that it started with, and that it ended with.
    """

    counts: Counter[str] = field(default_factory=Counter)
    last_rows: list[LastRow] = field(default_factory=list)
    last_number: int = 0
    taken_over: int = 0
    left_over: int = 0


@dataclass(frozen=True)
class TextTask:
    """A file or a piece of one. `read` gives its blocks, and fills in the tally. `values` is for `Target.save`."""

    url: str
    target: SpoolTarget
    wanted: WantedColumns
    encoding: str
    read: Callable[["TextTask", Tally], Iterator[NumberedBlock]]
    values: str
    has_lines: bool = True
    piece: Piece = WHOLE


@dataclass(frozen=True)
class TextResult:
    """`has_failed` tells that a piece could not be read by itself. One task for the whole file will tell why."""

    blocks: list[TableBlock] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    undecodable: bytes | None = None
    has_failed: bool = False


def spool_texts(tasks: Sequence[TextTask], context: Context) -> list[TextResult]:
    """The result for each whole file."""
    if not tasks:
        return []
    pieces = list(map(_cut, tasks))
    outcomes = iter(context.map("Reading", _spool, [piece for own in pieces for piece in own]))
    results = [join_results([next(outcomes) for _ in own]) for own in pieces]
    if failed := [index for index, result in enumerate(results) if result.has_failed]:
        for index, result in zip(failed, context.map("Reading", _spool, [tasks[i] for i in failed]), strict=True):
            results[index] = result
    for task, result in zip(tasks, results, strict=True):
        if result.undecodable is not None:
            raise ask_for_encoding(task.target.shown, task.encoding, result.undecodable, context.decisions)
    return results


def _cut(task: TextTask) -> list[TextTask]:
    count = round(storage.size(task.url) / PIECE_BYTES)
    # In the other encodings, a line cannot be found or decoded without the text before it.
    can_be_cut = _is_utf8(task.encoding) or codecs.lookup(task.encoding).name.startswith(_ONE_BYTE_ENCODINGS)
    if count < 2 or not task.has_lines or not can_be_cut or formats.is_packed(task.url):
        return [task]
    starts = [index * PIECE_BYTES for index in range(count)]
    return [
        replace(task, piece=Piece(start, stop), target=task.target.part(f"at{start}"))
        for start, stop in zip(starts, [*starts[1:], None], strict=True)
    ]


def _spool(task: TextTask) -> TextResult:
    tally = Tally()
    try:
        with naming(task.target.shown), formats.explain_damage():
            try:
                return TextResult(task.target.save(task.read(task, tally), task.wanted, task.values), tally)
            except UnicodeError as error:
                return TextResult(undecodable=find_undecodable(error))
    except (BadCut, OSError):  # The workers of a cluster may not see a file that the driver does.
        if task.piece == WHOLE:
            raise
    except DataError:
        if task.piece.is_first:
            raise
    return TextResult(has_failed=True)


def join_results(results: Sequence[TextResult]) -> TextResult:
    """The result for a file from those for its pieces. It has failed unless it is proven to be that of one task."""
    blocks: list[TableBlock] = []
    whole = Tally()
    for result in results:
        tally, shift = result.tally, whole.last_number
        if result.undecodable is not None:
            return result
        if result.has_failed or tally.taken_over != whole.left_over:
            return TextResult(has_failed=True)
        blocks += [replace(block, shift=shift) for block in result.blocks]
        last_rows = whole.last_rows + [replace(row, number=row.number + shift) for row in tally.last_rows]
        whole = Tally(
            whole.counts + tally.counts, last_rows[-LAST_ROWS:], shift + tally.last_number, 0, tally.left_over
        )
    return TextResult(blocks, whole)
