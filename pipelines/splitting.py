"""Which split each source position goes to, and where a shuffle puts it. All of it follows from the seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from shardwright.blocks.columns import Column
from shardwright.blocks.conform import Rules, conform
from shardwright.converters.source import Mapper, Part, Survey, scan_spans, spans
from shardwright.errors import UsageError, counted
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.hashing import hash_bytes, mix, salt
from shardwright.format.resemblance import looks_like_label
from shardwright.format.schema import Schema
from shardwright.pipelines.options import Options

_CHUNK = 1 << 20


def shuffle_keys(positions: Array, seed: int) -> Array:
    """A shuffled split holds its records in the order of these keys."""
    return mix(positions, salt(seed, "shuffle"))


def members(assignment: Array, split: int) -> Iterator[Array]:
    """The positions of one split, a million or so at a time."""
    for start in range(0, len(assignment), _CHUNK):
        yield np.flatnonzero(assignment[start : start + _CHUNK] == split) + start


def keys_at_ranks(keys: Callable[[], Iterator[Array]], ranks: Sequence[int]) -> Array:
    """What sorting all `keys()` would put at `ranks`, in two passes and little memory. Keys are uniform."""
    if not ranks:
        return np.zeros(0, np.uint64)
    shift, bins = np.uint64(46), 1 << 18
    counts = np.zeros(bins, np.int64)
    for chunk in keys():
        counts += np.bincount((chunk >> shift).view(np.int64), minlength=bins)
    ends = np.cumsum(counts)
    holders = np.searchsorted(ends, ranks, side="right")
    needed = np.zeros(bins, bool)
    needed[holders] = True
    kept = np.sort(np.concatenate([chunk[needed[(chunk >> shift).view(np.int64)]] for chunk in keys()]))
    found: Array = kept[np.cumsum(counts * needed)[holders] - (ends[holders] - ranks)]
    return found


def exact_counts(shares: Mapping[str, float], count: int) -> list[int]:
    """Each share of `count`, rounded so that the largest remainders go up."""
    exact = [Fraction(str(share)) for share in shares.values()]
    quotas = [share * count / sum(exact) for share in exact]
    counts = [int(quota) for quota in quotas]
    for index in sorted(range(len(counts)), key=lambda i: counts[i] - quotas[i])[: count - sum(counts)]:
        counts[index] += 1
    for name, size in zip(shares, counts, strict=True):
        if not size:
            raise UsageError(
                f"Split {name!r} would be empty: {shares[name]:g} of {counted(count, 'record')} rounds to 0."
            )
    return counts


def assign(survey: Survey, rules: Rules, options: Options, scan: Mapper) -> tuple[list[str], Array]:
    """The names of the splits, and each position's index into them."""
    if survey.splits is not None:
        if options.split or options.splits:
            raise UsageError(
                f"The source has its own splits ({', '.join(survey.splits[0])}). Leave out --split and --splits, "
                "or convert one of those folders."
            )
        return survey.splits
    names, key = options.split_names, salt(options.seed, "split")
    if not options.splits:
        return names, np.broadcast_to(np.uint8(0), survey.count)
    if options.split_by:
        bounds = np.cumsum(list(options.splits.values()))[:-1] * 2.0**64
        groups = _value_hashes(options.split_by, "--split-by", survey, rules, scan)
        return names, np.searchsorted(bounds, mix(groups, key).astype(np.float64), side="right").astype(np.uint8)
    counts = exact_counts(options.splits, survey.count)
    assignment = np.empty(survey.count, np.uint8)
    if options.stratify:
        name = _only_label(Schema(rules.schema)) if options.stratify is True else options.stratify
        classes = _value_hashes(name, "--stratify", survey, rules, scan)
        # Deal the records, class after class, in a pattern that spreads each split evenly.
        turns = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
        pattern = np.repeat(np.arange(len(counts), dtype=np.uint8), counts)[np.argsort(turns, kind="stable")]
        assignment[np.lexsort((mix(np.arange(survey.count), key), classes))] = pattern
        return names, assignment

    def keys() -> Iterator[Array]:
        return (mix(rows.positions(), key) for rows in spans(survey.count, _CHUNK))

    thresholds = keys_at_ranks(keys, np.cumsum(counts)[:-1].tolist())
    for rows, chunk in zip(spans(survey.count, _CHUNK), keys(), strict=True):
        assignment[rows.start : rows.stop] = np.searchsorted(thresholds, chunk, side="right")
    return names, assignment


def _only_label(schema: Schema) -> str:
    labels = [name for name, feature in schema.items() if looks_like_label(name, feature)]
    if len(labels) != 1:
        raise UsageError(f"There are {len(labels)} labels, so name the feature: --stratify FEATURE.")
    return labels[0]


def _value_hashes(name: str, flag: str, survey: Survey, rules: Rules, scan: Mapper) -> Array:
    """A hash of each record's value that is the same for any dtype or class numbering. Gaps are one group."""
    feature = Schema(rules.schema).require(name)
    if feature.shape not in ((), (1,)) or feature.dtype in dtypes.COMPLEX:
        raise UsageError(f"{flag} needs one value a record, and {name!r} is {feature.describe()}.")
    narrowed = Rules(Schema({name: feature}), rules.rounded, source_classes=rules.source_classes)
    tasks = [(rows, survey.part(rows)) for rows in scan_spans(survey.count)]
    return np.concatenate(scan(f"Reading {name}", partial(_hash_part, name=name, rules=narrowed), tasks))


def _hash_part(task: tuple[Any, Part], name: str, rules: Rules) -> Array:
    rows, part = task
    hashes = np.zeros(rows.count, np.uint64)
    for block in part.blocks([name]):
        block = conform(block, rules)
        column = block.columns[name]
        hashes[block.positions[column.rows] - rows.start] = _hashes(column, rules.schema[name].classes)
    return hashes


def _hashes(column: Column, classes: tuple[str, ...] | None) -> Array:
    if isinstance(column.values, np.ndarray):
        distinct, inverse = np.unique(column.values, return_inverse=True)
        values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct.tolist()]
    else:
        coded = column.values.dictionary_encode()
        values, inverse = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    texts = (v if isinstance(v, bytes) else str(classes[v] if classes else v).encode() for v in values)
    found: Array = np.array(list(map(hash_bytes, texts)), np.uint64)[inverse]
    return found
