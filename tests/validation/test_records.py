"""A block of plain numbers is decoded in one pass, and that must hide no problem."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.codec.framing import frame_payloads
from shardwright.validation.records import check_block
from shardwright.validation.report import group_problems
from support import python
from support.foreign import example

SCHEMA = {
    "id": sw.Feature("uint8", max=100),
    "x": sw.Feature("float32", optional=True),
    "raw": sw.Feature("int16", (2,), min=0),
}
GOOD = {"id": [1], "x": [0.5], "raw": [b"\1\0\2\0"]}
ODD = st.sampled_from([[], [101], [256], [-1], [1, 2], [np.nan], [1.0, 2.0], [b"\0"], [b"\xff" * 4], [b"ab", b"cd"]])
CHANGES = st.dictionaries(st.sampled_from([*SCHEMA, "other"]), ODD, max_size=1)


def problems(frames):
    checked = check_block("shard", frames, np.zeros(0, int), SCHEMA, {})
    return checked.problems + checked.unknown


@given(st.lists(CHANGES, min_size=2, max_size=3))
def test_a_block_has_the_problems_that_its_records_have_alone(changes):
    frames = frame_payloads([example(GOOD | change) for change in changes])
    alone = [problem for row in range(len(frames)) for problem in problems(frames.between(row, row + 1))]
    assert set(problems(frames)) == set(group_problems(alone))


def test_the_check_of_a_shard_loads_neither_arrow_nor_an_image_library():
    heavy = {"pyarrow", "PIL", "imagecodecs", "h5py"}
    program = f"import sys, shardwright.validation.scan; print(sorted({heavy} & sys.modules.keys()))"
    assert python("-c", program).strip() == "[]"
