"""The kinds and the shapes that the user gives to features of any source.

Kinds hold from the first survey that has the feature, since boxes and points must be known before their pictures are
cut or resized. Shapes apply after the last step, and text such as "0 12 255" is read as numbers first.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.checks import as_text, cast_numbers, prints_back
from shardwright.blocks.columns import Block, Column, same_shapes
from shardwright.converters.source import Context, Part, Rows, Survey, scan_spans
from shardwright.errors import UsageError, option, unknown
from shardwright.errors import context as about
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, shape_text
from shardwright.schema.kinds import Kind
from shardwright.schema.resemblance import looks_like_coordinates

_SEPARATORS = r"[\s,;\[\]()]+"
_INTEGER = r"^-?\d{1,18}$"
_NUMBER = r"^[-+]?((\d{1,15}|\d+\.\d*|\.\d+)([eE][-+]?\d{1,3})?|(?i:inf|infinity|nan))$"
_ANY = -1  # An axis of a shape that takes whatever is left.


def apply_kinds(survey: Survey, kinds: Mapping[str, str]) -> Survey:
    """Names that the survey lacks are passed over, as a later step may bring them."""
    features = dict(survey.features)
    for name, kind in kinds.items():
        if name in features:
            dtype = features[name].dtype if kind == "array" else "float32"
            with about(f"Feature {name!r}"):
                features[name] = features[name].retyped(kind=kind, dtype=dtype)
    return replace(survey, features=features)


def ask_about_coordinates(features: Mapping[str, Feature], context: Context, what: str) -> None:
    """`what` completes "it would have to ..."."""
    for name, feature in features.items():
        if feature.traits != Kind() or feature.provenance or name in context.kinds or name in context.declared:
            continue
        if kind := looks_like_coordinates(name, feature.dtype, feature.shape):
            rounded = {"cast": {name: "float32"}} if feature.dtype == "float64" else {}
            context.decisions.ask(
                f"Feature {name} looks like {kind}, which would have to {what}.",
                Answer(f"it holds {kind}, in pixels", {"kind": {name: kind}, **rounded}),
                Answer("it is to stay as it is", {"kind": {name: "array"}}),
            )


def ask_about_resizing(survey: Survey, context: Context) -> None:
    if any(recipe.resizes for recipe in survey.recipes.values()):
        ask_about_coordinates(survey.features, context, "follow the images to their new size")


# Shapes.


def reshape(survey: Survey, shapes: Mapping[str, Sequence[int]], context: Context) -> Survey:
    features, narrowed = dict(survey.features), set()
    for name, shape in shapes.items():
        if name not in features:
            raise unknown(f"feature in {option('reshape')}", name, features)
        feature = features[name]
        if feature.is_image:
            raise UsageError(f"Feature {name!r} holds images. Change their size with {option('resize')}.")
        dtype, counts = feature.dtype, set() if feature.variable_axes else {feature.fixed_size}
        if _is_text(feature.dtype, len(feature.shape)):
            parts = [survey.part(rows) for rows in scan_spans(survey.count)]
            results = context.map(f"Reading {name}", partial(_observe_text, name=name), parts)
            counts = {count for result in results for count in result.counts}
            dtype = _text_dtype(results, context.wanted_dtype(name))
            if dtype == "float32":
                narrowed.add(name)
        features[name] = _reshape_feature(name, feature, dtype, shape, counts)

    def part(rows: Rows) -> _ReshapedPart:
        return _ReshapedPart(survey.part(rows), shapes, frozenset(narrowed))

    return replace(survey, features=features, part=part)


def _reshape_feature(name: str, feature: Feature, dtype: str, shape: Sequence[int], counts: set[int]) -> Feature:
    """`counts` are the numbers of values that records have, where they are known."""
    fixed = math.prod(size for size in shape if size != _ANY)
    fitting = [count for count in counts if (count % fixed == 0 if _ANY in shape else count == fixed)]
    if counts and not fitting:
        raise UsageError(
            f"Feature {name!r} has {min(counts):,} values in a record, which do not make the shape {shape_text(shape)}."
        )
    free = fitting[0] // fixed if len(fitting) == 1 else None
    return feature.retyped(dtype=dtype, shape=tuple(free if size == _ANY else size for size in shape), max_shape=None)


@dataclass(frozen=True)
class _Numbers:
    """The numbers in a column of text, and why some rows have none."""

    column: Column
    reasons: dict[int, str]


def _parse_numbers(column: Column) -> _Numbers:
    """As int64 if they are all integers, and else as float64."""
    text = as_text(column.values)[0] if column.dtype == "bytes" else column.values
    lists = pc.split_pattern_regex(text, _SEPARATORS)
    words, owners = lists.flatten(), lists.value_parent_indices().to_numpy()
    is_filled = pc.not_equal(words, "").to_numpy(zero_copy_only=False)
    words, owners = words.filter(is_filled), owners[is_filled]
    shapes = np.bincount(owners, minlength=len(text))[:, None]
    is_integer = pc.match_substring_regex(words, _INTEGER).to_numpy(zero_copy_only=False)
    if is_integer.all():
        return _Numbers(Column(words.cast(pa.int64()).to_numpy(), shapes, column.present), {})
    is_number = pc.match_substring_regex(words, _NUMBER).to_numpy(zero_copy_only=False)
    # Among floats, an integer too long for a float64 is refused, as it would be changed.
    has_floats = (is_number & ~is_integer).any()
    is_good = is_number if has_floats else is_integer
    wrong, first = np.unique(owners[~is_good], return_index=True)
    examples = words.filter(~is_good).take(first).to_pylist()
    reasons = {
        row: f"expected numbers, found {word[:40]!r}"
        for row, word in zip(column.rows[wrong].tolist(), examples, strict=True)
    }
    values = pc.if_else(is_good, words, "0").cast(pa.float64() if has_floats else pa.int64()).to_numpy()
    return _Numbers(Column(values, shapes, column.present), reasons)


def _is_text(dtype: str | None, rank: int) -> bool:
    return dtype in dtypes.STRINGS and not rank


@dataclass(frozen=True)
class _ReshapedPart:
    """`narrowed` names the features whose numbers all print back from a float32."""

    inner: Part
    shapes: Mapping[str, Sequence[int]]
    narrowed: frozenset[str]

    def origin(self, position: int) -> str:
        return self.inner.origin(position)

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        for block in self.inner.blocks(only):
            for name in self.shapes:
                if name in block.columns and len(block.columns[name].shapes):
                    block = self._reshape(block, name)
            yield block

    def _reshape(self, block: Block, name: str) -> Block:
        column, shape = block.columns[name], self.shapes[name]
        reasons: dict[int, str] = {}
        if _is_text(column.dtype, column.shapes.shape[1]):
            numbers = _parse_numbers(column)
            column, reasons = numbers.column, numbers.reasons
            if name in self.narrowed:
                column = replace(column, values=cast_numbers(column.values, "float32")[0])
        fixed = math.prod(size for size in shape if size != _ANY)
        fits = column.sizes % fixed == 0 if _ANY in shape else column.sizes == fixed
        for row, size in zip(column.rows[~fits].tolist(), column.sizes[~fits].tolist(), strict=True):
            reasons.setdefault(row, f"its {size:,} values do not make the shape {shape_text(shape)}")
        block = replace(block, columns=block.columns | {name: column})
        block = block.without({row: f"feature {name!r}: {reason}" for row, reason in reasons.items()})
        column = block.columns[name]
        return replace(block, columns=block.columns | {name: replace(column, shapes=_shapes(column, shape, fixed))})


def _shapes(column: Column, shape: Sequence[int], fixed: int) -> Array:
    shapes = same_shapes(len(column.shapes), shape)
    if _ANY in shape:
        shapes = shapes.copy()
        shapes[:, list(shape).index(_ANY)] = column.sizes // fixed
    return shapes


@dataclass
class _TextResult:
    """What the numbers in one feature's text are like. `counts` holds how many of them a good record has."""

    has_floats: bool = False
    fits_float32: bool = True
    counts: set[int] = field(default_factory=set)


def _observe_text(part: Part, name: str) -> _TextResult:
    result = _TextResult()
    for block in part.blocks([name]):
        if name not in block.columns or not len(block.columns[name].shapes):
            continue
        numbers = _parse_numbers(block.columns[name])
        column = numbers.column.take(np.delete(np.arange(len(block)), list(numbers.reasons)))
        result.counts.update(np.unique(column.sizes).tolist())
        result.has_floats |= column.dtype == "float64"
        if column.dtype == "float64":
            result.fits_float32 &= bool(prints_back(column.values).all())
        else:
            result.fits_float32 &= not cast_numbers(column.values, "float32")[1].any()
    return result


def _text_dtype(results: Sequence[_TextResult], wanted: str | None) -> str:
    if not any(result.has_floats for result in results):
        return "int64"
    # Where a wider dtype is wanted, going by way of float32 would give 0.10000000149 for 0.1.
    if wanted in (None, "float32") and all(result.fits_float32 for result in results):
        return "float32"
    return "float64"
