"""What a manifest keeps of deleted records: the places that they had, and none of their values.

A record's *rank* is its number among those that its write gave to its split, in stored order and before any delete.
The write's `source` holds the deleted ranks by split, as every version that rewrites a manifest keeps a source whole.
Each is stored as its distance from the one before, in little-endian int64s, which are deflated and put in base64.
"""

import base64
import zlib
from dataclasses import replace

import numpy as np

from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.manifest import Write
from shardwright.format.schema import Schema

DELETED = "deleted"
_RANK = np.dtype("<i8")


def blank_class(class_id: int) -> str:
    """The name of a class whose last record was deleted."""
    return f"(deleted {class_id})"


def has_blank_classes(schema: Schema) -> bool:
    """Whether the source of a past write may have names that the schema has lost."""
    named = (pair for feature in schema.values() for pair in enumerate(feature.classes or ()))
    return any(name == blank_class(class_id) for class_id, name in named)


def deleted_ranks(write: Write, split: str) -> Array:
    """In ascending order."""
    try:
        text = write.source.get(DELETED, {}).get(split)
        if text is None:
            return np.zeros(0, np.int64)
        data = zlib.decompressobj().decompress(base64.b64decode(text), _RANK.itemsize * write.records)
        ranks = np.cumsum(np.frombuffer(data, _RANK))
        if ranks[0] >= 0 and (np.diff(ranks) > 0).all():
            return ranks
    except (AttributeError, IndexError, TypeError, ValueError, zlib.error):
        pass
    raise DataError(f"The manifest's list of the records deleted from write {write.id} is damaged.")


def with_deleted(write: Write, split: str, numbers: Array) -> Write:
    """The write after another delete. `numbers` count through the records that it has in the split now."""
    earlier = deleted_ranks(write, split)
    kept_before_each = earlier - np.arange(len(earlier))
    ranks = np.union1d(earlier, numbers + np.searchsorted(kept_before_each, numbers, side="right"))
    text = base64.b64encode(zlib.compress(np.diff(ranks, prepend=0).astype(_RANK).tobytes())).decode()
    return replace(write, source=write.source | {DELETED: write.source.get(DELETED, {}) | {split: text}})
