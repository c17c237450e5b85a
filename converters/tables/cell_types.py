"""The type of a column of text cells.

Tasks `observe` how many cells of each block each *style* reads: a decimal mark, a format of times, or true and false.
Observations merge, and `CellTypes` takes the style that reads the most. The cells that it does not read are *odd*.

Up to 10 odd cells, if they are at most 5% of the column, are bad records. With over 20%, the column is text, and so is
one of codes such as C5363. In between, the user is asked. A quoted "" is an empty text, unless the file quotes all.
"""

import functools
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from shardwright.blocks.checks import prints_back
from shardwright.blocks.columns import Column, binary_parts
from shardwright.converters.source import Context
from shardwright.converters.tables import cells as parse
from shardwright.converters.tables.cells import BOOL, CURRENCIES, ISO, CellReading, Notation, among, excerpt, matches
from shardwright.errors import counted, listing
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

MARKS = (".", ",")
_HEAD = 32  # A look at the first cells rules most readings out.
_EXAMPLE_LETTERS, _MOST_CASTS = 60, 10
_HUGE_BYTES = 128 << 20
_FLOAT32_INTEGERS, _FLOAT64_INTEGERS = 1 << 24, 1 << 53
# So few odd cells are mistakes. With a share over the last, the column is text. In between, the user is asked.
_MOST_MISTAKES, _MISTAKES_SHARE, _TEXT_SHARE = 10, 0.05, 0.2
_FIRST_UNCLEAR_YEAR = 2035  # Two digits that would give a later year may well mean a past one.
_NUMBER_START = rf"^[-+−(]?([{CURRENCIES}] *)?[-−(]?([\d.,]|(?i:inf))"
_UNIT = re.compile(
    rf"[-+−(]?([{CURRENCIES}]) *[-−(]?[\d.,].*"
    rf"|.*\d(?:\s?([%{CURRENCIES}]|°[CF]|[km]g|[kcm]m|m[sl]|min|Hz|kWh|[MG]B|USD|EUR|GBP)|\s([gmshlVW]))\)?"
)
_CODE = re.compile(r"[A-Z]+[-/ ]?\d{4,}[A-Z]*|\d{4,}(-\d+|[A-Z]+)")
_CODES_NAME = re.compile(r"(^|[\W_])(?i:id|code|no|nr|number|key|sku|zip)\.?$|[a-z](I[dD]|Code|No|Nr|Number|Key)$")
_TIME_START = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]\d|[A-Za-z]{3,9} \d\d?, \d)"
_ZONE = r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ADDRESS = rf"^{_OCTET}(\.{_OCTET}){{3}}$"
_TELEPHONE = r"^\+\d{7,}$"
_THREE_DIGIT_ITEMS = r"^([1-9]\d\d([, ][1-9]\d\d)+|\d{1,3})$"
_SURE_DECIMAL = re.compile(r"-?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))([eE].*)?")  # Its point cannot mark thousands.
_NO_LIST = rf"^[-+−]|,0\d|\d[. ]\d{{3}},|[eE%{CURRENCIES}]"  # Signs that a comma is a decimal mark, and parts no items.


@dataclass
class CellObservation:
    """What some cells of a column looked like.

    Attributes:
        filled: How many are no gap and no NaN.
        markers: The gaps among them that the user is told of.
        read, fits, odd_examples: By style, how many it reads, the narrowest dtype for those, and one of the others.
        signs: How many cells, or whether any, show each of the things that `CellTypes` asks about.
        units: What stands beside the numbers.
    """

    gaps: int = 0
    nans: int = 0
    filled: int = 0
    example: str = ""
    markers: set[str] = field(default_factory=set)
    read: Counter[str] = field(default_factory=Counter)
    fits: dict[str, str] = field(default_factory=dict)
    odd_examples: dict[str, str] = field(default_factory=dict)
    signs: Counter[str] = field(default_factory=Counter)
    units: set[str] = field(default_factory=set)

    def add(self, style: str, dtype: str, cells: pa.Array, wrong: Array | None = None) -> None:
        self.fits[style], self.read[style] = dtype, len(cells)
        if wrong is not None and wrong.any():
            self.read[style] -= int(wrong.sum())
            self.odd_examples[style] = cells[int(wrong.argmax())].as_py()[:_EXAMPLE_LETTERS]


def fits_float32(values: Array) -> bool:
    return bool(prints_back(values[:_HEAD]).all() and prints_back(values).all())


def observe(column: Column, notation: Notation) -> tuple[CellObservation, Column | None]:
    """What some cells could be, and their numbers if those are all that any reading as numbers needs."""
    found = CellObservation()
    if column.values.nbytes > _HUGE_BYTES:  # Some cell is far too long for a value, and an error would quote it whole.
        return CellObservation(filled=len(column.values), signs=Counter(codes=1)), None
    cells, numbers = parse.as_numbers(column)
    cells, values = _drop_gaps(cells, None if numbers is None else numbers.values, found)
    if not len(cells):
        return found, None
    _add_styles(found, cells, values, notation)
    if values is None or "." not in found.fits:
        return found, None
    if values.dtype.kind == "f":
        are_enough = found.fits["."] in dtypes.FLOATS and notation.decimal != ","
    else:
        are_enough = not _has_minus_zero(cells, values)
    return found, numbers if are_enough else None


def _drop_gaps(cells: pa.Array, values: Array | None, found: CellObservation) -> tuple[pa.Array, Array | None]:
    """The cells that are no gap and no NaN, and their plain numbers. `values` are those of all but the gaps."""
    if values is not None and len(values) == len(cells) and not np.isnan(values).any():
        return cells, values
    is_missing = among(cells, parse.GAPS + parse.NANS)
    if is_missing.any():
        missing, cells = cells.filter(is_missing), cells.filter(~is_missing)
        found.nans = int(among(missing, parse.NANS).sum())
        found.gaps, found.markers = len(missing) - found.nans, set(missing.unique().to_pylist()) & set(parse.MARKERS)
    if values is None or _may_have_plus(cells):
        return cells, None
    values = values[~np.isnan(values)]
    return cells, values if len(values) == len(cells) else None


def _has_minus_zero(cells: pa.Array, integers: Array) -> bool:
    """As a float, it keeps its sign."""
    _, offsets = binary_parts(cells)
    zeros = np.flatnonzero(integers == 0)
    return bool((offsets[zeros + 1] - offsets[zeros] > 1).any())


def _may_have_plus(cells: pa.Array) -> bool:
    data, offsets = binary_parts(cells)
    return bool(len(data)) and ord("+") in data.take(offsets[:-1], mode="clip")


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(matches(cells[:_HEAD], pattern).all() and matches(cells, pattern).all())


def _most(are_so: Array) -> bool:
    return bool(2 * are_so.sum() >= len(are_so))


def _add_styles(found: CellObservation, cells: pa.Array, values: Array | None, notation: Notation) -> None:
    """`values` are the numbers, if all cells are plain ones."""
    found.filled, found.example = len(cells), cells[0].as_py()[:_EXAMPLE_LETTERS]
    head, given = cells[:_HEAD], notation.date_format
    if given is not None and not parse.read_times(head, given)[1].any():
        _add_times(found, cells, [given])
    elif values is not None and values.dtype.kind == "i":
        if _add_integers(found, ".", cells, values):
            found.add(",", "int64", cells)
    elif values is not None and any(map(_SURE_DECIMAL.fullmatch, head.to_pylist())) and not _may_have_plus(cells):
        # The usual column of floats, which needs none of the patterns that Arrow takes long to compile.
        _add_floats(found, ".", cells, values)
    elif _most(matches(head, _TIME_START)) and _add_times(found, cells, [given or ISO, ISO, *parse.TIME_FORMATS]):
        return
    elif _most(matches(head, _NUMBER_START)):
        _add_numbers(found, cells, values, notation)
    elif _most(matches(head, "^(?i:true|false)$")):
        found.add(BOOL, "bool", cells, ~matches(cells, "^(?i:true|false)$"))


def _add_numbers(found: CellObservation, cells: pa.Array, floats: Array | None, notation: Notation) -> None:
    are_telephones = _may_have_plus(cells) and matches(cells, _TELEPHONE).any()
    if are_telephones or (notation.decimal is None and _all_match(cells, _ADDRESS)):
        found.signs["codes"] += 1
        return
    head = cells[:_HEAD]
    beside = (_UNIT.fullmatch(cell[:_EXAMPLE_LETTERS]) for cell in head.to_pylist())
    unit, count = Counter("".join(match.groups("")) if match else "" for match in beside).most_common(1)[0]
    unit = unit if 2 * count > len(head) else ""
    for mark in MARKS:
        if not _most(~parse.read_numbers(head, mark, unit, integer=False)[1]):
            continue
        is_plain = floats is not None and mark == "." and not _may_have_plus(cells)
        plain = cells if is_plain else parse.as_plain(cells, mark, unit)
        values, wrong = parse.read_numbers(plain, ".", integer=False)
        plain, values = plain.filter(~wrong), values[~wrong]
        if _all_match(plain, parse.INTEGER):
            values, beyond = parse.read_numbers(plain, ".", integer=True)
            found.signs["codes"] += int(beyond.any())
        if (_add_floats if values.dtype.kind == "f" else _add_integers)(found, mark, plain, values):
            found.add(mark, found.fits[mark], cells, wrong)
    if found.fits:
        found.units = {unit} - {""}
        if _all_match(cells, r"^\("):
            found.signs["bracketed"] = len(cells)
        if _all_match(cells, _THREE_DIGIT_ITEMS) and matches(cells, "[, ]").any():
            found.signs["listed"] = len(cells)
        if found.read[","] > found.read["."]:
            found.signs["decimal comma"] = int(matches(cells, _NO_LIST).any())


def _add_integers(found: CellObservation, mark: str, plain: pa.Array, values: Array) -> bool:
    if parse.has_leading_zero(plain).any():
        found.signs["codes"] += 1
        return False
    low, high = int(values.min()), int(values.max())
    largest = max(-low, high)
    found.signs["negative"] += low < 0
    found.signs["beyond float64"] += largest > _FLOAT64_INTEGERS
    found.signs["beyond float32"] += largest > _FLOAT32_INTEGERS and not fits_float32(values.astype(np.float64))
    found.add(mark, values.dtype.name, plain)
    return True


def _add_floats(found: CellObservation, mark: str, plain: pa.Array, values: Array) -> bool:
    is_large = np.abs(values) >= _FLOAT64_INTEGERS
    are_rounded = is_large.any() and any(map(_is_rounded, plain.filter(is_large).to_pylist()))
    if are_rounded or parse.has_leading_zero(plain).any():
        found.signs["codes"] += 1
        return False
    found.add(mark, "float32" if fits_float32(values) else "float64", plain)
    return True


def _is_rounded(text: str) -> bool:
    """Whether a float64 would change a long integer, or overflow."""
    if np.isinf(float(text)):
        return "inf" not in text.lower()
    return text.lstrip("-").isdigit() and int(float(text)) != int(text)


def _add_times(found: CellObservation, cells: pa.Array, styles: Sequence[str]) -> bool:
    ends = cells.take([0, len(cells) - 1])
    for style in dict.fromkeys(styles):
        if parse.read_times(ends, style)[1].all():
            continue
        values, wrong = parse.read_times(cells, style)
        found.add(style, values.dtype.name, cells, wrong)
        if "%y" in style:
            found.signs["unclear year"] += int((values >= np.datetime64(str(_FIRST_UNCLEAR_YEAR))).any())
        if (style == ISO or "%z" in style) and values.dtype != "datetime64[D]":
            zoned = cells.filter(matches(cells, _ZONE) & ~wrong)
            found.signs["zoned"] = len(zoned)
            found.signs["shifted"] = int(not matches(zoned, r"(Z|UTC|\+00(:?00)?)$").all())
        if style == ISO and not wrong.any():
            break
    return bool(found.fits)


def merge_cell_observations(parts: Sequence[CellObservation]) -> CellObservation:
    whole = CellObservation()
    for part in parts:
        whole.gaps += part.gaps
        whole.nans += part.nans
        whole.filled += part.filled
        whole.example = whole.example or part.example
        whole.markers |= part.markers
        whole.units |= part.units
        whole.read.update(part.read)
        whole.signs.update(part.signs)
    for style in whole.read:
        examples = (part.odd_examples.get(style) if style in part.fits else part.example for part in parts)
        whole.odd_examples[style] = next(filter(None, examples), "")
        dtype = _common_dtype({part.fits[style] for part in parts if style in part.fits}, whole.signs)
        are_no_numbers = whole.signs["codes"] or len(whole.units) > 1 or whole.signs["bracketed"] == whole.filled
        if dtype is not None and not (style in MARKS and are_no_numbers):
            whole.fits[style] = dtype
    return whole


def _common_dtype(found: set[str], signs: Counter[str]) -> str | None:
    if found.isdisjoint(dtypes.FLOATS):
        return None if "uint64" in found and signs["negative"] else functools.reduce(dtypes.promote, found)
    if signs["beyond float64"]:
        return None
    return "float64" if signs["beyond float32"] or "float64" in found else "float32"


def _best_styles(column: CellObservation, unless: str | None = None) -> list[str]:
    """Those that read the most cells, if that is enough for the column to be no text."""
    read = {style: column.read[style] for style in column.fits if style != unless}
    most = max(read.values(), default=0)
    return [style for style in read if read[style] == most >= (1 - _TEXT_SHARE) * column.filled]


def _is_day_first(style: str) -> bool | None:
    """None for a style in which day and month cannot be mixed up."""
    return style.startswith("%d") if style.startswith(("%d", "%m")) and "%m" in style else None


def _as_text(names: Sequence[str], meaning: str) -> Answer:
    return Answer(meaning, {"cast": dict.fromkeys(names, "text")})


class CellTypes:
    """Settles `readings`, which lacks the columns that stay text. `delimiter` is that of the file, if it has one."""

    def __init__(
        self, columns: Mapping[str, CellObservation], notation: Notation, context: Context, delimiter: str
    ) -> None:
        self._columns, self._notation, self._delimiter = columns, notation, delimiter
        self._context, self._decisions = context, context.decisions
        # One file has one way to write numbers and dates, so a column that leaves no doubt speaks for the others.
        sure = {styles[0] for styles in map(_best_styles, columns.values()) if len(styles) == 1}
        self._mark = notation.decimal or self._agreed_mark(sure)
        orders = {_is_day_first(style) for style in ([notation.date_format] if notation.date_format else sure)} - {None}
        self._is_day_first = orders.pop() if len(orders) == 1 else None
        self._proves_comma = delimiter == ";" or any(column.signs["decimal comma"] for column in columns.values())
        self._asked: set[str] = set()
        readings = {name: self._choose_reading(name, column) for name, column in columns.items()}
        self.readings = {name: reading for name, reading in readings.items() if reading}
        self._tell_of_columns()

    def _agreed_mark(self, sure: Collection[str]) -> str | None:
        votes = [mark for mark in MARKS if mark in sure]
        if len(votes) == 1:
            return votes[0]
        has_dollars = any(column.units & {"$", "£"} for column in self._columns.values())
        return "." if (votes or has_dollars) and self._delimiter != ";" else None

    def _ask_once(self, keyword: str, text: str, *answers: Answer) -> None:
        """For an option that holds for all columns."""
        if keyword not in self._asked:
            self._asked.add(keyword)
            self._decisions.ask(text, *answers)

    def _choose_reading(self, name: str, column: CellObservation) -> CellReading | None:
        wanted, style = self._context.wanted_dtype(name), self._choose_style(name, column)
        unit = next(iter(column.units)) if len(column.units) == 1 else ""
        if style is not None and dtypes.is_time(column.fits[style]):
            self._check_times(name, column, style)
        elif wanted and wanted.startswith("datetime"):
            return CellReading(wanted, self._notation.date_format or ISO, first_year=self._notation.first_year)
        elif wanted:
            return CellReading(wanted, style if style in MARKS else self._mark or ".", unit)
        if style is None:
            return CellReading("float32", ".") if column.nans and not column.filled else None
        dtype = wanted if wanted and wanted.startswith("datetime") else column.fits[style]
        reading = CellReading(dtype, style, unit, self._notation.first_year)
        return reading if wanted else self._with_odd_cells(name, column, reading)

    def _choose_style(self, name: str, column: CellObservation) -> str | None:
        styles = _best_styles(column, unless={".": ",", ",": "."}.get(self._mark or ""))
        if not styles:
            return None
        if styles[0] in MARKS:
            return self._decimal_mark(name, column, [style for style in styles if style in MARKS])
        by_order = {_is_day_first(style): style for style in reversed(styles)}
        if True not in by_order or False not in by_order:
            return styles[0]
        if self._is_day_first is None:
            self._ask_once(
                "date_format",
                f"Column {name} holds dates such as {column.example!r}, where day and month could be either way round.",
                Answer("the day comes first", {"date_format": by_order[True]}),
                Answer("the month comes first", {"date_format": by_order[False]}),
            )
        return by_order[bool(self._is_day_first)]

    def _decimal_mark(self, name: str, column: CellObservation, marks: Sequence[str]) -> str:
        fits = [column.fits[mark] for mark in marks]
        are_whole = all(dtype in dtypes.INTEGERS for dtype in fits)
        # 1.234 is a decimal, unless semicolons tell of a country where the point marks thousands.
        has_point = fits[0] in dtypes.FLOATS and (self._delimiter != ";" or fits[-1] in dtypes.FLOATS)
        text, lists = f"Column {name} holds values such as {column.example!r}", _as_text([name], "they are lists")
        if len(marks) > 1 and not are_whole and not has_point:
            self._ask_once(
                "decimal",
                f"{text}, whose mark may be for decimals or for thousands.",
                Answer("the decimal mark is a point", {"decimal": "."}),
                Answer("the decimal mark is a comma", {"decimal": ","}),
                lists,
            )
        elif self._notation.decimal is None and not self._context.wanted_dtype(name):
            has_bare_commas = marks == [","] and not are_whole and not self._proves_comma
            if has_bare_commas or (are_whole and column.signs["listed"] == column.filled):
                numbers = Answer("they are numbers", {"decimal": marks[0]})
                self._ask_once("decimal", f"{text}, which may be numbers or lists.", numbers, lists)
        return marks[0]

    def _check_times(self, name: str, column: CellObservation, style: str) -> None:
        if "%y" in style and column.signs["unclear year"] and self._notation.first_year is None:
            first = _FIRST_UNCLEAR_YEAR - 100
            self._ask_once(
                "first_year",
                f"Column {name} holds dates such as {column.example!r}, whose years do not tell their century.",
                Answer(f"they lie from {first} to {first + 99}", {"first_year": first}),
                Answer("they lie from 2000 to 2099", {"first_year": 2000}),
            )
        if 0 < column.signs["zoned"] < column.read[style] and name not in self._context.casts:
            dtype = self._context.wanted_dtype(name) or column.fits[style]
            self._decisions.ask(
                f"Of the {column.read[style]:,} times in {name}, only {column.signs['zoned']:,} tell their time zone.",
                Answer("the others are in UTC", {"cast": {name: dtype}}),
                _as_text([name], "they are to stay as written"),
            )
        elif column.signs["shifted"]:
            text = f"The times in {name} have offsets, and are stored in UTC."
            self._decisions.take(text, other=_as_text([name], "the offsets matter"))

    def _with_odd_cells(self, name: str, column: CellObservation, reading: CellReading) -> CellReading | None:
        odd, example = column.filled - column.read[reading.style], column.odd_examples[reading.style]
        if not odd:
            return reading
        kind = "numbers" if reading.style in MARKS else "true or false" if reading.style == BOOL else "times"
        text = (
            f"Column {name} holds {kind}, but for {odd:,} of its {column.filled:,} values, such as {excerpt(example)}"
        )
        if reading.dtype in dtypes.INTEGERS and (_CODE.fullmatch(example) or _CODES_NAME.search(name)):
            other = Answer("those are mistakes", {"cast": {name: reading.dtype}, "skip_bad": odd})
            self._decisions.take(f"{text}, so it is one of codes, and stays text.", other=other)
            return None
        as_text = _as_text([name], f"{name} is text")
        are_few = odd <= min(_MOST_MISTAKES, _MISTAKES_SHARE * column.filled)
        if are_few or odd <= self._context.budget(column.filled):
            self._decisions.take(f"{text}, whose rows are bad.", other=as_text)
            return replace(reading, is_inferred=True)
        mistakes = Answer(f"{counted(odd, 'row')} with a mistake may be left out", {"skip_bad": odd})
        gap = Answer(f"{excerpt(example)} is a missing value", {"na": [example]})
        self._decisions.ask(f"{text}.", as_text, gap, mistakes)
        return reading

    def _tell_of_columns(self) -> None:
        inferred = [name for name in self.readings if not self._context.wanted_dtype(name)]
        if marked := [name for name in inferred if self._columns[name].markers]:
            markers = sorted({repr(marker) for name in marked for marker in self._columns[name].markers})
            text = f"In {listing(marked)}, took {listing(markers)} for a missing value."
            self._decisions.take(text, other=_as_text(marked[:_MOST_CASTS], "it is text"), changes_data=True)
        if with_units := [name for name in inferred if self.readings[name].unit]:
            shown = listing([f"{name} ({self.readings[name].unit})" for name in with_units])
            text = f"Read the numbers in {shown} as printed, and kept the units in the schema."
            self._decisions.take(text, other=_as_text(with_units[:_MOST_CASTS], "they are text"))


def quoted_values(columns: Mapping[str, CellObservation], context: Context, *, has_numbers: bool) -> list[str]:
    """The columns of JSON strings that say by their quotes that they are no numbers, or true and false.

    Where no column of the file `has_numbers`, its writer may have quoted all. Ids are often digits, but no decimals.
    """
    untyped = [name for name in columns if not context.wanted_dtype(name)]
    quoted = {name: columns[name] for name in untyped if {*MARKS, BOOL} & columns[name].fits.keys()}
    casts = {name: own.fits["."] for name, own in quoted.items() if "." in own.fits and own.read["."] == own.filled}
    names = list(casts)
    if not has_numbers and any(dtype in dtypes.FLOATS for dtype in casts.values()):
        text = f"The numbers in {listing(names)} are all in quotes."
        context.decisions.ask(text, Answer("they are numbers", {"cast": casts}), _as_text(names, "they are text"))
    elif casts:
        other = Answer("they are numbers", {"cast": {name: casts[name] for name in names[:_MOST_CASTS]}})
        context.decisions.take(f"Kept {listing(names)} as text, since JSON has the digits in quotes.", other=other)
    return list(quoted)
