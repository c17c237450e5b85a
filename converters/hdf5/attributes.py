"""Attributes as features, named `attrs/NAME`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.columns import Column
from shardwright.converters.hdf5.fields import Field, Reader, Reading
from shardwright.converters.hdf5.files import MATLAB_TWIN, attribute, name_text
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

PREFIX = "attrs/"
KEY = "key"
# What libraries write for their own use.
_BOOKKEEPING = ("_NCProperties", "_nc3_strict", MATLAB_TWIN)


def attributes_of(node: Any, *, lists_of_text: bool = False) -> dict[str, Any]:
    """The attributes that are numbers or text, by their features' names."""
    values = {}
    for stored_name in node.attrs:
        name, value = name_text(stored_name), attribute(node, stored_name)
        array = np.asarray(value)
        if name in _BOOKKEEPING:
            continue
        if array.dtype.kind in "biufcU":
            values[PREFIX + name] = value
        elif lists_of_text and array.size and all(isinstance(item, str | bytes) for item in array.flat):
            texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.flat]
            values[PREFIX + name] = np.array(texts, object).reshape(array.shape)
    return values


@dataclass(frozen=True)
class ConstantField(Field):
    """One value for all rows of a file or a group: an attribute of it, or its key."""

    value: Any

    @classmethod
    def of(cls, name: str, value: Any, length: int) -> "ConstantField":
        return cls(name, name, length, np.asarray(value).nbytes, value)

    def features(self) -> dict[str, Feature]:
        if isinstance(self.value, str):
            return {self.name: Feature("text", provenance=self.name == KEY)}
        return {self.name: Feature(dtypes.canonical(np.asarray(self.value).dtype), np.shape(self.value))}

    def reader(self, reading: Reading) -> Reader:
        def read(rows: Array) -> dict[str, Column]:
            if isinstance(self.value, str):
                return {self.name: Column.strings([self.value] * len(rows), "text")}
            return {self.name: Column.dense(np.broadcast_to(self.value, (len(rows), *np.shape(self.value))))}

        return read
