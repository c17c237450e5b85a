"""AnnData's columns that take two datasets: categories, and numbers or text with gaps.

A record is a cell. Categories are labels, matched by name across files. `var` and `uns` are left out, and files with
other genes are refused.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from shardwright.blocks.columns import Column
from shardwright.converters.arrays.tree import BadRows, Tree, Unreadable, as_text, is_array, text_attribute
from shardwright.converters.arrays.variables import (
    ArrayField,
    ArrayVariable,
    Field,
    Outline,
    Reader,
    ReadScope,
    Variable,
)
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

CELLS = "obs"
_ID_BYTES = 8
_OF_CELLS = ("X", "layers", "obs", "obsm", "obsp", "raw/X", "raw.X")
_OF_GENES = ("var", "varm", "varp", "raw/var", "raw/varm", "raw.var", "raw.varm")


def gene_index(tree: Tree) -> str | None:
    """The path of the genes' names; None unless this is AnnData."""
    genes = tree.find("var") if "var" in tree.children("") else None
    if genes is None or tree.find("obs") is None:
        return None
    if tree.find("X") is None and text_attribute(tree[""], "encoding-type") != "anndata":
        return None
    return f"var/{text_attribute(genes, '_index') or '_index'}"


def with_dimensions(outline: Outline, genes: str) -> Outline:
    """AnnData tells by its place what an array's first axis is, so a square matrix leaves no doubt."""

    def is_under(places: Sequence[str]) -> bool:
        return any(f"{outline.path}/".startswith(f"{place}/") for place in places)

    if not outline.shape:
        return outline
    others = [None] * (len(outline.shape) - 1)
    if is_under(("X", "layers")) and len(others) == 1:
        return replace(outline, dimensions=(CELLS, genes))
    if is_under(_OF_CELLS):
        return replace(outline, dimensions=(CELLS, *others))
    return replace(outline, dimensions=("var" if is_under(_OF_GENES) else "uns", *others), is_scale=True)


@dataclass(frozen=True)
class CategoryField(Field):
    """Codes into `categories`, with -1 for a gap. Blocks hold ids into `classes`, which may list other files' too."""

    codes: str
    categories: tuple[str, ...]
    classes: tuple[str, ...]
    needs_scan = True

    def features(self) -> dict[str, Feature]:
        return {self.name: Feature("int64", classes=self.classes or None)}

    def reader(self, reading: ReadScope) -> Reader:
        slabs = reading.slabs(self.codes, 0)
        id_of = {name: index for index, name in enumerate(self.classes)}
        ids = np.array([id_of[name] for name in self.categories], np.int64)

        def read(rows: Array) -> dict[str, Column]:
            codes = slabs.take(rows)
            if codes.max() >= len(ids):
                raise BadRows(f"it has a code beyond its {len(ids):,} categories")
            present = codes >= 0
            return {self.name: Column.dense(ids[codes[present]], None if present.all() else present)}

        return read


@dataclass(frozen=True)
class _Column(Variable):
    """A dataset with a value for each cell, and a second one that tells what those mean."""

    values: ArrayVariable
    meanings: Any

    def arrays(self) -> list[Any]:
        return [self.values.array, self.meanings]

    def outline(self) -> Outline:
        return replace(self.values.outline(), path=self.path, is_plain=False)


class CategoryVariable(_Column):
    def outline(self) -> Outline:
        outline, codes = super().outline(), self.values.array
        is_list = is_array(self.meanings) and len(self.meanings.shape or ()) == 1
        if len(outline.shape) != 1 or codes.dtype.kind not in "iu" or not is_list:
            raise Unreadable("it is categorical, and its codes are no list of integers or its categories no list")
        return outline

    def field(self, name: str, axis: int) -> CategoryField:
        names, length = tuple(map(as_text, self.meanings[()].tolist())), len(self.values.array)
        return CategoryField(name, self.tree.file, self.path, length, _ID_BYTES, self.values.path, names, names)


@dataclass(frozen=True)
class NullableField(Field):
    """`values`, but for the rows in which the dataset `mask` is true."""

    values: ArrayField
    mask: str
    needs_scan = True

    def features(self) -> dict[str, Feature]:
        return self.values.features()

    def reader(self, reading: ReadScope) -> Reader:
        read_values = self.values.reader(reading)
        masks = reading.slabs(self.mask, 0)

        def read(rows: Array) -> dict[str, Column]:
            present = masks.take(rows) == 0
            column = read_values(rows)[self.name].take(np.flatnonzero(present))
            return {self.name: replace(column, present=None if present.all() else present)}

        return read


class NullableVariable(_Column):
    def outline(self) -> Outline:
        outline, mask = super().outline(), self.meanings
        is_column = len(outline.shape) == 1 and outline.members == 1
        if not is_column or mask.shape != outline.shape or mask.dtype.kind not in "biu":
            raise Unreadable("it is a column with gaps, and its mask does not fit its values")
        return outline

    def field(self, name: str, axis: int) -> NullableField:
        values = self.values.field(name, axis)
        mask = f"{self.path}/mask"
        return NullableField(name, self.tree.file, self.path, values.length, values.record_bytes, values, mask)


def find_categories(dataset: Any) -> Any:
    """Before version 0.8, a column of codes has an attribute that points to its categories."""
    if "categories" not in dataset.attrs or dataset.ndim != 1:
        return None
    reference = dataset.attrs["categories"]
    return dataset.file[reference] if isinstance(reference, h5py.Reference) and reference else None
