"""Read text cells as numbers, booleans or times, and tell which cells do not fit."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.columns import binary_parts
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

GAPS = ("", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NULL", "null", "None", "\\N", "NaT")
NANS = ("nan", "NaN", "NAN")
ISO = "iso"
TIME_FORMATS = tuple(
    day + clock
    for day in (
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%m-%Y",
        "%m-%d-%Y",
        "%Y/%m/%d",
        "%d-%b-%Y",
        "%d %b %Y",
        "%b %d, %Y",
        "%d/%m/%y",
        "%m/%d/%y",
    )
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
)
_INTEGER = r"^-?\d+$"
_FLOAT = r"^-?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))$"
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?$"


@dataclass(frozen=True)
class Reading:
    """A way to read a column: a dtype, and the decimal mark or the time format."""

    dtype: str
    style: str = ""


def matches(cells: pa.Array, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)
    return found


def among(cells: pa.Array, texts: tuple[str, ...]) -> Array:
    found: Array = pc.is_in(cells, pa.array(texts, cells.type)).to_numpy(zero_copy_only=False)
    return found


def has_leading_zero(cells: pa.Array) -> Array:
    """Which cells start like 007, -01 or 0x1F: those are names, not numbers."""
    data, offsets = binary_parts(cells)
    if not len(data):
        return np.zeros(len(cells), bool)
    first = offsets[:-1] + (data.take(offsets[:-1], mode="clip") == ord("-"))
    second = data.take(first + 1, mode="clip")
    is_zero = (data.take(first, mode="clip") == ord("0")) & (first + 1 < offsets[1:])
    found: Array = is_zero & (second != ord(".")) & (second | 0x20 != ord("e"))
    return found


def plain_numbers(cells: pa.Array, integer: bool) -> Array | None:
    """The values, if every cell is a number as programs write it. This is the fast and the usual case."""
    try:
        cells[:16].cast(kind := pa.int64() if integer else pa.float64())
        values: Array = cells.cast(kind).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values


def as_plain(cells: pa.Array, mark: str) -> pa.Array:
    """Numbers with the decimal mark `mark`, as programs write them. Other cells stay unreadable."""
    group = "[" + ("," if mark == "." else ".") + " '’\u00a0\u202f]"
    cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), r"^\+", "")
    grouped = matches(cells, rf"^-?[1-9]\d{{0,2}}({group}\d{{3}})+({re.escape(mark)}\d*)?$")
    if grouped.any():
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, group, ""), cells)
    return cells if mark == "." else pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")


def read_numbers(cells: pa.Array, mark: str, integer: bool) -> tuple[Array, Array]:
    """int64 (or uint64, if that is needed) or float64 values, and which cells are none."""
    values = plain_numbers(cells, integer) if mark == "." else None
    if values is not None and not (integer and has_leading_zero(cells).any()):
        return values, np.zeros(len(cells), bool)
    cells = as_plain(cells, mark)
    if integer:
        cells = pc.replace_substring_regex(cells, r"\.0*$", "")
    wrong = ~matches(cells, _INTEGER if integer else _FLOAT)
    cells = pc.if_else(wrong, pa.scalar("0", cells.type), cells)
    if (values := plain_numbers(cells, integer)) is not None:
        return values, wrong
    numbers = [int(cell[:30]) for cell in cells.to_pylist()]
    limit = np.iinfo(np.int64 if min(numbers) < 0 else np.uint64)
    beyond = np.array([not limit.min <= number <= limit.max for number in numbers])
    return np.array(
        [0 if out else number for number, out in zip(numbers, beyond, strict=True)], limit.dtype
    ), wrong | beyond


def read_booleans(cells: pa.Array) -> tuple[Array, Array]:
    lower = pc.ascii_lower(cells)
    values = among(lower, ("true", "1"))
    return values, ~values & ~among(lower, ("false", "0"))


def read_times(cells: pa.Array, style: str) -> tuple[Array, Array]:
    """Times in the coarsest of days, seconds and finer units that loses nothing. Offsets become UTC."""
    wrong = ~matches(cells, _ISO) if style == ISO else np.zeros(len(cells), bool)
    if style == ISO and not wrong.any():
        for kind in (
            pa.date32(),
            *(pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "UTC")),
        ):
            try:
                return cells.cast(kind).to_numpy(zero_copy_only=False), wrong
            except pa.ArrowInvalid:
                continue
    coded = cells.dictionary_encode()
    times = np.array([_time(text, style) for text in coded.dictionary.to_pylist()], "datetime64[us]")
    has_clock = matches(cells, ":").any() or any(code in style for code in ("%H", "%I"))
    unit = next(
        u
        for u in ("D", "s", "ms", "us")[int(has_clock) :]
        if (times.astype(f"datetime64[{u}]") == times)[~np.isnat(times)].all()
    )
    values = times.astype(f"datetime64[{unit}]")[coded.indices.to_numpy()]
    return values, wrong | np.isnat(values) | matches(cells, r":\d\d\.\d{6}0*[1-9]")


def _time(text: str, style: str) -> datetime.datetime | None:
    try:
        if style == ISO:
            moment = datetime.datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", text).replace(" +", "+"))
        else:
            moment = datetime.datetime.strptime(text, style)
        return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def read_cells(cells: pa.Array, reading: Reading) -> tuple[Array, Array]:
    """Values that can be cast to the reading's dtype, and which cells do not fit."""
    if reading.dtype == "bool":
        return read_booleans(cells)
    if reading.dtype.startswith("datetime"):
        return read_times(cells, reading.style)
    return read_numbers(cells, reading.style, reading.dtype not in dtypes.FLOATS + dtypes.COMPLEX)


def trimmed(cells: pa.Array) -> pa.Array:
    """Without spaces around them. A look at the edge bytes spares most columns the copy."""
    data, offsets = binary_parts(cells)
    edges = data.take(np.concatenate([offsets[:-1], offsets[1:] - 1]), mode="clip") if len(data) else data
    return cells if ((edges > 32) & (edges < 127)).all() else pc.utf8_trim_whitespace(cells)
