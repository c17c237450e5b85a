import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.blocks.packing import Packer
from shardwright.validation.duplicates import hash_records

SCHEMA = {"a": sw.Feature("int64"), "b": sw.Feature("int64"), "list": sw.Feature("int64", (None,))}
NUMBER = st.none() | st.integers(-1, 1)
RECORD = st.fixed_dictionaries({"a": NUMBER, "b": NUMBER, "list": st.none() | st.lists(st.just(0), min_size=1)})


def hashes(records):
    return hash_records(Packer(SCHEMA).pack(records, 0).columns.values(), len(records))


@given(st.lists(RECORD, max_size=30))
def test_records_have_one_hash_exactly_if_they_are_equal_whatever_their_block(others):
    whole = {"a": 0, "b": 0, "list": [0]}
    records = [whole, *others]
    found = hashes(records)
    assert np.array_equal(found[:, None] == found, [[one == other for other in records] for one in records])
    assert hashes([whole]) == found[0]
