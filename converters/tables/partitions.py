"""Folders such as label=cat/, by which Spark, Hive and pandas leave a column out of the files."""

import re
import urllib.parse
from collections.abc import Sequence

from shardwright.converters.tables.tasks import Constant
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import listing, option

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})")


def constants_of(
    urls: Sequence[str], choice: bool | None, wanted: Wanted, warnings: list[str]
) -> list[dict[str, Constant]]:
    """For each file, the columns that its folders give: all of them if `choice` is True, else those asked for."""
    found = list(map(_pairs, urls))
    keys = [key for key in found[0] if all(key in pairs for pairs in found)]
    if choice is False:
        keys = []
    taken = [key for key in keys if choice or key in wanted.mentioned]
    lost = [key for key in keys if key not in taken and len({pairs[key] for pairs in found}) > 1]
    if lost and wanted.columns is None:
        warnings.append(
            f"The folders' names give a value of {listing(lost)}, which is in no record. Pass "
            f"{option('partitions', True)} to make a feature of it, or {option('partitions', False)}."
        )
    columns = {key: _typed([pairs[key] for pairs in found]) for key in taken}
    return [{key: values[index] for key, values in columns.items()} for index in range(len(urls))]


def _pairs(url: str) -> dict[str, str]:
    parts = (folder.partition("=") for folder in url.split("/")[:-1])
    return {urllib.parse.unquote(key): urllib.parse.unquote(value) for key, sign, value in parts if key and sign}


def _typed(texts: Sequence[str]) -> list[Constant]:
    convert = int if all(_INTEGER.fullmatch(text) for text in texts if text != _NULL) else str
    return [None if text == _NULL else convert(text) for text in texts]
