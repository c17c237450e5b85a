"""Which spooled columns become which features."""

import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence

from shardwright.converters.source import Context
from shardwright.converters.spool import Spool
from shardwright.converters.tables.gathering import Gathered
from shardwright.converters.tables.tasks import SpooledTable
from shardwright.converters.tables.wanted import Wanted, is_pattern
from shardwright.errors import DataError, UsageError, listing, option, unknown

Sources = dict[str, str | Gathered]
_MANY_COLUMNS = 64
_TRAILING_NUMBER = re.compile(r"\d+$")


def parents_in(spooled: Spool) -> frozenset[str]:
    """An empty list or a null, where other rows have objects, is no column of its own."""
    seen = spooled.observed.features
    above = {name[:index] for name in seen for index, letter in enumerate(name) if letter == "/"}
    return frozenset(name for name in above & seen.keys() if seen[name].dtype is None)


def hollow_columns(spooled: Spool, tables: Sequence[SpooledTable]) -> set[str]:
    """The columns with neither a name nor a value, such as the one that a delimiter at each line's end makes."""
    seen = spooled.observed.features
    return {name for table in tables for name in table.unnamed if name in seen and not seen[name].present}


def require_same_columns(tables: Sequence[SpooledTable], wanted: Wanted, hollow: Collection[str]) -> None:
    filled = [table for table in tables if table.count]
    first = filled[0]

    def columns(table: SpooledTable) -> set[str]:
        names = table.blocks[0].observed.features
        return {name for name in names if wanted.takes(name) and name not in hollow}

    expected = columns(first)
    for table in filled[1:]:
        if odd := sorted(columns(table) ^ expected):
            advice = f"Choose the common ones with {option('features')}."
            if first.delimiter and expected.isdisjoint(columns(table)):
                advice = f"If the files have no header, pass {option('header_row', 0)}."
            raise DataError(f"{table.shown} and {first.shown} do not both have the columns {listing(odd)}. {advice}")


def sources_of(spooled: Spool, chosen: Mapping[str, str] | None, hollow: Collection[str], context: Context) -> Sources:
    """The column or the columns behind each feature. `chosen` has the user's names, columns and patterns."""
    seen, parents = spooled.observed.features, parents_in(spooled)
    columns = [name for name in seen if name not in parents and name not in hollow]
    if chosen is None:
        return {name: name for name in columns}
    known, named = set(columns), set(chosen.values())
    sources: Sources = {}
    for name, wanted in chosen.items():
        under = [wanted] if wanted in known else [column for column in columns if column.startswith(f"{wanted}/")]
        if under:
            sources.update({name + column.removeprefix(wanted): column for column in under})
            continue
        matched = [column for column in columns if fnmatch.fnmatchcase(column, wanted) and column not in named]
        if not matched or not is_pattern(wanted):
            raise unknown("column", wanted, columns)
        if name == wanted:
            raise UsageError(f"The array of {wanted!r} needs a name, as in {option('features', {'values': wanted})}.")
        sources[name] = Gathered.of(name, matched, seen, context.wanted_dtype(name))
    return sources


def with_hub_images(sources: Sources, images: Collection[str], spooled: Spool) -> Sources:
    """Hugging Face keeps an image as a struct of its bytes and its path. The one that is filled takes its name."""
    renamed, unused = {}, set()
    for name in images:
        column = sources.get(f"{name}/bytes")
        if name not in sources and isinstance(column, str):
            member = "bytes" if spooled.observed.features[column].present else "path"
            renamed[f"{name}/{member}"] = name
            path = sources.get(f"{name}/path")
            if member == "bytes" and isinstance(path, str) and not spooled.observed.features[path].present:
                unused.add(f"{name}/path")
    return {renamed.get(name, name): source for name, source in sources.items() if name not in unused}


def many_columns_note(names: Sequence[str], is_unnamed: bool) -> str | None:
    """For a table with a long run of numbered columns, such as pixel0 to pixel783."""
    runs: dict[str, list[str]] = {}
    for name in names:
        runs.setdefault(_TRAILING_NUMBER.sub("", name), []).append(name)
    stem, run = max(runs.items(), key=lambda item: len(item[1]))
    others = [name for name in names if _TRAILING_NUMBER.sub("", name) != stem]
    if len(run) < _MANY_COLUMNS or len(others) > _MANY_COLUMNS or is_pattern(stem):
        return None
    text = f"The {len(run):,} columns from {run[0]} to {run[-1]} are a feature each."
    if is_unnamed:
        example = option("features", [f"first={run[0]}", f"values={stem}*"])
        return f"{text} {example} keeps one apart, and makes one array of the rest."
    return f"{text} {option('features', [*others, f'values={stem}*'])} makes one array of them."
