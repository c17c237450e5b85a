"""Names for files and records that are taken for TFRecords of Examples, and are something else."""

import re

from shardwright.format.wire.tensor_proto import starts_as_tensor
from shardwright.images.header import looks_like_image

_FILES = {
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "an ArrayRecord or another Riegeli file",
    b"PAR1": "a Parquet file, which `shardwright convert table` reads",
    b"\x89HDF\r\n\x1a\n": "an HDF5 file, which `shardwright convert hdf5` reads",
    b"PK\x03\x04": "a zip archive",
}
# An Event starts with its time, a double, and goes on with a step, a version, a graph or a summary.
_EVENT = re.compile(rb"\x09.{8}[\x10\x1a\x22\x2a]", re.DOTALL)
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_HEAD_BYTES = 4096


def file_kind(head: bytes) -> str | None:
    return next((kind for start, kind in _FILES.items() if head.startswith(start)), None)


def record_kind(payload: memoryview) -> str | None:
    """What a record that is no Example looks like."""
    head = bytes(payload[:_HEAD_BYTES])
    if _EVENT.match(head):
        return "a TensorBoard event"
    if starts_as_tensor(head):
        return "a tensor from tf.io.serialize_tensor, with no Example around it"
    if looks_like_image(head):
        return "an image file, with no Example around it"
    if not _CONTROLS.search(head) and "\ufffd" not in head.decode(errors="replace")[:-1]:
        return "text"
    return None
