"""One line of the table gives a step its method, its flag and its record in a manifest."""

import inspect
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.converters import descriptions
from shardwright.converters.source import steps_of
from shardwright.converters.steps import STEPS
from support import put

COUNTS, NAMES = st.integers(1, 1000), st.text(min_size=1)
SIDES = COUNTS | st.tuples(COUNTS, COUNTS) | st.builds("{}x{}".format, COUNTS, COUNTS)
CALLS = st.one_of(
    st.tuples(st.just("windows"), COUNTS, COUNTS, st.none() | NAMES | st.lists(NAMES)),
    st.tuples(st.just("tiles"), SIDES, st.none() | SIDES),
    st.tuples(st.just("pack"), NAMES, COUNTS),
    st.tuples(st.just("join"), st.sampled_from(["t.csv", sw.Files("/x").windows(2)]), NAMES),
)


def with_steps(*steps):
    return {"kind": "steps", "source": sw.Files("/x").describe(), "steps": list(steps)}


@pytest.mark.parametrize("name", STEPS)
def test_a_method_has_the_name_the_options_and_the_docstring_of_its_step(name):
    step, method = STEPS[name].load(), getattr(sw.Files("x"), name)
    assert (step.method, method.__name__, method.__doc__) == (name, name, step.__doc__)
    options = inspect.signature(method).parameters
    assert options == inspect.signature(step).parameters
    assert all(detail.name in options for detail in STEPS[name].details)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(CALLS, min_size=1, max_size=4))
def test_any_steps_without_code_come_back_from_their_description(calls):
    source = sw.Files("/x")
    for name, *arguments in calls:
        source = getattr(source, name)(*arguments)
    described = json.loads(json.dumps(source.describe()))
    assert descriptions.is_on_record(described)
    assert descriptions.rebuild_source(described).describe() == source.describe()


def test_steps_are_read_as_stored_manifests_spell_them():
    source = descriptions.rebuild_source(
        with_steps(
            {"step": "join", "table": "/t.csv", "on": "id"},
            {"step": "tiles", "size": [4, 8], "stride": [2, 3]},
            {"step": "windows", "size": 5, "stride": 2, "by": ["id"]},
            {"step": "pack", "name": "x", "length": 9},
        )
    )
    expected = sw.Files("/x").join("/t.csv", "id").tiles("4x8", (2, 3)).windows(5, 2, "id").pack("x", 9)
    assert steps_of(source) == list(steps_of(expected))


@pytest.mark.parametrize(
    "step",
    [
        "windows",
        {"step": ["windows"]},
        {"step": "os:system"},
        {"step": "map", "function": "print"},
        {"step": "pack", "name": "x"},
        {"step": "pack", "name": "x", "length": 4, "of_a_later_release": True},
        {"step": "join", "table": {"kind": "records"}, "on": "id"},
    ],
)
def test_a_step_that_is_code_unknown_or_not_whole_is_not_built_again(step):
    assert not descriptions.is_on_record(with_steps(step))


def test_a_step_leaves_its_source_as_it_is_and_its_table_counts_among_the_urls():
    base = sw.Table(put("a.csv", "id\n1\n")).windows(2)
    joined = base.join("memory://t.csv", on="id")
    assert (len(steps_of(base)), base.urls) == (1, [])
    assert (len(steps_of(joined)), joined.urls) == (2, ["memory://t.csv"])
