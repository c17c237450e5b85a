"""Tables in memory: a pandas DataFrame, or anything that gives Arrow batches."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.blocks.columns import block_bytes
from shardwright.converters.tables.arrow import block_of, in_slices
from shardwright.converters.tables.hub import HubColumns, with_class_names
from shardwright.converters.tables.tasks import NumberedBlock, SpooledTable, Target
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, listing, option

SHOWN = "the table"


def is_frame(value: object) -> bool:
    return _is_pandas(value) or hasattr(value, "__arrow_c_stream__")


def _is_pandas(value: object) -> bool:
    """Told without importing pandas."""
    return any(kind.__name__ == "DataFrame" and kind.__module__.startswith("pandas") for kind in type(value).__mro__)


def spool_frame(frame: Any, scratch: str, wanted: Wanted) -> SpooledTable:
    table = _from_pandas(frame, wanted) if _is_pandas(frame) else pa.table(frame)
    described = HubColumns.of(table.schema)
    classes = {name: names for name, names in described.classes.items() if name in wanted.by_name}

    def blocks() -> Iterator[NumberedBlock]:
        row = 0
        step = max(1, block_bytes(table.num_columns) * len(table) // max(1, table.nbytes))
        for start in range(0, len(table), step):
            for batch in table.slice(start, step).combine_chunks().to_batches():
                for rows in in_slices(batch):
                    block = with_class_names(block_of(rows, wanted), classes)
                    yield NumberedBlock(block, "index", np.arange(row, row + len(rows)))
                    row += len(rows)

    saved = Target(scratch, SHOWN).save(blocks(), wanted)
    path = os.path.join(os.getcwd(), SHOWN)  # Image paths start in the working folder.
    return SpooledTable(path, SHOWN, saved, classes=described.classes, images=described.images)


def _from_pandas(frame: Any, wanted: Wanted) -> pa.Table:
    """An index is a column too, unless it is only unnamed row numbers."""
    series = []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or frame.index.nlevels > 1 or values.dtype.kind not in "iu":
            unnamed = "index" if frame.index.nlevels == 1 else f"level_{level}"
            if name is None or name not in frame.columns:
                series.append((_as_name(unnamed if name is None else name), values))
    series += [(_as_name(name), values) for name, values in frame.items()]
    names = [name for name, _ in series]
    if len(set(names)) < len(names):
        doubled = sorted({name for name in names if names.count(name) > 1})
        raise DataError(f"Two columns are named {listing(doubled)}. Rename one.")
    return pa.table({name: _as_array(name, values) for name, values in series if wanted.takes(name)})


def _as_name(name: object) -> str:
    """A column under several levels of names is named like a member of a struct."""
    if isinstance(name, tuple):
        return "/".join(str(part) for part in name if part != "")
    return str(name)


def _as_array(name: str, values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(
            f"Column {name!r} has values that cannot share a column ({error}). Give it one type, or choose the others "
            f"with {option('features')}. sw.Records(frame.to_dict('records')) takes cells that hold arrays of any rank."
        ) from error
