"""A dataset of each format version, as it was written, opens whole for ever. Never write these again."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import assert_same, batches, from_dicts, history, manifest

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


def version_2_record(i):
    ramp = np.arange(24) + i
    return {
        "image": ramp.reshape(2, 4, 3).astype(np.uint8),
        "planes": ramp.reshape(3, 2, 4).astype(np.float32),
        "plain_mask": (ramp[:8].reshape(2, 4) % 3).astype(np.uint8),
        "scan": ramp.reshape(2, 3, 4).astype(np.int16),
        "organs": (ramp.reshape(2, 3, 4, 1) % 2).astype(np.uint8),
        "sound": ramp[: 2 + i].astype(np.float32) / 3,
        "events": (ramp[: 2 + i] % 2).astype(np.int8),
        "objects/box": np.float32([[0, 0, 4, 2], [0.5, 1, 2, 1.25], [3, 0, 4, 1]])[: i % 4],
        "objects/label": np.int64([1, 0, 1])[: i % 4],
        "objects/keypoints": np.float32([[[1, 1, 2], [0, 0, 0]]] * 3)[: i % 4],
        "face": np.float32([0, 0, 1 + i / 4, 2]),
    }


VERSION_2_FEATURES = {
    "image": sw.Feature("uint8", (2, 4, 3), kind="image"),
    "planes": sw.Feature("float32", (3, 2, 4), kind="image", channels_first=True),
    "plain_mask": sw.Feature("uint8", (2, 4), kind="mask"),
    "scan": sw.Feature("int16", (2, 3, 4), kind="volume"),
    "organs": sw.Feature("uint8", (2, 3, 4, 1), kind="volume_mask"),
    "sound": sw.Feature("float32", (None,), kind="signal"),
    "events": sw.Feature("int8", (None,), kind="signal_mask"),
    "objects/box": sw.Feature("float32", (None, 4), kind="boxes"),
    "objects/label": sw.Feature("int64", (None,), classes=["cat", "dog"]),
    "objects/keypoints": sw.Feature("float32", (None, 2, 3), kind="points"),
    "face": sw.Feature("float32", (4,), kind="boxes"),
}


def version_3_record(i):
    call = {
        "role": "assistant",
        "tool_calls": [{"name": "wetter", "arguments": {"ort": "Köln", "tage": i, "ab": None}}],
    }
    return {
        "chat": [{"role": "user", "content": f'"Frage"\n{i}'}, call][: i % 3],
        "any": [{"a": {}}, None, "text", 2**70, [1, 1.0, True]][i],
        "patient": f"p{i // 2}",
        "weather": np.float32([270 + i, 280]),
        "eyes": np.float32([[1, i], [3, i]]),
    }


VERSION_3_FEATURES = {
    "chat": sw.Feature(kind="json"),
    "any": sw.Feature(kind="json", optional=True),
    "patient": sw.Feature("text", groups=True),
    "weather": sw.Feature("float32", (2,), columns=["low", "high"], axes=["bound"], units="K"),
    "eyes": sw.Feature("float32", (2, 2), kind="points", swap=[[0, 1]]),
}


def version_4_record(i):
    return {"id": i, "tokens": np.arange(i + 1, dtype=np.int32)}


def test_version_4_keeps_its_versions_and_takes_more_records():
    shutil.copytree(GOLDEN / "v4", "out")
    assert manifest()["format_version"] == 4
    assert not sw.validate("out").problems
    from_dicts([version_4_record(7)], split="train", append=True)
    assert history() == {
        1: {"train": [0, 1]},
        2: {"train": [0, 1, 2, 3]},
        4: {"train": [0, 1, 2, 3], "val": [4, 6]},
        5: {"train": [0, 1, 2, 3, 7], "val": [4, 6]},
    }
    assert [sw.open("out", version=number).schema["tokens"].max_shape for number in (1, 2)] == [(2,), (4,)]
    with pytest.raises(sw.DataError, match="version 4 deleted records"):
        sw.open("out", version=3)


@pytest.mark.parametrize(
    ("name", "record"), [("v1", version_1_record), ("v2", version_2_record), ("v3", version_3_record)]
)
def test_an_earlier_format_is_one_version_which_an_append_keeps(name, record):
    shutil.copytree(GOLDEN / name, "out")
    before = sw.open("out", "train")
    from_dicts([record(4)], split="train", append=True)
    assert [entry["number"] for entry in manifest()["log"]] == [before.version, before.version + 1]
    kept = sw.open("out", "train", version=before.version)
    assert (kept.splits, kept.schema, kept.statistics) == (before.splits, before.schema, before.statistics)
    assert repr(list(kept)) == repr(list(before))


def test_version_3_reads_validates_and_takes_more_records():
    shutil.copytree(GOLDEN / "v3", "out")
    assert manifest()["format_version"] == 3
    assert sw.validate("out").ok
    from_dicts([version_3_record(4)], append=True)
    data = sw.open("out")
    for name, feature in VERSION_3_FEATURES.items():
        assert replace(data.schema[name], max_shape=None) == feature
        assert [repr(record[name]) for record in data] == [repr(version_3_record(i)[name]) for i in range(5)]
    (batch,) = batches(sw.Reader("out", batch_size=5, training=False).dataset())
    assert batch["chat"][1] == rb'[{"role":"user","content":"\"Frage\"\n1"}]'
    assert batch["any"][4] == b"[1,1.0,true]"
    (batch,) = sw.Reader("out", batch_size=5, training=False).numpy()
    assert batch["any"][4] in ("[1,1.0,true]", b"[1,1.0,true]")


def test_version_2_reads_validates_and_takes_more_records():
    shutil.copytree(GOLDEN / "v2", "out")
    assert manifest()["format_version"] == 2
    assert sw.validate("out").ok
    from_dicts([version_2_record(4)], append=True)
    data = sw.open("out")
    assert len(data) == 5
    for name, feature in VERSION_2_FEATURES.items():
        assert data.schema[name].describe() == feature.describe()
        for index, record in enumerate(data):
            assert_same(record[name], version_2_record(index)[name])
    (batch,) = batches(sw.Reader("out", batch_size=5, training=False).dataset())
    assert_same(batch["objects/box"][3], version_2_record(3)["objects/box"])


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
