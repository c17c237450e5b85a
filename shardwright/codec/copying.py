"""Going: use framing.gather."""

import numpy as np

from shardwright.blocks.columns import binary_array
from shardwright.codec.framing import gather


def copied_ranges(sources):  # type: ignore
    buffers, starts, sizes = zip(*sources, strict=True)
    which = np.repeat(np.arange(len(buffers)), list(map(len, starts)))
    return binary_array(*gather(buffers, which, np.concatenate(starts), np.concatenate(starts) + np.concatenate(sizes)))
