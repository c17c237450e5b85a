"""Read a whole shard and hold it to the manifest's checksum, as a job must before it builds on the shard's contents."""

from collections.abc import Iterator, Mapping

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.errors import DataError, spelled
from shardwright.format.feature import Feature
from shardwright.format.manifest import Shard
from shardwright.format.shard_reading import decode_block
from shardwright.format.shards import Checksummed, checksum_of
from shardwright.format.wire import framing
from shardwright.format.wire.framing import Damage, Frames


class NotIntact(DataError):
    """A shard is missing, or is not the one that was written."""


def has_checksum(shard: Shard, size: int, crc: int) -> bool:
    """Whether a file of this size and CRC is the shard."""
    return size == shard.bytes and shard.checksum.get("crc32c") == checksum_of(crc)["crc32c"]


def intact_frames(root: str, shard: Shard) -> Iterator[Frames]:
    """All the shard's records. They can be trusted only once this has ended without an error."""
    try:
        with storage.reader(storage.join(root, shard.path)) as file:
            checksummed = Checksummed(file)
            yield from framing.scan(checksummed, shard.compression)  # type: ignore[arg-type]
            checksummed.drain()
    except FileNotFoundError:
        raise _not_intact(root, shard, " is missing") from None
    except Damage as damage:
        raise _not_intact(root, shard, f", record {damage.record}: {damage}") from None
    except OSError as error:  # A network disk that is away fails just as a bad sector does, so neither is damage.
        storage.raise_if_disk_failed(error, storage.shown(storage.join(root, shard.path)))
        raise
    if not has_checksum(shard, checksummed.size, checksummed.crc):
        raise _not_intact(root, shard, " does not match its checksum in the manifest")


def intact_blocks(root: str, shard: Shard, features: Mapping[str, Feature]) -> Iterator[tuple[Frames, Block]]:
    """The same records, each time with their decoded `features`."""
    for frames in intact_frames(root, shard):
        block, bad = decode_block(frames, features)
        if bad:
            raise _not_intact(root, shard, f", record {bad.record}: {bad}")
        yield frames, block


def _not_intact(root: str, shard: Shard, finding: str) -> NotIntact:
    validate = spelled(command_line="`shardwright validate`", python="sw.validate")
    return NotIntact(
        f"{storage.shown(storage.join(root, shard.path))}{finding}. Run {validate}, which tells how to mend it."
    )
