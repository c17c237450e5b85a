"""A file of keys, one to a line, as a person or a spreadsheet has saved it.

A key may really have spaces, quotes or commas. So a line is first looked for as it stands, and only if no record has
that is it `tidied`.
"""

import itertools
import re
import unicodedata
from dataclasses import dataclass

from shardwright import storage
from shardwright.errors import UsageError, context, listing
from shardwright.format import dtypes
from shardwright.format.schema import Schema
from shardwright.pipelines.matching import ValueReader
from shardwright.storage.text import read_text

KEY = "key"
_TITLE_LINES = 10
_DELIMITERS = ",;\t|"
_INVISIBLE = "\ufeff\u200b\x1a"


def tidied(line: str) -> str:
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
        lines = {number: line for number, line in enumerate(_lines(url), 1) if line.strip()}
        first = next((number for number, line in lines.items() if tidied(line)), None)
        name = None if first is None else _heading(lines[first], schema, where)
        if first is not None and name is not None:
            del lines[first]
        if not any(map(tidied, lines.values())):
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
        values, reader, classes = [], ValueReader(name, feature), set(feature.classes or ())
        for number, line in lines.items():
            if value := line if line in classes else tidied(line):
                with context(f"{where}, line {number}"):
                    reader.element(value)
                values.append(value)
        return cls(name, values, are_literal=False)


def _lines(url: str) -> list[str]:
    if not storage.is_file(url):
        raise UsageError(f"There is no file {storage.shown(url)}.")
    return re.split(r"\r\n|\r|\n", read_text(url))


def _require_no_title(lines: dict[int, str], schema: Schema, where: str) -> None:
    """Under a title, the values of another feature would be taken for keys, which other records may have."""
    others = {name.casefold() for name in schema if name != KEY}
    for number, line in itertools.islice(lines.items(), _TITLE_LINES):
        if tidied(line).casefold() in others:
            raise UsageError(
                f"{where}, line {number} names the feature {tidied(line)!r}. If it is the heading, remove the lines "
                f"above it. If it is a key, start the file with a line that says {KEY}."
            )


def _heading(line: str, schema: Schema, where: str) -> str | None:
    """The feature that a first line names, if it names one."""
    names = {name.casefold(): name for name in schema}
    text = tidied(line)
    if text in schema:
        return text
    if text.casefold() in names:
        return names[text.casefold()]
    if any(tidied(cell).casefold() in names for cell in re.split(f"[{_DELIMITERS}]", line)):
        raise UsageError(f"{where} has several columns ({text}). Keep only the one that tells what to delete.")
    return None
