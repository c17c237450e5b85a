"""A block as an Arrow IPC file, for a job's scratch folder.

The file is a table of one row, in which each cell holds one of the block's arrays as a list. Numbers are stored
as their bytes, since Arrow has no complex or bfloat16 type. The names and dtypes are in the table's metadata.
"""

import io
import json
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from shardwright.blocks.columns import Block, Column, Reject, same_shapes
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

_GATHERED_BYTES = 1 << 16


def _cell(values: Any) -> pa.Array:
    """A NumPy or Arrow array as one Arrow list."""
    if isinstance(values, np.ndarray):
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        values = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    offsets = pa.py_buffer(np.array([0, len(values)], np.int64))
    return pa.Array.from_buffers(pa.large_list(values.type), 1, [None, offsets], children=[values])


class _Checksummed(io.RawIOBase):
    """A file whose bytes are checksummed as they are written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.crc = file, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.crc = crc32c(data, self.crc)
        self._file.write(data)
        return len(data)


def dump(block: Block, file: BinaryIO) -> int:
    """Write everything but the block's notes, and give the checksum of that."""
    cells = {"positions": _cell(block.positions.astype(np.int64, copy=False))}
    columns = {}
    for name, column in block.columns.items():
        shape = column.uniform
        count, rank = column.shapes.shape
        columns[name] = {"dtype": column.dtype, "count": count, "rank": rank, "encoded": column.encoded}
        if column.given is not None:
            columns[name]["given"] = column.given
        cells[f"values {name}"] = _cell(column.values)
        sizes = column.shapes if shape is None else shape  # A shape that all records have is stored once.
        cells[f"shapes {name}"] = _cell(np.array(sizes, np.int64))
        if column.present is not None:
            cells[f"present {name}"] = _cell(column.present)
        if column.literals is not None:
            cells[f"literals {name}"] = _cell(column.literals)
    rejects = [(reject.position, reject.reason) for reject in block.rejects]
    metadata = {"block": json.dumps({"columns": columns, "rejects": rejects})}
    table = pa.RecordBatch.from_arrays(list(cells.values()), list(cells), metadata=metadata)
    checked = _Checksummed(file)
    # Small arrays are gathered on their way to Python, and large ones go to the file as they are.
    with (
        pa.output_stream(checked, buffer_size=_GATHERED_BYTES) as sink,
        pa.ipc.new_stream(sink, table.schema) as writer,
    ):
        writer.write_batch(table)
    return checked.crc


def loads(data: bytes, only: Collection[str] | None = None) -> Block:
    """The block, with the columns `only` or all. Its arrays are views of `data`."""
    table = pa.ipc.open_stream(data).read_next_batch()
    described = json.loads(table.schema.metadata[b"block"])
    cells = dict(zip(table.schema.names, table.columns, strict=True))

    def numbers(key: str, dtype: str) -> Array:
        octets: Array = cells[key].values.to_numpy()
        return octets.view(dtypes.numpy_dtype(dtype))

    columns = {}
    for name, entry in described["columns"].items():
        if only is not None and name not in only:
            continue
        if entry["dtype"] in (None, *dtypes.STRINGS):
            values = cells[f"values {name}"].values
        else:
            values = numbers(f"values {name}", entry["dtype"])
        sizes = numbers(f"shapes {name}", "int64")
        if len(sizes) == entry["rank"]:
            shapes = same_shapes(entry["count"], sizes.tolist())
        else:
            shapes = sizes.reshape(entry["count"], entry["rank"])
        present = numbers(f"present {name}", "bool") if f"present {name}" in cells else None
        literals = numbers(f"literals {name}", "uint8") if f"literals {name}" in cells else None
        columns[name] = Column(values, shapes, present, entry["encoded"], entry.get("given"), literals)
    rejects = tuple(Reject(position, reason) for position, reason in described["rejects"])
    return Block(numbers("positions", "int64"), columns, rejects)
