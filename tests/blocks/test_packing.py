import copy
import enum
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import shardwright as sw
from shardwright.blocks.packing import Packer, batch_records
from shardwright.blocks.values import gather
from shardwright.schema.feature import flatten
from support import column, stored


class Level(enum.IntEnum):
    LOW = 1


class OneByOne(Packer):
    """The oracle: every value is typed, fitted and joined alone."""

    def _all_at_once(self, name, values, classes):
        return None


def array_values(dtype, rank):
    return arrays.arrays(dtype, arrays.array_shapes(min_dims=rank, max_dims=rank, min_side=0, max_side=2))


INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2)
FLOATS = st.floats() | st.sampled_from([0.1, 0.5])
TEXTS = st.sampled_from(["cat", "dog", "", "é\0"])
SCALARS = [INTEGERS, FLOATS, TEXTS, st.booleans(), st.binary(max_size=3)]
NUMPY_SCALARS = [arrays.from_dtype(np.dtype(name)) for name in ("?", "u1", "i8", "u8", "f2", "f4", "f8", "c8", "m8[s]")]
ARRAYS = [
    array_values(*form) for form in [("i4", 0), ("i4", 1), ("f4", 2), (">f8", 1), ("U2", 1), ("S2", 2), ("u1", 3)]
]
ODD = st.sampled_from(
    [2**64, -(2**63) - 1, "\ud800", Level.LOW, Fraction(1, 2), np.uint8(200), np.array(3), np.ma.array(3, mask=True)]
)
FORMS = [*SCALARS, *NUMPY_SCALARS, *ARRAYS, *(st.lists(items, max_size=3) for items in SCALARS)]
STRAYS = ODD | st.one_of(FORMS) | st.lists(st.one_of(SCALARS) | ODD, max_size=3).map(lambda items: [1, *items])
DECLARED = [
    sw.Feature("float32"),
    sw.Feature("float32", (None,)),
    sw.Feature("int8", (None,)),
    sw.Feature("int64", classes=["cat", "dog"]),
    sw.Feature("int64", (None,), classes=["cat", "dog"]),
    sw.Feature("bytes"),
    sw.Feature("uint8", (None, None, 1), kind="image"),
]


@st.composite
def streams(draw):
    """Records whose features each have one form, but for a few gaps and strays."""
    forms = {name: draw(st.sampled_from(FORMS)) for name in "ab"}
    records = draw(st.lists(st.fixed_dictionaries(forms), min_size=1, max_size=6))
    for record in draw(st.lists(st.sampled_from(records), max_size=2)):
        del record[draw(st.sampled_from(list(record)))]
        record[draw(st.sampled_from("abc"))] = draw(st.none() | STRAYS)
    return records


def contents(block):
    columns = []
    for name, found in block.columns.items():
        values = found.values.tobytes() if isinstance(found.values, np.ndarray) else found.values.to_pylist()
        columns.append((name, found.dtype, values, found.shapes.tolist(), found.rows.tolist(), len(found)))
    return block.positions.tolist(), block.rejects, columns


@settings(max_examples=400)
@given(streams(), st.integers(0, 6), st.none() | st.sampled_from(DECLARED))
def test_values_taken_together_give_what_they_give_one_by_one(records, cut, feature):
    declared = {"a": feature} if feature else {}
    packer, oracle = Packer(declared), OneByOne(declared)
    for some in (records[:cut], records[cut:]):
        batch = [record for batch in batch_records(some) for record in batch]
        assert contents(packer.pack(batch, 7)) == contents(oracle.pack(some, 7))


@pytest.mark.parametrize(
    "value", [1, 0.5, True, "a", b"a", np.float32(1), np.ones((2, 2)), [1, 2], [0.5], ["a"]], ids=repr
)
def test_the_usual_forms_are_taken_together(value):
    found = gather([value] * 3, {type(value)})
    assert found.elements.array.tolist() == np.ravel([value] * 3).tolist()
    assert found.shapes.tolist() == [list(np.shape(value))] * 3


@pytest.mark.parametrize("stray", [np.ma.array(3, mask=True), Fraction(1, 2), b"3", np.arange(2)], ids=repr)
def test_a_stray_among_tokens_rejects_its_record_alone(stray):
    (batch,) = batch_records([{"x": [1, 2]}, {"x": [1, stray, 2]}, {"x": [3]}])
    block = Packer().pack(batch, 0)
    assert [reject.position for reject in block.rejects] == [1]
    assert block.columns["x"].values.tolist() == [1, 2, 3]


def test_a_generator_may_reuse_its_dict_and_every_buffer():
    record = {"n": 0, "tokens": [0], "rows": [[0]], "mixed": [0, np.zeros(())], "x": np.zeros(2), "b": bytearray(1)}
    given_out = []

    def generate():
        for n in range(4):
            record["n"] = record["rows"][0][0] = record["mixed"][1][()] = record["x"][0] = record["b"][0] = n
            record["tokens"].append(n)
            given_out.append(copy.deepcopy(record) | {"b": bytes([n])})
            yield record

    (batch,) = batch_records(generate())
    np.testing.assert_equal(batch, given_out)


def test_a_record_is_not_taken_for_the_one_before_it():
    good = [{"a": 1, "b": 2}, {"b": 3, "a": 4}, {"b": {"c": 5}, "a": 6}, {"b/c": 7, "a": 8}, MappingProxyType({"a": 9})]
    (batch,) = batch_records([*good, {1: 2}, {1: 2}, ["a"], {"a": 10}])
    assert batch[:5] == [flatten(record) for record in good]
    block = Packer().pack(batch, 0)
    assert [reject.position for reject in block.rejects] == [5, 6, 7]
    assert block.columns["a"].values.tolist() == [1, 4, 6, 8, 9, 10]


@pytest.mark.parametrize("value", [bytes(1 << 20), "x" * (1 << 20), np.zeros(1 << 17), [7] * 40_000], ids=type)
def test_a_batch_holds_a_few_megabytes(value):
    assert [len(batch) for batch in batch_records({"x": value} for _ in range(20))] == [8, 8, 4]


def test_a_number_that_no_float32_prints_as_does_not_take_its_neighbours_with_it():
    records = [{"x": 0.1}, {"x": 0.123456789012}, {"x": 0.3}]
    data = stored(sw.Records(records, schema={"x": sw.Feature("float32")}), skip_bad=3)
    assert column(data, "x") == np.float32([0.1, 0.3]).tolist()
