"""What a write keeps of the dataset that is there already."""

from dataclasses import replace

from shardwright import storage
from shardwright.errors import Placeholder, UsageError, option
from shardwright.format.manifest import Manifest
from shardwright.pipelines.options import Options


def kept_part(root: str, old: Manifest | None, options: Options) -> Manifest | None:
    """What stays of `old`; None if the write starts a dataset afresh."""
    if old is None or options.append:
        return old
    if options.overwrite:
        return _without(old, [options.split]) if options.split else None
    names_its_splits = bool(options.split or options.splits)
    taken = [name for name in options.split_names if name in old.splits]
    if names_its_splits and not taken:
        return old
    what = f"a split {taken[0]!r}" if names_its_splits else "a dataset"
    raise UsageError(
        f"{storage.shown(root)} already holds {what}. Pass {option('overwrite', True)} to replace it, "
        f"{option('append', True)} to add records, or {option('split', Placeholder('NAME'))} to add another split."
    )


def _without(old: Manifest, splits: list[str]) -> Manifest | None:
    shards = tuple(shard for shard in old.shards if shard.split not in splits)
    if not shards:
        return None
    used = {shard.write for shard in shards}
    writes = tuple(write for write in old.writes if write.id in used)
    measured = {split: found for split, found in old.statistics.items() if split not in splits}
    return replace(old, shards=shards, writes=writes, statistics=measured)


def require_same_groups(kept: Manifest | None, options: Options) -> None:
    """A group stays in one split across appends only while the shares and the seed stay the same."""
    if kept is None or not options.split_by:
        return
    for before in (write.options for write in kept.writes if write.options.get("split_by") == options.split_by):
        same_shares = list(before["splits"].items()) == list((options.splits or {}).items())
        if not same_shares or before["seed"] != options.seed:
            shares = ",".join(f"{name}={share!r}" for name, share in before["splits"].items())
            raise UsageError(
                f"Groups would cross splits. Repeat the first write's {option('splits', shares)} and "
                f"{option('seed', before['seed'])}."
            )
