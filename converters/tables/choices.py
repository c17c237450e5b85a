"""What the user, a schema and the files themselves say about the columns: which are taken, labels or images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardwright.converters.source import Context
from shardwright.converters.spool import Spool
from shardwright.converters.tables.selection import Sources
from shardwright.converters.tables.tasks import SpooledTable
from shardwright.converters.tables.wanted import Wanted, is_pattern
from shardwright.errors import option


@dataclass(frozen=True)
class Choices:
    """All names are those of features. `features` gives the column of each, or is None for all under their own."""

    features: Mapping[str, str] | None
    labels: Sequence[str]
    images: Sequence[str]
    context: Context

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
        return [*(self.features or ()), *self.labels, *self.images, *context.casts, *context.declared]

    def wanted(self) -> Wanted:
        declared = self.context.declared
        as_text = [
            name
            for name in (*self.context.casts, *declared)
            if self.context.wanted_dtype(name) == "text" and not (name in declared and declared[name].shape)
        ]
        # Where the stored classes are the ids' own digits, the ids must not become names.
        by_name = [name for name in self.all_labels if not _has_numbers_for_classes(name, self.context)]
        # A reshape parses the text of one cell by itself.
        reshaped = [name for name in self.context.reshaped if not is_pattern(self.column(name))]
        return Wanted(
            columns=tuple(self.features.values()) if self.features else None,
            as_text=frozenset(map(self.column, as_text)),
            labels=frozenset(map(self.column, self.all_labels)),
            by_name=frozenset(map(self.column, by_name)),
            unparsed=frozenset(map(self.column, [*as_text, *self.all_labels, *self.all_images, *reshaped])),
            mentioned=frozenset(map(self.column, self.mentioned)),
        )

    @property
    def all_labels(self) -> list[str]:
        declared = [name for name, feature in self.context.declared.items() if feature.traits.names_classes]
        return list(dict.fromkeys([*self.labels, *declared]))

    @property
    def all_images(self) -> list[str]:
        declared = [name for name, feature in self.context.declared.items() if feature.is_image]
        return list(dict.fromkeys([*self.images, *declared]))

    def own_images(self, sources: Sources, table: SpooledTable, spooled: Spool) -> list[str]:
        """The features that the file calls images and holds the bytes of, unless the user speaks of those bytes."""
        columns, mentioned = {f"{column}/bytes" for column in table.images}, set(self.mentioned)
        return [
            name.removesuffix("/bytes")
            for name, column in sources.items()
            if isinstance(column, str) and column in columns and name.endswith("/bytes") and name not in mentioned
            if spooled.observed.features[column].present
        ]

    def own_classes(self, sources: Sources, tables: Sequence[SpooledTable], notes: list[str]) -> dict[str, list[str]]:
        """The class names that the files give for the labels. `notes` tells of those for other columns."""
        found, labels = {}, self.wanted().by_name
        for name, column in sources.items():
            if not isinstance(column, str) or column not in tables[0].classes:
                continue
            if column in labels:
                found[name] = list(dict.fromkeys(item for table in tables for item in table.classes.get(column, ())))
            elif name not in self.context.declared:
                notes.append(
                    f"The file has class names for the ids in {name}. {option('label', name)} keeps them, and makes "
                    "a gap of -1."
                )
        return found


def _has_numbers_for_classes(name: str, context: Context) -> bool:
    classes = context.declared[name].classes if name in context.declared else None
    return classes is not None and all(item.lstrip("-").isdigit() for item in classes)
