import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.validation import duplicates
from support import (
    cli,
    convert,
    flip_bit,
    from_dicts,
    image_bytes,
    manifest,
    noise,
    numbered,
    put,
    save_image,
    write_h5,
)

FIRST, SECOND = "train-g1-00000.tfrecord", "train-g1-00001.tfrecord"
RECORD = 31  # The bytes of a framed {"id": n}.


def found(path="out", **options):
    return [(problem.code, problem.feature, problem.count) for problem in sw.validate(path, **options).problems]


def swap():
    for old, new in ((FIRST, "spare"), (SECOND, FIRST), ("spare", SECOND)):
        os.rename(f"out/{old}", f"out/{new}")


DAMAGE = {
    "missing": (lambda: os.remove(f"out/{SECOND}"), "missing_shard", (SECOND, None, None)),
    "extra": (
        lambda: shutil.copy(f"out/{FIRST}", "out/train-g1-00009.tfrecord"),
        "extra_shard",
        ("train-g1-00009.tfrecord", None, None),
    ),
    "cut inside a record": (
        lambda: os.truncate(f"out/{SECOND}", 3 * RECORD + 5),
        "truncated_shard",
        (SECOND, 3, 3 * RECORD),
    ),
    "cut between records": (
        lambda: os.truncate(f"out/{SECOND}", 3 * RECORD),
        "truncated_shard",
        (SECOND, 3, 3 * RECORD),
    ),
    "swapped": (swap, "swapped_shard", (FIRST, None, None)),
    "flipped payload": (lambda: flip_bit(f"out/{SECOND}", 4 * RECORD + 20), "corrupt_record", (SECOND, 4, 4 * RECORD)),
    "flipped length": (lambda: flip_bit(f"out/{SECOND}", 4 * RECORD + 3), "corrupt_shard", (SECOND, 4, 4 * RECORD)),
    "wrong index": (lambda: flip_bit("out/index/train-g1-00001.idx", 16), "wrong_index", (SECOND, 2, 2 * RECORD)),
    "missing index": (lambda: os.remove("out/index/train-g1-00001.idx"), "wrong_index", (SECOND, None, None)),
    "replaced": (
        lambda: (numbered(10, "b", start=50), shutil.copy(f"b/{FIRST}", f"out/{SECOND}")),
        "changed_shard",
        (SECOND, None, None),
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_by_shard_record_and_byte_and_the_rest_is_still_checked(kind):
    numbered(30, shards=3)
    assert str(sw.validate("out")) == "OK: 30 records in 3 shards; 0 errors, 0 warnings."
    damage, code, place = DAMAGE[kind]
    damage()
    report = json.loads(cli("validate", "out", "--json", status=1).stdout)
    (problem,) = report["problems"]
    first = problem["examples"][0]
    assert (problem["code"], (first["shard"], first["record"], first["offset"])) == (code, place)
    assert report["records"] >= 20
    assert list(report) == ["version", "ok", "path", "records", "shards", "problems"]
    assert list(problem) == ["code", "message", "severity", "feature", "split", "count", "unit", "examples"]


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_any_flipped_bit_of_a_shard_or_an_index_is_found(compression):
    from_dicts([{"x": [1, 2], "s": "a"}, {"x": [], "s": "b"}], compression=compression)
    (shard,) = manifest()["shards"]

    @settings(max_examples=25)
    @given(st.sampled_from([shard["path"], shard["index"]]), st.integers(0, 10**6))
    def check(name, offset):
        offset %= os.path.getsize(f"out/{name}")
        flip_bit(f"out/{name}", offset)
        report = sw.validate("out")
        flip_bit(f"out/{name}", offset)
        assert not report.ok

    check()


def test_a_damaged_or_absent_manifest_is_a_problem_and_a_wrong_path_is_a_usage_error():
    numbered(3)
    os.truncate("out/manifest.json", 100)
    assert found() == [("manifest", None, 1)]
    os.remove("out/manifest.json")
    assert "has no manifest.json" in cli("validate", "out", status=1).stdout
    assert "no dataset at nowhere" in cli("validate", "nowhere", status=2).stderr


def edit_schema(**changes):
    document = manifest()
    for name, change in changes.items():
        document["schema"]["features"].setdefault(name, {}).update(change)
    put("out/manifest.json", json.dumps(document))


def test_records_are_held_to_the_stored_schema():
    png = image_bytes(noise(4, 4, 3))
    records = [
        {"kind": i, "small": 200 + 30 * i, "raw": noise(3, seed=i), "y": i, "text": [b"ok", b"\xff", b"\xfe"][i]}
        for i in range(3)
    ]
    extra = [
        {"image": png, "gap": 1, "list": [1]},
        {"image": png[:-30], "list": [1, 2]},
        {"image": image_bytes(noise(5, 4, 3)), "list": []},
    ]
    from_dicts([a | b for a, b in zip(records, extra, strict=True)])
    edit_schema(
        kind={"dtype": "float32", "encoding": "float_list"},
        small={"dtype": "uint8"},
        raw={"shape": [4]},
        y={"classes": ["a", "b"]},
        text={"dtype": "text"},
        image={"dtype": "uint8", "shape": [4, 4, 3], "kind": "image", "encoding": "image"},
        gap={"optional": False},
        list={"max_shape": [1]},
    )
    assert [(p.code, p.feature, p.count) for p in sw.validate("out").errors] == [
        ("kind", "kind", 3),
        ("dtype", "small", 1),
        ("shape", "raw", 3),
        ("label", "y", 1),
        ("dtype", "text", 2),
        ("image", "image", 2),
        ("missing", "gap", 2),
        ("shape", "list", 1),
    ]


def test_an_edited_schema_binds_validate_and_convert_alike():
    x = np.linspace(0, 2, 20_000, dtype=np.float32)
    x[5] = np.inf
    source = sw.HDF5(write_h5("a.h5", x=x, city=np.array(["a", "b", "c", "a"] * 5000, "S1")))
    convert(source, shards=4)
    document = json.loads(cli("inspect", "out", "--print-schema").stdout)
    assert sw.validate("out", schema=put("same.json", json.dumps(document))).ok
    document["features"]["x"] |= {"max": 1, "finite": True}
    document["features"]["city"] |= {"allowed": ["a", "b"]}
    put("expected.json", json.dumps(document))
    assert found(schema="expected.json") == [
        ("not_allowed", "city", 5000),
        ("range", "x", 10_001),
        ("not_finite", "x", 1),
    ]
    assert len(cli("validate", "out", "--schema", "expected.json", status=1).stdout.splitlines()) == 11
    assert convert(source, "kept", schema="expected.json", skip_bad="100%").records == 7499
    assert sw.validate("kept", schema="expected.json").ok


def test_expected_features_dtypes_shapes_gaps_and_pixels():
    convert(
        sw.Records(
            [{"age": 1, "v": [1], "w": 1, "p": noise(4, 4, 1) | 128}, {"v": [1, 2], "w": 2, "p": noise(4, 4, 1) // 4}],
            images=["p"],
        )
    )
    expected = {
        "agee": sw.Feature("int64"),
        "age": sw.Feature("int64", max_missing=0.25),
        "v": sw.Feature("int64", (2,)),
        "w": sw.Feature("float32"),
        "p": sw.Feature("uint8", (4, 4, 1), kind="image", max=100),
    }
    report = sw.validate("out", schema=sw.Schema(expected))
    assert {(p.code, p.feature) for p in report.problems} == {
        ("schema", "agee"),
        ("schema", "w"),
        ("shape", "v"),
        ("range", "p"),
        ("max_missing", "age"),
    }
    assert "Did you mean 'age'" in str(report)


def test_warnings_do_not_fail_unless_strict(monkeypatch):
    monkeypatch.setattr(duplicates, "_HASHES_A_PASS", 3)
    schema = sw.Schema(
        {
            "x": sw.Feature("float32", (2,)),
            "one": sw.Feature("text"),
            "y": sw.Feature("int64", classes=["a", "b"]),
            "key": sw.Feature("text", provenance=True),
        }
    )
    for split, numbers in {"train": range(10), "val": [4, 8, 20]}.items():
        records = [
            {"x": [i, np.nan if i == 3 else 0], "one": "same", "y": i % 2, "key": f"{split}{i}"} for i in numbers
        ]
        from_dicts(records, split=split, schema=schema, shards=2)
    assert found() == [
        ("not_finite", "x", 1),
        ("constant", "one", 1),
        ("missing_class", "y", 1),
        ("duplicate", None, 2),
    ]
    assert f"equals {FIRST}, record 4" in cli("validate", "out").stdout
    cli("validate", "out", "--strict", status=1)


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True, "compression": "gzip"}, {"stratify": "id"}, {"split_by": "id"}]
)
def test_against_source_finds_a_changed_value_and_a_lost_record(options):
    x = np.arange(600.0)
    x[17] = 0.5
    options |= {"splits": {"a": 0.5, "b": 0.5}, "shards": 3, "cast": {"x": "int16"}, "skip_bad": 1}
    convert(sw.HDF5(write_h5("a.h5", id=np.arange(600), x=x)), **options)
    convert(sw.Table(put("more.csv", "id,x\n900,1\n")), split="a", split_by="none", append=True)
    assert found(against_source=True) == [("rejected", None, 1)]
    x[300] = -1
    write_h5("a.h5", id=np.arange(600), x=x)
    (problem,) = sw.validate("out", against_source=True).errors
    assert (problem.count, problem.examples[0].detail) == (1, "a.h5, record 300 has 'x' = -1, and 300 is stored")
    write_h5("a.h5", id=np.arange(601), x=np.arange(601.0))
    os.remove("more.csv")
    assert [problem.code for problem in sw.validate("out", against_source=True).errors] == ["source_count", "source"]


def test_against_source_for_images_and_for_python_records():
    for name in ("a/1.png", "b/2.bmp"):
        save_image(f"in/{name}", noise(4, 4, 3))
    convert(sw.ImageFolder("in", resize=2))
    assert sw.validate("out", against_source=True).ok
    save_image("in/b/2.bmp", noise(4, 4, 3, seed=1))
    assert "in/b/2.bmp differs in 'image'" in cli("validate", "out", "--against-source", status=1).stdout
    numbered(3, "dicts")
    assert found("dicts", against_source=True) == [("source", None, 1)]
    assert found("dicts", against_source=sw.Records([{"id": i} for i in (0, 1, 5)])) == [("source_value", None, 1)]


def test_fitness_for_a_tpu():
    records = [{"wide": i / 10, "fine": np.int16(i), "name": str(i), "photo": noise(4, 4 + i, 3)} for i in range(2)]
    convert(sw.Records(records, images=["photo"]))
    assert found(target="tpu") == [("tpu_dtype", "wide", 1), ("tpu_dtype", "name", 1), ("tpu_shape", "photo", 1)]


def test_bare_shards_with_a_stranger_among_the_records():
    with tf.io.TFRecordWriter("bare") as writer:
        for index in range(4):
            feature = {"x": tf.train.Feature(int64_list=tf.train.Int64List(value=[index]))}
            writer.write(
                b"plain text"
                if index == 2
                else tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()
            )
    assert found("bare") == [("not_example", None, 1)]
    put("cut", Path("bare").read_bytes()[:40])
    assert found("cut") == [("truncated_shard", None, 1)]


def test_another_runner_gives_the_same_report_and_leaves_nothing_behind():
    for split in ("train", "val"):
        numbered(3, split=split)
    here, before = cli("validate", "out").stdout, sorted(os.listdir("out"))
    assert "also in split train" in here
    assert cli("validate", "out", "--", "--runner=DirectRunner").stdout == here
    assert sorted(os.listdir("out")) == before
    assert cli("validate", "--", "out").stdout == here
    assert "Beam" in cli("validate", "out", "--", "--runner=Nonesuch", status=2).stderr
