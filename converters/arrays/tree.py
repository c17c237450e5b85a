"""A file as a tree of groups and arrays, whatever its format.

Nodes are h5py's, or act like them: all have `attrs`, and an array has `shape`, `dtype`, `chunks` and slicing. What else
differs between formats is a method of `Tree`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, Error, missing_extra
from shardwright.errors import context as naming
from shardwright.schema.dtypes import Array

PLAIN, MATLAB, NETCDF, XARRAY, NUMPY = "plain", "matlab", "netcdf", "xarray", "numpy"
LONE = "data"  # The name of an array that is all that a file or a group holds.
Spans = list[tuple[int, int]]


class DamagedFile(DataError):
    """A file that cannot be read at all. Among files that are a record each, it is a bad record."""


class Unreadable(DataError):
    """A variable that cannot be converted. The message says why, and what to do."""


class BadRows(DataError):
    """Some of the rows that were asked for hold what cannot be stored."""


@dataclass(frozen=True)
class ArrayFile:
    """A file, or a Zarr store.

    Attributes:
        role: The feature that it holds, where files stand side by side.
        twin: A copy in scratch that is read in its place, for a format that cannot be read by position.
    """

    url: str
    role: str = ""
    twin: str | None = None

    @property
    def shown(self) -> str:
        return storage.shown(self.url)


@dataclass(frozen=True)
class UnitsAndAxes:
    """What a feature's numbers count, and what each of its axes runs over."""

    units: str | None = None
    axes: tuple[str, ...] | None = None

    def require_same(self, name: str, other: "UnitsAndAxes", place: str) -> None:
        if self.units and other.units and _plain_units(self.units) != _plain_units(other.units):
            raise DataError(f"{name} is in {self.units!r}, but in {other.units!r} in {place}. Bring them to one unit.")
        for own, others in zip(self.axes or (), other.axes or (), strict=False):
            (dimension, _, values), (other_dimension, _, other_values) = own.partition(": "), others.partition(": ")
            values_differ = values and other_values and values != other_values
            if own and others and (dimension != other_dimension or values_differ):
                raise DataError(
                    f"{name} has the axis ({own}) where {place} has ({others}), so their values do not correspond. "
                    "Bring them to one grid, or make a record of each file."
                )


def _plain_units(units: str) -> str:
    return units.translate(dict.fromkeys(map(ord, " *^")))


@dataclass
class WalkFindings:
    """What a task came across, for the driver to say or to ask.

    Attributes:
        meanings: Each feature's meaning, and where it was first seen.
        linked: The other files that hold some values.
        dead: The links to other files that cannot be followed.
        unwritten, blank, hollow: The arrays that were never written: in parts of records, in whole ones, or at all.
        images, strings: The features that hold image files, and strings.
        unpacked, times, calendars: The features that netCDF's attributes rescale or mask, make times of, or fail to.
        halves: The features that NumPy saved as two opaque bytes, as it saves bfloat16.
        offered: The names among which the user may choose.
    """

    left_out: dict[str, LeftOut] = field(default_factory=dict)
    meanings: dict[str, tuple[UnitsAndAxes, str]] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)
    dead: set[str] = field(default_factory=set)
    unwritten: set[str] = field(default_factory=set)
    blank: set[str] = field(default_factory=set)
    hollow: set[str] = field(default_factory=set)
    images: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    unpacked: set[str] = field(default_factory=set)
    times: set[str] = field(default_factory=set)
    calendars: set[str] = field(default_factory=set)
    halves: set[str] = field(default_factory=set)
    offered: set[str] = field(default_factory=set)

    def leave_out(self, *items: LeftOut) -> None:
        for item in items:
            first = self.left_out.get(item.name)
            self.left_out[item.name] = replace(first, size=first.size + item.size) if first else item

    def note_meaning(self, name: str, meaning: UnitsAndAxes, place: str) -> None:
        if meaning != UnitsAndAxes():
            meaning.require_same(name, *self.meanings.setdefault(name, (meaning, place)))

    def add(self, other: "WalkFindings") -> None:
        self.leave_out(*other.left_out.values())
        for name, (meaning, place) in other.meanings.items():
            with naming(place):
                self.note_meaning(name, meaning, place)
        for name, found in vars(other).items():
            if isinstance(found, set):
                getattr(self, name).update(found)


class Tree(ABC):
    """An open file. Paths start at its root, which is "", and have no leading slash."""

    file: ArrayFile
    dialect: str
    is_lone = False  # Whether the file is one array, which then goes by the name LONE.
    writes_all_chunks = True  # False where a chunk that holds only the fill value is not stored.

    @abstractmethod
    def find(self, path: str) -> Any:
        """The array or the group at a path; None if there is none."""

    @abstractmethod
    def children(self, path: str) -> list[str]:
        """The names in a group."""

    def __getitem__(self, path: str) -> Any:
        node = self.find(path)
        if node is None:
            raise DamagedFile(f"{path} cannot be opened.")
        return node

    def walk(self, path: str, findings: WalkFindings, *, aliases: bool = False) -> dict[str, Any]:
        """The arrays under a group, by their paths. Without `aliases`, one that has several names is given once."""
        arrays = {}
        for child in (join_path(path, name) for name in self.children(path)):
            node = self[child]
            arrays.update({child: node} if is_array(node) else self.walk(child, findings))
        return arrays

    def note_link(self, node: Any, findings: WalkFindings) -> None:  # noqa: B027 (only HDF5 has links)
        """Note the file that holds a node, if that is another."""

    @abstractmethod
    def require_readable(self, array: Any) -> None:
        """Raises Unreadable."""

    def stored_size(self, array: Any) -> int:
        return int(array.nbytes)

    def dimensions(self, array: Any) -> tuple[str | None, ...]:
        """For each axis, the path at which its coordinates would be; nothing where the file names no axis."""
        return ()

    def is_whole(self, path: str, array: Any, findings: WalkFindings) -> bool:
        """False if parts of an array were never written. Where values are lost, it raises DataError."""
        return True

    def written_spans(self, array: Any, axis: int) -> Spans:
        """The rows along `axis` of which anything was written."""
        return [(0, array.shape[axis])]

    def slab(self, array: Any, axis: int, start: int, stop: int) -> Array:
        values: Array = array[(slice(None),) * axis + (slice(start, stop),)]
        return values


@dataclass(frozen=True)
class StoredGroup:
    attrs: Mapping[str, Any] = field(default_factory=dict)


class StoredArray(ABC):
    """An array of another format than HDF5, with as much of h5py's interface as is used here."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: Mapping[str, Any]
    chunks: tuple[int, ...] | None = None

    @abstractmethod
    def __getitem__(self, index: Any) -> Any: ...

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def join_path(*paths: str) -> str:
    return "/".join(step for path in paths for step in path.split("/") if step)


def merge_spans(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: Spans = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return merged


def chunk_spans(array: Any, axis: int, starts: Iterable[int]) -> Spans:
    """The rows that the chunks at `starts` cover."""
    return merge_spans((start, min(array.shape[axis], start + array.chunks[axis])) for start in starts)


def attribute(node: Any, name: str) -> Any:
    """An attribute, with text as `str`; None if it is absent or of a type that h5py cannot read."""
    try:
        value = node.attrs[name] if name in node.attrs else None  # noqa: SIM401 (`get` is slow where it is absent)
    except (OSError, TypeError, ValueError):
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def text_attribute(node: Any, name: str) -> str | None:
    """For an attribute in which a dialect keeps one word. Any other value is given as it prints."""
    value = attribute(node, name)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return None if value is None else as_text(value)


def as_text(value: Any) -> str:
    """h5py gives strings, and names that are not UTF-8, as bytes."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def import_scipy_io() -> Any:
    try:
        import scipy.io
    except ImportError as error:
        raise missing_extra("scipy", "mat") from error
    return scipy.io


@contextmanager
def explain_scipy_errors() -> Iterator[None]:
    """For calls of SciPy's readers, which raise errors of nearly any class on a damaged file."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        storage.raise_if_disk_failed(error, "the file")
        raise DamagedFile(f"it is damaged or cut off ({str(error) or type(error).__name__}).") from error
