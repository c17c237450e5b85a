"""Random splits and the order of a shuffle."""

import math
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.format.hashing import mix
from shardwright.pipelines.splits import seeded
from support import cli, column, write_h5

THREE = {"train": 0.7, "val": 0.2, "test": 0.1}


def test_every_order_is_equally_likely():
    orders = Counter(tuple(np.argsort(seeded.shuffle_keys(np.arange(4), seed))) for seed in range(4800))
    assert len(orders) == math.factorial(4)
    assert sum((count - 200) ** 2 / 200 for count in orders.values()) < 50  # Chi-squared with 23 degrees, p = 0.001.


@given(st.integers(1, 5000), st.data())
def test_keys_at_ranks_equals_a_sort(count, data):
    keys, ranks = mix(np.arange(count), 1), sorted(data.draw(st.lists(st.integers(0, count - 1), max_size=5)))
    found = seeded.find_keys_at_ranks(lambda: iter(np.array_split(keys, 3)), ranks)
    assert found.tolist() == np.sort(keys)[ranks].tolist()


def test_stratify_keeps_class_shares():
    write_h5("a.h5", label=np.repeat([0, 1, 2], [900, 90, 10]))
    cli("convert", "hdf5", "a.h5", "--splits", "train=0.7,val=0.2,test=0.1", "--stratify", "-o", "out")
    for split, share in THREE.items():
        assert np.bincount(column(sw.open("out", split), "label")).tolist() == [round(n * share) for n in (900, 90, 10)]
