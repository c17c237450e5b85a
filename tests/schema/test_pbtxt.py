"""TFX's schema.pbtxt, wherever a schema file is taken."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from hypothesis import given
from tensorflow_metadata.proto.v0 import schema_pb2

import shardwright as sw
from support import cli, column, noise, put
from support.foreign import described, example, mutated, shard

SCHEMA = """# Edited by hand.
feature { name: "fare" type: FLOAT float_domain { min: 0.1 max: 9 disallow_nan: true } presence { min_fraction: 0.7 } }
feature { name: "pay" type: BYTES domain: "pay" shape { dim { size: 1 } } presence { min_fraction: 1 min_count: 1 } }
feature { name: "stops" type: INT value_count { min: 1 max: 2 } drift_comparator { infinity_norm { threshold: 1 } } }
feature { name: "grid" type: INT shape { dim { size: 2 } dim { size: 2 } } presence { min_fraction: 1 min_count: 3 } }
feature { name: "seldom" type: INT }
feature { name: "old" type: INT deprecated: true presence { min_fraction: 1 } }
string_domain { name: "pay" value: "cash" value: "card" }
dataset_constraints { min_examples_count: 5 }
"""
UNCHECKED = {
    "dataset_constraints",
    "float_domain.disallow_nan of fare",
    "drift_comparator of stops",
    "presence.min_count of grid",
    "all, as it is not in use, of old",
}


def trips(path, **changes):
    records = [
        {"fare": [0.1 + i], "pay": [(b"cash", b"card")[i % 2]], "stops": [i] * (i % 2 + 1), "grid": [i] * 4}
        for i in range(3)
    ]
    records[2] |= changes
    return shard(path, map(example, records))


def errors(report):
    return {(problem.code, problem.feature) for problem in report.problems if problem.severity == "error"}


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"fare": [9.5]}, "range"),
        ({"fare": []}, "max_missing"),
        ({"pay": [b"gold"]}, "not_allowed"),
        ({"pay": []}, "missing"),
        ({"pay": [b"cash", b"cash"]}, "value_count"),
        ({"stops": [1, 2, 3]}, "value_count"),
        ({"grid": [1]}, "shape"),
        ({"seldom": [0.5]}, "schema"),
    ],
)
def test_each_constraint_that_carries_over_is_enforced(change, code):
    assert errors(sw.validate(trips("a", **change), schema=put("schema", SCHEMA))) == {(code, *change)}
    with pytest.raises(sw.DataError, match=next(iter(change))):
        sw.adopt("a", "out", schema="schema", quiet=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_other_constraint_is_listed(encoding):
    report = sw.validate(trips("a"), schema=put("schema", SCHEMA.replace("\n", "\r\n").encode(encoding)))
    assert {(problem.code, problem.message) for problem in report.problems} == {
        ("unchecked", f"not checked: {line}") for line in UNCHECKED
    }
    stderr = cli("adopt", "a", "-o", "out", "--schema", "schema").stderr
    assert all(line in stderr for line in UNCHECKED)
    assert sw.open("out")[1]["grid"].tolist() == [[1, 1], [1, 1]]
    assert sw.adopt(trips("b", stops=[]), "out", split="val")[2]["stops"] is None


def test_an_empty_list_is_present_as_it_is_to_tfx():
    lists = [tf.train.Feature(int64_list={"value": values}) for values in ([1], [])]
    path = shard("a", [tf.train.Example(features={"feature": {"x": own}}).SerializeToString() for own in lists])
    text = 'feature { name: "x" type: INT presence { min_fraction: 1 } %s }'
    assert column(sw.adopt(path, "out", schema=put("schema", text % "")), "x") == [[1], []]
    assert errors(sw.validate(path, schema=put("schema", text % "value_count { min: 1 }"))) == {("value_count", "x")}


def test_a_conversion_takes_its_types_and_expectations():
    put("schema", "".join(SCHEMA.splitlines(keepends=True)[index] for index in (1, 2, 7)))
    cli("convert", "table", put("a.csv", "fare,pay\n1,cash\n2,card\n"), "-o", "out", "--schema", "schema")
    assert (sw.open("out").schema["fare"].dtype, column(sw.open("out"), "pay")) == ("float32", ["cash", "card"])
    put("b.csv", "fare,pay\n1,gold\n")
    assert "'gold'" in cli("convert", "table", "b.csv", "-o", "out", "--append", "--schema", "schema", status=1).stderr


def test_float_rounds_as_declared_and_is_replayed_so():
    put("schema", 'feature { name: "x" type: FLOAT }')
    said = cli("convert", "table", put("a.csv", "x\n0.29818181818181805\n1\n"), "-o", "out", "--schema", "schema")
    assert "rounded to float32" in said.output
    assert sw.open("out")[0]["x"] == np.float32(0.29818181818181805)
    assert sw.validate("out", against_source=True).ok


def test_a_printed_schema_describes_the_records_as_stored_and_holds_for_its_dataset():
    records = [
        {"photo": noise(4, 4, 3), "label": i, "exact": np.ones((i + 1, 2 - i)), "ids": [i] * i, "ok": bool(i)}
        | {"x": np.float32([i, 1]), "gap": "a" if i else None}
        for i in range(2)
    ]
    kinds = {
        "photo": sw.Feature("uint8", (4, 4, 3), kind="image"),
        "label": sw.Feature("int64", classes=["a", "b"]),
        "x": sw.Feature("float32", (2,), min=0, finite=True),
        "gap": sw.Feature("text", allowed=["a"], max_missing=0.5),
    }
    sw.convert(sw.Records(records), "out", schema=sw.Schema(kinds, partial=True))
    result = cli("inspect", "out", "--print-schema", "--pbtxt")
    assert "the class names of label" in result.stderr
    assert "the dtype and shape inside the bytes of photo, exact" in result.stderr
    entries = {entry.name: entry for entry in text_format.Parse(result.stdout, schema_pb2.Schema()).feature}
    stored = tf.train.Example.FromString(list(tf.data.TFRecordDataset("out/train-g1-00000.tfrecord"))[1].numpy())
    types = {"bytes_list": schema_pb2.BYTES, "int64_list": schema_pb2.INT, "float_list": schema_pb2.FLOAT}
    assert {name: entry.type for name, entry in entries.items()} == {
        name: types[feature.WhichOneof("kind")] for name, feature in stored.features.feature.items()
    }
    assert (entries["label"].int_domain.max, entries["gap"].presence.min_fraction) == (1, 0.5)
    loaded = sw.Schema.load(put("schema.pbtxt", result.stdout))
    assert (loaded["x"].shape, loaded["x"].min, loaded["x"].finite, loaded["gap"].allowed) == ((2,), 0, True, ("a",))
    assert {problem.code for problem in sw.validate("out", schema="schema.pbtxt").problems} <= {"constant"}
    assert sw.diff("schema.pbtxt", "out").compatible


def test_feature_lists_go_out_and_come_back():
    path = shard("a", [example({"x": [i]}, {"x": [[0.5, 1.0]] * i, "y": [[1] * i, [2]]}) for i in range(3)])
    put("schema", cli("inspect", path, "--print-schema", "--pbtxt").stdout)
    assert sw.validate(path, schema="schema").problems == ()
    assert described(sw.adopt(path, "out", schema="schema").schema) == described(sw.adopt(path, "plain").schema)


def test_the_taxi_schema_finds_what_protobuf_finds_in_the_taxi_shards(shared):
    path, folder = shared / "schemas/taxi.pbtxt", shared / "tfrecord/tfx/taxi_eval"
    domains = {
        own.name: set(own.value) for own in text_format.Parse(path.read_text(), schema_pb2.Schema()).string_domain
    }
    expected = Counter()
    for payload in (
        tf.data.TFRecordDataset(list(map(str, folder.iterdir())), "GZIP").batch(10_000).get_single_element().numpy()
    ):
        for name, feature in tf.train.Example.FromString(payload).features.feature.items():
            expected["missing", name] += not feature.WhichOneof("kind")
            expected["not_allowed", name] += any(
                value.decode() not in domains[name] for value in feature.bytes_list.value
            )
    problems = sw.validate(folder, schema=path).problems
    assert {(own.code, own.feature): own.count for own in problems if own.severity == "error"} == +expected
    assert "unchecked" not in {problem.code for problem in problems}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('feature {\n  nme: "a"\n}', 'line 2 .*no field named "nme"'),
        ('feature { name: "a" type: BYTES domain: "b" }', "feature 'a': the schema has no domain 'b'"),
        ('feature { name: "a" type: INT } ' * 2, "'a' stands twice"),
        ("item { id: 1 }", 'no field named "item"'),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(sw.UsageError, match=f"schema.pbtxt: .*{cause}"):
        sw.Schema.load(put("schema.pbtxt", text))


@given(mutated(SCHEMA.encode(), [b"-", b"nan", b"9" * 30, b"struct_domain { feature {" * 600, b"\\377"]))
def test_a_mutated_file_is_a_schema_or_a_clear_error(text):
    with suppress(sw.UsageError):
        assert len(sw.Schema.load(put("schema", text), quiet=True)) <= 6
