"""Wrong values in a manifest give a message that names them."""

import json

import pytest

import shardwright as sw
from support import cli, convert, from_dicts, manifest, noise, numbered, put, tree

WRONG = {
    "m2": [-1.0, "1", float("nan"), 10**400],
    "mean": ["a", [], float("inf")],
    "values": [0, -1, 1.5, None],
    "min": [None, {}],
    "records": ["3", -1, True],
    "missing": [4],
    "sampled": [0],
    "weight": [-1, "x"],
    "classes": [[], {"a": 1}, {"1": "x"}, {"1": 0}],
    "channels": [{}, [1], [{"m2": 1.0}]],
    "max_shape": [[1], [1, 1, 1], "x", [-1, 2, 3]],
}


def test_wrong_statistics():
    from_dicts([{"x": noise(4 + number, 4, 3)} for number in range(3)])
    sound = manifest()
    summary = sound["statistics"]["train"]["x"]
    changed = [summary | {key: value} for key, values in WRONG.items() for value in values]
    lacking = [{key: summary[key] for key in summary if key != absent} for absent in ("records", "m2", "min_shape")]
    for statistics in [[], {"train": 1}, *({"train": {"x": each}} for each in [*changed, *lacking, None])]:
        put("out/manifest.json", json.dumps(sound | {"statistics": statistics}))
        with pytest.raises(sw.DataError, match=r"manifest\.json is damaged: the statistics"):
            sw.open("out")
    put("out/manifest.json", json.dumps(sound | {"statistics": {"train": {"x": summary | {"m2": -1}}}}))
    assert "the statistics of 'x' in split 'train' have -1 for 'm2'" in cli("inspect", "out", status=1).output


@pytest.mark.parametrize("wrong", [{"checksum": {"crc32c": {}}}, {"path": "\0"}, {"index": "\ud800"}, {"path": ""}])
def test_a_wrong_shard(wrong):
    from_dicts([{"x": 1}])
    document = manifest()
    document["shards"][0] |= wrong
    put("out/manifest.json", json.dumps(document))
    assert "manifest.json is damaged" in cli("validate", "out", status=1).output


@pytest.mark.parametrize(
    ("part", "wrong"),
    [
        ("shards", {"split": "../mine/train"}),
        ("shards", {"split": "/mine"}),
        ("shards", {"split": ""}),
        ("shards", {"path": "../mine/train-g1-00000.tfrecord"}),
        ("shards", {"index": "/mine/train-g1-00000.idx"}),
        ("shards", {"index": "index/manifest.json"}),
        ("writes", {"rejects": "../mine/write-g1-00000.jsonl"}),
    ],
)
def test_a_name_that_leads_out_of_the_folder_is_refused_as_the_manifest_is_loaded(part, wrong):
    for out in ("out", "mine"):
        numbered(3, out)
    document = manifest()
    document[part][0] |= wrong
    put("out/manifest.json", json.dumps(document))
    before = tree(".")
    for command in (["delete", "out", "--where", "id=1"], ["export", "parquet", "out", "-o", "p"], ["inspect", "out"]):
        assert "manifest.json is damaged" in cli(*command, status=1).stderr
    assert tree(".") == before


def test_a_split_s_name_fits_in_the_name_of_every_file_or_is_refused_at_once():
    longest = "\U00020000" * 50
    numbered(1, split=longest, compression="gzip")
    cli("export", "parquet", "out", "-o", "table")
    with pytest.raises(sw.UsageError, match=r"may take 200 bytes in UTF-8, and .* takes 204"):
        numbered(1, "other", split=longest + longest[0])


def test_a_wrong_record_of_a_write():
    convert(sw.Table(put("a.csv", "x\n1\n2\n")), splits="train=0.5,val=0.5")
    sound = manifest()
    (write,) = sound["writes"]
    sources = [{"kind": []}, {"label": [1]}, {"kind": "steps"}, {"kind": "steps", "source": {}, "steps": [{}]}]
    options = [{"splits": "a"}, {"splits": {"train": None}}, {"splits": {"train": 2, "val": -1}}, {"seed": "\ud800"}]
    for key, change in [*(("source", each) for each in sources), *(("options", each) for each in options)]:
        put("out/manifest.json", json.dumps(sound | {"writes": [write | {key: write[key] | change}]}))
        assert [problem.code for problem in sw.validate("out", against_source=True).problems] == ["source"]
