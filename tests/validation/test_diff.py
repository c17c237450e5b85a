import json

import numpy as np
import pytest

import shardwright as sw
from support import cli, convert, put, write_h5

F = sw.Feature


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        (F("int32"), F("int64"), False),
        (F("float32", (3,)), F("float32", (None,)), False),
        (F("float32", (None,)), F("float32", (3,)), True),
        (F("int64", (None,)), F("int64", (3,)), False),  # A list became raw bytes.
        (F("text"), F("text", optional=True), False),
        (F("text", optional=True), F("text"), True),
        (F("int64", classes=["a", "b"]), F("int64", classes=["b", "a"]), False),
        (F("int64", classes=["a"]), F("int64", classes=["a", "b"]), False),
        (F("int64", classes=["a", "b"]), F("int64", classes=["a"]), True),
    ],
)
def test_whether_an_old_reader_can_read_a_retyped_feature(old, new, compatible):
    difference = sw.diff(sw.Schema({"x": old}), sw.Schema({"x": new}))
    assert ({change.kind for change in difference.changes}, difference.compatible) == ({"retyped"}, compatible)


def test_schema_files_with_added_and_removed_features():
    put("old.json", '{"features": {"a": {"dtype": "int8"}}}')
    put("new.json", '{"features": {"a": {"dtype": "int8"}, "b": {"dtype": "text"}}}')
    assert cli("diff", "old.json", "new.json").stdout == "added    b: text\nA reader of the old can read the new.\n"
    assert json.loads(cli("diff", "new.json", "old.json", "--json", status=1).stdout) == {
        "version": 1,
        "compatible": False,
        "changes": [{"kind": "removed", "feature": "b", "message": "text", "breaks": True}],
    }


def test_drift_is_reported_and_chance_is_not():
    rng = np.random.default_rng(0)

    def draw(shift, scale, shares):
        columns = {
            "same": rng.normal(size=2000),
            "moved": rng.normal(shift, 1, 2000),
            "spread": rng.normal(0, scale, 2000),
        }
        return sw.HDF5(write_h5("a.h5", label=rng.choice(3, 2000, p=shares), **columns))

    convert(draw(0, 1, [0.4, 0.3, 0.3]), splits={"train": 0.98, "val": 0.02})
    convert(draw(1, 3, [0.8, 0.1, 0.1]), "later")
    assert sw.diff("out:train", "out:val").changes == ()
    assert [(change.kind, change.feature) for change in sw.diff("out", "later").changes] == [
        ("drift", n) for n in ("label", "moved", "spread")
    ]


def test_numbers_that_mean_something_else_break_a_reader():
    def schema(**meaning):
        return sw.Schema({"x": sw.Feature("float32", (2, 2), kind="points", **meaning)})

    for key, old, new in [("columns", ["a", "b"], ["b", "a"]), ("units", "K", "C"), ("swap", [[0, 1]], [])]:
        (change,) = sw.diff(schema(**{key: old}), schema(**{key: new})).changes
        assert change.breaks
        assert f"its {key} went from" in change.message
        assert sw.diff(schema(), schema(**{key: new})).compatible
    assert "no longer groups" in str(sw.diff(schema(groups=True), schema()))
    assert not sw.diff(sw.Schema({"x": sw.Feature("text")}), sw.Schema({"x": sw.Feature(kind="json")})).compatible
