"""The core's hash index finds what a dict finds, and stays inside its arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.blocks.columns import offsets_of
from shardwright.codec import core

KEY = st.binary(max_size=20) | st.integers(0, 20).map(bytes)


def keys(items):
    return np.frombuffer(b"".join(items), np.uint8), offsets_of(np.array([len(item) for item in items], np.int64))


@given(st.lists(KEY, unique=True, max_size=31), st.lists(KEY))
def test_each_key_is_found_at_its_place(known, others):
    slots, places = np.zeros(32, np.uint32), np.empty(len(known + others), np.int64)
    assert core.index_keys(keys(known), slots)
    core.find_keys(keys(known), slots, keys(known + others), 0, places)
    assert places.tolist() == [known.index(key) if key in known else -1 for key in known + others]


@given(st.lists(st.integers(-40, 40), unique=True, max_size=31), st.integers(0, 600))
def test_so_is_each_word(known, count):
    words, wanted = (np.array(known, np.int64), None), np.random.default_rng(count).integers(-40, 40, count)
    slots, places = np.zeros(32, np.uint32), np.empty(count, np.int64)
    assert core.index_keys(words, slots)
    core.find_keys(words, slots, (wanted, None), 2, places)
    assert places.tolist() == [known.index(word) + 2 if word in known else 1 for word in wanted]


def test_a_repeated_key_is_told_and_arrays_that_disagree_are_refused():
    one, outside, place = keys([b"a"]), (np.zeros(1, np.uint8), np.array([0, 2])), np.empty(1, np.int64)
    assert not core.index_keys((np.array([7, 7]), None), np.zeros(4, np.uint32))
    for slots, wanted in [
        (np.zeros(3, np.uint32), one),
        (np.full(2, 9, np.uint32), one),
        (np.zeros(2, np.uint32), outside),
    ]:
        with pytest.raises(ValueError, match=r"do not fit|outside"):
            core.find_keys(one, slots, wanted, 0, place)
    with pytest.raises(ValueError, match="outside"):
        core.hash_keys(outside, np.empty(1, np.uint8))


@pytest.mark.parametrize("slot", [1, 2], ids=["no free slot", "no such word"])
def test_slots_that_were_not_made_for_the_words_are_refused(slot):
    known, wanted = (np.array([7]), None), (np.array([8]), None)
    with pytest.raises(ValueError, match=r"do not fit|outside"):
        core.find_keys(known, np.full(2, slot, np.uint32), wanted, 0, np.empty(1, np.int64))
