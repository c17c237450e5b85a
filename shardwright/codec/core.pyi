"""The compiled core, whose source is in c/. The other modules of this folder give it a friendlier form.

It knows no NumPy: an array is any C-contiguous buffer. Offsets and counts are int64, and marks are bools. A dtype is
named as in a schema, or is "time". Work on a block holds no GIL. Arguments that disagree are a ValueError.
"""

from typing import Any, Final, TypeAlias

from shardwright.schema.dtypes import Array

_Buffer: TypeAlias = bytes | bytearray | memoryview | Array
# (buffers, sources, starts, stops): range i is buffers[sources[i]][starts[i]:stops[i]], or of the first with None.
_Ranges: TypeAlias = tuple[tuple[_Buffer, ...], Array | None, Array, Array]
_Keys: TypeAlias = tuple[Array, Array | None]  # Bytes and their strings' edges, or words of 64 bits and None.

CRC_INSTRUCTIONS: Final[str]  # "sse4.2", "armv8" or "none".
OK: Final[int]
BAD_PLACE: Final[int]
BAD_CHECKSUM: Final[int]
UNUSUAL: Final[int]
MISFIT: Final[int]

def crc32c(data: _Buffer, value: int = 0, /) -> int:
    """The CRC-32C of `data`, behind bytes whose CRC is `value`."""

def crc32c_by_table(data: _Buffer, value: int = 0, /) -> int:
    """The same, as a processor without the instruction gets it."""

def crc32c_of_ranges(ranges: _Ranges, out: Array, /) -> None: ...
def add_frames_to_crc(frames: _Ranges, value: int, /) -> int:
    """The CRC-32C of frames with good payloads, from the checksums that they hold."""

def find_frames(data: _Buffer, /) -> bytes:
    """The offsets of the whole records with good headers that `data` starts with, and the end of the last."""

def mark_bad_headers(frames: _Ranges, out: Array, /) -> None: ...
def mark_bad_payloads(frames: _Ranges, out: Array, /) -> None: ...
def gather(ranges: _Ranges, out: _Buffer, /) -> None:
    """Copy the ranges back to back. They must fill `out`."""

def read_ranges(file: int, starts: Array, stops: Array, out: _Buffer, /) -> int:
    """Lay ascending ranges of an open file back to back into `out`, and count those before the first that fails."""

def find_lists(payloads: _Ranges, /) -> tuple[list[bytes], bytes, bytes, bytes]:
    """The names; their edges, rows, starts, sizes and kinds; each string's start and size; and the unusual rows."""

def split_record(record: memoryview, /) -> dict[str, tuple[int, list[memoryview]]] | None:
    """Each name's kind and parts, or None for an unusual form."""

def unpack_integer(packed: _Buffer, /) -> int: ...
def count_integers(lists: _Ranges, out: Array, /) -> None: ...
def unpack_integers(lists: _Ranges, dtype: str, out: Array, /) -> bool:
    """Whether the packed integers all fit the dtype, and fill `out`."""

def fill_rows(
    frames: _Ranges, targets: tuple[Any, ...], rows: Array | None, check: bool, refuse_other_names: bool, /
) -> tuple[int, int]:
    """A status, and the number of records before the one that has it.

    A target is (name, its shape's name or "", encoding, dtype, shape, optional, whether an empty list is a gap,
    the bytes of one element of padding, values, shapes or None, present or None).
    """

def read_rows(frames: _Ranges, targets: tuple[Any, ...], rows: Array | None, room: _Buffer, /) -> bool:
    """Whether `fill_rows` succeeds, with checks, where each buffer is a file's path and a NUL. A record fits `room`."""

def measure_examples(sources: tuple[Any, ...], lengths: Array, /) -> None:
    """A source is (name, encoding, dtype, values, width, edges or None, strings' edges or None, present or None)."""

def write_examples(sources: tuple[Any, ...], lengths: Array, out: _Buffer, /) -> bool:
    """Whether the framed records have the measured lengths, and fill `out`."""

def measure_moments(values: Array, dtype: str, /) -> tuple[int, int, float, float, float, float]:
    """For a flat array of any stride: the counts of finite values and of NaNs, and min, max, mean and m2."""

def hash_keys(keys: _Keys, out: Array, /) -> None:
    """A byte of each key's hash, which differs between processes."""

def index_keys(keys: _Keys, slots: Array, /) -> bool:
    """Fill `slots`, which are a power of two of uint32 zeros, more than the keys. False if a key comes twice."""

def find_keys(keys: _Keys, slots: Array, wanted: _Keys, first: int, out: Array, /) -> None:
    """The place of each wanted key among the `keys` that this process has indexed, from `first`, or else one less."""
