"""JSON Lines. Arrow reads a piece where it can do so exactly; Python reads the others, line by line."""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from shardwright.blocks.columns import BLOCK_BYTES, Block
from shardwright.blocks.packing import Packer
from shardwright.converters.tables.arrow import block_of
from shardwright.converters.tables.dialect import open_bytes
from shardwright.converters.tables.units import Piece, Unit
from shardwright.errors import DataError
from shardwright.format.names import flatten


def read_jsonl(unit: Unit, encoding: str, notes: list[str]) -> Iterator[Piece]:
    packer, first = Packer(), 1
    with open_bytes(unit.url) as file:
        text = io.TextIOWrapper(file, encoding)
        while lines := text.readlines(BLOCK_BYTES):
            numbers = [index for index, line in enumerate(lines) if line.strip(" \t\n\x1a")]
            filled = [lines[index] for index in numbers]
            if first == 1 and filled[:1] == ["{\n"]:
                raise DataError(
                    "it is indented JSON. JSON Lines has one whole object on each line; `jq -c` writes that."
                )
            if filled:
                block = _by_arrow(filled, unit) or packer.pack([_record(line, unit) for line in filled], 0)
                yield Piece(block, "line", np.array(numbers) + first)
            first += len(lines)


def _by_arrow(lines: list[str], unit: Unit) -> Block | None:
    data = "".join(lines).encode()

    def read(schema: pa.Schema | None) -> pa.Table:
        sizes = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        return pyarrow.json.read_json(pa.BufferReader(data), sizes, pyarrow.json.ParseOptions(explicit_schema=schema))

    # Arrow recurses without a limit, and crashes on a line that is a bare null.
    if unit.as_text or not all(line[0] == "{" and line.count("[") + line.count("{") < 2000 for line in lines):
        return None
    try:
        table = read(None)
        plain = pa.schema(list(_without_times(pa.struct(table.schema))))
        table = table if plain == table.schema else read(plain)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if len(table) != len(lines):
        return None
    block = block_of(table, unit)
    # Arrow rounds an integer that is among floats, or beyond int64.
    floats = (column.values for column in block.columns.values() if column.dtype == "float64")
    return None if any((np.abs(values) >= 2.0**53).any() for values in floats) else block


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow guesses timestamps from one piece. Here that is settled from the whole file."""
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(_without_times(member.type)) for member in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise DataError("a key stands twice in one object")
    return record


def _record(line: str, unit: Unit) -> dict[str, Any] | DataError:
    try:
        value = json.loads(line, object_pairs_hook=_distinct)
        if not isinstance(value, dict):
            raise DataError(f"expected a JSON object, found {line.strip()[:40]}")
        return {name: item for name, item in flatten(_columnar(value, "", unit)).items() if unit.wants(name)}
    except (ValueError, RecursionError) as error:
        return DataError(f"this is not valid JSON ({getattr(error, 'msg', type(error).__name__)})")
    except DataError as error:
        return error


def _columnar(value: Any, name: str, unit: Unit) -> Any:
    """A list of objects as an object of lists, as Arrow has it."""
    if name in unit.as_text and not (value is None or isinstance(value, str)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {key: [item.get(key) for item in value] for key in dict.fromkeys(k for item in value for k in item)}
    if isinstance(value, dict):
        return {key: _columnar(item, f"{name}/{key}" if name else key, unit) for key, item in value.items()}
    return value
