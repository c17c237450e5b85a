"""Builders and oracles for the tests of HDF5, netCDF, MAT, Zarr and NumPy files."""

import itertools
import json

import h5py
import numpy as np
import scipy.io
import scipy.sparse

import shardwright as sw
from shardwright.errors import addressing
from support import advised, asked, cli, column, convert

_CLASSES = {"float64": "double", "float32": "single", "bool": "logical", "complex128": "double"}
_outputs = itertools.count()


def stacked(data, name):
    return np.stack([record[name] for record in data])


def plan(*paths, own_splits=None, **options):
    """A dry run, with its messages worded for the command line."""
    with addressing(command_line=True):
        return convert(sw.HDF5(paths, **options), "dry", dry_run=True, own_splits=own_splits)


def answers(*arguments, kind="hdf5"):
    """Runs every command that a question prints, and gives the folder of each by its meaning. None may ask again."""
    outputs = {}
    for meaning, command in asked("convert", kind, *arguments, "-o", "asked").items():
        outputs[meaning] = command[command.index("asked")] = f"out{next(_outputs)}"
        cli(*command)
    return outputs


def readings(*arguments, kind="hdf5"):
    """The dataset of each answer, in the order in which they are offered, but with those of whole files last."""
    outputs = answers(*arguments, kind=kind)
    return [sw.open(outputs[meaning]) for meaning in sorted(outputs, key=lambda text: "file is one record" in text)]


def by_split(out, name):
    return {
        split: column(sw.open(out, split), name) for split in json.loads(cli("inspect", out, "--json").stdout)["splits"]
    }


def error_of(*arguments, status=1):
    return cli("convert", "hdf5", *arguments, "-o", "refused", status=status).stderr


def strictly(*arguments, kind="hdf5"):
    """The folder of a conversion that asks nothing, and changes nothing on evidence."""
    out = f"out{next(_outputs)}"
    cli("convert", kind, *arguments, "-o", out, "--strict")
    return out


def following(message, flags, *arguments):
    """The dataset that results from the flags that a message advises."""
    return sw.open(strictly(*arguments, *advised(message, *flags.split())))


def cells(*entries, shape=(1, -1)):
    array = np.empty(len(entries), object)
    for index, entry in enumerate(entries):
        array[index] = entry
    return array.reshape(shape)


def structs(entries):
    """A row of structs, from dicts."""
    array = np.empty((1, len(entries)), [(name, object) for name in entries[0]])
    for index, entry in enumerate(entries):
        array[0, index] = tuple(entry.values())
    return array


def write_mat(path, version, **variables):
    if version != "7.3":
        scipy.io.savemat(path, variables, format="4" if version == "4" else "5", do_compression=version == "7")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            _write_value(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def _write_value(group, name, value):
    if scipy.sparse.issparse(value):
        node, kind, matrix = group.create_group(name), "double", value.tocsc()
        node.attrs["MATLAB_sparse"] = np.uint64(matrix.shape[0])
        node.update(jc=np.uint64(matrix.indptr), ir=np.uint64(matrix.indices), data=matrix.data)
    elif isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for member, item in value.items():
            _write_value(node, member, item)
    else:
        node, kind = _write_array(group, name, np.atleast_2d(value))
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def _write_array(group, name, array):
    if array.dtype.names:
        node = group.create_group(name)
        for member in array.dtype.names:
            _write_references(node, member, array[member])
        return node, "struct"
    if array.dtype == object:
        return _write_references(group, name, array), "cell"
    kind = _CLASSES.get(array.dtype.name, array.dtype.name)
    if array.dtype.kind == "U":
        array, kind = np.array([list(map(ord, line)) for line in array.ravel()], np.uint16), "char"
    if not array.size:
        node = group.create_dataset(name, data=np.zeros(2, np.uint64))
        node.attrs["MATLAB_empty"] = 1
        return node, kind
    if array.dtype.kind == "c":
        array = np.ascontiguousarray(array).view([("real", "f8"), ("imag", "f8")])
    return group.create_dataset(name, data=(np.uint8(array) if kind == "logical" else array).T), kind


def _write_references(group, name, entries):
    held = group.file.require_group("#refs#")
    references = [_write_value(held, f"e{next(_outputs)}", entry).ref for entry in entries.flat]
    return group.create_dataset(name, data=np.array(references, h5py.ref_dtype).reshape(entries.shape).T)
