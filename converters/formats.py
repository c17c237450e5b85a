"""The one place that tells a format by its content, for every source.

Suffixes lie, so a source asks `format_of` what it has been given. Where it cannot read that, `suggest_source` says what
can.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import traceback
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from shardwright import storage
from shardwright.codec import framing
from shardwright.converters import catalog
from shardwright.errors import DataError, context, spelled
from shardwright.format import manifest
from shardwright.images.header import looks_like_image
from shardwright.storage.text import encoding_of


@dataclass(frozen=True)
class Format:
    """A kind of file or folder.

    Attributes:
        name: What follows "it is" in a message.
        kinds: The kinds of source that read it, the usual one first.
        advice: What to do where none does. Without any, the user's own function has to read it.
    """

    name: str
    kinds: tuple[str, ...] = ()
    advice: str = ""


HDF5 = Format("HDF5", ("hdf5",))
MAT5 = Format("a MAT-file", ("hdf5",))  # One of version 7.3 is HDF5.
NETCDF3 = Format("netCDF-3", ("hdf5",))
ZARR = Format("a Zarr store", ("hdf5",))
NPY = Format("a NumPy array", ("table", "hdf5"))
NPZ = Format("an archive of NumPy arrays", ("table", "hdf5"))
PARQUET = Format("Parquet", ("table",))
ARROW = Format("an Arrow file", ("table",))  # Also called Feather.
ARROW_STREAM = Format("an Arrow stream", ("table",))
WORKBOOK = Format("a workbook", ("table",))
JSON = Format("JSON", ("table",))  # One document, or one on each line.
TEXT = Format("delimited text", ("table",))
LMDB = Format("an LMDB", ("lmdb",))
IMAGE = Format("an image, so name its folder", ("images",))
TFRECORDS = Format("a file of TFRecords")
DATASET = Format("a shardwright dataset", ("dataset",))
FOLDER = Format("a folder")
BINARY = Format("no text, since it has NUL bytes, and of no known format")
LIBSVM = Format("in the format of libsvm")
XML = Format("XML or a web page")

_UNPACK = "Unpack it first"
_ZIP = Format("a ZIP archive", advice=_UNPACK)
_TAR = Format("a tar archive", advice=_UNPACK)
_VIDEO = Format("a video")
_SOUND = Format("a sound file")
_NIFTI = Format("NIfTI")
_PICKLE = Format("a pickle, which is never loaded", advice="Load it yourself, and pass its records to sw.Records")
# Each pattern is matched at the start of a file, and the first that fits decides.
_SIGNATURES = {
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n": HDF5,  # A user block may come first.
    rb"MATLAB .{0,16}MAT-file": MAT5,
    rb"CDF[\x01\x02]": NETCDF3,
    rb"CDF\x05": Format("netCDF in the CDF-5 format", advice="Convert it with `nccopy -k nc4 OLD NEW`"),
    rb"\x0e\x03\x13\x01": Format("HDF4", advice="Convert it with `h4toh5`"),
    rb"\x93NUMPY": NPY,
    rb"PAR1(?![,;\t\w])": PARQUET,
    rb"ARROW1\0\0": ARROW,
    rb"FEA1\0": Format("Feather of version 1", advice="Read it and save it again with pandas"),
    rb"\xff\xff\xff\xff...\0[\x04-\x40]\0\0\0": ARROW_STREAM,
    rb"\xd0\xcf\x11\xe0": WORKBOOK,
    rb"PK\x03\x04": _ZIP,
    rb".{16}\xde\xc0\xef\xbe": LMDB,
    rb"version https://git-lfs": Format("a Git LFS pointer", advice="Fetch the file with `git lfs pull`"),
    rb"(?i)(?:%[^\n]*+|\s)*+@relation\s": Format("in Weka's format ARFF"),
    rb"SQLite format 3\0": Format("an SQLite database", advice="Export a table as CSV or Parquet"),
    rb"\x80[\x02\x03]|\x80[\x04\x05]\x95": _PICKLE,
    rb".{257}ustar[\0 ]": _TAR,
    rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07": Format("an archive", advice=_UNPACK),
    rb".{128}DICM\x02\0": Format("DICOM"),
    rb".{344}n[+i]1\0|.{4}n[+i]2\0\r\n": _NIFTI,
    rb"PIEH..\0\0": Format("optical flow in the .flo format"),
    rb"\0...ftyp(?!avi[fs]|hei[cx]|mif1|M4A)|\x1a\x45\xdf\xa3|RIFF....AVI ": _VIDEO,
    rb"RIFF....WAVE|fLaC\0|OggS\0|ID3[\x02-\x04]\0": _SOUND,
}
_MATCHERS = [(re.compile(pattern, re.DOTALL).match, found) for pattern, found in _SIGNATURES.items()]
_UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"\xfd7zXZ": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
    **{b"BZh%d1AY&SY" % level: bz2.BZ2File for level in range(1, 10)},
}
_STREAMED = (TEXT, JSON, NPY)  # The other formats are not read from start to end, so they cannot be read packed.
_HEAD_BYTES, _MAGIC_BYTES = 4096, 10
_WORKBOOK_MEMBERS = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})
_ZARR_FILES = ("zarr.json", ".zgroup", ".zarray")
_JSON_START = re.compile(r'\{\s*["}]|\[\s*(\{\s*["}]|\[|\]\s*\Z)|\[\s*("|-?\d)[^\]]*,[^\]]*(\]\s*(\[|\Z)|\Z)')
_XML_START = re.compile(r"<(\?xml|!doctype|html|table)\b", re.IGNORECASE)
# A clock's time looks like one such pair, but has two digits after its colon.
_LIBSVM_LINE = re.compile(r"[-+]?\d[\d.,]*( +qid:\d+)?(?!( \d\d?:\d\d)+\s*$)( +\d+:[-+\d.eE]+)+ *(#.*)?$", re.MULTILINE)
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


def is_packed(url: str) -> bool:
    return storage.read(url, 0, _MAGIC_BYTES).startswith(tuple(_UNPACKERS))


@contextmanager
def open_unpacked(url: str) -> Iterator[BinaryIO]:
    """A file, or its content if it is packed with gzip, bzip2, xz or zstd."""
    with storage.reader(url) as file:
        head = file.read(_MAGIC_BYTES)
        file.seek(0)
        unpack = next((unpack for magic, unpack in _UNPACKERS.items() if head.startswith(magic)), None)
        yield unpack(file) if unpack else file


@contextmanager
def explain_damage() -> Iterator[None]:
    """Turn what the libraries raise on a damaged file into our error."""
    try:
        yield
    except MemoryError:
        raise DataError("there is not enough memory to read it. A record takes several times its size.") from None
    except (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        raise DataError(f"it is damaged or cut off ({error}).") from error
    except (RuntimeError, OSError) as error:
        if is_raised_by("zipfile", error):  # A password, an unknown method, or a wrong offset.
            storage.raise_if_disk_failed(error, "the archive")
            raise DataError(f"it cannot be unzipped ({error}).") from error
        if type(error) in (OSError, gzip.BadGzipFile) and getattr(error, "errno", None) is None:
            raise DataError(f"it is damaged or cut off ({error}).") from error  # As Arrow and bz2 report it.
        raise


@contextmanager
def explain_errors(url: str) -> Iterator[None]:
    """Name the file in any error, and turn those of the libraries into ours."""
    with context(storage.shown(url)), explain_damage():
        yield


def is_raised_by(library: str, error: BaseException) -> bool:
    """For a parser whose errors on a damaged file have the classes of bugs: whether this one came out of it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.partition(".")[0] == library for module in modules)


def head_of(url: str) -> bytes:
    """The first bytes of a file's content."""
    with open_unpacked(url) as file:
        return file.read(_HEAD_BYTES)


def format_of(url: str, text_encoding: str | None = None) -> Format:
    """What a file or a folder is. A damaged archive is a `DataError`, which names the file."""
    if not storage.is_file(url) and storage.is_folder(url):
        return _format_of_folder(url)
    with explain_errors(url):
        head = head_of(url)
        found = next((found for match, found in _MATCHERS if match(head)), None)
        if found is None:
            return _format_without_signature(url, head, text_encoding)
        if (found.kinds or found is _ZIP) and found not in _STREAMED and is_packed(url):
            return Format(f"{found.name}, but packed", advice=_UNPACK)
        return _format_of_zip(url) if found is _ZIP else found


def _format_of_folder(url: str) -> Format:
    if storage.is_file(storage.join(url, manifest.NAME)) and storage.is_folder(storage.join(url, "index")):
        return DATASET
    if storage.is_file(storage.join(url, "data.mdb")):
        return LMDB
    return ZARR if any(storage.is_file(storage.join(url, name)) for name in _ZARR_FILES) else FOLDER


def _format_of_zip(url: str) -> Format:
    with storage.reader(url) as file, zipfile.ZipFile(file) as archive:
        names = set(archive.namelist())
    if any(name.endswith(".npy") for name in names):
        return NPZ
    if any(name.endswith("/data.pkl") for name in names):  # As torch.save writes it.
        return _PICKLE
    return _ZIP if _WORKBOOK_MEMBERS.isdisjoint(names) else WORKBOOK


def _format_without_signature(url: str, head: bytes, text_encoding: str | None) -> Format:
    if len(head) > framing.HEADER and framing.sniff(head) == "none":
        return TFRECORDS
    if looks_like_image(head):
        return IMAGE
    text = head.decode(encoding_of(head, text_encoding), errors="replace").lstrip()
    if "\0" in text:
        return BINARY
    if _JSON_START.match(text) or _plain_name(url).endswith((".json", ".jsonl", ".ndjson")):
        return JSON
    if _XML_START.match(text):
        return XML
    return LIBSVM if _LIBSVM_LINE.match(text) else TEXT


def _plain_name(url: str) -> str:
    return re.sub(r"\.(gz|bz2|xz|zst)$", "", url.lower())


def spell_command(kind: str) -> str:
    """A kind of source, as the reader of a message would type it."""
    return spelled(command_line=f"`shardwright convert {kind}`", python=f"sw.{catalog.class_name(kind)}")


def advice_for(found: Format) -> str:
    """What a file is and what to do with it. The text follows "FILE: " in a message, and has no full stop."""
    if found is TFRECORDS:
        return f"it holds TFRecords already. Use {spelled(command_line='`shardwright adopt`', python='sw.adopt')}"
    if found.kinds:
        return f"it is {found.name}. Use {spell_command(found.kinds[0])}"
    own = spelled(command_line="`shardwright convert files --map`", python="sw.Files(...).map")
    if found.advice == _UNPACK:
        return f"it is {found.name}. {_UNPACK}, or read it with a function of your own, through {own}"
    return f"it is {found.name}. " + (found.advice or f"Read it with a function of your own, through {own}")


def suggest_source(url: str, kind: str) -> str | None:
    """`advice_for` a file or a folder, if its format is known and it is not for a source of `kind`."""
    found = _known_format(url)
    if found is FOLDER:
        return _suggest_for_folder(url, kind)
    return None if found is None or kind in found.kinds else advice_for(found)


def _known_format(url: str) -> Format | None:
    """Any text can be read as a table, but only one that is called so is known to be one."""
    try:
        found = format_of(url) if storage.is_file(url) or storage.is_folder(url) else BINARY
    except DataError:
        return None
    is_other_text = found in (TEXT, JSON, XML) and not _plain_name(url).endswith(_TABLE_SUFFIXES)
    return None if found is BINARY or is_other_text else found


def _suggest_for_folder(url: str, kind: str) -> str | None:
    """Goes by the first visible file of a known format under the folder."""
    for name in storage.walk(url):
        found = None if os.path.basename(name).startswith(".") else _known_format(storage.join(url, name))
        if found is IMAGE:
            return None if kind in ("images", "pairs") else f"it is a folder of images. Use {spell_command('images')}"
        if found is not None and found is not FOLDER:
            return None if kind in found.kinds else f"it is a folder with files such as {name}: {advice_for(found)}"
    return None
