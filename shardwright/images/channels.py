"""The number of channels with which a set of images is read."""

import numpy as np

from shardwright.format.dtypes import Array

_WITH_ALPHA = (2, 4)


def common_channels(counts: Array, *, can_rewrite: bool) -> int:
    """`counts` holds each image's own channels.

    Where images can be stored again, most decide on alpha: a few files that have it must not turn every JPEG
    into a PNG. Where they cannot, all must have it, because TensorFlow gives a JPEG none.
    """
    if counts.max() > 4:  # The bands of a TIFF cannot be made to fit.
        return int(np.bincount(counts).argmax())
    has_alpha = np.isin(counts, _WITH_ALPHA)
    if has_alpha.all() or (can_rewrite and has_alpha.mean() > 0.5):
        return 4
    return 3 if counts.max() >= 3 else 1
