"""Read the small files that people type: labels, lists and class names."""

import json
from typing import Any

import yaml

from shardwright import limits, storage
from shardwright.errors import DataError, size_text

YAML = (".yaml", ".yml")
_MOST_BYTES, _MOST_YAML_BYTES = 64 << 20, 1 << 20
_LONGEST_SHOWN = 60


def read_bytes(url: str) -> bytes:
    """Raises DataError with a cause that does not name the file."""
    try:
        size = storage.size(url)
        if size > _MOST_BYTES:
            raise DataError(f"the file is over the limit of {size_text(_MOST_BYTES)}")
        return storage.read(url)
    except FileNotFoundError as error:
        raise DataError(error.strerror or "the file cannot be read") from error


def read_text(url: str) -> str:
    data = read_bytes(url)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DataError(f"byte {error.start:,} is not UTF-8. Save the file as UTF-8") from error


def read_lines(url: str) -> list[str]:
    """Without the space around them."""
    return [line.strip() for line in read_text(url).rstrip("\x1a").splitlines()]


def read_yaml(url: str) -> dict[str, Any]:
    """The base loader builds only text, lists and dicts. So it runs nothing, and a class called "no" stays text."""
    if storage.size(url) > _MOST_YAML_BYTES:
        raise DataError(f"It is over the limit of {size_text(_MOST_YAML_BYTES)}.")
    text = read_text(url)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING:
                raise DataError(f"It nests more than {limits.NESTING} deep.")
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise DataError(f"It is not valid YAML: {' '.join(str(error).split())}") from error
    return document if isinstance(document, dict) else {}


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
