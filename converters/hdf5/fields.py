"""The three views that every kind of stored array gives.

A *variable* is an array of an open file as its owner means it: a dataset, a sparse matrix, a column of categories or a
MATLAB cell array. Its *outline* is what the guesses go by. Once its sample axis is chosen it gives a *field*, a small
value that travels with a task and reads the variable's rows there.

Shapes and axes are always in the owner's order, which for MATLAB is the reverse of HDF5's.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from shardwright.blocks.columns import Column
from shardwright.blocks.inference import Observation
from shardwright.converters.hdf5.backing import Backing
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

# Gives the columns of some ascending rows. It raises OSError or BadRows where one of them cannot be read.
Reader = Callable[[Array], dict[str, Column]]


class Unreadable(DataError):
    """A variable that cannot be converted. The message says why, and what to do."""


class Pointers(Unreadable):
    """A dataset of references, which is no data of its own."""


class BadRows(DataError):
    """Some of the rows that were asked for hold what cannot be stored."""


@dataclass(frozen=True)
class Outline:
    """What is known of a variable without reading its values.

    Attributes:
        size: About how many bytes its values take.
        members: How many features one entry gives; more than 1 for a compound type.
        is_scale: Whether it describes an axis, as netCDF's coordinates do.
        dimensions: The name of each axis, where the file names them.
        is_dataset: False for what is put together from several datasets.
        usual_axis: Its sample axis, if that is not the file's usual one.
    """

    path: str
    shape: tuple[int, ...]
    size: float
    members: int = 1
    is_text: bool = False
    is_scale: bool = False
    dimensions: tuple[str | None, ...] = ()
    is_dataset: bool = True
    usual_axis: int | None = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """Whether it has one axis, or is a single row or column."""
        return len(self.shape) == 1 or (len(self.shape) == 2 and 1 in self.shape)

    @property
    def base_name(self) -> str:
        return self.path.rpartition("/")[2]

    def dimension(self, axis: int) -> str | None:
        return self.dimensions[axis] if self.dimensions else None


@dataclass(frozen=True)
class Reading:
    """What a field's reader is given.

    Attributes:
        stop: No row from here on will be asked for.
        budget: About how many bytes it may hold.
        stack: Closes any other file that it opens.
    """

    root: Any
    stop: int
    budget: int
    stack: ExitStack


@dataclass(frozen=True)
class Field(ABC):
    """A variable that is read along one axis. It gives the feature `name`, or features under `name/`."""

    name: str
    path: str
    length: int
    record_bytes: int

    @abstractmethod
    def features(self) -> dict[str, Feature]:
        """As far as headers tell."""

    @abstractmethod
    def reader(self, reading: Reading) -> Reader: ...

    @property
    def needs_scan(self) -> bool:
        """Whether only the values can tell the features."""
        return False

    @property
    def varies_in_size(self) -> bool:
        return False

    def gives(self, feature: str) -> bool:
        return feature == self.name or feature.startswith(f"{self.name}/")

    def staged(self, root: Any, url: str) -> Self:
        """This field, after it has put at `url` any copy that `needs_staging` asks for."""
        return self

    @property
    def needs_staging(self) -> bool:
        return False

    def settled(self, observations: Mapping[str, Observation]) -> Self:
        """This field, once its values are scanned."""
        return self


class Variable(ABC):
    @abstractmethod
    def outline(self) -> Outline:
        """Raises Unreadable."""

    @abstractmethod
    def field(self, name: str, axis: int) -> Field:
        """Raises Unreadable."""

    @abstractmethod
    def datasets(self) -> list[Any]:
        """The datasets that hold its values."""

    def stored_size(self) -> int:
        return sum(dataset.id.get_storage_size() for dataset in self.datasets())

    def check(self, path: str, backing: Backing) -> None:
        for dataset in self.datasets():
            backing.check(path, dataset)
