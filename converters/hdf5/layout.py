"""Which datasets of a file are features, and along which axis its samples lie."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import h5py

from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.fields import STRING, Field, Unreadable, make_field, require_readable, virtual_files
from shardwright.errors import DataError, UsageError, listing, unknown


@dataclass(frozen=True)
class Layout:
    """`left_out` gives the reason for each other dataset, and `linked` the other files that are read."""

    fields: tuple[Field, ...]
    left_out: dict[str, str]
    linked: set[str]


def chosen_datasets(group: Any, features: Mapping[str, str], linked: set[str]) -> dict[str, tuple[str, Any]]:
    """The path and dataset of each feature that the user chose. A group stands for all under it."""
    chosen = {}
    for name, path in features.items():
        node = group.get(path)
        if node is None:
            raise unknown("dataset", path, files.walk(group, {}, set()))
        if node.file.id != group.file.id:
            linked.add(node.file.filename)
        if isinstance(node, h5py.Group):
            if reason := files.foreign_layout(node):
                raise DataError(f"{path} cannot be converted: {reason}.")
            for child, dataset in files.walk(node, {}, linked).items():
                chosen[f"{name}/{child}".lstrip("/")] = (f"{path}/{child}", dataset)
        else:
            chosen[name] = (path, node)
    return chosen


def find_layout(
    file: Any, convention: str, features: Mapping[str, str] | None, axis: int | None, casts: Mapping[str, Any]
) -> Layout:
    left_out: dict[str, str] = {}
    linked: set[str] = set()
    if features:
        datasets = chosen_datasets(file, features, linked)
    else:
        datasets = {path: (path, dataset) for path, dataset in files.walk(file, left_out, linked).items()}
    fields = {}
    for name, (path, dataset) in datasets.items():
        try:
            require_readable(dataset, convention)
            if not dataset.shape:
                raise Unreadable("it is a single value, with no sample axis")
            fields[name] = make_field(name, path, dataset, _axis(dataset.ndim, axis, convention), convention, casts)
        except Unreadable as error:
            if features:
                raise DataError(f"{path} cannot be converted: {error}.") from error
            left_out[path] = str(error)
    if not fields:
        reasons = [f"\n  {path}: {reason}." for path, reason in list(left_out.items())[:10]]
        raise DataError("no dataset can be converted." + "".join(reasons) if reasons else "it has no datasets.")
    if axis is not None and all(not -datasets[name][1].ndim <= axis < datasets[name][1].ndim for name in fields):
        raise UsageError(f"no dataset has an axis {axis}.")

    main = _main(fields, datasets)
    length, dimension = fields[main].length, _dimension(datasets[main][1], fields[main])
    kept = []
    for name, field in fields.items():
        path, dataset = datasets[name]
        if convention == files.MATLAB and field.length != length and sorted(dataset.shape) == [1, length]:
            field = make_field(name, path, dataset, dataset.shape.index(length), convention, casts)
        if field.length != length and features:
            counts = listing([f"{other.path} has {other.length:,}" for other in fields.values()])
            raise DataError(f"the chosen datasets differ in their number of samples: {counts}. Check --axis.")
        if field.length != length:
            left_out[path] = f"its sample axis has {field.length:,} entries, not {length:,}"
        elif not features and dimension is not None and _dimension(dataset, field) not in (None, dimension):
            left_out[path] = f"it lies along another dimension than {dimension}"
        else:
            kept.append(field)
            linked |= virtual_files(dataset)
    return Layout(tuple(kept), left_out, linked)


def _axis(rank: int, axis: int | None, convention: str) -> int:
    """h5py's number for the sample axis. A dataset with too few axes, such as labels, uses its last."""
    if axis is None:
        return 0
    index = axis % rank if -rank <= axis < rank else rank - 1
    return rank - 1 - index if convention == files.MATLAB else index


def _dimension(dataset: Any, field: Field) -> str | None:
    if dataset.is_scale and field.axis == 0:
        return str(dataset.name)
    if "DIMENSION_LIST" not in dataset.attrs:
        return None
    scales = dataset.dims[field.axis]
    return str(scales[0].name) if len(scales) == 1 else None


def _main(fields: Mapping[str, Field], datasets: Mapping[str, tuple[str, Any]]) -> str:
    """The largest of the datasets whose common length is likeliest to be the number of samples."""
    by_length: dict[int, list[str]] = {}
    for name, field in fields.items():
        by_length.setdefault(field.length, []).append(name)

    def size(name: str) -> int:
        return math.prod(datasets[name][1].shape) * len(fields[name].leaves)

    def likelihood(length: int) -> tuple[bool, float]:
        # Lists of names and dimension scales describe samples. Beyond that, many datasets and many
        # entries count for more than large entries, or a mean image would outweigh a small table.
        names = by_length[length]
        is_data = [not datasets[n][1].is_scale and any(leaf.form != STRING for leaf in fields[n].leaves) for n in names]
        return any(is_data) and length > 0, len(names) * length * (sum(map(size, names)) / max(1, length)) ** (1 / 3)

    return max(by_length[max(by_length, key=likelihood)], key=size)
