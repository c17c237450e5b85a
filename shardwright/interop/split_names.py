"""The warning for shards that are adopted into one split, while their names tell of several."""

import itertools
import os
import re
import shlex
from collections.abc import Mapping, Sequence

from shardwright import storage
from shardwright.errors import Placeholder, listing, option, spelled
from shardwright.format.manifest import Manifest
from shardwright.format.schema import Schema
from shardwright.storage.paths import Path, matches

_SPLIT_OF_WORD = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "eval",
    "test": "test",
    "testing": "test",
}


def mixed_splits_warning(root: str, manifest: Manifest, split: str, schema: Schema | Path | None) -> str | None:
    """For the `split` that was just adopted, with the user's `schema`. Its advice works on the dataset as it stands."""
    groups: dict[str, list[str]] = {}
    for shard in manifest.shards_of(split):
        url = storage.join(root, shard.path)
        groups.setdefault(_split_in_name(url) or split, []).append(url)
    # A split's name that means something else, such as "all", was chosen to hold them together.
    if len(groups) < 2 or split not in _SPLIT_OF_WORD:
        return None
    return "\n".join(
        [
            f"All these shards are in split {split}, but their names tell of the splits {listing(list(groups))}. "
            "To adopt each split by itself, run:",
            *(f"  {step}" for step in _steps(root, manifest, split, groups, schema)),
        ]
    )


def _split_in_name(url: str) -> str | None:
    for word in re.findall(r"[a-z]+", os.path.basename(url).lower()):
        if word in _SPLIT_OF_WORD:
            return _SPLIT_OF_WORD[word]
    return None


def _steps(
    root: str, manifest: Manifest, split: str, groups: Mapping[str, Sequence[str]], schema: Schema | Path | None
) -> list[str]:
    """The first step narrows `split` to its own shards, and the others add theirs.

    If `split` has none of its own, or the name of another is taken, the steps make a new dataset beside this one.
    """
    is_in_place = groups.keys() & manifest.splits.keys() == {split}
    first: dict[str, object] = {}
    if isinstance(schema, Mapping):
        first["schema"] = Placeholder("schema")
    elif schema is not None:
        first["schema"] = os.fspath(schema)
    if is_in_place:
        first["overwrite"] = True
    else:
        root = _unused_folder(root)
    leading, *others = sorted(groups, key=lambda name: name != split)
    steps = [_adoption(groups[leading], root, {"split": leading, **first})]
    return steps + [_adoption(groups[name], root, {"split": name}) for name in others]


def _unused_folder(root: str) -> str:
    folders = (f"{root}-{number}" for number in itertools.count(2))
    return next(folder for folder in folders if not storage.names(folder) and not storage.is_file(folder))


def _adoption(urls: Sequence[str], root: str, options: Mapping[str, object]) -> str:
    """One command or call, ready to be pasted."""
    paths, output = [storage.shown(url) for url in _shortest(urls)], storage.shown(root)
    worded = [option(keyword, value) for keyword, value in options.items()]
    return spelled(
        command_line=f"shardwright adopt {shlex.join(paths)} -o {shlex.quote(output)} {' '.join(worded)}",
        python=f"sw.adopt({paths!r}, {output!r}, {', '.join(worded)})",
    )


def _shortest(urls: Sequence[str]) -> Sequence[str]:
    """A glob, if one matches just these files."""
    start = os.path.commonprefix(list(urls))  # noqa: RUF071 (a glob goes by letters, and not by folders)
    pattern = start.rstrip("0123456789") + "*"
    if len(urls) > 1 and set(matches(pattern)) == set(urls):
        return [pattern]
    return urls
