"""The three views that every kind of stored array gives, and the plainest kind.

A *variable* is an array of an open file as its owner means it: a dataset, a sparse matrix, a column of categories or a
MATLAB cell array. Its *outline* is what the layout is chosen by. Once its sample axis is chosen it gives a *field*, a
small value that travels with a task and reads the variable's rows there.

Shapes and axes are always in the owner's order, which for MATLAB is the reverse of HDF5's.
"""

import functools
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import h5py
import numpy as np

from shardwright.blocks.checks import cast_numbers
from shardwright.blocks.columns import Column, same_shapes
from shardwright.blocks.inference import Observation
from shardwright.converters.arrays import netcdf
from shardwright.converters.arrays.tree import (
    MATLAB,
    NETCDF,
    NUMPY,
    XARRAY,
    ArrayFile,
    BadRows,
    Spans,
    Tree,
    UnitsAndAxes,
    Unreadable,
    WalkFindings,
    text_attribute,
)
from shardwright.errors import DataError, option
from shardwright.images.header import JPEG, PNG, sniff
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

KEY = "key"  # The feature that names a record's file or group.
NUMBER, TEXT, STRING, OPAQUE, RAGGED, IMAGE = "number", "text", "string", "opaque", "ragged", "image"
MATLAB_COMPLEX = ("real", "imag")
_SNIFFED_RECORDS, _LARGEST_SNIFFED = 4, 1 << 26
# Gives the columns of some ascending rows. It raises OSError or BadRows where one of them cannot be read.
Reader = Callable[[Array], dict[str, Column]]


class HoldsReferences(Unreadable):
    """A dataset of references, which is no data of its own."""


@dataclass(frozen=True)
class Outline:
    """What is known of a variable without reading its values.

    Attributes:
        size: About how many bytes its values take.
        members: How many features one entry gives; more than 1 for a compound type.
        is_scale: Whether it describes an axis, as netCDF's coordinates do.
        dimensions: The name of each axis, where the file names them.
        is_plain: False for what is put together from several arrays.
        usual_axis: The sample axis, unless there is evidence for another.
    """

    path: str
    shape: tuple[int, ...]
    size: float
    members: int = 1
    dtype: str = ""
    is_scale: bool = False
    dimensions: tuple[str | None, ...] = ()
    is_plain: bool = True
    usual_axis: int = 0

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """Whether it has one axis, or is a single row or column."""
        return len(self.shape) == 1 or (len(self.shape) == 2 and 1 in self.shape)

    @property
    def is_text(self) -> bool:
        return self.dtype == "text"

    def dimension(self, axis: int) -> str | None:
        return self.dimensions[axis] if self.dimensions else None

    def row_shape(self, axis: int) -> tuple[int, ...]:
        return self.shape[:axis] + self.shape[axis + 1 :]


class Slabs:
    """Serves ascending rows below `stop`. It holds one slab of whole chunks, of about `budget` bytes at most."""

    def __init__(self, tree: Tree, array: Any, axis: int, stop: int, budget: int) -> None:
        self._tree, self._array, self._axis, self._stop = tree, array, axis, stop
        row_bytes = math.prod(array.shape[:axis] + array.shape[axis + 1 :]) * array.dtype.itemsize
        self._most_rows = max(1, budget // max(1, row_bytes))
        # A slab ends where a band of chunks does, so that no chunk is inflated twice.
        self._band = 1
        if array.chunks and not (isinstance(array, h5py.Dataset) and array.dtype.hasobject):
            self._band = min(array.chunks[axis], self._most_rows)
        self._start, self._slab = 0, np.zeros(0)

    def take(self, rows: Array) -> Array:
        """The records at `rows`, along a new first axis."""
        taken = []
        while len(rows):
            if not self._start <= rows[0] < self._start + len(self._slab):
                self._load(rows)
            held, rows = np.split(rows, [np.searchsorted(rows, self._start + len(self._slab))])
            first, last = held[0] - self._start, held[-1] - self._start
            if last - first == len(held) - 1:
                taken.append(self._slab[first : last + 1])
            else:
                taken.append(self._slab[held - self._start])
        return taken[0] if len(taken) == 1 else np.concatenate(taken)

    def _load(self, rows: Array) -> None:
        """Read the slab that starts at the first of `rows`."""
        start = int(rows[0])
        last = int(rows[np.searchsorted(rows, start + self._most_rows) - 1])
        band_end = (last // self._band + 1) * self._band
        slab = self._tree.slab(self._array, self._axis, start, min(self._stop, band_end))
        self._start, self._slab = start, np.moveaxis(slab, self._axis, 0)


@dataclass(frozen=True)
class ReadScope:
    """What a field's reader is given. No row from `stop` on is asked for, and it may hold about `budget` bytes."""

    tree: Tree
    stop: int
    budget: int

    def slabs(self, path: str, axis: int) -> Slabs:
        return Slabs(self.tree, self.tree[path], axis, self.stop, self.budget)


@dataclass(frozen=True)
class Field(ABC):
    """A variable that is read along one axis. It gives the feature `name`, or features under `name/`.

    Attributes:
        needs_scan: Whether only the values can tell the features.
    """

    name: str
    file: ArrayFile
    path: str
    length: int
    record_bytes: int
    needs_scan: ClassVar[bool] = False
    varies_in_size: bool = field(default=False, kw_only=True)

    @abstractmethod
    def features(self) -> dict[str, Feature]:
        """As far as headers tell."""

    @abstractmethod
    def reader(self, reading: ReadScope) -> Reader: ...

    def gives(self, feature: str) -> bool:
        return not self.name or f"{feature}/".startswith(f"{self.name}/")

    @property
    def needs_transposing(self) -> bool:
        """Whether its rows cannot be read where they lie."""
        return False

    def transpose(self, tree: Tree, url: str) -> "Field":
        """A field that reads the same rows, from a copy at `url` if it needs one."""
        return self

    def settled(self, observations: Mapping[str, Observation]) -> Self:
        """This field, once its values are scanned."""
        return self


@dataclass(frozen=True)
class Variable(ABC):
    """Each of its methods may raise Unreadable."""

    tree: Tree
    path: str

    @abstractmethod
    def arrays(self) -> list[Any]:
        """The arrays that hold its values."""

    @abstractmethod
    def outline(self) -> Outline: ...

    @abstractmethod
    def field(self, name: str, axis: int) -> Field: ...

    def whole(self, name: str, findings: WalkFindings) -> dict[str, Any]:
        """Its features' values, for a record that holds all of it."""
        raise Unreadable("it can only be read row by row")

    def stored_size(self) -> int:
        return sum(map(self.tree.stored_size, self.arrays()))

    def is_whole(self, findings: WalkFindings) -> bool:
        return all([self.tree.is_whole(self.path, array, findings) for array in self.arrays()])  # noqa: C419

    def written_spans(self, axis: int) -> Spans | None:
        """The rows of which anything was written; None where rows of the fill value are what the owner means."""
        return None


@dataclass(frozen=True)
class ConstantField(Field):
    """One value for all rows of a file or a group, such as an attribute; or with `stops`, one for each stretch."""

    values: tuple[Any, ...]
    stops: tuple[int, ...] = ()
    groups: bool = False

    def features(self) -> dict[str, Feature]:
        value = self.values[0]
        if isinstance(value, str):
            return {self.name: Feature("text", provenance=self.name == KEY, groups=self.groups)}
        return {self.name: Feature(dtypes.canonical_name(np.asarray(value).dtype), np.shape(value))}

    def reader(self, reading: ReadScope) -> Reader:
        stops, value = np.array(self.stops), self.values[0]

        def read(rows: Array) -> dict[str, Column]:
            if isinstance(value, str):
                texts = Column.strings(self.values, "text")
                return {self.name: texts.take(np.searchsorted(stops, rows, side="right"))}
            return {self.name: Column.dense(np.broadcast_to(value, (len(rows), *np.shape(value))))}

        return read


@dataclass(frozen=True)
class Leaf:
    """One feature of an array: the value itself, or a member of a compound type.

    Attributes:
        members: The way to it through a compound type.
        form: How its values are stored.
        swap: Whether h5py gives its variable-length arrays with their bytes in the wrong order.
    """

    name: str
    members: tuple[str, ...]
    form: str
    feature: Feature
    packing: netcdf.ValuePacking | None = None
    clock: netcdf.Clock | None = None
    swap: bool = False

    def column(self, records: Array, reverse: bool) -> Column:
        """`records` has a row for each record. With `reverse`, its other axes are turned round."""
        for member in self.members:
            records = records[member]
        if self.form == IMAGE:
            return _image_column(records)
        if self.form == RAGGED:
            return self._ragged_column(records)
        if reverse:
            records = records.transpose(0, *range(records.ndim - 1, 0, -1))
        if self.form in (TEXT, STRING, OPAQUE):
            try:
                values = Column.strings(records.ravel().tolist(), self.feature.dtype).values
            except (UnicodeError, SystemError) as error:
                raise BadRows("it has characters that are not Unicode") from error
            return Column(values, same_shapes(len(records), records.shape[1:]))
        if self.clock is not None:
            return self.clock.column(*self.packing.unpack(records) if self.packing else (records, np.False_))
        if self.packing is not None:
            return self.packing.column(records)
        return Column.dense(self._numbers(records))

    @property
    def needs_scan(self) -> bool:
        """A gap makes a single value optional, and an array of integers one of floats."""
        if self.packing or self.clock:
            return not (self.feature.shape and self.feature.dtype in dtypes.FLOATS)
        return self.form != NUMBER

    def _ragged_column(self, records: Array) -> Column:
        rows = [row.byteswap() if self.swap else row for row in records]
        rows = [row.astype(row.dtype.newbyteorder("="), copy=False) for row in rows]
        lengths = np.array([len(row) for row in rows], np.int64).reshape(-1, 1)
        values = np.concatenate(rows) if rows else np.zeros(0, np.uint8)
        if values.dtype.kind == "S":
            return Column(Column.strings(values.tolist(), "bytes").values, lengths)
        return Column(values.astype(self.feature.dtype, copy=False), lengths)

    def _numbers(self, records: Array) -> Array:
        if records.dtype.names:
            return as_complex(records)
        if records.dtype.kind == "V":
            return records.view(dtypes.numpy_dtype("bfloat16"))
        if self.feature.dtype == "bool" and (records.dtype != bool or records.view(np.uint8).max(initial=0) > 1):
            return np.not_equal(records, 0)
        if dtypes.is_supported(records.dtype.name):
            return records
        rounded, overflows = cast_numbers(records, self.feature.dtype, rounding=True)
        if overflows.any():
            raise DataError(f"a value is too large for {self.feature.dtype}")
        return rounded


def complex_dtype(parts: Any) -> np.dtype[Any]:
    return np.result_type(parts["real"], np.complex64)


def as_complex(parts: Array) -> Array:
    """MATLAB stores a complex number as a compound of its two parts."""
    numbers = np.empty(parts.shape, complex_dtype(parts.dtype))
    numbers.real, numbers.imag = parts["real"], parts["imag"]
    return numbers


def _image_column(records: Array) -> Column:
    files = [strip_padding(bytes(value)) for value in records]
    present = np.array([bool(file) for file in files], bool)
    return Column.strings([file for file in files if file], "bytes", present)


def strip_padding(file: bytes) -> bytes:
    """Rows of one width pad their files with zeros. Only these formats never end in a zero of their own."""
    if file.startswith((JPEG, PNG, b"GIF8")) or not file.strip(b"\0"):
        return file.rstrip(b"\0")
    return file


@dataclass(frozen=True)
class ArrayField(Field):
    """`axis` is the stored number of the sample axis. MATLAB's other axes are in `reverse`."""

    axis: int
    reverse: bool
    leaves: tuple[Leaf, ...]

    def features(self) -> dict[str, Feature]:
        return {leaf.name: Feature("bytes") if leaf.form == IMAGE else leaf.feature for leaf in self.leaves}

    @property
    def needs_scan(self) -> bool:  # type: ignore[override]
        return any(leaf.needs_scan for leaf in self.leaves)

    def reader(self, reading: ReadScope) -> Reader:
        slabs = reading.slabs(self.path, self.axis)

        def read(rows: Array) -> dict[str, Column]:
            records = slabs.take(rows)
            return {leaf.name: leaf.column(records, self.reverse) for leaf in self.leaves}

        return read

    def image_leaves(self, tree: Tree, declared: Mapping[str, Feature]) -> set[str]:
        """The leaves among whose first values is an image file."""
        leaves = [
            leaf
            for leaf in self.leaves
            if (leaf.feature.dtype, len(leaf.feature.shape)) in (("bytes", 0), ("uint8", 1))
            and not leaf.packing
            and (leaf.name not in declared or declared[leaf.name].is_image)
        ]
        if not leaves or not self.length or self.record_bytes >= _LARGEST_SNIFFED:
            return set()
        try:
            slab = tree.slab(tree[self.path], self.axis, 0, min(_SNIFFED_RECORDS, self.length))
        except OSError:
            return set()
        records = np.moveaxis(slab, self.axis, 0)
        columns = {leaf.name: replace(leaf, form=IMAGE).column(records, False) for leaf in leaves}
        return {name for name, column in columns.items() if any(map(sniff, column.values.to_pylist()))}

    def with_images(self, names: Collection[str]) -> "ArrayField":
        leaves = tuple(replace(leaf, form=IMAGE) if leaf.name in names else leaf for leaf in self.leaves)
        return replace(self, leaves=leaves)


@dataclass(frozen=True)
class ArrayVariable(Variable):
    """One array, or the part of its compound type that `members` leads to.

    Attributes:
        raw: Whether stored values are kept, whatever netCDF's attributes say.
        wanted: The dtype that a cast or a schema gives each feature. Some types are let through only with one.
    """

    array: Any
    raw: bool
    wanted: Mapping[str, str]
    members: tuple[str, ...] = ()

    def arrays(self) -> list[Any]:
        return [self.array]

    def require_readable(self) -> None:
        self.tree.require_readable(self.array)

    @property
    def _is_matlab(self) -> bool:
        return self.tree.dialect == MATLAB

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[::-1] if self._is_matlab else self.array.shape)

    def outline(self) -> Outline:
        self.require_readable()
        shape, dtype, dimensions = self._shape, self.array.dtype, self.tree.dimensions(self.array)
        types = [dtype] if self._is_matlab else list(_member_types(dtype))
        is_text = all(each.kind in "UT" or h5py.check_string_dtype(each) for each in types)
        outline = Outline(
            self.path,
            shape,
            math.prod(shape) * dtype.itemsize,
            members=len(types),
            dtype="text" if is_text else dtype.name,
            is_scale=dimensions[:1] == (self.path,),
            dimensions=dimensions,
        )
        if self._is_matlab and shape:  # It has no vectors, so a column is one.
            return replace(outline, usual_axis=0 if shape[1:] == (1,) and shape[0] > 1 else len(shape) - 1)
        return outline

    def field(self, name: str, axis: int) -> ArrayField:
        shape = list(self._shape)
        length = shape.pop(axis)
        return ArrayField(
            name,
            self.tree.file,
            self.path,
            length,
            math.prod(shape) * self.array.dtype.itemsize,
            axis=len(shape) - axis if self._is_matlab else axis,
            reverse=self._is_matlab,
            leaves=self._leaves(name, tuple(shape)),
            varies_in_size=self.array.dtype.hasobject,
        )

    def written_spans(self, axis: int) -> Spans | None:
        own = self.field("", axis)
        return None if own.leaves[0].packing else self.tree.written_spans(self.array, own.axis)  # netCDF's are gaps.

    def whole(self, name: str, findings: WalkFindings) -> dict[str, Any]:
        """The caller has checked that it is readable."""
        leaves, values = self._leaves(name, self._shape), {}
        self.note(leaves, findings)
        # Each record has its own coordinates, so only the order of its dimensions must agree.
        axes = tuple((each or "").rpartition("/")[2] for each in self.tree.dimensions(self.array))
        findings.note_meaning(name, UnitsAndAxes(leaves[0].feature.units, axes or None), self.tree.file.shown)
        records = np.empty((1, *self.array.shape), self.array.dtype)
        records[0] = self.array[()]
        for leaf in leaves:
            column = leaf.column(records, self._is_matlab)
            if not len(column.shapes):
                continue
            flat = np.array(column.values.to_pylist(), object) if column.dtype in dtypes.STRINGS else column.values
            values[leaf.name] = value = flat.reshape(column.shapes[0])[()]
            may_be_file = isinstance(value, bytes) or (column.dtype == "uint8" and value.ndim == 1)
            if may_be_file and not self.raw and (leaf.name in findings.images or sniff(bytes(value))):
                findings.images.add(leaf.name)
                values[leaf.name] = strip_padding(bytes(value))
            elif leaf.form == STRING:
                findings.strings.add(leaf.name)
        return values

    def note(self, leaves: Collection[Leaf], findings: WalkFindings) -> None:
        """Add what the driver has to say or to ask about these leaves of the array."""
        for leaf in leaves:
            if leaf.clock:
                findings.times.add(leaf.name)
            elif leaf.packing and leaf.packing.is_stated:
                findings.unpacked.add(leaf.name)
            if " since " in (leaf.feature.units or "") and self._follows_netcdf and leaf.name not in self.wanted:
                findings.calendars.add(leaf.name)
            is_half = leaf.form == OPAQUE and not leaf.members and self.array.dtype.itemsize == 2
            if is_half and self.tree.dialect == NUMPY and leaf.name not in self.wanted:
                findings.halves.add(leaf.name)

    @property
    def _follows_netcdf(self) -> bool:
        is_xarrays = self.tree.dialect == XARRAY and (self.tree.dimensions(self.array) or not self.array.shape)
        return not self.raw and bool(self.tree.dialect == NETCDF or is_xarrays)

    def _leaves(self, name: str, shape: tuple[int, ...]) -> tuple[Leaf, ...]:
        array, dtype = self.array, self.array.dtype
        for member in self.members:
            dtype = dtype[member]
        leaves = tuple(_leaves_of(name, dtype, shape, self.wanted, self._is_matlab, self.members))
        leaf = leaves[0]
        if self._is_matlab and text_attribute(array, "MATLAB_class") == "logical":
            return (replace(leaf, feature=leaf.feature.retyped(dtype="bool")),)
        if self._is_matlab or array.dtype.kind not in "iuf":
            return leaves
        units, calendar = netcdf.units_of(self.tree, self.path, array)
        if not self._follows_netcdf:
            return (replace(leaf, feature=replace(leaf.feature, units=units)),) if units else leaves
        packing, feature = netcdf.ValuePacking.of(array, has_default_fill=self.tree.dialect == NETCDF), leaf.feature
        if feature.classes:
            return (replace(leaf, packing=packing),) if packing and packing.is_stated else leaves
        if packing:
            feature = feature.retyped(dtype=packing.real_dtype(np.dtype(feature.dtype)).name)
        if units and " since " in units:
            clock = netcdf.Clock.of(units, calendar)
            if clock and dtypes.is_time(self.wanted.get(name, clock.dtype)):
                return (replace(leaf, feature=feature.retyped(dtype=clock.dtype), packing=packing, clock=clock),)
            units = f"{units} ({calendar} calendar)"
        return (replace(leaf, feature=replace(feature, units=units), packing=packing),)


def _member_types(dtype: Any) -> Iterator[Any]:
    if not dtype.base.names:
        yield dtype.base
    for member in dtype.base.names or ():
        yield from _member_types(dtype.base[member])


def _leaves_of(
    name: str, dtype: Any, shape: tuple[int, ...], wanted: Mapping[str, str], matlab: bool, members: tuple[str, ...]
) -> Iterator[Leaf]:
    """Raises Unreadable. A long double is let through only if `wanted` names it."""
    if dtype.subdtype:
        dtype, shape = dtype.subdtype[0], shape + dtype.subdtype[1]
    if matlab and dtype.names == MATLAB_COMPLEX:
        yield Leaf(name, members, NUMBER, Feature(complex_dtype(dtype).name, shape))
    elif dtype.names:
        for member in dtype.names:
            own = f"{name}/{member}" if name else member
            yield from _leaves_of(own, dtype[member], shape, wanted, matlab, (*members, member))
    elif dtype.kind in "UT":
        yield Leaf(name, members, TEXT, Feature("text", shape))
    elif h5py.check_ref_dtype(dtype) is not None:
        raise HoldsReferences("it holds references to other objects. Convert the datasets that they point to")
    elif h5py.check_string_dtype(dtype) is not None:
        yield Leaf(name, members, STRING, Feature("bytes", shape))
    elif h5py.check_vlen_dtype(dtype) is not None:
        yield _ragged_leaf(name, members, h5py.check_vlen_dtype(dtype), shape)
    elif dtype.kind == "V" and dtype.itemsize == 2 and wanted.get(name) == "bfloat16":
        yield Leaf(name, members, NUMBER, Feature("bfloat16", shape))
    elif dtype.kind == "V":
        yield Leaf(name, members, OPAQUE, Feature("bytes", shape))
    elif dtypes.is_supported(dtype.name):
        yield Leaf(name, members, NUMBER, Feature(dtype.name, shape, classes=_classes(dtype)))
    elif dtype.kind not in "fc":
        raise Unreadable(f"it is {dtype.name}, which TensorFlow has no type for")
    else:
        narrow = "complex128" if dtype.kind == "c" else "float64"
        if not wanted.get(name):
            advice = option("cast", {name: narrow})
            raise Unreadable(f"it is {dtype.name}, which TensorFlow has no type for. {advice} rounds it")
        yield Leaf(name, members, NUMBER, Feature(narrow, shape))


def _ragged_leaf(name: str, members: tuple[str, ...], base: Any, shape: tuple[int, ...]) -> Leaf:
    element = "bytes" if base.kind == "S" else base.name
    if shape or not dtypes.is_supported(element):
        raise Unreadable("it holds several variable-length arrays a record, or ones of a compound type")
    swap = not base.isnative and _h5py_leaves_vlen_unswapped()
    return Leaf(name, members, RAGGED, Feature(element, (None,)), swap=swap)


@functools.cache
def _h5py_leaves_vlen_unswapped() -> bool:
    """Whether this h5py gives big-endian variable-length arrays unswapped, yet labelled as native."""
    with h5py.File(io.BytesIO(), "w") as file:
        probe = file.create_dataset("probe", (1,), h5py.vlen_dtype(np.dtype(">u4")))
        probe[0] = np.array([1, 1], ">u4")
        return bool(probe[0][0] != 1)


def _classes(dtype: Any) -> tuple[str, ...] | None:
    """An enum is a label if it counts from 0. Any other keeps its numbers, which renumbering would change."""
    members = h5py.check_enum_dtype(dtype)
    if members and sorted(members.values()) == list(range(len(members))):
        return tuple(sorted(members, key=members.__getitem__))
    return None
