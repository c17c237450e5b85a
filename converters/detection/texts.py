"""Read the small files that people type: labels, lists and class names."""

import json

from shardwright import storage
from shardwright.errors import DataError, size_text

MOST_BYTES = 64 << 20
_LONGEST_SHOWN = 60


def read_bytes(url: str) -> bytes:
    """Raises DataError with a cause that does not name the file."""
    try:
        size = storage.size(url)
        if size > MOST_BYTES:
            raise DataError(f"the file is over the limit of {size_text(MOST_BYTES)}")
        return storage.read(url)
    except (FileNotFoundError, PermissionError) as error:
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


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
