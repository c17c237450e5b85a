"""Copy a netCDF-3 file into the layout of netCDF-4, a slab at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.datasets import BARE_DIMENSION
from shardwright.errors import DataError

# SciPy maps the file. It is opened again after this many bytes, so that the pages that were read are let go.
MAPPED_BYTES = 64 << 20


def is_netcdf3(head: bytes) -> bool:
    return head.startswith((b"CDF\x01", b"CDF\x02"))


@dataclass(frozen=True)
class _Slab:
    """Some rows of a variable, and how many bytes of the file they stretch over."""

    name: str
    rows: Any
    reach: int


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    """No array of the file may outlive the block, or SciPy cannot unmap it."""
    netcdf_file = files.scipy_io().netcdf_file
    with open(path, "rb") as stream:
        with files.parsing(), warnings.catch_warnings(action="ignore"):
            file = netcdf_file(stream, mmap=True)
        # SciPy sets the file's attributes on its own object, where one named "mode" would make it write on closing.
        vars(file).update(mode="r", fp=stream)
        yield file
        file.close()


def copy(path: str, root: Any) -> None:
    with _opened(path) as file:
        slabs = _copy_header(file, root)
    while slabs:
        with _opened(path) as file:
            mapped = 0
            while slabs and mapped < MAPPED_BYTES:
                slab = slabs.pop()
                root[_decoded(slab.name)][slab.rows] = np.array(file.variables[slab.name].data[slab.rows])
                mapped += slab.reach


def _decoded(name: str) -> str:
    """Names are UTF-8, and SciPy reads them as Latin-1."""
    return name.encode("latin-1").decode(errors="replace")


def _copy_header(file: Any, root: Any) -> list[_Slab]:
    root.attrs["_nc3_strict"] = 1
    _copy_attributes(file, root)
    slabs = []
    for name, variable in file.variables.items():
        if not isinstance(variable.dimensions, tuple) or "data" in _attributes(variable):
            raise DataError(
                f"SciPy cannot read {name}, which has an attribute named data or dimensions. "
                "Convert the file with `nccopy -k nc4 OLD NEW`."
            )
        data = variable.data
        _copy_attributes(variable, root.create_dataset(_decoded(name), data.shape, data.dtype))
        if not data.shape:
            slabs.append(_Slab(name, (), data.itemsize))
        elif data.size:
            stride = data.strides[0]
            step = max(1, MAPPED_BYTES // stride)
            reach = min(step, len(data)) * stride
            slabs += [_Slab(name, slice(start, start + step), reach) for start in range(0, len(data), step)]
    _copy_dimensions(file, root)
    return slabs[::-1]


def _copy_dimensions(file: Any, root: Any) -> None:
    scales: dict[str, Any] = {}
    for name, variable in file.variables.items():
        dataset = root[_decoded(name)]
        for axis, dimension in enumerate(variable.dimensions):
            if dimension not in scales:
                scales[dimension] = _scale(file, root, dimension, dataset.shape[axis])
            if scales[dimension] is not None and dimension != name:
                dataset.dims[axis].attach_scale(scales[dimension])


def _scale(file: Any, root: Any, dimension: str, size: int) -> Any:
    """The dataset that stands for a dimension; None if a variable along other dimensions has its name."""
    name = _decoded(dimension)
    if dimension not in file.variables:
        scale = root.create_dataset(name, (size,), "f4")
        scale.make_scale(BARE_DIMENSION)
    elif file.variables[dimension].dimensions[:1] == (dimension,):
        scale = root[name]
        scale.make_scale(name)
    else:
        return None
    return scale


def _attributes(node: Any) -> dict[str, Any]:
    return dict(vars(node).get("_attributes", {}))


def _copy_attributes(node: Any, target: Any) -> None:
    for name, value in _attributes(node).items():
        target.attrs[_decoded(name)] = np.bytes_(value) if isinstance(value, bytes) else value
