"""A source as a manifest describes it: built again, told what was decided, and found where it has moved.

A manifest may have been edited, so it can name only the sources of `catalog` and the steps of `steps`, and never code.
Paths are known by the names of the arguments that hold them, so a new source or step needs nothing here if it keeps to
those names.
"""

import inspect
import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from shardwright import storage
from shardwright.converters import catalog
from shardwright.converters.decisions import with_options
from shardwright.converters.source import Source, Stepped, base_of, parse_choices, steps_of, texts_in
from shardwright.converters.steps import STEPS
from shardwright.converters.stored import IN_PLACE, Stored
from shardwright.errors import DataError, UsageError
from shardwright.format.versions import Address
from shardwright.storage.paths import Path, matches

# The arguments that hold the paths of a source's records, and those that hold the paths of what goes with them.
_MAIN_PATHS, _SIDE_PATHS = ("paths", "path", "root", "images"), ("labels", "image_root")
_TABLE = "table"  # The option of a step that holds a path, or another source.
# Arguments that stored writes may have, and their sources take no more.
_RETIRED = {"table": ("partitions", "repeated_headers"), "images": ("header_row",)}
_LISTS_OF_TEXT = ("paths", "features", "label", "image", "mask", "picture", "names", "exclude")


def is_on_record(described: Mapping[str, Any]) -> bool:
    """Whether the description is enough to build the source again."""
    if described.get(IN_PLACE):
        return False
    if described.get("kind") != Stepped.kind:
        return str(described.get("kind")) in catalog.SOURCES
    base, steps = described.get("source"), described.get("steps")
    return isinstance(base, Mapping) and isinstance(steps, list) and is_on_record(base) and all(map(_can_replay, steps))


def _can_replay(described: Any) -> bool:
    if not isinstance(described, Mapping) or str(described.get("step")) not in STEPS:
        return False
    step = STEPS[described["step"]].load()
    try:
        inspect.signature(step).bind(**step.options_in(described))
    except TypeError:
        return False
    return step.is_replayable and (not isinstance(described.get(_TABLE), Mapping) or is_on_record(described[_TABLE]))


def rebuild_source(described: Mapping[str, Any]) -> Source:
    """The source whose `describe()` gave this."""
    if described["kind"] == Stepped.kind:
        return Stepped(rebuild_source(described["source"]), [_rebuild_step(step) for step in described["steps"]])
    unused = ("kind", IN_PLACE, *_RETIRED.get(described["kind"], ()))
    arguments = {key: value for key, value in described.items() if key not in unused}
    for key in _LISTS_OF_TEXT:
        value = arguments.get(key)
        if isinstance(value, list) and not all(isinstance(item, str) for item in value):
            raise DataError(f"The manifest is damaged: its source's {key!r} is {reprlib.repr(value)}.")
    source: Source = catalog.load_source(described["kind"])(**arguments)
    return source


def _rebuild_step(described: Mapping[str, Any]) -> Any:
    step = STEPS[described["step"]].load()
    options = step.options_in(described)
    if isinstance(options.get(_TABLE), Mapping):
        options[_TABLE] = rebuild_source(options[_TABLE])
    return step(**options)


def with_decided(described: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The description of a source that is told those of the decided `options` that are its own."""
    if described["kind"] == Stepped.kind:
        return {**described, "source": with_decided(described["source"], options)}
    keywords = catalog.load_source(described["kind"]).flags
    own = {keyword: value for keyword, value in options.items() if keyword in keywords}
    if isinstance(own.get("features"), list) and isinstance(described.get("features"), Mapping):
        own["features"] = parse_choices(own["features"])
    return with_options(described, own)


def tell_decided(source: Source, options: Mapping[str, Any]) -> Source:
    """The same for a source that the user gives. Its paths stay, since it may have moved."""
    base = base_of(source)
    options = {key: value for key, value in options.items() if key not in (*_MAIN_PATHS, *_SIDE_PATHS)}
    if not catalog.is_listed(type(base)) or not is_on_record(base.describe()):  # Such as a table in memory.
        return source
    described = with_decided(base.describe(), options)
    if described == base.describe():
        return source
    result = rebuild_source(described)
    result.schema = base.schema
    return Stepped(result, steps_of(source)) if steps_of(source) else result


def places(described: Mapping[str, Any]) -> list[str]:
    """The paths of a source's records."""
    if described.get("kind") == Stepped.kind:
        return places(described["source"])
    return [url for key in described.keys() & _MAIN_PATHS for url in texts_in(described[key])]


def is_there(described: Mapping[str, Any]) -> bool:
    """Whether something is at each of the paths of a source's records."""
    return all(map(_exists, places(described)))


def parse_given(source: Source | Sequence[Source] | Path | None) -> list[Source] | str | None:
    """What a user gives in place of the sources on record: some sources, or the URL to which they have moved."""
    if source is None:
        return None
    if isinstance(source, str | os.PathLike):
        return new_place(source)
    sources = [source] if isinstance(source, Source) else list(source)
    if not all(isinstance(item, Source) for item in sources):
        raise UsageError("Expected a path, a source, or a list of sources such as Table(path) or Records(dicts).")
    return sources


def new_place(path: Path) -> str:
    """The URL to which a user says that a source has moved."""
    url = storage.locate(path)
    if not _exists(url):
        raise UsageError(f"There is nothing at {storage.shown(url)}.")
    return url


def move_source(described: Mapping[str, Any], place: str, *, is_only: bool) -> dict[str, Any]:
    """The description of a source that is now at `place`, or in that folder. What is not found there has not moved.

    `is_only` tells whether this is a dataset's only source, so that `place` can mean no other.
    """
    if described["kind"] == Stepped.kind:
        source = move_source(described["source"], place, is_only=is_only)
        return {**described, "source": source, "steps": [_move_step(step, place) for step in described["steps"]]}
    changed = dict(described)
    for key in changed.keys() & {*_MAIN_PATHS, *_SIDE_PATHS}:
        changed[key] = _all_under(described[key], place)
    for key in changed.keys() & _MAIN_PATHS:
        old = described[key]
        if changed[key] != old or key == "images":  # One place cannot stand for those.
            continue
        urls = texts_in(old)
        is_there_already = lies_at(described, place) and all(map(_exists, urls))
        if not is_there_already and (is_only or not any(map(_exists, urls))):  # It has another name now.
            was = Address.parse(urls[0]) if described["kind"] == Stored.kind else Address(place)
            changed[key] = str(Address(place, was.split, was.version))
    return changed


def _move_step(step: dict[str, Any], place: str) -> dict[str, Any]:
    return step | {_TABLE: _under(step[_TABLE], place)} if isinstance(step.get(_TABLE), str) else step


def lies_at(described: Mapping[str, Any], place: str) -> bool:
    """Whether some of a source's records are at `place`, or in that folder."""
    return any(url == place or url.startswith((f"{place}/", f"{place}:")) for url in places(described))


def _all_under(paths: Any, place: str) -> Any:
    if isinstance(paths, dict):
        return {name: _all_under(own, place) for name, own in paths.items()}
    if isinstance(paths, list):
        return [_all_under(url, place) for url in paths]
    return _under(paths, place)


def _under(url: str, place: str) -> str:
    """`place` if it has the same name; else the longest end of `url` that is found in it; else `url` itself."""
    if os.path.basename(url) == os.path.basename(place):
        return place
    parts = url.rpartition("://")[2].strip("/").split("/")
    candidates = (storage.join(place, "/".join(parts[start:])) for start in range(len(parts)))
    return next(filter(_exists, candidates), url)


def _exists(url: str) -> bool:
    return storage.is_file(url) or storage.is_folder(Address.parse(url).root) or bool(matches(url))
