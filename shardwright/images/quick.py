"""The headers of the commonest files, read without Pillow, which takes ten times as long to open one.

Each function gives None for anything unusual, such as metadata that may hold an orientation.
"""

import struct
import zlib

_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_PLAIN_CHUNKS = frozenset({b"PLTE", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"pHYs", b"bKGD", b"tIME", b"sBIT"})
_PNG_MODES = {0: (1, "L"), 2: (3, "RGB"), 3: (3, "P"), 4: (2, "LA"), 6: (4, "RGBA")}
Facts = tuple[int, int, int, str]


def jpeg_frame(data: bytes) -> tuple[int, bool] | None:
    """Where a Huffman-coded frame's header starts, and whether EXIF or XMP precedes the scan."""
    position, frame, has_metadata = 2, None, False
    while position + 4 <= len(data) and data[position] == 0xFF:
        marker = data[position + 1]
        if marker == 0xDA:
            return None if frame is None else (frame, has_metadata)
        frame = position + 4 if marker in _HUFFMAN_FRAMES else frame
        has_metadata |= marker == 0xE1
        position += 1 if marker == 0xFF else 2 + (data[position + 2] << 8 | data[position + 3])
    return None


def jpeg_facts(head: bytes) -> Facts | None:
    """The height, width, channels and Pillow's mode."""
    found = jpeg_frame(head)
    if found is None or found[1] or found[0] + 6 > len(head):
        return None
    bits, height, width, channels = struct.unpack_from(">BHHB", head, found[0])
    is_usual = bits == 8 and height and width and channels in (1, 3)
    return (height, width, channels, "L" if channels == 1 else "RGB") if is_usual else None


def png_facts(head: bytes) -> Facts | None:
    position = 33
    while head[position + 4 : position + 8] in _PLAIN_CHUNKS:
        position += 12 + int.from_bytes(head[position : position + 4], "big")
    if head[12:16] != b"IHDR" or head[position + 4 : position + 8] != b"IDAT":
        return None
    width, height, bits, colour = struct.unpack_from(">IIBB", head, 16)
    return (height, width, *_PNG_MODES[colour]) if bits == 8 and height and width and colour in _PNG_MODES else None


def png_is_whole(data: bytes) -> bool:
    """Whether every chunk up to the last passes its checksum. TensorFlow demands that, and Pillow does not."""
    position, view = 8, memoryview(data)
    while position + 12 <= len(data):
        end = position + 8 + int.from_bytes(view[position : position + 4], "big")
        if zlib.crc32(view[position + 4 : end]).to_bytes(4, "big") != data[end : end + 4]:
            return False
        if data[position + 4 : position + 8] == b"IEND":
            return True
        position = end + 4
    return False
