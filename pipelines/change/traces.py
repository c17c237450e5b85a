"""What is left of deleted records beside their shards: rejects, class names, paths, versions, strays and the cache.

Each is blanked or removed. Where that cannot be done, the delete is refused before it changes anything.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, listing
from shardwright.format.manifest import WORK, Manifest, Write, is_own_name
from shardwright.format.schema import Schema
from shardwright.format.versions import find_stray_versions
from shardwright.pipelines.change.matching import Condition, as_text, fold
from shardwright.pipelines.replay import name_blank_class, read_reject_lines
from shardwright.pipelines.write import Rejected
from shardwright.storage import cache_space

_BLANKED = "(deleted)"
_NUMBERED_PLACE = re.compile(r", \w+ \d+$")  # As in "a.csv, line 17", which does not name the id 17.
_LISTS_OF_NAMES = ("classes", "allowed", "stored_ids")
_SHORTEST_NAME = 3  # A shorter word is in a path by chance.

Blanks = Mapping[str, Mapping[str, str]]  # By feature, the names that go from the schema, and what stands for each.


class Mentions:
    """Looks for some values in a text, as whole words in any case."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._texts = {fold(as_text(value)) for value in values if value is not None}
        self._longest = max(map(len, self._texts), default=0)

    def within(self, text: str) -> Iterator[str]:
        text = fold(text)
        edges = [0, *itertools.accumulate(map(len, re.findall(r"[^\W_]+|[\W_]", text)))]
        for index, start in enumerate(edges):
            stops = edges[index + 1 : index + 1 + self._longest]
            yield from (text[start:stop] for stop in stops if text[start:stop] in self._texts)


def blank_rejects(root: str, write: Write, mentions: Mentions) -> tuple[bytes, int]:
    """A write's rejects file with only the position left in each line that quotes a value, and how many those are."""
    if write.rejects and not storage.is_file(storage.join(root, write.rejects)):
        return b"", 0
    lines, count = [], 0
    for line in read_reject_lines(root, write):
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


def find_blanks(
    schema: Schema, conditions: Sequence[Condition], going: Mapping[str, set[int]], staying: Mapping[str, set[int]]
) -> Blanks:
    """The names that only deleted records had. `going` and `staying` are the ids that each label has in records."""
    asked = {condition.name: condition.texts for condition in conditions}
    found = {}
    for name, feature in schema.items():
        own = asked.get(name, set())
        if name in staying:
            found[name] = {
                text: name_blank_class(class_id)
                for class_id, text in enumerate(feature.classes or ())
                if class_id not in staying[name]
                and (class_id in going[name] or text in own)
                and text not in (str(class_id), name_blank_class(class_id))
            }
        elif len(conditions) == 1 and not feature.classes:  # Else other records may still have the value.
            found[name] = dict.fromkeys(sorted(own.intersection(feature.allowed or ())), _BLANKED)
    return {name: names for name, names in found.items() if names}


def blank_schema(schema: Schema, going: Blanks) -> Schema:
    features = dict(schema)
    for name, names in going.items():
        lists = {key: getattr(schema[name], key) for key in _LISTS_OF_NAMES}
        changed: dict[str, Any] = {key: tuple(names.get(v, v) for v in own) for key, own in lists.items() if own}
        features[name] = replace(schema[name], **changed)
    return Schema(features)


def blank_write(write: Write, going: Blanks, gone: Iterable[str]) -> Write:
    """Without those names, and without the path of any source file that is named after one of the values `gone`."""
    options = write.options
    if going and "schema" in options:  # `adopt` keeps what the user gave.
        given = Schema.from_json(options["schema"], strict=False)
        own = {name: names for name, names in going.items() if name in given}
        options = options | {"schema": options["schema"] | {"features": blank_schema(given, own).to_json()["features"]}}
    mentions = Mentions(text for text in gone if len(text) >= _SHORTEST_NAME)
    return replace(write, source=_blank_source(write.source, mentions), options=options)


def _blank_source(source: dict[str, Any], mentions: Mentions) -> dict[str, Any]:
    if isinstance(source.get("source"), dict):
        return source | {"source": _blank_source(source["source"], mentions)}
    paths = source.get("paths")
    if not isinstance(paths, list):
        return source
    found = [set(mentions.within(str(path))) for path in paths]
    shared = set.intersection(*found) if found else set()  # A word that all paths have tells of none of their records.
    return source | {
        "paths": [f"/{_BLANKED}" if own - shared else path for path, own in zip(paths, found, strict=True)]
    }


def tells_no_more(earlier: Manifest, cleared: Manifest) -> bool:
    """Whether the manifest of a version that has none of the deleted records also has no name or path that went."""
    writes = [(write.source, write.options) for write in cleared.writes]
    if not all((write.source, write.options) in writes for write in earlier.writes):
        return False
    return _list_names(earlier.schema) <= _list_names(cleared.schema)


def _list_names(schema: Schema) -> set[tuple[str, Any]]:
    lists = ((name, getattr(feature, key)) for name, feature in schema.items() for key in _LISTS_OF_NAMES)
    return {(name, value) for name, values in lists for value in values or ()}


def require_no_strays(root: str, manifest: Manifest) -> None:
    """A delete clears the work of unfinished conversions, but not that of a pipeline, which may still be running."""
    named = manifest.files()
    strays = [name for name in storage.names(root) if (is_own_name(name) or ".tfrecord" in name) and name not in named]
    strays += find_stray_versions(root, manifest)
    strays += [f"{WORK}/{name}" for name in storage.names(storage.join(root, WORK)) if name.startswith("stream-")]
    if strays:
        raise DataError(
            f"{storage.shown(root)} also holds {listing(strays, 3)}, which is no part of the dataset, and may have the "
            "same records. Nothing was deleted. Move that away, once no job is writing it, and run this again."
        )


def purge_cache(root: str, old: Manifest, new: Manifest) -> None:
    """Clear this machine's cache of all the dataset's shards but those of `new`, and of all fits on it."""
    urls = [storage.join(root, shard.path) for shard in (*old.shards, *new.shards)]
    kept = {cache_space.shard_name(storage.join(root, shard.path), shard.contents) for shard in new.shards}
    cache_space.purge(urls, kept)
