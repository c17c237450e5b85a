"""The headers of the commonest files, read without Pillow, which takes ten times as long to open one.

`jpeg_header` and `png_header` give None for anything unusual, such as metadata that may hold an orientation.

A JPEG is a row of segments, each of which is 0xFF, a marker, a length of 2 bytes that counts itself, and a body.
A PNG is a signature and a row of chunks, each of which is a length, a type, a body and a CRC. All but the body
take 4 bytes.
"""

import struct
import zlib

from shardwright.images.channels import GREY, GREY_ALPHA, RGB, RGBA
from shardwright.images.facts import Header

_MARK = 0xFF  # Starts a segment, and may be repeated as padding.
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_START_OF_SCAN = 0xDA
_EXIF_OR_XMP = 0xE1
_END_OF_IMAGE = b"\xff\xd9"
_MARKER_BYTES = 2
_SEGMENT_HEAD_BYTES = 4
_FRAME = struct.Struct(">BHHB")  # Bits, height, width, channels.
_JPEG_MODES = {GREY: "L", RGB: "RGB"}

_SIGNATURE_BYTES = 8
_WORD = 4  # The bytes of a chunk's length, of its type and of its CRC.
_EMPTY_CHUNK_BYTES = 3 * _WORD
# The first chunk, IHDR, has a fixed layout.
_IHDR_TYPE = slice(12, 16)
_IHDR_BODY, _IHDR_BITS, _IHDR_COLOUR, _IHDR_END = 16, 24, 25, 33
_IHDR = struct.Struct(">IIBB")  # Width, height, bits, colour type.
_PLAIN_CHUNKS = frozenset({b"PLTE", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"pHYs", b"bKGD", b"tIME", b"sBIT"})
# By colour type.
_PNG_CHANNELS = {0: GREY, 2: RGB, 3: RGB, 4: GREY_ALPHA, 6: RGBA}
_PNG_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}


def _jpeg_frame(data: bytes, *, allow_metadata: bool) -> int | None:
    """Where the body of a Huffman-coded frame starts, if one comes before the scan."""
    position, frame = _MARKER_BYTES, None
    while position + _SEGMENT_HEAD_BYTES <= len(data) and data[position] == _MARK:
        marker = data[position + 1]
        if marker == _MARK:
            position += 1
            continue
        if marker == _START_OF_SCAN:
            return frame
        if marker == _EXIF_OR_XMP and not allow_metadata:
            return None
        if marker in _HUFFMAN_FRAMES:
            frame = position + _SEGMENT_HEAD_BYTES
        length = data[position + 2] << 8 | data[position + 3]
        position += _MARKER_BYTES + length
    return None


def is_plain_jpeg(data: bytes) -> bool:
    """Whether this is Huffman-coded DCT with an end marker. Decoders differ on anything else."""
    frame = _jpeg_frame(data, allow_metadata=True)
    return frame is not None and data.rfind(_END_OF_IMAGE) > frame


def jpeg_header(head: bytes) -> Header | None:
    frame = _jpeg_frame(head, allow_metadata=False)
    if frame is None or frame + _FRAME.size > len(head):
        return None
    bits, height, width, channels = _FRAME.unpack_from(head, frame)
    if bits != 8 or not height or not width or channels not in _JPEG_MODES:
        return None
    return Header("JPEG", height, width, channels, "uint8", _JPEG_MODES[channels])


def png_header(head: bytes) -> Header | None:
    position = _IHDR_END
    while True:
        chunk_type = head[position + _WORD : position + 2 * _WORD]
        if chunk_type not in _PLAIN_CHUNKS:
            break
        position += _EMPTY_CHUNK_BYTES + int.from_bytes(head[position : position + _WORD], "big")
    if head[_IHDR_TYPE] != b"IHDR" or chunk_type != b"IDAT":
        return None
    width, height, bits, colour = _IHDR.unpack_from(head, _IHDR_BODY)
    if bits != 8 or not height or not width or colour not in _PNG_MODES:
        return None
    return Header("PNG", height, width, _PNG_CHANNELS[colour], "uint8", _PNG_MODES[colour])


def png_bits(head: bytes) -> int:
    """The bits of one sample or palette index."""
    return head[_IHDR_BITS]


def png_channels(head: bytes) -> int:
    return _PNG_CHANNELS[head[_IHDR_COLOUR]]


def png_is_whole(data: bytes) -> bool:
    """Whether every chunk up to the last passes its checksum. TensorFlow demands that, and Pillow does not."""
    position, view = _SIGNATURE_BYTES, memoryview(data)
    while position + _EMPTY_CHUNK_BYTES <= len(data):
        type_start = position + _WORD
        body_start = type_start + _WORD
        body_end = body_start + int.from_bytes(data[position:type_start], "big")
        position = body_end + _WORD
        if zlib.crc32(view[type_start:body_end]).to_bytes(_WORD, "big") != data[body_end:position]:
            return False
        if data[type_start:body_start] == b"IEND":
            return True
    return False
