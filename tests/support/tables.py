"""Survey a table as the command line would, without the pipeline that takes most of a small conversion's time."""

import inspect
import re
import shlex
import tempfile
from dataclasses import dataclass

import numpy as np

import shardwright as sw
from shardwright.blocks.checks import cast_column
from shardwright.blocks.columns import Column
from shardwright.cli import main
from shardwright.converters.source import Context, Rows
from shardwright.errors import addressing
from support import asked, column, put, stored

COMMAND = main.commands["convert"].commands["table"]
SOURCE_KEYWORDS = set(inspect.signature(sw.Table).parameters) - {"images"}
_ADVICE = re.compile(r"--[a-z-]+ (?:(?:'[^']*'|\"[^\"]*\")+|\S+?)(?=[.,;]?(?:\s|$))")


@dataclass
class Read:
    """Each feature's values, with None for a gap, and all that was said."""

    columns: dict
    dtypes: dict
    rejects: list
    notes: list
    features: dict

    @property
    def rows(self):
        return list(zip(*self.columns.values(), strict=True))


def values_of(column, count, dtype):
    if dtype.startswith("datetime"):
        column, _ = cast_column(column, dtype)
    items = column.values.tolist() if isinstance(column.values, np.ndarray) else column.values.to_pylist()
    if column.dtype == "float32":
        items = [float(str(item)) for item in column.values]
    values, start = [None] * count, 0
    for row, shape, size in zip(column.rows, column.shapes, column.sizes, strict=True):
        values[row] = np.array(items[start : start + size], object).reshape(shape).tolist()
        start += size
    return values


def read(*arguments):
    """`arguments` are those of `convert table`."""
    given = COMMAND.make_context("table", [*map(str, arguments), "-o", "unused"]).params
    casts = dict(text.rsplit("=", 1) for text in given["cast"])
    with tempfile.TemporaryDirectory() as scratch, addressing(command_line=True):
        context = Context(
            lambda label, function, tasks: list(map(function, tasks)),
            scratch,
            casts=casts,
            budget=lambda count: int(given["skip_bad"]),
            own_splits=given["own_splits"],
        )
        survey = sw.Table(**{key: given[key] for key in SOURCE_KEYWORDS}).survey(context)
        context.decisions.require_answers()
        notes = [*map(str, context.decisions.taken), *survey.notes]
        part = survey.part(Rows.span(0, survey.count))
        columns, rejects = {name: [] for name in survey.features}, []
        for block in part.blocks():
            rejects += [f"{part.origin(reject.position)}: {reject.reason}" for reject in block.rejects]
            for name, values in columns.items():
                found = block.columns.get(name) or Column.absent(len(block))
                values += values_of(found, len(block), survey.features[name].dtype)
    dtypes = {name: feature.dtype for name, feature in survey.features.items()}
    return Read(columns, dtypes, rejects, notes, survey.features)


def read_text(text, *flags):
    return read(put("a.csv", text), *flags)


def said(*arguments):
    """The error of a reading, or the lines of its summary."""
    try:
        return "\n".join(read(*arguments).notes)
    except sw.Error as error:
        return str(error)


def answers(*arguments):
    """The reading by each command that a stopped conversion prints, in their order."""
    return [read(*command[2:]) for command in asked("convert", "table", *arguments, "-o", "out").values()]


def choices(message):
    """Each way to go on that a message gives, as a list of arguments. Flags that stand together are one way."""
    found, end = [], None
    for match in _ADVICE.finditer(message):
        is_joined = end is not None and message[end : match.start()] in (" ", " with ")
        if not is_joined:
            found.append([])
        found[-1] += shlex.split(match[0])
        end = match.end()
    return [choice for choice in found if not {"N", "NAME", "CHAR", "--skip-bad"} & set(choice)]


def table(data, name="a.csv", out="out", cast=None, **options):
    return stored(sw.Table(put(name, data), **options), out, cast=cast, overwrite=True)


def contents(data):
    return {name: (feature.dtype, column(data, name)) for name, feature in data.schema.items()}
