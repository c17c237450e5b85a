"""What is known of an image file before it is decoded. `header` reads it."""

from dataclasses import dataclass

from shardwright.images.orientation import UPRIGHT, turned_size


@dataclass(frozen=True)
class Header:
    """An image as it is shown: after its orientation, with a palette looked up.

    Attributes:
        channels: 1 grey, 2 grey and alpha, 3 colour, 4 colour and alpha; more in a multi-band TIFF.
        mode: Pillow's name for how the pixels are stored; "" where tifffile reads them.
        orientation: The EXIF turn that is still to be applied to decoded pixels; 1 for none.
        animated: Whether it has further frames or pages.
        pages: How many a TIFF has, less its thumbnails and overviews.
    """

    format: str
    height: int
    width: int
    channels: int
    dtype: str
    mode: str
    orientation: int = UPRIGHT
    animated: bool = False
    pages: int = 1

    @property
    def stored_size(self) -> tuple[int, int]:
        """The height and width before the orientation is applied."""
        return turned_size(self.height, self.width, self.orientation)
