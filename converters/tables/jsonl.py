"""JSON Lines. Arrow reads a stretch where it can do so exactly; Python reads the others, line by line."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, block_bytes
from shardwright.blocks.inference import Observation
from shardwright.blocks.packing import Packer
from shardwright.converters.tables.arrow import block_of
from shardwright.converters.tables.doubts import Doubt
from shardwright.converters.tables.tasks import NumberedBlock
from shardwright.converters.tables.text import Piece, whole_lines
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, option
from shardwright.format import dtypes
from shardwright.format.names import flatten

Form = tuple[str, str, int]  # A key, the family of its values' dtype, and their rank.
_MOST_BRACKETS = 2000
_EXACT_INTEGERS = 2.0**53
_PROBED_LINES = 32
_KEY = re.compile(rb'"([^"\n]*+)"\s*+:')
_WINDOW_BYTES, _WINDOW_STEP = 2048, 32  # Keys are counted in one of so many windows first.
_WIDTH_BYTES = 1 << 20
_BLANKS = b" \t\x1a"


class JsonLinesReader:
    """Reads one piece of a file, and counts its lines. `advice` is for bad lines that an option would make good."""

    def __init__(self, url: str, encoding: str, wanted: Wanted, piece: Piece) -> None:
        self._url, self._encoding, self._wanted, self._piece = url, encoding, wanted, piece
        self._packer = Packer()
        self.last_line = self.blank_lines = 0
        self.forms: set[Form] = set()
        self.advice: str | None = None

    def blocks(self) -> Iterator[NumberedBlock]:
        for lines in self._stretches():
            indexes = [index for index, line in enumerate(lines) if line.strip(_BLANKS)]
            filled = [lines[index] for index in indexes]
            self.blank_lines += len(lines) - len(filled)
            if self._piece.is_first and not self.last_line and filled and filled[0].strip() == b"{":
                raise DataError(
                    "it is indented JSON. JSON Lines has one whole object on each line; `jq -c` writes that."
                )
            if filled:
                yield NumberedBlock(self._block(filled), "line", np.array(indexes) + self.last_line + 1)
            self.last_line += len(lines)

    def _stretches(self) -> Iterator[list[bytes]]:
        lines: list[bytes] = []
        size = 0
        for data in whole_lines(self._url, self._encoding, BLOCK_BYTES, self._piece):
            lines += data.splitlines()
            size += BLOCK_BYTES
            if size >= block_bytes(len(self.forms) or _first_width(lines), BLOCK_BYTES):
                yield lines
                lines, size = [], 0
        if lines:
            yield lines

    def _block(self, lines: list[bytes]) -> Block:
        block = _by_arrow(lines, self._wanted)
        if block is None:
            records = [_record(line, self._wanted) for line in lines]
            block = self._packer.pack(records, 0)
            if block.rejects and self.advice is None:
                self.advice = _mixed_types_advice(records)
        firsts = set()
        for name, column in block.columns.items():
            form = (name, dtypes.family(column.dtype or ""), column.shapes.shape[1])
            if column.dtype is not None and form not in self.forms:
                self.forms.add(form)
                if len(column.values):
                    firsts.add(int(block.positions[column.rows_of(np.zeros(1, np.int64))[0]]))
        # The packer goes by the first value of each key, so it must also see those that Arrow has read.
        self._packer.pack([_record(lines[row], self._wanted) for row in sorted(firsts)], 0)
        return block


def _first_width(lines: list[bytes]) -> int:
    """About how many columns there are, before any line has been parsed."""
    keys = {key for line in lines[:1] for key in _KEY.findall(line, 0, _WIDTH_BYTES)}
    return min(len(keys), limits.FEATURES)


def one_document_doubt(columns: Mapping[str, Observation]) -> Doubt | None:
    """For a file of one line with these columns, which may be a whole table in one JSON document."""
    if not any("/" in name or column.most for name, column in columns.items()):
        return None
    return Doubt(
        "Read it as one record, since it is one JSON object.",
        "If it holds many, write one on each line, as pandas does with to_json(orient='records', lines=True). "
        "If it is one, give the file the suffix .jsonl.",
    )


def _mixed_types_advice(records: Sequence[dict[str, Any] | DataError]) -> str | None:
    """The first value of a key sets its type, so one "n/a" at the top would make every line with a number bad."""
    texts: dict[str, str] = {}
    numbers = set()
    for record in records:
        for name, value in record.items() if isinstance(record, dict) else ():
            if isinstance(value, str):
                texts.setdefault(name, value)
            elif isinstance(value, int | float):
                numbers.add(name)
    mixed = [name for name in texts if name in numbers]
    if not mixed:
        return None
    name = mixed[0]
    return (
        f"The key {name!r} has both numbers and text. Pass {option('na', [texts[name][:40]])} if that text means a "
        f"gap, or {option('cast', {name: 'text'})} to keep every value as text."
    )


def _by_arrow(lines: list[bytes], wanted: Wanted) -> Block | None:
    """None where Arrow cannot read the lines, or would change a value."""
    if wanted.as_text or not all(map(_is_safe_for_arrow, lines)) or _has_ever_new_keys(lines):
        return None
    data = b"\n".join(lines)
    if _has_too_many_keys(data):
        return None

    def read(schema: pa.Schema | None) -> pa.Table:
        sizes = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        return pyarrow.json.read_json(pa.BufferReader(data), sizes, pyarrow.json.ParseOptions(explicit_schema=schema))

    try:
        table = read(None)
        plain = pa.schema(list(_without_times(pa.struct(table.schema))))
        if plain != table.schema:
            table = read(plain)
        table.validate(full=True)
    except (pa.ArrowException, RecursionError):
        return None
    if len(table) != len(lines):
        return None
    block = block_of(table, wanted)
    # Arrow rounds an integer that is among floats, or beyond int64.
    floats = (column.values for column in block.columns.values() if column.dtype == "float64")
    return None if any((np.abs(values) >= _EXACT_INTEGERS).any() for values in floats) else block


def _is_safe_for_arrow(line: bytes) -> bool:
    """Arrow recurses without a limit, and crashes on a line that is a bare null."""
    is_shallow = len(line) < _MOST_BRACKETS or line.count(b"[") + line.count(b"{") < _MOST_BRACKETS
    return is_shallow and line.startswith(b"{")


def _has_ever_new_keys(lines: list[bytes]) -> bool:
    """Arrow makes a full column for each key before any limit is checked, so look at some lines first."""
    probed = lines[:: max(1, len(lines) // _PROBED_LINES)]
    if len(probed) == len(lines):
        return False
    known: set[str] = set()
    with_new_keys = 0
    for record in (_record(line, Wanted()) for line in probed):
        if isinstance(record, dict) and not known.issuperset(record):
            known.update(record)
            with_new_keys += 1
    return 4 * with_new_keys > 3 * len(probed)


def _has_too_many_keys(data: bytes) -> bool:
    """For new keys that are too rare for a look at some lines to meet, or that are all in one line."""
    starts = range(0, len(data), _WINDOW_BYTES * _WINDOW_STEP)
    sampled = Counter(key for start in starts for key in _KEY.findall(data, start, start + _WINDOW_BYTES))
    rare = sum(count == 1 for count in sampled.values())
    return 2 * rare * _WINDOW_STEP > limits.FEATURES and len(set(_KEY.findall(data))) > limits.FEATURES


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow guesses timestamps from one stretch. Here that is settled from the whole file."""
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(_without_times(member.type)) for member in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise DataError("a key stands twice in one object")
    return record


def _record(line: bytes, wanted: Wanted) -> dict[str, Any] | DataError:
    """A flat record, or why the line is none."""
    text = line.decode().removeprefix("\ufeff")  # Each of some files that were joined may have had this mark.
    try:
        value = json.loads(text, object_pairs_hook=_distinct)
        if not isinstance(value, dict):
            raise DataError(f"expected a JSON object, found {text.strip()[:40]}")
        return {name: item for name, item in flatten(_columnar(value, "", wanted)).items() if wanted.takes(name)}
    except RecursionError:
        return DataError(f"it nests deeper than the limit of {limits.NESTING} objects or {limits.RANK} lists")
    except ValueError as error:
        return DataError(f"this is not valid JSON ({getattr(error, 'msg', type(error).__name__)})")
    except DataError as error:
        return error


def _columnar(value: Any, name: str, wanted: Wanted) -> Any:
    """A list of objects as an object of lists, as Arrow has it."""
    if isinstance(value, str) and value.strip() in wanted.gaps:
        return None
    if name in wanted.as_text and not (value is None or isinstance(value, str)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        keys = dict.fromkeys(key for item in value for key in item)
        value = {key: [item.get(key) for item in value] for key in keys}
    if isinstance(value, dict):
        prefix = f"{name}/" if name else ""
        return {key: _columnar(item, prefix + key, wanted) for key, item in value.items()}
    return value
