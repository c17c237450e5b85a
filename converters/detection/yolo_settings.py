"""What the files beside YOLO's labels say: Ultralytics' data.yaml, or Darknet's obj.data and obj.names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright.converters.detection.annotations import POINT_COLUMNS, distinct_names
from shardwright.converters.detection.search import Layout
from shardwright.converters.detection.texts import YAML, read_lines, read_yaml
from shardwright.converters.own_splits import SPLIT_WORDS
from shardwright.errors import DataError, context, listing

_NAME_FILES = ("classes.txt", "_classes.txt", "labels.txt", "_darknet.labels")
_DIGITS = 9


@dataclass(frozen=True)
class Settings:
    """What one file says, or several together.

    Attributes:
        names: The classes by id; None if no file names them.
        splits: For each split, the folders or the lists of its images, as the file spells them.
        keypoints: How many points an object has, and how many numbers each.
    """

    file: str = ""
    names: dict[int, str] | None = None
    splits: dict[str, list[str]] = field(default_factory=dict)
    keypoints: tuple[int, int] | None = None

    @property
    def is_yaml(self) -> bool:
        return self.file.lower().endswith(YAML)


def holds_names(name: str) -> bool:
    return name.lower().endswith(".names") or os.path.basename(name).lower() in _NAME_FILES


def _whole(value: Any, what: str) -> int:
    if not (isinstance(value, str) and value.isascii() and value.isdigit() and len(value) <= _DIGITS):
        raise DataError(f"Expected a whole number for {what}.")
    return int(value)


def _texts(value: Any, key: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise DataError(f"Expected text or a list of texts in {key!r}.")
    return items


def _from_yaml(name: str, document: dict[str, Any]) -> Settings:
    given, names = document.get("names"), None
    if isinstance(given, dict):
        ids = [_whole(key, "each key of 'names'") for key in given]
        names = dict(sorted(zip(ids, _texts(list(given.values()), "names"), strict=True)))
    elif isinstance(given, list):
        names = dict(enumerate(_texts(given, "names")))
    elif given is not None:
        raise DataError("Expected a list of classes in 'names', or an id and a name on each line.")
    if names is not None and "nc" in document and _whole(document["nc"], "'nc'") != len(names):
        raise DataError(f"'nc' is {document['nc']}, and 'names' has {len(names)}.")
    splits = {}
    for split in SPLIT_WORDS:
        if places := [place for place in _texts(document.get(split, []), split) if place not in ("", "null", "~")]:
            splits[split] = list(dict.fromkeys(places))
    keypoints = None
    if "kpt_shape" in document:
        shape = [_whole(size, "'kpt_shape'") for size in _texts(document["kpt_shape"], "kpt_shape")]
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, POINT_COLUMNS):
            raise DataError("Expected a number of points and 2 or 3 in 'kpt_shape', as in [17, 3].")
        keypoints = shape[0], shape[1]
    return Settings(name, names, splits, keypoints)


def _from_data(name: str, lines: Sequence[str]) -> Settings:
    """Darknet's `eval` names a metric, not a list."""
    pairs = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    return Settings(name, splits={key: [pairs[key]] for key in ("train", "valid", "val", "test") if pairs.get(key)})


def _from_names(name: str, lines: list[str]) -> Settings:
    while lines and not lines[-1]:
        lines.pop()
    if "" in lines:
        raise DataError(f"Line {lines.index('') + 1} is empty, so the ids of the classes after it are unclear.")
    return Settings(name, dict(enumerate(lines)) or None)


def _settings_in(layout: Layout, name: str) -> Settings | None:
    url = layout.url(name)
    with context(layout.shown(name)):
        if name.lower().endswith(YAML):
            document = read_yaml(url)
            return _from_yaml(name, document) if "names" in document or "nc" in document else None
        if name.lower().endswith(".data"):
            return _from_data(name, read_lines(url))
        return _from_names(name, read_lines(url)) if holds_names(name) else None


def _only(layout: Layout, found: Sequence[Settings], member: str, what: str) -> Settings:
    """The file that the user names decides. Else all files that have this member must agree."""
    having = [settings for settings in found if getattr(settings, member)]
    having = [settings for settings in having if settings.file == layout.settings] or having
    if any(getattr(settings, member) != getattr(having[0], member) for settings in having):
        files = [layout.shown(settings.file) for settings in having]
        raise DataError(f"{listing(files, 4)} give different {what}. Name the one that holds, in place of the folder.")
    return having[0] if having else Settings()


def read(layout: Layout) -> Settings:
    found = []
    for name in sorted(layout.others, key=lambda name: not name.lower().endswith(YAML)):
        if settings := _settings_in(layout, name):
            found.append(settings)
    names = _only(layout, found, "names", "classes").names
    splits = _only(layout, found, "splits", "splits")
    keypoints = _only(layout, found, "keypoints", "keypoints").keypoints
    file = splits.file or (found[0].file if found else "")
    return Settings(file, names and distinct_names(names), splits.splits, keypoints)
