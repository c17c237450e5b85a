import os
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright import tasks
from shardwright.codec.core import crc32c_by_table
from shardwright.foreign.shards import IndexTask, index_shard
from shardwright.format.manifest import Manifest
from shardwright.validation.scan import Place, ScanTask, scan_shard
from support import convert, flip_bit, image_bytes, noise, numbered


@pytest.fixture
def damaged():
    records = [
        {"label": i % 2, "x": np.float32([i, np.nan]), "name": str(i), "photo": image_bytes(noise(4, 4 + i, 3))}
        for i in range(4)
    ]
    convert(sw.Records(records, images=["photo"]))
    manifest = Manifest.load(os.path.abspath("out"))
    flip_bit(f"out/{manifest.shards[0].path}", 20)
    return manifest


def test_the_result_of_a_scan_comes_back_from_a_cluster_unchanged(damaged):
    result = scan_shard(ScanTask(os.path.abspath("out"), damaged.shards[0], damaged.schema, place=Place(0, 4)))
    assert [problem.code for problem in result.problems] == ["corrupt_record", "not_finite"]
    assert (result.observations["label"].classes, result.statistics["photo"]["records"]) == ({0, 1}, 3)
    assert tasks.loads(tasks.dumps(result)) == result


def test_the_result_of_indexing_comes_back_from_a_cluster_unchanged(damaged):
    result = index_shard(IndexTask(os.path.abspath(f"out/{damaged.shards[0].path}"), os.path.abspath("index"), "train"))
    returned = tasks.loads(tasks.dumps(result))
    assert returned == result
    seen = returned.observed
    assert seen.lists["photo"].feature(seen.examples).describe() == "uint8[4, ?, 3] image"


@pytest.mark.parametrize("read_bytes", [50, 1 << 20])
def test_the_checksum_is_the_whole_file_s_wherever_that_is_damaged(monkeypatch, read_bytes):
    numbered(4)
    monkeypatch.setattr("shardwright.codec.framing.READ_BYTES", read_bytes)
    manifest = Manifest.load(os.path.abspath("out"))
    task = ScanTask(os.path.abspath("out"), manifest.shards[0], manifest.schema)
    path = Path("out", task.shard.path)
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 5)]
    for data in (whole, whole + b"more", whole[:-3], b"", *flipped):
        path.write_bytes(data)
        result = scan_shard(task)
        assert result.checksum == {"crc32c": f"{crc32c_by_table(data):08x}"}
        assert bool(result.problems) == (data != whole)
