"""Read text cells as numbers, booleans or times, and tell which cells do not fit."""

import datetime
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.columns import Column, binary_parts
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

# All these are gaps in a column that is not text. The markers could be meant as values, so the user is told of them.
MARKERS = (
    *("?", "-", "--", "---", "–", "—", ".", "..", "...", "*", "n.a.", "N.A.", "missing", "unknown", "Unknown"),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
)
GAPS = ("", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NULL", "null", "None", "\\N", "NaT", *MARKERS)
NANS = ("nan", "NaN", "NAN")
ISO, BOOL = "iso", "bool"
CURRENCIES = "$€£¥₹"
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d"),
    *("%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
TIME_FORMATS = tuple(day + clock for day in _DAYS for clock in _CLOCKS)
INTEGER = r"^-?\d+$"
_FLOAT = r"^-?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))$"
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?$"
_FINER_THAN_MICROSECONDS = r":\d\d\.\d{6}0*[1-9]"
_ISO_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "UTC")))
_OTHER_THOUSANDS_MARKS = " '’\u00a0\u202f"
_ACCOUNTANTS_MINUS = r"^\((\d[^()]*)\)$|^(\d[^-]*)-$"
_PROBED_CELLS = 16
_LONGEST_INTEGER = 30  # A longer one is beyond 64 bits, whatever its other digits are.


@dataclass(frozen=True)
class Notation:
    """What the user says of how values are written. `first_year` is the earliest that two digits can stand for."""

    gaps: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    first_year: int | None = None


@dataclass(frozen=True)
class CellReading:
    """A way to read a column: a dtype, the decimal mark or the time format, and a unit that stands by each number."""

    dtype: str
    style: str = ""
    unit: str = ""
    first_year: int | None = None
    is_inferred: bool = False  # Whether it is taken although some cells do not fit it.

    @property
    def is_float(self) -> bool:
        return self.dtype in dtypes.FLOATS + dtypes.COMPLEX


def matches(cells: pa.Array, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)
    return found


def among(cells: pa.Array, texts: tuple[str, ...]) -> Array:
    found: Array = pc.is_in(cells, pa.array(texts, cells.type)).to_numpy(zero_copy_only=False)
    return found


def without_cells(column: Column, dropped: Array) -> Column:
    """A column of single values, with some of them now missing."""
    if not dropped.any():
        return column
    present = np.zeros(len(column), bool)
    present[column.rows[~dropped]] = True
    values = column.values[~dropped] if isinstance(column.values, np.ndarray) else column.values.filter(~dropped)
    return Column(values, column.shapes[~dropped], present)


def has_cells(column: Column) -> bool:
    """Whether each of the column's values was a cell of text, and so may stand for a number or a gap."""
    return column.dtype == "text" and not column.shapes.shape[1]


def without_gaps(column: Column, gaps: tuple[str, ...]) -> Column:
    """Without the cells that are one of these texts."""
    if not gaps or not has_cells(column):
        return column
    return without_cells(column, among(trim(column.values), gaps))


def as_text(column: Column) -> Column:
    if column.dtype == "text":
        return column
    values = pa.array(column.values) if isinstance(column.values, np.ndarray) else column.values
    return replace(column, values=values.cast(pa.large_string()))


def as_names(column: Column) -> Column:
    """The values as names, such as those of files. A blank cell names nothing."""
    if not has_cells(column):
        return as_text(column)
    return without_gaps(replace(column, values=trim(column.values)), ("",))


def trim(cells: pa.Array) -> pa.Array:
    """Without spaces around them. A look at the edge bytes spares most columns the copy."""
    data, offsets = binary_parts(cells)
    edges = data.take(np.concatenate([offsets[:-1], offsets[1:] - 1]), mode="clip") if len(data) else data
    is_visible_ascii = (edges > ord(" ")) & (edges <= ord("~"))
    return cells if is_visible_ascii.all() else pc.utf8_trim_whitespace(cells)


def has_leading_zero(cells: pa.Array) -> Array:
    """Which cells start like 007, -01 or 0x1F: those are names, not numbers."""
    data, offsets = binary_parts(cells)
    found = np.zeros(len(cells), bool)
    if len(data) < len("00"):
        return found
    starts = offsets[:-1]
    first = data.take(starts, mode="clip")
    if (is_negative := first == ord("-")).any():
        starts = starts + is_negative
        first = data.take(starts, mode="clip")
    second = data[1:].take(starts, mode="clip")
    rows = np.flatnonzero((first == ord("0")) & (second != ord(".")))
    found[rows] = (starts[rows] + 1 < offsets[rows + 1]) & (second[rows] != ord("e")) & (second[rows] != ord("E"))
    return found


def plain_numbers(cells: pa.Array, *, integer: bool) -> Array | None:
    """The values, if every cell is a number as programs write it. This is the fast and the usual case."""
    kind = pa.int64() if integer else pa.float64()
    try:
        cells[:_PROBED_CELLS].cast(kind)  # Arrow goes through all cells even where the first one fails.
        values: Array = cells.cast(kind).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values


def plain_values(cells: pa.Array, mark: str, *, integer: bool) -> Array | None:
    """`plain_numbers`, unless the decimal mark is no point, or Arrow may have read a cell such as 0x1F."""
    values = plain_numbers(cells, integer=integer) if mark == "." else None
    return None if values is None or (integer and has_leading_zero(cells).any()) else values


def as_numbers(column: Column) -> tuple[pa.Array, Column | None]:
    """The cells without spaces around them, and their numbers if they are all plain ones or gaps."""
    values = _integers_or_floats(column.values)
    if values is not None:
        return column.values, replace(column, values=values)
    cells = trim(column.values)
    head = cells[:_PROBED_CELLS]
    if _integers_or_floats(head.filter(~among(head, GAPS))) is None:
        return cells, None
    column = without_cells(replace(column, values=cells), among(cells, GAPS))
    values = _integers_or_floats(column.values)
    return cells, None if values is None else replace(column, values=values)


def _integers_or_floats(cells: pa.Array) -> Array | None:
    integers = plain_numbers(cells, integer=True)
    return plain_numbers(cells, integer=False) if integers is None else integers


def as_plain(cells: pa.Array, mark: str, unit: str = "") -> pa.Array:
    """Numbers with the decimal mark `mark`, as programs write them. Other cells stay unreadable."""
    other_mark = "," if mark == "." else "."
    thousands = f"[{other_mark}{_OTHER_THOUSANDS_MARKS}]"
    cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), r"^\+", "")
    if unit:
        cells = pc.replace_substring_regex(cells, rf"^([-(]?){re.escape(unit)} *", r"\1")
        cells = pc.replace_substring_regex(cells, rf"\pZ?{re.escape(unit)}(\)?)$", r"\1")
    cells = pc.replace_substring_regex(cells, _ACCOUNTANTS_MINUS, r"-\1\2")
    grouped = matches(cells, rf"^-?[1-9]\d{{0,2}}({thousands}\d{{3}})+({re.escape(mark)}\d*)?$")
    if grouped.any():
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, thousands, ""), cells)
    if mark == ".":
        return cells
    return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")


def read_numbers(cells: pa.Array, mark: str, unit: str = "", *, integer: bool) -> tuple[Array, Array]:
    """int64 (or uint64, if that is needed) or float64 values, and which cells are none."""
    if (values := plain_values(cells, mark, integer=integer)) is not None:
        return values, np.zeros(len(cells), bool)
    cells = as_plain(cells, mark, unit)
    if integer:
        cells = pc.replace_substring_regex(cells, r"\.0*$", "")
    wrong = ~matches(cells, INTEGER if integer else _FLOAT)
    cells = pc.if_else(wrong, pa.scalar("0", cells.type), cells)
    values = plain_numbers(cells, integer=integer)
    if values is not None:
        return values, wrong
    numbers = [int(cell[:_LONGEST_INTEGER]) for cell in cells.to_pylist()]
    limit = np.iinfo(np.int64 if min(numbers) < 0 else np.uint64)
    fitting = [number if limit.min <= number <= limit.max else None for number in numbers]
    beyond = np.array([number is None for number in fitting])
    return np.array([number or 0 for number in fitting], limit.dtype), wrong | beyond


def read_times(cells: pa.Array, style: str, first_year: int | None = None) -> tuple[Array, Array]:
    """Times in the coarsest of days, seconds and finer units that loses nothing. Offsets become UTC."""
    wrong = ~matches(cells, _ISO) if style == ISO else np.zeros(len(cells), bool)
    if style == ISO and not wrong.any():
        for kind in _ISO_TYPES:
            try:
                return cells.cast(kind).to_numpy(zero_copy_only=False), wrong
            except pa.ArrowInvalid:
                continue
    coded = cells.dictionary_encode()
    times = np.array([_time(text, style, first_year) for text in coded.dictionary.to_pylist()], "datetime64[us]")
    has_clock = matches(cells, ":").any() or "%H" in style or "%I" in style
    values = _coarsest(times, ("s", "ms") if has_clock else ("D", "s", "ms"))[coded.indices.to_numpy()]
    return values, wrong | np.isnat(values) | matches(cells, _FINER_THAN_MICROSECONDS)


def _coarsest(times: Array, units: tuple[str, ...]) -> Array:
    for unit in units:
        coarse = times.astype(f"datetime64[{unit}]")
        if (coarse == times)[~np.isnat(times)].all():
            return coarse
    return times


def _time(text: str, style: str, first_year: int | None) -> datetime.datetime | None:
    try:
        if style == ISO:
            moment = datetime.datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", text).replace(" +", "+"))
        else:
            moment = datetime.datetime.strptime(text, style)
        if first_year is not None and "%y" in style:
            moment = moment.replace(year=first_year + (moment.year - first_year) % 100)
        return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def read_values(cells: pa.Array, reading: CellReading) -> tuple[Array, Array]:
    """Values that can be cast to the reading's dtype, and which cells do not fit."""
    if reading.dtype == "bool":
        lower = pc.ascii_lower(cells)
        return among(lower, ("true", "1")), ~among(lower, ("true", "1", "false", "0"))
    if reading.dtype.startswith("datetime"):
        return read_times(cells, reading.style, reading.first_year)
    return read_numbers(cells, reading.style, reading.unit, integer=not reading.is_float)


def excerpt(text: str, most: int = 60) -> str:
    """A user's text, quoted, and short enough for a message."""
    return repr(text if len(text) <= most else text[: most - 3] + "...")
