"""The items of a list in a JSON file of any size, one at a time."""

import io
import json
from collections.abc import Generator
from typing import Any, BinaryIO

import ijson
import numpy as np

from shardwright import limits, storage
from shardwright.errors import DataError

_NOT_STRUCTURAL = bytes(set(range(256)) - set(b'[]{}"'))
_QUOTE = ord('"')
_STEPS = np.zeros(256, np.int64)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


class _Guarded:
    """A file as UTF-8, which refuses deep nesting: the parser's memory grows with the square of the depth."""

    def __init__(self, file: BinaryIO) -> None:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        self._text = io.TextIOWrapper(file, encoding, newline="")
        self._depth = 0
        self._quotes = 0
        self._escape = b""  # A backslash that ended the last chunk.

    def read(self, size: int) -> bytes:
        chunk = self._text.read(size).encode()
        bare = self._escape + chunk
        if b"\\" in bare:
            bare = bare.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if bare.endswith(b"\\") else b""
        marks = np.frombuffer(bare.translate(None, _NOT_STRUCTURAL), np.uint8)
        if len(marks):
            quotes = self._quotes + np.cumsum(marks == _QUOTE)
            depths = self._depth + np.cumsum(np.where(quotes & 1, 0, _STEPS[marks]))
            if depths.max() > limits.NESTING:
                raise DataError(f"It nests more than {limits.NESTING} deep.")
            self._quotes, self._depth = int(quotes[-1]), int(depths[-1])
        return chunk


def items(url: str, key: str) -> Generator[dict[str, Any], None, None]:
    """The objects in the list that the file's outermost object has at `key`."""
    with storage.reader(url) as file:
        try:
            for number, item in enumerate(ijson.items(_Guarded(file), f"{key}.item", use_float=True), 1):
                if not isinstance(item, dict):
                    raise DataError(f"Item {number:,} of {key!r} is no JSON object.")
                yield item
        except UnicodeError as error:
            raise DataError("It is not UTF-8. Save it as UTF-8.") from error
        except ijson.JSONError as error:
            detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise DataError(f"It is not valid JSON: {' '.join(detail.split('(right here)')[0].split())}") from error
