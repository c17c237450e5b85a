"""Which records a delete means: values as people give them, read as values of a feature, and looked for in blocks.

A value matches exactly or not at all: it is never rounded to a neighbour. A key may really have spaces, quotes or
commas. So a line of a file of keys is first looked for as it stands, and is tidied only if no record has that.
"""

import bisect
import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.blocks.checks import cast_numbers
from shardwright.blocks.columns import Column
from shardwright.errors import UsageError, context, listing
from shardwright.format.schema import Schema
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.storage.text import read_text

_BOOLS = {"true": True, "1": True, "false": False, "0": False}
_DATE_UNITS = ("Y", "M", "W", "D")
_NEAREST = 3
_COMPARED_CHARACTERS = 200  # difflib takes quadratic time.
KEY = "key"
_TITLE_LINES = 10
_DELIMITERS = ",;\t|"
_INVISIBLE = "\ufeff\u200b\x1a"


@dataclass(frozen=True)
class Condition:
    """A record meets it if its feature `name`, or an element of that, is one of some values.

    Attributes:
        given: The values as the user gave them. None stands for a gap.
        elements: Each of them as it would be stored, and null for a gap.
    """

    name: str
    feature: Feature
    given: Sequence[Any]
    elements: pa.Array

    @classmethod
    def of(cls, name: str, feature: Feature, given: Sequence[Any]) -> "Condition":
        if feature.is_image or feature.dtype in dtypes.COMPLEX:
            raise UsageError(f"Records cannot be chosen by {name!r}, which is {feature.describe()}.")
        parser = _ElementParser(name, feature)
        elements = [None if value is None else parser.parse(value) for value in given]
        if feature.dtype in dtypes.STRINGS:
            return cls(name, feature, given, pa.array(elements, pa.large_binary()))
        dtype = np.int64 if feature.classes else dtypes.numpy_dtype(feature.dtype)
        numbers = np.array([0 if one is None else one for one in elements], dtype)
        return cls(name, feature, given, _make_comparable(numbers, np.array([one is None for one in elements], bool)))

    def plus(self, values: Iterable[Any]) -> "Condition":
        more = Condition.of(self.name, self.feature, list(values))
        elements = pa.concat_arrays([self.elements, more.elements])
        return Condition(self.name, self.feature, [*self.given, *more.given], elements)

    @property
    def is_text(self) -> bool:
        return self.feature.dtype in dtypes.STRINGS or bool(self.feature.classes)

    @cached_property
    def texts(self) -> set[str]:
        """The given values of a feature that `is_text`. An id counts as its class's name."""
        if classes := self.feature.classes:
            named = {value for value in self.given if isinstance(value, str)}
            return named | {classes[n] for n in self.elements.drop_null().to_pylist() if 0 <= n < len(classes)}
        return {as_text(value) for value in self.given if value is not None} if self.is_text else set()

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(fold, self.texts))

    def _texts_in(self, column: Column) -> list[str]:
        if classes := self.feature.classes:
            return [classes[n] for n in np.unique(column.values).tolist() if 0 <= n < len(classes)]
        return list(map(as_text, pc.unique(_make_comparable(column.values)).to_pylist())) if len(column.values) else []

    def variants_in(self, column: Column) -> set[str]:
        """The values of these records that are not given, and differ from one that is only as `fold` ignores."""
        if not self.is_text:
            return set()
        return {text for text in self._texts_in(column) if fold(text) in self._folded} - self.texts

    def neighbours_in(self, column: Column, value: Any) -> list[Any]:
        """A few values of these records, among which are those nearest to `value`."""
        if not self.is_text:
            present = np.unique(column.values)
            place = int(np.searchsorted(present, _ElementParser(self.name, self.feature).parse(value)))
            return list(present[max(0, place - 1) : place + 1])
        # A slip leaves the start or the end as it is, so what was meant sorts close by, forwards or backwards.
        found, texts = set(), self._texts_in(column)
        for step in (1, -1):
            ordered = sorted((fold(text)[::step], text) for text in texts)
            place = bisect.bisect(ordered, (fold(as_text(value))[::step],))
            found |= {text for _, text in ordered[max(0, place - _NEAREST) : place + _NEAREST]}
        return self.nearest(found, value)

    def nearest(self, candidates: Iterable[Any], value: Any) -> list[Any]:
        """Of texts the most alike; of numbers the next below and the next above."""
        if not self.is_text:
            present = np.unique(np.array(list(candidates), dtypes.numpy_dtype(self.feature.dtype)))
            return self.neighbours_in(Column.dense(present), value)
        wanted = fold(as_text(value))[:_COMPARED_CHARACTERS]

        def likeness(text: str) -> float:
            return difflib.SequenceMatcher(None, fold(text)[:_COMPARED_CHARACTERS], wanted).ratio()

        return sorted(sorted(set(candidates)), key=likeness, reverse=True)[:_NEAREST]

    def met_by(self, column: Column) -> Array:
        """Whether each record meets it."""
        is_met = np.zeros(len(column), bool)
        is_wanted = pc.is_in(_make_comparable(column.values), self.elements).to_numpy(zero_copy_only=False)
        is_met[column.rows_of(np.flatnonzero(is_wanted))] = True
        if self.elements.null_count and column.present is not None:
            is_met |= ~column.present
        return is_met

    def found_in(self, column: Column) -> Array:
        """The indexes of the given values that these records have."""
        is_found = pc.is_in(self.elements, _make_comparable(column.values)).to_numpy(zero_copy_only=False)
        if len(column.shapes) < len(column):
            is_found = is_found | self.elements.is_null().to_numpy(zero_copy_only=False)
        return np.flatnonzero(is_found)


def _make_comparable(values: Any, is_null: Array | None = None) -> pa.Array:
    """Elements in a form in which equal values have equal bits."""
    if not isinstance(values, np.ndarray):
        return values.cast(pa.large_binary())
    if values.dtype.kind in "mM":
        values = values.view(np.int64)
    elif values.dtype.kind in "iu":
        values = values.astype(np.int64, copy=False)  # A uint64 wraps round, and stays distinct.
    elif values.dtype.name in dtypes.FLOATS:
        values = np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0)  # Adding 0 turns -0.0 into 0.0.
    return pa.array(values, mask=is_null)


def as_text(value: Any) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def fold(text: str) -> str:
    """Without its case, its Unicode form and the spaces around it, by which people's addresses and names vary."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def as_values(given: Any) -> list[Any]:
    """One value or several, as a list."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    if isinstance(given, np.ndarray):
        return list(given.reshape(-1))
    return list(given)


class _ElementParser:
    """Reads text, or a Python or NumPy value, as an element of a feature. It never rounds to a neighbour's value."""

    def __init__(self, name: str, feature: Feature) -> None:
        self._name, self._feature = name, feature
        self._ids = {label: class_id for class_id, label in enumerate(feature.classes or ())}

    def parse(self, value: Any) -> Any:
        dtype = self._feature.dtype
        try:
            if self._ids:
                return self._parse_class(value)
            if dtype in dtypes.STRINGS:
                return self._parse_string(value)
            if dtype == "bool":
                return _BOOLS[str(value).strip().lower()]
            if dtype in dtypes.INTEGERS:
                return self._parse_integer(value)
            return self._parse_time(value) if dtypes.is_time(dtype) else self._parse_float(value)
        except (ValueError, KeyError, TypeError, ArithmeticError):
            raise UsageError(f"Feature {self._name!r} is {dtype}, and cannot hold {show_value(value)}.") from None

    def _parse_class(self, value: Any) -> int:
        if isinstance(value, str):
            return self._ids.get(value, len(self._ids))  # An unknown name gets an id that no record has.
        class_id = self._parse_integer(value)
        if self._ids.get(str(class_id), class_id) != class_id:
            raise UsageError(
                f"{class_id} may be an id or a name among the classes of {self._name!r}. Give the name as text."
            )
        return class_id

    def _parse_string(self, value: Any) -> bytes:
        if isinstance(value, bytes):
            return value
        if not isinstance(value, str | int | np.integer):
            raise TypeError
        return str(value).encode(errors="surrogateescape")

    def _parse_integer(self, value: Any) -> int:
        number, span = Decimal(str(value)), np.iinfo(self._feature.dtype)
        # A spreadsheet shows a long number as 1.23E+15, which has lost its last digits.
        is_shortened = isinstance(value, str) and "e" in value.lower()
        if is_shortened or not span.min <= number <= span.max or number != int(number):
            raise ValueError
        return int(number)

    def _parse_float(self, value: Any) -> Any:
        """0.1 stands for the float32 that prints as 0.1."""
        number = float(value)
        with np.errstate(over="ignore"):
            stored = np.array(number).astype(dtypes.numpy_dtype(self._feature.dtype))[()]
        if not np.isnan(number) and number not in (float(stored), float(str(stored))):
            raise ValueError
        return stored

    def _parse_time(self, value: Any) -> Any:
        dtype = np.dtype(self._feature.dtype)
        unit = np.datetime_data(dtype)[0]
        if dtype.kind == "m" and re.fullmatch(r"-?\d+", str(value)):
            return np.array(int(value), dtype)[()]
        time = dtype.type(value.isoformat() if dtype.kind == "M" and hasattr(value, "isoformat") else value)
        times, is_changed = cast_numbers(np.array([time]), dtype.name)
        if is_changed[0] or (np.isnat(time) and not str(value).strip()):
            raise ValueError
        if dtype.kind == "M" and np.datetime_data(time.dtype)[0] in set(_DATE_UNITS) - {unit}:
            raise UsageError(
                f"{show_value(value)} is a span of time, and {self._name!r} is matched by single values, "
                f"such as {times[0]}."
            )
        return times[0]


def show_value(value: Any) -> str:
    return repr(str(value)) if isinstance(value, str) else str(value)


# A file of keys, one to a line, as a person or a spreadsheet has saved it.


def tidy_line(line: str) -> str:
    """A line without the spaces, quotes and empty cells around it. Nothing is left of a comment."""
    text = re.sub(rf"^[\s{_DELIMITERS}{_INVISIBLE}]+|[\s{_DELIMITERS}{_INVISIBLE}]+$", "", line)
    if re.match(r"#(\s|$)", text):
        return ""
    if quoted := re.fullmatch(r"""(["'])(.*)\1""", text):
        text = quoted[2].replace(quoted[1] * 2, quoted[1])
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class KeyFile:
    """The `values` of the feature `name`. `are_literal` if they are lines as they stand, which may yet be tidied."""

    name: str
    values: list[str]
    are_literal: bool

    @classmethod
    def read(cls, url: str, schema: Schema) -> "KeyFile":
        where = storage.shown(url)
        lines = {number: line for number, line in enumerate(_read_lines(url), 1) if line.strip()}
        first = next((number for number, line in lines.items() if tidy_line(line)), None)
        name = None if first is None else _read_heading(lines[first], schema, where)
        if first is not None and name is not None:
            del lines[first]
        if not any(map(tidy_line, lines.values())):
            raise UsageError(f"{where} lists no key.")
        if name is None:
            _require_no_title(lines, schema, where)
        if name is None and KEY not in schema:
            raise UsageError(
                f"The dataset has no feature {KEY!r}. Start {where} with a line that names the feature which its "
                f"values belong to: {listing(list(schema))}."
            )
        name = name or KEY
        feature = schema[name]
        if feature.dtype in dtypes.STRINGS:
            return cls(name, list(lines.values()), are_literal=True)
        values, parser, classes = [], _ElementParser(name, feature), set(feature.classes or ())
        for number, line in lines.items():
            if value := line if line in classes else tidy_line(line):
                with context(f"{where}, line {number}"):
                    parser.parse(value)
                values.append(value)
        return cls(name, values, are_literal=False)


def _read_lines(url: str) -> list[str]:
    if not storage.is_file(url):
        raise UsageError(f"There is no file {storage.shown(url)}.")
    return re.split(r"\r\n|\r|\n", read_text(url))


def _require_no_title(lines: dict[int, str], schema: Schema, where: str) -> None:
    """Under a title, the values of another feature would be taken for keys, which other records may have."""
    others = {name.casefold() for name in schema if name != KEY}
    for number, line in itertools.islice(lines.items(), _TITLE_LINES):
        if tidy_line(line).casefold() in others:
            raise UsageError(
                f"{where}, line {number} names the feature {tidy_line(line)!r}. If it is the heading, remove the lines "
                f"above it. If it is a key, start the file with a line that says {KEY}."
            )


def _read_heading(line: str, schema: Schema, where: str) -> str | None:
    """The feature that a first line names, if it names one."""
    names = {name.casefold(): name for name in schema}
    text = tidy_line(line)
    if text in schema:
        return text
    if text.casefold() in names:
        return names[text.casefold()]
    if any(tidy_line(cell).casefold() in names for cell in re.split(f"[{_DELIMITERS}]", line)):
        raise UsageError(f"{where} has several columns ({text}). Keep only the one that tells what to delete.")
    return None
