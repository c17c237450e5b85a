"""The labels of image files, from class names to the ids that blocks hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright.blocks.columns import Column
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.storage.paths import sorted_classes

LABEL = "label"
_MISSING = -1

Names = tuple[str, ...]


@dataclass(frozen=True)
class LabelIds:
    """One label feature of some records.

    Attributes:
        ids: A row for each record, which starts with its class ids.
        counts: How many ids each record has, or -1 if it lacks the feature.
    """

    ids: Array
    counts: Array
    is_list: bool

    def take(self, rows: Array) -> "LabelIds":
        return replace(self, ids=self.ids[rows], counts=self.counts[rows])

    def column(self) -> Column:
        present = self.counts != _MISSING
        is_id = np.arange(self.ids.shape[1]) < self.counts[:, None]
        values = self.ids[is_id].astype(np.int64)
        if self.is_list:
            return Column(values, self.counts[present, None].astype(np.int64), present)
        return Column.dense(values, present)


@dataclass(frozen=True)
class Labels:
    """One label feature by name: each record's classes, or None where it has no label.

    Attributes:
        is_list: Whether a record may have any number of classes, and not exactly one.
        order: The classes in the order of their ids, where the source gives one.
    """

    values: Sequence[Names | None]
    is_list: bool = False
    order: Names | None = None

    def classes(self) -> Names:
        if self.order is not None:
            return self.order
        return tuple(sorted_classes({name for names in set(self.values) for name in names or ()}))

    def ids(self) -> LabelIds:
        id_of = {name: index for index, name in enumerate(self.classes())}
        codes = {value: code for code, value in enumerate(dict.fromkeys(self.values))}
        ids = np.zeros((len(codes), max(len(value or ()) for value in codes)), np.int32)
        counts = np.full(len(codes), _MISSING, np.int32)
        for value, code in codes.items():
            if value is not None:
                ids[code, : len(value)] = sorted(id_of[name] for name in value)
                counts[code] = len(value)
        distinct = LabelIds(ids, counts, self.is_list)
        return distinct.take(np.fromiter(map(codes.__getitem__, self.values), np.int64, len(self.values)))

    def feature(self, bad: Sequence[int]) -> Feature:
        """The records at `bad` are not stored, so they need no label."""
        is_missing = np.array([value is None for value in self.values], bool)
        is_missing[list(bad)] = False
        shape = (None,) if self.is_list else ()
        return Feature("int64", shape, classes=self.classes() or None, optional=bool(is_missing.any()))
