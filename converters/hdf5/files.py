"""Open an HDF5 file, and tell which convention wrote it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (importing it registers its filters, on every worker)
import numpy as np

from shardwright import storage
from shardwright.converters import formats
from shardwright.errors import DataError, missing_extra
from shardwright.execution import watch

PLAIN, MATLAB, NETCDF = "plain", "matlab", "netcdf"
MATLAB_TWIN = "_MATLAB_twin"  # The attribute that marks the twin of an older MAT-file.
# h5py's errors where a file's structure is damaged.
DAMAGE = (OSError, RuntimeError, KeyError, UnicodeDecodeError)
# Others that it raises on a damaged type or shape. They count only where h5py itself raised them.
_MISFITS = (TypeError, ValueError, IndexError, OverflowError, AttributeError, AssertionError, MemoryError)
_GZIP = b"\x1f\x8b"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_USER_BLOCK = 512


class Damaged(DataError):
    """A file that cannot be read at all. `cause` is the message without the file's name."""

    cause = ""

    @classmethod
    def at(cls, url: str, cause: str) -> "Damaged":
        error = cls(f"{storage.shown(url)}: {cause}.")
        error.cause = cause
        return error


class Unparsed(Exception):
    """SciPy could not make sense of a file."""


@contextmanager
def parsing() -> Iterator[None]:
    """For calls of SciPy's readers, which raise errors of nearly any class on a damaged file."""
    try:
        yield
    except Exception as error:
        raise Unparsed(str(error) or type(error).__name__) from error


def scipy_io() -> Any:
    try:
        import scipy.io
    except ImportError as error:
        raise missing_extra("scipy", "mat") from error
    return scipy.io


@dataclass(frozen=True)
class File:
    """One of the user's files. If it is netCDF-3 or an older MAT-file, its HDF5 `twin` is read in its place."""

    url: str
    twin: str | None = None

    @property
    def shown(self) -> str:
        return storage.shown(self.url)


@dataclass(frozen=True)
class OpenFile:
    """`root` is h5py's file. `is_remote` tells that HDF5 cannot reach the other files that it names."""

    root: Any
    convention: str
    is_remote: bool


@contextmanager
def open_file(file: File, *, raw: bool = False) -> Iterator[OpenFile]:
    """With `raw`, netCDF is taken for plain HDF5."""
    url = file.twin or file.url
    with open_root(url) as root:
        yield described(url, root, raw=raw)


@contextmanager
def open_root(url: str) -> Iterator[Any]:
    with watch.reading(storage.shown(url)), ExitStack() as stack:
        source = stack.enter_context(storage.reader(url)) if storage.is_remote(url) else url
        try:
            root = stack.enter_context(h5py.File(source, "r"))
        except (*DAMAGE, *_MISFITS) as error:
            storage.raise_if_disk_failed(error, storage.shown(url))
            raise _not_opened(url, error) from error
        try:
            yield root
        except (*DAMAGE, *_MISFITS) as error:
            if not formats.raised_by("h5py", error):
                raise
            storage.raise_if_disk_failed(error, storage.shown(url))
            raise Damaged.at(url, f"its structure is damaged ({error})") from error


def described(url: str, root: Any, *, raw: bool) -> OpenFile:
    convention = PLAIN
    with structure():
        if MATLAB_TWIN in root.attrs or (root.userblock_size and storage.read(url, 0, 6) == b"MATLAB"):
            convention = MATLAB
        elif not raw and is_netcdf(url, root):
            convention = NETCDF
    return OpenFile(root, convention, storage.is_remote(url))


def is_netcdf(url: str, root: Any) -> bool:
    return "_NCProperties" in root.attrs or "_nc3_strict" in root.attrs or url.lower().endswith((".nc", ".nc4"))


@contextmanager
def structure() -> Iterator[None]:
    """For code that goes through a file's groups and headers."""
    try:
        yield
    except DAMAGE as error:
        storage.raise_if_disk_failed(error, "the HDF5 file")
        raise DataError(f"its structure is damaged ({error}).") from error


def _not_opened(url: str, error: Exception) -> DataError:
    if _has_signature(url):
        return Damaged.at(url, f"it cannot be opened ({error})")
    if redirection := formats.redirection(url, "hdf5"):
        return DataError(f"{storage.shown(url)}: {redirection}.")
    if storage.read(url, 0, len(_GZIP)) == _GZIP:
        return DataError(f"{storage.shown(url)}: it is gzipped. Unpack it first.")
    return Damaged.at(url, "it is not an HDF5 file, a netCDF file or a MAT-file")


def _has_signature(url: str) -> bool:
    """The signature is at the start, or after a user block whose size is a power of two."""
    offset, size = 0, storage.size(url)
    while offset < size:
        if storage.read(url, offset, offset + len(_SIGNATURE)) == _SIGNATURE:
            return True
        offset = max(_SMALLEST_USER_BLOCK, 2 * offset)
    return False


@contextmanager
def scratch_file(url: str) -> Iterator[Any]:
    """A new HDF5 file that appears at `url` whole. HDF5 writes it by the name of the writer's file on disk."""
    with storage.writer(url, sync=False) as target, h5py.File(target.name, "w", track_order=True) as root:
        yield root


def attribute(node: Any, name: str) -> Any:
    """An attribute, with text as `str`; None if it is absent or of a type that h5py cannot read."""
    try:
        value = node.attrs[name] if name in node.attrs else None  # noqa: SIM401 (`get` is slow where it is absent)
    except (OSError, TypeError, ValueError):
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def text_attribute(node: Any, name: str) -> str | None:
    """For an attribute in which a convention keeps one word. Any other value is given as it prints."""
    value = attribute(node, name)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return None if value is None else str(value)


def is_matlab_empty(dataset: Any) -> bool:
    """Such a dataset holds the shape of an array that has no values."""
    value = np.asarray(attribute(dataset, "MATLAB_empty"))
    return value.dtype.kind in "biuf" and bool(value.any())


def name_text(name: str | bytes) -> str:
    """h5py gives a name that is not UTF-8 as bytes."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name
