"""Typed values, each of its own dtype and shape, joined into one column."""

import functools
from dataclasses import replace

import numpy as np

from shardwright.blocks.casting import can_cast, cast_numbers
from shardwright.blocks.columns import Column
from shardwright.blocks.values import Typed, form_text
from shardwright.format import dtypes
from shardwright.format.dtypes import Array


def joined(values: dict[int, Typed], errors: dict[int, str]) -> Column:
    """The column of some values, which are given by row. A row that cannot share it gets an entry in `errors`.

    The first value that has a dtype leads: it sets the rank, and which other dtypes may join. All are widened to
    one dtype. An empty list has no dtype, and joins any column of arrays.
    """
    leader, rank = _leading_form(values)
    sharing = _sharing_dtypes(values, leader)
    common = functools.reduce(dtypes.promote, sorted(sharing)) if sharing else None
    elements, shapes, kept = [], [], []
    for row, value in values.items():
        dtype, array = value.dtype, value.array
        if dtype is None and rank and array.ndim == rank:
            shapes.append(array.shape)
            continue
        if dtype is None and rank and array.shape == (0,):
            shapes.append((0,) * rank)
            continue
        if common is None or dtype not in sharing or array.ndim != rank:
            errors[row] = f"expected {form_text(leader or '', rank)}, found {dtype or 'a list'}{list(array.shape)}"
            continue
        if dtype != common:
            cast, changed = cast_numbers(array, common)
            if changed.any():
                errors[row] = f"expected a value that {common} holds exactly, found {array[changed].flat[0]}"
                continue
            array = cast
        elements.append(array.reshape(-1))
        shapes.append(array.shape)
        kept.append(value)
    column = _column(elements, common, np.array(shapes, np.int64).reshape(len(shapes), rank))
    if kept and (len(sharing) > 1 or any(value.literals is not None for value in kept)):
        return replace(column, literals=np.concatenate([value.flat_literals() for value in kept]))
    return column


def _leading_form(values: dict[int, Typed]) -> tuple[str | None, int]:
    """The dtype and the rank that the other values must suit."""
    for value in values.values():
        if value.dtype is not None:
            return value.dtype, value.array.ndim
    return None, max((value.array.ndim for value in values.values()), default=0)


def _sharing_dtypes(values: dict[int, Typed], leader: str | None) -> set[str]:
    if leader is None:
        return set()
    if leader in dtypes.STRINGS:  # Text and bytes can be cast to each other, but do not mix.
        return {leader}
    found = {value.dtype for value in values.values()}
    return {dtype for dtype in found if dtype is not None and can_cast(dtype, leader)}


def _column(elements: list[Array], dtype: str | None, shapes: Array) -> Column:
    if dtype is None or not elements:
        return Column(Column.absent(0).values, shapes)
    flat = np.concatenate(elements)
    if dtype in dtypes.STRINGS:
        return Column(Column.strings(flat, dtype).values, shapes)
    return Column(flat, shapes)
