"""Ways to change a file. Blind ones mostly meet a parser or a checksum, so the others keep the file's outer form."""

import copy
import gzip
import io
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np
from crc32c import crc32c

from fuzz import protos

DEPTH = 1500
_INTEGERS = [0, 1, 2, 3, -1, -2, 127, 128, 255, 256, 65535, 10**6, 2**31 - 1, 2**31, 2**32, 2**40, 2**63 - 1, 2**63]
# None of these is a URL or leads out of the case's folder.
_TEXTS = ["", " ", "a", "0", "é", "\0", "\n", "a/b", "a.b", "*", "{x}", "%s", "x" * 300, "\ud800", "float32", "text"]
_VALUES = [
    *_INTEGERS, *_TEXTS, None, True, False, 0.5, -1.5, 1e308, float("nan"), float("inf"), 10**400,
    [], {}, [[]], [None], [1, "a"], [-1], [2**40, 2**40], [0, 0, 0], {"a": 1}, [{}], "nested lists", "nested objects",
]  # fmt: skip
_WORDS = [
    *(str(number).encode() for number in _INTEGERS), *(bytes([sign]) for sign in b"\0\t\n\r \"',;:#&*-.<>[\\]{}\xff"),
    b"", b"nan", b"-inf", b"1e999", b"1e-999", b"9" * 30, b"9" * 5000, b"0x10", b"1_0", b"null", b"true", b"\\ud800",
    b"\xef\xbb\xbf", b"\xff\xfe", "²".encode(), "٣".encode(), b"9999-12-31", b"0000-00-00", b"2020-01-01T25:00+99:00",
    b"&a;", b"*a", b"[" * DEPTH, b"a{" * DEPTH, b"(" * DEPTH, b"x" * 70_000,
]  # fmt: skip
_ARRAYS = [
    0, -1, 2**62, 0.5, np.nan, True, 1j, "", "a", "struct", "cell", "char", "csr_matrix", "categorical",
    np.bytes_(b"\xff"), np.void(b"ab"), h5py.Empty("f4"), np.zeros(0), np.zeros((0, 3), int), np.zeros((6, 0)), [1],
    [-1, 2], [2**40, 2**40], ["a", "b"], np.arange(6), np.arange(7)[::-1], np.full(6, 99), np.full(6, np.nan),
    np.ones((6, 2, 2), "u2"), np.zeros(6, [("a", "i1")]), np.array([b"\xff"] * 6),
]  # fmt: skip
Mutation = Callable[[bytes, Random], bytes]


def mutate(path: Path, rng: Random) -> bool:
    """Change a file in place. Gives whether that was blind, so that any checksum in it is now wrong."""
    data = path.read_bytes()
    if rng.random() < 0.01:
        path.unlink()
        return True
    is_blind = rng.random() < 0.4
    if not is_blind and h5py.is_hdf5(path):
        _hdf5(path, rng)
    elif not is_blind and ".tfrecord" in path.name:
        _shard(path, rng)
    else:
        path.write_bytes(_bytes(data, rng) if is_blind else _by_form(path.name, data, rng))
        return is_blind or path.suffix == ".idx"
    return False


def _by_form(name: str, data: bytes, rng: Random) -> bytes:
    if name.endswith(".gz"):
        return gzip.compress(_by_form(name.removesuffix(".gz"), gzip.decompress(data), rng), mtime=0)
    if data.startswith(b"PK"):
        return _zip(data, rng)
    return rng.choice(_BY_SUFFIX.get(Path(name).suffix, [_bytes]))(data, rng)


def _bytes(data: bytes, rng: Random) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        used = np.flatnonzero(np.frombuffer(bytes(changed), np.uint8))  # Some formats are mostly padding.
        at = max(0, int(rng.choice(used)) + rng.randint(-2, 2)) if len(used) else 0
        size, way = rng.choice([1, 2, 4, 8]), rng.random()
        if way < 0.3:
            changed[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in changed[at : at + 1]]
        elif way < 0.5:
            changed[at : at + size] = rng.randbytes(size)
        elif way < 0.75:
            changed[at : at + size] = (rng.choice(_INTEGERS) % 256**size).to_bytes(size, rng.choice(["little", "big"]))
        elif way < 0.83:
            other = rng.randrange(len(data) + 1)
            changed[at : at + size * 4] = data[other : other + size * 4]
        elif way < 0.9:
            changed[at : at + size * 8] = bytes(size * 8)
        elif way < 0.95:
            changed[at : at + rng.choice([0, size])] = rng.randbytes(rng.choice([0, 1]))
        else:
            del changed[rng.choice([at, at, 0]) :]
    return bytes(changed)


def _items(items: list[Any], rng: Random) -> list[Any]:
    """With one of them left out, doubled or moved."""
    if items:
        item = items.pop(rng.randrange(len(items)))
        for _ in range(rng.randrange(3)):
            items.insert(rng.randint(0, len(items)), item)
    return items


def _text(data: bytes, rng: Random) -> bytes:
    if rng.random() < 0.15:
        return b"".join(_items(data.splitlines(keepends=True), rng))
    words = re.findall(rb"(?s)[\w.]+|.", data) or [b""]
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, new = rng.randrange(len(words)), rng.choice(rng.choice([_WORDS, _WORDS, words]))
        words[at] = rng.choice([new, new, words[at] + new])
    return b"".join(words)


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each container with each of its keys."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])


def _json(data: bytes, rng: Random) -> bytes:
    root = [json.loads(data)]
    places = list(_places(root))
    (parent, key), (other, other_key), way = rng.choice(places), rng.choice(places), rng.random()
    if way < 0.15 and parent is not root:
        del parent[key]
    elif way < 0.25 and isinstance(parent, dict):
        parent[rng.choice(_TEXTS)] = parent.pop(key)
    elif way < 0.45:
        parent[key] = copy.deepcopy(other[other_key])
    elif way < 0.6 and isinstance(parent[key], int):
        parent[key] += rng.choice([-1, 1])
    else:
        parent[key] = rng.choice(_VALUES)
    depth = rng.choice([40, 400, 900, DEPTH])
    text = json.dumps(root[0]).replace('"nested lists"', "[" * depth + "]" * depth)
    return text.replace('"nested objects"', '{"a":' * depth + "1" + "}" * depth).encode()


def _json_lines(data: bytes, rng: Random) -> bytes:
    lines = data.splitlines()
    at = rng.randrange(len(lines))
    lines[at] = _json(lines[at], rng)
    return b"\n".join(lines) + b"\n"


def _xml(data: bytes, rng: Random) -> bytes:
    root = ElementTree.fromstring(data)
    element, way = rng.choice(list(root.iter())), rng.random()
    if way < 0.3:
        element[:] = _items(list(element), rng)
    elif way < 0.5 and element.attrib:
        element.set(rng.choice(list(element.attrib)), "changed")
    else:
        element.text = "changed"
    return ElementTree.tostring(root).replace(b"changed", rng.choice([*_WORDS, b"<a>" * DEPTH + b"</a>" * DEPTH]))


def _npy(data: bytes, rng: Random) -> bytes:
    end = data.index(b"\n") + 1
    header = _text(data[10:end].rstrip(), rng)[:60_000] + b"\n"
    return data[:8] + struct.pack("<H", len(header)) + header + data[end:]


def _png(data: bytes, rng: Random) -> bytes:
    chunks, position = [], 8
    while position < len(data):
        end = position + 8 + int.from_bytes(data[position : position + 4], "big")
        chunks.append(data[position + 4 : end])
        position = end + 4
    at = rng.randrange(len(chunks))
    chunks[at] = chunks[at][:4] + _bytes(chunks[at][4:], rng)
    if rng.random() < 0.2:
        chunks = _items(chunks, rng)
    return data[:8] + b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)


def _zip(data: bytes, rng: Random) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        chosen = rng.choices(old.infolist(), [member.file_size**0.5 for member in old.infolist()])[0]
        for member in old.infolist():
            content = old.read(member)
            new.writestr(member, _by_form(member.filename, content, rng) if member is chosen else content)
    return file.getvalue()


def _hdf5(path: Path, rng: Random) -> None:
    """Another value, or none, for an attribute or a dataset."""
    with h5py.File(path, "r+") as file:
        names: list[str] = []
        file.visit(names.append)
        places = [(file, name) for name in names]
        places += [(file[name].attrs, key) for name in ["/", *names] for key in file[name].attrs]
        parent, key = rng.choice(places)
        attributes = dict(file[key].attrs) if parent is file else {}
        del parent[key]
        if rng.random() < 0.85:
            parent[key] = rng.choice(_ARRAYS)
            if attributes:
                file[key].attrs.update({k: v for k, v in attributes.items() if not k.endswith("_LIST")})


def _proto(data: bytes, rng: Random) -> bytes:
    """A change at any depth, with the lengths around it put right."""
    try:
        fields = protos.fields_of(data)
    except ValueError:
        fields = []
    way = rng.random()
    if not fields or way < 0.08:
        return _bytes(data, rng)
    if way < 0.2:
        return protos.message(*_items(fields, rng))
    at = rng.randrange(len(fields))
    number, wire_type, body = fields[at]
    if way < 0.28:
        fields[at] = rng.randint(1, 5), wire_type, body
    elif wire_type == protos.VARINT or way < 0.33:
        fields[at] = number, rng.choice([wire_type, protos.VARINT]), protos.varint(rng.choice(_INTEGERS))
    else:
        fields[at] = number, wire_type, _proto(body, rng)
    return protos.message(*fields)


def _shard(path: Path, rng: Random) -> None:
    """One record changed. Its frame, and any index and manifest beside it, are put right."""
    is_packed, data = path.suffix == ".gz", path.read_bytes()
    payloads = protos.payloads_of(gzip.decompress(data) if is_packed else data)
    at = rng.randrange(len(payloads))
    payloads[at] = _proto(payloads[at], rng)
    frames = [protos.framed(payload) for payload in payloads]
    data = gzip.compress(b"".join(frames), mtime=0) if is_packed else b"".join(frames)
    path.write_bytes(data)
    manifest = path.with_name("manifest.json")
    if manifest.exists():
        document = json.loads(manifest.read_text())
        (entry,) = (shard for shard in document["shards"] if shard["path"] == path.name)
        entry.update(bytes=len(data), checksum={"crc32c": f"{crc32c(data):08x}"})
        np.array([0, *accumulate(map(len, frames))], "<u8").tofile(path.parent / entry["index"])
        manifest.write_text(json.dumps(document))


_BY_SUFFIX: dict[str, list[Mutation]] = {
    **{suffix: [_text] for suffix in (".csv", ".tsv", ".txt", ".yaml", ".pbtxt", ".ppm", ".pgm")},
    ".json": [_json, _json, _json, _text],
    ".jsonl": [_json_lines, _text],
    ".xml": [_xml, _text],
    ".npy": [_npy],
    ".png": [_png],
}
