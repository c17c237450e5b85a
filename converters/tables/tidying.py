"""Bring delimited text into the form that Arrow reads right: one delimiter character, and sound double quotes.

Most text is in that form already, which a quick look at its quotes shows. Otherwise the rows that are not are split
here and written again. A comment or a misquoted line becomes a marker, which has a cell too many, so that Arrow reports
it with its row's number. Every row stays one row.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from shardwright.converters.tables.syntax import (
    BACKSLASH,
    DOUBLE,
    LINE,
    NO_DELIMITER,
    UNQUOTED,
    WHITESPACE,
    SplitRow,
    Syntax,
    splitter,
)

COMMENT_MARKER, MISQUOTED_MARKER = "\x02comment", "\x02misquoted"
_STAND_IN = "\x03"  # For a delimiter that is not one character.
_ROWS_A_MATCH = 256  # The regular expression keeps some state for each.
_QUOTE = ord('"')


@dataclass
class Tidied:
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

    def tidy(self, data: bytes, *, is_last: bool) -> Tidied:
        """`data` starts where a row does, and ends where a line does."""
        if not self._has_comment(data):
            if not any(character.encode() in data for character in self._special):
                return Tidied(data if self.delimiter != _STAND_IN else self._with_stand_in(data.decode()).encode())
            end = self._end_of_sound_quotes(data) if self._is_standard else 0
            if end == len(data) or (end and not is_last):
                return Tidied(data[:end], data[end:])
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

    def _row_by_row(self, text: str, is_last: bool) -> Tidied:
        tidied = Tidied(b"")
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
                row = splitter(self._syntax).row(text, start)
                may_go_on = row.is_unclosed or (row.end == len(text) and text.endswith(("\\\n", "\\\r")))
                if may_go_on and not is_last:
                    break
                if row.is_misquoted:
                    tidied.misquoted.append(line[1])
                    tidied.is_unclosed |= row.is_unclosed
                parts.append(self._written(row))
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

    def _written(self, row: SplitRow) -> str:
        if row.is_misquoted:
            return MISQUOTED_MARKER + self._extra_cells
        cells = [
            '"' + cell.replace('"', '""') + '"' if cell or index in row.quoted else ""
            for index, cell in enumerate(row.cells)
        ]
        return self.delimiter.join(cells) + "\n"
