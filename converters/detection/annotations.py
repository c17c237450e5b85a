"""What every format of annotations is read into.

There is an *entry* for each image, and each entry becomes a record. The objects of all entries lie in a few arrays with
a row for each object, in the order of the entries, so that millions of objects take little memory.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from shardwright.blocks.columns import offsets_of, ranges
from shardwright.converters.source import LeftOut
from shardwright.format.dtypes import Array

Key = TypeVar("Key")
PREFIX = "objects/"
BOX, LABEL, KEYPOINTS = "box", "label", "keypoints"
POINT_COLUMNS = 3
VISIBLE = 2  # As COCO counts: 0 is not marked, 1 hidden and 2 visible.


@dataclass(slots=True)
class Entry:
    """One image.

    Attributes:
        origin: The file that tells of it, as messages show it; "" if none does.
        name: What that file calls it.
        image: Its path under the folder of images; "" if it was not found.
        size: The width and height that the file states.
        cause: Why it is a bad record, if it is one.
        id: The source's own id.
    """

    origin: str
    name: str
    image: str = ""
    split: str | None = None
    size: tuple[float, float] | None = None
    cause: str = ""
    id: int | str | None = None

    def blame(self, cause: str) -> None:
        """The first cause is the one that is told."""
        self.cause = self.cause or cause


@dataclass
class Remarks:
    """What the user is told. `accounted` are the images that are in no record, and that a remark has told of."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    accounted: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Annotations:
    """The entries of a source, and their objects.

    Attributes:
        counts: How many objects each entry has.
        objects: The arrays, by their names without the prefix. Boxes are xmin, ymin, xmax, ymax.
        places: The number by which a user finds each object in its file.
        place: What that number counts, such as "line".
        is_relative: Whether coordinates are shares of the image's sides, and not yet pixels.
    """

    entries: Sequence[Entry]
    counts: Array
    objects: dict[str, Array]
    places: Array
    place: str
    classes: Sequence[str]
    is_relative: bool = False

    def owners(self) -> Array:
        """The entry of each object."""
        return np.repeat(np.arange(len(self.entries)), self.counts)

    def take(self, indexes: Sequence[int]) -> "Annotations":
        picked = np.array(indexes, np.int64)
        rows = ranges(offsets_of(self.counts)[picked], self.counts[picked])
        return replace(
            self,
            entries=[replace(self.entries[index]) for index in indexes],
            counts=self.counts[picked],
            objects={name: values[rows] for name, values in self.objects.items()},
            places=self.places[rows],
        )

    def with_empty(self, entries: Sequence[Entry]) -> "Annotations":
        """With more entries at the end, which have no objects."""
        counts = np.concatenate([self.counts, np.zeros(len(entries), np.int64)])
        return replace(self, entries=[*self.entries, *entries], counts=counts)


def distinct_names(names: Mapping[Key, str]) -> dict[Key, str]:
    """Class names by id, where two classes of one name each get their id as well: "crane (134)"."""
    owners = Counter(names.values())
    return {key: name if owners[name] == 1 else f"{name} ({key})" for key, name in names.items()}
