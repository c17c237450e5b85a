"""EXIF's eight orientations: how stored pixels are turned and mirrored to be shown."""

from shardwright.format.dtypes import Array

ORIENTATION_TAG = 0x0112
ORIENTATIONS = range(1, 9)
UPRIGHT = 1
_FIRST_TRANSPOSED = 5
# Applied after the transposition.
_ROWS_REVERSED = (3, 4, 7, 8)
_COLUMNS_REVERSED = (2, 3, 6, 7)


def turned_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    """The shown size from the stored one, or the other way round."""
    if orientation >= _FIRST_TRANSPOSED:
        return width, height
    return height, width


def oriented(pixels: Array, orientation: int) -> Array:
    """Stored pixels as they are shown."""
    if orientation in ORIENTATIONS and orientation >= _FIRST_TRANSPOSED:
        pixels = pixels.swapaxes(0, 1)
    if orientation in _ROWS_REVERSED:
        pixels = pixels[::-1]
    if orientation in _COLUMNS_REVERSED:
        pixels = pixels[:, ::-1]
    return pixels
