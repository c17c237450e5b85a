"""Which columns become which features, and in what form the columns have to be spooled for that."""

import fnmatch
import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright import limits
from shardwright.converters.source import Context
from shardwright.converters.spool import Spool
from shardwright.converters.tables.cells import Notation
from shardwright.converters.tables.feature_blocks import ArrayColumns
from shardwright.converters.tables.spooling import ReadAgain, SpooledTable, WantedColumns, fold_name, is_pattern
from shardwright.errors import DataError, UsageError, listing, option, unknown
from shardwright.schema import dtypes
from shardwright.schema.feature import Feature

Sources = dict[str, str | ArrayColumns]
# An object with so many keys, which so few of the records have, maps data to data.
_MANY_KEYS, _RARE_SHARE = 100, 0.05


@dataclass(frozen=True)
class ColumnRequest:
    """What the user and the schema say of the features. `chosen` gives the column of each, or is None for all."""

    chosen: Mapping[str, str] | None
    labels: Sequence[str]
    images: Sequence[str]
    json: Sequence[str]
    context: Context

    @functools.cached_property
    def features(self) -> dict[str, str] | None:
        """To make a column a label, an image or JSON is to choose it too."""
        if self.chosen is None:
            return None
        marked = (
            name for name in (*self.labels, *self.images, *self.json) if name.partition("/")[0] not in self.chosen
        )
        return {**self.chosen, **{name: name for name in marked if name not in self.chosen}}

    def column(self, name: str) -> str:
        """The column behind a feature, also behind one that is a member of a renamed struct."""
        chosen = self.features or {}
        parent = name
        while parent and parent not in chosen:
            parent = parent.rpartition("/")[0]
        return chosen[parent] + name.removeprefix(parent) if parent else name

    @property
    def mentioned(self) -> list[str]:
        context = self.context
        return [*(self.features or ()), *self.labels, *self.images, *self.json, *context.casts, *context.declared]

    @property
    def all_labels(self) -> list[str]:
        declared = [name for name, feature in self.context.declared.items() if feature.traits.names_classes]
        return list(dict.fromkeys([*self.labels, *declared]))

    @property
    def all_images(self) -> list[str]:
        declared = [name for name, feature in self.context.declared.items() if feature.is_image]
        return list(dict.fromkeys([*self.images, *declared]))

    def wanted(self, notation: Notation) -> WantedColumns:
        context, declared, labels = self.context, self.context.declared, self.all_labels

        def columns(names: Collection[str]) -> frozenset[str]:
            return frozenset(map(self.column, names))

        typed = {*context.casts, *declared}
        as_json = {*self.json, *(name for name, feature in declared.items() if feature.traits.holds_json)}
        lists = {name: feature for name, feature in declared.items() if feature.shape and name not in context.reshaped}
        as_text = {name for name in typed - as_json - lists.keys() if context.wanted_dtype(name) == "text"}
        # Where the stored classes are the ids' own digits, the ids must not become names.
        numbered = {
            name for name in declared if all(item.lstrip("-").isdigit() for item in declared[name].classes or "x")
        }
        # A reshape parses the text of one cell by itself.
        reshaped = {name for name in context.reshaped if not is_pattern(self.column(name))}
        members = {name: feature.columns for name, feature in declared.items() if feature.columns}
        return WantedColumns(
            columns=tuple(self.features.values()) if self.features else None,
            as_text=columns(as_text),
            as_json=columns(as_json),
            arrays={
                self.column(name): Feature(
                    "float64" if feature.dtype in dtypes.FLOATS else feature.dtype, feature.shape
                )
                for name, feature in lists.items()
                if name not in (*labels, *self.all_images) and not dtypes.is_time(feature.dtype)
            },
            labels=columns(labels).union(*(members.get(name, ()) for name in labels)),
            as_stored=columns(typed.difference(labels) | numbered),
            unparsed=columns({*as_text, *self.all_images, *reshaped}),
            mentioned=columns(self.mentioned).union(*members.values()),
            notation=notation,
        )


def require_one_spelling(tables: Sequence[SpooledTable], wanted: WantedColumns) -> None:
    """Have a column read again under the name that the user, or an earlier file, spells with other case or spaces."""
    spellings = {fold_name(name): name for name in sorted(wanted.mentioned)}
    seen: list[tuple[str, str]] = []
    several: set[str] = set()  # One file has both a and A, so they are two columns.
    for table in tables:
        objects = {name for block in table.blocks for name in block.nesting.objects}
        tops = dict.fromkeys(top if (top := name.partition("/")[0]) in objects else name for name in table.names)
        own = [(name, fold_name(name)) for name in tops]
        several.update(key for key, count in Counter(key for _, key in own).items() if count > 1)
        seen += own
    spelt = {name: spellings.setdefault(key, name) for name, key in seen if key not in several}
    settled = wanted.mentioned.union(wanted.renamed)
    if renamed := {name: new for name, new in spelt.items() if name != new and name not in settled}:
        raise ReadAgain(replace(wanted, renamed={**wanted.renamed, **renamed}))


def require_one_form(tables: Sequence[SpooledTable], spooled: Spool, wanted: WantedColumns) -> None:
    """Have the columns whose values fit no array read again: lists and objects as JSON, and the others as cells."""
    blocks = [block for table in tables for block in table.blocks]
    lists, objects, misfits = (
        {name for block in blocks for name in getattr(block.nesting, what)} for what in ("lists", "objects", "misfits")
    )
    forms: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for name, seen in (item for block in blocks for item in block.observed.features.items()):
        if seen.present and seen.dtype:
            forms[name].add((dtypes.family(seen.dtype.replace("bytes", "text")), len(seen.most or ())))
    for name, own in forms.items():
        if len(own) > 1 or name in objects or (name in lists and not any(rank for _, rank in own)):
            misfits.add(name)
    keys, values = Counter[str](), Counter[str]()
    for name, seen in spooled.observed.features.items():
        for parent in objects.intersection(_ancestors(name)):
            keys[parent] += 1
            values[parent] += seen.present
    misfits.update(
        n for n, count in keys.items() if count >= _MANY_KEYS and values[n] < _RARE_SHARE * count * spooled.count
    )

    as_json, mixed = set[str](), set[str]()
    for name in misfits - wanted.as_json - wanted.arrays.keys():
        # The members of a list of objects mean little apart, unless the user has asked for them so.
        outer = next((parent for parent in _ancestors(name) if parent in lists), name)
        if any(other.startswith(f"{outer}/") for other in wanted.mentioned):
            outer = name
        is_nested = name in objects or not lists.isdisjoint([*_ancestors(name), name])
        (as_json if is_nested else mixed).add(outer)
    # What the user gives a type keeps it, and a list in the place of one of its values is a bad record.
    mixed |= as_json & wanted.as_stored
    as_json -= mixed
    if not (as_json <= wanted.as_json and mixed <= wanted.mixed):
        raise ReadAgain(replace(wanted, as_json=wanted.as_json | as_json, mixed=wanted.mixed | mixed))


def _ancestors(name: str) -> list[str]:
    """a and a/b, for a/b/c."""
    return [name[:index] for index, letter in enumerate(name) if letter == "/"]


def parents_in(spooled: Spool) -> frozenset[str]:
    """An empty list or a null, where other rows have objects, is no column of its own."""
    seen = spooled.observed.features
    above = {parent for name in seen for parent in _ancestors(name)}
    return frozenset(name for name in above & seen.keys() if seen[name].dtype is None)


def require_same_columns(
    tables: Sequence[SpooledTable],
    splits: Sequence[str] | None,
    hollow: Collection[str],
    wanted: WantedColumns,
    context: Context,
) -> None:
    """Splits may differ in some named columns, as test files have an index in place of their label."""
    filled = [(table, split) for table, split in zip(tables, splits or [""] * len(tables), strict=True) if table.count]
    takes = functools.cache(wanted.takes)
    names = [{name for name in table.names if takes(name) and name not in hollow} for table, _ in filled]
    first_of_split: dict[str, int] = {}
    for index, (table, split) in enumerate(filled):
        peer = first_of_split.setdefault(split, index)
        if peer == index:
            odd = names[index] ^ names[0]
            is_in_array = any(fnmatch.filter(odd.difference(wanted.columns or ()), own) for own in wanted.patterns)
            have_no_name = not odd.isdisjoint(table.unnamed | filled[0][0].unnamed)
            are_alike = 2 * len(names[index] & names[0]) >= min(len(names[index]), len(names[0])) > 0
            peer = index if are_alike and not is_in_array and not have_no_name else 0
        if odd := names[index] ^ names[peer]:
            advice = f"Choose the common ones with {option('features')}."
            if table.delimiter and names[peer].isdisjoint(names[index]):
                advice = f"If the files have no header, pass {option('header_row', 0)}."
            other = filled[peer][0].shown
            raise DataError(f"{table.shown} and {other} do not both have the columns {listing(sorted(odd))}. {advice}")
    for split, index in first_of_split.items():
        if lacking := sorted(set().union(*names) - names[index]):
            context.decisions.take(f"The split {split} has no column {listing(lacking)}, so it has gaps there.")


def sources_of(
    spooled: Spool, choices: ColumnRequest, hollow: Collection[str], row_numbers: Collection[str]
) -> Sources:
    """The column or the columns behind each feature. No pattern matches the `row_numbers`."""
    context, parents = choices.context, parents_in(spooled)
    columns = {name: None for name in spooled.observed.features if name not in parents and name not in hollow}
    sources: Sources = {}
    if choices.features is None:
        sources |= _stored_arrays(columns, row_numbers, spooled, context)
        used = {column for source in sources.values() if isinstance(source, ArrayColumns) for column in source.columns}
        if sources:
            used.update(name for name in row_numbers if name not in context.declared)
        sources |= {name: name for name in columns if name not in used}
    for name, wanted in (choices.features or {}).items():
        under = [wanted] if wanted in columns else [column for column in columns if column.startswith(f"{wanted}/")]
        sources.update({name + column.removeprefix(wanted): column for column in under})
        if not under:
            sources |= _match_pattern(name, wanted, columns, row_numbers, spooled, choices)
    if len(sources) > limits.FEATURES:
        raise DataError(f"The records have {len(sources):,} features, over the limit of {limits.FEATURES:,}.")
    return sources


def _stored_arrays(columns: Collection[str], row_numbers: Collection[str], spooled: Spool, context: Context) -> Sources:
    """The arrays that the schema makes of these columns. A lone one is offered all that are left, so none is lost."""
    stored = {name: feature.columns for name, feature in context.declared.items() if feature.columns}
    left = [column for column in columns if column not in context.declared and column not in row_numbers]
    is_alone = len(stored) == 1 and not context.is_partial
    return {
        name: _gather(name, [column for column in left if is_alone or column in members], spooled, context)
        for name, members in stored.items()
        if name not in columns and any(member in columns for member in members)
    }


def _match_pattern(
    name: str,
    pattern: str,
    columns: Collection[str],
    row_numbers: Collection[str],
    spooled: Spool,
    choices: ColumnRequest,
) -> Sources:
    context, named = choices.context, set((choices.features or {}).values())
    matched = [column for column in columns if fnmatch.fnmatchcase(column, pattern) and column not in named]
    kept_apart = [column for column in matched if column == context.split_by]
    if left_out := [column for column in matched if column in row_numbers]:
        context.decisions.take(f"Left {listing(left_out)} out of {name}: it is the index that pandas writes.")
    members = [column for column in matched if column not in (*left_out, *kept_apart)]
    if not members or not is_pattern(pattern):
        raise unknown("column", pattern, columns)
    if name == pattern:
        raise UsageError(f"The array of {pattern!r} needs a name, as in {option('features', {'values': pattern})}.")
    return {name: _gather(name, members, spooled, context), **{column: column for column in kept_apart}}


def _gather(name: str, columns: Sequence[str], spooled: Spool, context: Context) -> ArrayColumns:
    """An array that is stored already takes its columns by name, in its own order."""
    seen = spooled.observed.features
    if name in context.declared and (stored := context.declared[name].columns):
        lacking, others = sorted(set(stored).difference(columns)), sorted(set(columns).difference(stored))
        if lacking or others:
            found = [f"{verb} {listing(own)}" for verb, own in (("lacks", lacking), ("has", others)) if own]
            raise DataError(f"Feature {name!r} is made of {listing(stored)}, and this source {' and '.join(found)}.")
        columns = stored
    found_types = {seen[column].dtype or "" for column in columns if seen[column].present}
    nested = [column for column in columns if seen[column].most or seen[column].empty]
    if nested or len(set(map(dtypes.family, found_types))) > 1 or "bytes" in found_types:
        what = f"{nested[0]} holds lists" if nested else f"they are {listing(sorted(found_types))}"
        raise UsageError(f"The columns of {name!r} cannot make one array: {what}.")
    dtype = functools.reduce(dtypes.promote, sorted(found_types)) if found_types else "text"
    if dtype in dtypes.INTEGERS and context.wanted_dtype(name) in dtypes.FLOATS:
        dtype = "float64"
    return ArrayColumns(name, tuple(columns), dtype)


def hub_images(sources: Sources, table: SpooledTable, spooled: Spool, choices: ColumnRequest) -> list[str]:
    """The features that the file calls images and holds the bytes of, unless the user speaks of those bytes."""
    columns, mentioned = {f"{column}/bytes" for column in table.images}, set(choices.mentioned)
    return [
        name.removesuffix("/bytes")
        for name, column in sources.items()
        if isinstance(column, str) and column in columns and name.endswith("/bytes") and name not in mentioned
        if spooled.observed.features[column].present
    ]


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
