"""Read a shard in order, whole or a range of its records: as checked frames, or as decoded blocks.

    for block in read_blocks(root, shard, {"label": schema["label"]}, start=1000, stop=2000):
        block.positions, block.columns["label"].values

Every record that is given has passed its checksums. All records before a bad one are given, and then a `DataError`
names the shard and that record. Memory is bounded by a few megabytes, or by one record if that is larger.

A job that builds on a shard's contents reads it *intact*: whole, and held to the manifest's checksum of the file.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import Block
from shardwright.codec import framing
from shardwright.codec.batches import decode_plain
from shardwright.codec.decoder import decode_columns
from shardwright.codec.framing import Damage, Frames
from shardwright.codec.lists import find_lists
from shardwright.codec.memory import Recycler
from shardwright.errors import DataError, counted, spelled
from shardwright.format.manifest import Shard
from shardwright.format.shards import ChecksumReader, checksum_of, read_entries
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature


def read_blocks(
    root: str, shard: Shard, features: Mapping[str, Feature], start: int = 0, stop: int | None = None
) -> Iterator[Block]:
    """The records from `start` up to `stop`, as blocks whose positions are their numbers in the shard.

    `features` are those of the dataset's schema that are wanted; the others are not decoded. Images stay encoded, with
    the shapes that their headers state. A feature's expectations and class ids are not checked: that is for `validate`.
    """
    for frames in read_frames(root, shard, start, stop):
        block, bad = decode_block(frames, features)
        if len(block):
            yield block
        if bad:
            raise _locate_damage(root, shard, bad)


def decode_block(frames: Frames, features: Mapping[str, Feature]) -> tuple[Block, Damage | None]:
    """The records before the first that does not fit `features`, and what is wrong with that one, if there is any."""
    plain = decode_plain(frames, features, refuse_other_names=False)
    columns, causes = decode_columns(find_lists(frames), features) if plain is None else (plain, {})
    block = Block(frames.first + np.arange(len(frames)), columns)
    if not causes:
        return block, None
    row = min(causes)
    return block.take(np.arange(row)), Damage(causes[row], frames.first + row, frames.offset(row))


def read_frames(
    root: str, shard: Shard, start: int = 0, stop: int | None = None, *, by_index: bool = False
) -> Iterator[Frames]:
    """The records from `start` up to `stop`, still framed.

    A whole shard is read without its index, and must have as many records as the manifest says. For a range, or with
    `by_index`, which is quicker for small records, the index tells which bytes to read. But a compressed shard is
    always inflated from its beginning.
    """
    if stop is None:
        stop = shard.records
    if not 0 <= start <= stop <= shard.records:
        raise IndexError(f"There are no records {start} to {stop} in a shard of {counted(shard.records, 'record')}.")
    url = storage.join(root, shard.path)
    if (start, stop) == (0, shard.records) and not (by_index and shard.compression == "none"):
        unchecked = _scan_whole(url, shard)
    elif start == stop:
        return
    elif shard.compression == "none":
        unchecked = _read_by_index(url, read_entries(root, shard, start, stop), start)
    else:
        unchecked = _keep_range(_scan_whole(url, shard), start, stop)
    with storage.explain_errors():
        try:
            for frames in unchecked:
                yield from _check_payloads(frames)
        except Damage as damage:
            raise _locate_damage(root, shard, damage) from None


def _locate_damage(root: str, shard: Shard, damage: Damage) -> DataError:
    return DataError(f"{storage.shown(storage.join(root, shard.path))}, record {damage.record}: {damage}.")


def _check_payloads(frames: Frames) -> Iterator[Frames]:
    damaged = frames.damaged()
    if not len(damaged):
        yield frames
        return
    row = int(damaged[0])
    if row:
        yield frames.between(0, row)
    raise Damage(framing.BAD_CHECKSUM, frames.first + row, frames.offset(row))


def _scan_whole(url: str, shard: Shard) -> Iterator[Frames]:
    count = 0
    with storage.reader(url) as file:
        for frames in framing.scan(file, shard.compression):
            count += len(frames)
            yield frames
    if count != shard.records:
        raise DataError(f"{storage.shown(url)} has {count:,} records, and the manifest says {shard.records:,}.")


def _keep_range(whole: Iterator[Frames], start: int, stop: int) -> Iterator[Frames]:
    for frames in whole:
        low, high = max(0, start - frames.first), min(len(frames), stop - frames.first)
        if low < high:
            yield frames.between(low, high)
        if frames.first + len(frames) >= stop:
            return


def _read_by_index(url: str, offsets: Array, first: int) -> Iterator[Frames]:
    """The records at `offsets`, of which the first has the number `first`. Their headers must bear the index out."""
    usable = _keep_plausible(offsets, storage.size(url))
    done, memory = 0, Recycler()
    while done < len(usable) - 1:
        base = int(usable[done])
        # The last record of a read is the first that reaches its size, so there is always one.
        wanted = usable[done : np.searchsorted(usable, base + framing.READ_BYTES) + 1] - base
        data = memory.take(int(wanted[-1]))
        data = data[: storage.read_into(url, base, data.data)]
        frames = Frames(data, wanted[wanted <= len(data)], first + done, base).up_to_bad_header()
        if len(frames):
            yield frames
        done += len(frames)
        if len(frames) < len(wanted) - 1:
            break
    if done < len(offsets) - 1:
        raise Damage(framing.BAD_PLACE, first + done, int(offsets[done]))


def _keep_plausible(offsets: Array, file_size: int) -> Array:
    """The offsets up to the first record that would have an impossible size, or lie outside the file."""
    lengths = np.diff(offsets) - framing.OVERHEAD
    is_wrong = (offsets[:-1] < 0) | (offsets[1:] > file_size) | (lengths < 0) | (lengths > limits.RECORD_BYTES)
    if is_wrong.any():
        return offsets[: is_wrong.argmax() + 1]
    return offsets


class NotIntact(DataError):
    """A shard is missing, or is not the one that was written."""


def has_checksum(shard: Shard, size: int, crc: int) -> bool:
    """Whether a file of this size and CRC is the shard."""
    return size == shard.bytes and shard.checksum.get("crc32c") == checksum_of(crc)["crc32c"]


def read_intact_frames(root: str, shard: Shard) -> Iterator[Frames]:
    """All the shard's records. They can be trusted only once this has ended without an error."""
    try:
        with storage.reader(storage.join(root, shard.path)) as file:
            checksummed = ChecksumReader(file)
            yield from framing.scan(checksummed, shard.compression)  # type: ignore[arg-type]
            checksummed.drain()
    except FileNotFoundError:
        raise _explain_not_intact(root, shard, " is missing") from None
    except Damage as damage:
        raise _explain_not_intact(root, shard, f", record {damage.record}: {damage}") from None
    except OSError as error:  # A network disk that is away fails just as a bad sector does, so neither is damage.
        storage.raise_if_disk_failed(error, storage.shown(storage.join(root, shard.path)))
        raise
    if not has_checksum(shard, checksummed.size, checksummed.crc):
        raise _explain_not_intact(root, shard, " does not match its checksum in the manifest")


def read_intact_blocks(root: str, shard: Shard, features: Mapping[str, Feature]) -> Iterator[tuple[Frames, Block]]:
    """The same records, each time with their decoded `features`."""
    for frames in read_intact_frames(root, shard):
        block, bad = decode_block(frames, features)
        if bad:
            raise _explain_not_intact(root, shard, f", record {bad.record}: {bad}")
        yield frames, block


def _explain_not_intact(root: str, shard: Shard, finding: str) -> NotIntact:
    validate = spelled(command_line="`shardwright validate`", python="sw.validate")
    return NotIntact(
        f"{storage.shown(storage.join(root, shard.path))}{finding}. Run {validate}, which tells how to mend it."
    )
