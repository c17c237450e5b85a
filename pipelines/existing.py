"""What a write keeps of the dataset that is there already."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright import storage
from shardwright.errors import Placeholder, UsageError, counted, listing, option
from shardwright.format.manifest import Manifest
from shardwright.pipelines.options import Options


def kept_part(
    root: str, old: Manifest | None, options: Options, written: Sequence[str] | None = None
) -> Manifest | None:
    """What stays of `old`; None if the write starts a dataset afresh.

    `written` names the splits that the write has, once the source has been surveyed.
    """
    if old is None or options.append:
        return old
    if written is None:
        written = options.split_names if options.names_its_splits else []
    if options.replace or (options.overwrite and options.split):
        return _without(old, written)
    if options.overwrite:
        return None
    if options.names_its_splits and not set(written) & set(old.splits):
        return old
    raise _refusal(root, old, options, written)


def _refusal(root: str, old: Manifest, options: Options, written: Sequence[str]) -> UsageError:
    others = {split: count for split, count in old.splits.items() if split not in (written or options.split_names)}
    ways = []
    if options.split:
        ways.append(f"{option('overwrite', True)} replaces the split {options.split}.")
    elif others:
        ways.append(f"{option('replace', True)} replaces only the splits that are written now.")
        ways.append(f"{option('overwrite', True)} replaces the whole dataset, and so deletes {splits_text(others)}.")
    else:
        ways.append(f"{option('overwrite', True)} replaces the dataset.")
    ways.append(f"{option('append', True)} adds these records.")
    ways.append(f"{option('split', Placeholder('NAME'))} adds them as another split.")
    title = f"{storage.shown(root)} already holds {splits_text(old.splits)}. Choose what to do:"
    return UsageError("\n  ".join([title, *ways]))


def splits_text(splits: dict[str, int]) -> str:
    return listing([f"{split} ({counted(count, 'record')})" for split, count in splits.items()], len(splits))


def _without(old: Manifest, splits: Sequence[str]) -> Manifest | None:
    shards = tuple(shard for shard in old.shards if shard.split not in splits)
    if not shards:
        return None
    used = {shard.write for shard in shards}
    writes = tuple(write for write in old.writes if write.id in used)
    measured = {split: found for split, found in old.statistics.items() if split not in splits}
    return replace(old, shards=shards, writes=writes, statistics=measured)


def removed_splits(old: Manifest | None, kept: Manifest | None) -> dict[str, int]:
    """The splits of `old` that are replaced or deleted, with their records."""
    staying = kept.splits if kept else {}
    return {split: count for split, count in (old.splits if old else {}).items() if split not in staying}


def check_groups(kept: Manifest | None, options: Options) -> list[str]:
    """A group stays in one split across appends only while they are split alike. Gives warnings."""
    grouped = [write.options for write in kept.writes if write.options.get("split_by")] if kept else []
    for before in grouped:
        shares = ",".join(f"{name}={share!r}" for name, share in before["splits"].items())
        same = f"{option('splits', shares)} {option('split_by', before['split_by'])} {option('seed', before['seed'])}"
        if before["split_by"] == options.split_by:
            same_shares = list(before["splits"].items()) == list((options.splits or {}).items())
            if not same_shares or before["seed"] != options.seed:
                raise UsageError(f"Groups would cross splits. Repeat the first write's {same}.")
        elif options.append and options.split_by not in (write["split_by"] for write in grouped):
            return [
                f"The dataset keeps each {before['split_by']} in one split, and this append does not, so one may be "
                f"in several. To keep them together, append with {same}."
            ]
    return []
