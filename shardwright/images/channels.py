"""What an image's number of channels means, and the number with which a set of images is read."""

import numpy as np

from shardwright.format.dtypes import Array

GREY, GREY_ALPHA, RGB, RGBA = 1, 2, 3, 4
WITH_ALPHA = (GREY_ALPHA, RGBA)


def common_channels(counts: Array, *, can_rewrite: bool) -> int:
    """`counts` holds each image's own channels.

    Where images can be stored again, most decide on alpha: a few files that have it must not turn every JPEG
    into a PNG. Where they cannot, all must have it, because TensorFlow gives a JPEG none.
    """
    if counts.max() > RGBA:  # The bands of a TIFF cannot be made to fit.
        return int(np.bincount(counts).argmax())
    has_alpha = np.isin(counts, WITH_ALPHA)
    most_have_alpha = has_alpha.mean() > 0.5
    if has_alpha.all() or (can_rewrite and most_have_alpha):
        return RGBA
    if counts.max() >= RGB:
        return RGB
    return GREY
