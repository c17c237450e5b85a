"""Whether the first row of a table holds names or data.

Each column compares its first cell with the cells below. A word above numbers speaks for names. A number above
numbers, or a text that is like those below it, speaks for data. The hard case is numbers that are names, such as
years, or the 0, 1, 2 that pandas writes for columns that have none.
"""

import enum
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardwright.converters.tables.sample import (
    GAP,
    NUMBER,
    TEXT,
    TYPED,
    Row,
    column_kind,
    columns_of,
    kind_of,
    suffix_of,
)

_YEARS = range(1800, 2101)
_DIGITS = re.compile(r"\d+")
_SENTENCE = re.compile(r"\S+ \S+ .*[.!]|\w{4,}[.!]|.{80,}", re.DOTALL)
_LONG_SERIES = 6
_SHORT_SERIES = 3
_FEWEST_FOR_CATEGORIES = 6
_FEW_ROWS = 20
_SHORTEST_CODE = 6


class Verdict(enum.Enum):
    """What the first row is, and how sure that is."""

    NAMES = enum.auto()
    PRESUMED_NAMES = enum.auto()  # Text above text, with no sign of either.
    DOUBTFUL_NAMES = enum.auto()
    UNCLEAR = enum.auto()
    DOUBTFUL_DATA = enum.auto()
    DATA = enum.auto()


@dataclass
class _Votes:
    """The indexes of the columns, by what their first cell is."""

    unlike_values: list[int] = field(default_factory=list)
    values: list[int] = field(default_factory=list)
    file_names: list[int] = field(default_factory=list)
    like_texts: list[int] = field(default_factory=list)
    unlike_texts: list[int] = field(default_factory=list)


def judge(first: Sequence[str], body: Sequence[Row]) -> Verdict:
    first = [cell.strip() for cell in first]
    # Files that were joined repeat their header.
    others = [row for row in body if row.cells[0].strip() != first[0] or [cell.strip() for cell in row.cells] != first]
    columns = columns_of(others, len(first))
    if _are_words_above_values(first, columns):
        return Verdict.NAMES
    columns = {index: [cell.strip() for cell in cells] for index, cells in columns.items()}
    votes = _votes(first, columns)
    numbers = {index: first[index] for index in votes.values if kind_of(first[index]) == NUMBER}
    is_series = len(numbers) == len(votes.values) and _is_series(numbers, len(first))
    if votes.unlike_values:
        is_outvoted = len(votes.values) + len(votes.file_names) >= len(votes.unlike_values)
        return Verdict.DOUBTFUL_NAMES if is_outvoted and not _increase(numbers) else Verdict.NAMES
    if votes.file_names or (votes.values and votes.like_texts):
        return Verdict.DATA
    if is_series:
        if _is_unlike_the_rest(first, numbers, columns):
            return Verdict.NAMES
        return Verdict.UNCLEAR if TEXT not in map(kind_of, first) else Verdict.DOUBTFUL_NAMES
    if votes.values:
        follows_a_name = kind_of(first[0]) == TEXT and len(numbers) > 1 and _increase(numbers)
        is_contested = len(votes.unlike_texts) >= len(votes.values)
        return Verdict.DOUBTFUL_DATA if follows_a_name or is_contested else Verdict.DATA
    return _judge_text(first, votes, columns)


def _are_words_above_values(first: Sequence[str], columns: dict[int, list[str]]) -> bool:
    """The usual case, which needs no vote."""
    are_words = all(kind_of(first[index]) == TEXT and not suffix_of(first[index]) for index in columns)
    return are_words and any(column_kind(cells) in TYPED for cells in columns.values())


def _votes(first: Sequence[str], columns: dict[int, list[str]]) -> _Votes:
    votes = _Votes()
    for index, cells in columns.items():
        cell = first[index]
        own, usual = kind_of(cell), column_kind(cells)
        if own == GAP:
            continue
        if usual in TYPED and own != usual:
            votes.unlike_values.append(index)
        elif own in TYPED:
            votes.values.append(index)
        elif usual == TEXT:
            _vote_on_text(index, cell, [cell for cell in cells if cell], votes)
    return votes


def _vote_on_text(index: int, cell: str, cells: Sequence[str], votes: _Votes) -> None:
    def most(alike: int) -> bool:
        return 2 * alike > len(cells)

    suffixes = Counter(map(suffix_of, cells))
    forms = Counter(_DIGITS.sub("0", other) for other in cells if _DIGITS.search(other))
    are_categories = len(cells) >= _FEWEST_FOR_CATEGORIES and 2 * len(set(cells)) <= len(cells)
    # Among many distinct words, the header's may turn up by chance.
    recurs = cell in cells and (are_categories or len(cells) < _FEW_ROWS)
    if suffix_of(cell) and most(suffixes[suffix_of(cell)]):
        votes.file_names.append(index)
    elif most(forms[_DIGITS.sub("0", cell)]) or recurs or most(sum(_are_alike(cell, other) for other in cells)):
        votes.like_texts.append(index)
    elif are_categories or most(len(cells) - suffixes[None]) or most(max(forms.values(), default=0)):
        votes.unlike_texts.append(index)


def _are_alike(cell: str, other: str) -> bool:
    """Whether both are sentences, or codes of one length such as hashes."""
    if cell.endswith((".", "!")):
        return other.endswith((".", "!", "?"))
    return len(cell) == len(other) >= _SHORTEST_CODE and bool(_DIGITS.search(cell) and _DIGITS.search(other))


def _judge_text(first: Sequence[str], votes: _Votes, columns: dict[int, list[str]]) -> Verdict:
    if len(votes.like_texts) == len(columns) > 1:
        return Verdict.DATA
    if votes.like_texts:
        return Verdict.DOUBTFUL_NAMES
    if any(_SENTENCE.fullmatch(cell) for cell in first):
        return Verdict.DOUBTFUL_NAMES
    # A gap above numbers, but for an index at the left or a delimiter at the right, is no way to name a column.
    unnamed = [index for index, cells in columns.items() if kind_of(first[index]) == GAP and column_kind(cells) != GAP]
    if any(index > 0 or first[index] for index in unnamed):
        return Verdict.DOUBTFUL_NAMES
    return Verdict.NAMES if votes.unlike_texts else Verdict.PRESUMED_NAMES


def _values(numbers: dict[int, str]) -> list[float]:
    try:
        return [float(cell.replace(",", ".")) for cell in numbers.values()]
    except ValueError:
        return []


def _increase(numbers: dict[int, str]) -> bool:
    """Whether there are numbers, and they all rise or, if there are many, all fall."""
    values = _values(numbers)
    steps = [after - before for before, after in itertools.pairwise(values)]
    falls = len(values) >= _LONG_SERIES and all(step < 0 for step in steps)
    return bool(values) and (falls or all(step > 0 for step in steps))


def _are_years(cells: Sequence[str]) -> bool:
    return all(cell.isdecimal() and len(cell) == 4 and int(cell) in _YEARS for cell in cells)


def _count_columns(numbers: dict[int, str], start: int) -> bool:
    """Whether they are `start`, `start` + 1 and so on."""
    left = min(numbers)
    return all(cell == str(index - left + start) for index, cell in numbers.items())


def _is_series(numbers: dict[int, str], width: int) -> bool:
    """Whether numbers could name columns: years, counts, or steps along an axis such as wavelengths."""
    cells = list(numbers.values())
    if len(cells) == 1:
        return width - 1 in numbers and (cells == ["0"] or _are_years(cells))
    if not _increase(numbers):
        return False
    if _are_years(cells) or _count_columns(numbers, 0) or _count_columns(numbers, 1):
        return True
    follow_a_name = 0 not in numbers and len(cells) >= _SHORT_SERIES and all(map(str.isdecimal, cells))
    return follow_a_name or len(cells) >= _LONG_SERIES


def _is_unlike_the_rest(first: Sequence[str], numbers: dict[int, str], columns: dict[int, list[str]]) -> bool:
    """Whether a series cannot be a row like those below it."""
    below = [columns[index] for index in numbers]
    if not below[0]:
        return False
    has_index = not first[0] and all(cell and "." not in cell for cell in columns[0])
    if has_index and min(numbers) == 1 and _count_columns(numbers, 0):
        return True
    if len(numbers) > 1 and _are_years(list(numbers.values())):
        return not any(all(_are_years([cell]) for cell in cells) for cells in below)
    if len(numbers) < _SHORT_SERIES or not (_count_columns(numbers, 0) or kind_of(first[0]) == TEXT):
        return False
    if not all(map(str.isdecimal, numbers.values())):
        return False
    return any(not any(cell.lstrip("-").isdecimal() for cell in cells) and any(cells) for cells in below)
