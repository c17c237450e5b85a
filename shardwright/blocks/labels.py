"""Class names as class ids."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.errors import listing
from shardwright.format.dtypes import Array

UNKNOWN = -1


class ClassIds:
    """Looks names up among a label's classes."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._ids = {name: index for index, name in enumerate(classes)}

    def of(self, names: pa.Array) -> Array:
        """The id of each name, or UNKNOWN. Each distinct name is looked up once."""
        coded = pc.dictionary_encode(names)
        distinct = pa.array([self._ids.get(name, UNKNOWN) for name in coded.dictionary.to_pylist()], pa.int64())
        ids: Array = distinct.take(coded.indices).to_numpy()
        return ids

    @property
    def expected(self) -> str:
        """What a message says in place of an unknown name."""
        return "one of the classes " + listing([repr(name) for name in self._classes])
