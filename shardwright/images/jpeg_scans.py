"""Whether a JPEG holds all of its picture.

A cut-off JPEG that was given an end marker again opens everywhere. libjpeg only warns, and makes up the rest, in a way
that depends on its version. Pillow hides such warnings, and simplejpeg stops at the first.
"""

import io
import re
from collections.abc import Iterator

import simplejpeg
from PIL import Image

from shardwright.errors import DataError

# libjpeg's words where pixels are lost. It also warns of harmless things, such as padding between segments.
_LOSS = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # Not a stuffed 0xFF in a scan, nor a restart marker.
_PROGRESSIVE_FRAME, _END_OF_IMAGE, _START_OF_SCAN = 0xC2, 0xD9, 0xDA
_COEFFICIENTS = 64
_FILLER = b"\x55" * 64


def require_whole(data: bytes) -> None:
    """Reads every coefficient, but does little of the arithmetic. A decoder's own errors pass through."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if _LOSS.search(str(error)) or _reads_past_its_end(data):
            raise DataError("the image is cut off, or a part of it is damaged") from error
    if _lacks_scans(data):
        raise DataError("the image is cut off: some of its scans are missing")


def _reads_past_its_end(data: bytes) -> bool:
    """The slow way, where a first warning hides the others: do bytes after the last scan change the picture?"""
    ends = [start for marker, start in _segments(data) if marker == _END_OF_IMAGE]
    plain = _samples(data)
    return bool(ends) and plain != _samples(data[: ends[0]] + _FILLER + data[ends[0] :])


def _samples(data: bytes) -> bytes:
    return Image.open(io.BytesIO(data), formats=["JPEG"]).tobytes()


def _segments(data: bytes) -> Iterator[tuple[int, int]]:
    """The marker and the start of each segment of the first picture."""
    position = 0
    while match := _SEGMENT.search(data, position):
        marker = data[match.start() + 1]
        yield marker, match.start()
        if marker == _END_OF_IMAGE:
            return
        position = match.end() + int.from_bytes(data[match.end() : match.end() + 2], "big")


def _lacks_scans(data: bytes) -> bool:
    """Each scan of a progressive JPEG brings some bits of some coefficients, and the last bit of each must come."""
    is_progressive = False
    finished: dict[int, set[int]] = {}
    for marker, start in _segments(data):
        if marker == _PROGRESSIVE_FRAME:
            is_progressive = True
        elif marker == _START_OF_SCAN:
            if not is_progressive:
                return False
            # After the length: the number of components, two bytes for each, the coefficients, and the bits.
            body = data[start + 4 : start + 4 + 1 + 2 * data[start + 4] + 3]
            first, last, bits = body[-3:]
            for component in body[1:-3:2]:
                done = finished.setdefault(component, set())
                if not bits & 0x0F:
                    done.update(range(first, last + 1))
    return any(len(done) < _COEFFICIENTS for done in finished.values())
