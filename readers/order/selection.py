"""Which records a `split` argument means, in the syntax of TensorFlow Datasets: "train[:80%]+val".

A selection is a list of spans, each some neighbouring records of one shard. Its records are numbered from 0, span after
span: the terms of a union in the order given, and each term as it is stored. So a slice is no fair sample where the
records are sorted, or belong together, and `require_fair` and `require_held_out` then ask.
"""

import math
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.codec.decoder import RecordDecoder
from shardwright.errors import UsageError, addressing, counted, option
from shardwright.format import statistics
from shardwright.format.lookup import Lookup
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics
from shardwright.questions import Answer, ask
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import looks_like_label

_ALL = "all"
_TERM = re.compile(r"(?P<split>[^\[\]]+?)\s*\[(?P<bounds>[^\[\]]*)\]")
_BOUND = re.compile(r"(?P<percent>-?(\d+\.?\d*|\.\d+))%|(?P<whole>-?\d+(_\d+)*)(?P<shard>shard)?")
_EXAMPLES = "Slices look like train[:80%], train[100:200], train[-500:] or train[2shard], and + joins them."
_FEWEST_LOOKS, _MOST_LOOKS, _LOOK_BYTES = 8, 48, 64_000_000
_LOOKS_AT_AN_END = 3
_MOST_INFLATED_SHARDS = 12
_CHANCE = 0.01  # An order counts as sorted if a shuffle gives one like it less often than this.


@dataclass(frozen=True)
class Span:
    """The records from `start` up to `stop` of a shard of the dataset at `root`."""

    root: str
    shard: Shard
    start: int
    stop: int

    @property
    def records(self) -> int:
        return self.stop - self.start

    @property
    def url(self) -> str:
        return storage.join(self.root, self.shard.path)


@dataclass(frozen=True)
class Selection:
    """Some records of one dataset.

    Attributes:
        name: The split's name, or the slices as they were given.
        spans: None of them is empty. A shard comes twice if two terms touch it.
        schema: The dataset's, with an image's size fixed where all the splits that are touched have one size.
        statistics: Those of the whole splits that are touched. A slice has none of its own.
    """

    name: str
    spans: tuple[Span, ...]
    schema: Schema
    statistics: Statistics

    @property
    def records(self) -> int:
        return sum(span.records for span in self.spans)


def select(root: str, manifest: Manifest, split: str | None) -> Selection:
    """The records that a user means by `split`. None stands for the only split. A split's own name always wins."""
    if split in (None, *manifest.splits):
        name = manifest.split_named(split)
        terms = [name]
    elif isinstance(split, str):
        name = split
        terms = [term.strip() for term in split.split("+")]
    else:
        raise UsageError(f"A split is given as text, not as {split!r}. {_EXAMPLES}")
    spans = tuple(span for term in terms for span in _term_spans(root, manifest, term))
    touched = dict.fromkeys(span.shard.split for span in spans)
    covering = join_statistics(manifest.statistics.get(split, {}) for split in touched)
    schema = replace(manifest, statistics={name: covering}).schema_of(name)
    return Selection(name, spans, schema, covering)


def join_statistics(parts: Iterable[Statistics]) -> Statistics:
    """The statistics of all parts together, for the features that every part has them for."""
    parts = list(parts)
    merged = statistics.merge(parts)
    return {name: summary for name, summary in merged.items() if all(name in part for part in parts)}


def locate(spans: Sequence[Span], records: Array) -> tuple[Array, Array]:
    """For each of some record numbers, the number of its span, and its number within that span's shard."""
    ends = np.cumsum([span.records for span in spans])
    shifts = np.array([span.stop for span in spans]) - ends
    numbers = np.searchsorted(ends, records, side="right")
    return numbers, records + shifts[numbers]


def _term_spans(root: str, manifest: Manifest, term: str) -> list[Span]:
    if term == _ALL and term not in manifest.splits:
        return [span for split in manifest.splits for span in _term_spans(root, manifest, split)]
    sliced = _TERM.fullmatch(term)
    if term in manifest.splits or not (sliced or "[" in term or "]" in term):
        shards = manifest.shards_of(manifest.split_named(term))
        start, stop = 0, sum(shard.records for shard in shards)
    elif sliced:
        shards = manifest.shards_of(manifest.split_named(sliced["split"]))
        start, stop = _parse_bounds(term, sliced["bounds"], [shard.records for shard in shards])
    else:
        raise _syntax_error(term)

    spans, first = [], 0
    for shard in shards:
        span = Span(root, shard, max(start - first, 0), min(stop - first, shard.records))
        if span.records > 0:
            spans.append(span)
        first += shard.records
    return spans


def _parse_bounds(term: str, text: str, shard_lengths: list[int]) -> tuple[int, int]:
    """The first record of a slice, and the one after its last."""
    bounds = [bound.strip() for bound in text.split(":")]
    if len(bounds) == 1 and bounds[0].endswith("shard"):
        start = _record_at(term, bounds[0], shard_lengths)
        number = int(bounds[0].removesuffix("shard"))
        if number == len(shard_lengths):
            raise _range_error(term, len(shard_lengths), "shard")
        return start, start + shard_lengths[number]
    if len(bounds) != 2:
        raise _syntax_error(term)
    start = _record_at(term, bounds[0], shard_lengths) if bounds[0] else 0
    stop = _record_at(term, bounds[1], shard_lengths) if bounds[1] else sum(shard_lengths)
    # In train[10:20%], TFDS takes the 10 for a percentage too. Somebody else might mean ten records.
    if len({bound.lstrip("-_.0123456789") for bound in bounds if bound not in ("", "0")}) > 1:
        raise UsageError(f"The bounds of {term!r} have different units. Give both the same, as in train[10%:20%].")
    if start > stop:
        raise UsageError(f"The slice {term!r} starts at record {start:,}, after its end at record {stop:,}.")
    return start, stop


def _record_at(term: str, bound: str, shard_lengths: list[int]) -> int:
    found, count = _BOUND.fullmatch(bound), sum(shard_lengths)
    if not found:
        raise _syntax_error(term)
    if found["shard"]:
        shard = int(found["whole"])
        if abs(shard) > len(shard_lengths):
            raise _range_error(term, len(shard_lengths), "shard")
        return sum(shard_lengths[:shard])
    if found["whole"]:
        record = int(found["whole"])
        if abs(record) > count:
            raise _range_error(term, count, "record")
    else:
        percent = float(found["percent"])
        if abs(percent) > 100:
            raise UsageError(f"The slice {term!r} goes beyond 100%.")
        record = round(percent * count / 100.0)
        if percent < 0 and record == 0 < count:  # TFDS would count this from the start, and so swap all and nothing.
            raise UsageError(f"In {term!r}, {bound} of {counted(count, 'record')} is less than one. Use -1 for one.")
    return record + count if record < 0 else record


def _range_error(term: str, count: int, unit: str) -> UsageError:
    return UsageError(f"The slice {term!r} reaches outside its split, which has {counted(count, unit)}.")


def _syntax_error(term: str) -> UsageError:
    return UsageError(f"{term!r} is neither a split nor a slice of one. {_EXAMPLES}")


def require_fair(
    root: str, manifest: Manifest, selection: Selection, targets: Collection[str], answers: Sequence[Answer]
) -> None:
    """Ask where a slice cuts into records that are sorted. `answers` tell how to get just those all the same."""
    labels = {
        name: feature
        for name, feature in manifest.schema.items()
        if feature.shape in ((), (1,))
        and feature.dtype not in dtypes.COMPLEX
        and (name in targets or looks_like_label(name, feature))
    }
    shuffled = {write.id for write in manifest.writes if write.options.get("shuffle")}
    chosen: Counter[tuple[str, int]] = Counter()
    for span in selection.spans:
        chosen[span.shard.split, span.shard.write] += span.records
    for (split, write), count in chosen.items():
        shards = [shard for shard in manifest.shards_of(split) if shard.write == write]
        if not labels or write in shuffled or count >= sum(shard.records for shard in shards):
            continue
        records = _sample(root, shards, labels)
        for name in labels:
            if _is_sorted([np.asarray(record[name]).item() for record in records if record[name] is not None]):
                raise ask(
                    f"Split {split} of {storage.shown(root)} is stored sorted by {name!r}, so {selection.name} has "
                    f"only some of its values. For a fair sample, read a copy: {_copy_command(root, 'shuffle', True)}.",
                    *answers,
                )


def require_held_out(root: str, manifest: Manifest, selection: Selection, answers: Sequence[Answer]) -> None:
    """Ask where an evaluation has a part of train, and that shares groups or the rows of windows with the rest."""
    groups = [f"the same {name}" for name, feature in manifest.schema.items() if feature.groups]
    decided = [write.options.get("decided") for write in manifest.writes]
    if any(isinstance(each, dict) and each.get("is_shuffled") for each in decided):
        groups.append("windows that share rows")
    count = sum(span.records for span in selection.spans if span.shard.split == "train")
    if groups and 0 < count < manifest.splits["train"]:
        raise ask(
            f"{selection.name} and the rest of train may hold {groups[0]}, so a model would score too well on it. "
            f"{_copy_command(root, 'splits', 'train=0.8,holdout=0.2')} holds whole groups out.",
            *answers,
        )


def _copy_command(root: str, keyword: str, value: object) -> str:
    with addressing(command_line=True):
        return f"`shardwright convert dataset {shlex.quote(storage.shown(root))} -o NEW {option(keyword, value)}`"


def _sample(root: str, shards: Sequence[Shard], features: dict[str, Feature]) -> list[dict[str, Any]]:
    """Some records, evenly spaced. Of many compressed shards only the starts, since those cannot seek."""
    count, size = sum(shard.records for shard in shards), sum(shard.bytes for shard in shards)
    looks = min(count, max(_FEWEST_LOOKS, min(_MOST_LOOKS, _LOOK_BYTES * count // size)))
    spans = [Span(root, shard, 0, shard.records) for shard in shards]
    ends = np.arange(-_LOOKS_AT_AN_END, _LOOKS_AT_AN_END) % count  # A rare class may lie there alone.
    numbers, rows = locate(spans, np.union1d(np.linspace(0, count - 1, looks).astype(np.int64), ends))
    if shards[0].compression != "none" and len(shards) > _MOST_INFLATED_SHARDS:
        rows[:] = 0
    lookup, decoder = Lookup(root), RecordDecoder(features)
    places = dict.fromkeys(zip(numbers.tolist(), rows.tolist(), strict=True))
    with storage.explain_errors():
        return [decoder.decode(lookup.payload(shards[number], row)) for number, row in places]


def _is_sorted(values: Sequence[Any]) -> bool:
    """Whether they rise or fall, or equal ones stand together, beyond chance."""
    sizes = [len(list(run)) for _, run in groupby(values)]
    if not 1 < len(sizes) == len(set(values)):
        return False
    is_monotonic = sorted(values) in (list(values), list(reversed(values)))
    log_orders = math.log(2) if is_monotonic else math.lgamma(len(sizes) + 1)
    return log_orders + sum(math.lgamma(size + 1) for size in sizes) - math.lgamma(len(values) + 1) < math.log(_CHANCE)
