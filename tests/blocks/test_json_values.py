import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.blocks.conform import Rules, conform
from shardwright.blocks.inference import Observation, merge_observations
from shardwright.blocks.packing import Packer
from shardwright.pipelines.execution.beam import FnApiRunner, beam
from support import cli, convert, from_dicts, manifest, put, stored

CHAT = [
    {"role": "user", "content": "Wetter in Köln?"},
    {"role": "assistant", "tool_calls": [{"name": "weather", "arguments": {"days": 1, "at": None}}]},
]


def same(found, expected):
    """Also in the types of numbers, and the order of keys."""
    return json.dumps(found) == json.dumps(expected)


@pytest.mark.parametrize(
    "values",
    [
        [CHAT, CHAT[:1], None, []],
        [[["a", "b"], ["c"]], [["d"]]],
        [[0, 1, "X"], [2.0, 3]],
        [[1, None], [2**70]],
        ["hello", [{"type": "text"}], 3],
        [[1], ["a"]],
    ],
)
def test_what_fits_no_array_comes_back_as_it_was(values):
    data = from_dicts([{"x": value, "n": 1} for value in values])
    assert data.schema["x"].kind == "json"
    assert manifest()["format_version"] == 3
    assert same([record["x"] for record in data], values)
    assert same(list(data.column("x")), values)
    assert same([record["x"] for record in data.__getitems__([0, 1] * 60)], values[:2] * 60)


def test_a_declared_feature_keeps_dicts_and_text_whole():
    values = [{"a": {"b": 1}}, "[1]", {}, np.arange(2)]
    data = from_dicts([{"x": value} for value in values], schema={"x": sw.Feature(kind="json")})
    assert same([record["x"] for record in data], [*values[:3], [0, 1]])
    assert list(stored(sw.Records(sw.open("out", "train[:1]")), "slice")) == [{"x": values[0]}]


def test_a_generator_may_reuse_its_dicts():
    def records():
        turn = {}
        for number in range(3):
            turn["n"] = number
            yield {"x": [turn]}

    assert [record["x"] for record in from_dicts(records)] == [[{"n": 0}], [{"n": 1}], [{"n": 2}]]


@pytest.mark.parametrize(
    ("value", "cause"),
    [([{1: "a"}], "key of a JSON object, found 1"), ([{"a": b""}], "found bytes"), (["\ud800", 1], "surrogate")],
)
def test_what_json_would_change_is_a_bad_record(value, cause):
    with pytest.raises(sw.DataError, match=f"record 1: feature 'x': .*{cause}"):
        convert(sw.Records([{"x": CHAT}, {"x": value}]))


def test_the_cause_is_told_where_no_record_is_json():
    with pytest.raises(sw.DataError, match="which JSON holds, found bytes"):
        convert(sw.Records([{"x": [{"file": b""}]}]))


def test_numpy_arrays_that_disagree_are_not_turned_into_text():
    with pytest.raises(sw.DataError, match="record 1"):
        convert(sw.Records([{"x": np.zeros((2, 2))}, {"x": np.zeros((2, 2, 3))}]))


LEAVES = st.sampled_from([0, 1, 7, 2.0, 0.5, "a", ""])
LISTS = st.recursive(
    st.lists(LEAVES, max_size=2) | st.lists(st.booleans(), max_size=2),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


def stored_in_blocks(blocks):
    packed = [Packer().pack([{"x": value} for value in values], 0) for values in blocks]
    observed = merge_observations({"x": Observation.of(block.columns["x"])} for block in packed)
    feature = observed["x"].feature(sum(map(len, blocks)))
    fitted = [conform(block, Rules({"x": feature})) for block in packed]
    assert not any(block.rejects for block in fitted)
    return feature, [block.columns["x"] for block in fitted]


@given(st.lists(LISTS, min_size=2, max_size=4), st.integers(1, 3))
def test_the_result_does_not_depend_on_where_blocks_are_cut(values, cut):
    feature, _ = stored_in_blocks([values])
    found, columns = stored_in_blocks([part for part in (values[:cut], values[cut:]) if part])
    assert found == feature
    if feature.kind == "json":
        assert same([json.loads(text) for column in columns for text in column.values.to_pylist()], values)


def renamed(record):
    record["meta"]["seen"] = True
    return {"old": record["meta"], "chat": [*record["chat"], {"role": "tool"}], "roles": [len(record["chat"])]}


def as_text(record):
    return record | {"chat": record["chat"][0]["role"]}


def test_a_function_takes_and_gives_lists_and_dicts():
    schema = sw.Schema({"meta": sw.Feature(kind="json")}, partial=True)
    convert(sw.Records([{"chat": CHAT, "meta": {"n": n}} for n in range(3)]), "in", schema=schema)
    source = sw.Stored("in").filter(lambda record: record["meta"]["n"]).map(renamed)
    data = stored(source.map_batches(lambda batch: batch))
    assert [feature.describe() for feature in data.schema.values()] == ["json", "json", "int64[1]"]
    assert same([data[0]["old"], data[0]["chat"]], [{"n": 1, "seen": True}, [*CHAT, {"role": "tool"}]])
    assert stored(source.map(as_text), "text").schema["chat"].describe() == "text"


def test_tasks_that_each_fit_an_array_may_together_be_json():
    values = [[1, 2.5], [["a"]], [3], "none", []]
    data = stored(sw.Records([{"n": n} for n in range(5)]).map(lambda record: {"x": values[record["n"]]}))
    assert same([record["x"] for record in data], values)


def test_every_command_takes_json():
    schema = sw.Schema({"v": sw.Feature("float32", (2,), columns=["low", "high"], units="K")}, partial=True)
    from_dicts([{"chat": CHAT[:n], "v": [n, 2]} for n in range(3)], schema=schema)
    shown = cli("inspect", "out", "--head", 2).stdout
    assert all(
        text in shown for text in ['[{"role": "user", "content": "Wetter in Köln?"}]', "low: 0 to 2", "units: K"]
    )
    assert json.loads(cli("inspect", "out", "--json", "--head", 3).stdout)["head"][2]["chat"] == CHAT
    cli("inspect", "out", "--html", "page.html")
    assert "tool_calls" in Path("page.html").read_text()
    assert "is JSON text" in cli("inspect", "out", "--snippet").stdout
    cli("export", "parquet", "out", "-o", "table")
    assert json.loads(pq.read_table("table")["chat"][2].as_py()) == CHAT
    cli("export", "tfds", "out")
    assert CHAT in stored(sw.Stored("out"), "copy", shuffle=True, shards=2).column("chat").tolist()
    assert same(stored(sw.Records(sw.open("out", "train[2:]")), "slice")[0]["chat"], CHAT)


def test_validation_finds_text_that_is_no_json():
    from_dicts([{"x": "[1]"}, {"x": "[1"}])
    put("out/manifest.json", Path("out/manifest.json").read_text().replace('"array"', '"json"'))
    assert [(problem.code, problem.count) for problem in sw.validate("out").errors] == [("json", 1)]
    with pytest.raises(sw.DataError, match="record 1: feature 'x': expected JSON"):
        sw.open("out")[1]


def test_a_pipeline_reads_and_writes_lists_and_dicts():
    schema, values = sw.Schema({"x": sw.Feature(kind="json")}), [CHAT, {"a": {"b": 1}}, "text"]
    from_dicts([{"x": value} for value in values], "in", schema=schema)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | sw.ReadDataset("in") | sw.WriteDataset("out", schema)
    assert sorted(json.dumps(record["x"]) for record in sw.open("out")) == sorted(map(json.dumps, values))
