"""What a dataset's folder may hold of deleted records beside its shards. It is removed, or else told."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, listing, spelled
from shardwright.format.manifest import WORK, Manifest, Write, is_own_name
from shardwright.pipelines.deletions import DELETED
from shardwright.pipelines.matching import Condition, shown
from shardwright.pipelines.replay import reject_lines
from shardwright.pipelines.write import Rejected

_BLANKED = "(deleted)"
_NUMBERED_PLACE = re.compile(r", \w+ \d+$")  # As in "a.csv, line 17", which does not name the id 17.


class Mentions:
    """Looks for the values of a delete in a text, as whole words."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        values = [value for condition in conditions for value in condition.given if value is not None]
        self._texts = {value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values}
        self._longest = max(map(len, self._texts), default=0)

    def within(self, text: str) -> Iterator[str]:
        edges = [0, *itertools.accumulate(map(len, re.findall(r"\w+|\W", text)))]
        for index, start in enumerate(edges):
            stops = edges[index + 1 : index + 1 + self._longest]
            yield from (text[start:stop] for stop in stops if text[start:stop] in self._texts)


def blanked_rejects(root: str, write: Write, mentions: Mentions) -> tuple[bytes, int]:
    """A write's rejects file with only the position left in each line that quotes a value, and how many those are."""
    if write.rejects and not storage.is_file(storage.join(root, write.rejects)):
        return b"", 0
    lines, count = [], 0
    for line in reject_lines(root, write):
        try:
            rejected = Rejected(**json.loads(line))
            is_quoted = any(mentions.within(f"{_NUMBERED_PLACE.sub('', rejected.origin)}\n{rejected.reason}"))
        except (ValueError, TypeError, RecursionError):
            raise DataError(f"{write.rejects} is damaged, so it cannot be cleared of these values.") from None
        if is_quoted:
            count += 1
            lines.append(json.dumps(asdict(Rejected(rejected.position, _BLANKED, _BLANKED))).encode())
        else:
            lines.append(line)
    return b"".join(line + b"\n" for line in lines), count


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict | list):
        for member in node.values() if isinstance(node, dict) else node:
            yield from _texts(member)


def manifest_notes(manifest: Manifest, conditions: Sequence[Condition]) -> Iterator[str]:
    """Where a deleted value is also part of the dataset's description, which other records need."""
    for condition in conditions:
        feature = manifest.schema[condition.name]
        listed = {*(feature.classes or ()), *(feature.allowed or ())}
        if names := [shown(value) for value in condition.given if isinstance(value, str) and value in listed]:
            yield f"The schema still lists {listing(names)} for {condition.name}, so that ids keep their meaning."
    by_text = [condition for condition in conditions if manifest.schema[condition.name].dtype == "text"]
    sources = [{key: part for key, part in write.source.items() if key != DELETED} for write in manifest.writes]
    mentions = Mentions(by_text)
    paths = [text for text in _texts(sources) if "/" in text and any(mentions.within(text.rpartition("/")[2]))]
    if paths:
        yield f"The manifest still has the path of the source {listing(list(map(storage.shown, paths)), 3)}."


def export_notes(root: str) -> Iterator[str]:
    found = storage.names(root)
    for name, tool in (("dali", "dali"), ("dataset_info.json", "tfds")):
        if name in found:
            command = spelled(command_line="`shardwright export {}`", python="The command `shardwright export {}`")
            yield f"{command.format(tool)} must be run again, as shards have changed."


def stray_warnings(root: str, manifest: Manifest, *, commits: bool) -> Iterator[str]:
    """Files that may hold the records and were not searched. A commit clears the work of unfinished conversions."""
    named = manifest.files()
    strays = [name for name in storage.names(root) if (is_own_name(name) or ".tfrecord" in name) and name not in named]
    unfinished = ("stream-",) if commits else ("stream-", "job-", "steps")
    strays += [f"{WORK}/{name}" for name in storage.names(storage.join(root, WORK)) if name.startswith(unfinished)]
    if strays:
        yield f"The folder also holds {listing(strays, 3)}, which is no part of the dataset and was not searched."
