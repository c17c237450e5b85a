"""Check the checksums of many small records with one call, in place of a call for each.

Take any bytes, and put behind them their CRC-32C, xor a certain constant. The CRC of the whole is then 0, which is also
that of no bytes at all, so whatever follows is summed as if it stood alone. A record is two such pairs, the length and
the payload, but for the mask on its checksums. With those exchanged, a whole run of intact records has the CRC 0.
One damaged record changes that for certain, and several do but for one chance in 2**32.
"""

import numpy as np
from crc32c import crc32c

from shardwright.blocks.columns import words
from shardwright.codec.framing import FOOTER, HEADER, Frames

_MASK_DELTA = np.uint32(0xA282EAD8)
_RESET = np.uint32(0x9BE09BAB)  # The four bytes whose own CRC is 0.
_CHECK_BYTES = 4


def are_intact(frames: Frames, *, in_place: bool = False) -> bool:
    """Whether every length and every payload has the checksum that is stored behind it.

    `in_place` spares a copy. The frames are then changed during the call, so no other thread may be reading them.
    """
    offsets = frames.offsets - frames.offsets[0]
    data = frames.data[frames.offsets[0] : frames.offsets[-1]]
    if not in_place:
        data = data.copy()
    checks = words(data, "<u4")
    places = np.concatenate([offsets[:-1] + (HEADER - _CHECK_BYTES), offsets[1:] - FOOTER])
    stored = checks[places]
    rotated = stored - _MASK_DELTA
    checks[places] = ((rotated << 15) | (rotated >> 17)) ^ _RESET
    crc = crc32c(data.data)
    checks[places] = stored
    return bool(crc == 0)
