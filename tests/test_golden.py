"""A dataset of each format version, as it was written, opens whole for ever. Never write these again."""

import shutil
from pathlib import Path

import numpy as np

import shardwright as sw
from helpers import assert_same, batches, from_dicts

GOLDEN = Path(__file__).with_name("golden")


def version_1_record(i):
    ramp = np.arange(24).reshape(2, 4, 3) + i
    return {
        "id": np.int64(i - 2),
        "flag": np.bool_(i % 2),
        "score": np.float32(i / 3),
        "wide/value": np.float64(i / 3),
        "wide/count": np.uint64(2**64 - 1 - i),
        "label": np.int64(i % 2),
        "when": np.datetime64("2024-01-01T00:00:00") + i,
        "name": f"né{i}",
        "blob": bytes(i),
        "gap": np.int8(i) if i % 2 else None,
        "tokens": np.arange(i, dtype=np.int32) if i != 1 else None,
        "grid": np.ones((i, 3 - i % 3), np.float16),
        "image": ramp.astype(np.uint8),
        "mask": ramp[..., :1].astype(np.uint16) * 999,
    }


def test_version_1_reads_validates_and_takes_more_records():
    shutil.copytree(GOLDEN / "v1", "out")
    assert sw.open("out").splits == {"train": 4, "test": 2}
    assert sw.open("out").schema["label"].classes == ("even", "odd")
    assert sw.validate("out").ok
    from_dicts([version_1_record(6)], split="test", append=True)
    for index, record in enumerate([*sw.open("out", "train"), *sw.open("out", "test")]):
        assert list(record) == list(version_1_record(index))
        for name, value in version_1_record(index).items():
            assert_same(record[name], value)
    (batch,) = batches(sw.Reader("out", "train", batch_size=4, training=False).dataset())
    assert batch["tokens__present"].tolist() == [True, False, True, True]
    assert_same(batch["mask"][3], version_1_record(3)["mask"])
