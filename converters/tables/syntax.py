"""How delimited text is cut into rows and cells.

Arrow parses the bulk of a file, but it cannot tell which cells were quoted, and it reads a misplaced quote without
complaint. The splitter here can, so it reads the sample that decisions are made from, and the rows of a file that
Arrow would get wrong. No pattern here can match a text in two ways, so none takes more than linear time.

Most text is in the form that Arrow reads right: one delimiter character, and sound double quotes. A quick look at its
quotes shows that. Otherwise the `Tidier` splits the rows that are not, and writes them again. A comment or a misquoted
line becomes a marker, which has a cell too many, so that Arrow reports it with its row's number. Every row stays one.
"""

import functools
import re
from dataclasses import dataclass, field

import numpy as np

WHITESPACE, NO_DELIMITER = "whitespace", "none"
NAMED_DELIMITERS = (WHITESPACE, NO_DELIMITER, "::")
DOUBLE, SINGLE, BACKSLASH, UNQUOTED = "double", "single", "backslash", "none"
LINE = re.compile(r"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")
_BLANKS = re.compile(r"[ \t]+")
COMMENT_MARKER, MISQUOTED_MARKER = "\x02comment", "\x02misquoted"
_STAND_IN = "\x03"  # For a delimiter that is not one character.
_ROWS_A_MATCH = 256  # The regular expression keeps some state for each.
_QUOTE = ord('"')


@dataclass(frozen=True)
class Syntax:
    """A delimiter, which is a character or one of NAMED_DELIMITERS, and a quoting.

    Attributes:
        has_spaced_quotes: Whether spaces may stand between a delimiter and an opening quote.
    """

    delimiter: str
    quoting: str = DOUBLE
    has_spaced_quotes: bool = False

    @property
    def quote(self) -> str:
        return "'" if self.quoting == SINGLE else '"'

    @property
    def shown_delimiter(self) -> str:
        return " " if self.delimiter in (WHITESPACE, NO_DELIMITER) else self.delimiter


@dataclass(frozen=True)
class SplitRow:
    """One row. If its quotes make no sense, it is its first line alone, split as if they were plain text.

    Attributes:
        end: Where the next row starts.
        quoted: The indexes of the cells that were in quotes.
        is_misquoted: Whether text follows a closing quote, or a quote is never closed.
    """

    cells: list[str]
    end: int
    quoted: frozenset[int] = frozenset()
    is_misquoted: bool = False
    is_unclosed: bool = False


class RowSplitter:
    """Splits rows by one syntax."""

    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        opening = syntax.quote
        if syntax.has_spaced_quotes:
            opening = " *+" + opening
        quoted = f"{opening}(?P<quoted>{_inside_quotes(syntax)}){syntax.quote}(?!{syntax.quote})"
        self._closed = re.compile(quoted, re.DOTALL)
        padding = "" if syntax.delimiter in (" ", WHITESPACE) else " *+"
        bare = f"(?!{opening})(?P<bare>{_bare_cell(syntax)})"
        self._cell = re.compile(f"(?:{quoted}{padding}|{bare}){_cell_end(syntax.delimiter)}", re.DOTALL)
        escapable = " \t" if syntax.delimiter == WHITESPACE else syntax.delimiter[0]
        if syntax.delimiter == NO_DELIMITER:
            escapable = ","
        self._escape = re.compile(rf'\\([\\"\r\n{re.escape(escapable)}])|"(")')

    def row(self, text: str, start: int) -> SplitRow:
        line = LINE.match(text, start)
        assert line is not None
        if not self._needs_care(line[1]):
            return SplitRow(self._plain_cells(line[1]), line.end())
        position = start
        if self._syntax.delimiter == WHITESPACE:
            position += len(line[1]) - len(line[1].lstrip(" \t"))
        cells: list[str] = []
        quoted = set()
        while match := self._cell.match(text, position):
            if match["quoted"] is None:
                cells.append(self._bare_value(match["bare"]))
            else:
                quoted.add(len(cells))
                cells.append(self._quoted_value(match["quoted"]))
            position = match.end()
            if match["delimiter"] is None:
                return SplitRow(cells, position, frozenset(quoted))
        is_unclosed = self._closed.match(text, position) is None
        return SplitRow(self._plain_cells(line[1]), line.end(), is_misquoted=True, is_unclosed=is_unclosed)

    def _needs_care(self, line: str) -> bool:
        if self._syntax.quoting == UNQUOTED:
            return False
        return self._syntax.quote in line or (self._syntax.quoting == BACKSLASH and "\\" in line)

    def _plain_cells(self, line: str) -> list[str]:
        if self._syntax.delimiter == WHITESPACE:
            return _BLANKS.split(line.strip(" \t"))
        if self._syntax.delimiter == NO_DELIMITER:
            return [line]
        return line.split(self._syntax.delimiter)

    def _bare_value(self, cell: str) -> str:
        if self._syntax.quoting != BACKSLASH:
            return cell
        return self._escape.sub(lambda match: match[1] or match[0], cell)

    def _quoted_value(self, cell: str) -> str:
        if self._syntax.quoting == BACKSLASH:
            return self._escape.sub(lambda match: match[1] or match[2], cell)
        return cell.replace(2 * self._syntax.quote, self._syntax.quote)


@functools.cache
def make_splitter(syntax: Syntax) -> RowSplitter:
    return RowSplitter(syntax)


def _inside_quotes(syntax: Syntax) -> str:
    if syntax.quoting == BACKSLASH:
        return r'[^"\\]*+(?:(?:\\.|"")[^"\\]*+)*'
    quote = syntax.quote
    return f"[^{quote}]*+(?:{quote}{quote}[^{quote}]*+)*"


def _bare_cell(syntax: Syntax) -> str:
    if syntax.delimiter == "::":
        return r"[^:\r\n]*+(?::(?!:)[^:\r\n]*+)*"
    stops = {WHITESPACE: r" \t", NO_DELIMITER: ""}.get(syntax.delimiter, re.escape(syntax.delimiter))
    if syntax.quoting == BACKSLASH:
        plain = rf"[^{stops}\\\r\n]*+"
        return rf"{plain}(?:\\(?:.|\Z){plain})*"
    return rf"[^{stops}\r\n]*+"


def _cell_end(delimiter: str) -> str:
    line_end = r"(?:\r\n|\n|\r|\Z)"
    if delimiter == WHITESPACE:
        return rf"(?:[ \t]*+{line_end}|(?P<delimiter>[ \t]++))"
    never = "(?!)"
    return f"(?:{line_end}|(?P<delimiter>{never if delimiter == NO_DELIMITER else re.escape(delimiter)}))"


@dataclass
class TidyText:
    """Whole rows for Arrow, and the start of a row that goes on in the text to come.

    Attributes:
        misquoted: The line behind each marker of a misquoted row.
        is_unclosed: Whether one of those opens a quote that the file never closes.
    """

    data: bytes
    rest: bytes = b""
    misquoted: list[str] = field(default_factory=list)
    is_unclosed: bool = False


class Tidier:
    """Tidies the text of one file, a stretch at a time."""

    def __init__(self, syntax: Syntax, comment: str | None, width: int) -> None:
        self._syntax, self._comment = syntax, comment
        self.delimiter = syntax.delimiter if len(syntax.delimiter) == 1 else _STAND_IN
        self._extra_cells = self.delimiter * width + "\n"
        self._is_standard = syntax.quoting == DOUBLE and not syntax.has_spaced_quotes and self.delimiter != _STAND_IN
        self._sound_rows = re.compile(f"(?:{self._sound_row()}){{0,{_ROWS_A_MATCH}}}")
        self._may_touch_quote = f'{self.delimiter}"\r\n'.encode()

    def _sound_row(self) -> str:
        """The pattern of a row that needs no splitting here."""
        no_comment = f"(?!{re.escape(self._comment)})" if self._comment else ""
        line_end = r"(?:\r\n|\n|\r)"
        if not self._is_standard:
            return rf"{no_comment}[^\r\n{re.escape(self._special)}]*+{line_end}"
        delimiter = re.escape(self.delimiter)
        padding = "" if self.delimiter == " " else " *+"
        cell = rf'(?:"[^"]*+(?:""[^"]*+)*"{padding}|(?!")[^{delimiter}\r\n]*+)'
        return rf'{no_comment}(?:[^"\r\n]*+{line_end}|{cell}(?:{delimiter}{cell})*{line_end})'

    @property
    def _special(self) -> str:
        """The characters that do not stand for themselves, to this syntax or to Arrow."""
        if self._syntax.quoting == UNQUOTED:
            return ""
        return '"\\' if self._syntax.quoting == BACKSLASH else '"' + self._syntax.quote

    def tidy(self, data: bytes, *, is_last: bool) -> TidyText:
        """`data` starts where a row does, and ends where a line does."""
        if not self._has_comment(data):
            if not any(character.encode() in data for character in self._special):
                return TidyText(data if self.delimiter != _STAND_IN else self._with_stand_in(data.decode()).encode())
            end = self._end_of_sound_quotes(data) if self._is_standard else 0
            if end == len(data) or (end and not is_last):
                return TidyText(data[:end], data[end:])
        return self._row_by_row(data.decode(), is_last)

    def _has_comment(self, data: bytes) -> bool:
        if self._comment is None or self._comment[0].encode() not in data:
            return False
        mark = self._comment.encode()
        return data.startswith(mark) or b"\n" + mark in data or b"\r" + mark in data

    def _end_of_sound_quotes(self, data: bytes) -> int:
        """Where the last whole row ends, if quotes open and close in turn, each at a cell's edge. Otherwise 0."""
        octets = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(octets == _QUOTE)
        # The index -1, before a quote at the very start, finds the line end that the data ends with.
        before, after = octets.take(quotes[::2] - 1), octets.take(quotes[1::2] + 1)
        if (before.tobytes() + after.tobytes()).translate(None, self._may_touch_quote):
            return 0
        if len(quotes) % 2 == 0:
            return len(data)
        line_ends = np.flatnonzero(octets == ord("\n"))
        row_ends = line_ends[np.searchsorted(quotes, line_ends) % 2 == 0]
        return int(row_ends[-1]) + 1 if len(row_ends) else 0

    def _row_by_row(self, text: str, is_last: bool) -> TidyText:
        tidied = TidyText(b"")
        parts = []
        start = 0
        while start < len(text):
            sound, line = self._sound_rows.match(text, start), LINE.match(text, start)
            assert sound is not None and line is not None
            if sound[0]:
                parts.append(self._with_stand_in(sound[0]))
                start = sound.end()
            elif self._comment and line[1].startswith(self._comment):
                parts.append(COMMENT_MARKER + self._extra_cells)
                start = line.end()
            else:
                row = make_splitter(self._syntax).row(text, start)
                may_go_on = row.is_unclosed or (row.end == len(text) and text.endswith(("\\\n", "\\\r")))
                if may_go_on and not is_last:
                    break
                if row.is_misquoted:
                    tidied.misquoted.append(line[1])
                    tidied.is_unclosed |= row.is_unclosed
                parts.append(self._write_row(row))
                start = row.end
        tidied.data, tidied.rest = "".join(parts).encode(), text[start:].encode()
        return tidied

    def _with_stand_in(self, text: str) -> str:
        if self._syntax.delimiter == WHITESPACE:
            text = text.replace("\t", " ")
            while "  " in text:
                text = text.replace("  ", " ")
            text = text.replace("\r \n", "\r\r\n")  # Trimmed, a blank line would join the line end before it.
            for line_end in "\n\r":
                text = text.replace(f" {line_end}", line_end).replace(f"{line_end} ", line_end)
            return text.removeprefix(" ").replace(" ", _STAND_IN)
        if self._syntax.delimiter == NO_DELIMITER:
            return text
        return text.replace(self._syntax.delimiter, self.delimiter)

    def _write_row(self, row: SplitRow) -> str:
        if row.is_misquoted:
            return MISQUOTED_MARKER + self._extra_cells
        cells = [
            '"' + cell.replace('"', '""') + '"' if cell or index in row.quoted else ""
            for index, cell in enumerate(row.cells)
        ]
        return self.delimiter.join(cells) + "\n"
