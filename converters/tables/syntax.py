"""How delimited text is cut into rows and cells.

Arrow parses the bulk of a file, but it cannot tell which cells were quoted, and it reads a misplaced quote without
complaint. The splitter here can, so it reads the sample that decisions are made from, and the rows of a file that
Arrow would get wrong. No pattern here can match a text in two ways, so none takes more than linear time.
"""

import functools
import re
from dataclasses import dataclass

WHITESPACE, NO_DELIMITER = "whitespace", "none"
NAMED_DELIMITERS = (WHITESPACE, NO_DELIMITER, "::")
DOUBLE, SINGLE, BACKSLASH, UNQUOTED = "double", "single", "backslash", "none"
QUOTINGS = (DOUBLE, SINGLE, BACKSLASH, UNQUOTED)
LINE = re.compile(r"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")
_BLANKS = re.compile(r"[ \t]+")


@dataclass(frozen=True)
class Syntax:
    """A delimiter, which is a character or one of NAMED_DELIMITERS, and one of QUOTINGS.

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


class Splitter:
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
def splitter(syntax: Syntax) -> Splitter:
    return Splitter(syntax)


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
