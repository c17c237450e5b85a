"""What the text cells of a column could be read as. Each block is observed by itself, and observations merge."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwright.blocks.casting import prints_back
from shardwright.blocks.columns import Column, binary_parts
from shardwright.converters.tables import cells as parse
from shardwright.converters.tables.cells import GAPS, ISO, MARKERS, NANS, SHEET_ERRORS, TIME_FORMATS, among, matches
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

MARKS = (".", ",")
_HEAD = 32  # A look at the first cells rules most readings out.
_EXAMPLE_LETTERS = 60
_FLOAT32_INTEGERS, _FLOAT64_INTEGERS = 1 << 24, 1 << 53
_NUMBER_LIKE_SHARE = 0.4
_BOOLEAN = "^(?i:true|false)$"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ADDRESS = rf"^{_OCTET}(\.{_OCTET}){{3}}$"
_SIGNED_INTEGER = r"^[-+]?\d+$"
_TELEPHONE = r"^\+\d{7,}$"
_THREE_DIGIT_ITEMS = r"^([1-9]\d\d([, ][1-9]\d\d)+|\d{1,3})$"
_SURE_DECIMAL = re.compile(r"-?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))([eE].*)?")  # Its point cannot mark thousands.
_LARGEST_ITEM = 999
_NO_LIST = r"^[-+−]|,0\d|\d[. ]\d{3},|[eE]"  # Signs that a comma is a decimal mark, and parts no items.


@dataclass
class CellObservation:
    """What some cells of a column looked like.

    Attributes:
        filled: How many are no gap, no NaN and no spreadsheet's error.
        fits: The narrowest dtype that holds those, by decimal mark or time format.
        fits_float32, fits_float64, has_negative: What matters of integers if other cells are of another type.
        odd: How many are no number, where none of the readings fits.
        markers: Those of them that often mean a gap, if there are no others.
        grouped_example: A number with marks that might be a list of ids, such as "101,102".
        has_other_numbers: Whether some number could not be such a list.
        proves_decimal_comma: Whether a comma in a number cannot be one between two items.
    """

    gaps: int = 0
    nans: int = 0
    errors: int = 0
    filled: int = 0
    example: str = ""
    fits: dict[str, str] = field(default_factory=dict)
    fits_float32: bool = True
    fits_float64: bool = True
    has_negative: bool = False
    odd: int = 0
    odd_example: str = ""
    markers: list[str] = field(default_factory=list)
    grouped_example: str = ""
    has_other_numbers: bool = False
    proves_decimal_comma: bool = False


def fits_float32(values: Array) -> bool:
    return bool(prints_back(values[:_HEAD]).all() and prints_back(values).all())


def observe(
    column: Column, time_format: str | None, decimal: str | None, *, is_json: bool
) -> tuple[CellObservation, Column | None]:
    """What some cells could be, and their numbers if those are all that any reading as numbers needs.

    A JSON string is never a number, and a date only in ISO's format or the user's.
    """
    found = CellObservation()
    cells, numbers = (parse.trimmed(column.values), None) if is_json else parse.as_numbers(column)
    cells, values = _filled(cells, None if numbers is None else numbers.values, found)
    if not len(cells):
        return found, None
    _add_readings(found, cells, values, time_format, decimal, is_json)
    if values is None or "." not in found.fits:
        return found, None
    if values.dtype.kind == "f":
        are_enough = found.fits["."] in dtypes.FLOATS and decimal != ","
    else:
        are_enough = not _has_minus_zero(cells, values)
    return found, numbers if are_enough else None


def _filled(cells: pa.Array, values: Array | None, found: CellObservation) -> tuple[pa.Array, Array | None]:
    """The cells that are no gap and no NaN, and their plain numbers. `values` are those of all but the gaps."""
    if values is not None and len(values) == len(cells) and not np.isnan(values).any():
        return cells, values
    cells = _without_gaps(cells, found)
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


def _add_readings(
    found: CellObservation,
    cells: pa.Array,
    values: Array | None,
    time_format: str | None,
    decimal: str | None,
    is_json: bool,
) -> None:
    found.filled, found.example = len(cells), cells[0].as_py()[:_EXAMPLE_LETTERS]
    head = cells[:_HEAD]
    if time_format is not None and not parse.read_times(head, time_format)[1].any():
        _add_times(found, cells, [time_format])
    elif values is not None and values.dtype.kind == "i":
        if not parse.has_leading_zero(cells).any():
            found.fits = dict.fromkeys(MARKS, "int64")
            _note_integers(found, values)
            found.has_other_numbers = found.has_negative or int(values.max()) > _LARGEST_ITEM
    elif values is not None and any(map(_SURE_DECIMAL.fullmatch, head.to_pylist())) and not _may_have_plus(cells):
        # The usual column of floats, which needs none of the patterns that Arrow takes long to compile.
        found.has_other_numbers = True
        if not parse.has_leading_zero(cells).any():
            _add_floats(found, ".", cells, values)
    elif not is_json and matches(head, r"^[-+−]?([\d.,]|(?i:inf))").all() and not _are_codes(cells, decimal):
        _add_numbers(found, cells, values)
    if not found.fits:
        _add_others(found, cells, is_json)


def _without_gaps(cells: pa.Array, found: CellObservation) -> pa.Array:
    is_missing = among(cells, GAPS + NANS + SHEET_ERRORS)
    if not is_missing.any():
        return cells
    missing = cells.filter(is_missing)
    found.nans, found.errors = int(among(missing, NANS).sum()), int(among(missing, SHEET_ERRORS).sum())
    found.gaps = len(missing) - found.nans
    return cells.filter(~is_missing)


def _are_codes(cells: pa.Array, decimal: str | None) -> bool:
    """Whether they are telephone numbers or IP addresses."""
    if _may_have_plus(cells) and matches(cells, _TELEPHONE).any():
        return True
    return decimal is None and _all_match(cells, _ADDRESS)


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(matches(cells[:_HEAD], pattern).all() and matches(cells, pattern).all())


def _note_integers(found: CellObservation, values: Array) -> None:
    low, high = int(values.min()), int(values.max())
    largest = max(-low, high)
    found.has_negative, found.fits_float64 = low < 0, largest <= _FLOAT64_INTEGERS
    if largest > _FLOAT32_INTEGERS:
        found.fits_float32 &= found.fits_float64 and fits_float32(values.astype(np.float64))


def _add_numbers(found: CellObservation, cells: pa.Array, floats: Array | None) -> None:
    """`floats` are the values, if all cells are plain numbers."""
    if floats is not None and _may_have_plus(cells) and _all_match(cells, _SIGNED_INTEGER):
        floats = None  # Arrow reads +5 only as a float.
    for mark in MARKS:
        if parse.read_numbers(cells[:_HEAD], mark, integer=False)[1].any():
            continue
        if floats is not None and mark == ".":
            _add_plain_numbers(found, mark, cells, floats)
            continue
        plain = parse.as_plain(cells, mark)
        values, wrong = parse.read_numbers(plain, ".", integer=False)
        if not wrong.any():
            _add_plain_numbers(found, mark, plain, values)
    if "," in found.fits and "." not in found.fits:
        found.proves_decimal_comma = bool(matches(cells, _NO_LIST).any())
    found.has_other_numbers = not _all_match(cells, _THREE_DIGIT_ITEMS)
    if not found.has_other_numbers:
        grouped = cells.filter(matches(cells, "[, ]"))
        found.grouped_example = grouped[0].as_py() if len(grouped) else ""


def _add_plain_numbers(found: CellObservation, mark: str, plain: pa.Array, values: Array) -> None:
    if parse.has_leading_zero(plain).any():
        return
    if _all_match(plain, parse.INTEGER):
        integers, beyond = parse.read_numbers(plain, ".", integer=True)
        if not beyond.any():
            found.fits[mark] = integers.dtype.name
            _note_integers(found, integers)
    else:
        _add_floats(found, mark, plain, values)


def _add_floats(found: CellObservation, mark: str, plain: pa.Array, values: Array) -> None:
    is_large = np.abs(values) >= _FLOAT64_INTEGERS
    if not is_large.any() or not any(map(_is_rounded, plain.filter(is_large).to_pylist())):
        found.fits[mark] = "float32" if fits_float32(values) else "float64"


def _is_rounded(text: str) -> bool:
    """Whether a float64 would change a long integer, or overflow."""
    if np.isinf(float(text)):
        return "inf" not in text.lower()
    return text.lstrip("-").isdigit() and int(float(text)) != int(text)


def _add_times(found: CellObservation, cells: pa.Array, styles: Sequence[str]) -> None:
    for style in styles:
        if not parse.read_times(cells[:1], style)[1].any():
            values, wrong = parse.read_times(cells, style)
            if not wrong.any():
                found.fits[style] = values.dtype.name


def _add_others(found: CellObservation, cells: pa.Array, is_json: bool) -> None:
    """For cells that are not all numbers."""
    if not is_json and _all_match(cells, _BOOLEAN):
        found.fits["bool"] = "bool"
    elif matches(cells[:_HEAD], r"\d.*\d").all():
        _add_times(found, cells, [ISO] if is_json else [ISO, *TIME_FORMATS])
    if is_json or found.fits:
        return
    found.odd = len(cells)
    if matches(cells[:_HEAD], r"^-?\d").mean() > _NUMBER_LIKE_SHARE or among(cells[:_HEAD], MARKERS).any():
        odd = cells.filter(parse.read_numbers(cells, ".", integer=False)[1])
        found.odd = len(odd)
        if len(odd):
            found.odd_example = odd[0].as_py()[:_EXAMPLE_LETTERS]
            found.markers = odd.unique().to_pylist() if among(odd, MARKERS).all() else []


def merged(parts: Sequence[CellObservation]) -> CellObservation:
    whole = CellObservation()
    for part in parts:
        whole.gaps += part.gaps
        whole.nans += part.nans
        whole.errors += part.errors
        whole.filled += part.filled
        whole.odd += part.odd
        whole.example = whole.example or part.example
        whole.odd_example = whole.odd_example or part.odd_example
        whole.grouped_example = whole.grouped_example or part.grouped_example
        whole.fits_float32 &= part.fits_float32
        whole.fits_float64 &= part.fits_float64
        whole.has_negative |= part.has_negative
        whole.has_other_numbers |= part.has_other_numbers
        whole.proves_decimal_comma |= part.proves_decimal_comma
    if all(part.markers for part in parts if part.odd):
        whole.markers = sorted({marker for part in parts for marker in part.markers})
    filled = [part for part in parts if part.filled]
    for style in filled[0].fits if filled else ():
        if all(style in part.fits for part in filled):
            dtype = _common_dtype({part.fits[style] for part in filled}, whole)
            if dtype is not None:
                whole.fits[style] = dtype
    return whole


def _common_dtype(found: set[str], whole: CellObservation) -> str | None:
    if found.isdisjoint(dtypes.FLOATS):
        return None if "uint64" in found and whole.has_negative else functools.reduce(dtypes.promote, found)
    if not whole.fits_float64:
        return None
    return "float32" if whole.fits_float32 and "float64" not in found else "float64"
