"""Settle the type of a text column from all its cells: each piece lists the readings that fit it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.casting import prints_back
from shardwright.blocks.columns import binary_parts
from shardwright.converters.tables import cells as parse
from shardwright.converters.tables.cells import GAPS, ISO, NANS, TIME_FORMATS, Reading
from shardwright.errors import DataError
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

Profile = dict[str, Any]
_MARKS = (".", ",")
_HEAD = 32


def fits_float32(values: Array) -> bool:
    return bool(prints_back(values[:_HEAD]).all() and prints_back(values).all())


def _integer_type(values: Array) -> str:
    return "uint64" if values.dtype == np.uint64 else "int64"


def profile(cells: pa.Array, time_format: str | None, *, numbers: bool) -> Profile:
    """`fits` gives, by style, the narrowest dtype of these cells; it is None if they are all gaps."""
    cells = parse.trimmed(cells)
    found: Profile = {"gaps": 0, "nans": 0, "fits": None, "narrow": True, "wide": False, "negative": False}
    integers = parse.plain_numbers(cells, True) if numbers else None
    floats = parse.plain_numbers(cells, False) if numbers and integers is None else None
    if integers is None and (floats is None or np.isnan(floats).any()):
        is_gap, is_nan = parse.among(cells, GAPS), parse.among(cells, NANS)
        found |= {"gaps": int(is_gap.sum()), "nans": int(is_nan.sum())}
        cells, floats = cells.filter(~(is_gap | is_nan)), None
    if not len(cells):
        return found
    found |= {"fits": {}, "example": cells[0].as_py()[:60]}
    if time_format is not None and not parse.read_times(cells[:_HEAD], time_format)[1].any():
        _add_times(found, cells, [time_format])
    elif integers is not None:
        if not parse.has_leading_zero(cells).any():
            found["fits"] = dict.fromkeys(_MARKS, "int64")
            _note_integers(found, integers)
    elif numbers and parse.matches(cells[:_HEAD], r"^[-+−]?([\d.,]|(?i:inf))").all():
        _add_numbers(found, cells, floats)
    if not found["fits"]:
        if (
            numbers
            and parse.matches(cells[:_HEAD], "^(?i:true|false)$").all()
            and parse.matches(cells, "^(?i:true|false)$").all()
        ):
            found["fits"]["bool"] = "bool"
        elif parse.matches(cells[:_HEAD], r"\d.*\d").all():
            _add_times(found, cells, [ISO, *(TIME_FORMATS if numbers else ())])
    if numbers and not found["fits"]:
        wrong = (
            parse.read_numbers(cells, ".", False)[1] if parse.matches(cells[:_HEAD], r"^-?\d").mean() > 0.4 else None
        )
        found["odd"] = (
            (len(cells), "") if wrong is None else (int(wrong.sum()), cells[int(wrong.argmax())].as_py()[:40])
        )
    return found | {"cells": len(cells)}


def _note_integers(found: Profile, values: Array) -> None:
    """What matters if another piece of the column has decimals."""
    low, high = int(values.min()), int(values.max())
    found |= {"negative": low < 0, "wide": max(-low, high) > 1 << 53}
    found["narrow"] &= max(-low, high) <= 1 << 24 or (not found["wide"] and fits_float32(values.astype(np.float64)))


def _add_numbers(found: Profile, cells: pa.Array, floats: Array | None) -> None:
    data, offsets = binary_parts(cells)
    if ord("+") in data.take(offsets[:-1], mode="clip") and parse.matches(cells, r"^\+\d{7,}$").any():
        return  # Telephone numbers.
    for mark in _MARKS:
        if parse.read_numbers(cells[:_HEAD], mark, False)[1].any():
            continue
        plain = cells if floats is not None and mark == "." else parse.as_plain(cells, mark)
        values, wrong = (
            (floats, np.zeros(0, bool))
            if plain is cells and floats is not None
            else parse.read_numbers(plain, ".", False)
        )
        if wrong.any() or parse.has_leading_zero(plain).any():
            continue
        if parse.matches(plain[:_HEAD], r"^-?\d+$").all() and parse.matches(plain, r"^-?\d+$").all():
            integers, beyond = parse.read_numbers(plain, ".", True)
            if not beyond.any():
                found["fits"][mark] = _integer_type(integers)
                _note_integers(found, integers)
            continue
        large = plain.filter(np.abs(values) > 2.0**53 - 1)
        if not any(_is_rounded(text) for text in large.to_pylist()):
            found["fits"][mark] = "float32" if fits_float32(values) else "float64"


def _is_rounded(text: str) -> bool:
    """Whether a float64 would change a long integer, or overflow."""
    if np.isinf(float(text)):
        return "inf" not in text.lower()
    return text.lstrip("-").isdigit() and int(float(text)) != int(text)


def _add_times(found: Profile, cells: pa.Array, styles: Sequence[str]) -> None:
    for style in styles:
        if not parse.read_times(cells[:1], style)[1].any():
            values, wrong = parse.read_times(cells, style)
            if not wrong.any():
                found["fits"][style] = values.dtype.name


@dataclass(frozen=True)
class Options:
    """The readings that fit a whole column, by style."""

    fits: dict[str, str] | None
    gaps: int
    nans: int
    example: str
    remark: str | None

    @classmethod
    def of(cls, profiles: Sequence[Profile]) -> "Options":
        filled = [profile for profile in profiles if profile["fits"] is not None]
        fits = {}
        for style in filled[0]["fits"] if filled else ():
            if all(style in profile["fits"] for profile in filled):
                found = {profile["fits"][style] for profile in filled}
                if found & set(dtypes.FLOATS):
                    if not any(profile["wide"] for profile in filled):
                        fits[style] = (
                            "float64" if "float64" in found or not all(p["narrow"] for p in filled) else "float32"
                        )
                elif "uint64" not in found or not any(profile["negative"] for profile in filled):
                    fits[style] = functools.reduce(dtypes.promote, found)
        odd = [profile["odd"] for profile in filled if profile.get("odd", (0,))[0]]
        count, cells = sum(count for count, _ in odd), sum(profile["cells"] for profile in filled)
        remark = f"{count:,} of its {cells:,} values, such as {odd[0][1]!r}," if 0 < count < cells / 2 else None
        gaps, nans = (sum(profile[key] for profile in profiles) for key in ("gaps", "nans"))
        return cls(fits if filled else None, gaps, nans, filled[0]["example"] if filled else "", remark)


def decimal_mark(columns: Mapping[str, Options], delimiter: str) -> str | None:
    """The mark that the columns which leave no doubt agree on."""
    votes = {
        marks[0] for column in columns.values() if len(marks := [m for m in _MARKS if m in (column.fits or ())]) == 1
    }
    if len(votes) == 1:
        return votes.pop()
    return "." if votes and delimiter != ";" else None


def choose(name: str, options: Options, mark: str | None, delimiter: str) -> Reading | None:
    """None where the column is text."""
    fits = options.fits or {}
    marks = [style for style in _MARKS if style in fits]
    if len(marks) == 2 and fits["."] == fits[","] and fits["."] in dtypes.INTEGERS:
        marks = ["."]
    elif mark is not None:
        marks = [style for style in marks if style == mark]
    elif len(marks) == 2 and fits["."] in dtypes.FLOATS and (delimiter != ";" or fits[","] in dtypes.FLOATS):
        marks = ["."]
    if len(marks) == 2:
        raise DataError(
            f"Column {name!r} holds numbers such as {options.example!r}, whose mark may be for decimals or for "
            "thousands. Pass --decimal . or --decimal , to say which is the decimal mark."
        )
    styles = marks or [style for style in fits if style not in _MARKS]
    if len(styles) > 1:
        raise DataError(
            f"Column {name!r} holds dates such as {options.example!r}, where day and month could be either way round. "
            f"Pass --date-format '{styles[0]}' or --date-format '{styles[1]}', or --cast {name}=text."
        )
    return Reading(fits[styles[0]], styles[0]) if styles else None
