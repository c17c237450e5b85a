import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from helpers import convert, from_dicts, manifest
from shardwright.blocks.conform import Rules, conform
from shardwright.blocks.inference import Observation, merge_observations
from shardwright.blocks.packing import Packer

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
