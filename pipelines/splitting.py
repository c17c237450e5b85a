"""Which split each source position goes to, and where a shuffle puts it. All of it follows from the seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.blocks.conform import Rules
from shardwright.converters.shares import exact_counts
from shardwright.converters.source import Mapper, Survey, spans
from shardwright.errors import Placeholder, UsageError, listing, option
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.hashing import mix, salt
from shardwright.format.resemblance import looks_like_label
from shardwright.pipelines import split_column
from shardwright.pipelines.options import Options
from shardwright.pipelines.remarks import Remarks
from shardwright.pipelines.values import read_values

_POSITIONS_AT_ONCE = 1 << 20
_BIN_BITS = 18
_ORDERED = "consecutive, in the order of the source"


def shuffle_keys(positions: Array, seed: int) -> Array:
    """A shuffled split holds its records in the order of these keys."""
    return mix(positions, salt(seed, "shuffle"))


def members(assignment: Array, split: int) -> Iterator[Array]:
    """The positions of one split, a million or so at a time."""
    for start in range(0, len(assignment), _POSITIONS_AT_ONCE):
        yield np.flatnonzero(assignment[start : start + _POSITIONS_AT_ONCE] == split) + start


def keys_at_ranks(keys: Callable[[], Iterator[Array]], ranks: Sequence[int]) -> Array:
    """What sorting all `keys()` would put at `ranks`, in two passes and little memory.

    Keys are uniform, so their top bits deal them evenly into bins. The first pass counts each bin, which tells
    the bin of each rank. The second keeps and sorts only the keys of those bins.
    """
    if not ranks:
        return np.zeros(0, np.uint64)

    def bins(some: Array) -> Array:
        return (some >> np.uint64(64 - _BIN_BITS)).view(np.int64)

    counts = np.zeros(1 << _BIN_BITS, np.int64)
    for some in keys():
        counts += np.bincount(bins(some), minlength=len(counts))
    ends = np.cumsum(counts)
    holders = np.searchsorted(ends, ranks, side="right")
    is_needed = np.zeros(len(counts), bool)
    is_needed[holders] = True
    kept = np.sort(np.concatenate([some[is_needed[bins(some)]] for some in keys()]))
    kept_ends = np.cumsum(np.where(is_needed, counts, 0))
    found: Array = kept[kept_ends[holders] - (ends[holders] - ranks)]
    return found


@dataclass(frozen=True)
class Splits:
    """`assignment` holds each position's index into `names`. `how` tells a person what decided it."""

    names: list[str]
    assignment: Array
    how: str = ""


def assign(survey: Survey, rules: Rules, options: Options, scan: Mapper, remarks: Remarks) -> Splits:
    if options.split_column:
        return _from_column(options.split_column, survey, rules, scan)
    has_lone_split = survey.splits is not None and len(survey.splits[0]) == 1
    if (
        survey.splits is not None
        and options.own_splits is not False
        and not (has_lone_split and options.names_its_splits)
    ):
        if options.names_its_splits:
            raise UsageError(
                f"The source has its own splits ({listing(survey.splits[0])}). Leave out "
                f"{option('splits' if options.splits else 'split')} to keep them, or add "
                f"{option('own_splits', False)} to pool them first."
            )
        return Splits(*survey.splits, "the source's own")
    column = None if options.own_splits is False else split_column.likely_column(survey, rules, scan)
    if options.own_splits:
        if column is None:
            raise UsageError(
                f"{option('own_splits', True)} finds no train, val or test in the source's names. Where a feature "
                f"holds each record's split, pass {option('split_column', Placeholder('FEATURE'))}."
            )
        return _from_column(column[0], survey, rules, scan)
    if column is not None:
        remarks.warnings.append(split_column.pooled_warning(*column))
    if not options.splits:
        return Splits(options.split_names, np.broadcast_to(np.uint8(0), survey.count))
    return _by_shares(options.splits, survey, rules, options, scan)


def _from_column(name: str, survey: Survey, rules: Rules, scan: Mapper) -> Splits:
    return Splits(*split_column.splits_from(name, survey, rules, scan), f"from the values of {name}")


def _by_shares(shares: Mapping[str, float], survey: Survey, rules: Rules, options: Options, scan: Mapper) -> Splits:
    names, key, seeded = list(shares), salt(options.seed, "split"), f"drawn with seed {options.seed}"
    if options.split_by:
        groups = read_values(options.split_by, "split_by", survey, rules, scan).hashes
        return Splits(names, _by_group(groups, shares, key), f"{seeded}, each {options.split_by} in one split")
    if survey.ordered is not None:
        return Splits(names, survey.ordered, _ORDERED)
    # What is dealt to the splits is each record or, where a step made several of one, each such parent.
    firsts = owners = None
    if survey.parents is not None:
        _, firsts, owners = np.unique(survey.parents, return_index=True, return_inverse=True)
    count = survey.count if firsts is None else len(firsts)
    counts = exact_counts(shares, count, may_be_empty=survey.scale != 1)
    if options.ordered:
        assignment, how = _in_a_row(counts), _ORDERED
    elif options.stratify:
        name = _only_label(rules.schema) if options.stratify is True else options.stratify
        classes = read_values(name, "stratify", survey, rules, scan).hashes
        assignment = _stratified(classes if firsts is None else classes[firsts], counts, key)
        how = f"{seeded}, stratified by {name}"
    else:
        assignment, how = _seeded(counts, key), seeded
    if owners is None:
        return Splits(names, assignment, how)
    return Splits(names, assignment[owners], f"{how}; all that comes from one record stays together")


def _in_a_row(counts: Sequence[int]) -> Array:
    return np.repeat(np.arange(len(counts), dtype=np.uint8), counts)


def _seeded(counts: Sequence[int], key: int) -> Array:
    """The positions with the lowest hashes go to the first split, the next to the second, and so on."""
    stretches = spans(sum(counts), _POSITIONS_AT_ONCE)

    def keys() -> Iterator[Array]:
        return (mix(rows.positions(), key) for rows in stretches)

    thresholds = keys_at_ranks(keys, [rank for rank in np.cumsum(counts)[:-1].tolist() if rank < sum(counts)])
    assignment = np.empty(sum(counts), np.uint8)
    for rows, some in zip(stretches, keys(), strict=True):
        assignment[rows.start : rows.stop] = np.searchsorted(thresholds, some, side="right")
    return assignment


def by_hash(hashes: Array, shares: Mapping[str, float], seed: int) -> Array:
    """Exact splits for records that come in no fixed order, from a hash of each."""
    assignment = np.empty(len(hashes), np.uint8)
    assignment[np.argsort(mix(hashes, salt(seed, "split")))] = _in_a_row(exact_counts(shares, len(hashes)))
    return assignment


def _by_group(groups: Array, shares: Mapping[str, float], key: int) -> Array:
    """A group's split follows from its own hash alone, so it is the same in every append. Gaps are one group."""
    bounds = np.cumsum(list(shares.values()))[:-1] * 2.0**64
    return np.searchsorted(bounds, mix(groups, key).astype(np.float64), side="right").astype(np.uint8)


def _stratified(classes: Array, counts: Sequence[int], key: int) -> Array:
    """Deal the records, class after class, in a pattern that spreads each split evenly."""
    turns = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
    pattern = _in_a_row(counts)[np.argsort(turns, kind="stable")]
    assignment = np.empty(len(classes), np.uint8)
    assignment[np.lexsort((mix(np.arange(len(classes)), key), classes))] = pattern
    return assignment


def _only_label(schema: Mapping[str, Feature]) -> str:
    labels = [name for name, feature in schema.items() if looks_like_label(name, feature)]
    if len(labels) != 1:
        advice = option("stratify", Placeholder("FEATURE"))
        raise UsageError(f"There are {len(labels)} labels, so name the feature: {advice}.")
    return labels[0]
