"""A slice takes records as they are stored. That is no fair sample where they are sorted, or belong together."""

import math
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import addressing, option
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.resemblance import looks_like_label
from shardwright.format.shards import Lookup
from shardwright.format.wire.decoder import decode_record, shortcuts_of
from shardwright.questions import Answer, ask
from shardwright.readers.selection import Selection, Span, locate

_FEWEST_LOOKS, _MOST_LOOKS, _LOOK_BYTES = 8, 48, 64_000_000
_LOOKS_AT_AN_END = 3
_MOST_INFLATED_SHARDS = 12
_CHANCE = 0.01  # An order counts as sorted if a shuffle gives one like it less often than this.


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
    lookup, shortcuts = Lookup(root), shortcuts_of(features)
    places = dict.fromkeys(zip(numbers.tolist(), rows.tolist(), strict=True))
    with storage.explained():
        return [decode_record(features, lookup.payload(shards[number], row), shortcuts) for number, row in places]


def _is_sorted(values: Sequence[Any]) -> bool:
    """Whether they rise or fall, or equal ones stand together, beyond chance."""
    sizes = [len(list(run)) for _, run in groupby(values)]
    if not 1 < len(sizes) == len(set(values)):
        return False
    is_monotonic = sorted(values) in (list(values), list(reversed(values)))
    log_orders = math.log(2) if is_monotonic else math.lgamma(len(sizes) + 1)
    return log_orders + sum(math.lgamma(size + 1) for size in sizes) - math.lgamma(len(values) + 1) < math.log(_CHANCE)
