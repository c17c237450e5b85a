"""What a file is by its first bytes, so that a source that cannot read it can name the one that does."""

import os
import traceback

from shardwright import storage
from shardwright.errors import spelled
from shardwright.format import manifest
from shardwright.format.wire import framing
from shardwright.images.header import looks_like_image

_HEAD_BYTES = 4096
_HDF5 = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, 512, 1024, 2048)  # A user block may come first.
_LMDB, _LMDB_OFFSET = b"\xde\xc0\xef\xbe", 16
_CLASSES = {
    "detection": "Detection",
    "hdf5": "HDF5",
    "table": "Table",
    "images": "ImageFolder",
    "pairs": "ImagePairs",
    "lmdb": "LMDB",
}
# What a file that starts so is, and the kind of source that reads it.
_READABLE = {
    b"MATLAB ": ("a MAT-file", "hdf5"),
    b"CDF\x01": ("netCDF-3", "hdf5"),
    b"CDF\x02": ("netCDF-3", "hdf5"),
    b"PAR1": ("Parquet", "table"),
    b"\x93NUMPY": ("a NumPy array", "table"),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook", "table"),
}
_UNREADABLE = {
    b"CDF\x05": "it is netCDF in the CDF-5 format. Convert it with `nccopy -k nc4 OLD NEW`",
    b"\x0e\x03\x13\x01": "it is HDF4. Convert it with `h4toh5`",
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the file with `git lfs pull`",
    b"BZh91AY": "it is packed with bzip2. Unpack it first",
    b"\xfd7zXZ": "it is packed with xz. Unpack it first",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Unpack it first",
    b"ARROW1\0\0": "it is an Arrow file. Pass pyarrow.feather.read_table(PATH) to sw.Table, or save that as Parquet",
    b"SQLite format 3": "it is an SQLite database. Export a table as CSV or Parquet",
}
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04\x95", b"\x80\x05\x95")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".npz", ".xlsx", ".xlsm", ".xlsb", ".ods")


def command(kind: str) -> str:
    """A kind of source, as the reader of a message would type it."""
    return spelled(command_line=f"`shardwright convert {kind}`", python=f"sw.{_CLASSES[kind]}")


def raised_by(library: str, error: BaseException) -> bool:
    """For a parser whose errors on a damaged file have the classes of bugs: whether this one came out of it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.partition(".")[0] == library for module in modules)


def redirection(url: str, kind: str) -> str | None:
    """What a file or folder is and what to do with it, if that is known and it is not for a source of `kind`.

    The text follows "FILE: " in a message, and has no full stop.
    """
    if storage.is_folder(url):
        return _for_folder(url, kind)
    if not storage.is_file(url):
        return None
    head = storage.read(url, 0, _HEAD_BYTES)
    for magic, text in _UNREADABLE.items():
        if head.startswith(magic):
            return text
    if len(head) > framing.HEADER and framing.sniff(head) == "none":
        return f"it holds TFRecords already. Use {spelled(command_line='`shardwright adopt`', python='sw.adopt')}"
    if head.startswith(_PICKLES):
        return "it is a pickle, which is never loaded. Load it yourself, and pass its records to sw.Records"
    found = _readable(url, head)
    if found is None or found[1] == kind:
        return None
    return f"it is {found[0]}. Use {command(found[1])}"


def _readable(url: str, head: bytes) -> tuple[str, str] | None:
    for magic, found in _READABLE.items():
        if head.startswith(magic):
            is_text = magic == b"MATLAB " and b"MAT-file" not in head[:32]
            return None if is_text else found
    if any(head.startswith(_HDF5, offset) for offset in _HDF5_OFFSETS):
        return "HDF5", "hdf5"
    if head.startswith(_LMDB, _LMDB_OFFSET):
        return "an LMDB", "lmdb"
    if looks_like_image(head):
        return "an image, so name its folder", "images"
    if url.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        return "a table", "table"
    return None


def _for_folder(url: str, kind: str) -> str | None:
    """Goes by the first visible file under the folder."""
    if storage.is_file(storage.join(url, manifest.NAME)) and storage.is_folder(storage.join(url, "index")):
        return "it is a shardwright dataset already. Read it with sw.open or sw.Reader"
    if storage.is_file(storage.join(url, "data.mdb")):
        return None if kind == "lmdb" else f"it is an LMDB. Use {command('lmdb')}"
    for name in storage.walk(url):
        path = storage.join(url, name)
        if os.path.basename(name).startswith(".") or not storage.is_file(path):
            continue
        found = _readable(path, storage.read(path, 0, _HEAD_BYTES))
        if found is None:
            continue
        if found[1] == "images":
            return None if kind in ("images", "pairs") else f"it is a folder of images. Use {command('images')}"
        pattern = storage.shown(url) + ("/**/*" if "/" in name else "/*") + os.path.splitext(name)[1]
        return f"it is a folder with files such as {name}. Use {command(found[1])} on {pattern!r}"
    return None
