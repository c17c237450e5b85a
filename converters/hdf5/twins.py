"""netCDF-3 and the MAT-files before v7.3 are not HDF5. Each is copied into an HDF5 *twin*, which is read in its place.

A twin is laid out as netCDF-4 or MATLAB would write the same data, so every option and guess works alike on both.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.hdf5 import files, mat5, netcdf3
from shardwright.converters.hdf5.files import File
from shardwright.converters.source import Context
from shardwright.errors import context as naming
from shardwright.execution import watch

_HEAD_BYTES = 128


def _copier(url: str) -> Callable[[str, Any], None] | None:
    """What copies this file, given its path and the twin's root; None if it needs no twin."""
    head = storage.read(url, 0, _HEAD_BYTES)
    if netcdf3.is_netcdf3(head):
        return netcdf3.copy
    return mat5.copy if mat5.is_old_mat(head, url) else None


def with_twins(urls: Sequence[str], context: Context) -> list[File]:
    """The files, with twins in the job's scratch folder."""
    sources = [
        File(url, storage.join(context.scratch, f"twin-{number}.h5") if _copier(url) else None)
        for number, url in enumerate(urls)
    ]
    if old := [source for source in sources if source.twin]:
        context.map("Copying to HDF5", _make_twin, old)
    return sources


@contextmanager
def for_now(url: str) -> Iterator[File]:
    """One file, with a twin that lasts as long as the block."""
    if _copier(url) is None:
        yield File(url)
        return
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        source = File(url, os.path.join(folder, "twin.h5"))
        _make_twin(source)
        yield source


def _make_twin(source: File) -> None:
    copy = _copier(source.url)
    if copy is None or source.twin is None:
        raise files.Damaged.at(source.url, "it changed while it was being read")
    with _on_disk(source.url) as path, files.scratch_file(source.twin) as root:
        try:
            with naming(source.shown), watch.reading(source.shown):
                copy(path, root)
        except (files.Unparsed, ValueError, *files.DAMAGE) as error:
            if not isinstance(error, files.Unparsed) and not formats.raised_by("h5py", error):  # It refuses odd names.
                raise
            storage.raise_if_disk_failed(error, source.shown)
            raise files.Damaged.at(source.url, f"it is damaged or cut off ({error})") from error


@contextmanager
def _on_disk(url: str) -> Iterator[str]:
    if not storage.is_remote(url):
        yield url
        return
    with tempfile.NamedTemporaryFile(prefix="shardwright-") as local, storage.reader(url) as remote:
        shutil.copyfileobj(remote, local)
        local.flush()
        yield local.name
