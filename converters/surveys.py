"""Give features of any source another shape. Text such as "0 12 255" is read as numbers first.

Arrays of coordinates that their source does not mark. They must be known before the pictures are cut or resized.

A pass over a source's values, for what its headers do not tell.

What steps share: a survey whose blocks are exactly its features, and a survey that is made from another.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from crc32c import crc32c

from shardwright.blocks.checks import as_text, cast_numbers, prints_back
from shardwright.blocks.columns import Block, Column, binary_parts, same_shapes
from shardwright.blocks.conform import Rules, conform, stored_recipes
from shardwright.blocks.inference import Observation, merge_observations
from shardwright.blocks.stored_images import Recipe
from shardwright.converters.images.features import headers_of, image_feature
from shardwright.converters.options import ImageOptions
from shardwright.converters.source import Context, Part, PartTask, Rows, Survey, scan_spans
from shardwright.errors import UsageError, option, unknown
from shardwright.errors import context as about
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, shape_text
from shardwright.schema.kinds import Kind
from shardwright.schema.resemblance import looks_like_coordinates


@dataclass(frozen=True)
class _ConformedPart:
    inner: Part
    rules: Rules

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        wanted = {name: feature for name, feature in self.rules.schema.items() if only is None or name in only}
        for block in self.inner.blocks(only):
            yield conform(block, replace(self.rules, schema=wanted))

    def origin(self, position: int) -> str:
        return self.inner.origin(position)


def coordinate_names(features: Mapping[str, Feature]) -> frozenset[str]:
    """These may be rounded: coordinates are float32, whatever the source has that the user marks so."""
    return frozenset(name for name, feature in features.items() if feature.traits.coordinates)


def conformed(survey: Survey) -> Survey:
    """The same records as a shard would give them: each feature has a column of its dtype, and images are stored."""
    rules = Rules(survey.features, coordinate_names(survey.features), survey.recipes)

    def part(rows: Rows) -> _ConformedPart:
        return _ConformedPart(survey.part(rows), rules)

    return replace(survey, part=part, recipes=stored_recipes(survey.features))


def derived(survey: Survey, sources: Array, *, are_siblings: bool, **changes: Any) -> Survey:
    """A survey whose record i comes from position `sources[i]` of `survey`, and takes its split from there.

    With `are_siblings`, all that come from one position stay in one split.
    """
    parents = sources if are_siblings else None
    if survey.parents is not None:
        parents = survey.parents[sources]
    overlap = survey.overlap
    if overlap and are_siblings:  # Neighbours are no longer told by their distance.
        overlap = replace(overlap, is_shuffled=True)
    return replace(
        survey,
        count=len(sources),
        splits=None if survey.splits is None else (survey.splits[0], survey.splits[1][sources]),
        groups=None if survey.groups is None else survey.groups[sources],
        parents=parents,
        has_siblings=survey.has_siblings or are_siblings,
        overlap=overlap,
        most_before=max(survey.most_before, survey.count),
        **changes,
    )


def with_key_as_groups(features: Mapping[str, Feature]) -> dict[str, Feature]:
    """The features of tiles. The key of the picture that they were cut from groups them, unless another does."""
    key = features.get("key")
    if key is None or key.shape or not key.provenance or any(feature.groups for feature in features.values()):
        return dict(features)
    return {**features, "key": replace(key, groups=True)}


def split_changes(survey: Survey, positions: Array) -> Array:
    """Whether each of `positions` but the first is in another split than the one before it."""
    if survey.splits is None:
        return np.zeros(max(0, len(positions) - 1), bool)
    changes: Array = np.diff(survey.splits[1][positions]) != 0
    return changes


@dataclass(frozen=True)
class _SubsetPart:
    """`sources` are the positions that `rows` have in `inner`."""

    inner: Part
    rows: Rows
    sources: Rows

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions, sources = self.rows.positions(), self.sources.positions()
        for block in self.inner.blocks(only):
            rejects = [
                replace(bad, position=int(positions[np.searchsorted(sources, bad.position)])) for bad in block.rejects
            ]
            yield replace(block, positions=positions[np.searchsorted(sources, block.positions)], rejects=tuple(rejects))

    def origin(self, position: int) -> str:
        return self.inner.origin(int(self.sources.positions()[np.searchsorted(self.rows.positions(), position)]))


def subset(survey: Survey, kept: Array) -> Survey:
    """The survey of only the records at the ascending positions `kept`."""

    def part(rows: Rows) -> _SubsetPart:
        sources = Rows.of(kept[rows.positions()])
        return _SubsetPart(survey.part(sources), rows, sources)

    return derived(survey, kept, are_siblings=False, part=part, size=survey.size * len(kept) / survey.count)


@dataclass
class Observations:
    """What some blocks hold, by feature. They merge in any grouping.

    Attributes:
        sizes: The bytes that each feature's values take.
        binary: The features whose bytes are not all UTF-8.
        headers: Tables of headers (see `images.features`), for the features that were observed as images.
        image_crc: A checksum of those images' files.
    """

    records: int = 0
    features: dict[str, Observation] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    binary: set[str] = field(default_factory=set)
    headers: dict[str, list[Array]] = field(default_factory=dict)
    image_crc: int = 0

    @classmethod
    def of(cls, block: Block, images: Sequence[str] = ()) -> "Observations":
        observed = cls(len(block))
        for name, column in block.columns.items():
            observed.features[name] = Observation.of(column)
            observed.sizes[name] = int(column.values.nbytes)
            if column.dtype == "bytes" and not _are_text(column.values):
                observed.binary.add(name)
            if name in images:
                observed.headers[name] = [headers_of(column)]
            if name in images and column.dtype == "bytes":
                observed.image_crc += _crc(column.values)
        return observed

    @classmethod
    def merged(cls, parts: Iterable["Observations"]) -> "Observations":
        whole = cls()
        for part in parts:
            whole.records += part.records
            whole.image_crc += part.image_crc
            whole.features = merge_observations([whole.features, part.features])
            whole.binary |= part.binary
            for name, size in part.sizes.items():
                whole.sizes[name] = whole.sizes.get(name, 0) + size
            for name, tables in part.headers.items():
                whole.headers.setdefault(name, []).extend(tables)
        return whole

    def infer(self, options: ImageOptions, context: Context) -> tuple[dict[str, Feature], dict[str, Recipe]]:
        """The features, and the recipes of those that are images. It corrects `sizes` for them."""
        features, recipes = {}, {}
        for name, observation in self.features.items():
            if name in self.headers:
                headers = np.concatenate(self.headers[name])
                feature, recipes[name], self.sizes[name] = image_feature(name, headers, options, context)
                features[name] = replace(feature, optional=observation.present < self.records)
            else:
                features[name] = observation.feature(self.records)
        return features, recipes


def _crc(strings: pa.Array) -> int:
    data, offsets = binary_parts(strings)
    return crc32c(data[offsets[0] : offsets[-1]].data)


def _are_text(strings: pa.Array) -> bool:
    try:
        strings.cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


@dataclass(frozen=True)
class _Scanned:
    observed: Observations
    problems: list[str]


def _scan_part(task: PartTask, only: Sequence[str] | None, images: Sequence[str]) -> _Scanned:
    observed, problems = [], []
    for block in task.part.blocks(only):
        observed.append(Observations.of(block, images))
        problems += [f"{task.part.origin(reject.position)}: {reject.reason}" for reject in block.rejects]
    return _Scanned(Observations.merged(observed), problems)


def scan(
    context: Context,
    part: Callable[[Rows], Part],
    rows: Sequence[Rows],
    *,
    only: Sequence[str] | None = None,
    images: Sequence[str] = (),
) -> Observations:
    """Observe the features `only`, or all, with a task for each of `rows`. Too many bad records are an error."""
    tasks = [PartTask(span, part(span)) for span in rows]
    results = context.map("Scanning", partial(_scan_part, only=only, images=images), tasks)
    problems = [problem for result in results for problem in result.problems]
    context.admit(problems, sum(span.count for span in rows))
    return Observations.merged(result.observed for result in results)


def with_kinds(survey: Survey, kinds: Mapping[str, str], *, is_last: bool) -> Survey:
    """The survey with the kinds that the user gives. Unless it `is_last`, a later step may bring some features."""
    features = dict(survey.features)
    for name, kind in kinds.items():
        if name in features:
            dtype = features[name].dtype if kind == "array" else "float32"
            with about(f"Feature {name!r}"):
                features[name] = features[name].retyped(kind=kind, dtype=dtype)
        elif is_last:
            raise unknown(f"feature in {option('kind')}", name, features)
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


_SEPARATORS = r"[\s,;\[\]()]+"
_INTEGER = r"^-?\d{1,18}$"
_NUMBER = r"^[-+]?((\d{1,15}|\d+\.\d*|\.\d+)([eE][-+]?\d{1,3})?|(?i:inf|infinity|nan))$"
ANY = -1


@dataclass(frozen=True)
class _Numbers:
    """The numbers in a column of text, and why some rows have none."""

    column: Column
    reasons: dict[int, str]


def _parsed(column: Column) -> _Numbers:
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
                    block = self._reshaped(block, name)
            yield block

    def _reshaped(self, block: Block, name: str) -> Block:
        column, shape = block.columns[name], self.shapes[name]
        reasons: dict[int, str] = {}
        if _is_text(column.dtype, column.shapes.shape[1]):
            numbers = _parsed(column)
            column, reasons = numbers.column, numbers.reasons
            if name in self.narrowed:
                column = replace(column, values=cast_numbers(column.values, "float32")[0])
        fixed = math.prod(size for size in shape if size != ANY)
        fits = column.sizes % fixed == 0 if ANY in shape else column.sizes == fixed
        for row, size in zip(column.rows[~fits].tolist(), column.sizes[~fits].tolist(), strict=True):
            reasons.setdefault(row, f"its {size:,} values do not make the shape {shape_text(shape)}")
        block = replace(block, columns=block.columns | {name: column})
        block = block.without({row: f"feature {name!r}: {reason}" for row, reason in reasons.items()})
        column = block.columns[name]
        return replace(block, columns=block.columns | {name: replace(column, shapes=_shapes(column, shape, fixed))})


def _shapes(column: Column, shape: Sequence[int], fixed: int) -> Array:
    shapes = same_shapes(len(column.shapes), shape)
    if ANY in shape:
        shapes = shapes.copy()
        shapes[:, list(shape).index(ANY)] = column.sizes // fixed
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
        numbers = _parsed(block.columns[name])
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


def reshaped(survey: Survey, shapes: Mapping[str, Sequence[int]], context: Context) -> Survey:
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
        features[name] = _feature(name, feature, dtype, shape, counts)

    def part(rows: Rows) -> _ReshapedPart:
        return _ReshapedPart(survey.part(rows), shapes, frozenset(narrowed))

    return replace(survey, features=features, part=part)


def _feature(name: str, feature: Feature, dtype: str, shape: Sequence[int], counts: set[int]) -> Feature:
    """`counts` are the numbers of values that records have, where they are known."""
    fixed = math.prod(size for size in shape if size != ANY)
    fitting = [count for count in counts if (count % fixed == 0 if ANY in shape else count == fixed)]
    if counts and not fitting:
        raise UsageError(
            f"Feature {name!r} has {min(counts):,} values in a record, which do not make the shape {shape_text(shape)}."
        )
    free = fitting[0] // fixed if len(fitting) == 1 else None
    return feature.retyped(dtype=dtype, shape=tuple(free if size == ANY else size for size in shape), max_shape=None)
