"""A TIFF beyond the limit of pixels, read a region at a time.

A TIFF stores its pixels in *segments*, which are tiles or strips, each compressed alone. A region needs only those
that it touches.
"""

import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits
from shardwright.errors import DataError, size_text
from shardwright.images.header import GREY, ORIENTATION_TAG, RGB, RGBA, TIFF, UPRIGHT, Header, decoding, page_count
from shardwright.schema.dtypes import Array

_LARGEST_SEGMENT_BYTES = 256_000_000
# Values of the TIFF tags Compression and PhotometricInterpretation.
_UNCOMPRESSED, _JPEG = 1, 7
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _COLOUR, _PALETTE, _YCBCR = 0, 1, 2, 3, 6


class LargeTiff:
    """The first page of an open file. Its methods raise DataError."""

    def __init__(self, file: BinaryIO, tiff: Any) -> None:
        self._file, self._tiff, self._page = file, tiff, tiff.pages.first
        self._planes, _, self.height, self.width, self._bands = map(int, self._page.shaped)
        self._stored_dtype = tiff.byteorder + self._page.dtype.char if self._page.dtype else None

    @classmethod
    def of(cls, file: BinaryIO, size: int) -> "LargeTiff | None":
        """None unless the file is a TIFF that is too large to be decoded whole. It is left at its start."""
        is_tiff = file.read(len(TIFF[0])) in TIFF
        file.seek(0)
        if not is_tiff:
            return None
        import tifffile

        with decoding():
            found = cls(file, tifffile.TiffFile(file, name="image"))
        file.seek(0)
        layers = max(1, found._planes * found._bands // RGBA)
        return found if found.height * found.width * layers > limits.PIXELS or size > limits.RECORD_BYTES else None

    @property
    def _segment(self) -> tuple[int, int]:
        """The height and the width of each."""
        if self._page.is_tiled:
            return self._page.tilelength, self._page.tilewidth
        return min(self._page.rowsperstrip, self.height), self.width

    @property
    def _has_plain_rows(self) -> bool:
        """Whether any row can be read from its place in the file, however large its strip is."""
        page = self._page
        is_plain = page.compression == _UNCOMPRESSED and page.predictor == 1 and page.fillorder == 1
        return bool(is_plain and not page.is_tiled and page.bitspersample == 8 * page.dtype.itemsize)

    @decoding()
    def header(self) -> Header:
        page = self._page
        is_known = page.photometric in (_BLACK_IS_ZERO, _COLOUR, _PALETTE)
        is_known |= page.photometric == _YCBCR and page.compression == _JPEG  # The decoder gives RGB.
        is_known |= page.photometric == _WHITE_IS_ZERO and page.bitspersample in (1, 8)
        if not is_known or page.dtype is None or page.dtype.kind not in "biuf" or page.imagedepth > 1:
            raise DataError("a TIFF of this size must be grey, RGB, multi-band or have a palette; save it so")
        if page.tags.valueof(ORIENTATION_TAG, UPRIGHT) != UPRIGHT:
            raise DataError("a TIFF of this size must be stored upright, and this one has an orientation tag")
        segment_bytes = math.prod(self._segment) * self._bands * page.dtype.itemsize
        if segment_bytes > _LARGEST_SEGMENT_BYTES and not self._has_plain_rows:
            raise DataError(
                f"it is compressed in pieces of {size_text(segment_bytes)}, over the limit of "
                f"{size_text(_LARGEST_SEGMENT_BYTES)}; save it as a tiled TIFF"
            )
        self._require_all_pixels()
        pages = page_count(self._tiff)
        if page.photometric == _PALETTE:
            return Header("TIFF", self.height, self.width, RGB, "uint8", "P", animated=pages > 1, pages=pages)
        dtype = "uint8" if page.dtype.kind == "b" else page.dtype.name
        channels = self._planes * self._bands
        return Header("TIFF", self.height, self.width, channels, dtype, "", animated=pages > 1, pages=pages)

    def _require_all_pixels(self) -> None:
        """A damaged width or height makes a small image look huge, and millions of tiles would be planned for it."""
        (height, width), sizes = self._segment, self._page.databytecounts
        segments = self._planes * math.ceil(self.height / height) * math.ceil(self.width / width)
        plain_bytes = self._planes * self.height * self.width * self._bands * self._page.dtype.itemsize
        is_short = self._has_plain_rows and all(sizes) and sum(sizes) < plain_bytes
        if len(sizes) < segments or is_short or max(self.height, self.width) > np.iinfo(np.int32).max:
            raise DataError(f"it claims {self.width}x{self.height} pixels, and does not hold them")

    def check(self) -> None:
        """Decode every segment."""
        with decoding():
            self._require_all_pixels()
            ends = np.add(self._page.dataoffsets, self._page.databytecounts)
            if ends.max() > self._file.seek(0, 2):
                raise DataError("the image is cut off")
            if not self._has_plain_rows:
                for _ in self._segments(slice(0, self.height), slice(0, self.width)):
                    pass

    def region(self, rows: slice, columns: slice, *, ids: bool = False) -> Array:
        """Height x width x channels. With `ids`, palette indexes and samples stay as stored."""
        shape = (rows.stop - rows.start, columns.stop - columns.start, self._planes, self._bands)
        pixels = np.zeros(shape, self._page.dtype)
        pieces = self._rows if self._has_plain_rows else self._segments
        with decoding():
            for plane, top, left, piece in pieces(rows, columns):
                down, across = max(0, top - rows.start), max(0, left - columns.start)
                piece = piece[max(0, rows.start - top) : rows.stop - top]
                piece = piece[:, max(0, columns.start - left) : columns.stop - left]
                pixels[down : down + piece.shape[0], across : across + piece.shape[1], plane] = piece
        return self._shown(pixels.reshape(*shape[:2], -1), ids)

    def _shown(self, samples: Array, ids: bool) -> Array:
        page = self._page
        if samples.dtype == bool:
            samples = samples.astype(np.uint8)
        if page.photometric == _PALETTE and not ids:
            colours: Array = (page.colormap.T >> 8).astype(np.uint8)  # A palette has 16 bits a colour.
            return colours.take(samples[..., 0], axis=0)
        if page.photometric == _WHITE_IS_ZERO and not ids:
            samples = (2**page.bitspersample - 1) - samples
        if not ids and samples.shape[2] == GREY and page.bitspersample < 8:
            samples = samples * np.uint8(255 // (2**page.bitspersample - 1))
        return samples

    def _segments(self, rows: slice, columns: slice) -> Iterator[tuple[int, int, int, Array]]:
        """The plane, top, left and pixels of each segment that a region touches."""
        page, (height, width) = self._page, self._segment
        down, across = math.ceil(self.height / height), math.ceil(self.width / width)
        for plane in range(self._planes):
            for row in range(rows.start // height, math.ceil(rows.stop / height)):
                for column in range(columns.start // width, math.ceil(columns.stop / width)):
                    index = (plane * down + row) * across + column
                    if page.databytecounts[index]:
                        self._file.seek(page.dataoffsets[index])
                        data = self._file.read(page.databytecounts[index])
                        pixels = page.decode(data, index, jpegtables=page.jpegtables)[0][0]
                    else:  # A sparse file leaves its empty segments out.
                        pixels = np.full((height, width, self._bands), page.nodata, page.dtype)
                    yield plane, row * height, column * width, pixels

    def _rows(self, rows: slice, columns: slice) -> Iterator[tuple[int, int, int, Array]]:
        """The same for a file of plain rows, in which each row's share of the region stands for a segment."""
        page, height = self._page, self._segment[0]
        pixel_bytes, down = self._bands * page.dtype.itemsize, math.ceil(self.height / height)
        for plane in range(self._planes):
            for row in range(rows.start, rows.stop):
                strip = plane * down + row // height
                if not page.databytecounts[strip]:
                    yield plane, row, 0, np.full((1, self.width, self._bands), page.nodata, page.dtype)
                    continue
                self._file.seek(page.dataoffsets[strip] + (row % height * self.width + columns.start) * pixel_bytes)
                data = self._file.read((columns.stop - columns.start) * pixel_bytes)
                pixels = np.frombuffer(data, self._stored_dtype).reshape(1, columns.stop - columns.start, self._bands)
                yield plane, row, columns.start, pixels
