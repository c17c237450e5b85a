import numpy as np

import shardwright as sw
from helpers import column, stored


def test_a_number_that_no_float32_prints_as_does_not_take_its_neighbours_with_it():
    records = [{"x": 0.1}, {"x": 0.123456789012}, {"x": 0.3}]
    data = stored(sw.Records(records, schema={"x": sw.Feature("float32")}), skip_bad=3)
    assert column(data, "x") == np.float32([0.1, 0.3]).tolist()
