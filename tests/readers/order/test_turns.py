"""Turns in shares that change, against a model that hands them out one by one."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardwright.readers.order.draws import Arithmetic
from shardwright.readers.order.steps import Stage
from shardwright.readers.order.turns import Turns
from support.orders import take_turns

WEIGHTS = st.lists(st.integers(0, 9), min_size=5, max_size=5).filter(any)


@given(st.dictionaries(st.integers(1, 60), WEIGHTS, max_size=4), WEIGHTS)
def test_turns_are_those_of_the_model(later, first):
    stages = dict(sorted({0: first, **later}.items()))
    turns, expected = Turns([Stage(*stage) for stage in stages.items()]), take_turns(stages, 90)
    parties, counts = turns.find(Arithmetic(), np.arange(90))
    assert parties.tolist() == expected
    assert counts.tolist() == [expected[:turn].count(party) for turn, party in enumerate(expected)]
    for turn in (0, 33, 60, 90):
        assert turns.counts_before(turn) == [expected[:turn].count(party) for party in range(5)]


@given(WEIGHTS, st.integers(0, 10**17))
def test_each_party_is_near_its_due_however_far_the_turn(weights, turn):
    turns = Turns([Stage(0, weights)])
    before, after = np.array(turns.counts_before(turn)), np.array(turns.counts_before(turn + 500))
    parties, counts = turns.find(Arithmetic(), turn + np.arange(500))
    assert before.sum() == turn
    assert np.abs(after - before - 500 * np.array(weights) / sum(weights)).max() < 3
    for party in range(5):
        assert counts[parties == party].tolist() == list(range(before[party], after[party]))
