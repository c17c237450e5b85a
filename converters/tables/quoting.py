"""What the quotes of a text table mean.

Double quotes, as in RFC 4180, are the usual reading. Another is taken only where that one leaves rows broken and the
other does not. Where both read every row, the usual one stays, and what hints at the other becomes a doubt.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from shardwright.converters.tables.doubts import Doubt, excerpt
from shardwright.converters.tables.sample import TEXT, Row, Sample, kind_of, usual_width
from shardwright.converters.tables.syntax import BACKSLASH, DOUBLE, SINGLE, UNQUOTED, Syntax
from shardwright.errors import option

NOTES = {
    UNQUOTED: "Read quotes as plain text, since they do not enclose whole cells.",
    BACKSLASH: "Read a backslash as an escape before a quote, a delimiter or another backslash.",
    SINGLE: "Read single quotes as enclosing cells.",
}
_NEEDS_QUOTES = re.compile(r'[,;|\t"\r\n]')
_NEEDLESS_IN_TSV = re.compile(rb'"(?<![^\t\r\n]")([^ ,;|\t"\r\n][^,;|\t"\r\n]*+)"[\t\r\n]')
_FEWEST_QUOTED = 3


def likeliest(sample: Sample, delimiter: str, given: str | None) -> Syntax:
    """The syntax with this delimiter that breaks the fewest rows of the sample."""
    best = Syntax(delimiter, given or DOUBLE)
    if delimiter in (",", ";", "|") and given != UNQUOTED and f"{delimiter} {best.quote}" in sample.text:
        spaced = replace(best, has_spaced_quotes=True)
        if _broken(sample, spaced) <= _broken(sample, best):
            best = spaced
    if given is not None:
        return best
    for other, sign in ((BACKSLASH, "\\"), (SINGLE, "'")):
        if _broken(sample, best) and sign in sample.text:
            candidate = replace(best, quoting=other)
            if 2 * _broken(sample, candidate) < _broken(sample, best):
                best = candidate
    # Programs that write tabs often know nothing of quotes.
    if delimiter == "\t" and best.quoting == DOUBLE and _broken(sample, best) and may_be_unquoted(sample, best):
        plain = Syntax(delimiter, UNQUOTED)
        if _broken(sample, plain) < _broken(sample, best):
            return plain
    return best


def _broken(sample: Sample, syntax: Syntax) -> int:
    rows = sample.rows(syntax)
    width = usual_width(rows)
    if rows and rows[0].width == 1 and 2 * sum(row.width == 1 for row in rows) >= len(rows):
        width = 1
    return sum(row.is_misquoted or row.width != width for row in rows)


def may_be_unquoted(sample: Sample, syntax: Syntax) -> bool:
    """Whether nothing in the sample shows that its writer put cells in quotes."""
    rows = sample.rows(syntax)
    if syntax.quoting != DOUBLE or syntax.has_spaced_quotes:
        return False
    if not any(row.quoted for row in rows):
        return True
    sound = [row for row in rows if not row.is_misquoted]
    if len(sound[0].quoted) == sound[0].width > 1:
        return False
    if _broken(sample, Syntax(syntax.delimiter, UNQUOTED)) > _broken(sample, syntax):
        return False
    if len(sound) >= _FEWEST_QUOTED and frozenset.intersection(*(row.quoted for row in sound[1:])):
        return False
    doubled = sum(any('"' in row.cells[index] for index in row.quoted) for row in sound)
    return doubled <= len(rows) - len(sound)


def doubts(sample: Sample, syntax: Syntax, header: Row | None, body: Sequence[Row]) -> list[Doubt]:
    """Where the usual reading breaks no row of `body`, and yet another one may be meant."""
    if syntax.quoting != DOUBLE or any(row.is_misquoted for row in body):
        return []
    bare = [cell for row in body for index, cell in enumerate(row.cells) if index not in row.quoted]
    if any(row.quoted for row in body):
        may_be_plain = syntax.delimiter == "\t" or any('"' in cell for cell in bare)
        needless = _needlessly_quoted(body) if may_be_plain else None
        if needless and may_be_unquoted(sample, syntax):
            return [needless_doubt(needless)]
        return []
    with_quotes = [cell for cell in bare if '"' in cell]
    if with_quotes and all(cell.count('"') == cell.count('\\"') for cell in with_quotes):
        return [_doubt(f"Kept the backslash before each quote, as in {excerpt(with_quotes[0])}.", BACKSLASH)]
    if "'" not in sample.text:
        return []
    texts = [cell for cell in bare if kind_of(cell) == TEXT]
    columns = zip(*(row.cells for row in body), strict=False)
    for cells in (texts, header.cells if header else (), *columns):
        if cells and all(len(cell) > 1 and cell[0] == cell[-1] == "'" for cell in cells):
            return [_doubt(f"Kept the single quotes around cells such as {cells[0][:40]}.", SINGLE)]
    return []


def _needlessly_quoted(body: Sequence[Row]) -> str | None:
    """A cell that has quotes and needs none, in a column whose other text has none. No CSV writer does that."""
    for index in sorted(frozenset().union(*(row.quoted for row in body))):
        rows = [row for row in body if index < row.width]
        if any(index not in row.quoted and kind_of(row.cells[index]) == TEXT for row in rows):
            for cell in (row.cells[index] for row in rows if index in row.quoted):
                if cell and cell == cell.strip() and not _NEEDS_QUOTES.search(cell):
                    return cell
    return None


def needless_in_tsv(data: bytes) -> str:
    """The first cell that has quotes and needs none, if there is one."""
    match = _NEEDLESS_IN_TSV.search(data)
    return match[1].decode() if match else ""


def needless_doubt(cell: str) -> Doubt:
    return _doubt(f"Took the quotes off {excerpt(cell)}, though other text has none.", UNQUOTED)


def _doubt(assumed: str, other: str) -> Doubt:
    return Doubt(assumed, advice(other), is_about_quotes=True)


def advice(other: str) -> str:
    meaning = {UNQUOTED: "quotes are plain text", BACKSLASH: "it is an escape", SINGLE: "they enclose cells"}[other]
    return f"Pass {option('quoting', other)} if {meaning}, or {option('quoting', DOUBLE)} if this is right."
