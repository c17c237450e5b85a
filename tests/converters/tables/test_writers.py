"""Tables as `csv`, pandas and NumPy write them come back as written, at once or by an answer that is offered."""

import csv
import io
import math
import os
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import put
from support.tables import choices, read, read_text

EXAMPLES = int(os.environ.get("TABLE_EXAMPLES", "60"))
MOST_FLAGS = 4
NAMES = ["id", "age", "city", "price", "unit price", "Größe", "x1", "x2", "label", "note"]
WORDS = st.sampled_from(["cat", "dog", "New York", "Zoë", "a-kind", "img1.jpg", "it's", "red fox"])
PIECES = ["word", "and", " ", ", ", ",", ";", "|", "\t", '"', '""', "'", "\n", "\\", "#", "é"]
PROSE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).filter(lambda text: "word" in text)
INTEGERS = st.integers(-50, 3000) | st.integers(0, 3) | st.integers(-(2**53), 2**53)
FLOATS = st.floats(-1e6, 1e6).map(lambda value: round(value, 2)) | st.floats(-1e12, 1e12, allow_subnormal=False)
DELIMITERS = st.sampled_from([",", ",", "\t", ";", "|", " "])
LINE_ENDS = st.sampled_from(["\n", "\r\n"])


@dataclass
class Written:
    text: str
    names: list | None
    rows: list


@st.composite
def tables(draw, kinds=(INTEGERS, FLOATS, WORDS, PROSE), gaps=True):
    """Names, or None for no header, and rows. With text alone, nothing tells that a header is missing."""
    columns = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=5))
    cells = [st.one_of(kind, kind, kind, st.none()) if gaps and draw(st.booleans()) else kind for kind in columns]
    rows = draw(st.lists(st.tuples(*cells), min_size=2, max_size=12))
    assume(all(any(cell is not None for cell in column) for column in zip(*rows, strict=True)))
    assume(all(any(cell is not None for cell in row) for row in rows))  # A row with no value is skipped.
    has_header = draw(st.booleans()) or not any(isinstance(cell, int | float) for cell in rows[0])
    return (draw(st.permutations(NAMES))[: len(columns)] if has_header else None), rows


QUOTING = st.sampled_from(
    [
        {"quoting": csv.QUOTE_MINIMAL},
        {"quoting": csv.QUOTE_MINIMAL},
        {"quoting": csv.QUOTE_ALL},
        {"quoting": csv.QUOTE_NONNUMERIC},
        {"quoting": csv.QUOTE_NONE, "escapechar": "\\"},
        {"quoting": csv.QUOTE_NONE, "quotechar": None},
        {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"},
        {"quoting": csv.QUOTE_NONNUMERIC, "quotechar": "'"},
    ]
)


def is_in_reach(text, dialect, rows):
    """Some files are byte for byte what the usual dialect writes for other values, so no reader could tell."""
    if any(line and not line.strip(" ") for line in text.splitlines()):
        return False
    texts = [cell for row in rows for cell in row if isinstance(cell, str)]
    if "escapechar" in dialect:
        is_one_column = len(rows[0]) == 1 and "\\" in text
        return not is_one_column and not any("\\" in cell or "\n" in cell for cell in texts)
    if dialect.get("quotechar", '"') is None:
        return not any(cell.strip().startswith(('"', "'")) and cell.strip().endswith(('"', "'")) for cell in texts)
    return True


@st.composite
def by_csv(draw):
    names, rows = draw(tables())
    dialect, file = draw(QUOTING), io.StringIO()
    try:
        writer = csv.writer(file, delimiter=draw(DELIMITERS), lineterminator=draw(LINE_ENDS), **dialect)
        writer.writerows([names, *rows] if names else rows)
    except csv.Error:
        assume(False)
    assume(is_in_reach(file.getvalue(), dialect, rows))
    return Written(file.getvalue(), names, rows)


@st.composite
def by_pandas(draw):
    names, rows = draw(tables())
    dialect, delimiter, has_index = draw(QUOTING), draw(DELIMITERS), draw(st.booleans())
    decimal = draw(st.sampled_from(".,")) if delimiter == ";" else "."
    try:
        text = pd.DataFrame(rows, columns=names).to_csv(
            sep=delimiter, header=names is not None, index=has_index, decimal=decimal, **dialect
        )
    except csv.Error:
        assume(False)
    assume(is_in_reach(text, dialect, rows))
    if has_index:
        return Written(text, names and ["column_1", *names], [(index, *row) for index, row in enumerate(rows)])
    return Written(text, names, rows)


@st.composite
def by_numpy(draw):
    kind, formats = draw(st.sampled_from([(INTEGERS, ["%d", "%8d", "%.18e"]), (FLOATS, ["%.18e", "%s", "%25.17g"])]))
    names, rows = draw(tables([kind], gaps=False))
    names = names and [name.replace(" ", "_") for name in names]
    delimiter, file = draw(st.sampled_from([" ", ",", "\t", ", ", ";", "   "])), io.StringIO()
    comments = draw(st.sampled_from(["# ", ""]))
    title, footer = (draw(st.sampled_from(["", "Made by a model, for the second run."])) for _ in range(2))
    header = "\n".join(filter(None, [comments and title, delimiter.join(names or [])]))
    options = {"header": header, "footer": comments and footer, "comments": comments}
    np.savetxt(file, np.array(rows), draw(st.sampled_from(formats)), delimiter, **options)
    return Written(file.getvalue(), names, rows)


def is_same(found, expected):
    """Delimited text does not tell an empty text from a gap."""
    if expected is None:
        return found in (None, "") or (isinstance(found, float) and math.isnan(found))
    return found == expected and isinstance(found, str) == isinstance(expected, str)


def is_right(found, written):
    if found.rejects or len(found.rows) != len(written.rows) or len(found.columns) != len(written.rows[0]):
        return False
    pairs = zip(found.rows, written.rows, strict=True)
    names = [name.replace("row_name", "column_1") for name in found.columns]
    return written.names in (None, names) and all(all(map(is_same, *pair)) for pair in pairs)


def leads_to(written, flags=()):
    try:
        found = read("a.csv", *flags)
    except sw.Error as error:
        message = str(error)
    else:
        return is_right(found, written)
    ways = [way for way in choices(message) if way[0] not in flags or way[0] == "--cast"]
    return len(flags) < 2 * MOST_FLAGS and any(leads_to(written, (*flags, *way)) for way in ways)


@settings(max_examples=3 * EXAMPLES)
@given(by_csv() | by_pandas() | by_numpy())
def test_a_written_table_is_read_right_or_with_advice_that_makes_it_right(written):
    put("a.csv", written.text)
    assert leads_to(written)


LINES = st.sampled_from(["7,cat,0.5", '8,"a, b",1', "", " ", ",,", "id,kind,x", "# a remark", "9,short", '1,"a" b,2'])


@settings(max_examples=EXAMPLES)
@given(st.lists(LINES, max_size=12), LINE_ENDS, st.integers(0, 2), st.integers(0, 2))
def test_each_line_is_a_record_a_reject_or_counted_in_a_note(lines, line_end, first, last):
    lines = ["# made by hand", "A title", "id,kind,x", *["1,dog,2.5"] * 20, *lines]
    found = read_text(line_end.join(lines) + line_end, "--skip-bad", 99, "--skip-first", first, "--skip-last", last)
    counted = sum(map(int, re.findall(r"(?:Skipped|left out) (\d+) ", " ".join(found.notes))))
    assert 1 + len(found.rows) + len(found.rejects) + counted + first + last == len(lines)
